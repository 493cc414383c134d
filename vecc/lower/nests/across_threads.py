"""Combine the totals of the threads that share a reduction, so that each of them has the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import Struct

from vecc.ir.access import Blocker
from vecc.ir.block_sizes import MOST_THREADS_ON_Y
from vecc.ir.build import add, binary, cast, eq, floordiv, lt, minimum, mod, mul, ne, product, select, sub
from vecc.ir.errors import Error, Span
from vecc.ir.expr import ZERO, Expr, Op, Role, const
from vecc.ir.folds import State
from vecc.ir.networks import either
from vecc.ir.plan import BLOCK_SHAPE, LINEAR_THREAD, THREAD_INDEX
from vecc.ir.stage import Leaf
from vecc.ir.stmt import Barrier, Block, Exchange, For, If, Marked, Site, Storage, Together, Write, allocated
from vecc.ir.types import I64
from vecc.lower.context import Context
from vecc.lower.grid.shape import power_of_two_above
from vecc.lower.nests.loops import Surroundings
from vecc.lower.storage import local_storage, read

_ONE_TOTAL = Blocker("uniform", "each warp has one total to share")
_OWN_TOTALS = Blocker("uniform", "each thread has only its own totals to share")
_ROWS_LEFT = (64, 16, 4, 1)
"""After each round of a reduction along y. That makes at most 12 additions in turn, which a sum's error allows."""


class Totals(Struct, frozen=True):
    """One thread's."""

    state: State
    start: State
    """Of a thread that has taken in no term."""
    combine: Callable[[State, State], State]
    assign: Callable[[State], Together]
    span: Span
    is_symmetric: bool = True
    """Whether `combine` gives the same bits with its arguments swapped. If not, earlier threads come first."""

    def with_neighbour(self, other: State, is_later: Expr) -> Together:
        if self.is_symmetric:
            return self.assign(self.combine(self.state, other))
        return self.assign(self.combine(either(is_later, other, self.state), either(is_later, self.state, other)))

    def storages(self, name: str, count: int, copies: int, context: Context) -> list[Storage]:
        found = [local_storage(name, each.type, [count], shared=True) for each in self.state]
        size_bytes = sum(each.size_bytes for each in found) * copies
        context.reserve_shared(
            size_bytes, "this reduction across threads", self.span, "use smaller tiles, or fewer lanes"
        )
        return found

    def store(self, storages: Sequence[Storage], slot: Expr) -> Together:
        pairs = zip(storages, self.state, strict=True)
        return Together(tuple(Write(Site(storage, self.span), (slot,), value) for storage, value in pairs))

    def fetch(self, storages: Sequence[Storage], slot: Expr) -> State:
        return [read(storage, [slot], self.span) for storage in storages]


def across_threads(totals: Totals, threads: Sequence[Leaf], surroundings: Surroundings, context: Context) -> Block:
    """`threads` has the reduction's loops over them."""
    on_y = claim_axis(threads[0], context)
    if not context.target.has_threads:
        return ()
    return _along_y(totals, surroundings, context) if on_y else _along_x(totals, threads, surroundings, context)


def claim_axis(threads: Leaf, context: Context) -> bool:
    """Gives whether it is y."""
    if context.reduces_on_y not in (None, threads.team.on_y):
        message = "the generators of one kernel must all have their threads on the same axis"
        raise Error(message, threads.span, 'give axis="y" to all of them, or to none')
    context.reduces_on_y = threads.team.on_y
    return threads.team.on_y


def _along_x(totals: Totals, threads: Sequence[Leaf], surroundings: Surroundings, context: Context) -> Block:
    """By warp shuffles, then shared memory. The group is a power of two of neighbouring threads, or whole warps."""
    warp, state = context.target.warp_threads, totals.state
    group = product(cast(count, I64) for count in BLOCK_SHAPE[: len(threads)])
    warps = floordiv(group, warp)

    def butterfly(lanes: Expr, most: int) -> Block:
        """Each thread combines with the one 1, 2, 4... lanes away, until all of `lanes` have their total."""
        block: Block = ()
        for distance in (1 << n for n in range(most.bit_length() - 1)):
            other = [context.fresh("neighbour", Role.DATA, each.type) for each in state]
            exchanges = [Exchange(new, own, distance) for new, own in zip(other, state, strict=True)]
            is_later = ne(binary(Op.AND, LINEAR_THREAD, distance), 0)
            block += (If(lt(distance, lanes), (*exchanges, totals.with_neighbour(other, is_later))),)
        return block

    most_warps = context.target.max_threads // warp
    storages = totals.storages("warp totals", most_warps, surroundings.copies, context)
    own_warp = floordiv(LINEAR_THREAD, warp)
    # Each lane then fetches the total of one of its group's warps, and a second butterfly combines those.
    within = sub(warps, 1)
    slot = add(sub(own_warp, binary(Op.AND, own_warp, within)), binary(Op.AND, LINEAR_THREAD, within))
    fetched = totals.fetch(storages, slot)
    if threads[-1].team.fits_warps(threads[-1].steps, warp):
        # The butterfly runs as if the warps were a power of two, and those that are missing had no terms.
        own = binary(Op.AND, LINEAR_THREAD, sub(power_of_two_above(warps, most_warps), 1))
        first = sub(own_warp, floordiv(cast(THREAD_INDEX[0], I64), warp) if len(threads) == 1 else mod(own_warp, warps))
        pairs = zip(totals.fetch(storages, add(first, minimum(own, within))), totals.start, strict=True)
        fetched = [select(lt(own, warps), total, nothing) for total, nothing in pairs]
    between_warps: Block = (
        If(eq(mod(LINEAR_THREAD, warp), 0), (totals.store(storages, own_warp),)),
        Barrier(),
        totals.assign(fetched),
        *butterfly(warps, most_warps),
        *[Barrier()] * surroundings.repeats,
    )
    between_warps = (Marked("main", (_ONE_TOTAL,), allocated(storages, between_warps)),)
    return (*butterfly(group, warp), If(lt(warp, group), between_warps))


def _along_y(totals: Totals, surroundings: Surroundings, context: Context) -> Block:
    """Through a table in shared memory, with a row for each thread of the group, which is folded down to its first row.

    The group is still on the first axis here: the pass `grid` swaps the axes.
    """
    row, x, z = (cast(index, I64) for index in THREAD_INDEX)
    rows, width, depth = (cast(count, I64) for count in BLOCK_SHAPE)
    # The edge of a row has a table of its own.
    storages = totals.storages("totals", MOST_THREADS_ON_Y, surroundings.copies + 1, context)

    def slot(row: Expr) -> Expr:
        return add(mul(add(mul(row, depth), z), width), x)

    block: Block = (totals.store(storages, slot(row)), Barrier())
    for left, apart in zip(_ROWS_LEFT, reversed(_ROWS_LEFT), strict=True):
        other = context.fresh("row")
        take_in = totals.assign(totals.combine(totals.state, totals.fetch(storages, slot(other))))
        if totals.is_symmetric:
            is_needed, folds = lt(left, rows), lt(row, left)
            fold, rows = For(other, add(row, left), rows, const(left), (take_in,)), minimum(rows, left)
        else:
            # Every fourth of the rows that are left takes in the three after it.
            is_needed, folds = lt(apart, rows), eq(mod(row, 4 * apart), 0)
            fold = For(other, add(row, apart), minimum(rows, add(row, 4 * apart)), const(apart), (take_in,))
        block += (If(is_needed, (If(folds, (fold, totals.store(storages, slot(row)))), Barrier())),)
    block += (totals.assign(totals.fetch(storages, slot(ZERO))), *[Barrier()] * surroundings.repeats)
    return (Marked("main", (_OWN_TOTALS,), allocated(storages, block)),)
