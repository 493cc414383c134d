"""An update whose order does not matter, such as a histogram: atomics on each block's own copy, or on the array."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from math import prod

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.dependence import (
    is_formula_loop,
    is_order_free,
    running_reads,
)
from vecc.cost.resources import WARP_THREADS
from vecc.ir.expr import DATA_LEVEL, Expr, variables
from vecc.ir.names import unused_name
from vecc.ir.stage import Stage, outermost_reductions
from vecc.schedule.auto.choice import WORD_BYTES, Candidate, ChosenLoops, vector_bytes, why_scalar
from vecc.schedule.auto.common import may_crowd, needs_atomics, private_element_bytes
from vecc.schedule.auto.features.bodies import Features
from vecc.schedule.auto.features.footprints import Piece, box_of
from vecc.schedule.auto.gpu.reductions.along_rows import SHORTEST_PEELED, share_out
from vecc.schedule.auto.gpu.reductions.layout import FILLING_THREADS, IN_FLIGHT, Walk, WalkLayout, layout_of_update
from vecc.schedule.auto.rules import Situation
from vecc.schedule.auto.sizes import power_of_two_above, power_of_two_below

_PRIVATE_BYTES = 48 << 10
_SLOTS_BYTES = 16 << 10
_SHORTEST_TURN_BYTES = 1024
_FEWEST_SHARED_OUT = 64
"""Iterations. Fewer cost a thread less than atomics would."""


def wants_atomics(stage: Stage, features: Features) -> bool:
    """Whether any order will do, and threads that kept it would be too few or would not work side by side."""
    if not stage.loops or not is_formula_loop(stage.loops[0]) or not is_order_free(stage):
        return needs_atomics(stage)
    layout = layout_of_update(stage, features)
    is_scattered = any(index.level >= DATA_LEVEL for index in stage.assignments[0].indices)
    is_serial_slow = layout.result_count < FILLING_THREADS or layout.is_along_rows or is_scattered
    return needs_atomics(stage) or (is_serial_slow and layout.term_count > _FEWEST_SHARED_OUT)


def atomic_updates(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    is_asked = situation.asks_for_atomics(stage)
    if situation.program.inside(stage) or not stage.loops or not (is_asked or wants_atomics(stage, situation.features)):
        return
    layout = layout_of_update(stage, situation.features)
    parallel = {*dict(stage.pure), *(loop.variable for loop in takewhile(is_formula_loop, stage.loops))}
    if not (walks := [each for each in layout.walks if each.loop.variable in parallel]):
        return
    update = _Update(stage, layout, walks, situation)
    yield Candidate("atomics on the array", [update.on_array()])
    from vecc.schedule.auto.gpu.predict import gpu_for  # A kernel with one candidate needs none of it.

    sms, has_copies = gpu_for(situation.options).sms, False
    for blocks, threads in ((2, 512), (1, 512), (8, 256)) if running_reads(*stage.expressions()) else ():
        if choice := update.on_copies(blocks * sms, threads):
            has_copies = True
            yield Candidate(f"private copies, {blocks} on each multiprocessor", [choice])
    if not has_copies and may_crowd(stage):
        yield Candidate("slots for the elements that a block meets first", [update.on_slots(2 * sms, 512)])


class _Update:
    def __init__(self, stage: Stage, layout: WalkLayout, walks: Sequence[Walk], situation: Situation) -> None:
        self.stage, self.layout, self.situation = stage, layout, situation
        self.block = unused_name("block", [each.name for each in layout.walks])
        """The name of the loop whose iterations have a copy each."""
        self.channel = walks[0] if walks[0].is_channel and len(walks) > 1 else None
        self.along, *others = (each for each in walks if each is not self.channel)
        # A variable with elements of its own, such as a tile's number, would make a block's copy larger.
        self.others = sorted(others, key=lambda each: not each.is_term)
        variant = situation.variant
        lanes = 1 if variant == "strided" else layout.lanes(self.along, vector_bytes(variant, situation.target))
        aligned = 1 if variant == "unaligned" else layout.aligned_lanes(self.along, lanes)
        self.peels = aligned < lanes and self.along.extent >= SHORTEST_PEELED * lanes
        # Threads that update neighbouring elements share sectors, which lanes cannot.
        self.lanes = 1 if not self.along.is_term else lanes if self.peels else aligned

    def _start(self) -> ChosenLoops:
        choice, variant = ChosenLoops(self.stage.name), self.situation.variant
        choice.add("atomic")
        wanted = [each.name for each in (*reversed(self.others), self.along, self.channel) if each]
        written = [
            each.name for each in sorted(self.layout.walks, key=lambda each: each.position) if each.name in wanted
        ]
        if wanted != written:
            choice.add("reorder", *wanted)
        if self.lanes == 1:
            choice.reason = why_scalar(variant)
        return choice

    def _add_lanes(self, choice: ChosenLoops) -> None:
        if self.channel:
            choice.add("vectorize", self.channel.name)
        if self.lanes > 1:
            choice.add("vectorize", self.along.name, self.lanes, tail="peel" if self.peels else "spread")

    def on_array(self) -> ChosenLoops:
        self._add_lanes(choice := self._start())
        return choice

    def on_copies(self, blocks: int, threads: int) -> ChosenLoops | None:
        """None if a block would reach more than shared memory holds."""
        inside, outside = self._inside_and_outside(blocks)
        room, choice = _PRIVATE_BYTES // private_element_bytes(self.stage), self._start()
        if strip := self._strip(inside, room):
            outside.append(self._cut_strips(choice, inside, strip))
            inside[0] = replace(self.along, extent=strip)
        counts, parts = self._share_of_block(inside, outside, blocks, threads)
        if (elements := self._elements_reached(counts)) > room:
            return None
        self._on_blocks(choice, counts, outside, parts, threads)
        points = prod(each.extent for each in inside)
        # With a replica for each thread of a warp, no two of them meet in a bank.
        replicas = power_of_two_below(min(WARP_THREADS, room / elements, points / parts / elements / 2))
        options = {"replicas": replicas} if replicas >= WARP_THREADS // 2 else {}
        # Sizes may grow past the typical ones, but room that is seldom needed would keep other blocks off the SM.
        choice.add(
            "privatize",
            self.block,
            elements=min(room // options.get("replicas", 1), max(2 * elements, 1024)),
            **options,
        )
        return choice

    def on_slots(self, blocks: int, threads: int) -> ChosenLoops:
        (inside, outside), choice = self._inside_and_outside(blocks), self._start()
        counts, parts = self._share_of_block(inside, outside, blocks, threads)
        self._on_blocks(choice, counts, outside, parts, threads)
        slots = power_of_two_below(_SLOTS_BYTES // (WORD_BYTES + private_element_bytes(self.stage)))
        choice.add("privatize", self.block, slots=slots)
        return choice

    def _inside_and_outside(self, blocks: int) -> tuple[list[Walk], list[Walk]]:
        """The loops that a block runs, the innermost first, and those of which it has one value."""
        inside, outside = [self.along, *self.others], list[Walk]()
        while len(inside) > 1 and (not inside[-1].is_term or prod(w.extent for w in (*outside, inside[-1])) < blocks):
            outside.append(inside.pop())
        return inside, outside

    def _share_of_block(
        self, inside: Sequence[Walk], outside: Sequence[Walk], blocks: int, threads: int
    ) -> tuple[dict[Walk, int], int]:
        """How many iterations of each loop a block has, and among how many blocks the last loop is shared."""
        points = prod(each.extent for each in inside)
        parts = max(1, min(blocks // prod(each.extent for each in outside), points // (threads * self.lanes)))
        counts = {each: each.extent for each in inside} | {inside[-1]: power_of_two_above(inside[-1].extent / parts)}
        return counts, parts

    def _on_blocks(
        self, choice: ChosenLoops, counts: Mapping[Walk, int], outside: Sequence[Walk], parts: int, threads: int
    ) -> None:
        points = prod(each.extent for each in counts)
        threads = min(threads, max(WARP_THREADS, power_of_two_above(points / self.lanes / 2)))
        extents = self._cut(choice, counts, parts, threads)
        outer = [*(each.name for each in outside), self.block]
        for name in outer[1:-2]:
            choice.add("fuse", outer[0], name, outer[0])
        choice.add("gpu_blocks", *dict.fromkeys([outer[0], *outer[-2:]]))
        self._add_lanes(choice)
        copies = self.lanes * (self.channel.extent if self.channel else 1)
        # Each lane of a term with a generator has totals and loads in flight of its own, which fill the registers.
        copies *= IN_FLIGHT if outermost_reductions(self.stage.expressions()) else 1
        share_out(choice, extents, threads, [self.layout], copies, self.peels)

    def _strip(self, inside: Sequence[Walk], room: int) -> int | None:
        """How many columns a block takes, if each has bins of its own and those of a whole row do not fit."""
        if len(inside) == 1 or self.along.loop.variable not in variables(*self._plain_indices()):
            return None
        if self._elements_reached({each: each.extent for each in inside[:-1]}) <= room:
            return None
        each_column = self._elements_reached({self.along: 1, **{each: each.extent for each in inside[1:-1]}})
        return power_of_two_below(room / each_column) if each_column * self.lanes <= room else None

    def _cut_strips(self, choice: ChosenLoops, inside: Sequence[Walk], strip: int) -> Walk:
        """Gives the loop over the strips, which goes outside the block's own."""
        strips = replace(self.along, name=f"{self.along.name}_strip", extent=-(-self.along.extent // strip))
        choice.add("split", self.along.name, strips.name, self.along.name, strip)
        choice.add("reorder", strips.name, *(each.name for each in reversed(inside)))
        return strips

    def _cut(self, choice: ChosenLoops, counts: Mapping[Walk, int], parts: int, threads: int) -> dict[str, int]:
        """Share the last loop among so many blocks. Gives the loops that a block then has, with their extents.

        The blocks take turns, so that their number fits the machine at any size, unless the loop picks the bins.
        """
        *inner, last = counts
        extents = {each.name: -(-n // self.lanes) if each.name == self.along.name else n for each, n in counts.items()}
        if last.loop.variable in variables(*self._plain_indices()):
            choice.add("split", last.name, self.block, last.name, counts[last])
            return extents
        row_bytes = self.layout.element_bytes * prod(each.extent for each in inner)
        turn = power_of_two_above(_SHORTEST_TURN_BYTES / row_bytes) if inner else threads * self.lanes
        turns = last.name if turn == 1 else f"{last.name}_turn"
        if turn > 1:
            choice.add("split", last.name, turns, last.name, turn)
            extents[last.name] = turn if inner else threads
        choice.add("split", turns, turns, self.block, parts)
        choice.add("reorder", self.block, turns)
        return extents | {turns: -(-counts[last] // turn)}

    def _plain_indices(self) -> list[Expr]:
        """The part of each index that data does not move."""
        polys = map(Knowledge().poly, self.stage.assignments[0].indices)
        return [poly.partition(lambda atoms, _: atoms[0].level < DATA_LEVEL)[0].expr() for poly in polys]

    def _elements_reached(self, counts: Mapping[Walk, int]) -> int:
        """An index that data moves may be anywhere in its range."""
        store = next(each for each in self.situation.features.body(self.stage).accesses if each.is_write)
        walks = [*counts.items(), *([(self.channel, self.channel.extent)] if self.channel else [])]
        box = box_of(store, [Piece(walk.loop.variable, 1, count) for walk, count in walks])
        known, reached = Knowledge(), 1
        for index, size, extent in zip(self.stage.assignments[0].indices, box, store.shape, strict=True):
            if index.level >= DATA_LEVEL:
                low, high = known.poly_range(known.poly(index).partition(lambda m, _: m[0].level >= DATA_LEVEL)[0])
                size = min(extent, high - low + 1)
            reached *= size
        return reached
