"""Accesses to global memory that put the threads of a warp far apart."""

from __future__ import annotations

import re
from functools import partial
from typing import NamedTuple

from vecc.analysis.memory.coalescing import SECTOR_BYTES, Request
from vecc.cost.resources import LINE_BYTES, WARP_THREADS
from vecc.explain.findings.wastes.blame import Blame, blame, distance_bytes
from vecc.explain.findings.wastes.prices import WIDEST_BYTES, Priced, PricedKernel, units_touched
from vecc.explain.findings.wastes.wording import culprit, is_named
from vecc.explain.report.model import ThreadStep
from vecc.explain.report.ranking import NOTABLE_EXCESS
from vecc.explain.report.usage import Waste
from vecc.explain.report.vector_types import wide_type
from vecc.ir.wording import plural

_LEAST_COST = 0.2
_USUAL_WIDTH = 16
"""A block this wide only wastes sectors on single bytes, and the cure for those is to widen them."""
_MOST_FIELDS = 4
_FIRST_INDICES = ("threadIdx.x", "%tid.x")
_THREAD_AXIS = re.compile(r"(?:threadIdx|%tid)\.([xyz])")
_MANY_LINES = 4
"""Up to this many times the lines that it needs, an access whose sectors are all used costs only its requests."""
_REMAINDER_BY_A_SIZE = re.compile(r" % \D")
_NAMES_A_SHARE = re.compile(r"gridDim|%nctaid|chunk|(?:^|_)per(?:$|_?thread)|(?-i:PerThread)", re.IGNORECASE)
"""Of the work, which a thread takes in one stretch. Any other run-time stride is a row's length."""


class _Excess(NamedTuple):
    """What one request touches, and which terms of its address are to blame."""

    unit_bytes: int
    touched: int
    least: int
    blamed: Blame

    @property
    def cured_share(self) -> float:
        return min(1, (self.touched - self.blamed.cost_without) / max(1, self.touched - self.least))

    def __str__(self) -> str:
        """With how long a run-time stride must be for the figure to hold."""
        step = self.blamed.step
        touched = plural(self.touched, "sector" if self.unit_bytes == SECTOR_BYTES else "cache line")
        premise = f"if a {_unit(step)} has {self.unit_bytes} bytes or more, " * (step.bytes is None)
        return f"so {premise}a request touches {touched} where {self.blamed.cost_without} would do"


def scattered(each: Priced, kernel: PricedKernel) -> Waste | None:
    whole = each.report.step
    if not each.is_global or whole is None or whole.request is None or not is_scattered(each):
        return None
    if _may_fill_its_gaps(each, whole, kernel) or (excess := _excess(each, whole, whole.request)) is None:
        return None
    blamed, step = excess.blamed, excess.blamed.step
    if _is_one_column(each, step, whole.request):
        return None
    cost = kernel.share_of(each.saved_by_coalescing() * excess.cured_share)
    if width := _narrow_block(each, blamed, kernel):
        is_certain = kernel.kernel.block_source != "guessed"
        return _of_a_narrow_block(each, excess, width, cost) if width < _USUAL_WIDTH and is_certain else None
    advice = _for_a_split_warp(each, blamed) if blamed.group > 1 else _advice(each, step, kernel)
    if advice is None:
        return None
    threads = f"groups of {blamed.group} threads" if blamed.group > 1 else "neighbouring threads"
    distance = f"a {_unit(step)}" if step.bytes is None else f"{abs(step.bytes):,} bytes"
    return Waste("uncoalesced", f"{culprit(step)} puts {threads} {distance} apart, {excess}", advice, cost, _LEAST_COST)


def _excess(each: Priced, step: ThreadStep, request: Request) -> _Excess | None:
    """None unless some terms are shown to cause half of it or more."""
    unit_bytes, terms = LINE_BYTES, step.parts
    if each.used_at_once < 1 / NOTABLE_EXCESS:  # A step over bytes that the thread itself uses wastes no sector.
        unit_bytes, own_bytes = SECTOR_BYTES, sum(each.report.widths)
        wasteful = tuple(x for x in terms if abs(distance_bytes(request, [x])) > own_bytes)
        terms = wasteful or terms
    touched = units_touched(request, unit_bytes)
    least = -(-len(set(request.addresses) - {None}) * request.width_bytes // unit_bytes)
    blamed = blame(request, terms, partial(units_touched, unit_bytes=unit_bytes), touched / NOTABLE_EXCESS)
    return blamed and _Excess(unit_bytes, touched, least, blamed)


def _is_one_column(each: Priced, step: ThreadStep, request: Request) -> bool:
    """A border, a pivot's column or the total that ends each stretch, which no order of the threads brings together."""
    if step.bytes is None:
        return not each.usage.moves_along_rows and each.used_at_once < 1 / NOTABLE_EXCESS
    if step.bytes <= LINE_BYTES or not each.access.scalar_type or each.usage.turn_bytes or each.index_along_rows:
        return False
    return each.count == 1 and all((at + request.width_bytes) % step.bytes == 0 for at in request.addresses if at)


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
    steps = ((x, x.report.step) for x in kernel.on(each.access.space, each.access.buffer))
    own = each.report.step
    return [x for x, step in steps if step and own and (step.terms, step.bytes) == (own.terms, own.bytes)]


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


def _narrow_block(each: Priced, blamed: Blame, kernel: PricedKernel) -> int | None:
    """The block's width, if what is to blame changes only from one of its rows of threads to the next."""
    width = (kernel.kernel.block or (WARP_THREADS,))[0]
    if width == 1:
        return width if (each.index_along_rows or "").endswith(_FIRST_INDICES) else None
    axes = set(_THREAD_AXIS.findall(blamed.step.terms))
    return width if width < WARP_THREADS and axes and "x" not in axes else None


def _of_a_narrow_block(each: Priced, excess: _Excess, width: int, cost: float) -> Waste:
    spread = -(-WARP_THREADS // width)
    rows = f"a block is only {plural(width, 'thread')} wide, which spreads a warp over {spread} rows"
    enough = max(2 * width, SECTOR_BYTES // each.requests[0].width_bytes)
    advice = f"make blockDim.x at least {min(enough, WARP_THREADS)}, with fewer rows or with several for each thread"
    return Waste("uncoalesced", f"{rows}, {excess}", advice, cost, _LEAST_COST)


def _unit(step: ThreadStep) -> str:
    return "stretch" if _is_a_share(step) else "row"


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
    return _for_crossing_rows(each, step, rival, thread)


def _for_crossing_rows(each: Priced, step: ThreadStep, rival: Priced | None, thread: str) -> str | None:
    """`rival` is an access that the same threads take along its rows."""
    access, name = each.access, each.name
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
    if not is_named(step):
        return None
    return (
        f"give neighbouring threads neighbouring elements: let {thread} index the last axis of {name}, "
        "or keep the elements that are used in an array of their own"
    )


def _for_a_split_warp(each: Priced, blamed: Blame) -> str:
    advice = (
        f"a warp is split over {blamed.groups} rows of {each.name}, with {blamed.group} threads on each: let a whole "
        "warp run along one row, by way of a tile in shared memory if each thread must keep its elements"
    )
    first, size = each.requests[0], each.requests[0].width_bytes
    beside = tuple(at and at + size for at in first.addresses)
    if size >= WIDEST_BYTES or not any(x.addresses == beside for x in each.requests):
        return advice
    pair = wide_type(each.access.scalar_type if each.access.declared_bytes == size else None, size, 2 * size)
    return f"{advice}; or {each.access.kind} a thread's two neighbouring elements as one {pair}, where that is aligned"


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
