"""A recurrence along rows. Each step waits for the one before, so several rows take their steps together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vecc.analysis.stages.chains import has_only_running_totals, is_stored_at_each_step
from vecc.analysis.stages.reads import constant_count
from vecc.ir.expr import Expr, variables
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Stage
from vecc.schedule.auto.choice import STRIDED, WORD_BYTES, Candidate, ChosenLoops
from vecc.schedule.auto.cpu.roles import USUAL_NODES, affordable, has_lanes, size_of
from vecc.schedule.auto.features.scans import ScanFeatures
from vecc.schedule.auto.rules import Situation

_SIDE_BY_SIDE = (4, 8)
_STEPS_IN_LANES = 8
_STEPS_OF_TOTALS = 16
"""Written out, these become one vector: see `lower/cpu/running_totals.py`."""


def rows_of_scans(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    scan, step = ScanFeatures(stage, situation.features), stage.loops[-1]
    in_lanes, in_bounds = has_lanes(stage, situation), variables(step.start, step.stop)
    channels = [each for each in _short_innermost(scan) if in_lanes and each.variable not in in_bounds]
    rows = [each for each in stage.loops[:-1] if each not in channels][-1:]

    def candidate(label: str, steps: int, directive: str = "", count: int = 1) -> Candidate:
        choice = ChosenLoops(stage.name, reason=None if in_lanes else STRIDED)
        choice.add("scan", step.variable, steps)
        for each in rows if directive else ():
            choice.add(directive, each.variable, count)
        for each in channels:
            choice.add("vectorize", each.variable)
        return Candidate(label, (choice,))

    yield candidate("one at a time", 1)
    if in_lanes and _has_totals_along_row(stage, scan, in_bounds):
        yield candidate("steps in lanes", _STEPS_OF_TOTALS)
    if not in_lanes or not rows or rows[0].variable in in_bounds:
        return
    size, most = size_of(stage.expressions()) * scan.inner_chains, scan.counts[rows[0].variable]
    for count in dict.fromkeys(affordable(each, size, most) for each in _SIDE_BY_SIDE):
        yield from [candidate(f"{count} side by side", 1, "unroll", count)] * (count > 1)
    # A block of rows and steps is transposed in registers.
    side = situation.target.vector_bytes // WORD_BYTES
    if not channels and side <= most and not any(is_stored_at_each_step(stage, each) for each in stage.assignments):
        yield candidate(
            f"{side} rows in lanes",
            affordable(_STEPS_IN_LANES, side * size, most_nodes=2 * USUAL_NODES),
            "vectorize",
            side,
        )


def _short_innermost(scan: ScanFeatures) -> list[Loop]:
    """The innermost loop inside the steps, if it is as short as channels are."""
    return [each for each in scan.inner[-1:] if (constant_count(each) or MAX_CHANNELS + 1) <= MAX_CHANNELS]


def _has_totals_along_row(stage: Stage, scan: ScanFeatures, in_bounds: Sequence[Expr]) -> bool:
    """Whether the steps only store running totals along a row, and are enough to fill lanes."""
    is_along_row = not scan.inner and not in_bounds & scan.counts.keys()
    return (
        is_along_row
        and scan.stores_each_step
        and scan.most_steps >= _STEPS_OF_TOTALS
        and has_only_running_totals(stage)
    )
