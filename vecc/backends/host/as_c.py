"""Launch formulas and users' text as C. The functions that the formulas call are in `c/common.h`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from vecc.ir.expr import COMPARISONS, Expr, Op, walk
from vecc.ir.types import BOOL, F64, I64, U64, Type

_LONGEST_INLINE = 70
"""A longer formula gets a name, which also keeps a shared operand from being written out many times over."""

_UNSIGNED_DIFFERS = (Op.LT, Op.LE, Op.ABS, Op.MIN, Op.MAX, Op.SHR, Op.FLOORDIV, Op.MOD)
_STAYS_IN_RANGE = (Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR, Op.MOD, Op.SHR, Op.SELECT, *COMPARISONS)
_ESCAPES = {"\\": "\\\\", "\t": "\\t", '"': '\\"', "?": "\\?"}
"""The backslash is first, so that those of the other escapes stay as they are."""


def string(text: str) -> str:
    """A literal of the text's UTF-8 bytes, in plain ASCII and free of trigraphs."""
    return '"' + _escaped(text).replace("\n", "\\n") + '"'


def line_strings(text: str) -> list[str]:
    """A `string` for each line that is not empty, with its newline."""
    return [f'"{line}\\n"' for line in _escaped(text).split("\n") if line]


def _escaped(text: str) -> str:
    """All but its newlines."""
    text = text.encode(errors="replace").decode()  # A lone surrogate becomes `?`, which needs its escape too.
    for character, escape in _ESCAPES.items():
        text = text.replace(character, escape)
    if not (text.isascii() and text.replace("\n", "").isprintable()):
        text = re.sub(rb"[^ -~\n]", lambda m: b"\\%03o" % m[0][0], text.encode()).decode()
    return text


def comment_text(text: str) -> str:
    """One line that can neither end nor nest the comment that it stands in."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", ascii(text)[1:-1])


def identifier(name: str) -> str:
    """Letters, digits and underscores, with `é` as `u00e9`."""
    return re.sub(r"\W", "_", re.sub(r"[^\0-\x7f]", lambda m: f"u{ord(m[0]):04x}", name))


def type_name(type: Type) -> str:
    if type.is_float:
        return "double" if type is F64 else "float"
    return "bool" if type is BOOL else f"{'' if type.is_signed else 'u'}int{type.bits}_t"


class Body:
    """The lines of one function. `inputs` has the C for each variable."""

    def __init__(self, inputs: Mapping[Expr, str]) -> None:
        self.lines: list[str] = []
        self.texts = dict(inputs)
        self._depth = 1
        self._names = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        outer = len(self.texts)
        self._depth += 1
        yield
        self._depth -= 1
        while len(self.texts) > outer:
            self.texts.popitem()
        self.line("}")

    def value(self, formula: Expr) -> str:
        """An `int64_t` or a `double`. Lines that it needs are added first."""
        for node in walk([formula], self.texts.__contains__):
            text = _operation(node, [self.texts[arg] for arg in node.args])
            if len(text) > _LONGEST_INLINE:
                self.line(f"const {'double' if node.type.is_float else 'int64_t'} t{self._names} = {text};")
                text = f"t{self._names}"
                self._names += 1
            self.texts[node] = text
        return self.texts[formula]

    def bits(self, formula: Expr, type: Type) -> str:
        value = self.value(formula)
        return f"vecc_{type}_bits({value})" if type.is_float else f"(uint64_t){value}"


def _operation(node: Expr, operands: list[str]) -> str:
    if node.op is Op.CONST:
        return _float(node.value) if node.type.is_float else _integer(I64.wrap(node.integer))
    if node.op is Op.LIKELY:
        return operands[0]
    if node.op is Op.CAST:
        return _cast(operands[0], node.args[0].type, node.type)
    on = node.args[0].type if node.op in COMPARISONS else node.type
    family = "f" if on.is_float else "u" if on is U64 and node.op in _UNSIGNED_DIFFERS else ""
    text = f"vecc_{family}{node.op.name.lower()}({', '.join(operands)})"
    return text if node.op in _STAYS_IN_RANGE else _fitted(text, node.type)


def _fitted(text: str, type: Type) -> str:
    if type.is_float:
        return f"vecc_{type}({text})"
    if type is BOOL:
        return f"vecc_and({text}, 1)"
    return text if type.bits == 64 else f"(int64_t)({type_name(type)}){text}"


def _cast(text: str, source: Type, type: Type) -> str:
    if type is BOOL:
        return f"vecc_{'f' * source.is_float}ne({text}, 0)"
    if source.is_float and not type.is_float:
        return f"vecc_saturate({text}, {_integer(type.min)}, {type.max}u)"
    if type.is_float and not source.is_float:
        whole = f"(uint64_t){text}" if source is U64 else text
        text = f"(double){whole}" if type is F64 else f"vecc_from_{'un' * (source is U64)}signed({whole})"
    return _fitted(f"vecc_within({text}, {type.format.greatest})" if type.is_fp8 else text, type)


def _integer(value: int) -> str:
    return "INT64_MIN" if value == I64.min else str(value)


def _float(value: float) -> str:
    return repr(value) if math.isfinite(value) else "NAN" if math.isnan(value) else f"{'-' * (value < 0)}HUGE_VAL"
