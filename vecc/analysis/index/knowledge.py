"""What is known of integers at one point in a program: ranges, congruences and inequalities.

Index arithmetic is i64, where sums and products are exact modulo 2**64. So a polynomial always has an expression's
bits and its remainders by powers of two, but has its value only if it `fits`.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import gcd

from vecc.analysis.index.congruence import ANY, Congruence
from vecc.analysis.index.poly import EXACT, Monomial, Poly, Terms, ring_operation
from vecc.analysis.index.ranges import Range, range_product, unwrapped_range
from vecc.ir.build import conjuncts
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, Role, walk
from vecc.ir.plan import MAX_SIZE, MAX_SPAN_BYTES
from vecc.ir.types import I64, Type

_RING = frozenset((Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.CAST, Op.SHL))
_LEAVES = frozenset((Op.CONST, Op.VAR))
_PIECEWISE = frozenset((Op.MIN, Op.MAX, Op.FLOORDIV, Op.MOD))
_WITH_CASES = frozenset((Op.MIN, Op.MAX, Op.SELECT))
_MAX_TERMS, _MAX_DEGREE = 24, 4
"""A larger polynomial is an atom, so that a long sum or a high power costs no more than its size."""
_MAX_STEPS = 400
"""The eliminations that one question may try before the answer is "unknown"."""
_PROOF_STEPS = 64
"""The same for `proves`, which is asked far more often of what does not hold."""
_DEEPEST_ATOM = 60
_DEEPEST_RECURSION = 8
_ROLE_RANGES = {
    Role.SIZE: (0, MAX_SIZE),
    Role.STRIDE: (-MAX_SPAN_BYTES, MAX_SPAN_BYTES),
    Role.ADDRESS: (0, 2**62),
    Role.DERIVED: (-(2**48), 2**48),
    Role.THREAD: (0, 1023),
    Role.BLOCK: (0, 2**31 - 2),
    Role.BLOCK_SHAPE: (1, 1024),
}


class Knowledge:
    """Fill in the public fields of a new one or of a `copy`, then ask; `assume.assuming` does so from conditions."""

    def __init__(self) -> None:
        self.ranges: dict[Expr, Range] = {}
        self.kernel_ranges: dict[Expr, Range] = {}
        """Those that hold in all of a kernel. Copies share them, so that even one that was made earlier learns."""
        self.plain_polys: dict[Expr, Poly] = {}
        """Those of atoms and of their i64 sums and products. They rest on no fact, so copies share them too."""
        self.congruences: dict[Expr, Congruence] = {}
        self.values: dict[Expr, Expr] = {}
        """Variables and conditions that are known to equal something simpler."""
        self.inequalities: dict[Monomial, tuple[Poly, ...]] = {}
        """Polynomials that are 0 or more, filed under their highest term."""
        self.contradictory = False
        self.simplified: dict[Expr, Expr] = {}
        self.narrowed: dict[Expr, tuple[Expr, frozenset[Expr]]] = {}
        """Each `EXACT` atom that has been turned into i64 arithmetic, with the conditions that this needs."""
        self._ranges: dict[Expr, Range] = {}
        self._polys: dict[Expr, Poly] = {}
        self._term_ranges: dict[Terms, Range] = {}
        self._consequences: dict[Poly, list[Poly]] = {}
        self._narrower: dict[tuple[Poly, ...], Knowledge] = {}
        self._least: dict[Terms, int] = {}
        self._congruences: dict[Expr, Congruence] = {}
        self._term_congruences: dict[Terms, Congruence] = {}
        self._steps = 0

    def copy(self) -> Knowledge:
        other = Knowledge()
        other.ranges, other.congruences = dict(self.ranges), dict(self.congruences)
        other.values, other.inequalities = dict(self.values), dict(self.inequalities)
        other.contradictory, other.kernel_ranges = self.contradictory, self.kernel_ranges
        other.plain_polys = self.plain_polys
        return other

    def given(self, inequalities: tuple[Poly, ...]) -> Knowledge:
        """This, and that each polynomial is 0 or more. Only `least` and `proves` learn from them.

        Ranges stay those of `self`, and so do the answers that rest on ranges, which makes this far cheaper than
        a `copy`. Fill in nothing of the result.
        """
        if not inequalities:
            return self
        if inequalities not in self._narrower:
            other = self._narrower[inequalities] = Knowledge.__new__(Knowledge)
            vars(other).update(vars(self))
            other.inequalities, other.simplified, other._least, other._narrower = dict(self.inequalities), {}, {}, {}
            for inequality in inequalities:
                for each in self._consequences_of(inequality):
                    other.file(each)
        return self._narrower[inequalities]

    def file(self, inequality: Poly) -> None:
        """Note that a polynomial is 0 or more."""
        top = inequality.terms[0][0]
        self.inequalities[top] = (*self.inequalities.get(top, ()), inequality)

    def _consequences_of(self, inequality: Poly) -> list[Poly]:
        """Itself, and what it says of its lower terms alone: `M - N - K >= 0` bounds `M - K` too."""
        if inequality not in self._consequences:
            found, rest = [], inequality
            while rest.terms and self.poly_range(rest)[0] < 0:
                found.append(rest)
                rest = Poly(rest.terms[1:], rest.constant + self.poly_range(Poly(rest.terms[:1]))[1])
            self._consequences[inequality] = found
        return self._consequences[inequality]

    def range(self, expr: Expr) -> Range:
        """By interval arithmetic alone, for an expression of any integer type."""
        known = self._ranges
        if expr not in known:
            args = expr.args
            has_operands = not args or (len(args) <= 2 and args[0] in known and args[-1] in known)
            for node in (expr,) if has_operands else walk([expr], known.__contains__):
                type = node.type
                found: Range | None
                if node.op in _LEAVES and type.is_int:
                    found = (node.integer, node.integer) if node.op is Op.CONST else _ROLE_RANGES.get(node.symbol.role)
                else:
                    found = None if type.is_float else unwrapped_range(node, [*map(known.__getitem__, node.args)])
                if found is None or found[0] < type.min or found[1] > type.max:
                    found = type.min, type.max
                if given := self.ranges.get(node) or self.kernel_ranges.get(node):
                    found = max(found[0], given[0]), min(found[1], given[1])
                known[node] = found
        return known[expr]

    def poly(self, expr: Expr) -> Poly:
        """An operation in a narrow type that may wrap stays an atom."""
        if found := self.plain_polys.get(expr) or self._polys.get(expr):
            return found
        if not _is_ring(expr):
            found = self.plain_polys[expr] = Poly((), expr.integer) if expr.op is Op.CONST else Poly.atom(expr)
            return found
        if expr.depth > _DEEPEST_RECURSION:
            for node in walk(expr.args, self._needs_no_expanding):
                self._expand(node)
        return self._expand(expr)

    def _needs_no_expanding(self, node: Expr) -> bool:
        return node in self.plain_polys or node in self._polys or not _is_ring(node)

    def _expand(self, node: Expr) -> Poly:
        result, plain = self._ring_operation(node), self.plain_polys
        wraps = node.type is not I64 and not self.fits(result, node.type)
        found = Poly.atom(node) if wraps or _is_too_large(result) else result
        if node.type is EXACT and not self.fits(result):
            found = self._beyond_i64(node, found)
        is_plain = node.type is I64 and node.args[0] in plain and node.args[-1] in plain
        (plain if is_plain else self._polys)[node] = found
        return found

    def _beyond_i64(self, node: Expr, expanded: Poly) -> Poly:
        if node.args[0].type is I64:
            return Poly.atom(node.args[0])  # The cast widens what is left after wrapping.
        # Multiplied out, `(N - 1) * p` would overflow at launches where it does not.
        is_product = node.op is Op.MUL and all(self.poly(arg).terms for arg in node.args)
        return Poly.atom(node) if is_product else expanded

    def _ring_operation(self, node: Expr) -> Poly:
        return ring_operation(node.op, self.poly(node.args[0]), self.poly(node.args[-1]))

    def poly_range(self, poly: Poly) -> Range:
        terms, constant = poly.terms, poly.constant
        if (found := self._term_ranges.get(terms)) is None:
            low = high = 0
            for monomial, coefficient in terms:
                least, most = self.range(monomial[0])
                for atom in monomial[1:]:
                    least, most = range_product((least, most), self.range(atom))
                if coefficient < 0:
                    least, most = most, least
                low, high = low + coefficient * least, high + coefficient * most
            found = self._term_ranges[terms] = low, high
        return found[0] + constant, found[1] + constant

    def fits(self, poly: Poly, type: Type = I64) -> bool:
        low, high = self.poly_range(poly)
        return type.min <= low and high <= type.max

    def operands(self, atom: Expr) -> list[Poly]:
        """Those of a `min`, `max`, `//` or `%`, or the two sides of a choice. None if one of them may wrap."""
        found = [self.poly(arg) for arg in atom.args[-2:]]
        type = EXACT if atom.type is EXACT else I64
        return found if self.fits(found[0], type) and self.fits(found[1], type) else []

    def proves(self, poly: Poly) -> bool:
        """Whether `poly >= 0` was shown. The effort is bounded, so False says nothing."""
        low, high = self.poly_range(poly)
        if low >= 0 or high < 0:
            return low >= 0
        answered, self._steps = len(self._least), _MAX_STEPS - _PROOF_STEPS
        least = self._least_of(poly)
        # What was cut short must not be the answer to a later question, which may have more steps.
        while self._steps >= _MAX_STEPS and len(self._least) > answered:
            self._least.popitem()
        return least >= 0

    def least(self, poly: Poly) -> int:
        """A lower bound that also uses the inequalities. Lanes differ by constants, so they share one answer."""
        self._steps = 0
        return self._least_of(poly)

    def greatest(self, poly: Poly) -> int:
        return -self.least(poly.scaled(-1))

    def _least_of(self, poly: Poly) -> int:
        terms = poly.terms
        if not terms:
            return poly.constant
        if (least := self._least.get(terms)) is None:
            self._steps += 1
            least = self._least[terms] = self.poly_range(Poly(terms))[0]
            if self._steps < _MAX_STEPS and terms[0][0][0].depth < _DEEPEST_ATOM:
                least = self._least[terms] = max(least, *self._eliminate(terms))
        return least + poly.constant

    def _eliminate(self, terms: Terms) -> Iterator[int]:
        """Lower bounds, each from removing the highest term in another way (Fourier and Motzkin)."""
        whole, (monomial, coefficient) = Poly(terms), terms[0]
        yield self.poly_range(Poly(terms[:1]))[0] + self._least_of(Poly(terms[1:]))
        # Cases come first: max(a, 0) - max(b, 0) needs another bound on the one for each side of the other.
        for atoms, factor in terms:
            if atoms[0].op in _WITH_CASES and len(atoms) == 1 and (cases := self._cases(atoms[0], factor)):
                rest = whole.without(atoms[0])
                yield min(self._least_of(rest.plus(case.scaled(factor))) for case in cases)
                break
        for bound in (*self.inequalities.get(monomial, ()), *self._definition(monomial)):
            factor = bound.terms[0][1] if bound.terms and bound.terms[0][0] == monomial else 0
            if factor * coefficient > 0:
                remainder = whole.scaled(abs(factor)).minus(bound.scaled(abs(coefficient)))
                yield -(-self._least_of(remainder) // abs(factor))

    def _cases(self, atom: Expr, coefficient: int) -> list[Poly]:
        if atom.op is Op.SELECT:
            cases = self.operands(atom)
            is_decided = cases and atom.level <= LAUNCH_LEVEL and all(map(self._holds, conjuncts(atom.args[0])))
            return cases[:1] if is_decided else cases
        return self.operands(atom) if atom.op is (Op.MIN if coefficient > 0 else Op.MAX) else []

    def _holds(self, condition: Expr) -> bool:
        sides = self.operands(condition) if condition.op is Op.LE and condition.args[0].type.is_int else []
        return bool(sides) and self._least_of(sides[1].minus(sides[0])) >= 0

    def _definition(self, monomial: Monomial) -> list[Poly]:
        """The inequalities that an atom meets by its nature."""
        atom = monomial[0]
        if len(monomial) > 1 or atom.op not in _PIECEWISE:
            return []
        if not (operands := self.operands(atom)):
            return []
        this, (a, b) = Poly.atom(atom), operands
        if atom.op in (Op.MIN, Op.MAX):
            return [side.minus(this).scaled(1 if atom.op is Op.MIN else -1) for side in (a, b)]
        if self.poly_range(b)[0] <= 0:
            return []
        if atom.op is Op.MOD:
            return [b.minus(this).shifted(-1)]
        if b.terms:
            return []
        rest, (step, least) = a.minus(this.scaled(b.constant)), self.congruence(a).modulo(b.constant)
        return [rest.shifted(-least), rest.scaled(-1).shifted(b.constant - step + least)]

    def congruence(self, poly: Poly) -> Congruence:
        if (total := self._term_congruences.get(poly.terms)) is None:
            total = Congruence(0, 0)
            for monomial, coefficient in poly.terms:
                term = Congruence(0, coefficient)
                for atom in monomial:
                    term = term.times(self._atom_congruence(atom))
                total = total.plus(term)
            self._term_congruences[poly.terms] = total
        return Congruence.of(total.modulus, total.remainder + poly.constant) if poly.constant else total

    def residue(self, poly: Poly, modulus: int) -> Poly:
        """A polynomial with the same remainder, from which `%` is gone where it makes no difference.

        `a + (-a) % 16` becomes 0 modulo 16, which is how a row that is peeled to a boundary is seen to be on it.
        """
        for (atom, *others), coefficient in poly.terms:
            if not others and atom.op in (Op.MOD, Op.FLOORDIV) and atom.args[1].op is Op.CONST:
                inner, divisor = self.poly(atom.args[0]), atom.args[1].integer
                if divisor <= 0 or not (self.fits(inner) or divisor.bit_count() == 1):
                    continue
                without = poly.minus(Poly.atom(atom).scaled(coefficient))
                if atom.op is Op.MOD and coefficient * divisor % modulus == 0:
                    return self.residue(without.plus(inner.scaled(coefficient)), modulus)
                is_exact = coefficient % divisor == 0 and self.congruence(inner).divisor % divisor == 0
                if atom.op is Op.FLOORDIV and is_exact:
                    return self.residue(without.plus(inner.scaled(coefficient // divisor)), modulus)
        return poly

    def alignment(self, address: Poly, limit_bytes: int) -> Congruence:
        """Where an address lies between multiples of `limit_bytes`, a power of two."""
        residue = self.residue(address, limit_bytes)
        found = self.congruence(address).modulo(limit_bytes)
        return found if residue is address else max(found, self.congruence(residue).modulo(limit_bytes))

    def _atom_congruence(self, atom: Expr) -> Congruence:
        if atom not in self._congruences:
            derived = self._derive_congruence(atom) if atom.depth < _DEEPEST_ATOM else ANY
            self._congruences[atom] = derived.both(self.congruences.get(atom, ANY)) or ANY
        return self._congruences[atom]

    def _wrapped_congruence(self, expr: Expr) -> Congruence:
        poly = self.poly(expr)
        return self.congruence(poly) if self.fits(poly) else self.congruence(poly).modulo(2**64)

    def _derive_congruence(self, atom: Expr) -> Congruence:
        of = self._wrapped_congruence
        if _is_ring(atom):
            return self.congruence(self._ring_operation(atom)).modulo(2**atom.type.bits)
        if atom.op in (Op.MIN, Op.MAX, Op.SELECT):
            return of(atom.args[-1]).either(of(atom.args[-2]))
        if atom.op is Op.MOD and self.range(atom.args[1])[0] > 0:
            return of(atom.args[0]).modulo(of(atom.args[1]).divisor)
        if atom.op is Op.MOD or (atom.op is Op.MATH and atom.function == "rem"):  # A divisor of 0 may give 0.
            return Congruence(max(1, gcd(*(of(arg).divisor for arg in atom.args))))
        if atom.op is Op.AND:
            return Congruence(max(gcd(of(arg).divisor, 2**atom.type.bits) for arg in atom.args))
        if atom.op in (Op.OR, Op.XOR) and atom.type.is_int:
            return Congruence(gcd(*(of(arg).divisor for arg in atom.args), 2**atom.type.bits))
        if atom.op is Op.FLOORDIV and atom.args[1].op is Op.CONST and (divisor := atom.args[1].integer) > 0:
            modulus, remainder = of(atom.args[0])
            return Congruence.of(modulus // divisor, remainder // divisor) if modulus % divisor == 0 else ANY
        return ANY


def _is_ring(node: Expr) -> bool:
    if node.op not in _RING or not node.type.is_int or not node.args[0].type.is_int:
        return False
    return node.op is not Op.SHL or (node.args[1].op is Op.CONST and 0 <= node.args[1].integer < node.type.bits)


def _is_too_large(poly: Poly) -> bool:
    for monomial, _ in poly.terms:
        if len(monomial) > _MAX_DEGREE:
            return True
    return len(poly.terms) > _MAX_TERMS
