"""Instructions of AVX-512 that LLVM does not find by itself. Each gives the same values as the portable code."""

from __future__ import annotations

from collections.abc import Sequence
from math import nan

from vecc.backends.llvm.builder import Value, select
from vecc.ir.expr import Op
from vecc.ir.types import F32, I32, U16

_LANES = 16
_CURRENT_ROUNDING = 4
_RANGE_MODES = {Op.MIN: 0b0100, Op.MAX: 0b0101}
"""The lesser or the greater operand, with its own sign."""


def fills_registers(value: Value) -> bool:
    count = value.type.lanes // _LANES
    return value.type.element is F32 and value.type.lanes % _LANES == 0 and count.bit_count() == 1


def scaled(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, for a whole `exponent` that is a float."""
    return _in_each_register("scalef", x, exponent)


def extreme(op: Op, a: Value, b: Value) -> Value:
    """The instruction orders the two zeros, but passes over a NaN."""
    return select(
        a.is_nan() | b.is_nan(), nan, _in_each_register("range", a, b, a.code.constant(_RANGE_MODES[op], I32))
    )


def _in_each_register(name: str, a: Value, b: Value, *settings: Value) -> Value:
    code, results = a.code, []
    every_lane, rounding = code.constant(U16.max, U16), code.constant(_CURRENT_ROUNDING, I32)
    for first, second in zip(parts(a, _LANES), parts(b, _LANES), strict=True):
        operands = first, second, *settings, first, every_lane, rounding
        results.append(code.call(f"llvm.x86.avx512.mask.{name}.ps.512", first.type, *operands))
    return joined(results)


def parts(vector: Value, count: int) -> list[Value]:
    lanes = vector.type.lanes
    return [vector.shuffle(vector, range(at, min(at + count, lanes))) for at in range(0, lanes, count)]


def joined(vectors: Sequence[Value]) -> Value:
    """They are of one type."""
    lanes = len(vectors) * vectors[0].type.lanes
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [a.shuffle(b, range(min(2 * a.type.lanes, lanes))) for a, b in pairs]
    return vectors[0]
