"""Reads that may reach past the ends of a row, and what they find there.

`a[y, clamp(x - 1, 0, W - 1)]` reads, at `(y, x - 1)`, the array `a` with its edges repeated. A copy of `a` with such
edges in it, a *padded* copy, can be read with no tests at all.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.borders import limits_in, through_border
from vecc.analysis.stages.reads import row_axis
from vecc.ir.build import add, all_of, clamp, le, likely, maximum, minimum, select, sub
from vecc.ir.edges import moved_inside
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, make, walk
from vecc.ir.interning import cache_of_nodes
from vecc.ir.stage import RUNNING, Array, Ref, Stage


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
    """In the order of their reads, which is the same in every process."""
    return dict.fromkeys(each.ref.func for each in edge_reads(stage))


@cache_of_nodes
def _edge_reads(roots: tuple[Expr, ...]) -> Sequence[EdgeRead]:
    known, found = Knowledge(), []
    for node in walk(roots, lambda node: node.level < DATA_LEVEL):
        call = node.args[1] if node.op is Op.SELECT and node.args[2].level <= LAUNCH_LEVEL else node
        if call.op is not Op.REF or call.ref.version == RUNNING or not call.ref.func.region:
            continue
        if any(each.level >= DATA_LEVEL or each.type.is_float for each in walk(call.args)):
            continue
        ref, point = call.ref, call.args
        if call is node:
            point, axes = zip(*(_before_moving(index) for index in call.args), strict=True)
        else:
            axes = tuple(AxisEdges(*limits) for limits in limits_in(node.args[0], point) or ())
        if axes and axes[row_axis(ref.func)] != AxisEdges():
            outside = None if call is node else node.args[2]
            padding = Padding(ref.func, ref.element, ref.version, axes, outside)
            found.append(EdgeRead(node, ref, point, _at_own_edges(padding, known)))
    return found


def _before_moving(index: Expr) -> tuple[Expr, AxisEdges]:
    at, border = through_border(index)
    return at, AxisEdges(border.low, border.high, border.kind) if border and border.kind != "fill" else AxisEdges()


def _at_own_edges(padding: Padding, known: Knowledge) -> Padding:
    """A read is inside its array, so `max(x - 1, 0)` and `min(x + 1, W - 1)` can share a copy with both limits."""
    axes = []
    for axis, (start, size) in zip(padding.axes, padding.array.region or (), strict=True):
        end = simplify(sub(add(start, size), 1), known)
        is_open = axis.first in (None, start) and axis.last in (None, end)
        axes.append(AxisEdges(start, end, axis.kind) if is_open else axis)
    return padding._replace(axes=tuple(axes))
