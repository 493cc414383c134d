"""The arithmetic that a target may do in its own way, each with a form that serves any target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection

from vecc.backends.llvm import fp8
from vecc.backends.llvm.builder import Value, select
from vecc.ir.expr import Op
from vecc.ir.types import F16, I32, U16, U32, U64, Type


class InstructionSet(ABC):
    fast_math: bool
    """For the kernel that is being written."""

    @abstractmethod
    def math(self, function: str, *args: Value) -> Value:
        """One of `MATH_FUNCTIONS`, within 4 ulp."""

    def half_operations(self, element: Type) -> Collection[Op]:
        """What it computes in this 16-bit float type itself. The rest goes through f32."""
        return ()

    def has_vectors_of(self, type: Type) -> bool:
        """Whether LLVM is given arithmetic in this type whole, and not one lane at a time."""
        return True

    def extreme(self, op: Op, a: Value, b: Value) -> Value:
        """MIN or MAX of floats, which passes NaN on and puts -0 below +0."""
        return a.apply("minimum" if op is Op.MIN else "maximum", b)

    def saturate(self, value: Value, element: Type) -> Value:
        """An f32 or f64 truncated to an integer type, in a form that stays a vector (`llvm.fptosi.sat` does not)."""
        if element.bits <= 16:
            result = value.at_least(element.min).at_most(element.max).to(I32).to(element)
        else:
            result = select(value >= element.max + 1, element.max, value.at_least(element.min).to(element))
        return select(value.is_nan(), 0, result) if element.is_signed else result

    def to_fp8(self, value: Value, element: Type) -> Value:
        """An f32 rounded to nearest even, and saturated."""
        return fp8.encode(value, element)

    def from_fp8(self, value: Value) -> tuple[Value, float]:
        """An f16, and the power of two that it is to be multiplied by."""
        bits, scale = fp8.as_scaled_halves(value.bits().to(U16) << 8, value.type.format)
        return bits.bitcast(F16.vector(value.type.lanes)), scale

    def remainder(self, a: Value, b: Value) -> Value:
        """C's `fmod`, which is exact."""
        return a.binary("frem", b)

    def divided(self, a: Value, b: Value, wants_remainder: bool, usual: Callable[[], Value]) -> Value:
        """Of integers. `usual` writes the instructions that serve any operands."""
        return usual()

    def wide_product(self, a: Value, b: Value, word: Type) -> Value:
        """Of 64-bit integers whose values the type `word` holds."""
        return a * b

    def shuffle(self, a: Value, b: Value, lanes: tuple[int, ...]) -> Value:
        return a.shuffle(b, lanes)

    def excess(self, a: Value, b: Value) -> Value:
        return self.extreme(Op.MAX, a - b, a.like(0))

    def trade(self, words: Value, is_second: Value) -> Value:
        """`Op.TRADE`, on a machine where no other lane is known to be running."""
        return words

    def packed(self, op: Op, *args: Value) -> Value:
        """PERMUTE or a dot product."""
        a, b, result = args[0], args[1], args[-1]
        if op is Op.PERMUTE:
            both, selector, result = a.to(U64) | b.to(U64) << 32, args[2], a.like(0)
            for k in range(4):
                result |= ((both >> ((selector >> 4 * k & 7) << 3).to(U64)).to(U32) & 0xFF) << 8 * k
            return result
        bits, sign = 8 if op in (Op.DOT4, Op.DOT4_SIGNED) else 16, 0 if op in (Op.DOT4, Op.DOT2) else 0x80
        for k in range(32 // bits):
            result += (a >> bits * k & (1 << bits) - 1) * (((b >> 8 * k & 0xFF) ^ sign) - sign)
        return result
