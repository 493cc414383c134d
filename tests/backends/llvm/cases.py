"""Every operation at the edges of every type, with what plain Python makes of it."""

import math
import operator
import random
from fractions import Fraction
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from tests.backends.llvm.harness import op, splat
from vecc.ir.arithmetic import compute, convert, fp8_values, from_bits, round_to, to_bits
from vecc.ir.expr import COMPARISONS, Op
from vecc.ir.types import BF16, BOOL, ELEMENT_TYPES, F16, F32, F64, I8, U32, U64

BINARY = (Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.LT, Op.LE, Op.EQ, Op.NE)
WHOLE = (Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC)


class Case(NamedTuple):
    types: tuple
    rows: list
    checks: dict
    """For each name, a function that builds the expression and one that gives the expected value."""

    def formulas(self, *args):
        return [formula(*args) for formula, _ in self.checks.values()]


def edge_values(type):
    if type is BOOL:
        return [False, True]
    if type.is_int:
        values = [0, 1, 2, 3, 7, -1, -2, -7, 100, type.bits - 1, type.bits, type.max // 2 + 1, type.max - 1]
        return sorted({type.wrap(v) for v in [*values, type.max, type.min, type.min + 1]})
    if type.is_fp8:
        return list(fp8_values(type))
    infinity, one = to_bits(math.inf, type), to_bits(1.0, type)
    least_normal = infinity & -infinity
    values = [from_bits(bits, type) for bits in (0, 1, least_normal - 1, least_normal, one + 1, infinity - 1, infinity)]
    values += [round_to(v, type) for v in (0.1, 0.5, 1.0, 1.5, 2.5, 3.0, 1000.0)]
    return [math.nan, *values, *[-v for v in values]]


def random_values(type, count, seed):
    generator = random.Random(seed)
    return [from_bits(generator.getrandbits(type.bits), type) for _ in range(count)]


def plain(name, type, arity):
    result = BOOL if name in COMPARISONS else type
    return lambda *args: op(name, result, *args[:arity]), lambda *values: compute(name, result, values[:arity])


def with_constant(name, type, value):
    return lambda a, _: op(name, type, a, splat(value, a.type)), lambda a, _: compute(name, type, (a, value))


def integer_case(type):
    rows = [*product(edge_values(type), repeat=2), *zip(*[random_values(type, 50, n) for n in (1, 2)], strict=True)]
    binary = (*BINARY, Op.FLOORDIV, Op.MOD, Op.SHL, Op.SHR, Op.AND, Op.OR, Op.XOR)
    checks = {name.name: plain(name, type, 2) for name in binary}
    checks |= {name.name: plain(name, type, 1) for name in (Op.NEG, Op.ABS, Op.NOT)}
    checks["POPCOUNT"] = lambda a, _: op(Op.POPCOUNT, type, a), lambda a, _: to_bits(a, type).bit_count()
    for name, value in product((Op.FLOORDIV, Op.MOD, Op.SHL, Op.SHR), (0, 1, 7, 64, -1, -3)):
        checks[f"{name.name} {value}"] = with_constant(name, type, type.wrap(value))
    for name, count in product((Op.SHL, Op.SHR), (I8, U64)):
        checks[f"{name.name} by {count}"] = (
            lambda a, b, name=name, count=count: op(name, type, a, op(Op.CAST, count, b)),
            lambda a, b, name=name, count=count: compute(name, type, (a, count.wrap(b))),
        )
    for name, divide in ((Op.UDIV, operator.floordiv), (Op.UREM, operator.mod)):
        checks[name.name] = (
            lambda a, b, name=name: op(name, type, a, op(Op.OR, type, b, splat(1, b.type))),
            lambda a, b, divide=divide: type.wrap(divide(to_bits(a, type), to_bits(b | 1, type))),
        )
    return Case((type, type), rows, checks)


def bool_case():
    names = (Op.AND, Op.OR, Op.XOR, Op.MIN, Op.MAX, *sorted(COMPARISONS))
    checks = {name.name: plain(name, BOOL, 2) for name in names} | {"NOT": plain(Op.NOT, BOOL, 1)}
    checks["SELECT"] = lambda a, b: op(Op.SELECT, BOOL, a, b, op(Op.NOT, BOOL, b)), operator.eq
    return Case((BOOL, BOOL), list(product((False, True), repeat=2)), checks)


def _numpy(function, type):
    def expected(a, b):
        scalar = np.float64 if type is F64 else np.float32
        with np.errstate(all="ignore"):
            return round_to(float(function(scalar(a), scalar(b))), type)

    return expected


def float_case(type):
    rows = [*product(edge_values(type), repeat=2), *zip(*[random_values(type, 50, n) for n in (1, 2)], strict=True)]
    checks = {name.name: plain(name, type, 2) for name in (*BINARY, Op.DIV)}
    checks |= {name.name: plain(name, type, 1) for name in (Op.NEG, Op.ABS, Op.SQRT, *WHOLE)}
    for name, value in product((Op.MIN, Op.MAX, Op.DIV), (0.0, -0.0, 3.0)):
        checks[f"{name.name} {value}"] = with_constant(name, type, value)
    checks["MOD"] = lambda a, b: op(Op.MOD, type, a, b), _numpy(np.mod, type)
    checks["FLOORDIV"] = lambda a, b: op(Op.FLOORDIV, type, a, b), _numpy(np.floor_divide, type)
    return Case((type, type), rows, checks)


def fused_case(type):
    """Products that are exact ties, with addends too small for any wider type to hold beside them."""

    def fused(a, b, c):
        if not (math.isfinite(a) and math.isfinite(b)):
            return a * b + c
        if not math.isfinite(c):
            return c
        exact = Fraction(a) * Fraction(b) + Fraction(c)
        return round_to(exact, type) if exact else a * b + c

    def unfused(a, b, c):
        return compute(Op.ADD, type, (compute(Op.MUL, type, (a, b)), c))

    edges, odd = edge_values(type), [from_bits(to_bits(1.0, type) + n, type) for n in (1, 3)]
    rows = [*product(odd, (1.5, -1.5, 768.0, *odd), edges), *product(edges[::4], repeat=3)]
    checks = {
        "FMA": (lambda *args: op(Op.FMA, type, *args), fused),
        "MUL then ADD": (lambda a, b, c: op(Op.ADD, type, op(Op.MUL, type, a, b), c), unfused),
    }
    return Case((type,) * 3, rows, checks)


def cast_case(source):
    # Just beside a tie of each float type, where rounding twice goes wrong.
    ties = [
        (1 << top) + (odd << top - digits) + nudge
        for top, digits, odd, nudge in product((12, 30, 62), (8, 11, 24), (1, 3), (-1, 0, 1))
        if top > digits
    ]
    limits = [(1 << bits) + nudge for bits in (7, 8, 15, 16, 31, 32, 63, 64) for nudge in (-1, -0.5, 0, 1)]
    extra = [*ties, *limits, 65519, 65520]
    if source.is_float:
        extra += [math.ldexp(tie, shift) for tie in ties for shift in (-30, -46, -160)] + [2.0**-25, 2.0**-134]
    values = edge_values(source) + [convert(sign * v, source) for v in extra for sign in (1, -1)]
    values += random_values(source, 50, 3)
    checks = {
        str(type): (lambda a, type=type: op(Op.CAST, type, a), lambda a, type=type: convert(a, type))
        for type in ELEMENT_TYPES.values()
        if type is not source
    }
    return Case((source,), [(value,) for value in values], checks)


def packed_case():
    def pieces(word, bits):
        return [word >> bits * k & (1 << bits) - 1 for k in range(32 // bits)]

    def permute(a, b, selector):
        return sum((pieces(a, 8) + pieces(b, 8))[selector >> 4 * k & 7] << 8 * k for k in range(4))

    def dot(bits):
        return lambda a, b, c: U32.wrap(c + sum(map(operator.mul, pieces(a, bits), pieces(b, 8))))

    rows = [*product((0, 32, U32.max), repeat=3), *zip(*[random_values(U32, 100, n) for n in range(3)], strict=True)]
    checks = {
        "PERMUTE": (lambda a, b, c: op(Op.PERMUTE, U32, a, b, op(Op.AND, U32, c, splat(0x7777, c.type))), permute),
        "PERMUTE by a constant": (
            lambda a, b, c: op(Op.PERMUTE, U32, a, b, splat(0x3607, c.type)),
            lambda a, b, _: permute(a, b, 0x3607),
        ),
        "FUNNEL": (lambda *args: op(Op.FUNNEL, U32, *args), lambda a, b, c: U32.wrap((b << 32 | a) >> c % 32)),
        "DOT4": (lambda *args: op(Op.DOT4, U32, *args), dot(8)),
        "DOT2": (lambda *args: op(Op.DOT2, U32, *args), dot(16)),
    }
    return Case((U32,) * 3, rows, checks)


FLOATS = (F16, BF16, F32, F64)
_MAKERS = {
    "bool": (bool_case,),
    "packed": (packed_case,),
    **{str(type): (integer_case, type) for type in ELEMENT_TYPES.values() if type.is_int},
    **{str(type): (float_case, type) for type in FLOATS},
    **{f"fused {type}": (fused_case, type) for type in FLOATS},
    **{f"from {type}": (cast_case, type) for type in ELEMENT_TYPES.values()},
}
NAMES = tuple(_MAKERS)


@cache
def case(name):
    maker, *args = _MAKERS[name]
    return maker(*args)


@cache
def expected(name):
    return [[repr(expect(*row)) for row in case(name).rows] for _, expect in case(name).checks.values()]
