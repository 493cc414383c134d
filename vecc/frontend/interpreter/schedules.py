"""Recording the calls of a schedule. Their arity and meaning are the scheduler's to check."""

from __future__ import annotations

import ast
from typing import get_args

from vecc.frontend.interpreter import mistakes
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.values.model import EdgeWrapper, Handle, LeadingIndex, Typed, Value, describe
from vecc.ir.errors import Error
from vecc.ir.expr import Op
from vecc.ir.pipeline import DIRECTIVES, Directive, StageName
from vecc.ir.pipeline_builder.dependencies import is_index_variable
from vecc.ir.types import BOOL
from vecc.ir.wording import example_indices
from vecc.targets import TargetName

METHODS = (*DIRECTIVES, "update", "reduction")

_STAGE_FIRST = ("compute_at", "stage_at", "pad_at", "compute_with")
_LEADING_VARIABLES = {"split": 3, "tile": 6, "vectorize": 1, "unroll": 1, "partials": 1, "scan": 1, "chunk": 2}
"""How many loop variables come before the constants."""
_HABITS = {
    "parallel": "write `gpu_blocks(...)`; on the CPU, blocks are shared out among threads",
    "store_at": "a function is stored where it is computed: write `compute_at(g, v)`",
    "store_root": "a function is stored where it is computed: write `compute_root()`",
    "compute_inline": "write `inline()`",
    "bound": "state a size with `assume(...)`",
    **dict.fromkeys(("astype", "to", "float", "half"), "a type is its own cast, as in `u8(value)`"),
}


def call(evaluator: SyntaxEvaluator, owner: Value, method: str, node: ast.Call, scope: NameScope) -> StageName:
    assert isinstance(node.func, ast.Attribute)
    span = scope.frame.source.method_span(node.func, node)
    if method not in METHODS:
        help = _HABITS.get(method) or mistakes.suggestion(method, [*METHODS, "stride"])
        raise Error(f"`{method}` is not a schedule directive", span, help or f"they are {', '.join(DIRECTIVES)}")
    stage = _stage_of(owner)
    if method not in DIRECTIVES:
        number = _only_number(evaluator, method, node.args, node, scope)
        stage = StageName(stage.func, number) if method == "update" else stage._replace(reduction=number)
        evaluator.builder.require_stage(stage, span)
        return stage
    arguments = [_argument(evaluator, method, node.args, position, scope) for position in range(len(node.args))]
    options = [(str(keyword.arg), _option(evaluator, keyword.value, scope)) for keyword in node.keywords]
    evaluator.builder.schedule(Directive(stage, method, tuple(arguments), tuple(options), span))
    if method not in ("stage_at", "pad_at"):
        return stage
    if not arguments or not isinstance(consumer := arguments[0], StageName):
        raise Error(f"`{method}` needs a function and one of its loops", span, f"write `a.{method}(g, v)`")
    return StageName(consumer.copy_of(stage.func))


def local(evaluator: SyntaxEvaluator, name: str, node: ast.Call, scope: NameScope) -> Handle:
    """`local("blur.t", n)`. A top-level function is `local("f")`, for when its name has gone to something else."""
    functions = evaluator.functions
    number = _only_number(evaluator, "local", node.args[1:], node, scope)
    if function := functions.get(f"{name}#{number}") or (functions.get(name) if number == 0 else None):
        return Handle(function)
    parts = [known.partition("#") for known in functions]
    if expansions := [expansion or "0" for stem, _, expansion in parts if stem == name]:
        listed = ", ".join(expansions[:10]) + ", ..." * (len(expansions) > 10)
        raise Error(f"`{name}` is not defined in expansion {number}", help=f"so far it is defined in {listed}")
    help = mistakes.suggestion(name, [stem for stem, _, _ in parts]) or "a helper's functions exist once it is called"
    raise Error(f"there is no function `{name}`", help=help)


def targets_of(node: ast.With, scope: NameScope) -> list[str]:
    """The names in `with target("cuda", "amdgcn"):`. Elsewhere `target` is a name like any other."""
    match node.items:
        case [ast.withitem(ast.Call(ast.Name("target"), [_, *_] as names, []), None)]:
            return [_target_name(name, scope) for name in names]
    raise Error("`with` can only name the targets of a schedule", help='write `with target("cpu"):`')


def _target_name(node: ast.expr, scope: NameScope) -> str:
    if isinstance(node, ast.Constant) and node.value in get_args(TargetName):
        return str(node.value)
    known = ", ".join(f'"{name}"' for name in get_args(TargetName))
    raise scope.error("this is not the name of a target", node, f"use one of {known}")


def _stage_of(value: Value) -> StageName:
    if isinstance(value, StageName):
        return value
    if isinstance(value, Handle):
        return StageName(value.function.name)
    if isinstance(value, EdgeWrapper):
        indices = example_indices(value.function.leading + len(value.shape), value.function.leading)
        help = f"define a function from it, as in `padded[{indices}] = edge[{indices}]`, and schedule that"
        raise Error("an edge wrapper has no loops or storage to schedule", help=help)
    help = "only a function has loops: define one with indices, as in `f[y, x] = ...`"
    raise Error(f"{describe(value)} cannot be scheduled", help=help)


def _only_number(
    evaluator: SyntaxEvaluator, name: str, arguments: list[ast.expr], node: ast.Call, scope: NameScope
) -> int:
    if len(arguments) > 1 or node.keywords:
        raise Error(f"`{name}` takes one number")
    return evaluator.integer(arguments[0], scope, f"the number in `{name}`") if arguments else 0


def _argument(
    evaluator: SyntaxEvaluator, method: str, arguments: list[ast.expr], position: int, scope: NameScope
) -> str | int | StageName:
    node = arguments[position]
    if position == 0 and method in _STAGE_FIRST:
        return evaluator.expect(_stage_of, node, scope)
    variables = (3 if len(arguments) <= 4 else 6) if method == "gpu_tile" else _LEADING_VARIABLES.get(method)
    if isinstance(node, ast.Name) and (variables is None or position < variables):
        return _loop_variable(node.id, scope)
    return evaluator.expect(lambda value: _constant(evaluator, value, f"this argument of `{method}`"), node, scope)


def _loop_variable(name: str, scope: NameScope) -> str:
    """A name stands for itself, unless a helper was passed an index variable under it."""
    value = scope.get(name)
    if isinstance(value, LeadingIndex) and is_index_variable(value.indices[-1]):
        return str(value.indices[-1].symbol.name)
    if isinstance(value, Typed) and is_index_variable(value.expr) and value in scope.frame.arguments:
        return str(value.expr.symbol.name)
    return name


def _option(evaluator: SyntaxEvaluator, node: ast.expr, scope: NameScope) -> str | int:
    if isinstance(node, ast.Name) and not scope.owner(node.id):
        return node.id
    return evaluator.expect(lambda value: _constant(evaluator, value, "an option"), node, scope)


def _constant(evaluator: SyntaxEvaluator, value: Value, role: str) -> str | int:
    if isinstance(value, Typed) and value.type is BOOL and value.expr.op is Op.CONST:
        return int(value.expr.value)
    if isinstance(value, LeadingIndex) and is_index_variable(value.indices[-1]):
        return str(value.indices[-1].symbol.name)
    return value if isinstance(value, str) else evaluator.dependencies.integer(value, role)
