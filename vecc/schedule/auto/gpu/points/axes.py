"""The part that each of a stage's parallel variables plays in memory, and what a tile of them has to compute."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from math import gcd, lcm, prod

from msgspec import Struct

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.period import period, periods
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import independent_variables
from vecc.analysis.stages.reads import calls_in, channels_of, row_axis, runs_along
from vecc.ir.build import sub
from vecc.ir.expr import DATA_LEVEL, Expr, Op, substitute, variables, walk
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.pipeline import Guard
from vecc.ir.stage import Stage
from vecc.schedule.auto.choice import USUAL_VECTOR_BYTES, vector_bytes
from vecc.schedule.auto.common import constant_extents, parallel_loop_variables
from vecc.schedule.auto.features.bodies import AccessPattern, Body, Work
from vecc.schedule.auto.features.footprints import Piece, byte_runs
from vecc.schedule.auto.features.motion import moved_by
from vecc.schedule.auto.rules import Situation
from vecc.schedule.merges import possible_merges

Tile = Mapping[Expr, int]
"""How many neighbouring values of each variable one thread has."""

_LONGEST_STEP = 4
"""Lanes this many pixels apart still share wide loads."""
_MOST_WHOLE, _LONGEST_PERIOD = 32, 8
SHARED, MUCH_SHARED = 0.85, 0.65
"""Several values of a variable share work if they take less than this much of what they would apart."""
_LONG_OPERATIONS = {Op.MATH: 15, Op.DIV: 8, Op.SQRT: 8}
_MOST_IN_LANES = {Op.SELECT: 0, Op.MOD: 0, Op.MIN: 1, Op.MAX: 1, Op.LIKELY: 3}
"""How far past an end of its row a vector can still read: through a wrap or mirror, a clamp, or a constant edge."""
_INDEXED = (Op.TABLE, Op.REF)
_PRICE_OF_ELEMENT = 3
"""Of reading one, in operations."""


class PointAxes(Struct, dict=True):
    stage: Stage
    situation: Situation
    x: Expr
    """Runs along the rows that the stage writes, if any variable does."""
    channel: Expr | None
    """Runs over the few values that each `x` has."""
    outer: list[Expr]
    """The other parallel variables, outermost first."""
    is_along_rows: bool

    @staticmethod
    def of(stage: Stage, situation: Situation) -> PointAxes | None:
        """None if nothing runs in parallel."""
        looped = parallel_loop_variables(stage, independent_variables(stage), atomic=False)
        outer, indices = [*(variable for variable, _ in stage.pure), *looped], stage.last.indices
        if not outer or len({each.symbol.name for each in outer}) < len(outer):
            return None
        last = indices[-1]
        is_channel = len(outer) > 1 and last in outer and 0 < constant_extents(stage).get(last, 0) <= MAX_CHANNELS
        channel = outer.pop(outer.index(last)) if is_channel else None
        along = [each for each in outer if runs_along(stage.array, indices, each)]
        x = outer.pop(outer.index((along or outer)[-1]))
        return PointAxes(stage, situation, x, channel, outer, bool(along))

    @cached_property
    def body(self) -> Body:
        return self.situation.features.body(self.stage)

    @cached_property
    def extents(self) -> dict[Expr, int]:
        """At the typical sizes."""
        return dict(zip(self.body.variables, self.body.extents, strict=True))

    @cached_property
    def constants(self) -> dict[Expr, int]:
        return constant_extents(self.stage)

    @cached_property
    def nodes(self) -> list[Expr]:
        return walk(self.stage.expressions())

    @cached_property
    def merged(self) -> list[Expr]:
        """The variables that the launcher folds into `x` if the buffers are dense, which leaves one long row."""
        return [] if self.x in self.constants else list(possible_merges(self.stage))

    @property
    def channels(self) -> int:
        return self.constants[self.channel] if self.channel else 1

    @property
    def order(self) -> list[Expr]:
        """The parallel variables as the stage's stores want them, outermost first."""
        return [*self.outer, self.x, *filter(None, [self.channel])]

    @property
    def is_in_memory_order(self) -> bool:
        return self.order == [each for each in self.extents if each in self.order]

    @property
    def points(self) -> int:
        return prod(self.extents[each] for each in (*self.outer, self.x))

    @property
    def row_points(self) -> int:
        return prod(self.extents[each] for each in (*self.merged, self.x))

    @cached_property
    def first_element(self) -> Poly:
        """Where in its row an update's loop along `x` first stores."""
        loop, array = next((each for each in self.stage.loops if each.variable is self.x), None), self.stage.array
        if loop is None or not self.is_along_rows or not array.region:
            return Poly()
        index = sub(self.stage.last.indices[row_axis(array)], array.region[row_axis(array)][0])
        return Knowledge().poly(substitute(index, {self.x: loop.start}))

    @property
    def starts_on_boundary(self) -> bool:
        """Whether the first store is aligned in a row that is."""
        pixel_bytes = (channels_of(self.stage.array) or 1) * self.stage.last.value.type.bytes
        return Knowledge().congruence(self.first_element.scaled(pixel_bytes)).divisor % USUAL_VECTOR_BYTES == 0

    @cached_property
    def has_masked_stores(self) -> bool:
        """Whether data decides, element by element, which are stored. No such store can be wide."""
        return not self.has_loops and any(self.x in variables(call) for call in calls_in(*self._guards))

    @property
    def has_bound_along_rows(self) -> bool:
        """Whether a condition such as `x <= y` decides. A thread with several rows would need a mask for each lane."""
        return self.x in variables(*self._guards) and period(self._guards, self.x) == 1

    @property
    def _guards(self) -> list[Expr]:
        return [level.condition for level in self.stage.nest if isinstance(level, Guard)]

    @cached_property
    def has_look_ups(self) -> bool:
        """Whether data picks the elements of a table or an array."""
        indices = (node.args[:1] if node.op is Op.TABLE else node.args for node in self.nodes if node.op in _INDEXED)
        return any(index.level >= DATA_LEVEL for each in indices for index in each)

    def edge_points(self, lanes_each: int = 1) -> int:
        """How many at each end of a row reach past it, if that keeps them out of vectors."""
        columns = [{point[row_axis(each.array)] for point in each.points} for each in self.streams]
        reach = max(((max(each) - min(each) + 1) // 2 for each in columns), default=0)
        indices = walk(index for node in self.nodes if node.op is Op.REF for index in node.args)
        tests = [node for node in self.nodes if node.op is Op.LIKELY]
        kinds = {node.op for node in (*indices, *tests) if node.op in _MOST_IN_LANES and self.x in variables(node)}
        return reach if any(reach * lanes_each > _MOST_IN_LANES[kind] for kind in kinds) else 0

    @property
    def has_loops(self) -> bool:
        """Whether each point has a generator or an ordered loop of its own."""
        return bool(self.body.inner) or len(self.body.variables) > len(self.outer) + 1 + bool(self.channel)

    def _bodies(self, body: Body, trips: int = 1) -> Iterator[tuple[Body, int]]:
        yield body, trips
        for inner in body.inner:
            yield from self._bodies(inner, trips * prod(inner.extents))

    @cached_property
    def reads(self) -> list[AccessPattern]:
        return [each for body, _ in self._bodies(self.body) for each in body.accesses if not each.is_write]

    @cached_property
    def writes(self) -> list[AccessPattern]:
        return [each for each in self.body.accesses if each.is_write]

    @cached_property
    def streams(self) -> list[AccessPattern]:
        """The reads in which lanes are neighbours, or nearly. They may also take turns among a few rows."""
        takes_turns = self.period(self.x) > 1
        return [each for each in self.reads if is_stream(each, self.x) or (takes_turns and _moves_in_row(each, self.x))]

    @cached_property
    def gathers(self) -> list[AccessPattern]:
        """The reads in which each lane has an address of its own. A small table stays in L1 whatever the lanes."""
        moved = [each for each in self.reads if moves_with(each, self.x) and each not in self.streams]
        return [each for each in moved if not any(motion.scattered_by for motion in each.motions) or _is_large(each)]

    @cached_property
    def across(self) -> Expr | None:
        """The variable along which the largest transposed read runs."""
        plain = [each for each in self.gathers if all(motion.is_plain for motion in each.motions)]
        plain.sort(key=lambda each: -prod(each.shape) * each.type.bytes)
        return next((v for each in plain for v in reversed(self.outer) if is_stream(each, v)), None)

    def operations(self, tile: Tile) -> float:
        """In a thread's code, each once however often it runs."""
        tile = self._with_channels(tile)
        every = [work for body, _ in self._bodies(self.body) for work in body.work]
        return sum(work.instances(tile) * _steps(work) for work in every)

    def elements_read(self, reads: list[AccessPattern], tile: Tile) -> float:
        pieces = [Piece(variable, 1, count) for variable, count in self._with_channels(tile).items()]
        return sum(prod(run.values for run in byte_runs(each, pieces)) for each in reads)

    def _with_channels(self, tile: Tile) -> Tile:
        return {self.channel: self.channels, **tile} if self.channel else tile

    def _price(self, tile: Tile) -> float:
        total, full = 0.0, self._with_channels(tile)
        for body, trips in self._bodies(self.body):
            reads = [each for each in body.accesses if not each.is_write]
            operations = sum(work.instances(full) * _steps(work) for work in body.work)
            # Neighbouring rows share a generator's reads where its loops slide over them.
            window = {variable: min(count, 8) for variable, count in zip(body.variables, body.extents, strict=True)}
            window = window if body.reductions else {}
            elements = self.elements_read(reads, {**window, **tile}) / prod(window.values())
            total += trips * (operations + _PRICE_OF_ELEMENT * elements)
        return total

    def sharing(self, variable: Expr, count: int, tile: Tile) -> float:
        """What so many values of the variable cost together, as a share of what they would apart."""
        apart = count * self._price({**tile, variable: 1})
        return self._price({**tile, variable: count}) / apart if apart else 1

    @cached_property
    def short(self) -> list[Expr]:
        """The outer variables with a few values that share work, such as the planes of an image. Best first."""
        few = [each for each in self.outer if 1 < self.constants.get(each, 0) <= _MOST_WHOLE]
        shares = {each: self.sharing(each, self.constants[each], self._vector) for each in few}
        # A pixel's channels lie in one sector, which is shared even if nothing is computed from all of them.
        for each in few:
            in_pixel = any(channels_of(read.array) and each in dict(read.motions[-1].slopes) for read in self.streams)
            if in_pixel or (each is self.across and self.constants[each] <= _LONGEST_PERIOD):
                shares[each] = 0
        return sorted((each for each in few if shares[each] < MUCH_SHARED), key=shares.__getitem__)

    @cached_property
    def _vector(self) -> Tile:
        return {self.x: self.vector_lanes(self.channels)}

    def row_variables(self, whole: tuple[Expr, ...]) -> list[Expr]:
        """Those of which a thread may take several values. The first is the innermost, unless another shares more."""
        left = [each for each in reversed(self.outer) if each not in (*whole, *self.merged) and self.extents[each] > 1]
        return sorted(left, key=lambda each: 0 if self.period(each) > 1 else min(self.row_sharing(each), SHARED))

    def row_sharing(self, variable: Expr) -> float:
        return self.sharing(variable, 4, self._vector)

    def period(self, variable: Expr) -> int:
        """How many values a thread must take for its choices, and the steps of its indices, to be constants."""
        choices = [node.args[0] for node in self.nodes if node.op in (Op.SELECT, Op.TABLE)]
        indices = [index for node in self.nodes if node.op is Op.REF for index in node.args]
        # Lanes that divide a power of two stay within one quotient of it, so an index needs only its odd periods.
        of_indices = [each for each in periods(indices, variable) if each.bit_count() > 1 or each == 2]
        found = lcm(*(each for each in (*periods(choices, variable), *of_indices) if each <= _LONGEST_PERIOD))
        if variable is self.x:
            found &= -found  # Three vectors in a thread would cost more in its stores than they save.
        return found if found <= _LONGEST_PERIOD else 1

    @cached_property
    def can_merge_channels(self) -> bool:
        """Whether `x` and the channel only ever make an offset in a row together, and so can be one variable."""
        if self.channels.bit_count() == 1 or self.channel is None or self.has_loops or self.period(self.x) > 1:
            return False
        if not self._indexes_only_pixels(self.channel):
            return False
        pixels = [each.motions[-2] for each in (*self.reads, *self.writes) if moves_with(each, self.channel)]
        as_value = self.channel in walk((each.value for each in self.stage.assignments), _is_read_or_edge)
        return not as_value and all(each.is_plain and each.slopes == ((self.x, 1),) for each in pixels)

    def _indexes_only_pixels(self, channel: Expr) -> bool:
        """Whether `x` and the channel index nothing but a pixel and its channel, and no data chooses the pixel."""
        points = [(node.ref.func, node.args) for node in self.nodes if node.op is Op.REF]
        points += [(each.target.func, each.indices) for each in self.stage.assignments]
        known = Knowledge()
        known.ranges[channel] = (0, self.channels - 1)  # An edge wrapper clamps the channel too.
        for array, indices in points:
            is_pixel = channels_of(array) == self.channels and simplify(indices[-1], known) is channel
            others = variables(*(indices[:-2] if is_pixel else indices))
            if self.x in others or channel in others or (is_pixel and indices[-2].level >= DATA_LEVEL):
                return False
        return True

    def vector_lanes(self, channels: int) -> int:
        """The fewest pixels that make whole vectors: of the outputs, or of the inputs where far more is read."""
        fitted = self.streams if self.streams and self.has_loops else self.writes
        width = vector_bytes(self.situation.variant, self.situation.target)
        return width // gcd(width, channels * max(each.type.bytes for each in fitted))


def _steps(work: Work) -> int:
    return sum(count * _LONG_OPERATIONS.get(each.op, 1) for each, count in work.operations.items())


def moves_with(access: AccessPattern, variable: Expr) -> bool:
    return variable in moved_by(access.motions)


def is_stream(access: AccessPattern, variable: Expr) -> bool:
    """Whether the variable's neighbouring values are at short, constant distances in a row."""
    changes_row = variable in moved_by(access.motions[: row_axis(access.array)])
    return not changes_row and _moves_in_row(access, variable)


def _moves_in_row(access: AccessPattern, variable: Expr) -> bool:
    motion = access.motions[row_axis(access.array)] if access.motions else None
    return motion is not None and motion.is_plain and 0 < dict(motion.slopes).get(variable, 0) <= _LONGEST_STEP


def _is_read_or_edge(node: Expr) -> bool:
    return node.op in (Op.REF, Op.LIKELY)


def _is_large(access: AccessPattern) -> bool:
    return prod(access.shape) * access.type.bytes > 1 << 14
