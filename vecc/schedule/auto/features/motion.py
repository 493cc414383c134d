"""How an index moves with each variable, found by working it out at a few points in the middle of the loops.

So `x // 2`, `x >> 1`, a clamp or a mirror of those, and `i32(f32(x) * 0.5)` all move half an element a step.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from vecc.ir.arithmetic import Scalar, can_compute, compute, convert
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, READS, Expr, Op, walk
from vecc.ir.pipeline import Loop
from vecc.schedule.auto.sizes import TypicalSizes

_FAR = 960
"""Steps between two points that give a slow index's rate. The usual divisors divide it."""
_ROUND = 16
_OPAQUE = frozenset((*READS, Op.LOOKUP))


class Motion(NamedTuple):
    value: int
    """In the middle of the loops."""
    slopes: tuple[tuple[Expr, float], ...]
    """How far it moves in one step of each variable that moves it steadily."""
    scattered_by: frozenset[Expr]
    """The variables that move it through what they load, and so to anywhere."""
    is_plain: bool
    """Neighbouring lanes have it at constant distances, so it costs them nothing."""
    uneven_along: frozenset[Expr] = frozenset()
    """The variables whose neighbouring values do not. In `x + shift[y]` that is only `y`."""


def moved_by(motions: Iterable[Motion]) -> set[Expr]:
    """The variables that move any of them, steadily or not."""
    return {variable for motion in motions for variable in (*dict(motion.slopes), *motion.scattered_by)}


class Probe:
    def __init__(self, sizes: TypicalSizes) -> None:
        self._sizes = sizes
        self.extents: dict[Expr, int] = {}
        """Of each loop, by its variable."""
        self._middle: dict[Expr, Scalar] = dict(sizes.values)
        self._steps: dict[Expr, int] = {}
        self._motions: dict[Expr, Motion] = {}

    def enter(self, loop: Loop) -> None:
        """Outer loops come first."""
        count = self.extents[loop.variable] = self._sizes.count(loop, self._middle)
        start = 0 if loop.start.level >= DATA_LEVEL else self._sizes.value(loop.start, self._middle)
        self._middle[loop.variable] = start + loop.step * (count // 2 // _ROUND * _ROUND)
        self._steps[loop.variable] = loop.step

    def motion(self, index: Expr) -> Motion:
        if index not in self._motions:
            self._motions[index] = self._measure(index)
        return self._motions[index]

    def _measure(self, index: Expr) -> Motion:
        if index in self._steps:
            return Motion(self._middle[index], ((index, abs(self._steps[index])),), frozenset(), True)
        nodes = walk([index], lambda node: node.op in _OPAQUE)
        here = self._value(index, nodes, {})
        # A table of offsets, as in `x + SHIFT[k]`, only jogs an index that something else moves.
        moving = [each for each in walk([index], lambda node: node.op in (*_OPAQUE, Op.TABLE)) if each in self._steps]
        moving = moving or [each for each in nodes if each in self._steps]
        found = [(each, self._slope(index, nodes, each, here)) for each in moving]
        slopes = tuple(sorted(((each, slope) for each, slope in found if slope), key=lambda pair: pair[0].order))
        loads = [node for node in walk([index]) if node.op in _OPAQUE]
        scattered = {node for node in walk(loads) if node in self._steps} if not slopes else set()
        is_plain = not loads and not any(map(_starts_uneven, nodes))
        uneven = () if is_plain else walk([*loads, *(each for each in nodes if _starts_uneven(each))])
        return Motion(here, slopes, frozenset(scattered), is_plain, frozenset(filter(self._steps.__contains__, uneven)))

    def _slope(self, index: Expr, nodes: list[Expr], variable: Expr, here: int) -> float:
        def after(steps: int) -> int:
            return self._value(index, nodes, {variable: self._middle[variable] + steps * self._steps[variable]})

        extent, one = self.extents[variable], after(1)
        first, second = one - here, after(2) - one if extent > 2 else one - here
        if first == second != 0:
            return abs(first)
        if first * second < 0:
            return min(abs(first), abs(second))  # It goes round, as `x % 2` does.
        far = max(1, min(_FAR, (extent - 1) // 2 if extent >= 2 * _ROUND else extent - 1))
        return abs(after(far) - here) / far

    def _value(self, index: Expr, nodes: list[Expr], moved: Mapping[Expr, int]) -> int:
        """Whatever is loaded counts as 1."""
        values: dict[Expr, Scalar] = {}
        for node in nodes:
            operands = [values.get(arg, 1) for arg in node.args]
            if node.op is Op.VAR:
                values[node] = moved.get(node, self._middle.get(node, 1))
            elif node.op is Op.TABLE:
                values[node] = operands[1 + operands[0] % (len(operands) - 1)]
            elif node.op is Op.CONST:
                values[node] = node.value
            elif can_compute(node.op, node.type):
                values[node] = compute(node.op, node.type, operands)
            else:
                values[node] = convert(operands[0], node.type)
        return int(values.get(index, 1))


def _starts_uneven(node: Expr) -> bool:
    if node.level <= LAUNCH_LEVEL:
        return False
    divides_late = node.op is Op.FLOORDIV and node.args[1].op is not Op.CONST
    return node.type.is_float or divides_late or (node.op is Op.VAR and node.level >= DATA_LEVEL)
