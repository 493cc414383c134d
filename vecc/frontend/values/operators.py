"""The operators. They take operands of mixed types, and become IR operations whose operands have one type."""

from __future__ import annotations

import operator

from vecc.frontend import limits
from vecc.frontend.values import literals
from vecc.frontend.values.model import Scalar, Typed, TypeOrigin, describe, is_float, reduce_choice
from vecc.frontend.values.promotion import (
    cast_expr,
    common_type,
    convert,
    index,
    is_bool,
    picked_from,
    unify,
    widened,
    with_type,
)
from vecc.ir.errors import Error
from vecc.ir.expr import FALSE, TRUE, Expr, Op, const, make
from vecc.ir.types import BOOL, F32, I64, U8, U64

_ARITHMETIC = {"+": Op.ADD, "-": Op.SUB, "*": Op.MUL, "/": Op.DIV, "//": Op.FLOORDIV, "%": Op.MOD}
_BITWISE = {"&": Op.AND, "|": Op.OR, "^": Op.XOR}
_SHIFTS = {"<<": Op.SHL, ">>": Op.SHR}
_COMPARISONS = {"<": Op.LT, "<=": Op.LE, "==": Op.EQ, "!=": Op.NE}
_MIRRORED = {">": "<", ">=": "<="}
_ON_LITERALS = {Op.LT: operator.lt, Op.LE: operator.le, Op.EQ: operator.eq, Op.NE: operator.ne}


def apply(op: Op, *args: Expr) -> Expr:
    """An operation whose result has its first operand's type."""
    return make(op, args[0].type, args)


def require_integers(name: str, *values: Scalar) -> None:
    for value in values:
        if is_float(value):
            help = "a power is written `**`" if name == "^" else "convert it with a cast, or with `bitcast`"
            raise Error(f"`{name}` needs integers, but found {describe(value)}", help=help)


def require_number(name: str, *values: Scalar) -> None:
    if all(map(is_bool, values)):
        help = "use `and`, `or` and `not`, or count with a cast such as `i32(...)`"
        raise Error(f"`{name}` cannot be applied to bools alone", help=help)


def binary(symbol: str, a: Scalar, b: Scalar) -> Scalar:
    if symbol not in _BITWISE:
        require_number(symbol, a, b)
    if symbol in _BITWISE or symbol in _SHIFTS:
        require_integers(symbol, a, b)
    if (folded := literals.fold(symbol, (a, b))) is not None:
        return folded
    if symbol in _SHIFTS:
        return _shift(_SHIFTS[symbol], a, b)
    if symbol == "**":
        return _power(a, b)
    args, origin = unify((a, b), floating=symbol == "/")
    return Typed(apply(_ARITHMETIC.get(symbol) or _BITWISE[symbol], *args), origin)


def unary(symbol: str, value: Scalar) -> Scalar:
    if symbol == "~":
        require_integers(symbol, value)
    else:
        require_number(symbol, value)
    if symbol == "+":
        return value
    if (folded := literals.fold("~" if symbol == "~" else "negate", (value,))) is not None:
        return folded
    typed = widened(with_type(value))
    return picked_from([value], Typed(apply(Op.NOT if symbol == "~" else Op.NEG, typed.expr), typed.origin))


def _shift(op: Op, value: Scalar, count: Scalar) -> Typed:
    if isinstance(value, Typed) and value.type is not BOOL:
        type = value.type
        origin = count.origin if isinstance(count, Typed) and value.origin is TypeOrigin.INDEX else value.origin
    else:
        type, origin = common_type((value, count))
    if isinstance(count, int):
        amount = const(count if 0 <= count < type.bits else type.bits, type)
    else:
        amount = count.expr if isinstance(count, Typed) and count.type is not BOOL else convert(count, I64)
    return Typed(apply(op, convert(value, type), amount), origin)


def _power(base: Scalar, exponent: Scalar) -> Typed:
    if isinstance(exponent, int) and exponent >= 0:
        (factor, one), origin = unify((base, 1))
        return Typed(_repeated_product(factor, exponent) if exponent else one, origin)
    if not is_float(base) and not is_float(exponent):
        raise Error(
            "`**` on integers needs a constant exponent of 0 or more",
            help="write `1 << n` for a power of two, or cast one side to a float",
        )
    args, origin = unify((base, exponent))
    return Typed(math_function("pow", args), origin)


def _repeated_product(factor: Expr, count: int) -> Expr:
    result = factor
    if not factor.type.is_float:
        limits.spend(count.bit_length())
        for bit in f"{count:b}"[1:]:
            result = apply(Op.MUL, result, result)
            result = apply(Op.MUL, result, factor) if bit == "1" else result
        return result
    # Squaring would round differently.
    if count > limits.MAX_FLOAT_EXPONENT:
        message = f"an integer exponent of a float can be at most {limits.MAX_FLOAT_EXPONENT:,}"
        raise Error(message, help=f"write it as a float, `{count}.0`")
    limits.spend(count)
    for _ in range(count - 1):
        result = apply(Op.MUL, result, factor)
    return result


def math_function(name: str, args: tuple[Expr, ...]) -> Expr:
    type = args[0].type
    working = F32 if type.is_narrow_float else type
    return cast_expr(make(Op.MATH, working, tuple([cast_expr(arg, working) for arg in args]), name), type)


def compare(symbol: str, a: Scalar, b: Scalar) -> Expr:
    if symbol in _MIRRORED:
        symbol, a, b = _MIRRORED[symbol], b, a
    op = _COMPARISONS[symbol]
    if isinstance(a, int | float) and isinstance(b, int | float):
        return const(_ON_LITERALS[op](a, b), BOOL)
    if is_float(a) or is_float(b):
        return make(op, BOOL, unify((a, b))[0])
    left, right = _holding(a, b), _holding(b, a)
    if U64 in (left.type, right.type) and (left.type.is_signed or right.type.is_signed):
        return _compare_across_signs(op, left, right)
    type, _ = common_type((left, right))
    if type is BOOL and op in (Op.LT, Op.LE):
        type = U8
    return make(op, BOOL, (convert(left, type), convert(right, type)))


def _holding(value: Scalar, other: Scalar) -> Typed:
    """An integer in the other side's type if that holds it, or else in one that does."""
    if isinstance(value, Typed):
        return value
    low = reduce_choice(value, lambda number: number, lambda _, options: min(options))
    high = reduce_choice(value, lambda number: number, lambda _, options: max(options))
    preferred = other.type if isinstance(other, Typed) and other.type is not BOOL else I64
    type = next((type for type in (preferred, I64, U64) if type.min <= low and high <= type.max), I64)
    return Typed(convert(value, type))


def _compare_across_signs(op: Op, a: Typed, b: Typed) -> Expr:
    """Compares a u64 with a signed integer, although no type holds both.

    The u64 is saturated to i64, just as it is when used as an index, so that `i < N` can prove `a[i]` in bounds. Where
    saturating could change the answer, a second test corrects it.
    """
    saturated = make(op, BOOL, (index(a), index(b)))
    unsigned_first = a.type is U64
    if op is (Op.LT if unsigned_first else Op.LE):
        return saturated
    is_exact = make(Op.LE, BOOL, ((a if unsigned_first else b).expr, const(I64.max, U64)))
    if op in (Op.LE, Op.EQ):
        return apply(Op.AND, saturated, is_exact)
    return apply(Op.OR, saturated, apply(Op.NOT, is_exact))


def logical_and(a: Expr, b: Expr) -> Expr:
    return b if a is TRUE else a if a is FALSE else make(Op.SELECT, BOOL, (a, b, FALSE))


def logical_or(a: Expr, b: Expr) -> Expr:
    return b if a is FALSE else a if a is TRUE else make(Op.SELECT, BOOL, (a, TRUE, b))


def logical_not(a: Expr) -> Expr:
    return const(not a.value, BOOL) if a.op is Op.CONST else apply(Op.NOT, a)
