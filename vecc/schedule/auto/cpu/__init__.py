"""The automatic schedule on a CPU: blocks for the cores, rows within them, and lanes."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.ir.stage import Leaf
from vecc.ir.stmt import WRITTEN_OUT
from vecc.schedule.auto.choice import ChosenLoops
from vecc.schedule.auto.cpu.cuts import CUTTERS
from vecc.schedule.auto.cpu.generators import choose_for_reduction, row_totals, short_rows_together
from vecc.schedule.auto.cpu.predict import predict_seconds
from vecc.schedule.auto.cpu.scans import rows_of_scans
from vecc.schedule.auto.cpu.updates import atomic_updates, side_by_side, wants_atomics
from vecc.schedule.auto.cpu.vectors import vectors_along_rows
from vecc.schedule.auto.rules import Prices, Rules

FAMILIES = (vectors_along_rows, row_totals, short_rows_together, side_by_side, atomic_updates)


def _is_tile(around: Sequence[Leaf], within: Sequence[Leaf]) -> bool:
    """Whether a function that a schedule computes between these loops is large enough for vectors of its own."""
    return not any(leaf.kind in WRITTEN_OUT for leaf in around) and any(leaf.kind not in WRITTEN_OUT for leaf in within)


# Storage is cheap here, since most functions are stored in tiles that stay in the cache.
RULES = Rules(
    Prices(stored_byte=1, index=1 / 32, tile=1, table_uses=1 << 13),
    lambda stage, _: wants_atomics(stage),
    choose_for_reduction,
    lambda stage, situation: ChosenLoops(stage.name),
    _is_tile,
    FAMILIES,
    predict_seconds,
    cutters=lambda: CUTTERS,
    for_scans=rows_of_scans,
)
