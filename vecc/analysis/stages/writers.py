"""Which iteration of an update stores an element, found by solving its indices for its variables.

for x in range(W):                          `u[i]` is stored where `i` is odd, by `x = (i - 1) // 2`.
    u[2 * x + 1] -= u[2 * x]                So no iteration changes what another reads.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import product
from math import lcm, prod
from typing import NamedTuple

from vecc.analysis.index.assume import assuming, within
from vecc.analysis.index.congruence import Congruence
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.period import periods
from vecc.analysis.index.poly import Poly
from vecc.ir.build import conjuncts, eq, floordiv, le, lt, mod, mul, refold, sub
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, Role, rewrite, variables, walk
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.stage import RUNNING, Level, Stage, level_expressions, span_of

LARGEST_OFFSET = 2**45
_LARGEST_STEP = 2**16
_MOST_CASES = 64
"""Of remainders, which are tried one by one."""

Rule = Callable[[Expr, tuple[Expr, ...]], Expr]


class _Digit(NamedTuple):
    """A variable's part in an index, as `y` and `x` each have in `y * W + x`."""

    variable: Expr
    stride: Expr
    offset: Expr
    """The index is this plus `stride * variable`, and less than a stride more."""


class Iteration(NamedTuple):
    values: dict[Expr, Expr]
    """Of the variables that the element decides."""
    tests: list[Expr]
    """All hold if the iteration exists. Each may be evaluated only if those before it hold."""


class Writers:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.indices = stage, stage.assignments[0].indices
        self._pure_loops = stage.pure_loops(stage.array.region) if stage.array.region else []
        self._loops = {loop.variable: loop for loop in stage.loops}
        self._known, self._pure = _with_ranges((*self._pure_loops, *stage.nest)), dict(stage.pure)
        self._digits: dict[int, list[_Digit]] = {}
        self.axes_of: dict[Expr, set[int]] = {variable: {axis} for variable, axis in stage.pure}
        """For each variable that an element decides, the axes that it follows from."""
        for _ in self.indices:  # An index may have an offset that another axis decides.
            for axis in (n for n in range(len(self.indices)) if n not in self._digits):
                self._solve(axis)

    def _solve(self, axis: int) -> None:
        index, unsolved = self.indices[axis], self._loops.keys() - self.axes_of.keys()
        moving, rest = self._known.poly(index).partition(lambda atoms, _: not unsolved.isdisjoint(variables(*atoms)))
        strides = _strides(moving, unsolved)
        offset = rest.expr()
        if not strides or not is_small([offset], self._known) or _may_change(offset):
            return
        digits, span = [], Poly((), 1)
        # Inner digits come first, so each later one must step over all that those reach.
        for variable, stride in sorted(strides.items(), key=lambda pair: _magnitude(pair[1])):
            loop = self._loops[variable]
            if not is_small(span_of(loop), self._known) or (
                strides.keys() - {variable} and not self._nests(loop, stride, span)
            ):
                return
            digits.append(_Digit(variable, stride.expr(), rest.expr()))
            start, stop = map(self._known.poly, (loop.start, loop.stop))
            rest, span = rest.plus(stride.times(start)), span.plus(stride.times(stop.minus(start).shifted(-1)))
        if len(digits) > 1 or digits[0].stride.op is Op.CONST:
            self._digits[axis] = digits[::-1]
            axes = {axis}.union(*(self.axes_of.get(each, ()) for each in variables(offset)))
            self.axes_of.update(dict.fromkeys(strides, axes))

    def _nests(self, loop: Loop, stride: Poly, inner_span: Poly) -> bool:
        is_plain = loop.step > 0 and loop.start.op is Op.CONST and loop.stop.level <= LAUNCH_LEVEL
        return is_plain and abs(loop.start.integer) < _LARGEST_STEP and self._known.proves(stride.minus(inner_span))

    def own_axis(self, variable: Expr) -> int:
        """The one along which each value of a loop in `axes_of` has an index of its own."""
        return next(axis for axis, digits in self._digits.items() if any(each.variable is variable for each in digits))

    @property
    def is_exact(self) -> bool:
        """Whether `iteration` tells just which elements are stored, each by one iteration, from indices alone."""
        plain = all(index.level < DATA_LEVEL for index in self.indices)
        return plain and self._loops.keys() <= self.axes_of.keys()

    def iteration(self, point: Sequence[Expr], rule: Rule = refold) -> Iteration:
        """The one that would store there. Tests that need a variable which the element does not decide are left out.

        `rule` rebuilds the nodes of the update's own conditions.
        """
        values, tests = {variable: point[axis] for variable, axis in self._pure.items()}, []
        for axis, digits in self._digits.items():
            left = point[axis]
            for variable, stride, offset in digits:
                distance = sub(left, rewrite(offset, refold, dict(values)))
                if stride.op is Op.CONST and stride.integer < 0:
                    distance, stride = sub(0, distance), sub(0, stride)
                values[variable] = floordiv(distance, stride)
                left = sub(left, mul(stride, values[variable]))
            tests.append(eq(mod(distance, stride), 0))
        others = [n for n, index in enumerate(self.indices) if n not in self._digits and self._pure.get(index) != n]
        done = dict(values)
        tests += [
            eq(point[n], rewrite(self.indices[n], refold, done)) for n in others if self._decides(self.indices[n])
        ]
        tests += [rewrite(each, rule, done) for each in _conditions(self.stage.nest) if self._decides(each)]
        return Iteration(values, tests)

    def _decides(self, expr: Expr) -> bool:
        return all(each in self.axes_of for each in variables(expr) if each in self._loops)

    def reads(self) -> Iterator[tuple[Expr, Sequence[Level]]]:
        """Each read of the running array, with the levels around it."""
        nest = self.stage.nest
        last = [expr for each in self.stage.assignments for expr in (*each.indices, each.value)]
        for n, exprs in enumerate([*map(level_expressions, nest), last]):
            yield from (
                (node, [*self._pure_loops, *nest[:n]])
                for node in walk(exprs)
                if node.op is Op.REF and node.ref.version == RUNNING
            )

    def may_store(self, read: Expr, around: Sequence[Level]) -> bool:
        """Whether any iteration may store the element that is read."""
        return _may_hold(self.iteration(read.args).tests, around)

    def may_have_stored(self, read: Expr, around: Sequence[Level]) -> bool:
        """Whether an earlier iteration may have. It is for writers that are exact."""
        values, tests = self.iteration(read.args)
        for variable, loop in self._loops.items():
            pair = (values[variable], variable)
            if _may_hold([*tests, lt(*pair[:: 1 if loop.step > 0 else -1])], around):
                return True
            tests.append(eq(*pair))
        return False


def is_small(ends: Sequence[Expr], known: Knowledge) -> bool:
    """Whether they can be moved, or scaled a little, without wrapping."""
    return all(abs(limit) <= LARGEST_OFFSET for end in ends for limit in known.range(end))


def _strides(moving: Poly, unsolved: Container[Expr]) -> dict[Expr, Poly]:
    """Of each variable, if all are multiplied only by what is known at launch."""
    found: dict[Expr, Poly] = {}
    for (variable, *factors), coefficient in moving.terms:
        is_linear = variable in unsolved and all(each.level <= LAUNCH_LEVEL for each in factors)
        if not is_linear or abs(coefficient) >= _LARGEST_STEP:
            return {}
        found[variable] = found.get(variable, Poly()).plus(Poly.collect([(tuple(factors), coefficient)]))
    return found


def _magnitude(stride: Poly) -> tuple[int, int]:
    """Only a guess at their order, which is then proved."""
    return sum(len(atoms) * abs(factor) for atoms, factor in stride.terms), abs(stride.constant)


def _may_change(offset: Expr) -> bool:
    """Whether it may differ between iterations that agree on the variables that it shows."""
    return any(
        (node.op is Op.REF and node.ref.version == RUNNING) or (node.op is Op.VAR and node.symbol.role is Role.DATA)
        for node in walk([offset])
    )


def _conditions(levels: Sequence[Level]) -> Iterator[Expr]:
    for level in levels:
        if isinstance(level, Guard):
            yield level.condition
        elif isinstance(level, Loop):
            (low, high), variable = span_of(level), level.variable
            yield from (le(low, variable), lt(variable, high))
            yield eq(mod(sub(variable, level.start), abs(level.step)), 0)


def _with_ranges(levels: Sequence[Level]) -> Knowledge:
    known = Knowledge()
    for loop in (level for level in levels if isinstance(level, Loop)):
        known = within(known, loop.variable, *span_of(loop))
    return known


def _may_hold(tests: Sequence[Expr], around: Sequence[Level]) -> bool:
    """Whether all may hold inside those levels. Conditions on data are left out, since data may change."""
    parts = [part for each in (*_conditions(around), *tests) for part in conjuncts(each) if part.level < DATA_LEVEL]
    outside = _with_ranges(around)
    moduli = {each: lcm(*periods(parts, each)) for each in variables(*parts) if each.level > LAUNCH_LEVEL}
    moduli = {each: n for each, n in moduli.items() if n > 1} if prod(moduli.values()) <= _MOST_CASES else {}
    for remainders in product(*map(range, moduli.values())):
        known = outside.copy()
        known.congruences.update(zip(moduli, map(Congruence, moduli.values(), remainders), strict=True))
        if not assuming(known, parts).contradictory:
            return True
    return False
