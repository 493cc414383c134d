"""`def`: a helper is expanded at each call."""

from __future__ import annotations

import ast
from inspect import BoundArguments, Parameter, Signature

from msgspec.structs import replace

from vecc.frontend import limits
from vecc.frontend.interpreter import mistakes
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.values.model import Helper, Value
from vecc.ir.errors import Error


def define(evaluator: SyntaxEvaluator, node: ast.FunctionDef, scope: NameScope) -> Helper:
    arguments = node.args
    if node.decorator_list:
        raise scope.error("a decorator is not part of the pipeline language", node.decorator_list[0])
    if arguments.vararg or arguments.kwarg:
        raise Error("a helper cannot take `*` or `**` arguments", help="pass a tuple")
    kinds = [
        *((argument, Parameter.POSITIONAL_ONLY) for argument in arguments.posonlyargs),
        *((argument, Parameter.POSITIONAL_OR_KEYWORD) for argument in arguments.args),
        *((argument, Parameter.KEYWORD_ONLY) for argument in arguments.kwonlyargs),
    ]
    limits.spend(len(kinds))
    given = [*arguments.defaults, *arguments.kw_defaults]
    defaults = [evaluator.value(default, scope) if default else Parameter.empty for default in given]
    defaults = [Parameter.empty] * (len(kinds) - len(given)) + defaults
    pairs = zip(kinds, defaults, strict=True)
    try:
        signature = Signature([Parameter(argument.arg, kind, default=default) for (argument, kind), default in pairs])
    except ValueError as error:
        raise Error(str(error)) from None

    def run(arguments: dict[str, Value], depth: int) -> Value:
        expansion, passed = evaluator.expansions[node.name], tuple(arguments.values())
        evaluator.expansions[node.name] += 1
        frame = replace(scope.frame, helper=node.name, expansion=expansion, depth=depth, arguments=passed)
        return evaluator.run_body(node.body, NameScope(frame, scope, dict(arguments)))

    return Helper(node.name, signature, run)


def of_lambda(evaluator: SyntaxEvaluator, node: ast.Lambda, scope: NameScope) -> Helper:
    result = ast.copy_location(ast.Return(node.body), node.body)
    definition = ast.copy_location(
        ast.FunctionDef(name="lambda", args=node.args, body=[result], decorator_list=[]), node
    )
    return define(evaluator, definition, scope)


def match_arguments(
    name: str, signature: Signature, arguments: list[Value], keywords: dict[str, Value]
) -> BoundArguments:
    try:
        return signature.bind(*arguments, **keywords)
    except TypeError as error:
        unknown = [keyword for keyword in keywords if keyword not in signature.parameters]
        if unknown:
            help = mistakes.suggestion(unknown[0], signature.parameters)
            raise Error(f"`{name}` has no argument named `{unknown[0]}`", help=help) from None
        help = f"it is called as `{name}({', '.join(signature.parameters)})`"
        raise Error(f"wrong arguments for `{name}`: {error}", help=help) from None


def expand(
    evaluator: SyntaxEvaluator,
    helper: Helper,
    arguments: list[Value],
    keywords: dict[str, Value],
    call: ast.Call,
    caller: NameScope,
) -> Value:
    name = helper.name
    bound = match_arguments(name, helper.signature, arguments, keywords)
    bound.apply_defaults()
    limits.spend(limits.MAX_STEPS // limits.MAX_EXPANSIONS + len(bound.arguments))
    if caller.frame.depth >= limits.MAX_HELPER_DEPTH:
        raise Error(
            f"the recursion of `{name}` is more than {limits.MAX_HELPER_DEPTH:,} calls deep",
            help="end it with an `if` on constants",
        )
    try:
        result = helper.run(bound.arguments, caller.frame.depth + 1)
    except Error as error:
        if caller.frame.helper:
            raise
        file = caller.frame.source.file
        where = f"line {call.lineno}" + (f" of {file}" if error.span and error.span.file != file else "")
        raise Error(f"{error.message} (in the call of `{name}` on {where})", error.span, error.help) from None
    evaluator.check_capture(result, name, caller, list(bound.arguments.values()))
    return result
