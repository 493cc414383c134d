"""Updates in forms whose points run side by side."""

from __future__ import annotations

from msgspec.structs import replace

from vecc.analysis.stages.dependence import has_ordered_loops
from vecc.ir.expr import DATA_LEVEL
from vecc.ir.stage import Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.updates.blocks import in_blocks
from vecc.transform.updates.joined import join_updates_to_definitions
from vecc.transform.updates.ragged import straightened


def flatten_updates(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    def with_better_loops(stage: Stage) -> Stage:
        if not stage.loops or schedule.names(stage.array):
            return stage
        if schedule.target.has_threads:
            return in_blocks(straightened(stage, schedule.sizes), schedule.sizes)
        # Data may pick a small part, as a box to draw, and one core would sweep the whole array at each ordered step.
        is_picked = any(max(loop.start.level, loop.stop.level) >= DATA_LEVEL for loop in stage.loops)
        return stage if is_picked and has_ordered_loops(stage) else straightened(stage, schedule.sizes)

    program = join_updates_to_definitions(program, schedule)
    stages = list(map(with_better_loops, program.roots))
    changed = {new.name.func for new, old in zip(stages, program.roots, strict=True) if new is not old}
    return replace(program.with_roots(stages), left_open=program.left_open | changed)
