"""Findings about single accesses: those that fault, and those that are narrow."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from vecc.explain.report import phrases
from vecc.explain.report.model import AccessReport, Finding, KernelReport, Report
from vecc.explain.report.units import share_text
from vecc.ir.access import Blocker, BlockerCode

_ADDED_TABLE = re.compile(r"\.table\d+$")
_ALIGN = (
    "pass arrays whose rows start on multiples of 16 bytes, and access them through a copy of the code that is told so"
)
_ADVICE: dict[BlockerCode, str] = {
    "base-alignment": _ALIGN,
    "stride-alignment": _ALIGN,
    "offset": (
        "if the offset is the array's, pad or move {buffer} so that what is used starts on a multiple of 16 bytes; "
        "if it is the algorithm's, move a tile of {buffer} through shared memory"
    ),
    "tail": "use sizes that are multiples of the vector's length, and rows that are much longer than it",
    "not-contiguous": "reorder the axes of {buffer} so that the elements that one thread uses are neighbours",
    "data-dependent": "store what is fetched together side by side in {buffer}, so that one index fetches more",
    "masked": "test the condition once for a whole vector, and keep the test of each element for where that fails",
    "not-vectorized": "give each thread 16 bytes of neighbouring elements of {buffer}",
    "lane-count": "give each thread a multiple of 16 bytes of {buffer}",
    "padding": "make the gap after each run part of the shape of {buffer}, so that it is the kernel's to use",
    "index-wrap": "widen the index to 64 bits before adding to it",
    "aliasing": "keep what a later step needs in a local value, in place of reading it back from {buffer}",
    "atomic": "combine a thread's or a block's updates of {buffer} first, so that there are fewer atomics",
    "volatile": "read {buffer} once into a local value, where nothing else can change it in between",
    "backend": "access the elements as one wide type, where a run-time test shows that the address is aligned",
}
"""For an access that has no fix that was tried."""


def access_findings(report: Report) -> Iterator[Finding]:
    """One for the accesses of one kind that a line makes to a buffer. With an estimate, only those that cost."""
    for kernel in report.kernels:
        groups: defaultdict[tuple[object, ...], list[AccessReport]] = defaultdict(list)
        for each in kernel.accesses:
            if each.is_misaligned or _is_costly(each, kernel, report):
                groups[_code(each), _place(each)].append(each)
        yield from (_finding(group, kernel, report) for group in groups.values())


def _is_costly(each: AccessReport, kernel: KernelReport, report: Report) -> bool:
    if not report.is_pipeline and _is_harmless(each, is_timed=report.estimate is not None):
        return False
    if report.is_pipeline and _is_own_table(each):
        return False
    if report.estimate:
        return each.lost_seconds > 0
    return each.is_narrow and each.access.path == "main" and (report.is_of_one_call or not kernel.is_last_resort)


def _is_own_table(each: AccessReport) -> bool:
    """A look-up in a table that the compiler added, which the program cannot lay out in another way."""
    return bool(_ADDED_TABLE.search(each.access.buffer)) and {blocker.code for blocker in each.costly_blockers} == {
        "data-dependent"
    }


def _is_harmless(each: AccessReport, is_timed: bool) -> bool:
    """In another compiler's kernel. Without a launch, an access that has a `usage` is judged by its waste."""
    if each.usage and not is_timed:
        return True
    codes = {blocker.code for blocker in each.costly_blockers}
    if codes == {"not-vectorized"}:
        return min(each.widths) >= 4
    return not is_timed and codes <= {"data-dependent", "not-contiguous", "atomic", "volatile"}


def _code(each: AccessReport) -> BlockerCode:
    """On an edge path, other blockers only follow from being there."""
    codes = [blocker.code for blocker in each.costly_blockers]
    return "misaligned" if each.is_misaligned else "tail" if "tail" in codes else codes[0]


def _place(each: AccessReport) -> tuple[object, ...]:
    """An edge path is one finding, however many accesses it has."""
    return () if _code(each) == "tail" else (each.access.kind, each.access.buffer, each.line)


def _finding(group: list[AccessReport], kernel: KernelReport, report: Report) -> Finding:
    each = max(group, key=lambda each: (each.access.kind == "store", each.lost_seconds))
    code, buffer = _code(each), each.access.buffer
    if code == "tail" and kernel.edge_share:
        message = f"{share_on_edge(group)}: {tail_of(each).message}"
    else:
        message = f"{phrases.subject_of(each)} {phrases.verdict(each, report)}: {phrases.causes(each)}"
    tried = (each.fix and phrases.patch_offer(each.fix)) or "\n".join(phrases.advice(each, report))
    advice = _to_align(each) if code == "misaligned" else tried or _ADVICE[code].format(buffer=buffer)
    seconds = sum(other.lost_seconds for other in group) or None
    others = (other for other in group if other is not each)
    return Finding(code, kernel.name, each.access.span, message, advice, seconds, buffer, (each, *others))


def tail_of(each: AccessReport) -> Blocker:
    return next(blocker for blocker in each.access.blockers if blocker.code == "tail")


def share_on_edge(group: Sequence[AccessReport]) -> str:
    share = sum(each.share or 0 for each in group)
    return f"{share_text(share)} of the work takes the edge path, {phrases.width_range(group)}"


def _to_align(each: AccessReport) -> str:
    access, width = each.access, max(each.widths)
    name, size = access.buffer, access.declared_bytes or access.element_bytes
    narrower = f"or {access.kind} it {size} bytes at a time" if size < width and access.kind != "atomic" else ""
    if access.shape[1:] and (missing_bytes := -access.shape[-1] * size % width) and width % size == 0:
        extents = "".join(f"[{n}]" for n in (*access.shape[:-1], access.shape[-1] + missing_bytes // size))
        layout = f"declare {name}{extents}, with __align__({width}), so that each row starts on the boundary"
    else:
        layout = f"lay `{name}` out so that every row and offset is a multiple of {width} bytes"
    return "; ".join(filter(None, [layout, narrower]))
