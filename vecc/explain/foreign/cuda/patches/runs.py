"""What the blockers of one compiled access say of how wide a copy could make it."""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd

from vecc.explain.foreign.ptx.finding import Finding
from vecc.ir.access import Access, Blocker, BlockerCode
from vecc.ir.expr import Role, variables

_CURED_BY_A_COPY = ("aliasing", "backend", "masked", "index-wrap")
WIDEST_BYTES = 16


def lanes_if_aligned(finding: Finding) -> int:
    """How many of its instructions could be one, in every thread, for suitable arguments. 0 if that is not so."""
    widths, remedy = {lane.width for lane in finding.lanes}, finding.remedy
    blockers = finding.access.blockers
    if is_rolled(finding.access) and finding.access.space != "local":
        apart_bytes = abs(finding.step.bytes or 0) if finding.step else 0
        lanes = gcd(apart_bytes, WIDEST_BYTES) // max(widths)
        return lanes if lanes > 1 else 0
    if len(finding.lanes) < 2 or len(widths) > 1 or finding.access.space == "local" or not blockers:
        return 0
    if any(each.code in ("volatile", "atomic", "misaligned") for each in blockers):
        return 0
    if remedy:
        sizes = {each.size_bytes for each in remedy.transfers}
        width_bytes = 0 if remedy.declarations or len(sizes) > 1 else max(sizes)
    else:
        width_bytes = finding.access.attainable_bytes if all(map(_may_be_tested, blockers)) else 0
    lanes = min(width_bytes, WIDEST_BYTES) // max(widths)
    return lanes if lanes > 1 else 0


def is_rolled(access: Access) -> bool:
    """Whether it takes the next element on each turn of a loop that nvcc did not unroll."""
    return access.path == "main" and any(each.code == "not-vectorized" and each.edit for each in access.blockers)


def _may_be_tested(blocker: Blocker) -> bool:
    """A pointer that was loaded may well be aligned, and so may a quotient of arguments. A thread's index is not."""
    if blocker.code == "base-alignment" or blocker.code in _CURED_BY_A_COPY or blocker.assume:
        return True
    if blocker.code not in ("stride-alignment", "offset") or blocker.culprit is None:
        return False
    return all(each.symbol.role in (Role.PARAMETER, Role.BLOCK_SHAPE) for each in variables(blocker.culprit))


def may_wrap(accesses: Iterable[Access]) -> bool:
    """Whether neighbouring indices need not be neighbouring addresses. One turn of a loop cannot show that."""
    return any(is_rolled(each) or has_blocker([each], "index-wrap") for each in accesses)


def is_masked(accesses: Iterable[Access]) -> bool:
    """Whether some elements may be skipped."""
    return has_blocker(accesses, "masked")


def has_blocker(accesses: Iterable[Access], code: BlockerCode) -> bool:
    return any(blocker.code == code for each in accesses for blocker in each.blockers)


def without_remainders(runs: list[Finding], lanes: int) -> list[Finding]:
    """nvcc may write out the last few turns of a loop as well as a whole chunk."""
    whole = [each for each in runs if len(each.lanes) >= lanes]
    return whole if whole and all(is_masked([each.access]) for each in runs if each not in whole) else runs


def is_run(finding: Finding) -> bool:
    """Not an access that is wide already, nor one that has no neighbours, as the last turns of a loop have not."""
    codes = {blocker.code for blocker in finding.access.blockers}
    return len(finding.lanes) > 1 and bool(codes - {"not-vectorized", "uniform", "not-contiguous"})
