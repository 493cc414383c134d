"""Forms of an operation that give the same bits from fewer vector instructions."""

from __future__ import annotations

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.build import add, binary, cast, eq, lt, maximum, minimum, mul, select, sub
from vecc.ir.expr import Expr, Op, const, make
from vecc.ir.types import F32, F64, I32, U32, Type

_EXTREMES = (Op.MIN, Op.MAX)
_ROUNDED_FROM_F32 = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, *_EXTREMES)
_SPARE_BITS = 5
"""That a dividend leaves of the mantissa, so that a half is more than a division's error under fast math."""


def cheaper_form(node: Expr, element: Type, known: Knowledge, fast_math: bool) -> Expr | None:
    """For one lane whose value is wanted as an `element`; None if it has no better form."""
    if node.op in (Op.FLOORDIV, Op.MOD) and node.type.is_int and node.args[1].op is not Op.CONST:
        return _divided_as_floats(node, known, fast_math)
    source = node.args[0]
    if node.op is Op.CAST and node.type is F32 and source.op in _EXTREMES and source.type.is_narrow_float:
        return _unrounded(source)
    if node.op not in _EXTREMES:
        return None
    if node.type.is_int:
        return _saturating(node, element, known)
    if node.type.is_narrow_float:
        # Rounding keeps the order, so it can wait until after the choice.
        return cast(binary(node.op, *map(_unrounded, node.args)), node.type)
    return None


def _divided_as_floats(node: Expr, known: Knowledge, fast_math: bool) -> Expr | None:
    """No vector unit divides integers. The floor of a float quotient is exact if the dividend fits its mantissa.

    With fast math the quotient may be a few ulp off, and 41 / 41 just below 1. So the dividend moves by a half, which
    keeps each quotient clear of the whole numbers.
    """
    a, b = node.args
    ends = [end for arg in node.args for end in known.range(arg)]
    if not (word := next((each for each in (I32, U32) if each.min <= min(ends) and max(ends) <= each.max), None)):
        return None
    largest = max(map(abs, known.range(a)))
    type = F32 if largest < 2 ** (F32.format.mantissa_bits - _SPARE_BITS * fast_math) else F64
    dividend, divisor = (cast(cast(arg, word), type) for arg in node.args)
    if fast_math:
        dividend = add(dividend, select(lt(b, 0), const(-0.5, type), const(0.5, type)))
    ratio = binary(Op.DIV, dividend, divisor)
    quotient = cast(cast(make(Op.FLOOR, type, (ratio,)), word), node.type)
    if largest > word.max:
        quotient = select(eq(b, -1), make(Op.NEG, node.type, (a,)), quotient)  # The cast would saturate.
    return select(eq(b, 0), 0, quotient if node.op is Op.FLOORDIV else sub(a, mul(quotient, b)))


def _unrounded(half: Expr) -> Expr:
    """A 16-bit float as the `f32` that it was rounded from."""
    if half.op in _ROUNDED_FROM_F32:
        return binary(half.op, *(cast(arg, F32) for arg in half.args))
    return half.args[0] if half.op is Op.CAST and half.args[0].type is F32 else cast(half, F32)


def _saturating(node: Expr, element: Type, known: Knowledge) -> Expr | None:
    """`min(a + b, 255)` as `min(a, ~b) + b`, and `max(a - b, 0)` as `max(a, b) - b`.

    These never leave the range of the unsigned element, and LLVM turns each into one saturating instruction.
    """
    inner, limit = sorted(node.args, key=lambda arg: arg.op is Op.CONST)
    wanted = (Op.ADD, element.max) if node.op is Op.MIN else (Op.SUB, 0)
    if limit.op is not Op.CONST or (inner.op, limit.integer) != wanted:
        return None
    is_exact = inner.type.bits > element.bits and (node.op is Op.MIN or inner.type.is_signed)
    if not is_exact or any(low < 0 or high > element.max for low, high in map(known.range, inner.args)):
        return None
    a, b = (cast(arg, element) for arg in inner.args)
    return add(minimum(a, make(Op.NOT, element, (b,))), b) if node.op is Op.MIN else sub(maximum(a, b), b)
