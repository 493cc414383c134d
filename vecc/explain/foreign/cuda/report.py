"""The report on CUDA source: compile it, analyse the PTX, and compile it once more with the fixes written in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from vecc import ptx
from vecc.explain.foreign.cuda.compilation import Compilation
from vecc.explain.foreign.cuda.dispatch import Patched, dispatch_edit
from vecc.explain.foreign.cuda.lowered.unit import Unit
from vecc.explain.foreign.cuda.nvcc import SOURCE_NAME, run_nvcc
from vecc.explain.foreign.cuda.text import Definition, definition_at
from vecc.explain.foreign.ptx.diagnose import Context
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.report import (
    PARTIAL_NOTE,
    Analysed,
    Job,
    PlacedLane,
    analyse,
    context_for,
    placed_lanes,
    report_of,
    selected,
    successors,
)
from vecc.explain.foreign.ptx.runs import Remedy, joined
from vecc.explain.foreign.ptx.sources import Sources
from vecc.explain.foreign.ptx.values.signature import Argument
from vecc.explain.report.model import AccessReport, KernelReport, Report, mean_width_bytes
from vecc.ir.access import Edit, Multiple
from vecc.ir.errors import Error
from vecc.ir.expr import Expr

_NO_KERNELS = "nvcc made no device code; a template has none until something instantiates it"
_VECTOR_TYPES = {2: "uchar2", 4: "uchar4", 8: "float2", 16: "float4", 32: "double4_32a"}
_MAX_TRIALS = 3
"""Compilations with the edits. Each that nvcc refuses costs one kernel its edit."""


class _Compiled(NamedTuple):
    assembly: str
    context: Context
    functions: list[Analysed]
    definitions: dict[str, Definition]
    """Of the kernels that are in the file itself, and so can be edited."""


def explain_cuda(source: str, compilation: Compilation, job: Job) -> Report:
    first = _compile(source, compilation, job)
    edits, outcomes = _try_edits(source, _edits(source, first), compilation, job)
    kernels = []
    for each in first.functions:
        edit = edits.get(first.definitions[each.kernel.name]) if each.kernel.name in first.definitions else None
        outcome = outcomes.get(each.kernel.name)
        kernels.append(_checked(each, edit, outcome) if edit and outcome else each.kernel)
    report = report_of(kernels, first.assembly, first.context, job)
    return report if kernels else replace(report, notes=(*report.notes, _NO_KERNELS))


def _compile(source: str, compilation: Compilation, job: Job) -> _Compiled:
    assembly, *kept = run_nvcc(source, job.file, job.target.arch, compilation)
    unit = Unit(*kept)
    module = ptx.parse(assembly, f"the PTX of {job.file}")
    sources = Sources(module, {SOURCE_NAME: (job.file, source)}, shows_ptx=False)
    context = replace(context_for(module, sources, job), cuda_words=True, declarations=unit)
    compiled = _Compiled(assembly, context, [], {})
    for function in selected(module, job):
        start = sources.start_of(function)
        definition = definition_at(*start[1:]) if start else None
        is_editable = function.is_kernel and start is not None and start[0] == job.file
        if is_editable and definition and len(definition.parameters) == len(function.parameters):
            compiled.definitions[function.name] = definition
        compiled.functions.append(analyse(function, unit.parameters(function), context))
    return compiled


def _edits(source: str, compiled: _Compiled) -> dict[Definition, Edit]:
    """One for each definition, which a template's instances share, with the most that any access asks."""
    facts: defaultdict[Definition, dict[int, Multiple]] = defaultdict(dict)
    for function in compiled.functions:
        if definition := compiled.definitions.get(function.kernel.name):
            remedies = (each.remedy for each in function.findings if each.remedy)
            asked = (fact for each in remedies if _is_only_facts(each, function.arguments) for fact in each.facts)
            for fact in asked:
                position = function.arguments[fact.subject].position
                facts[definition][position] = max(facts[definition].get(position, fact), fact, key=lambda x: x.of)
    edits = {definition: dispatch_edit(source, definition, own) for definition, own in facts.items()}
    return {definition: edit for definition, edit in edits.items() if edit}


def _is_only_facts(remedy: Remedy, arguments: Mapping[Expr, Argument]) -> bool:
    """Whether all that it needs is facts about whole parameters, which the kernel itself can test."""
    is_of_fields = any(arguments[fact.subject].field_offset is not None for fact in remedy.facts)
    return not (remedy.edits or remedy.declarations or is_of_fields)


def _try_edits(
    source: str, edits: dict[Definition, Edit], compilation: Compilation, job: Job
) -> tuple[dict[Definition, Edit], dict[str, list[PlacedLane]]]:
    """The edits that nvcc takes, and with them each kernel's instructions on the side where the facts hold."""
    for _ in range(_MAX_TRIALS):
        if not edits:
            break
        patched = Patched.of(source, edits.values())
        try:
            functions = _compile(patched.text, compilation, replace(job, try_fixes=False)).functions
        except Error as error:  # A parameter was not what it seemed, such as an enum.
            line = patched.original_lines.get(error.span.line, 0) if error.span else 0
            kept = {where: edit for where, edit in edits.items() if not where.line <= line <= edit.insertions[-1].line}
            edits = kept if len(kept) < len(edits) else {}
        else:
            return edits, {each.kernel.name: _promised_lanes(each.findings, patched) for each in functions}
    return {}, {}


def _promised_lanes(findings: Iterable[Finding], patched: Patched) -> list[PlacedLane]:
    """Each with the lines that it had before the edit, when no lambda was called."""
    found = []
    for each in placed_lanes(findings):
        if each.lines and each.lines[-1] in patched.promised_calls:
            *frames, call = each.lane.statement
            lines = (patched.original_lines.get(x.line, 0) if x.file == call.file else x.line for x in frames)
            found.append(each._replace(lines=tuple(lines)))
    return found


def _checked(function: Analysed, edit: Edit, outcome: list[PlacedLane]) -> KernelReport:
    accesses = []
    for each, finding in zip(function.kernel.accesses, function.findings, strict=True):
        was_tried = finding.remedy and _is_only_facts(finding.remedy, function.arguments)
        accesses.append(_checked_access(each, finding, edit, outcome) if was_tried else each)
    return replace(function.kernel, accesses=tuple(accesses))


def _checked_access(each: AccessReport, finding: Finding, edit: Edit, outcome: list[PlacedLane]) -> AccessReport:
    if not (fix := each.fix) or not finding.remedy:
        return each
    after = successors(finding, outcome)
    if len(after) <= len(fix.instructions) and mean_width_bytes(after) > mean_width_bytes(each.instructions):
        note = PARTIAL_NOTE if finding.remedy.is_partial else None
        return replace(each, fix=replace(fix, edit=edit, instructions=after, verified="compiled", note=note))
    width_bytes = max(instruction.width_bytes for instruction in fix.instructions)
    guards = [blocker.edit for blocker in each.access.blockers if blocker.code == "masked"]
    as_vector = Edit(
        f"access the elements as one {width_bytes}-byte type, such as {_VECTOR_TYPES[width_bytes]}, "
        "only where a run-time test shows that the address is aligned"
    )
    note = "nvcc does not merge them when it is only told the facts"
    return replace(each, fix=replace(fix, edit=joined([*guards, as_vector]), note=note))
