"""The loops that several stages can share, and the point of each stage in those loops.

The *leader* is the stage with the most points. Each other stage, and each reduction, has one value for some of those:
`rstd[i]` for a row of `y[i, j]`, and `scale[i, j // 128]` for a group. Its *grain* says for how many along each axis.
The loops come in *tiers*, from the coarsest grain to the finest, so each value has a place where it is computed once:

    for i in range(M):                      rstd[i]
        for j_group in range(N // 128):     scale[i, j_group]
            for j in range(128):            y[i, 128 * j_group + j]
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from msgspec import Struct, field

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import free_variables
from vecc.ir.build import add, ceildiv, likely, lt, mul
from vecc.ir.expr import LAUNCH_LEVEL, ONE, ZERO, Expr, Op, variables, walk
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Region, Stage, outermost_reductions
from vecc.transform.reindexing import exact_quotient, inside_loops, part_variable, reindexed

Grain = dict[int, Expr]
"""For each axis of the leader, how many of its points share one value. All do along an axis that is missing."""


class CannotJoin(Exception):
    """Its text says why, for a user who asked for it."""


class Tier(Struct):
    grain: Grain
    loops: list[Loop] = field(default_factory=list)
    """Those that the coarser tiers lack."""
    index: dict[int, Expr] = field(default_factory=dict)
    """For each axis in the grain: which point, or which group of points, the loops have reached."""
    counts: dict[int, Expr] = field(default_factory=dict)
    """How many values each of those indices takes."""
    entry: list[Expr] = field(default_factory=list)
    """The conditions under which the loops reach any point."""
    guards: list[Expr] = field(default_factory=list)
    """Where the last group is partial."""


class RowLayout(Struct, frozen=True):
    tiers: list[Tier]
    places: dict[Stage, tuple[int, tuple[Expr, ...]]]
    """Each stage's tier, and its point there."""


def region_of(stage: Stage) -> Region:
    assert stage.array.region is not None
    return stage.array.region


def point_of(stage: Stage) -> tuple[Expr, ...]:
    return stage.assignments[0].indices


def lay_out(leader: Stage, members: Sequence[Stage], stored: Sequence[Stage], declared: Knowledge) -> RowLayout:
    """`members` has the leader too. The loops reach each point of those that are `stored` once."""
    axes = _Axes(leader, declared)
    grains = axes.grains_of(members)
    finest = [member for member in members if grains[member] == grains[leader]]
    wanted = [*grains.values(), *(grain for member in finest for grain in axes.grains_of_reductions(member))]
    ordered = sorted({tuple(sorted(each.items())): each for each in wanted}.values(), key=_fineness)
    tiers = [Tier(dict(sorted(grain.items()))) for grain in ordered]
    if not tiers[0].grain:
        raise CannotJoin("they share no axis")
    places = {member: ordered.index(grains[member]) for member in members}
    for n, (outer, tier) in enumerate(pairwise([Tier({}), *tiers])):
        axes.enter(outer, tier, [(each, list(grains[each])) for each in stored if places[each] == n], n)
    return RowLayout(tiers, {m: (n, tuple(tiers[n].index[axis] for axis in grains[m])) for m, n in places.items()})


def _fineness(grain: Grain) -> tuple[int, ...]:
    sizes = [size.integer for size in grain.values() if size.op is Op.CONST]
    return len(grain), sizes.count(1), -sum(sizes)


class _Axes:
    """Those of the leader. A stage's own grain lists them in the order of its own axes."""

    def __init__(self, leader: Stage, declared: Knowledge) -> None:
        self.leader, self.point, self.region, self.declared = leader, point_of(leader), region_of(leader), declared
        self._values = self._simplified(leader)
        self._covered: set[tuple[int, Expr]] = set()
        """Each axis and number of groups for which the bounds checks show that the groups hold all its points."""

    def _simplified(self, stage: Stage) -> list[Expr]:
        """At the leader's point, with `j >> 7` as `j // 128`."""
        exprs = stage.expressions()
        known = inside_loops(self.leader.pure_loops(self.region), exprs, self.declared)
        return reindexed(exprs, dict(zip(point_of(stage), self.point, strict=True)), known)

    def _same(self, a: Expr, b: Expr) -> bool:
        return a is b or simplify(a, self.declared) is simplify(b, self.declared)

    def _same_region(self, a: Region, b: Region) -> bool:
        return len(a) == len(b) and all(
            self._same(*pair) for x, y in zip(a, b, strict=True) for pair in zip(x, y, strict=True)
        )

    def grains_of(self, members: Sequence[Stage]) -> dict[Stage, Grain]:
        """By how the leader reads each, or else by its shape."""
        found = {self.leader: dict.fromkeys(range(len(self.point)), ONE)}
        for member in (each for each in members if not self._same_region(region_of(each), self.region)):
            found.update(dict.fromkeys([member], grain) if (grain := self._by_reads(member)) else {})
        for member in (each for each in members if each not in found):
            alike = (grain for other, grain in found.items() if self._same_region(region_of(other), region_of(member)))
            found[member] = next(alike, {}) or self._by_shape(member)
        return found

    def _by_reads(self, member: Stage) -> Grain | None:
        arrays, certain = {each.target.func for each in member.assignments}, always_evaluated(self._values)
        for call in (node for node in walk(self._values) if node.op is Op.REF and node.ref.func in arrays):
            parts = [_as_group(index) for index in call.args]
            grain = {self.point.index(variable): size for variable, size in parts if variable in self.point}
            if len(grain) == len(parts):
                if call in certain and member.array.buffer:
                    self._covered.update(zip(grain, (size for _, size in region_of(member)), strict=True))
                return grain
        return None

    def _by_shape(self, member: Stage) -> Grain:
        grain, axes = {}, iter(enumerate(self.region))
        for _, size in region_of(member):
            for axis, (_, extent) in axes:
                if group := self._quotient(extent, size) or self._rounded_quotient(extent, size):
                    grain[axis] = group
                    break
            else:
                raise CannotJoin(f"{member.array.name} has no value for each row or group of {self.leader.array.name}")
        return grain

    def _quotient(self, whole: Expr, divisor: Expr) -> Expr | None:
        if self._same(whole, divisor):
            return ONE
        quotient, rest = exact_quotient(*(self.declared.poly(simplify(e, self.declared)) for e in (whole, divisor)))
        return None if rest.terms or rest.constant or self.declared.least(quotient) < 0 else quotient.expr()

    def _rounded_quotient(self, whole: Expr, groups: Expr) -> Expr | None:
        """The size of a group, where the last may be partial."""
        sizes = (node.args[1] for node in walk([groups]) if node.op is Op.FLOORDIV and node.args[1].op is Op.CONST)
        return next((size for size in sizes if size.integer > 1 and self._same(groups, ceildiv(whole, size))), None)

    def grains_of_reductions(self, member: Stage) -> Iterable[Grain]:
        for node in outermost_reductions(self._values if member is self.leader else self._simplified(member)):
            grain, nodes = {}, walk([node])
            for variable in (each for each in free_variables(node) if each in self.point):
                sizes = {n.args[1] for n in nodes if n.op in (Op.FLOORDIV, Op.MOD) and n.args[0] is variable}
                is_grouped = len(sizes) == 1 and (size := sizes.pop()).level <= LAUNCH_LEVEL
                is_grouped = is_grouped and self._is_constant_in_groups(node, variable, size)
                grain[self.point.index(variable)] = size if is_grouped else ONE
            yield grain

    def _is_constant_in_groups(self, node: Expr, variable: Expr, size: Expr) -> bool:
        group, within = part_variable(variable, "_group"), part_variable(variable, "")
        loops = [Loop(group, ZERO, self.region[self.point.index(variable)][1]), Loop(within, ZERO, size)]
        moved = reindexed([node], {variable: add(mul(size, group), within)}, inside_loops(loops, [node], self.declared))
        return self.declared.range(size)[0] >= 0 and within not in variables(*moved)

    def enter(self, outer: Tier, tier: Tier, stored: Sequence[tuple[Stage, list[int]]], serial: int) -> None:
        """Give `tier` its loops. `stored` has the stages that are stored there, with the leader's axis for each of
        their own."""
        if not outer.grain.keys() <= tier.grain.keys():
            raise CannotJoin("their rows run along different axes")
        boxes = [(axis, box) for stage, axes in stored for axis, box in zip(axes, region_of(stage), strict=True)]
        for axis, size in tier.grain.items():
            own = [box for each, box in boxes if each == axis]
            if axis not in outer.grain:
                self._start_axis(tier, axis, own, serial)
            elif size is outer.grain[axis]:
                tier.index[axis], tier.counts[axis] = outer.index[axis], outer.counts[axis]
            else:
                self._divide_axis(outer, tier, axis, serial)
            covered = self.region[axis] if size is ONE else (ZERO, tier.counts[axis])
            if not all(self._same_region((box,), (covered,)) for box in own):
                raise CannotJoin(f"they differ in their extent along {self.point[axis].symbol.name}")
        tier.entry += [lt(loop.start, loop.stop) for loop in tier.loops]

    def _start_axis(self, tier: Tier, axis: int, stored: Sequence[tuple[Expr, Expr]], serial: int) -> None:
        variable, size, (start, extent) = self.point[axis], tier.grain[axis], self.region[axis]
        if size is not ONE:
            if start is not ZERO or self.declared.range(size)[0] < 0 or size is ZERO:
                raise CannotJoin(f"{variable.symbol.name} does not fall into groups from 0 on")
            count = stored[0][1] if stored else self._quotient(extent, size) or ceildiv(extent, size)
            holds_all = self._same(mul(count, size), extent) or self._same(count, ceildiv(extent, size))
            holds_all = holds_all or (axis, count) in self._covered
            if not holds_all or (size.op is not Op.CONST and not self._same(mul(count, size), extent)):
                raise CannotJoin(f"the groups may not cover {variable.symbol.name}")
            variable, extent = part_variable(variable, "_group", serial), count
        tier.loops.append(Loop(variable, start, add(start, extent)))
        tier.index[axis], tier.counts[axis] = variable, extent

    def _divide_axis(self, outer: Tier, tier: Tier, axis: int, serial: int) -> None:
        size, extent = tier.grain[axis], self.region[axis][1]
        if not (count := self._quotient(outer.grain[axis], size)) or outer.grain[axis] is ONE:
            raise CannotJoin(f"their groups along {self.point[axis].symbol.name} do not nest")
        variable = part_variable(self.point[axis], "" if size is ONE else f"_group{serial}", serial)
        tier.loops.append(Loop(variable, ZERO, count))
        tier.index[axis] = add(mul(count, outer.index[axis]), variable)
        tier.counts[axis] = mul(count, outer.counts[axis])
        if size is ONE and not self._same(tier.counts[axis], extent):
            tier.guards.append(likely(lt(tier.index[axis], extent)))
            if not self._same(outer.counts[axis], ceildiv(extent, count)):
                tier.entry.append(lt(mul(count, outer.index[axis]), extent))


def _as_group(index: Expr) -> tuple[Expr, Expr]:
    is_group = index.op is Op.FLOORDIV and index.args[1].level <= LAUNCH_LEVEL
    return (index.args[0], index.args[1]) if is_group else (index, ONE)
