"""Recognise a scatter: an update in which each iteration, a "source", lands on a row that its indices work out.

In `f[idx[t], d] += a[t, d]`, each `t` is a source, and `f[v, :]` is the row with the "key" `v`. Sources with different
keys never meet, so only the order among those of one key matters.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import reduce

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import is_formula_loop, running_reads, variables_with_own_axes, without_spans
from vecc.ir.build import add, floordiv, maximum, minimum, mod, mul, product, refold, sub
from vecc.ir.expr import FALSE, TRUE, ZERO, Expr, Op, Phase, make, rewrite, var, variables
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Binding, Guard, Loop, StageName
from vecc.ir.plan import Numbering
from vecc.ir.stage import Array, Assignment, Ref, Stage, iteration_count, outermost_reductions
from vecc.ir.types import I64
from vecc.transform.ordered.common import Refusal, inside, known_inside, provided, safely, whole_ranges


class Scatter:
    """Raises `Refusal` for any other update."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.array, self.indices = stage, stage.array, stage.assignments[0].indices
        self._check()
        whole = whole_ranges(self.array)
        loops = [*(Loop(variable, *whole[axis]) for variable, axis in stage.pure), *stage.loops]
        independent = variables_with_own_axes(stage)
        self.along_rows = self._loops_along_rows(loops, independent, whole)
        """By axis, the loops over the elements of a row."""
        in_row = {loop.variable for loop in self.along_rows.values()}
        self.loops = [loop for loop in loops if loop.variable not in in_row]
        """Those over the sources."""
        if all(loop.variable in independent for loop in self.loops):
            raise Refusal("no two of its iterations store at the same place")
        self.key_ranges = {axis: ends for axis, ends in enumerate(whole) if axis not in self.along_rows}
        self.fills_rows = all((loop.start, loop.stop) == whole[axis] for axis, loop in self.along_rows.items())
        self.count = simplify(product(map(iteration_count, self.loops)), Knowledge())
        self.keys = simplify(product(sub(high, low) for low, high in self.key_ranges.values()), Knowledge())
        name = unused_name(self.loops[-1].variable.symbol.name, [each.symbol.name for each in in_row])
        self.source = var(name, phase=Phase.SCHEDULING)
        """Counts the sources from 0, in their order."""
        self.loop = Loop(self.source, ZERO, self.count)

        guards = [level.condition for level in stage.nest if isinstance(level, Guard)]
        self.row_guards = _row_guards(guards, in_row)
        """Those that differ within a row, or that read it."""
        # These are evaluated before the row's guards are, and even if rows are empty.
        known = known_inside([self.loop])
        point = [self._safely_at_source(self.indices[axis], known) for axis in self.key_ranges]
        tests = [self._safely_at_source(guard, known) for guard in guards if guard not in self.row_guards]
        self.key = self.key_of(point)
        self.point = dict(zip(self.key_ranges, point, strict=True))
        exists = inside([(low, sub(high, low)) for low, high in self.key_ranges.values()], point)
        self.lands = provided([*tests, simplify(exists, known)], TRUE, FALSE)
        """Whether the source has a row to update."""

    def _loops_along_rows(
        self, loops: Sequence[Loop], independent: Container[Expr], whole: Sequence[tuple[Expr, Expr]]
    ) -> dict[int, Loop]:
        return {
            axis: _clipped(loop, *whole[axis])
            for axis, index in enumerate(self.indices)
            for loop in loops
            if index is loop.variable and index in independent and loop.step == 1
            if index not in variables(*self.indices[:axis], *self.indices[axis + 1 :])
        }

    def _safely_at_source(self, expr: Expr, known: Knowledge) -> Expr:
        return safely(simplify(self.at(expr, self.source), known), known)

    def _check(self) -> None:
        stage = self.stage
        if any(isinstance(level, Binding) for level in stage.nest) or outermost_reductions(stage.expressions()):
            raise Refusal("it may have no long generator, and no name between its loops that reads it")
        if not all(map(is_formula_loop, stage.loops)) or self.array.region is None:
            raise Refusal("the bounds of its loops must be known at launch")
        own = list(map(without_spans, self.indices))
        if any(list(map(without_spans, read.args)) != own for read in running_reads(*stage.expressions())):
            raise Refusal("it may read itself only where it stores")

    @property
    def overwrites(self) -> bool:
        """Whether only the last source of each key counts."""
        return not self.row_guards and not running_reads(*self.stage.expressions())

    def at(self, expr: Expr, source: Expr, others: dict[Expr, Expr] | None = None) -> Expr:
        """An expression of the stage, for the source with this number."""
        values = dict(others or {})
        for n, loop in reversed(list(enumerate(self.loops))):
            count = iteration_count(loop)
            values[loop.variable] = add(loop.start, mul(loop.step, mod(source, count) if n else source))
            source = floordiv(source, count)
        return rewrite(expr, refold, values)

    def key_of(self, point: Sequence[Expr]) -> Expr:
        """From the indices on the axes that are not a row's."""
        axes = zip(point, self.key_ranges.values(), strict=True)
        return reduce(lambda key, axis: add(mul(key, sub(*axis[1][::-1])), sub(axis[0], axis[1][0])), axes, ZERO)

    def over_keys(self) -> dict[int, Loop]:
        """By axis, loops over every row."""
        taken = [self.source.symbol.name, *(loop.variable.symbol.name for loop in self.along_rows.values())]
        names = {axis: var(unused_name(f"_{axis}", taken), phase=Phase.SCHEDULING) for axis in self.key_ranges}
        return {axis: Loop(names[axis], *ends) for axis, ends in self.key_ranges.items()}

    def values(self, source: Expr, old: Sequence[Expr]) -> list[Expr]:
        """What a source that lands leaves in an element that held `old`."""
        found = {read: old[read.ref.element] for read in running_reads(*self.stage.expressions())}
        guards = [self.at(each, source, found) for each in self.row_guards]
        pairs = zip(self.stage.assignments, old, strict=True)
        return [provided(guards, self.at(each.value, source, found), kept) for each, kept in pairs]

    def table(self, role: str, length: Expr, holds: Numbering) -> Table:
        name = self.stage.name
        return Table(
            Array(f"{name.func}.{role}{name.update or ''}", (I64,), self.stage.span, ((ZERO, length),), None, holds)
        )


class Table:
    """A row of integers in scratch memory, as the stages that fill it are made."""

    def __init__(self, array: Array) -> None:
        self.array, self._version = array, 0

    def read(self, index: Expr, version: int | None = None) -> Expr:
        return make(Op.REF, I64, (index,), Ref(self.array, 0, version or self._version, self.array.span))

    def assign(self, index: Expr, value: Expr) -> Assignment:
        self._version += 1
        return Assignment(Ref(self.array, 0, self._version, self.array.span), (index,), value)

    @property
    def stage_name(self) -> StageName:
        """For the stage that makes the next assignment."""
        return StageName(self.array.name, self._version - 1 if self._version else None)

    def cleared(self) -> Stage:
        index = var("_0")
        return Stage(self.stage_name, ((index, 0),), (), (self.assign(index, ZERO),))


def _row_guards(guards: Sequence[Expr], in_row: set[Expr]) -> list[Expr]:
    return [each for each in guards if running_reads(each) or not in_row.isdisjoint(variables(each))]


def _clipped(loop: Loop, low: Expr, high: Expr) -> Loop:
    """Guards may have kept the source's loop inside the array."""
    known = Knowledge()
    return Loop(loop.variable, simplify(maximum(loop.start, low), known), simplify(minimum(loop.stop, high), known))
