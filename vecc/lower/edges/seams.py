"""Keep vectors whole across a place inside a row where its reads change, as at `S` in `a[x] if x < S else b[x - S]`.

Such a place is a "seam". It comes from a comparison of the position, or from `x % D` with a run-time `D`. Every vector
but the one that holds the seam lies on one side of it, so the first lane can decide for all, and the reads on both
sides are wide. The vector at the seam keeps the body as it was, where each lane decides for itself.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from math import gcd
from typing import NamedTuple

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import as_inequality, nonnegative, simplify, without_quotient
from vecc.ir.access import Blocker
from vecc.ir.build import add, all_of, any_of, conjuncts, eq, le, lt, mod, mul, negate, refold, select
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, TRUE, Expr, Op, Role, rewrite, variables, walk
from vecc.ir.stmt import Block, If, Marked, Write, all_operands, map_all_operands, statements, substitute_in
from vecc.ir.types import I64
from vecc.lower.edges.interior import NEAR_END, Lanes, realigning_margins
from vecc.lower.grid.indices import involves_other_threads

AT_SEAM = Blocker("masked", "this path takes the vectors in which the reads change, and those beside such a change")


def with_wide_edges_as_seams(block: Block, known: Knowledge) -> Block:
    """An edge wrapper that pads, crops or rolls by a run-time amount may leave much of a row past its edge.

    Such a test loses its `likely`, which would make all of that scalars. A stencil has many, and they are near the end.
    """
    nodes = walk(all_operands(block))
    hints = [node for node in nodes if node.op is Op.LIKELY and node.level < DATA_LEVEL]
    lanes = Lanes(block, known) if hints else None
    hints = [hint for hint in hints if lanes and lanes.varies(hint)]
    if lanes is None or len(hints) > 2 or lanes.has_windows:
        return block
    plain: dict[Expr, Expr] = {}
    for hint in (each for each in hints if _may_fail_far_from_ends(each, lanes, known)):
        plain |= _without_hint(hint, nodes, lanes.known)
    return substitute_in(block, plain) if plain else block


def _without_hint(hint: Expr, nodes: Iterable[Expr], known: Knowledge) -> dict[Expr, Expr]:
    """Remainders for the indices that a hint chooses or, if it chooses none, the plain test."""
    indices = [node for node in nodes if node.op is Op.SELECT and node.args[0] is hint and node.level < DATA_LEVEL]
    if not indices:
        return {hint: hint.args[0]}
    return {each: remainder for each in indices if (remainder := _as_remainder(each, known))}


def _may_fail_far_from_ends(hint: Expr, lanes: Lanes, known: Knowledge) -> bool:
    parts = [part for part in conjuncts(hint) if lanes.varies(part)]
    is_outside_loops = all(v in lanes.counts or not lanes.box.varies(v) for v in variables(*parts))
    return is_outside_loops and any(poly and known.least(poly) <= -NEAR_END for poly in map(lanes.worst, parts))


def _as_remainder(index: Expr, known: Knowledge) -> Expr | None:
    """`x % W`, if that is what both sides of the choice come to, as those of `wrap_edges` do."""
    inside, moved = assuming(known, [index.args[0]]), simplify(index.args[2], known)
    return moved if moved.op is Op.MOD and simplify(moved, inside) is simplify(index.args[1], inside) else None


class Seam(NamedTuple):
    node: Expr
    """A comparison, a quotient or a remainder."""
    first: Poly
    """In the first lane: what is 0 or more where the comparison holds, or else the dividend."""
    step: int
    """From lane to lane."""

    @property
    def is_comparison(self) -> bool:
        return self.node.op in (Op.LT, Op.LE)


class Seams:
    """Of a block with a loop over the lanes `lane`, under what is known of one whole vector."""

    def __init__(self, block: Block, lane: Expr, known: Knowledge) -> None:
        self._block, self._lane, self._outside = block, lane, known
        self._lanes = Lanes(block, known)
        self._count, self._known = self._lanes.counts.get(lane, 1), self._lanes.known
        self._agreements: list[Expr] = []
        """For each comparison, quotient or remainder, when the other lanes agree with the first."""
        self._nodes = [] if involves_other_threads(block) else list(dict.fromkeys(self._candidates()))

    def _candidates(self) -> Iterator[Expr]:
        reads = [node for node in walk(all_operands(self._block)) if node.op is Op.READ]
        for node in walk((index for read in reads for index in read.args[1:]), lambda node: node.op is Op.READ):
            if node.op in (Op.MOD, Op.FLOORDIV) and self._moving_dividend(node):
                yield node
            elif node.op is Op.SELECT and node.args[0].op is not Op.LIKELY:
                yield from self._comparisons(node.args[0])
        for read in reads:
            if (found := self._comparisons(read.args[0])) and not self._exists(read):
                yield from found

    def _comparisons(self, condition: Expr) -> list[Expr]:
        nodes = walk([condition], lambda node: node.type.kind != "bool" or node.op is Op.LIKELY)
        return [node for node in nodes if self._inequality(node)]

    def _exists(self, read: Expr) -> bool:
        """Then all lanes can load it, whatever their conditions."""
        storage = read.site.storage
        axes = zip(read.args[1:], storage.shape, strict=False)
        tests = (test for index, extent in axes for test in (le(0, index), lt(index, extent)))
        return storage.space == "global" and all(simplify(test, self._known) is TRUE for test in tests)

    def _along_lanes(self, poly: Poly | None) -> tuple[Poly, int] | None:
        """Its value in the first lane and its step, if nothing else in it changes inside the block."""
        if poly is None or poly.level >= DATA_LEVEL or not self._known.fits(poly):
            return None
        first = poly.without(self._lane)
        return None if any(map(self._lanes.box.varies, first.atoms())) else (first, poly.coefficient(self._lane))

    def _inequality(self, node: Expr) -> tuple[Poly, int] | None:
        if node.op not in (Op.LT, Op.LE) or node.level >= DATA_LEVEL or not self._lanes.varies(node):
            return None
        poly = as_inequality(simplify(node, self._known), self._known)
        found = self._along_lanes(poly and without_quotient(poly, self._known))
        return found if found and found[1] else None

    def _moving_dividend(self, node: Expr) -> Poly | None:
        """In the first lane, if lanes follow one another and the divisor is known only at launch."""
        if node.type is not I64 or node.args[1].level != LAUNCH_LEVEL or simplify(node, self._known).op is not node.op:
            return None
        found = self._along_lanes(self._known.poly(simplify(node.args[0], self._known)))
        return found[0] if found and found[1] == 1 else None

    def found(self) -> list[Seam]:
        return [Seam(n, *(self._inequality(n) or (self._moving_dividend(n) or Poly(), 1))) for n in self._nodes]

    def between_vectors(self) -> list[Expr]:
        """Conditions on the sizes under which seams fall between vectors, and leave both sides aligned.

        Sizes are often round numbers. Nothing is asked of scalar parameters, which seldom are.
        """
        conditions = []
        for node in self._nodes:
            divisor = self._known.poly(simplify(node.args[1], self._known))
            found = self._inequality(node)
            terms = found[0].terms if found else (*(self._moving_dividend(node) or Poly()).terms, *divisor.terms)
            fixed = [(atoms[0], factor) for atoms, factor in terms if atoms[0].level == LAUNCH_LEVEL]
            if all(each.symbol.role is Role.SIZE for atom, _ in fixed for each in variables(atom)):
                conditions += [eq(mod(atom, self._count // gcd(self._count, factor)), 0) for atom, factor in fixed]
                conditions += [] if found else [lt(0, divisor.expr())]
        for size, factor in self._sizes_between_runs():
            conditions.append(eq(mod(size, self._count // gcd(self._count, factor)), 0))
        return [each for each in dict.fromkeys(conditions) if simplify(each, self._outside).op is not Op.CONST]

    def _sizes_between_runs(self) -> Iterator[tuple[Expr, int]]:
        """As `D` in stores to both `q[d]` and `q[d + D]`, or `G` in `a[G * g + k]`. No peeling aligns all such runs."""
        writes = [(stmt.site.storage, stmt.indices) for stmt in statements(self._block) if isinstance(stmt, Write)]
        reads = [(node.site.storage, node.args[1:]) for node in walk(all_operands(self._block)) if node.op is Op.READ]
        stores = Counter(storage for storage, _ in writes)
        for storage, indices in (access for access in (*writes, *reads) if access[0].space == "global" and access[1]):
            index = self._known.poly(simplify(indices[-1], self._known))
            for (*moving, size), factor in index.terms if abs(index.coefficient(self._lane)) == 1 else ():
                if (moving or stores[storage] > 1) and all(v.symbol.role is Role.SIZE for v in variables(size)):
                    yield size, factor

    def split(self, realigns: bool) -> Block:
        """With `realigns`, a vector is also left to its lanes if it has no room for aligned loads around its reads."""
        if not self._nodes:
            return self._block
        room = list[Expr]()
        whole = self.replaced({node: self._in_first_lane(node) for node in self._nodes}, room if realigns else None)
        clear = all_of([*dict.fromkeys(self._agreements), *room])
        return whole if clear is TRUE else (If(clear, whole, (Marked("edge", (AT_SEAM,), self._block),)),)

    def replaced(self, seams: Mapping[Expr, Expr], room: list[Expr] | None = None) -> Block:
        """The block with these in place of its seams. `room` takes the conditions that realigned reads need."""

        def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
            if node in seams:
                return seams[node]
            new = refold(node, args)
            if new is not node and new.op is Op.SELECT and new.type is I64:
                return self._with_lane_outside(new)
            is_changed_read = new is not node and new.op is Op.READ
            return self._with_margins(new, room) if is_changed_read and room is not None else new

        done: dict[Expr, Expr] = {}
        return map_all_operands(self._block, lambda expr: rewrite(expr, rule, done))

    def _in_first_lane(self, node: Expr) -> Expr:
        known, last = self._outside, self._count - 1
        if found := self._inequality(node):
            first, step = found
            in_first, in_last = (nonnegative(poly, known) for poly in (first, first.shifted(step * last)))
            lesser, greater = (in_first, in_last) if step > 0 else (in_last, in_first)
            self._agreements.append(TRUE if lesser is greater else any_of([lesser, negate(greater)]))
            return in_first
        dividend, divisor = (self._moving_dividend(node) or Poly()).expr(), simplify(node.args[1], known)
        remainder = mod(dividend, divisor)
        # The remainder lies below the divisor, so if both are whole numbers of vectors, it is a vector or more below.
        gap = known.poly(divisor).minus(known.poly(remainder))
        has_room = known.range(divisor)[0] > 0 and known.congruence(gap).round_up(1) > last
        self._agreements.append(TRUE if has_room else lt(add(remainder, last), divisor))
        return add(remainder, self._lane) if node.op is Op.MOD else node.with_args((dividend, divisor))

    def _with_lane_outside(self, choice: Expr) -> Expr:
        """`x + D if c else x - D` as the lane plus a choice, which shows that the lanes are neighbours."""
        sides = [self._along_lanes(self._known.poly(side)) for side in choice.args[1:]]
        if self._lanes.varies(choice.args[0]) or not sides[0] or not sides[1] or sides[0][1] != sides[1][1]:
            return choice
        return add(select(choice.args[0], sides[0][0].expr(), sides[1][0].expr()), mul(sides[0][1], self._lane))

    def _with_margins(self, read: Expr, room: list[Expr]) -> Expr:
        """The read with its margins in its predicate, where its loads find them. Notes in `room` that it needs them."""
        parts = conjuncts(read.args[0])
        taken = all_of(part for part in parts if part.level < DATA_LEVEL and not self._lanes.box.varies(part))
        indices = [simplify(index, self._known) for index in read.args[1:]]
        worst = [self._lanes.worst(margin) for margin in realigning_margins(read.site.storage, indices, self._lanes)]
        if None in worst:
            return read
        known = assuming(self._outside, [taken])
        margins = all_of(nonnegative(poly, known) for poly in worst if poly)
        room.append(any_of([negate(taken), margins]))
        return read if taken is TRUE else read.with_args((all_of([read.args[0], margins]), *read.args[1:]))
