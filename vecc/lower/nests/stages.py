"""Turn a kernel's scheduled stages into loops around reads and writes.

`Nest`s go in, and statements come out. Each `Op.REF` becomes an `Op.READ` of some storage. An array that is computed
inside a loop, a "producer", has placeholder storage at first: its size is the region that the code in that loop reads,
which is known only once that code is built.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from math import prod

from msgspec.structs import replace

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.rows import column_totals, waits_before
from vecc.analysis.stages.whole_tiles import WholeTiles
from vecc.ir.build import add, all_of, le, likely, lt, refold
from vecc.ir.errors import Error
from vecc.ir.expr import TRUE, ZERO, Expr, Op, Role, rewrite
from vecc.ir.pipeline import Guard
from vecc.ir.stage import Array, Assignment, Fuse, Level, Loops, Nest, Producer, Region, Stage, map_level
from vecc.ir.stmt import (
    OVERWRITE,
    Barrier,
    Block,
    If,
    LoopKind,
    Marked,
    Site,
    Storage,
    Together,
    Write,
    allocated,
)
from vecc.lower.context import Context
from vecc.lower.nests.forms import LoopForms
from vecc.lower.nests.loops import Around, Domain, Effect, LoopNest, Surroundings, Wrapper
from vecc.lower.nests.regions import is_read_by_column, needed_region, relocate
from vecc.lower.nests.registers import accumulate_in_registers
from vecc.lower.nests.shared_tiles import SharedTiles
from vecc.lower.nests.trace import log_writes
from vecc.lower.nests.whole_tiles import copy_borders, fill_tile, filled_unless, whole_region, whole_tiles_of
from vecc.lower.storage import ArrayStorage, global_storage, local_storage, read, with_rows_on_lines

MAX_PRIVATE_BYTES = 16 << 10
"""The most that one function computed inside a thread may take."""

_SMALLER = "use smaller tiles, an inner loop, or compute_root()"
_MOST_REGISTERS = 256
_ACROSS_THREADS = (LoopKind.THREAD, LoopKind.ALL_THREADS, LoopKind.BLOCK, LoopKind.GRID)


def build_loop_nests(nests: Sequence[Nest], padded: Collection[str], forms: LoopForms, context: Context) -> Block:
    """One statement for each nest. `padded` names the buffers that own their padding."""
    arrays: dict[Array, ArrayStorage] = {}
    everything = [each for nest in nests for each in nest.with_producers()]
    for nest in everything:
        if nest not in nests:
            array, rank = nest.stage.array, len(nest.stage.assignments[-1].indices)
            storages = [local_storage(array.element_name(n), type) for n, type in enumerate(array.types)]
            arrays.setdefault(array, ArrayStorage(tuple(storages), (ZERO,) * rank))
    for nest in everything:
        for ref in [*(call.ref for call in nest.stage.calls()), *(each.target for each in nest.stage.assignments)]:
            if ref.func not in arrays:
                arrays[ref.func] = global_storage(ref.func, ref.func.name in padded, context)
    blocks = []
    context.fuller_vectors = nests[-1].fuller_vectors
    for nest in nests:
        assert nest.stage.array.region is not None
        builder = _StageBuilder(nest, arrays, whole_tiles_of(nest, context.options.trace), forms, context)
        body = builder.build(nest.stage.array.region, Surroundings(context.known))
        blocks.append(Marked("main", (), body))
    context.known = assuming(context.known, [check.condition for check in context.checks])
    return tuple(blocks)


def _unrolled(nest: Nest) -> Nest:
    """An unscheduled producer with its loops written out, since it stays in registers only if each
    index is a constant.
    """
    loops, pure = nest.loops, len(nest.stage.pure)
    if loops.transforms or loops.producers or any(leaf.kind is not LoopKind.SERIAL for leaf in loops.leaves):
        return nest
    kinds = {axis: LoopKind.VECTOR if n == pure - 1 else LoopKind.JAM for n, axis in enumerate(loops.roots[:pure])}
    leaves = tuple(leaf._replace(kind=kinds.get(leaf.axis, leaf.kind)) for leaf in loops.leaves)
    return replace(nest, loops=replace(loops, leaves=leaves))


class _StageBuilder:
    def __init__(
        self, nest: Nest, arrays: dict[Array, ArrayStorage], whole: WholeTiles, forms: LoopForms, context: Context
    ) -> None:
        self.nest = replace(nest, stage=whole.stages.get(nest.stage, nest.stage))
        self.arrays, self.whole, self.forms, self.context = arrays, whole, forms, context
        self._tiles = SharedTiles()
        self.changing = [arrays[each.target.func].storages[each.target.element] for each in nest.stage.assignments]
        self._writes: list[Write] = []
        self._guard = TRUE
        self._as_reads: dict[Expr, Expr] = {}

    def _with_reads(self, expr: Expr) -> Expr:
        def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
            if node.op is not Op.REF:
                return refold(node, args)
            array = self.arrays[node.ref.func]
            return read(array.storages[node.ref.element], array.indices(args), node.ref.span)

        return rewrite(expr, rule, self._as_reads)

    def build(self, region: Region, surroundings: Surroundings, inside: Sequence[Expr] = ()) -> Block:
        """The stage at each point of `region` that meets `inside`."""
        stage, loops = self.nest.stage, self.nest.loops
        if stage.recurrence:
            return self._scan(stage.map(self._with_reads), surroundings)
        levels = [*stage.pure_loops(region), *map(Guard, inside), *self._levels()]
        buffer_axes = len(stage.pure) if stage.array.buffer else 0
        totals = tuple(self.arrays[each].storages[0] for each in column_totals(stage))
        domain = Domain(levels, loops, stage.span, self.changing, buffer_axes=buffer_axes, totals=totals)
        exprs: list[Expr] = []
        innermost = [each for each in stage.assignments if each.depth is None]
        for n, each in enumerate(innermost):
            combines = loops.combines and loops.combines[n] is not OVERWRITE
            exprs += [*each.indices, each.value.args[1] if combines else each.value]
        if stage.draws_tickets:
            ticket, counter = stage.assignments
            exprs = [*ticket.indices, *counter.indices, counter.value.args[1]]
        around: dict[int, Around] = {}
        if (tile := self.whole.tiles.get(stage.array)) and tile.guard is not TRUE:
            exprs.append(tile.guard)
            domain = replace(domain, hoists=False)
            around[len(loops.leaves) - 1] = lambda body, _: filled_unless(self._guard, body, self._writes, tile.fill)
        elif private := loops.privatized:
            from vecc.lower.nests.privatize import privatize

            position = next(n for n, leaf in enumerate(loops.leaves) if leaf.axis is private.at)
            on_grid = loops.leaves[position].kind is LoopKind.GRID
            around[-1 if on_grid else position] = lambda body, there: privatize(
                body, self.changing, loops.combines, private, stage, there.known, self.context
            )
        elif (outside := self._accumulating_position()) is not None:
            around[outside] = lambda body, _: accumulate_in_registers(body, self._writes)
        body = LoopNest(domain, surroundings, self, self.context).build(
            list(map(self._with_reads, exprs)),
            self._draw_ticket if stage.draws_tickets else partial(self._store, innermost),
            around,
        )
        return (Marked("main", (loops.reason,), body),) if loops.reason else body

    def _scan(self, stage: Stage, surroundings: Surroundings) -> Block:
        from vecc.lower.nests.scans.build import build_scan
        from vecc.lower.nests.scans.steps import Result

        assert stage.recurrence
        loops, stored = (
            self.nest.loops,
            zip(stage.assignments, self.changing, stage.recurrence.stored_where, strict=True),
        )
        results = [
            Result(
                Site(storage, each.target.span), self.arrays[each.target.func].indices(each.indices), each.value, where
            )
            for each, storage, where in stored
        ]
        body = build_scan(stage, loops, results, surroundings, self, self.context)
        return (Marked("main", (loops.reason,), body),) if loops.reason else body

    def _levels(self) -> Iterator[Level | Effect]:
        """The stage's nest, with what a row stage does between its levels."""
        stage, waits = self.nest.stage, waits_before(self.nest.stage)
        leaves = [leaf for loops in (self.nest.loops, *self.nest.reductions.values()) for leaf in loops.leaves]
        shares_rows = self.context.target.has_threads and any(leaf.kind is LoopKind.THREAD for leaf in leaves)
        for n, level in enumerate(stage.nest):
            if n in waits and shares_rows:
                yield Effect((), lambda _: (Barrier(),))
            if own := [each for each in stage.assignments if each.depth == n]:
                exprs = [self._with_reads(expr) for each in own for expr in (*each.indices, each.value)]
                yield Effect(exprs, partial(self._store, own))
            yield map_level(level, self._with_reads)

    def _accumulating_position(self) -> int | None:
        """Where the loops begin that only update one element again and again, if there are such loops."""
        stage, loops = self.nest.stage, self.nest.loops
        indices, ordered = stage.assignments[0].indices, [leaf.axis.ordered for leaf in loops.leaves]
        own_reads = {call.args for call in stage.calls() if call.ref.func is stage.array}
        if indices != tuple(v for v, _ in stage.pure) or own_reads != {indices} or True not in ordered:
            return None
        first = ordered.index(True)
        one_thread = all(leaf.axis.ordered and leaf.kind not in _ACROSS_THREADS for leaf in loops.leaves[first:])
        mixed = any(isinstance(step, Fuse) for step in loops.transforms)
        return first - 1 if one_thread and not mixed and self.changing[0].space == "global" else None

    def _store(self, assignments: Sequence[Assignment], exprs: list[Expr]) -> Block:
        loops = self.nest.loops
        shared = any(leaf.axis.ordered and leaf.kind in _ACROSS_THREADS for leaf in loops.leaves)
        writes, points, rest = [], [], iter(exprs)
        for n, each in enumerate(assignments):
            storage = self.arrays[each.target.func].storages[each.target.element]
            points.append([next(rest) for _ in each.indices])
            combine = loops.combines[n] if loops.combines and (shared or loops.combines[n] is not OVERWRITE) else None
            indices = self.arrays[each.target.func].indices(points[-1])
            writes.append(Write(Site(storage, each.target.span), indices, next(rest), combine=combine))
        self._writes = writes
        self._guard = next(rest, TRUE)
        exclusive = not shared and any(write.combine for write in writes)
        return (*log_writes(assignments, points, writes, self.context), Together(tuple(writes), in_order=exclusive))

    def _draw_ticket(self, exprs: list[Expr]) -> Block:
        (tickets, counters), (own, cell, more), span = self.changing, exprs, self.nest.stage.span
        found = self.context.fresh("ticket", Role.DATA, more.type)
        drawn = Write(Site(counters, span), (cell,), more, combine=Op.ADD, result=found)
        return Together((drawn,)), Together((Write(Site(tickets, span), (own,), found),))

    def storages(self, producer: Producer) -> Sequence[Storage]:
        return self.arrays[producer.nests[0].stage.array].storages

    def readable(self, storage: Storage) -> Region | None:
        """The indices at which it holds values, if it is an array's."""
        if storage.space == "global":
            return tuple((ZERO, extent) for extent in storage.shape)
        return next((array.region for array, kept in self.arrays.items() if storage in kept.storages), None)

    def loops_of(self, node: Expr) -> Loops:
        return self.nest.reductions[node.reduction.name]

    def reduce(self, results: Mapping[Expr, Expr], surroundings: Surroundings) -> Wrapper:
        (result, node), *_ = results.items()
        if node.reduction.is_window:
            from vecc.lower.nests.windows import window_into

            return window_into(result, node, self.changing, surroundings, self, self.context)
        from vecc.lower.nests.reductions import reduce_into

        return reduce_into(results, self.changing, surroundings, self, self.context)

    def _for_target(self, tile: Storage, stage: Stage) -> Storage:
        # A GPU's tile may have points that were never computed, and packed lanes would carry from those.
        if not self.context.target.has_threads:
            tile = replace(tile, values=stage.array.values)
        return with_rows_on_lines(tile) if self.context.target.has_vector_registers else tile

    def produce(self, producer: Producer, consumer: Block, surroundings: Surroundings) -> Block:
        """`consumer`, after the code that computes the part of the producer that it reads."""
        placeholders = self.storages(producer)
        stage = producer.nests[0].stage
        tile = self.whole.tiles.get(stage.array)
        region = needed_region(producer, placeholders, consumer, surroundings.known, tile.steady_axes if tile else ())
        if region is None:
            return consumer
        shared = not surroundings.in_thread and self.context.target.has_threads
        if tile or (shared and len(producer.nests) == 1):
            region = whole_region(producer.nests[0], region, tile.overhangs if tile else {}, surroundings.known)
        shape = [size.integer for _, size in region]
        by_column = is_read_by_column(placeholders, region, consumer)
        storages = [
            self._for_target(local_storage(old.name, old.type, shape, shared, by_column), stage) for old in placeholders
        ]
        size_bytes = sum(storage.size_bytes for storage in storages) * surroundings.copies
        if shared and surroundings.copies == 1:
            storages, size_bytes = self._tiles.place(storages, producer, self.nest)
        self._reserve(producer, shape, size_bytes, shared)

        barrier: Block = (Barrier(),) if shared else ()
        body: Block = ()
        for nest in producer.nests:
            body += (self._compute(nest, region, surroundings), *barrier)
        body += copy_borders(placeholders, region, tile.overhangs, stage.span, self.context) if tile else ()
        body += (*consumer, *(barrier if surroundings.repeats else ()))
        moves, is_always_there = (
            dict(zip(placeholders, storages, strict=True)),
            tile and len(tile.steady_axes) == len(shape),
        )
        body = relocate(body, moves, [start for start, _ in region], drops_predicates=bool(is_always_there))
        return allocated(storages, body)

    def _reserve(self, producer: Producer, shape: Sequence[int], size_bytes: int, shared: bool) -> None:
        what = f"{producer.nests[0].stage.array.name} ({' x '.join(map(str, shape))} elements here)"
        if shared or not self.context.target.has_threads:
            self.context.reserve_shared(size_bytes, what, producer.span, _SMALLER)
        elif size_bytes > MAX_PRIVATE_BYTES:
            message = f"{what} needs {size_bytes:,} bytes in each thread, and the limit is {MAX_PRIVATE_BYTES:,}"
            raise Error(message, producer.span, _SMALLER)

    def _compute(self, nest: Nest, region: Region, surroundings: Surroundings) -> If:
        """One stage of a producer.

        `region` is a box of constant size, so it can reach past the array's own region, which is all that the bounds
        checks cover. Points outside that are skipped, unless it is a whole tile.
        """
        whole = nest.stage.array.region
        limits = [(variable, *whole[axis]) for variable, axis in nest.stage.pure] if whole else []
        limits = [] if nest.stage.array in self.whole.tiles else limits
        inside = [likely(all_of([le(start, v), lt(v, add(start, size))])) for v, start, size in limits]
        nonempty = simplify(all_of(lt(0, size) for _, size in whole or ()), surroundings.known)
        if surroundings.in_thread and prod(size.integer for _, size in region) * surroundings.copies <= _MOST_REGISTERS:
            nest = _unrolled(nest)
        builder = _StageBuilder(nest, self.arrays, self.whole, self.forms, self.context)
        tile, storages = self.whole.tiles.get(nest.stage.array), self.arrays[nest.stage.array].storages
        unneeded = fill_tile(storages, region, tile.fill, nest.stage.span, self.context) if tile else ()
        return If(nonempty, builder.build(region, surroundings, inside), unneeded)
