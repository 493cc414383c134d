"""The blocks and threads that a kernel's loops would get, and each body's share of them. It follows `lower/grid/`."""

from __future__ import annotations

from math import prod

from msgspec import Struct

from vecc.cost.resources import WARP_THREADS
from vecc.ir.block_sizes import (
    FEWEST_SIDE_BY_SIDE,
    MOST_STRIDING_BLOCKS,
    MOST_STRIDING_THREADS,
    USUAL_ROW_THREADS,
    USUAL_THREADS,
)
from vecc.ir.stmt import WRITTEN_OUT, LoopKind
from vecc.schedule.auto.features.footprints import Piece
from vecc.schedule.auto.features.placed import Placed, PlacedKernel, PlacedLoop
from vecc.targets import Target

ON_THREADS = (LoopKind.THREAD, LoopKind.GRID, LoopKind.ALL_THREADS)


class Share(Struct, frozen=True, eq=False):
    """How one body is dealt out."""

    placed: Placed
    lanes: list[Piece]
    """What a thread's straight-line code covers."""
    warp: list[Piece]
    """Where the threads of a warp are, at one instruction."""
    block: list[Piece]
    """All that a block covers."""
    trips: float
    """How often the busiest thread runs that code."""
    warp_runs: float
    """How often all the warps of a block do, together."""
    row_threads: int
    """How many threads combine a generator's results."""
    own_trips: float
    """Those of `trips` that the body's own loops make."""
    is_kept: bool
    """A thread has all its part of a row in straight-line code, which later passes over the row reuse."""


def _fits_warps(loop: PlacedLoop) -> bool:
    return loop.leaf.team.fits_warps(loop.leaf.steps, WARP_THREADS)


class PredictedLaunch:
    def __init__(self, kernel: PlacedKernel, target: Target) -> None:
        depths: dict[PlacedLoop, int] = {}
        for placed in kernel.bodies:
            named = [loop for loop in placed.path if loop.leaf.kind in (LoopKind.THREAD, LoopKind.GRID)]
            for depth, loop in enumerate(reversed(named)):
                depths[loop] = max(depth, depths.get(loop, 0))
        self._axes = {loop: depth for loop, depth in depths.items() if depth < 3}
        """A loop on the grid around three others has no threads."""
        self._shape = [1, 1, 1]
        self._on_y = any(loop.leaf.team.on_y for loop in self._axes)
        """The first two axes change places."""
        for axis in range(3):
            loops = [loop for loop, depth in self._axes.items() if depth == axis]
            wanted = max((self._threads_wanted(loop) for loop in loops), default=1)
            if any(loop.reduces and not _fits_warps(loop) for loop in loops) and not self._on_y:
                wanted = 1 << (wanted - 1).bit_length()
            limit = USUAL_THREADS if self._on_y else target.max_threads
            self._shape[axis] = max(1, min(wanted, limit // prod(self._shape)))
        self.threads = prod(self._shape)
        self.warps = -(-self.threads // WARP_THREADS)

        on_blocks = [loop for loop in kernel.bodies[0].path if loop.leaf.kind in (LoopKind.BLOCK, LoopKind.GRID)]
        wanted = prod(-(-loop.extent // self.threads_along(loop)) for loop in on_blocks)
        steps = max((loop.leaf.steps for loop in on_blocks), default=1)
        self.blocks = max(1, min(wanted // steps, MOST_STRIDING_BLOCKS)) if steps > 1 else wanted
        self.strides = wanted / self.blocks
        """How many blocks' worth of the grid's loops each block runs."""
        self.shares = [self._share(placed) for placed in kernel.bodies]

    def _threads_wanted(self, loop: PlacedLoop) -> int:
        if loop.leaf.kind is LoopKind.GRID:
            has_rows = self._axes[loop] == 0 and any(n == 1 and other.extent > 1 for other, n in self._axes.items())
            return min(loop.extent, (USUAL_ROW_THREADS if has_rows else USUAL_THREADS) // prod(self._shape))
        if _fits_warps(loop):
            return min(loop.leaf.team.threads, -(-loop.extent // (WARP_THREADS * loop.leaf.steps)) * WARP_THREADS)
        if loop.leaf.team.threads:
            return loop.leaf.team.threads
        if loop.leaf.steps == 1:
            return loop.extent
        striding = min(-(-loop.extent // loop.leaf.steps), MOST_STRIDING_THREADS)
        return max(striding, min(loop.extent, FEWEST_SIDE_BY_SIDE))

    def threads_along(self, loop: PlacedLoop) -> int:
        if loop.leaf.kind is LoopKind.ALL_THREADS:
            return self.threads
        return self._shape[self._axes[loop]] if loop in self._axes else 1

    def _share(self, placed: Placed) -> Share:
        lanes, block = list[Piece](), list[Piece]()
        trips, own_trips, mean_trips, busy_threads = self.strides, 1.0, self.strides, 1
        is_kept = False
        own = {leaf.axis for leaf in placed.loops.leaves}
        for loop, move in placed.path.items():
            kind, threads = loop.leaf.kind, self.threads_along(loop)
            busy_threads *= min(threads, loop.extent)
            if kind in (LoopKind.BLOCK, LoopKind.GRID):
                block += move(1, min(threads, loop.extent))
                continue
            block += move(1, loop.extent)
            if kind in WRITTEN_OUT:
                lanes += move(1, loop.extent)
                continue
            turns = -(-loop.extent // threads)
            if turns <= loop.leaf.team.keep:
                # A generator that comes round again has room for only one round's values.
                is_kept = not (loop.reduces and own_trips > 1)
                # All threads run all their kept steps, with masks.
                lanes += move(threads, loop.leaf.team.keep)
                continue
            is_kept = False
            if (copies := min(turns, loop.leaf.team.unroll)) > 1:
                lanes += move(threads, copies)
                turns = -(-turns // copies)
            trips, own_trips = trips * turns, own_trips * (turns if loop.leaf.axis in own else 1)
            mean_trips *= max(1, loop.extent / threads / copies)
        is_kept = is_kept and (own_trips == 1 or not placed.body.reductions)
        warps = min(self.warps, max(-(-busy_threads // WARP_THREADS), self._rows_of_warps(placed)))
        row_threads = prod(self.threads_along(loop) for loop in placed.path if loop.reduces and loop.leaf.axis in own)
        return Share(
            placed, lanes, self._warp(placed), block, trips, mean_trips * warps, row_threads, own_trips, is_kept
        )

    def _rows_of_warps(self, placed: Placed) -> int:
        """Threads that differ in y or z are in different warps, however few of those along x have work."""
        along_x = 1 if self._on_y else 0
        rows = prod(self.threads_along(loop) for loop in placed.path if self._axes.get(loop, along_x) != along_x)
        return -(-rows * min(self._shape[along_x], WARP_THREADS) // WARP_THREADS)

    def _neighbours_inside(self, loop: PlacedLoop) -> int:
        """How many threads lie between two that differ by one along the loop."""
        axis = self._axes.get(loop, 0)
        return (self._shape[1], 1)[axis] if self._on_y and axis < 2 else prod(self._shape[:axis])

    def _warp(self, placed: Placed) -> list[Piece]:
        found = []
        for loop, move in placed.path.items():
            if loop.leaf.kind in ON_THREADS:
                room = WARP_THREADS / self._neighbours_inside(loop)
                found += move(1, max(1, min(room, self.threads_along(loop), loop.extent)))
        return found
