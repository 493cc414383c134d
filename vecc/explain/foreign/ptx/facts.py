"""Facts about a foreign kernel's arguments, such as `arg0 % 16 == 0`."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Mapping
from itertools import pairwise

from vecc.ir.build import all_of, binary, cast, eq, mod, sub
from vecc.ir.errors import Error, Span
from vecc.ir.expr import Expr, Op, const
from vecc.ir.types import I64

_ARITHMETIC = {ast.Add: Op.ADD, ast.Sub: Op.SUB, ast.Mult: Op.MUL, ast.Mod: Op.MOD}
_COMPARISONS = {ast.Eq: Op.EQ, ast.NotEq: Op.NE, ast.Lt: Op.LT, ast.LtE: Op.LE, ast.Gt: Op.LT, ast.GtE: Op.LE}
_KEYWORD = re.compile(r"\b(?:in|is|as|from|lambda|with|pass|def|del|global|import|raise|yield)\b")
_ESCAPE = "_vecc_"
"""Put before a name, such as `in`, that C allows and Python's parser does not."""
_LONGEST = 400
_HELP = "write it like arg0 % 16 == 0, aligned(arg0, 16) or 0 <= arg2 < 64"


class ParameterFact:
    """Parsed once, and then read against each function's own parameters."""

    def __init__(self, text: str) -> None:
        self.text = text = text.strip()
        self.is_used = False
        self._missing = ""
        if len(text) > _LONGEST:
            raise Error(f"a fact may be {_LONGEST} characters long at most", self._span())
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(_KEYWORD.sub(rf"{_ESCAPE}\g<0>", text), mode="eval").body
        except (SyntaxError, ValueError):
            raise Error("this fact is not an expression", self._span(), _HELP) from None

    def condition(self, names: Mapping[str, Expr]) -> Expr | None:
        """None if it speaks of something that this function lacks."""
        try:
            condition = self._condition(self._tree, names)
        except KeyError as missing:
            self._missing = missing.args[0]
            return None
        self.is_used = True
        return condition

    def error(self, message: str, help: str | None = None) -> Error:
        return Error(message, self._span(), help)

    def _span(self) -> Span:
        return Span("--assume", 1, 1, len(self.text) + 1, self.text)

    def _condition(self, node: ast.expr, names: Mapping[str, Expr]) -> Expr:
        match node:
            case ast.BoolOp(ast.And(), parts) | ast.Tuple(parts) if parts:
                return all_of([self._condition(part, names) for part in parts])
            case ast.Call(ast.Name("aligned"), [pointer, boundary], []):
                return eq(self._number(ast.BinOp(pointer, ast.Mod(), boundary), names), 0)
            case ast.Compare(first, relations, others) if all(type(each) in _COMPARISONS for each in relations):
                sides = pairwise([self._number(side, names) for side in (first, *others)])
                return all_of(
                    binary(_COMPARISONS[type(relation)], *(pair[::-1] if type(relation) in (ast.Gt, ast.GtE) else pair))
                    for relation, pair in zip(relations, sides, strict=True)
                )
        raise self.error("a fact about a kernel's parameters must be a comparison", _HELP)

    def _number(self, node: ast.expr, names: Mapping[str, Expr]) -> Expr:
        match node:
            case ast.Constant(int(value)) if value <= I64.max:
                return const(value)
            case ast.UnaryOp(ast.USub(), operand):
                return sub(0, self._number(operand, names))
            case ast.BinOp(left, ast.Mod(), right):
                if (modulus := self._number(right, names)).op is not Op.CONST or modulus.integer <= 0:
                    raise self.error("the modulus in a fact must be a positive constant")
                return mod(self._number(left, names), modulus)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return binary(_ARITHMETIC[type(op)], self._number(left, names), self._number(right, names))
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return cast(names[_text_of(node).removesuffix(".address")], I64)
        raise self.error(f"{_text_of(node)} is not a parameter or a 64-bit integer", _HELP)


def _text_of(node: ast.expr) -> str:
    return ast.unparse(node).replace(_ESCAPE, "")


def check_used(facts: Iterable[ParameterFact]) -> None:
    for fact in facts:
        if not fact.is_used:
            message = f"no kernel has an integer or pointer parameter {fact._missing or 'for this fact'}"
            raise fact.error(message, "parameters go by name, or as arg0, arg1...")
