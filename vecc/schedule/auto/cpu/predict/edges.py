"""The elements of a row that no vector covers."""

from __future__ import annotations

from math import prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import running_reads
from vecc.analysis.stages.padding import arrays_with_edges
from vecc.analysis.stages.reads import row_axis
from vecc.ir.build import sub
from vecc.ir.expr import ZERO, Op
from vecc.ir.stage import Array, Split
from vecc.schedule.auto.cpu.predict.nesting import Nesting
from vecc.schedule.auto.features.footprints import box_of
from vecc.schedule.auto.features.placed import Placed


def scalar_columns(placed: Placed, nesting: Nesting) -> float:
    """How many times the body runs for a single column: at a clamped edge, or at the end of a row."""
    vector = nesting.vector[0]
    splits = [step for loops in (placed.nest.loops, placed.loops) for step in loops.transforms]
    split = next((each for each in splits if isinstance(each, Split) and each.inner is vector.leaf.axis), None)
    along = next((loop for loop in nesting.serial if split and loop.leaf.axis is split.outer), None)
    if along is None:
        return 0
    variable = placed.pieces([vector])[0].variable
    stretches = [loop for loop in nesting.serial if any(p.variable is variable for p in placed.pieces([loop]))]
    rows = nesting.trips / prod(loop.extent for loop in stretches)
    can_overlap = not vector.reduces and not running_reads(*placed.nest.stage.expressions())
    return rows * (_margin(placed) + (0 if can_overlap else _usual_rest(vector.extent)))


def _usual_rest(lanes: int) -> float:
    """Rows are often a whole number of vectors, and otherwise end in a few short ones."""
    return (lanes - 1) / 32


def _margin(placed: Placed) -> float:
    """The columns at both ends of a row whose reads reach past an edge."""
    clamped, widest = arrays_with_edges(placed.nest.stage), 0
    for access in (each for each in placed.body.accesses if each.array in clamped and each.shape):
        within = placed.pieces(loop for loop in placed.path if loop.reduces)
        widest = max(
            widest,
            box_of(access, within)[row_axis(access.array)] - 1 + _overhang(placed.nest.stage.array, access.array),
        )
    return widest


def _overhang(function: Array, image: Array) -> int:
    """How much wider a function is than the image, because a window reads it past the edge.

    Only if that is a constant. Otherwise padding the image would not pay, since its copy would have the widest margin.
    """
    widths = [each.region[row_axis(each)][1] for each in (function, image) if each.region]
    difference = simplify(sub(*widths), Knowledge()) if len(widths) == 2 else ZERO
    return max(difference.integer, 0) if difference.op is Op.CONST else 0
