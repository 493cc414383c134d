"""Choose the loops of a stage or a generator on a GPU: what runs in parallel, and which threads work together."""

from __future__ import annotations

from math import gcd

from vecc.analysis.stages.dependence import independent_variables
from vecc.analysis.stages.reads import (
    free_variables,
    is_row_reduction,
    reads_along,
    reduction_loops,
    runs_along,
    unrolled_trips,
)
from vecc.ir.expr import Expr
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.plan import Variant
from vecc.ir.stage import Stage
from vecc.schedule.auto.choice import COALESCED, STRIDED, ChosenLoops, vector_bytes
from vecc.schedule.auto.common import (
    RowReduction,
    constant_extents,
    parallel_loop_variables,
)
from vecc.schedule.auto.rules import Situation
from vecc.targets import Target


def choose_for_reduction(node: Expr, stage: Stage, variant: Variant, target: Target, may_split: bool) -> ChosenLoops:
    choice = ChosenLoops(node.reduction.name)
    if unrolled_trips(node):
        for loop in reduction_loops(node):
            choice.add("unroll", loop.variable)
    elif is_row_reduction(node):
        _share_rows(choice, node, variant, target)
    return choice


def _share_rows(choice: ChosenLoops, node: Expr, variant: Variant, target: Target) -> None:
    row = RowReduction.of(node)
    if variant == "strided":
        choice.reason = STRIDED
    elif row.reads:
        width, size = vector_bytes(variant, target), max(call.type.bytes for call in row.reads)
        if row.channel:
            choice.add("vectorize", row.channel.variable)
        tail = "peel" if variant == "unaligned" else "spread"
        choice.add("vectorize", row.along.variable, width // gcd(width, row.channels * size), tail=tail)
    choice.add("gpu_threads", row.along.variable, steps=8)


def choose_for_stage(stage: Stage, situation: Situation) -> ChosenLoops:
    choice, independent = ChosenLoops(stage.name), independent_variables(stage)
    looped = parallel_loop_variables(stage, independent, atomic=False)
    parallel = [*(variable for variable, _ in stage.pure), *looped]
    is_in_order = bool(stage.loops) and stage.loops[-1].variable not in independent
    _add_one_vector(stage, choice, parallel, is_in_order, situation)
    return choice


def _add_one_vector(
    stage: Stage, choice: ChosenLoops, parallel: list[Expr], is_in_order: bool, situation: Situation
) -> None:
    """Gives a thread one vector, if the innermost parallel variable that is not a channel runs along rows."""
    short = {variable: count for variable, count in constant_extents(stage).items() if 0 < count <= MAX_CHANNELS}
    outer, channel, variant = list(parallel), None, situation.variant
    if len(outer) > 1 and outer[-1] in short and outer[-1] is stage.assignments[0].indices[-1]:
        channel = outer.pop()
    if not outer or not _suits_lanes(x := outer.pop(), stage, is_in_order, situation):
        return
    reads, values = reads_along(stage.calls(), x), [each.value for each in stage.assignments]
    size = max(each.type.bytes for each in values)
    width, is_narrow = vector_bytes(variant, situation.target), any(each.type.bytes < 4 for each in (*reads, *values))
    if variant == "strided" or (variant == "unaligned" and not is_narrow):
        choice.reason = STRIDED if variant == "strided" else COALESCED
    else:
        if channel:
            choice.add("vectorize", channel)
        peels = variant == "unaligned" and stage.array.buffer is not None
        lanes = width // gcd(width, size * (short[channel] if channel else 1))
        choice.add("vectorize", x, lanes, tail="peel" if peels else "spread")
    if situation.shared_reductions:
        choice.add("gpu_threads", x, steps=4)


def _suits_lanes(x: Expr, stage: Stage, is_in_order: bool, situation: Situation) -> bool:
    """Not if the inputs run along an ordered loop instead, nor if each `x` has a reduction that threads share."""
    inputs = [call for call in stage.calls() if call.ref.func is not stage.array]
    if is_in_order and reads_along(inputs, stage.loops[-1].variable) and not reads_along(inputs, x):
        return False
    if any(x in free_variables(node) for node in situation.shared_reductions):
        return False
    return runs_along(stage.array, stage.assignments[0].indices, x)
