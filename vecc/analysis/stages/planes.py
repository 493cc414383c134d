"""Find the sizes whose axes a whole pipeline treats as one, such as `H` and `W` of a batch norm.

Where the arrays have no gaps between rows, a plane of H x W is then the same as one row of H * W. Short or odd rows
waste most of their vectors on their ends, and the one long row does not.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from vecc.ir.expr import TRUE, ZERO, Expr, Op, Role, variables, walk
from vecc.ir.layout import channel_count
from vecc.ir.pipeline import Func, Guard, Loop, Pipeline, generator_nest
from vecc.ir.stage import level_expressions

_SEARCHES = ("argmin", "argmax", "topk")

_Pair = tuple[Expr, Expr]
"""Two sizes, or the two variables that run over them. The outer is first."""


def plane_sizes(pipeline: Pipeline) -> tuple[Expr, ...]:
    """Outermost first, and the last is a row's length. Empty if there are none.

    It is empty too if the launcher can merge the rows for each kernel, with no plan of its own. It can where there are
    no loops, and the rows that are written are those of the plane.
    """
    main = max((buffer.shape for buffer in pipeline.buffers), key=len, default=())
    shape = main[:-1] if channel_count(main) else main
    if len(shape) < 2 or pipeline.schedule or any(fact.owns_padding for fact in pipeline.facts):
        return ()
    first = len(shape) - 1
    written = (buffer.shape for buffer in pipeline.buffers if buffer.direction != "In")
    is_transposed = any(shape[-1] in own[:-1] and not channel_count(own) for own in written)
    if is_transposed or any(_nests(func) for func in pipeline.funcs):
        while first and _are_one(pipeline, (shape[first - 1], shape[first])):
            first -= 1
    return shape[first:] if first < len(shape) - 1 else ()


def flat_position(row: Expr, column: Expr, width: Expr) -> Expr | None:
    """`k`, if they are `k // width` and `k % width`."""
    is_flat = (row.op, column.op) == (Op.FLOORDIV, Op.MOD) and row.args == column.args and row.args[1] is width
    return row.args[0] if is_flat else None


def has_flat_reads(pipeline: Pipeline, sizes: Sequence[Expr]) -> bool:
    """Whether one index runs over a whole plane of these sizes. Lanes could not tell that they are neighbours."""
    nodes = walk(expr for func in pipeline.funcs for expr in func.expressions()) if sizes else ()
    return any(flat_position(*pair, sizes[-1]) for node in nodes if node.op is Op.CALL for pair in pairwise(node.args))


def _are_one(pipeline: Pipeline, sizes: _Pair) -> bool:
    if sizes[0] is sizes[1] or not all(each.op is Op.VAR and each.symbol.role is Role.SIZE for each in sizes):
        return False
    axes: dict[str, int] = {}
    for buffer in pipeline.buffers:
        if own := [axis for axis, extent in enumerate(buffer.shape) if not set(sizes).isdisjoint(variables(extent))]:
            if buffer.shape[own[0] : own[-1] + 1] != sizes:
                return False
            axes[buffer.name] = own[0]
    uses = [_Uses(func, sizes) for func in pipeline.funcs if func.values or func.update]
    others = {buffer.name for buffer in pipeline.buffers}.difference(axes)
    known = 0
    while known < len(axes):
        known = len(axes)
        for each in (*uses, *reversed(uses)):
            each.spread(axes)
    # A buffer with other sizes keeps its shape, so a plane is not a run of its elements.
    return others.isdisjoint(axes) and all(each.cannot_tell(axes) for each in uses)


def _nests(func: Func) -> list[Sequence[object]]:
    generators = (node for node in walk(func.expressions()) if node.op is Op.GENERATOR)
    nests = [*map(generator_nest, generators), func.update.nest if func.update else ()]
    return [[level for level in nest if level != Guard(TRUE)] for nest in nests if nest]


class _Uses:
    """What one definition or update does with two sizes. `axes` has the first of their axes in each array with them."""

    def __init__(self, func: Func, sizes: _Pair) -> None:
        self._func, self._sizes, self._nodes = func, sizes, walk(func.expressions())
        self._flat_indices = set[Expr]()
        self._accesses = [(func.name, func.update.indices if func.update else func.indices)]
        self._flat: list[tuple[str, int]] = []
        """The arrays that are read at `k // W, k % W`, with the first of those axes."""
        for call in (node for node in self._nodes if node.op is Op.CALL):
            name = call.call.func.name
            flat = [(name, axis) for axis, pair in enumerate(pairwise(call.args)) if flat_position(*pair, sizes[1])]
            self._flat += flat
            self._flat_indices.update(call.args if flat else ())
            self._accesses += [] if flat else [(name, call.args)]
        self._accesses += [(func.name, node.args) for node in self._nodes if node.op is Op.CURRENT]
        self._loops = [
            (outer.variable, inner.variable)
            for nest in _nests(func)
            for outer, inner in pairwise(nest)
            if isinstance(outer, Loop) and isinstance(inner, Loop)
            if [outer, inner] == [Loop(outer.variable, ZERO, sizes[0]), Loop(inner.variable, ZERO, sizes[1])]
        ]

    def _pairs(self, axes: dict[str, int]) -> set[tuple[Expr, ...]]:
        return {*self._loops, *(at[axes[name] : axes[name] + 2] for name, at in self._accesses if name in axes)}

    def spread(self, axes: dict[str, int]) -> None:
        """To each array that is indexed as one of those is."""
        pairs = self._pairs(axes)
        for name, axis in self._flat:
            axes.setdefault(name, axis)
        for name, indices in self._accesses:
            for axis, pair in enumerate(pairwise(indices)):
                if pair in pairs:
                    axes.setdefault(name, axis)

    def cannot_tell(self, axes: dict[str, int]) -> bool:
        """Whether it would compute the same if the outer axis had one element, and the inner all of both."""
        pairs, func = self._pairs(axes), self._func
        paired, pure = {each for pair in pairs for each in pair}, set(func.update.pure if func.update else func.indices)
        if len(paired) != 2 * len(pairs) or not all(pair in self._loops or pure.issuperset(pair) for pair in pairs):
            return False
        if any(sum(each in paired for each in at) != 2 * (name in axes) for name, at in self._accesses):
            return False
        if any(axes.get(name) != axis for name, axis in self._flat) or not paired.isdisjoint(self._flat_indices):
            return False
        loops = (level for nest in _nests(func) for level in nest if isinstance(level, Loop))
        if any(loop.stop in self._sizes and loop.variable not in paired for loop in loops):
            return False
        return paired.isdisjoint(self._values())

    def _values(self) -> Iterator[Expr]:
        """All that is used other than as a whole index."""
        update = self._func.update
        yield from (update or self._func).values
        yield from (each for level in (update.nest if update else ()) for each in level_expressions(level))
        for node in (each for each in self._nodes if each.op not in (Op.CALL, Op.CURRENT)):
            yield from node.args
            if node.op is Op.GENERATOR and node.generator.kind in _SEARCHES:
                yield from node.generator.variables
