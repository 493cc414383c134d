"""Give an update's independent loops bounds that are known at launch, so that they can go on the grid and on lanes.

for i in range(N):                 becomes          for i in range(N):
    for j in range(i + 1, N):                           for j in range(1, N):
        a[i, j] = 0                                         if i + 1 <= j:
                                                                a[i, j] = 0
"""

from __future__ import annotations

from functools import reduce
from itertools import product
from math import inf

from msgspec.structs import replace

from vecc.analysis.bounds.boxes import Box
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import independent_variables, is_formula_loop, running_reads
from vecc.analysis.stages.reads import runs_along
from vecc.analysis.stages.writers import Writers, is_small
from vecc.ir.arithmetic import Scalar
from vecc.ir.build import add, all_of, le, lt, maximum, minimum, mul, refold, sub
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, ZERO, Expr, Op, rewrite
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.stage import Level, Stage, iteration_count, map_level, outermost_reductions, span_of
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.schedule.schedule import Schedule

_MOST_WASTE_ON_A_CPU, _MOST_WASTE_ON_A_GPU = 4, 4096
"""How many turns a straight loop may take for each one that does anything. A GPU's thread would take those in turn."""
_SAMPLES = 8


def straightened(stage: Stage, schedule: Schedule) -> Stage:
    most_waste = _MOST_WASTE_ON_A_GPU if schedule.target.has_threads else _MOST_WASTE_ON_A_CPU
    for variable in [loop.variable for loop in stage.loops]:
        loop = next(each for each in stage.loops if each.variable is variable)
        bounds = (loop.start, loop.stop)
        is_ragged = not is_formula_loop(loop) and not running_reads(*bounds) and not outermost_reductions(bounds)
        if is_ragged and variable in independent_variables(stage) and variable in Writers(stage).axes_of:
            straight = _with_straight_loop(stage, loop, schedule.sizes)
            if straight is not stage and _waste(stage, loop, straight, schedule) <= most_waste:
                stage = straight
    return stage


def _waste(stage: Stage, loop: Loop, straight: Stage, schedule: Schedule) -> float:
    """Where data sets the bounds, the ordered steps around it are taken to share one sweep between them."""
    sizes, around = schedule.sizes, stage.all_loops()[: stage.all_loops().index(loop)]
    if iteration_count(loop).level >= DATA_LEVEL:
        if not schedule.target.has_threads and runs_along(stage.array, stage.last.indices, loop.variable):
            return inf  # Its own loop has vectors too, and data may leave it next to nothing.
        return sizes.iterations(each for each in around if each.variable not in independent_variables(stage))
    turns = 0
    for sample in range(_SAMPLES):
        at: dict[Expr, Scalar] = {}
        for each in (each for each in around if iteration_count(each).level < DATA_LEVEL):
            steps = sizes.count(each, at) * (2 * sample + 1) // (2 * _SAMPLES)
            at[each.variable] = sizes.value(each.start, at) + each.step * steps
        turns += sizes.count(loop, at)
    return _SAMPLES * sizes.count(next(each for each in straight.loops if each.variable is loop.variable)) / turns


def _with_straight_loop(stage: Stage, loop: Loop, sizes: TypicalSizes) -> Stage:
    """Its variable stays an index that may sweep most of its axis, so that vectors are aligned. Others count turns."""
    position, variable = stage.nest.index(loop), loop.variable
    outer, inner = stage.nest[:position], stage.nest[position + 1 :]
    box = Box(Knowledge(), [*stage.pure_loops(stage.array.region or ()), *outer])
    (low, high), count = span_of(loop), iteration_count(loop)
    if not stage.array.region or not is_small((low, high), box.known):
        return stage
    least, greatest = box.interval(low).low.expr(), box.interval(high).high.expr()
    # A band's width shows only once its clamps are left out.
    bounds = product(_operands(high, Op.MIN), _operands(low, Op.MAX)) if abs(loop.step) == 1 else ()
    counts = [count, *(sub(*pair) for pair in bounds if is_small(pair, box.known))]
    most = reduce(minimum, (box.interval(each).high.expr() for each in counts))
    if max(least.level, greatest.level, most.level) > LAUNCH_LEVEL:
        return stage

    indices = stage.assignments[0].indices
    start, size = stage.array.region[Writers(stage).own_axis(variable)]
    if abs(loop.step) == 1 and variable in indices and 2 * sizes.value(most) > sizes.value(size):
        start, size = stage.array.region[indices.index(variable)]
        straight = Loop(variable, maximum(least, start), minimum(greatest, add(start, size)))
        return replace(stage, nest=(*outer, *_guarded(straight, [le(low, variable), lt(variable, high)]), *inner))
    done = {variable: add(loop.start, mul(loop.step, variable))}
    moved = replace(stage, nest=inner).map(lambda expr: rewrite(expr, refold, done))
    # Turns that store have an element each, so the axis bounds their number. A guard or a loop may keep some from it.
    always_stores = all(isinstance(level, Loop) and is_formula_loop(level) for level in inner)
    if not always_stores and sizes.value(most) > sizes.value(size):
        return stage
    straight = Loop(variable, ZERO, minimum(most, size) if always_stores else most)
    return replace(moved, nest=(*outer, *_guarded(straight, [lt(variable, count)]), *moved.nest))


def _operands(bound: Expr, op: Op) -> list[Expr]:
    return list(bound.args) if bound.op is op else [bound]


def _guarded(loop: Loop, tests: list[Expr]) -> tuple[Level, ...]:
    return map_level(loop, lambda bound: simplify(bound, Knowledge())), Guard(all_of(tests))
