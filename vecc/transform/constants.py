"""Sizes and scalars whose values are known become constants, as if the program had been written with them."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.build import refold
from vecc.ir.expr import TRUE, Expr, Op, const, make, rewrite
from vecc.ir.pipeline import Func, Pipeline
from vecc.ir.stage import map_level


def known_values(pipeline: Pipeline, declared: Knowledge, given: Mapping[str, int]) -> dict[Expr, Expr]:
    """Those that are `given`, and those that a fact such as `W == 2` fixes."""
    found = {}
    for each in (parameter.variable for parameter in pipeline.parameters if parameter.variable.type.is_int):
        least, greatest = declared.range(each)
        if (value := given.get(each.symbol.name, least if least == greatest else None)) is not None:
            found[each] = const(value, each.type)
    return found


def with_constants(pipeline: Pipeline, values: Mapping[Expr, Expr]) -> Pipeline:
    """It keeps its parameters, so it takes the same arguments."""
    funcs: dict[Func, Func] = {}
    done = dict(values)

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is Op.CALL:
            return make(Op.CALL, node.type, args, node.call._replace(func=funcs[node.call.func]))
        return refold(node, args)

    def change(expr: Expr) -> Expr:
        return rewrite(expr, rule, done)

    buffers = {each: replace(each, shape=tuple(map(change, each.shape))) for each in pipeline.buffers}
    for func in pipeline.funcs:
        update = func.update and replace(
            func.update,
            nest=tuple(map_level(level, change) for level in func.update.nest),
            indices=tuple(map(change, func.update.indices)),
            values=tuple(map(change, func.update.values)),
        )
        funcs[func] = replace(
            func,
            buffer=func.buffer and buffers[func.buffer],
            values=tuple(map(change, func.values)),
            previous=func.previous and funcs[func.previous],
            update=update,
        )
    facts = tuple(
        replace(fact, conditions=tuple(each for each in map(change, fact.conditions) if each is not TRUE))
        for fact in pipeline.facts
    )
    return replace(pipeline, buffers=tuple(buffers.values()), funcs=tuple(funcs.values()), facts=facts)
