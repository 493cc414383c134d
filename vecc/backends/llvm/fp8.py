"""Conversions of the 8-bit floats for machines that have none, with the bits that NVIDIA's instructions give."""

from __future__ import annotations

from vecc.backends.llvm.builder import Value, select
from vecc.ir.types import F16, F32, U8, FloatFormat, Type

_F16, _F32 = F16.format, F32.format


def encode(value: Value, element: Type) -> Value:
    """An f32 rounded to nearest even, and saturated."""
    format = element.format
    lost_bits = _F32.mantissa_bits - format.mantissa_bits
    least_exponent = _F32.bias + format.least_exponent << _F32.mantissa_bits
    size = abs(value).at_most(format.greatest)
    exponent = (size.bits() & _F32.infinity_bits).at_least(least_exponent)
    # The last place of this addend is worth one step of the result, so the addition itself rounds, and leaves the
    # number of steps in the low byte. That byte starts at what takes the exponent from f32's bias to the format's.
    addend = exponent + ((lost_bits << _F32.mantissa_bits) + U8.wrap(-(least_exponent >> lost_bits)))
    bits = (size + addend.bitcast(size.type)).bits() + (exponent >> lost_bits)
    bits |= value.bits() >> 32 - format.bits & format.sign_mask
    return select(value.is_nan(), format.sign_mask - 1, bits).to(U8).bitcast(element.vector(value.type.lanes))


def as_scaled_halves(bits: Value, format: FloatFormat) -> tuple[Value, float]:
    """From a code in the high byte of each 16 bits: the bits of an f16 for each, and what to multiply that by.

    The mantissa moves to the top of the f16's, so subnormals stay subnormals and need no steps of their own.
    """
    if format.has_infinities:
        return bits, 1
    each_half = 0x1_0001 if bits.type.bits == 32 else 1
    size = bits >> 1 & 0x3F80 * each_half
    is_nan = size + 0x80 * each_half & 0x4000 * each_half  # Only the code of all ones carries so far.
    return size | is_nan | bits & 0x8000 * each_half, 2.0 ** (_F16.bias - format.bias)
