"""What is read while some loops run, in terms of what lies outside them.

`compute_at`, CPU tiles, the interior of a kernel and halos all ask a `Box`. For a stage's tile, `regions_read` does:

    regions_read(blur, {x: (mul(8, tile), add(mul(8, tile), 7))}, known)[rows]
    # (Footprint(low=y - 1, high=y + 1, size=3), Footprint(low=8*tile, high=8*tile + 7, size=8))
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from vecc.analysis.bounds import exact, floats, operations
from vecc.analysis.bounds.branches import AnyInterval, Branch
from vecc.analysis.bounds.expressions import Ranges, whole
from vecc.analysis.bounds.intervals import Interval
from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Monomial, Poly
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import add, le, maximum, minimum
from vecc.ir.expr import DATA_LEVEL, READS, TRUE, Expr, Op, rewrite, walk
from vecc.ir.pipeline import Binding, Loop
from vecc.ir.stage import Array, Level, Stage, outermost_reductions, reduction_levels
from vecc.ir.trampoline import Work, finish
from vecc.ir.types import I64

_LARGEST_SIZE = 2**30
"""A larger bound on a footprint only reflects the limits of sizes and types."""


class Footprint(NamedTuple):
    """The values that some indices take along one axis: from `low` to `high`, which are i64 expressions."""

    low: Expr
    high: Expr
    size: int | None
    """The most that `high - low + 1` can be, or None if no constant bounds it."""


class Box(Ranges):
    """Some loops. Their variables vary, and so do the bindings among them, the `unknown` variables and all reads."""

    follows_conditions = False
    """An end that depended on a condition would hide that a footprint has a constant size."""

    def __init__(self, known: Knowledge, levels: Iterable[Level], unknown: Iterable[Expr] = ()) -> None:
        """`levels` has outer ones first."""
        levels, unknown = tuple(levels), tuple(unknown)
        self._outside, self._levels, self._unknown = known, levels, unknown
        self.known = known = known.copy()
        """With the range of each variable."""
        self._varies = dict.fromkeys(unknown, True)
        self._with_extremes: dict[Expr, Expr] = {}
        super().__init__(known)
        for level in levels:
            if isinstance(level, Loop):
                first, last = (level.start, level.stop) if level.step > 0 else (level.stop, level.start)
                least, greatest = known.range(first)[0] + (level.step < 0), known.range(last)[1] - (level.step > 0)
                known.ranges[level.variable] = least, max(least, greatest)
                self.loops[level.variable], self._varies[level.variable] = level, True
            elif isinstance(level, Binding):
                known.ranges[level.variable], self._varies[level.variable] = known.range(level.value), True

    def footprint(self, indices: Iterable[Expr]) -> Footprint:
        """Of one or more i64 indices."""
        indices = [self.with_extremes(index) for index in dict.fromkeys(indices)]
        found = self._spanned_by(indices)
        if found.size is None and (masks := self._fixed_masks(indices)):
            # As single points, `x` and `x ^ 1` are any distance apart. As ranges, both lie in one aligned pair.
            looser = Box(self._outside, self._levels, (*self._unknown, *masks))._spanned_by(indices)
            return looser if looser.size else found
        return found

    def _spanned_by(self, indices: Sequence[Expr]) -> Footprint:
        found = list(map(self.interval, indices))
        return _footprint(self.known, [each.low for each in found], [each.high for each in found])

    def _fixed_masks(self, indices: Sequence[Expr]) -> list[Expr]:
        """The bitwise operations that do not vary, and such operands as `s` in `x ^ s` for a small `s`."""
        nodes = walk([simplify(index, self.known) for index in indices])
        bitwise = [node for node in nodes if node.op in (Op.AND, Op.OR, Op.XOR) and node.type.is_int]
        masks = [min(node.args, key=lambda arg: max(map(abs, self.known.range(arg)))) for node in bitwise]
        return [node for node in (*bitwise, *masks) if node.op is not Op.CONST and not self.varies(node)]

    def interval(self, index: Expr) -> Interval:
        poly = self.known.poly(simplify(index, self.known))
        return self.interval_of_poly(poly) if self.known.fits(poly) else Interval.whole(I64)

    def interval_of_poly(self, poly: Poly) -> Interval:
        return finish(self._sum(poly))

    def with_extremes(self, index: Expr) -> Expr:
        """Each choice of the lesser or the greater of two indices as a `min` or `max`, whose range is easy to find."""

        def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
            if node.op is Op.SELECT and node.type is I64 and node.level < DATA_LEVEL and not _goes_round(node):
                condition, a, b = args
                if_true, if_false = (assuming(self.known, [condition], holds) for holds in (True, False))
                for pick, lesser, greater in ((minimum, a, b), (maximum, b, a)):
                    if simplify(le(lesser, greater), if_true) is simplify(le(greater, lesser), if_false) is TRUE:
                        return pick(a, b)
            return node.with_args(args)

        return rewrite(index, rule, self._with_extremes)

    def varies(self, expr: Expr) -> bool:
        varies = self._varies
        if expr not in varies:
            for node in walk([expr], varies.__contains__):
                varies[node] = node.op in READS or any(varies[arg] for arg in node.args)
        return varies[expr]

    def fixed_range(self, node: Expr) -> AnyInterval | None:
        if self.varies(node):
            return None
        if node.type.is_float:
            return floats.constant(node.type, node.value) if node.op is Op.CONST else whole(node.type)
        poly = self.known.poly(node)
        return Interval.point(poly if self.known.fits(poly) else Poly.atom(node))

    def range_of_source(self, node: Expr, branch: Branch) -> AnyInterval:
        return whole(node.type) if node.type.is_float else Interval.between(*self.known.range(node))

    def range_of_varying(self, node: Expr, branch: Branch) -> Work[AnyInterval]:
        if node.type.is_float:
            return (yield from self.range_from_operands(node, branch))
        known, constant = self.known, Interval.between(*self.known.range(node))
        if not node.type.is_int or node.op in (Op.TABLE, Op.LOOKUP):
            return constant
        if (poly := known.poly(node)) != Poly.atom(node):
            return (yield from self._sum(poly)) if known.fits(poly) else constant
        if loop := self.loops.get(node):
            self.loops[node] = Loop(node, simplify(loop.start, known), simplify(loop.stop, known), loop.step)
        found: Interval = yield from self.range_from_operands(node, branch)
        if node.args and node.args[0].type.is_float:
            return self._constant(found, constant)
        # These only rise with their operands, so their ends are as tight as can be. Others may not be.
        rises = node.op in (Op.VAR, Op.MIN, Op.MAX, Op.SELECT) or exact.as_division(known, node)
        return self._in_i64(found, constant) if rises and node.type is I64 else self._narrower(found, constant)

    def _sum(self, poly: Poly) -> Work[Interval]:
        varying, fixed = poly.partition(lambda monomial, _: any(map(self.varies, monomial)))
        total = Interval.between(0, 0)
        for monomial, coefficient in varying.terms:
            total = total.plus((yield from self._product(monomial)).scaled(coefficient))
        atoms = [atom for atom, _ in varying.linear_terms()]
        if len(atoms) == len(varying.terms) > 1 and any(map(self._depends_on_others, atoms)):
            related = self._in_i64((yield from self.relations.narrow_sum(varying, total)), total)
            total = total if related == total else min(total, related, key=self._width)
        return total.plus(Interval.point(fixed))

    def _depends_on_others(self, atom: Expr) -> bool:
        """As `x % 4` does in `x - x % 4`, and `k` in `k - x for k in range(x, x + 3)`."""
        loop = self.loops.get(atom)
        return self.varies(loop.start) if loop else atom.op in (Op.MOD, Op.FLOORDIV, Op.MIN, Op.MAX)

    def _product(self, monomial: Monomial) -> Work[Interval]:
        total: Interval = yield self.range(monomial[0], self.root)
        if len(monomial) == 1:
            return total
        for atom in monomial[1:]:
            total = operations.multiply(self.known, total, (yield self.range(atom, self.root)))
        return self._narrower(total, Interval.between(*self.known.poly_range(Poly(((monomial, 1),)))))

    def _in_i64(self, found: Interval, fallback: Interval) -> Interval:
        """A kernel has to compute the ends, and cannot test them for overflow."""
        low = found.low if exact.is_i64(self.known, found.low) else fallback.low
        return Interval(low, found.high if exact.is_i64(self.known, found.high) else fallback.high)

    def _constant(self, found: Interval, limits: Interval) -> Interval:
        least, greatest = found.constant_range(self.known)
        return Interval.between(max(least, limits.low.constant), min(greatest, limits.high.constant))

    def _narrower(self, found: Interval, limits: Interval) -> Interval:
        """Constant ends, unless those that were found leave fewer values between them."""
        found, constant = self._in_i64(found, limits), self._constant(found, limits)
        return min(constant, found, key=self._width)

    def _width(self, found: Interval) -> int:
        return _greatest(self.known, found.high.minus(found.low))


def _goes_round(choice: Expr) -> bool:
    """A wrapped or mirrored index may be the lesser of its two sides, but as a `min` it is no longer recognised."""
    return choice.args[0].op is Op.LIKELY and any(node.op is Op.MOD for node in walk([choice.args[2]]))


def _footprint(known: Knowledge, lows: Sequence[Poly], highs: Sequence[Poly]) -> Footprint:
    lows, highs = _outermost(known, lows, 1), _outermost(known, highs, -1)
    size = max(_greatest(known, high.minus(low)) for low in lows for high in highs) + 1
    low, high = reduce(minimum, [end.expr() for end in lows]), reduce(maximum, [end.expr() for end in highs])
    return Footprint(simplify(low, known), high, max(size, 1) if size <= _LARGEST_SIZE else None)


def _greatest(known: Knowledge, poly: Poly) -> int:
    """A multiple of 4 that is at most 7 is at most 4."""
    negated = poly.scaled(-1)
    return -known.congruence(negated).round_up(known.least(negated))


def _outermost(known: Knowledge, ends: Sequence[Poly], sign: int) -> list[Poly]:
    """The lower (`sign` 1) or upper ends that no other is known to lie beyond."""
    kept: list[Poly] = []
    for end in dict.fromkeys(ends):
        if not any(known.proves(end.minus(other).scaled(sign)) for other in kept):
            kept = [other for other in kept if not known.proves(other.minus(end).scaled(sign))] + [end]
    return kept


def enclosing(footprints: Sequence[Footprint], known: Knowledge) -> Footprint:
    """The one that holds them all."""
    if len(footprints) == 1:
        return footprints[0]
    return Box(known, ()).footprint([end for each in footprints for end in (each.low, each.high)])


def regions_read(
    stage: Stage, box: Mapping[Expr, tuple[Expr, Expr]], known: Knowledge, arrays: Container[Array] | None = None
) -> dict[Array, tuple[Footprint, ...]]:
    """What a stage reads of each array, or of each of `arrays`, with one footprint for each axis.

    `box` has the first and last value of some of its pure and loop variables. Its other loops and its generators
    run whole, and its other pure variables stay as they are in the result.
    """
    levels: list[Level] = [Loop(variable, first, add(last, 1)) for variable, (first, last) in box.items()]
    levels += [level for level in stage.nest if not (isinstance(level, Loop) and level.variable in box)]
    found: dict[Array, list[list[Footprint]]] = {}
    for around, calls in _calls_by_generator(stage.expressions(), levels):
        points: dict[Array, list[tuple[Expr, ...]]] = {}
        for call in calls:
            if arrays is None or call.ref.func in arrays:
                points.setdefault(call.ref.func, []).append(call.args)
        loops = Box(known, around)
        for array, indices in points.items():
            found.setdefault(array, []).append(list(map(loops.footprint, zip(*indices, strict=True))))
    return {array: tuple(enclosing(axis, known) for axis in zip(*each, strict=True)) for array, each in found.items()}


def _calls_by_generator(exprs: Sequence[Expr], levels: list[Level]) -> Iterator[tuple[list[Level], list[Expr]]]:
    """Copies of an inlined generator share their variables, so each needs a box of its own."""
    yield levels, [node for node in walk(exprs, lambda node: node.op is Op.REDUCTION) if node.op is Op.REF]
    for node in outermost_reductions(exprs):
        yield from _calls_by_generator(node.args, [*levels, *reduction_levels(node)])
