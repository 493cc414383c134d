"""Candidates for a recurrence: a thread for each chain, chains that other warps feed, or threads that share a chain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd, prod

from vecc.analysis.stages.chains import tile_layout
from vecc.analysis.stages.dependence import is_formula_loop
from vecc.analysis.stages.reads import constant_count
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Stage
from vecc.ir.wording import plural
from vecc.schedule.auto.choice import COALESCED, STRIDED, USUAL_VECTOR_BYTES, WORD_BYTES, Candidate, ChosenLoops
from vecc.schedule.auto.features.scans import ScanFeatures
from vecc.schedule.auto.rules import Situation

_TILE_BYTES = 36 << 10
"""Both halves of all tiles. Five or six such blocks fit on an SM."""
_MOST_TILE_ELEMENTS = 4096
_LEAST_RUN_BYTES = 64
"""DRAM moves no less at a time."""
_WORDS_IN_FLIGHT = 32
_LEAST_THREADS = 128


def scan_candidates(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    family = _Family(stage, situation)
    yield from family.in_threads()
    if is_formula_loop(stage.loops[-1]):
        yield from family.through_shared()
        if stage.recurrence and stage.recurrence.composition:
            yield from family.across_threads()


def _power_above(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def _power_below(count: int) -> int:
    return 1 << max(count, 1).bit_length() - 1


class _Family:
    def __init__(self, stage: Stage, situation: Situation) -> None:
        self.stage, self.situation, self.scan = stage, situation, ScanFeatures(stage, situation.features)
        self.step, self.is_aligned = stage.loops[-1].variable, situation.variant in ("aligned", "static")
        self.chains = [*self.scan.outer, *self.scan.inner]

    def _choice(self) -> ChosenLoops:
        reason = None if self.is_aligned else STRIDED if self.situation.variant == "strided" else COALESCED
        return ChosenLoops(self.stage.name, reason=reason)

    def in_threads(self) -> Iterator[Candidate]:
        """Threads that are neighbours in memory take vectors of chains. Any other takes whole sectors of its own."""
        scan, size = self.scan, self.scan.element_bytes
        channels = constant_count(scan.inner[-1]) if scan.inner else None
        channels = channels if channels and channels <= MAX_CHANNELS else None
        across = scan.inner[: -1 if channels else None]
        sizes = (size, max(each.value.type.bytes for each in self.stage.assignments))
        vectors = [USUAL_VECTOR_BYTES // gcd(USUAL_VECTOR_BYTES, (channels or 1) * each) for each in sizes]
        for lanes in dict.fromkeys((*vectors, max(WORD_BYTES // size, 1))) if across and self.is_aligned else (1,):
            choice, copies = self._choice(), lanes * (channels or 1)
            if self.chains != self.stage.loops[:-1]:
                choice.add("reorder", *(loop.variable for loop in self.chains))
            if channels:
                choice.add("vectorize", scan.inner[-1].variable)
            if lanes > 1:
                choice.add("vectorize", across[-1].variable, lanes, tail="spread")
            words = max(copies * scan.loaded_bytes // WORD_BYTES, 1)
            steps = min(_power_below(_WORDS_IN_FLIGHT // words), _power_above(scan.steps), scan.most_steps // copies)
            choice.add("scan", self.step, _power_below(steps))
            yield Candidate(f"{plural(copies, 'chain')} in each thread", [choice])

    def _chains_on_threads(self, choice: ChosenLoops, wanted: int) -> tuple[list[int], list[int]]:
        """Gives a block about so many chains that are neighbours in memory.

        Returns the extents of the loops that are on threads: those before the steps, and those after.
        """
        names: dict[Loop, str] = {}
        extents: dict[Loop, int] = {}
        taken, outside, count = [loop.variable.symbol.name for loop in self.stage.loops], [], 1
        for loop in reversed(self.chains):
            name, whole, room = loop.variable.symbol.name, constant_count(loop), _power_below(wanted // count)
            if whole and 1 < whole <= room:
                names[loop], extents[loop], count = name, whole, count * whole
                continue
            outside.append(name)
            if (factor := min(room, _power_above(self.situation.sizes.count(loop)))) > 1:
                names[loop], extents[loop], count = unused_name(f"{name}_thread", taken), factor, count * factor
                choice.add("split", name, name, names[loop], factor)
        outer, inner = ([loop for loop in part if loop in names] for part in (self.scan.outer, self.scan.inner))
        if names:
            choice.add("reorder", *outside[::-1], *(names[v] for v in outer), self.step, *(names[v] for v in inner))
            choice.add("gpu_threads", *(names[loop] for loop in (*outer, *inner)))
        return [extents[loop] for loop in outer], [extents[loop] for loop in inner]

    def through_shared(self) -> Iterator[Candidate]:
        scan, warp = self.scan, self.situation.target.warp_threads
        elements = min(_power_below(_TILE_BYTES // max(2 * scan.staged_bytes, 1)), _MOST_TILE_ELEMENTS)
        fewest = min(_LEAST_RUN_BYTES // scan.element_bytes, 64) if scan.inner_chains > MAX_CHANNELS else 8
        most = min(max(elements // _power_above(scan.steps), warp), 4 * warp)
        for wanted in dict.fromkeys((max(most, fewest), max(warp // 2, fewest), fewest)):
            choice = self._choice()
            outer, inner = self._chains_on_threads(choice, wanted)
            chains = prod((*outer, *inner))
            steps = min(_power_below(elements // chains), max(_power_above(scan.steps), 8), 1024)
            while steps and self._shared_bytes(outer, steps, inner) > self.situation.target.shared_bytes:
                steps //= 2
            if not steps or not scan.staged:
                continue
            vectors = chains * steps * scan.element_bytes // USUAL_VECTOR_BYTES
            movers = min(max(_power_below(vectors // 4), warp), 256)
            width = {} if self.is_aligned else {"width": 1}
            choice.add("scan", self.step, steps, movers=movers, **width)
            yield Candidate(f"tiles of {steps} steps of {chains} chains, through shared memory", [choice])

    def _shared_bytes(self, outer: Sequence[int], steps: int, inner: Sequence[int]) -> int:
        return sum(tile_layout([*outer, steps, *inner], len(outer), each.type.bytes)[1] for each in self.scan.staged)

    def across_threads(self) -> Iterator[Candidate]:
        scan = self.scan
        vector = max(USUAL_VECTOR_BYTES // scan.element_bytes, 2)
        steps = vector if scan.stores_each_step and scan.chains * scan.steps > 1 << 18 else max(vector, 4)
        enough = _power_above(-(-scan.steps // steps))
        for threads in dict.fromkeys(min(enough, most) for most in (self.situation.target.warp_threads, 256, 1024)):
            if threads > 1:
                choice = self._choice()
                self._chains_on_threads(choice, _LEAST_THREADS // threads)
                choice.add("scan", self.step, steps, threads=threads)
                yield Candidate(f"{threads} threads for each chain", [choice])
