"""What any value depends on, and the constant that it may be. The builder answers for the expressions in it."""

from __future__ import annotations

from collections.abc import Iterable

from vecc.frontend.values.model import EdgeWrapper, LeadingIndex, LiteralChoice, TableValue, Typed, Value, describe
from vecc.frontend.values.promotion import index
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Op
from vecc.ir.pipeline_builder.dependencies import NOTHING, Dependencies, Free


class ValueDependencies:
    def __init__(self, of_expressions: Dependencies) -> None:
        self._of_expressions = of_expressions
        self._free: dict[TableValue | LiteralChoice, Free] = {}
        self.as_constant = of_expressions.as_constant

    def free(self, value: Value | Expr) -> Free:
        if isinstance(value, Typed):
            value = value.expr
        if isinstance(value, Expr):
            return self._of_expressions.free(value)
        if isinstance(value, LeadingIndex):
            return self.free_in_all(value.indices)
        if isinstance(value, EdgeWrapper):
            return self.free_in_all([value.inner, value.outside, *value.shape])
        if not isinstance(value, TableValue | LiteralChoice):
            return NOTHING
        if value not in self._free:
            parts = value.indices or value.items if isinstance(value, TableValue) else (value.selector, *value.options)
            self._free[value] = self.free_in_all(parts)
        return self._free[value]

    def free_in_all(self, values: Iterable[Value | Expr]) -> Free:
        return self._of_expressions.union([self.free(value) for value in values])

    def index(self, value: Value, role: str = "an index") -> Expr:
        return self.as_constant(index(value, role))

    def integer(self, value: Value, role: str) -> int:
        expr = self.index(value, role)
        if expr.op is not Op.CONST:
            raise Error(f"{role} must be a constant, but this is {describe(value)} that is known only at run time")
        return int(expr.value)
