"""Buffers, parameters and sizes."""

from __future__ import annotations

import ast
from functools import partial

from vecc.frontend.interpreter import mistakes
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.leading_axes import is_ellipsis
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.syntax.outline import subscript_indices
from vecc.frontend.values.builtins import BUILTINS, YIELDING_NAMES
from vecc.frontend.values.model import Handle, NamedFunction, Typed, TypeOrigin, Value, describe
from vecc.frontend.values.promotion import stored
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Op, Role
from vecc.ir.pipeline import Direction
from vecc.ir.pipeline_builder import PipelineBuilder, checks
from vecc.ir.types import Type

_DIRECTIONS: dict[str, Direction] = {"In": "In", "Out": "Out", "InOut": "InOut"}


def declare(evaluator: SyntaxEvaluator, node: ast.AnnAssign, scope: NameScope) -> None:
    if scope.frame.helper:
        raise Error("a helper cannot hold a declaration", help="declare it at the top level, or drop the type")
    if not isinstance(target := node.target, ast.Name):
        raise scope.error("only a name can be declared", target, "a function takes its type from its value")
    match node.annotation:
        case ast.Subscript(ast.Name(direction)) as annotation if direction in _DIRECTIONS:
            if node.value:
                raise scope.error("a buffer cannot have a default", node.value, "define an output on its own line")
            _declare_buffer(evaluator, target, _DIRECTIONS[direction], annotation, scope)
        case ast.Subscript(ast.Name(name) as head) if not scope.owner(name):
            hint = mistakes.suggestion(name, _DIRECTIONS) or "write `In[f32, H, W]`, with the type first"
            raise scope.error(f"a buffer is `In`, `Out` or `InOut`, not `{name}`", head, hint)
        case ast.Name(name) | ast.Call(ast.Name(name)) if name in _DIRECTIONS:
            help = f"write `{name}[f32, H, W]`"
            raise scope.error("a buffer needs a type and dimensions, in square brackets", node.annotation, help)
        case annotation:
            type = evaluator.expect(element_type, annotation, scope)
            as_default = partial(_default, evaluator, target.id, type)
            default = evaluator.expect(as_default, node.value, scope) if node.value else None
            _check_unused(evaluator.builder, target, scope)
            scope.bind(target.id, Typed(evaluator.builder.scalar(target.id, type, default, scope.span(target))))


def _declare_buffer(
    evaluator: SyntaxEvaluator, target: ast.Name, direction: Direction, annotation: ast.Subscript, scope: NameScope
) -> None:
    builder = evaluator.builder
    element, *dimensions = subscript_indices(annotation) or [annotation.slice]
    if is_ellipsis(element):
        raise scope.error("a buffer's type comes first", element, f"write `{direction}[f32, ..., N]`")
    type = evaluator.expect(element_type, element, scope)
    leading: tuple[Expr, ...] = ()
    if dimensions and is_ellipsis(dimensions[0]):
        leading = evaluator.leading.declare(builder, scope.span(dimensions.pop(0))).sizes
    for count, dimension in enumerate(dimensions, len(leading) + 1):
        with scope.pointing_at(dimension):
            if is_ellipsis(dimension):
                raise Error("`...` can only come straight after the type", help=f"write `{direction}[f32, ..., N]`")
            checks.check_axis_count(count, "a buffer")
        _declare_sizes(builder, dimension, scope)
    shape = [evaluator.expect(partial(_extent, evaluator), dimension, scope) for dimension in dimensions]
    _check_unused(builder, target, scope)
    buffer = builder.buffer(target.id, direction, type, [*leading, *shape], scope.span(target), len(leading))
    function = NamedFunction(buffer.name, buffer, builder.versions[buffer.name], leading=len(leading))
    function.type_name = element.id if isinstance(element, ast.Name) else ""
    evaluator.functions[buffer.name] = function
    scope.bind(buffer.name, Handle(function))


def _declare_sizes(builder: PipelineBuilder, dimension: ast.expr, scope: NameScope) -> None:
    """A name in a dimension that has no meaning yet is a size."""
    nodes = list(ast.walk(dimension))
    applied = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in applied]
    for name in sorted(names, key=lambda node: (node.lineno, node.col_offset)):
        # `len` would be a fine name for a size, but `pi` and `u8` keep their meaning.
        is_reserved = isinstance(BUILTINS.get(name.id), float | Type) and name.id not in YIELDING_NAMES
        if not scope.owner(name.id) and not is_reserved:
            scope.bind(name.id, Typed(builder.size(name.id, scope.span(name)), TypeOrigin.INDEX))


def _check_unused(builder: PipelineBuilder, name: ast.Name, scope: NameScope) -> None:
    check_not_declared(builder, name.id, scope)
    if scope.owner(name.id):
        raise scope.error(f"`{name.id}` is already defined", name, "a declaration comes before any other use")


def check_not_declared(builder: PipelineBuilder, name: str, scope: NameScope) -> None:
    """An argument keeps its name to the end of the file, where facts and schedules are added."""
    if scope.frame.helper or not (meaning := builder.describe_argument(name)):
        return
    help = "pick another name"
    if name in builder.buffers and builder.buffers[name].direction != "In":
        help = f"assign to its elements, as in `{name}[y, x] = ...`, or {help}"
    elif name in builder.parameters and builder.parameters[name].variable.symbol.role is Role.SIZE:
        help = f"an undeclared name in a dimension is a size: move this line above that one, or {help}"
    raise Error(f"`{name}` is already {meaning}", help=help)


def element_type(value: Value) -> Type:
    if not isinstance(value, Type):
        raise Error(f"expected an element type, such as `f32`, but found {describe(value)}")
    return value


def _extent(evaluator: SyntaxEvaluator, value: Value) -> Expr:
    return evaluator.builder.dimension(evaluator.dependencies.index(value, "a dimension"))


def _default(evaluator: SyntaxEvaluator, name: str, type: Type, value: Value) -> float:
    default = evaluator.dependencies.as_constant(stored(value, type, name))
    if default.op is not Op.CONST:
        raise Error("a default must be a constant", help=f"to name a value, drop the type: `{name} = ...`")
    number: float = default.value
    return number
