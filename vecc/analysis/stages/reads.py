"""Questions about how a stage reads memory, which the automatic choices rest on.

A "call" is a read of an array (`Op.REF`). A "row" is an array's last axis or, if that is a few channels, its last two.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import add, mul
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, substitute, variables, walk
from vecc.ir.folds import is_long_list
from vecc.ir.interning import cache_of_nodes
from vecc.ir.layout import channel_count
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Array, Stage, iteration_count, reduction_levels

_MOST_UNROLLED, _SHORT_AXIS, _FEWEST_IN_ROW = 32, 16, 9
_LONGEST_STEP = 4
"""Lanes this many elements apart still share wide loads."""


def free_variables(expr: Expr) -> list[Expr]:
    """The index variables in `expr`, but for those that a reduction in it binds."""
    nodes = walk([expr], lambda node: node.level <= LAUNCH_LEVEL)
    bound = {variable for node in nodes if node.op is Op.REDUCTION for variable in node.reduction.variables}
    return [node for node in nodes if node.op is Op.VAR and node not in bound]


def calls_in(*exprs: Expr) -> list[Expr]:
    return [node for node in walk(exprs) if node.op is Op.REF]


def channels_of(array: Array) -> int | None:
    """The extent of its last axis, if that is a constant small enough to be taken for the channels of a pixel."""
    return channel_count(tuple(size for _, size in array.region or ()))


def short_axes(array: Array) -> dict[int, int]:
    """Those that a thread can unroll, or a tile hold whole, each with its constant extent."""
    sizes = enumerate(size for _, size in array.region or ())
    return {axis: size.integer for axis, size in sizes if size.op is Op.CONST and size.integer <= _SHORT_AXIS}


def row_axis(array: Array) -> int:
    """The axis along which rows run, counted from the end."""
    return -2 if channels_of(array) else -1


def runs_along(array: Array, indices: Sequence[Expr], variable: Expr) -> bool:
    """Whether consecutive values of the variable are close together in memory, as `x` is in `a[y, 2 * x]` and `y` is
    not.
    """
    axis = row_axis(array)
    if not indices or any(variable in variables(index) for index in indices[:axis]):
        return False
    index = indices[axis]
    if index.level >= DATA_LEVEL:
        return 0 < abs(Knowledge().poly(_before_edges(index)).coefficient(variable)) <= _LONGEST_STEP
    step = Knowledge().poly(index).coefficient(variable)
    through_floats = any(node.type.is_float for node in walk([index]))
    return variable in variables(index) and abs(step) <= _LONGEST_STEP and not through_floats


def _before_edges(index: Expr) -> Expr:
    if index.op is Op.SELECT and index.args[0].op is Op.LIKELY:
        return index.args[1]
    is_edge = index.op in (Op.MIN, Op.MAX, Op.MOD) and min(arg.level for arg in index.args) <= LAUNCH_LEVEL
    return _before_edges(max(index.args, key=lambda arg: arg.level)) if is_edge else index


def reads_along(calls: Sequence[Expr], variable: Expr) -> list[Expr]:
    return [call for call in calls if runs_along(call.ref.func, call.args, variable)]


def distinct_points(calls: Sequence[Expr], tile: Sequence[tuple[Expr, int]]) -> int:
    """How many different elements the calls read in a tile, which has so many consecutive values of each variable.

    For `a[x - 1]`, `a[x]` and `a[x + 1]`, a tile of four `x` reads 6.
    """
    known = Knowledge()
    known.ranges.update((variable, (0, 2**20)) for variable, _ in tile)
    indices = list(dict.fromkeys(index for call in calls for index in call.args))
    points: set[tuple[object, ...]] = set()
    for offsets in product(*(range(count) for _, count in tile)):
        at = {v: add(mul(count, v), offset) for (v, count), offset in zip(tile, offsets, strict=True)}
        moved = {index: simplify(substitute(index, at), known) for index in indices}
        points.update((call.ref.func, *(moved[index] for index in call.args)) for call in calls)
    return len(points)


def reduction_loops(node: Expr) -> list[Loop]:
    return [level for level in reduction_levels(node) if isinstance(level, Loop)]


def reductions_around(node: Expr, nodes: Sequence[Expr]) -> list[Expr]:
    """The reductions among `nodes` in whose loops `node` runs: it uses their variables, or they decide
    whether it runs.
    """
    free = set(free_variables(node))
    return [
        other
        for other in nodes
        if not free.isdisjoint(other.reduction.variables)
        or (not node.reduction.is_shared and node in _decided_by(other))
    ]


def _decided_by(reduction: Expr) -> list[Expr]:
    """The nodes that a reduction evaluates in only some of its iterations."""

    def varies(*exprs: Expr) -> bool:
        return not set(reduction.reduction.variables).isdisjoint(variables(*exprs))

    if varies(*reduction.args[2:]):
        return walk(reduction.args)
    lazy = [node for node in walk(reduction.args) if node.op in (Op.SELECT, Op.TABLE) and varies(node.args[0])]
    return walk(arg for node in lazy for arg in node.args[1:])


@cache_of_nodes
def constant_count(loop: Loop) -> int | None:
    if max(loop.start.level, loop.stop.level) >= DATA_LEVEL:
        return None  # Lowering puts such a bound in a variable, and no longer sees that the count is constant.
    count = simplify(iteration_count(loop), Knowledge())
    return count.integer if count.op is Op.CONST else None


def unrolled_trips(node: Expr) -> int | None:
    """How many terms a reduction has, if they are so few that it is unrolled."""
    counts = [constant_count(loop) for loop in reduction_loops(node)]
    total = prod(filter(None, counts))
    return total if None not in counts and not node.reduction.is_window and total <= _MOST_UNROLLED else None


def row_terms(stage: Stage) -> set[tuple[Array, Expr]]:
    """The elements of each point's own row that it reads, if they are so many that they were a generator's terms."""
    found = {
        (call.ref.func, call.args[-1]) for call in stage.calls() if call.args and call.args[:-1] == stage.last.indices
    }
    return found if len(found) >= _FEWEST_IN_ROW else set()


def fills_short_axis(node: Expr, point: Sequence[Expr]) -> bool:
    """Whether the several results of one long row fill the last of these axes, which is then no pixel's channels."""
    return bool(node.reduction.fold) and set(free_variables(node)) == set(point[:-1]) and is_row_reduction(node)


def is_row_reduction(node: Expr) -> bool:
    """Whether threads should share it: it is long, and no variable outside it walks along the rows that it reads."""
    counts = [constant_count(loop) for loop in reduction_loops(node)]
    calls = [c for c in calls_in(*node.args) if not set(node.reduction.variables).isdisjoint(variables(*c.args))]
    if node.reduction.is_window or (None not in counts and max(filter(None, counts), default=0) < 32):
        return False
    if is_long_list(node.reduction.fold) and reads_along(calls, node.reduction.variables[0]):
        return True  # Lanes could not each have such a list.
    free = free_variables(node)
    # A bound that follows another variable, as in a prefix sum of each row, gives each point its own reduction.
    # Those points already fill the machine, and share their reads unless each has a row of its own.
    stops = [loop.stop for loop in reduction_loops(node) if LAUNCH_LEVEL < loop.stop.level < DATA_LEVEL]
    if len(free) > 1 and stops and not any(set(free) <= set(variables(*call.args)) for call in calls):
        return False
    return not any(reads_along(calls, variable) for variable in free)
