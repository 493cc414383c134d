"""Turn a scatter whose indices are linear in its loops into a gather, by solving for the sources of each element.

    for f in range(F):                    becomes          for m in range(4):
        for k in range(1024):                                  f = x // 256 - 3 + m
            out[256 * f + k] += a[f, k]                        if 0 <= f < F:
                                                                   out[x] += a[f, x - 256 * f]

Overlap-add, transposed convolutions and the gradients of stencils are like this. The sources still come in their order.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import NamedTuple

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import running_reads
from vecc.analysis.stages.reads import constant_count
from vecc.ir.build import add, all_of, ceildiv, floordiv, le, lt, mul, refold, sub
from vecc.ir.expr import LAUNCH_LEVEL, ONE, ZERO, Expr, Phase, rewrite, var, walk
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.stage import Assignment, Stage, as_pure, iteration_count
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.transform.ordered.common import Refusal, contents_after, is_small, known_inside, provided
from vecc.transform.ordered.sources import Scatter

_MOST_WRITTEN_OUT, _MOST_NODES = 64, 4000
_LARGEST_STRIDE = 2**16
_NOT_LINEAR = "each index must be a sum such as 2 * y + j, of loops that no other index has"


class _Solved(NamedTuple):
    """The sources of one position on an axis."""

    first: Expr
    """The variable of the outer of the axis's loops. Its order is theirs."""
    loop: Loop
    values: dict[Expr, Expr]
    tests: list[Expr]


class Inverse:
    """Raises `Refusal` for any other scatter."""

    def __init__(self, scatter: Scatter, sizes: TypicalSizes) -> None:
        self.scatter, self._sizes, keys = scatter, sizes, scatter.over_keys()
        self._unused = {loop.variable: loop for loop in scatter.loops}
        if any(loop.step != 1 for loop in scatter.loops) or any(
            loop not in scatter.stage.loops for loop in scatter.loops
        ):
            raise Refusal("its loops must go up by one, and its pure variables must have their axes to themselves")
        solved = [self._solve(scatter.indices[axis], loop.variable) for axis, loop in keys.items()]
        self.point = tuple(keys[axis].variable if axis in keys else at for axis, at in enumerate(scatter.indices))
        self._values = {variable: value for each in solved for variable, value in each.values.items()}
        in_place = {**self._unused, **{each.first: each.loop for each in solved}}
        self.loops = [in_place[loop.variable] for loop in scatter.loops if loop.variable in in_place]
        self._tests = [test for each in solved for test in each.tests]
        self._tests += [
            test
            for row in scatter.along_rows.values()
            for test in (le(row.start, row.variable), lt(row.variable, row.stop))
        ]
        self._known = known_inside([*keys.values(), *self.loops])
        counts = [constant_count(loop) for loop in self.loops]
        most = min(_MOST_WRITTEN_OUT, _MOST_NODES // len(walk(scatter.stage.expressions())))
        self.is_short = None not in counts and prod(filter(None, counts)) <= most
        """Whether an element has so few sources that they are written out."""

    def _solve(self, index: Expr, position: Expr) -> _Solved:
        """`index` is `offset + stride * u + v` or `... - v`, so that each `u` leaves one `v` to be tested."""
        known = Knowledge()
        moving, offset = known.poly(index).partition(lambda monomial, _: monomial[0].level > LAUNCH_LEVEL)
        steps = {atoms[0]: step for atoms, step in moving.terms if len(atoms) == 1 and abs(step) < _LARGEST_STRIDE}
        loops = [self._unused.pop(variable) for variable in list(self._unused) if variable in steps]
        ends = [offset.expr(), *(end for loop in loops for end in (loop.start, loop.stop))]
        if not 1 <= len(loops) == len(moving.terms) <= 2 or not is_small(ends, known):
            raise Refusal(_NOT_LINEAR)
        first = loops[0].variable
        if len(loops) == 1:
            loops.append(Loop(var("none", phase=Phase.SCHEDULING), ZERO, ONE))
        u, v = sorted(loops, key=lambda loop: -abs(steps.get(loop.variable, 0)))
        stride, sign = steps[u.variable], steps.get(v.variable, 1)
        if abs(sign) != 1:
            raise Refusal(_NOT_LINEAR)
        # With `v` at least its start, `rest = slope * u + (v - start)`.
        rest, slope = sub(mul(sign, sub(position, offset.expr())), v.start), sign * stride
        counter = var(u.variable.symbol.name, phase=Phase.SCHEDULING, serial=len(self._unused) + 1)
        window = simplify(ceildiv(iteration_count(v), abs(slope)), known)
        if self._sizes.value(window) < self._sizes.count(u):
            count, nearest = window, floordiv(rest, abs(slope))
            least = add(sub(nearest, window), 1) if slope > 0 else sub(0, nearest)
        else:
            count, least = simplify(iteration_count(u), known), u.start
        is_rising = first is u.variable or slope < 0
        value = add(least, counter if is_rising else sub(sub(count, 1), counter))
        values = {u.variable: value, v.variable: add(v.start, sub(rest, mul(slope, value)))}
        tests = [test for x in (u, v) for test in (le(x.start, values[x.variable]), lt(values[x.variable], x.stop))]
        return _Solved(first, Loop(counter, ZERO, count), values, tests)

    def stage(self, folded: Sequence[Stage]) -> Stage:
        """`folded` has the stages that fill the array, if this is to replace them."""
        stage = self.scatter.stage
        pure = as_pure(self.point)
        values = [contents_after(folded, stage)(self.point, n) for n in range(len(stage.assignments))]
        if self.is_short:
            turns = product(*([add(x.start, n) for n in range(constant_count(x) or 0)] for x in self.loops))
            values = reduce(self._after_source, turns, values)
        else:
            values = self._after_source(values, [loop.variable for loop in self.loops])
        assignments = tuple(
            Assignment(each.target, self.point, v) for each, v in zip(stage.assignments, values, strict=True)
        )
        return Stage(stage.name, pure, () if self.is_short else tuple(self.loops), assignments)

    def _after_source(self, old: Sequence[Expr], turn: Sequence[Expr]) -> list[Expr]:
        stage, at = self.scatter.stage, {loop.variable: each for loop, each in zip(self.loops, turn, strict=True)}
        done = {
            variable: simplify(rewrite(value, refold, dict(at)), self._known)
            for variable, value in self._values.items()
        }
        tests = [simplify(rewrite(all_of(self._tests), refold, dict(at)), self._known)]
        done = at | done | {read: old[read.ref.element] for read in running_reads(*stage.expressions())}
        tests += [rewrite(level.condition, refold, done) for level in stage.nest if isinstance(level, Guard)]
        return [
            provided(tests, rewrite(each.value, refold, done), kept)
            for each, kept in zip(stage.assignments, old, strict=True)
        ]
