"""Floats to 8- and 16-bit integers on x86 before AVX-512, whose instructions round and saturate by themselves."""

from __future__ import annotations

from vecc.backends.llvm.builder import Value, select
from vecc.backends.llvm.cpu.avx512 import joined, parts
from vecc.ir.types import F32, I32, Type

_CONVERSIONS = {16: ("sse2.cvttps2dq", "sse2.cvtps2dq"), 32: ("avx.cvtt.ps2dq.256", "avx.cvt.ps2dq.256")}
"""By a register's bytes: the one that truncates, and the one that rounds to even."""


def saturated(value: Value, element: Type, register_bytes: int) -> Value | None:
    """None unless it is whole registers of `f32`.

    A NaN or a value far below the range converts to the least `i32`, and LLVM makes the clamp after that into packs.
    """
    code, lanes = value.code, register_bytes // F32.bytes
    if value.type.element is not F32 or element.bits > 16 or value.type.lanes % lanes:
        return None
    name, value = _CONVERSIONS[register_bytes][value.ref in code.unrounded], code.unrounded.get(value.ref, value)
    if element.is_signed:
        value = select(value.is_nan(), 0, value)
    limited = value.like(element.max).at_most(value)
    words = joined([code.call(f"llvm.x86.{name}", I32.vector(lanes), part) for part in parts(limited, lanes)])
    return words.at_least(element.min).at_most(element.max).to(element)
