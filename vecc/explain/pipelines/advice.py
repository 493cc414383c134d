"""Advice on a pipeline's launches in the program's own terms, in place of what would suit any kernel."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec.structs import replace

from vecc.analysis.stages.dependence import independent_variables
from vecc.explain.estimates.pipeline import PlannedCall
from vecc.explain.estimates.timed import TimedCall
from vecc.explain.findings.accesses import share_on_edge, tail_of
from vecc.explain.findings.merge import joined_by_line
from vecc.explain.pipelines.schedules import better_schedules
from vecc.explain.report.model import Finding, Report
from vecc.explain.report.phrases import listing
from vecc.ir.arithmetic import evaluate
from vecc.ir.expr import Expr, Op, variables, walk
from vecc.ir.pipeline import Func
from vecc.ir.printer import show
from vecc.ir.stage import Stage

_START_FROM_THE_SCHEDULE = "`vecc schedule` prints the lanes, unrolling and steps to start from"
_IN_PIECES = (
    "call the pipeline on pieces so small that {name} stays in L2 from one launch to the next: "
    "a part of the batch at a time, or strips with the overlap that halo() gives, where it gives one"
)
_MOSTLY = 0.5
_OLD_COPY = ".old"


def with_advice(report: Report, planned: PlannedCall, timed: TimedCall) -> Report:
    """A schedule that was tried and is quicker takes the place of any advice in words."""
    stages = {each.kernel: planned.program.stages_of(each.step) for each in planned.launches}
    funcs = {func.name: func for func in planned.program.pipeline.funcs}
    atomic = {k.name for k in report.kernels if any(each.access.kind == "atomic" for each in k.accesses)}
    findings = []
    for each in report.findings or ():
        if each.code == "few-threads":
            each = _few_threads(each, stages[each.kernel], is_atomic=each.kernel in atomic)
        elif each.code == "extra-traffic":
            each = _extra_traffic(each, funcs, timed)
        elif each.accesses and (limits := _limits_passed(each.kernel, planned)):
            each = replace(each, advice=f"call the pipeline on pieces with {limits}, as its better variants need")
        elif each.code == "tail":
            each = _edge_path(each, stages[each.kernel])
        elif each.code in ("low-occupancy", "spills"):
            each = replace(each, span=stages[each.kernel][0].span, advice=f"{each.advice}\n{_START_FROM_THE_SCHEDULE}")
        findings.append(each)
    for position, advice in better_schedules(findings, planned, timed).items():
        findings[position] = replace(findings[position], advice=advice)
    return replace(report, findings=tuple(joined_by_line(findings)))


def _few_threads(finding: Finding, stages: Sequence[Stage], is_atomic: bool) -> Finding:
    """The grid has a thread for each point of a stage, or each vector of them, but not for the steps of an update."""
    for stage in () if is_atomic else stages:
        free = independent_variables(stage)
        ordered = listing(show(loop.variable) for loop in stage.loops if loop.variable not in free)
        if ordered and not (stage.recurrence and stage.recurrence.composition):
            cause = f"the loop over {ordered} keeps its order, so one thread runs all of it"
            advice = _for_ordered_update(stage.name.func, listing(map(show, free)))
            return replace(finding, span=stage.span, message=f"{finding.message}; {cause}", advice=advice)
    advice = "the grid grows with the arrays, so do more in one call: join batches, or add an axis for them"
    return replace(finding, span=stages[0].span, advice=advice)


def _for_ordered_update(name: str, free: str) -> str:
    if free:
        return f"only {free} can run in parallel, so pass more values of it in one call, as by joining batches"
    return f"give {name} an axis whose values are independent, such as a batch, and each of them gets a thread"


def _extra_traffic(finding: Finding, funcs: dict[str, Func], timed: TimedCall) -> Finding:
    name, scratch, waste = finding.buffer or "", timed.scratch_bytes, finding.traffic
    assert waste
    copies = {each: each.rpartition(_OLD_COPY)[0] for each in scratch if _OLD_COPY in each and each not in funcs}
    if name in copies or name in copies.values():
        original = copies.get(name, name)
        cause = f"{original} is overwritten while other elements of it are still to be read, so it is copied first"
        message = f"{'a copy of ' * (name in copies)}{original} {waste.predicate}; {cause}"
        advice = f"write the new values to another buffer or function than {original}, which then needs no copy"
        return replace(finding, message=message, advice=advice, buffer=original)
    if waste.has_gaps:
        return finding
    buffer = funcs[name].buffer if name in funcs else None
    if buffer and buffer.direction == "Out" and funcs[name].update is None:
        advice = (
            f"an output is read back from memory. Put its value in a function, and let both {name} and its "
            "readers use that; put outputs of one shape next to each other, so that they share a kernel"
        )
    elif name in scratch and name not in funcs:
        owner = max((each for each in funcs if name.startswith(each)), key=len, default=name)
        message = f"an intermediate result of {owner} {waste.predicate}"
        return replace(finding, message=message, advice=_IN_PIECES.format(name="it"), buffer=owner)
    else:
        advice = _IN_PIECES.format(name=name)
    return replace(finding, advice=advice) if len(timed.launches) > 1 else finding


def _limits_passed(kernel: str, planned: PlannedCall) -> str:
    """Those of the best variant that the call is too large for, so that no layout would let it run."""
    launch, values = next(each for each in planned.launches if each.kernel == kernel), planned.described.bound.values
    best = planned.program.launch(launch.step, launch.step.variants[0])
    limits = (each for each in best.when if each.buffer is None and values.keys() >= set(variables(each.formula)))
    return listing(
        each.text for each in limits if launch.variant == "strided" and not evaluate([each.formula], values)[0]
    )


def _edge_path(finding: Finding, stages: Sequence[Stage]) -> Finding:
    """Vectors need rows that suit them, and cover only one side of a condition on the index along the row."""
    unless, work = tail_of(finding.accesses[0]).unless, sum(each.share or 0 for each in finding.accesses)
    if not unless or not work:
        return replace(finding, advice=_for_ends_of_rows(finding))
    share = share_on_edge(finding.accesses)
    if work > 0.99:
        # The sign makes no difference to a remainder of 0.
        condition = re.sub(r"(^|\band )-1 \* ", r"\1", show(unless.condition))
        message = f"{share}: rows have vectors only where {condition}"
        return replace(finding, message=message, advice=f"pass arguments for which {condition}")
    for stage in (each for each in stages if each.pure):
        along, nodes = stage.pure[-1][0], walk(stage.expressions())
        tests = (node.args[0] for node in nodes if node.op is Op.SELECT)
        if test := next((t for t in tests if along in variables(t) and not _reads(t)), None):
            advice = (
                f"give each side an output of its own in place of {stage.array.name}, and pass two views of one array"
            )
            return replace(finding, message=f"{share}: vectors cover only one side of {show(test)}", advice=advice)
    return replace(finding, message=f"{share}: {unless.message}", advice=_for_ends_of_rows(finding))


def _for_ends_of_rows(finding: Finding) -> str:
    """A fact that removes the ends is false of this call, so it is for the caller to meet, and not to declare."""
    fix = finding.accesses[0].fix
    if fix and fix.assume and not fix.edit and sum(each.share or 0 for each in finding.accesses) < _MOSTLY:
        return finding.advice if fix.variant else f"pass arguments with {', '.join(fix.assume)}"
    return (
        "longer rows have fewer ends, so lay the arrays out with their longest axis last; "
        "and store an input with its border, so that no index needs a clamp"
    )


def _reads(test: Expr) -> bool:
    return any(node.op is Op.REF for node in walk([test]))
