"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from vecc.backends.llvm.builder import Value, select
from vecc.backends.llvm.maths.steps import except_where, nearest, polynomial
from vecc.ir.types import F32, F64, I32, Type

_HALF_PI_PARTS = tuple(
    map(float.fromhex, ("0x1.921fb544p0", "0x1.0b4611a6p-34", "0x1.3198a2ep-69", "0x1.b839a252049c1p-104"))
)
"""All but the last are short enough for their products with 20 bits to be exact."""
_LARGE_ANGLE = 2.0**20
_TWO_OVER_PI_BITS, _TWO_OVER_PI = 208, 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE51

# Each is a Chebyshev fit of `P` in `f(x) = x + x**3 * P(x**2)`: up to 0.5 for asin, 1 for atan and pi / 4 for tan.
# fmt: off
_ASIN = {
    F32: (0.166666724, 0.0749885507, 0.0450013801, 0.0265545422, 0.0380850236),
    F64: (
        0.16666666666666669, 0.07499999999998433, 0.04464285714635543, 0.030381944138531247, 0.02237217294214989,
        0.017352392720869973, 0.013971212973552933, 0.011479177415184906, 0.01032281435018578, 0.005457506718640358,
        0.01740087944269402, -0.014851887071247204, 0.028757851367421566,
    ),
}
_ATAN = {
    F32: (
        -0.333333317, 0.199997393, -0.142785687, 0.110337641, -0.0865688043, 0.0625016944, -0.035871539, 0.0135077714,
        -0.00238699732,
    ),
    F64: (
        -0.3333333333333333, 0.1999999999999753, -0.14285714285384132, 0.11111111093490827, -0.09090908590891934,
        0.07692298971033217, -0.06666564699289104, 0.05881506877793656, -0.052579733342841106, 0.04737749579527779,
        -0.04260356632601652, 0.03749486812535247, -0.031277189066996385, 0.023696731580048622, -0.015535152475414177,
        0.008368931178450162, -0.0034958859739163094, 0.0010496035084968515, -0.00019996189377901382,
        1.806195461861215e-05,
    ),
}
_TAN = {
    F32: (0.33333334, 0.133332272, 0.0539952878, 0.0216146642, 0.00998475502, 0.00114929612, 0.00386446245),
    F64: (
        0.3333333333333333, 0.13333333333332972, 0.053968253968688054, 0.0218694885156308, 0.008863236036707394,
        0.003592120524353115, 0.0014559067835170187, 0.0005895513457891699, 0.0002413274718549124,
        8.968908997324832e-05, 5.619484914633087e-05, -1.18662496394193e-05, 3.7297862074552984e-05,
        -1.873657787615854e-05, 8.584526400382801e-06,
    ),
}
# fmt: on


def _odd_function(x: Value, square: Value, fits: Mapping[Type, Sequence[float]]) -> Value:
    return (x * square).apply("fmuladd", polynomial(square, fits[x.type.element]), x)


def _quarter_turns(x: Value) -> Sequence[Value]:
    """`r` within `pi / 4` of 0, and `k`, with `x = r + k * pi / 2` up to whole turns."""
    wide = x.to(F64)
    whole, k = nearest(wide * (2 / math.pi))
    r = whole.apply("fmuladd", -sum(_HALF_PI_PARTS[1:]), whole.apply("fmuladd", -_HALF_PI_PARTS[0], wide)).to(F32)
    return except_where(abs(x) > _LARGE_ANGLE, (r, k), lambda: _quarter_turns_of_large(wide))


def _quarter_turns_of_large(x: Value) -> tuple[Value, Value]:
    """Multiplies by `2 / pi` 26 bits at a time. Each product is exact in f64, so its whole turns can be dropped."""
    fraction, k = x.like(0), x.code.constant(0, I32.vector(x.type.lanes))
    for position in range(26, _TWO_OVER_PI_BITS + 1, 26):
        turns = x * math.ldexp(_TWO_OVER_PI >> _TWO_OVER_PI_BITS - position & (1 << 26) - 1, -position - 2)
        fraction += (turns - turns.apply("trunc")) * 4
        whole, more = nearest(fraction)
        fraction, k = fraction - whole, k + more
    return (fraction * (math.pi / 2)).to(F32), k


def _sine(r: Value, k: Value) -> Value:
    """Of `r + k * pi / 2`."""
    square, (odd_terms, even_terms) = r * r, (5, 6) if r.type.element is F32 else (9, 9)
    sine = r * polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(odd_terms)])
    cosine = polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in range(even_terms)])
    bits = select((k & 1).equals(0), sine, cosine).bits()
    return (bits ^ (k & 2).to(bits.type.element) << r.type.bits - 2).bitcast(r.type)


def _sin(x: Value, r: Value, k: Value) -> Value:
    return select(x.equals(0), x, _sine(r, k))


def _cos(_: Value, r: Value, k: Value) -> Value:
    return _sine(r, k + 1)


def _tan(x: Value, r: Value, k: Value) -> Value:
    tangent = _odd_function(r, r * r, _TAN)
    return select(x.equals(0), x, select((k & 1).equals(0), tangent, x.like(-1) / tangent))


PERIODIC = {"sin": _sin, "cos": _cos, "tan": _tan}
"""Each takes `x`, and the `r` and `k` with `x = r + k * pi / 2`."""


def _periodic_of_f32(function: str, x: Value) -> Value:
    return PERIODIC[function](x, *_quarter_turns(x))


def periodic_of_f64(function: str, x: Value, from_library: Callable[[Value], Value]) -> Value:
    """Only large angles need the library."""
    whole, k = nearest(x * (2 / math.pi))
    first, second, third, fourth = (whole * part for part in _HALF_PI_PARTS)
    exact = x - first
    rough = exact - second
    r = rough + ((exact - rough) - second - third) - fourth
    return except_where(abs(x) > _LARGE_ANGLE, [PERIODIC[function](x, r, k)], lambda: [from_library(x)])[0]


def _small_arcsine(x: Value) -> tuple[Value, Value]:
    """Whether `abs(x) > 0.5`, and `asin(abs(x))` if not. If so, it is half of `acos(abs(x))`."""
    size = abs(x)
    is_far = size > 0.5
    square = select(is_far, size.apply("fmuladd", -0.5, 0.5), x * x)
    return is_far, _odd_function(select(is_far, square.apply("sqrt"), size), square, _ASIN)


def asin(x: Value) -> Value:
    is_far, angle = _small_arcsine(x)
    return select(is_far, angle.apply("fmuladd", -2, math.pi / 2), angle).apply("copysign", x)


def acos(x: Value) -> Value:
    is_far, angle = _small_arcsine(x)
    angle = angle.apply("copysign", x)
    return select(is_far, angle.apply("fmuladd", 2, select(x < 0, x.like(math.pi), 0)), x.like(math.pi / 2) - angle)


def atan(x: Value) -> Value:
    size = abs(x)
    is_steep = size > 1
    ratio = select(is_steep, x.like(1) / size, size)
    angle = _odd_function(ratio, ratio * ratio, _ATAN)
    return select(is_steep, x.like(math.pi / 2) - angle, angle).apply("copysign", x)


def atan2(y: Value, x: Value) -> Value:
    is_steep = abs(y) > abs(x)
    low, high = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    ratio = select(low.equals(high), low.differs(0).to(I32).to(x.type.element), low / high)
    angle = _odd_function(ratio, ratio * ratio, _ATAN)
    angle = select(is_steep, x.like(math.pi / 2) - angle, angle)
    return select((x.bits() >> x.type.bits - 1).equals(0), angle, x.like(math.pi) - angle).apply("copysign", y)


ON_F32: dict[str, Callable[..., Value]] = {name: partial(_periodic_of_f32, name) for name in PERIODIC}
