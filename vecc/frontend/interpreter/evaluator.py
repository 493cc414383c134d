"""What every rule of the language works with: the builder, and a way to evaluate the expressions below its own."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from vecc.frontend import limits
from vecc.frontend.interpreter import mistakes
from vecc.frontend.interpreter.leading_axes import LeadingAxes
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.values import operators
from vecc.frontend.values.dependencies import ValueDependencies
from vecc.frontend.values.leading import check_indices
from vecc.frontend.values.model import LeadingIndex, NamedFunction, Scalar, TableValue, Typed, Value
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Op, var
from vecc.ir.pipeline_builder import PipelineBuilder

_Result = TypeVar("_Result")
Handlers = Mapping[type[ast.expr], Callable[["SyntaxEvaluator", Any, NameScope], Value]]
"""The rule for each kind of expression."""


class SyntaxEvaluator:
    def __init__(
        self,
        builder: PipelineBuilder,
        leading: LeadingAxes,
        handlers: Handlers,
        run_body: Callable[[list[ast.stmt], NameScope], Value],
    ) -> None:
        self.builder, self.leading, self._handlers, self.run_body = builder, leading, handlers, run_body
        self.dependencies = ValueDependencies(builder.dependencies)
        self.functions: dict[str, NamedFunction] = {}
        self.expansions: Counter[str] = Counter()
        """How often each helper has been called."""
        self.updatable: set[NamedFunction] | None = None
        """Under a loop or a run-time condition, the functions defined since it began. Only they can be updated."""

    @contextmanager
    def under_control_flow(self, is_under: bool = True) -> Iterator[None]:
        """For code that is read once, but would run any number of times: a loop's body, or one side of a condition."""
        outer = self.updatable
        self.updatable = set() if is_under else outer
        try:
            yield
        finally:
            self.updatable = None if outer is None else outer | (self.updatable or set())

    def value(self, node: ast.expr, scope: NameScope) -> Value:
        try:
            limits.spend()
            if handler := self._handlers.get(type(node)):
                return handler(self, node, scope)
            raise mistakes.unsupported(node, scope)
        except Error as error:
            if error.span:
                raise
            raise scope.located(error, node) from None

    def expect(self, check: Callable[[Value], _Result], node: ast.expr, scope: NameScope) -> _Result:
        """`check` of the node's value, with any error pointing at that node."""
        value = self.value(node, scope)
        try:
            return check(value)
        except Error as error:
            raise scope.located(error, node) from None

    def integer(self, node: ast.expr, scope: NameScope, role: str) -> int:
        return self.expect(lambda value: self.dependencies.integer(value, role), node, scope)

    def indices(self, node: ast.Subscript, function: NamedFunction, scope: NameScope) -> list[Expr]:
        """As in Python, `a[point]` spreads a tuple over the axes."""
        if isinstance(node.slice, ast.Tuple):
            parts = [self.expect(self._index, part, scope) for part in node.slice.elts]
        else:
            parts = self.expect(self._spread, node.slice, scope)
        first = parts[0].indices if parts and isinstance(parts[0], LeadingIndex) else ()
        others = [part for part in parts if isinstance(part, Expr)]
        if len(others) + bool(first) < len(parts):
            raise scope.error("only the first index can stand for the leading axes", node)
        check_indices(function, bool(first), len(first) + len(others))
        return [*first, *others]

    def _index(self, value: Value) -> Expr | LeadingIndex:
        return value if isinstance(value, LeadingIndex) else self.dependencies.index(value)

    def _spread(self, value: Value) -> list[Expr | LeadingIndex]:
        parts = value.items if isinstance(value, TableValue) and not value.literals else [value]
        return [self._index(part) for part in parts]

    def binary(self, symbol: str, a: Scalar, b: Scalar) -> Scalar:
        if symbol == "**" and isinstance(a, Typed) and isinstance(b, Typed) and b.type.is_int:
            exponent = self.dependencies.as_constant(b.expr)
            b = exponent.value if exponent.op is Op.CONST else b
        return operators.binary(symbol, a, b)

    def check_capture(self, value: Value, name: str, scope: NameScope, passed: Sequence[Value] = ()) -> None:
        """Refuses a value whose index variable has the name of a loop around its use.

        After `t = a[k]`, a reader of `sum(t for k in range(N))` could not tell whether the two `k` are one.
        """
        if not scope.loop_names:
            return
        free = self.dependencies.free(value) - self.dependencies.free_in_all([*scope.frame.arguments, *passed])
        if clashes := [loop for loop in scope.loop_names if var(loop) in free]:
            raise Error(
                f"`{name}` depends on the index variable `{min(clashes)}`, and is used under a loop of that name",
                help=f"rename the loop variable, or make `{name}` a function or helper that takes `{min(clashes)}`",
            )
