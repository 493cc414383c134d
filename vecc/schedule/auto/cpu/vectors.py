"""Vectors along a stage's rows, with several rows or planes at once where those share their reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import gcd, inf, lcm, prod
from typing import NamedTuple

from vecc.analysis.index.period import period, periods
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import (
    channels_of,
    free_variables,
    reads_along,
    reduction_loops,
    row_axis,
    unrolled_trips,
)
from vecc.analysis.stages.rows import chunk_loops, waits_before
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, dependents, variables, walk
from vecc.ir.pipeline import Guard
from vecc.ir.stage import MAX_LANES, Stage, outermost_reductions
from vecc.schedule.auto.choice import STRIDED, Candidate, ChosenLoops
from vecc.schedule.auto.cpu.blocks import BlockLoops, Placement, ordered_loops
from vecc.schedule.auto.cpu.generators import generator_loops
from vecc.schedule.auto.cpu.predict.prices import price_of
from vecc.schedule.auto.cpu.predict.traffic import MOST_INTERLEAVED_BYTES
from vecc.schedule.auto.cpu.predict.widths import usual_bytes
from vecc.schedule.auto.cpu.roles import MOST_NODES, USUAL_NODES, ParallelLoops, affordable, has_lanes, size_of
from vecc.schedule.auto.cpu.updates import takes_atomics
from vecc.schedule.auto.features.bodies import Body
from vecc.schedule.auto.features.motion import moved_by
from vecc.schedule.auto.rules import Situation
from vecc.schedule.auto.sizes import power_of_two_below
from vecc.schedule.merges import possible_merges

_MOST_LANES = 128
_MOST_PLANES = 16
_MOST_ODD_PERIOD = 5
_MUCH_WORK = 8
"""In instructions."""
_TRANSPOSE_TILE, _GATHER_TILE = (64, 256), (32, 256)


class Shape(NamedTuple):
    """What one iteration computes: lanes along the row, for some values of one outer variable."""

    lanes: int
    copied: Expr | None = None
    copies: int = 1
    placement: Placement = "inside"

    @property
    def label(self) -> str:
        copies = f", {self.copies} of {self.copied.symbol.name}" if self.copied else ""
        return f"{self.lanes} lanes{copies}" + f", steps {self.placement}" * (self.placement != "inside")


def vectors_along_rows(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    loops = ParallelLoops.of(stage)
    if loops.x is None or takes_atomics(stage, situation):
        return
    in_lanes, shapes = has_lanes(stage, situation), _Shapes(stage, loops, loops.x, situation)
    found, tile = shapes.all() if in_lanes else [Shape(1)], situation.program.tiles.get(stage)
    if tile:
        # Each stage of a tile has its vectors chosen on its own, which keeps the search linear in their number.
        best = situation.cheapest_inside(stage, situation).label
        found = [shape for shape in found if shape.label == best] or found[:1]
    elif situation.is_root and (shapes.transposed or shapes.crosses_rows):
        tile = _TRANSPOSE_TILE if shapes.transposed else _GATHER_TILE
    for shape in found:
        choice = ChosenLoops(stage.name, reason=None if in_lanes else STRIDED)
        blocks = BlockLoops(stage, loops, loops.x, situation, choice, shape.placement)
        if tile and shapes.transposed and shape.copied is shapes.y and stage not in situation.program.tiles:
            blocks.add_squares(shape.lanes, shape.copies, tile)
        else:
            blocks.add(*shape[:3], tile, in_lanes)
        counts = {loops.x: shape.lanes, loops.channel: loops.channels, shape.copied: shape.copies}
        generators = generator_loops(stage, situation, {v: n for v, n in counts.items() if v}, loops.x)
        yield Candidate(shape.label, (choice, *generators))


def _slides_along(variable: Expr, body: Body) -> bool:
    return any(side.along is variable for side in body.sides)


class _Shapes:
    def __init__(self, stage: Stage, loops: ParallelLoops, x: Expr, situation: Situation) -> None:
        self.stage, self.loops, self.x, self.width = stage, loops, x, situation.target.vector_bytes
        self.body = situation.features.body(stage)
        self.typical = dict(zip(self.body.variables, self.body.extents, strict=True))
        self.y = loops.outer[-1] if loops.outer else None
        self.calls, self.nodes = stage.calls(), walk(stage.expressions())
        self.generators = [node for node in outermost_reductions(stage.expressions()) if x in free_variables(node)]
        written_out = sum(((unrolled_trips(node) or 1) - 1) * size_of([node]) for node in self.generators)
        self.size = (size_of(stage.expressions()) + written_out) * loops.channels
        """The operations of one pixel."""

    def all(self) -> list[Shape]:
        """The least code first."""
        if self.transposed and (square := self._square()).lanes > 1:
            return [square]
        widths = self._lane_counts()
        placements: list[Placement] = ["inside"]
        if ordered_loops(self.stage, self.loops) and not self.stage.by_rows:
            placements += ["around each row", "around all rows"] if self.y else ["around each row"]
        found = [Shape(lanes, placement=each) for lanes in widths for each in placements]
        for variable, copies, most_nodes in self._copies():
            # Rows are independent chains too, so only a generator's register tile gains from many lanes as well.
            fitting = [n for n in widths if n * copies * self.loops.channels <= MAX_LANES][
                : 3 if self.body.inner else 2
            ]
            found += [
                Shape(n, variable, copies) for n in fitting if n * copies * self._size_with(variable) <= most_nodes
            ]
        if self._rows_alternate:
            # A single row computes both kinds of row and then chooses, which the predictor does not count.
            found = [shape for shape in found if shape.copied is self.y] or found
        return sorted(found, key=lambda shape: shape.lanes * shape.copies)

    def _lane_counts(self) -> list[int]:
        """One, two and four registers of the type that most is computed in, and one of the narrowest in memory."""
        channels = self.loops.channels
        moved = [*reads_along(self.calls, self.x), *(each.value for each in self.stage.assignments)]
        narrowest = self.width // gcd(self.width, min(each.type.bytes for each in moved) * channels)
        one = self.width // gcd(self.width, usual_bytes(self.stage) * channels)
        if narrowest * self.size <= USUAL_NODES / 2 and not any(node.type.is_float for node in self.nodes):
            one = max(one, narrowest)
        least = affordable(one, self.size, self._shortest_row, MOST_NODES)
        more = [n for n in (2 * one, 4 * one, narrowest) if least < n <= min(_MOST_LANES, self._shortest_row)]
        counts = sorted({least, *(n for n in more if n * self.size <= 2 * USUAL_NODES)})
        if least < (whole := self.loops.extents.get(self.x, 0)) < 2 * counts[-1] and whole * self.size <= USUAL_NODES:
            counts.append(whole)
        return list(dict.fromkeys(n for n in self._suited_to_periods(counts, one) if n * channels <= MAX_LANES))

    def _suited_to_periods(self, counts: list[int], one_register: int) -> list[int]:
        """Lane counts that follow a period along `x` which is no power of two, or else those given."""
        repeat = period(self.stage.expressions(), self.x)
        odd = repeat // (repeat & -repeat)
        if 1 < odd <= _MOST_ODD_PERIOD:
            periodic = (lcm(n // 2, odd) for n in counts if n > odd)
            return [n for n in periodic if n * self.size <= MOST_NODES and n <= self._shortest_row] or counts
        if (run := min(periods(self.stage.expressions(), self.x) - {1}, default=1)).bit_count() > 1:
            # As along a row of a patch, in `a[k // 14, k % 14]`. Lanes across two such runs would be gathered.
            return [run] if _MOST_ODD_PERIOD < run <= min(2 * one_register, USUAL_NODES / self.size) else counts
        return counts

    @cached_property
    def _shortest_row(self) -> float:
        """A typical size stands for those down to half of it, and a row that is shorter than a vector is scalars."""
        merged = prod(self.typical[each] for each in (self.x, *possible_merges(self.stage)))
        return self.loops.extents.get(self.x) or max(merged // 2, 1)

    def _copies(self) -> Iterator[tuple[Expr, int, int]]:
        """Each outer variable that is worth unrolling, by how much, and the most operations that this may make."""
        if self.y and self._waits_in_each_row:
            row_bytes = self.typical[self.x] * max((call.type.bytes for call in self.calls), default=1)
            most = min(self.typical[self.y] / 2, MOST_INTERLEAVED_BYTES / max(row_bytes, 1))
            yield from ((self.y, n, USUAL_NODES) for n in (2, 4) if n <= most)
        if self.stage.nest or self.crosses_rows:
            return
        for variable in self.loops.outer:
            extent = self.loops.extents.get(variable, inf)
            if 1 < extent <= _MOST_PLANES and self._is_shared(variable, self.body):
                yield variable, int(extent), 2 * MOST_NODES
            if any(self._is_shared(variable, body) or _slides_along(variable, body) for body in self.body.inner):
                yield from ((variable, n, MOST_NODES) for n in (4, 8) if n < extent)
            elif variable is self.y and extent > _MOST_PLANES:
                yield from ((variable, n, MOST_NODES) for n in self._rows_at_once(variable))

    def _rows_at_once(self, y: Expr) -> tuple[int, ...]:
        if self._rows_alternate:
            return (2,)
        return (2, 4, 8) if self._repeats_work(y) else (2, 4) if self._overlaps(y) else ()

    @property
    def _waits_in_each_row(self) -> bool:
        """Whether it is a row stage whose points wait for their row's reductions, and for nothing else.

        The core cannot see far enough ahead to start on the next row meanwhile, so short ones are interleaved.
        """
        stage = self.stage
        if not stage.by_rows or chunk_loops(stage) or waits_before(stage) or ordered_loops(stage, self.loops):
            return False
        # Rows of different lengths, as where the last group is partial, would have to run lane by lane.
        ends = [level.condition for level in stage.nest if isinstance(level, Guard)]
        ends += [loop.stop for node in reductions_in(*stage.expressions()) for loop in reduction_loops(node)]
        return bool(self.body.inner) and not self.generators and all(each.level <= LAUNCH_LEVEL for each in ends)

    @cached_property
    def _rows_alternate(self) -> bool:
        choices = [node.args[0] for node in self.nodes if node.op in (Op.SELECT, Op.TABLE)]
        return self.y is not None and period(choices, self.y) == 2

    def _size_with(self, variable: Expr) -> float:
        """The operations that each further value of the variable adds."""
        own = dependents([variable], self.nodes)
        return (self.size + self.size * len(own) / len(self.nodes)) / 2

    def _is_shared(self, variable: Expr, body: Body) -> bool:
        """Whether some vector is read for all values of the variable alike, as pixels are for their channels."""
        reads = [each for each in body.accesses if not each.is_write]
        moves = [moved_by(each.motions[:-1] if channels_of(each.array) else each.motions) for each in reads]
        return any(self.x in each and variable not in each for each in moves)

    def _repeats_work(self, variable: Expr) -> bool:
        """Whether much is worked out for each column that is the same for all values of the variable."""
        uses = [({each for each, *_ in work.reach}, work.operations) for work in self.body.work]
        shared = (operations for used, operations in uses if self.x in used and variable not in used)
        return sum(price_of(each) * count for operations in shared for each, count in operations.items()) >= _MUCH_WORK

    def _overlaps(self, variable: Expr) -> bool:
        """Whether neighbouring values of the variable read some of the same elements."""
        for access in self.body.accesses:
            for axis, motion in enumerate(access.motions):
                if len({point[axis] for point in access.points}) > dict(motion.slopes).get(variable, inf):
                    return True
        return False

    @cached_property
    def transposed(self) -> Sequence[Expr]:
        """The reads that a transpose makes."""
        if self.y is None or self.stage.nest or outermost_reductions(self.stage.expressions()):
            return []
        return [call for call in reads_along(self.calls, self.y) if self.x in variables(*call.args)]

    @property
    def crosses_rows(self) -> bool:
        """Whether a row of the stage reads many rows of an image, as in a rotation, which the next row reads again."""
        if self.y is None or self.stage.nest or self.body.inner:
            return False
        moves = (
            dict(motion.slopes) for access in self.body.accesses for motion in access.motions[: row_axis(access.array)]
        )
        return any(self.x in slopes and self.y in slopes for slopes in moves)

    def _square(self) -> Shape:
        """What is transposed in registers. Short axes cut its sides."""
        assert self.y
        side = self.width // max(max(call.type.bytes for call in self.transposed) * self.loops.channels, 2)
        while side > 1 and (side.bit_count() > 1 or side * side * len(self.nodes) > USUAL_NODES):
            side -= 1
        rows = min(side, self.loops.extents.get(self.y) or power_of_two_below(self.typical[self.y] / 2))
        return Shape(affordable(side, 1, self._shortest_row), self.y, rows)
