"""Accesses to global memory that put the threads of a warp far apart."""

from __future__ import annotations

import re
from itertools import pairwise

from vecc.analysis.memory.coalescing import SECTOR_BYTES
from vecc.cost.resources import LINE_BYTES, WARP_THREADS
from vecc.explain.findings.wastes.prices import Priced, PricedKernel
from vecc.explain.findings.wastes.wording import culprit, is_named
from vecc.explain.report.model import ThreadStep
from vecc.explain.report.ranking import NOTABLE_EXCESS
from vecc.explain.report.usage import Waste
from vecc.ir.wording import plural

_LEAST_COST = 0.2
_USUAL_WIDTH = 16
"""A block this wide only wastes sectors on single bytes, and the cure for those is to widen them."""
_MOST_FIELDS = 4
_FIRST_INDICES = ("threadIdx.x", "%tid.x")
_MANY_LINES = 4
"""Up to this many times the lines that it needs, an access whose sectors are all used costs only its requests."""
_REMAINDER_BY_A_SIZE = re.compile(r" % \D")
_NAMES_A_SHARE = re.compile(r"gridDim|%nctaid|chunk|(?:^|_)per(?:$|_?thread)|(?-i:PerThread)", re.IGNORECASE)
"""Of the work, which a thread takes in one stretch. Any other run-time stride is a row's length."""


def scattered(each: Priced, kernel: PricedKernel) -> Waste | None:
    step = each.report.step
    if not each.is_global or step is None or not step.terms or not is_scattered(each):
        return None
    if step.bytes is None and not each.usage.moves_along_rows and each.used_at_once < 1 / NOTABLE_EXCESS:
        return None  # A border or a pivot's column, which no order of the threads brings together.
    if _may_fill_its_gaps(each, step, kernel):
        return None
    cost = kernel.share_of(each.saved_by_coalescing())
    if width := _narrow_block(each, kernel):
        return _of_a_narrow_block(each, step, width, cost) if width < _USUAL_WIDTH else None
    if (advice := _advice(each, step, kernel)) is None:
        return None
    threads = "groups of threads" if each.are_adjacent else "neighbouring threads"
    distance = f"a {_unit(step)}" if step.bytes is None else f"{abs(step.bytes):,} bytes"
    cause = f"{culprit(step)} puts {threads} {distance} apart, {_consequence(each, step)}"
    return Waste("uncoalesced", cause, advice, cost, _LEAST_COST)


def is_scattered(each: Priced) -> bool:
    cost = each.report.coalescing
    if cost is None or cost.excess < NOTABLE_EXCESS or not each.is_of_many_threads:
        return False
    if each.used < 1 / NOTABLE_EXCESS:
        return True
    # Where wider instructions would leave few lines, its width is the fault.
    fix = each.report.fix
    kept = min(1, len(fix.instructions) / each.count) if fix else 1
    return each.lines * kept > _MANY_LINES * max(each.count * kept, each.bytes / LINE_BYTES)


def _alike(each: Priced, kernel: PricedKernel) -> list[Priced]:
    """The accesses to its buffer that put threads as far apart."""
    return [x for x in kernel.on(each.access.space, each.access.buffer) if x.report.step == each.report.step]


def is_in_a_short_record(each: Priced, kernel: PricedKernel) -> bool:
    """Code that picks out `p[i * n]`, `p[i * n + 1]` and `p[i * n + 2]` takes `n` for a few fields, not for a row."""
    if not each.is_global or each.report.step is None or each.report.step.certainty != "row-stride":
        return False
    fixed = (x for x in _alike(each, kernel) if not x.usage.moves_along_rows and x.access.path != "edge")
    few = (x for x in fixed if 1 < x.count <= _MOST_FIELDS and x.usage.runs <= 1)
    return any(x.used_at_once * SECTOR_BYTES >= sum(x.report.widths) for x in few)


def _may_fill_its_gaps(each: Priced, step: ThreadStep, kernel: PricedKernel) -> bool:
    """Like `p[3 * i]`, `p[3 * i + s]` and `p[3 * i + 2 * s]`, which use every byte if `s` is 1."""
    if not step.bytes:
        return False
    fellows = [x for x in _alike(each, kernel) if x.access.kind == each.access.kind]
    is_shifted = any(x.usage.shift_bytes % step.bytes for x in fellows)
    return is_shifted and NOTABLE_EXCESS * sum(sum(x.report.widths) for x in fellows) >= abs(step.bytes)


def _narrow_block(each: Priced, kernel: PricedKernel) -> int | None:
    """The block's width, if its rows of threads are each contiguous, and only too short."""
    width = (kernel.kernel.block or (WARP_THREADS,))[0]
    is_along_x = width <= _first_run(each) if width > 1 else (each.index_along_rows or "").endswith(_FIRST_INDICES)
    return width if is_along_x and kernel.kernel.block_source != "guessed" else None


def _first_run(each: Priced) -> int:
    """How many threads at the start of a warp use neighbouring elements."""
    request = each.requests[0]
    gaps = (None if a is None or b is None else b - a for a, b in pairwise(request.addresses))
    return next((count for count, gap in enumerate(gaps, 1) if gap != request.width_bytes), len(request.addresses))


def _of_a_narrow_block(each: Priced, step: ThreadStep, width: int, cost: float) -> Waste:
    spread = -(-WARP_THREADS // width)
    rows = f"a block is only {plural(width, 'thread')} wide, which spreads a warp over {spread} rows"
    enough = max(2 * width, SECTOR_BYTES // each.requests[0].width_bytes)
    advice = f"make blockDim.x at least {min(enough, WARP_THREADS)}, with fewer rows or with several for each thread"
    return Waste("uncoalesced", f"{rows}, {_consequence(each, step)}", advice, cost, _LEAST_COST)


def _unit(step: ThreadStep) -> str:
    return "stretch" if _is_a_share(step) else "row"


def _consequence(each: Priced, step: ThreadStep) -> str:
    """With how long a run-time stride must be for the figure to hold."""
    cost, count = each.report.coalescing, each.count
    assert cost
    if is_of_sectors := each.used_at_once < 1 / NOTABLE_EXCESS:
        touched, least = plural(round(cost.cost / count), "sector"), round(cost.least / count)
    else:
        touched, least = plural(round(each.lines / count), "cache line"), round(each.least_lines / count)
    premise = f"if a {_unit(step)} has {SECTOR_BYTES if is_of_sectors else LINE_BYTES} bytes or more, "
    return f"so {premise * (step.bytes is None)}a request touches {touched} where {least} would do"


def _is_a_share(step: ThreadStep) -> bool:
    return "/ blockDim" in step.terms or any(map(_NAMES_A_SHARE.search, step.run_time))


def _advice(each: Priced, step: ThreadStep, kernel: PricedKernel) -> str | None:
    """None if it could name neither the term nor a cure."""
    access, usage, own_bytes = each.access, each.usage, sum(each.report.widths)
    name, thread = each.name, "%tid.x" if "%tid" in step.terms else "threadIdx.x"
    is_a_record = access.element_type and not access.scalar_type and access.declared_bytes == step.bytes
    has_an_array = 0 < (usage.turn_bytes or 0) < (step.bytes or 0)
    if is_a_record and not has_an_array:
        return (
            f"keep each field of {access.element_type} in an array of its own; or let the block copy its part of "
            f"{name} through shared memory, with neighbouring threads on neighbouring words"
        )
    coalesced = kernel.chief_coalesced
    rival = coalesced if coalesced and 2 * coalesced.usage.runs >= usage.runs else None  # A swap would scatter it.
    walks = (usage.turn_bytes and usage.turn_bytes <= own_bytes) or (each.count > 1 and each.used_at_once > 0.5)
    guide = kernel.chief_along_another_axis if walks else each
    if guide and guide.index_along_rows and not rival:
        index = guide.index_along_rows
        return f"{index} steps through {guide.name} by one element, so swap its role with that of {thread}"
    if walks:
        return _for_a_stretch_each(each, step)
    if each.index_along_rows and rival:
        return (
            f"{each.index_along_rows} steps through {name} by one element, and {thread} through {rival.name}: "
            f"transpose a tile in shared memory ({access.element_type or 'T'} tile[32][33]), "
            f"so that {thread} can run along both"
        )
    if step.bytes is None and rival and rival.access.buffer != access.buffer:
        return (
            f"{thread} runs along {rival.name} but across the rows of {name}: transpose a tile in shared memory "
            f"({access.element_type or 'T'} tile[32][33]), so that it can run along both, or store {name} transposed"
        )
    if step.bytes is None:
        is_flat = _REMAINDER_BY_A_SIZE.search(step.terms)
        how = "take the column from the remainder of the flat index" if is_flat else "reorder the threads"
        return (
            f"let {thread} run along the rows of {name}: {how}, store {name} transposed, "
            "or transpose a tile of it in shared memory"
        )
    if (run := _first_run(each)) > 1:
        return f"only {run} threads in a row use neighbouring elements of {name}: let a whole warp run along one row"
    if not is_named(step):
        return None
    return (
        f"give neighbouring threads neighbouring elements: let {thread} index the last axis of {name}, "
        "or keep the elements that are used in an array of their own"
    )


def _for_a_stretch_each(each: Priced, step: ThreadStep) -> str:
    name = each.name
    if step.bytes is None and not _is_a_share(step):
        return (
            f"each thread walks its own row of {name}. Give a row to a warp, with neighbouring threads on neighbouring "
            "elements (start at the lane, step by 32), and add up any sums with shuffles; if the walk must keep its "
            f"order, store {name} transposed or pass tiles of it through shared memory"
        )
    return (
        f"each thread has its own stretch of {name}. If any thread may take any element, give neighbouring threads "
        "neighbouring elements, as in a grid-stride loop; if a thread needs the whole stretch, lay "
        f"{name} out as [element][thread], or pass it through shared memory"
    )
