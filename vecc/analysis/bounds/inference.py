"""Bounds inference: the region of each function, and the launch checks that keep each access inside its buffer."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from msgspec import Struct

from vecc.analysis.bounds import exact
from vecc.analysis.bounds.accesses import BoundedAccess, find_accesses
from vecc.analysis.bounds.checks import CLAMP_HELP, access_checks, implies
from vecc.analysis.bounds.conditions import NEVER, When, either, unproved
from vecc.analysis.bounds.formulas import all_hold, formula_of, possibly
from vecc.analysis.bounds.intervals import Interval, contains, hull_of_cases
from vecc.analysis.bounds.taps import merge_taps
from vecc.analysis.bounds.values import Values, pure_axes
from vecc.analysis.index.poly import Poly
from vecc.ir import build
from vecc.ir.errors import Error
from vecc.ir.expr import TRUE, ZERO, Expr, Op, walk
from vecc.ir.pipeline import Func, Pipeline
from vecc.ir.plan import Check

_MAX_SWEEPS = 10


class Extent(NamedTuple):
    """i64 launch formulas. `size` is never negative."""

    start: Expr
    size: Expr


class Bounds(Struct, frozen=True):
    checks: tuple[Check, ...]
    """They cover each function computed over its whole region, so they hold under any schedule."""
    regions: dict[str, tuple[Extent, ...] | None]
    """For each buffer and each function that is read, one box for all its versions; None if it is unbounded."""
    limits: dict[Func, tuple[Extent, ...]]
    """For an update that must not run over all of its function's region, the box that it does run over."""


class _Region(NamedTuple):
    """A box that is needed only where `when` holds."""

    when: When
    box: tuple[Interval, ...]


def infer_bounds(pipeline: Pipeline) -> Bounds:
    """Merging a stencil's taps gives far simpler regions, which are taken unless they would need another check."""
    try:
        simple, has_merged = _infer(pipeline, merges_taps=True)
    except Error:
        return _infer(pipeline, merges_taps=False)[0]
    if not has_merged or not simple.checks:
        return simple
    tight = _infer(pipeline, merges_taps=False)[0]
    return simple if {each.condition for each in simple.checks} <= {each.condition for each in tight.checks} else tight


def _infer(pipeline: Pipeline, merges_taps: bool) -> tuple[Bounds, bool]:
    """With whether any taps were merged."""
    # After `g[x] = f[x - 1]`, the update `f[x] = g[x]` needs more of the old f than it gives of the new.
    by_version: set[str] = set()
    while growing := (inference := _Inference(pipeline, by_version, merges_taps)).grow_regions():
        if growing.name in by_version:
            raise Error(
                f"the region of {growing.name} is unbounded: this update runs over all of it, "
                "and reaches further each time",
                growing.span,
                "clamp the indices, loop over a range, or give the new values a name of their own",
            )
        by_version.add(growing.name)
    accesses = [access for func in inference.funcs for access in inference.accesses[func]]
    outputs = [buffer.name for buffer in pipeline.buffers if buffer.direction != "In"]
    checks = access_checks(inference.facts, accesses, inference.shapes, outputs)
    regions: dict[str, tuple[Extent, ...] | None] = {}
    for name in inference.versions:
        regions[name] = inference.extents(name)
        checks += inference.overflow_checks(name)
    limits = {func: regions.pop(name) or () for func, name in inference.own_regions.items()}
    distinct = tuple({check.condition: check for check in checks[::-1]}.values())[::-1]
    return Bounds(distinct, regions, limits), inference.has_merged


def _versions_in_use(pipeline: Pipeline) -> dict[str, list[Func]]:
    versions: dict[str, list[Func]] = {}
    for func in pipeline.funcs:
        versions.setdefault(func.name, []).append(func)
    used = {buffer.name for buffer in pipeline.buffers}
    pending, seen = list(used), set[Expr]()
    while pending:
        nodes = walk(
            [root for func in versions.get(pending.pop(), ()) for root in func.expressions()], seen.__contains__
        )
        seen.update(nodes)
        read = {node.call.func.name for node in nodes if node.op is Op.CALL} - used
        used |= read
        pending += read
    return {name: funcs for name, funcs in versions.items() if name in used}


class _Inference:
    def __init__(self, pipeline: Pipeline, by_version: Container[str], merges_taps: bool) -> None:
        """Each update of a function in `by_version` gets a region of its own, inside that of the version before."""
        self.merges_taps, self.has_merged = merges_taps, False
        self.values = Values(pipeline)
        self.facts = self.values.facts
        self.versions = _versions_in_use(pipeline)
        self.funcs = [func for func in pipeline.funcs if func.name in self.versions and func.expressions()]
        self.buffers = {buffer.name: buffer for buffer in pipeline.buffers}
        self.shapes = {buffer.name: tuple(map(self.values.launch.extent, buffer.shape)) for buffer in pipeline.buffers}
        self.updated = {func.name for func in self.funcs if func.update}
        self.own_regions: dict[Func, str] = {}
        for name in [name for name in self.versions if name in by_version and name not in self.buffers]:
            for n, func in enumerate(self.versions[name][1:]):
                self.own_regions[func] = f"{name}.update({n})"
                self.versions[self.own_regions[func]] = [func]
            del self.versions[name][1:]
        # With no axis to be empty, a stored scalar is computed whether or not anything reads it.
        self.regions = {
            name: _Region(NEVER if funcs[0].rank else (), (Interval.between(0, -1),) * funcs[0].rank)
            for name, funcs in self.versions.items()
            if name not in self.buffers
        }
        self.included: set[tuple[str, _Region]] = set()
        self.domains: dict[Func, tuple[When, list[Interval]]] = {}
        self.accesses: dict[Func, list[BoundedAccess]] = {}

    def grow_regions(self) -> Func | None:
        """Consumers come first, so one sweep is enough unless an update widens a region that was already used.

        Gives the update that keeps doing so, if one does.
        """
        for _ in range(_MAX_SWEEPS):
            changed = [func for func in self.funcs[::-1] if self._visit(func)]
            if not changed:
                return None
        return next((func for func in changed if func.update), changed[0])

    def _region_name(self, func: Func) -> str:
        return self.own_regions.get(func, func.name)

    def _domain(self, func: Func) -> _Region:
        """Where a definition or update runs. Only the axes of its pure variables matter."""
        axes = pure_axes(func)
        if func.name in self.shapes:
            box = tuple(Interval(exact.ZERO, extent.shifted(-1)) for extent in self.shapes[func.name])
            return _Region(unproved(self.facts, [box[axis].high for axis in axes]), box)
        region = self.regions[self._region_name(func)]
        return region if axes else _Region((), region.box)

    def _visit(self, func: Func) -> bool:
        when, box = self._domain(func)
        pure = pure_axes(func)
        domain = (when, [box[axis] for axis in pure])
        if is_new := self.domains.get(func) != domain:
            self.domains[func] = domain
            self.accesses[func] = [] if when is NEVER else find_accesses(self.values, func, when, box)
            merged = merge_taps(self.accesses[func], when, self.facts) if self.merges_taps else self.accesses[func]
            self.has_merged |= len(merged) < len(self.accesses[func])
            for access in merged:
                if isinstance(target := access.target, Func) and target.name in self.regions:
                    self._include(access, self._region_name(target), frozenset(pure if target is func else ()))
        if func.previous and func in self.own_regions:
            when, box = self.regions[self.own_regions[func]]
            if when is not NEVER:
                kept = BoundedAccess(func.previous, box, when, func.span)
                self._include(kept, self._region_name(func.previous), frozenset())
        return is_new

    def _include(self, access: BoundedAccess, name: str, own_axes: frozenset[int]) -> None:
        """Widen a region, except along the axes on which an update only follows it."""
        old = self.regions[name]
        new = _Region(access.when, access.box)
        if (name, new) in self.included:
            return
        self.included.add((name, new))
        function = self.versions[name][0].name
        if function in self.updated and not all(index.is_bounded for index in new.box):
            message = f"{function} has updates, so it must be stored, but nothing bounds this index into it"
            raise Error(message, access.span, CLAMP_HELP)
        known, box = self.facts.given(new.when), []
        covered = old.when is not NEVER and (bool(own_axes) or not unproved(known, old.when))
        for axis, (have, want) in enumerate(zip(old.box, new.box, strict=True)):
            keep = axis in own_axes or (covered and contains(known, have, want))
            box.append(have if keep else hull_of_cases(self.facts, old.when, have, new.when, want))
        self.regions[name] = _Region(old.when if covered else either(self.facts, old.when, new.when), tuple(box))

    def _sizes(self, box: tuple[Interval, ...]) -> list[Poly]:
        return [exact.maximum(self.facts, index.high.minus(index.low).shifted(1), exact.ZERO) for index in box]

    def extents(self, name: str) -> tuple[Extent, ...] | None:
        facts = self.facts
        if name in self.shapes:
            return tuple(Extent(ZERO, formula_of(facts, extent).expr) for extent in self.shapes[name])
        when, box = self.regions[name]
        if not all(index.is_bounded for index in box):
            return None
        sizes = self._sizes(box)
        formulas = [build.select(all_hold(needs), size, 0) for size, needs in (formula_of(facts, s) for s in sizes)]
        # Where nothing reads the function, each of its steps gets an empty axis: if it can, one that varies anyway.
        emptied: set[int] = set()
        for axes in sorted(map(pure_axes, self.versions[name]), key=len):
            if axes and emptied.isdisjoint(axes):
                axis = min(axes, key=lambda axis: not sizes[axis].terms)
                needed = unproved(facts.given(unproved(facts, [sizes[each].shifted(-1) for each in axes])), when)
                formulas[axis] = build.select(possibly(facts, needed), formulas[axis], 0)
                emptied.add(axis)
        return tuple(Extent(formula_of(facts, index.low).expr, size) for index, size in zip(box, formulas, strict=True))

    def overflow_checks(self, name: str) -> Iterator[Check]:
        if name in self.regions and all(index.is_bounded for index in self.regions[name].box):
            when, box = self.regions[name]
            polys = [*self._sizes(box), *(end for index in box for end in (index.low, index.high))]
            needs = {need for poly in polys for need in formula_of(self.facts, poly).needs}
            if needs and (condition := implies(self.facts, when, all_hold(needs))) is not TRUE:
                message = f"an index into {name} may overflow 64 bits with these arguments"
                yield Check(condition, message, (), self.versions[name][0].span, CLAMP_HELP)
