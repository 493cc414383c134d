"""A later assignment to a function, with the loops, conditions and local names around it."""

from __future__ import annotations

import ast

from vecc.frontend import limits
from vecc.frontend.interpreter import generators
from vecc.frontend.interpreter.definitions import finding_unbound_index, function_name
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.expressions import symbol_of
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.syntax.outline import assignment_targets, nested_statements, subscript_indices
from vecc.frontend.values import edges, tables
from vecc.frontend.values.model import (
    Handle,
    LiteralChoice,
    Scalar,
    TableValue,
    Typed,
    TypeOrigin,
    Value,
    describe,
    reduce_choice,
    scalar,
)
from vecc.frontend.values.promotion import cast, stored
from vecc.ir.errors import Error, Span
from vecc.ir.expr import Expr, var
from vecc.ir.pipeline_builder import checks


def first_target(body: list[ast.stmt]) -> ast.Subscript | None:
    """The left side of the assignment that a nest of statements leads to."""
    for node in nested_statements(body):
        limits.spend()
        for target in assignment_targets(node):
            if isinstance(target, ast.Subscript):
                return target
    return None


def _updatable(evaluator: SyntaxEvaluator, target: ast.Subscript, scope: NameScope) -> Handle:
    name, rank = function_name(target, scope).id, len(subscript_indices(target))
    handle = scope.get(name)
    with scope.pointing_at(target):
        if not scope.owner(name):
            raise checks.updated_before_defined(name, rank)
        if not isinstance(handle, Handle):
            help = "to define a function, pick another name"
            raise Error(f"`{name}` is {describe(handle)}, which cannot be assigned to", help=help)
        function = handle.function
        evaluator.builder.check_updatable(function.name, rank, name)
        if handle.func is not function.versions[-1]:
            message = f"`{name}` holds values from before an update of `{function.name}`, so it cannot be updated"
            raise Error(message, help="copy it into a new function first")
    return handle


class UpdateReader:
    """Reads one update into the builder. Meanwhile the name that it assigns to follows the update's own writes."""

    def __init__(self, evaluator: SyntaxEvaluator, target: ast.Subscript, scope: NameScope) -> None:
        self.evaluator = evaluator
        self.handle = _updatable(evaluator, target, scope)
        allowed = evaluator.updatable
        self._is_under_control_flow = allowed is not None and self.handle.function not in allowed
        self.syntax: list[ast.expr] = []
        """What the loops and conditions evaluate, for finding the place of an error."""
        self.update = evaluator.builder.begin_update(self.handle.function.name, scope.span(target))
        self.update.leading = self.handle.function.leading
        self._pinned, self.handle.pinned = self.handle.pinned, None

    def abandon(self) -> None:
        self.evaluator.builder.abandon_update(self.update)
        self.handle.pinned = self._pinned

    def enter_loop(self, node: ast.For, scope: NameScope) -> NameScope:
        loops, inner = generators.loops(self.evaluator, node.target, node.iter, scope)
        for loop in loops:
            self.update.enter_loop(loop)
        self.syntax.append(node.iter)
        return inner

    def enter_guard(self, node: ast.If, condition: Expr) -> None:
        self.update.enter_guard(condition)
        self.syntax.append(node.test)

    def frozen(self, name: str, value: Value) -> Value:
        """`value` as it is now, for a local name that has a loop after it.

        Names are normally inlined. After `t = f[i]`, that would let the loop's writes to `f` change `t`.
        """
        if self.update.stand_in not in self.evaluator.dependencies.free(value):
            return value
        if isinstance(value, TableValue):
            return tables.build([self.frozen(name, item) for item in value.items])
        if isinstance(value, Typed):
            return Typed(self._bound(name, value.expr), value.origin)
        if isinstance(value, LiteralChoice):
            return reduce_choice(value, _unchanged, lambda old, options: self._frozen_choice(name, old, options))
        return value

    def _frozen_choice(
        self, name: str, old: LiteralChoice, options: list[int | float | LiteralChoice]
    ) -> LiteralChoice:
        if old.numbers:
            indices = tuple(self._bound(name, index) for index in old.selector.args)
            return LiteralChoice.among(old.numbers, old.selector.with_args(indices))
        return LiteralChoice.of(old.op, self._bound(name, old.selector), options, old.span)

    def _bound(self, name: str, expr: Expr) -> Expr:
        return self.evaluator.builder.bind(self.update, name, expr)

    def finish(self, node: ast.Assign | ast.AugAssign, target: ast.Subscript, scope: NameScope) -> None:
        function, span = self.handle.function, scope.span(target)
        known = scope.get(function_name(target, scope).id)
        if not isinstance(known, Handle) or known.function is not function:
            raise scope.error("an update assigns to one function", target, "write a loop for each")
        if self._is_under_control_flow:
            message = f"this helper updates `{function.name}`, and is called under a loop or a run-time condition"
            raise scope.error(message, target, "move the loop or the condition into the helper, around this update")
        parts = subscript_indices(target)
        new_names = [part.id for part in parts if isinstance(part, ast.Name) and not scope.owner(part.id)]
        scope = scope.inner({name: Typed(var(name), TypeOrigin.INDEX) for name in new_names})
        indices = tuple(self.evaluator.indices(target, function, scope))
        checks.check_rank(function.name, self.update.stand_in.rank, len(indices))  # before the right side
        if isinstance(node, ast.AugAssign):
            values = self._combined(node, indices, span, scope)
        else:
            values = self.evaluator.expect(lambda value: edges.stored_elements(function, value), node.value, scope)
        with finding_unbound_index(self.evaluator, [*self.syntax, target.slice, node.value], scope):
            self.evaluator.builder.finish_update(self.update, indices, values, span)

    def _combined(
        self, node: ast.AugAssign, indices: tuple[Expr, ...], span: Span, scope: NameScope
    ) -> tuple[Expr, ...]:
        """The values that `f[indices] += ...` and its like store."""
        function, symbol, types = self.handle.function, symbol_of(node.op), self.update.stand_in.types

        def operands(value: Value) -> list[Scalar]:
            pairs = zip(edges.elements(function, value), types, strict=True)
            # An integer exponent stays one, to mean repeated multiplication.
            return [
                part
                if symbol == "**" and isinstance(part, int)
                else Typed(stored(part, type, function.name, function.type_name))
                for part, type in pairs
            ]

        old = edges.elements(function, edges.read(Handle(function), indices, span))
        triples = zip(old, self.evaluator.expect(operands, node.value, scope), types, strict=True)
        results = [(self.evaluator.binary(symbol, scalar(a), b), type) for a, b, type in triples]
        return tuple(cast(each, type) if type.is_fp8 else stored(each, type, function.name) for each, type in results)


def _unchanged(number: float) -> int | float | LiteralChoice:
    return number
