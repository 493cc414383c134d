"""The record of what the sampled blocks did."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from msgspec import Struct

from vecc.cost.measure.blocks import Sample
from vecc.cost.resources import SECTOR_BYTES
from vecc.ptx import Instruction
from vecc.runtime.emulator.access import AccessSite
from vecc.runtime.emulator.arrays import Array
from vecc.runtime.emulator.group import WARP_SHIFT
from vecc.runtime.emulator.memory import MemoryRegion

_WarpsBySpell = dict[tuple[frozenset[int], int], list[Array]]

MOST_HELD_BYTES = 512 << 20
_REQUEST_BYTES, _TOUCH_BYTES = 128, 9
"""What the analysis of a trace keeps for each warp's access, and for each sector of that."""
_WORKING_TOUCH_BYTES = 128
"""What it needs besides for the sectors that it is working on: one block's, or those of all atomics."""


class TracedSite(Struct, frozen=True):
    """A memory instruction, with one of the regions that it touches."""

    line: int
    kind: str
    width_bytes: int
    region: MemoryRegion
    skips_l1: bool


class Event(Struct, frozen=True):
    """One execution of a memory instruction by a group of threads."""

    site: int
    spell: int
    threads: Array
    offsets: Array


class SampledTurns(Struct):
    """Turns of a loop that also stand for skipped ones."""

    events: slice
    spells: slice
    repeats: Array
    """For each warp, how many times more they would have happened."""
    thread_repeats: Array
    """The same for the warp's average thread, since some may leave the loop before others."""
    loop_end: int = 0
    """The number of the first event after this run of its loop."""


class Trace:
    """An `Observer`. A spell is a stretch of the run in which no window opens or closes, so that one weight holds."""

    def __init__(self, sample: Sample, block_shift: int) -> None:
        self.sample = sample
        self.warp_shift = block_shift - WARP_SHIFT
        """From a warp's number to its block's."""
        self.warp_weights = np.repeat(sample.weights, 1 << self.warp_shift)
        """How many of the launch's warps each stands for."""
        self.sites: dict[TracedSite, int] = {}
        self.events: list[Event] = []
        self.windows: list[SampledTurns] = []
        """Each comes before those that hold it."""
        self.cut_lines: set[int] = set()
        self.held_bytes = 0
        """About the most memory that it and its analysis take."""
        self._spell = 0
        self._open: list[tuple[int, int]] = []
        self._loops: list[list[SampledTurns]] = []
        """The windows so far of each loop that is running."""
        self._runs: _WarpsBySpell = defaultdict(list)
        self._entries: _WarpsBySpell = defaultdict(list)
        self._last_threads = self._last_warps = np.zeros(0, np.int64)

    @property
    def is_full(self) -> bool:
        return self.held_bytes > MOST_HELD_BYTES

    def on_lines(self, lines: frozenset[int], threads: Array) -> None:
        self._runs[lines, self._spell].append(self._warps(threads))

    def begin_loop(self, lines: frozenset[int], threads: Array) -> None:
        self._entries[lines, self._spell].append(self._warps(threads))
        self._loops.append([])

    def end_loop(self) -> None:
        for window in self._loops.pop():
            window.loop_end = len(self.events)

    def on_access(
        self, instruction: Instruction, site: AccessSite, region: MemoryRegion, threads: Array, offsets: Array
    ) -> None:
        skips_l1 = site.is_atomic or "cg" in instruction.modifiers or "cv" in instruction.modifiers
        number = self.sites.setdefault(
            TracedSite(instruction.line, site.kind, site.width, region, skips_l1), len(self.sites)
        )
        is_same_group = bool(self.events) and self.events[-1].threads is threads
        self.events.append(Event(number, self._spell, threads, offsets))
        warps = len(self._warps(threads))
        self.held_bytes += offsets.nbytes + (0 if is_same_group else threads.nbytes) + _REQUEST_BYTES * warps
        if region.space == "global":
            touches = max(warps, int(np.count_nonzero((offsets[1:] ^ offsets[:-1]) >= SECTOR_BYTES)))
            turns = 1 if site.is_atomic else len(self.sample.blocks)
            self.held_bytes += touches * (_TOUCH_BYTES + _WORKING_TOUCH_BYTES // turns)

    def begin_window(self) -> None:
        self._spell += 1
        self._open.append((len(self.events), self._spell))

    def end_window(self, repeats: Array) -> None:
        first_event, first_spell = self._open.pop()
        self._spell += 1
        by_warp = repeats.reshape(-1, 1 << WARP_SHIFT)
        means = by_warp.sum(axis=1) / np.maximum(1, np.count_nonzero(by_warp, axis=1))
        events, spells = slice(first_event, len(self.events)), slice(first_spell, self._spell)
        self.windows.append(SampledTurns(events, spells, by_warp.max(axis=1), means))
        self._loops[-1].append(self.windows[-1])

    def on_cut(self, line: int) -> None:
        self.cut_lines.add(line)

    def multiples(self, of_threads: bool = False) -> Array:
        """For each spell and warp, how many times what the warp did then would have happened in a whole run."""
        multiples = np.ones((self._spell + 1, len(self.warp_weights)))
        for window in self.windows:
            multiples[window.spells] *= 1 + (window.thread_repeats if of_threads else window.repeats)
        return multiples

    def line_runs(self) -> dict[int, Array]:
        """For each PTX line that ran, how often each warp would have run it."""
        return self._by_line(self._runs)

    def loop_entries(self) -> dict[int, Array]:
        """For each PTX line in a loop, how often each warp would have entered the innermost loop around it."""
        return self._by_line(self._entries)

    def _by_line(self, visits: _WarpsBySpell) -> dict[int, Array]:
        multiples = self.multiples()
        totals: dict[frozenset[int], Array] = {}
        for (lines, spell), warps in visits.items():
            counts = np.bincount(np.concatenate(warps), minlength=multiples.shape[1]) * multiples[spell]
            totals[lines] = totals.get(lines, 0) + counts
        by_line: dict[int, Array] = {}
        for lines, counts in totals.items():
            for line in lines:
                by_line[line] = by_line[line] + counts if line in by_line else counts
        return by_line

    def _warps(self, threads: Array) -> Array:
        if threads is not self._last_threads:
            self._last_threads, self._last_warps = threads, np.flatnonzero(np.bincount(threads >> WARP_SHIFT))
        return self._last_warps
