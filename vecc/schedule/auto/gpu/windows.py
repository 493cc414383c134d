"""Candidates for a stage that has windows. A thread shares a window among its points, so it takes many along each side.

Eight rows of a window 31 tall load 38 rows between them, where one row alone loads 31. More would load fewer still, but
take more registers and leave fewer threads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd

from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import channels_of
from vecc.analysis.stages.windows import is_window, window_axes, windows_in
from vecc.ir.expr import Expr
from vecc.ir.stage import Stage
from vecc.schedule.auto.choice import COALESCED, STRIDED, Candidate, ChosenLoops, vector_bytes
from vecc.schedule.auto.rules import Situation

_MOST_POINTS = 128
"""Of a thread, with its channels. Each is written out, so this bounds the compile time."""
_MOST_LANES = 32
_MOST_POINTS_IN_A_SEARCH = 16
"""What does not depend on the search stays in registers all through it."""


def window_candidates(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    pure = [variable for variable, _ in stage.pure]
    slid = {side.along for node in windows_in(*stage.expressions()) for side in window_axes(node, stage)}
    if stage.loops or slid.isdisjoint(pure) or situation.program.inside(stage):
        return
    channels = channels_of(stage.array) if len(pure) > 1 else None
    *outer, x = pure[:-1] if channels else pure
    down = [variable for variable in outer if variable in slid][-2:]
    merges = bool(channels) and x not in slid and situation.variant == "aligned"
    channels = None if merges else channels
    for lanes, rows in _shapes(stage, situation, channels or 1, x in slid, len(down)):
        loops = ChosenLoops(stage.name)
        if merges:  # Lanes that are whole pixels would fill only part of each sector that a warp stores to.
            loops.add("fuse", x, pure[-1], x)
        for variable in down:
            loops.add("unroll", variable, rows)
        _add_lanes(loops, stage, situation, x, lanes, pure[-1:] if channels and lanes > 1 else (), bool(down))
        yield Candidate(f"windows shared by {' x '.join(map(str, [*[rows] * len(down), lanes]))} points", [loops])


def _shapes(stage: Stage, situation: Situation, channels: int, across: bool, axes_down: int) -> list[tuple[int, int]]:
    """Lanes along the row, and rows along each other side."""
    width = vector_bytes(situation.variant, situation.target)
    whole = width // gcd(width, channels * max(each.value.type.bytes for each in stage.assignments))
    lanes = (
        [whole, 2 * whole, 4 * whole, whole // 2] if across else [whole, whole // 2, whole // 4][: 2 + (channels > 1)]
    )
    if situation.variant != "aligned":
        lanes = [*lanes[: 1 if situation.variant == "strided" else 2], 1]
    rows = ((1,), (4, 8) if across else (4, 8, 16), (2, 4))[axes_down]
    searches = any(not is_window(node) and windows_in(node) for node in reductions_in(*stage.expressions()))
    most, lanes = (_MOST_POINTS_IN_A_SEARCH, [*lanes[:1], 4, 2]) if searches else (_MOST_POINTS, lanes)
    shapes = [(n, r) for n in lanes for r in rows if 0 < n <= _MOST_LANES and n * channels * r**axes_down <= most]
    return list(dict.fromkeys(shapes))


def _add_lanes(
    loops: ChosenLoops, stage: Stage, situation: Situation, x: Expr, lanes: int, channel: Sequence[Expr], has_rows: bool
) -> None:
    if situation.variant == "strided":
        loops.reason = STRIDED
    elif lanes == 1:
        loops.reason = COALESCED
    for variable in channel:
        loops.add("vectorize", variable)
    if lanes > 1:
        # Rows that are peeled each start at a column of their own, and could share nothing.
        peels = situation.variant == "unaligned" and stage.array.buffer and len(stage.assignments) == 1 and not has_rows
        loops.add("vectorize", x, lanes, tail="peel" if peels else "spread")
