"""Arithmetic on literals alone, which is Python's."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from vecc.frontend import limits
from vecc.frontend.values.model import LiteralChoice, Number, Scalar, Typed, Untyped, reduce_choice
from vecc.ir.arithmetic import compute, sigmoid
from vecc.ir.errors import Error
from vecc.ir.expr import Op
from vecc.ir.types import F64


def checked(value: Number) -> Number:
    if isinstance(value, int):
        _check_bits(value.bit_length())
    return value


def _check_bits(bits: int) -> None:
    if bits > limits.MAX_LITERAL_BITS:
        raise Error(f"this number has more than {limits.MAX_LITERAL_BITS:,} bits")


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, float) or isinstance(exponent, float) or exponent < 0:
        return math.pow(base, exponent)
    _check_bits((abs(base).bit_length() - 1) * exponent)
    return int(base**exponent)


def _shift_left(value: int, count: int) -> int:
    _check_bits(count if value else 0)
    return value << count


def _extreme(op: Op, pick: Callable[[int, int], int]) -> Callable[[Number, Number], Number]:
    def apply(a: Number, b: Number) -> Number:
        return pick(a, b) if isinstance(a, int) and isinstance(b, int) else compute(op, F64, [float(a), float(b)])

    return apply


def _to_whole(method: Callable[[Number], int]) -> Callable[[Number], Number]:
    return lambda value: method(value) if math.isfinite(value) else value


def _popcount(value: int) -> int:
    if value < 0:
        raise Error("`popcount` of a negative number depends on its type", help=f"write `popcount(i32({value}))`")
    return value.bit_count()


def _fma(a: Number, b: Number, c: Number) -> float:
    if not all(map(math.isfinite, (a, b, c))):
        return a * b + c
    (p, q), (r, s), (t, u) = a.as_integer_ratio(), b.as_integer_ratio(), c.as_integer_ratio()
    return (p * r * u + t * q * s) / (q * s * u)


def _cbrt(value: Number) -> float:
    """One of Newton's steps after the C library's root, which may give 3.0000000000000004 for 27."""
    root = math.cbrt(value)
    return root - (root - value / root / root) / 3 if root and math.isfinite(root) else root


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
    "<<": _shift_left,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "~": operator.invert,
    "negate": operator.neg,
    "abs": abs,
    "absd": lambda a, b: abs(a - b),
    "min": _extreme(Op.MIN, min),
    "max": _extreme(Op.MAX, max),
    "popcount": _popcount,
    "fma": _fma,
    "floor": _to_whole(math.floor),
    "ceil": _to_whole(math.ceil),
    "round": _to_whole(round),
    "trunc": _to_whole(math.trunc),
    "rsqrt": lambda value: 1 / math.sqrt(value),
    **{name: getattr(math, name) for name in ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log1p")},
    **{name: getattr(math, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "tanh", "erf")},
    "cbrt": _cbrt,
    "hypot": math.hypot,
    "sigmoid": sigmoid,
    "sign": lambda value: type(value)((value > 0) - (value < 0)) if value == value else value,
    "lerp": lambda a, b, t: _fma(t, b - a, a) if abs(t) < 0.5 else _fma(t - 1, b - a, b),
}


def fold(name: str, operands: Sequence[Scalar]) -> Untyped | None:
    """The untyped result of an operator or built-in, if it has one: `2 * [0.5, 1.5][k]` is `[1.0, 3.0][k]`."""
    numbers = [operand for operand in operands if isinstance(operand, int | float)]
    if len(numbers) == len(operands):
        return _apply(name, numbers)
    choice = next(operand for operand in operands if isinstance(operand, LiteralChoice | Typed))
    if len(numbers) < len(operands) - 1 or isinstance(choice, Typed):
        return None
    position = operands.index(choice)

    def leaf(number: Number) -> Number:
        return _apply(name, [*numbers[:position], number, *numbers[position:]])

    def branch(old: LiteralChoice, options: list[Untyped]) -> Untyped:
        if old.numbers:
            return LiteralChoice.among(old.numbers.changed((name, position, repr(numbers)), leaf), old.selector)
        return LiteralChoice.of(old.op, old.selector, options, old.span)

    try:
        return reduce_choice(choice, leaf, branch)
    except Error:
        return None  # The option that fails, as by dividing by 0, may never be picked. Leave it to run time.


def _apply(name: str, numbers: list[Number]) -> Number:
    try:
        return checked(_OPERATIONS[name](*numbers))
    except ZeroDivisionError:
        raise Error("this constant divides by zero") from None
    except OverflowError:
        raise Error("this constant is too large for a float") from None
    except ValueError:
        raise Error(f"`{name}` is not defined for {' and '.join(map(str, numbers))}") from None
