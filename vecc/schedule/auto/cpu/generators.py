"""The loops of generators on a CPU. A long one along a row has an accumulator in each lane."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf, prod

from vecc.analysis.stages.dependence import is_formula_loop
from vecc.analysis.stages.reads import (
    constant_count,
    free_variables,
    is_row_reduction,
    reduction_loops,
    reductions_around,
    unrolled_trips,
)
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.pipeline import StageName
from vecc.ir.plan import Variant
from vecc.ir.stage import MAX_LANES, Stage, outermost_reductions
from vecc.schedule.auto.choice import STRIDED, WORD_BYTES, Candidate, ChosenLoops
from vecc.schedule.auto.common import ROW_CHUNK, RowReduction, are_few, result_variables, split_off_blocks
from vecc.schedule.auto.cpu.roles import ParallelLoops, affordable, is_atomic
from vecc.schedule.auto.rules import Situation
from vecc.targets import Target

_ACCUMULATORS = 4
"""Registers for each reduction. An addition takes about as long as it takes to start this many."""
_COLUMN_CHUNK = 32
"""The rows that a block of a reduction down columns reads side by side, about as many as a prefetcher follows."""


def choose_for_reduction(node: Expr, stage: Stage, variant: Variant, target: Target, may_split: bool) -> ChosenLoops:
    """`may_split` allows a second pass."""
    choice = _on_blocks(node, stage) if may_split else ChosenLoops(node.reduction.name)
    if unrolled_trips(node):
        _unroll(choice, node)
    elif _runs_along_rows(node):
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
        choice = _on_blocks(node, stage) if node.reduction.block_loops else ChosenLoops(node.reduction.name)
        around = reductions_around(node, nodes)
        is_copied = any(not set(copied).isdisjoint(free_variables(each)) for each in (node, *around))
        room = MAX_LANES // (copies if is_copied or stage.loops else 1)
        room //= prod(unrolled_trips(each) or 1 for each in around)
        if trips := unrolled_trips(node):
            if trips <= room and not around and not stage.loops:
                _unroll(choice, node)
        elif _runs_along_rows(node) and not any(map(_is_in_lanes, around)):
            _in_lanes(choice, node, situation.variant, situation.target, registers, room)
        found.setdefault(choice.stage, choice)
    return list(found.values())


def row_totals(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    """For a stage with no row of its own, each of whose points reduces one."""
    loops = ParallelLoops.of(stage)
    if loops.x is not None or not outermost_reductions(stage.expressions()) or is_atomic(stage, situation):
        return
    seen = []
    for registers in (_ACCUMULATORS, 2, 1):
        chosen = generator_loops(stage, situation, registers=registers)
        if (directives := [each.directives for each in chosen]) not in seen:
            seen.append(directives)
            yield Candidate(
                f"totals in {registers} register{'s' * (registers > 1)}", (ChosenLoops(stage.name), *chosen)
            )


def _runs_along_rows(node: Expr) -> bool:
    return is_row_reduction(node) and not node.reduction.is_second_pass


def _is_in_lanes(node: Expr) -> bool:
    return _runs_along_rows(node) and bool(RowReduction.of(node).reads)


def _unroll(choice: ChosenLoops, node: Expr) -> None:
    for loop in reduction_loops(node):
        choice.add("unroll", loop.variable)


def _on_blocks(node: Expr, stage: Stage) -> ChosenLoops:
    """A long reduction to few results, or down columns, takes two passes so that the cores can share it."""
    choice, loops, free = ChosenLoops(node.reduction.name), reduction_loops(node), result_variables(node)
    total = prod(inf if (count := constant_count(loop)) is None else count for loop in loops)
    if (
        total <= ROW_CHUNK
        or node.reduction.is_second_pass
        or node.reduction.is_window
        or not all(map(is_formula_loop, loops))
    ):
        return choice
    if not is_row_reduction(node):
        if len(free) == 1:
            split_off_blocks(choice, loops[0].variable, _COLUMN_CHUNK)
    elif are_few(stage, free):
        RowReduction.of(node).divide_among_blocks(choice)
    return choice


def _in_lanes(
    choice: ChosenLoops, node: Expr, variant: Variant, target: Target, registers: int, most_lanes: int = MAX_LANES
) -> None:
    row = RowReduction.of(node)
    if variant == "strided":
        choice.reason = STRIDED
    elif row.reads and row.channels <= most_lanes:
        lanes = registers * target.vector_bytes // max(node.args[1].type.bytes, WORD_BYTES) // (2 if row.channel else 1)
        if row.channel:
            choice.add("vectorize", row.channel.variable)
        size = len(walk(node.args[1:], lambda inner: inner.op is Op.REDUCTION)) * row.channels
        lanes = affordable(lanes, size, min(constant_count(row.along) or inf, most_lanes // row.channels))
        choice.add("vectorize", row.along.variable, max(lanes, 1), tail="spread")
