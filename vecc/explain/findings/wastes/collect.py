"""From what each access wastes to the findings that are worth a user's time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from math import inf

from msgspec.structs import replace

from vecc.explain.findings.wastes.banks import conflicting
from vecc.explain.findings.wastes.fallbacks import Widest
from vecc.explain.findings.wastes.local import indexed_at_run_time
from vecc.explain.findings.wastes.narrow import narrow
from vecc.explain.findings.wastes.prices import Priced, PricedKernel
from vecc.explain.findings.wastes.scattered import is_in_a_short_record, scattered
from vecc.explain.findings.wastes.triton import left_narrow_by_triton
from vecc.explain.report import phrases
from vecc.explain.report.model import AccessReport, Finding, KernelReport, Report
from vecc.explain.report.usage import Waste

_FINDERS = (indexed_at_run_time, conflicting, scattered, narrow)
"""An access has the waste that the first of these finds."""
_LEAST_OF_A_LINE = 0.03
_MOST_ENTRIES = 3
"""For one code in one kernel."""
_ONLY_WIDENS = "`vecc explain --diff` prints a verified patch that does part of this: it only widens accesses"
_MOST_COST = 0.99

_Wasteful = tuple[AccessReport, Waste]


def with_wastes(report: Report) -> Report:
    widest = Widest(report.kernels)
    return report.map_accesses(lambda kernel: _with_wastes(PricedKernel(kernel, widest)))


def _with_wastes(priced: PricedKernel) -> Iterator[AccessReport]:
    wastes = {id(each.report): _waste(each, priced) for each in priced.accesses}
    return (replace(each, waste=waste) if (waste := wastes.get(id(each))) else each for each in priced.kernel.accesses)


def _waste(each: Priced, kernel: PricedKernel) -> Waste | None:
    if each.usage.is_in_library or each.access.path == "edge" or each.report.is_misaligned:
        return None
    if kernel.kernel.origin == "triton":
        return left_narrow_by_triton(each, kernel)
    if is_in_a_short_record(each, kernel):
        return None
    return next(filter(None, (find(each, kernel) for find in _FINDERS)), None)


def waste_findings(kernel: KernelReport) -> Iterator[Finding]:
    """One for each cure that saves enough by itself. The other lines with the same fault join the costliest."""
    by_code: defaultdict[str, defaultdict[str, list[_Wasteful]]] = defaultdict(lambda: defaultdict(list))
    for line in _lines(kernel):
        by_code[line[0][1].code][_cure(*line[0])] += line
    for first, *others in map(dict.values, by_code.values()):
        apart = [x for x in others if x[0][0].access.span and _is_worth_telling(x)][: _MOST_ENTRIES - 1]
        joined = [*first, *(pair for group in others if not any(group is x for x in apart) for pair in group)]
        yield from (finding_of(group, kernel) for group in (joined, *apart) if _is_worth_telling(group))


def _cure(each: AccessReport, waste: Waste) -> str:
    """Lines with one fault and the same of this are put right together. A kernel is widened as a whole."""
    if waste.code == "local-memory":  # The PTX has one name for all of a thread's arrays.
        return waste.advice
    if waste.code == "uncoalesced" and each.step and each.step.run_time:  # One new order of the threads does for all.
        return " ".join(each.step.run_time)
    return each.access.buffer if waste.code in ("uncoalesced", "bank-conflicts") else ""


def _lines(kernel: KernelReport) -> list[list[_Wasteful]]:
    """The accesses that have one fault on one line, costliest first, but with those that have no place last."""
    lines: defaultdict[Hashable, list[_Wasteful]] = defaultdict(list)
    wasteful = ((x, x.waste) for x in kernel.accesses if x.waste and x.waste.least_cost < inf)
    for each, waste in sorted(wasteful, key=_order):
        span = each.access.span if each.usage and each.usage.has_source_line else None
        lines[waste.code, (span.file, span.line) if span else phrases.subject_of(each)].append((each, waste))
    costly = (line for line in lines.values() if _cost(line) >= _LEAST_OF_A_LINE)
    return sorted(costly, key=lambda line: (line[0][0].access.span is None, -_cost(line)))


def _order(pair: _Wasteful) -> tuple[float, bool]:
    """Of two that cost the same, a stream says more than a table does."""
    each, waste = pair
    return -round(waste.cost, 3), each.usage is not None and each.usage.is_same_in_all_blocks


def _cost(group: Sequence[_Wasteful]) -> float:
    return min(_MOST_COST, sum(waste.cost for _, waste in group))


def _is_worth_telling(group: Sequence[_Wasteful]) -> bool:
    return _cost(group) >= group[0][1].least_cost


def finding_of(group: Sequence[_Wasteful], kernel: KernelReport) -> Finding:
    (chief, waste), accesses = group[0], tuple(each for each, _ in group)
    offers = (offer for each in accesses if each.fix and (offer := phrases.patch_offer(each.fix)))
    is_untold = (offer := next(offers, None)) is not None and offer not in waste.advice
    advice = f"{waste.advice}\n{_ONLY_WIDENS}" if is_untold else waste.advice
    span, buffer = chief.access.span or kernel.span, chief.access.buffer
    return Finding(waste.code, kernel.name, span, _message(group), advice, None, buffer, accesses, _cost(group))


def _message(group: Sequence[_Wasteful]) -> str:
    (first, waste), subject = group[0], phrases.subject_of(group[0][0])
    is_local = first.access.space == "local"
    beside = (phrases.subject_of(each) for each, _ in group if each.line == first.line and not is_local)
    lines = sorted(
        {each.line for each, _ in group if each.line and each.usage and each.usage.has_source_line} - {first.line}
    )
    others = [name for name in beside if name != subject]
    others += [f"at line{'s' * (len(lines) > 1)} {phrases.listing(map(str, lines), 5)}"] * bool(lines)
    told = waste.cause if is_local else f"{subject}: {waste.cause}"
    return f"{told}; likewise {phrases.listing(others, 3)}" if others else told
