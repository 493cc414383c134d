"""One warp in the interior of a large launch, with a typical value for everything that only a run would tell."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import cast

from msgspec import Struct

from vecc.ir.arithmetic import can_compute, compute_lanes, evaluate
from vecc.ir.build import conjuncts
from vecc.ir.expr import TRUE, Expr, Op, Role, variables, walk
from vecc.ir.plan import BLOCK_SHAPE, THREAD_INDEX

TYPICAL_SIZE = 1 << 14
_TYPICAL = {
    Role.SIZE: TYPICAL_SIZE,
    Role.PARAMETER: TYPICAL_SIZE,
    Role.DERIVED: TYPICAL_SIZE,
    Role.STRIDE: TYPICAL_SIZE,
    Role.ADDRESS: 1 << 40,
    Role.BLOCK: 1,
    Role.INDEX: 0,
}
"""Multiples of every boundary, so that what a launch is free to choose costs nothing by chance."""

Lanes = tuple[int, ...]
"""One value for each lane, or a single one for them all."""


class Request(Struct, frozen=True):
    """One instruction as one warp issues it."""

    width_bytes: int
    addresses: tuple[int | None, ...]
    """For each lane; None where it takes no part."""


class Warp:
    """Evaluates integer expressions for the first warp of a block.

    `THREAD_INDEX` and `BLOCK_SHAPE` follow from `block_shape`. Any other variable that `values` lacks is typical of its
    role: sizes, strides and parameters are large, addresses aligned, block indices 1 and loop indices 0. `Role.DATA` is
    unknown, and so is all that depends on it.
    """

    def __init__(self, block_shape: Sequence[int], lanes: int = 32, values: Mapping[Expr, int] | None = None) -> None:
        self.lanes = min(lanes, prod(block_shape))
        self._bound: dict[Expr, Lanes | None] = {variable: (value,) for variable, value in (values or {}).items()}
        self._known: dict[Expr, Lanes | None] = {}
        for axis, extent in enumerate(block_shape):
            self._bound[BLOCK_SHAPE[axis]] = (extent,)
            inner = prod(block_shape[:axis])
            self._bound[THREAD_INDEX[axis]] = tuple(lane // inner % extent for lane in range(self.lanes))

    def bind(self, variable: Expr, value: Lanes | None) -> None:
        if self._known.get(variable, value) != value:
            self._known.clear()
        self._bound[variable] = value

    def value(self, expr: Expr) -> Lanes | None:
        for node in walk([expr], self._known.__contains__) if expr not in self._known else ():
            self._known[node] = self._compute(node)
        return self._known[expr]

    def request(self, address: Expr, width_bytes: int, predicate: Expr = TRUE) -> Request | None:
        """None if the address is unknown. All lanes take part under a predicate that is unknown."""
        addresses = self.value(address)
        if addresses is None:
            return None
        active = self._spread(self.value(predicate) or (True,))
        addresses = self._spread(addresses)
        if all(active):
            return Request(width_bytes, addresses)
        return Request(width_bytes, tuple([at if on else None for at, on in zip(addresses, active, strict=True)]))

    def _spread(self, value: Lanes) -> Lanes:
        return value * self.lanes if len(value) == 1 else value

    def _compute(self, node: Expr) -> Lanes | None:
        if node in self._bound:
            return self._bound[node]
        if node.op is Op.CONST:
            return (cast(int, node.value),)  # A float is followed too, but reaches an address only through a cast.
        if node.op is Op.VAR:
            typical = _typical(node)
            return None if typical is None else (typical,)
        if node.op is Op.EXTRACT and node.args[0].op is Op.VECTOR:
            return self._known[node.args[0].args[node.lane]]
        operands = [known for arg in node.args if (known := self._known[arg]) is not None]
        if len(operands) < len(node.args):
            return None
        if any(len(operand) > 1 for operand in operands):
            operands = [*map(self._spread, operands)]
        if can_compute(node.op, node.type):
            return compute_lanes(node.op, node.type, operands)
        return _on_bits(node, operands)


def _on_bits(node: Expr, operands: Sequence[Lanes]) -> Lanes | None:
    op, type = node.op, node.type
    if op not in _ON_BITS or type.lanes > 1 or not all(each.type.is_int for each in (node, *node.args)):
        return None
    mask = (1 << type.bits) - 1
    unsigned = [[lane & mask for lane in operand] for operand in operands]
    return tuple(map(type.wrap, map(_ON_BITS[op], *unsigned)))


_ON_BITS: dict[Op, Callable[..., int]] = {
    Op.BITCAST: lambda a: a,
    Op.UDIV: lambda a, b: a // b if b else 0,
    Op.UREM: lambda a, b: a % b if b else 0,
    Op.POPCOUNT: int.bit_count,
}


def _typical(variable: Expr) -> int | None:
    value = _TYPICAL.get(variable.symbol.role)
    if value is None or not variable.type.is_int or variable.type.lanes > 1:
        return None
    return min(value, (variable.type.max + 1) // 4)


def typical_values(
    wanted: Iterable[Expr], conditions: Iterable[Expr], preferred: Mapping[Expr, int] | None = None
) -> dict[Expr, int]:
    """A typical value for each integer variable in `wanted`, moved as little as it takes to meet the conditions."""
    tests = [test for condition in conditions for test in conjuncts(condition)]
    values = {v: typical for v in variables(*wanted, *tests) if (typical := _typical(v)) is not None}
    values.update(preferred or {})
    tests_of: dict[Expr, list[Expr]] = {}
    for test in tests:
        involved = variables(test)
        if all(v in values for v in involved) and all(not n.args or can_compute(n.op, n.type) for n in walk([test])):
            for variable in involved:
                tests_of.setdefault(variable, []).append(test)
    # Sizes settle first, since strides are stated in terms of them: `a.stride(0) == W`.
    for variable in sorted(tests_of, key=lambda v: v.symbol.role is Role.STRIDE):
        values[variable] = _best_value(variable, tests_of[variable], values)
    return values


def _best_value(variable: Expr, tests: list[Expr], values: dict[Expr, int]) -> int:
    own = [test for test in tests if variable.symbol.role is Role.STRIDE or len(variables(test)) == 1]

    def failures(value: int) -> int:
        return evaluate(own, {**values, variable: value}).count(False)

    typical = values[variable]
    if not failures(typical):
        return typical
    named = list({v: None for v in evaluate(walk(own), values) if type(v) is int and v != typical})
    divisors = [node.args[1] for node in walk(own) if node.op is Op.MOD and node.type.is_int]
    moduli = [divisor.integer for divisor in divisors if divisor.op is Op.CONST]
    period = prod(set(moduli)) or 1
    # The last multiple of the moduli under a bound, then each remainder that the conditions name.
    bases = [bound - bound % period for limit in (typical, *named) for bound in (limit, limit - 1, limit + period)]
    candidates = [*named, *(base + rest for base in bases for rest in (0, *named)), *(bound + 1 for bound in named)]
    return min(dict.fromkeys(candidates), key=lambda value: (failures(value), abs(value - typical)))
