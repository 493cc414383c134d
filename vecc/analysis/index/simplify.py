"""Bring index arithmetic to its polynomial normal form, and settle what is known. The rest is left to LLVM."""

from __future__ import annotations

from math import gcd

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.ir.build import binary, le, refold
from vecc.ir.expr import COMPARISONS, DATA_LEVEL, FALSE, LAUNCH_LEVEL, TRUE, Expr, Op, const, rewrite
from vecc.ir.types import BOOL, I64, Type

_POLYNOMIAL = frozenset((Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.SHL, Op.CAST))
_DIVISIONS = frozenset((Op.FLOORDIV, Op.MOD, Op.SHR, Op.AND))
_MASKS = frozenset((Op.AND, Op.OR, Op.XOR))
_EXTREMES = frozenset((Op.MIN, Op.MAX))
_DEEPEST_FORMULA = 6


def simplify(expr: Expr, known: Knowledge) -> Expr:
    return known.simplified.get(expr) or rewrite(expr, lambda n, args: simplify_node(n, args, known), known.simplified)


def simplify_node(original: Expr, args: tuple[Expr, ...], known: Knowledge) -> Expr:
    """`original` with operands that are already simple."""
    node = refold(original, args)
    op = node.op
    if op is not original.op or not args or node.type.is_float:
        pass
    elif op in COMPARISONS:
        node = _compare(node, known) if node.args[0].type.is_int else node
    elif op in _EXTREMES:
        node = _extreme(node, known)
    # Arithmetic on data keeps its shape: expanding it would lose the sums that neighbouring outputs share.
    elif node.type is I64 and node.level < DATA_LEVEL:
        if op in _POLYNOMIAL:
            node = known.poly(node).expr()
        elif op in _MASKS and node.args[1].op is Op.CONST and (masked := _on_constant_bits(node, known)):
            node = masked
        elif op in _DIVISIONS and node.args[1].op is Op.CONST:
            node = _divide(node, known)
        elif op is Op.MOD and node.level > LAUNCH_LEVEL and _is_below_divisor(node, known):
            node = node.args[0]
    elif op is Op.READ and node.args[0] is FALSE:
        node = const(0, node.type)
    return known.values.get(node, node)


def as_inequality(condition: Expr, known: Knowledge) -> Poly | None:
    """The polynomial that is 0 or more exactly when an integer `<` or `<=` holds."""
    if condition.op not in (Op.LT, Op.LE) or (gap := _difference(condition, known)) is None:
        return None
    return gap.shifted(-(condition.op is Op.LT))


def nonnegative(poly: Poly, known: Knowledge) -> Expr:
    """The condition `poly >= 0`, in one form for all constants that the polynomial's remainder makes alike."""
    if known.least(poly) >= 0:
        return TRUE
    if known.greatest(poly) < 0:
        return FALSE
    late, early = poly.shifted(-known.congruence(poly).remainder).partition(lambda m, _: m[0].level > LAUNCH_LEVEL)
    if late.terms and late.terms[0][1] < 0:
        return le(late.scaled(-1).expr(), early.expr())
    if late.terms:
        return le(early.scaled(-1).expr(), late.expr())
    return le(-early.constant, Poly(early.terms).expr())


def _difference(node: Expr, known: Knowledge) -> Poly | None:
    """The second operand less the first, if neither wraps."""
    if not node.args[0].type.is_int:
        return None
    a, b = known.poly(node.args[0]), known.poly(node.args[1])
    return b.minus(a) if known.fits(a) and known.fits(b) else None


def _gap_range(node: Expr, known: Knowledge) -> tuple[int, int]:
    # A long formula is the launcher's work, and settling part of it would save nothing.
    is_long_formula = node.level <= LAUNCH_LEVEL and node.depth > _DEEPEST_FORMULA
    if node.level < DATA_LEVEL and not is_long_formula and (gap := _difference(node, known)) is not None:
        least = known.least(gap)  # Above 0 it settles every comparison, and the other end needs no proof.
        return least, known.poly_range(gap)[1] if least > 0 else known.greatest(gap)
    a, b = known.range(node.args[0]), known.range(node.args[1])
    return b[0] - a[1], b[1] - a[0]


def _compare(node: Expr, known: Knowledge) -> Expr:
    least, greatest = _gap_range(node, known)
    gap = _difference(node, known) if node.level < DATA_LEVEL else None
    if node.op in (Op.EQ, Op.NE):
        if least > 0 or greatest < 0 or (gap is not None and known.congruence(gap).remainder):
            return const(node.op is Op.NE, BOOL)
        is_zero = least == greatest or (gap is not None and known.congruence(gap).modulus == 0)
        return const(node.op is Op.EQ, BOOL) if is_zero else node
    strict = node.op is Op.LT
    if least >= strict or greatest < strict:
        return const(least >= strict, BOOL)
    if gap is not None and node.args[0].type is I64 and _stays_small(gap, known):
        return nonnegative(gap.shifted(-strict), known)
    return node


def _stays_small(poly: Poly, known: Knowledge) -> bool:
    """Whether its terms can move across a comparison without wrapping."""
    sizes = (max(map(abs, known.poly_range(Poly((term,))))) for term in poly.terms)
    return sum(sizes) + abs(poly.constant) + known.congruence(poly).modulus < 2**62


def _extreme(node: Expr, known: Knowledge) -> Expr:
    if not node.type.is_int:
        return node
    least, greatest = _gap_range(node, known)
    if least >= 0 or greatest <= 0:
        return node.args[(least >= 0) == (node.op is Op.MAX)]
    return node


def _on_constant_bits(node: Expr, known: Knowledge) -> Expr | None:
    """`(8*x + 3) ^ 1` is `8*x + 2`: the mask changes only bits that the constant alone decides."""
    poly, mask = known.poly(node.args[0]), node.args[1].integer
    changed = ~mask if node.op is Op.AND else mask
    if changed < 0 or known.congruence(Poly(poly.terms)).divisor % (1 << changed.bit_length()):
        return None
    return Poly(poly.terms, binary(node.op, poly.constant, mask).integer).expr()


def _is_below_divisor(node: Expr, known: Knowledge) -> bool:
    gap = _difference(node, known)
    return gap is not None and known.proves(known.poly(node.args[0])) and known.proves(gap.shifted(-1))


def _divide(node: Expr, known: Knowledge) -> Expr:
    amount = node.args[1].integer
    if node.op is Op.SHR:
        divisor = 1 << amount if 0 <= amount < 63 else 0
    elif node.op is Op.AND:
        divisor = amount + 1 if 0 <= amount < 2**62 and (amount + 1).bit_count() == 1 else 0
    else:
        divisor = amount
    poly = known.poly(node.args[0])
    wants_quotient = node.op in (Op.FLOORDIV, Op.SHR)
    if divisor <= 0 or not (_stays_small(poly, known) or (divisor.bit_count() == 1 and not wants_quotient)):
        return node
    return divide(poly, divisor, known)[0 if wants_quotient else 1].expr()


def recombined(poly: Poly, known: Knowledge) -> Poly:
    """With `a` for each `3 * (a // 3) + a % 3`, which is the offset of a pixel's channel after `fuse(x, c, a)`."""
    for (atom, *others), factor in poly.terms:
        if atom.op is Op.MOD and not others and atom.args[1].op is Op.CONST and atom.args[1].integer > 0:
            quotient, dividend = binary(Op.FLOORDIV, *atom.args), known.poly(atom.args[0])
            if poly.coefficient(quotient) == factor * atom.args[1].integer and known.fits(dividend):
                return poly.without(atom).without(quotient).plus(dividend.scaled(factor))
    return poly


def without_quotient(inequality: Poly, known: Knowledge) -> Poly:
    """A polynomial that is 0 or more at the same points: `a - 6` for `a // 3 - 2`, and `3*W - a - 1` for
    `W - a // 3 - 1`.
    """
    (atom, *others), sign = inequality.terms[0] if inequality.terms else ((TRUE,), 0)
    if others or abs(sign) != 1 or atom.op is not Op.FLOORDIV or atom.level <= LAUNCH_LEVEL:
        return inequality
    divisor, dividend = atom.args[1].integer if atom.args[1].op is Op.CONST else 0, known.poly(atom.args[0])
    linear = inequality.without(atom).scaled(divisor).plus(dividend.scaled(sign)).shifted((divisor - 1) * (sign < 0))
    return linear if divisor > 0 and known.fits(dividend) and known.fits(linear) else inequality


def divide(poly: Poly, divisor: int, known: Knowledge, type: Type = I64) -> tuple[Poly, Poly]:
    """The quotient and remainder by a positive constant, with as little as can be left under `//` and `%`.

    `(4*x + 3) % 96` is `4*(x % 24) + 3`, which shows that four lanes are neighbours.
    """
    multiples, rest = poly.partition(lambda _, coefficient: coefficient % divisor == 0)
    whole = Poly(tuple([(m, c // divisor) for m, c in multiples.terms]), rest.constant // divisor)
    rest = Poly(rest.terms, rest.constant % divisor)
    low, high = known.poly_range(rest)
    if low // divisor == high // divisor:
        return whole.shifted(low // divisor), rest.shifted(-(low // divisor) * divisor)
    step, excess = known.congruence(rest).modulo(divisor)
    rest = rest.shifted(-excess)
    common = gcd(divisor, rest.constant, *[c for _, c in rest.terms])
    inner = Poly(tuple([(m, c // common) for m, c in rest.terms]), rest.constant // common).expr(type)
    quotient = known.poly(binary(Op.FLOORDIV, inner, divisor // common))
    remainder = Poly() if step == divisor else known.poly(binary(Op.MOD, inner, divisor // common))
    return whole.plus(quotient), remainder.scaled(common).shifted(excess)
