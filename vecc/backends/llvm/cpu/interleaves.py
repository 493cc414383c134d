"""Interleaving two vectors on x86, one register at a time.

A transpose is a few rounds of these, and each round takes one instruction for each register. Left to itself, LLVM
merges the rounds and then builds each column on its own, which takes far more.
"""

from __future__ import annotations

from collections.abc import Sequence

from vecc.backends.llvm.builder import Value
from vecc.backends.llvm.cpu.avx512 import joined, parts
from vecc.ir.types import I32


def _alternating(width: int, start: int, stop: int) -> list[int]:
    return [side + lane for lane in range(start, stop) for side in (0, width)]


def interleaved(a: Value, b: Value, lanes: Sequence[int], register_bytes: int) -> Value | None:
    """None unless the lanes take turns between `a` and `b`, and the result is whole registers."""
    width, size_bytes = a.type.lanes, a.type.lanes * a.type.bits // 8
    if a.type.bits < 8 or width.bit_count() > 1 or 2 * size_bytes < register_bytes or a.ref == b.ref:
        return None
    if list(lanes) != _alternating(width, 0, width):
        return None
    count = 8 * register_bytes // a.type.bits
    own, registers = min(count, width), []
    for first, second in zip(parts(a, own), parts(b, own), strict=True):
        starts = range(0, own, count // 2)
        registers += [_kept(first.shuffle(second, _alternating(own, at, at + count // 2))) for at in starts]
    return joined(registers)


def _kept(register: Value) -> Value:
    """The same value, but LLVM cannot see how it was made."""
    code, words = register.code, register.bitcast(I32.vector(register.type.lanes * register.type.bits // 32))
    call = f'call {code.type_name(words.type)} asm "", "=v,0"({words}) nounwind willreturn memory(none)'
    return code.value(words.type, call).bitcast(register.type)
