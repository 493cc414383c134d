"""The loops of a search that `transform/windows/search_tiles.py` has put in shared memory.

A block is one warp, so its barriers cost next to nothing. Each thread sums four columns of the tile from top to bottom,
and then the threads share out the rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vecc.analysis.stages.windows import window_axes, windows_in
from vecc.ir.expr import Expr
from vecc.ir.stage import Stage
from vecc.schedule.auto.choice import STRIDED, Candidate, ChosenLoops, part_of
from vecc.schedule.auto.rules import Situation

LONGEST_SIDE = 33
_COLUMNS, _COLUMNS_IN_A_THREAD, _ROWS = 128, 4, (12, 6)
MOST_POINT_BYTES = 30
"""Of shared memory, for each point of a tile."""


def search_candidates(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    program = situation.program
    inside = program.inside(stage)
    if len(inside) != 1 or len(inside[0].stages) != 2 or not (columns := program.inside(inside[0].stages[1])):
        return
    start, update = inside[0].stages
    *planes, y, x = (variable for variable, _ in stage.pure)
    longest = max(side.length or 1 for node in windows_in(*update.expressions()) for side in window_axes(node))
    lanes = 8 if all(each.array.types[0].bytes <= 2 for each in columns) else 4
    width, threads = (_COLUMNS - longest + 1) // 8 * 8, situation.target.warp_threads
    for rows in _ROWS:
        host, own = ChosenLoops(stage.name), [ChosenLoops(each.name) for each in (start, update)]
        host.add("tile", y, x, part_of(y, "tile"), part_of(x, "tile"), y, x, rows, width)
        for plane in planes[1:]:
            host.add("fuse", planes[0], plane, planes[0])
        host.add("gpu_blocks", *planes[:1], part_of(y, "tile"), part_of(x, "tile"))
        own[1].add("reorder", *(loop.variable for loop in update.loops), *planes, y, x)
        host.reason = STRIDED if situation.variant == "strided" else None
        for loops in (host, *own):
            if loops is not host or situation.variant in ("aligned", "static"):
                loops.add("vectorize", x, lanes)
            _share_out(loops, y, x, threads)
        summed = [_down_columns(each.stages[0], [*planes, y, x], rows, threads) for each in columns]
        yield Candidate(f"a search in tiles of {rows} x {width}", [host, *own, *summed])


def _share_out(loops: ChosenLoops, y: Expr, x: Expr, threads: int) -> None:
    loops.add("fuse", y, x, x)
    loops.add("gpu_threads", x, threads=threads)


def _down_columns(stage: Stage, points: Sequence[Expr], rows: int, threads: int) -> ChosenLoops:
    """The values that are searched at once share what does not depend on them."""
    loops, (y, x) = ChosenLoops(stage.name), points[-2:]
    copies = [*(variable for variable, _ in stage.pure if variable not in points), part_of(y, "copy")]
    loops.add("split", y, y, part_of(y, "copy"), rows)
    loops.add("split", x, x, part_of(x, "lane"), _COLUMNS_IN_A_THREAD)
    loops.add("reorder", *(variable for variable, _ in stage.pure if variable in points), *copies, part_of(x, "lane"))
    for each in copies:
        loops.add("unroll", each)
    loops.add("vectorize", part_of(x, "lane"))
    _share_out(loops, y, x, threads)
    return loops
