"""A group is the functions of one kernel. This finds its units and tiles, and whether they can be built."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from math import ceil, inf
from typing import NamedTuple

from msgspec.structs import replace

from vecc.analysis.stages.borders import Border, common_border
from vecc.analysis.stages.reads import short_axes
from vecc.ir.copies import copy_stage
from vecc.ir.stage import Array, Ref, Stage
from vecc.schedule.auto.gpu.predict import gpu_for
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.schedule.schedule import Schedule
from vecc.transform.stencils.graph import StencilFunction, row_axis
from vecc.transform.stencils.kernels import Pricer, Tile, Tiling
from vecc.transform.stencils.units import Reach, Reaches, Unit, hull, own_reaches

_MOST_COPIES, _MOST_PARTNERS = 4, 5


class Group(NamedTuple):
    """Each list has readers first."""

    roots: tuple[StencilFunction, ...]
    """Stored in global memory, over one region. The first is the host, whose place in the program the kernel takes."""
    tiles: tuple[StencilFunction, ...] = ()
    inlined: tuple[StencilFunction, ...] = ()


class Groups:
    """Remembers the answer for each group, since the search meets most of them again."""

    def __init__(self, schedule: Schedule, can_copy: Container[Array], last_stages: Container[Stage]) -> None:
        """A copy is named for its host's function, so of each function's stages only the last may have copies."""
        self._last_stages = last_stages
        self._features, self._sizes, self._can_copy = schedule.features, schedule.sizes, can_copy
        is_aligned = schedule.typical_variant in ("aligned", "static")
        self._pricer = Pricer(schedule.sizes, gpu_for(schedule.options), schedule.target.shared_bytes, is_aligned)
        self._units: dict[tuple[object, ...], Unit] = {}
        self._layouts: dict[Group, Tiling] = {}
        self._copies: dict[Array, StencilFunction] = {}

    def unit(
        self, roots: Sequence[StencilFunction], inlined: Iterable[StencilFunction], wraps: Reaches | None = None
    ) -> Unit:
        members, read = [], {taps.array for each in roots for taps in each.taps}
        for function in inlined:
            if function.array in read:
                members.append(function)
                read.update(taps.array for taps in function.taps)
        wraps = wraps or own_reaches(len(roots[0].shape))
        if (key := (*roots, wraps, *members)) not in self._units:
            self._units[key] = Unit(roots, members, wraps, self._features)
        return self._units[key]

    def is_worth_a_kernel(self, function: StencilFunction, earlier: Iterable[StencilFunction]) -> bool:
        """Whether storing it costs less than computing it, with all these inlined, in a loop that walks along rows."""
        unit = self.unit([function], earlier)
        return bool(function.shape) and self._pricer.repeats_much(unit)

    def layout(self, group: Group) -> Tiling:
        """Its seconds are infinite if it cannot be built."""
        if group not in self._layouts:
            host = self.unit(group.roots, group.inlined)
            self._layouts[group] = self._tiled(group, host) if group.tiles else self._pricer.untiled(host)
        return self._layouts[group]

    def _tiled(self, group: Group, host: Unit) -> Tiling:
        apart = self._tiles(group, host, joins=False)
        joined = self._tiles(group, host, joins=True) if apart and len(group.tiles) > 1 else None
        layouts = [Tiling(inf)]
        for tiles, needed in (each for each in (apart, joined) if each and (each is apart or each != apart)):
            x = row_axis(host.root.array, len(host.root.shape))
            long = [axis for axis in range(x + 1) if axis == x or axis not in short_axes(host.root.array)]
            overlapping = {r.axis for each in needed.values() for r in each if r and r.high - r.low >= 1}
            is_deep = len(long) > 2 and long[-3] in overlapping
            copies = [copy for array, reaches in needed.items() if (copy := self._copy(array, reaches, group))]
            options = [tiles, [*tiles, *copies]] if 0 < len(copies) <= _MOST_COPIES else [tiles]
            layouts += [self._pricer.tiled(host, each, is_deep) for each in options]
        return min(layouts, key=lambda layout: layout.seconds)

    def _tiles(self, group: Group, host: Unit, joins: bool) -> tuple[list[Tile], dict[Array, Reaches]] | None:
        """With what they and the host read of global memory. None if a function can have no tile."""
        needed, tiles, left = dict(host.sources), list[Tile](), list(group.tiles)
        while left:
            first = left.pop(0)
            reaches = needed.pop(first.array)
            if (borders := _borders(first.array, reaches, host.root)) is None:
                return None
            alike = [each for each in left if needed.get(each.array) == reaches] if joins else []
            is_filled = any(border and border.kind == "fill" for border in borders)
            roots = [first, *(self._partners(first, alike, left, group) if not is_filled else ())]
            for partner in roots[1:]:
                left.remove(partner)
                del needed[partner.array]
            unit = self.unit(roots, group.inlined, _evaluated_at(borders, "wrap"))
            arrays = tuple(each.array for each in roots)
            tiles.append(Tile(unit, arrays, _margins(arrays, reaches, borders, group, self._sizes)))
            for array, own in unit.sources.items():
                needed[array] = hull(needed.get(array), tuple(_composed(each, reaches) for each in own))
        return tiles, needed

    def _partners(
        self, first: StencilFunction, alike: list[StencilFunction], left: list[StencilFunction], group: Group
    ) -> list[StencilFunction]:
        """Those of `alike` that can be computed with it, if that shares any reads. `left` has all earlier tiles."""
        earlier = (first, *left, *(each for each in group.roots if each.position < first.position))
        sources = {each: self.unit([each], group.inlined).sources for each in earlier} if alike else {}
        free = [each for each in alike if not any(each.array in read for read in sources.values())]
        found = [each for each in free if each.array.region == first.array.region][:_MOST_PARTNERS]
        reads = [array for each in (first, *found) for array in sources.get(each, ())]
        return found if len(set(reads)) < len(reads) else []

    def _copy(self, array: Array, reaches: Reaches, group: Group) -> Tile | None:
        """A tile of an array in global memory, if its points are read several times."""
        host = group.roots[0]
        overlaps = any(each and each.axis is not None and each.high - each.low >= 1 for each in reaches)
        is_allowed = array in self._can_copy and host.stage in self._last_stages
        if not is_allowed or not overlaps or (borders := _borders(array, reaches, host)) is None:
            return None
        if array not in self._copies:
            source = Ref(array, 0, 0, array.span)
            stage = copy_stage(source, source._replace(func=replace(array, buffer=None)), len(reaches))
            self._copies[array] = StencilFunction.of(stage, -1, self._sizes, {})
        unit = self.unit([self._copies[array]], (), _evaluated_at(borders, "wrap", "clamp"))
        mirrors = [border if border and border.kind == "mirror" else None for border in borders]
        return Tile(unit, (array,), _margins((array,), reaches, mirrors, group, self._sizes))


def _borders(array: Array, reaches: Reaches, host: StencilFunction) -> list[Border | None] | None:
    """One for each axis of a tile of the array; None if it can have no tile.

    Its long axes must follow different axes of the host, in the same order, and its rows the host's rows.
    """
    short, found = short_axes(array), list[Border | None]()
    followed = [each.axis for each in reaches if each and each.axis is not None]
    row = reaches[row_axis(array, len(reaches))] if reaches else None
    is_along_rows = row is not None and row.axis == row_axis(host.array, len(host.shape))
    if array.region is None or followed != sorted(set(followed)) or not is_along_rows:
        return None
    for axis, reach in enumerate(reaches):
        if reach is None or not reach.is_steady:
            if reach or axis not in short:
                return None
            found.append(None)
        elif not (border := common_border(reach.borders, *array.region[axis])) and any(reach.borders):
            return None
        else:
            found.append(border)
    return found


def _evaluated_at(borders: Sequence[Border | None], *kinds: str) -> Reaches:
    """Past a border of these kinds, a tile's points are computed from its definition."""
    moved = [border if border and border.kind in kinds else None for border in borders]
    return tuple(Reach(axis, 1, 0, 0, frozenset([border])) for axis, border in enumerate(moved))


def _composed(inner: Reach | None, outer: Reaches) -> Reach | None:
    """What the host reads of an array, through a tile. The tile's own borders end there."""
    if inner is None or inner.axis is None:
        return inner
    if (around := outer[inner.axis]) is None:
        return None
    low, high = inner.scale * around.low + inner.low, inner.scale * around.high + inner.high
    return inner._replace(axis=around.axis, scale=inner.scale * around.scale, low=low, high=high)


def _margins(
    arrays: Sequence[Array], reaches: Reaches, borders: Sequence[Border | None], group: Group, sizes: TypicalSizes
) -> tuple[int, ...]:
    """The most that lowering adds to a tile on each axis, so that it holds the points that its border repeats."""
    found, host, spans = [], group.roots[0], _spans(group, sizes) if None in reaches else {}
    for axis, (reach, border) in enumerate(zip(reaches, borders, strict=True)):
        margin = int(reach is not None and reach.scale != ceil(reach.scale))
        if reach is None:  # The axis is short, and is counted whole, but its reads may go past its ends.
            margin = max(0, *(len(spans[each, axis]) - short_axes(each)[axis] for each in arrays))
        if reach and reach.axis is not None and border and border.kind in ("clamp", "mirror") and host.array.region:
            first = sizes.value(host.array.region[reach.axis][0])
            low, high = (reach.scale * at for at in (first, first + host.shape[reach.axis] - 1))
            before = sizes.value(border.low) - low if border.low else 0
            after = high - sizes.value(border.high) if border.high else 0
            past = max(0, before) + max(0, after) + abs(reach.low) + abs(reach.high) + 2 * (reach.scale != 1)
            is_centred = reach.scale == 1 and reach.low <= 0 <= reach.high and _is_edge_of(border, host, reach.axis)
            if not is_centred or (border.kind == "mirror" and reach.low != -reach.high):
                margin += ceil(past) * (1 + (border.kind == "mirror"))
        found.append(margin)
    return tuple(found)


def _spans(group: Group, sizes: TypicalSizes) -> dict[tuple[Array, int], range]:
    """For each axis of the arrays that the group reads: all positions of those reads, before any border."""

    def whole(array: Array, axis: int) -> range:
        start, size = map(sizes.value, array.region[axis]) if array.region else (0, 1)
        return range(start, start + size)

    spans: dict[tuple[Array, int], range] = {}
    for reader in sorted((*group.roots, *group.tiles, *group.inlined), key=lambda each: -each.position):
        for taps in reader.taps:
            for axis, (index, offsets) in enumerate(zip(taps.indices, taps.offsets, strict=True)):
                span = spans.setdefault((taps.array, axis), whole(taps.array, axis))
                if index.irregular or index.rest:
                    continue
                own = [spans.get((reader.array, n), whole(reader.array, n)) for n in index.axes] or [range(1)]
                low = (index.times * own[0].start + min(offsets)) // index.over
                high = (index.times * (own[0].stop - 1) + max(offsets)) // index.over
                spans[taps.array, axis] = range(min(span.start, low), max(span.stop, high + 1))
    return spans


def _is_edge_of(border: Border, host: StencilFunction, axis: int) -> bool:
    """Whether the host lies within the border's limits, so that each tile has a point inside them."""
    return host.array.region is not None and common_border([border, None], *host.array.region[axis]) is not None
