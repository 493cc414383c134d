"""The automatic schedule of a GPU: the families of candidates, and the seconds that each would take."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from vecc.ir.on_demand import on_demand
from vecc.ir.stage import Nest, Stage
from vecc.schedule.auto.choice import Candidate
from vecc.schedule.auto.gpu.generators import choose_for_reduction
from vecc.schedule.auto.gpu.points import independent_points, is_for_atomics, one_vector_each
from vecc.schedule.auto.gpu.windows import window_candidates
from vecc.schedule.auto.rules import Cutter, Family, Prices, Rules, Situation


def _unless_plain(module: str, function: str) -> Family:
    """For a family that has nothing to offer a plain stage with no other inside it, so that it need not be imported."""
    family: Family = on_demand(f"schedule.auto.gpu.{module}", function)

    def if_needed(stage: Stage, situation: Situation) -> Iterable[Candidate]:
        return () if stage.is_plain and not situation.program.inside(stage) else family(stage, situation)

    return if_needed


FAMILIES: tuple[Family, ...] = (
    independent_points,
    window_candidates,
    _unless_plain("searches", "search_candidates"),
    _unless_plain("reductions", "reductions_at_each_point"),
    _unless_plain("folded_totals", "with_folded_totals"),
    _unless_plain("rows", "row_candidates"),
    _unless_plain("tiles", "tiles_in_shared_memory"),
    _unless_plain("atomics", "atomic_updates"),
    _unless_plain("cells", "cells_in_blocks"),
)


def _seconds(nest: Nest, situation: Situation) -> float:
    from vecc.schedule.auto.gpu.predict import predict_seconds  # A kernel with one candidate needs none of it.

    return predict_seconds(nest, situation)


def _cutters() -> Mapping[str, Cutter]:
    from vecc.schedule.auto.gpu.reductions.cuts import CUTTERS

    return CUTTERS


RULES = Rules(
    Prices(stored_byte=16, index=1 / 4, tile=4, table_uses=1 << 22),
    is_for_atomics,
    choose_for_reduction,
    one_vector_each,
    families=FAMILIES,
    seconds=_seconds,
    cutters=_cutters,
    for_scans=on_demand("schedule.auto.gpu.ordered", "scan_candidates"),
)
