"""Update in place, with no copy, elements that read one another's old values, by giving them to one iteration.

    for d in range(2 * D):                                becomes      for d in range(D):
        q[d] = old[d + D] if d < D else old[d - D]                         q[d], q[d + D] = old[d + D], old[d]

A *cut* is a way to divide an axis into such sets of *partners*. A few are guessed from the indices, and one is taken if
with it each iteration reads only what it writes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import free_variables
from vecc.ir.build import add, ceildiv, floordiv, le, mul, sub
from vecc.ir.expr import LAUNCH_LEVEL, ONE, TRUE, ZERO, Expr, Op, const, variables, walk
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Assignment
from vecc.transform.reindexing import exact_quotient, inside_loops, part_variable, reindexed
from vecc.transform.rows.shared_values import OldValues
from vecc.transform.rows.tiers import CannotJoin, Tier

_MOST_PARTNERS = 8

End = tuple[Loop, tuple[Assignment, ...]]
"""The update of the elements past the last whole set of partners. It must run first."""


class _Cut(Struct, frozen=True):
    loops: list[Loop]
    points: list[Expr]
    """The partners of one iteration."""
    covered: Expr
    """How many elements the loops reach, from 0 on."""


def pair_up(
    tiers: Sequence[Tier], stores: Sequence[Assignment], old: OldValues, known: Knowledge
) -> tuple[Expr, list[Assignment], End | None] | None:
    """Cut a loop of the last tier, unless none needs it. Gives that loop's variable, and the new assignments."""
    tier, outer = tiers[-1], {loop.variable for each in tiers[:-1] for loop in each.loops}
    inner, stray = {loop.variable for loop in tier.loops}, _stray_at_points(stores, outer, old)
    if not stray:
        return None
    pairs = [
        pair for call in stray for pair in zip(call.args, stores[0].indices, strict=False) if pair[0] is not pair[1]
    ]
    moved = set(variables(*(own for _, own in pairs)))
    may_be_cut = not tier.guards and len({call.args for call in stray}) <= _MOST_PARTNERS
    for n, loop in enumerate(tier.loops if may_be_cut else ()):
        for cut in _cuts(loop, pairs, known) if moved & inner == {loop.variable} and loop.start is ZERO else ():
            inside = inside_loops(cut.loops, (), known)
            paired = [each for point in cut.points for each in _at(stores, {loop.variable: point}, inside)]
            if not _stray_at_points(paired, outer, old):
                end = _end_of_row(replace(loop, start=cut.covered), stores, old, known)
                tier.loops[n : n + 1] = cut.loops
                return loop.variable, paired, end
    raise CannotJoin(f"the elements of {stray[0].ref.func.name} that read one another do not fall into small sets")


def _stray_at_points(stores: Sequence[Assignment], outer: set[Expr], old: OldValues) -> list[Expr]:
    """Leaves out what is read before the last tier's loops, where only the `outer` variables exist."""
    values = [each.value for each in stores]
    early = outer.union(*(node.reduction.variables for node in reductions_in(*values)))
    return [call for call in old.stray_reads(stores, values) if not (outer and early.issuperset(free_variables(call)))]


def _at(stores: Sequence[Assignment], values: dict[Expr, Expr], known: Knowledge) -> list[Assignment]:
    moved = [reindexed([*each.indices, each.value], values, known) for each in stores]
    return [Assignment(each.target, (*new[:-1],), new[-1]) for each, new in zip(stores, moved, strict=True)]


def _cuts(loop: Loop, pairs: Sequence[tuple[Expr, Expr]], known: Knowledge) -> Iterator[_Cut]:
    """`pairs` has each index that is read, with the one that is written."""
    extent = simplify(loop.stop, known)
    distances = _distances(pairs, known)
    halves = [(each, 2) for each in (*distances, simplify(floordiv(extent, 2), known)) if each is not ZERO]
    pixel = [(ONE, extent.integer)] if extent.op is Op.CONST and 1 < extent.integer <= MAX_CHANNELS else []
    for distance, parts in dict.fromkeys([*pixel, *halves, *((ONE, n) for n in range(2, _MOST_PARTNERS + 1))]):
        period = simplify(mul(distance, parts), known)
        quotient, rest = exact_quotient(known.poly(extent), known.poly(period))
        if not rest.terms and not rest.constant and known.least(quotient) >= 0:
            yield _periodic(loop.variable, quotient.expr(), distance, parts)
            continue
        if simplify(le(period, extent), known) is TRUE:
            yield _periodic(loop.variable, ONE, distance, parts)
        if period.op is Op.CONST:
            yield _periodic(loop.variable, floordiv(extent, period), distance, parts)
    # From both ends. The middle element of an odd row is its own partner, and gets the same value twice.
    near = part_variable(loop.variable, "", _SERIAL)
    yield _Cut([Loop(near, ZERO, ceildiv(extent, 2))], [near, sub(sub(extent, 1), near)], extent)


def _distances(pairs: Sequence[tuple[Expr, Expr]], known: Knowledge) -> list[Expr]:
    """How far apart partners may be, going by the offsets, `^` and `%` in the indices that are read."""
    offsets = (known.poly(read).minus(known.poly(own)) for read, own in pairs)
    distances = [each.expr() for each in offsets if each.level <= LAUNCH_LEVEL and known.least(each) >= 0]
    for node in walk(read for read, _ in pairs):
        if node.op is Op.XOR:
            distances += [side for side in node.args if side.op is Op.CONST and side.integer > 0]
        elif node.op is Op.MOD and node.args[1].level <= LAUNCH_LEVEL and known.least(known.poly(node.args[1])) >= 0:
            distances.append(simplify(floordiv(node.args[1], 2), known))
    return distances


_SERIAL = 100
"""Past those of the tiers' own variables."""


def _periodic(variable: Expr, periods: Expr, distance: Expr, parts: int) -> _Cut:
    """Each period has `parts` partners for each of its first `distance` elements."""
    inner, group = part_variable(variable, "", _SERIAL + 1), part_variable(variable, "_set", _SERIAL)
    period = mul(distance, parts)
    if distance is ONE:
        loops, first = [Loop(inner, ZERO, periods)], ZERO if periods is ONE else mul(period, inner)
    elif periods is ONE:
        loops, first = [Loop(inner, ZERO, distance)], inner
    else:
        loops, first = [Loop(group, ZERO, periods), Loop(inner, ZERO, distance)], add(mul(period, group), inner)
    return _Cut(loops, [add(first, mul(distance, const(n))) for n in range(parts)], mul(period, periods))


def _end_of_row(loop: Loop, stores: Sequence[Assignment], old: OldValues, known: Knowledge) -> End | None:
    left = known.greatest(known.poly(simplify(sub(loop.stop, loop.start), known)))
    end = _at(stores, {}, inside_loops([loop], (), known))
    if left <= 0 or all(_keeps_old_value(each, old) for each in end):
        return None
    # One element cannot overwrite what another of the end has yet to read.
    if left > 1 and old.stray_reads(end, (each.value for each in end)):
        raise CannotJoin(f"the end of each row of {stores[0].target.func.name} reads old values too")
    return loop, tuple(end)


def _keeps_old_value(assignment: Assignment, old: OldValues) -> bool:
    value = assignment.value
    if value.op is Op.CAST and (wide := value.args[0]).op is Op.CAST and wide.type.is_float and value.type.is_float:
        value = wide.args[0] if wide.type.bits > value.type.bits and not value.type.is_fp8 else value
    is_old = value.op is Op.REF and old.are_read_by(value) and value.ref.place == assignment.target.place
    return is_old and value.args == assignment.indices
