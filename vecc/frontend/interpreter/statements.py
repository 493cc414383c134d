"""The effect of each kind of statement."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from vecc.frontend import limits
from vecc.frontend.interpreter import definitions, facts, helpers, mistakes, schedules
from vecc.frontend.interpreter.declarations import check_not_declared, declare
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.expressions import HANDLERS, symbol_of
from vecc.frontend.interpreter.leading_axes import LeadingAxes
from vecc.frontend.interpreter.overrides import Overrides
from vecc.frontend.interpreter.scope import CallFrame, NameScope
from vecc.frontend.interpreter.type_choices import TypeChoices
from vecc.frontend.interpreter.updates import UpdateReader, first_target
from vecc.frontend.syntax.files import DefinedName, ParsedFile
from vecc.frontend.syntax.outline import assigned_names, nested_statements
from vecc.frontend.values import tables
from vecc.frontend.values.model import Handle, Helper, TableValue, Value, describe, scalar
from vecc.frontend.values.promotion import condition
from vecc.ir.errors import Error
from vecc.ir.expr import TRUE, Expr, Op
from vecc.ir.pipeline import StageName
from vecc.ir.pipeline_builder import PipelineBuilder


class Returned(NamedTuple):
    value: Value


class Interpreter:
    def __init__(self, builder: PipelineBuilder, overrides: Overrides, leading: LeadingAxes, target: str) -> None:
        self.overrides, self._target = overrides, target
        self.evaluator = SyntaxEvaluator(builder, leading, HANDLERS, self._run_helper)
        self.choices = TypeChoices(self.evaluator, overrides)
        self._modules: dict[str, NameScope] = {}

    def run_file(self, file: ParsedFile) -> NameScope:
        """After those that it imports. Gives its top-level names."""
        scope = self._modules[file.module] = NameScope(CallFrame(file.source, file.outline, file.module))
        for node in file.source.statements:
            if isinstance(node, ast.ImportFrom):
                self._import(node, scope)
            else:
                self.run([node], scope)
        return scope

    def _import(self, node: ast.ImportFrom, scope: NameScope) -> None:
        other = self._modules[str(node.module)]
        for alias in node.names:
            name = alias.asname or alias.name
            with scope.pointing_at(alias):
                limits.spend()
                if alias.name not in other.names:
                    message = f"{other.frame.source.file} has no helper, constant or type `{alias.name}`"
                    raise Error(message, help=mistakes.suggestion(alias.name, other.names))
                check_not_declared(self.evaluator.builder, name, scope)
            scope.bind(name, other.names[alias.name])
            self.choices.rebind(DefinedName(scope.frame.module, name), DefinedName(other.frame.module, alias.name))

    def run(self, body: list[ast.stmt], scope: NameScope) -> Returned | None:
        for node in body:
            try:
                limits.spend()
                if returned := self._statement(node, scope):
                    return returned
            except Error as error:
                if error.span:
                    raise
                raise scope.located(error, node) from None
            except RecursionError:
                if scope.frame.helper:
                    raise
                raise scope.error("expressions and helper calls are nested too deeply here", node) from None
        return None

    def _run_helper(self, body: list[ast.stmt], scope: NameScope) -> Value:
        returned = self.run(body, scope)
        return returned.value if returned else None

    def _statement(self, node: ast.stmt, scope: NameScope) -> Returned | None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant(str())):
                pass
            case ast.AnnAssign():
                declare(self.evaluator, node, scope)
                self.choices.note_declaration(node, scope)
            case ast.Assign([ast.Name() as name]) if self.choices.assign(name, node.value, scope):
                pass
            case ast.Assign([ast.Subscript() as target]) if definitions.is_definition(target, scope):
                definitions.define(self.evaluator, target, node.value, scope)
            case ast.Assign([ast.Subscript() as target]) | ast.AugAssign(ast.Subscript() as target):
                UpdateReader(self.evaluator, target, scope).finish(node, target, scope)
            case ast.Assign() | ast.AugAssign():
                self._assign(node, scope, lambda name, value: self._bind(name, value, scope))
            case ast.For():
                self._run_update([node], self._begin_update([node], scope), scope)
            case ast.If():
                return self._if(node, scope)
            case ast.With():
                with self.evaluator.builder.only_scheduling(self._target in schedules.targets_of(node, scope)):
                    return self.run(node.body, scope)
            case ast.FunctionDef():
                check_not_declared(self.evaluator.builder, node.name, scope)
                scope.bind(node.name, helpers.define(self.evaluator, node, scope))
            case ast.Return(value):
                if not scope.frame.helper:
                    raise Error("`return` is outside a helper", help="a pipeline's results are its `Out` buffers")
                return Returned(self.evaluator.value(value, scope) if value else None)
            case ast.Expr(ast.Call(ast.Name("assume")) as call) if not isinstance(scope.get("assume"), Helper):
                facts.assume(self.evaluator, call, scope)
            case ast.Expr(value):
                self._discard(value, scope)
            case _:
                raise mistakes.unsupported(node, scope)
        return None

    def _discard(self, node: ast.expr, scope: NameScope) -> None:
        value = self.evaluator.value(node, scope)
        is_helper_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and scope.owner(node.func.id)
        if not is_helper_call and not isinstance(value, StageName):
            help = "assign with `=`, or state a fact with `assume(...)`" if isinstance(node, ast.Compare) else None
            raise Error(f"this line has no effect: it is only {describe(value)}", help=help)

    def _assign(self, node: ast.Assign | ast.AugAssign, scope: NameScope, bind: Callable[[str, Value], None]) -> None:
        """An assignment to names."""
        if isinstance(node, ast.Assign):
            targets, value = node.targets, _snapshot(self.evaluator.value(node.value, scope))
        else:
            old, operand = [self.evaluator.expect(scalar, side, scope) for side in (node.target, node.value)]
            targets, value = [node.target], self.evaluator.binary(symbol_of(node.op), old, operand)
        pending = [(target, value) for target in reversed(targets)]
        while pending:
            target, value = pending.pop()
            if isinstance(target, ast.Name):
                check_not_declared(self.evaluator.builder, target.id, scope)
                if value is None:
                    raise scope.error("this call returns nothing", node.value, "end the helper with `return ...`")
                bind(target.id, _snapshot(value))
            elif isinstance(target, ast.Tuple | ast.List):
                pending += reversed(list(zip(target.elts, tables.unpack(value, len(target.elts)), strict=True)))
            else:
                help = "assign to each function in a statement of its own, or hold a tuple: `f[x] = (a, b)`"
                raise scope.error("expected a name here", target, help if isinstance(target, ast.Subscript) else None)

    def _bind(self, name: str, value: Value, scope: NameScope) -> None:
        scope.bind(name, self.overrides.apply(self.evaluator, name, value, scope))
        if not scope.frame.helper:
            self.choices.rebind(DefinedName(scope.frame.module, name))

    def _test(self, node: ast.If, scope: NameScope) -> Expr:
        return self.evaluator.dependencies.as_constant(self.evaluator.expect(condition, node.test, scope))

    def _if(self, node: ast.If, scope: NameScope) -> Returned | None:
        """A branch on constants, or else the guard of an update. Only the condition's value tells which.

        A guard may read the function being updated, so the update has to begin before the condition is evaluated.
        """
        update = None
        if target := first_target(node.body):
            with suppress(Error):
                update = UpdateReader(self.evaluator, target, scope)
        test = self._test(node, scope)
        if test.op is Op.CONST:
            if update:
                update.abandon()
            return self.run(node.body if test is TRUE else node.orelse, scope)
        _check_no_else(node, scope)
        update = update or self._begin_update([node], scope)
        update.enter_guard(node, test)
        self._run_update(node.body, update, scope)
        return None

    def _begin_update(self, nest: list[ast.stmt], scope: NameScope) -> UpdateReader:
        if target := first_target(nest):
            return UpdateReader(self.evaluator, target, scope)
        if isinstance(nest[0], ast.If):
            message = "an `if` on a run-time value can only guard an update, such as `f[i] += 1`"
            raise Error(message, help=_SELECT_HELP)
        raise Error("a `for` loop must end in an update of a function, such as `f[i] += 1`", help=_CARRY_HELP)

    def _run_update(self, body: list[ast.stmt], update: UpdateReader, outer: NameScope) -> None:
        outer.reassigned = assigned_names(body)
        with self.evaluator.under_control_flow():
            self._run_nest(body, update, outer)
        outer.reassigned = frozenset()

    def _run_nest(self, body: list[ast.stmt], update: UpdateReader, outer: NameScope) -> None:
        scope = outer.inner({})
        pending = _last_first(body)
        while pending:
            node = pending.pop()
            try:
                match node:
                    case ast.For():
                        _check_last(pending, scope)
                        _check_no_else(node, scope)
                        scope, pending = update.enter_loop(node, scope), _last_first(node.body)
                    case ast.If() if (test := self._test(node, scope)).op is Op.CONST:
                        pending += _last_first(node.body if test is TRUE else node.orelse)
                    case ast.If():
                        _check_no_else(node, scope)
                        _check_last(pending, scope)
                        update.enter_guard(node, test)
                        pending = _last_first(node.body)
                    case ast.Assign([ast.Subscript() as target]) | ast.AugAssign(ast.Subscript() as target):
                        _check_last(pending, scope)
                        update.finish(node, target, scope)
                        _forget_assigned(scope, outer)
                        return
                    case ast.Assign() | ast.AugAssign():
                        self._assign_in_nest(node, update, pending[:1], scope)
                    case ast.Expr() | ast.AnnAssign() | ast.FunctionDef() | ast.Return():
                        raise _not_in_update(node, scope)
                    case _:
                        raise mistakes.unsupported(node, scope)
            except Error as error:
                raise scope.located(error, node) from None
        # A condition on constants has ruled the assignment out.
        update.abandon()
        _forget_assigned(scope, outer)

    def _assign_in_nest(
        self, node: ast.Assign | ast.AugAssign, update: UpdateReader, last: list[ast.stmt], scope: NameScope
    ) -> None:
        def bind(name: str, value: Value) -> None:
            if any(name in (level.outer_reads or ()) for level in scope.chain()):
                raise Error(f"`{name}` would carry a value from one iteration to the next", help=_CARRY_HELP)
            if self.evaluator.dependencies.free(value) and _has_loop(last):
                value = update.frozen(name, value)
            scope.bind(name, value)

        self._assign(node, scope, bind)


_SELECT_HELP = "choose between values with `a if condition else b`"
_CARRY_HELP = "reduce a generator, as in `sum(a[k] for k in range(N))`, or update a function: `total[()] += a[k]`"


def _snapshot(value: Value) -> Value:
    """After `old = f`, `old` keeps the values that `f` has now, through later updates of `f`."""
    if isinstance(value, TableValue) and not value.indices and any(isinstance(item, Handle) for item in value.items):
        return tables.build([item.snapshot() if isinstance(item, Handle) else item for item in value.items])
    return value.snapshot() if isinstance(value, Handle) else value


def _last_first(body: list[ast.stmt]) -> list[ast.stmt]:
    """As a stack to pop from, without `pass` and docstrings."""
    limits.spend(len(body))
    return [
        node
        for node in reversed(body)
        if not isinstance(node, ast.Pass) and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]


def _has_loop(body: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.For) for node in nested_statements(body))


def _check_last(pending: list[ast.stmt], scope: NameScope) -> None:
    if pending:
        raise _not_in_update(pending[-1], scope)


def _not_in_update(node: ast.stmt, scope: NameScope) -> Error:
    return scope.error(
        "an update is one assignment, which ends its nest of `for`, `if` and local names",
        node,
        "write a loop for each assignment, or update several values together as a tuple: `f[i] = (a, b)`",
    )


def _check_no_else(node: ast.If | ast.For, scope: NameScope) -> None:
    if node.orelse:
        what = "a loop" if isinstance(node, ast.For) else "an `if` on a run-time value"
        raise scope.error(f"{what} cannot have an `else`", node, _SELECT_HELP if isinstance(node, ast.If) else None)


def _forget_assigned(innermost: NameScope, outer: NameScope) -> None:
    """Once an update ends, the outer names that it assigned to cannot be read."""
    for scope in innermost.chain():
        if scope is outer:
            return
        outer.expired.update(name for name in scope.names if name in outer.names and name not in scope.loop_names)
