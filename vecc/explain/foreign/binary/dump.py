"""Reads the text that cuobjdump and nvdisasm print."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from msgspec import Struct

# Patterns that pass over all of a library's PTX start with plain text, which is far quicker to find than `^`.
_HEADER = re.compile(r"Fatbin (\w+) code:\s*=*")
_SASS_FUNCTION = re.compile(r"^[ \t]*(?:Function : (.*\S)|\.section\s+\.text\.([^,\s]+))", re.MULTILINE)
_USAGE = re.compile(r"^[ \t]*Function (.*\S):\s+REG:(\d{1,9})\s+STACK:(\d{0,9})(.*)", re.MULTILINE)
_SASS_INSTRUCTION = re.compile(r"^[ \t]*/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?[A-Z].*;", re.MULTILINE)
_ARCH = re.compile(r"(?:\barch = |\bcode for |\.target\s+)sm_(\d{2,3}[af]?)\b|\bEF_CUDA_SM(\d{2,3})\b")
_VERSION = re.compile(r"^[ \t]*\.version\s", re.MULTILINE)
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)[^{;]*+\{")
_BRACE = re.compile(r"[{}]")
_MEMBER = re.compile(r"\nmember .*:")


class Usage(NamedTuple):
    """What `-res-usage` says of a function."""

    registers: int
    stack_bytes: int
    is_kernel: bool


class Ptx(Struct, frozen=True):
    arch: str
    text: str
    is_relocatable: bool

    def entries(self) -> list[str]:
        return _ENTRY.findall(self.text)

    def only(self, symbols: Collection[str]) -> Ptx:
        """Without the other kernels, which need then be neither kept nor parsed."""
        kept, start = [], 0
        for entry in _ENTRY.finditer(self.text):
            if entry[1] not in symbols and entry.start() >= start:
                kept.append(self.text[start : self.text.rfind("\n", 0, entry.start()) + 1])
                start = _end_of_body(self.text, entry.end())
        return Ptx(self.arch, "".join([*kept, self.text[start:]]), self.is_relocatable)


class Cubin(Struct, frozen=True):
    arch: str
    """Empty if the text does not say."""
    position: int
    """Among the cubins of the text, from 0."""
    usage: dict[str, Usage]
    listings: dict[str, str]
    """Each function's SASS, where the text has it."""

    def entries(self) -> list[str]:
        return list({**self.usage, **self.listings})

    def only(self, symbols: Collection[str]) -> Cubin:
        usage = {name: each for name, each in self.usage.items() if name in symbols}
        listings = {name: each for name, each in self.listings.items() if name in symbols}
        return Cubin(self.arch, self.position, usage, listings)


Image = Ptx | Cubin
"""The code of one source file for one arch."""


def is_dump(text: str) -> bool:
    """The quick tests spare the patterns a pass over every file of PTX."""
    tests: list[tuple[str, Callable[[str], object]]] = [
        ("Fatbin ", _HEADER.search),
        (" REG:", _USAGE.search),
        ("*/", _SASS_INSTRUCTION.search),
    ]
    return any(word in text and search(text) for word, search in tests)


def images_in(text: str) -> Iterator[Image]:
    """The text of a lone cubin has no header. Images that the text only lists are left out."""
    before, *parts = _HEADER.split(text)
    position = 0
    for kind, body in [("elf", before), *zip(parts[::2], parts[1::2], strict=True)]:
        arch = f"sm_{found[1] or found[2]}" if (found := _ARCH.search(body)) else ""
        if kind == "ptx" and (version := _VERSION.search(body)):
            is_relocatable = "--compile-only" in body[: version.start()]
            yield Ptx(arch, _MEMBER.sub("", body[version.start() :]), is_relocatable)
        elif kind == "elf":
            cubin = Cubin(arch, position, _usage_in(body), _listings_in(body))
            position += body is not before
            if cubin.entries():
                yield cubin


def _usage_in(text: str) -> dict[str, Usage]:
    """Only a kernel has parameters in constant memory. A recursive function's stack is UNKNOWN."""
    return {
        name: Usage(int(registers), int(stack or 0), "CONSTANT[0]" in rest)
        for name, registers, stack, rest in _USAGE.findall(text)
    }


def _listings_in(text: str) -> dict[str, str]:
    headers = list(_SASS_FUNCTION.finditer(text))
    if not headers:
        return {"listing": f"Function : listing\n{text}"} if _SASS_INSTRUCTION.search(text) else {}
    ends = [*(each.start() for each in headers[1:]), len(text)]
    return {each[1] or each[2]: text[each.start() : end] for each, end in zip(headers, ends, strict=True)}


def _end_of_body(text: str, start: int) -> int:
    """cuobjdump drops indentation, so only counting tells which brace ends a function."""
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    return len(text)
