"""Take the helper of a `reduce` apart from what it reads, so that no pass need look inside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Op, rewrite, walk
from vecc.ir.folds import Combiner
from vecc.ir.pipeline import Loop, generator_nest
from vecc.ir.pipeline_builder.dependencies import Dependencies
from vecc.ir.types import Type

MOST_TERMS_IN_HELPER = 1024
"""Of a generator that uses the helper's arguments. It is written out."""


def closed(
    first: Sequence[Expr],
    second: Sequence[Expr],
    combined: Sequence[Expr],
    dependencies: Dependencies,
    new_variable: Callable[[str, Type], Expr],
) -> tuple[Combiner, list[Expr]]:
    """The helper with a variable for each largest part that does not depend on its arguments, and those parts."""
    own = {*first, *second}
    for node in reversed(walk(combined)):
        if node.op is Op.GENERATOR and not own.isdisjoint(dependencies.free(node)):
            _check_generator(node, dependencies)
            own.update(node.generator.variables)
    outside: list[Expr] = []

    def is_outside(node: Expr) -> bool:
        if is_free := own.isdisjoint(dependencies.free(node)):
            outside.extend([node] if node.level else [])
        return is_free

    for node in walk(combined, is_outside):
        if node.op in (Op.CALL, Op.CURRENT):
            span = node.call.span if node.op is Op.CALL else node.current.span
            help = "read it in the generator, and pass the value along in a tuple"
            raise Error("the helper of a `reduce` cannot read an array at an index that it works out", span, help)
    given = {node: new_variable("given", node.type) for node in outside}
    done = dict(given)
    results = tuple(rewrite(each, Expr.with_args, done) for each in combined)
    return Combiner(tuple(first), tuple(second), tuple(given.values()), results), outside


def _check_generator(node: Expr, dependencies: Dependencies) -> None:
    if node.generator.kind.startswith("arg"):
        message = f"the helper of a `reduce` cannot take the `{node.generator.kind}` of its arguments"
        raise Error(message, node.generator.span, "write `topk(..., 1)`, or compare them one by one")
    terms = 1
    for loop in (level for level in generator_nest(node) if isinstance(level, Loop)):
        start, stop = map(dependencies.as_constant, (loop.start, loop.stop))
        is_constant = start.op is stop.op is Op.CONST
        terms *= max(1, -((start.integer - stop.integer) // loop.step)) if is_constant else MOST_TERMS_IN_HELPER + 1
    if terms > MOST_TERMS_IN_HELPER:
        message = (
            f"a generator in the helper of a `reduce` needs constant bounds, and at most {MOST_TERMS_IN_HELPER:,} terms"
        )
        raise Error(message, node.generator.span)
    dependencies.spend(terms * len(walk([node])))
