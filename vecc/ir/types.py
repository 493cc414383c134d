"""Element types, and the vectors of them that appear late in lowering."""

from __future__ import annotations

import math
from functools import cache
from typing import Literal

from msgspec import Struct

Kind = Literal["bool", "u", "i", "f", "bf", "e4m3", "e5m2"]


class FloatFormat(Struct, frozen=True):
    """A sign bit, then the exponent, then the mantissa, with subnormals, infinities and NaNs as in IEEE 754."""

    name: str
    kind: Kind
    """Tells apart the formats of one size."""
    exponent_bits: int
    mantissa_bits: int
    """Those that are stored, without the leading 1."""
    dtype_name: str
    """As PyTorch, NumPy and `ml_dtypes` have it."""
    is_standard: bool
    """Whether NumPy and `struct` have it. Arrays of any other format may hold its bits as unsigned integers."""
    has_infinities: bool = True
    """Without them the last exponent holds numbers too, and only the mantissa of all ones there is NaN."""

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def digits(self) -> int:
        """The significant bits of a normal number."""
        return self.mantissa_bits + 1

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def least_exponent(self) -> int:
        """Of a normal number."""
        return 1 - self.bias

    @property
    def greatest_exponent(self) -> int:
        return self.bias + (not self.has_infinities)

    @property
    def greatest(self) -> float:
        """The greatest finite value."""
        steps = (1 << self.digits) - (1 if self.has_infinities else 2)
        return math.ldexp(steps, self.greatest_exponent - self.mantissa_bits)

    @property
    def sign_mask(self) -> int:
        return 1 << self.bits - 1

    @property
    def infinity_bits(self) -> int:
        return (1 << self.exponent_bits) - 1 << self.mantissa_bits


FLOAT_FORMATS = (
    FloatFormat("f8e4m3", "e4m3", 4, 3, "float8_e4m3fn", is_standard=False, has_infinities=False),
    FloatFormat("f8e5m2", "e5m2", 5, 2, "float8_e5m2", is_standard=False),
    FloatFormat("f16", "f", 5, 10, "float16", is_standard=True),
    FloatFormat("bf16", "bf", 8, 7, "bfloat16", is_standard=False),
    FloatFormat("f32", "f", 8, 23, "float32", is_standard=True),
    FloatFormat("f64", "f", 11, 52, "float64", is_standard=True),
)
"""Each row makes an element type of the language. The reference and the emulator state these facts for themselves."""
_FORMAT_OF = {(format.kind, format.bits): format for format in FLOAT_FORMATS}


class Type(Struct, frozen=True, eq=False):
    """One object per type, so compare with `is`. Make one with `type_of`."""

    kind: Kind
    bits: int
    lanes: int
    is_int: bool
    is_float: bool
    is_narrow_float: bool
    """A float of fewer than 32 bits. What a machine cannot do in it is done in f32, and rounded."""
    min: int
    max: int
    """`min` and `max` are for integers and `bool` only."""
    bytes: int
    """The size in memory, where a `bool` is one byte."""

    @property
    def is_signed(self) -> bool:
        return self.kind == "i"

    @property
    def is_fp8(self) -> bool:
        """A float that is only stored, chosen and cast. The front end does all else in f32. Casts to it saturate."""
        return self.is_float and self.bits == 8

    @property
    def format(self) -> FloatFormat:
        """For floats only."""
        return _FORMAT_OF[self.kind, self.bits]

    @property
    def element(self) -> Type:
        return self.vector(1)

    def vector(self, lanes: int) -> Type:
        return self if lanes == self.lanes else type_of(self.kind, self.bits, lanes)

    def wrap(self, value: int) -> int:
        """The value of this integer type that has the low bits of `value`."""
        return ((value - self.min) & (self.max - self.min)) + self.min

    def __str__(self) -> str:
        name = self.format.name if self.is_float else "bool" if self.kind == "bool" else f"{self.kind}{self.bits}"
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    __repr__ = __str__

    def __reduce__(self) -> tuple[object, ...]:
        return type_of, (self.kind, self.bits, self.lanes)


@cache
def type_of(kind: Kind, bits: int, lanes: int, /) -> Type:
    low = -(1 << bits - 1) if kind == "i" else 0
    is_float = (kind, bits) in _FORMAT_OF
    high, size_bytes = low + (1 << bits) - 1, (bits + 7) // 8 * lanes
    return Type(kind, bits, lanes, kind in ("u", "i"), is_float, is_float and bits < 32, low, high, size_bytes)


BOOL = type_of("bool", 1, 1)
U8, U16, U32, U64 = (type_of("u", bits, 1) for bits in (8, 16, 32, 64))
I8, I16, I32, I64 = (type_of("i", bits, 1) for bits in (8, 16, 32, 64))
F16, F32, F64 = (type_of("f", bits, 1) for bits in (16, 32, 64))
BF16 = type_of("bf", 16, 1)
F8E4M3, F8E5M2 = type_of("e4m3", 8, 1), type_of("e5m2", 8, 1)

FLOAT_TYPES = tuple(type_of(format.kind, format.bits, 1) for format in FLOAT_FORMATS)
ELEMENT_TYPES = {str(t): t for t in (BOOL, U8, U16, U32, U64, I8, I16, I32, I64, *FLOAT_TYPES)}


@cache
def standard_float(type: Type) -> Type:
    """The least standard float that holds every value of `type`. Unless that is an fp8, it is its leading bits."""
    exponent_bits = type.format.exponent_bits
    return next(t for t in FLOAT_TYPES if t.format.is_standard and t.format.exponent_bits >= exponent_bits)
