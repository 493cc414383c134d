"""The f32 maths functions within 4 ulp, in plain arithmetic: it stays a vector and needs no library."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from vecc.backends.llvm.builder import Value, select
from vecc.ir.types import F32, F64, I32

_LN2 = math.log(2)
_LN2_HIGH = round(_LN2 * 2**12) / 2**12
"""Short enough for its product with any exponent to be exact."""
_HALF_PI_PARTS = float.fromhex("0x1.921fb544p0"), float.fromhex("0x1.0b4611a626331p-34")
_TWO_OVER_PI_BITS, _TWO_OVER_PI = 208, 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE51
_LOG_ERFC = (-1.84960561, -2.63895853, -0.843226957, -0.0410259555, 0.0090260562, -0.00115044034)
"""Fitted to `log(erfc(1 + t))` for t from 0 to 3, for the least absolute error in `erfc`: 1.6e-8."""


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """From the constant term up."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.apply("fmuladd", x, coefficient)
    return result


def _clamp(x: Value, low: float, high: float) -> Value:
    """Passes NaN on."""
    x = select(x < low, low, x)
    return select(x > high, high, x)


def _nearest(x: Value) -> tuple[Value, Value]:
    """A small `x` rounded, as a float and as an i32. Adding a large enough number leaves it in the low bits."""
    shift = x.like(1.5 * 2**x.type.format.mantissa_bits)
    shifted = x + shift
    return shifted - shift, (shifted.bits() - shift.bits()).to(I32)


def _power_of_two(exponent: Value) -> Value:
    return (exponent + 127 << 23).bitcast(F32.vector(exponent.type.lanes))


def _scale(x: Value, exponent: Value) -> Value:
    """In two steps, so that it reaches infinity and the subnormals."""
    half = exponent >> 1
    return x * _power_of_two(half) * _power_of_two(exponent - half)


def _small_expm1(r: Value) -> Value:
    """For `abs(r) <= log(2) / 2`."""
    return (r * r).apply("fmuladd", _polynomial(r, [1 / math.factorial(n) for n in range(2, 8)]), r)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """`p` and `k` with `exp(x) = (1 + p) * 2**k`."""
    whole, k = _nearest(x * (1 / _LN2))
    return _expm1_of_rest(x, whole), k


def _expm1_of_rest(x: Value, whole: Value) -> Value:
    """Of `x - whole * log(2)`."""
    return _small_expm1(whole.apply("fmuladd", _LN2_HIGH - _LN2, whole.apply("fmuladd", -_LN2_HIGH, x)))


def exp_by_scaling(x: Value, scaled: Callable[[Value, Value], Value]) -> Value:
    """The same bits as `_exp`, for a machine that multiplies by a power of two in one instruction."""
    x = _clamp(x, -105, 89)
    whole = (x * (1 / _LN2)).apply("roundeven")
    return scaled(_expm1_of_rest(x, whole) + 1, whole)


def _exp(x: Value) -> Value:
    p, k = _exp_parts(_clamp(x, -105, 89))
    return _scale(p + 1, k)


def _exp2(x: Value) -> Value:
    """Also takes an f64."""
    x = _clamp(x, -152, 129)
    whole, k = _nearest(x)
    return _scale(_small_expm1(((x - whole) * _LN2).to(F32)) + 1, k)


def _expm1(x: Value) -> Value:
    p, k = _exp_parts(_clamp(x, -18, 89))
    half = _power_of_two(k - 1)  # 2**k itself may overflow where the result does not
    return select(k.equals(0), p, half.apply("fmuladd", p, half - 0.5) * 2).apply("copysign", x)


def _tanh(x: Value) -> Value:
    p, k = _exp_parts(_clamp(abs(x) * 2, 0, 20))
    scale = _power_of_two(k)
    growth = scale.apply("fmuladd", p, scale - 1)
    return (growth / (growth + 2)).apply("copysign", x)


def _split_exponent(x: Value) -> tuple[Value, Value]:
    """`m` within a factor `sqrt(2)` of 1, and `k`, with `x = m * 2**k`. For a positive, finite `x`."""
    is_subnormal = x < 2.0**-126
    bits = select(is_subnormal, x * 2.0**24, x).bitcast(I32.vector(x.type.lanes))
    k = bits - x.like(math.sqrt(0.5)).bitcast(bits.type) >> 23
    return (bits - (k << 23)).bitcast(x.type), select(is_subnormal, k - 24, k).to(F32)


def _log_near_one(m: Value, terms: int = 4) -> Value:
    """The series of `2 * atanh(s)`, arranged so that the largest term, `m - 1`, is exact."""
    f = m - 1
    s = f / (m + 1)
    square = s * s
    return s.apply("fmuladd", square * _polynomial(square, [2 / (2 * n + 3) for n in range(terms)]) - f, f)


def _with_log_limits(x: Value, result: Value) -> Value:
    outside = select(x.equals(0), -math.inf, select(x < 0, math.nan, x).to(result.type.element))
    return select((x > 0) & (x < math.inf), result, outside)


def _log(x: Value, correction: Value | None = None) -> Value:
    m, k = _split_exponent(x)
    small = _log_near_one(m) if correction is None else _log_near_one(m) + correction
    return _with_log_limits(x, k.apply("fmuladd", _LN2_HIGH, k.apply("fmuladd", _LN2 - _LN2_HIGH, small)))


def _log2(x: Value) -> Value:
    m, k = _split_exponent(x)
    return _with_log_limits(x, _log_near_one(m).apply("fmuladd", 1 / _LN2, k))


def _log1p(x: Value) -> Value:
    total = x + 1
    return _log(total, correction=(x - (total - 1)) / total).apply("copysign", x)


def _pow(x: Value, y: Value) -> Value:
    # The exponent multiplies the logarithm's error, so that takes an f64.
    size = abs(x)
    m, k = _split_exponent(size)
    log2 = _with_log_limits(size, _log_near_one(m.to(F64), terms=6).apply("fmuladd", 1 / _LN2, k.to(F64)))
    result = select(size.equals(1) & ~y.is_nan(), 1, _exp2(log2 * y.to(F64)))
    is_whole, half = y.apply("trunc").equals(y), y * 0.5
    result = select(is_whole & half.apply("trunc").differs(half), result.apply("copysign", x), result)
    result = select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return select(x.equals(1) | y.equals(0), 1, result)


def _quarter_turns(x: Value) -> tuple[Value, Value]:
    """`r` within `pi / 4` of 0, and `k`, with `x = r + k * pi / 2` up to whole turns."""
    code, wide = x.code, x.to(F64)
    whole, k = _nearest(wide * (2 / math.pi))
    r = whole.apply("fmuladd", -_HALF_PI_PARTS[1], whole.apply("fmuladd", -_HALF_PI_PARTS[0], wide)).to(F32)
    is_large = abs(x) > 2.0**20
    before, large, after = code.block, code.fresh("large"), code.fresh("join")
    code.branch(~is_large.any(), after, large, likely=True)
    code.start(large)
    large_r, large_k = _quarter_turns_of_large(wide)
    large_r, large_k = select(is_large, large_r, r), select(is_large, large_k, k)
    code.jump(after)
    code.start(after)
    return code.phi((r, before), (large_r, large)), code.phi((k, before), (large_k, large))


def _quarter_turns_of_large(x: Value) -> tuple[Value, Value]:
    """Multiplies by `2 / pi` 26 bits at a time. Each product is exact in f64, so its whole turns can be dropped."""
    fraction, k = x.like(0), x.code.constant(0, I32.vector(x.type.lanes))
    for position in range(26, _TWO_OVER_PI_BITS + 1, 26):
        turns = x * math.ldexp(_TWO_OVER_PI >> _TWO_OVER_PI_BITS - position & (1 << 26) - 1, -position - 2)
        fraction += (turns - turns.apply("trunc")) * 4
        whole, more = _nearest(fraction)
        fraction, k = fraction - whole, k + more
    return (fraction * (math.pi / 2)).to(F32), k


def _sine(r: Value, k: Value) -> Value:
    """Of `r + k * pi / 2`."""
    square = r * r
    sine = r * _polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(5)])
    cosine = _polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in range(6)])
    return (select((k & 1).equals(0), sine, cosine).bits() ^ (k & 2) << 30).bitcast(r.type)


def _sin(x: Value) -> Value:
    return select(x.equals(0), x, _sine(*_quarter_turns(x)))


def _cos(x: Value) -> Value:
    r, k = _quarter_turns(x)
    return _sine(r, k + 1)


def _erf(x: Value) -> Value:
    series = [(-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(11)]
    near_zero = x.apply("fmuladd", _polynomial(x * x, [series[0] - 1, *series[1:]]), x)
    p, k = _exp_parts(_polynomial(_clamp(abs(x), 1, 4) - 1, _LOG_ERFC))
    return select(abs(x) >= 1, x.like(1) - (p + 1) * _power_of_two(k), near_zero).apply("copysign", x)


def _atan2(y: Value, x: Value) -> Value:
    is_steep = abs(y) > abs(x)
    low, high = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    ratio = select(low.equals(high), low.differs(0).to(I32).to(F32), low / high)
    is_far = ratio > 0.5  # then measure from the diagonal, where the series is short again
    t = select(is_far, (ratio - 1) / (ratio + 1), ratio)
    square = t * t
    angle = (t * square).apply("fmuladd", _polynomial(square, [(-1) ** n / (2 * n + 1) for n in range(1, 11)]), t)
    angle = select(is_far, angle + math.pi / 4, angle)
    angle = select(is_steep, x.like(math.pi / 2) - angle, angle)
    return select((x.bits() >> 31).equals(0), angle, x.like(math.pi) - angle).apply("copysign", y)


_ON_F32: dict[str, Callable[..., Value]] = {
    "exp": _exp,
    "exp2": _exp2,
    "expm1": _expm1,
    "log": _log,
    "log2": _log2,
    "log1p": _log1p,
    "sin": _sin,
    "cos": _cos,
    "tanh": _tanh,
    "erf": _erf,
    "atan2": _atan2,
    "pow": _pow,
}


def inline(function: str, *args: Value) -> Value | None:
    """One of `MATH_FUNCTIONS`, or None if it takes a library in this type."""
    if function == "rsqrt":
        return args[0].like(1) / args[0].apply("sqrt")
    return _ON_F32[function](*args) if args[0].type.element is F32 else None
