"""The report as JSON. Within one schema, fields are only ever added."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from msgspec import to_builtins

from vecc.explain.report.estimate import EstimateReport
from vecc.explain.report.model import AccessReport, Finding, Fix, KernelReport, Report
from vecc.explain.report.phrases import edit_text
from vecc.explain.report.ranking import ranked
from vecc.ir.access import Edit
from vecc.targets import Options

SCHEMA = 1

Json = dict[str, Any]


def render_json(report: Report, options: Options | None = None) -> str:
    return dump(report_fields(report, options))


def report_fields(report: Report, options: Options | None = None) -> Json:
    return {
        "schema": SCHEMA,
        "source": report.source,
        "target": report.target,
        "arch": report.arch,
        **({"options": _options(options)} if options else {}),
        "notes": report.notes,
        **({} if report.findings is None else _judgement(report.estimate, report.findings)),
        "kernels": [_kernel(kernel, report.fixes_tried) for kernel in ranked(report).kernels],
    }


def dump(data: Json) -> str:
    """Indented, but with each list of numbers on one line."""
    text = json.dumps(data, indent=2)
    # A string holds no raw newline, so this cannot match inside one.
    return re.sub(r"\[\n[\d,\s]+\]", lambda found: f"[{' '.join(found[0][1:-1].split())}]", text) + "\n"


def _judgement(estimate: EstimateReport | None, findings: Sequence[Finding]) -> Json:
    return {"estimate": estimate and _estimate(estimate), "findings": list(map(finding_fields, findings))}


def _estimate(estimate: EstimateReport) -> Json:
    return {
        "gpu": estimate.gpu,
        "seconds": estimate.seconds,
        "copy_seconds": estimate.copy_seconds,
        "dram_bytes": estimate.dram_bytes,
        "least_bytes": estimate.least_bytes,
        "scratch_bytes": estimate.scratch_bytes,
        "known_error": estimate.known_error,
        "sizes": estimate.conditions.given,
        "typical": estimate.conditions.assumed,
        "layouts": estimate.conditions.layouts,
        "notes": estimate.notes,
        "launches": to_builtins(estimate.launches),
    }


def finding_fields(finding: Finding) -> Json:
    return {
        "code": finding.code,
        "kernel": finding.kernel,
        "file": finding.file,
        "line": finding.line,
        "column": finding.column,
        "buffer": finding.buffer,
        "message": finding.message,
        "advice": finding.advice,
        "seconds": finding.seconds,
        "cost": finding.cost and round(finding.cost, 3),
        "kernels": finding.kernels or [finding.kernel],
    }


def _coalescing(each: AccessReport) -> dict[str, int] | None:
    if each.coalescing is None:
        return None
    unit = "bank_passes" if each.access.space == "shared" else "sectors"
    return {unit: each.coalescing.cost, f"least_{unit}": each.coalescing.least}


def _options(options: Options) -> Json:
    return {
        "define": dict(options.define),
        "assume": options.assume,
        "specialize": options.specialize,
        "fast_math": options.fast_math,
        **({"sizes": dict(options.sizes), "constants": dict(options.constants)} if options.sizes else {}),
        **({"plane_length": options.plane_length} if options.plane_length else {}),
        **({"gpu": options.gpu} if options.gpu else {}),
    }


def _kernel(kernel: KernelReport, fixes_tried: bool) -> Json:
    return {
        "name": kernel.name,
        "demangled": kernel.title,
        "variant": kernel.variant,
        "when": [condition.text for condition in kernel.when],
        **({"plan": kernel.plan} if kernel.plan else {}),
        **({"arch": kernel.arch} if kernel.arch else {}),
        **({"origin": kernel.origin} if kernel.origin != "ptx" else {}),
        **({"specialization": kernel.specialization} if kernel.specialization else {}),
        **({"block": kernel.block, "block_source": kernel.block_source} if kernel.block else {}),
        **({"resources": to_builtins(kernel.resources)} if kernel.resources else {}),
        "notes": kernel.notes,
        "accesses": [_access(each, fixes_tried) for each in kernel.accesses],
    }


def _access(each: AccessReport, fixes_tried: bool) -> Json:
    access = each.access
    fields: Json = {
        "kind": access.kind,
        "space": access.space,
        "buffer": access.buffer,
        "file": access.span.file if access.span else None,
        "line": each.line,
        "column": access.span.column if access.span else None,
        "path": access.path,
        "address": access.address,
        "element_bytes": access.element_bytes,
        "attainable_bytes": access.attainable_bytes,
        "form": each.form,
        "bytes": each.widths,
        "instructions": [instruction.name for instruction in each.instructions],
        "assembly_lines": [instruction.line or None for instruction in each.instructions],
        "coalescing": _coalescing(each),
        "blockers": [{"code": blocker.code, "message": blocker.message} for blocker in access.blockers],
        "notes": each.notes,
        "requires": each.requires,
    }
    if access.element_type:
        fields["element_type"] = access.element_type
    if each.step:
        fields["step"] = {name: getattr(each.step, name) for name in ("terms", "bytes", "run_time", "certainty")}
    if fixes_tried or each.fix:
        fields["fix"] = _fix(each.fix) if each.fix else None
    if each.share is not None:
        fields["share"] = each.share
    if each.sass is not None:
        fields["sass"] = {
            "instructions": [instruction.name for instruction in each.sass],
            "bytes": [instruction.width_bytes for instruction in each.sass],
            "differs": each.sass_differs,
        }
    return fields


def _fix(fix: Fix) -> Json:
    return {
        "assume": fix.assume,
        "edit": edit_text(fix.edit) if fix.edit else None,
        "patch": _patch(fix.edit) if fix.edit else None,
        "patches": _patches(fix.edit) if fix.edit else [],
        "bytes": [instruction.width_bytes for instruction in fix.instructions],
        "instructions": [instruction.name for instruction in fix.instructions],
        "verified": fix.verified,
        "checks": fix.checks,
        "note": fix.note,
    }


def _patch(edit: Edit) -> Json | None:
    if edit.replacement is None:
        return None
    place = {name: getattr(edit.span, name, None) for name in ("file", "line", "column", "end_column")}
    return {**place, "text": edit.replacement}


def _patches(edit: Edit) -> list[Json]:
    if patch := _patch(edit):
        return [patch]
    return [
        {"line": x.line, "column": x.column, "end_column": x.column + x.removed, "text": x.text, "file": x.file}
        for x in edit.insertions
    ]
