"""Roots, in f32 and f64."""

from __future__ import annotations

import math

from vecc.backends.llvm.builder import Value, select
from vecc.backends.llvm.maths.steps import polynomial
from vecc.ir.types import F32, F64, I32

_INVERSE_CUBE_ROOT_WORDS = {F32: 0x54A2_3300, F64: 0x553E_F0FF}
"""This, less a third of the high word of `x`, is the high word of a float within 3.5% of `x ** (-1 / 3)`."""


def rsqrt(x: Value) -> Value:
    return x.like(1) / x.apply("sqrt")


def hypot(a: Value, b: Value) -> Value:
    """Large and small operands are scaled by a power of two, so that their squares neither overflow nor vanish."""
    limit = 2.0 ** (a.type.format.greatest_exponent * 2 // 5)
    size = abs(a) + abs(b)
    is_large, is_small = size > limit, size < 1 / limit

    def scale(for_large: float) -> Value:
        return select(is_large, for_large, select(is_small, 1 / for_large, a.like(1)))

    towards_one = scale(limit**-2)
    p, q = a * towards_one, b * towards_one
    length = p.apply("fmuladd", p, q * q).apply("sqrt") * scale(limit**2)
    return select(abs(a).equals(math.inf) | abs(b).equals(math.inf), math.inf, length)  # even beside a NaN


def cbrt(x: Value) -> Value:
    """Refines a guess of the inverse root, which takes no division."""
    # Scaling by a cube brings subnormals, and the cubes of the largest roots, into the normal range.
    is_small, step = abs(x) < 1, 2.0**18
    size = abs(x) * select(is_small, x.like(step**3), step**-3)
    inverse = _refined_inverse(size, _guess_of_inverse(size), (1 / 3, 2 / 9, 14 / 81))
    if x.type.element is F64:
        inverse = _refined_inverse(size, inverse, (1 / 3,))
    square = inverse * inverse
    root = size * square
    root = (-root).apply("fmuladd", root * root, size).apply("fmuladd", square * (1 / 3), root)
    root = (root * select(is_small, x.like(1 / step), step)).apply("copysign", x)
    return select((size > 0) & (size < math.inf), root, x)


def _guess_of_inverse(x: Value) -> Value:
    bits, low_bits = x.bits(), x.type.bits - 32
    third = ((bits >> low_bits).to(I32).to(F32) * (1 / 3)).to(I32)
    word = third.like(_INVERSE_CUBE_ROOT_WORDS[x.type.element]) - third
    return (word.to(bits.type.element) << low_bits).bitcast(x.type)


def _refined_inverse(x: Value, inverse: Value, series: tuple[float, ...]) -> Value:
    """`series` is the start of that of `((1 - e) ** (-1 / 3) - 1) / e`."""
    error = (-x * inverse).apply("fmuladd", inverse * inverse, 1)
    return (inverse * error).apply("fmuladd", polynomial(error, series), inverse)
