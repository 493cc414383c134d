"""Recognise an index that is kept inside an image, by an edge wrapper or by hand.

`min(max(x + 1, 0), W - 1)` is the position `x + 1` seen through a border that clamps to `0..W - 1`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import as_inequality, simplify
from vecc.ir.build import add, all_of, conjuncts, le, maximum, minimum, sub
from vecc.ir.edges import moved_inside
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, TRUE, ZERO, Expr, Op, variables, walk
from vecc.ir.interning import cache_of_nodes
from vecc.ir.types import I64


class Border(NamedTuple):
    """What one axis gives past its limits, which are launch formulas. A side with no limit has None."""

    kind: Literal["clamp", "mirror", "wrap", "fill"]
    low: Expr | None
    high: Expr | None

    def source(self, position: Expr) -> Expr:
        """Where the value for this position comes from."""
        if self.kind == "fill":
            return position
        if self.kind != "clamp":
            assert self.high is not None
            return moved_inside(self.kind, position, add(self.high, 1))
        above = position if self.low is None else maximum(position, self.low)
        return above if self.high is None else minimum(above, self.high)

    def holds(self, first: Expr, last: Expr) -> Expr:
        """Whether the positions from `first` to `last` are within the limits."""
        return all_of([le(self.low, first) if self.low else TRUE, le(last, self.high) if self.high else TRUE])


def without_overflow(*indices: Expr) -> Knowledge:
    """Launch checks keep a stored function's indices from wrapping, so their variables may be taken to be small."""
    known = Knowledge()
    known.ranges.update((v, (-(2**40), 2**40)) for v in variables(*indices) if v.level > LAUNCH_LEVEL)
    return known


@cache_of_nodes
def through_border(index: Expr) -> tuple[Expr, Border | None]:
    """The position that an index stands for, and the border that it has passed, if any."""
    if not LAUNCH_LEVEL < index.level < DATA_LEVEL:
        return index, None
    if index.op in (Op.MIN, Op.MAX):
        return _through_clamp(index)
    known = without_overflow(index)
    if index.op is Op.MOD and index.args[1].level == LAUNCH_LEVEL and known.range(index.args[1])[0] >= 0:
        return index.args[0], Border("wrap", ZERO, simplify(sub(index.args[1], 1), known))
    if index.op is Op.SELECT and index.args[0].op is Op.LIKELY:
        position, limits = index.args[1], limits_in(index.args[0], index.args[1:2])
        for low, high in limits or ():
            for border in (Border("mirror", low, high), Border("wrap", low, high)) if low is ZERO and high else ():
                if simplify(border.source(position), known) is simplify(index, known):
                    return position, border
    return index, None


def _through_clamp(index: Expr) -> tuple[Expr, Border | None]:
    limits: dict[Op, Expr] = {}
    position, known = index, Knowledge()
    while position.op in (Op.MIN, Op.MAX):
        limit, moving = sorted(position.args, key=lambda arg: arg.level)
        simple = simplify(limit, known)
        if limit.level > LAUNCH_LEVEL or limits.setdefault(position.op, simple) is not simple:
            break
        position = moving
    low, high = limits.get(Op.MAX), limits.get(Op.MIN)
    if index.op is Op.MAX and low and high:
        high = simplify(maximum(high, low), known)  # Where the limits cross, the outermost wins.
    return (index, None) if position is index else (position, Border("clamp", low, high))


def fill_borders(node: Expr) -> list[Border | None] | None:
    """For each axis, if the node is `f[...] if ... else constant` and its condition only tests limits."""
    if node.op is not Op.SELECT or node.args[1].op is not Op.REF or node.args[2].op is not Op.CONST:
        return None
    limits = limits_in(node.args[0], node.args[1].args)
    return None if limits is None else [Border("fill", *pair) if any(pair) else None for pair in limits]


def limits_in(condition: Expr, positions: Iterable[Expr]) -> list[tuple[Expr | None, Expr | None]] | None:
    """The least and greatest value that the condition allows each position; None if it says anything more."""
    known = without_overflow(condition)
    polys = [known.poly(position) for position in positions]
    found: dict[tuple[int, int], Expr] = {}
    for part in conjuncts(condition):
        gap = as_inequality(part, known) if part.level < DATA_LEVEL and part.args[:1] else None
        if gap is None or part.args[0].type is not I64 or gap.level <= LAUNCH_LEVEL:
            return None
        sides = (((n, sign), gap.minus(poly.scaled(sign))) for n, poly in enumerate(polys) for sign in (1, -1))
        side, rest = next((each for each in sides if each[1].level <= LAUNCH_LEVEL), (None, gap))
        if side is None or side in found:
            return None
        found[side] = rest.scaled(-side[1]).expr()
    return [(found.get((n, 1)), found.get((n, -1))) for n in range(len(polys))]


def common_border(borders: Iterable[Border | None], start: Expr, size: Expr) -> Border | None:
    """The one border that gives all these reads of an axis their values, or None.

    A read that lacks a limit agrees with one that has it, if the array's region, `size` points from `start`, lies
    within that limit.
    """
    found = set(borders)
    given = [each for each in found if each]
    lows, highs = {each.low for each in given} - {None}, {each.high for each in given} - {None}
    if len({each.kind for each in given}) != 1 or len(lows) > 1 or len(highs) > 1:
        return None
    border = Border(given[0].kind, next(iter(lows), None), next(iter(highs), None))
    last, known = sub(add(start, size), 1), Knowledge()
    known.ranges[size] = (1, known.range(size)[1])
    return border if found == {border} or _is_proved(border.holds(start, last), known) else None


def _is_proved(condition: Expr, known: Knowledge) -> bool:
    gaps = (as_inequality(part, known) for part in conjuncts(condition))
    return all(gap is not None and known.least(gap) >= 0 for gap in gaps)


def without_inner_wraps(index: Expr) -> Expr:
    """`wrap(wrap(x) + 1)` as `wrap(x + 1)`."""
    position, border = through_border(index)
    if border is None or border.kind != "wrap":
        return index
    known = without_overflow(position)
    poly = known.poly(position)
    for atom, factor in poly.linear_terms():
        inner, same = through_border(atom)
        if same == border:
            poly = poly.without(atom).plus(known.poly(inner).scaled(factor))
    return index if poly == known.poly(position) or not known.fits(poly) else border.source(poly.expr())


_STEADY = frozenset((Op.CONST, Op.ADD, Op.SUB, Op.NEG))
_STEADY_BY_CONSTANT = frozenset((Op.FLOORDIV, Op.SHL, Op.SHR))


def is_steady(position: Expr, movers: Iterable[Expr]) -> bool:
    """Whether it moves evenly with these variables, so that a box of them reads a box of constant size."""
    allowed = set(movers)
    return all(
        node.type is I64
        and (
            node.op in _STEADY
            or node in allowed
            or (node.op is Op.MUL and any(arg.op is Op.CONST for arg in node.args))
            or (node.op in _STEADY_BY_CONSTANT and node.args[1].op is Op.CONST)
        )
        for node in walk([position])
    )
