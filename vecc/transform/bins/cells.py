"""Keep an array in shared memory through its definition and all its updates, where each cell of it has a few bins.

In a bilateral grid, or a histogram of gradients, each cell is updated again and again at bins that data picks. A *cell*
is one value of the variables that are pure in every update. One thread takes it, so the updates keep their order, and
the block then stores its finished cells once.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from msgspec.structs import replace

from vecc.analysis.stages.generators import reductions_in
from vecc.ir.copies import copy_stage, redirect
from vecc.ir.expr import Op
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import Ref, Stage
from vecc.ir.staged import Attachment, StagedProgram
from vecc.schedule.auto.gpu.cells import CELL_LOOP, MOST_CELL_BYTES, cell_axes
from vecc.schedule.schedule import Schedule
from vecc.transform.ordered.folding import Folding

_FEWEST_CELLS = 2048
"""A thread for each of fewer would leave most of a GPU idle."""


def keep_cells_in_blocks(folding: Folding, schedule: Schedule) -> list[Attachment]:
    attachments = []
    for array in dict.fromkeys(stage.array for stage in folding.stages if stage.loops):
        stages = [stage for stage in folding.stages if stage.array is array]
        if not _has_small_cells(stages, schedule) or not _can_run_together(stages, folding):
            continue
        host, attachment = _in_blocks(stages)
        options = {
            "in memory": StagedProgram(()).with_roots(stages),
            "in shared memory": StagedProgram(((host,),), (attachment,)),
        }
        if (chosen := schedule.search.cheapest(f"the updates of {array.name}", options, schedule.seconds)).attachments:
            folding.note_hosts(chosen)
            folding.stages = [
                host if stage is stages[-1] else stage for stage in folding.stages if stage not in stages[:-1]
            ]
            attachments.append(attachment)
    return attachments


def _has_small_cells(stages: Sequence[Stage], schedule: Schedule) -> bool:
    array, cells = stages[0].array, cell_axes(stages)
    bins = [size for axis, (_, size) in enumerate(array.region or ()) if axis not in cells]
    if not cells or not bins or any(size.op is not Op.CONST for size in bins):
        return False
    cell_bytes = prod(size.integer for size in bins) * array.point_bytes
    is_scattered = any(len(stage.pure) < len(array.region or ()) for stage in stages)
    count = prod(schedule.sizes.shape(array)[axis] for axis in cells)
    return is_scattered and 0 < cell_bytes <= MOST_CELL_BYTES and count >= _FEWEST_CELLS


def _can_run_together(stages: Sequence[Stage], folding: Folding) -> bool:
    """Nothing else may need the array before its last update, and each stage must read only its own cell."""
    array, last = stages[0].array, stages[-1].assignments[0].target.version
    if any(folding.is_read(array, version) for version in range(last)):
        return False
    between = folding.stages[folding.stages.index(stages[0]) : folding.stages.index(stages[-1])]
    inputs = {call.ref.func for stage in stages for call in stage.calls()} - {array}
    is_plain = all(folding.has_no_schedule(stage) and not reductions_in(*stage.expressions()) for stage in stages)
    return stages[0].name.update is None and is_plain and inputs.isdisjoint(stage.array for stage in between)


def _in_blocks(stages: Sequence[Stage]) -> tuple[Stage, Attachment]:
    target, rank = stages[-1].assignments[0].target, len(stages[0].pure)
    local = replace(target.func, name=f"{target.func.name}.cells", buffer=None)

    def moved(ref: Ref) -> Ref:
        return ref._replace(func=local) if ref.func is target.func else ref

    inside = []
    for stage in stages:
        assignments = tuple(replace(each, target=moved(each.target)) for each in stage.assignments)
        own = replace(stage, name=stage.name._replace(func=local.name), assignments=assignments)
        inside.append(redirect(own, lambda call: moved(call.ref)))
    host = replace(copy_stage(moved(target), target, rank), name=StageName(f"{target.func.name}.stored"))
    return host, Attachment(
        tuple(inside), host.name, CELL_LOOP, Directive(inside[0].name, "compute_at"), is_chosen=True
    )
