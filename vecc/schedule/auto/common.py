"""Questions about a stage's loops that the families of both a GPU and a CPU ask."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from msgspec import Struct

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.dependence import (
    as_accumulation,
    independent_variables,
    is_formula_loop,
    is_order_free,
    is_small_count,
    running_reads,
)
from vecc.analysis.stages.reads import calls_in, constant_count, free_variables, reads_along, reduction_loops, row_axis
from vecc.ir.expr import DATA_LEVEL, Expr, Op
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Stage, outermost_reductions
from vecc.schedule.auto.choice import WORD_BYTES

ROW_CHUNK = 1 << 15
"""The elements of one row that a block takes, so that a single long row still fills the machine."""
_FEW_RESULTS = 64
"""So few leave most of a GPU idle, unless the work on each is divided."""
_MOST_SERIAL = 256


def constant_extents(stage: Stage) -> dict[Expr, int]:
    """Of the variables that have one."""
    loops = stage.all_loops()
    return {loop.variable: count for loop in loops if (count := constant_count(loop)) is not None}


def parallel_loop_variables(stage: Stage, independent: Sequence[Expr], atomic: bool) -> list[Expr]:
    """Those of an update's own loops that can go on the grid."""
    known_at_launch = [loop.variable for loop in stage.loops if is_formula_loop(loop)]
    return [variable for variable in known_at_launch if atomic or variable in independent]


def _are_few(stage: Stage, variables: Sequence[Expr]) -> bool:
    """Whether these variables together have too few values to fill the machine."""
    extents = constant_extents(stage)
    return prod(extents.get(variable, _FEW_RESULTS + 1) for variable in variables) <= _FEW_RESULTS


def needs_atomics(stage: Stage) -> bool:
    """Whether the update's loops are its only parallelism, and any order gives the same result."""
    independent, extents = independent_variables(stage), constant_extents(stage)
    counts = [extents.get(loop.variable, _MOST_SERIAL + 1) for loop in stage.loops if is_formula_loop(loop)]
    only_pure = len(independent) == len(stage.pure)
    return prod(counts) > _MOST_SERIAL and only_pure and _are_few(stage, independent) and is_order_free(stage)


def may_crowd(stage: Stage) -> bool:
    """Whether data picks the single elements or pixels that it accumulates into, so that most could be the same few."""
    indices = stage.assignments[0].indices[row_axis(stage.array) :]
    return any(index.level >= DATA_LEVEL for index in indices) and bool(running_reads(*stage.expressions()))


def private_element_bytes(stage: Stage) -> int:
    """Of one point in a private copy that has a set number of them."""
    values = [each.value for each in (as_accumulation(stage) or (stage,))[0].assignments]
    is_bounded = all(map(is_formula_loop, stage.loops))
    are_counts = (is_bounded and v.op is Op.ADD and is_small_count(v.op, v.args[1], Knowledge()) for v in values)
    return sum(max(WORD_BYTES, 0 if is_count else v.type.bytes) for v, is_count in zip(values, are_counts, strict=True))


def private_bytes(stage: Stage) -> float:
    """The size of a block's private copy of the array; infinite if that is not a constant."""
    sizes = [size.integer if size.op is Op.CONST else float("inf") for _, size in stage.array.region or ()]
    return float(prod(sizes) * sum(max(type.bytes, WORD_BYTES) for type in stage.array.types))


class RowReduction(Struct, frozen=True):
    """The loops of a reduction along rows, by the part that each plays."""

    outer: list[Loop]
    along: Loop
    channel: Loop | None
    channels: int
    reads: list[Expr]
    """The reads that lanes along the row could share; none if another reduction runs at each point of the row."""

    @staticmethod
    def of(node: Expr) -> RowReduction:
        loops = reduction_loops(node)
        count = constant_count(loops[-1]) if len(loops) > 1 else None
        channels = count if count and count <= MAX_CHANNELS else None
        *outer, along = loops[: -1 if channels else None]
        is_innermost = not any(along.variable in free_variables(inner) for inner in outermost_reductions(node.args))
        reads = reads_along(calls_in(*node.args), along.variable) if is_innermost else []
        return RowReduction(outer, along, loops[-1] if channels else None, channels or 1, reads)
