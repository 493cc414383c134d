"""The tail `spread` in a CPU's own loop: vectors from the first element clear of the edges to the last.

Where computing an element twice is harmless, the last vector overlaps the one before. Only the elements that meet an
edge are then scalars, however short the row or tile.
"""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from msgspec.structs import replace

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.period import period
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import as_inequality, nonnegative, simplify
from vecc.ir.access import Path
from vecc.ir.build import add, ceildiv, clamp, conjuncts, floordiv, le, lt, maximum, minimum, mul, select, sub
from vecc.ir.expr import DATA_LEVEL, ONE, ZERO, Expr, Op, variables, walk
from vecc.ir.stmt import Allocate, Block, For, If, Let, Marked, Stmt, all_operands, substitute_in
from vecc.lower.context import Context
from vecc.lower.cpu.forks import with_shared_choice
from vecc.lower.cpu.margins import cover_margins
from vecc.lower.cpu.pieces import in_pieces
from vecc.lower.cpu.row_ends import ShortVectors, outer_writes, short_vectors
from vecc.lower.cpu.shifts import shifts_of_row, with_shifts_tested
from vecc.lower.cpu.usual_lanes import with_usual_case
from vecc.lower.edges.interior import Lanes, find_interior, solve_for, tightest
from vecc.lower.edges.partition import as_scalars
from vecc.lower.edges.seams import Seams
from vecc.lower.edges.spread import Vectors, edge_of
from vecc.lower.storage import position_in_row


class _Span(NamedTuple):
    """Where a row's vectors may start: at element `step * counter`, for a counter from `lowest` to `highest`."""

    interior: Marked
    """The vector at the counter, with what holds there."""
    known: Knowledge
    """Outside it."""
    lowest: Expr
    highest: Expr
    most: int
    """That the counter can be."""
    only_row_end: bool
    """No edge limits them."""


def cover_row(vectors: Vectors, known: Knowledge, context: Context) -> Block:
    """The loops of a row: one over its vectors, and one over the elements before and after them.

    The step between two places where a vector may start is its length if vectors cannot overlap. Otherwise it is as
    small as it can be with each `x % n` in the body still a constant, so that the last vector ends near the row's end.
    """
    if shifts := shifts_of_row(vectors, known, context):
        known = known.copy()
        known.ranges.update((each.variable, known.range(each.value)) for each in shifts)
        vectors = replace(vectors, body=substitute_in(vectors.body, {each.value: each.variable for each in shifts}))
    return *shifts, *_loops_of_row(vectors, known, context)


def _loops_of_row(vectors: Vectors, known: Knowledge, context: Context) -> Block:
    lanes, overlaps = vectors.lanes, _can_repeat(vectors.body)
    short = None if overlaps else short_vectors(vectors, known, context)
    step = gcd(lanes, period(all_operands(vectors.body), vectors.shift)) if overlaps or short else lanes
    span = _span(vectors, step, "main", known, context)

    first, last, trips, covered, trip = map(context.fresh, ("first", "last", "vectors", "covered", "vector"))
    stride, has_vectors = lanes // step, le(first, span.highest)
    more = (floordiv if short else ceildiv)(sub(last, first), stride)
    length = mul(lanes, trips) if short else select(has_vectors, add(mul(step, sub(last, first)), lanes), 0)
    position = Let(vectors.number, minimum(add(first, mul(stride, trip)), last))
    inside, may_cut = assuming(span.known, span.interior.facts), overlaps and step == 1
    pieces = in_pieces(vectors, span.interior, first, add(first, covered), inside, context) if may_cut else None
    # The clamps to constants change no value. They show the region analysis how far a tile's reads can reach.
    block: Block = (
        Let(first, maximum(span.lowest, 0)),
        Let(last, clamp(span.highest, 0, span.most)),
        Let(trips, select(has_vectors, add(more, 1), 0)),
        Let(covered, length),
        pieces or For(trip, ZERO, trips, ONE, (position, _vector(span, vectors.lane, context))),
    )
    most_scalars = lanes - 1
    if short and (end := _span(short.vectors, 1, "edge", known, context)).lowest is span.lowest:
        more_code, covered = _short_loop(short, end, first, covered, lanes, context)
        block, most_scalars = (*block, *more_code), short.vectors.lanes - 1 if end.only_row_end else most_scalars
    if may_cut:
        margins, first, covered = cover_margins(vectors, span.lowest, first, covered, known, context)
        block += margins
    edges = _scalars(vectors, mul(step, first), covered, known, context)
    return *block, replace(edges, most_trips=most_scalars) if span.only_row_end else edges


def _span(vectors: Vectors, step: int, path: Path, known: Knowledge, context: Context) -> _Span:
    lanes, counter, known = vectors.lanes, vectors.number, known.copy()
    most = max(known.range(vectors.extent)[1] - lanes, 0) // step
    known.ranges[counter] = (0, most)
    interior = substitute_in(vectors.body, {counter: ZERO, vectors.shift: mul(step, counter)})
    found = find_interior(interior, known, whole=_inside_stored_row(interior, known), any_offset=True)
    whole = known.poly(simplify(sub(vectors.extent, add(mul(step, counter), lanes)), known))
    inequalities = [whole, *found.tails, *found.edges, *found.masks, *found.clamps]
    limits = tightest([inequality for inequality in inequalities if _is_linear_in(counter, inequality)])
    lowest, highest = (simplify(end, known) for end in solve_for(counter, limits))
    facts = (le(0, counter), le(counter, most), *(nonnegative(limit, known) for limit in limits))
    return _Span(Marked(path, (), interior, facts), known, lowest, highest, most, limits == [whole])


def _vector(span: _Span, lane: Expr, context: Context) -> Marked:
    """With the tests that each vector makes for itself."""
    interior = span.interior
    body = _with_seams(interior.body, lane, assuming(span.known, interior.facts))
    if interior.path == "main" and (usual := with_usual_case(body, span.known, context)) is not body:
        return replace(interior, body=usual)
    return replace(interior, body=with_shared_choice(with_shifts_tested(body, lane, span.known), context))


def _short_loop(
    short: ShortVectors, span: _Span, first: Expr, covered: Expr, whole_lanes: int, context: Context
) -> tuple[Block, Expr]:
    """Short vectors from where the whole ones stop, and how many elements from `first` on are then covered."""
    lanes, counter = short.vectors.lanes, short.vectors.number
    last, reach, trip = map(context.fresh, ("last", "covered", "end"))
    start = add(add(first, covered), mul(lanes, trip))
    # With a tighter clamp the last lane would lose its mask, and with that its place in the vector.
    names = Let(counter, clamp(start, 0, last)), Let(short.repeated, clamp(sub(start, counter), 0, lanes))
    trips = ceildiv(sub(reach, covered), lanes)
    return (
        Let(last, clamp(span.highest, 0, span.most)),
        Let(reach, maximum(select(le(first, span.highest), add(sub(last, first), lanes), 0), covered)),
        For(
            trip,
            ZERO,
            trips,
            ONE,
            (*names, _vector(span, short.vectors.lane, context)),
            most_trips=-(-whole_lanes // lanes) if span.only_row_end else 2**64,
        ),
    ), reach


def _scalars(vectors: Vectors, first: Expr, covered: Expr, known: Knowledge, context: Context) -> For:
    """The elements outside the `covered` ones from `first` on."""
    number, element, extent = context.fresh("edge"), context.fresh("element"), vectors.extent
    edge = edge_of(vectors, element, ())
    start, stop = _guarded_range(edge, element, extent, known)
    before = maximum(sub(minimum(first, stop), start), 0)
    after = maximum(add(first, covered), start)
    outside = add(number, select(lt(number, before), start, sub(after, before)))
    count = sub(extent, covered) if (start, stop) == (ZERO, extent) else add(before, maximum(sub(stop, after), 0))
    return For(number, ZERO, count, ONE, (Let(element, clamp(outside, 0, max(known.range(extent)[1], 1) - 1)), edge))


def _inside_stored_row(interior: Block, known: Knowledge) -> Poly | None:
    """It is 0 or more where all lanes are inside the row that they store. A chunk or a tile is only a part of it."""
    for write in outer_writes(interior):
        if write.site.storage.space == "global" and (
            sides := position_in_row(write.site.storage, write.indices, known)
        ):
            return Lanes(interior, known).worst(le(0, sides[1]))
    return None


def _with_seams(interior: Block, lane: Expr, known: Knowledge) -> Block:
    """The one vector in which the reads change is scalars, which are far less code than lanes with a mask each."""
    split = Seams(interior, lane, known).split(realigns=False)
    if split is not interior and isinstance(test := split[0], If) and test.otherwise:
        return (replace(test, otherwise=as_scalars(test.otherwise)),)
    return split


def _guarded_range(edge: Stmt, element: Expr, extent: Expr, known: Knowledge) -> tuple[Expr, Expr]:
    """The elements that the guards around all of `edge` let in: of a tile, those that lie inside the image."""
    known, limits = known.copy(), []
    known.ranges[element] = (0, max(known.range(extent)[1], 0))
    bound = set[Expr]()
    body: Block = (edge,)
    while len(body) == 1 and isinstance(stmt := body[0], Marked | For | If | Allocate):
        if isinstance(stmt, For):
            bound.add(stmt.variable)
        elif isinstance(stmt, If):
            if stmt.otherwise:
                break
            parts = (each for each in conjuncts(stmt.condition) if each.level < DATA_LEVEL)
            found = (as_inequality(each, known) for each in parts if bound.isdisjoint(variables(each)))
            limits += [each for each in found if each and _is_linear_in(element, each) and known.fits(each)]
        body = stmt.body
    if not limits:
        return ZERO, extent
    inside = known.poly(extent).minus(Poly.atom(element)).shifted(-1)
    start, stop = solve_for(element, tightest([inside, *limits]), past_end=1)
    return simplify(start, known), simplify(stop, known)


def _can_repeat(body: Block) -> bool:
    """Whether running it twice is harmless: it accumulates nothing, and reads nothing that it writes."""
    read = {node.site.storage for node in walk(all_operands(body)) if node.op is Op.READ}
    return not any(write.combine or write.site.storage in read for write in outer_writes(body))


def _is_linear_in(counter: Expr, inequality: Poly) -> bool:
    return inequality.coefficient(counter) != 0 and counter not in variables(*inequality.without(counter).atoms())
