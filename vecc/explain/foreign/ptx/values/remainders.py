"""`i % n` as its author wrote it. Compilers make it `i - n * (i / n)`, which hides how neighbouring threads differ."""

from __future__ import annotations

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Monomial, Poly
from vecc.explain.foreign.ptx.values.integers import unwrapped
from vecc.ir.expr import Expr, Op, make
from vecc.ir.types import I64


def as_written(address: Poly, known: Knowledge) -> Poly:
    """The address if no 32-bit index wraps. It differs from the true one by a multiple of 2**32, so aligns alike.

    An index that was split into row and column is put together again where the rows lie end to end.
    """
    address = unwrapped(address, 32, known)
    for monomial, coefficient in address.terms:
        for atom in (each for each in monomial if _is(each, Op.MOD, "rem")):
            factor, remainder = Poly.collect([(_without(monomial, atom), coefficient)]), Poly.atom(atom)
            dividend, divisor = (unwrapped(known.poly(each), 32, known) for each in atom.args)
            parts = Poly.atom(_counterpart(atom)).times(divisor).plus(remainder).times(factor)
            if _has_terms(address, parts):
                return as_written(address.minus(parts).plus(dividend.times(factor)), known)
    return address


def with_remainder(poly: Poly, bits: int, known: Knowledge) -> Poly:
    """A polynomial with the same low bits."""
    subtracted = (atom for monomial, coefficient in poly.terms if coefficient < 0 for atom in monomial)
    for atom in dict.fromkeys(each for each in subtracted if _is(each, Op.FLOORDIV, "div")):
        dividend, divisor = (unwrapped(known.poly(each), bits, known) for each in atom.args)
        plain, difference = unwrapped(poly, bits, known), dividend.minus(Poly.atom(atom).times(divisor))
        if dividend.terms and _has_terms(plain, difference):
            return plain.minus(difference).plus(Poly.atom(_counterpart(atom)))
    return poly


def _is(atom: Expr, op: Op, function: str) -> bool:
    return atom.type is I64 and (atom.op is op or (atom.op is Op.MATH and atom.function == function))


def _counterpart(atom: Expr) -> Expr:
    """The remainder that goes with a quotient, or the other way round."""
    if atom.op is Op.MATH:
        return make(Op.MATH, I64, atom.args, "div" if atom.function == "rem" else "rem")
    return make(Op.FLOORDIV if atom.op is Op.MOD else Op.MOD, I64, atom.args)


def _without(monomial: Monomial, atom: Expr) -> Monomial:
    at = monomial.index(atom)
    return monomial[:at] + monomial[at + 1 :]


def _has_terms(whole: Poly, part: Poly) -> bool:
    return set(part.terms).issubset(whole.terms)
