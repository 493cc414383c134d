"""Turn a scatter whose indices are linear in its loops into a gather, by solving for the sources of each element.

    for f in range(F):                    becomes          for m in range(4):
        for k in range(1024):                                  f = x // 256 - 3 + m
            out[256 * f + k] += a[f, k]                        if 0 <= f < F:
                                                                   out[x] += a[f, x - 256 * f]

Overlap-add, transposed convolutions and the gradients of stencils are like this. The sources still come in their order.
So are the gradients of pooling, whose indices divide or add a little data, and of padding, linear but for their ends.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import NamedTuple

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import running_reads
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import constant_count
from vecc.analysis.stages.writers import is_small
from vecc.ir.build import add, all_of, ceildiv, eq, floordiv, le, lt, mul, refold, select, sub
from vecc.ir.expr import (
    DATA_LEVEL,
    FALSE,
    LAUNCH_LEVEL,
    ONE,
    TRUE,
    ZERO,
    Expr,
    Op,
    Phase,
    const,
    rewrite,
    substitute,
    var,
    variables,
    walk,
)
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.stage import Assignment, Stage, as_pure, iteration_count
from vecc.ir.types import I64
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.transform.ordered.common import Refusal, contents_after, known_inside, provided
from vecc.transform.ordered.sources import Scatter
from vecc.transform.reindexing import reindexed

_MOST_WRITTEN_OUT, _MOST_LAZY, _MOST_NODES = 64, 6, 4000
_LARGEST_STRIDE = 2**16
_LONGEST_END = 8
_NOT_LINEAR = "each index must be such as 2 * y + j, y // 2 or a clamp of y, of loops that no other index has"


class _Solved(NamedTuple):
    """The sources of one position on an axis."""

    first: Expr
    """The variable of the outer of the axis's loops. Its order is theirs."""
    loop: Loop
    values: dict[Expr, Expr]
    tests: list[Expr]
    lands: Expr = TRUE
    """Whether a source that may land there does. It is in the source's own variables, and may read data."""


class Inverse:
    """Raises `Refusal` for any other scatter."""

    def __init__(self, scatter: Scatter, sizes: TypicalSizes) -> None:
        self.scatter, self._sizes, keys = scatter, sizes, scatter.over_keys()
        self._unused = {loop.variable: loop for loop in scatter.loops}
        if any(loop.step != 1 for loop in scatter.loops):
            raise Refusal("its loops must go up by one")
        self._in_loops = known_inside(scatter.loops)
        solved = [self._solve(scatter.indices[axis], loop.variable) for axis, loop in keys.items()]
        self.point = tuple(keys[axis].variable if axis in keys else at for axis, at in enumerate(scatter.indices))
        self._values = {variable: value for each in solved for variable, value in each.values.items()}
        self.loops = self._loops_over_sources(solved)
        self._tests = self._tests_of_sources(solved)
        self._known = known_inside([*keys.values(), *self.loops])
        self.is_short = _has_few_turns(self.loops, scatter.stage)
        """Whether an element has so few sources that they are written out."""
        self._lands = [each.lands for each in solved if each.lands is not TRUE]
        if self._lands and not self.is_short:
            raise Refusal("each element would have to try too many sources")

    def _loops_over_sources(self, solved: Sequence[_Solved]) -> list[Loop]:
        """In the order of the scatter's loops that they stand for."""
        in_place = {**self._unused, **{each.first: each.loop for each in solved}}
        return [in_place[loop.variable] for loop in self.scatter.loops if loop.variable in in_place]

    def _tests_of_sources(self, solved: Sequence[_Solved]) -> list[Expr]:
        tests = [test for each in solved for test in each.tests]
        return tests + [test for row in self.scatter.along_rows.values() for test in _tests_of(row, row.variable)]

    def _solve(self, index: Expr, position: Expr) -> _Solved:
        if not (found := self._as_sum(index, position, self._unused)):
            loops = [self._unused.get(each) for each in variables(index) if each.level > LAUNCH_LEVEL]
            if len(loops) != 1 or not (u := loops[0]) or index.level >= DATA_LEVEL or not _has_small_ends(u):
                raise Refusal(_NOT_LINEAR)
            found = self._as_quotient(index, position, u) or self._with_ends(index, position, u)
        self._unused = {variable: loop for variable, loop in self._unused.items() if variable not in found.values}
        return found

    def _counter(self, loop: Loop) -> Expr:
        return var(loop.variable.symbol.name, phase=Phase.SCHEDULING, serial=len(self._unused))

    def _as_quotient(self, index: Expr, position: Expr, u: Loop) -> _Solved | None:
        """`index` is `offset + (u + shift) // n`, so that `n` neighbours land together."""
        known = Knowledge()
        moving, offset = _parts(known.poly(simplify(index, self._in_loops)))
        (quotient, *factors), step = moving.terms[0] if len(moving.terms) == 1 else ((ZERO,), 0)
        if factors or step != 1 or quotient.op is not Op.FLOORDIV or (n := quotient.args[1]).op is not Op.CONST:
            return None
        own, shift = _parts(known.poly(quotient.args[0]))
        is_plain = own == Poly.atom(u.variable) and 0 < n.integer < _LARGEST_STRIDE
        if not is_plain or not is_small([offset.expr(), shift.expr()], known):
            return None
        counter = self._counter(u)
        value = add(sub(mul(n, sub(position, offset.expr())), shift.expr()), counter)
        return _Solved(u.variable, Loop(counter, ZERO, n), {u.variable: value}, _tests_of(u, value))

    def _with_ends(self, index: Expr, position: Expr, u: Loop) -> _Solved:
        """`index` is a sum but for the first and last few `u`, as a clamp or a mirror is. Those are all tried."""
        for ends in range(1, _LONGEST_END + 1):
            middle = Loop(u.variable, add(u.start, ends), sub(u.stop, ends))
            (plain,) = reindexed([rewrite(index, _abs_as_choice, {})], {}, known_inside([middle]))
            solved = self._as_sum(plain, position, {u.variable: middle})
            if solved and solved.lands is TRUE and solved.loop.stop is ONE:
                break
        else:
            raise Refusal(_NOT_LINEAR)
        counter, only = solved.loop.variable, {solved.loop.variable: ZERO}
        is_first, is_middle = lt(counter, ends), eq(counter, ends)
        early, late = add(u.start, counter), add(middle.stop, sub(counter, ends + 1))
        value = select(is_middle, substitute(solved.values[u.variable], only), select(is_first, early, late))
        # In a short loop the two ends overlap, and the first has those sources.
        at_ends = select(is_first, lt(early, u.stop), le(middle.start, late))
        tests = [select(is_middle, substitute(all_of(solved.tests), only), at_ends)]
        lands = select(is_middle, TRUE, eq(index, position))
        return _Solved(u.variable, Loop(counter, ZERO, const(2 * ends + 1)), {u.variable: value}, tests, lands)

    def _as_sum(self, index: Expr, position: Expr, unused: Mapping[Expr, Loop]) -> _Solved | None:
        """`index` is `offset + stride * u + v` or `... - v`, so that each `u` leaves one `v` to be tested.

        `v` is a loop, or stands for any other terms with a small range, such as where a pool found its maximum.
        """
        known = Knowledge()
        moving, offset = _parts(known.poly(index))
        steps, others = _steps_of_loops(moving, unused)
        loops = [loop for variable, loop in unused.items() if variable in steps]
        low, high = self._in_loops.poly_range(others)
        if not loops or len(loops) + bool(others.terms) > 2 or max(-low, high) > _LARGEST_STRIDE:
            return None
        first = loops[0].variable
        if len(loops) == 1:
            loops.append(Loop(var("others", phase=Phase.SCHEDULING), const(low), const(high + 1)))
        u, v = sorted(loops, key=lambda loop: -abs(steps.get(loop.variable, 0)))
        stride, sign = steps[u.variable], steps.get(v.variable, 1)
        if abs(sign) != 1 or not is_small([offset.expr()], known) or not all(map(_has_small_ends, loops)):
            return None
        # With `v` at least its start, `rest = slope * u + (v - start)`.
        rest, slope = sub(mul(sign, sub(position, offset.expr())), v.start), sign * stride
        counter = self._counter(u)
        count, least = self._values_to_try(u, v, rest, slope, bool(others.terms), known)
        is_rising = first is u.variable or slope < 0
        value = add(least, counter if is_rising else sub(sub(count, 1), counter))
        values = {u.variable: value, v.variable: add(v.start, sub(rest, mul(slope, value)))}
        tests = [test for x in (u, v) for test in _tests_of(x, values[x.variable])]
        lands = eq(others.expr(), values[v.variable]) if others.terms else TRUE
        return _Solved(first, Loop(counter, ZERO, count), values, tests, lands)

    def _values_to_try(
        self, u: Loop, v: Loop, rest: Expr, slope: int, has_others: bool, known: Knowledge
    ) -> tuple[Expr, Expr]:
        """The count and the least of them: a window of the `u` that can leave a `v` in its range, or all of `u`."""
        window = simplify(ceildiv(iteration_count(v), abs(slope)), known)
        if window is ONE or has_others or self._sizes.value(window) < self._sizes.count(u):
            nearest = floordiv(rest, abs(slope))
            return window, add(sub(nearest, window), 1) if slope > 0 else sub(0, nearest)
        return simplify(iteration_count(u), known), u.start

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
        tests += [simplify(rewrite(each, refold, done), self._known) for each in self._lands]
        lands = provided(tests, TRUE, FALSE)  # One choice for each source, or the paths to `old` would multiply.
        return [
            select(lands, rewrite(each.value, refold, done), kept)
            for each, kept in zip(stage.assignments, old, strict=True)
        ]


def _has_few_turns(loops: Sequence[Loop], stage: Stage) -> bool:
    counts, most = [constant_count(loop) for loop in loops], _most_written_out(stage)
    return None not in counts and prod(filter(None, counts)) <= most


def _most_written_out(stage: Stage) -> int:
    """A value that reads the old one only sometimes doubles the paths to the earlier sources' reads."""
    values = [each.value for each in stage.assignments]
    is_lazy = not always_evaluated(values).issuperset(running_reads(*values))
    return min(_MOST_LAZY if is_lazy else _MOST_WRITTEN_OUT, _MOST_NODES // len(walk(stage.expressions())))


def _parts(poly: Poly) -> tuple[Poly, Poly]:
    """What loops or data move, and what is known at launch."""
    return poly.partition(lambda monomial, _: monomial[0].level > LAUNCH_LEVEL)


def _steps_of_loops(moving: Poly, loops: Mapping[Expr, Loop]) -> tuple[dict[Expr, int], Poly]:
    """The step of each loop's variable that is a term of its own, and the other terms."""
    linear, others = moving.partition(lambda m, step: len(m) == 1 and m[0] in loops and abs(step) < _LARGEST_STRIDE)
    return {atoms[0]: step for atoms, step in linear.terms}, others


def _abs_as_choice(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """What is known of the sizes can then settle it."""
    is_of_index = node.op is Op.ABS and node.type is I64
    return select(le(0, args[0]), args[0], sub(0, args[0])) if is_of_index else node.with_args(args)


def _has_small_ends(loop: Loop) -> bool:
    return is_small([loop.start, loop.stop], Knowledge())


def _tests_of(loop: Loop, value: Expr) -> list[Expr]:
    return [le(loop.start, value), lt(value, loop.stop)]
