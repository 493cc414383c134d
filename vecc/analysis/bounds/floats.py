"""Interval arithmetic on floats, for those that feed an index.

Rounding is monotonic, so an operation on the ends, made in the program's own type, gives the exact ends.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from vecc.analysis.bounds.exact import clamped
from vecc.analysis.bounds.formulas import all_hold, formula_of, is_true
from vecc.analysis.bounds.intervals import Interval, hull_of_cases
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.ir import build
from vecc.ir.arithmetic import compute, convert, round_to, sigmoid
from vecc.ir.expr import FALSE, TRUE, Expr, Op, const
from vecc.ir.types import BOOL, F32, F64, I64, U64, Type

FORMULA_TYPES = (F32, F64)
"""The launchers compute in these alone, so the ends of a narrower type are always constants."""


class FloatInterval(NamedTuple):
    """The values from `low` to `high`, and NaN where `nan` is true. The two zeros are one value here."""

    low: Expr
    high: Expr
    nan: Expr
    least: float
    greatest: float
    """`least` and `greatest` hold at every launch."""

    @property
    def type(self) -> Type:
        return self.low.type

    @property
    def is_finite(self) -> bool:
        return -math.inf < self.least and self.greatest < math.inf


def between(type: Type, least: float = -math.inf, greatest: float = math.inf, nan: Expr = TRUE) -> FloatInterval:
    least, greatest = round_to(least, type), round_to(greatest, type)
    return FloatInterval(const(least, type), const(greatest, type), nan, least, greatest)


def constant(type: Type, value: float) -> FloatInterval:
    return between(type, 0, 0) if math.isnan(value) else between(type, value, value, FALSE)


def _interval(low: Expr, high: Expr, nan: Expr, least: float, greatest: float) -> FloatInterval:
    if low.type not in FORMULA_TYPES or least == greatest:
        return between(low.type, least, greatest, nan)
    return FloatInterval(low, high, nan, least, greatest)


def formula(expr: Expr, bounds: FloatInterval) -> FloatInterval:
    """The one value of a launch formula that lies within `bounds`."""
    if bounds.nan is FALSE:
        return _interval(expr, expr, FALSE, bounds.least, bounds.greatest)
    nan = build.ne(expr, expr)
    value = build.select(nan, const(min(max(0.0, bounds.least), bounds.greatest), expr.type), expr)
    return _interval(value, value, nan, bounds.least, bounds.greatest)


def _pick(op: Op, a: Expr, b: Expr) -> Expr:
    for end, other in ((a, b), (b, a)):
        if end.op is Op.CONST and math.isinf(end.value):
            return end if (end.value < 0) == (op is Op.MIN) else other
    return a if a is b else build.binary(op, a, b)


def _extremes(low_op: Op, high_op: Op, a: FloatInterval, b: FloatInterval, nan: Expr) -> FloatInterval:
    least, greatest = compute(low_op, F64, (a.least, b.least)), compute(high_op, F64, (a.greatest, b.greatest))
    return _interval(_pick(low_op, a.low, b.low), _pick(high_op, a.high, b.high), nan, least, greatest)


def hull(a: FloatInterval, b: FloatInterval) -> FloatInterval:
    return _extremes(Op.MIN, Op.MAX, a, b, build.any_of([a.nan, b.nan]))


def meet(a: FloatInterval, b: FloatInterval) -> FloatInterval:
    both = _extremes(Op.MAX, Op.MIN, a, b, build.all_of([a.nan, b.nan]))
    return both if both.least <= both.greatest else a._replace(nan=both.nan)


def below(limit: FloatInterval, strictly: bool) -> FloatInterval:
    """The values that can compare as less than `limit`, or as less or equal."""
    if strictly:
        # This factor takes a positive number to the one before it, and takes no number further down.
        limit = _arithmetic(Op.MUL, limit, constant(limit.type, 1 - 2.0**-limit.type.format.digits))
    return _interval(const(-math.inf, limit.type), limit.high, FALSE, -math.inf, limit.greatest)


def above(limit: FloatInterval, strictly: bool) -> FloatInterval:
    return _negative(below(_negative(limit), strictly))


def _negative(a: FloatInterval) -> FloatInterval:
    low, high = (end.args[0] if end.op is Op.NEG else build.fold(Op.NEG, a.type, (end,)) for end in (a.high, a.low))
    return FloatInterval(low, high, a.nan, -a.greatest, -a.least)


def _monotonic(op: Op, type: Type, a: FloatInterval) -> FloatInterval:
    least, greatest = (compute(op, type, [end]) for end in (a.least, a.greatest))
    return _interval(build.fold(op, type, (a.low,)), build.fold(op, type, (a.high,)), a.nan, least, greatest)


def _is_infinite(end: Expr) -> bool:
    return end.op is Op.CONST and math.isinf(end.value)


def _arithmetic(op: Op, a: FloatInterval, b: FloatInterval) -> FloatInterval:
    """`+`, `*` or `/`."""
    type = a.type
    corners = [compute(op, type, (p, q)) for p in (a.least, a.greatest) for q in (b.least, b.greatest)]
    pole = op is Op.DIV and _has_zero(b)
    makes_nan = any(map(math.isnan, corners)) or _meets_zero_for_nan(op, a, b)
    numbers = [0.0 if math.isnan(corner) else corner for corner in corners]
    least, greatest = (-math.inf, math.inf) if pole else (min(numbers), max(numbers))
    inherited = build.any_of([a.nan, b.nan])
    lows, highs = _extreme_corners(op, a, b)
    tests = [_finite(side) for side in (a, b) if makes_nan]
    if pole:
        tests.append(build.any_of([build.lt(const(0, type), b.low), build.lt(b.high, const(0, type))]))
    safe = build.all_of(tests)

    def end(pick: Op, pairs: list[tuple[Expr, Expr]], fallback: float) -> Expr:
        if any(_is_infinite(operand) for pair in pairs for operand in pair):
            return const(fallback, type)
        precise = reduce(lambda p, q: _pick(pick, p, q), dict.fromkeys(build.binary(op, *pair) for pair in pairs))
        return build.select(safe, precise, const(fallback, type))

    nan = build.any_of([inherited, build.negate(safe)]) if makes_nan else inherited
    return _interval(end(Op.MIN, lows, least), end(Op.MAX, highs, greatest), nan, least, greatest)


def _has_zero(a: FloatInterval) -> bool:
    return a.least <= 0 <= a.greatest


def _meets_zero_for_nan(op: Op, a: FloatInterval, b: FloatInterval) -> bool:
    """Whether it may be 0 / 0 or 0 * inf, which need not be at a corner."""
    if op is Op.DIV:
        return _has_zero(a) and _has_zero(b)
    return op is Op.MUL and any(_has_zero(one) and not other.is_finite for one, other in ((a, b), (b, a)))


def _extreme_corners(
    op: Op, a: FloatInterval, b: FloatInterval
) -> tuple[list[tuple[Expr, Expr]], list[tuple[Expr, Expr]]]:
    """The pairs of ends that can give the least result, and those that can give the greatest."""
    if op is Op.ADD:
        return [(a.low, b.low)], [(a.high, b.high)]
    if a.least >= 0 and b.least >= 0:
        for_low, for_high = (b.low, b.high) if op is Op.MUL else (b.high, b.low)
        return [(a.low, for_low)], [(a.high, for_high)]
    if b.low is b.high and b.least >= 0:
        return [(a.low, b.low)], [(a.high, b.low)]
    corners = [(p, q) for p in (a.low, a.high) for q in (b.low, b.high)]
    return corners, corners


def _finite(a: FloatInterval) -> Expr:
    if _is_infinite(a.low) or _is_infinite(a.high):
        return FALSE
    low = TRUE if a.least > -math.inf else build.lt(const(-math.inf, a.type), a.low)
    return build.all_of([low, TRUE if a.greatest < math.inf else build.lt(a.high, const(math.inf, a.type))])


def _blurred(a: FloatInterval, ulps: int) -> FloatInterval:
    slack = ulps * 2.0 ** (1 - a.type.format.digits)
    return _arithmetic(Op.MUL, a, between(a.type, max(1 - slack, 0), 1 + slack, FALSE))


def _fma(a: FloatInterval, b: FloatInterval, c: FloatInterval) -> FloatInterval:
    wide = [_monotonic(Op.CAST, F64, operand) for operand in (a, b, c)]
    product = _arithmetic(Op.MUL, wide[0], wide[1])
    if a.type is not F64:
        return _monotonic(Op.CAST, a.type, _blurred(_arithmetic(Op.ADD, product, wide[2]), 2))
    return _arithmetic(Op.ADD, _blurred(product, 2), c) if product.is_finite else between(F64)


def total(terms: Sequence[FloatInterval], repeats: int = 1) -> FloatInterval:
    """A sum of each term, up to `repeats` times if that is over 1, in any order."""
    type = terms[0].type
    error = len(terms) * repeats * 2.0 ** (1 - type.format.digits)
    slack = error * repeats * sum(max(-term.least, term.greatest) for term in terms)
    if not (error < 0.5 and math.isfinite(round_to(slack / error * 2, type))):
        return between(type, 0 if all(term.least >= 0 for term in terms) else -math.inf)
    found = reduce(lambda a, b: _arithmetic(Op.ADD, a, b), terms)
    if repeats > 1:
        found = _arithmetic(Op.MUL, found, between(type, 0, repeats, FALSE))
    down, up = any(term.least < 0 for term in terms), any(term.greatest > 0 for term in terms)
    if down and up:
        return _arithmetic(Op.ADD, found, between(type, -2 * slack, 2 * slack, FALSE))
    return _blurred(found, 2 * len(terms) * repeats)


def _rising(function: Callable[[float], float], domain: float, lowest: float, highest: float) -> _MathRule:
    def value(at: float) -> float:
        try:
            return function(at) if at > domain else lowest
        except OverflowError:
            return highest

    return lambda a: (value(a.least), value(a.greatest), lowest, highest, a.least < domain)


def _on_unit_range(monotonic: Callable[[float], float], lowest: float, a: FloatInterval) -> _MathRange:
    ends = [monotonic(min(max(end, -1), 1)) for end in (a.least, a.greatest)]
    return min(ends), max(ends), lowest, math.inf, a.least < -1 or a.greatest > 1


def _tan(a: FloatInterval) -> _MathRange:
    if -math.pi / 2 < a.least and a.greatest < math.pi / 2:
        return math.tan(a.least), math.tan(a.greatest), -math.inf, math.inf, False
    return _ANYTHING


def _hypot(*sides: FloatInterval) -> _MathRange:
    shortest = math.hypot(*(max(side.least, -side.greatest, 0) for side in sides))
    longest = math.hypot(*(max(-side.least, side.greatest) for side in sides))
    # Just under the greatest float, an error of a few ulp may still leave the result finite.
    return min(shortest, sides[0].type.format.greatest), longest, 0, math.inf, False


def _pow(a: FloatInterval, b: FloatInterval) -> _MathRange:
    if a.least < 0:
        return _ANYTHING
    if b.least < 0 or b.greatest * math.log2(max(a.greatest, 2)) > 1000:
        least = -math.inf if a.least == 0 else 0  # -0 to a negative odd power
        return least, math.inf, least, math.inf, False
    corners = [abs(p) ** q for p in (a.least, a.greatest) for q in (b.least, b.greatest)]
    return min(corners), max(corners), 0, math.inf, False


_MathRange = tuple[float, float, float, float, bool]
"""The true least and greatest result, two limits that no rounding error passes, and whether NaN may arise."""
_MathRule = Callable[..., _MathRange]

_ANYTHING = (-math.inf, math.inf, -math.inf, math.inf, True)
_MATH_RULES: dict[str, _MathRule] = {
    "exp": _rising(math.exp, -math.inf, 0, math.inf),
    "exp2": _rising(math.exp2, -math.inf, 0, math.inf),
    "expm1": _rising(math.expm1, -math.inf, -1, math.inf),
    "log": _rising(math.log, 0, -math.inf, math.inf),
    "log2": _rising(math.log2, 0, -math.inf, math.inf),
    "log1p": _rising(math.log1p, -1, -math.inf, math.inf),
    "tanh": _rising(math.tanh, -math.inf, -1, 1),
    "erf": _rising(math.erf, -math.inf, -1, 1),
    "sigmoid": _rising(sigmoid, -math.inf, 0, 1),
    "cbrt": _rising(math.cbrt, -math.inf, -math.inf, math.inf),
    "atan": lambda a: (math.atan(a.least), math.atan(a.greatest), -math.inf, math.inf, False),
    "asin": partial(_on_unit_range, math.asin, -math.inf),
    "acos": partial(_on_unit_range, math.acos, 0),
    "tan": _tan,
    "hypot": _hypot,
    "sin": lambda a: (-1, 1, -1, 1, not a.is_finite),
    "cos": lambda a: (-1, 1, -1, 1, not a.is_finite),
    "atan2": lambda a, b: (-math.pi, math.pi, -math.inf, math.inf, False),
    "rsqrt": lambda a: (a.greatest**-0.5, a.least**-0.5, 0, math.inf, False) if a.least > 0 else _ANYTHING,
    "pow": _pow,
}


def _math(name: str, operands: list[FloatInterval]) -> FloatInterval:
    type = operands[0].type
    least, greatest, lowest, highest, makes_nan = _MATH_RULES[name](*operands)
    nan = TRUE if makes_nan else build.any_of(operand.nan for operand in operands)
    found = _blurred(between(type, least, greatest, nan), 6)
    if name == "pow" and nan is not FALSE:
        found = hull(found, constant(type, 1))  # NaN ** 0 and 1 ** NaN
    return between(type, max(found.least, lowest), min(found.greatest, highest), nan)


def apply(op: Op, type: Type, operands: list[FloatInterval], attr: object = None) -> FloatInterval:
    """The range of an operation from floats to a float."""
    a, b = operands[0], operands[-1]
    match op:
        case Op.ADD | Op.MUL | Op.DIV:
            return _arithmetic(op, a, b)
        case Op.SUB:
            return _arithmetic(Op.ADD, a, _negative(b))
        case Op.NEG:
            return _negative(a)
        case Op.MIN | Op.MAX:
            return _extremes(op, op, a, b, build.any_of([a.nan, b.nan]))
        case Op.ABS:
            return apply(Op.MAX, type, [apply(Op.MAX, type, [a, _negative(a)]), constant(type, 0)])
        case Op.CAST | Op.FLOOR | Op.CEIL | Op.ROUND | Op.TRUNC:
            return _monotonic(op, type, a)
        case Op.SQRT:
            root = _monotonic(op, type, apply(Op.MAX, type, [a, constant(type, 0)]))
            return root if a.least >= 0 else root._replace(nan=TRUE)
        case Op.FMA:
            return _fma(*operands)
        case Op.MOD:
            return hull(b, constant(type, 0))._replace(nan=TRUE)
        case Op.FLOORDIV:
            # The exact quotient may lie just under a whole number that the rounded one reaches.
            ratio = _blurred(_arithmetic(Op.DIV, a, b), 4)
            whole = _monotonic(Op.FLOOR, type, ratio)
            if not (a.least >= 0 and b.least >= 0):
                whole = _arithmetic(Op.ADD, whole, between(type, -1, 0, FALSE))
            return whole if a.is_finite and not b.least <= 0 <= b.greatest else whole._replace(nan=TRUE)
        case Op.MATH:
            return _math(str(attr), operands)
    return between(type)


def from_integers(known: Knowledge, a: Interval, type: Type) -> FloatInterval:
    least, greatest = (round_to(end, type) for end in a.constant_range(known))
    low, high = (
        build.select(all_hold(end.needs), build.cast(end.expr, type), const(fallback, type))
        for end, fallback in ((formula_of(known, a.low), least), (formula_of(known, a.high), greatest))
    )
    return _interval(low, high, FALSE, min(least, greatest), greatest)


def to_integers(known: Knowledge, a: FloatInterval, type: Type) -> Interval:
    if type is BOOL:
        return Interval.between(0, 1)
    least, greatest = convert(a.least, type), convert(a.greatest, type)

    def end(value: Expr, fallback: int) -> tuple[Poly, bool]:
        """With whether it is open."""
        if value.op is Op.CONST or (type is U64 and greatest > I64.max):
            return Poly((), convert(value.value, type) if value.op is Op.CONST else fallback), True
        return clamped(known, Poly.atom(build.cast(value, type)), least, greatest), False

    (low, open_below), (high, open_above) = end(a.low, least), end(a.high, greatest)
    numbers = Interval(low, high, open_below, open_above).closed_where_small(known)
    if a.nan is FALSE:
        return numbers
    return hull_of_cases(known, (), numbers, () if a.nan is TRUE else (is_true(a.nan),), Interval.between(0, 0))
