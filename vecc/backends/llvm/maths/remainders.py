"""C's `fmod` and the division of 64-bit integers as vector arithmetic, where that is exact."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from vecc.backends.llvm.builder import Value, select
from vecc.backends.llvm.maths.steps import except_where
from vecc.ir.types import F32, F64

_LARGEST_PLAIN_QUOTIENT = 2.0**28
"""Its product with an `f32` is exact in `f64`."""
_SHIFT = 1.5 * 2**F64.format.mantissa_bits
"""In its sum with a whole number below `_SMALL` in size, the low bits are that number."""
_SMALL = 2 ** (F64.format.mantissa_bits - 1)


def remainder(a: Value, b: Value, from_library: Callable[[Value, Value], Value], has_fma: bool) -> Value:
    element = a.type.element
    if element is not F32 and not (has_fma and element is F64):
        return from_library(a, b)
    size, divisor = (abs(each) if has_fma else abs(each).to(F64) for each in (a, b))
    quotient = (size / divisor).apply("trunc")
    rest = (-quotient).apply("fma", divisor, size) if has_fma else size - quotient * divisor
    # The division may have rounded up to a whole number.
    rest = select(rest < 0, rest + divisor, rest).to(element).apply("copysign", a)
    is_usual = (quotient < (2.0**element.format.mantissa_bits if has_fma else _LARGEST_PLAIN_QUOTIENT)) & (
        divisor < inf
    )
    return except_where(~is_usual, [rest], lambda: [from_library(a, b)])[0]


def divided_as_floats(a: Value, b: Value, wants_remainder: bool, one_by_one: Callable[[], Value]) -> Value:
    """Indices have 64 bits, but are nearly always small. The floor of their quotient is then exact."""
    shift = a.code.constant(_SHIFT, F64.vector(a.type.lanes))
    shift_bits = shift.bitcast(a.type)
    dividend, divisor = ((each + shift_bits).bitcast(shift.type) - shift for each in (a, b))
    quotient = ((dividend / divisor).apply("floor") + shift).bitcast(a.type) - shift_bits
    size = a ^ a >> 63 if a.type.is_signed else a
    is_usual = (size | b - 1).bits() < _SMALL // 2
    return except_where(~is_usual, [a - quotient * b if wants_remainder else quotient], lambda: [one_by_one()])[0]
