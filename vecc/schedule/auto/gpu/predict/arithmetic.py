"""About how many instructions each operation becomes, and on which pipes."""

from __future__ import annotations

from collections.abc import Container, Mapping
from functools import cache
from math import prod
from typing import NamedTuple

from vecc.ir.expr import COMPARISONS, Expr, Op
from vecc.ir.types import BOOL
from vecc.schedule.auto.features.bodies import Body, Operation


class Price(NamedTuple):
    """Instructions of one thread."""

    floats: float = 0
    doubles: float = 0
    alu: float = 0
    imad: float = 0
    xu: float = 0


_FUNCTIONS = {"exp": 8, "exp2": 3, "rsqrt": 3, "log": 20, "log2": 22, "tanh": 14, "erf": 22, "pow": 60, "atan2": 40}
_FUNCTIONS |= {"sigmoid": 14, "cbrt": 12, "atan": 18}
_USUAL_FUNCTION = 25
_PACKED = frozenset((Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR, Op.MIN, Op.MAX))
"""Two lanes of 8 or 16 bits can share one of these."""
_ROUNDINGS = frozenset((Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC))


def body_price(body: Body, tile: Mapping[Expr, float], done: Container[object] = ()) -> Price:
    """Of the body's own arithmetic, in straight-line code that covers so many values of each variable.

    The operations in `done` cost nothing, since an earlier pass has kept their results.
    """
    total, in_lanes = [0.0] * len(Price._fields), prod(tile.values()) > 1
    for work in body.work:
        instances = work.instances(body.terms_in(tile))
        for operation, count in work.operations.items():
            for pipe, each in enumerate(() if operation in done else price_of(operation, in_lanes)):
                total[pipe] += each * count * instances
    # Each point of a window then takes about two more operations along each side.
    total[Price._fields.index("alu")] += (
        len(body.sides) * len(body.reductions) * prod(tile.get(v, 1) for v in body.free)
    )
    return Price(*total)


@cache
def price_of(operation: Operation, in_lanes: bool) -> Price:
    op, type, operand, detail = operation
    if op is Op.BITCAST:
        return Price()
    if op is Op.CAST:
        if type.is_float != operand.is_float and BOOL not in (type, operand):
            return Price(alu=1) if type.is_float and operand.bits <= 32 else Price(xu=1)
        return Price(alu=0.5 if type.is_float else 0.1)
    if detail == "position":
        return Price(alu=5)
    if op in (Op.SELECT, Op.TABLE) or op in COMPARISONS:
        return Price(alu=1)
    return _float_price(operation) if type.is_float else _integer_price(operation, in_lanes)


def _float_price(operation: Operation) -> Price:
    op, type, _, detail = operation
    if op in (Op.NEG, Op.ABS):
        return Price()
    if op in _ROUNDINGS:
        return Price(xu=1)
    if op is Op.DIV and detail and type.bits <= 32:
        return Price(floats=3, alu=1)  # Lanes share the reciprocal.
    if op is Op.MATH:
        steps = _FUNCTIONS.get(detail, _USUAL_FUNCTION)
    else:
        steps = {Op.DIV: 7, Op.SQRT: 6, Op.FLOORDIV: 30, Op.MOD: 30}.get(op, 1)
    if type.bits == 64:
        return Price(doubles=steps if steps == 1 else 2 * steps)
    return Price(alu=1) if op in (Op.MIN, Op.MAX) else Price(floats=steps, xu=steps > 1)


def _integer_price(operation: Operation, in_lanes: bool) -> Price:
    op, type, _, detail = operation
    words = 0.5 if in_lanes and type.bits <= 16 and op in _PACKED else 1.3 if type.bits == 64 else 1
    if op in (Op.FLOORDIV, Op.MOD):
        return Price(alu=1.5 * words, imad=words) if detail else Price(alu=10 * words, imad=6 * words, xu=3)
    if op is Op.POPCOUNT:
        return Price(xu=words)
    if op is Op.MUL:
        return Price(imad=words)
    # One instruction adds three numbers, and the multiplier takes some additions too.
    return Price(alu=0.35 * words, imad=0.25 * words) if op in (Op.ADD, Op.SUB) else Price(alu=words)
