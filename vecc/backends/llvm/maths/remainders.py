"""C's `fmod` as vector arithmetic, where the quotient is small enough for that to be exact."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from vecc.backends.llvm.builder import Value, select
from vecc.backends.llvm.maths.steps import except_where
from vecc.ir.types import F32, F64

_LARGEST_PLAIN_QUOTIENT = 2.0**28
"""Its product with an `f32` is exact in `f64`."""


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
