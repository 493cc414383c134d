"""What several maths functions are made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from vecc.backends.llvm.builder import Value, select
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


def except_where(is_rare: Value, usual: Sequence[Value], rare: Callable[[], Sequence[Value]]) -> list[Value]:
    """`usual`, but in those lanes what `rare` gives, whose code runs only if there is such a lane."""
    code = is_rare.code
    before = code.block
    with code.when(is_rare.any(), is_rare=True):
        mixed, end = [select(is_rare, *pair) for pair in zip(rare(), usual, strict=True)], code.block
    return [code.phi((plain, before), (each, end)) for plain, each in zip(usual, mixed, strict=True)]
