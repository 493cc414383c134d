"""Linear relations between values that vary in a stage, which intervals alone would forget.

They bound `k - x` in `for k in range(x, W)`, `x + k` under `x < W - k`, and `x - x % 4`. Where `Knowledge.least`
finds a number, this finds a polynomial of what does not vary.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from vecc.analysis.bounds import exact, intervals, operations
from vecc.analysis.bounds.conditions import NEVER, When
from vecc.analysis.bounds.intervals import Interval
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly, ring_operation
from vecc.ir import build
from vecc.ir.expr import Expr, Op
from vecc.ir.pipeline import Loop
from vecc.ir.trampoline import Work

_LINEAR = frozenset((Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.CAST))
_MAX_ATOMS = 8
_MAX_CANDIDATES = 8
_CHAIN_LENGTH = 2
"""How many relations one bound may rest on."""


class LinearForm(NamedTuple):
    """A value as a polynomial that is linear in what varies. It is right if `when` holds, so that nothing wraps."""

    poly: Poly
    when: When = ()


Relation = LinearForm
"""A form that is 0 or more."""


class Relations:
    def __init__(
        self,
        known: Knowledge,
        loops: Mapping[Expr, Loop],
        fixed_range: Callable[[Expr], Interval | None],
        unconditional_range: Callable[[Expr], Work[Interval] | Interval],
    ) -> None:
        self._known = known
        self._loops = loops
        self._fixed_range = fixed_range
        self._range = unconditional_range
        self._forms: dict[Expr, LinearForm] = {}
        self._varying_atoms: set[Expr] = set()

    def _opaque(self, node: Expr) -> LinearForm:
        self._varying_atoms.add(node)
        return LinearForm(Poly.atom(node))

    def _varying(self, poly: Poly) -> dict[Expr, int]:
        return {monomial[0]: factor for monomial, factor in poly.terms if monomial[0] in self._varying_atoms}

    def _form(self, node: Expr) -> Work[LinearForm]:
        if node not in self._forms:
            fixed = self._fixed_range(node)
            linear = LinearForm(fixed.low) if fixed else (yield from self._linear_form(node))
            self._forms[node] = linear or self._opaque(node)
        return self._forms[node]

    def _linear_form(self, node: Expr) -> Work[LinearForm | None]:
        if node.op not in _LINEAR or not (node.type.is_int and node.args[0].type.is_int):
            return None
        forms: list[LinearForm] = []
        ranges: list[Interval] = []
        for arg in node.args:
            forms.append((yield self._form(arg)))
            ranges.append((yield self._range(arg)))
        a, b = forms[0].poly, forms[-1].poly
        if node.op is Op.MUL and a.terms and b.terms:
            return None
        poly = ring_operation(node.op, a, b)
        fits = operations.fits(self._known, operations.unwrapped(self._known, node.op, ranges), node.type)
        when = tuple(dict.fromkeys((*forms[0].when, *forms[-1].when, *fits)))
        return None if fits is NEVER or max(len(poly.terms), len(when)) > _MAX_ATOMS else LinearForm(poly, when)

    def ordered(self, low: Expr, high: Expr, gap: int = 0) -> Work[list[Relation]]:
        """What follows from `low + gap <= high`. Being below a `min` is being below both of its operands."""
        a, b = (yield self._form(low)), (yield self._form(high))
        found = [Relation(b.poly.minus(a.poly).shifted(-gap), (*a.when, *b.when))]
        for poly, when in found:
            for atom, factor in self._varying(poly).items():
                if atom.op is (Op.MIN if factor > 0 else Op.MAX) and len(found) < _MAX_CANDIDATES:
                    for arg in atom.args:
                        operand = yield self._form(arg)
                        replaced = poly.without(atom).plus(operand.poly.scaled(factor))
                        found.append(Relation(replaced, (*when, *operand.when)))
        return [relation for relation in found if self._varying(relation.poly)]

    def between(self, node: Expr, low: Poly | None, high: Poly | None) -> Work[list[Relation]]:
        """That it is within whichever of these fixed ends are given."""
        form: LinearForm = yield self._form(node)
        gaps = [*([form.poly.minus(low)] if low else []), *([high.minus(form.poly)] if high else [])]
        return [Relation(gap, form.when) for gap in gaps if self._varying(gap)]

    def _definition(self, node: Expr) -> Work[list[Relation]]:
        """What holds of an atom by its own nature."""
        found: list[Relation] = []
        if loop := self._loops.get(node):
            first, last = (loop.start, loop.stop) if loop.step > 0 else (loop.stop, loop.start)
            found += yield self.ordered(first, node, int(loop.step < 0))
            found += yield self.ordered(node, last, int(loop.step > 0))
        elif node.op in (Op.MIN, Op.MAX):
            for arg in node.args:
                found += yield (self.ordered(node, arg) if node.op is Op.MIN else self.ordered(arg, node))
        elif node.op in (Op.FLOORDIV, Op.MOD) and node.args[1].op is Op.CONST and (divisor := node.args[1].integer) > 0:
            dividend, quotient = (yield self._form(node.args[0])), (yield self._form(build.floordiv(*node.args)))
            rest = dividend.poly.minus(quotient.poly.scaled(divisor))
            # The rest is below the divisor, and it is the remainder.
            gap, room = (rest, divisor - 1) if node.op is Op.FLOORDIV else (rest.minus(Poly.atom(node)), 0)
            found += [Relation(gap, dividend.when), Relation(gap.scaled(-1).shifted(room), dividend.when)]
        return found

    def narrow(self, node: Expr, found: Interval, known: Knowledge, relations: Sequence[Relation]) -> Work[Interval]:
        """A range within `found` that takes the relations into account."""
        form: LinearForm | None = None
        if node.op in (Op.ADD, Op.SUB) and not any(map(self._fixed_range, node.args)):
            form = yield self._form(node)
        if form is None or form.poly == Poly.atom(node):
            if not any(each.poly.coefficient(node) for each in relations):
                return found
            form = self._opaque(node)
        return (yield from self._narrow(form, found, known, relations))

    def narrow_sum(self, poly: Poly, found: Interval) -> Work[Interval]:
        """The same for a sum of varying atoms, where no condition is known."""
        self._varying_atoms.update(poly.atoms())
        return (yield from self._narrow(LinearForm(poly), found, self._known, ()))

    def _narrow(
        self, form: LinearForm, found: Interval, known: Knowledge, relations: Sequence[Relation]
    ) -> Work[Interval]:
        above: Interval = yield self._upper(form.poly, known, relations, _CHAIN_LENGTH)
        below: Interval = yield self._upper(form.poly.scaled(-1), known, relations, _CHAIN_LENGTH)
        precise = intervals.meet(known, found, below.scaled(-1).up_to(above))
        return intervals.interval_if(known, form.when, precise, found)

    def _upper(self, poly: Poly, known: Knowledge, relations: Sequence[Relation], depth: int) -> Work[Interval]:
        """The least of: each atom at its own bound, and each way to cancel an atom by adding a relation.

        Only the high end of the result has a meaning.
        """
        atoms = self._varying(poly)
        total = Interval.point(poly.partition(lambda monomial, _: monomial[0] in atoms)[1])
        for atom, factor in atoms.items():
            total = total.plus((yield self._range(atom)).scaled(factor))
        best = intervals.ZERO.up_to(total).closed_where_small(known)
        for atom, factor in atoms.items() if depth else ():
            usable = [*relations, *((yield from self._shared_definition(atom, atoms)) if len(atoms) > 1 else ())]
            opposed = [each for each in usable if each.poly.coefficient(atom) * factor < 0]
            for relation in opposed[-_MAX_CANDIDATES:]:
                scale = abs(relation.poly.coefficient(atom))
                combined = poly.scaled(scale).plus(relation.poly.scaled(abs(factor)))
                rest = [other for other in relations if other is not relation]
                scaled: Interval = yield self._upper(combined, known, rest, depth - 1)
                candidate = scaled._replace(high=exact.floor_divide(known, scaled.high, scale))
                if (candidate := candidate.closed_where_small(known)).is_bounded:
                    best = intervals.interval_if(known, relation.when, intervals.at_most(known, best, candidate), best)
        return best

    def _shared_definition(self, atom: Expr, atoms: Mapping[Expr, int]) -> Work[list[Relation]]:
        """Those of an atom's own relations that can tell more of a sum of `atoms` than its range does."""
        found = []
        for relation in (yield self._definition(atom)):
            others = self._varying(relation.poly).keys() - {atom}
            if others & atoms.keys() or (others and atom in self._loops):
                found.append(relation)
        return found
