"""The report on PTX, whoever made it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from vecc import ptx
from vecc.analysis.index.poly import Poly
from vecc.analysis.memory.blockers import show_address
from vecc.explain.foreign.ptx.diagnose import Analysis, Context
from vecc.explain.foreign.ptx.facts import ParameterFact
from vecc.explain.foreign.ptx.finding import Finding
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.sources import Sources
from vecc.explain.foreign.ptx.usage.describe import with_usage
from vecc.explain.foreign.ptx.values.signature import Argument, Declared, is_pointer
from vecc.explain.names import NoKernelMatches, matches
from vecc.explain.report.model import AccessReport, Fix, Instruction, KernelParameter, KernelReport, Report
from vecc.explain.report.phrases import listing
from vecc.ir.access import Access
from vecc.ir.expr import Expr
from vecc.ptx.symbols import demangle
from vecc.targets import Target

PARTIAL_NOTE = "this removes only some of the blockers"
UNTESTED_WARNING = "arguments that fail the run-time test must run the code as it is, or their results may change"


class Job(Struct, frozen=True):
    file: str
    target: Target
    facts: Sequence[ParameterFact]
    kernel: str | None
    try_fixes: bool
    arch: str | None = None
    """The one that the user chose, which picks among those of a binary."""


class Analysed(NamedTuple):
    """A function's report, with a finding for each of its accesses."""

    kernel: KernelReport
    findings: list[Finding]
    arguments: Mapping[Expr, Argument]


def explain_ptx(text: str, job: Job) -> Report:
    module = ptx.parse(text, job.file)
    context = context_for(module, Sources(module, {}, shows_ptx=True), job)
    kernels = [analyse(function, (), context).kernel for function in selected(module, job)]
    report = report_of(kernels, text, context, job)
    return replace(report, sources={job.file: text, **report.sources})


def context_for(module: ptx.Module, sources: Sources, job: Job) -> Context:
    sm = re.match(r"sm_(\d{1,4})", module.target or "")
    has_wider = int(sm[1]) >= 100 if sm else job.target.vector_bytes == 32
    return Context(module, sources, 32 if has_wider else 16, job.facts, wants_remedies=job.try_fixes)


def selected(module: ptx.Module, job: Job) -> list[ptx.Function]:
    return [module.functions[name] for name in selected_names(module.functions, job)]


def selected_names(symbols: Iterable[str], job: Job) -> list[str]:
    """A kernel's exact name selects it alone."""
    symbols = list(symbols)
    if job.kernel is None:
        return symbols
    chosen = [job.kernel] if job.kernel in symbols else [each for each in symbols if matches(each, job.kernel)]
    if not chosen:
        names = listing(((demangle(each) or each).partition("(")[0][:80] for each in symbols), 12)
        raise NoKernelMatches(
            f"no kernel of {job.file} matches {job.kernel!r}", help=names and f"its kernels are {names}"
        )
    return chosen


def report_of(kernels: Iterable[KernelReport], assembly: str, context: Context, job: Job) -> Report:
    arch = context.module.target or job.target.arch
    return Report(job.file, "cuda", arch, tuple(kernels), assembly, context.sources.texts, job.try_fixes)


def analyse(function: ptx.Function, declared: Sequence[Declared], context: Context) -> Analysed:
    analysis = Analysis(function, declared, context)
    accesses = []
    for finding in analysis.findings:
        instructions = [
            Instruction(x.site.instruction.mnemonic, x.width, x.site.instruction.line) for x in finding.lanes
        ]
        each = AccessReport.of(finding.access, instructions, finding.requests)
        each = replace(each, notes=finding.notes, requires=finding.requires, step=finding.step)
        accesses.append(replace(each, fix=_analysed_fix(finding)))
    notes = analysis.notes()
    if not function.is_kernel and accesses:
        notes.append("this is a function and not a kernel, so its callers decide how it coalesces")
    arguments = analysis.signature.arguments
    kernel = KernelReport(
        function.name,
        tuple(accesses),
        demangled=demangle(function.name),
        notes=tuple(notes),
        is_function=not function.is_kernel,
        block=analysis.block.shape if function.is_kernel else None,
        block_source=analysis.block.source,
    )
    parameters = sorted(map(_parameter, arguments.values()), key=lambda each: (each.position, each.offset_bytes))
    if context.wants_remedies:
        kernel = with_usage(kernel, analysis, context)
    return Analysed(replace(kernel, parameters=tuple(parameters)), analysis.findings, arguments)


def _parameter(argument: Argument) -> KernelParameter:
    variable = argument.variable
    place = (argument.position, argument.field_offset or 0, variable.type.bytes)
    return KernelParameter(*place, argument.names, argument.buffer, is_pointer(variable))


def _analysed_fix(finding: Finding) -> Fix | None:
    if not (remedy := finding.remedy):
        return None
    instructions = tuple(
        Instruction(_widened(finding, transfer.size_bytes), transfer.size_bytes, 0) for transfer in remedy.transfers
    )
    notes = [PARTIAL_NOTE] * remedy.is_partial + [UNTESTED_WARNING] * bool(remedy.facts)
    facts, note = tuple(map(str, remedy.facts)), "; ".join(notes) or None
    return Fix(facts, remedy.edit, instructions, "analysed", note, multiples=remedy.facts)


def _widened(finding: Finding, size_bytes: int) -> str:
    """The instruction that would move this many bytes."""
    instruction = finding.lanes[0].site.instruction
    if instruction.opcode not in ("ld", "st"):  # Only a cp.async of 16 bytes can pass L1 by.
        return instruction.mnemonic.replace(".ca.", ".cg." if size_bytes == 16 else ".ca.")
    kept = [each for each in instruction.modifiers if each not in ptx.TYPE_BITS and each not in ("v2", "v4", "v8")]
    type = instruction.types[-1]
    if ptx.TYPE_BITS[type] < 32 or ptx.TYPE_BITS[type] > 8 * size_bytes:
        type = f"b{min(32, 8 * size_bytes)}"
    lanes = 8 * size_bytes // ptx.TYPE_BITS[type]
    return ".".join([instruction.opcode, *kept, *[f"v{lanes}"] * (lanes > 1), type])


class PlacedLane(NamedTuple):
    """An instruction, with the source lines of its statement and of each call that it was inlined at."""

    access: Access
    lane: Lane
    lines: tuple[int, ...]


def placed_lanes(findings: Iterable[Finding]) -> list[PlacedLane]:
    lanes = ((each.access, lane) for each in findings for lane in each.lanes)
    return [PlacedLane(access, lane, tuple(place.line for place in lane.statement)) for access, lane in lanes]


def successors(before: Finding, after: Iterable[PlacedLane]) -> tuple[Instruction, ...]:
    """What became of an access in another compilation. A merged instruction keeps the line of one that it replaces."""

    def terms(lane: Lane) -> str:
        return show_address(Poly(lane.written.terms))

    places, subject = {each.lines for each in placed_lanes([before])}, (before.access.kind, before.access.buffer)
    lanes = [each.lane for each in after if (each.access.kind, each.access.buffer) == subject and each.lines in places]
    offsets = {lane.offset for lane in before.lanes}
    own = [lane for lane in lanes if lane.offset in offsets and terms(lane) == terms(before.lanes[0])]
    return tuple(Instruction(lane.site.instruction.mnemonic, lane.width, 0) for lane in own or lanes)
