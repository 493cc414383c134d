"""Rewrite a kernel's stages so that its tiles in shared memory have a value at every point, even past the image.

In a chain of stencils, each stage would otherwise test and clamp for the image's edge. A "whole tile" is computed at
every point of its box. One that is read through a border holds the border's values past the limits, so that its
readers use plain positions. Points that nothing needs get any value. Only reads of global memory still take care.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.bounds.boxes import regions_read
from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.borders import (
    Border,
    common_border,
    fill_borders,
    is_steady,
    through_border,
    without_inner_wraps,
)
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import constant_count, reduction_loops, row_axis
from vecc.analysis.stages.windows import is_window
from vecc.ir.build import add, all_of, clamp, le, lt, select, sub
from vecc.ir.expr import DATA_LEVEL, TRUE, Expr, Op, const, rewrite, substitute, variables, walk
from vecc.ir.stage import Array, Stage

_LONGEST_OVERHANG = 256


class Overhang(NamedTuple):
    """How far the reads of one axis go past its border's limits."""

    border: Border
    before: int
    after: int


class WholeTile(Struct, frozen=True):
    steady_axes: frozenset[int]
    """Along these the tile covers all that its readers' loops would read, whether or not the function exists there."""
    overhangs: Mapping[int, Overhang]
    """By axis: the points that must be copied from inside the tile, once it is computed."""
    fill: tuple[Expr, ...]
    """The value of each element of its tuple where `guard` fails."""
    guard: Expr = TRUE
    """Where its definition may run."""


def can_be_whole(stage: Stage) -> bool:
    """Whether the stage is one formula for each point, whose only generators are windows of a constant size."""
    is_pointwise = stage.assignments[0].indices == tuple(variable for variable, _ in stage.pure)
    generators = reductions_in(*stage.expressions())
    are_windows = all(is_window(node) and all(map(constant_count, reduction_loops(node))) for node in generators)
    return is_pointwise and not stage.nest and are_windows


class WholeTiles:
    def __init__(self, stages: Sequence[Stage] = (), wanted: Sequence[Stage] = ()) -> None:
        """`stages` has all of a kernel's, and `wanted` those to make whole, each after those that it reads."""
        self.stages = {stage: _with_indices(stage, lambda *at: without_inner_wraps(at[2])) for stage in stages}
        """What each has become."""
        self.tiles: dict[Array, WholeTile] = {}
        self._arrays = {stage.array for stage in wanted}
        self._partial = {stage.array for stage in stages} - self._arrays
        """These may exist only in the part of their region that was asked for."""
        self._moved: dict[tuple[Stage, int], Expr] = {}
        """Where a stage is really evaluated, along each axis on which that is not at its own point."""
        for stage in reversed(wanted):
            self.tiles[stage.array] = self._with_borders(stage)
        for stage in wanted:
            self._clamp_rows(stage)
            self.tiles[stage.array] = replace(self.tiles[stage.array], guard=self._guard(stage))

    def _with_borders(self, own: Stage) -> WholeTile:
        array = own.array
        readers = {key: calls for key, stage in self.stages.items() if (calls := _calls_of(stage, array))}
        fill = self._move_fill(own, readers) if len(array.types) == 1 else None
        steady, overhangs = set(), {}
        for axis in range(len(own.pure)):
            reads = [(key, call.args[axis]) for key in readers for call in _calls_of(self.stages[key], array)]
            movers = {key: _steady_variables(self.stages[key]) for key in readers}
            if not all(is_steady(through_border(index)[0], movers[key]) for key, index in reads):
                continue
            borders = [through_border(index)[1] for _, index in reads]
            if not any(borders):
                steady.add(axis)
            elif array.region and not fill and (border := common_border(borders, *array.region[axis])):
                plain = {key: _at_positions(self.stages[key], array, axis) for key in readers}
                if self._is_direct(own, border):
                    self.stages[own] = _seen_through(self.stages[own], axis, border)
                    self._moved[own, axis] = border.source(own.pure[axis][0])
                elif overhang := _overhang(list(plain.values()), array, axis, border):
                    overhangs[axis] = overhang
                else:
                    continue
                self.stages.update(plain)
                steady.add(axis)
        return WholeTile(frozenset(steady), overhangs, (fill,) if fill else tuple(const(0, t) for t in array.types))

    def _is_direct(self, own: Stage, border: Border) -> bool:
        """Whether to compute the points past the border from the definition, and not to copy them.

        A wrapped point comes from the far side of the image, which the tile lacks. A stencil is better copied, since
        its rows would no longer share their reads, and so is a mirrored point, whose index takes a division.
        """
        calls = own.calls()
        is_one_read = len({call.args for call in calls}) <= 1
        reads_no_tile = self._arrays.isdisjoint(call.ref.func for call in calls)
        return border.kind == "wrap" or (border.kind == "clamp" and is_one_read and reads_no_tile)

    def _are_steady(self, readers: Mapping[Stage, Sequence[Expr]]) -> bool:
        indices = ((key, index) for key, calls in readers.items() for call in calls for index in call.args)
        return all(is_steady(index, _steady_variables(self.stages[key])) for key, index in indices)

    def _move_fill(self, own: Stage, readers: Mapping[Stage, Sequence[Expr]]) -> Expr | None:
        """If each read gives one constant outside one box, make the tile hold that constant, and return it."""
        array, roots = own.array, [expr for key in readers for expr in self.stages[key].expressions()]
        found = {n: filled for n in walk(roots) if (filled := fill_borders(n)) and n.args[1].ref.func is array}
        fills = {node.args[2] for node in found}
        if len(fills) != 1 or array.region is None:
            return None
        has_plain_reads = any(n.op is Op.REF and n.ref.func is array for n in walk(roots, found.__contains__))
        inside = []
        for (variable, axis), *borders in zip(own.pure, *found.values(), strict=True):
            border = common_border([*borders, *[None] * has_plain_reads], *array.region[axis])
            if any(borders) and not border:
                return None
            inside += [border.holds(variable, variable)] if border else []
        if not self._are_steady(readers):
            return None
        for key in readers:
            self.stages[key] = _rewritten(self.stages[key], {node: node.args[1] for node in found})
        (assignment,), (fill,) = self.stages[own].assignments, fills
        value = select(all_of(inside), assignment.value, fill)
        self.stages[own] = replace(own, assignments=(replace(assignment, value=value),))
        return fill

    def _clamp_rows(self, own: Stage) -> None:
        """A stage with one read stays inside its source by clamping which row it takes, and so has fewer edges."""
        calls = self.stages[own].calls()
        if len(calls) != 1 or (source := calls[0].ref.func) not in _certain_reads(own) or not source.region:
            return
        if source in self._arrays or source in self._partial or any(i.level >= DATA_LEVEL for i in calls[0].args):
            return
        region, row = source.region, len(source.region) + row_axis(source)

        def clamped(array: Array, axis: int, index: Expr) -> Expr:
            is_loose = axis < row and through_border(index)[1] is None
            return clamp(index, region[axis][0], sub(add(*region[axis]), 1)) if is_loose else index

        self.stages[own] = _with_indices(self.stages[own], clamped)

    def _guard(self, own: Stage) -> Expr:
        """Keeps to the function's region those variables that could take a read outside its array."""
        unsafe = self._unsafe_variables(own)
        region = own.array.region
        limits = [(self._moved.get((own, n), v), *region[n]) for v, n in own.pure if region and v in unsafe]
        return all_of(_is_within(*each) for each in limits)

    def _unsafe_variables(self, own: Stage) -> set[Expr]:
        stage, point = self.stages[own], [variable for variable, _ in own.pure]
        certain, unsafe = _certain_reads(own), set[Expr]()
        for call in stage.calls():
            source = call.ref.func
            steady = self.tiles[source].steady_axes if source in self.tiles else ()
            indices = [index for axis, index in enumerate(call.args) if axis not in steady]
            if indices and (source not in certain or source.region is None or source in self._partial):
                unsafe.update(point)
            elif indices and source.region:
                for index in _straying_indices(call, source.region, steady):
                    unsafe.update(point if index.level >= DATA_LEVEL else variables(index))
        return unsafe


def _straying_indices(call: Expr, region: Sequence[tuple[Expr, Expr]], steady: Container[int]) -> Iterator[Expr]:
    """Those that may leave the region, on the axes that are not steady."""
    known = assuming(Knowledge(), [lt(0, size) for _, size in region])
    for axis, (index, (start, size)) in enumerate(zip(call.args, region, strict=True)):
        if axis not in steady and not _stays_within(index, start, size, known):
            yield index


def _is_within(index: Expr, start: Expr, size: Expr) -> Expr:
    return all_of([le(start, index), lt(index, add(start, size))])


def _stays_within(index: Expr, start: Expr, size: Expr, known: Knowledge) -> bool:
    border = through_border(index)[1]
    ends = (border.low, border.high) if border and border.low and border.high else (index,)
    return any(all(simplify(_is_within(at, start, size), known) is TRUE for at in each) for each in (ends, (index,)))


def _calls_of(stage: Stage, array: Array) -> list[Expr]:
    return [call for call in stage.calls() if call.ref.func is array]


def _steady_variables(stage: Stage) -> list[Expr]:
    """Its pure variables, and those of its loops that have constant bounds."""
    loops = [*stage.loops, *(loop for node in reductions_in(*stage.expressions()) for loop in reduction_loops(node))]
    return [*(v for v, _ in stage.pure), *(loop.variable for loop in loops if not loop.start.level + loop.stop.level)]


def _certain_reads(stage: Stage) -> set[Array]:
    """The arrays that it reads whatever its conditions. None of those is empty, unless the stage's own region is."""
    nodes = [*always_evaluated(stage.expressions())]
    for node in nodes:
        nodes += always_evaluated(node.args[1:2]) if is_window(node) else ()
    return {node.ref.func for node in nodes if node.op is Op.REF}


def _rewritten(stage: Stage, replacements: Mapping[Expr, Expr]) -> Stage:
    done = dict(replacements)
    return stage.map(lambda expr: rewrite(expr, Expr.with_args, done))


def _with_indices(stage: Stage, change: Callable[[Array, int, Expr], Expr]) -> Stage:
    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is Op.REF:
            args = tuple(change(node.ref.func, axis, index) for axis, index in enumerate(args))
        return node.with_args(args)

    done: dict[Expr, Expr] = {}
    return stage.map(lambda expr: rewrite(expr, rule, done))


def _at_positions(stage: Stage, array: Array, axis: int) -> Stage:
    """The stage with no border in its reads along this axis of the array."""
    return _with_indices(stage, lambda *at: through_border(at[2])[0] if at[:2] == (array, axis) else at[2])


def _seen_through(stage: Stage, axis: int, border: Border) -> Stage:
    """The stage that gives each point the value that a read through the border would find."""
    moved = {stage.pure[axis][0]: border.source(stage.pure[axis][0])}
    assignments = tuple(replace(each, value=substitute(each.value, moved)) for each in stage.assignments)
    return _with_indices(replace(stage, assignments=assignments), lambda *at: without_inner_wraps(at[2]))


def _overhang(readers: Sequence[Stage], array: Array, axis: int, border: Border) -> Overhang | None:
    """None unless a constant bounds it."""
    before = after = 0
    for reader in readers:
        if (region := reader.array.region) is None:
            return None
        known = assuming(Knowledge(), [lt(0, region[n][1]) for _, n in reader.pure])
        box = {variable: (region[n][0], sub(add(*region[n]), 1)) for variable, n in reader.pure}
        low, high, _ = regions_read(reader, box, known, [array])[array][axis]
        before = max(before, known.greatest(known.poly(simplify(sub(border.low, low), known))) if border.low else 0)
        after = max(after, known.greatest(known.poly(simplify(sub(high, border.high), known))) if border.high else 0)
    return Overhang(border, before, after) if max(before, after) <= _LONGEST_OVERHANG else None
