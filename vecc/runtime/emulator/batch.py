"""The state of one pass over a launch, and of the batch of blocks that it is running."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import inf, prod
from typing import Any

import numpy as np
from msgspec import Struct, field

from vecc.ir.errors import Error
from vecc.ptx import Instruction, Module
from vecc.runtime.emulator.arrays import Array, first
from vecc.runtime.emulator.blocks import BasicBlock, Operation, reachable
from vecc.runtime.emulator.counts import Counts
from vecc.runtime.emulator.group import ABSENT_LANE, UNWRITTEN, WARP_SHIFT, Slot, ThreadGroup
from vecc.runtime.emulator.memory import MemoryRegion
from vecc.runtime.emulator.races import ATOMIC, CROWD, MAX_TIME, THREAD_BITS, TIME_SHIFT, LateWrites, Shadow, Visit

Shape = tuple[int, int, int]
Run = Callable[["Batch", ThreadGroup], None]
"""Carries out one operation for a group of threads."""
Observer = Callable[[Instruction, Array], None]

_COLLECTIVE_OPCODES = ("bar", "barrier", "shfl", "vote", "redux")


class Geometry(Struct, frozen=True):
    """Threads are numbered with a power of two for each block, so that shifts give a thread's block and warp."""

    grid: Shape
    block: Shape
    chosen: Array | None
    """The linear indices of the blocks to run, if not all."""

    @property
    def block_count(self) -> int:
        return prod(self.grid) if self.chosen is None else len(self.chosen)

    @property
    def block_threads(self) -> int:
        return prod(self.block)

    @property
    def block_shift(self) -> int:
        return max(WARP_SHIFT, (self.block_threads - 1).bit_length())

    def block_index(self, blocks: Array) -> tuple[Array, ...]:
        return np.unravel_index(blocks if self.chosen is None else self.chosen[blocks], self.grid, order="F")

    def thread_index(self, threads: Array) -> tuple[Array, ...]:
        return np.unravel_index(threads & (1 << self.block_shift) - 1, self.block, order="F")

    def name(self, thread: int) -> str:
        indices = self.thread_index(np.array([thread])), self.block_index(np.array([thread >> self.block_shift]))
        return "thread {} of block {}".format(*(tuple(int(axis[0]) for axis in index) for index in indices))


class Pass(Struct, eq=False):
    module: Module
    kernel: str
    geometry: Geometry
    observer: Observer | None = None
    max_warp_instructions: float = inf
    known_late_writes: dict[int, LateWrites] = field(default_factory=dict)
    """What the pass before found. Both tables are keyed by a region's address."""
    late_writes: dict[int, LateWrites] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    shadows: dict[MemoryRegion, Shadow] = field(default_factory=dict)
    undo: list[tuple[Array, Array, Array]] = field(default_factory=list)
    """Arguments of `put_rows` that, from last to first, restore all that a second pass could read before writing."""
    time: int = 1
    lines: dict[int, int] = field(default_factory=dict)
    """The PTX line of the access at each time. A second pass inherits these, since it repeats the first exactly."""


class Batch:
    def __init__(
        self,
        current: Pass,
        blocks: range,
        regions: Sequence[MemoryRegion],
        entry: BasicBlock,
        access: Callable[..., Any],
    ) -> None:
        self.current = current
        self.access = access
        """`MemoryAccess`, or a class that stands in for it."""
        self.block_shift = current.geometry.block_shift
        self.first_thread = blocks.start << self.block_shift
        self.regions = regions
        self.borders = [(low.origin + low.end + high.address) // 2 for low, high in pairwise(regions)]
        self.shared_shadows: dict[MemoryRegion, Shadow] = {}
        # A barrier replaces these two, since visits keep the old ones.
        self.block_sync = np.full(len(blocks), self.now)
        self.warp_sync: Array | None = None
        self.alive = np.tile(np.arange(1 << self.block_shift) < current.geometry.block_threads, len(blocks))
        self.waiting: dict[BasicBlock, list[ThreadGroup]] = {}
        self.basic_block = entry
        self.operation: Operation
        self.instruction: Instruction

    @property
    def now(self) -> int:
        """Above every stamp so far, and no more than the next."""
        return self.current.time << TIME_SHIFT

    def region_near(self, address: int) -> MemoryRegion:
        return self.regions[bisect_right(self.borders, address)]

    def shadow(self, region: MemoryRegion) -> Shadow | None:
        """None for memory that no two threads can race on."""
        if not region.writable or region.space not in ("global", "shared"):
            return None
        shadows = self.shared_shadows if region.space == "shared" else self.current.shadows
        if region not in shadows:
            shadows[region] = Shadow(len(region.data))
        return shadows[region]

    def visit(self, group: ThreadGroup, flags: int) -> Visit:
        if self.current.time == MAX_TIME:
            raise self.fault(group, 0, "runs for longer than the emulator can follow")
        visit = Visit(
            group.threads, self.now + flags + self.first_thread, self.block_shift, self.block_sync, self.warp_sync
        )
        self.current.lines[self.current.time] = self.instruction.line
        self.current.time += 1
        return visit

    def absentees(self, group: ThreadGroup) -> Array | None:
        """Flags for the live threads that are not in `group`, bar those on a way out that never meets the group's."""
        if np.count_nonzero(self.alive) == len(group.threads):
            return None
        absent = self.alive.copy()
        absent[group.threads] = False
        for start, groups in self.waiting.items():
            if self._leaves_alone(start):
                for leaving in groups:
                    absent[leaving.threads] = False
        return absent

    def _leaves_alone(self, start: BasicBlock) -> bool:
        way_out = [block for block in reachable(start) if block.operations]
        opcodes = (operation.instruction.opcode for block in way_out for operation in block.operations)
        return not way_out or (
            not any(opcode in _COLLECTIVE_OPCODES for opcode in opcodes)
            and reachable(self.basic_block).isdisjoint(way_out)
        )

    def thread_name(self, thread: int) -> str:
        return self.current.geometry.name(self.first_thread + int(thread))

    def fault(self, group: ThreadGroup, row: int, what: str) -> Error:
        message = f"{self.current.kernel}: {self.thread_name(group.threads[row])} {what}"
        return Error(message, self.current.module.span(self.instruction.line))

    def describe_write(self, stamp: int) -> str:
        kind = "atomic" if stamp & ATOMIC else "write"
        thread = self.current.geometry.name(stamp & THREAD_BITS)
        others = ", or one like it by another thread" if stamp & CROWD else ""
        return f"the {kind} by {thread} at PTX line {self.current.lines[stamp >> TIME_SHIFT]}{others}"

    def require_defined(self, group: ThreadGroup, slot: Slot, use: str) -> None:
        if poison := group.poison.get(slot):
            (row,) = first(poison.mask)
            raise self.poison_fault(group, row, poison.cause[row], use)

    def poison_fault(self, group: ThreadGroup, row: int, cause: np.void, use: str) -> Error:
        line, address, rival = cause.item()
        if rival == ABSENT_LANE:
            return self.fault(group, row, f"{use} what the shuffle at PTX line {line} took from an inactive lane")
        source = f"{use} {self.region_near(address).describe(address)}, which it read at PTX line {line}"
        if rival == UNWRITTEN:
            return self.fault(group, row, f"{source} while it was unwritten")
        return self.fault(group, row, f"{source} in a race with {self.describe_write(rival)}")
