"""Recognise an update that walks along one axis, and hold what each step needs of earlier ones in carries.

    f[i, j] = a[i, j]                    becomes          for i in range(M):
    for k in range(1, N):                                     for k in range(N):
        f[i, k] += f[i, k - 1]                                    last = a[i, k] + last if 1 <= k else a[i, k]
                                                                  f[i, k] = last

The new loops count in the array's own indices. Where the update covers most of the array, they run over all of it, so
the stages that filled it before need not run.
An update of the same element at every step has that element as its carry.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import gcd, prod
from typing import NamedTuple

from msgspec.structs import replace

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.chains import is_stored_at_each_step
from vecc.analysis.stages.composition import Setting, composition_of
from vecc.analysis.stages.dependence import is_formula_loop, running_reads, variables_with_own_axes
from vecc.analysis.stages.writers import LARGEST_OFFSET, is_small
from vecc.ir.build import add, all_of, eq, le, lt, maximum, minimum, mul, refold, select, sub
from vecc.ir.expr import (
    COMPARISONS,
    DATA_LEVEL,
    FALSE,
    LAUNCH_LEVEL,
    TRUE,
    ZERO,
    Expr,
    Op,
    Phase,
    Role,
    const,
    rewrite,
    substitute,
    var,
    walk,
)
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Binding, Guard, Loop
from vecc.ir.recurrence import Carry, Recurrence
from vecc.ir.stage import (
    Assignment,
    Stage,
    iteration_count,
    level_expressions,
    outermost_reductions,
    span_of,
    stepping,
)
from vecc.ir.types import I64
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.transform.ordered.common import (
    Contents,
    Point,
    Refusal,
    contents_after,
    inside,
    known_inside,
    provided,
    safely,
    whole_ranges,
)

_MOST_CARRIES = 16
_TOO_FAR = f"it may read itself only at constant distances, up to {_MOST_CARRIES} times the one that they share"
_NEAR_END = 64


def finished(stage: Stage, carries: Sequence[Carry], sizes: TypicalSizes, regroups_floats: bool) -> Stage:
    """`stage` with these carries, simplified, and with what analysis finds of them."""
    known, step = known_inside(stage.loops), stage.loops[-1]

    def is_first_step(condition: Expr) -> bool:
        later = assuming(known, [lt(step.start, step.variable) if step.step > 0 else lt(step.variable, step.start)])
        at_first = simplify(substitute(condition, {step.variable: step.start}), known)
        return is_formula_loop(step) and at_first is TRUE and simplify(condition, later) is FALSE

    # Only what is stored after the last step can show the carries of a chain that has none.
    has_steps = TRUE if is_stored_at_each_step(stage, stage.last) else simplify(lt(*span_of(step)), Knowledge())
    carries = [each._replace(following=simplify(each.following, known)) for each in carries]
    interior = _interior([each.following for each in carries], step, known, sizes)
    carries, composition = composition_of(
        carries, Setting(partial(safely, known=known), is_first_step, regroups_floats, has_steps)
    )
    recurrence = Recurrence(tuple(carries), (TRUE,) * len(stage.assignments), TRUE, interior, composition)
    return replace(stage, independent=tuple(loop.variable for loop in stage.loops[:-1]), recurrence=recurrence)


def _interior(values: Sequence[Expr], step: Loop, known: Knowledge, sizes: TypicalSizes) -> Expr:
    """The steps that lie beyond each comparison, such as `k > 0` or `k == N - 1`, that changes near an end."""
    if not is_formula_loop(step) or sizes.count(step) <= 2 * _NEAR_END:
        return TRUE  # Too many steps would be at an edge.
    low, high = map(sizes.value, span_of(step))
    tests = []
    for node in walk(values):
        if node.op not in COMPARISONS or node.level >= DATA_LEVEL or node.args[0].type is not I64:
            continue
        gap = known.poly(sub(*node.args))
        slope, rest = gap.coefficient(step.variable), gap.without(step.variable)
        if abs(slope) == 1 and rest.level <= LAUNCH_LEVEL:
            meeting = rest.scaled(-slope).expr()
            # At `meeting` itself, an inequality is as it is on one side of that.
            is_like_above = node.op in (Op.LT, Op.LE) and (node.op is Op.LT) == (slope > 0)
            is_like_below = node.op in (Op.LT, Op.LE) and not is_like_above
            from_low, from_high = sizes.value(meeting) - low, high - sizes.value(meeting)
            if min(from_low, from_high) <= _NEAR_END and from_low <= from_high:
                tests.append((le if is_like_above else lt)(meeting, step.variable))
            elif from_high <= _NEAR_END:
                tests.append((le if is_like_below else lt)(step.variable, meeting))
    return simplify(all_of(tests), known)


class _Axis(NamedTuple):
    position: Expr
    """The new variable, which is the index on this axis."""
    low: Expr
    high: Expr
    """The update reaches no position outside these."""
    source: Loop | None
    """The loop that ran along it, unless a pure variable did or its index is fixed."""


class Walk:
    """An update with one ordered loop. Raises `Refusal` for any other."""

    def __init__(self, stage: Stage, sizes: TypicalSizes) -> None:
        self.stage, self.sizes, self.array = stage, sizes, stage.array
        independent = variables_with_own_axes(stage)
        ordered = [loop for loop in stage.loops if loop.variable not in independent]
        if len(ordered) != 1 or self.array.region is None:
            raise Refusal("it must have just one loop whose order matters")
        self.loop, self._whole = ordered[0], whole_ranges(self.array)
        self._check_nest()
        self._values: dict[Expr, Expr] = {}
        """Each of the source's variables, in terms of the new ones."""
        self._names: list[str] = []
        self._direction = 1 if self.loop.step > 0 else -1
        self.axes = [self._axis(n, index) for n, index in enumerate(stage.assignments[0].indices)]
        self.point = tuple(axis.position for axis in self.axes)
        self.along = next((n for n, axis in enumerate(self.axes) if axis.source is self.loop), None)
        """The axis that the steps walk along, if they do not all update one element."""
        self._steps = self._repeated_steps() if self.along is None else None
        known = known_inside([loop for loop in stage.loops if abs(loop.step) == 1])
        self._lags = {read: self._lag(read, known) for read in running_reads(*stage.expressions())}
        longest = max([1, *self._lags.values()])
        self.stride = gcd(*self._lags.values()) if longest > _MOST_CARRIES else 1
        """Only positions so far apart depend on one another, as in an echo. `interleaved` makes chains of them."""
        if longest > _MOST_CARRIES * self.stride:
            raise Refusal(_TOO_FAR)

    def _check_nest(self) -> None:
        stage = self.stage
        if any(isinstance(level, Binding) for level in stage.nest) or outermost_reductions(stage.expressions()):
            raise Refusal("it may have no long generator, and no name between its loops that reads it")
        outside = stage.nest[: stage.nest.index(self.loop) + 1]
        if running_reads(*(expr for level in outside for expr in level_expressions(level))):
            raise Refusal("it may not read itself before its ordered loop starts")
        if not all(is_formula_loop(loop) for loop in stage.loops if loop is not self.loop):
            raise Refusal("the bounds of its other loops must be known at launch")

    def _variable(self, name: str) -> Expr:
        self._names.append(unused_name(name, self._names))
        return var(self._names[-1], serial=len(self._names), phase=Phase.SCHEDULING)

    def _axis(self, number: int, index: Expr) -> _Axis:
        known, whole = Knowledge(), self._whole[number]
        if index.level <= LAUNCH_LEVEL:
            return _Axis(self._variable(f"_{number}"), index, add(index, 1), None)
        moving, offset = known.poly(index).partition(lambda monomial, _: monomial[0].level > LAUNCH_LEVEL)
        (variable, *others), sign = moving.terms[0] if moving.terms else ((index,), 0)
        loop = next((each for each in self.stage.loops if each.variable is variable), None)
        is_plain = len(moving.terms) == abs(sign) == 1 and not others and variable not in self._values
        is_plain &= abs(loop.step) == 1 if loop else (variable, number) in self.stage.pure
        if not is_plain or max(map(abs, known.poly_range(offset))) > LARGEST_OFFSET:
            raise Refusal("each index that it stores at must follow one variable, in steps of one")
        position = self._variable(variable.symbol.name)
        self._values[variable] = simplify(mul(sign, sub(position, offset.expr())), known)
        if loop is self.loop:
            self._direction *= sign
        if loop is None or not is_formula_loop(loop) or not is_small(span_of(loop), known):
            return _Axis(position, *whole, loop)
        low, high = span_of(loop) if sign > 0 else (sub(1, end) for end in span_of(loop)[::-1])
        return _Axis(position, add(low, offset.expr()), add(high, offset.expr()), loop)

    def _repeated_steps(self) -> Loop:
        loop, counter = self.loop, self._variable(self.loop.variable.symbol.name)
        is_plain = abs(loop.step) == 1
        self._direction = self._direction if is_plain else 1
        start = self._moved(loop.start)
        self._values[loop.variable] = counter if is_plain else add(start, mul(loop.step, counter))
        if is_plain:
            return Loop(counter, start, self._moved(loop.stop), loop.step)
        return Loop(counter, ZERO, self._moved(iteration_count(loop)))

    def _moved(self, expr: Expr) -> Expr:
        return rewrite(expr, refold, dict(self._values))

    def _lag(self, read: Expr, known: Knowledge) -> int:
        """How many steps ago the element was stored. It is 0 or less for one that no step has reached yet."""
        own = self.stage.assignments[0].indices
        gaps = [known.poly(simplify(sub(a, b), known)) for a, b in zip(own, read.args, strict=True)]
        lag = gaps.pop(self.along).scaled(self._direction) if self.along is not None else Poly((), 1)
        if lag.terms or lag.constant > LARGEST_OFFSET or any(gap != Poly() for gap in gaps):
            raise Refusal(_TOO_FAR)
        return lag.constant

    @property
    def covers_most(self) -> bool:
        """Whether, at typical sizes, it stores half of its array or more. One with a stride is always taken to."""
        own, whole = (
            prod(max(self.sizes.value(sub(high, low)), 0) for low, high in ranges)
            for ranges in ([(axis.low, axis.high) for axis in self.axes], self._whole)
        )
        return 2 * own >= whole or self.stride > 1

    def _conditions(self, move: Callable[[Expr], Expr]) -> tuple[list[Expr], list[Expr]]:
        """Under which the source runs a step, in its order: those outside its ordered loop, and the others."""
        indices = self.stage.assignments[0].indices
        found = [eq(at, index) for at, index in zip(self.point, indices, strict=True) if index.level <= LAUNCH_LEVEL]
        outside = 0
        for level in self.stage.nest:
            outside = len(found) if level is self.loop else outside
            if isinstance(level, Guard):
                found.append(move(level.condition))
            elif isinstance(level, Loop) and (level is not self.loop or self._steps is None):
                at, start, stop = map(move, (level.variable, level.start, level.stop))
                found += [le(start, at), lt(at, stop)] if level.step > 0 else [le(at, start), lt(stop, at)]
        return found[:outside], found[outside:]

    def _loops(self, outer_conditions: Sequence[Expr]) -> list[Loop]:
        """Every point of them is in the array, whatever the source's guards rule out."""
        loops, known = [], Knowledge()
        for axis, (low, high) in zip(self.axes, self._whole, strict=True):
            if not self.covers_most:
                low, high = simplify(maximum(low, axis.low), known), simplify(minimum(high, axis.high), known)
            loops.append(stepping(axis.position, low, high, self._direction if axis.source is self.loop else 1))
        if self._steps is None:
            assert self.along is not None
            return [*loops[: self.along], *loops[self.along + 1 :], loops[self.along]]
        steps = self._steps
        if not is_formula_loop(steps):
            ends = (provided(outer_conditions, end, ZERO) for end in (steps.start, steps.stop))
            known = known_inside(loops)
            start, stop = (simplify(end, known) for end in ends)
            steps = Loop(steps.variable, start, stop, steps.step)
        return [*loops, steps]

    def _at(self, position: Expr) -> Point:
        return tuple(position if n == self.along else each for n, each in enumerate(self.point))

    def recurrence(self, folded: Sequence[Stage], regroups_floats: bool = False) -> Stage:
        """`folded` has the stages before it that it is to replace, and is empty unless it `covers_most`.

        With a `stride`, the result is right only once it is `interleaved`.
        """
        old, types = contents_after(folded, self.stage), self.array.types
        stride = self.stride
        lags = [max([stride, *(lag for r, lag in self._lags.items() if r.ref.element == n)]) for n in range(len(types))]
        places = [(n, lag) for n, most in enumerate(lags) for lag in range(stride, most + 1, stride)]
        variables = {
            (n, lag): var(self.array.name, Role.DATA, types[n], serial, Phase.SCHEDULING)
            for serial, (n, lag) in enumerate(places)
        }

        def earlier(element: int, lag: int) -> Expr:
            if lag > 0:
                return variables[element, lag]
            assert self.along is not None
            return old(self._at(sub(self.point[self.along], self._direction * lag)), element)

        done = {**self._values, **{read: earlier(read.ref.element, lag) for read, lag in self._lags.items()}}
        outer, inner = self._conditions(lambda expr: rewrite(expr, refold, done))
        loops, carries = self._loops(outer), []
        for (n, lag), variable in variables.items():
            if lag > stride:
                following = variables[n, lag - stride]
            else:
                new = rewrite(self.stage.assignments[n].value, refold, done)
                following = provided([*outer, *inner], new, earlier(n, int(self.along is None)))
            carries.append(Carry(variable, self._initial(old, n, lag, loops), following))
        assignments = [
            Assignment(a.target, self.point, variables[n, stride]) for n, a in enumerate(self.stage.assignments)
        ]
        stage = Stage(self.stage.name, (), tuple(loops), tuple(assignments))
        return finished(stage, carries, self.sizes, regroups_floats)

    def _initial(self, old: Contents, element: int, lag: int, loops: Sequence[Loop]) -> Expr:
        if self.along is None:
            return old(self.point, element)
        point = self._at(sub(loops[-1].start, self._direction * lag))
        exists = FALSE if self.covers_most else simplify(inside(self.array.region, point), known_inside(loops[:-1]))
        return select(exists, old(point, element), const(0, self.array.types[element]))
