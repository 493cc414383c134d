"""The loops of generators on a CPU. A long one along a row has an accumulator in each lane."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import inf, prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import (
    channels_of,
    constant_count,
    free_variables,
    is_row_reduction,
    reduction_loops,
    reductions_around,
    unrolled_trips,
)
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.folds import Combiner
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.pipeline import StageName
from vecc.ir.plan import Variant
from vecc.ir.stage import MAX_LANES, Stage
from vecc.ir.types import U16
from vecc.ir.wording import plural
from vecc.schedule.auto.choice import STRIDED, WORD_BYTES, Candidate, ChosenLoops
from vecc.schedule.auto.common import RowReduction
from vecc.schedule.auto.cpu.roles import ParallelLoops, affordable, has_lanes
from vecc.schedule.auto.cpu.updates import takes_atomics
from vecc.schedule.auto.rules import Situation
from vecc.targets import Target

_ACCUMULATORS = 4
"""Registers for each reduction. An addition takes about as long as it takes to start this many."""
_STEPS_FOR_A_FOLD = 8
"""That each lane of a `reduce` or `topk` should take, to pay for merging it with the others."""
_ROWS_TOGETHER, _LONGEST_SHARED_ROW_BYTES = 4, 1024


def choose_for_reduction(node: Expr, variant: Variant, target: Target) -> ChosenLoops:
    """For a generator that no candidate names."""
    choice = ChosenLoops(node.reduction.name)
    if unrolled_trips(node):
        _unroll(choice, node)
    elif is_row_reduction(node):
        _in_lanes(choice, node, variant, target, _ACCUMULATORS)
    return choice


def generator_loops(
    stage: Stage, situation: Situation, copies: Mapping[Expr, int], x: Expr | None, registers: int = _ACCUMULATORS
) -> list[ChosenLoops]:
    """For each generator of a stage whose lanes and unrolling take so many values of some variables.

    A generator that differs from lane to lane of `x` has no lanes of its own.
    """
    nodes, found = reductions_in(*stage.expressions()), dict[StageName, ChosenLoops]()
    for node in nodes:
        if node.reduction.name in situation.written or node.reduction.is_window:
            continue
        choice, around = ChosenLoops(node.reduction.name), reductions_around(node, nodes)
        free = set[Expr]().union(*map(free_variables, (node, *around)))
        is_shared, repeats = _sharing(stage, free, copies, x)
        room = _room(around, repeats if stage.loops or not free.isdisjoint(copies) else 1)
        may_take_lanes = is_row_reduction(node) and x not in free and not any(map(_is_in_lanes, around))
        if (trips := unrolled_trips(node)) and not (may_take_lanes and _is_in_lanes(node) and x is None):
            if trips <= room and _is_only_loop(node, around, stage):
                _unroll(choice, node)
        elif may_take_lanes:
            own = max(registers // repeats, 1) if is_shared else registers
            _row_in_lanes(choice, node, situation, x, own, room)
        found.setdefault(choice.stage, choice)
    return list(found.values())


def _sharing(stage: Stage, free: set[Expr], copies: Mapping[Expr, int], x: Expr | None) -> tuple[bool, int]:
    """Whether a row's points share a generator with these free variables, and how often the stage repeats it."""
    # What a row's points share is outside their lanes, and interleaved rows divide the registers.
    is_shared = stage.by_rows and x is not None and x not in free
    return is_shared, prod(count for variable, count in copies.items() if not (is_shared and variable is x))


def _room(around: Sequence[Expr], repeats: int) -> int:
    """The lanes left for a generator that is repeated so often, and again by the unrolled ones around it."""
    return MAX_LANES // repeats // prod(unrolled_trips(each) or 1 for each in around)


def _is_only_loop(node: Expr, around: Sequence[Expr], stage: Stage) -> bool:
    return not (around or stage.loops or _has_loops_inside(node))


def _row_in_lanes(
    choice: ChosenLoops, node: Expr, situation: Situation, x: Expr | None, registers: int, room: int
) -> None:
    # A typical size stands for those down to half of it.
    along = RowReduction.of(node).along
    shortest = constant_count(along) or situation.sizes.count(along) // 2
    # Where each count of registers is a candidate, the predictor weighs a helper's waits against its merges.
    steps = 2 if x is None and isinstance(node.reduction.fold, Combiner) else _STEPS_FOR_A_FOLD
    _in_lanes(choice, node, situation.variant, situation.target, registers, room, shortest, steps)


def _has_loops_inside(node: Expr) -> bool:
    return not all(map(unrolled_trips, reductions_in(*node.args)))


def row_totals(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    """For a stage each of whose points reduces a row. The lanes are the generators', and the stage has no more."""
    loops, nodes = ParallelLoops.of(stage), reductions_in(*stage.expressions())
    at_each_point = any(is_row_reduction(node) and loops.x in free_variables(node) for node in nodes)
    if (
        not nodes
        or not (loops.x is None or at_each_point)
        or takes_atomics(stage, situation)
        or stage in situation.program.tiles
    ):
        return
    seen: list[object] = []
    for together in _channels(stage, loops) if has_lanes(stage, situation) else [{}]:
        own = ChosenLoops(stage.name)
        for each in together:
            own.add("vectorize", each)
        for registers in (_ACCUMULATORS, 2, 1):
            chosen = own, *generator_loops(stage, situation, together, None, registers)
            if (directives := [each.directives for each in chosen]) not in seen:
                seen.append(directives)
                yield Candidate(
                    f"totals in {plural(registers, 'register')}" + ", all channels" * bool(together), chosen
                )


def short_rows_together(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    """Merging the lanes of a `reduce` takes a few calls of its helper in turn, on ever fewer lanes. On a short row that
    is most of the time, so several rows share those calls."""
    nodes, loops = reductions_in(*stage.expressions()), ParallelLoops.of(stage)
    if not nodes or stage.nest or not stage.pure or loops.x is not None or stage in situation.program.tiles:
        return
    row, longest = stage.pure[-1][0], _LONGEST_SHARED_ROW_BYTES // WORD_BYTES
    if loops.channel or not has_lanes(stage, situation) or loops.extents.get(row, inf) < _ROWS_TOGETHER:
        return
    for node in nodes:
        if not (isinstance(node.reduction.fold, Combiner) and node.reduction.fold.commutes and _is_in_lanes(node)):
            return
        if node.reduction.name in situation.written or situation.sizes.iterations(reduction_loops(node)) > longest:
            return
    own = ChosenLoops(stage.name)
    own.add("unroll", row, _ROWS_TOGETHER)
    generators = generator_loops(stage, situation, {row: _ROWS_TOGETHER}, None, registers=1)
    yield Candidate(f"totals of {_ROWS_TOGETHER} rows", (own, *generators))


def _channels(stage: Stage, loops: ParallelLoops) -> Iterator[dict[Expr, int]]:
    """No variable, and then the last one if it picks a channel of the pixels that are read."""
    yield {}
    for variable, _ in stage.pure[-1:] if not stage.nest else ():
        is_channel = any(channels_of(call.ref.func) and call.args[-1] is variable for call in stage.calls())
        if is_channel and 1 < loops.extents.get(variable, 0) <= MAX_CHANNELS:
            yield {variable: loops.extents[variable]}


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
    steps_for_a_fold: int = _STEPS_FOR_A_FOLD,
) -> None:
    row = RowReduction.of(node)
    if variant == "strided":
        choice.reason = STRIDED
    elif row.reads and row.channels <= most_lanes:
        term = node.args[1]
        is_small = term.type.is_int and max(map(abs, Knowledge().range(term))) <= U16.max
        lane_bytes = WORD_BYTES if is_small else max(term.type.bytes, WORD_BYTES)
        lanes = registers * target.vector_bytes // lane_bytes // (2 if row.channel else 1)
        while node.reduction.fold and lanes * lane_bytes > target.vector_bytes and lanes * steps_for_a_fold > shortest:
            lanes //= 2
        if row.channel:
            choice.add("vectorize", row.channel.variable)
        size = len(walk(node.args[1:], lambda inner: inner.op is Op.REDUCTION)) * row.channels
        lanes = affordable(lanes, size, min(constant_count(row.along) or shortest, most_lanes // row.channels))
        choice.add("vectorize", row.along.variable, max(lanes, 1), tail="spread")
