"""What a kernel's pointers point to, as far as its C++ symbol tells."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec.structs import replace

from vecc import ptx
from vecc.explain.foreign.ptx.values.signature import Declared, Element
from vecc.ptx.symbols import demangle

_SCALAR_BYTES = {
    **dict.fromkeys(("bool", "char", "signed char", "unsigned char", "__nv_fp8_e4m3", "__nv_fp8_e5m2"), 1),
    **dict.fromkeys(("short", "unsigned short", "__half", "__nv_bfloat16"), 2),
    **dict.fromkeys(("int", "unsigned int", "float"), 4),
    **dict.fromkeys(("long", "unsigned long", "long long", "unsigned long long", "double"), 8),
}
_PARAMETERS = re.compile(r"\(([^()]*)\)$")
_OUTER_COMMA = re.compile(r", (?![^<]*>)")
_POINTER = re.compile(r"([\w ]+?)(?: const| volatile)*\*(?: restrict)?")


def with_element_types(declared: Sequence[Declared], function: ptx.Function) -> Sequence[Declared]:
    """Only for pointers to numbers. The symbol has a template's arguments, which the source's text does not."""
    listed = _PARAMETERS.search(demangle(function.name) or "")
    types = _OUTER_COMMA.split(listed[1]) if listed else []
    if len(types) != len(function.parameters):
        return declared
    named = declared if len(declared) == len(types) else [Declared()] * len(types)
    return [replace(each, element=_element(type)) for each, type in zip(named, types, strict=True)]


def _element(type: str) -> Element | None:
    pointee = found[1] if (found := _POINTER.fullmatch(type)) else ""
    return Element(pointee, pointee, _SCALAR_BYTES[pointee]) if pointee in _SCALAR_BYTES else None
