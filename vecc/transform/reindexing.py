"""Put new loop variables in place of old ones, and simplify the indices with what their loops say of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from vecc.analysis.index.assume import within
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import simplify, simplify_node
from vecc.analysis.stages.reads import reduction_loops
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, Phase, rewrite, var, walk
from vecc.ir.pipeline import Loop
from vecc.ir.types import I64


def part_variable(variable: Expr, part: str, serial: int = 0) -> Expr:
    """A new variable, named for the one that it is a part of."""
    return var(variable.symbol.name + part, serial=serial, phase=Phase.SCHEDULING)


def inside_loops(loops: Iterable[Loop], exprs: Sequence[Expr], known: Knowledge) -> Knowledge:
    """With the variables of these loops, and those of each reduction in `exprs` that has but one range."""
    inner = {loop: None for node in walk(exprs) if node.op is Op.REDUCTION for loop in reduction_loops(node)}
    forms = Counter(loop.variable for loop in inner)
    for loop in (*loops, *(each for each in inner if forms[each.variable] == 1)):
        if loop.step > 0 and max(loop.start.level, loop.stop.level) <= LAUNCH_LEVEL:
            known = within(known, loop.variable, loop.start, loop.stop)
    return known


def reindexed(exprs: Sequence[Expr], values: Mapping[Expr, Expr], known: Knowledge) -> list[Expr]:
    """With `values` in place of their variables. `(G * g + k) // G` becomes `g`, even if `G` is no constant."""

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        node = simplify_node(node, args, known)
        if node.type is not I64 or not LAUNCH_LEVEL < node.level < DATA_LEVEL:
            return node
        if node.op in (Op.FLOORDIV, Op.MOD):
            return _by_formula(node, known) or node
        return (_on_low_bits(node, known) if node.op in (Op.XOR, Op.OR, Op.AND) else None) or node

    done = {variable: simplify(value, known) for variable, value in values.items()}
    return [rewrite(expr, rule, done) for expr in exprs]


def exact_quotient(whole: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    """The quotient of the terms that a divisor of one term divides, and the other terms."""
    if len(divisor.terms) + bool(divisor.constant) != 1:
        return Poly(), whole
    atoms, factor = divisor.terms[0] if divisor.terms else ((), divisor.constant)
    quotient = []
    for monomial, coefficient in (*whole.terms, ((), whole.constant)):
        if coefficient % factor == 0 and not Counter(atoms) - Counter(monomial):
            quotient.append((tuple((Counter(monomial) - Counter(atoms)).elements()), coefficient // factor))
    found = Poly.collect(quotient)
    return found, whole.minus(found.times(divisor))


def _by_formula(node: Expr, known: Knowledge) -> Expr | None:
    whole, divisor = map(known.poly, node.args)
    if divisor.level != LAUNCH_LEVEL or known.poly_range(divisor)[0] < 0:
        return None
    # Sizes alone seem to overflow in such a product, but an index that did could not have passed the bounds checks.
    quotient, rest = exact_quotient(whole, divisor)
    for extra in (0, 1, -1):
        remainder = rest.minus(divisor.scaled(extra))
        if known.proves(remainder) and known.proves(divisor.minus(remainder).shifted(-1)):
            return (quotient.shifted(extra) if node.op is Op.FLOORDIV else remainder).expr()
    return None


def _on_low_bits(node: Expr, known: Knowledge) -> Expr | None:
    """As `(2 * k + 1) ^ 1`, which is `2 * k`, and `(8 * g + k) & -8`, which is `8 * g`."""
    value, mask = sorted(node.args, key=lambda side: side.op is Op.CONST)
    if mask.op is not Op.CONST or (mask.integer < 0) != (node.op is Op.AND):
        return None
    bits = ~mask.integer if node.op is Op.AND else mask.integer
    modulus = 1 << bits.bit_length()
    high, low = known.poly(value).partition(lambda _, coefficient: coefficient % modulus == 0)
    least, greatest = known.poly_range(low)
    if bits & (bits - 1) and least != greatest:
        is_cleared = node.op is Op.AND and bits == modulus - 1 and least // modulus == greatest // modulus
        return high.shifted(least // modulus * modulus).expr() if is_cleared else None
    # One bit is the same all through a range that lies between two of its multiples.
    if least != greatest and (not bits or least // bits != greatest // bits):
        return None
    changed = least ^ bits if node.op is Op.XOR else least | bits if node.op is Op.OR else least & ~bits
    return high.plus(low).shifted(changed - least).expr()
