"""The loops of generators on a CPU. A long one along a row has an accumulator in each lane."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf, prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.reads import (
    constant_count,
    free_variables,
    is_row_reduction,
    reduction_loops,
    reductions_around,
    unrolled_trips,
)
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.pipeline import StageName
from vecc.ir.plan import Variant
from vecc.ir.stage import MAX_LANES, Stage, outermost_reductions
from vecc.ir.types import U16
from vecc.ir.wording import plural
from vecc.schedule.auto.choice import STRIDED, WORD_BYTES, Candidate, ChosenLoops
from vecc.schedule.auto.common import RowReduction
from vecc.schedule.auto.cpu.roles import ParallelLoops, affordable, has_lanes, is_atomic
from vecc.schedule.auto.rules import Situation
from vecc.targets import Target

_ACCUMULATORS = 4
"""Registers for each reduction. An addition takes about as long as it takes to start this many."""


def choose_for_reduction(node: Expr, stage: Stage, variant: Variant, target: Target, may_split: bool) -> ChosenLoops:
    """For a generator that no candidate names."""
    choice = ChosenLoops(node.reduction.name)
    if unrolled_trips(node):
        _unroll(choice, node)
    elif is_row_reduction(node):
        _in_lanes(choice, node, variant, target, _ACCUMULATORS)
    return choice


def generator_loops(
    stage: Stage, situation: Situation, copied: Sequence[Expr] = (), copies: int = 1, registers: int = _ACCUMULATORS
) -> list[ChosenLoops]:
    """For each generator of a stage whose lanes and unrolling make `copies` values of the variables `copied`."""
    nodes = [node for node in walk(stage.expressions()) if node.op is Op.REDUCTION]
    found: dict[StageName, ChosenLoops] = {}
    for node in (
        each for each in nodes if each.reduction.name not in situation.written and not each.reduction.is_window
    ):
        choice = ChosenLoops(node.reduction.name)
        around = reductions_around(node, nodes)
        is_copied = any(not set(copied).isdisjoint(free_variables(each)) for each in (node, *around))
        room = MAX_LANES // (copies if is_copied or stage.loops else 1)
        room //= prod(unrolled_trips(each) or 1 for each in around)
        if trips := unrolled_trips(node):
            if trips <= room and not around and not stage.loops:
                _unroll(choice, node)
        elif is_row_reduction(node) and not any(map(_is_in_lanes, around)):
            # A typical size stands for those down to half of it.
            along = RowReduction.of(node).along
            shortest = constant_count(along) or situation.sizes.count(along) // 2
            _in_lanes(choice, node, situation.variant, situation.target, registers, room, shortest)
        found.setdefault(choice.stage, choice)
    return list(found.values())


def row_totals(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    """For a stage with no row of its own, each of whose points reduces one."""
    loops = ParallelLoops.of(stage)
    if loops.x is not None or not outermost_reductions(stage.expressions()) or is_atomic(stage, situation):
        return
    seen, last = [], [*loops.outer, *([loops.channel] if loops.channel else [])][-1:]
    channels = [each for each in last if 1 < loops.extents.get(each, 0) <= MAX_CHANNELS and has_lanes(stage, situation)]
    for together in ([], channels) if channels and not stage.nest else ([],):
        own = ChosenLoops(stage.name)
        for each in together:
            own.add("vectorize", each)
        for registers in (_ACCUMULATORS, 2, 1):
            chosen = (
                own,
                *generator_loops(stage, situation, together, prod(loops.extents[v] for v in together), registers),
            )
            if (directives := [each.directives for each in chosen]) not in seen:
                seen.append(directives)
                yield Candidate(
                    f"totals in {plural(registers, 'register')}" + ", all channels" * bool(together), chosen
                )


def _is_in_lanes(node: Expr) -> bool:
    return is_row_reduction(node) and bool(RowReduction.of(node).reads)


def _unroll(choice: ChosenLoops, node: Expr) -> None:
    for loop in reduction_loops(node):
        choice.add("unroll", loop.variable)


def _in_lanes(
    choice: ChosenLoops,
    node: Expr,
    variant: Variant,
    target: Target,
    registers: int,
    most_lanes: int = MAX_LANES,
    shortest: float = inf,
) -> None:
    row = RowReduction.of(node)
    if variant == "strided":
        choice.reason = STRIDED
    elif row.reads and row.channels <= most_lanes:
        term = node.args[1]
        is_small = term.type.is_int and max(map(abs, Knowledge().range(term))) <= U16.max
        lane_bytes = WORD_BYTES if is_small else max(term.type.bytes, WORD_BYTES)
        lanes = registers * target.vector_bytes // lane_bytes // (2 if row.channel else 1)
        if row.channel:
            choice.add("vectorize", row.channel.variable)
        size = len(walk(node.args[1:], lambda inner: inner.op is Op.REDUCTION)) * row.channels
        lanes = affordable(lanes, size, min(constant_count(row.along) or shortest, most_lanes // row.channels))
        choice.add("vectorize", row.along.variable, max(lanes, 1), tail="spread")
