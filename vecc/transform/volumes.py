"""Find the functions that hold many values for each point of their reader, such as the weights of an adaptive filter.

With `w[y, x, j, i]` read at 49 constant `j, i`, storing it would take 49 times the image, in rows of 7.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.reads import short_axes
from vecc.ir.expr import DATA_LEVEL, Expr, Op, walk
from vecc.ir.stage import Array, Stage

_FEWEST_VALUES = 16
_MOST_NODES = 4000
"""That all their copies may add to the program, counting those that depend on data."""


def volumes_to_inline(stages: Sequence[Stage], decided: Mapping[Array, bool]) -> list[Array]:
    """From the last function back, as far as the code stays small. `decided` has those that are not open."""
    writers, copies, room = Counter(stage.array for stage in stages), dict[Array, int](), _MOST_NODES
    for stage in reversed(stages):
        array, axes = stage.array, _last_short_axes(stage.array)
        if prod(axes.values()) < _FEWEST_VALUES or array.buffer or array in decided or writers[array] > 1:
            continue
        reads = {(user, call.args) for user in stages for call in user.calls() if call.ref.func is array}
        are_fixed = all(_is_fixed(at[axis], user, copies) for user, at in reads for axis in axes)
        if stage.is_plain and are_fixed and all(_moves_with_each_point(at, user) for user, at in reads):
            count = sum(copies.get(user.array, 1) for user, _ in reads)
            nodes = count * sum(node.level >= DATA_LEVEL for node in walk(stage.expressions()))
            if nodes <= room:
                copies[array], room = count, room - nodes
    return list(copies)


def _last_short_axes(array: Array) -> dict[int, int]:
    """Those after the last long one, if there is a long one."""
    short = short_axes(array)
    last_long = max((axis for axis in range(len(array.region or ())) if axis not in short), default=None)
    return {axis: extent for axis, extent in short.items() if last_long is not None and axis > last_long}


def _moves_with_each_point(indices: Sequence[Expr], user: Stage) -> bool:
    """A value that a whole row shares, as in an outer product, is better stored."""
    moving = {atom for index in indices for atom, _ in Knowledge().poly(index).linear_terms()}
    return user.is_plain and all(v in moving or axis in _last_short_axes(user.array) for v, axis in user.pure)


def _is_fixed(index: Expr, user: Stage, inlined: Mapping[Array, int]) -> bool:
    """Whether it is a constant, once its user is inlined."""
    is_users_own = user.array in inlined and dict(user.pure).get(index) in _last_short_axes(user.array)
    return index.op is Op.CONST or is_users_own
