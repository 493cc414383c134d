"""Forms of a histogram, or of any update into bins that data picks, which keep the bins close to the threads."""

from __future__ import annotations

from msgspec.structs import replace

from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.bins.cells import keep_cells_in_blocks
from vecc.transform.bins.counts import count_in_one_pass
from vecc.transform.bins.ranges import in_ranges
from vecc.transform.ordered.folding import Folding


def gather_bins(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    folding = Folding(program, schedule)
    for stage in program.roots:
        folding.replace(stage.name, count_in_one_pass(stage, folding, schedule))
    if not schedule.target.has_threads or not any(stage.loops for stage in folding.stages):
        return program.with_roots(folding.stages)
    attachments = keep_cells_in_blocks(folding, schedule)
    stages = [
        in_ranges(each, schedule) if each.loops and folding.has_no_schedule(each) else each for each in folding.stages
    ]
    return replace(program.with_roots(stages), attachments=(*program.attachments, *attachments))
