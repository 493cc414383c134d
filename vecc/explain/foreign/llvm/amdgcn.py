"""AMD's instructions for foreign IR, joined by source line to the analysis of the same IR as PTX."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from vecc.explain.assembly.emitted import Emitted
from vecc.explain.assembly.read_native import read_amdgcn
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.report import Analysed, Job, selected_names
from vecc.explain.report.model import AccessReport, KernelReport, Report
from vecc.ir.access import Access, Blocker
from vecc.ptx.symbols import demangle
from vecc.ptx.syntax import line_span

_ABOUT_ALIGNMENT = frozenset(("base-alignment", "stride-alignment", "offset", "lane-count", "padding", "backend"))


def on_amdgcn(assembly: str, twins: Sequence[Analysed], source: str, job: Job) -> Report:
    emitted = read_amdgcn(assembly)
    findings = {each.kernel.name: each.findings for each in twins}
    lines = source.split("\n")
    kernels = tuple(
        KernelReport(name, _accesses(emitted[name], findings.get(name, []), lines, job.file), demangled=demangle(name))
        for name in selected_names(emitted, job)
    )
    return Report(job.file, "amdgcn", job.target.arch, kernels, assembly, {job.file: source}, job.try_fixes)


def _accesses(emitted: list[Emitted], findings: list[Finding], lines: list[str], file: str) -> tuple[AccessReport, ...]:
    at_line = {
        (each.access.kind, lane.statement[0].line): each.access
        for each in findings
        for lane in each.lanes
        if lane.statement
    }
    groups: defaultdict[tuple[object, ...], list[Emitted]] = defaultdict(list)
    joined = {at_line.get((each.kind, each.source_line)) for each in emitted}
    for each in emitted:
        twin = at_line.get((each.kind, each.source_line)) or _only_one_left(each, at_line.values(), joined)
        groups[twin or each.source_line, each.kind, each.space].append(each)
    reports = []
    for (origin, *_), group in groups.items():
        first, widths = group[0], [each.instruction.width_bytes for each in group]
        if isinstance(origin, Access):
            blockers, attainable = _blockers(origin, first.space, widths), max(origin.attainable_bytes, *widths)
            access = replace(origin, space=first.space, attainable_bytes=attainable, blockers=blockers)
        else:
            span = line_span(file, lines, first.source_line) if 0 < first.source_line <= len(lines) else None
            access = Access(first.kind, first.space, "memory", span, "main", min(4, *widths), max(widths), "")
        reports.append(AccessReport(access, tuple(each.instruction for each in group)))
    return tuple(reports)


def _only_one_left(instruction: Emitted, twins: Iterable[Access], joined: set[Access | None]) -> Access | None:
    """An instruction that was merged from several lines has none. It is theirs if no other buffer lacks one."""
    left = [each for each in twins if each not in joined and each.kind == instruction.kind]
    left = [each for each in left if (each.space == "shared") == (instruction.space == "shared")]
    return left[0] if not instruction.source_line and len({each.buffer for each in left}) == 1 else None


def _blockers(twin: Access, space: str, widths: list[int]) -> tuple[Blocker, ...]:
    """Outside shared memory, these GPUs take a wide access at any address, and one of 12 bytes too."""
    if any(each.code == "misaligned" for each in twin.blockers):
        return ()  # LLVM picks instructions for these GPUs that allow the address.
    if len(widths) == 1 and widths[0] > twin.element_bytes:
        return ()
    if min(widths) >= twin.attainable_bytes > twin.element_bytes:
        return ()
    return tuple(each for each in twin.blockers if space == "shared" or each.code not in _ABOUT_ALIGNMENT)
