"""Generators whose terms are put in order."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from vecc.frontend import limits
from vecc.frontend.interpreter import generators
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.values import sorting, tables
from vecc.frontend.values.model import TableValue, Typed, TypeOrigin, Value, describe, scalar
from vecc.frontend.values.promotion import condition, picked_from, widened, with_type
from vecc.ir.errors import Error, Span
from vecc.ir.expr import TRUE, ZERO, Expr, Op, const
from vecc.ir.folds import Part, part_of

_TOPK_USAGE = "write `values, indices = topk((a[k] for k in range(N)), 8)`"


def largest(evaluator: SyntaxEvaluator, call: ast.Call, scope: NameScope) -> Value:
    """The value of `topk(terms, k)`: a table of values, and one of their positions."""
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    if len(arguments) != 2 or any(keyword.arg != "k" for keyword in call.keywords):
        raise Error("`topk` takes a generator or a table, and how many terms to keep", help=_TOPK_USAGE)
    terms, span = arguments[0], scope.span(call)
    places = evaluator.integer(arguments[1], scope, "the `k` of `topk`")
    if not 1 <= places <= limits.MAX_LARGEST:
        raise scope.error(f"the `k` of `topk` is {places}, and must be from 1 to {limits.MAX_LARGEST}", arguments[1])
    with evaluator.under_control_flow():
        if isinstance(terms, ast.GeneratorExp):
            levels, inner = generators.levels_of(evaluator, terms, scope, has_one_variable=True)
            term = with_type(evaluator.expect(scalar, terms.elt, inner))
        elif isinstance(table := evaluator.value(terms, scope), TableValue):
            levels = [(loop := evaluator.builder.loop("k", ZERO, const(len(table.items))), TRUE)]
            term = with_type(scalar(tables.index(table, loop.variable, span)))
        else:
            raise scope.error(f"`topk` cannot search {describe(table)}", terms, _TOPK_USAGE)
    node = evaluator.builder.largest(places, widened(term).expr, levels, span)

    def column(element: int, like: Typed) -> TableValue:
        def at(place: Expr, span: Span) -> Value:
            return picked_from(
                [like], Typed(part_of(node, widened(like).type, Part(element, 2, span), place), like.origin)
            )

        return replace(tables.build([at(const(n), span) for n in range(places)]), at=at)

    return tables.build([column(0, term), column(1, Typed(ZERO, TypeOrigin.INDEX))])


def sorted_generator(evaluator: SyntaxEvaluator, call: ast.Call, scope: NameScope) -> Value:
    """The value of `sorted(... for ...)`, whose terms are written out. None for any other call."""
    if not call.args or not isinstance(generator := call.args[0], ast.GeneratorExp):
        return None
    if len(call.args) > 1 or any(keyword.arg != "reverse" for keyword in call.keywords):
        raise Error("`sorted` takes a generator or a table, and may take `reverse=True`")
    entries: list[Value] = []
    for inner in _iterations(evaluator, generator.generators, scope):
        sorting.check_length(len(entries) + 1)
        entries.append(evaluator.value(generator.elt, inner))
    reverse = evaluator.value(call.keywords[0].value, scope) if call.keywords else None
    return sorting.sorted_table(tables.build(entries), reverse=reverse)


def _iterations(
    evaluator: SyntaxEvaluator, clauses: Sequence[ast.comprehension], scope: NameScope
) -> Iterator[NameScope]:
    """The scope of each, in which the variables are constants."""
    if not clauses:
        yield scope
        return

    def constant(expr: Expr, node: ast.expr) -> Expr:
        if (folded := evaluator.dependencies.as_constant(expr)).op is not Op.CONST:
            help = "`topk` finds the largest terms of any generator"
            raise scope.error("`sorted` needs a generator whose bounds and conditions are constants", node, help)
        return folded

    clause = generators.synchronous(clauses[0])
    loop, _ = generators.loop(evaluator, clause.target, clause.iter, scope)
    for value in range(constant(loop.start, clause.iter).integer, constant(loop.stop, clause.iter).integer, loop.step):
        limits.spend()
        inner = scope.under_loop(loop.variable.symbol.name, Typed(const(value), TypeOrigin.INDEX))
        if all(constant(evaluator.expect(condition, test, inner), test) is TRUE for test in clause.ifs):
            yield from _iterations(evaluator, clauses[1:], inner)
