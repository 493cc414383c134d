"""The bytes that a kernel brings in from each level of the memory."""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import groupby
from math import inf, prod
from operator import itemgetter

from msgspec.structs import replace

from vecc.analysis.stages.reads import row_axis
from vecc.cost.processors import LINE_BYTES, Processor
from vecc.ir.stage import Array
from vecc.ir.stmt import WRITTEN_OUT
from vecc.schedule.auto.features.bodies import AccessPattern
from vecc.schedule.auto.features.footprints import byte_runs, stretches
from vecc.schedule.auto.features.placed import Placed, PlacedKernel, PlacedLoop

_USABLE = 0.6
"""The share of a cache that a loop can count on."""
_KERNELS_IN_A_CALL = 2
_STREAM_START_BYTES, _STREAM_START_BYTES_IN_MEMORY = 384, 2048
"""Until the prefetcher follows a new stretch of memory, the core waits as long as it takes to bring in this much."""
_MOST_STREAMS = 32
"""That it follows at once."""
MOST_INTERLEAVED_BYTES, _PAGE_BYTES = 512, 4096
_INTERLEAVED_SLOWDOWN = 3
"""The prefetcher follows one stream in each page. Accesses that jump further back and forth inside one defeat it.
The caches answer soon enough without it."""


def bytes_from_each_level(kernel: PlacedKernel, machine: Processor) -> tuple[float, ...]:
    """From beyond each cache in turn."""
    sizes = [_USABLE * size for size in machine.cache_bytes]
    totals, tiles_bytes = [0.0] * len(sizes), sum(tile.size_bytes for tile in kernel.tiles.values())
    whole: dict[Array, float] = {}
    unforeseen: set[Array] = set()
    of_bodies = [_Footprints(placed, kernel) for placed in kernel.bodies]
    row_bytes = _row_bytes(of_bodies) if not kernel.tiles else inf
    for placed, footprints in zip(kernel.bodies, of_bodies, strict=True):
        for level, size in enumerate(sizes[:-1]):
            in_cache = whole.keys() if row_bytes <= size else ()
            totals[level] += footprints.missed_bytes(size, tiles_bytes > size, in_cache)
        for access in (each for each in placed.body.accesses if each.array not in kernel.tiles):
            touched = min(footprints.of(access, 0), prod(access.shape) * access.type.bytes)
            whole[access.array] = max(whole.get(access.array, 0), touched * (1 + access.is_write / 2))
            unforeseen.update([access.array] * footprints.is_interleaved(access))
    # Arguments that fit a cache stay there from one call to the next, and so does a part of those that nearly fit.
    # Scratch must share the cache with all that the call's other kernels touch.
    totals[-1] = sum(whole.values()) + _STREAM_START_BYTES_IN_MEMORY * sum(each.rows_of_tiles() for each in of_bodies)
    totals[-1] += (_INTERLEAVED_SLOWDOWN - 1) * sum(size for array, size in whole.items() if array in unforeseen)
    crowding = sum(whole.values()) * (1 if all(array.buffer for array in whole) else _KERNELS_IN_A_CALL)
    return totals[0], *(
        total * min(max(crowding / size - 1, 0), 1) for total, size in zip(totals[1:], sizes[1:], strict=True)
    )


def _row_bytes(bodies: Sequence[_Footprints]) -> float:
    """What a stage and its generators touch in one trip of the loops that they share. Where that fits in a cache, only
    the first to pass over a row misses."""
    depth = sum(all(loop in each.serial for each in bodies) for loop in bodies[0].serial)
    touched = [(access.array, each.of(access, depth)) for each in bodies for access in each.placed.body.accesses]
    return sum(dict(sorted(touched, key=itemgetter(1))).values())


class _Footprints:
    """What one body touches while the loops from some depth inwards run."""

    def __init__(self, placed: Placed, kernel: PlacedKernel) -> None:
        self.placed, self.tiles = placed, kernel.tiles
        self.serial = [loop for loop in placed.path if loop.leaf.kind not in WRITTEN_OUT and loop.extent > 1]
        self._straight = placed.pieces(loop for loop in placed.path if loop.leaf.kind in WRITTEN_OUT)
        self._pieces = [placed.pieces([loop]) for loop in self.serial]
        self._found: dict[tuple[AccessPattern, int], tuple[float, float]] = {}

    def _stretches(self, access: AccessPattern, depth: int) -> tuple[float, float]:
        if (access, depth) not in self._found:
            pieces = [*self._straight, *(piece for each in self._pieces[depth:] for piece in each)]
            # The box around a star of taps has far more rows than its planes have together.
            box, *planes = (
                stretches(byte_runs(each, pieces), access.type.bytes, LINE_BYTES) for each in (access, *_planes(access))
            )
            apart_bytes = sum(count * length for count, length in planes) or inf
            self._found[access, depth] = min(box[0], apart_bytes / box[1]), box[1]
        return self._found[access, depth]

    def is_interleaved(self, access: AccessPattern) -> bool:
        """Whether each trip takes turns between rows that share a page."""
        runs = byte_runs(access, self._straight, with_offsets=False)
        _, length = stretches(runs, access.type.bytes, LINE_BYTES)
        return any(length < step < _PAGE_BYTES and step * values > MOST_INTERLEAVED_BYTES for step, values in runs)

    def of(self, access: AccessPattern, depth: int) -> float:
        count, length = self._stretches(access, depth)
        return count * max(length, LINE_BYTES)

    def missed_bytes(self, size_bytes: float, counts_tiles: bool, in_cache: Container[Array]) -> float:
        """A loop finds again what its last trip touched, if all that one trip touches fits in the cache."""
        accesses, depth = self.placed.body.accesses, len(self.serial)
        while depth > 0 and sum(self.of(access, depth) for access in accesses) <= size_bytes:
            depth -= 1
        total = 0.0
        for access in (each for each in accesses if each.array not in in_cache):
            if (tile := self.tiles.get(access.array)) is None:
                count, length = self._stretches(access, depth)
                total += count * (length + _STREAM_START_BYTES) * _trips(self.serial[:depth])
            elif counts_tiles:
                inside = max(depth, sum(loop in tile.around for loop in self.serial))
                total += self.of(access, inside) * _trips(self.serial[:inside])
        return total

    def rows_of_tiles(self) -> float:
        """The stretches of whole arrays that all tiles start, if one has more than the prefetcher follows."""
        if not self.tiles:
            return 0
        depth = max(sum(loop in tile.around for loop in self.serial) for tile in self.tiles.values())
        rows = sum(
            self._stretches(each, depth)[0] for each in self.placed.body.accesses if each.array not in self.tiles
        )
        return rows * _trips(self.serial[:depth]) if rows > _MOST_STREAMS else 0


def _planes(access: AccessPattern) -> list[AccessPattern]:
    """Its taps in each plane of a volume, if they are in several."""
    outer = row_axis(access.array) - 1
    planes = [set(taps) for _, taps in groupby(sorted(access.points), lambda point: point[:outer])]
    return [replace(access, points=taps) for taps in planes] if planes[1:] else []


def _trips(loops: Sequence[PlacedLoop]) -> int:
    return prod(loop.extent for loop in loops)
