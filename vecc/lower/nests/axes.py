"""The arithmetic of splits and fuses: each axis's extent, and its value in terms of the loops that remain.

A split by `n` cuts its axis into strips of `n` values, and its outer axis counts them. Where the extent is no multiple
of `n`, the split's tail says what becomes of the last strip.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from vecc.analysis.index.simplify import simplify
from vecc.ir.build import add, ceildiv, eq, floordiv, le, likely, lt, maximum, minimum, mod, mul, select, sub
from vecc.ir.expr import LAUNCH_LEVEL, TRUE, Expr, Role, const
from vecc.ir.layout import SMALL_SIZE
from vecc.ir.stage import Axis, Fuse, Loops, Split
from vecc.ir.stmt import LoopKind
from vecc.lower.context import Context


def shown_name(axis: Axis, loops: Loops) -> str:
    """After `vectorize(x, 4)` a schedule's `x` counts vectors, which a reader of an address must not take for `x`."""
    shadows = axis not in loops.roots and any(root.name == axis.name for root in loops.roots)
    return f"{axis.name}_outer" if shadows else axis.name


class Axes:
    def __init__(
        self, loops: Loops, extents: Mapping[Axis, Expr], variables: Mapping[Axis, Expr], context: Context
    ) -> None:
        """`extents` has each root's, and `variables` each leaf's value."""
        self.loops, self.context = loops, context
        self._extents, self._values = dict(extents), dict(variables)
        self.leaves = {leaf.axis: leaf for leaf in loops.leaves}
        self._made_by: dict[Axis, Split | Fuse] = {}
        self._used_by: dict[Axis, Split | Fuse] = {}
        for step in loops.transforms:
            whole, parts = [step.whole], [step.outer, step.inner]
            self._made_by.update(dict.fromkeys(parts if isinstance(step, Split) else whole, step))
            self._used_by.update(dict.fromkeys(whole if isinstance(step, Split) else parts, step))
        self.spread = next((s for s in loops.transforms if isinstance(s, Split) and s.tail in ("spread", "peel")), None)
        # With those tails an element is `shift + factor * vector + lane`. These variables stand for the parts, and for
        # the outer loop's extent, until the body has been built and its edges can be found.
        self.spread_vector = context.fresh(shown_name(self.spread.outer, loops) if self.spread else "vector")
        self.spread_shift = context.fresh("shift")
        self.spread_extent = context.fresh("threads", Role.DERIVED)

    def positions(self, axis: Axis) -> list[int]:
        """Where the leaves that make up an axis stand in the nest."""
        step = self._used_by.get(axis)
        if step is None:
            return [self.loops.leaves.index(self.leaves[axis])]
        parts = (step.outer, step.inner) if isinstance(step, Split) else (step.whole,)
        return [position for part in parts for position in self.positions(part)]

    def extent(self, axis: Axis) -> Expr:
        if axis not in self._extents:
            step = self._made_by[axis]
            if isinstance(step, Fuse):
                extent = self._fused_extent(step)
            elif axis is step.outer:
                extent = self.spread_extent if step is self.spread else ceildiv(self.extent(step.whole), step.factor)
            elif self._stops_early(step):
                extent = minimum(step.factor, sub(self.extent(step.whole), mul(step.factor, self.value(step.outer))))
            elif axis in self.leaves and self.leaves[axis].kind is LoopKind.GRID and step.tail == "guard":
                extent = minimum(step.factor, self.extent(step.whole))
            else:
                extent = const(step.factor)
            self._extents[axis] = extent
        return self._extents[axis]

    def _fused_extent(self, fuse: Fuse) -> Expr:
        """Each thread divides to find its plane, and that takes a hundred instructions in 64 bits."""
        extent, context = mul(self.extent(fuse.outer), self.extent(fuse.inner)), self.context
        may_limit = fuse in self._planes and context.may_limit_sizes and extent.level == LAUNCH_LEVEL
        if may_limit and context.known.range(extent)[1] > SMALL_SIZE:
            context.requires.append(le(extent, SMALL_SIZE))
            return minimum(extent, SMALL_SIZE)
        return extent

    @cached_property
    def _planes(self) -> list[Fuse]:
        """The fuses that make the outermost of a full grid's three loops, as of `n` and `c` in `a[n, c, y, x]`."""
        on_grid = [leaf.axis for leaf in self.loops.leaves[:3] if leaf.kind in (LoopKind.GRID, LoopKind.BLOCK)]
        found, axes = [], on_grid[:1] if len(on_grid) == 3 and self.context.target.has_threads else []
        while axes:
            if isinstance(step := self._made_by.get(axes.pop()), Fuse):
                found.append(step)
                axes += (step.outer, step.inner)
        return found

    def plane_facts(self) -> list[Expr]:
        """What holds inside that loop, but would not be proved: its parts are within their extents."""
        parts = [(self.value(axis), self.extent(axis)) for fuse in self._planes for axis in (fuse.outer, fuse.inner)]
        return [
            test
            for value, extent in parts
            if extent.level <= LAUNCH_LEVEL
            for test in (le(0, value), lt(value, extent))
        ]

    def _stops_early(self, split: Split) -> bool:
        """Whether the inner loop can simply be shorter in the last strip, and so needs no guard."""
        axis = split.inner
        while isinstance(step := self._used_by.get(axis), Split):
            axis = step.outer
        leaf = self.leaves.get(axis)
        can_stop = leaf is not None and (
            leaf.kind in (LoopKind.SERIAL, LoopKind.SLIDE)
            or (leaf.kind is LoopKind.THREAD and (leaf.steps > 1 or leaf.team.threads > 0))
        )
        inside = max(self.positions(split.outer)) < min(self.positions(split.inner))
        return split.tail == "guard" and can_stop and inside and not self.divides(split)

    def divides(self, split: Split) -> bool:
        return simplify(self.divisibility(split), self.context.known) is TRUE

    def divisibility(self, split: Split) -> Expr:
        return eq(mod(self.extent(split.whole), split.factor), 0)

    def value(self, axis: Axis) -> Expr:
        if axis not in self._values:
            step = self._used_by[axis]
            if isinstance(step, Fuse):
                value = (floordiv if axis is step.outer else mod)(self.value(step.whole), self.extent(step.inner))
            else:
                value = add(self._first_of_strip(step), self.value(step.inner))
            self._values[axis] = value
        return self._values[axis]

    def _first_of_strip(self, split: Split) -> Expr:
        if split is self.spread:
            return add(mul(split.factor, self.spread_vector), self.spread_shift)
        first = mul(split.factor, self.value(split.outer))
        if split.tail != "shift_inwards" or self.divides(split):
            return first
        last = sub(self.extent(split.whole), split.factor)
        if (
            self.context.target.has_threads
            and split.inner in self.leaves
            and self.leaves[split.inner].kind is LoopKind.JAM
        ):
            # Rows have no alignment to lose, so the last strip takes the same path as the others in its warp.
            return maximum(minimum(first, last), 0)
        return select(likely(le(first, last)), first, maximum(last, 0))

    def guard(self, split: Split) -> Expr:
        """The condition that keeps the last strip inside the whole."""
        if split is self.spread or self.divides(split) or self._stops_early(split):
            return TRUE
        return likely(lt(self.value(split.whole), self.extent(split.whole)))
