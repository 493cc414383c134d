"""The text of a few neighbouring elements that move as one aligned structure. It suits any element type."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from vecc.explain.foreign.cuda.source.functions import SourceFunction
from vecc.explain.foreign.cuda.source.references import Reference, element_type
from vecc.explain.foreign.cuda.source.tokens import Code
from vecc.ir.access import Access

MAX_OVERLAP_TESTS = 8
"""More would be too much to read."""
_BYTES = {
    **dict.fromkeys(("char", "signed char", "unsigned char", "int8_t", "uint8_t"), 1),
    **dict.fromkeys(("short", "unsigned short", "int16_t", "uint16_t", "half", "__half", "__nv_bfloat16"), 2),
    **dict.fromkeys(("int", "unsigned", "unsigned int", "int32_t", "uint32_t", "float"), 4),
    **dict.fromkeys(("long long", "int64_t", "uint64_t", "double"), 8),
}


_PAIR = re.compile(r"(?:half|bfloat16)2$")
"""CUDA gives these a copy constructor, which moves a structure of them one member at a time."""


class Pack(NamedTuple):
    name: str
    type: str
    alignment: str
    is_opaque: bool
    held_type: str | None = None
    """If the pack is plain words such as a `uint2`, the type that each is to be seen as."""

    def test(self, first: str) -> str:
        is_sure = not self.held_type or self.held_type.lstrip("_") in ("half2", "nv_bfloat162")
        alignment = self.alignment if self.alignment.isdigit() else f"({self.alignment})"
        return f"sizeof({self.held_type}) == 4 && " * (not is_sure) + f"(size_t)&{first} % {alignment} == 0"

    def declaration(self) -> str:
        return f"{self.type} {self.name};"

    def loaded(self, first: str) -> str:
        return self._through(f"const {self.type}", first)

    def store(self, first: str) -> str:
        note = "  // Adds 0, but keeps nvcc from splitting the store." * self.is_opaque
        return f"{self._through(self.type, first)} = {self.name};{note}"

    def _through(self, type: str, first: str) -> str:
        """Before sm_100 nvcc takes a structure apart, and at some addresses it fails to put it together again."""
        return f"*(({type} *)&{first} + (size_t)&{first} % 2)" if self.is_opaque else f"*({type} *)&{first}"

    def element(self, lane: str | int, is_constant: bool = False) -> str:
        if self.held_type:
            return f"(({'const ' * is_constant}{self.held_type} *)&{self.name})[{lane}]"
        return f"{self.name}.at[{lane}]"


def apart_test(one: tuple[str, str], other: tuple[str, str]) -> str:
    """From where each of two stretches of memory starts and ends."""
    return f"((const void *){one[1]} <= {other[0]} || (const void *){other[1]} <= {one[0]})"


def are_pairs(accesses: Iterable[Access]) -> bool:
    """Whether their elements are a `__half2` or its like, under whatever name."""
    return all(_PAIR.search(each.scalar_type or each.element_type or "") for each in accesses)


class Packs:
    """Those of one change, under names that hide nothing."""

    def __init__(self, function: SourceFunction, lanes: int, names: set[str], is_opaque: bool) -> None:
        """It avoids `names`, and adds its own."""
        self._function, self._lanes, self._names, self._is_opaque = function, lanes, names, is_opaque
        self._types: dict[str, str] = {}
        self.definitions: list[str] = []
        """The lines that declare their types."""

    def new_name(self, wanted: str) -> str:
        name = self._function.code.unused_name(wanted, self._function.whole, self._names)
        self._names.add(name)
        return name

    def add(self, reference: Reference, first: str, may_be_words: bool = False) -> Pack:
        """`first` is the text of an element. `may_be_words` is for one that is used only where its test passes."""
        code, subscript = self._function.code, reference.subscripts[-1]
        array = next(word for word in reversed(code.words[reference.run.start : subscript]) if word.isidentifier())
        written = element_type(self._function, reference)
        spelled = Code(first)
        any_element = first[: spelled.starts[spelled.partner[len(spelled.words) - 1]]] + "[0]"
        element = written or f"typename std::decay<decltype({any_element})>::type"
        name, lanes = self.new_name(self._with_lanes(array)), self._lanes
        if lanes in (2, 4) and (_PAIR.search(element) or may_be_words):
            return Pack(name, f"uint{lanes}", str(4 * lanes), self._is_opaque, element)
        if element not in self._types:
            self._types[element] = self._define(element, _title(written or array), is_long=not written)
        alignment = _alignment(written, lanes) if written else f"{lanes} * sizeof({any_element})"
        return Pack(name, self._types[element], alignment, self._is_opaque)

    def _define(self, element: str, title: str, is_long: bool) -> str:
        if is_long:
            short = self.new_name(f"{title}Element")
            self.definitions.append(f"typedef {element} {short};")
            element = short
        name, alignment = self.new_name(self._with_lanes(title)), _alignment(element, self._lanes)
        self.definitions.append(f"struct alignas({alignment}) {name} {{ {element} at[{self._lanes}]; }};")
        return name

    def _with_lanes(self, name: str) -> str:
        return f"{name}{'x' * name[-1:].isdigit()}{self._lanes}"


def _alignment(element: str, lanes: int) -> str:
    """Not from `sizeof`, since in another instance of a template that need not be a power of two."""
    return str(lanes * _BYTES[element]) if element in _BYTES else f"{lanes} * alignof({element})"


def _title(name: str) -> str:
    """`Uint8` for `uint8_t`."""
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", name.removesuffix("_t"))[-2:])
