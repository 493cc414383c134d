"""How many threads a block has along each axis, and how many blocks the grid has.

Each count is a formula, so one kernel fits its blocks to any size. A loop with `steps` above 1 has fewer threads than
iterations, and each thread strides through it, taking every nth.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from vecc.analysis.index.simplify import simplify
from vecc.ir.block_sizes import (
    FEWEST_SIDE_BY_SIDE,
    MOST_STRIDING_BLOCKS,
    MOST_STRIDING_THREADS,
    MOST_THREADS_ON_Y,
    USUAL_ROW_THREADS,
    USUAL_THREADS,
    striding_blocks,
    threads_on_grid,
    threads_on_loop,
)
from vecc.ir.build import cast, ceildiv, clamp, floordiv, le, maximum, minimum, mul, product, select, sub
from vecc.ir.expr import LAUNCH_LEVEL, ONE, ZERO, Expr, Op, const, variables
from vecc.ir.plan import LINEAR_THREAD, THREAD_INDEX
from vecc.ir.stmt import Block, For, LoopKind, Together, blocks_of, statements
from vecc.ir.types import I64
from vecc.lower.context import Context

ON_THREADS = (LoopKind.THREAD, LoopKind.GRID)
ON_BLOCKS = (LoopKind.BLOCK, LoopKind.GRID)
_MOST_THREADS_IN_Z = 64
_ALIKE_RATIO = 4


def depth_of(block: Block, kinds: Sequence[LoopKind]) -> int:
    """How deeply loops of these kinds nest. The innermost is on the axis x, the next on y."""
    deepest = 0
    for stmt in block:
        for body in blocks_of(stmt) if type(stmt) is not Together else ():
            deepest = max(deepest, depth_of(body, kinds) + (type(stmt) is For and stmt.kind in kinds))
    return deepest


def loops_of(block: Block, kinds: Sequence[LoopKind]) -> list[tuple[For, int]]:
    """Each with its axis."""
    return [(s, depth_of(s.body, kinds)) for s in statements(block) if type(s) is For and s.kind in kinds]


class GridShape:
    def __init__(self, block: Block, caches_rows: bool, context: Context) -> None:
        """With `caches_rows`, a thread runs all its cached steps even past a short row's end, so it
        takes few threads.
        """
        self.context, self._side_by_side = context, 1 if caches_rows else FEWEST_SIDE_BY_SIDE
        self.has_several_nests = len(block) > 1
        self.thread_loops, self.block_loops = loops_of(block, ON_THREADS), loops_of(block, ON_BLOCKS)
        self.threads = [context.derive(f"threads.{'xyz'[n]}", count) for n, count in enumerate(self._threads())]
        self.steps = max((loop.steps for loop, _ in self.block_loops), default=1)
        """About how many iterations each block runs."""
        self.is_flat = self.has_several_nests and self.steps == 1 and _cross(block)
        """Whether all blocks lie along x, and each nest divides their number among its own axes."""
        counts = self.blocks_for(block)
        if self.is_flat:
            counts = [reduce(maximum, (product(self.blocks_for((nest,))) for nest in block)), ONE, ONE]
        self.blocks = [context.derive(f"blocks.{'xyz'[n]}", count) for n, count in enumerate(counts)]
        context.block, context.grid = tuple(self.threads), tuple(self.blocks)

    def extent(self, loop: For) -> Expr:
        return simplify(sub(loop.stop, loop.start), self.context.known)

    def _threads(self) -> list[Expr]:
        """Axes are served from x outwards, each from what the target's limit leaves."""
        limit, shape = self._limit(), [ONE] * 3
        for axis in range(3):
            if loops := [loop for loop, depth in self.thread_loops if depth == axis]:
                each = dict.fromkeys(self._threads_wanted(loop, axis, product(shape)) for loop in loops)
                wanted = reduce(maximum, each, ONE)
                if reducing := [loop for loop in loops if loop.reduces and not loop.team.on_y]:
                    wanted = self._able_to_combine(wanted, axis, reducing)
                allowed = clamp(floordiv(limit, product(shape)), 1, _MOST_THREADS_IN_Z if axis == 2 else limit)
                shape[axis] = simplify(minimum(wanted, allowed), self.context.known)
        self.context.max_threads = self._most_threads(shape)
        return shape

    def _able_to_combine(self, threads: Expr, axis: int, reducing: Sequence[For]) -> Expr:
        """A power of two, or whole warps for reductions that allow it."""
        warp = self.context.target.warp_threads
        if axis == 0 and all(loop.team.fits_warps(loop.steps, warp) for loop in reducing):
            return mul(ceildiv(threads, warp), warp)
        return power_of_two_above(threads, min(self._limit(), self.context.known.range(threads)[1]))

    def _limit(self) -> int:
        return min(self.context.target.max_threads, MOST_THREADS_ON_Y if self.context.reduces_on_y else 1024)

    def _most_threads(self, shape: Sequence[Expr]) -> int:
        """A bound on a block's size. The lower it is, the more registers each thread may have."""
        if all(count.op is Op.CONST for count in shape):
            return product(shape).integer
        limit = self._limit()
        named = [(loop, axis) for loop, axis in self.thread_loops if loop.kind is LoopKind.THREAD]
        fixed = [shape[axis] for axis in {axis for _, axis in named} if axis < 3]
        if named and all(loop.team.threads for loop, _ in named):
            # Loops on the grid only fill the block up to its usual size, unless they are inside the others.
            if max(axis for _, axis in named) < len(fixed):
                return min(limit, max(self.context.known.range(product(fixed))[1], USUAL_THREADS))
        if all(loop.steps > 1 and axis == 0 for loop, axis in named):
            return min(limit, MOST_STRIDING_THREADS if named else USUAL_THREADS)
        return limit

    def _threads_wanted(self, loop: For, axis: int, inner_threads: Expr) -> Expr:
        extent, target = self._extent_at_launch(loop), self.context.target
        if loop.kind is not LoopKind.GRID or loop.team.threads:
            return threads_on_loop(extent, loop.steps, loop.team, target.warp_threads, self._side_by_side)
        rows = [other.stop for other, depth in self.thread_loops if depth == 1 and axis == 0]
        rows = [stop for stop in rows if stop.level <= LAUNCH_LEVEL]  # Another nest's may differ between blocks.
        narrowest = target.warp_threads if target.has_threads else USUAL_ROW_THREADS
        return threads_on_grid(extent, rows[0] if rows else ONE, inner_threads, narrowest)

    def _extent_at_launch(self, loop: For) -> Expr:
        """Its own, or a constant to stand for one that differs from row to row."""
        extent, warp = self.extent(loop), self.context.target.warp_threads
        if extent.level <= LAUNCH_LEVEL:
            return extent
        if loop.team.fits_warps(loop.steps, warp):
            return ONE  # It leaves the count to the other loops.
        most = self.context.known.range(extent)[1]
        # Rows that each have their own length may well be short.
        is_ragged = loop.steps > 1 and most >= 2**20
        return const(warp * loop.steps if is_ragged else min(most, 2**20))

    def threads_along(self, loop: For) -> tuple[Expr, Expr]:
        """This thread's index and the number of threads, along a loop's axis."""
        if loop.kind is LoopKind.ALL_THREADS:
            return LINEAR_THREAD, product(self.threads)
        axis = depth_of(loop.body, ON_THREADS)
        if loop.kind is LoopKind.BLOCK or axis > 2 or self.threads[axis] is ONE:
            return ZERO, ONE
        self.context.declare(THREAD_INDEX[axis], (0, self.context.known.range(self.threads[axis])[1] - 1))
        return cast(THREAD_INDEX[axis], I64), self.threads[axis]

    def blocks_for(self, nests: Block) -> list[Expr]:
        shape, loops = [], loops_of(nests, ON_BLOCKS)
        for axis in range(3):
            counts = [ceildiv(loop.stop, self.threads_along(loop)[1]) for loop, n in loops if n == axis]
            # A nest with no loop on this axis still needs one block, even if another's loop is empty.
            shape.append(reduce(maximum, counts, ONE if self.has_several_nests or not counts else ZERO))
        if self.steps > 1:
            most = MOST_STRIDING_BLOCKS * self.steps  # Their product must not wrap.
            allowed = striding_blocks(product(minimum(count, most) for count in shape), self.steps)
            for axis in range(3):
                shape[axis] = minimum(shape[axis], allowed)
                allowed = floordiv(allowed, maximum(shape[axis], 1))
        return shape


def _cross(nests: Block) -> bool:
    """Whether their lengths are unrelated along two axes, so that the longest of each would make a huge grid."""
    ends = [{axis: loop.stop for loop, axis in loops_of((nest,), ON_BLOCKS)} for nest in nests]
    return sum(not _are_alike([each.get(axis, ONE) for each in ends]) for axis in range(3)) > 1


def _are_alike(lengths: Sequence[Expr]) -> bool:
    if all(each.op is Op.CONST for each in lengths):
        return max(each.integer for each in lengths) <= _ALIKE_RATIO * min(each.integer for each in lengths)
    return len({frozenset(variables(each)) for each in lengths}) == 1


def power_of_two_above(value: Expr, greatest: int) -> Expr:
    bits = (greatest - 1).bit_length()
    result = const(1 << bits)
    for bit in reversed(range(bits)):
        result = select(le(value, 1 << bit), 1 << bit, result)
    return result
