"""What several maths functions are made of."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.backends.llvm.builder import Value
from vecc.ir.types import I32


def polynomial(x: Value, coefficients: Sequence[Value | float]) -> Value:
    """From the constant term up."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.apply("fmuladd", x, coefficient)
    return result


def nearest(x: Value) -> tuple[Value, Value]:
    """A small `x` rounded, as a float and as an i32. Adding a large enough number leaves it in the low bits."""
    shift = x.like(1.5 * 2**x.type.format.mantissa_bits)
    shifted = x + shift
    return shifted - shift, (shifted.bits() - shift.bits()).to(I32)
