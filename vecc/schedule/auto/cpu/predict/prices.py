"""About how many vector instructions each operation becomes, for each register of its lanes."""

from __future__ import annotations

from functools import cache

from vecc.ir.expr import Op
from vecc.ir.types import BF16, BOOL, F64
from vecc.schedule.auto.features.bodies import Operation

_FUNCTIONS = {"exp": 16, "exp2": 15, "log": 30, "log2": 30, "tanh": 30, "erf": 40, "pow": 120, "rsqrt": 22}
_FUNCTIONS |= {"sigmoid": 28, "cbrt": 30, "hypot": 30, "asin": 30, "acos": 30, "atan": 28}
_USUAL_FUNCTION = 45
_IN_F64 = 1.4
"""Its series are longer."""
_ON_FLOATS = {Op.DIV: 9, Op.SQRT: 14, Op.FLOORDIV: 2000, Op.MOD: 1000, Op.NEG: 0.5}


@cache
def price_of(operation: Operation) -> float:
    """A division counts for as many instructions as could run meanwhile."""
    op, type, operand, detail = operation
    if op is Op.BITCAST:
        return 0
    if op is Op.CAST:
        return _conversion(operation)
    if detail == "position":
        return 6
    if op is Op.MATH:
        return _FUNCTIONS.get(detail, _USUAL_FUNCTION) * (_IN_F64 if type is F64 else 1)
    if operand.is_float:
        rounding = 8 * (type is BF16 and op not in (Op.MIN, Op.MAX)) + 2 * type.is_narrow_float
        return rounding + (4 if op in (Op.MIN, Op.MAX) and not detail else _ON_FLOATS.get(op, 1))
    if op in (Op.FLOORDIV, Op.MOD):
        return 3 if detail == "constant" else 16
    return 1.5 if op is Op.MUL else 1


def _conversion(operation: Operation) -> float:
    _, type, operand, _ = operation
    if type.is_fp8 or operand.is_fp8:
        return 14 * type.is_fp8 + 5 * operand.is_fp8
    if type is BF16:
        return 7
    if type.is_float or BOOL in (type, operand):
        return 2 if operand.bytes < 4 else 1
    return 4 if operand.is_float else 0.7 * (type.bytes != operand.bytes)
