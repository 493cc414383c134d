"""The tails `spread` and `peel`: whole vectors cover the interior, and each other element has an iteration of its own.

A row of 11 with 4 lanes takes five iterations: two vectors, and three single elements. So no lane ever loops over a
tail while the rest of its warp waits. With `peel`, the vectors start at the row's first aligned address, and the
elements before it are edges too.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd

from msgspec import Struct

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import nonnegative, simplify
from vecc.ir.access import Blocker, Multiple, Unless
from vecc.ir.build import add, all_of, cast, eq, floordiv, le, lt, maximum, mod, mul, select, sub
from vecc.ir.expr import LAUNCH_LEVEL, ONE, ZERO, Expr, Op, substitute, walk
from vecc.ir.printer import show
from vecc.ir.stmt import Block, For, Marked, Write, all_operands, map_blocks, statements, substitute_in
from vecc.ir.types import I64
from vecc.lower.context import Context
from vecc.lower.edges.interior import find_interior, solve_for, tightest
from vecc.lower.edges.partition import as_scalars, divisibility_fact
from vecc.lower.edges.seams import Seams, with_wide_edges_as_seams
from vecc.lower.memory.realign import REALIGN_BYTES
from vecc.lower.storage import address_of
from vecc.lower.windows.marks import has_windows

_NEAR = 64
"""A term whose values lie within this of each other can be replaced by its worst."""


class Vectors(Struct, frozen=True):
    """A body in which the element is `shift + lanes * number + lane`, to be run for each one below `extent`."""

    body: Block
    number: Expr
    lane: Expr
    shift: Expr
    lanes: int
    extent: Expr


class Spread(Struct, frozen=True):
    """Run `interior` for each vector in `first..stop`, and `edge` for each `edge_number` below `edge_count`."""

    interior: Block
    first: Expr
    stop: Expr
    edge: Block
    edge_number: Expr
    edge_count: Expr


def spread(vectors: Vectors, peels: bool, known: Knowledge, context: Context) -> Spread:
    known = known.copy()
    known.ranges[vectors.number] = (0, max(0, known.range(vectors.extent)[1] // vectors.lanes))
    row, step_bytes = _row_to_peel(vectors, known, context) if peels else (Poly(), REALIGN_BYTES)
    whole_pixels = _divisibility(row, gcd(step_bytes, REALIGN_BYTES), known)
    outside, known = known, assuming(known, whole_pixels)
    shift = _elements_before_boundary(row, step_bytes, known)
    interior = substitute_in(vectors.body, {vectors.shift: shift})

    past_vector = add(add(shift, mul(vectors.lanes, vectors.number)), vectors.lanes)
    whole = known.poly(simplify(sub(vectors.extent, past_vector), known))
    interior = with_wide_edges_as_seams(interior, assuming(known, [nonnegative(whole, known)]))
    limits = _limits(interior, vectors.number, whole, shift, known, context)
    seams = Seams(interior, vectors.lane, assuming(known, [nonnegative(limit, known) for limit in limits]))
    if round_sizes := seams.between_vectors() if context.may_decline else []:
        context.requires += round_sizes
        known = assuming(known, round_sizes)
        limits = _limits(interior, vectors.number, whole, shift, known, context)
        seams = Seams(interior, vectors.lane, assuming(known, [nonnegative(limit, known) for limit in limits]))

    first, stop = solve_for(vectors.number, limits, past_end=1)
    first = simplify(first, outside)
    # Without whole pixels there are no vectors at all: scalars that a warp coalesces beat masked lanes.
    stop = simplify(select(all_of(whole_pixels), maximum(stop, first), first), outside)
    if stop.level <= LAUNCH_LEVEL:
        stop = context.derive("vectors", stop)
    covered = mul(vectors.lanes, sub(stop, first))

    number = context.fresh("edge")
    before = add(mul(vectors.lanes, first), shift)
    element = add(number, covered if before is ZERO else select(lt(number, before), 0, covered))
    no_tail = divisibility_fact(known.poly(vectors.extent), vectors.lanes) if len(limits) == 1 and shift is ZERO else ()
    facts = [*(nonnegative(limit, known) for limit in limits), *dict.fromkeys(whole_pixels), *round_sizes]
    return Spread(
        (Marked("main", (), seams.split(context.options.specialize), tuple(facts)),),
        first,
        stop,
        (edge_of(vectors, element, whole_pixels, no_tail),),
        number,
        sub(vectors.extent, covered),
    )


def _limits(interior: Block, number: Expr, whole: Poly, shift: Expr, known: Knowledge, context: Context) -> list[Poly]:
    """Polynomials of the vector's `number` that are all 0 or more in the interior. `whole` is that of the row's end."""
    found = find_interior(interior, known, context.options.specialize, whole)
    found.tails.clear()  # `whole` takes their place.
    inequalities = found.worth_testing(assuming(known, [nonnegative(whole, known)]), context.target)
    limits = [limit for inequality in inequalities if (limit := _limit_on(number, inequality, known))]
    end = whole.plus(known.poly(shift)).shifted(-known.range(shift)[1])
    return [_with_round_margin(limit, end) for limit in tightest([end, *limits])]


def _with_round_margin(limit: Poly, end: Poly) -> Poly:
    """Six elements past a vector are one load if eight are sure to exist, and that seldom costs the row a vector."""
    margin = end.constant - limit.constant
    is_short = limit.terms == end.terms and 2 < margin < REALIGN_BYTES
    return end.shifted(-(1 << (margin - 1).bit_length())) if is_short else limit


def edge_of(
    vectors: Vectors, element: Expr, preconditions: Sequence[Expr], no_tail: tuple[Multiple, ...] = ()
) -> Marked:
    """The body for one element on its own. `no_tail` has facts under which there would be none."""
    edge = substitute_in(_without_loop(vectors.body, vectors.lane), {vectors.number: ZERO, vectors.shift: element})
    message = f"these are the ends of a row, outside its vectors of {vectors.lanes}"
    unless = Unless(all_of(preconditions), message) if preconditions else None
    message += f", or all of it unless {show(unless.condition)}" if unless else ""
    blocker = Blocker("tail", message, no_tail, unless=unless)
    inside = (le(0, element), lt(element, vectors.extent))
    # Rows that share a window would each take all its terms alone, and a long window has wide edges.
    return Marked("edge", (blocker,), as_scalars(edge, has_windows(edge)), inside)


def _limit_on(number: Expr, inequality: Poly, known: Knowledge) -> Poly | None:
    """A polynomial of the vector's `number` and launch formulas alone that is 0 or more only where `inequality` is."""
    late, limit = inequality.partition(lambda monomial, _: monomial != (number,) and monomial[0].level > LAUNCH_LEVEL)
    low, high = known.poly_range(late)
    return limit.shifted(low) if limit.coefficient(number) and high - low < _NEAR else None


def _row_to_peel(vectors: Vectors, known: Knowledge, context: Context) -> tuple[Poly, int]:
    """Where the row of the first store, or else load, starts, and the bytes from one element to the next."""
    stmts = statements(vectors.body)
    accesses = [(stmt.site, stmt.indices) for stmt in stmts if isinstance(stmt, Write)]
    accesses += [(node.site, node.args[1:]) for node in walk(all_operands(vectors.body)) if node.op is Op.READ]
    at_start = dict.fromkeys([vectors.number, *(stmt.variable for stmt in stmts if isinstance(stmt, For))], ZERO)
    for site, indices in (access for access in accesses if access[0].storage.space == "global"):
        row, second = (
            address_of(site.storage, [simplify(substitute(index, at), known) for index in indices], known)
            for at in ({**at_start, vectors.shift: ZERO}, {**at_start, vectors.shift: ONE})
        )
        step = second.minus(row)
        if not step.terms and step.constant > 0 and row.level < vectors.number.level:
            context.peeled_to.add(site.storage.name)
            return row, step.constant
    return Poly(), REALIGN_BYTES


def _divisibility(row: Poly, unit_bytes: int, known: Knowledge) -> list[Expr]:
    """The launch conditions under which some element of the row lies on a boundary.

    Four-byte pixels, for example, never do unless the address and the pitch are multiples of four.
    """
    loose = [
        (atoms[-1], factor)
        for atoms, factor in row.terms
        if known.congruence(Poly(((atoms, factor),))).divisor % unit_bytes
    ]
    return [
        eq(mod(cast(atom, I64), unit_bytes // gcd(unit_bytes, factor)), 0)
        for atom, factor in loose
        if atom.level == LAUNCH_LEVEL
    ]


def _elements_before_boundary(row: Poly, step_bytes: int, known: Knowledge) -> Expr:
    """The least `n` for which `row + n * step_bytes` is on a boundary, by the inverse of the step modulo that."""
    unit = gcd(step_bytes, REALIGN_BYTES)
    if known.congruence(row).divisor % unit:
        return ZERO
    inverse = pow(step_bytes // unit, -1, REALIGN_BYTES // unit)
    return simplify(floordiv(mod(row.scaled(-inverse).expr(), REALIGN_BYTES), unit), known)


def _without_loop(block: Block, variable: Expr) -> Block:
    """`block` with only the first iteration of that variable's loop."""
    result: Block = ()
    for stmt in block:
        if isinstance(stmt, For) and stmt.variable is variable:
            result += substitute_in(stmt.body, {variable: ZERO})
        else:
            result += (map_blocks(stmt, lambda body: _without_loop(body, variable)),)
    return result
