"""Declarations in the plain C that nvcc's front end writes, where each declares one name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Step = int | Literal["pointer", "restrict", "function"]
"""From a name towards its base type. A number is an array's extent, or 0 if that is not stated."""

_LINE_MARKER = re.compile(r"^#.*", re.MULTILINE)
_BY_VALUE = re.compile(r"__val_param\((\w+)\)")
_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)")
_ALIGNED = re.compile(r"__aligned__\((\d+)\)")
_BRACKET = re.compile(r"\n#.*|[(){},;]")
_TOKEN = re.compile(r"\w+|\S")
_BIT_FIELD = re.compile(r":\s*(\d+)\s*$")
_QUALIFIER = re.compile(r"const|volatile|static|extern|__(?:shared|device|constant|managed|var_used|grid_constant)__")
_NUMBER_WORDS = frozenset(["void", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "__int128"])
TAGS = ("struct", "union", "enum")


class Declaration(NamedTuple):
    name: str
    """Empty if it has none."""
    base: str
    """As in `unsigned char`, `struct Image` or the name of a typedef."""
    steps: tuple[Step, ...] = ()
    alignment_bytes: int = 1
    """What an attribute asks for."""
    bits: int | None = None
    """The width of a bit field."""


def alignment_in(text: str) -> int:
    return max(map(int, _ALIGNED.findall(text)), default=1)


def split_list(text: str, start: int, separator: str) -> tuple[list[str], int]:
    """The items from `start` to the bracket that closes their list, and the position after that bracket."""
    items, depth = [], 0
    for mark in _BRACKET.finditer(text, start):
        depth += (mark[0] in "({") - (mark[0] in ")}")
        if depth < 0 or (depth == 0 and mark[0] == separator):
            items.append(_LINE_MARKER.sub("", text[start : mark.start()]).strip())
            start = mark.end()
        if depth < 0:
            break
    return list(filter(None, items)), start


def declaration_of(text: str) -> Declaration:
    plain = _ATTRIBUTE.sub("", _BY_VALUE.sub(r"\1", text))
    if bit_field := _BIT_FIELD.search(plain):
        plain = plain[: bit_field.start()]
    tokens = [each for each in _TOKEN.findall(plain) if not _QUALIFIER.fullmatch(each)] or ["void"]
    words = 2 if tokens[0] in TAGS else next((n for n, x in enumerate(tokens) if x not in _NUMBER_WORDS), len(tokens))
    base, declarator = tokens[: words or 1], tokens[words or 1 :]
    at = next((n for n, each in enumerate(declarator) if each not in ("*", "(", "__restrict__")), len(declarator))
    name = "".join(each for each in declarator[at : at + 1] if each.isidentifier())
    steps = tuple(_steps(declarator[:at], declarator[at + bool(name) :]))
    return Declaration(name, " ".join(base), steps, alignment_in(text), int(bit_field[1]) if bit_field else None)


def _steps(before: list[str], after: list[str]) -> Iterator[Step]:
    """C reads outwards from the name: first what follows it, then what precedes it, one pair of brackets at a time."""
    while before or after:
        while after and after[0] != ")":
            if after[0] != "[":
                yield "function"
                return
            yield int(after[1]) if after[1:] and after[1].isdecimal() else 0
            after = after[after.index("]") + 1 :] if "]" in after else []
        is_restricted = False
        while before and (token := before.pop()) != "(":
            if token == "*":
                yield "restrict" if is_restricted else "pointer"
            is_restricted = token == "__restrict__"
        after = after[1:]
