"""Turn loops over blocks and threads into their indices.

`for x in range(W)` on the grid becomes `x = block * threads + thread` and `if x < W`. A loop that may have more
iterations than threads becomes a serial loop, in steps of the thread count. Code that is outside a loop over threads is
left to the first of them.
"""

from __future__ import annotations

from msgspec.structs import replace

from vecc.ir.access import Blocker
from vecc.ir.build import add, all_of, cast, ceildiv, eq, floordiv, le, lt, maximum, minimum, mod, mul, sub
from vecc.ir.expr import LAUNCH_LEVEL, ONE, ZERO, Expr, const, variables
from vecc.ir.plan import BLOCK_INDEX, BLOCK_SHAPE, FIRST_BLOCK, GRID_LIMITS, THREAD_INDEX
from vecc.ir.stmt import (
    Allocate,
    Barrier,
    Block,
    Exchange,
    For,
    If,
    Let,
    LoopKind,
    Marked,
    Stmt,
    Write,
    map_blocks,
    statements,
    substitute_in,
)
from vecc.ir.types import I64
from vecc.lower.context import Context
from vecc.lower.grid.read_ahead import read_ahead
from vecc.lower.grid.shape import ON_BLOCKS, ON_THREADS, GridShape, depth_of, loops_of

_PARALLEL = (*ON_THREADS, *ON_BLOCKS, LoopKind.ALL_THREADS)
_MOST_CACHED_STEPS, _MOST_CACHED_PASSES = 4, 6


def has_collectives(block: Block) -> bool:
    """Whether it must stay outside every branch that threads may disagree on.

    A barrier or a warp shuffle needs all threads, and loads that later code reuses must not be local to a branch.
    """
    return any(
        type(stmt) in (Barrier, Exchange) or (type(stmt) is For and stmt.kind is LoopKind.CACHED)
        for stmt in statements(block)
    )


def _threads_meet_in(block: Block) -> bool:
    return any(isinstance(stmt, Barrier | Exchange) for stmt in statements(block))


def involves_other_threads(block: Block) -> bool:
    return has_collectives(block) or bool(loops_of(block, _PARALLEL))


def map_to_grid(nests: Block, context: Context) -> Block:
    grid = _GridMapper(nests, context)
    mapped = tuple(stmt for nest in nests for stmt in read_ahead((grid.map_nest(nest),), context))
    sizes = {cast(old, I64): new for old, new in zip(BLOCK_SHAPE, grid.shape.threads, strict=True)}
    if context.reduces_on_y and context.target.has_threads:
        return substitute_in(mapped, sizes | _swap_x_and_y(context))
    return substitute_in(mapped, sizes)


def _swap_x_and_y(context: Context) -> dict[Expr, Expr]:
    """A reduction's loop over threads is the innermost, and so has been given x. Gives the new thread indices."""
    x, y, z = context.block
    context.block = (y, x, z)
    for index, count in zip(THREAD_INDEX, context.block, strict=True):
        context.declare(index, (0, context.known.range(count)[1] - 1))
    return {THREAD_INDEX[0]: THREAD_INDEX[1], THREAD_INDEX[1]: THREAD_INDEX[0]}


def _passes_over_one_row(nests: Block, context: Context) -> list[For]:
    """Loops in which the same threads take the same whole vectors of a row, as in the three passes of a softmax.

    One load can serve them all, if the values are cached in registers. With `threads`, only `keep` does so.
    """
    on_threads = [
        loop
        for loop, _ in loops_of(nests, (LoopKind.THREAD,))
        if not (loop.team.threads or loop.team.keep or loop.team.in_runs)
    ]
    striding = [loop for loop in on_threads if loop.steps > 1 and loop.start is ZERO]
    plain = [loop for loop in striding if isinstance(mark := loop.body[0], Marked) and _is_plain_interior(mark)]
    extents = {loop.stop for loop in plain}
    is_worthwhile = 1 < len(plain) <= _MOST_CACHED_PASSES and len(extents) == 1 and extents.pop().level == LAUNCH_LEVEL
    return plain if is_worthwhile and context.target.has_threads else []


def _is_plain_interior(mark: Marked) -> bool:
    return mark.path == "main" and len(mark.facts) == 1 and not has_collectives(mark.body)


class _GridMapper:
    def __init__(self, nests: Block, context: Context) -> None:
        self.context, self.cached = context, _passes_over_one_row(nests, context)
        self.shape = GridShape(nests, bool(self.cached), context)
        self._in_flat_grid: list[Expr] = []
        """The block's number along each axis of the nest that is being mapped."""
        self._per_thread = {
            loop.variable for loop, _ in self.shape.thread_loops if self.shape.threads_along(loop)[1] is not ONE
        }

    def _block_number(self, axis: int) -> Expr:
        index, most = cast(BLOCK_INDEX[axis], I64), self.context.known.range(self.shape.blocks[axis])[1]
        self.context.declare(BLOCK_INDEX[axis], (0, max(0, min(most, GRID_LIMITS[axis]) - 1)))
        if most <= GRID_LIMITS[axis]:
            return index
        self.context.declare(FIRST_BLOCK[axis], (0, most))
        return add(index, FIRST_BLOCK[axis])

    def map_nest(self, nest: Stmt) -> Stmt:
        """The grid is large enough for all of a kernel's nests. Along an axis that this one lacks, only block 0 runs
        it.
        """
        if self.shape.is_flat:
            number, (x, y, z) = self._block_number(0), self.shape.blocks_for((nest,))
            self._in_flat_grid = [mod(number, x), mod(floordiv(number, x), y), floordiv(number, mul(x, y))]
            tests = [lt(self._in_flat_grid[2], z)]
        else:
            unused = [axis for axis in range(depth_of((nest,), ON_BLOCKS), 3) if self.shape.blocks[axis] is not ONE]
            tests = [eq(self._block_number(axis), 0) for axis in unused]
        body = self._map_block((nest,), [axis for axis in range(3) if self.shape.threads[axis] is not ONE])
        return If(all_of(tests), body)

    def _map_block(self, block: Block, idle: list[int]) -> Block:
        """`idle` has the thread axes that no loop around `block` runs along. Only their first thread may store."""
        if idle and (unused := _axes_that_may_skip(block, idle)):
            inner = self._map_block(block, [axis for axis in idle if axis not in unused])
            return (If(all_of(eq(THREAD_INDEX[axis], 0) for axis in unused), inner),)
        if idle and len(block) > 1:
            return tuple(new for stmt in block for new in self._map_block((stmt,), idle))
        return tuple(new for stmt in block for new in self._map_stmt(stmt, idle))

    def _map_stmt(self, stmt: Stmt, idle: list[int]) -> Block:
        if isinstance(stmt, Marked) and stmt.unguarded:
            return (stmt,)
        if not isinstance(stmt, For) or stmt.kind not in _PARALLEL:
            mapped = map_blocks(stmt, lambda body: self._map_block(body, idle))
            return self._as_asked(self._in_step(mapped)) if isinstance(mapped, For) else (mapped,)
        if stmt.kind is not LoopKind.BLOCK:
            own = range(3) if stmt.kind is LoopKind.ALL_THREADS else [depth_of(stmt.body, ON_THREADS)]
            idle = [axis for axis in idle if axis not in own]
        loop = replace(stmt, body=self._map_block(stmt.body, idle))
        index, count = self.shape.threads_along(stmt)
        if stmt.kind in ON_BLOCKS:
            return self._over_blocks(loop, depth_of(stmt.body, ON_BLOCKS), index, count)
        if stmt.team.in_runs:
            return self._in_runs(loop, index, count)
        if any(stmt is each for each in self.cached):
            return self._keeping(loop, min(_MOST_CACHED_STEPS, *(each.steps for each in self.cached)), index, count)
        if stmt.team.keep and self.context.target.has_threads:
            return self._keeping(loop, stmt.team.keep, index, count)
        extent, known = self.shape.extent(stmt), self.context.known
        if extent.level <= LAUNCH_LEVEL and known.greatest(known.poly(sub(extent, count))) <= 0:
            return _once(loop, index)
        return self._striding(loop, index, count)

    def _in_step(self, loop: For) -> For:
        """The last strip of a split is shorter, but its threads must still meet the others at each barrier."""
        if self._per_thread.isdisjoint(variables(loop.stop)) or not _threads_meet_in(loop.body):
            return loop
        most = self.context.known.range(loop.stop)[1]
        return replace(loop, stop=const(most), body=(If(lt(loop.variable, loop.stop), loop.body),))

    def _over_blocks(self, loop: For, axis: int, thread: Expr, threads: Expr) -> Block:
        number = self._in_flat_grid[axis] if self.shape.is_flat else self._block_number(axis)
        index = add(mul(number, threads), thread)
        ends = [self.context.known.range(other.stop)[1] for other, n in self.shape.block_loops if n == axis]
        if self.shape.steps > 1:
            self.context.declare(loop.variable, (0, max(ends)))
            # An empty grid is never launched, but even its loop must have a positive step.
            step = mul(self.shape.blocks[axis], threads)
            return self._striding(loop, index, ONE if step is ZERO else step)
        self.context.declare(loop.variable, (0, max(ends) + self.context.target.max_threads))
        if loop.kind is LoopKind.BLOCK and len(ends) == 1 and not self.shape.has_several_nests:
            # The grid has just as many blocks as its one loop needs.
            return Let(loop.variable, index), Marked("main", (), loop.body, (lt(loop.variable, loop.stop),))
        return _once(loop, index)

    def _striding(self, loop: For, index: Expr, count: Expr) -> Block:
        """The loop for the thread `index` of `count`, which takes every `count`th iteration."""
        if count is ONE or not has_collectives(loop.body):
            if loop.team.backwards and self.context.target.has_threads:
                loop = replace(loop, body=_mirrored(loop, add(loop.start, index), count))
            return self._as_asked(replace(loop, start=add(loop.start, index), step=count, kind=LoopKind.SERIAL))
        # Every thread makes the same number of trips, so that all meet at the barriers.
        base = self.context.fresh("base")
        return (For(base, loop.start, loop.stop, count, _once(replace(loop, start=base, tests_itself=False), index)),)

    def _in_runs(self, loop: For, index: Expr, count: Expr) -> Block:
        """The same, but the thread takes one run of neighbouring iterations."""
        run = ceildiv(maximum(sub(loop.stop, loop.start), 0), count)
        start = add(loop.start, mul(index, run))
        body = Marked("main", (), loop.body, (le(loop.start, loop.variable), lt(loop.variable, loop.stop)))
        stop = minimum(add(start, run), loop.stop)
        return self._as_asked(replace(loop, start=start, stop=stop, body=(body,), kind=LoopKind.SERIAL))

    def _as_asked(self, loop: For) -> Block:
        unrolls = loop.team.unroll > 1 and self.context.target.has_threads and not has_collectives(loop.body)
        return self._unrolled(loop, loop.team.unroll) if unrolls else (loop,)

    def _unrolled(self, loop: For, copies: int) -> Block:
        """So many iterations at a time, interleaved as lanes are, and then the few that are left.

        Those go together too, with masks, unless they rely on the facts of an interior, which a masked lane lacks.
        """
        self.context.overlaps_loads = True
        base, copy = self.context.fresh(loop.variable.symbol.name), self.context.fresh("copy")
        stride, stop = mul(copies, loop.step), sub(loop.stop, mul(copies - 1, loop.step))
        iteration = add(base, mul(copy, loop.step))
        body = substitute_in(loop.body, {loop.variable: iteration})
        together = For(base, loop.start, stop, stride, (For(copy, ZERO, const(copies), ONE, body, LoopKind.JAM),))
        left = add(loop.start, mul(stride, maximum(ceildiv(sub(stop, loop.start), stride), 0)))
        if copies == 2 or not _can_be_masked(loop.body):
            return together, replace(loop, start=left)
        masked = For(copy, ZERO, const(copies - 1), ONE, (If(lt(iteration, loop.stop), body),), LoopKind.JAM)
        last = self.context.fresh(loop.variable.symbol.name)
        return together, For(last, left, loop.stop, stride, substitute_in((masked,), {base: last}))

    def _keeping(self, loop: For, steps: int, index: Expr, count: Expr) -> Block:
        """Unroll each thread's first steps, so that all passes over the row share their loads.

        A loop takes the rest.
        """
        step = self.context.fresh("step")
        vector = add(loop.start, add(index, mul(step, count)))
        first = If(lt(vector, loop.stop), substitute_in(loop.body, {loop.variable: vector}))
        is_rare = loop.team.unroll == 1  # Otherwise rows are meant to be longer.
        rest = self._striding(replace(loop, start=add(loop.start, mul(steps, count)), is_rare=is_rare), index, count)
        if is_rare:
            reason = Blocker("tail", f"this is the part of a row past the {steps} vectors that each thread keeps")
            rest = (Marked("edge", (reason,), rest),)
        return For(step, ZERO, const(steps), ONE, (first,), LoopKind.CACHED), *rest


def _mirrored(loop: For, first: Expr, step: Expr) -> Block:
    """Its body, for a thread that takes its own iterations in the other order."""
    last = add(first, mul(step, floordiv(sub(sub(loop.stop, 1), first), step)))
    return substitute_in(loop.body, {loop.variable: sub(add(first, last), loop.variable)})


def _can_be_masked(body: Block) -> bool:
    """Whether its vectors stay whole without a test for the interior, or the facts that come of one."""
    has_facts = any(isinstance(stmt, Marked) and len(stmt.facts) > 1 for stmt in body)
    tests = (stmt.condition for stmt in statements(body) if isinstance(stmt, If) and stmt.otherwise)
    return not has_facts and all(each.level <= LAUNCH_LEVEL for each in tests)


def _once(loop: For, index: Expr) -> Block:
    """The loop for a thread that has at most one iteration of it."""
    body = loop.body if loop.tests_itself else (If(lt(loop.variable, loop.stop), loop.body),)
    return Let(loop.variable, add(loop.start, index)), *body


def _axes_that_may_skip(block: Block, idle: list[int]) -> list[int]:
    """The idle axes along which only the first thread need run `block`, since no loop in it uses them either."""
    if not _can_be_skipped(block):
        return []
    used = 3 if loops_of(block, (LoopKind.ALL_THREADS,)) else depth_of(block, ON_THREADS)
    return [axis for axis in idle if axis >= used]


def _can_be_skipped(block: Block) -> bool:
    """Whether a thread that skips `block` misses nothing that it needs afterwards."""
    if has_collectives(block):
        return False
    inside = statements(block)
    own = {stmt.storage for stmt in inside if isinstance(stmt, Allocate)}
    written = {stmt.site.storage for stmt in inside if isinstance(stmt, Write)}
    binds = len(block) == 1 and (
        isinstance(block[0], Let) or any(isinstance(s, Write) and s.result for s in inside[:2])
    )
    return not binds and all(s in own or s.space != "register" for s in written)
