"""The shapes of the blocks that host code launches, as far as constants decide them.

This reads the preprocessed source, so macros are gone. It follows a name only to a declaration with a constant value
that nothing changes before the launch. Anything else is unknown.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import accumulate, islice
from math import prod

from vecc.explain.foreign.cuda.lowered.declarators import split_list
from vecc.explain.foreign.cuda.nvcc import SOURCE_NAME
from vecc.explain.foreign.ptx.values.signature import UNKNOWN_SHAPE, PartialShape
from vecc.ptx.symbols import demangle

_REACH = 1 << 15
"""How many characters before a launch are searched for a local variable. Constants may lie anywhere."""
_MAX_DEPTH = 8
_MAX_THREADS = 1024
_MAX_USES = 64
_STATEMENT = 400
"""The most characters of one statement that are read."""
_INNERMOST_BRACKETS = re.compile(r"<[^<>()]*>|\([^()]*\)|^#.*", re.MULTILINE)
_IS_ARITHMETIC = re.compile(r"(?:\d++(?![\w.])|[A-Za-z_]\w*+(?:\.[xyz])?|[-+*/<>() ]){1,100}")
_BRACE = re.compile(r"[{}]")
_CONSTRUCTED = re.compile(r"(?:dim3\s*[({]|\{)(.*)[)}]", re.DOTALL)
_CAST = re.compile(r"static_cast\s*<[\w\s:]+>|\(\s*(?:unsigned|int|unsigned int|size_t|u?int\d+_t)\s*\)|std::")
_SUFFIX = re.compile(r"(?<=\d)[uUlL]+\b")
_TYPE = r"(?:dim3|int|unsigned|uint|long|short|size_t|u?int\d+_t|auto)"
_DECLARES = re.compile(rf"\b(?:const\w* +)?{_TYPE}(?: +const)?\s+(?:\w+(?: *=[^;{{}}(),]*| *\([^;()]*\))? *,\s*)*$")
_CONSTANT_OF_FILE = re.compile(rf"\n(?:static |inline )*const\w* +(?:{_TYPE} +)+$")
_CHANGES = re.compile(r"(?:\s*\.\s*([xyz]))?\s*(=(?!=)|(?:[-+*/%&|^]|<<|>>)=|\+\+|--)")
_IS_CHANGED = re.compile(r"(?:\+\+|--|(?<!&)&)\s*$")
_DIM3 = re.compile(r"\bdim3\s+(?:const\s+)?(\w+\s*[=({][^;]*);")
_ARITHMETIC: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a // b if b else 0,
    ast.LShift: lambda a, b: a << b if 0 <= b < 32 else 0,
    ast.RShift: lambda a, b: a >> b if b >= 0 else 0,
}


class Launches:
    def __init__(self, preprocessed: str) -> None:
        self._text = preprocessed
        self._blocks: dict[str, PartialShape] = {}

    def block_of(self, symbol: str) -> PartialShape:
        """Each extent that all launches of this name agree on, whatever their template arguments."""
        name = _last_name(demangle(symbol) or symbol)
        if name not in self._blocks:
            places = self._chevrons.get(name)
            shapes = list(map(self._configured, places) if places else self._through_wrappers(name))
            extents = map(set, zip(*shapes or [UNKNOWN_SHAPE], strict=True))
            x, y, z = (each.pop() if len(each) == 1 else None for each in extents)
            is_possible = 0 < prod(1 if each is None else max(0, each) for each in (x, y, z)) <= _MAX_THREADS
            self._blocks[name] = (x, y, z) if is_possible else UNKNOWN_SHAPE
        return self._blocks[name]

    @cached_property
    def _chevrons(self) -> dict[str, list[int]]:
        """For each name, the positions after the `<<<` that follow it."""
        found: dict[str, list[int]] = {}
        for mark in re.finditer("<<<", self._text):
            before = re.split(r"[;{}]", self._text[max(0, mark.start() - _STATEMENT) : mark.start()])[-1]
            found.setdefault(_last_name(before), []).append(mark.end())
        return found

    def _configured(self, at: int) -> PartialShape:
        arguments = split_list(self._text[at : self._text.find(">>>", at)] + ")", 0, ",")[0]
        return self._shape(arguments[1], at, 0) if len(arguments) > 1 else UNKNOWN_SHAPE

    def _through_wrappers(self, name: str) -> Iterator[PartialShape]:
        """As in `launch(kernel, grid, block, ...)`: of two `dim3` variables, the one that is constant is the block."""
        passed = re.compile(rf"{re.escape(name)}\s*(?:<[^;{{}}]*?>\s*)?[,)]")
        for use in islice(passed.finditer(self._text, self._own_code), _MAX_USES):
            at = use.start()
            if self._text[max(0, at - _STATEMENT) : at].rstrip()[-1:] in ("(", ",", ")", "&"):
                nearby = _DIM3.finditer(self._text, max(0, at - _REACH), at)
                lists = (split_list(each[1] + ")", 0, ",")[0] for each in nearby if self._is_open(each.start(), at))
                shapes = [self._shape(re.split(r"\W", item)[0], at, 0) for items in lists for item in items]
                constant = [each for each in shapes if None not in each]
                yield constant[0] if len(shapes) == 2 and len(constant) == 1 else UNKNOWN_SHAPE

    @cached_property
    def _own_code(self) -> int:
        """Where the user's code starts: after the headers that nvcc itself includes."""
        return max(0, self._text.find(SOURCE_NAME))

    def _shape(self, text: str, at: int, depth: int) -> PartialShape:
        """Of a `dim3`, or of a number, which converts to one."""
        if built := _CONSTRUCTED.fullmatch(text := text.strip()):
            return self._extents(built[1], at, depth)
        if text.isidentifier():
            return self._variable(text, at, depth + 1) if depth < _MAX_DEPTH else UNKNOWN_SHAPE
        number = self._number(text, at, depth)
        return UNKNOWN_SHAPE if number is None else (number, 1, 1)

    def _extents(self, listed: str, at: int, depth: int) -> PartialShape:
        items = split_list(listed + ")", 0, ",")[0]
        if len(items) == 1:
            return self._shape(items[0], at, depth)
        x, y, z, *_ = *(self._number(each, at, depth) for each in items), 1, 1, 1
        return x, y, z

    def _variable(self, name: str, at: int, depth: int) -> PartialShape:
        """From the launch backwards to the declaration. `block.x = 16` counts if it always runs."""
        changed: dict[str, int | None] = {}
        for start in islice(self._uses(name, at), _MAX_USES):
            before, end = self._text[max(0, start - _STATEMENT) : start], start + len(name)
            if at - start > _REACH:
                if _CONSTANT_OF_FILE.search(before):
                    return self._initial(end, depth)
            elif declaration := _DECLARES.search(before):
                if self._is_open(start, at):
                    is_set = "dim3" in declaration[0] or not self._text.startswith(";", end)
                    initial = self._initial(end, depth) if is_set else UNKNOWN_SHAPE
                    x, y, z = initial if "const" in declaration[0] else map(changed.get, "xyz", initial)
                    return x, y, z
            elif _IS_CHANGED.search(before):
                changed = dict.fromkeys("xyz") | changed
            elif change := _CHANGES.match(self._text, end):
                is_sure = change[2] == "=" and before.rstrip()[-1:] in ";{}," and self._is_open(start, at)
                shape = self._shape(self._item(change.end()), start, depth) if is_sure else UNKNOWN_SHAPE
                changed = dict(zip(change[1] or "xyz", shape, strict=False)) | changed
        return UNKNOWN_SHAPE

    def _uses(self, name: str, at: int) -> Iterator[int]:
        """The nearest first."""
        whole = re.compile(rf"(?<![\w.>]){re.escape(name)}\b")
        while (at := self._text.rfind(name, self._own_code, at)) >= 0:
            if whole.match(self._text, at):
                yield at

    def _is_open(self, start: int, at: int) -> bool:
        """Whether the block around `start` goes on to `at`."""
        depths = accumulate(1 if brace == "{" else -1 for brace in _BRACE.findall(self._text, start, at))
        return min(depths, default=0) >= 0

    def _initial(self, at: int, depth: int) -> PartialShape:
        """From `= 16`, `(16, 16)` or `{16, 16}`. With none, a `dim3` is all ones, and a parameter unknown."""
        item = self._item(at)
        if item.startswith("="):
            return self._shape(item[1:], at, depth)
        if item[:1] in ("(", "{"):
            return self._extents(item[1:-1], at, depth)
        return (1, 1, 1) if self._text.startswith(";", at) else UNKNOWN_SHAPE

    def _item(self, at: int) -> str:
        """The text up to the next comma or semicolon that is in no brackets."""
        statement = self._text[at : at + _STATEMENT].partition(";")[0]
        return next(iter(split_list(statement + ")", 0, ",")[0]), "")

    def _number(self, text: str, at: int, depth: int) -> int | None:
        def value(node: ast.expr) -> int | None:
            match node:
                case ast.Constant(int(number)):
                    return number
                case ast.Name(name):
                    return self._shape(name, at, depth)[0]
                case ast.Attribute(ast.Name(name), "x" | "y" | "z" as axis):
                    return self._shape(name, at, depth)["xyz".index(axis)]
                case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                    a, b = value(left), value(right)
                    return None if a is None or b is None else _ARITHMETIC[type(op)](a, b)
            return None

        plain = " ".join(_SUFFIX.sub("", _CAST.sub("", text)).split())
        try:
            return value(ast.parse(plain, mode="eval").body) if _IS_ARITHMETIC.fullmatch(plain) else None
        except SyntaxError:
            return None


def _last_name(text: str) -> str:
    """`scale`, for `void ops::scale<float, 4>(float *)` or `if (x) ops::scale<T, 4>`."""
    text = text.replace("(anonymous namespace)", "")
    while (shorter := _INNERMOST_BRACKETS.sub(" ", text)) != text:
        text = shorter
    return "".join(re.findall(r"\w+", text)[-1:])
