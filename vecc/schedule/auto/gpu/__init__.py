"""The automatic schedule of a GPU: the families of candidates, and the seconds that each would take."""

from __future__ import annotations

from vecc.ir.stage import Nest
from vecc.schedule.auto.gpu.atomics import atomic_updates, wants_atomics
from vecc.schedule.auto.gpu.cells import cells_in_blocks
from vecc.schedule.auto.gpu.folded_totals import with_folded_totals
from vecc.schedule.auto.gpu.ordered import scan_candidates
from vecc.schedule.auto.gpu.points import independent_points
from vecc.schedule.auto.gpu.reductions import reductions_at_each_point
from vecc.schedule.auto.gpu.reductions.cuts import CUTTERS
from vecc.schedule.auto.gpu.rows import row_candidates
from vecc.schedule.auto.gpu.rules import choose_for_reduction, choose_for_stage
from vecc.schedule.auto.gpu.searches import search_candidates
from vecc.schedule.auto.gpu.tiles import tiles_in_shared_memory
from vecc.schedule.auto.gpu.windows import window_candidates
from vecc.schedule.auto.rules import Family, Prices, Rules, Situation

FAMILIES: tuple[Family, ...] = (
    independent_points,
    window_candidates,
    search_candidates,
    reductions_at_each_point,
    with_folded_totals,
    row_candidates,
    tiles_in_shared_memory,
    atomic_updates,
    cells_in_blocks,
)


def _seconds(nest: Nest, situation: Situation) -> float:
    from vecc.schedule.auto.gpu.predict import predict_seconds  # A kernel with one candidate needs none of it.

    return predict_seconds(nest, situation)


RULES = Rules(
    Prices(stored_byte=16, index=1 / 4, tile=4),
    wants_atomics,
    choose_for_reduction,
    choose_for_stage,
    families=FAMILIES,
    seconds=_seconds,
    cutters=CUTTERS,
    for_scans=scan_candidates,
)
