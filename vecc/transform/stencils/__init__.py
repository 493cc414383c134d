"""On a GPU, decide by cost which functions of a chain of stencils are inlined, tiled in shared memory, or stored.

The result is directives, which the later rewrites carry out as if the program had them. `graph.py` describes the
functions, `search.py` tries groups of them, and `groups.py`, `units.py` and `kernels.py` say what each would cost.
`problem.py` says which functions may be placed, and `plan.py` writes the directives.
"""

from __future__ import annotations

from vecc.analysis.stages.windows import windows_in
from vecc.ir.expr import LAUNCH_LEVEL, Expr
from vecc.ir.stage import Array
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.windows.functions import Functions
from vecc.transform.windows.storage import align_storage


def plan_stencils(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    if not schedule.may_tile or not _has_stencil(program):
        return program
    from vecc.transform.stencils.plan import with_plan  # Most programs need none of it.

    program = with_plan(program, schedule)
    has_windows = any(windows_in(*stage.expressions()) for stage in program.roots)
    return align_storage(program, Functions(program, schedule)) if has_windows else program


def _has_stencil(program: StagedProgram) -> bool:
    """Whether there is a function, and some stage reads an array at several points, other than a pixel's channels."""
    if all(stage.array.buffer for stage in program.roots):
        return False
    for stage in program.roots:
        if windows_in(*stage.expressions()):
            return True
        points: dict[tuple[Array, int], Expr] = {}
        for call in stage.calls():
            for axis, index in enumerate(call.args):
                is_channel = index.level <= LAUNCH_LEVEL and axis == len(call.args) - 1
                if not is_channel and points.setdefault((call.ref.func, axis), index) is not index:
                    return True
    return False
