"""Candidates for a recurrence: a thread for each chain, chains that other warps feed, or threads that share a chain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd, prod

from vecc.analysis.stages.chains import reads_ahead
from vecc.analysis.stages.dependence import is_formula_loop
from vecc.analysis.stages.reads import constant_count
from vecc.ir.expr import variables
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Stage
from vecc.ir.wording import plural
from vecc.schedule.auto.choice import (
    USUAL_VECTOR_BYTES,
    WORD_BYTES,
    Candidate,
    ChosenLoops,
    why_scalar,
)
from vecc.schedule.auto.features.scans import ScanFeatures
from vecc.schedule.auto.rules import Situation
from vecc.schedule.auto.sizes import power_of_two_above, power_of_two_below

_TILE_BYTES = 36 << 10
"""Both halves of all tiles. Five or six such blocks fit on an SM."""
_MOST_TILE_ELEMENTS, _LONGEST_TILE = 4096, 1024
_LEAST_RUN_BYTES = 32
"""A sector."""
_MOVER_OPERATIONS, _MOST_MOVERS = 128, 256
"""What a mover does for each tile should take less time than its loads do."""
_WORDS_IN_FLIGHT = 32
_WORDS_WITH_ADDRESSES, _ADDRESS_WORDS = 96, 2
"""Where data picks what each step reads, as in a sorted scatter, each load in flight has an address of its own."""
_LEAST_THREADS = 128
_SHARING_ROWS, _CHAINS_TO_SPARE = 4, 1 << 16


def scan_candidates(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    family = _Family(stage, situation)
    yield from family.in_threads()
    yield from family.in_single_warps()
    yield from family.through_shared()
    is_associative = stage.recurrence and stage.recurrence.composition
    if is_formula_loop(stage.loops[-1]) and is_associative and not reads_ahead(stage):
        yield from family.across_threads()


class _Family:
    def __init__(self, stage: Stage, situation: Situation) -> None:
        self.stage, self.situation, self.scan = stage, situation, ScanFeatures(stage, situation.features)
        self.step, self.is_aligned = stage.loops[-1].variable, situation.variant in ("aligned", "static")
        self.chains = [*self.scan.outer, *self.scan.inner]
        self.in_bounds = variables(stage.loops[-1].start, stage.loops[-1].stop)
        """Chains that differ in these differ in length, so they cannot take their steps together."""

    def _choice(self) -> ChosenLoops:
        return ChosenLoops(self.stage.name, reason=why_scalar(self.situation.variant))

    def in_threads(self) -> Iterator[Candidate]:
        """Threads that are neighbours in memory take vectors of chains. Any other takes whole sectors of its own."""
        scan, channels = self.scan, self.scan.channels
        across = [
            loop for loop in scan.inner[: -1 if channels > 1 else None][-1:] if loop.variable not in self.in_bounds
        ]
        sizes = (scan.element_bytes, max(each.value.type.bytes for each in self.stage.assignments))
        vectors = [USUAL_VECTOR_BYTES // gcd(USUAL_VECTOR_BYTES, channels * each) for each in sizes]
        counts = (
            [*vectors, max(WORD_BYTES // (channels * scan.element_bytes), 1)] if across and self.is_aligned else [1]
        )
        for lanes in dict.fromkeys(counts):
            yield self._in_thread(across, lanes, None)
        rows = [loop for loop in self.chains if loop not in scan.inner[-1 - (channels > 1) :]]
        shared = [loop for loop in rows if scan.is_shared_along(loop) and loop.variable not in self.in_bounds]
        if shared and scan.chains >= _CHAINS_TO_SPARE:
            yield self._in_thread(across, counts[0], shared[-1])

    def in_single_warps(self) -> Iterator[Candidate]:
        """Few chains with long steps still reach every SM."""
        scan, choice = self.scan, self._choice()
        if scan.chains < _CHAINS_TO_SPARE and any(self._chains_on_threads(choice, self.situation.target.warp_threads)):
            words = max(scan.loaded_bytes // WORD_BYTES, 1)
            choice.add("scan", self.step, self._steps_at_once(words, 1))
            yield Candidate("one warp in each block", [choice])

    def _in_thread(self, across: Sequence[Loop], lanes: int, row: Loop | None) -> Candidate:
        """A thread takes several values of `row`, which share some of their reads."""
        scan, choice = self.scan, self._choice()
        if self.chains != self.stage.loops[:-1]:
            choice.add("reorder", *(loop.variable for loop in self.chains))
        if scan.channels > 1:
            choice.add("vectorize", scan.inner[-1].variable)
        if row:
            choice.add("unroll", row.variable, _SHARING_ROWS)
        if lanes > 1:
            choice.add("vectorize", across[-1].variable, lanes, tail="spread")
        words = max(lanes * scan.channels * scan.loaded_bytes // WORD_BYTES, 1)
        copies = lanes * scan.channels * (_SHARING_ROWS if row else 1)
        choice.add("scan", self.step, self._steps_at_once(words, copies, _SHARING_ROWS if row else 1))
        return Candidate(f"{plural(copies, 'chain')} in each thread{', in rows' * bool(row)}", [choice])

    def _steps_at_once(self, loaded_words: int, copies: int, rows: int = 1) -> int:
        """Where lengths come from data, the kernel often waits for a few chains far longer than the rest."""
        longest = power_of_two_above(self.scan.steps) * (1 if is_formula_loop(self.stage.loops[-1]) else 4)
        if any(each.waits for each in self.scan.streams):
            longest = min(longest, _WORDS_WITH_ADDRESSES // (rows * (loaded_words + _ADDRESS_WORDS)))
        return power_of_two_below(min(_WORDS_IN_FLIGHT // loaded_words, longest, self.scan.most_steps // copies))

    def _chains_on_threads(self, choice: ChosenLoops, wanted: int) -> tuple[list[int], list[int]]:
        """Gives a block about so many chains that are neighbours in memory.

        Returns the extents of the loops that are on threads: those before the steps, and those after.
        """
        names: dict[Loop, str] = {}
        extents: dict[Loop, int] = {}
        taken, outside, count = [loop.variable.symbol.name for loop in self.stage.loops], [], 1
        for loop in reversed(self.chains):
            name, whole = loop.variable.symbol.name, constant_count(loop)
            room = 1 if loop.variable in self.in_bounds else power_of_two_below(wanted // count)
            if whole and 1 < whole <= room:
                names[loop], extents[loop], count = name, whole, count * whole
                continue
            outside.append(name)
            if (factor := min(room, power_of_two_above(self.situation.sizes.count(loop)))) > 1:
                names[loop], extents[loop], count = unused_name(f"{name}_thread", taken), factor, count * factor
                choice.add("split", name, name, names[loop], factor)
        outer, inner = ([loop for loop in part if loop in names] for part in (self.scan.outer, self.scan.inner))
        if names:
            choice.add("reorder", *outside[::-1], *(names[v] for v in outer), self.step, *(names[v] for v in inner))
            choice.add("gpu_threads", *(names[loop] for loop in (*outer, *inner)))
        return [extents[loop] for loop in outer], [extents[loop] for loop in inner]

    def through_shared(self) -> Iterator[Candidate]:
        scan, warp = self.scan, self.situation.target.warp_threads
        elements = min(power_of_two_below(_TILE_BYTES // max(2 * scan.staged_bytes, 1)), _MOST_TILE_ELEMENTS)
        fewest = max(_LEAST_RUN_BYTES // scan.element_bytes if scan.inner_chains > MAX_CHANNELS else 0, 8)
        most = min(max(elements // power_of_two_above(scan.steps), warp), 4 * warp)
        wanted = {max(most, fewest), max(warp // 2, fewest), 2 * fewest, fewest} if scan.staged else set()
        for count in sorted(wanted, reverse=True):
            choice = self._choice()
            outer, inner = self._chains_on_threads(choice, count * 2 if scan.channels == 3 else count)
            chains = prod((*outer, *inner))
            steps = min(power_of_two_below(elements // chains), max(power_of_two_above(scan.steps), 8), _LONGEST_TILE)
            while steps and scan.shared_bytes(outer, steps, inner) > self.situation.target.shared_bytes:
                steps //= 2
            if steps:
                choice.add("scan", self.step, steps, **self._movers(chains * steps))
                yield Candidate(f"tiles of {steps} steps of {chains} chains, through shared memory", [choice])

    def _movers(self, elements: int) -> dict[str, int]:
        """How many there are, and their width if each has less than a whole vector of a tile."""
        scan, warp = self.scan, self.situation.target.warp_threads
        each = max(_MOVER_OPERATIONS // (scan.work_at_any_time + 3), 4)
        movers = min(max(power_of_two_above(elements // each), warp), _MOST_MOVERS)
        width = power_of_two_below(elements // scan.channels // movers * scan.element_bytes) if self.is_aligned else 1
        return {"movers": movers, **({"width": width} if width < USUAL_VECTOR_BYTES else {})}

    def across_threads(self) -> Iterator[Candidate]:
        """A thread with one vector stores whole sectors. One with more spends less on shuffles."""
        scan, warp = self.scan, self.situation.target.warp_threads
        vector = max(USUAL_VECTOR_BYTES // scan.element_bytes, 2)
        longer = max(min(16, power_of_two_below(scan.most_steps // 4)), vector)
        shapes = [(vector, warp), (vector, 256), (max(vector, 4), 1024), (longer, warp), (longer, 256)]
        fitted = ((steps, min(threads, power_of_two_above(-(-scan.steps // steps)))) for steps, threads in shapes)
        for steps, threads in dict.fromkeys(each for each in fitted if each[1] > 1):
            choice = self._choice()
            self._chains_on_threads(choice, _LEAST_THREADS // threads)
            choice.add("scan", self.step, steps, threads=threads)
            yield Candidate(f"{threads} threads for each chain, {steps} steps at a time", [choice])
