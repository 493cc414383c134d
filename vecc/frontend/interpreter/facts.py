"""`assume(...)` and `--assume`."""

from __future__ import annotations

import ast

from vecc.frontend.interpreter import mistakes
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.leading_axes import is_ellipsis
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.values.builtins import BUILTINS
from vecc.frontend.values.model import Handle, Helper, Typed, TypeOrigin, Value, describe
from vecc.frontend.values.promotion import condition
from vecc.ir.build import all_of, refold
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, rewrite
from vecc.ir.pipeline import Buffer
from vecc.ir.wording import plural

_LAYOUT_FACTS = {"aligned": "aligned(a, 16)", "dense": "dense(a)", "owns_padding": "owns_padding(a)"}


def buffer_of(value: Value) -> Buffer:
    if isinstance(value, Handle) and value.function.buffer:
        return value.function.buffer
    raise Error(f"only a declared buffer has a layout, and this is {describe(value)}")


def stride(evaluator: SyntaxEvaluator, owner: Value, call: ast.Call, scope: NameScope) -> Typed:
    buffer = buffer_of(owner)
    if len(call.args) != 1 or call.keywords:
        raise Error("`stride` takes the number of one axis", help=f"write `{buffer.name}.stride(0)`")
    if buffer.leading and is_ellipsis(call.args[0]):
        return Typed(buffer.strides[0], TypeOrigin.INDEX)
    axis = evaluator.integer(call.args[0], scope, "an axis")
    if buffer.leading and not buffer.leading - len(buffer.shape) <= axis < 0:
        help = (
            f"count those after it from the end, as in `{buffer.name}.stride(-1)`, or write `{buffer.name}.stride(...)`"
        )
        raise Error(f"`{buffer.name}` has `...`, so it need not have an axis {axis}", help=help)
    if not buffer.leading and not 0 <= axis < len(buffer.shape):
        raise Error(f"`{buffer.name}` has {plural(len(buffer.shape), 'axis', 'axes')}, so it has no axis {axis}")
    return Typed(buffer.strides[axis], TypeOrigin.INDEX)


def assume(evaluator: SyntaxEvaluator, call: ast.Call, scope: NameScope) -> None:
    if call.keywords:
        raise Error("`assume` takes facts, not named arguments", help="compare with `==`")
    for argument in call.args:
        _add(evaluator, argument, scope)


def assume_option(evaluator: SyntaxEvaluator, scope: NameScope) -> None:
    """The text is what would stand between the brackets of `assume(...)`, or the whole call."""
    match scope.frame.source.only_expression("a fact, such as `W % 4 == 0` or `aligned(out, 16)`"):
        case ast.Call(ast.Name("assume"), parts, []) | ast.Tuple(parts):
            for part in parts:
                _add(evaluator, part, scope)
        case fact:
            _add(evaluator, fact, scope)


def _add(evaluator: SyntaxEvaluator, node: ast.expr, scope: NameScope) -> None:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        for part in node.values:
            _add(evaluator, part, scope)
        return
    match node:
        # A function may be named `dense`, and the fact must still be there for a report to suggest.
        case ast.Call(ast.Name(name)) if name in _LAYOUT_FACTS and not isinstance(scope.get(name), Helper):
            _add_layout(evaluator, name, node, scope)
        case ast.Call(ast.Name(name)) if hint := _misspelt_fact(name, scope):
            raise scope.error(f"`{name}` is not a fact", node.func, hint)
        case _:
            with scope.pointing_at(node):
                test = _on_each_leading_axis(evaluator, condition(evaluator.value(node, scope)))
                evaluator.builder.assume(scope.frame.source.text(node), test, scope.span(node))


def _on_each_leading_axis(evaluator: SyntaxEvaluator, test: Expr) -> Expr:
    """`a.stride(...)` was read as the stride of the first."""
    buffers = [each for each in evaluator.builder.buffers.values() if each.leading > 1]
    moves = [{each.strides[0]: each.strides[axis] for each in buffers} for axis in range(1, evaluator.leading.count)]
    return all_of(dict.fromkeys([test, *(rewrite(test, refold, move) for move in moves)])) if buffers else test


def _add_layout(evaluator: SyntaxEvaluator, name: str, call: ast.Call, scope: NameScope) -> None:
    builder, text, span = evaluator.builder, scope.frame.source.text(call), scope.span(call)
    if len(call.args) != (2 if name == "aligned" else 1) or call.keywords:
        raise Error(f"wrong arguments for `{name}`", span, f"write `{_LAYOUT_FACTS[name]}`")
    buffer = evaluator.expect(buffer_of, call.args[0], scope)
    if name == "owns_padding":
        builder.assume_owns_padding(text, buffer, span)
    elif name == "dense":
        builder.assume_dense(text, buffer, span)
    else:
        with scope.pointing_at(call.args[1]):
            builder.assume_aligned(text, buffer, evaluator.integer(call.args[1], scope, "an alignment"), span)


def _misspelt_fact(name: str, scope: NameScope) -> str | None:
    return None if scope.owner(name) or name in BUILTINS else mistakes.suggestion(name, _LAYOUT_FACTS)
