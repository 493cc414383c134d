"""A histogram that is too large for shared memory, as one pass over the data for each range of bins that fits.

    for k in range(N):          becomes          for r in range(8):
        hist[a[k]] += 1                              for k in range(N):
                                                         if a[k] // 8192 == r:
                                                             hist[8192 * r + a[k] % 8192] += 1

The passes are blocks of one launch, so all but the first find the data in L2.
"""

from __future__ import annotations

from math import prod

from msgspec.structs import replace

from vecc.analysis.stages.dependence import as_accumulation, is_order_free
from vecc.ir.build import add, ceildiv, eq, floordiv, mod, mul, sub
from vecc.ir.expr import DATA_LEVEL, ZERO, Phase, var
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.stage import Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.auto.sizes import power_of_two_below
from vecc.schedule.directives.text import show_stage
from vecc.schedule.schedule import Schedule

_RANGE_BYTES = 32 << 10
_MOST_RANGES = 32


def in_ranges(stage: Stage, schedule: Schedule) -> Stage:
    found, region = as_accumulation(stage), stage.array.region
    scattered = [axis for axis, index in enumerate(stage.assignments[0].indices) if index.level >= DATA_LEVEL]
    if not (found and region and scattered and is_order_free(stage)):
        return stage
    (axis, *others), shape = scattered, schedule.sizes.shape(stage.array)
    slice_bytes = prod(shape[each] for each in others) * sum(max(4, type.bytes) for type in stage.array.types)
    length = power_of_two_below(_RANGE_BYTES // slice_bytes)
    if not 1 < -(-shape[axis] // length) <= _MOST_RANGES:
        return stage
    number, (start, size) = var("range", phase=Phase.SCHEDULING), region[axis]
    indices = list(stage.assignments[0].indices)
    offset = sub(indices[axis], start)
    indices[axis] = add(add(start, mul(length, number)), mod(offset, length))
    assignments = [
        replace(each, indices=(*indices,), value=each.value.with_args((old.with_args((*indices,)), new)))
        for each in found[0].assignments
        for old, new in [each.value.args]
    ]
    nest = (Loop(number, ZERO, ceildiv(size, length)), *stage.nest, Guard(eq(floordiv(offset, length), number)))
    ranged = Stage(stage.name._replace(func=f"{stage.name.func}.ranges"), stage.pure, nest, tuple(assignments))
    return schedule.search.cheapest(
        f"the bins of {show_stage(stage.name)}",
        {"all at once": stage, "a range at a time": ranged},
        lambda each: schedule.seconds(StagedProgram(((each,),))),
    )
