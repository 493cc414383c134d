"""Vectors for the wide margins of a padded image.

Past an edge, a clamped index stands still, a mirrored one runs backwards, and a wrapped one starts again. Each holds
for as long as the image is wide, so one test for each margin takes the place of a division for each element.
"""

from __future__ import annotations

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.borders import Border, through_border
from vecc.ir.build import add, all_of, ceildiv, clamp, le, lt, mul, select, sub
from vecc.ir.expr import LAUNCH_LEVEL, ONE, ZERO, Expr, Op, substitute, variables, walk
from vecc.ir.stmt import Block, For, Let, Marked, all_operands, substitute_in
from vecc.lower.context import Context
from vecc.lower.cpu.row_ends import outer_writes, with_lanes
from vecc.lower.edges.spread import Vectors

_LEAST_LANES, _RUN_TIME_LANES = 8, 16


def cover_margins(
    vectors: Vectors, lowest: Expr, first: Expr, covered: Expr, known: Knowledge, context: Context
) -> tuple[Block, Expr, Expr]:
    """The loops, and what `first` and `covered` are after them. `lowest` is the width of the first margin.

    Vectors must be free to overlap and to start at any element.
    """
    width = lowest.integer if lowest.op is Op.CONST else _RUN_TIME_LANES
    lanes = min(1 << width.bit_length() >> 1, vectors.lanes)
    if lanes < _LEAST_LANES or known.range(vectors.extent)[1] < lanes:
        return (), first, covered
    if any(write.site.storage.space != "global" for write in outer_writes(vectors.body)):
        return (), first, covered
    body = substitute_in(vectors.body, {vectors.number: ZERO, vectors.shift: vectors.number})
    if (index := _only_moved_index(body, vectors, known)) is None:
        return (), first, covered
    short = replace(vectors, body=with_lanes(body, vectors.lane, lanes), lanes=lanes)
    stop, has_interior = add(first, covered), lt(0, covered)
    before, did_before = _margin(short, index, ZERO, first, True, has_interior, known, context)
    after, did_after = _margin(short, index, stop, vectors.extent, False, has_interior, known, context)
    start = select(did_before, 0, first)
    return (before, after), start, sub(select(did_after, vectors.extent, stop), start)


def _only_moved_index(body: Block, vectors: Vectors, known: Knowledge) -> Expr | None:
    """If just one index moves with the lanes, an element at a time, and through a border with two limits."""
    reads = [node for node in walk(all_operands(body)) if node.op is Op.READ]
    indices = {index for read in reads for index in read.args[1:] if vectors.lane in variables(index)}
    if len(indices) != 1 or any(read.site.storage.space != "global" for read in reads):
        return None
    position, border = through_border(index := indices.pop())
    if border is None or border.low is None or border.high is None:
        return None
    offset = known.poly(position).minus(known.poly(add(vectors.number, vectors.lane)))
    return index if offset.level <= LAUNCH_LEVEL and known.fits(offset.plus(known.poly(vectors.extent))) else None


def _margin(
    vectors: Vectors,
    index: Expr,
    start: Expr,
    stop: Expr,
    is_before: bool,
    wanted: Expr,
    known: Knowledge,
    context: Context,
) -> tuple[For, Expr]:
    """The loop over the elements from `start` to `stop`, and whether it runs."""
    counter, lanes, (position, border) = vectors.number, vectors.lanes, through_border(index)
    assert border
    least, greatest = (substitute(position, {counter: each, vectors.lane: ZERO}) for each in (start, sub(stop, 1)))
    moved, holds = _past_edge(border, position, least, greatest, is_before)
    runs = all_of([wanted, le(add(start, lanes), stop), holds])
    trip, most = context.fresh("margin"), known.range(vectors.extent)[1] - lanes
    at = clamp(clamp(add(start, mul(lanes, trip)), 0, sub(stop, lanes)), 0, most)
    facts = le(0, counter), simplify(le(add(counter, lanes), vectors.extent), known)
    body = Let(counter, at), Marked("edge", (), substitute_in(vectors.body, {index: moved}), facts)
    return For(trip, ZERO, select(runs, ceildiv(sub(stop, start), lanes), 0), ONE, body), runs


def _past_edge(border: Border, position: Expr, least: Expr, greatest: Expr, is_before: bool) -> tuple[Expr, Expr]:
    """The index on one side of the image, and when that is right for all positions from `least` to `greatest`."""
    low, high = border.low, border.high
    assert low and high
    edge, is_past = (low, lt(greatest, low)) if is_before else (high, lt(high, least))
    if border.kind == "clamp":
        return edge, all_of([is_past, le(low, high)])

    def moved(at: Expr) -> Expr:
        size = add(high, 1)
        return sub(mul(2, edge), at) if border.kind == "mirror" else add(at, size) if is_before else sub(at, size)

    furthest = moved(least if is_before else greatest)
    return moved(position), all_of([is_past, border.holds(furthest, furthest)])
