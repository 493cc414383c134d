"""Reads that may reach past the ends of a row, and what they find there.

`a[y, clamp(x - 1, 0, W - 1)]` reads, at `(y, x - 1)`, the array `a` with its edges repeated. A copy of `a` with such
edges in it, a *padded* copy, can be read with no tests at all.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import as_inequality, simplify
from vecc.analysis.stages.reads import row_axis
from vecc.ir.build import add, all_of, clamp, conjuncts, le, likely, maximum, minimum, select, sub
from vecc.ir.edges import moved_inside
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, ZERO, Expr, Op, Role, make, variables, walk
from vecc.ir.interning import cache_of_nodes
from vecc.ir.stage import RUNNING, Array, Ref, Stage
from vecc.ir.types import I64


class AxisEdges(NamedTuple):
    """The first and last index that is read as it is, where there is one, and how the others are moved inside."""

    first: Expr | None = None
    last: Expr | None = None
    kind: Literal["clamp", "mirror", "wrap"] = "clamp"


class Padding(NamedTuple):
    array: Array
    element: int
    version: int
    axes: tuple[AxisEdges, ...]
    outside: Expr | None
    """The value past the edges, if no index is moved."""

    def value_at(self, point: Sequence[Expr], ref: Ref) -> Expr:
        """It stays inside the array at any point, if the array is not empty."""
        assert self.array.region is not None
        indices, tests = [], []
        for at, (first, last, kind), (start, size) in zip(point, self.axes, self.array.region, strict=True):
            end = sub(add(start, size), 1)
            if self.outside:
                tests += [*([le(first, at)] if first else []), *([le(at, last)] if last else [])]
            elif kind != "clamp" and last:
                at = moved_inside(kind, at, add(last, 1))
            else:
                at = maximum(at, first) if first else at
                at = minimum(at, last) if last else at
            indices.append(at if (first, last) == (start, simplify(end, Knowledge())) else clamp(at, start, end))
        read = make(Op.REF, self.array.types[self.element], tuple(indices), ref)
        return select(likely(all_of(tests)), read, self.outside) if self.outside else read


class EdgeRead(NamedTuple):
    node: Expr
    """The read, with the choice around it if it has one."""
    ref: Ref
    point: tuple[Expr, ...]
    padding: Padding


def edge_reads(stage: Stage) -> Sequence[EdgeRead]:
    """Those that have edges along the row, and whose indices come from no data."""
    return _edge_reads(tuple(stage.expressions()))


def arrays_with_edges(stage: Stage) -> Collection[Array]:
    return {each.ref.func for each in edge_reads(stage)}


@cache_of_nodes
def _edge_reads(roots: tuple[Expr, ...]) -> Sequence[EdgeRead]:
    known, found = Knowledge(), []
    # No loop is so long that its variable wraps.
    known.ranges.update((each, (-(2**48), 2**48)) for each in variables(*roots) if each.symbol.role is Role.INDEX)
    for node in walk(roots, lambda node: node.level < DATA_LEVEL):
        call = node.args[1] if node.op is Op.SELECT and node.args[2].level <= LAUNCH_LEVEL else node
        if call.op is not Op.REF or call.ref.version == RUNNING or not call.ref.func.region:
            continue
        if any(each.level >= DATA_LEVEL or each.type.is_float for each in walk(call.args)):
            continue
        ref, point = call.ref, call.args
        if call is node:
            point, axes = zip(*(_before_moving(index, known) for index in call.args), strict=True)
        else:
            axes = _limits_in(node.args[0], point, known)
        if axes and axes[row_axis(ref.func)] != AxisEdges():
            outside = None if call is node else node.args[2]
            padding = Padding(ref.func, ref.element, ref.version, axes, outside)
            found.append(EdgeRead(node, ref, point, _at_own_edges(padding, known)))
    return found


def _before_moving(index: Expr, known: Knowledge) -> tuple[Expr, AxisEdges]:
    if index.op is Op.SELECT and index.args[0].op is Op.LIKELY:
        at = index.args[1]
        for _, last, _ in _limits_in(index.args[0], [at], known):
            for kind in ("mirror", "wrap") if last else ():
                if last and simplify(moved_inside(kind, at, add(last, 1)), known) is simplify(index, known):
                    return at, AxisEdges(ZERO, last, kind)
    limits: dict[Op, Expr] = {}
    at = index
    while at.op in (Op.MIN, Op.MAX) and at.op not in limits and at.level > LAUNCH_LEVEL:
        limit, moving = sorted(at.args, key=lambda arg: arg.level)
        # In the other order, the two give another index if the limits cross.
        if limit.level > LAUNCH_LEVEL or Op.MAX in limits:
            break
        limits[at.op], at = simplify(limit, known), moving
    return at, AxisEdges(limits.get(Op.MAX), limits.get(Op.MIN))


def _limits_in(condition: Expr, point: Sequence[Expr], known: Knowledge) -> tuple[AxisEdges, ...]:
    """Empty unless the condition only holds each index between launch formulas."""
    axes = [AxisEdges()] * len(point)
    for part in conjuncts(condition):
        if (gap := as_inequality(part, known)) is None or part.args[0].type is not I64 or gap.level <= LAUNCH_LEVEL:
            return ()
        for n, at in enumerate(map(known.poly, point)):
            if axes[n].first is None and (first := at.minus(gap)).level <= LAUNCH_LEVEL:
                axes[n] = axes[n]._replace(first=first.expr())
                break
            if axes[n].last is None and (last := at.plus(gap)).level <= LAUNCH_LEVEL:
                axes[n] = axes[n]._replace(last=last.expr())
                break
        else:
            return ()
    return tuple(axes)


def _at_own_edges(padding: Padding, known: Knowledge) -> Padding:
    """A read is inside its array, so `max(x - 1, 0)` and `min(x + 1, W - 1)` can share a copy with both limits."""
    axes = []
    for axis, (start, size) in zip(padding.axes, padding.array.region or (), strict=True):
        end = simplify(sub(add(start, size), 1), known)
        is_open = axis.first in (None, start) and axis.last in (None, end)
        axes.append(AxisEdges(start, end, axis.kind) if is_open else axis)
    return padding._replace(axes=tuple(axes))
