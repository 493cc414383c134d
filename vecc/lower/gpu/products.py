"""Fuse a multiply into the addition that uses it, where that changes no bit.

The product of two `f16` has at most 22 digits and an exponent well within range, so it is an exact `f32`. An `fma` then
rounds just as the addition alone would. The same holds for bytes, 8-bit floats and short constants such as 0.375.
"""

from __future__ import annotations

from math import inf

from vecc.ir.expr import Expr, Op, make
from vecc.ir.stmt import Block
from vecc.ir.types import F16, F32
from vecc.lower.context import Context
from vecc.lower.equal_forms import with_equal_forms

_F32_DIGITS, _F16_DIGITS, _FP8_DIGITS = 24, 11, 4
_LARGEST_CONSTANT = 2.0**40
"""With its reciprocal as the least, no product with a narrow value overflows or becomes subnormal."""


def fuse_exact_products(block: Block, context: Context) -> Block:
    if context.options.fast_math:
        return block  # LLVM fuses them all.
    return context.map_straight_code(block, lambda part, known: with_equal_forms(part, _fused, known, {}))


def _fused(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
    if node.op is Op.ADD and node.type is F32:
        for other, term in (args, args[::-1]):
            if term.op is Op.MUL and sum(map(_digits, term.args)) <= _F32_DIGITS:
                return make(Op.FMA, F32, (*term.args, other))
    return None


def _digits(value: Expr) -> float:
    """The most significant bits that it can have, if its exponent is also modest."""
    if value.op is Op.CONST:
        if not 1 / _LARGEST_CONSTANT <= abs(value.value) <= _LARGEST_CONSTANT:
            return inf
        numerator = abs(float(value.value).as_integer_ratio()[0])
        return (numerator // (numerator & -numerator)).bit_length()
    if value.op is not Op.CAST:
        return inf
    type = value.args[0].type
    return _F16_DIGITS if type is F16 else _FP8_DIGITS if type.is_fp8 else inf if type.is_float else type.bits
