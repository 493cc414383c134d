"""Updates that store each element at most once, in forms whose points all run side by side."""

from __future__ import annotations

from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.updates.joined import join_updates_to_definitions
from vecc.transform.updates.ragged import straighten_ragged_loops


def flatten_updates(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    return straighten_ragged_loops(join_updates_to_definitions(program, schedule), schedule)
