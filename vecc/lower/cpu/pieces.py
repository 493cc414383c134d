"""Cut a row at its seams, so that the loop over each piece decides nothing.

A test in each vector costs a copy more than its load and store do. The last vector of a piece overlaps the one before,
so only a piece that is shorter than a vector is scalars. All pieces share one copy of the code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import nonnegative, simplify
from vecc.ir.build import add, all_of, ceildiv, clamp, eq, floordiv, le, maximum, minimum, mod, mul, select, sub
from vecc.ir.expr import ONE, TRUE, ZERO, Expr, Op, const, variables, walk
from vecc.ir.stmt import Block, For, Let, Marked, all_operands
from vecc.lower.context import Context
from vecc.lower.cpu.row_ends import outer_writes
from vecc.lower.edges.seams import Seam, Seams
from vecc.lower.edges.spread import Vectors, edge_of

_MOST_COMPARISONS = 4


class _Cuts(NamedTuple):
    pieces: Expr
    start_of: Callable[[Expr], Expr]
    """A piece by its number. The first may start before the row, and the last end after it."""
    allow_vectors: Expr = TRUE


def in_pieces(
    vectors: Vectors, interior: Marked, first: Expr, stop: Expr, known: Knowledge, context: Context
) -> For | None:
    """The elements from `first` to `stop`. `interior` is the vector at element `vectors.number`, and may run twice.

    None unless it has seams, and they come from a few comparisons or from one remainder.
    """
    counter, lanes = vectors.number, vectors.lanes
    if _is_short(vectors, known, context):
        return None
    seams = Seams(interior.body, vectors.lane, known)
    found = seams.found()
    if not found or _reads_tile(interior.body) or not all(_moves_with(counter, seam) for seam in found):
        return None
    if (
        cuts := _at_comparisons(found, counter, first, stop) or _at_multiples(found, vectors, first, stop, known)
    ) is None:
        return None
    piece, start, end, trips, trip, number, element = map(
        context.fresh, ("piece", "start", "end", "vectors", "vector", "edge", "element")
    )

    def in_piece(seam: Seam) -> Expr:
        at_start = seam.first.without(counter).plus(Poly.atom(start).scaled(seam.step))
        if seam.is_comparison:
            return nonnegative(at_start, known)
        result = seam.node.with_args((at_start.expr(), simplify(seam.node.args[1], known)))
        return add(add(result, sub(counter, start)), vectors.lane) if seam.node.op is Op.MOD else result

    whole = Marked(interior.path, (), seams.replaced({seam.node: in_piece(seam) for seam in found}), interior.facts)
    length, most = sub(end, start), known.range(vectors.extent)[1]
    most_scalars = lanes - 1 if cuts.allow_vectors is TRUE else most
    position = Let(counter, maximum(minimum(add(start, mul(lanes, trip)), sub(end, lanes)), 0))
    scalars = Let(element, clamp(add(start, number), 0, most - 1)), edge_of(vectors, element, ())
    body: Block = (
        Let(start, clamp(clamp(cuts.start_of(piece), first, stop), 0, most)),
        Let(end, clamp(clamp(cuts.start_of(add(piece, 1)), first, stop), 0, most)),
        Let(trips, select(all_of([cuts.allow_vectors, le(lanes, length)]), ceildiv(length, lanes), 0)),
        For(trip, ZERO, trips, ONE, (position, whole)),
        For(number, ZERO, select(eq(trips, 0), length, 0), ONE, scalars, most_trips=most_scalars),
    )
    return For(piece, ZERO, cuts.pieces, ONE, body)


def _is_short(vectors: Vectors, known: Knowledge, context: Context) -> bool:
    """Whether a row's pieces would cost more to start than to run. Only short rows get less than a whole register."""
    stored_bytes = max((write.value.type.bytes for write in outer_writes(vectors.body)), default=0) * vectors.lanes
    return stored_bytes < context.target.vector_bytes or known.range(vectors.extent)[1] <= 2 * vectors.lanes


def _reads_tile(body: Block) -> bool:
    """The region analysis could not tell from the pieces how much of it they read."""
    return any(node.op is Op.READ and node.site.storage.space != "global" for node in walk(all_operands(body)))


def _moves_with(counter: Expr, seam: Seam) -> bool:
    rest = seam.first.without(counter)
    return seam.first.coefficient(counter) == seam.step and counter not in variables(*rest.atoms())


def _at_comparisons(seams: Sequence[Seam], counter: Expr, first: Expr, stop: Expr) -> _Cuts | None:
    if not all(seam.is_comparison for seam in seams):
        return None
    places = dict.fromkeys(_where_it_changes(seam, counter) for seam in seams)
    if len(places) > _MOST_COMPARISONS:
        return None
    rising: list[Expr] = []
    for place in places:
        for n, other in enumerate(rising):
            rising[n], place = minimum(other, place), maximum(other, place)
        rising.append(place)

    def start_of(piece: Expr) -> Expr:
        start = stop
        for n, place in enumerate([first, *rising]):
            start = select(eq(piece, n), place, start)
        return start

    return _Cuts(const(len(rising) + 1), start_of)


def _where_it_changes(comparison: Seam, counter: Expr) -> Expr:
    rest, step = comparison.first.without(counter), comparison.step
    return ceildiv(rest.scaled(-1).expr(), step) if step > 0 else floordiv(rest.shifted(-step).expr(), -step)


def _at_multiples(seams: Sequence[Seam], vectors: Vectors, first: Expr, stop: Expr, known: Knowledge) -> _Cuts | None:
    """With a divisor that leaves no room for a vector, all of the row is one piece of scalars."""
    if any(seam.is_comparison for seam in seams) or len({(seam.first, seam.node.args[1]) for seam in seams}) > 1:
        return None
    divisor, most = simplify(seams[0].node.args[1], known), known.range(vectors.extent)[1]
    if known.range(divisor)[1] + most >= 2**62:
        return None
    has_room, period = le(vectors.lanes, divisor), maximum(divisor, vectors.lanes)
    origin = sub(first, mod(add(seams[0].first.without(vectors.number).expr(), first), period))
    return _Cuts(
        select(has_room, ceildiv(sub(stop, origin), period), 1),
        lambda piece: select(has_room, add(origin, mul(piece, period)), select(eq(piece, 0), first, stop)),
        has_room,
    )
