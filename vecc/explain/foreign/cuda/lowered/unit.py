"""The declarations of one compilation, from the C that nvcc's front end makes of its device code.

There every macro is expanded, every template is instantiated, and each function has the name of its PTX.
"""

from __future__ import annotations

import re
from functools import cached_property

from msgspec.structs import replace

from vecc.explain.foreign.cuda.lowered.declarators import Declaration, declaration_of, split_list
from vecc.explain.foreign.cuda.lowered.launches import Launches
from vecc.explain.foreign.cuda.lowered.layout import Types
from vecc.explain.foreign.ptx.values.signature import Declared, Element, PartialShape
from vecc.ptx import Function, Variable

_VARIABLE = re.compile(r"\n(?:static|extern)? +__(?:shared|device|constant)__ ([^;=\n]*)")
_HEAD = re.compile(r"\n(?: __attribute__\S+ )?(?:___device__|__global__|__launch_bounds__).*")
_CALLED = re.compile(r"\b(\w++)\(")
_CAST = re.compile(r"\(\(([\w ]+\*)\)[(&]*(\w+)")
_MADE_UP_NAME = re.compile(r"__T\d+")
_OF_PACK = re.compile(r"__\d+_\d+_\d+_(\w+)")
_UNTYPED = ("void", "char", "unsigned char")


class LoweredUnit:
    def __init__(self, lowered: str, preprocessed: str) -> None:
        self._text, self._types = lowered, Types(lowered)
        self._launches = Launches(preprocessed)
        self._casts_by_body: dict[int, dict[str, set[str]]] = {}
        self._structures: dict[Declaration, dict[int, Declared]] = {}

    def parameters(self, function: Function) -> list[Declared]:
        """Empty if they do not match the PTX's, as when nvcc drops one that a function does not use."""
        items, body = self._head(function.name)
        if len(items) != len(function.parameters):
            return []
        declarations = _with_own_names(list(map(declaration_of, items)))
        return [self._parameter(*pair, body) for pair in zip(declarations, function.parameters, strict=True)]

    def variable(self, symbol: str, function: Function) -> Element | None:
        if (declared := self._variables.get(symbol)) is None:
            return None
        element = self._types.element(declared)
        return element if element.shape else self._as_used(element, symbol, self._head(function.name)[1])

    def block(self, function: Function) -> PartialShape:
        return self._launches.block_of(function.name)

    @cached_property
    def _variables(self) -> dict[str, Declaration]:
        return {each.name: each for each in map(declaration_of, _VARIABLE.findall(self._text))}

    def _head(self, symbol: str) -> tuple[list[str], int]:
        """The parameters of the function's definition, and the position of its body."""
        for start in reversed(self._openings.get(symbol, ())):
            items, end = split_list(self._text, start, ",")
            if self._text.startswith("{", end):
                return items, end
        return [], len(self._text)

    @cached_property
    def _openings(self) -> dict[str, list[int]]:
        """For each function, where its lists of parameters start. The prototype's has no names."""
        openings: dict[str, list[int]] = {}
        for head in _HEAD.finditer(self._text):
            for name in _CALLED.finditer(self._text, head.start(), head.end()):
                openings.setdefault(name[1], []).append(name.end())
        return openings

    def _parameter(self, declared: Declaration, variable: Variable, body: int) -> Declared:
        own = self._scalar(declared)
        if variable.count == 1 and own.element:
            no_alias = self._types.expanded(declared).steps[0] == "restrict"
            return replace(own, no_alias=no_alias, element=self._as_used(own.element, declared.name, body))
        size = self._types.size(declared)
        if variable.count == 1 or not size or size.bytes != variable.bytes:
            return own
        if declared not in self._structures:
            fields = [(at, self._scalar(each)) for at, each in self._types.fields(declared)]
            self._structures[declared] = dict(reversed(fields)) if declared.name else {}
        return Declared(own.name, fields=self._structures[declared])

    def _scalar(self, declared: Declaration) -> Declared:
        size, name = self._types.size(declared), declared.name or None
        if self._types.expanded(declared).steps:
            return Declared(name, size_bytes=size and size.bytes, element=self._types.element(declared))
        return Declared(name, size_bytes=size and size.bytes, is_number="ptr" not in declared.base.lower())

    def _as_used(self, element: Element, name: str, body: int) -> Element:
        """Untyped memory holds what the function casts it to, if that is always the same."""
        used = {self._types.element(declaration_of(each)) for each in self._casts(body).get(name, ())}
        if (element.scalar or element.name) in _UNTYPED and len(used) == 1:
            return used.pop()
        packs = {each.pack for each in used if each.pack}
        return replace(element, pack=packs.pop()) if len(packs) == 1 else element

    def _casts(self, body: int) -> dict[str, set[str]]:
        """For each name in a function, the pointer types that it is cast to, with or without an offset."""
        if body not in self._casts_by_body:
            end, casts = _HEAD.search(self._text, body), self._casts_by_body.setdefault(body, {})
            for cast in _CAST.finditer(self._text, body, end.start() if end else len(self._text)):
                casts.setdefault(cast[2], set()).add(cast[1])
        return self._casts_by_body[body]


def _with_own_names(declarations: list[Declaration]) -> list[Declaration]:
    """Without the names that nvcc made up. The members of a pack are numbered, as in `inputs[1]`."""
    named, counts = [], dict[str, int]()
    for each in declarations:
        if pack := _OF_PACK.fullmatch(each.name):
            counts[pack[1]] = counts.get(pack[1], -1) + 1
            each = each._replace(name=f"{pack[1]}[{counts[pack[1]]}]")
        named.append(each._replace(name="") if _MADE_UP_NAME.fullmatch(each.name) else each)
    return named
