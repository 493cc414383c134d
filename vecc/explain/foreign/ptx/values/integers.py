"""Machine integers as polynomials.

A register's polynomial has the register's low bits, but may differ from it by a multiple of 2**bits. That is enough
for sums, products and alignment. Whatever needs the true value asks `wrapped` for it, which assumes nothing.
"""

from __future__ import annotations

from functools import reduce
from math import gcd
from operator import or_

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import divide, simplify_node
from vecc.ir.arithmetic import compute
from vecc.ir.build import cast, select
from vecc.ir.expr import COMPARISONS, Expr, Op, Role, make
from vecc.ir.types import BOOL, I64, U32, U64, Type, type_of


def constant(value: int) -> Poly:
    return Poly((), value)


def signed(bits: int) -> Type:
    return type_of("i", bits, 1)


def _is_wrap(atom: Expr, bits: int) -> bool:
    return atom.op is Op.CAST and bits <= atom.type.bits < 64 and atom.args[0].type.is_int


def unwrapped(poly: Poly, bits: int, known: Knowledge) -> Poly:
    """A polynomial with the same low bits, and no term that only wraps at that size or a greater one."""
    if not any(_is_wrap(atom, bits) for monomial, _ in poly.terms for atom in monomial):
        return poly
    total = constant(poly.constant)
    for monomial, coefficient in poly.terms:
        factors = (known.poly(atom.args[0]) if _is_wrap(atom, bits) else Poly.atom(atom) for atom in monomial)
        total = total.plus(reduce(Poly.times, factors).scaled(coefficient))
    return total


def rewrapped(address: Poly, known: Knowledge) -> Poly:
    """The same address, with each wrapping index looked at again now that more is known."""
    total = constant(address.constant)
    for monomial, coefficient in address.terms:
        factors = (
            wrapped(Poly.atom(a), a.type, known, again=True) if _is_wrap(a, 32) else Poly.atom(a) for a in monomial
        )
        total = total.plus(reduce(Poly.times, factors).scaled(coefficient))
    return total


def wrapped(poly: Poly, type: Type, known: Knowledge, again: bool = False) -> Poly:
    """The value of `type` that has these low bits. For 64 bits it is only exact if it `fits`."""
    if not poly.terms:
        return constant(type.wrap(poly.constant))
    if type.bits == 64 or (not again and known.fits(poly, type)):
        return poly
    poly = unwrapped(poly, type.bits, known)
    poly = Poly(poly.terms, signed(type.bits).wrap(poly.constant))
    if not poly.terms or known.fits(poly, type):
        return poly if poly.terms else constant(type.wrap(poly.constant))
    # A multiple of 4 cannot wrap on its way to 3 more, so those four indices share one atom.
    _, low = known.congruence(poly).modulo(1 << type.bits - 1)
    return known.poly(cast(poly.shifted(-low).expr(), type)).shifted(low)


def operation(op: Op, type: Type, a: Poly, b: Poly, known: Knowledge) -> Expr:
    """`op` on the true values: an i64, or a bool for a comparison."""
    a, b = wrapped(a, type, known), wrapped(b, type, known)
    small = type is not U64 or all(known.fits(each) and known.poly_range(each)[0] >= 0 for each in (a, b))
    common = I64 if small else U64
    args = (cast(a.expr(), common), cast(b.expr(), common))
    result = simplify_node(make(op, BOOL if op in COMPARISONS else common, args), args, known)
    return result if op in COMPARISONS else cast(result, I64)


def is_natural(poly: Poly, known: Knowledge) -> bool:
    low, high = known.poly_range(poly)
    return low >= 0 and high < 2**62


def floor_divided(poly: Poly, divisor: int, known: Knowledge) -> Poly:
    """Compilers divide in stages, and `x // 4 // 25` reads better as `x // 100`."""
    result = divide(poly, divisor, known)[0]
    for outer, factor in result.linear_terms():
        if _is_quotient(outer) and _is_quotient(inner := outer.args[0]):
            whole, both = known.poly(inner.args[0]), inner.args[1].integer * outer.args[1].integer
            if known.fits(whole) and both < 1 << 62:
                result = result.without(outer).plus(floor_divided(whole, both, known).scaled(factor))
    return result


def _is_quotient(atom: Expr) -> bool:
    return atom.op is Op.FLOORDIV and atom.type is I64 and atom.args[1].op is Op.CONST and atom.args[1].integer > 0


def shift_right(poly: Poly, count: int, type: Type, known: Knowledge) -> Poly:
    poly = wrapped(poly, type, known)
    if not poly.terms or (count >= 62 and is_natural(poly, known)):
        return constant(0 if poly.terms else poly.constant >> count)
    if type.bits == 64 and count <= 32 and not is_natural(poly, known):
        # `(x << 32) >> 30` is how compilers extend an index and scale it.
        high, low = poly.partition(lambda _, coefficient: coefficient % (1 << 32) == 0)
        carry, low = low.constant >> 32, Poly(low.terms, low.constant % (1 << 32))
        if known.fits(low, U32):
            index = Poly(tuple((monomial, each >> 32) for monomial, each in high.terms), carry)
            extended = wrapped(index, type_of(type.kind, 32, 1), known)
            return extended.scaled(1 << 32 - count).plus(floor_divided(low, 1 << count, known))
    if count < 62 and (type.bits < 64 or is_natural(poly, known)):
        return floor_divided(poly, 1 << count, known)
    return known.poly(operation(Op.SHR, type, poly, constant(min(count, 64)), known))


def low_bits(poly: Poly, count: int, known: Knowledge) -> Poly:
    """Masking a 64-bit index to 32 bits is how compilers extend one with zeros, so that is the same wrapping cast."""
    poly = unwrapped(poly, count, known)
    factor = 1 << max(0, count - 32)
    if count >= 32 and all(each % factor == 0 for _, each in poly.terms):
        index = Poly(tuple((monomial, each // factor) for monomial, each in poly.terms), poly.constant // factor)
        return wrapped(index, U32, known).scaled(factor).shifted(poly.constant % factor)
    return divide(poly, 1 << count, known)[1]


def choose(condition: Expr, first: Poly, second: Poly, known: Knowledge) -> Poly:
    """What the two have in common stays outside, so that a pointer is still a term and neighbours still neighbours."""
    if condition.op is Op.CONST:
        return first if condition.integer else second
    for null, other in ((first, second), (second, first)):
        if null == Poly() and _is_an_address(other):
            return other  # As in `p ? p + i : nullptr`. Nothing is accessed through the null.
    common = Poly(tuple([term for term in first.terms if term in second.terms]), second.constant)
    first, second = first.minus(common), second.minus(common)
    return common.plus(known.poly(select(condition, first.expr(), second.expr())))


def _is_an_address(poly: Poly) -> bool:
    """Not a difference of two."""
    pointers = (n for atom, n in poly.linear_terms() if atom.op is Op.VAR and atom.symbol.role is Role.ADDRESS)
    return list(pointers) == [1]


def bitwise(op: Op, a: Poly, b: Poly, bits: int, known: Knowledge) -> Poly:
    """AND, OR or XOR. Compilers write sums with them where no bit can carry, and remainders with AND."""
    type = signed(bits)
    if not a.terms:
        a, b = b, a
    if not a.terms:
        return constant(compute(op, type, (a.constant, b.constant)))
    mine, theirs = _possible_ones(a, bits, known), _possible_ones(b, bits, known)
    if not mine & theirs:
        return Poly() if op is Op.AND else a.plus(b)
    if op is Op.AND and not b.terms and (masked := _masked(a, mine, theirs, bits, known)) is not None:
        return masked
    if op is Op.XOR and not b.terms and type.wrap(b.constant) == -1:
        return a.scaled(-1).shifted(-1)
    # The low bits that are known on both sides are worked out now.
    step = gcd(known.congruence(a).modulus, known.congruence(b).modulus, 1 << bits - 1)
    lows = [known.congruence(each).remainder % step for each in (a, b)]
    highs = operation(op, type, a.shifted(-lows[0]), b.shifted(-lows[1]), known)
    return known.poly(highs).shifted(compute(op, I64, lows))


def _masked(poly: Poly, ones: int, mask: int, bits: int, known: Knowledge) -> Poly | None:
    """For a mask whose ones lie together, as far as this value's bits can tell."""
    if not ones & ~mask:
        return poly
    kept = ones & mask
    low, high = (kept & -kept).bit_length() - 1, kept.bit_length()
    if ones & ~mask & (1 << high) - (1 << low):
        return None
    if ones >> high:
        if high > 61:
            return None
        poly = low_bits(poly, high, known)
    return shift_right(poly, low, signed(bits), known).scaled(1 << low) if ones & (1 << low) - 1 else poly


def _possible_ones(poly: Poly, bits: int, known: Knowledge) -> int:
    every = (1 << bits) - 1

    def of_sum(part: Poly) -> int:
        low, high = known.poly_range(part)
        step, rest = known.congruence(part).modulo(1 << bits)
        return ((1 << high.bit_length()) - 1 if low >= 0 else every) & -step & every | rest

    if not poly.terms:
        return poly.constant & every
    whole = of_sum(poly)
    if len(poly.terms) + bool(poly.constant) == 1:
        return whole
    parts = [poly.constant & every, *(of_sum(Poly((term,))) for term in poly.terms)]
    return whole & sum(parts) if sum(parts) == reduce(or_, parts) else whole
