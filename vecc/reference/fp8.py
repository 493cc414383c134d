"""The 8-bit floats, each held in the f32 that equals it."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from vecc.ir.types import F8E4M3, F8E5M2, Type

Array = Any

_LAYOUTS = {F8E4M3: (3, 7, 0x7E), F8E5M2: (2, 15, 0x7B)}
"""The bits of the mantissa, the exponent's bias, and the code of the greatest finite value."""
_NAN_CODE, _NAN_BITS = 0x7F, 0x7FC0_0000


@cache
def _values(type: Type) -> Array:
    """Of each code. A NaN's low byte tells how its code differs from the usual one, so that a copy keeps the bits."""
    mantissa_bits, bias, greatest = _LAYOUTS[type]
    codes = np.arange(256)
    exponent, mantissa = np.divmod(codes & 0x7F, 1 << mantissa_bits)
    sizes = ((exponent > 0) + mantissa / 2**mantissa_bits) * 2.0 ** (np.maximum(exponent, 1) - bias)
    is_special = codes & 0x7F > greatest
    bits = np.where(is_special, np.inf, sizes).astype(np.float32).view(np.uint32) | codes >> 7 << 31
    return np.where(is_special & (mantissa > 0), _NAN_BITS | codes ^ _NAN_CODE, bits).astype("u4").view(np.float32)


def decode(codes: Array, type: Type) -> Array:
    return _values(type)[codes]


def encode(value: Array, type: Type) -> Array:
    """The code of a value of `type`. An infinity sorts just after the finite values, where its code is."""
    codes = np.searchsorted(_values(type)[: _LAYOUTS[type][2] + 1], np.abs(value)) | np.signbit(value) << 7
    return np.where(np.isnan(value), value.view(np.uint32) & 0xFF ^ _NAN_CODE, codes).astype(np.uint8)


def rounded(value: Array, type: Type) -> Array:
    """To nearest, ties to even, and saturating."""
    mantissa_bits, bias, greatest = _LAYOUTS[type]
    limit = float(_values(type)[greatest])
    within = np.clip(value.astype(np.float64), -limit, limit)
    step = 2.0 ** (np.maximum(np.frexp(within)[1] - 1, 1 - bias) - mantissa_bits)
    return np.where(np.isnan(value), np.nan, np.rint(within / step) * step).astype(np.float32)
