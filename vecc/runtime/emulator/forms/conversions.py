"""`cvt` and `cvta`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vecc.ptx import TYPE_BITS
from vecc.runtime.emulator.arrays import Array, signed, unsigned
from vecc.runtime.emulator.forms import fp8, taint
from vecc.runtime.emulator.forms.floats import clamping
from vecc.runtime.emulator.forms.form import Builder, Compute, InstructionForm, Syntax, as_bits, as_integers, join_bits
from vecc.runtime.emulator.forms.rounding import (
    F32,
    F64,
    FORMATS,
    MODES,
    ROUND_TO_INTEGER,
    Format,
    redirect,
    to_odd,
    two_sum,
)

_INTEGERS = tuple(f"{kind}{bits}" for kind in "su" for bits in (8, 16, 32, 64))
_TO_INTEGER = {f"{mode}i": function for mode, function in ROUND_TO_INTEGER.items()}


def _convert(syntax: Syntax) -> InstructionForm:
    result = syntax.one_of((*_INTEGERS, *FORMATS, "f16x2", "bf16x2", *fp8.PAIRS))
    if result in fp8.PAIRS:
        return fp8.to_pair(syntax, result)
    if result == "f16x2" and (pair := syntax.optional(fp8.PAIRS)):
        return fp8.from_pair(syntax, pair)
    if result.endswith("x2"):
        return _to_float_pair(syntax, result)
    source = syntax.one_of((*_INTEGERS, *FORMATS))
    if result in FORMATS and source in FORMATS:
        return InstructionForm(_between_floats(syntax, FORMATS[result], FORMATS[source]), (result,), (source,))
    if result in FORMATS:
        return InstructionForm(_from_integer(syntax, FORMATS[result], source), (result,), (source,))
    if source in FORMATS:
        return InstructionForm(_to_integer(syntax, result, FORMATS[source]), (result,), (source,))
    if syntax.flag("sat"):
        low, high = max(_limits(result).min, _limits(source).min), min(_limits(result).max, _limits(source).max)
        return InstructionForm(
            lambda a: as_bits(np.clip(as_integers(a, source), low, high), result), (result,), (source,)
        )
    return InstructionForm(lambda a: as_bits(as_integers(a, source), result), (result,), (source,), taint.moves(1))


def _limits(type: str) -> np.iinfo[np.integer]:
    return np.iinfo((signed if type[0] == "s" else unsigned)(TYPE_BITS[type]))


def _between_floats(syntax: Syntax, result: Format, source: Format) -> Compute:
    integral, mode = syntax.optional(_TO_INTEGER), syntax.optional(MODES) or "rn"
    flush, finite, clamp = syntax.flag("ftz"), syntax.flag("satfinite"), clamping(syntax)

    def compute(a: Array) -> Array:
        value = source.decode(source.flush(a) if flush and source is F32 else a)
        value = _TO_INTEGER[integral](value) if integral else value
        bits = result.encode(clamp(np.clip(value, -result.largest, result.largest) if finite else value), mode)
        return result.flush(bits) if flush and result is F32 else bits

    return compute


def _to_float_pair(syntax: Syntax, type: str) -> InstructionForm:
    narrow = _between_floats(syntax, FORMATS[type.removesuffix("x2")], FORMATS[syntax.one_of(("f32",))])

    def rule(compute: Compute, values: Sequence[Array], masks: Sequence[Array]) -> Array:
        return join_bits(*((mask != 0) * np.uint16(0xFFFF) for mask in reversed(masks)))

    return InstructionForm(lambda high, low: join_bits(narrow(low), narrow(high)), (type,), ("f32", "f32"), rule)


def _from_integer(syntax: Syntax, result: Format, source: str) -> Compute:
    mode, clamp = syntax.one_of(MODES), clamping(syntax)
    syntax.flag("ftz")  # No integer is subnormal.

    def compute(a: Array) -> Array:
        integer = as_integers(a, source)
        if TYPE_BITS[source] < 64:
            return result.encode(clamp(integer.astype(np.float64)), mode)
        nearest, lost = two_sum((integer >> 32) * 2.0**32, (integer & 0xFFFFFFFF).astype(np.float64))
        return result.encode(clamp(redirect(nearest, lost, mode) if result is F64 else to_odd(nearest, lost)), mode)

    return compute


def _to_integer(syntax: Syntax, result: str, source: Format) -> Compute:
    to_integral, flush, limits = _TO_INTEGER[syntax.one_of(_TO_INTEGER)], syntax.flag("ftz"), _limits(result)
    syntax.flag("sat")  # It always saturates.
    for_nan = 1 << limits.bits - 1 if source is F64 or limits.bits == 64 else 0

    def compute(a: Array) -> Array:
        value = to_integral(source.decode(source.flush(a) if flush else a)).astype(np.float64)
        integer = np.clip(value, limits.min, limits.max).astype(limits.dtype)
        if limits.bits == 64:  # `float64` cannot hold the upper limit.
            integer = np.where(value >= limits.max, limits.max, integer)
        not_numbers = np.isnan(value)
        return (
            np.where(not_numbers, for_nan, as_bits(integer, result)) if not_numbers.any() else as_bits(integer, result)
        )

    return compute


def _convert_address(syntax: Syntax) -> InstructionForm:
    """All spaces share one range of addresses."""
    syntax.flag("to")
    syntax.one_of(("global", "shared", "shared::cta", "local", "const", "param"))
    type = syntax.one_of(("u32", "u64"))
    return InstructionForm(lambda a: a, (type,), (type,), taint.moves(1))


BUILDERS: dict[str, Builder] = {"cvt": _convert, "cvta": _convert_address}
