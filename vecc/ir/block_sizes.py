"""The sizes of blocks and grids that a schedule leaves open. Lowering gives them, and the search predicts by them.

Lowering passes formulas of the sizes. The search passes constants, which fold to a constant.
"""

from __future__ import annotations

from vecc.ir.build import all_of, ceildiv, clamp, floordiv, le, lt, maximum, minimum, mul, select
from vecc.ir.expr import Expr, const
from vecc.ir.stmt import Team

USUAL_THREADS, USUAL_ROW_THREADS, MOST_STRIDING_THREADS = 256, 128, 512
FEWEST_SIDE_BY_SIDE = 8
"""Enough threads to keep even a short row coalesced."""
MOST_STRIDING_BLOCKS = 2048
"""Enough to fill any GPU a few times over."""
MOST_THREADS_ON_Y = 256
"""In a block whose reductions run along y, since each thread then needs a place in shared memory."""


def threads_on_loop(extent: Expr, steps: int, team: Team, warp_threads: int, fewest: int = FEWEST_SIDE_BY_SIDE) -> Expr:
    """For a loop over a block's threads, in which each should take about `steps` iterations."""
    if team.fits_warps(steps, warp_threads):
        return mul(clamp(ceildiv(extent, warp_threads * steps), 1, team.threads // warp_threads), warp_threads)
    if team.threads:
        return const(team.threads)
    if steps == 1:
        return extent
    return maximum(minimum(ceildiv(extent, steps), MOST_STRIDING_THREADS), minimum(extent, fewest))


def threads_on_grid(extent: Expr, rows: Expr, inner_threads: Expr, narrowest: int) -> Expr:
    """For a loop over the grid. `rows` is the extent of the next one out if this is the innermost, and else 1.

    Two rows in a block share more of a stencil's reads than one long one. A block is only `narrowest` wide where that
    leaves far fewer threads past the end of each row, as with 256 vectors and a few edges.
    """
    narrowest = min(narrowest, USUAL_ROW_THREADS)
    in_usual, in_narrow = (mul(ceildiv(extent, width), width) for width in (USUAL_ROW_THREADS, narrowest))
    is_wasteful = all_of([lt(USUAL_ROW_THREADS, extent), lt(mul(in_narrow, 9), mul(in_usual, 8))])
    width = select(all_of([is_wasteful, le(USUAL_THREADS // narrowest, rows)]), narrowest, USUAL_ROW_THREADS)
    return minimum(extent, floordiv(select(lt(1, rows), width, USUAL_THREADS), inner_threads))


def striding_blocks(wanted: Expr, steps: int) -> Expr:
    """How many blocks do the work of `wanted`, if each should take about `steps` turns."""
    return clamp(floordiv(wanted, steps), 1, MOST_STRIDING_BLOCKS)
