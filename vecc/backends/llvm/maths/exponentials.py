"""Exponentials and logarithms, and the functions that are built on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import truediv

from vecc.backends.llvm.builder import Value, select, signed
from vecc.backends.llvm.maths.steps import nearest, polynomial
from vecc.ir.types import F32, F64, I32, Type

_LN2 = math.log(2)
_LN2_HIGH = round(_LN2 * 2**12) / 2**12
"""Short enough for its product with any exponent to be exact."""
_LN2_REST = 3.1946184945309415e-05
_EXP_RANGES = {F32: (-105, 89), F64: (-746, 710)}
"""Beyond these, `exp` is 0 or infinite."""
_NEGLIGIBLE = {F32: -18, F64: -38}
"""Below these, `exp` is lost in a sum with 1."""
_EXP = ((0.50000036, 0.16666618), (0.041661233, 0.008335938), (0.0014104681, 0.00019629044))
"""The terms of `exp(r)` from `r**2` up, fitted for `abs(r) <= log(2)` to a relative error of 1.5e-8.

They are in pairs that do not wait for one another, since a core cannot see far enough ahead to hide one long chain.
"""
# fmt: off
_LOG_ERFC = {
    F32: (-1.84960561, -2.63895853, -0.843226957, -0.0410259555, 0.0090260562, -0.00115044034),
    F64: (
        -1.8496055099332482, -2.638967514234791, -0.8431072563585271, -0.04156109804545485, 0.010033825420198638,
        -0.0019779029103598397, 0.00023732414365107437, 2.627233844512106e-05, -2.714596872039758e-05,
        9.586078396707796e-06, -2.0302791977894246e-06, 1.1420951919784574e-07, 1.1859513285888949e-07,
        -6.369207619358625e-08, 1.973518004965746e-08, -4.3298447023385e-09, 6.849448588449616e-10,
        -7.47761545158655e-11, 5.048514741287777e-12, -1.5863239143130836e-13,
    ),
}
"""Fitted to `log(erfc(1 + t))` for t from 0 to 3 and to 5, for the least absolute error in `erfc`: 1.6e-8 and 3e-18."""
# fmt: on
_LN2_PARTS = round(_LN2 * 2**40) / 2**40, -1.7239444525614835e-13
_TWO_THIRDS_REST = 3.700743415417188e-17


def _clamp(x: Value, low: float, high: float) -> Value:
    """Passes NaN on."""
    x = select(x < low, low, x)
    return select(x > high, high, x)


def _power_of_two(exponent: Value, type: Type) -> Value:
    return (exponent.to(signed(type.element)) + type.format.bias << type.format.mantissa_bits).bitcast(type)


def _scale(x: Value, exponent: Value) -> Value:
    """In two steps, so that it reaches infinity and the subnormals."""
    half = exponent >> 1
    return x * _power_of_two(half, x.type) * _power_of_two(exponent - half, x.type)


def _small_expm1(r: Value) -> Value:
    """For `abs(r) <= log(2) / 2`."""
    degree = 7 if r.type.element is F32 else 13
    return (r * r).apply("fmuladd", polynomial(r, [1 / math.factorial(n) for n in range(2, degree + 1)]), r)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """`p` and `k` with `exp(x) = (1 + p) * 2**k`."""
    whole, k = nearest(x * (1 / _LN2))
    return _small_expm1(_rest(x, whole)), k


def _rest(x: Value, whole: Value) -> Value:
    """`x - whole * log(2)`."""
    return whole.apply("fmuladd", -_LN2_REST, whole.apply("fmuladd", -_LN2_HIGH, x))


def exp_by_scaling(x: Value, scaled: Callable[[Value, Value], Value]) -> Value:
    """The same bits as `_exp`, for a machine that multiplies by a power of two in one instruction."""
    x = _clamp(x, *_EXP_RANGES[x.type.element])
    whole = (x * (1 / _LN2)).apply("roundeven")
    return scaled(_small_expm1(_rest(x, whole)) + 1, whole)


def exp_by_even_powers(x: Value) -> Value:
    """Of an f32, in two thirds of the instructions of `_exp`.

    The root of an even power of two is one normal float, and two products with it reach infinity and the subnormals.
    """
    x, format = _clamp(x, *_EXP_RANGES[F32]), F32.format
    # Its last place is worth 2, so a sum with it rounds to an even number, and ends in the root's exponent field.
    shift = 2 * (1.5 * 2**format.mantissa_bits + format.bias)
    shifted = x.apply("fmuladd", 1 / _LN2, shift)
    r, root = _rest(x, shifted - shift), (shifted.bits() << format.mantissa_bits).bitcast(x.type)
    square = r * r
    p = square.apply("fmuladd", polynomial(square, [polynomial(r, pair) for pair in _EXP]), r)
    return p.apply("fmuladd", root, root) * root


def _exp(x: Value) -> Value:
    p, k = _exp_parts(_clamp(x, *_EXP_RANGES[x.type.element]))
    return _scale(p + 1, k)


def _exp2(x: Value, element: Type | None = None) -> Value:
    """As an `element`, if that is given."""
    element = element or x.type.element
    x = _clamp(x, -element.format.bias - element.format.mantissa_bits - 2, element.format.bias + 2)
    whole, k = nearest(x)
    return _scale(_small_expm1(((x - whole) * _LN2).to(element)) + 1, k)


def _expm1(x: Value) -> Value:
    p, k = _exp_parts(_clamp(x, _NEGLIGIBLE[x.type.element], _EXP_RANGES[x.type.element][1]))
    half = _power_of_two(k - 1, x.type)  # 2**k itself may overflow where the result does not
    return select(k.equals(0), p, half.apply("fmuladd", p, half - 0.5) * 2).apply("copysign", x)


def _tanh(x: Value) -> Value:
    p, k = _exp_parts(_clamp(abs(x) * 2, 0, 2 - _NEGLIGIBLE[x.type.element]))
    scale = _power_of_two(k, x.type)
    growth = scale.apply("fmuladd", p, scale - 1)
    return (growth / (growth + 2)).apply("copysign", x)


def _split_exponent(x: Value) -> tuple[Value, Value]:
    """`m` within a factor `sqrt(2)` of 1, and `k`, with `x = m * 2**k`. For a positive, finite `x`."""
    places, is_subnormal = x.type.format.mantissa_bits, x < 2.0 ** (1 - x.type.format.bias)
    bits = select(is_subnormal, x * 2.0 ** (places + 1), x).bitcast(signed(x.type))
    k = bits - x.like(math.sqrt(0.5)).bitcast(bits.type) >> places
    exponent = select(is_subnormal, k - (places + 1), k).to(I32).to(x.type.element)
    return (bits - (k << places)).bitcast(x.type), exponent


def _log_near_one(m: Value, terms: int | None = None) -> Value:
    """The series of `2 * atanh(s)`, arranged so that the largest term, `m - 1`, is exact."""
    f, terms = m - 1, terms or (4 if m.type.element is F32 else 10)
    s = f / (m + 1)
    square = s * s
    return s.apply("fmuladd", square * polynomial(square, [2 / (2 * n + 3) for n in range(terms)]) - f, f)


def _with_log_limits(x: Value, result: Value) -> Value:
    outside = select(x.equals(0), -math.inf, select(x < 0, math.nan, x).to(result.type.element))
    return select((x > 0) & (x < math.inf), result, outside)


def _log(x: Value, correction: Value | None = None) -> Value:
    m, k = _split_exponent(x)
    small = _log_near_one(m) if correction is None else _log_near_one(m) + correction
    return _with_log_limits(x, k.apply("fmuladd", _LN2_HIGH, k.apply("fmuladd", _LN2_REST, small)))


def _log2(x: Value) -> Value:
    m, k = _split_exponent(x)
    return _with_log_limits(x, _log_near_one(m).apply("fmuladd", 1 / _LN2, k))


def _log1p(x: Value) -> Value:
    total = x + 1
    return _log(total, correction=(x - (total - 1)) / total).apply("copysign", x)


def _size_to_power_of_f32(size: Value, y: Value) -> Value:
    """The exponent multiplies the logarithm's error, so that takes an f64."""
    m, k = _split_exponent(size)
    log2 = _with_log_limits(size, _log_near_one(m.to(F64), terms=6).apply("fmuladd", 1 / _LN2, k.to(F64)))
    return _exp2(log2 * y.to(F64), F32)


def _size_to_power_of_f64(size: Value, y: Value) -> Value:
    """Here the logarithm takes two of them."""
    log, log_rest = _log_in_two_parts(size)
    power, rest = _product(y, _with_log_limits(size, log))
    rest = select(abs(power) < -_EXP_RANGES[F64][0], y.apply("fma", log_rest, rest), 0)
    p, k = _exp_parts(_clamp(power, *_EXP_RANGES[F64]))
    return _scale(rest.apply("fma", p + 1, p) + 1, k)


def _product(a: Value, b: Value) -> tuple[Value, Value]:
    """Rounded, and what the rounding took."""
    return (rounded := a * b), a.apply("fma", b, -rounded)


def _sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """Likewise."""
    return (rounded := larger + smaller), smaller - (rounded - larger)


def _log_in_two_parts(x: Value) -> tuple[Value, Value]:
    """To 64 bits: `2 * s + 2 / 3 * s**3` keeps what each step rounds away, and the rest of the series need not."""
    m, k = _split_exponent(x)
    f, divisor = m - 1, m + 1
    s = f / divisor
    s_rest = ((-s).apply("fma", divisor, f) - s * (m - (divisor - 1))) / divisor
    square, square_rest = _product(s, s)
    cube, cube_rest = _product(square, s)
    third, third_rest = _product(cube, x.like(2 / 3))
    third_rest += (cube_rest + square_rest * s + square * s_rest * 3) * (2 / 3) + cube * _TWO_THIRDS_REST
    series = cube * square * polynomial(square, [2 / (2 * n + 5) for n in range(11)])
    near_one, near_rest = _sum(s * 2, third)
    whole, whole_rest = _sum(k * _LN2_PARTS[0], near_one)
    return _sum(whole, series + (third_rest + s_rest * 2 + near_rest + whole_rest + k * _LN2_PARTS[1]))


def _pow(x: Value, y: Value) -> Value:
    size, to_power = abs(x), _size_to_power_of_f32 if x.type.element is F32 else _size_to_power_of_f64
    result = select(size.equals(1) & ~y.is_nan(), 1, to_power(size, y))
    is_whole, half = y.apply("trunc").equals(y), y * 0.5
    result = select(is_whole & half.apply("trunc").differs(half), result.apply("copysign", x), result)
    result = select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return select(x.equals(1) | y.equals(0), 1, result)


def _erf(x: Value) -> Value:
    terms, flat_from = (11, 4) if x.type.element is F32 else (19, 6)
    series = [(-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(terms)]
    near_zero = x.apply("fmuladd", polynomial(x * x, [series[0] - 1, *series[1:]]), x)
    p, k = _exp_parts(polynomial(_clamp(abs(x), 1, flat_from) - 1, _LOG_ERFC[x.type.element]))
    return select(abs(x) >= 1, x.like(1) - (p + 1) * _power_of_two(k, x.type), near_zero).apply("copysign", x)


def sigmoid(x: Value, exp: Callable[[Value], Value] = _exp, divide: Callable[[Value, Value], Value] = truediv) -> Value:
    """The exponent is never positive, so nothing overflows, and `divide` gets a divisor from 1 to 2."""
    small = exp(-abs(x))
    return divide(select(x < 0, small, 1), small + 1)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": _exp,
    "exp2": _exp2,
    "expm1": _expm1,
    "log": _log,
    "log2": _log2,
    "log1p": _log1p,
    "tanh": _tanh,
    "sigmoid": sigmoid,
    "erf": _erf,
    "pow": _pow,
}
