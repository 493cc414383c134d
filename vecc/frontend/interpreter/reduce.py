"""`reduce(combine, generator, initial)`. The helper is expanded once, on variables that stand for its two arguments."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count
from typing import NamedTuple

from vecc.frontend import limits
from vecc.frontend.interpreter import generators, helpers
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.values import states, tables
from vecc.frontend.values.builtins import accumulated
from vecc.frontend.values.model import Builtin, Helper, Scalar, TableValue, Typed, Value, describe
from vecc.frontend.values.promotion import cast_expr, common_type, convert
from vecc.ir import networks
from vecc.ir.build import binary, eq, select
from vecc.ir.errors import Error, Span
from vecc.ir.expr import Expr, Op, const, rewrite, substitute, walk
from vecc.ir.folds import parts_of
from vecc.ir.pipeline import Loop, ReductionKind
from vecc.ir.pipeline_builder import PipelineBuilder
from vecc.ir.types import F32

_USAGE = "write `reduce(combine, (a[k] for k in range(N)), initial)`, where `combine` is a helper of two arguments"
_KINDS: dict[Op, ReductionKind] = {Op.ADD: "sum", Op.MUL: "prod", Op.MIN: "min", Op.MAX: "max"}
_EXPONENTIALS = ("exp", "exp2", "expm1")

_Combine = Callable[[Value, Value], Value]
_Levels = Sequence[tuple[Loop, Expr]]


class _Element(NamedTuple):
    """One number of the state."""

    first: Expr
    second: Expr
    """Variables, for its place in the helper's two arguments."""
    combined: Expr
    start: Expr
    term: Expr

    @property
    def kind(self) -> ReductionKind | None:
        """The built-in generator that combines it in the same way."""
        return _KINDS.get(self.combined.op) if set(self.combined.args) == {self.first, self.second} else None


def reduced(evaluator: SyntaxEvaluator, call: ast.Call, scope: NameScope) -> Value:
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    if len(arguments) != 3 or any(keyword.arg != "initial" for keyword in call.keywords):
        raise Error("`reduce` takes a helper, a generator or a table, and an initial value", help=_USAGE)
    helper, terms, start = arguments
    combine, initial = _combine_of(evaluator, helper, call, scope), evaluator.value(start, scope)
    if not isinstance(initial, Scalar | TableValue) or not states.flattened(initial, initial, "it"):
        raise scope.error(f"`reduce` cannot start from {describe(initial)}", start, _USAGE)
    if isinstance(terms, ast.GeneratorExp):
        return _Reducer(evaluator, combine, initial, call, scope).over(terms)
    if not isinstance(table := evaluator.value(terms, scope), TableValue):
        raise scope.error(f"`reduce` cannot reduce {describe(table)}", terms, _USAGE)
    values: list[Value] = [initial, *tables.unpack(table, len(table.items))]
    return reduce(combine, values)


def _combine_of(evaluator: SyntaxEvaluator, node: ast.expr, call: ast.Call, scope: NameScope) -> _Combine:
    helper = helpers.of_lambda(evaluator, node, scope) if isinstance(node, ast.Lambda) else evaluator.value(node, scope)
    if isinstance(helper, Builtin) and helper.name in ("min", "max"):
        return helper.apply
    if not isinstance(helper, Helper):
        raise scope.error(f"`reduce` cannot combine with {describe(helper)}", node, _USAGE)
    try:
        helper.signature.bind(None, None)
    except TypeError:
        help = "give it two, and unpack a tuple inside it: `m, s = a`"
        raise scope.error(
            f"`{helper.name}` cannot be called with two arguments, as `reduce` does", node, help
        ) from None
    return lambda a, b: helpers.expand(evaluator, helper, [a, b], {}, call, scope)


class _Reducer:
    def __init__(
        self, evaluator: SyntaxEvaluator, combine: _Combine, initial: Value, call: ast.Call, scope: NameScope
    ) -> None:
        self._evaluator, self._combine, self._initial, self._call, self._scope = (
            evaluator,
            combine,
            initial,
            call,
            scope,
        )

    def over(self, generator: ast.GeneratorExp) -> Value:
        evaluator, builder, span = self._evaluator, self._evaluator.builder, self._scope.span(self._call)
        initial = self._flat(self._initial, "the initial value")
        with evaluator.under_control_flow():
            levels, inner = generators.levels_of(evaluator, generator, self._scope, has_one_variable=False)
            term = evaluator.expect(lambda value: self._flat(value, "the term"), generator.elt, inner)
            first, second, combined = self._expanded(states.first_types(initial, term))
        starts, terms = ([convert(v, a.type) for v, a in zip(each, first, strict=True)] for each in (initial, term))
        columns = zip(first, second, combined, starts, terms, strict=True)
        elements = [_Element(a.expr, b.expr, *rest) for a, b, *rest in columns]
        results: dict[_Element, Expr] = {}
        for group in _groups(elements):
            own, loops = _with_new_variables(group, levels, builder) if results else (group, levels)
            results.update(zip(group, _results(own, loops, builder, span), strict=True))
        values = (Typed(results[each], a.origin) for each, a in zip(elements, first, strict=True))
        return states.shaped(values, self._initial)

    def _flat(self, value: Value, role: str) -> list[Scalar]:
        return states.flattened(value, self._initial, role)

    def _expanded(self, types: list[states.TypeAndOrigin]) -> tuple[list[Typed], list[Typed], list[Expr]]:
        """The helper's arguments and its result. An element's type widens until it holds what the helper gives."""
        builder = self._evaluator.builder
        for attempt in count():
            limits.spend(len(types) * attempt)
            first, second = ([Typed(builder.argument(name, t), origin) for t, origin in types] for name in "ab")
            result = self._combine(*(states.shaped(iter(each), self._initial) for each in (first, second)))
            leaves = self._flat(result, "the helper's result")
            if (wider := [common_type(pair) for pair in zip(first, leaves, strict=True)]) == types:
                break
            types = wider
        done: dict[Expr, Expr] = {}
        exprs = (convert(leaf, type) for leaf, (type, _) in zip(leaves, types, strict=True))
        return first, second, [rewrite(each, _with_safe_exponents, done) for each in exprs]


def _groups(elements: Sequence[_Element]) -> list[Sequence[_Element]]:
    """By generator. An `f32` total that no other element reads has its own, since only a `sum` never stalls."""
    read = set(walk([each.combined for each in elements if not each.kind]))
    free = [each for each in elements if each.kind and read.isdisjoint((each.first, each.second))]
    sums = [each for each in free if each.kind == "sum" and each.first.type is F32]
    if not sums:
        return [elements]
    if len(free) == len(elements):
        return [[each] for each in elements]
    return [[each for each in elements if each not in sums], *([each] for each in sums)]


def _with_new_variables(
    elements: Sequence[_Element], levels: _Levels, builder: PipelineBuilder
) -> tuple[Sequence[_Element], _Levels]:
    new: dict[Expr, Expr] = {}
    found = []
    for loop, condition in levels:
        own = builder.loop(
            loop.variable.symbol.name, substitute(loop.start, new), substitute(loop.stop, new), loop.step
        )
        new[loop.variable] = own.variable
        found.append((own, substitute(condition, new)))
    return [each._replace(term=substitute(each.term, new)) for each in elements], found


def _results(elements: Sequence[_Element], levels: _Levels, builder: PipelineBuilder, span: Span) -> Sequence[Expr]:
    """From one generator. A helper that only adds is a `sum`, with the accuracy and the rewrites that those have."""
    first, second, combined, starts, terms = zip(*elements, strict=True)
    if len(elements) == 1 and (kind := elements[0].kind):
        wide = accumulated(Typed(terms[0])).expr if kind in ("sum", "prod") else terms[0]
        total = cast_expr(builder.reduce(kind, wide, levels, span), terms[0].type)
        return [binary(combined[0].op, starts[0], total)]
    node = builder.combine(first, second, combined, terms, levels, span)
    assert node.generator.combiner
    has_terms, *totals = parts_of(node, node.generator.combiner, span)
    at = dict(zip((*first, *second), (*starts, *totals), strict=True))
    return networks.either(has_terms, [substitute(each, at) for each in combined], starts)


def _with_safe_exponents(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """In an exponent, the difference of equal infinities is 0.

    Online softmax scales by `exp(m1 - m2)`. Going from left to right, a masked term of -inf meets only a finite
    maximum, but in any other order it may meet another such term, and their difference would be NaN.
    """

    def safe(inner: Expr, args: tuple[Expr, ...]) -> Expr:
        new = inner.with_args(args)
        is_difference = inner.op is Op.SUB and inner.type.is_float and all(arg.level for arg in args)
        return select(eq(*args), const(0, inner.type), new) if is_difference else new

    if node.op is Op.MATH and node.function in _EXPONENTIALS:
        return node.with_args((rewrite(node.args[0], safe, {}),))
    return node.with_args(args)
