"""Which accesses deserve the reader's attention, and in what order."""

from __future__ import annotations

from collections import defaultdict
from math import inf

from msgspec.structs import replace

from vecc.analysis.memory.coalescing import SectorUse
from vecc.explain.report.model import AccessReport, KernelReport, Report, mean_width_bytes

NOTABLE_EXCESS = 2
"""An access is called out from this many times the sectors or the passes that it needs."""
FAR_FROM_A_COPY = 10
"""A call that takes this many times as long as a copy is not called fine."""
_MUCH = 0.1
"""A kernel with this much of its work on edge paths or in narrow accesses is not called fine."""
_LOCAL_SEVERITY = 8.0
"""What should have been in registers ranks with a badly scattered access."""


def ranked(report: Report) -> Report:
    """What faults, then main paths before edges, stores before loads, and the worst first.

    A pipeline's kernels keep their launch order.
    """
    report = report.map_accesses(lambda kernel: sorted(kernel.accesses, key=rank))
    if report.is_pipeline:
        return report
    kernels = sorted(report.kernels, key=lambda kernel: -max(map(severity, kernel.accesses), default=0))
    return replace(report, kernels=tuple(kernels))


def only_blocked(report: Report) -> Report:
    return report.map_accesses(lambda kernel: [each for each in kernel.accesses if each.access.blockers])


def rank(each: AccessReport) -> tuple[bool, bool, bool, float]:
    return not each.is_misaligned, each.access.path == "edge", each.access.kind == "load", -severity(each)


def severity(each: AccessReport) -> float:
    """How many times the instructions that it needs, times how many times the sectors. 1 is perfect."""
    if each.is_misaligned:
        return inf
    narrowness = _LOCAL_SEVERITY if each.access.space == "local" else 1.0
    if each.is_narrow:
        narrowness *= max(1.25, each.access.attainable_bytes / max(1, mean_width_bytes(each.instructions)))
    return narrowness * (each.coalescing.excess if each.coalescing else 1)


def notable(kernel: KernelReport) -> list[AccessReport]:
    """The accesses that lose something, or that have something else to be said of them."""
    scattered = set(map(id, uncoalesced(kernel)))

    def is_notable(each: AccessReport) -> bool:
        is_remarked = bool(each.costly_blockers or each.notes) or each.sass_differs
        return is_remarked or each.access.space == "local" or id(each) in scattered

    return list(filter(is_notable, kernel.accesses))


def is_fine(kernel: KernelReport, report: Report) -> bool:
    """Whether what is said of its main path is true of what runs.

    An edge path's share of the work depends on the arguments, so only an estimate can clear a kernel that has one.
    """
    if any(finding.seconds for finding in report.findings or ()) or any(each.is_misaligned for each in kernel.accesses):
        return False
    if any(kernel.name in finding.kernels for finding in report.findings or ()):
        return False
    if (estimate := report.estimate) and estimate.seconds > FAR_FROM_A_COPY * estimate.copy_seconds:
        return False
    if report.is_of_one_call and report.target == "cuda" and not estimate:  # The launch may well fault.
        return False
    if kernel.edge_share is None:
        return all(each.access.path == "main" for each in kernel.accesses)
    return sum(each.share or 0 for each in kernel.accesses if each.is_narrow or each.access.path == "edge") < _MUCH


def uncoalesced(kernel: KernelReport) -> list[AccessReport]:
    """Bank conflicts always cost. Sectors do only if no other access uses the rest, as a stencil's next tap does."""
    on_buffer: defaultdict[tuple[str, ...], list[AccessReport]] = defaultdict(list)
    for each in kernel.accesses:
        on_buffer[each.access.kind, each.access.buffer, each.access.path].append(each)
    found = []
    for group in on_buffer.values():
        costly = [(each, cost) for each in group if (cost := each.coalescing) and cost.excess >= NOTABLE_EXCESS]
        requests = (request for each in group if each.coalescing for request in each.coalescing.requests)
        use = SectorUse(requests if costly else ())
        for each, cost in costly:
            used = use.fraction(cost.requests) if cost.requests else len(each.instructions) / cost.excess
            is_wasteful = cost.cost > 2 * len(each.instructions) and used <= 1 / NOTABLE_EXCESS
            if each.access.space == "shared" or is_wasteful:
                found.append(each)
    return found
