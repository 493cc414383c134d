"""Divide a long reduction into runs, so that a few results still give every multiprocessor some blocks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod

from vecc.analysis.stages.dependence import is_formula_loop
from vecc.cost.resources import LINE_BYTES
from vecc.ir.expr import Expr
from vecc.ir.stage import Stage
from vecc.schedule.auto.choice import USUAL_VECTOR_BYTES
from vecc.schedule.auto.features.bodies import Features
from vecc.schedule.auto.gpu.reductions.layout import (
    BLOCK_THREADS,
    FILLING_THREADS,
    ReductionLayout,
    Walk,
    is_long,
    layout_of,
    most_runs,
)
from vecc.schedule.auto.rules import Cutter
from vecc.schedule.auto.sizes import power_of_two_above, power_of_two_below
from vecc.schedule.directives.partials import MOST_FOLDED, Cut

_ROW_MULTIPLE = 128
"""Runs along a row start on a cache line, whatever the element."""


def _cuts(node: Expr, stage: Stage, features: Features, threads: int, most: int, by_channel: bool) -> tuple[Cut, ...]:
    """For so many threads in all, and at most `most` runs."""
    if not is_long(node):
        return ()
    layout = layout_of(node, stage, features)
    kept = part_of_group(layout) if by_channel else None
    terms = [each for each in layout.terms if each is not kept]
    if (by_channel and not kept) or not all(is_formula_loop(each.loop) for each in layout.terms):
        return ()
    columns = prod(each.extent for each in layout.walks[: layout.walks.index(terms[0])])
    # What one step of a block's threads takes of each result.
    lanes = max(1, USUAL_VECTOR_BYTES // layout.element_bytes)
    in_block = min(columns, LINE_BYTES // layout.element_bytes)
    step = power_of_two_above(BLOCK_THREADS * lanes / in_block)
    blocks = layout.result_count * (kept.extent if kept else 1) / in_block
    wanted = power_of_two_below(
        min(most, most_runs(layout), threads / BLOCK_THREADS / blocks, prod(each.extent for each in terms) / step / 2)
    )
    cuts = _spread(wanted, terms, step, node)
    if kept:
        cuts.append(Cut(node.reduction.variables.index(kept.loop.variable)))
    return tuple(sorted(cuts))


def part_of_group(layout: ReductionLayout) -> Walk | None:
    """In `x[p, g * 10 + k]`, a row holds a few terms of each of many results. Summed over `p` alone, it is columns."""
    first, *others = layout.walks
    if not first.is_term or len(layout.terms) < 2 or others[0].is_term:
        return None
    run_bytes = first.stride_bytes * first.extent
    return first if run_bytes <= 2 * LINE_BYTES and others[0].stride_bytes == run_bytes else None


def _spread(runs: int, terms: Sequence[Walk], step: int, node: Expr) -> list[Cut]:
    """The outermost loops in memory are cut first. No run gets much less than a step of all threads."""
    cuts = []
    for n, walk in reversed(list(enumerate(terms))):
        shortest = power_of_two_above(step / prod(each.extent for each in terms[:n]))
        if (own := min(runs, power_of_two_below(walk.extent / shortest))) > 1:
            multiple = max(shortest, _ROW_MULTIPLE) if walk.stride_bytes <= USUAL_VECTOR_BYTES else shortest
            cuts.append(Cut(node.reduction.variables.index(walk.loop.variable), own, multiple))
            runs //= own
    return cuts


_MANY = 1 << 12
CUTTERS: dict[str, Cutter] = {
    "two passes, with few runs": partial(_cuts, threads=2 * FILLING_THREADS, most=MOST_FOLDED, by_channel=False),
    "two passes": partial(_cuts, threads=FILLING_THREADS, most=_MANY, by_channel=False),
    "two passes, with many runs": partial(_cuts, threads=2 * FILLING_THREADS, most=_MANY, by_channel=False),
    "two passes, by columns": partial(_cuts, threads=2 * FILLING_THREADS, most=_MANY, by_channel=True),
}
