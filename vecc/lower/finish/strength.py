"""Shifts and multiplies in place of integer divisions, where ranges allow.

`x // 8` becomes `x >> 3`, and `x // 3` of a byte becomes `x * 21846 >> 16`. On a GPU, a division by a size
becomes a multiply by a reciprocal that the launcher works out. Any other division of values that cannot be
negative becomes an unsigned one, which needs no correction to round down.
"""

from __future__ import annotations

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.arithmetic import is_formula
from vecc.ir.build import add, binary, cast, ceildiv, eq, floordiv, le, maximum, minimum, mod, mul, select, sub
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, ZERO, Expr, Op, make
from vecc.ir.stmt import Block
from vecc.ir.types import I32, I64, U32, U64
from vecc.lower.context import Context
from vecc.lower.equal_forms import with_equal_forms

_DIVISIONS = frozenset((Op.FLOORDIV, Op.MOD))


def reduce_strength(block: Block, context: Context) -> Block:
    def change(block: Block, known: Knowledge) -> Block:
        def cheaper(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
            if node.op not in _DIVISIONS or not node.type.is_int:
                return None
            has_slow_division = not context.target.has_vector_registers
            quick = has_slow_division and (_by_reciprocal(node, args, known) or _from_first_lane(node, known))
            return quick or _division(node, args, known)

        return with_equal_forms(block, cheaper, known, {})

    return context.map_straight_code(block, change)


def _by_reciprocal(node: Expr, args: tuple[Expr, ...], known: Knowledge) -> Expr | None:
    """For a divisor that the launcher knows, and so can invert. A GPU's own division takes twenty instructions."""
    (low, high), (least, greatest) = known.range(node.args[0]), known.range(node.args[1])
    if args[1].level != LAUNCH_LEVEL or not is_formula(args[1]) or not 0 <= least < greatest:
        return None
    if max(high, 0) - min(low, 0) + greatest > U32.max:
        return None
    divisor = maximum(cast(args[1], I64), 1)
    # Whole multiples of the divisor bring the dividend up to 0 or more, and leave its remainder as it was.
    turns = ceildiv(-low, divisor) if low < 0 else ZERO
    dividend, word = add(cast(args[0], U32), cast(mul(turns, divisor), U32)), cast(divisor, U32)
    # The reciprocal is short by at most 2^-32, so this quotient is short by at most one.
    quotient = cast(binary(Op.SHR, mul(cast(dividend, I64), floordiv(U32.max, divisor)), 32), U32)
    rest = sub(dividend, mul(quotient, word))
    if node.op is Op.MOD:
        return cast(minimum(rest, sub(rest, word)), node.type)  # If it is already below, the difference wraps.
    exact = sub(cast(add(quotient, cast(le(word, rest), U32)), I64), turns)
    return cast(exact if least else select(eq(args[1], 0), 0, exact), node.type)


def _from_first_lane(node: Expr, known: Knowledge) -> Expr | None:
    """The lanes of `x * W // N` need 64 bits. They share one such division, and the launcher divides their steps."""
    dividend, divisor = known.poly(node.args[0]), node.args[1]
    if node.type is not I64 or node.level >= DATA_LEVEL or divisor.level != LAUNCH_LEVEL or known.range(divisor)[0] < 1:
        return None
    first, step = dividend.partition(lambda atoms, _: atoms[0].level > LAUNCH_LEVEL)
    if not step.terms or not all(known.fits(part) and known.poly_range(part)[0] >= 0 for part in (first, step)):
        return None
    if not known.fits(dividend) or known.range(divisor)[1] > I32.max:
        return None
    shared = make(Op.UDIV, U64, (cast(first.expr(), U64), cast(divisor, U64)))
    own, word = cast(mod(step.expr(), divisor), U32), cast(divisor, U32)
    rest = add(sub(cast(first.expr(), U32), mul(cast(shared, U32), word)), own)
    if node.op is Op.MOD:
        return cast(minimum(rest, sub(rest, word)), I64)
    return add(add(cast(shared, I64), floordiv(step.expr(), divisor)), cast(le(word, rest), I64))


def _division(node: Expr, args: tuple[Expr, ...], known: Knowledge) -> Expr | None:
    (low, high), (least_divisor, divisor), type = known.range(node.args[0]), known.range(node.args[1]), node.type
    if least_divisor == divisor > 0 and divisor.bit_count() == 1:
        is_quotient = node.op is Op.FLOORDIV
        return (
            binary(Op.SHR, args[0], divisor.bit_length() - 1) if is_quotient else binary(Op.AND, args[0], divisor - 1)
        )
    if low < 0 or least_divisor <= 0:
        return None
    # A shift by whole bytes is free where the result is packed.
    for shift in (16, 24, 8, *range(31, 0, -1)) if least_divisor == divisor else ():
        factor = -(-(1 << shift) // divisor)
        # The product must fit a word, and the error from rounding the factor up must never reach the next quotient.
        if high * factor < 2**32 and high * (factor * divisor - (1 << shift)) < 1 << shift:
            quotient = cast(binary(Op.SHR, mul(cast(args[0], U32), factor), shift), type)
            return quotient if node.op is Op.FLOORDIV else sub(args[0], mul(quotient, divisor))
    unsigned = U32 if max(high, divisor) < 2**32 else U64
    operation = Op.UDIV if node.op is Op.FLOORDIV else Op.UREM
    return cast(make(operation, unsigned, (cast(args[0], unsigned), cast(args[1], unsigned))), type)
