"""The terms of a `topk` as unsigned keys, which need only integer comparisons."""

from __future__ import annotations

from vecc.ir.build import add, binary, bitcast, cast, eq, maximum, minimum, mul, ne, select, sub
from vecc.ir.expr import Expr, Op
from vecc.ir.folds import Largest, Part, part_of, tuple_of
from vecc.ir.pipeline import MOST_RANKED_TERMS, Loop
from vecc.ir.stage import identity, iteration_count
from vecc.ir.types import BOOL, I64, U8, U32, U64, type_of


class Keys:
    """How a `topk` packs a term into unsigned words, so that of two terms the one to come first has the larger key.

    The value's rank is in the high bits. The low bits have how far the term is from the last position, which breaks
    ties and is never 0, and then a float's sign: -0 and +0 have one rank.
    """

    def __init__(self, value: Expr, loop: Loop, places: int) -> None:
        self._type, self._loop, count = value.type, loop, iteration_count(loop)
        self._held = U8 if value.type is BOOL else value.type
        self._bits = type_of("u", self._held.bits, 1)
        is_short = self._held.bits <= 16 and count.op is Op.CONST and count.integer < 2**15
        self._low_bits, self._last = (16, 2**15 - 1) if is_short else (32, MOST_RANKED_TERMS)
        self.fold = Largest(places, (U32,) if is_short else (U64,) if self._held.bits <= 32 else (U64, U32))

    def term(self, value: Expr, number: Expr) -> Expr:
        """For the term that comes after `number` others."""
        value = cast(value, self._held)
        bits, top = bitcast(value, self._bits), 1 << self._bits.bits - 1
        low, rank = mul(sub(self._last, cast(number, U32)), 2), binary(Op.XOR, bits, top * self._held.is_signed)
        if self._held.is_float:
            # A negative number is as far below the top bit as a positive one of its magnitude is above it.
            signed = type_of("i", self._bits.bits, 1)
            sign = binary(Op.SHR, bitcast(value, signed), signed.bits - 1)
            mask = bitcast(sign, self._bits)
            rank = select(ne(value, value), self._bits.max, sub(binary(Op.XOR, bits, binary(Op.OR, mask, top)), mask))
            low = sub(low, cast(sign, U32))
        word, *more = self.fold.words
        high = cast(rank, word)
        return tuple_of([high, low] if more else [binary(Op.OR, binary(Op.SHL, high, self._low_bits), cast(low, word))])

    def part(self, result: Expr, part: Part, place: Expr) -> Expr:
        """A value or a position of the `topk`."""
        words = [
            part_of(result, type, Part(n, self.fold.width, part.span), place) for n, type in enumerate(self.fold.words)
        ]
        low = binary(Op.AND, cast(words[-1], U32), (1 << self._low_bits) - 1)
        if part.element:
            number = cast(sub(self._last, binary(Op.SHR, low, 1)), I64)
            return select(eq(low, 0), -1, add(self._loop.start, mul(self._loop.step, number)))
        rank = cast(words[0] if len(words) > 1 else binary(Op.SHR, words[0], self._low_bits), self._bits)
        return select(eq(low, 0), identity(Op.MAX, self._type), cast(self._value(rank, low), self._type))

    def _value(self, rank: Expr, low: Expr) -> Expr:
        top = 1 << self._bits.bits - 1
        if not self._held.is_float:
            return bitcast(binary(Op.XOR, rank, top * self._held.is_signed), self._held)
        magnitude = sub(maximum(rank, top), minimum(rank, top))
        return bitcast(binary(Op.OR, magnitude, binary(Op.SHL, cast(low, self._bits), self._bits.bits - 1)), self._held)
