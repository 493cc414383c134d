"""The elements of a row that no vector covers."""

from __future__ import annotations

from math import prod

from vecc.analysis.stages.dependence import running_reads
from vecc.analysis.stages.padding import arrays_with_edges
from vecc.analysis.stages.reads import row_axis
from vecc.ir.stage import Split
from vecc.schedule.auto.cpu.predict.nesting import Nesting
from vecc.schedule.auto.features.footprints import box_of
from vecc.schedule.auto.features.placed import Placed
from vecc.schedule.auto.sizes import TypicalSizes


def scalar_columns(placed: Placed, nesting: Nesting, sizes: TypicalSizes) -> float:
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
    return rows * (_margin(placed, sizes) + (0 if can_overlap else _usual_rest(vector.extent)))


def _usual_rest(lanes: int) -> float:
    """Rows are often a whole number of vectors."""
    return (lanes - 1) / 8


def _margin(placed: Placed, sizes: TypicalSizes) -> float:
    """The columns at both ends of a row whose reads reach past an edge."""
    clamped, widest = arrays_with_edges(placed.nest.stage), 0
    for access in (each for each in placed.body.accesses if each.array in clamped and each.shape):
        within = placed.pieces(loop for loop in placed.path if loop.reduces)
        axis, own = row_axis(access.array), placed.nest.stage.array
        # A function that a window reads past the image's edge is so much wider than the image.
        past = sum(sizes.shape(own)[row_axis(own) :][:1]) - access.shape[axis]
        widest = max(widest, box_of(access, within)[axis] - 1 + (past if 0 < past < access.shape[axis] / 2 else 0))
    return widest
