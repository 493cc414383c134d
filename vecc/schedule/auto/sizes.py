"""The sizes that a schedule is chosen for. They steer its speed alone: the code is right at every size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from math import ceil, log2, prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.arithmetic import Scalar, evaluate
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, Role, variables, walk
from vecc.ir.pipeline import Loop, Pipeline
from vecc.ir.stage import Array, iteration_count

_LARGE_ELEMENTS = 1 << 24
"""In the largest buffer, where no size is given: enough to fill any GPU."""
_USUAL_SCALAR = 4
_USUAL_TRIPS = 32
"""Of a loop whose bounds depend on data."""


def power_of_two_below(count: float) -> int:
    """The greatest that is at most `count`, or else 1."""
    return 1 << max(1, int(count)).bit_length() - 1


def power_of_two_above(count: float) -> int:
    """The least that is at least `count`."""
    return 1 << (max(1, ceil(count)) - 1).bit_length()


class TypicalSizes:
    def __init__(self, pipeline: Pipeline, given: Mapping[str, int]) -> None:
        self.values: dict[Expr, Scalar] = {}
        """Of every size and scalar."""
        for each in pipeline.parameters:
            if (value := given.get(each.name, each.default)) is not None:
                self.values[each.variable] = value
        # Buffers of a higher rank leave less room for each size, so they decide first.
        for buffer in sorted(pipeline.buffers, key=lambda buffer: -len(variables(*buffer.shape))):
            self._make_large(buffer.shape)
        for each in pipeline.parameters:
            self.values.setdefault(each.variable, _USUAL_SCALAR)
        self._funcs, self._counts = pipeline.funcs, dict[Loop, Expr]()

    @cached_property
    def _middles(self) -> dict[str, int]:
        """For the name of each variable that indexes a buffer by itself, the middle of that axis."""
        points = [(each.buffer, each.update.indices if each.update else each.indices) for each in self._funcs]
        values = (value for each in self._funcs for value in (each.update.values if each.update else each.values))
        points += [(node.call.func.buffer, node.args) for node in walk(values) if node.op is Op.CALL]
        axes = (pair for buffer, point in points if buffer for pair in zip(point, buffer.shape, strict=False))
        return {index.symbol.name: self.value(size) // 2 for index, size in axes if index.op is Op.VAR}

    def _make_large(self, shape: tuple[Expr, ...]) -> None:
        """The last two of its unknown sizes get twice as many doublings as the others."""
        missing = [each for each in variables(*shape) if each not in self.values and each.symbol.role is Role.SIZE]
        least = prod(max(1, self.value(each, dict.fromkeys(missing, 1))) for each in shape)
        shares = [1 + (n >= len(missing) - 2) for n in range(len(missing))]
        for size, share in zip(missing, shares, strict=True):
            self.values[size] = 1 << max(2, round(log2(_LARGE_ELEMENTS / least) * share / sum(shares)))

    def value(self, formula: Expr, at: Mapping[Expr, Scalar] | None = None) -> int:
        """Of an integer that reads no memory. Other variables have their values from `at`, or a small one.

        So do maths functions, which only a kernel can work out.
        """
        unknown = (node for node in walk([formula]) if node.op in (Op.VAR, Op.MATH))
        known = {**dict.fromkeys(unknown, _USUAL_SCALAR), **self.values, **(at or {})}
        return int(evaluate([formula], known)[0])

    def count(self, loop: Loop, at: Mapping[Expr, Scalar] | None = None) -> int:
        """How many iterations it has, which is taken to be at least one."""
        if loop not in self._counts:
            self._counts[loop] = simplify(iteration_count(loop), Knowledge())
        count = self._counts[loop]
        if count.level >= DATA_LEVEL:
            return _USUAL_TRIPS
        # As in a triangle, where a bound follows another variable.
        outer = (each for each in variables(count) if each.level > LAUNCH_LEVEL and each.symbol.name in self._middles)
        return max(1, self.value(count, {**{each: self._middles[each.symbol.name] for each in outer}, **(at or {})}))

    def iterations(self, loops: Iterable[Loop]) -> int:
        """Of those loops, one inside another."""
        return prod(map(self.count, loops))

    def shape(self, array: Array) -> tuple[int, ...]:
        """Empty if nothing bounds the array."""
        return tuple(max(1, self.value(size)) for _, size in array.region or ())
