"""The value of one window in each of a thread's lanes, with the terms and partial totals that they have in common.

Lanes whose terms are one sequence, read from different starts, are a "family". For `sum(a[y + k, x] for k in ...)` in a
thread with 8 rows of 16 lanes, each column is a family of 8 runs. A short window is written out. A long one, or one
whose length is known only at launch, keeps a loop, with one accumulator for each family.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from math import inf
from typing import NamedTuple

from msgspec import Struct, field

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.windows import IDEMPOTENT, linear_indices, total_range
from vecc.ir.build import add, binary, cast, floordiv, le, mul, sub
from vecc.ir.expr import DATA_LEVEL, ONE, TRUE, ZERO, Expr, Op, const
from vecc.ir.stage import identity
from vecc.ir.stmt import Block, For, If, Marked
from vecc.ir.types import F32, U16
from vecc.lower.context import Context
from vecc.lower.windows.kept import KeptRow, narrowest_type
from vecc.lower.windows.runs import Terms, around_core, by_doubling, overlapping, running_sums, tree

LONGEST_WRITTEN_OUT = 64
"""Along one side, on a GPU. A CPU's vectors need no alignment, so there a loop is as good, and compiles faster."""
_LONGEST_WRITTEN_OUT_IN_VECTORS = 4
_TERMS_IN_FLIGHT, _FEWEST_STEPS, _MOST_STEPS = 64, 4, 16

Point = tuple[int, ...]


class Window(NamedTuple):
    combine: Op
    term: Expr
    counts: Mapping[Expr, Expr]
    """Of each counter, the outer one first."""


class Lane(NamedTuple):
    evaluate: Callable[[Expr, Mapping[Expr, Expr], Knowledge], Expr]
    """An expression in this lane, with values for the counters."""
    company: Hashable
    """Lanes that differ in this must be computed alike, and so share nothing."""


class _Family(Struct, eq=False):
    first: Lane
    origin: Point
    """Where the first lane's window starts."""
    starts: dict[Point, None] = field(default_factory=dict)


class _Runs(NamedTuple):
    """Some of a family's runs along its one side, which share an accumulator."""

    family: _Family
    starts: list[int]


Totals = dict[tuple[_Family, Point], Expr]


class SharedWindow:
    def __init__(self, window: Window, known: Knowledge, context: Context) -> None:
        self._window, self._combine, self._known, self._context = window, window.combine, known, context
        self._in_vectors = context.target.has_vector_registers
        self._subtracts = window.combine is Op.ADD and window.term.type.is_int
        self._lengths = [count.integer for count in window.counts.values() if count.op is Op.CONST]
        self._written_term = cache(lambda family, point: self._term(family, list(map(const, point)), known))
        self.rows: list[KeptRow] = []
        """To be allocated around `before` and all that uses the values."""
        self.before: Block = ()

    def _is_short(self) -> bool:
        counts = self._window.counts
        longest = _LONGEST_WRITTEN_OUT_IN_VECTORS if self._in_vectors and len(counts) == 1 else LONGEST_WRITTEN_OUT
        return len(self._lengths) == len(counts) and all(0 < length <= longest for length in self._lengths)

    def can_share(self) -> bool:
        return self._is_short() or len(self._window.counts) == 1

    def values(self, lanes: Sequence[Lane]) -> list[Expr]:
        places = self._places(lanes)
        families = list(dict.fromkeys(family for family, _ in places))
        self._term_range = self._range_of_terms(families)
        totals = self._written_out(families, places) if self._is_short() else self._in_a_loop(families)
        return [cast(totals[place], self._window.term.type) for place in places]

    def _places(self, lanes: Sequence[Lane]) -> list[tuple[_Family, Point]]:
        """Each lane's family and start. Nothing is known of the counters here, so no lane loses a clamp of its own."""
        known, counters = self._known, list(self._window.counts)
        indices = linear_indices(self._window.term, known)
        anchors = [next((each for each in indices if known.poly(each).coefficient(k)), k) for k in counters]
        families: dict[Hashable, _Family] = {}
        places = []
        for lane in lanes:
            polys = [known.poly(lane.evaluate(anchor, {}, known)) for anchor in anchors]
            start = tuple(poly.constant // (poly.coefficient(k) or 1) for poly, k in zip(polys, counters, strict=True))
            sequence = lane.evaluate(
                self._window.term, dict(zip(counters, map(sub, counters, start), strict=True)), known
            )
            family = families.setdefault((sequence, lane.company), _Family(lane, start))
            family.starts[start] = None
            places.append((family, start))
        return places

    def _term(self, family: _Family, point: Sequence[Expr], known: Knowledge) -> Expr:
        counters = [simplify(each, known) for each in map(sub, point, family.origin)]
        return family.first.evaluate(self._window.term, dict(zip(self._window.counts, counters, strict=True)), known)

    def _range_of_terms(self, families: Sequence[_Family]) -> tuple[int, int]:
        if not self._window.term.type.is_int:
            return 0, 0
        terms = (family.first.evaluate(self._window.term, {}, self._known) for family in families)
        lows, highs = zip(*map(self._context.known.range, terms), strict=True)
        return min(lows), max(highs)

    def _range_of_total(self, terms: int) -> tuple[int, int] | None:
        term = self._window.term
        return total_range(self._combine, self._term_range, 1, terms, term) if term.type.is_int else None

    def _bounded(self, terms: int, total: Expr) -> Expr:
        if (values := self._range_of_total(terms)) and total.level >= DATA_LEVEL and total.args:
            self._known.kernel_ranges[total] = values
        return total

    def _kept(self, count: int, values: tuple[int, int] | None) -> KeptRow:
        type = self._window.term.type
        self.rows.append(
            KeptRow("window", narrowest_type(type, values, self._context.target) if values else type, count, values)
        )
        return self.rows[-1]

    def _written_out(self, families: Sequence[_Family], places: Sequence[tuple[_Family, Point]]) -> Totals:
        """With two sides, a GPU first totals each column, since neighbouring columns are alike and can be packed."""
        (family, start), (second_family, second) = places[0], places[min(1, len(places) - 1)]
        along_lanes = [family is second_family and a != b for a, b in zip(start, second, strict=True)]
        order = sorted(range(len(start)), key=lambda side: along_lanes[side])
        if self._in_vectors:
            order.sort(key=lambda side: len({each[side] for each in family.starts}))
        term: Callable[[_Family, Point], Expr] = self._written_term
        totals: Totals = {}
        terms = 1
        for n, side in enumerate(order):
            terms *= self._lengths[side]
            wanted = {each: self._widened(each.starts, order[n + 1 :]) for each in families}
            totals = self._along(side, wanted, term, terms, along_lanes[side])
            if order[n + 1 :] and along_lanes[order[-1]] and self._subtracts:
                totals = self._through_registers(totals, order[-1], terms)
            term = partial(_looked_up, totals)
        return totals

    def _widened(self, starts: Mapping[Point, None], sides: Sequence[int]) -> list[Point]:
        """The points that windows from these starts cover along the sides."""
        points = list(starts)
        for side in sides:
            points = [_with(point, side, point[side] + n) for point in points for n in range(self._lengths[side])]
        return list(dict.fromkeys(points))

    def _along(
        self,
        side: int,
        wanted: Mapping[_Family, Sequence[Point]],
        term: Callable[[_Family, Point], Expr],
        terms: int,
        is_along_lanes: bool,
    ) -> Totals:
        lines: dict[tuple[_Family, Point], list[int]] = {}
        for family, points in wanted.items():
            for point in sorted(points):
                lines.setdefault((family, _with(point, side, 0)), []).append(point[side])
        totals: Totals = {}
        for (family, line), starts in lines.items():
            sequence = partial(_on_line, partial(term, family), line, side)
            found = self._runs(sequence, starts, self._lengths[side], terms, is_along_lanes)
            totals.update(zip([(family, _with(line, side, start)) for start in starts], found, strict=True))
        return totals

    def _runs(self, term: Terms, starts: Sequence[int], length: int, terms: int, is_along_lanes: bool) -> list[Expr]:
        """`terms` is how many of the window's own terms each total then has."""
        combine, type = self._combine, self._window.term.type
        is_narrow = type.bits <= 16 or (type.is_int and self._term_range[0] >= 0 and self._term_range[1] <= U16.max)
        if combine in IDEMPOTENT and is_along_lanes and is_narrow:
            return by_doubling(combine, term, starts, length)

        def tail(position: int) -> Expr:
            return term(position + length)

        totals: list[Expr] = []
        for group in overlapping(starts, length // 2, inf if self._subtracts else length - 1):
            core = tree(combine, [term(n) for n in range(group[0 if self._subtracts else -1], group[0] + length)])
            totals += self._from_core(core, group, term, tail, terms)
        return totals

    def _from_core(self, core: Expr, starts: Sequence[int], head: Terms, tail: Terms, terms: int) -> list[Expr]:
        if self._subtracts:
            return running_sums(core, starts, head, tail, partial(self._bounded, terms))
        return around_core(self._combine, core, starts, head, tail)

    def _through_registers(self, totals: Totals, side: int, terms: int) -> Totals:
        """Neighbours of a running sum are not alike, which would hide that the columns under them can be packed."""
        values = self._range_of_total(terms)
        if not values or values[0] < 0 or values[1] > U16.max:
            return totals
        lines: dict[tuple[_Family, Point], list[tuple[_Family, Point]]] = {}
        for family, point in totals:
            lines.setdefault((family, _with(point, side, 0)), []).append((family, point))
        kept: Totals = {}
        for places in lines.values():
            places.sort(key=lambda place: place[1])
            row = self._kept(len(places), values)
            self.before += (row.assign([totals[place] for place in places]),)
            kept.update(zip(places, [cast(each, self._window.term.type) for each in row.elements], strict=True))
        return kept

    def _in_a_loop(self, families: Sequence[_Family]) -> Totals:
        """Runs can share their work only if they overlap. If the count may be too small for that, it is tested."""
        (count,) = self._window.counts.values()
        count, known = simplify(count, self._known), self._known
        longest = max(known.range(count)[1], 1)
        groups = [
            _Runs(family, starts)
            for family in families
            for starts in overlapping(
                sorted(s for (s,) in family.starts), longest // 2, inf if self._subtracts else longest - 1
            )
        ]
        gaps = [b - a for _, s in groups for a, b in zip(s, s[1:] if self._subtracts else s[-1:], strict=False)]
        least = max(gaps, default=0) + (not self._subtracts)
        overlaps = simplify(le(least, count), known) if any(gaps) else TRUE
        if overlaps is TRUE:
            self.before, totals = self._loop(groups, count, known)
            return totals
        alone = [_Runs(family, [start]) for family, starts in groups for start in starts]
        shared_code, shared = self._loop(groups, count, self._context.assuming(known, overlaps))
        plain_code, plain = self._loop(alone, count, self._context.assuming(known, overlaps, holds=False))
        places = sorted(shared, key=lambda place: place[1] if len(families) > 1 else ())
        row = self._kept(len(places), self._range_with_identity(longest))
        shared_code += (row.assign([shared[place] for place in places]),)
        self.before = (If(overlaps, shared_code, (*plain_code, row.assign([plain[place] for place in places]))),)
        return dict(zip(places, row.elements, strict=True))

    def _range_with_identity(self, terms: int) -> tuple[int, int] | None:
        """Of a total that may have no terms."""
        values = self._range_of_total(terms)
        nothing = identity(self._combine, self._window.term.type)
        return values and (min(values[0], nothing.integer), max(values[1], nothing.integer))

    def _loop(self, groups: Sequence[_Runs], count: Expr, known: Knowledge) -> tuple[Block, Totals]:
        """All the groups' cores in one loop, and their runs from those."""
        longest, type = max(known.range(count)[1], 1), self._window.term.type
        cores: dict[int, list[_Runs]] = {}
        for group in sorted(groups, key=lambda group: group.starts[0] if len(group.starts) == 1 else 0):
            cores.setdefault(0 if self._subtracts else group.starts[-1] - group.starts[0], []).append(group)
        block: Block = ()
        totals: Totals = {}
        for span, alike in cores.items():
            row = self._kept(len(alike), self._range_with_identity(longest))
            firsts = [(family, starts[0] + span) for family, starts in alike]
            block += self._accumulate(row, firsts, simplify(sub(count, span), known), known)
            for (family, starts), core in zip(alike, row.elements, strict=True):
                head, tail = (partial(self._term_after, family, origin, known) for origin in (ZERO, count))
                found = self._from_core(cast(core, type), starts, head, tail, longest)
                totals.update(zip([(family, (start,)) for start in starts], found, strict=True))
        return block, totals

    def _term_after(self, family: _Family, origin: Expr, known: Knowledge, offset: int) -> Expr:
        return self._term(family, [add(origin, offset)], known)

    def _accumulate(self, row: KeptRow, firsts: Sequence[tuple[_Family, int]], count: Expr, known: Knowledge) -> Block:
        """A GPU takes several terms in each step, which makes its loads wide or keeps them in flight together."""
        type, name = self._window.term.type, next(iter(self._window.counts)).symbol.name

        def loop(start: Expr, trips: Expr, steps: int) -> For:
            trip = self._context.fresh(name)
            empty = For(trip, ZERO, simplify(trips, known), ONE, ())
            inner, origin = self._context.inside(empty, known), add(start, mul(steps, trip))
            terms = [[self._term_after(f, origin, inner, first + n) for n in range(steps)] for f, first in firsts]
            totals = [
                binary(self._combine, cast(old, type), tree(self._combine, new))
                for old, new in zip(row.elements, terms, strict=True)
            ]
            return For(
                trip, ZERO, empty.stop, ONE, (row.assign([self._bounded_as(row, each, inner) for each in totals]),)
            )

        steps = 1 if self._in_vectors else min(max(_TERMS_IN_FLIGHT // len(firsts), _FEWEST_STEPS), _MOST_STEPS)
        loops: list[For] = []
        start = ZERO
        while steps:
            loops.append(loop(start, floordiv(sub(count, start), steps) if steps > 1 else sub(count, start), steps))
            start, steps = mul(steps, floordiv(count, steps)), (steps // _FEWEST_STEPS or int(steps > 1))
        body: Block = tuple(each for each in loops if each.stop is not ZERO)
        body = (Marked("main", (), body, sums=1),) if self._combine is Op.ADD and type is F32 else body
        return row.assign([identity(self._combine, type)] * len(firsts)), *body

    @staticmethod
    def _bounded_as(row: KeptRow, total: Expr, known: Knowledge) -> Expr:
        if row.storage.values:
            known.kernel_ranges[total] = row.storage.values
        return total


def _with(point: Point, side: int, position: int) -> Point:
    return (*point[:side], position, *point[side + 1 :])


def _on_line(term: Callable[[Point], Expr], line: Point, side: int, position: int) -> Expr:
    return term(_with(line, side, position))


def _looked_up(totals: Totals, family: _Family, point: Point) -> Expr:
    return totals[family, point]
