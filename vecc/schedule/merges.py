"""The axes that the launcher may merge into the rows."""

from __future__ import annotations

from collections.abc import Container, Sequence

from vecc.analysis.stages.dependence import is_order_free
from vecc.ir.build import all_of, any_of, eq, le, mul, refold
from vecc.ir.expr import ONE, ZERO, Expr, Op, Role, rewrite, variables, walk
from vecc.ir.layout import SMALL_SIZE, as_checked
from vecc.ir.pipeline import Buffer, Loop, Pipeline
from vecc.ir.plan import Merge
from vecc.ir.stage import Stage, level_expressions
from vecc.ir.types import I64


def dense_merges(stage: Stage, pipeline: Pipeline) -> tuple[Merge, ...]:
    """The ways in which the launcher may fold outer axes into the rows, from the innermost axis outwards.

    `out[y, x] = 2 * a[y, x]` on dense H x W buffers is the same as on one row of H * W, which has only one tail.
    """
    return tuple(_keeping_facts(merge, pipeline) for merge in possible_merges(stage).values())


def possible_merges(stage: Stage) -> dict[Expr, Merge]:
    """For each variable that would then have one value."""
    axes = _PointwiseAxes(stage)
    order = axes.variables
    if not order or not (inner := axes.in_buffers(order[-1])) or not (length := axes.sizes[order[-1]]):
        return {}
    merges = {}
    for distance, variable in enumerate(order[-2::-1], 1):
        rows, expected = axes.sizes.get(variable), {buffer: axis - distance for buffer, axis in inner.items()}
        if not rows or axes.in_buffers(variable) != expected or not _keeps_order(stage, order[-distance - 1 :]):
            break
        if any(factors.count(rows) != factors.count(length) for factors in axes.products):
            break
        strides = [(buffer.strides[axis - distance], buffer.strides[axis]) for buffer, axis in inner.items()]
        merges[variable] = _merge(rows, length, strides, [axes.sizes[each] or ONE for each in order[-distance:-1]])
    return merges


def _keeps_order(stage: Stage, merged: Sequence[Expr]) -> bool:
    """Whether one loop can stand for these. What stands between two of them would no longer run once for each row."""
    positions = [n for n, level in enumerate(stage.nest) if isinstance(level, Loop) and level.variable in merged]
    has_own_elements = all(set(merged).issubset(each.indices) for each in stage.assignments)
    is_adjacent = len(positions) == len(merged) and positions[-1] - positions[0] < len(merged)
    return has_own_elements or is_adjacent or is_order_free(stage)


def _merge(rows: Expr, length: Expr, strides: Sequence[tuple[Expr, Expr]], sizes_between: Sequence[Expr]) -> Merge:
    """`rows` rows of `length` as one. `strides` has each buffer's from row to row, and along a row."""
    already_merged = [eq(size, 1) for size in sizes_between]
    small = [le(rows, SMALL_SIZE), le(length, SMALL_SIZE), le(mul(rows, length), SMALL_SIZE), le(2, length)]
    no_gaps = [any_of([le(rows, 1), eq(pitch, mul(length, step))]) for pitch, step in strides]
    values = ((rows, ONE), (length, mul(rows, length)), *((pitch, ZERO) for pitch, _ in strides))
    return Merge(all_of([*already_merged, *small, *no_gaps]), values)


def _keeping_facts(merge: Merge, pipeline: Pipeline) -> Merge:
    """The kernel relies on the declared facts, so they must hold of the merged sizes too, as `W % 4 == 0` does."""
    changed = dict(merge.values)
    conditions = [each for fact in pipeline.facts for each in fact.conditions]
    tests = [as_checked(each, pipeline.buffers) for each in conditions if not is_bound_on(each, changed)]
    after = [rewrite(test, refold, dict(changed)) for test in tests if not changed.keys().isdisjoint(variables(test))]
    return Merge(all_of([merge.when, *after]), merge.values)


def is_bound_on(condition: Expr, merged: Container[Expr]) -> bool:
    """Such as `W <= 1024`. A kernel that may be merged is not told of it, since a merge gains far more."""
    return condition.op in (Op.LT, Op.LE) and any(each in merged for each in variables(condition))


class _PointwiseAxes:
    """Finds the variables that a stage uses only as plain indices, so it cannot tell if their axes are reshaped."""

    def __init__(self, stage: Stage) -> None:
        loops = stage.all_loops()
        self.variables = [loop.variable for loop in loops if loop.stop.level]
        """Those whose extent is not a constant, outermost first."""
        self.sizes = {loop.variable: _size_in(loop.stop) for loop in loops if loop.start is ZERO and loop.step == 1}
        self._accesses = [(call.ref.func, call.args) for call in stage.calls()]
        self._accesses += [(each.target.func, each.indices) for each in stage.assignments]
        self._as_values, self.products = _used_as_values(stage)
        others = (loop for loop in loops if not self.sizes.get(loop.variable))
        self._as_values.update(variables(*(bound for loop in others for bound in (loop.start, loop.stop))))
        self._as_values.update(variables(*(start for array, _ in self._accesses for start, _ in array.region or ())))

    def in_buffers(self, variable: Expr) -> dict[Buffer, int] | None:
        """The axis that the variable runs over in each buffer that has it; None if it or its size has another use."""
        size, found = self.sizes.get(variable), dict[Buffer, int]()
        if size is None or self._has_other_uses(variable, size):
            return None
        for array, indices in self._accesses:
            sized = [n for n, (_, extent) in enumerate(array.region or ()) if size in variables(extent)]
            if size in indices or sized != [n for n, index in enumerate(indices) if index is variable]:
                return None
            if sized:
                if not array.buffer or not self._can_reshape(array.buffer, sized, size):
                    return None
                found[array.buffer] = sized[0]
        return found

    def _has_other_uses(self, variable: Expr, size: Expr) -> bool:
        is_shared = list(self.sizes.values()).count(size) > 1
        return is_shared or not self._as_values.isdisjoint((variable, size))

    def _can_reshape(self, buffer: Buffer, axes: Sequence[int], size: Expr) -> bool:
        return len(axes) == 1 and buffer.shape[axes[0]] is size


def _used_as_values(stage: Stage) -> tuple[set[Expr], list[list[Expr]]]:
    """All that the stage uses other than as a whole index or a loop's bound, and the factors of each product of sizes.

    Those factors are no such use: the `H * W` of a mean stays the same when its rows are merged.
    """
    nodes = walk(stage.expressions())
    factors = _products_of_sizes(nodes)
    found = {arg for node in nodes if node.op is not Op.REF and node not in factors for arg in node.args}
    found |= {each.value for each in stage.assignments}
    found |= {expr for level in stage.nest if level not in stage.loops for expr in level_expressions(level)}
    found.update(_products_as_indices(stage))
    return found, [factors[each] for each in found if each in factors]


def _products_of_sizes(nodes: Sequence[Expr]) -> dict[Expr, list[Expr]]:
    """The factors of each size, constant and product of those."""
    factors = {node: [node] for node in nodes if _size_in(node) or node.op is Op.CONST}
    for node in (each for each in nodes if each.op is Op.MUL and each.type is I64):
        if all(arg in factors for arg in node.args):
            factors[node] = [factor for arg in node.args for factor in factors[arg]]
    return factors


def _products_as_indices(stage: Stage) -> list[Expr]:
    indices = [*(call.args for call in stage.calls()), *(each.indices for each in stage.assignments)]
    return [index for own in indices for index in own if index.op is Op.MUL]


def _size_in(extent: Expr) -> Expr | None:
    return extent if extent.op is Op.VAR and extent.symbol.role is Role.SIZE else None
