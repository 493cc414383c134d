"""Updates in forms whose points run side by side."""

from __future__ import annotations

from msgspec.structs import replace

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
        stage = straightened(stage, schedule)
        return in_blocks(stage, schedule.sizes) if schedule.target.has_threads else stage

    program = join_updates_to_definitions(program, schedule)
    stages = list(map(with_better_loops, program.roots))
    changed = {new.name.func for new, old in zip(stages, program.roots, strict=True) if new is not old}
    return replace(program.with_roots(stages), left_open=program.left_open | changed)
