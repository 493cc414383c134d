"""The values of a kernel's conditions in a few threads from all over one block."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from vecc.explain.foreign.ptx.block import WARP_THREADS
from vecc.explain.foreign.ptx.sampling import computed
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.signature import LANE
from vecc.ir.expr import Expr, Op, Role, walk

Column = tuple[int | None, ...]
"""A value for each thread, or one for all. None is a value that only a run would tell."""

_MOST_WARPS = 8
_SIZE, _GRID = 1 << 13, 4
"""Every index of the second block is then in bounds, and a grid-stride loop goes round a few times."""
_DEEPEST_LIKENESS = 8


class Probe:
    """Two threads of each of some warps, the first lane and another, on one turn of every loop."""

    def __init__(self, evaluator: Evaluator, shape: Sequence[int], turn: int) -> None:
        self._evaluator, special, count = evaluator, evaluator.signature.special, prod(shape)
        warps = -(-count // WARP_THREADS)
        firsts = range(0, count, WARP_THREADS * -(-warps // _MOST_WARPS))
        numbers = [min(first + lane, count - 1) for n, first in enumerate(firsts) for lane in (0, 5 + 3 * n)]
        self.threads, self._turn = len(numbers), turn
        self._values: dict[Expr, Column] = {LANE: tuple(each % WARP_THREADS for each in numbers)}
        for axis, letter in enumerate("xyz"):
            inner = prod(shape[:axis])
            self._values[special[f"%tid.{letter}"]] = tuple(each // inner % shape[axis] for each in numbers)
            for register, value in (("%ntid", shape[axis]), ("%ctaid", 1), ("%nctaid", _GRID)):
                self._values[special[f"{register}.{letter}"]] = (value,)

    def value(self, expr: Expr, depth: int = 0) -> Column:
        values = self._values
        for node in walk([expr], values.__contains__):
            values[node] = self._variable(node, depth) if node.op is Op.VAR else self._operation(node)
        return values[expr]

    def spread(self, column: Column) -> Column:
        return column * self.threads if len(column) == 1 else column

    def _variable(self, variable: Expr, depth: int) -> Column:
        if variable in self._evaluator.turns:
            return (self._turn,)
        if unknown := self._evaluator.unknowns.get(variable):
            is_followed = unknown.cause == "changing" and depth < _DEEPEST_LIKENESS
            return self.value(unknown.like.expr(), depth + 1) if is_followed and unknown.like else (None,)
        if variable.symbol.role is Role.PARAMETER:
            low, high = self._evaluator.known.range(variable)
            return (max(low, min(_SIZE, high)),)
        return (1 << 40 if variable.symbol.role is Role.ADDRESS else None,)

    def _operation(self, node: Expr) -> Column:
        operands = [self._values[arg] for arg in node.args]
        if node.op is Op.CAST and node.type.bits >= 32 and all(each is None or each >= 0 for each in operands[0]):
            return operands[0]  # A product of made-up sizes may overflow where the real ones would not.
        if all(len(each) == 1 for each in operands):
            return (computed(node, [each[0] for each in operands]),)
        return tuple(computed(node, list(own)) for own in zip(*map(self.spread, operands), strict=True))
