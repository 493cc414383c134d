"""`cvt` to and from pairs of 8-bit floats."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from vecc.runtime.emulator.arrays import Array
from vecc.runtime.emulator.forms.floats import clamping
from vecc.runtime.emulator.forms.form import Compute, InstructionForm, Syntax, join_bits, split_bits
from vecc.runtime.emulator.forms.rounding import F16, F32

PAIRS = {"e4m3x2": 0x7E, "e5m2x2": 0x7B}
"""With the code of each type's greatest finite value."""
_NAN = 0x7F


@cache
def _values(pair: str) -> Array:
    """Of each code. An `e5m2` is the high byte of an `f16`."""
    codes = np.arange(256, dtype=np.uint16)
    if pair == "e5m2x2":
        return F16.decode(codes << 8)
    return np.where(codes & _NAN == _NAN, np.nan, F16.decode(codes >> 7 << 15 | (codes & 0x7F) << 7) * 256)


def _encode(values: Array, pair: str) -> Array:
    """The code is the number of boundaries below. A value on a boundary goes to the even side."""
    finite = _values(pair)[: PAIRS[pair] + 1]
    boundaries = (finite[:-1] + finite[1:]) / 2
    down, up = (np.searchsorted(boundaries, np.abs(values), side) for side in ("left", "right"))
    codes = np.where(down & 1, up, down) | np.signbit(values) << 7
    return np.where(np.isnan(values), _NAN, codes).astype(np.uint8)


def _form(lane: Compute, result: str, sources: tuple[str, ...], lane_type: type[np.integer]) -> InstructionForm:
    """Each lane of the result, defined or not, follows from one of the source. Of two operands, the first is high."""

    def each_lane(change: Callable[[Array], Array], operands: Sequence[Array]) -> Array:
        return join_bits(*map(change, split_bits(operands[0], 2) if len(operands) == 1 else operands[::-1]))

    def rule(compute: Compute, values: Sequence[Array], masks: Sequence[Array]) -> Array:
        return each_lane(lambda mask: (mask != 0) * lane_type(np.iinfo(lane_type).max), masks)

    return InstructionForm(lambda *operands: each_lane(lane, operands), (result,), sources, rule)


def to_pair(syntax: Syntax, pair: str) -> InstructionForm:
    syntax.one_of(("rn",))
    syntax.one_of(("satfinite",))
    clamp = clamping(syntax)
    format, sources = (F32, ("f32", "f32")) if syntax.one_of(("f32", "f16x2")) == "f32" else (F16, ("f16x2",))
    return _form(lambda bits: _encode(clamp(format.decode(bits)), pair), pair, sources, np.uint8)


def from_pair(syntax: Syntax, pair: str) -> InstructionForm:
    syntax.one_of(("rn",))
    clamp = clamping(syntax)
    return _form(lambda codes: F16.encode(clamp(_values(pair)[codes])), "f16x2", (pair,), np.uint16)
