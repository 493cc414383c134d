"""Rounding that NumPy lacks: to floats such as bf16, and of `fma`."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from vecc.ir.types import BF16, BOOL, F8E4M3, F8E5M2, F64, Type
from vecc.reference import fp8

Array = Any
"""A NumPy array or scalar."""

HELD_IN: dict[Type, np.dtype[Any]] = dict.fromkeys((BF16, F8E4M3, F8E5M2), np.dtype(np.float32))
"""Each float that NumPy lacks, and the one that its values are held in. A bf16 is the leading bits of that."""


def dtype_of(type: Type) -> np.dtype[Any]:
    return HELD_IN[type] if type in HELD_IN else np.dtype("?" if type is BOOL else f"{type.kind}{type.bytes}")


def _holder_bits(type: Type) -> tuple[str, int]:
    """The unsigned dtype as long as the float that holds `type`, and how many of its low bits `type` lacks."""
    size_bytes = HELD_IN[type].itemsize
    return f"u{size_bytes}", 8 * size_bytes - type.bits


def from_memory(stored: Array, type: Type) -> Array:
    """The values of `type` that these bytes are."""
    if type.is_fp8:
        return fp8.decode(stored.view(np.uint8), type)
    if type not in HELD_IN:
        return stored.view(dtype_of(type))
    unsigned, lacking = _holder_bits(type)
    return (stored.view(f"u{type.bytes}").astype(unsigned) << lacking).view(HELD_IN[type])


def to_memory(value: Array, type: Type) -> Array:
    """As a buffer holds it, where a float that NumPy lacks is an unsigned integer."""
    if type.is_fp8:
        return fp8.encode(value, type)
    if type not in HELD_IN:
        return value
    unsigned, lacking = _holder_bits(type)
    return (value.view(unsigned) >> lacking).astype(f"u{type.bytes}")


def rounded(value: Array, type: Type) -> Array:
    """Any float, rounded once to the nearest of `type`."""
    if type.is_fp8:
        return fp8.rounded(value, type)
    held = value.astype(dtype_of(type))
    if type not in HELD_IN:
        return held
    unsigned, lacking = _holder_bits(type)
    bits = _to_odd(held, value - held).view(unsigned)
    nearest = (bits + ((1 << lacking - 1) - 1 + (bits >> lacking & 1))) >> lacking << lacking
    return np.where(np.isnan(value), held.dtype.type(np.nan), nearest.view(held.dtype))


def from_integer(value: Array, type: Type) -> Array:
    if type is F64 or value.dtype.itemsize < 8:
        return rounded(value.astype(np.float64), type)
    # One sticky bit stands for those that a double would round away.
    magnitude = np.abs(value).astype(np.uint64)
    sticky = (magnitude >> 11 | (magnitude & 0x7FF != 0)) << 11
    exact = np.where(magnitude >= 2**53, sticky, magnitude).astype(np.float64)
    return rounded(np.where(value < 0, -exact, exact), type)


def _to_odd(nearest: Array, error: Array) -> Array:
    """Of the two neighbours of an inexact `nearest + error`, the odd one, which is safe to round again."""
    even = nearest.view(f"u{nearest.dtype.itemsize}") & 1 == 0
    towards = np.copysign(np.inf, error).astype(nearest.dtype)
    return np.where(even & (error != 0) & np.isfinite(error), np.nextafter(nearest, towards), nearest)


def _sum_and_error(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(a: Array) -> tuple[Array, Array]:
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def fma(a: Array, b: Array, c: Array, type: Type) -> Array:
    a, b, c = np.broadcast_arrays(*(operand.astype(np.float64) for operand in (a, b, c)))
    product = a * b
    total, error = _sum_and_error(product, c)
    if type is not F64:
        return rounded(_to_odd(total, error), type)  # the product of two narrower floats is exact
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    result = total + _to_odd(*_sum_and_error(error, lost))
    ordinary = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(ordinary, np.where(np.isfinite(c), result, c), total)
    # The steps above are exact only where none of them overflows or underflows.
    extreme = ordinary & np.isfinite(c) & ~(np.isfinite(result) & (np.abs(product) > 2.0**-900))
    result[extreme] = [*map(_exact_fma, a[extreme], b[extreme], c[extreme])]
    return result


def _exact_fma(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
