"""Integer polynomials over atoms: variables, and opaque terms such as a loaded value or a `min`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce

from msgspec import Struct

from vecc.ir.build import add, cast, mul, sub
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, const
from vecc.ir.interning import cache_of_nodes
from vecc.ir.types import I64, Type, type_of

EXACT = type_of("i", 1024, 1)
"""A type in which no index wraps, for the `min` or the quotient of polynomials that may not fit 64 bits.

Only the analysis has it. No kernel or launch formula does.
"""

Monomial = tuple[Expr, ...]
"""Atoms to multiply, the latest known first."""
Terms = tuple[tuple[Monomial, int], ...]


def _rank(atom: Expr) -> tuple[int, int, int]:
    return atom.level, atom.depth, atom.order


def _term_rank(term: tuple[Monomial, int]) -> list[tuple[int, int, int]]:
    return [(atom.level, atom.depth, atom.order) for atom in term[0]]


class Poly(Struct, frozen=True, gc=False):
    """A sum of `terms` and a constant. An atom outranks all that it contains, and the highest term comes first."""

    terms: Terms = ()
    constant: int = 0

    @staticmethod
    def atom(atom: Expr) -> Poly:
        return Poly((((atom,), 1),))

    @staticmethod
    def collect(terms: Iterable[tuple[Monomial, int]], constant: int = 0) -> Poly:
        totals: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            totals[monomial] = totals.get(monomial, 0) + coefficient
        constant += totals.pop((), 0)
        return Poly(tuple(sorted([term for term in totals.items() if term[1]], key=_term_rank, reverse=True)), constant)

    @property
    def level(self) -> int:
        return self.terms[0][0][0].level if self.terms else 0

    def shifted(self, amount: int) -> Poly:
        return Poly(self.terms, self.constant + amount)

    def scaled(self, factor: int) -> Poly:
        if factor == 1:
            return self
        return Poly(_scaled(self.terms, factor) if self.terms and factor else (), self.constant * factor)

    def plus(self, other: Poly) -> Poly:
        if not self.terms or not other.terms:
            return Poly(self.terms or other.terms, self.constant + other.constant)
        return Poly(_summed(self.terms + other.terms), self.constant + other.constant)

    def minus(self, other: Poly) -> Poly:
        if not other.terms:
            return Poly(self.terms, self.constant - other.constant)
        return Poly(_difference(self.terms, other.terms), self.constant - other.constant)

    def times(self, other: Poly) -> Poly:
        if not self.terms or not other.terms:
            return self.scaled(other.constant) if self.terms else other.scaled(self.constant)
        return _product(self, other)

    def coefficient(self, atom: Expr) -> int:
        return next((c for m, c in self.terms if m == (atom,)), 0)

    def atoms(self) -> list[Expr]:
        return [atom for monomial, _ in self.terms for atom in monomial]

    def partition(self, wanted: Callable[[Monomial, int], bool]) -> tuple[Poly, Poly]:
        """The terms that are wanted, and the others with the constant."""
        chosen = tuple([term for term in self.terms if wanted(*term)])
        return Poly(chosen), Poly(tuple([term for term in self.terms if term not in chosen]), self.constant)

    def without(self, atom: Expr) -> Poly:
        """Less the term that is a multiple of the atom alone."""
        return Poly(tuple([term for term in self.terms if term[0] != (atom,)]), self.constant)

    def linear_terms(self) -> list[tuple[Expr, int]]:
        """Each atom that stands alone in a term, with its coefficient."""
        return [(monomial[0], coefficient) for monomial, coefficient in self.terms if len(monomial) == 1]

    def expr(self, type: Type = I64) -> Expr:
        """What the launcher can add up, then the later terms, then the constant, so that lanes share work."""
        total = _sum_of(self.terms, type)
        return add(total, self.constant) if self.constant else total


def ring_operation(op: Op, a: Poly, b: Poly) -> Poly:
    """A sum, difference, product, negation, cast or shift by a constant, without wrapping."""
    match op:
        case Op.ADD:
            return a.plus(b)
        case Op.MUL:
            return a.times(b)
        case Op.SUB:
            return a.minus(b)
        case Op.SHL:
            return a.scaled(1 << b.constant)
    return a.scaled(-1) if op is Op.NEG else a


# Lanes ask the same questions of the same terms, with other constants.


@cache_of_nodes
def _summed(terms: Terms) -> Terms:
    return Poly.collect(terms).terms


@cache_of_nodes
def _scaled(terms: Terms, factor: int) -> Terms:
    return tuple([(monomial, coefficient * factor) for monomial, coefficient in terms])


@cache_of_nodes
def _difference(a: Terms, b: Terms) -> Terms:
    return Poly(a).plus(Poly(b).scaled(-1)).terms


@cache_of_nodes
def _product(a: Poly, b: Poly) -> Poly:
    return Poly.collect(
        (tuple(sorted(m + n, key=_rank, reverse=True)), c * d)
        for m, c in (*a.terms, ((), a.constant))
        for n, d in (*b.terms, ((), b.constant))
    )


@cache_of_nodes
def _sum_of(terms: Terms, type: Type) -> Expr:
    total = zero = const(0, type)
    for monomial, coefficient in terms[::-1]:
        early = reduce(mul, [cast(atom, type) for atom in monomial[::-1] if atom.level <= LAUNCH_LEVEL], const(1, type))
        late = reduce(mul, [cast(atom, type) for atom in monomial[::-1] if atom.level > LAUNCH_LEVEL], const(1, type))
        subtract = coefficient < 0 and total is not zero
        term = mul(mul(-coefficient if subtract else coefficient, late), early)
        total = sub(total, term) if subtract else add(total, term)
    return total
