"""Candidates for a stage whose points are independent, so that each thread computes a few of them by itself.

`axes.py` finds the part that each variable plays in memory, and `work.py` turns one thread's share into directives.
`rows.py` proposes shares along rows, and `transposes.py` tiles for reads that run across them.
"""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from vecc.analysis.stages.dependence import independent_variables
from vecc.analysis.stages.reads import (
    calls_in,
    constant_count,
    free_variables,
    is_row_reduction,
    reads_along,
    reduction_loops,
    unrolled_trips,
)
from vecc.analysis.stages.rows import chunk_loops
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.stage import Stage, outermost_reductions
from vecc.schedule.auto.choice import Candidate, ChosenLoops
from vecc.schedule.auto.features.bodies import Features
from vecc.schedule.auto.gpu.points.axes import PointAxes
from vecc.schedule.auto.gpu.points.rows import along_rows
from vecc.schedule.auto.gpu.points.transposes import across_rows, with_a_sector_each
from vecc.schedule.auto.rules import Situation

_MOST_UNROLLED_TAPS, _TAPS_AT_ONCE = 16, 8


def independent_points(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    nodes = [node for node in walk(stage.expressions()) if node.op is Op.REDUCTION]
    if situation.program.inside(stage) or stage.name in situation.written or is_for_atomics(stage, situation.features):
        return
    if stage.draws_tickets or chunk_loops(stage):
        return
    if not all(_is_plain_loop(node, situation) for node in nodes) or _walks_along_rows(stage):
        return
    if (axes := PointAxes.of(stage, situation)) is None:
        return
    generators = (
        [] if stage.loops else [_generator_loops(node, axes.x) for node in outermost_reductions(stage.expressions())]
    )
    tiles = list(across_rows(axes))
    # Where a tile serves a transposed read, shares of rows only stand in for it on very short axes.
    shares = dict.fromkeys(
        [*along_rows(axes)[: 2 if tiles and not axes.has_loops else None], *with_a_sector_each(axes)]
    )
    for label, loops in (*tiles, *((work.label, work.loops(axes)) for work in shares)):
        yield Candidate(label, (loops, *generators))


def one_vector_each(stage: Stage, situation: Situation) -> ChosenLoops:
    """For a stage that no candidate names. Threads that have reduced a row together also store it together."""
    axes, shared = PointAxes.of(stage, situation), situation.shared_reductions
    if axes is None or not axes.is_along_rows or _walks_along_rows(stage):
        return ChosenLoops(stage.name)
    # A row stage's loops keep their order, and its columns their threads.
    is_bound = stage.by_rows and (not axes.is_in_memory_order or chunk_loops(stage))
    if is_bound or any(axes.x in free_variables(node) for node in shared):
        return ChosenLoops(stage.name)
    choice = replace(along_rows(axes)[0], copies=None, whole=()).loops(axes)
    if shared:
        choice.add("gpu_threads", axes.x, steps=4)
    return choice


def _is_plain_loop(node: Expr, situation: Situation) -> bool:
    """Whether each thread runs the generator alone. Windows have a family of their own."""
    if node.reduction.is_window:
        return False
    if written := situation.written.get(node.reduction.name):
        return not any(each.name.startswith("gpu_") for each in written)
    is_shared = node.reduction.block_loops or node.reduction.is_second_pass or is_row_reduction(node)
    return bool(unrolled_trips(node)) or not is_shared


def _walks_along_rows(stage: Stage) -> bool:
    """Whether it is a loop that must keep its order which runs along what the stage reads, and not its points."""
    ordered = [loop.variable for loop in stage.loops if loop.variable not in independent_variables(stage)]
    inputs = [call for call in stage.calls() if call.ref.func is not stage.array]
    points = [each for each in independent_variables(stage) if reads_along(inputs, each)]
    return bool(ordered and reads_along(inputs, ordered[-1]) and not points)


def _generator_loops(node: Expr, x: Expr) -> ChosenLoops:
    """Its innermost few terms are written out, so that lanes share the taps of a filter along `x`."""
    choice, taps, loops = ChosenLoops(node.reduction.name), 1, reduction_loops(node)
    for loop in reversed(loops):
        taps *= constant_count(loop) or _MOST_UNROLLED_TAPS + 1
        if taps > _MOST_UNROLLED_TAPS and not unrolled_trips(node):
            break
        choice.add("unroll", loop.variable)
    last = loops[-1].variable
    if not choice.directives and reads_along(reads_along(calls_in(node), last), x):
        choice.add("unroll", last, _TAPS_AT_ONCE)
    return choice


def is_for_atomics(stage: Stage, features: Features) -> bool:
    """Most programs have no update, and need not import that family."""
    if stage.is_plain:
        return False
    from vecc.schedule.auto.gpu.atomics import wants_atomics

    return wants_atomics(stage, features)
