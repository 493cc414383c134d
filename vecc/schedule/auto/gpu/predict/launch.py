"""The blocks and threads that a kernel's loops would get, and each body's share of them."""

from __future__ import annotations

from functools import lru_cache
from math import prod

from msgspec import Struct

from vecc.cost.resources import WARP_THREADS
from vecc.ir.block_sizes import MOST_THREADS_ON_Y, USUAL_ROW_THREADS, striding_blocks, threads_on_grid, threads_on_loop
from vecc.ir.expr import const
from vecc.ir.stmt import WRITTEN_OUT, LoopKind, Team
from vecc.schedule.auto.features.footprints import Piece
from vecc.schedule.auto.features.placed import Placed, PlacedKernel, PlacedLoop
from vecc.targets import Target

ON_THREADS = (LoopKind.THREAD, LoopKind.GRID, LoopKind.ALL_THREADS)
_LONGEST_LOOP = 1 << 48
"""Typical sizes may multiply to more than the formulas' 64 bits hold."""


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


@lru_cache(maxsize=4096)
def _on_loop(extent: int, steps: int, team: Team) -> int:
    return threads_on_loop(const(extent), steps, team, WARP_THREADS).integer


@lru_cache(maxsize=4096)
def _on_grid(extent: int, rows: int, inner_threads: int) -> int:
    """Typical sizes are rounded, so they cannot tell where a narrow block would waste fewer threads."""
    return threads_on_grid(const(extent), const(rows), const(inner_threads), USUAL_ROW_THREADS).integer


def _thread_axes(kernel: PlacedKernel) -> dict[PlacedLoop, int]:
    """The innermost loop is on x. A loop on the grid around three others has no threads."""
    depths: dict[PlacedLoop, int] = {}
    for placed in kernel.bodies:
        named = [loop for loop in placed.path if loop.leaf.kind in (LoopKind.THREAD, LoopKind.GRID)]
        for depth, loop in enumerate(reversed(named)):
            depths[loop] = max(depth, depths.get(loop, 0))
    return {loop: depth for loop, depth in depths.items() if depth < 3}


class PredictedLaunch:
    def __init__(self, kernel: PlacedKernel, target: Target) -> None:
        self._axes = _thread_axes(kernel)
        self._shape = [1, 1, 1]
        self._on_y = any(loop.leaf.team.on_y for loop in self._axes)
        """The first two axes change places."""
        for axis in range(3):
            loops = [loop for loop, depth in self._axes.items() if depth == axis]
            wanted = max(map(self._threads_wanted, loops), default=1)
            if any(loop.reduces and not _fits_warps(loop) for loop in loops) and not self._on_y:
                wanted = 1 << (wanted - 1).bit_length()
            limit = MOST_THREADS_ON_Y if self._on_y else target.max_threads
            self._shape[axis] = max(1, min(wanted, limit // prod(self._shape)))
        self.threads = prod(self._shape)
        self.warps = -(-self.threads // WARP_THREADS)

        on_blocks = [loop for loop in kernel.bodies[0].path if loop.leaf.kind in (LoopKind.BLOCK, LoopKind.GRID)]
        wanted = prod(-(-loop.extent // self.threads_along(loop)) for loop in on_blocks)
        steps = max((loop.leaf.steps for loop in on_blocks), default=1)
        self.blocks = striding_blocks(const(min(wanted, _LONGEST_LOOP)), steps).integer if steps > 1 else wanted
        self.strides = wanted / self.blocks
        """How many blocks' worth of the grid's loops each block runs."""
        self.shares = [self._share(placed) for placed in kernel.bodies]

    def _threads_wanted(self, loop: PlacedLoop) -> int:
        extent = min(loop.extent, _LONGEST_LOOP)
        if loop.leaf.kind is not LoopKind.GRID:
            return _on_loop(extent, loop.leaf.steps, loop.leaf.team)
        rows = (other.extent for other, axis in self._axes.items() if axis == 1 and self._axes[loop] == 0)
        return _on_grid(extent, min(max(rows, default=1), _LONGEST_LOOP), prod(self._shape))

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
