"""A stage that combines a row's partial results itself. Each thread takes several vectors, to share that work."""

from __future__ import annotations

from collections.abc import Iterator

from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import free_variables
from vecc.ir.stage import Stage
from vecc.schedule.auto.choice import Candidate, ChosenLoops, part_of
from vecc.schedule.auto.gpu.points.axes import PointAxes
from vecc.schedule.auto.gpu.points.rows import along_rows, fits
from vecc.schedule.auto.gpu.reductions.layout import BLOCK_THREADS, IN_FLIGHT
from vecc.schedule.auto.rules import Situation
from vecc.schedule.directives.partials import is_folded


def with_folded_totals(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    nodes = reductions_in(*stage.expressions())
    if not nodes or not all(map(is_folded, nodes)) or stage.nest or situation.program.inside(stage):
        return
    if not (axes := PointAxes.of(stage, situation)):
        return
    work = along_rows(axes)[0]
    points = work.lanes * IN_FLIGHT
    is_long_row = axes.x is stage.pure[-1][0] and axes.extents[axes.x] >= BLOCK_THREADS * points
    if (
        is_long_row
        and work.lanes > 1
        and fits(axes, {axes.x: points})
        and not any(axes.x in free_variables(n) for n in nodes)
    ):
        choice = ChosenLoops(stage.name)
        choice.add("split", axes.x, part_of(axes.x, "block", axes.stage), axes.x, BLOCK_THREADS * points)
        choice.add("vectorize", axes.x, work.lanes, tail=work.tail)
        choice.add("gpu_threads", axes.x, threads=BLOCK_THREADS, unroll=IN_FLIGHT)
        yield Candidate(f"{IN_FLIGHT} vectors for each total", [choice])
