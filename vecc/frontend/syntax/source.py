"""A text as a syntax tree, and the place of each node in it."""

from __future__ import annotations

import ast
import re
import warnings
from bisect import bisect_left
from itertools import accumulate

from vecc.frontend import limits
from vecc.ir.errors import Error, Span

Node = ast.expr | ast.stmt | ast.alias

_PARSER_FRAMES = 3_000
"""Python 3.11 builds three levels of a tree for each frame of the recursion limit."""
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_HALIDE_DEFINITION = re.compile(r"\s*(\w+)\s*\((.*?)\)\s*([-+*/|&^]?=)(?!=)")


class SourceText:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        if len(text) > limits.MAX_SOURCE_CHARACTERS:
            raise Error(
                f"the text is longer than {limits.MAX_SOURCE_CHARACTERS:,} characters",
                Span(file, 1),
                "pass a large table as an input buffer",
            )
        self._lines = re.split("\r\n|\r|\n", text.removeprefix("\ufeff"))
        self._byte_offsets: dict[int, list[int]] = {}
        self.statements = self._parse()

    def span(self, node: Node) -> Span:
        """Of a node that runs over several lines, the part on the first."""
        text = self._lines[node.lineno - 1]
        on_one_line = node.end_lineno == node.lineno
        end = self._column(node.lineno, node.end_col_offset or 0) if on_one_line else len(text)
        return Span(self.file, node.lineno, self._column(node.lineno, node.col_offset) + 1, end + 1, text)

    def method_span(self, method: ast.Attribute, call: ast.Call) -> Span:
        """The last call of a chain, from the name of its method on."""
        line = method.end_lineno or method.lineno
        text = self._lines[line - 1]
        start = max(0, self._column(line, method.end_col_offset or 0) - len(method.attr))
        end = self._column(line, call.end_col_offset or 0) if call.end_lineno == line else len(text)
        return Span(self.file, line, start + 1, end + 1, text)

    def text(self, node: Node) -> str:
        """The node as written, on one line."""
        if node.end_lineno != node.lineno:
            return ast.unparse(node)
        span = self.span(node)
        return span.text[span.column - 1 : span.end_column - 1]

    def only_expression(self, expected: str) -> ast.expr:
        """All that the text of an option may hold."""
        match self.statements:
            case [ast.Expr(value)]:
                return value
        raise Error(f"expected {expected}", self.line_span(1))

    def line_span(self, line: int) -> Span:
        text = self._lines[line - 1]
        return Span(self.file, line, 1, len(text) + 1, text)

    def _column(self, line: int, offset_bytes: int) -> int:
        """`ast` counts columns in bytes of UTF-8."""
        text = self._lines[line - 1]
        if text.isascii():
            return offset_bytes
        if line not in self._byte_offsets:
            self._byte_offsets[line] = list(accumulate((len(c.encode()) for c in text), initial=0))
        return bisect_left(self._byte_offsets[line], offset_bytes)

    def _parse(self) -> list[ast.stmt]:
        for number, line in enumerate(self._lines, 1):
            if found := _NOT_TEXT.search(line):
                span = Span(self.file, number, found.start() + 1)
                raise Error("this is binary data, not text", span, "a pipeline is a text file, saved as UTF-8")
        try:
            with limits.deeper_stack(_PARSER_FRAMES), warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(self._lines)).body
        except SyntaxError as error:
            raise self._explain(error) from None
        except (RecursionError, MemoryError):
            # The parser does not say where it gave up.
            longest = max(range(len(self._lines)), key=lambda n: len(self._lines[n]))
            message = "an expression is too long or too deeply nested"
            raise Error(message, self.line_span(longest + 1), "give parts of it names") from None

    def _explain(self, error: SyntaxError) -> Error:
        line = min(max(error.lineno or 1, 1), len(self._lines))
        text = self._lines[line - 1]
        column = min(max(error.offset or 1, 1), len(text) + 1)
        end = (error.end_offset or 0) if error.end_lineno == line else 0
        span = Span(self.file, line, column, max(end, column + 1), text)
        if "function call" in error.msg and (found := _HALIDE_DEFINITION.match(text)):
            name, indices, operator = found.groups()
            help = f"write `{name}[{indices or '()'}] {operator} ...`"
            if "," in indices:
                help += "; the last axis is the innermost, so Halide's `f(x, y)` is `f[y, x]`"
            return Error("a function is defined with square brackets", span, help)
        if "too many nested" in error.msg:
            return Error("brackets are nested more than 200 deep", span, "give parts of the expression names")
        if "integer string conversion" in error.msg:
            return Error(f"this number has more than {limits.MAX_LITERAL_BITS:,} bits", span)
        return Error(error.msg, span, _foreign_syntax_help(text[column - 1 :], text))


def _foreign_syntax_help(rest: str, line: str) -> str | None:
    code = line.partition("#")[0]
    if code.lstrip().startswith(("//", "/*")):
        return "a comment starts with `#`"
    if "&&" in code or "||" in code or re.match("!(?!=)", rest):
        return "write `and`, `or` and `not`"
    if rest.startswith("?"):
        return "write `a if condition else b`"
    if re.search(r"\[\s*\]", code):
        return "a buffer or function with no axes is indexed `a[()]`"
    return None
