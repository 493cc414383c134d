"""Runs the sampled blocks as one batch, within a budget of work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np

from vecc.ptx import Module
from vecc.runtime.emulator.access import AccessSite
from vecc.runtime.emulator.batch import Batch, Pass
from vecc.runtime.emulator.blocks import BasicBlock, Operation, reachable
from vecc.runtime.emulator.decoder import decode
from vecc.runtime.emulator.group import Slot, ThreadGroup, merge
from vecc.runtime.emulator.launcher import (
    blocks_per_batch,
    checked_geometry,
    find_kernel,
    private_regions,
    starting_group,
)
from vecc.runtime.emulator.memory import AddressSpace, MemoryRegion
from vecc.runtime.emulator.sampling.loops import PtxLoop, find_loops, lines_of
from vecc.runtime.emulator.sampling.observer import Observer
from vecc.runtime.emulator.sampling.skipping import LoopRun
from vecc.runtime.emulator.sampling.virtual import UncheckedAccess, VirtualRegion, can_serve
from vecc.runtime.emulator.scheduler import leave_block, run_operations
from vecc.runtime.emulator.variables import Argument, module_variables, parameter_regions

# Work is counted and not timed, so that every run skips the same turns. Its unit is about a microsecond, and an
# access's includes what an observer spends on it.
OPERATION_WORK, OPERATION_THREAD_WORK = 3.0, 0.002
ACCESS_WORK, ACCESS_THREAD_WORK = 30.0, 0.08
_BLOCK_OPERATIONS = 4
"""Entering and leaving a basic block is as much work as so many."""
_LOOP_SHARE = 0.4
"""Of the budget that is left, what an outermost loop may take."""
_DEEPER_LOOP_SHARE = 1 / 8
_PATIENT_TURNS = 64
"""A loop that halves or doubles a number, as a binary search does, ends within so many turns."""
_PATIENT_BUDGETS = 2
"""After so many times the budget, a loop with no end in sight is cut short."""
_MOST_WORK = 6e6
"""After this every loop is. Only deep nests of loops get so far, since each loop runs a few turns at least."""
_NULL_BYTES = 1 << 32
"""A global address below this comes from a null pointer. Any other stray one comes from an index of made-up data."""


def sample_blocks(
    module: Module,
    kernel: str,
    grid: Sequence[int],
    block: Sequence[int],
    arguments: Sequence[Argument],
    buffers: Sequence[VirtualRegion],
    observer: Observer,
    *,
    blocks: Iterable[Sequence[int]],
    shared_bytes: int = 0,
    budget: float,
) -> None:
    """As `launch`, for some `blocks`. They are numbered in the order of the grid. `budget` is in units of work."""
    function = find_kernel(module, kernel)
    geometry = checked_geometry(function, grid, block, blocks)
    with np.errstate(all="ignore"):
        decoded, current = decode(module, function), Pass(module, kernel, geometry)
        blocks_per_batch(current, decoded, shared_bytes)  # It refuses more memory than a GPU has.
        variables = module_variables(module, AddressSpace())
        regions = [
            *private_regions(decoded, geometry, geometry.block_count, shared_bytes),
            *parameter_regions(kernel, decoded.parameters, arguments),
            *variables.values(),
            *buffers,
        ]
        batch = _SampledBatch(current, sorted(regions, key=attrgetter("address")), decoded.entry, observer, budget)
        batch.run(starting_group(batch, decoded, {name: region.address for name, region in variables.items()}))


class _SampledBatch(Batch):
    def __init__(
        self, current: Pass, regions: list[MemoryRegion], entry: BasicBlock, observer: Observer, budget: float
    ) -> None:
        super().__init__(current, range(current.geometry.block_count), regions, entry, self._observed_access)
        self._observer, self._budget, self._work = observer, budget, 0.0
        ranked = sorted(reachable(entry), key=attrgetter("rank"))
        self._loops = find_loops(ranked)
        tests = {test for loop in self._loops.values() for test in loop.tests}
        self._parts = {block: _split_before(tests, block.operations) for block in ranked}
        self._lines = {block: lines_of(block) for block in ranked}
        self._running: list[LoopRun] = []
        """Outermost first."""

    def absentees(self, group: ThreadGroup) -> None:
        return None

    def require_defined(self, group: ThreadGroup, slot: Slot, use: str) -> None:
        pass

    def run(self, group: ThreadGroup) -> None:
        self.waiting[self.basic_block] = [group]
        while self.waiting:
            block = self.basic_block = min(self.waiting, key=attrgetter("rank"))
            groups = self.waiting.pop(block)
            group = merge(groups)
            # Each register was divided among the groups, and is now joined again.
            self._charge(2 * (len(groups) - 1) * len(group.registers), group)
            while self._running and not self._running[-1].loop.holds(block):
                self._end_loop()
            if block not in self._loops or self._begin_turn(self._loops[block], group):
                self._run_block(block, group)
        while self._running:
            self._end_loop()

    def _run_block(self, block: BasicBlock, group: ThreadGroup) -> None:
        if self._lines[block]:
            self._observer.on_lines(self._lines[block], group.threads)
        self._charge(len(block.operations) + _BLOCK_OPERATIONS, group)
        for n, part in enumerate(self._parts[block]):
            for run in self._running if n else ():
                run.history.note_test(part[0], group)
            run_operations(self, part, group)
        group.poison.clear()
        leave_block(self, block, group)

    def _begin_turn(self, loop: PtxLoop, group: ThreadGroup) -> bool:
        """False if the threads were sent out of the loop instead."""
        if not self._running or self._running[-1].loop is not loop:
            left = max(self._budget - self._work, self._budget / 4 * self._budget / max(self._budget, self._work))
            allowance = left * _LOOP_SHARE * _DEEPER_LOOP_SHARE ** len(self._running)
            self._running.append(LoopRun(loop, self._observer, len(self.alive), self._work, allowance))
            self._observer.begin_loop(loop.lines, group.threads)
        run = self._running[-1]
        is_endless = run.is_unforeseen and run.turns > _PATIENT_TURNS and self._work > _PATIENT_BUDGETS * self._budget
        if is_endless or (run.turns and (self._work > _MOST_WORK or self._observer.is_full)):
            self._observer.on_cut(min(loop.lines, default=0))
            if loop.way_out:
                self.waiting.setdefault(loop.way_out, []).append(group.keep(loop.way_out.live))
            return False
        run.begin_turn(group, self._work)
        return True

    def _charge(self, operations: int, group: ThreadGroup) -> None:
        self._work += operations * (OPERATION_WORK + OPERATION_THREAD_WORK * len(group.threads))

    def _end_loop(self) -> None:
        self._running.pop().close_window()
        self._observer.end_loop()

    def _observed_access(
        self, site: AccessSite, batch: Batch, group: ThreadGroup, region: MemoryRegion, low: int, high: int
    ) -> UncheckedAccess:
        if not can_serve(region, site) and not (site.space == "global" and 0 <= low <= high < _NULL_BYTES):
            others = (each for each in self.regions if can_serve(each, site))
            region = min(others, key=lambda each: abs(each.address - low), default=region)
        access = UncheckedAccess(site, batch, group, region, low, high)
        if region.space in ("global", "shared", "local"):
            self._work += ACCESS_WORK + ACCESS_THREAD_WORK * len(group.threads)
            self._observer.on_access(self.instruction, site, region, group.threads, access.offsets)
        return access


def _split_before(tests: set[Operation], operations: list[Operation]) -> list[list[Operation]]:
    """Each part but the first begins with a test."""
    parts: list[list[Operation]] = [[]]
    for operation in operations:
        if operation in tests:
            parts.append([])
        parts[-1].append(operation)
    return parts
