"""A reduction whose terms are neighbours in memory: a team of neighbouring threads takes each result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import prod

from msgspec.structs import replace

from vecc.analysis.stages.generators import generations
from vecc.analysis.stages.reads import constant_count
from vecc.cost.resources import SECTOR_BYTES, WARP_THREADS
from vecc.ir.expr import DATA_LEVEL
from vecc.ir.stage import Stage
from vecc.schedule.auto.choice import Candidate, ChosenLoops, vector_bytes, why_scalar
from vecc.schedule.auto.gpu.reductions.layout import FILLING_THREADS, IN_FLIGHT, ReductionLayout, WalkLayout, in_flight
from vecc.schedule.auto.rules import Situation
from vecc.schedule.auto.sizes import power_of_two_above, power_of_two_below

SHORTEST_PEELED = 16
"""Vectors. In a shorter row the edges would be much of the work."""
FEWEST_ZIGZAG_STEPS = 8
"""L1 holds a shorter row."""
_PLAIN_NODES = 6
_MOST_SHARING = 8
"""Results that one thread takes because they read the same elements."""


def along_rows(stage: Stage, layouts: Sequence[ReductionLayout], situation: Situation) -> Iterator[Candidate]:
    own, copies = _result_loops(stage, layouts[0])
    if written := [
        situation.written[name] for each in layouts if (name := each.node.reduction.name) in situation.written
    ]:
        if not any(dict(directive.options).get("axis") == "y" for directive in written[0]):
            yield Candidate("as written", [own])
        return
    rows = [_Row(each, situation) for each in layouts]
    for threads in _team_sizes(rows[0], layouts[0].result_count // copies, _most_threads(layouts, copies)):
        yield Candidate(
            f"{threads} threads along each row", [own, *(row.loops(threads, layouts, copies) for row in rows)]
        )


def _result_loops(stage: Stage, layout: ReductionLayout) -> tuple[ChosenLoops, int]:
    """With how many results each thread has."""
    choice, copies = ChosenLoops(stage.name), 1
    for walk in layout.results if not layout.node.reduction.is_second_pass else ():
        is_shared = walk.stride_bytes == float("inf") and layout.is_reused and constant_count(walk.loop)
        if walk is layout.result_channel or (is_shared and 1 < copies * walk.extent <= _MOST_SHARING):
            choice.add("vectorize" if walk is layout.result_channel else "unroll", walk.name)
            copies *= walk.extent
    return choice, copies


def _most_threads(layouts: Sequence[WalkLayout], copies: int) -> int:
    """The largest block leaves a thread 64 registers, in which only the plainest loop is sure not to spill."""
    is_plain = len(layouts) == len(layouts[0].terms) == copies == 1 and layouts[0].nodes <= _PLAIN_NODES
    return 1024 if is_plain else 512


def _team_sizes(row: _Row, results: int, most_threads: int) -> list[int]:
    """From as few as fill the machine, since they then spend the least time on combining their totals."""
    vectors = row.vectors * prod(each.extent for each in row.others)
    most = min(most_threads, power_of_two_above(vectors / (1 if results < 1024 else 2)))
    in_line = power_of_two_above(4 * SECTOR_BYTES / min(4 * SECTOR_BYTES, row.lanes * row.along.stride_bytes))
    fewest = min(in_line, power_of_two_above(vectors / IN_FLIGHT))
    usual = min(most, max(fewest, power_of_two_above(FILLING_THREADS / results), power_of_two_above(vectors / 32)))
    if row.layout.is_reused and results >= FILLING_THREADS and row.vectors < SHORTEST_PEELED:
        return []
    return list(dict.fromkeys(min(most, max(fewest, each)) for each in (usual, 2 * usual, usual // 4)))


class _Row:
    """The loops of one reduction, by the part that each plays."""

    def __init__(self, layout: ReductionLayout, situation: Situation) -> None:
        self.layout, self.variant = layout, situation.variant
        terms = layout.terms
        self.channel = layout.channel if layout.is_along_rows and len(terms) > 1 and layout.walks[1].is_term else None
        if layout.has_dependent_bounds:
            self.channel, terms = (
                None,
                [each for each in terms if each.loop.variable is layout.node.reduction.variables[-1]],
            )
        self.along, *self.others = (each for each in terms if each is not self.channel)
        self.lanes, self.peels = self._lanes(vector_bytes(situation.variant, situation.target))
        self.vectors = -(-self.along.extent // self.lanes)

    def _lanes(self, width_bytes: int) -> tuple[int, bool]:
        """With whether each row is peeled to its first aligned element.

        A thread that keeps the order has one run of terms, so its loads in flight are of neighbouring vectors.
        """
        lanes = self.layout.lanes(self.along, width_bytes)
        if self.layout.node.reduction.is_second_pass:
            return 1, False
        if self.variant == "strided" or self.along.loop.start.level >= DATA_LEVEL:
            return 1, False
        if self.layout.node.reduction.keeps_order:
            return min(lanes * IN_FLIGHT, power_of_two_below(self.along.extent)), False
        aligned = 1 if self.variant == "unaligned" else self.layout.aligned_lanes(self.along, lanes)
        peels = aligned < lanes and self.along.extent >= SHORTEST_PEELED * lanes and not self.layout.result_channel
        return (lanes, True) if peels else (aligned, False)

    def loops(self, threads: int, layouts: Sequence[ReductionLayout], copies: int) -> ChosenLoops:
        choice, along = ChosenLoops(self.layout.node.reduction.name), self.along
        order = [each for each in (*reversed(self.others), along, self.channel) if each]
        if self.others and [each.loop.variable for each in order] != [*self.layout.node.reduction.variables]:
            choice.add("reorder", *(each.name for each in order))
        if self.channel:
            choice.add("vectorize", self.channel.name)
        if self.lanes > 1:
            choice.add("vectorize", along.name, self.lanes, tail="peel" if self.peels else "spread")
        else:
            choice.reason = why_scalar(self.variant)
        copies *= self.lanes * (self.channel.extent if self.channel else 1)
        extents = {along.name: self.vectors} | {each.name: each.extent for each in self.others}
        share_out(choice, extents, threads, layouts, copies, self.peels)
        if self.vectors > FEWEST_ZIGZAG_STEPS * threads and not self.others and self._is_odd_pass(layouts):
            last = choice.directives.pop()
            choice.directives.append(replace(last, options=(*last.options, ("order", "backwards"))))
        return choice

    def _is_odd_pass(self, layouts: Sequence[ReductionLayout]) -> bool:
        """Such a one starts where the last ended, which L2 still has."""
        odd = generations([each.node for each in layouts])[1::2]
        return any(self.layout.node in each for each in odd) and not self.layout.node.reduction.keeps_order


def share_out(
    choice: ChosenLoops,
    extents: Mapping[str, int],
    threads: int,
    layouts: Sequence[WalkLayout],
    copies: int,
    peels: bool,
) -> None:
    """Deal the threads out to up to three loops, the nearest in memory first, and unroll the one that can best be."""
    teams: list[tuple[str, int, int]] = []
    for n, (name, extent) in enumerate(islice(extents.items(), 3), 1):
        wanted = max(extent / IN_FLIGHT, min(extent, WARP_THREADS)) if peels and not teams else extent
        count = threads if n == min(3, len(extents)) else min(threads, power_of_two_above(wanted))
        # Each peeled row has bounds of its own, so those cannot be interleaved.
        teams.append((name, count, 1 if peels and teams else in_flight(layouts, copies, -(-extent // count))))
        threads //= count
    unrolled = max(teams, key=lambda each: each[2])
    for team in reversed(teams):
        name, count, unroll = team
        if team is teams[0] or count > 1 or (team is unrolled and unroll > 1):
            share(choice, name, count, unroll if team is unrolled else 1)


def share(choice: ChosenLoops, loop: str, threads: int, unroll: int, **options: str) -> None:
    choice.add("gpu_threads", loop, threads=threads, **({"unroll": unroll} if unroll > 1 else {}), **options)
