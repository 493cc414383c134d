"""Reductions whose results are a stage's points. The variable that runs along memory gets the lanes and the threads
that are neighbours, whether it is summed over (`along_rows.py`) or not (`down_columns.py`). `cuts.py` divides a long
reduction among blocks.
"""

from __future__ import annotations

from collections.abc import Iterator

from vecc.ir.folds import is_long_list
from vecc.ir.stage import Stage
from vecc.schedule.auto.choice import Candidate
from vecc.schedule.auto.gpu.reductions.along_rows import along_rows
from vecc.schedule.auto.gpu.reductions.down_columns import down_columns
from vecc.schedule.auto.gpu.reductions.layout import layouts_of
from vecc.schedule.auto.rules import Situation


def reductions_at_each_point(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    layouts = layouts_of(stage, situation.features)
    if layouts and not situation.program.inside(stage):
        has_channels_in_lanes = layouts[0].result_channel and situation.variant == "aligned"
        # Only threads that are neighbours can share a long `topk`, wherever its terms lie.
        needs_neighbours = has_channels_in_lanes or any(is_long_list(each.node.reduction.fold) for each in layouts)
        family = along_rows if layouts[0].is_along_rows or needs_neighbours else down_columns
        yield from family(stage, layouts, situation)
