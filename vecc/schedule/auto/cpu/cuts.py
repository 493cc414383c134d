"""Divide a long reduction into runs: so that the cores can share it, or so that it reads whole rows."""

from __future__ import annotations

from functools import partial

from vecc.analysis.stages.dependence import is_formula_loop
from vecc.ir.expr import Expr
from vecc.ir.stage import Stage
from vecc.schedule.auto.features.bodies import Features
from vecc.schedule.auto.gpu.reductions.cuts import part_of_group
from vecc.schedule.auto.gpu.reductions.layout import is_long, layout_of, most_runs
from vecc.schedule.auto.rules import Cutter
from vecc.schedule.auto.sizes import power_of_two_below
from vecc.schedule.directives.partials import Cut

_RUNS_FOR_CORES = 64
_LEAST_RUN_TERMS = 1 << 14
"""For all results together. A shorter run costs more to set up and to combine than it is worth."""
_FEWEST_TERMS = 16
"""Of each result in a run, or storing and combining them would be most of the work."""
_ROWS_SIDE_BY_SIDE = 32
"""About as many as a prefetcher follows."""
_MOST_RUNS = 1 << 12
_ROW_MULTIPLE = 128
"""Runs along a row are whole vectors."""


def _cuts(node: Expr, stage: Stage, features: Features, in_short_runs: bool, by_columns: bool) -> tuple[Cut, ...]:
    if not is_long(node):
        return ()
    layout = layout_of(node, stage, features)
    kept = part_of_group(layout) if by_columns else None
    if (by_columns and not kept) or not all(is_formula_loop(each.loop) for each in layout.terms):
        return ()
    outermost, is_down_columns = layout.terms[-1], bool(kept) or not layout.is_along_rows
    if in_short_runs:
        runs = (
            min(outermost.extent // _ROWS_SIDE_BY_SIDE, _MOST_RUNS) if is_down_columns and not layout.is_reused else 1
        )
    else:
        terms = layout.term_count * layout.result_count
        most = min(outermost.extent, layout.term_count // _FEWEST_TERMS)
        has_few_results = (is_down_columns and not layout.is_reused) or layout.result_count < _RUNS_FOR_CORES
        runs = min(_RUNS_FOR_CORES, terms // _LEAST_RUN_TERMS, most) if has_few_results else 1
    runs = int(min(runs, most_runs(layout)))
    position = node.reduction.variables.index
    multiple = _ROW_MULTIPLE if outermost.stride_bytes <= 4 * layout.element_bytes else 1
    cuts = [Cut(position(outermost.loop.variable), power_of_two_below(runs), multiple)] if runs > 1 else []
    return tuple(sorted([*cuts, *([Cut(position(kept.loop.variable))] if kept else [])]))


CUTTERS: dict[str, Cutter] = {
    "two passes": partial(_cuts, in_short_runs=False, by_columns=False),
    "two passes, a few rows at a time": partial(_cuts, in_short_runs=True, by_columns=False),
    "two passes, by columns": partial(_cuts, in_short_runs=False, by_columns=True),
}
