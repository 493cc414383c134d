"""Run any scatter in parallel and in order: sort its sources by key, and let each row take its own in turn.

The sort is a counting sort. Its "cells" divide each key's sources into parts of the source range, so that a cell
usually has few of them, however many the key has.

    1. Each source draws a ticket from its cell's counter, by an atomic.
    2. A scan turns the counts into the place where each cell starts.
    3. Each source puts its number at that start plus its ticket. Cells are now in order, but not the sources in one.
    4. Each source counts the smaller numbers in its cell, which gives its place in the sorted list.

Step 4 is quadratic in a cell's count. Keys that come sorted fill cells most, so a counter also counts runs of
neighbouring sources, and a cell that is one run skips it.

A tool that estimates a call may run only some blocks of each launch, and so leave the tables incomplete. Even then no
access leaves its table, and no two race.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import (
    add,
    all_of,
    any_of,
    binary,
    cast,
    ceildiv,
    clamp,
    eq,
    floordiv,
    lt,
    maximum,
    mul,
    ne,
    negate,
    refold,
    select,
    sub,
)
from vecc.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Op, Phase, Role, const, rewrite, var
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.plan import Numbering
from vecc.ir.recurrence import Carry, Recurrence
from vecc.ir.stage import RUNNING, Assignment, Stage
from vecc.ir.types import I64
from vecc.transform.ordered.common import contents_after, provided
from vecc.transform.ordered.sources import Scatter

_USUAL_CELL = 8
"""Sources."""
_RUNS_SHIFT = 40
"""A counter has sources in its low bits, and runs above them. No memory holds the tables of more sources."""
_LONGEST_RUN = 1 << 64 - _RUNS_SHIFT
"""A cell with fewer sources cannot have so many runs that their count wraps."""


def _sources_in(counter: Expr) -> Expr:
    return binary(Op.AND, counter, (1 << _RUNS_SHIFT) - 1)


class SortedSources:
    def __init__(self, scatter: Scatter, is_sparse: bool) -> None:
        """With `is_sparse`, a row is updated by the threads of its first source, and rows with none cost nothing."""
        self.scatter, self.is_sparse, count = scatter, is_sparse, scatter.count
        self.parts = simplify(maximum(floordiv(count, mul(scatter.keys, _USUAL_CELL)), 1), Knowledge())
        self.cells = mul(scatter.keys, self.parts)
        self.cell = add(mul(scatter.key, self.parts), floordiv(scatter.source, ceildiv(count, self.parts)))
        self.starts = scatter.table("starts", add(self.cells, 1), Numbering(count, rises=True))
        self.order = scatter.table("order", count, Numbering(count, is_scattered=True))
        self.ranks = scatter.table("ranks", count, Numbering(ONE))
        """Each source's ticket. Later, if `is_sparse`, how many of its key come before it."""
        self.stages = [self.starts.cleared(), self._tickets(), self._scan(), *self._sort()]

    def _starts_run(self) -> Expr:
        scatter = self.scatter
        done = {scatter.source: sub(scatter.source, 1)}
        lands, cell = (rewrite(each, refold, done) for each in (scatter.lands, self.cell))
        return provided([lt(0, scatter.source), lands], ne(cell, self.cell), TRUE)

    def _tickets(self) -> Stage:
        scatter, counter = self.scatter, self.starts.read(add(self.cell, 1), RUNNING)
        more = select(self._starts_run(), 1 + (1 << _RUNS_SHIFT), ONE)
        name, nest = self.starts.stage_name, (scatter.loop, Guard(scatter.lands))
        assignments = (
            self.ranks.assign(scatter.source, counter),
            self.starts.assign(counter.args[0], add(counter, more)),
        )
        return Stage(name, (), nest, assignments, independent=(scatter.source,), draws_tickets=True)

    def _scan(self) -> Stage:
        cell = var("cell", phase=Phase.SCHEDULING)
        total = add(self.starts.read(cell, RUNNING), self.starts.read(sub(cell, 1), RUNNING))
        return Stage(
            self.starts.stage_name, (), (Loop(cell, ONE, add(self.cells, 1)),), (self.starts.assign(cell, total),)
        )

    def _sort(self) -> list[Stage]:
        scatter, source = self.scatter, self.scatter.source
        unsorted = scatter.table("unsorted", scatter.count, Numbering(scatter.count, is_scattered=True))
        before, after = self.starts.read(self.cell), self.starts.read(add(self.cell, 1))
        start, count = _sources_in(before), sub(_sources_in(after), _sources_in(before))
        is_run = all_of([eq(binary(Op.SHR, sub(after, before), _RUNS_SHIFT), 1), lt(count, _LONGEST_RUN)])
        # Of a cell that is one run, only the first source is needed.
        nest = (scatter.loop, Guard(scatter.lands), Guard(any_of([negate(is_run), self._starts_run()])))
        place = add(start, select(is_run, 0, _sources_in(self.ranks.read(source))))
        placed = Stage(unsorted.stage_name, (), nest, (unsorted.assign(place, source),), independent=(source,))

        other, rank = var("other", phase=Phase.SCHEDULING, serial=1), var("rank", Role.DATA, phase=Phase.SCHEDULING)
        ends = (start, add(start, select(is_run, 0, count)))
        others = Loop(other, select(scatter.lands, ends[0], 0), select(scatter.lands, ends[1], 0))
        initial = provided([scatter.lands, is_run], sub(source, unsorted.read(start)), ZERO)
        carry = Carry(rank, initial, add(rank, cast(lt(unsorted.read(other), source), I64)))
        name, assignments = (
            self.order.stage_name,
            [self.order.assign(clamp(add(start, rank), 0, sub(scatter.count, 1)), source)],
        )
        if self.is_sparse:
            assignments.insert(0, self.ranks.assign(source, sub(add(start, rank), self._range_of(scatter.key)[0])))
        usual = add(floordiv(scatter.count, self.cells), 1)
        recurrence = Recurrence((carry,), (scatter.lands,) * len(assignments), usual_steps=usual)
        ranked = Stage(
            name, (), (scatter.loop, others), tuple(assignments), independent=(source,), recurrence=recurrence
        )
        return [placed, ranked]

    def _range_of(self, key: Expr) -> tuple[Expr, Expr]:
        """In the sorted list."""
        start, stop = (_sources_in(self.starts.read(mul(each, self.parts))) for each in (key, add(key, 1)))
        return start, stop

    def update(self, folded: Sequence[Stage]) -> Stage:
        """`folded` has the stages that fill the array, if this is to replace them."""
        scatter, stage = self.scatter, self.scatter.stage
        if self.is_sparse:
            first = var(f"{scatter.source.symbol.name}_first", phase=Phase.SCHEDULING)
            done = {scatter.source: first}
            outer = [replace(scatter.loop, variable=first)]
            keys = {axis: rewrite(index, refold, done) for axis, index in scatter.point.items()}
            is_stored = select(rewrite(scatter.lands, refold, done), eq(self.ranks.read(first), 0), FALSE)
            start, stop = self._range_of(scatter.key_of(list(keys.values())))
            start, stop = (select(is_stored, end, 0) for end in (start, maximum(stop, add(start, 1))))
        else:
            outer = list(scatter.over_keys().values())
            keys = {axis: loop.variable for axis, loop in scatter.over_keys().items()}
            start, stop = self._range_of(scatter.key_of(list(keys.values())))
            is_stored = TRUE if folded else lt(start, stop)
        point, old = (
            tuple(keys.get(axis, index) for axis, index in enumerate(scatter.indices)),
            contents_after(folded, stage),
        )
        variables = [
            var(stage.array.name, Role.DATA, type, n, Phase.SCHEDULING) for n, type in enumerate(stage.array.types)
        ]
        initial = [select(is_stored, old(point, n), const(0, each.type)) for n, each in enumerate(variables)]
        carries = map(Carry, variables, initial, scatter.values(self.order.read(scatter.source), variables))
        chains = (*outer, *scatter.along_rows.values())
        usual = ONE if self.is_sparse else add(floordiv(scatter.count, scatter.keys), 1)
        return Stage(
            stage.name,
            (),
            (*chains, Loop(scatter.source, start, stop)),
            tuple(
                Assignment(each.target, point, value) for each, value in zip(stage.assignments, variables, strict=True)
            ),
            independent=tuple(loop.variable for loop in chains),
            recurrence=Recurrence(tuple(carries), (is_stored,) * len(variables), usual_steps=usual),
        )
