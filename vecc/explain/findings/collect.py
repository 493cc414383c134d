"""Runs every finder, and ranks what they find.

A new code is a new finder, or a new row in `accesses.py`. Renderers treat all codes alike.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args

from msgspec.structs import replace

from vecc.explain.findings.accesses import access_findings
from vecc.explain.findings.merge import merged
from vecc.explain.report.model import Finding, Report
from vecc.explain.report.ranking import severity
from vecc.ir.access import BlockerCode

if TYPE_CHECKING:
    from vecc.explain.estimates.timed import TimedCall

_BLOCKERS = get_args(BlockerCode)


def with_findings(report: Report, call: TimedCall | None) -> Report:
    """Without a timed call, a pipeline's findings have no cost, and another compiler's are priced from its code."""
    if not report.is_pipeline:
        from vecc.explain.findings.foreign import foreign_findings
        from vecc.explain.findings.wastes.collect import with_wastes

        report = with_wastes(report)
    found = [*access_findings(report), *(_of_launches(report, call) if call else ())]
    found = list(_once_for_each_access(sorted(found, key=_rank)))
    if not report.is_pipeline:
        found = foreign_findings(report, found, is_timed=call is not None)
    if call:
        found = [replace(each, cost=each.seconds and min(1, each.seconds / call.seconds)) for each in found]
    return replace(report, findings=tuple(found) if report.is_pipeline else merged(found))


def _once_for_each_access(ranked: list[Finding]) -> Iterator[Finding]:
    """An access that is both narrow and scattered is told of for whichever costs more, and for a fix that was tried."""
    told: set[int] = set()
    for finding in ranked:
        own = {id(each) for each in finding.accesses}
        if not own or own - told or (finding.code in _BLOCKERS and finding.accesses[0].fix):
            yield finding
        told |= own


def _of_launches(report: Report, call: TimedCall) -> Iterator[Finding]:
    from vecc.explain.findings.conflicts import many_atomics, scattered_accesses
    from vecc.explain.findings.launches import few_threads, local_memory, low_occupancy
    from vecc.explain.findings.traffic import extra_traffic

    shown = {kernel.name for kernel in report.kernels}
    for find in (few_threads, extra_traffic, low_occupancy, local_memory, scattered_accesses, many_atomics):
        yield from (each for each in find(report, call) if each.kernel in shown and call.is_notable(each.seconds or 0))


def _rank(finding: Finding) -> tuple[bool, float, float]:
    return finding.code != "misaligned", -(finding.seconds or 0), -max(map(severity, finding.accesses), default=0)
