"""Make long windows cost less than their length, however they are spelled.

`spellings.py` turns chains and updates into windows. `searches.py` and `search_tiles.py` keep a search over windows
from storing them all, `factors.py` cuts long ones into shorter ones, and `storage.py` fits the functions that hold
them. What is left is shared among each thread's lanes, in `vecc.lower.windows`.
"""

from __future__ import annotations

from vecc.analysis.stages.windows import windows_in
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.windows.functions import Functions
from vecc.transform.windows.spellings import find_windows


def shorten_windows(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    program = find_windows(program, schedule)
    if not any(windows_in(*stage.expressions()) for stage in program.roots):
        return program
    from vecc.transform.windows import factors, search_tiles, searches, storage  # Most programs need none of them.

    program = searches.rewrite_searches(program, Functions(program, schedule))
    program, hosts = search_tiles.with_hosts_of_tiles(program, Functions(program, schedule))
    program = storage.narrow_sums(program, Functions(program, schedule))
    program = factors.factor_windows(program, Functions(program, schedule), hosts)
    program = search_tiles.tile_searches(program, Functions(program, schedule), hosts) if hosts else program
    return storage.narrow_storage(program, Functions(program, schedule))
