"""Buffers, parameters and sizes, and the constants that `-D` overrides."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from functools import partial

from vecc.frontend import limits
from vecc.frontend.interpreter import mistakes
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.syntax.outline import Outline, subscript_indices
from vecc.frontend.syntax.source import SourceText
from vecc.frontend.values.builtins import BUILTINS, YIELDING_NAMES
from vecc.frontend.values.model import Handle, NamedFunction, TableValue, Typed, TypeOrigin, Value, describe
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
            type = evaluator.expect(_element_type, annotation, scope)
            as_default = partial(_default, evaluator, target.id, type)
            default = evaluator.expect(as_default, node.value, scope) if node.value else None
            _check_unused(evaluator.builder, target, scope)
            scope.bind(target.id, Typed(evaluator.builder.scalar(target.id, type, default, scope.span(target))))


def _declare_buffer(
    evaluator: SyntaxEvaluator, target: ast.Name, direction: Direction, annotation: ast.Subscript, scope: NameScope
) -> None:
    builder = evaluator.builder
    element, *dimensions = subscript_indices(annotation) or [annotation.slice]
    type = evaluator.expect(_element_type, element, scope)
    for count, dimension in enumerate(dimensions, 1):
        with scope.pointing_at(dimension):
            checks.check_axis_count(count, "a buffer")
        _declare_sizes(builder, dimension, scope)
    shape = [evaluator.expect(partial(_extent, evaluator), dimension, scope) for dimension in dimensions]
    _check_unused(builder, target, scope)
    buffer = builder.buffer(target.id, direction, type, shape, scope.span(target))
    function = evaluator.functions[buffer.name] = NamedFunction(buffer.name, buffer, builder.versions[buffer.name])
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


def _element_type(value: Value) -> Type:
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


class Overrides:
    """The values of `-D`. Each replaces what the first top-level assignment to its name gives."""

    def __init__(self, define: Mapping[str, str]) -> None:
        self._unused = {name: SourceText(str(text).strip(), "-D") for name, text in define.items()}

    def apply(self, evaluator: SyntaxEvaluator, name: str, value: Value, scope: NameScope) -> Value:
        if scope.frame.helper or not (source := self._unused.pop(name, None)):
            return value
        if not _is_constant(evaluator, value):
            raise Error(f"-D can override only a constant or a type, and `{name}` is {describe(value)}")
        node = source.only_expression(f"a value for `{name}`, as in `-D {name}=3`")
        override = evaluator.value(node, scope.reading(source))
        if not _is_constant(evaluator, override) or isinstance(override, Type) != isinstance(value, Type):
            expected = "a type" if isinstance(value, Type) else "a constant"
            raise Error(f"`{name}` must be {expected}, but this is {describe(override)}", source.span(node))
        return override

    def check_all_used(self, builder: PipelineBuilder, outline: Outline) -> None:
        for name, source in self._unused.items():
            help = mistakes.suggestion(name, outline.assigned)
            if name in builder.parameters:
                help = f"`{name}` is given at run time; to compile for one value, assume `{name} == ...`"
            raise Error(f"{builder.file} has no top-level constant or type `{name}`", source.line_span(1), help)


def _is_constant(evaluator: SyntaxEvaluator, value: Value) -> bool:
    if isinstance(value, TableValue):
        limits.spend_on_entries(limits.ENTRIES_PER_STEP + len(value.items))
        return bool(value.literals) or all(_is_constant(evaluator, item) for item in value.items)
    if isinstance(value, Typed):
        return evaluator.dependencies.as_constant(value.expr).op is Op.CONST
    return isinstance(value, int | float | str | Type)
