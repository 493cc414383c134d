"""The value of each kind of expression."""

from __future__ import annotations

import ast
from functools import cache, partial, reduce
from inspect import Signature, signature

from vecc.frontend import limits
from vecc.frontend.interpreter import facts, generators, helpers, mistakes, orders, schedules, type_choices
from vecc.frontend.interpreter.evaluator import Handlers, SyntaxEvaluator
from vecc.frontend.interpreter.reduce import reduced
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.syntax.outline import subscript_indices
from vecc.frontend.values import edges, literals, operators, tables
from vecc.frontend.values.builtins import BUILTINS, YIELDING_NAMES, cast_to
from vecc.frontend.values.model import (
    Builtin,
    EdgeWrapper,
    Handle,
    Helper,
    TableValue,
    Typed,
    TypeOrigin,
    Value,
    describe,
    scalar,
)
from vecc.frontend.values.promotion import condition, is_bool
from vecc.ir.errors import Error
from vecc.ir.expr import FALSE, TRUE, Expr, Op, const, var
from vecc.ir.pipeline_builder.dependencies import is_index_variable
from vecc.ir.types import BOOL, I64, Type

_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.UAdd: "+",
    ast.USub: "-",
    ast.Invert: "~",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}


def symbol_of(op: ast.AST) -> str:
    if symbol := _SYMBOLS.get(type(op)):
        return symbol
    if isinstance(op, ast.MatMult):
        help = "write the sum, as in `sum(a[y, k] * b[k, x] for k in range(K))`"
        raise Error("`@` is not part of the pipeline language", help=help)
    raise Error("`in` and `is` are not part of the pipeline language", help="compare with `==` or `!=`")


def _plain_number(node: ast.expr) -> int | float | None:
    """Most entries of a large table are these, so they skip the evaluator and do not count as its steps."""
    is_negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    digits = node.operand if isinstance(node, ast.UnaryOp) and is_negated else node
    value = digits.value if isinstance(digits, ast.Constant) else None
    if type(value) is float or (type(value) is int and value.bit_length() <= limits.MAX_LITERAL_BITS):
        return -value if is_negated else value
    return None


def _constant(evaluator: SyntaxEvaluator, node: ast.Constant, scope: NameScope) -> Value:
    if isinstance(node.value, bool):
        return Typed(const(node.value, BOOL))
    if isinstance(node.value, int | float):
        return literals.checked(node.value)
    if isinstance(node.value, str):
        return node.value
    if node.value is ...:
        return evaluator.leading.index
    raise Error(f"`{scope.frame.source.text(node)[:40]}` is not a value in the pipeline language")


def _name(evaluator: SyntaxEvaluator, node: ast.Name, scope: NameScope) -> Value:
    name = node.id
    if owner := scope.owner(name):
        if name in owner.expired:
            message = f"`{name}` was assigned inside an update, and its value does not outlive that"
            raise Error(message, help="use another name inside the update")
        if name in owner.reassigned and owner.frame is not scope.frame:
            message = f"`{name}` is assigned inside the update that calls this helper, which cannot see that value"
            raise Error(message, help=f"pass `{name}` as an argument")
        evaluator.check_capture(owner.names[name], name, scope)
        return owner.names[name]
    is_index = name in scope.frame.outline.index_names
    if name in BUILTINS and not (is_index and name in YIELDING_NAMES):
        return BUILTINS[name]
    if is_index:
        return Typed(var(name), TypeOrigin.INDEX)
    raise mistakes.unknown_name(node, scope)


def _sequence(evaluator: SyntaxEvaluator, node: ast.List | ast.Tuple, scope: NameScope) -> Value:
    items = [evaluator.value(item, scope) if (number := _plain_number(item)) is None else number for item in node.elts]
    return tables.build(items, is_list=isinstance(node, ast.List))


def _binary(evaluator: SyntaxEvaluator, node: ast.BinOp, scope: NameScope) -> Value:
    if type_choices.is_union(node, scope):
        help = "write `T = f16 | f32` on a line of its own, and use `T`"
        raise Error("a choice of types needs a name at the top level", help=help)
    left, right = evaluator.expect(scalar, node.left, scope), evaluator.expect(scalar, node.right, scope)
    return evaluator.binary(symbol_of(node.op), left, right)


def _unary(evaluator: SyntaxEvaluator, node: ast.UnaryOp, scope: NameScope) -> Value:
    if isinstance(node.op, ast.Not):
        return Typed(operators.logical_not(evaluator.expect(condition, node.operand, scope)))
    return operators.unary(symbol_of(node.op), evaluator.expect(scalar, node.operand, scope))


def _logical(evaluator: SyntaxEvaluator, node: ast.BoolOp, scope: NameScope) -> Value:
    is_and = isinstance(node.op, ast.And)
    join, decided = (operators.logical_and, FALSE) if is_and else (operators.logical_or, TRUE)
    result = operators.logical_not(decided)
    for operand in node.values:
        if result is not decided:
            with evaluator.under_control_flow(result.op is not Op.CONST):
                result = join(result, evaluator.expect(condition, operand, scope))
    return Typed(result)


def _compare(evaluator: SyntaxEvaluator, node: ast.Compare, scope: NameScope) -> Value:
    symbols = [symbol_of(op) for op in node.ops]
    values = [evaluator.value(operand, scope) for operand in (node.left, *node.comparators)]
    return Typed(reduce(operators.logical_and, map(_compare_pair, symbols, values, values[1:])))


def _conditional(evaluator: SyntaxEvaluator, node: ast.IfExp, scope: NameScope) -> Value:
    test = evaluator.expect(condition, node.test, scope)
    if test.op is Op.CONST:
        return evaluator.value(node.body if test is TRUE else node.orelse, scope)
    with evaluator.under_control_flow():
        return tables.choose(Op.SELECT, test, [evaluator.value(node.body, scope), evaluator.value(node.orelse, scope)])


def _subscript(evaluator: SyntaxEvaluator, node: ast.Subscript, scope: NameScope) -> Value:
    base = evaluator.value(node.value, scope)
    if isinstance(base, Handle | EdgeWrapper):
        return edges.read(base, evaluator.indices(node, base.function, scope), scope.span(node))
    for part in subscript_indices(node) or [node.slice]:
        if not isinstance(base, TableValue):
            raise _wrong_use(base, "indexed", node.value, scope)
        at = evaluator.expect(partial(_table_index, evaluator), part, scope)
        base = tables.entry(base, at.integer) if at.op is Op.CONST else tables.index(base, at, scope.span(node))
    return base


def _table_index(evaluator: SyntaxEvaluator, value: Value) -> Expr:
    return evaluator.dependencies.index(cast_to(I64, value) if is_bool(scalar(value)) else value)


def _attribute(evaluator: SyntaxEvaluator, node: ast.Attribute, scope: NameScope) -> Value:
    owner = evaluator.value(node.value, scope)
    if node.attr == "address":
        return Typed(facts.buffer_of(owner).address, TypeOrigin.INDEX)
    help = "use the sizes and types that the declarations name"
    if node.attr in (*schedules.METHODS, "stride"):
        help = f"call it: `.{node.attr}(...)`"
    raise Error(f"{describe(owner)} has no attribute `{node.attr}`", help=help)


def _callee(evaluator: SyntaxEvaluator, node: ast.expr, scope: NameScope) -> Value:
    """A free index variable cannot be called, so here it hides no built-in."""
    if isinstance(node, ast.Name) and node.id in YIELDING_NAMES and not scope.owner(node.id):
        return BUILTINS[node.id]
    return evaluator.value(node, scope)


def _call(evaluator: SyntaxEvaluator, node: ast.Call, scope: NameScope) -> Value:
    if any(keyword.arg is None for keyword in node.keywords):
        raise Error("unpacking with `**` is not part of the pipeline language")
    if len({keyword.arg for keyword in node.keywords}) < len(node.keywords):
        raise Error("an argument is given twice")
    match node:
        case ast.Call(ast.Attribute(owner, "stride")):
            return facts.stride(evaluator, evaluator.value(owner, scope), node, scope)
        case ast.Call(ast.Attribute(owner, method)):
            return schedules.call(evaluator, evaluator.value(owner, scope), method, node, scope)
        case ast.Call(ast.Name("local"), [ast.Constant(str(name)), *_]):
            return schedules.local(evaluator, name, node, scope)
    callee = _callee(evaluator, node.func, scope)
    if not isinstance(callee, Helper | Builtin | Type):
        raise _wrong_use(callee, "called", node.func, scope)
    if isinstance(callee, Builtin) and (found := _over_generator(evaluator, callee.name, node, scope)) is not None:
        return found
    arguments = [evaluator.value(argument, scope) for argument in node.args]
    keywords = {str(keyword.arg): evaluator.value(keyword.value, scope) for keyword in node.keywords}
    if isinstance(callee, Helper):
        return helpers.expand(evaluator, callee, arguments, keywords, node, scope)
    if isinstance(callee, Type):
        if len(arguments) != 1 or keywords:
            raise Error(f"the cast `{callee}` takes one argument")
        return cast_to(callee, arguments[0])
    helpers.match_arguments(callee.name, _signature_of(callee), arguments, keywords)
    return callee.apply(*arguments, **keywords)


def _over_generator(evaluator: SyntaxEvaluator, name: str, call: ast.Call, scope: NameScope) -> Value:
    """The value of a built-in that is given a generator, or None for any other call."""
    if name == "reduce":
        return reduced(evaluator, call, scope)
    if name == "topk":
        return orders.largest(evaluator, call, scope)
    if name == "sorted":
        return orders.sorted_generator(evaluator, call, scope)
    return generators.reduction(evaluator, name, call, scope)


def _wrong_use(value: Value, use: str, node: ast.expr, scope: NameScope) -> Error:
    help = None
    if isinstance(value, Handle | EdgeWrapper | TableValue):
        help = "read it with square brackets, as in `f[y, x]`; the last axis is the innermost"
    elif isinstance(value, Helper | Builtin | Type):
        help = "call it with round brackets"
    elif isinstance(node, ast.Name) and isinstance(value, Typed):
        if is_index_variable(value.expr) and not scope.owner(node.id):
            return mistakes.unknown_name(node, scope)
        help = f"`{node.id}` names one value; define a function, `{node.id}[y, x] = ...`, to read other points"
    return scope.error(f"{describe(value)} cannot be {use}", node, help)


def _compare_pair(symbol: str, a: Value, b: Value) -> Expr:
    """Types and strings can be told apart too, for a helper to branch on."""
    if symbol in ("==", "!=") and isinstance(a, Type | str) and isinstance(b, Type | str):
        return const((a == b) == (symbol == "=="), BOOL)
    return operators.compare(symbol, scalar(a), scalar(b))


@cache
def _signature_of(builtin: Builtin) -> Signature:
    return signature(builtin.apply)


HANDLERS: Handlers = {
    ast.Constant: _constant,
    ast.Name: _name,
    ast.List: _sequence,
    ast.Tuple: _sequence,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _logical,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.Subscript: _subscript,
    ast.Attribute: _attribute,
    ast.Call: _call,
}
