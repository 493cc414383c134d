"""The loops of a search that `transform/windows/search_tiles.py` has put in shared memory.

A block is small, so that its barriers cost little. Each thread sums four columns of the tile for four of the values
that are searched. Then the threads share out the rows.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from vecc.analysis.stages.windows import window_axes, windows_in
from vecc.ir.expr import Expr
from vecc.ir.stage import Stage
from vecc.ir.types import Type
from vecc.schedule.auto.choice import STRIDED, Candidate, ChosenLoops, part_of
from vecc.schedule.auto.rules import Situation
from vecc.schedule.auto.sizes import power_of_two_below

LONGEST_SIDE = 33
COLUMN_BYTES, MOST_POINT_BYTES = 16, 32
"""Of shared memory for each point of a tile: for the sums of its column, and with the best so far too."""
ROWS, MOST_LANES = (12, 6), 8
_COLUMNS, _COLUMNS_IN_A_THREAD = 128, 4
_VALUES_IN_A_THREAD = 4
_THREADS = 2 * _COLUMNS // _COLUMNS_IN_A_THREAD


def values_at_once(columns: Iterable[Type]) -> int:
    """A power of two, so that each step moves a read by whole words."""
    return power_of_two_below(COLUMN_BYTES // max(sum(type.bytes for type in columns), 2))


def search_candidates(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    program = situation.program
    inside = program.inside(stage)
    if len(inside) != 1 or len(inside[0].stages) != 2 or not (columns := program.inside(inside[0].stages[1])):
        return
    start, update = inside[0].stages
    *planes, y, x = points = [variable for variable, _ in stage.pure]
    longest = max(side.length or 1 for node in windows_in(*update.expressions()) for side in window_axes(node))
    types = [each.array.types[0] for each in columns]
    lanes = MOST_LANES if all(type.bytes <= 2 for type in types) else MOST_LANES // 2
    width = (_COLUMNS - longest + 1) // MOST_LANES * MOST_LANES
    for rows in ROWS:
        host = ChosenLoops(stage.name, reason=STRIDED if situation.variant == "strided" else None)
        host.add("tile", y, x, part_of(y, "tile", stage), part_of(x, "tile", stage), y, x, rows, width)
        for plane in planes[1:]:
            host.add("fuse", planes[0], plane, planes[0])
        host.add("gpu_blocks", *planes[:1], part_of(y, "tile", stage), part_of(x, "tile", stage))
        best = [ChosenLoops(each.name) for each in (start, update)]
        best[1].add("reorder", *(loop.variable for loop in update.loops), *points)
        for loops in (host, *best):
            if loops is not host or situation.variant in ("aligned", "static"):
                loops.add("vectorize", x, lanes)
            _share_out(loops, y, x)
        summed = [_down_columns(each.stages[0], points, rows, values_at_once(types)) for each in columns]
        yield Candidate(f"a search in tiles of {rows} x {width}", [host, *best, *summed])


def _share_out(loops: ChosenLoops, y: Expr, x: Expr) -> None:
    loops.add("fuse", y, x, x)
    loops.add("gpu_threads", x, threads=_THREADS)


def _down_columns(stage: Stage, points: Sequence[Expr], rows: int, at_once: int) -> ChosenLoops:
    """The values that one thread has share what does not depend on them."""
    loops, (y, x) = ChosenLoops(stage.name), points[-2:]
    searched = [variable for variable, _ in stage.pure if variable not in points][-1]
    others = [variable for variable, _ in stage.pure if variable not in (searched, y, x)]
    copies, lane = [part_of(searched, "copy", stage), part_of(y, "copy", stage)], part_of(x, "lane", stage)
    loops.add("split", searched, searched, copies[0], min(at_once, _VALUES_IN_A_THREAD))
    loops.add("split", y, y, copies[1], rows if at_once > _VALUES_IN_A_THREAD else rows // 2)
    loops.add("split", x, x, lane, _COLUMNS_IN_A_THREAD, tail="round_up")
    loops.add("reorder", *others, searched, y, x, *copies, lane)
    for each in copies:
        loops.add("unroll", each)
    loops.add("vectorize", lane)
    loops.add("fuse", searched, y, y)
    _share_out(loops, y, x)
    return loops
