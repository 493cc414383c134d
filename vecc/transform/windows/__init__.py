"""Make long windows cost less than their length, however they are spelled.

`spellings.py` turns chains and updates into windows. `searches.py` keeps a search over windows from storing them all,
`factors.py` cuts long ones into shorter ones, and `storage.py` fits the functions that hold them. What is left is
shared among each thread's lanes, in `vecc.lower.windows`.
"""

from __future__ import annotations

from vecc.analysis.stages.windows import windows_in
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.windows.functions import Functions
from vecc.transform.windows.spellings import find_windows


def shorten_windows(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    program = find_windows(program, schedule)
    if any(windows_in(*stage.expressions()) for stage in program.roots):
        from vecc.transform.windows.factors import factor_windows
        from vecc.transform.windows.searches import rewrite_searches
        from vecc.transform.windows.storage import narrow_storage

        for step in (rewrite_searches, factor_windows, narrow_storage):
            program = step(program, Functions(program, schedule))
    return program
