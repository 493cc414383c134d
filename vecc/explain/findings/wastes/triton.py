"""What a Triton kernel's accesses waste. Their blockers already have the causes and the cures in Triton's terms."""

from __future__ import annotations

from vecc.explain.findings.wastes.narrow import is_fine_as_it_is
from vecc.explain.findings.wastes.prices import Priced, PricedKernel
from vecc.explain.findings.wastes.scattered import is_scattered
from vecc.explain.report import phrases
from vecc.explain.report.usage import Waste

_LEAST_COST = 0.1


def left_narrow_by_triton(each: Priced, kernel: PricedKernel) -> Waste | None:
    """Only where every cause has a cure, since one that stays would keep the access as it is."""
    report, blockers = each.report, each.report.costly_blockers
    cures = [blocker.edit.description for blocker in blockers if blocker.edit]
    if not each.is_global or not each.is_of_many_threads or not 0 < len(cures) == len(blockers):
        return None
    code, advice, width_bytes = blockers[0].code, "\n".join(dict.fromkeys(cures)), max(report.widths)
    if code == "not-contiguous" and (each.is_gathered or is_scattered(each)):
        cost = kernel.share_of(each.saved_by_coalescing())
        return Waste("uncoalesced", phrases.causes(report), advice, cost, _LEAST_COST)
    if is_fine_as_it_is(each):
        return None
    attainable_bytes = each.access.attainable_bytes
    cause = f"{phrases.causes(report)}; a thread moves {width_bytes} of a possible {attainable_bytes} bytes at a time"
    cost = kernel.share_of(each.saved_by_widening(sum(report.widths) / attainable_bytes))
    return Waste(code, cause, advice, cost, _LEAST_COST)
