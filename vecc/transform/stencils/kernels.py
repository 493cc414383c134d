"""The seconds that a group of functions would take as one kernel, and the tile and patches that give them.

The counts come from the group's units, and `vecc.cost.time` turns them into seconds. They are coarser than those of
`schedule/auto/gpu/predict/`, which needs each alternative inlined and its loops built: a search tries hundreds.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import product
from math import ceil, floor, inf, prod
from typing import NamedTuple

from msgspec import Struct, field

from vecc.analysis.memory.slots import Slots
from vecc.analysis.stages.reads import channels_of, short_axes
from vecc.cost.machines import Machine
from vecc.cost.resources import LINE_BYTES, SECTOR_BYTES, WARP_THREADS, Chain, Instructions, Resources, Traffic
from vecc.cost.time import l2_hit_share, time_launch
from vecc.ir.stage import MAX_LANES, Array
from vecc.ir.staged import Patches
from vecc.schedule.auto.gpu.predict.registers import MOST_REGISTERS, WORDS_IN_FLIGHT, registers_for
from vecc.schedule.auto.sizes import TypicalSizes, power_of_two_above
from vecc.transform.stencils.graph import array_bytes, row_axis
from vecc.transform.stencils.units import VECTOR_BYTES, Patch, PatchWork, Reaches, Unit

_MOST_NODES, _MOST_EVALUATIONS = 6000, 10000
"""In a patch's straight-line code, and in all its points before they share any. They bound the time to compile."""
_MOST_TILED_NODES, _MOST_NODES_ALONE = 3500, 1500
_ROW_LANES, _NODES_AN_INSTRUCTION, _MOST_NODES_IN_A_LOOP = 4, 1.5, 300
"""For a function that is inlined into a reduction, which has few registers to spare."""
_MOST_PATCH_REGISTERS = 200
_ROWS, _TILED_ROWS, _PLANES = (4, 2, 1), (8, 4, 2, 1), (2, 1)
_FLAT_THREADS = ((1, 16, 16), (1, 8, 32), (1, 8, 16), (1, 16, 8), (1, 2, 128))
_DEEP_THREADS = ((4, 8, 8), (4, 4, 16), (8, 4, 8))
_UNTILED_THREADS = (1, 2, 128)
_ITEM_INSTRUCTIONS, _ROW_INSTRUCTIONS = 16, 3
"""To find a patch's position, and the address of one row in global memory."""
_CYCLES_AN_INSTRUCTION = 1.4
_EDGE_CYCLES = 3
"""For each instruction of a scalar loop, whose steps wait for one another."""
_WAIT_CYCLES = 120
"""What an SM loses while one of its few blocks waits for memory."""
_DIVIDING_INSTRUCTIONS = 25
"""For a mirrored or wrapped index."""
_LOOSE_SECTORS = 1.5
"""That a warp's scalar store touches, for each one that it could fill."""
_SPARE_BYTES = 1024
"""Of shared memory, for what this count of a tile's size may miss."""

Box = list[tuple[int, int]]


class Tile(NamedTuple):
    unit: Unit
    arrays: tuple[Array, ...]
    """Those of its roots, or the one that it is a copy of."""
    margins: tuple[int, ...]
    """On each axis, the points that its border may add."""


class Tiling(NamedTuple):
    """How a kernel is cut up."""

    seconds: float
    threads: tuple[int, ...] = ()
    """Along each axis of the host."""
    patch: Patch = ()
    shared_bytes: int = 0
    tiles: tuple[tuple[Tile, Patch], ...] = ()


class _Block(Struct):
    """What one block of a kernel does."""

    threads: int
    boxes: dict[Array, Box] = field(default_factory=dict)
    pipes: list[float] = field(default_factory=lambda: [0.0] * 5)
    issued: float = 0
    l1_cycles: float = 0
    cycles: float = 0
    edge_cycles: float = 0
    """That a block at the image's edge takes besides."""
    waits: float = 0
    registers: float = 0


class Pricer:
    def __init__(self, sizes: TypicalSizes, gpu: Machine, shared_bytes: int, is_aligned: bool) -> None:
        """`is_aligned` is for the rows of the pipeline's buffers."""
        self._is_aligned = is_aligned
        self._sizes, self._gpu, self._shared_bytes = sizes, gpu, shared_bytes - _SPARE_BYTES
        self._patches: dict[tuple[Unit, bool], list[tuple[Patch, float]]] = {}
        self._bytes: dict[Array, int] = {}

    def untiled(self, host: Unit) -> Tiling:
        return self._cheapest(host, (), [_UNTILED_THREADS])

    def tiled(self, host: Unit, tiles: Sequence[Tile], is_deep: bool) -> Tiling:
        """`tiles` has readers first. `is_deep` says that they overlap along a third axis."""
        return self._cheapest(host, tiles, _DEEP_THREADS if is_deep else _FLAT_THREADS)

    def repeats_much(self, unit: Unit) -> bool:
        """Whether the work that one row of lanes repeats takes longer than a round trip of the root through memory."""
        root, gpu = unit.root, self._gpu
        if not any(r and r.high > r.low and r.axis is not None for f in unit.members for r in unit.reaches[f.array]):
            return False
        x = row_axis(root.array, len(root.shape))
        lanes = tuple(1 if axis < x else _ROW_LANES if axis == x else n for axis, n in enumerate(root.shape))
        repeated = unit.work(lanes).nodes / prod(lanes) - sum(each.nodes for each in unit.members)
        seconds = repeated * prod(root.shape) / (gpu.issue_lanes * gpu.sms * gpu.clock_hz) / _NODES_AN_INSTRUCTION
        round_trip_seconds = gpu.launch_seconds + 2 * root.size_bytes / gpu.dram_bytes_per_second
        return unit.repeats_windows or unit.written_nodes > _MOST_NODES_IN_A_LOOP or seconds > round_trip_seconds

    def _cheapest(self, host: Unit, tiles: Sequence[Tile], shapes: Iterable[tuple[int, ...]]) -> Tiling:
        patches = [patch for patch, _ in self._patches_of(host, bool(tiles))[: 3 if tiles else 2]]
        options = dict.fromkeys((patch, _threads(host, patch, shape)) for patch, shape in product(patches, shapes))
        layouts = (self._layout(host, tiles, *option) for option in options)
        return min(layouts, key=lambda layout: layout.seconds, default=Tiling(inf))

    def _patches_of(self, unit: Unit, is_tiled: bool) -> list[tuple[Patch, float]]:
        """Those that fit a thread, each with the cycles that a warp takes for it; the cheapest for a point first."""
        if unit.repeats_windows:
            return []
        if (unit, is_tiled) not in self._patches:
            alone = unit.work((1,) * len(unit.root.shape))
            is_loose = not self._is_aligned and unit.root.array.buffer is not None
            most_nodes = _MOST_TILED_NODES if is_tiled else _MOST_NODES
            shapes = [
                each
                for each in _patch_shapes(unit, is_tiled, is_loose)
                if prod(each) * alone.nodes <= _MOST_EVALUATIONS
            ]
            works = {patch: unit.work(patch) for patch in shapes}
            works = {p: w for p, w in works.items() if w.nodes <= most_nodes and _never_spills(w)}
            if not works and alone.nodes <= _MOST_NODES_ALONE + sum(each.nodes for each in unit.roots):
                works = {(1,) * len(unit.root.shape): alone}
            found = [(patch, _warp_cycles(work) * (1 + _registers(work) / 256)) for patch, work in works.items()]
            self._patches[unit, is_tiled] = sorted(found, key=lambda each: each[1] / prod(each[0]))
        return self._patches[unit, is_tiled]

    def _layout(self, host: Unit, tiles: Sequence[Tile], patch: Patch, threads: tuple[int, ...]) -> Tiling:
        size = Patches(patch, threads).sides(channels_of(host.root.array))
        grid = [-(-extent // side) for extent, side in zip(host.root.shape, size, strict=True)]
        block, patches = _Block(prod(threads)), []
        in_shared = {array for tile in tiles for array in tile.arrays}
        edge_share = _edge_share(grid[: row_axis(host.root.array, len(grid)) + 1], size) if tiles else 0
        self._add(
            block,
            host,
            patch,
            [(0, side - 1) for side in size],
            threads,
            in_shared,
            edge_share * _meets_edge(host, in_shared),
        )
        slots, last_steps = Slots(), dict.fromkeys(host.sources, 0)
        for step, (unit, arrays, margins) in enumerate(tiles, 1):
            wanted = reduce(_hull, map(block.boxes.pop, arrays))
            extents = [high - low + 1 + margin for (low, high), margin in zip(wanted, margins, strict=True)]
            in_shared.difference_update(arrays)
            if not (own := self._tile_patch(unit, extents, block.threads, not in_shared.issuperset(unit.sources))):
                return Tiling(inf)
            patches.append(own)
            extents = [extent + -extent % count for extent, count in zip(extents, own, strict=True)]
            for type in (type for array in arrays for type in array.types):
                slots.take(
                    _tile_bytes(arrays[0], extents, type.bytes), -step, -min(map(last_steps.__getitem__, arrays))
                )
            box = [(low, low + extent - 1) for (low, _), extent in zip(wanted, extents, strict=True)]
            counts = [extent // count for extent, count in zip(extents, own, strict=True)]
            self._add(block, unit, own, box, counts, in_shared, edge_share)
            last_steps = dict.fromkeys(unit.sources, step) | last_steps
        if sum(slots.sizes_bytes) > self._shared_bytes:
            return Tiling(inf)
        resources = self._resources(block, prod(grid), host, patch, sum(slots.sizes_bytes), len(tiles))
        return Tiling(
            time_launch(resources, self._gpu).seconds,
            threads,
            patch,
            resources.shared_bytes,
            tuple(zip(tiles, patches, strict=True)),
        )

    def _tile_patch(self, unit: Unit, extents: Sequence[int], threads: int, waits: bool) -> Patch | None:
        """With `waits`, each patch that a thread takes in turn waits for global memory."""
        found = {}
        for patch, cycles in (each for each in self._patches_of(unit, True) if not unit.merges_channels(each[0])):
            items = prod(-(-extent // count) for extent, count in zip(extents, patch, strict=True))
            found[patch] = -(-items // WARP_THREADS) * cycles + waits * -(-items // threads) * _WAIT_CYCLES
        return min(found, key=found.__getitem__, default=None)

    def _add(
        self,
        block: _Block,
        unit: Unit,
        patch: Patch,
        box: Box,
        counts: Sequence[int],
        in_shared: set[Array],
        edge_share: float,
    ) -> None:
        """`counts` has the patches in the box, along each axis."""
        work, items = unit.work(patch), prod(counts)
        across = counts[row_axis(unit.root.array, len(counts))] if counts else 1
        in_memory = [array for array in unit.sources if array not in in_shared]
        issued = _instructions(work) + sum(work.loads[a].rows * _index_instructions(unit, a) for a in in_memory)
        l1_cycles, edge_cost = _l1_cycles(work, across), 0.0
        if edge_share and in_memory:
            alone = unit.work((1,) * len(patch))
            indices = sum(alone.loads[a].instructions * _index_instructions(unit, a) for a in in_memory)
            edge_cost = edge_share * prod(patch) * (_instructions(alone) + indices)
        warps, rounds = -(-items // WARP_THREADS), -(-items // block.threads)
        if edge_cost:  # Each row of the scalar loop waits for memory, but a copy's rows wait together.
            rows = 1 if len(alone.loads) == len(unit.root.taps) == unit.root.taps[0].points else prod(patch[:-1])
            block.edge_cycles += rounds * (edge_cost / edge_share * _EDGE_CYCLES + rows * self._gpu.l2_latency_cycles)
        block.pipes = [total + each * warps for total, each in zip(block.pipes, work.price, strict=True)]
        block.issued += (issued + edge_cost) * warps
        block.l1_cycles += l1_cycles * warps
        block.cycles += rounds * (issued * _CYCLES_AN_INSTRUCTION + l1_cycles)
        block.waits += rounds * ceil(sum(work.loads[array].words for array in in_memory) / WORDS_IN_FLIGHT)
        block.registers = max(block.registers, _registers(work))
        for array, reaches in unit.sources.items():
            found = self._box_read(array, reaches, box)
            block.boxes[array] = _hull(block.boxes.get(array, found), found)

    def _box_read(self, array: Array, reaches: Reaches, box: Box) -> Box:
        found = []
        for axis, reach in enumerate(reaches):
            if reach is None:
                found.append((0, short_axes(array).get(axis, box[-1][1] + 1 if box else 1) - 1))
            else:
                low, high = (0, 0) if reach.axis is None else box[reach.axis]
                found.append((floor(reach.scale * low + reach.low), floor(reach.scale * high + reach.high + 1e-6)))
        return found

    def _size_bytes(self, array: Array) -> int:
        if array not in self._bytes:
            self._bytes[array] = array_bytes(array, self._sizes)
        return self._bytes[array]

    def _resources(
        self, block: _Block, blocks: int, host: Unit, patch: Patch, shared_bytes: int, tiles: int
    ) -> Resources:
        l2_read = dram_read = 0.0
        written = [self._size_bytes(each.array) for each in host.roots]
        passing_bytes = (sum(written) + sum(map(self._size_bytes, block.boxes))) / 2
        for array, box in block.boxes.items():
            size_bytes = self._size_bytes(array)
            read = blocks * min(size_bytes, _sector_bytes(array, box))
            l2_read += read
            in_l2 = 0 if array.buffer else l2_hit_share(size_bytes + passing_bytes, self._gpu)
            dram_read += min(read, size_bytes) * (1 - in_l2)
        l2_written = sum(
            size / stores.sector_share for size, stores in zip(written, host.work(patch).stores, strict=True)
        )
        if tiles and not self._is_aligned and host.root.array.buffer:
            l2_written = sum(written) * _LOOSE_SECTORS * prod(patch[row_axis(host.root.array, len(patch)) :])
        floats, doubles, alu, imad, xu = (count * blocks for count in block.pipes)
        return Resources(
            blocks,
            block.threads,
            min(MOST_REGISTERS, round(block.registers)),
            shared_bytes,
            Instructions(block.issued * blocks, floats, 0, doubles, alu, imad, xu),
            Traffic(block.l1_cycles * blocks, l2_read, l2_written, dram_read, sum(written)),
            chain=Chain(block.cycles, block.waits, block.waits * (dram_read > 0), tiles),
            longest_chain=1
            + block.edge_cycles
            / (block.cycles + block.waits * self._gpu.dram_latency_cycles + self._gpu.block_turnaround_cycles),
        )


def _hull(first: Box, second: Box) -> Box:
    return [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(first, second, strict=True)]


def _patch_shapes(unit: Unit, is_tiled: bool, is_loose: bool) -> Iterator[Patch]:
    """Whole vectors along the row, with all their channels, in a few rows and planes.

    With `is_loose`, the rows that it stores start anywhere. A tiled kernel then stores scalars, and any other peels
    each row of narrow elements by itself.
    """
    array, shape = unit.root.array, unit.root.shape
    if not shape:
        return
    x, has_windows = row_axis(array, len(shape)), any(each.has_windows for each in unit.members)
    long = [axis for axis in range(x) if axis not in short_axes(array)]
    full = _full_vector_lanes(unit)
    fewest = _fewest_lanes(unit, min(full, shape[x]), has_windows)
    lanes = _lane_counts(full, prod(shape[x + 1 :]), fewest, may_double=has_windows or not long)
    rows = _row_counts(has_windows, is_tiled)
    if is_loose:
        lanes, rows = ([4, 2, 1], rows) if is_tiled or full <= 4 else (lanes, (1,))
    outer = _outer_counts(unit, long, (rows, _PLANES) if is_tiled or has_windows else (rows,))
    for patch in product(*outer, *_counts_in_a_row(unit, lanes)):
        if (prod(patch[x:]) >= fewest or is_loose) and 1 < prod(patch) <= MAX_LANES // 8:
            yield patch


def _full_vector_lanes(unit: Unit) -> int:
    return VECTOR_BYTES // max(type.bytes for each in unit.roots for type in each.array.types)


def _lane_counts(full: int, channels: int, fewest: int, may_double: bool) -> list[int]:
    lanes = [n for n in (full, full // 2, full // 4) if n * channels >= fewest]
    return [*lanes, 2 * full] if may_double else lanes


def _row_counts(has_windows: bool, is_tiled: bool) -> Sequence[int]:
    if has_windows:
        return (16, *_TILED_ROWS)
    return _TILED_ROWS if is_tiled else _ROWS


def _fewest_lanes(unit: Unit, most: int, has_windows: bool) -> int:
    """Half a vector leaves the registers for a tall window, or for several roots or sources."""
    widest = max(type.bytes for each in (*unit.sources, unit.root.array) for type in each.types)
    parts = 2 if has_windows or unit.roots[1:] or len(unit.sources) > 2 else 1
    return max(1, min(most, VECTOR_BYTES // widest) // parts)


def _counts_in_a_row(unit: Unit, lanes: Sequence[int]) -> list[Sequence[int]]:
    """The points that a patch may have along the row, and of its channels."""
    length, *channels = unit.root.shape[row_axis(unit.root.array, len(unit.root.shape)) :]
    along = [n for n in lanes if n < 2 * length] or [1]
    return [along, *((extent, 1) if unit.can_merge_channels else (extent,) for extent in channels)]


def _outer_counts(unit: Unit, long: Sequence[int], choices: Sequence[Sequence[int]]) -> list[Sequence[int]]:
    """The same for each axis outside the row. `choices` are for the innermost of the `long` ones."""
    array, shape = unit.root.array, unit.root.shape
    counts: list[Sequence[int]] = [(1,)] * row_axis(array, len(shape))
    for axis, options in zip(reversed(long), choices, strict=False):
        is_shared = any(r and r.axis == axis and r.high > r.low for each in unit.sources.values() for r in each)
        if is_shared or axis == long[-1]:
            counts[axis] = [n for n in options if n <= shape[axis]]
    for axis, extent in short_axes(array).items():
        if axis < len(counts) and not all(_follows(each, axis) for each in unit.reaches.values()):
            counts[axis] = (max(1, extent), 1)
    return counts


def _follows(reaches: Reaches, axis: int) -> bool:
    return any(each and each.axis == axis for each in reaches)


def _threads(host: Unit, patch: Patch, wanted: tuple[int, ...]) -> tuple[int, ...]:
    """On the three innermost axes that have several patches. Those that a short axis leaves over go to the next."""
    threads, left, shares = [1] * len(patch), prod(wanted), list(wanted)
    short, x = short_axes(host.root.array), row_axis(host.root.array, len(patch))
    axes = [axis for axis in range(x + 1) if axis == x or axis not in short][-3:]
    for axis in reversed(axes):
        shares.pop()
        share = left if axis == axes[0] else max(1, left // prod(shares))
        threads[axis] = min(share, power_of_two_above(-(-host.root.shape[axis] // patch[axis])))
        left //= threads[axis]
    if host.merges_channels(patch):  # Three threads then take what one would have, so the block has fewer rows.
        threads[x] *= host.root.shape[-1]
        threads[axes[0]] = max(1, threads[axes[0]] // 2) if axes[0] != x else threads[x]
    return tuple(threads)


def _index_instructions(unit: Unit, array: Array) -> int:
    kinds = {border.kind for reach in unit.sources[array] if reach for border in reach.borders if border}
    return _ROW_INSTRUCTIONS + (_DIVIDING_INSTRUCTIONS if kinds & {"mirror", "wrap"} else 2 * bool(kinds))


def _edge_share(grid: Sequence[int], size: Sequence[int]) -> float:
    """Of the warps in a tile's loop, those that have a patch at the image's edge, and so run a scalar loop too.

    In a tile at the end of a row that is all of them. At the top or the bottom it is a few.
    """
    others = sum(min(1, 2 / count) for count, side in zip(grid[:-1], size, strict=False) if side > 1)
    return min(1, 2 / grid[-1] + others / 4)


def _meets_edge(host: Unit, in_shared: set[Array]) -> bool:
    """Whether its lanes read global memory to the side of their own points."""
    rows = (each[row_axis(a, len(each))] for a, each in host.sources.items() if each and a not in in_shared)
    return any(reach and (reach.borders != {None} or reach.low != reach.high) for reach in rows)


def _sector_bytes(array: Array, box: Box) -> int:
    if not box:
        return SECTOR_BYTES
    x, sides = row_axis(array, len(box)), [high - low + 1 for low, high in box]
    pixel_bytes = array.point_bytes * prod(sides[x + 1 :])
    sectors = -(-(box[x][1] + 1) * pixel_bytes // SECTOR_BYTES) - box[x][0] * pixel_bytes // SECTOR_BYTES
    return prod(sides[:x]) * sectors * SECTOR_BYTES


def _tile_bytes(array: Array, extents: Sequence[int], element_bytes: int) -> int:
    row = len(extents) - 1 - bool(channels_of(array))
    row_bytes = prod(extents[row:]) * element_bytes
    return prod(extents[:row]) * (row_bytes + -row_bytes % VECTOR_BYTES) + 32


def _instructions(work: PatchWork) -> float:
    moves = [*work.loads.values(), *work.stores]
    return _ITEM_INSTRUCTIONS + sum(work.price) + sum(each.instructions for each in moves)


def _l1_cycles(work: PatchWork, across: int = WARP_THREADS) -> float:
    """With only so many threads `across` a row, a warp's rows meet in the same banks unless each fills them all."""
    moves = (*work.loads.values(), *work.stores)
    return sum(each.l1_cycles * max(1, min(4, LINE_BYTES / (across * each.width_bytes))) for each in moves)


def _warp_cycles(work: PatchWork) -> float:
    """Of an SM, which issues four instructions a cycle."""
    return float(((_instructions(work) / 4) ** 2 + _l1_cycles(work) ** 2) ** 0.5)


def _never_spills(work: PatchWork) -> bool:
    """`ptxas` may well make all of a patch's loads before it uses any."""
    return max(_registers(work), sum(each.words for each in work.loads.values())) <= _MOST_PATCH_REGISTERS


def _registers(work: PatchWork) -> float:
    loaded = sum(each.words for each in work.loads.values())
    # Several roots keep what they share until the last has used it.
    words = max(loaded, work.live_words) + sum(each.words for each in work.stores) / 2 + work.live_words / 2
    return registers_for(words, 0.35 if len(work.stores) == 1 else 0.75)
