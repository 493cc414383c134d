"""The pipeline as if it had been written for one class of calls: with constants, and with axes in memory's order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.planes import flat_position
from vecc.ir.build import refold
from vecc.ir.expr import TRUE, ZERO, Expr, Op, const, make, rewrite
from vecc.ir.pipeline import Func, Loop, Pipeline
from vecc.ir.stage import Level, map_level


def known_values(pipeline: Pipeline, declared: Knowledge, given: Mapping[str, int]) -> dict[Expr, Expr]:
    """Those that are `given`, and those that a fact such as `W == 2` fixes."""
    found = {}
    for each in (parameter.variable for parameter in pipeline.parameters if parameter.variable.type.is_int):
        least, greatest = declared.range(each)
        if (value := given.get(each.symbol.name, least if least == greatest else None)) is not None:
            found[each] = const(value, each.type)
    return found


def specialized(
    pipeline: Pipeline,
    values: Mapping[Expr, Expr],
    orders: Mapping[str, Sequence[int]],
    extents: Mapping[Expr, Expr] = {},
    width: Expr | None = None,
) -> Pipeline:
    """It takes the same arguments. A buffer in `orders` gets its axes in that order, and so does each use of it.

    `extents` overrules `values` where a size is a whole axis, or the end of a loop. With the `width` of a plane that
    becomes one row, a read at `k // width, k % width` is at `0, k`.
    """
    funcs: dict[Func, Func] = {}
    done = dict(values)

    def in_order(name: str, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(indices[axis] for axis in orders[name]) if name in orders else indices

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is Op.CALL:
            callee = node.call.func
            for axis, pair in enumerate(pairwise(node.args)):
                if width and (position := flat_position(*pair, width)):
                    args = (*args[:axis], ZERO, change(position), *args[axis + 2 :])
            return make(Op.CALL, node.type, in_order(callee.name, args), node.call._replace(func=funcs[callee]))
        if node.op is Op.GENERATOR and extents:
            pairs = enumerate(zip(node.args, args, strict=True))
            args = tuple(extents.get(old, new) if n % 3 == 2 else new for n, (old, new) in pairs)
        return node.with_args(in_order(func.name, args)) if node.op is Op.CURRENT else refold(node, args)

    def change(expr: Expr) -> Expr:
        return rewrite(expr, rule, done)

    def extent(expr: Expr) -> Expr:
        return extents.get(expr) or change(expr)

    def level_of(level: Level) -> Level:
        new = map_level(level, change)
        return replace(new, stop=extent(level.stop)) if isinstance(level, Loop) else new

    buffers = {
        each: replace(
            each, shape=in_order(each.name, tuple(map(extent, each.shape))), order=(*orders.get(each.name, ()),)
        )
        for each in pipeline.buffers
    }
    for func in pipeline.funcs:
        if func.update and orders:
            done = dict(values)  # One helper's `Op.CURRENT` may stand in the updates of two functions.
        update = func.update and replace(
            func.update,
            nest=tuple(map(level_of, func.update.nest)),
            indices=in_order(func.name, tuple(map(change, func.update.indices))),
            values=tuple(map(change, func.update.values)),
        )
        funcs[func] = replace(
            func,
            buffer=func.buffer and buffers[func.buffer],
            indices=func.indices and in_order(func.name, func.indices),
            values=tuple(map(change, func.values)),
            previous=func.previous and funcs[func.previous],
            update=update,
        )
    facts = tuple(
        replace(fact, conditions=tuple(each for each in map(change, fact.conditions) if each is not TRUE))
        for fact in pipeline.facts
    )
    return replace(pipeline, buffers=tuple(buffers.values()), funcs=tuple(funcs.values()), facts=facts)
