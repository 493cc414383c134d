"""`f[y, x] = value`, the first time."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from vecc.frontend import limits
from vecc.frontend.interpreter import mistakes
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.leading_axes import is_ellipsis
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.syntax.outline import subscript_indices
from vecc.frontend.values import tables
from vecc.frontend.values.leading import check_indices
from vecc.frontend.values.model import (
    Handle,
    NamedFunction,
    TableValue,
    Typed,
    TypeOrigin,
    Value,
    describe,
    scalar,
)
from vecc.frontend.values.promotion import stored, with_type
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, var
from vecc.ir.pipeline_builder import checks
from vecc.ir.pipeline_builder.dependencies import is_index_variable
from vecc.ir.wording import example_indices


def function_name(target: ast.Subscript, scope: NameScope) -> ast.Name:
    if not isinstance(target.value, ast.Name):
        help = "give all the indices in one pair of brackets, and assign a tuple whole: `f[y, x] = (a, b)`"
        raise scope.error("only a function's name can be indexed on the left", target, help)
    return target.value


def is_definition(target: ast.Subscript, scope: NameScope) -> bool:
    """Otherwise the assignment is an update."""
    name = function_name(target, scope).id
    known = scope.get(name)
    if scope.is_local(name):
        return isinstance(known, Handle) and not known.function.versions
    # A helper's names are its own, wherever the statement can be read as a definition.
    parts = subscript_indices(target)
    return not isinstance(known, Handle) or all(isinstance(part, ast.Name) or is_ellipsis(part) for part in parts)


def define(evaluator: SyntaxEvaluator, target: ast.Subscript, value: ast.expr, scope: NameScope) -> None:
    name = function_name(target, scope).id
    known = scope.get(name)
    output = known.function if isinstance(known, Handle) and scope.is_local(name) else None
    parts = subscript_indices(target)
    leading = _leading_indices(evaluator, parts[0], scope) if parts else ()
    names = _index_names(evaluator, parts[bool(leading) :], name, scope)
    indices = (*leading, *(index.expr for index in names.values()))
    if output and evaluator.updatable is not None:
        message = f"this helper fills `{output.name}`, and is called under a loop or a run-time condition"
        raise scope.error(message, target, "call it in a statement of its own")
    # The builder checks these too, but a wrong left side should be reported before what it causes on the right.
    if output and output.buffer:
        with scope.pointing_at(target):
            check_indices(output, bool(leading), len(indices), name)
        checks.check_rank(name, len(output.buffer.shape), len(indices))
    with scope.pointing_at(target):
        checks.check_axis_count(len(indices), "a function")
    if not scope.owner(name):
        _check_not_recursive(name, value, scope)
    unique_name, inner = output.name if output else _unique_name(name, scope), scope.inner(dict(names))
    result = evaluator.value(value, inner)
    with scope.pointing_at(value):
        elements = _elements(result, output)
    with finding_unbound_index(evaluator, [value], inner):
        evaluator.builder.define(unique_name, indices, [each.expr for each in elements], scope.span(target), name)

    function = output or NamedFunction(unique_name, None, evaluator.builder.versions[unique_name], leading=len(leading))
    function.is_tuple, function.origins = isinstance(result, TableValue), tuple(each.origin for each in elements)
    evaluator.functions[unique_name] = function
    if evaluator.updatable is not None:
        evaluator.updatable.add(function)
    if scope.frame.helper:
        scope.names.update(names)
    if not output:
        scope.bind(name, Handle(function))


def _unique_name(name: str, scope: NameScope) -> str:
    """A helper's function, or one whose name is later given to something else, is numbered. `local(...)` finds it."""
    if scope.frame.helper:
        return f"{scope.frame.helper}.{name}#{scope.frame.expansion}"
    return f"{name}#0" if name in scope.frame.outline.assigned else name


def _leading_indices(evaluator: SyntaxEvaluator, first: ast.expr, scope: NameScope) -> tuple[Expr, ...]:
    is_new_name = isinstance(first, ast.Name) and not scope.is_local(first.id)
    return evaluator.leading.index.indices if evaluator.leading.is_named_by(first, scope) and not is_new_name else ()


def _index_names(
    evaluator: SyntaxEvaluator, parts: list[ast.expr], function: str, scope: NameScope
) -> dict[str, Typed]:
    help = (
        f"define `{function}` everywhere first, as in `{function}[{example_indices(len(parts))}] = 0`, then update it"
    )
    names: dict[str, Typed] = {}
    for part in parts:
        if isinstance(part, ast.Slice):
            raise mistakes.unsupported(part, scope)
        if is_ellipsis(part):
            raise scope.error("only the first index can stand for the leading axes", part)
        if not isinstance(part, ast.Name):
            raise scope.error(f"each index in the definition of `{function}` must be a new name", part, help)
        index = scope.get(part.id) if scope.is_local(part.id) else Typed(var(part.id), TypeOrigin.INDEX)
        if not isinstance(index, Typed) or not is_index_variable(index.expr):
            meaning = None if scope.frame.helper else evaluator.builder.describe_argument(part.id)
            message = f"an index must be a new name, but `{part.id}` is already {meaning or describe(index)}"
            raise scope.error(message, part, f"pick another name, or {help}")
        with scope.pointing_at(part):
            checks.check_new_axis(index.expr, [earlier.expr for earlier in names.values()], help)
        if part.id == function:
            raise scope.error(f"`{function}` cannot be its own index", part, "pick another name")
        names[part.id] = index
    return names


def _check_not_recursive(name: str, value: ast.expr, scope: NameScope) -> None:
    for node in ast.walk(value):
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name) and node.value.id == name:
            help = f"define it first, then update it in a loop: `for k in range(1, N): {name}[k] += {name}[k - 1]`"
            raise scope.error(f"`{name}` is defined in terms of itself, which is a cycle", node, help)


def _elements(value: Value, output: NamedFunction | None) -> list[Typed]:
    if output and output.buffer:
        return [Typed(stored(value, output.buffer.type, output.name, output.type_name))]
    parts = tables.unpack(value, len(value.items)) if isinstance(value, TableValue) else [value]
    limits.spend(len(parts))
    # A default f32 keeps its origin, so that it is still refused if it meets an f64 after a read of this function.
    return [
        part
        if isinstance(part, Typed) and part.origin is TypeOrigin.DEFAULT_FLOAT
        else Typed(with_type(scalar(part)).expr)
        for part in parts
    ]


@contextmanager
def finding_unbound_index(evaluator: SyntaxEvaluator, syntax: Iterable[ast.AST], scope: NameScope) -> Iterator[None]:
    """If a value uses an index variable that the left side lacks, points at the name in `syntax` that brings it."""
    try:
        yield
    except checks.UnboundIndex as error:
        name, problem = error.variable.symbol.name, f"is not an index of {error.subject}"
        if evaluator.leading.declared and error.variable in evaluator.leading.declared.indices:
            help = "put `...` first on the left, or reduce over it, as in `sum(a[r, j] for r in ...)`"
            raise Error(f"the value depends on `...`, which {problem}", help=help) from None
        for node in [node for root in syntax for node in ast.walk(root) if isinstance(node, ast.Name)]:
            if node.id == name and not scope.owner(name):
                raise scope.error(f"`{name}` is not defined, and {problem}", node, error.help) from None
            if error.variable in evaluator.dependencies.free(scope.get(node.id)):
                raise scope.error(f"`{node.id}` depends on `{name}`, which {problem}", node, error.help) from None
        raise
