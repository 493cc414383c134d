"""Candidates for a stage whose rows share reductions, as in a norm, a softmax or a quantiser.

All passes deal a row's vectors out to its threads alike, so each thread keeps its own in registers between them.
Short rows take part of a warp, and so a block has many. A row that is too long to keep is read again, by so many
threads that few rows are in flight. Each pass then starts where the last one ended, which L1 or L2 still has.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import gcd

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import constant_count, reduction_loops, runs_along, unrolled_trips
from vecc.analysis.stages.rows import column_totals
from vecc.cost.resources import SECTOR_BYTES
from vecc.ir.block_sizes import MOST_STRIDING_THREADS
from vecc.ir.expr import LAUNCH_LEVEL
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Stage, state_types
from vecc.schedule.auto.choice import (
    USUAL_VECTOR_BYTES,
    WORD_BYTES,
    Candidate,
    ChosenLoops,
    part_of,
    vector_bytes,
    why_scalar,
)
from vecc.schedule.auto.gpu.passes import Pass, Passes, passes_over_rows, registers_kept_per_element
from vecc.schedule.auto.gpu.points.work import FEWER_LANES
from vecc.schedule.auto.gpu.reductions.along_rows import FEWEST_ZIGZAG_STEPS
from vecc.schedule.auto.rules import Situation
from vecc.schedule.auto.sizes import power_of_two_above

_ELEMENTS_KEPT = (32, 16, 8, 64)
"""By each thread, in the order of preference: a thread's totals cost about as much as 30 elements."""
_TERMS_RANKED = (64, 16, 256, 4)
_FEW_ELEMENTS = 1 << 21
"""Too few to fill a GPU with such threads, so that shorter ones finish sooner."""
_MOST_SCALARS, _MOST_PLANES = 16, 32
_SHORT_RUNS_BYTES = (SECTOR_BYTES, SECTOR_BYTES // 2)
_MOST_KEPT_WORDS = 96
_BLOCK_REGISTERS, _SPARE_REGISTERS = 65536, 40
"""What a block of any size may have, and what a thread needs beside the values that it keeps."""
_MOST_OPERATIONS = 4000
"""In a thread's straight-line code, which bounds the time to compile it."""
_IN_FLIGHT = 4
_COLUMN_BLOCK_THREADS, _MOST_COLUMN_WORDS = 256, 72
"""Down a column, each kept step also has an address of its own."""
_PEELED_STEPS = 8
_FEWEST_PEELED = 1024
"""The ends of a shorter row would take too much of its time."""


class _Deal(Struct, frozen=True):
    """How a row is dealt out to threads."""

    lanes: int
    threads: int
    keep: int
    unroll: int = 1
    across: tuple[int, int] = (1, 0)
    """The threads and the kept steps of the loop around the last, if a row has several short lines or groups."""
    planes: int = 1
    """The threads of a third loop, as over a group's channels or a batch. They take its values in turns."""
    zigzags: bool = False
    """Whether every other pass runs backwards."""

    def __str__(self) -> str:
        threads = " x ".join(map(str, (*(each for each in (self.planes, self.across[0]) if each > 1), self.threads)))
        keeps = f"keep {max(1, self.across[1]) * self.keep}" if self.keep else f"read {self.unroll} at a time"
        return f"{threads} threads a row {keeps}, of {self.lanes} lane{'s' * (self.lanes > 1)}"


def row_candidates(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    if not (passes := passes_over_rows(stage)):
        return
    if columns := _columns_loop(stage, passes):
        yield from _down_columns(stage, passes, columns, situation)
    else:
        rows = _Rows(stage, passes, situation)
        yield from (Candidate(str(deal), rows.loops(deal)) for deal in dict.fromkeys(rows.deals()))


def _columns_loop(stage: Stage, passes: Passes) -> Loop | None:
    """The loop that runs along memory, if it tells the rows apart."""
    along_memory = partial(runs_along, stage.array, stage.last.indices)
    found = [loop for loop in passes.outer if along_memory(loop.variable)]
    inner = passes.storing.along.variable
    return found[-1] if found and not along_memory(inner) and inner is not stage.last.indices[-1] else None


def _down_columns(stage: Stage, passes: Passes, columns: Loop, situation: Situation) -> Iterator[Candidate]:
    """As for a norm over the channels of planar images: neighbouring threads have neighbouring rows."""
    if not passes.reducing or any(len(each.loops) > 1 or each.channel for each in passes.all):
        return
    length, words = max(situation.sizes.count(each.along) for each in passes.all), registers_kept_per_element(stage)
    size_bytes, operations = stage.last.value.type.bytes, sum(len(each.nodes()) for each in passes.all)
    widest = _most_column_lanes(stage, situation)
    for lanes in dict.fromkeys([widest, max(1, widest // 2), max(1, widest // 4)]):
        most_threads = _COLUMN_BLOCK_THREADS * lanes * size_bytes // SECTOR_BYTES
        counts = (min(most_threads, power_of_two_above(length * lanes / elements)) for elements in (16, 32, 64))
        for threads in dict.fromkeys(min(count, _COLUMN_BLOCK_THREADS // 2) for count in counts):
            keep = -(-length // threads)
            if keep * (lanes * words + 2) > _MOST_COLUMN_WORDS or keep * lanes * operations > _MOST_OPERATIONS:
                continue
            loops = _column_loops(passes, columns, lanes, threads, keep, situation)
            yield Candidate(f"{threads} threads a column keep {keep}, of {lanes} side by side", loops)


def _most_column_lanes(stage: Stage, situation: Situation) -> int:
    size_bytes = stage.last.value.type.bytes
    widest = USUAL_VECTOR_BYTES // size_bytes if situation.variant in ("aligned", "static") else 1
    if situation.variant == "unaligned":
        widest = max(1, situation.narrow_boundaries.get(stage.array.name, 0) // size_bytes)
    # Each thread has a place in shared memory for the totals of each lane, and of an edge.
    state_bytes = sum(type.bytes for node in reductions_in(*stage.expressions()) for type in state_types(node))
    while widest > 1 and (widest + 1) * state_bytes * _COLUMN_BLOCK_THREADS > situation.target.shared_bytes:
        widest //= 2
    return widest


def _column_loops(
    passes: Passes, columns: Loop, lanes: int, threads: int, keep: int, situation: Situation
) -> list[ChosenLoops]:
    *reducing, storing = loops = [ChosenLoops(each.name) for each in passes.all]
    if columns is not passes.outer[-1]:
        storing.add("reorder", *(each.variable for each in passes.outer if each is not columns), columns.variable)
    if lanes > 1:
        storing.add("vectorize", columns.variable, lanes, tail="spread")
    else:
        storing.reason = why_scalar(situation.variant) or FEWER_LANES
    for choice, each in zip(reducing, passes.reducing, strict=True):
        choice.add("gpu_threads", each.along.variable, threads=threads, keep=keep, axis="y")
    storing.add("gpu_threads", passes.storing.along.variable, threads=threads, keep=keep)
    return loops


class _Rows:
    def __init__(self, stage: Stage, passes: Passes, situation: Situation) -> None:
        self.stage, self.passes, self.situation, self.target = stage, passes, situation, situation.target
        storing, count = passes.storing, situation.sizes.count
        self.lines = storing.loops[-2] if len(storing.loops) > 1 else None
        """The loop around the storing pass's last."""
        self.lengths = {each: count(storing.along if self._spans_lines(each) else each.along) for each in passes.all}
        self.length = max(self.lengths.values())
        # `ptxas` starts about half the loads of a norm's weights while the totals are being combined.
        weights = sum(call.type.bytes for call in storing.reads() if len(call.args) == 1) / WORD_BYTES
        self.words = (registers_kept_per_element(stage) + weights / 2) * storing.channels
        self.operations = sum(len(each.nodes()) * each.channels for each in passes.all)

    def _spans_lines(self, each: Pass) -> bool:
        """Whether its one loop runs over all the groups of a row, and so must be split as the storing pass is."""
        if not self.lines or len(each.loops) > 1 or self.lines.variable in each.free:
            return False
        return bool(constant_count(self.passes.storing.along)) and self.lines.variable not in dict(self.stage.pure)

    def _lane_counts(self) -> list[int]:
        """Enough to fill a vector of the narrowest array, or only of the widest."""
        if self.situation.variant == "strided":
            return [1]
        width, storing = vector_bytes(self.situation.variant, self.target), self.passes.storing
        refs = [call.ref for each in self.passes.all for call in each.reads() if len(call.args) > 1]
        refs += [a.target for a in self.stage.assignments if a.depth is None and self.lengths[storing] == self.length]
        sizes = {ref.func.types[ref.element].bytes for ref in refs if ref.func not in column_totals(self.stage)}
        counts = [width // gcd(width, size * storing.channels) for size in (min(sizes or [4]), max(sizes or [4]))]
        counts = [min(each, power_of_two_above(self.length + 1) // 2) for each in counts]
        if self.situation.variant == "unaligned":
            # A row is peeled to the boundaries of one output.
            can_peel = self.length >= _FEWEST_PEELED and not self.lines and len(storing.terms) == 1
            return [1, counts[-1]] if can_peel else [1]
        return counts

    def deals(self) -> Iterator[_Deal]:
        """A row that takes a whole block's registers might also do better with none of them."""
        total = self.situation.sizes.iterations((*self.passes.outer, *self.passes.storing.loops))
        counts = sorted(_ELEMENTS_KEPT) if total <= _FEW_ELEMENTS else _ELEMENTS_KEPT
        for lanes in dict.fromkeys(self._lane_counts()):
            if self.passes.ranks:
                yield from self._ranking(lanes)
                continue
            keeping = [deal for elements in counts if (deal := self._keeping(lanes, elements))]
            if keeping and self._peels(keeping[0]):
                # Peeled rows differ in length, so their threads cannot be fitted to it, and kept steps go empty.
                threads = power_of_two_above(self.length / lanes / _PEELED_STEPS)
                yield _Deal(lanes, max(threads, self.target.warp_threads), 0)
            yield from (each for deal in keeping[:3] for each in self._with_planes(deal))
            if keeping and lanes == 1 and keeping[0].keep < _MOST_SCALARS and not self.lines:
                # A short row's totals cost more than the half-used sectors of fewer threads.
                yield from filter(None, (self._keeping(lanes, counts[0], run) for run in _SHORT_RUNS_BYTES))
            if all(deal.threads * deal.across[0] >= self.target.max_threads // 2 for deal in keeping):
                yield from self._streaming(lanes)

    def _ranking(self, lanes: int) -> Iterator[_Deal]:
        """For a `topk`. Its threads spend much on merging their lists, so each takes many terms, and keeps none."""
        vectors = -(-self.length // lanes)
        element_bytes = max((call.type.bytes for each in self.passes.all for call in each.reads()), default=WORD_BYTES)
        fewest = power_of_two_above(min(vectors, SECTOR_BYTES / (lanes * element_bytes)))
        if self.target.warp_threads < self.length <= MOST_STRIDING_THREADS:
            yield _Deal(1, power_of_two_above(self.length), 0)  # One sort finds a long list.
        for terms in _TERMS_RANKED:
            threads = min(MOST_STRIDING_THREADS, max(fewest, power_of_two_above(self.length / terms)))
            yield _Deal(lanes, threads, 0, _IN_FLIGHT * (2 if lanes == 1 else 1))

    def _with_planes(self, deal: _Deal) -> list[_Deal]:
        loops, steps = self.passes.storing.loops, deal.keep * max(1, deal.across[1])
        if len(loops) < 3:
            return [deal]
        most = min(_MOST_PLANES, power_of_two_above(self.situation.sizes.count(loops[-3]) + 1) // 2)
        blocks = [self.target.max_threads // part for part in (1, 2, 4) if steps <= 2 * part or part == 4]
        return [replace(deal, planes=max(1, min(most, each // deal.threads // deal.across[0]))) for each in blocks]

    def _keeping(self, lanes: int, elements: int, run_bytes: int = 2 * SECTOR_BYTES) -> _Deal | None:
        """Each thread keeps about so many elements. At each step, a row's threads take at least `run_bytes` of it."""
        vectors, steps = -(-self.length // lanes), max(1, elements // lanes)
        # A thread that takes several planes in turn has an address for each step.
        steps = min(steps, _MOST_SCALARS if len(self.passes.storing.loops) < 3 else _IN_FLIGHT)
        element_bytes = max((call.type.bytes for each in self.passes.all for call in each.reads()), default=WORD_BYTES)
        fewest = min(vectors, run_bytes // (lanes * element_bytes))
        lines = self.situation.sizes.count(self.lines) if self.lines else 1
        threads = power_of_two_above(max(vectors / steps, fewest, min(vectors, self.target.warp_threads) * (lines > 1)))
        keep = -(-vectors // threads)
        line_threads = power_of_two_above(lines / max(1, steps // keep))
        across = (line_threads, -(-lines // line_threads)) if lines > 1 else (1, 0)
        kept, block = lanes * keep * max(1, across[1]), threads * across[0]
        fits = block <= self.target.max_threads and self._fits(kept, self.words, block)
        return _Deal(lanes, threads, keep, 1, across) if fits else None

    def _fits(self, elements: int, words: float, block_threads: int) -> bool:
        """Whether a thread has the registers and the code for so many elements at once, of so many words each."""
        registers = min(_MOST_KEPT_WORDS, _BLOCK_REGISTERS // block_threads - _SPARE_REGISTERS)
        return elements * words <= registers and elements * self.operations <= _MOST_OPERATIONS

    def _streaming(self, lanes: int) -> Iterator[_Deal]:
        vectors, lines = -(-self.length // lanes), self.situation.sizes.count(self.lines) if self.lines else 1
        words = (
            max(each.channels * sum(call.type.bytes for call in each.reads()) for each in self.passes.all) / WORD_BYTES
        )
        for block in (self.target.max_threads, self.target.max_threads // 2):
            unroll = _IN_FLIGHT * (2 if lanes == 1 else 1)
            while unroll > 2 and not self._fits(unroll * lanes, words, block):
                unroll //= 2
            threads = min(block, power_of_two_above(max(vectors / unroll, min(vectors, self.target.warp_threads))))
            across = (min(block // threads, power_of_two_above(lines)), 0)
            yield _Deal(lanes, threads, 0, unroll, across, zigzags=vectors * lines > FEWEST_ZIGZAG_STEPS * block)

    def loops(self, deal: _Deal) -> list[ChosenLoops]:
        found = [self._loops_of(each, deal) for each in self.passes.all]
        for node in self.passes.others:
            found.append(choice := ChosenLoops(node.reduction.name))
            trips = unrolled_trips(node) or _MOST_OPERATIONS
            if trips * deal.lanes * max(deal.keep, deal.unroll) * max(1, deal.across[1]) <= 8 * _MOST_SCALARS:
                for loop in reduction_loops(node):
                    choice.add("unroll", loop.variable)
        return found

    def _loops_of(self, each: Pass, deal: _Deal) -> ChosenLoops:
        choice, along, variant = ChosenLoops(each.name), each.along.variable, self.situation.variant
        order = {"order": "backwards"} if deal.zigzags and self.passes.round_of(each) % 2 else {}
        self._deal_lines(choice, each, deal, order)

        lanes, is_in_step = self._lanes_of(each, deal)
        if each.channel and (deal.lanes > 1 or variant != "strided"):
            choice.add("vectorize", each.channel.variable)
        if lanes > 1 and (each.reads() or each is self.passes.storing):
            choice.add("vectorize", along, lanes, tail=self._tail(each, lanes))
        else:
            choice.reason = why_scalar(variant)
        # Within a class of sizes, a shorter row takes fewer warps, and leaves none of its kept steps empty.
        fits = deal.keep > 1 and deal.threads > self.target.warp_threads and not self._peels(deal) and not self.lines
        steps = _if_given(steps=deal.keep * fits, keep=deal.keep * is_in_step, unroll=deal.unroll * (deal.unroll > 1))
        choice.add("gpu_threads", along, threads=deal.threads, **steps, **order)
        return choice

    def _deal_lines(self, choice: ChosenLoops, each: Pass, deal: _Deal, order: dict[str, str]) -> None:
        """Put the planes and the lines of a row on threads."""
        along = each.along.variable
        lines = each.loops[-2].variable.symbol.name if len(each.loops) > 1 else None
        if self._spans_lines(each):
            choice.add("split", along, lines := part_of(along, "group"), along, self.lengths[each])
        if len(each.loops) > 2:
            choice.add("gpu_threads", each.loops[-3].variable, threads=deal.planes, **order)
        if lines and (deal.across != (1, 0) or len(each.loops) > 2):
            choice.add("gpu_threads", lines, threads=deal.across[0], **_if_given(keep=deal.across[1]), **order)

    def _lanes_of(self, each: Pass, deal: _Deal) -> tuple[int, bool]:
        """The lanes of a pass, and whether it goes in step with the longest."""
        # A pass that packs several elements into one has as many fewer lanes. A far shorter one has none.
        ratio = self.length / self.lengths[each]
        is_in_step = ratio < 2 or each.along.stop.level > LAUNCH_LEVEL or deal.lanes % ratio == 0
        lanes = (deal.lanes // int(ratio) if deal.lanes % ratio == 0 else deal.lanes) if is_in_step else 1
        return lanes, is_in_step

    def _peels(self, deal: _Deal) -> bool:
        return self.situation.variant == "unaligned" and deal.lanes > 1

    def _tail(self, each: Pass, lanes: int) -> str:
        if self.situation.variant == "unaligned":
            return "peel"
        whole = constant_count(self.passes.storing.along if self._spans_lines(each) else each.along)
        return "guard" if whole and whole % lanes == 0 else "spread"


def _if_given(**options: int) -> dict[str, int]:
    return {name: value for name, value in options.items() if value}
