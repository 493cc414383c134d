"""Find the conditions under which all lanes are clear of tails, clamps and edges.

The "interior" is where every lane takes the usual side of each boundary test, so that its accesses are contiguous. For
four lanes that read `a[max(4*x + lane - 1, 0)]` under the guard `4*x + lane < W`, it is where `4*x - 1 >= 0` and `W -
4*x - 4 >= 0`. Each condition is that of the worst lane.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import gcd, prod

from msgspec import Struct, field

from vecc.analysis.bounds.boxes import Box
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import as_inequality, simplify, simplify_node, without_quotient
from vecc.ir.build import all_of, ceildiv, conjuncts, floordiv, le, likely, lt, maximum, minimum
from vecc.ir.edges import is_inside
from vecc.ir.expr import (
    DATA_LEVEL,
    FALSE,
    LAUNCH_LEVEL,
    TRUE,
    ZERO,
    Expr,
    Op,
    Role,
    const,
    rewrite,
    substitute,
    var,
    variables,
    walk,
)
from vecc.ir.pipeline import Loop
from vecc.ir.stmt import WRITTEN_OUT, Block, For, If, Let, LoopKind, Storage, Write, all_operands, statements
from vecc.ir.types import I64
from vecc.lower.memory.realign import REALIGN_BYTES
from vecc.lower.storage import address_of, has_element, is_padded, position_in_row
from vecc.lower.windows.marks import has_windows
from vecc.targets import Target

_MOST_LANES_TO_LIST = 64
_ELSEWHERE = var("elsewhere")
"""Stands for an index on the unlikely side of a choice."""
_DEEPEST_PREDICATE = 32
_FAR = 64
"""A constant limit on an index is taken for the far edge of an array if it is at least this."""
_MOST_MASKED = 3
_WORD_BYTES = 4
NEAR_END = 16
"""An edge has a thread for each element, which is cheap only for so few."""


class Interior(Struct):
    """Each polynomial is 0 or more in the interior, and mentions nothing that the block itself binds."""

    tails: list[Poly] = field(default_factory=list)
    """No lane is past the end of a split's axis."""
    edges: list[Poly] = field(default_factory=list)
    """All lanes take the likely side of a condition, and realigned loads stay inside the row."""
    clamps: list[Poly] = field(default_factory=list)
    """No `min` or `max` in an index takes its limit."""
    masks: list[Poly] = field(default_factory=list)
    """All lanes read, and none takes the value that stands in beyond an edge."""
    others: list[Expr] = field(default_factory=list)
    """Likely conditions that are no inequalities, written out for each lane."""

    def worth_testing(self, known: Knowledge, target: Target) -> list[Poly]:
        """The conditions to branch on, where `known` already assumes the tails.

        A clamp that only one lane can meet is left out. It stays in that lane's address, and costs only one load.
        Where each lane has registers of its own, a few of them can likewise keep a predicate.
        """
        masked = 0 if target.has_vector_registers else _MOST_MASKED
        masks = [poly for poly in self.masks if known.least(poly) < -masked]
        return [*self.tails, *self.edges, *masks, *(poly for poly in self.clamps if known.least(poly) < -1)]


def find_interior(
    block: Block, known: Knowledge, realigns: bool = False, whole: Poly | None = None, any_offset: bool = False
) -> Interior:
    """With `realigns`, the interior also leaves margins in which to cover misaligned reads with aligned loads.

    `whole` is 0 or more where no lane is past the row's end. It tells a test of that end from one inside the row.
    With `any_offset`, a clamp to a whole row is an edge even where its index is shifted by a formula of the sizes.
    """
    return _InteriorSearch(block, known, whole, any_offset).run(realigns)


class Lanes:
    """The loops of lanes in a block, and what differs between them."""

    def __init__(self, block: Block, known: Knowledge) -> None:
        loops: list[Loop] = []
        unknown = [_ELSEWHERE]
        self.counts: dict[Expr, int] = {}
        self.vector: set[Expr] = set()
        for stmt in statements(block):
            if isinstance(stmt, Let):
                unknown.append(stmt.variable)
            elif isinstance(stmt, For):
                loops.append(Loop(stmt.variable, stmt.start, stmt.stop))
                if stmt.kind in WRITTEN_OUT:
                    self.counts[stmt.variable] = stmt.stop.integer
                if stmt.kind is LoopKind.VECTOR:
                    self.vector.add(stmt.variable)
        self.serial = {loop.variable for loop in loops}.difference(self.counts)
        self.has_windows = has_windows(block)
        """The edge is then as wide as a window is long."""
        self.box = Box(known, loops, unknown)
        self.known = self.box.known
        self._varying: dict[Expr, bool] = dict.fromkeys(self.vector, True)

    def varies(self, expr: Expr) -> bool:
        """Whether it differs between the lanes of a vector."""
        for node in walk([expr], self._varying.__contains__):
            self._varying[node] = any(self._varying[arg] for arg in node.args)
        return self._varying[expr]

    def worst(self, condition: Expr) -> Poly | None:
        """The least value over the whole block of the polynomial that is 0 or more where the condition holds."""
        poly = as_inequality(condition, self.known) if condition.level < DATA_LEVEL else None
        if poly and any(node.type.is_float and self.box.varies(node) for node in walk(poly.atoms())):
            return None  # Only its type bounds such an index, and no row is that long.
        worst = poly and self.box.interval_of_poly(without_quotient(poly, self.known)).low
        return worst if worst and self.known.greatest(worst) >= 0 and self.known.fits(worst) else None


def realigning_margins(storage: Storage, indices: Sequence[Expr], lanes: Lanes) -> list[Expr]:
    """If a read may need realigning, the conditions that leave enough of its row on each side for aligned loads."""
    known = lanes.known
    sides = position_in_row(storage, indices, known) if storage.space == "global" else None
    if sides is None or is_padded(storage) or storage.type.bytes > 4:
        return []
    if not lanes.varies(sides[0]) or any(index.level >= DATA_LEVEL for index in indices[-1:]):
        return []
    if any(lanes.varies(atom) and _jumps(atom) for atom in known.poly(sides[0]).atoms()):
        return []
    first_lane = dict.fromkeys(lanes.vector, const(0))
    address = address_of(storage, [simplify(substitute(index, first_lane), known) for index in indices], known)
    # Only the row's start counts. A short step from thread to thread, as with few lanes, is no reason to realign.
    row, _ = address.partition(lambda m, _: len(m) > 1 or m[0].op is not Op.VAR or m[0].symbol.role is not Role.INDEX)
    count, repeats = prod(lanes.counts[each] for each in lanes.vector), _repeats(sides[0], lanes)
    vector_bytes = storage.type.bytes * count // repeats
    if repeats > 1 and (repeats == count or vector_bytes < _WORD_BYTES):
        return []  # As a group's scale, which is one load wherever it lies.
    if known.alignment(row, REALIGN_BYTES).modulus >= min(max(vector_bytes, _WORD_BYTES), REALIGN_BYTES):
        return []
    return [le(REALIGN_BYTES // storage.type.bytes - 1, side) for side in sides]


def _repeats(position: Expr, lanes: Lanes) -> int:
    """How many lanes read each element, as two do in `a[x // 2]`."""
    (atom, *others) = [atom for atom in lanes.known.poly(position).atoms() if lanes.varies(atom)] or [position]
    is_shared = not others and atom.op is Op.FLOORDIV and atom.args[1].op is Op.CONST
    return gcd(atom.args[1].integer, prod(lanes.counts[each] for each in lanes.vector)) if is_shared else 1


def _jumps(index: Expr) -> bool:
    """Whether it may go anywhere from one lane to the next, so that the lanes are no run to realign."""
    return index.op is Op.SELECT or (index.op in (Op.MOD, Op.FLOORDIV) and index.args[1].op is not Op.CONST)


class _InteriorSearch(Lanes):
    def __init__(self, block: Block, known: Knowledge, whole: Poly | None, any_offset: bool) -> None:
        super().__init__(block, known)
        self.block, self.found, self.any_offset = block, Interior(), any_offset
        self.in_row = self.known.given((whole,)) if whole else None

    def run(self, realigns: bool) -> Interior:
        self._find_tails()
        for node in self._reads_in_interior():
            agree = node.op is Op.READ and not self._is_only_masked(node) and self._settle_predicate(node.args[0])
            if agree and realigns and node.args[0].level < DATA_LEVEL:
                for margin in realigning_margins(node.site.storage, node.args[1:], self):
                    self._require(margin, self.found.edges)
        return self.found

    def _find_tails(self) -> None:
        for stmt in statements(self.block):
            if isinstance(stmt, If) and stmt.condition.op is Op.LIKELY and stmt.condition.level < DATA_LEVEL:
                self._guard(rewrite(stmt.condition.args[0], self._unshifted, {}))

    def _reads_in_interior(self) -> list[Expr]:
        """Each read as it is in the interior. Finding that notes the edges and clamps."""
        inside: dict[Expr, Expr] = {}
        plain: dict[Expr, Expr] = {}
        roots = [rewrite(operand, _without_unlikely_indices, plain) for operand in all_operands(self.block)]
        reads = [node for node in walk(roots) if node.op is Op.READ]
        self.indices = set(walk(index for node in reads for index in node.args[1:]))
        for root in roots:
            rewrite(root, self._as_inside, inside)
        return list(dict.fromkeys(inside[node] for node in reads))

    def _unshifted(self, node: Expr, args: tuple[Expr, ...]) -> Expr:
        """`shift_inwards` chooses each strip's start by a `likely` test. In the interior no strip is shifted."""
        if node.op is Op.SELECT and args[0].op is Op.LIKELY and self._require(args[0].args[0], self.found.tails):
            return args[1]
        return node.with_args(args)

    def _guard(self, condition: Expr) -> None:
        for part in conjuncts(condition):
            # The last strip of a generator's loop is short at every point, and says nothing of where the lanes are.
            is_inner = not self.varies(part) and not self.serial.isdisjoint(variables(part))
            if not is_inner and any(variable in self.counts for variable in variables(part)):
                self._require(part, self.found.tails)

    def _as_inside(self, original: Expr, args: tuple[Expr, ...]) -> Expr:
        """The node as it is in the interior. Notes the conditions that make it so."""
        node = simplify_node(original, args, self.known)
        if node.op is Op.LIKELY:
            parts = conjuncts(node.args[0])
            into = self.found.edges if original in self.indices else self.found.masks
            settled = [part for part in parts if self.varies(part) and self._require(part, into)]
            rest = [part for part in parts if part not in settled]
            return node if rest and into is self.found.edges else likely(all_of(rest)) if rest else TRUE
        if original not in self.indices:
            return node
        if node.op is Op.SELECT and node.type is I64 and node.args[0].op is Op.LIKELY:
            parts = conjuncts(node.args[0])
            return node.args[1] if all(self.worst(part) in self.found.tails for part in parts) else node
        if node.op is Op.MOD and node.args[1].level == LAUNCH_LEVEL:
            return self._unwrapped(node)
        return self._unclamped(node) if node.op in (Op.MIN, Op.MAX) else node

    def _unclamped(self, clamp: Expr) -> Expr:
        """The moving operand of a `min` or `max` in an index, if it meets its limit only at the end of a row."""
        if clamp.level >= DATA_LEVEL:
            return clamp
        moving, limit = sorted(clamp.args, key=self.varies, reverse=True)
        if any(node.type.is_float and self.varies(node) for node in walk([moving])):
            return clamp  # Nothing says where such an index meets its limit.
        within = le(moving, limit) if clamp.op is Op.MIN else le(limit, moving)
        is_edge = not self.varies(limit) and self._is_boundary(within, at_any_distance=limit is ZERO)
        is_edge |= self.any_offset and self.varies(moving) and (limit is ZERO or limit.level == LAUNCH_LEVEL)
        return moving if is_edge and self._require(within, self.found.clamps) else clamp

    def _unwrapped(self, remainder: Expr) -> Expr:
        """`(x + 1) % W` wraps only at the end of a row, as a read through `wrap_edges` does."""
        index, extent = remainder.args
        tests = [test for test in conjuncts(is_inside(index, extent)) if simplify(test, self.known) is not TRUE]
        is_edge = self.in_row and all(map(self._is_near_an_end, tests))
        return index if is_edge and all(self._require(test, self.found.edges) for test in tests) else remainder

    def _is_only_masked(self, read: Expr) -> bool:
        """Whether lanes can all load it, though its condition may fail anywhere in a row for all that is known."""
        if self.in_row is not None or not self.varies(read.args[0]):
            return False
        return has_element(read.site.storage, read.args[1:], self.known.given(tuple(self.found.tails)))

    def _settle_predicate(self, predicate: Expr) -> bool:
        """Whether lanes agree on it in the interior. `src[x - 1] if x > 0 else 0` needs no `likely` to be an edge."""
        if predicate.depth > _DEEPEST_PREDICATE:
            return False
        agree = True
        for part in filter(self.varies, conjuncts(predicate)):
            tests = (lt(*part.args), lt(*part.args[::-1])) if part.op is Op.NE else (part,)
            settled = [test for test in tests if self._is_near_an_end(test) and self._require(test, self.found.masks)]
            agree &= bool(settled)
        return agree

    def _is_boundary(self, condition: Expr, at_any_distance: bool = False) -> bool:
        """Whether it fails only near the start or the end of a row."""
        poly = as_inequality(condition, self.known) if condition.level < DATA_LEVEL else None
        if poly is None or not self.varies(condition):
            return False
        moving, fixed = poly.partition(lambda monomial, _: any(map(self.varies, monomial)))
        sizes = [(m, c) for m, c in fixed.terms if any(v.symbol.role is Role.SIZE for v in variables(*m))]
        if all(coefficient > 0 for _, coefficient in moving.terms):
            return not sizes and (fixed.constant > -_FAR or at_any_distance or self.has_windows)
        is_whole_row = all(c > 0 and (m[0].op is Op.VAR or moving.terms[0][0][0].op is not Op.VAR) for m, c in sizes)
        return is_whole_row if sizes else fixed.constant >= _FAR

    def _is_near_an_end(self, condition: Expr) -> bool:
        """Whether a read's own condition, which nothing calls likely, is an edge and not a seam inside the row."""
        if not self._is_boundary(condition) or simplify(condition, self.known) is FALSE or self._is_diagonal(condition):
            return False
        if self.in_row is None or (worst := self.worst(condition)) is None:
            return True
        is_shifted_start = all(step > 0 for atoms, step in worst.terms if atoms[0].level > LAUNCH_LEVEL)
        late, _ = worst.partition(lambda atoms, _: atoms[0].level > LAUNCH_LEVEL)
        # The loop of a filter with a run-time radius has no seam, and a radius is seldom long.
        is_radius = is_shifted_start and any(self.box.varies(v) and v not in self.counts for v in variables(condition))
        return self.in_row.least(late.shifted(worst.constant) if is_radius else worst) > -NEAR_END

    def _is_diagonal(self, condition: Expr) -> bool:
        """Whether it moves along the row from one row to the next, as `x >= y` does."""
        writes = (stmt for stmt in statements(self.block) if isinstance(stmt, Write))
        indices = (simplify(index, self.known) for write in writes for index in write.indices[:-1])
        rows = {atom for index in indices if not self.varies(index) for atom in self.known.poly(index).atoms()}
        poly = as_inequality(condition, self.known)
        return poly is not None and any(atom in rows and atom.level > LAUNCH_LEVEL for atom in poly.atoms())

    def _require(self, condition: Expr, into: list[Poly]) -> bool:
        """Note that all lanes must meet the condition, if that can be tested outside the block."""
        condition = simplify(condition, self.known)
        if condition is TRUE:
            return True
        if (worst := self.worst(condition)) is not None:
            into.append(worst)
            return True
        used = [variable for variable in variables(condition) if self.box.varies(variable)]
        if condition.level >= DATA_LEVEL or condition.op in (Op.LT, Op.LE) or not self.counts.keys() >= set(used):
            return False
        points = list(product(*(map(const, range(self.counts[variable])) for variable in used)))
        if len(points) > _MOST_LANES_TO_LIST:
            return False
        self.found.others += [substitute(condition, dict(zip(used, point, strict=True))) for point in points]
        return True


def _without_unlikely_indices(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """Hide the unlikely side of a mirrored or wrapped index, so that its own clamps are not taken for edges."""
    if node.op is Op.SELECT and node.type is I64 and args[0].op is Op.LIKELY and node.level < DATA_LEVEL:
        return node.with_args((*args[:2], _ELSEWHERE))
    return node.with_args(args)


def tightest(polys: list[Poly]) -> list[Poly]:
    """Of those that differ only by a constant, the one that implies the others."""
    least: dict[object, Poly] = {}
    for poly in polys:
        if poly.terms not in least or poly.constant < least[poly.terms].constant:
            least[poly.terms] = poly
    return list(least.values())


def solve_for(counter: Expr, limits: list[Poly], past_end: int = 0) -> tuple[Expr, Expr]:
    """The least value of `counter`, from 0 on, that makes every limit 0 or more, and the greatest plus `past_end`.

    Each limit is linear in `counter`, and one of them falls as it grows.
    """
    starts, ends = [ZERO], []
    for limit in limits:
        step, rest = limit.coefficient(counter), limit.without(counter)
        if step > 0:
            starts.append(ceildiv(rest.scaled(-1).expr(), step))
        else:
            ends.append(floordiv(rest.shifted(-step * past_end).expr(), -step))
    return reduce(maximum, starts), reduce(minimum, ends)
