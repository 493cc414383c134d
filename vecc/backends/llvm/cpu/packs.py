"""Floats to 8- and 16-bit integers on x86, whose instructions round and saturate by themselves."""

from __future__ import annotations

from vecc.backends.llvm.builder import Value, select
from vecc.backends.llvm.cpu.avx512 import joined, parts
from vecc.ir.types import F32, I16, I32, U16, Type

_CONVERSIONS = {
    16: ("sse2.cvttps2dq", "sse2.cvtps2dq"),
    32: ("avx.cvtt.ps2dq.256", "avx.cvt.ps2dq.256"),
    64: ("avx512.mask.cvttps2dq.512", "avx512.mask.cvtps2dq.512"),
}
"""By a register's bytes: the one that truncates, and the one that rounds to even."""
_WIDEST, _TO_NEAREST = 64, 8


def saturated(value: Value, element: Type, register_bytes: int) -> Value | None:
    """None unless it is whole registers of `f32`.

    A NaN or a value far below the range converts to the least `i32`, and LLVM makes the clamp after that into packs.
    """
    code, lanes = value.code, register_bytes // F32.bytes
    if value.type.element is not F32 or element.bits > 16 or value.type.lanes % lanes:
        return None
    rounds, value = value.ref in code.unrounded, code.unrounded.get(value.ref, value)
    if element.is_signed:
        value = select(value.is_nan(), 0, value)
    limited = value.like(element.max).at_most(value)
    registers = [_converted(part, rounds) for part in parts(limited, lanes)]
    if register_bytes == _WIDEST and len(registers) > 1:
        return _packed(registers, element)
    words = joined(registers)
    return words.at_least(element.min).at_most(element.max).to(element)


def _converted(register: Value, rounds: bool) -> Value:
    code, type = register.code, I32.vector(register.type.lanes)
    name = f"llvm.x86.{_CONVERSIONS[register.type.bytes][rounds]}"
    if register.type.bytes < _WIDEST:
        return code.call(name, type, register)
    every_lane, to_nearest = code.constant(U16.max, U16), code.constant(_TO_NEAREST, I32)
    return code.call(name, type, register, code.constant(0, type), every_lane, to_nearest)


def _packed(registers: list[Value], element: Type) -> Value:
    """With AVX-512, LLVM would narrow each register by itself. A pack works within each 16 bytes, which mixes them."""
    code, lanes, ratio = registers[0].code, registers[0].type.lanes, I32.bytes // element.bytes
    signs = "ss" if element.is_signed else "us"

    def pack(name: str, result: Type, *halves: Value) -> Value:
        return code.call(f"llvm.x86.avx512.pack{name}.512", result.vector(_WIDEST // result.bytes), *halves)

    whole, order = [], [n // 4 * 4 * ratio + 4 * r + n % 4 for r in range(ratio) for n in range(lanes)]
    for first in range(0, len(registers), ratio):
        a, b, c, d = (registers[min(first + n, len(registers) - 1)] for n in range(4))
        if element.bytes == 2:
            mixed = pack(f"{signs}dw", element, a, b)
        else:
            mixed = pack(f"{signs}wb", element, pack("ssdw", I16, a, b), pack("ssdw", I16, c, d))
        whole.append(mixed.shuffle(mixed, order))
    return parts(joined(whole), lanes * len(registers))[0]
