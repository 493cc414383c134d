"""What one thread would compute and load, if some functions were inlined into others. Nothing is inlined to find out.

A "unit" is one loop nest: its roots, which are stored, and the functions that are inlined into them. A thread computes
a small box of the roots' points, its "patch", and so shares the inlined values that those points have in common.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from math import ceil, gcd, prod
from typing import NamedTuple

from msgspec import Struct

from vecc.analysis.stages.borders import Border
from vecc.analysis.stages.reads import channels_of
from vecc.cost.resources import SECTOR_BYTES
from vecc.ir.stage import Array
from vecc.schedule.auto.features.bodies import Features
from vecc.schedule.auto.gpu.predict.arithmetic import Price, body_price
from vecc.transform.stencils.graph import Index, StencilFunction, Taps, row_axis

Patch = tuple[int, ...]
VECTOR_BYTES = 16
_APART = 1 << 12
"""Coordinates that no two reads are known to share are set this far from one another."""
_UNPACKING = 0.5
"""Instructions to move a narrow element out of its word, or into one."""
_SCATTERED_CYCLES = 4
"""That L1 takes for a warp's load, when its threads' elements are not side by side."""


class Reach(NamedTuple):
    """One axis of an array: the root's point `v` reads from `scale * v + low` to `scale * v + high`, rounded down."""

    axis: int | None
    """The root's that `v` runs along; None if the reads are at constant indices."""
    scale: float
    low: float
    high: float
    borders: frozenset[Border | None]
    is_steady: bool = True
    """A tile with the borders' values in it could serve the reads."""

    def hull(self, other: Reach | None) -> Reach | None:
        if other is None or other[:2] != self[:2]:
            return None
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Reach(self.axis, self.scale, low, high, self.borders | other.borders, self.is_steady and other.is_steady)


Reaches = tuple[Reach | None, ...]
"""None for an axis that is read irregularly."""
_PLAIN = frozenset([None])


def own_reaches(rank: int) -> Reaches:
    return tuple(Reach(axis, 1, 0, 0, _PLAIN) for axis in range(rank))


def hull(first: Reaches | None, second: Reaches) -> Reaches:
    return second if first is None else tuple(a and a.hull(b) for a, b in zip(first, second, strict=True))


class Loads(NamedTuple):
    """Of one array, or its stores, by one thread."""

    instructions: float
    rows: float
    words: float
    """The registers that it takes. Bytes are computed on two to a register at best."""
    l1_cycles: float
    """For a warp."""
    width_bytes: int = VECTOR_BYTES
    sector_share: float = 1
    """How much of each sector that an instruction touches it moves."""


class PatchWork(Struct, frozen=True):
    """For one patch."""

    price: Price
    loads: dict[Array, Loads]
    stores: list[Loads]
    nodes: float
    """In its straight-line code."""
    live_words: float
    """Of the inlined function that has most values."""


class Unit:
    def __init__(
        self, roots: Sequence[StencilFunction], inlined: Sequence[StencilFunction], wraps: Reaches, features: Features
    ):
        """`inlined` has readers first. `wraps` is where the roots are evaluated, for each of their own points."""
        self.roots, self.members, self._features = roots, [*roots, *inlined], features
        self.root, self._own = roots[0], {each.array for each in self.members}
        self.reaches: dict[Array, Reaches] = dict.fromkeys((each.array for each in roots), wraps)
        for reader in self.members:
            for taps in reader.taps:
                axes = zip(taps.indices, taps.offsets, strict=True)
                found = tuple(_reach(index, offsets, self.reaches[reader.array]) for index, offsets in axes)
                self.reaches[taps.array] = hull(self.reaches.get(taps.array), found)
        self.sources = {array: reaches for array, reaches in self.reaches.items() if array not in self._own}
        """What it loads."""
        windows = [self.reaches[each.array] for each in inlined if each.has_windows]
        self.repeats_windows = not all(each and each.low == each.high for reaches in windows for each in reaches)
        """Its points would each run an inlined window several times, and share none of that."""
        self._works: dict[Patch, PatchWork] = {}
        self._serials: dict[Hashable, int] = {}

    @cached_property
    def can_merge_channels(self) -> bool:
        """Whether its three channels and its columns only ever make an offset in a row together."""
        rank = len(self.root.shape)
        for array, reaches in self.reaches.items():
            followed = [each and (each.axis, each.scale) for each in reaches]
            is_pixel = channels_of(array) == 3 and followed[-2:] == [(rank - 2, 1), (rank - 1, 1)]
            if any(each is None or each[0] in (rank - 2, rank - 1) for each in followed[: -2 if is_pixel else None]):
                return False
        return channels_of(self.root.array) == 3

    @property
    def written_nodes(self) -> float:
        """Of its stage, once the functions are inlined."""
        return self.work((1,) * len(self.root.shape)).nodes

    def merges_channels(self, patch: Patch) -> bool:
        """A patch of one channel stands for lanes that run across the channels, as elements of a row."""
        return self.can_merge_channels and patch[-1] == 1

    def work(self, patch: Patch) -> PatchWork:
        if patch not in self._works:
            self._works[patch] = self._work(patch)
        return self._works[patch]

    def _work(self, patch: Patch) -> PatchWork:
        coordinates = {each.array: [set(range(count)) for count in patch] for each in self.roots}
        counts: dict[Array, float] = {each.array: prod(patch) for each in self.roots}
        price, nodes, live_words = [0.0] * len(Price._fields), 0.0, 0.0
        for reader in self.members:
            own = coordinates[reader.array]
            box = prod(map(len, own))
            count = min(counts[reader.array], box)
            nodes += count * reader.nodes
            live_words = max(live_words, count * reader.array.point_bytes / 4 * (reader not in self.roots))
            self._add_price(price, reader, own, count / box)
            for taps in reader.taps:
                found = [self._coordinates(taps, axis, own, patch) for axis in range(len(taps.indices))]
                counts[taps.array] = counts.get(taps.array, 0) + min(prod(map(len, found)), count * taps.points)
                before = coordinates.setdefault(taps.array, found)
                coordinates[taps.array] = [a | b for a, b in zip(before, found, strict=True)]
        loads = {array: self._loads(array, coordinates[array], counts[array], patch) for array in self.sources}
        stores = [self._loads(each.array, [set(range(n)) for n in patch], prod(patch), patch) for each in self.roots]
        moves = [*loads.items(), *zip((each.array for each in self.roots), stores, strict=True)]
        narrow = sum(each.words * 2 for array, each in moves if array.types[0].bytes < 4)
        price[Price._fields.index("alu")] += _UNPACKING * narrow
        return PatchWork(Price(*price), loads, stores, nodes, live_words)

    def _add_price(self, total: list[float], function: StencilFunction, own: Sequence[set[int]], share: float) -> None:
        tile = {variable: len(own[axis]) for variable, axis in function.stage.pure}
        bodies = [self._features.body(function.stage)]
        for body in bodies:
            bodies += body.inner
            tile.update(zip(body.variables, body.extents, strict=True) if body.reductions else ())
            for pipe, each in enumerate(body_price(body, tile)):
                total[pipe] += each * share

    def _coordinates(self, taps: Taps, axis: int, own: Sequence[set[int]], patch: Patch) -> set[int]:
        index, offsets = taps.indices[axis], self._offsets(taps, axis, patch)
        if index.irregular:
            first = self._far(index.irregular)
            return set(range(first, first + _APART * prod(len(own[n]) for n in index.axes), _APART))
        found = offsets
        if index.axes:
            found = {index.times * at + offset for at in own[index.axes[0]] for offset in offsets}
        step = self._step(taps.array, axis, patch)
        if index.over > 1:  # `(y + 1) // 2` and `y // 2` are known to be equal only if each thread's `y` is even.
            found = {at // index.over if step == ceil(step) else at * _APART for at in found}
        # Among lanes, the interior drops the border. Down a column, `clamp(y + 1) - 1` is not known to be `y`.
        if index.border and taps.array in self._own and (axis != row_axis(taps.array, len(taps.indices)) or step == 1):
            return {at * _APART + self._far(index.border) for at in found}
        return {at + self._far(index.rest) for at in found} if index.rest else found

    def _offsets(self, taps: Taps, axis: int, patch: Patch) -> set[int]:
        """Along a row whose channels are merged, they count elements instead of pixels."""
        if self.merges_channels(patch) and channels_of(taps.array) and axis == len(taps.indices) - 2:
            return {3 * offset for offset in taps.offsets[axis]}
        return taps.offsets[axis]

    def _step(self, array: Array, axis: int, patch: Patch) -> float:
        """How far the reads of neighbouring patches are apart. Not a whole number if that is unknown."""
        reach = self.reaches[array][axis]
        return reach.scale * patch[reach.axis] if reach and reach.axis is not None else 1 / 2

    def _far(self, key: Hashable) -> int:
        return self._serials.setdefault(key, len(self._serials) + 1) << 40

    def _loads(self, array: Array, coordinates: Sequence[set[int]], count: float, patch: Patch) -> Loads:
        count, size, parts = min(count, prod(map(len, coordinates))), array.types[0].bytes, len(array.types)
        axis, channels = (
            row_axis(array, len(coordinates)),
            1 if self.merges_channels(patch) else channels_of(array) or 1,
        )
        reach = self.reaches[array][axis] if coordinates else None
        lanes_axis = row_axis(self.root.array, len(patch))
        if reach is None or reach.axis != lanes_axis:
            is_broadcast = not coordinates or all(each and each.axis != lanes_axis for each in self.reaches[array])
            cycles = 1 if is_broadcast else _SCATTERED_CYCLES
            return Loads(count * parts, count / channels, count * parts, count * parts * cycles)
        along, pixel_bytes = coordinates[axis], size * channels
        rows = max(1, count / len(along) / prod(map(len, coordinates[axis + 1 :])))
        step_bytes = max(size, round(reach.scale * patch[lanes_axis] * pixel_bytes))
        width = gcd(step_bytes, VECTOR_BYTES)
        starts = {at * pixel_bytes + n for at in along for n in range(0, pixel_bytes, width)}
        vectors = len({at // width for start in starts for at in (start, start + min(width, pixel_bytes) - 1)})
        instructions = rows * vectors * parts
        # A warp's threads are `step_bytes` apart, and meet in the same banks if that is an even number of vectors.
        turns = max(1, gcd(step_bytes, 128) / 4)
        share = width / min(step_bytes, SECTOR_BYTES)
        return Loads(instructions, rows * parts, count * parts * max(size, 2) / 4, instructions * turns, width, share)


def _reach(index: Index, offsets: set[int], reader: Reaches) -> Reach | None:
    if index.irregular or index.rest:
        return None
    if not index.axes:
        return Reach(None, 0, min(offsets), max(offsets), _PLAIN)
    if (outer := reader[index.axes[0]]) is None:
        return None
    is_pointwise = index.times == index.over == 1 and offsets == {0}
    is_periodic = index.border is not None and index.border.kind == "wrap" and outer.borders <= {None, index.border}
    keeps_borders = is_pointwise and index.border is None
    is_steady = outer.is_steady and (outer.borders == _PLAIN or is_periodic or keeps_borders)
    # The reader's point was rounded down before it was multiplied.
    low = outer.low - (index.times > 1 and outer.scale != ceil(outer.scale))
    return Reach(
        outer.axis,
        outer.scale * index.times / index.over,
        (low * index.times + min(offsets)) / index.over,
        (outer.high * index.times + max(offsets)) / index.over,
        outer.borders if keeps_borders else frozenset([index.border]),
        is_steady,
    )
