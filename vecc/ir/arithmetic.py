"""The language's arithmetic on Python scalars, for folding constants and working out launch formulas."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, walk
from vecc.ir.types import BOOL, F32, F64, FLOAT_TYPES, Type, standard_float

Scalar = Any
"""An int, a bool or a float, as the expression's type says."""

_DIGITS_AND_EXPONENTS = {t: (t.format.digits, t.format.least_exponent, t.format.greatest_exponent) for t in FLOAT_TYPES}
_PACKING = {
    t: (struct.Struct({16: "<e", 32: "<f", 64: "<d"}[standard_float(t).bits]), standard_float(t).bits - t.bits)
    for t in FLOAT_TYPES
    if not t.is_fp8
}
"""How `struct` packs each float, and how many low bits of that the float lacks."""


def round_to(value: float, type: Type) -> float:
    """The nearest value of a float type, ties to even. An int of any size is rounded once.

    An fp8 never overflows: it gives its greatest finite value, and an infinity only for one that it has.
    """
    if type.is_fp8 and abs(value) > type.format.greatest and (abs(value) < math.inf or not type.format.has_infinities):
        return type.format.greatest if value > 0 else -type.format.greatest
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    if isinstance(value, float) and abs(value) < 1e38 and type in (F32, F64):
        packer = _PACKING[type][0]
        return float(packer.unpack(packer.pack(value))[0])
    digits, least, greatest = _DIGITS_AND_EXPONENTS[type]
    numerator, denominator = abs(value).as_integer_ratio()
    exponent = numerator.bit_length() - denominator.bit_length()
    unit = max(exponent, least) - digits + 1
    denominator <<= max(unit, 0)
    steps, rest = divmod(numerator << max(-unit, 0), denominator)
    steps += 2 * rest > denominator or (2 * rest == denominator and steps % 2 == 1)
    magnitude = math.inf if steps.bit_length() + unit > greatest + 1 else math.ldexp(steps, unit)
    return magnitude if value > 0 else -magnitude


def is_too_large(value: float, type: Type) -> bool:
    """Whether rounding it to a float type would overflow or saturate."""
    rounded = round_to(value, type)
    return rounded != value and (abs(value) > type.format.greatest if type.is_fp8 else math.isinf(rounded))


@cache
def fp8_values(type: Type) -> tuple[float, ...]:
    """The value of each of the 256 codes. From 0 up to the greatest they rise."""
    format = type.format
    values = []
    for code in range(format.sign_mask):
        exponent, mantissa = divmod(code, 1 << format.mantissa_bits)
        steps = mantissa + (bool(exponent) << format.mantissa_bits)
        value = math.ldexp(steps, max(exponent, 1) - format.bias - format.mantissa_bits)
        values.append(value if value <= format.greatest else math.nan if mantissa else math.inf)
    return (*values, *(-value for value in values))


@cache
def _fp8_codes(type: Type) -> dict[str, int]:
    """By `float.hex`, which tells the two zeros apart. NaN has the code that the hardware gives it."""
    return {value.hex(): code for code, value in enumerate(fp8_values(type))} | {"nan": type.format.sign_mask - 1}


def to_bits(value: Scalar, type: Type) -> int:
    if not type.is_float:
        return int(value) & (1 << type.bits) - 1
    if type.is_fp8:
        return _fp8_codes(type)[float(value).hex()]
    packer, missing_bits = _PACKING[type]
    return int.from_bytes(packer.pack(value), "little") >> missing_bits


def from_bits(bits: int, type: Type) -> Scalar:
    if not type.is_float:
        return bool(bits) if type is BOOL else type.wrap(bits)
    if type.is_fp8:
        return fp8_values(type)[bits]
    packer, missing_bits = _PACKING[type]
    return packer.unpack((bits << missing_bits).to_bytes(packer.size, "little"))[0]


def convert(value: Scalar, type: Type) -> Scalar:
    if type is BOOL:
        return value != 0
    if type.is_fp8 and abs(value) == math.inf:
        return math.copysign(type.format.greatest, value)
    if type.is_float:
        return round_to(value, type)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(min(max(value, type.min), type.max))
    return type.wrap(value)


def sigmoid(value: float) -> float:
    small = math.exp(-abs(value))
    return (small if value < 0 else 1) / (1 + small)


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _extreme(pick: Callable[..., float]) -> Callable[[float, float], float]:
    return lambda a, b: math.nan if a != a or b != b else pick(a, b, key=lambda v: (v, math.copysign(1, v)))


def _to_whole(method: Callable[[float], int]) -> Callable[[float], float]:
    return lambda a: math.copysign(method(a), a) if math.isfinite(a) else a


_COMMON: dict[Op, Callable[..., Scalar]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.NEG: operator.neg,
    Op.ABS: abs,
}
_ON_INTEGERS: dict[Op, Callable[..., Scalar]] = {
    **_COMMON,
    Op.FLOORDIV: lambda a, b: a // b if b else 0,
    Op.MOD: lambda a, b: a % b if b else 0,
    Op.MIN: min,
    Op.MAX: max,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.NOT: lambda a: -1 - a,
    Op.SHL: lambda a, b: a << b if 0 <= b < 64 else 0,
    Op.SHR: lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
# A double holds over twice the digits of the narrower types, so rounding its result again is still exact.
_ON_FLOATS: dict[Op, Callable[..., Scalar]] = {
    **_COMMON,
    Op.DIV: _divide,
    Op.MIN: _extreme(min),
    Op.MAX: _extreme(max),
    Op.SQRT: lambda a: math.nan if a < 0 else math.sqrt(a),
    Op.FLOOR: _to_whole(math.floor),
    Op.CEIL: _to_whole(math.ceil),
    Op.ROUND: _to_whole(round),
    Op.TRUNC: _to_whole(math.trunc),
}
_UNROUNDED: dict[Op, Callable[..., Scalar]] = {
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.SELECT: lambda condition, a, b: a if condition else b,
    Op.LIKELY: bool,
}


def can_compute(op: Op, type: Type) -> bool:
    """Whether `compute` knows the operation. Launch formulas use only these."""
    known = op is Op.CAST or op in _UNROUNDED or op in (_ON_FLOATS if type.is_float else _ON_INTEGERS)
    return known and type.lanes == 1


def is_formula(expr: Expr) -> bool:
    """Whether it is integer arithmetic that the launcher can do."""
    return expr.level <= LAUNCH_LEVEL and expr in formulas_among(walk([expr]))


def formulas_among(nodes: Iterable[Expr], through_floats: bool = False) -> set[Expr]:
    """Those of which `is_formula` holds. `nodes` has all operands, each before its users.

    `through_floats` also allows floats that are worked out from integers, but still no float argument.
    """
    found: set[Expr] = set()
    for node in nodes:
        if node.level <= LAUNCH_LEVEL and found.issuperset(node.args):
            is_allowed = not node.type.is_float or (through_floats and node.op is not Op.VAR)
            if is_allowed and (not node.args or can_compute(node.op, node.type)):
                found.add(node)
    return found


def compute(op: Op, type: Type, operands: Sequence[Scalar]) -> Scalar:
    if op is Op.CAST:
        return convert(operands[0], type)
    if op in _UNROUNDED:
        return _UNROUNDED[op](*operands)
    if type.is_float:
        return round_to(_ON_FLOATS[op](*operands), type)
    result = type.wrap(_ON_INTEGERS[op](*operands))
    return bool(result) if type is BOOL else result


def compute_lanes(op: Op, type: Type, operands: Sequence[Sequence[Scalar]]) -> tuple[Scalar, ...]:
    """`compute` for each lane, given all the lanes of each operand."""
    if op in _UNROUNDED:
        return tuple(map(_UNROUNDED[op], *operands))
    if type.is_int and op is not Op.CAST:
        exact = tuple(map(_ON_INTEGERS[op], *operands))
        return exact if type.min <= min(exact) and max(exact) <= type.max else tuple(map(type.wrap, exact))
    return tuple([compute(op, type, lane) for lane in zip(*operands, strict=True)])


def evaluate(roots: Iterable[Expr], values: Mapping[Expr, Scalar]) -> list[Scalar]:
    """The value of each root, given one for each variable (or any other node) in it."""
    roots = list(roots)
    known = dict(values)
    for node in walk(roots, known.__contains__):
        is_constant = node.op is Op.CONST
        known[node] = node.value if is_constant else compute(node.op, node.type, [known[arg] for arg in node.args])
    return [known[root] for root in roots]
