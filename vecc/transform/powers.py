"""Small constant powers of floats, such as `x ** 0.5` and `x ** -2`, from roots, products and quotients."""

from __future__ import annotations

from math import inf

from vecc.ir.build import binary, eq, select
from vecc.ir.expr import Expr, Op, const, make

_LARGEST_EXPONENT = 3
"""Each step rounds once, and this many stay well within the bound of `pow`."""


def small_power(base: Expr, exponent: Expr) -> Expr | None:
    """With what `pow` gives at zeros, infinities and NaN. No step overflows or underflows unless the result does."""
    if exponent.op is not Op.CONST or not 0 < abs(exponent.value) <= _LARGEST_EXPONENT or exponent.value % 0.5:
        return None
    type, step = base.type, Op.MUL if exponent.value > 0 else Op.DIV
    factors = [base] * int(abs(exponent.value))
    if exponent.value % 1:
        size = make(Op.ABS, type, (base,))
        root = select(eq(size, const(inf, type)), size, make(Op.ABS, type, (make(Op.SQRT, type, (base,)),)))
        factors = [root, *[size] * len(factors)]
    result = factors.pop(0) if step is Op.MUL else const(1, type)
    for factor in factors:
        result = binary(step, result, factor)
    return result
