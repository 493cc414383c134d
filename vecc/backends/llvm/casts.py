"""The language's conversions, each with a single rounding, from instructions that every target has."""

from __future__ import annotations

from vecc.backends.llvm.builder import Value, select, unsigned
from vecc.backends.llvm.instruction_set import InstructionSet
from vecc.ir.types import BOOL, F32, F64, I32, U32, FloatFormat, Type

_F32 = F32.format


def cast(value: Value, element: Type, machine: InstructionSet) -> Value:
    if value.type.element is element:
        return value
    if value.type.is_fp8:
        half, scale = machine.from_fp8(value)
        return cast(half if scale == 1 else widen(half) * scale, element, machine)
    value = widen(value)
    if element is BOOL:
        return value.differs(0)
    if element.is_int:
        return machine.saturate(value, element) if value.type.is_float else value.to(element)
    if value.type.element is BOOL:
        value = value.to(U32)
    if element.is_fp8:
        return machine.to_fp8(_to_f32_for(value, element), element)
    return narrow(_to_f32_for(value, element), element) if element.is_narrow_float else value.to(element)


def widen(value: Value) -> Value:
    """A narrow float as an f32, and a narrow integer as the word that it came from; anything else as it is."""
    element, type = value.type.element, F32.vector(value.type.lanes)
    if not element.is_narrow_float:
        word = value.code.widened.get(value.ref) if element.is_int else None
        return word if word is not None and word.type.kind == element.kind else value
    if value.known is not None:
        return value.code.constant(value.known, type)
    if value.ref in value.code.widened:
        return value.code.widened[value.ref]
    if element.format.exponent_bits == _F32.exponent_bits:
        return (value.bits().to(U32) << 32 - element.bits).bitcast(type)
    if element in value.code.module.soft_floats:
        return _with_wider_exponent(value.bits().to(U32), element.format).bitcast(type)
    return value.to(F32)


def narrow(value: Value, element: Type) -> Value:
    """An f32 rounded to a narrow float."""
    if element not in value.code.module.soft_floats:
        return value.to(element)
    format = element.format
    if format.exponent_bits == _F32.exponent_bits:
        bits = select(value.is_nan(), format.sign_mask - 1, _shift_rounding(value.bits(), 32 - format.bits))
    else:
        bits = _with_narrower_exponent(value, format)
    return bits.to(unsigned(element)).bitcast(element.vector(value.type.lanes))


def _with_narrower_exponent(value: Value, format: FloatFormat) -> Value:
    """The bits in `format` of an f32."""
    magnitude, lost_bits = abs(value), _F32.mantissa_bits - format.mantissa_bits
    normal = _shift_rounding(magnitude.bits() - _rebias(format), lost_bits).at_most(format.infinity_bits)
    # The last place of this addend (0.5, for f16) is worth the least subnormal, so the addition itself rounds.
    subnormal = (magnitude + 2.0 ** (format.least_exponent + lost_bits)).bits() & (1 << format.digits) - 1
    result = select(magnitude < 2.0**format.least_exponent, subnormal, normal)
    result |= value.bits() >> 32 - format.bits & format.sign_mask
    return select(value.is_nan(), format.sign_mask - 1, result)


def _with_wider_exponent(bits: Value, format: FloatFormat) -> Value:
    """The bits as an f32 of a value in `format`."""
    magnitude, new_bits = bits & format.sign_mask - 1, _F32.mantissa_bits - format.mantissa_bits
    normal = magnitude << new_bits
    to_infinity = _F32.infinity_bits - (format.infinity_bits << new_bits)
    normal += select(magnitude >= format.infinity_bits, bits.like(to_infinity), _rebias(format))
    subnormal = (magnitude.to(I32).to(F32) * 2.0 ** (format.least_exponent - format.mantissa_bits)).bits()
    result = select(magnitude < 1 << format.mantissa_bits, subnormal, normal)
    return result | (bits & format.sign_mask) << 32 - format.bits


def _rebias(format: FloatFormat) -> int:
    """By how much the exponent fields of one number differ between f32 and `format`, in its place in an f32."""
    return _F32.bias - format.bias << _F32.mantissa_bits


def _shift_rounding(bits: Value, count: int) -> Value:
    """To nearest, ties to even."""
    return bits + (bits >> count & 1) + ((1 << count - 1) - 1) >> count


def _to_f32_for(value: Value, element: Type) -> Value:
    """An f32 that rounds to the same narrow float as `value` does."""
    if value.type.is_int:
        # In a format with as short a range as f16, an integer too long for f32 overflows either way.
        if value.type.bits <= 16 or element.format.greatest < 2**_F32.digits:
            return value.to(F32)
        if value.type.bits == 64:
            sticky = (value | (value & 0x7FF) + 0x7FF) & ~0x7FF
            value = select(abs(value).bits() >= 1 << 53, sticky, value)
        value = value.to(F64)
    if value.type.element is F32:
        return value
    nearest = value.to(F32)
    return round_to_odd(nearest, value - nearest.to(F64))


def round_to_odd(nearest: Value, error: Value) -> Value:
    """Of the two floats around `nearest + error`, the one with an odd last bit: rounding that again is harmless."""
    bits, inexact = nearest.bits(), abs(error) > 0
    overshot = (error < 0) ^ (bits >> bits.type.bits - 1).differs(0)
    return select(inexact, bits - overshot.to(bits.type.element) | 1, bits).bitcast(nearest.type)
