"""`for v in range(...)`, and the reductions over it."""

from __future__ import annotations

import ast
from functools import partial
from typing import cast, get_args

from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.values.builtins import accumulated
from vecc.frontend.values.leading import row_count, row_numbered
from vecc.frontend.values.model import LeadingIndex, Typed, TypeOrigin, Value, scalar
from vecc.frontend.values.operators import logical_and
from vecc.frontend.values.promotion import cast_expr, condition, widened, with_type
from vecc.ir.build import cast_back
from vecc.ir.errors import Error
from vecc.ir.expr import TRUE, ZERO, Expr
from vecc.ir.pipeline import Loop, ReductionKind
from vecc.ir.types import BOOL, U8

_KINDS = set(get_args(ReductionKind)) - {"reduce", "topk"}
_POSITIONS = ("argmin", "argmax")


def loop(evaluator: SyntaxEvaluator, target: ast.expr, iterable: ast.expr, scope: NameScope) -> tuple[Loop, NameScope]:
    """The loop, and the scope of its body. Over `...` it counts the rows."""
    if evaluator.leading.is_named_by(iterable, scope):
        place, name = evaluator.leading.index, _variable_name(target, scope)
        made = evaluator.builder.loop(name, ZERO, row_count(place).expr)
        return made, scope.under_loop(name, row_numbered(made.variable, place.sizes))
    match iterable:
        case ast.Call(ast.Name("range"), arguments, []) if 1 <= len(arguments) <= 3:
            bound = partial(evaluator.dependencies.index, role="a bound of `range`")
            start, stop = [ZERO, *[evaluator.expect(bound, argument, scope) for argument in arguments[:2]]][-2:]
        case ast.Call(ast.Name("range")):
            raise scope.error("`range` takes one to three arguments, without names", iterable)
        case _:
            help = "count with `for k in range(len(table))`, and read `table[k]`"
            raise scope.error("a loop can only run over `range(...)` or the leading axes", iterable, help)
    name = _variable_name(target, scope)
    step = evaluator.integer(arguments[2], scope, "the step of `range`") if len(arguments) == 3 else 1
    with scope.pointing_at(arguments[-1]):
        made = evaluator.builder.loop(name, start, stop, step)
    return made, scope.under_loop(name, Typed(made.variable, TypeOrigin.INDEX))


def loops(
    evaluator: SyntaxEvaluator, target: ast.expr, iterable: ast.expr, scope: NameScope
) -> tuple[list[Loop], NameScope]:
    """Like `loop`, but with one for each axis of `...`, which spares a division in each row."""
    if not evaluator.leading.is_named_by(iterable, scope) or evaluator.leading.count == 1:
        made, inner = loop(evaluator, target, iterable, scope)
        return [made], inner
    sizes, name = evaluator.leading.index.sizes, _variable_name(target, scope)
    nest = [evaluator.builder.loop(f"{name}{axis}", ZERO, size) for axis, size in enumerate(sizes)]
    return nest, scope.under_loop(name, LeadingIndex(tuple(each.variable for each in nest), sizes))


def _variable_name(target: ast.expr, scope: NameScope) -> str:
    if not isinstance(target, ast.Name):
        raise scope.error("a loop variable must be a single name", target)
    return target.id


def synchronous(clause: ast.comprehension) -> ast.comprehension:
    if clause.is_async:
        raise Error("`async` is not part of the pipeline language")
    return clause


def levels_of(
    evaluator: SyntaxEvaluator, generator: ast.GeneratorExp, scope: NameScope, has_one_variable: bool
) -> tuple[list[tuple[Loop, Expr]], NameScope]:
    """Each loop with its condition, and the scope of the term."""
    levels: list[tuple[Loop, Expr]] = []
    for clause in map(synchronous, generator.generators):
        if has_one_variable:
            level, scope = loop(evaluator, clause.target, clause.iter, scope)
        else:
            (*outer, level), scope = loops(evaluator, clause.target, clause.iter, scope)
            levels += [(each, TRUE) for each in outer]
        test = TRUE
        for guard in clause.ifs:
            test = logical_and(test, evaluator.expect(condition, guard, scope))
        levels.append((level, test))
    return levels, scope


def reduction(evaluator: SyntaxEvaluator, kind: str, call: ast.Call, scope: NameScope) -> Typed | None:
    """The value of `kind(... for ...)`, or None for any other call."""
    if kind not in _KINDS or not call.args or not isinstance(generator := call.args[0], ast.GeneratorExp):
        return None
    if len(call.args) > 1 or call.keywords:
        raise Error(f"`{kind}` takes a generator and nothing else")
    with evaluator.under_control_flow():
        levels, scope = levels_of(evaluator, generator, scope, kind in _POSITIONS)
        term = evaluator.expect(partial(_term, kind), generator.elt, scope)
    result = evaluator.builder.reduce(cast(ReductionKind, kind), widened(term).expr, levels, scope.span(call))
    if kind in ("min", "max") and term.type.is_fp8:
        result = cast_back(result, term.type)
    return Typed(result, TypeOrigin.INDEX if kind in _POSITIONS else term.origin)


def _term(kind: str, value: Value) -> Typed:
    if kind in ("any", "all"):
        return Typed(condition(value))
    if kind in ("sum", "prod"):
        return accumulated(scalar(value))
    term = with_type(scalar(value))
    return Typed(cast_expr(term.expr, U8)) if term.type is BOOL and kind in _POSITIONS else term
