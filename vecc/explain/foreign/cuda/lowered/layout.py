"""The types of nvcc's lowered C: what a typedef stands for, how large each type is, and where its fields lie."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from vecc.explain.foreign.cuda.lowered.declarators import (
    TAGS,
    Declaration,
    alignment_in,
    declaration_of,
    split_list,
)
from vecc.explain.foreign.ptx.values.signature import Element, Pack
from vecc.ptx.symbols import demangle

_TYPEDEF = re.compile(r"\ntypedef ([^;{]*);")
_RECORD = re.compile(r"\n((?:struct|union) \w+) \{")
_NESTED = re.compile(r"(struct|union)\s*\{")
_VECTOR = re.compile(r"struct (u?)(char|short|int|long|longlong|float|double|dim)([1-4])(?:_(16|32)a)?")
"""CUDA's own, whose definitions the text leaves out."""
_NUMBER_BYTES = {"__int128": 16, "char": 1, "short": 2, "long": 8, "longlong": 8, "double": 8, "float": 4, "int": 4}
_SMALL_FLOATS = {
    **{name: name for name in ("__half", "__nv_bfloat16", "__nv_fp8_e4m3", "__nv_fp8_e5m2")},
    **dict.fromkeys(("c10::Half", "cutlass::half_t"), "__half"),
    **dict.fromkeys(("c10::BFloat16", "cutlass::bfloat16_t"), "__nv_bfloat16"),
}
_USUAL_SPELLINGS = {"__nv_bool": "bool", "signed int": "int", "signed short": "short", "signed long": "long"}
_POINTER_BYTES = 8
_MAX_TYPEDEFS = 64


class Size(NamedTuple):
    bytes: int
    alignment_bytes: int


class _Record(NamedTuple):
    size: Size
    members: list[tuple[int, Declaration]]
    """Each with its offset in bytes. Bit fields are left out."""


class Types:
    def __init__(self, lowered: str) -> None:
        self._text = lowered
        self._typedefs = {each.name: each for each in map(declaration_of, _TYPEDEF.findall(lowered))}
        self._typedefs["__nv_bool"] = Declaration("__nv_bool", "char")  # The first line, which the pattern misses.
        self._bodies = {found[1]: found.end() for found in _RECORD.finditer(lowered)}
        self._records: dict[str, _Record | None] = {}

    def expanded(self, declared: Declaration, keeps_names: bool = False) -> Declaration:
        """Without typedefs. With `keeps_names`, one stays if it names the base type and is no member of a scope."""
        for _ in range(_MAX_TYPEDEFS):
            if (meaning := self._typedefs.get(declared.base)) is None:
                break
            if keeps_names and not meaning.name.startswith("_Z") and not self.expanded(meaning).steps:
                break
            alignment = max(declared.alignment_bytes, 1 if declared.steps else meaning.alignment_bytes)
            steps = declared.steps + meaning.steps
            declared = declared._replace(base=meaning.base, steps=steps, alignment_bytes=alignment)
        return declared

    def size(self, declared: Declaration) -> Size | None:
        """None for `void`, and for a structure that the device code never looks into."""
        declared, count = self.expanded(declared), 1
        for step in declared.steps:
            if not isinstance(step, int):
                return Size(count * _POINTER_BYTES, _POINTER_BYTES)
            count *= step
        if declared.base.startswith(("struct", "union")):
            record = self._record(declared.base)
            return Size(count * record.size.bytes, record.size.alignment_bytes) if record else None
        size_bytes = _number_bytes(declared.base)
        return Size(count * size_bytes, size_bytes) if size_bytes else None

    def element(self, declared: Declaration) -> Element:
        """What an array holds, or what a pointer points to."""
        declared = self.expanded(declared, keeps_names=True)
        steps, is_pointer = list(declared.steps), declared.steps[:1] in (("pointer",), ("restrict",))
        del steps[:is_pointer]
        shape = []
        while steps and isinstance(extent := steps[0], int):
            shape.append(extent)
            del steps[0]
        inner = Declaration("", declared.base, tuple(steps))
        size, plain = self.size(inner), self.expanded(inner).base
        scalar = _SMALL_FLOATS.get(_spelling(plain)) if plain.startswith(TAGS) else _spelling(plain)
        return Element(
            _spelling(declared.base) + " *" * len(steps),
            None if steps or not size else scalar,
            size.bytes if size else None,
            tuple(shape) if all(shape) and not is_pointer else (),
            self._pack(inner),
            self.element(inner) if steps and steps[0] != "function" else None,
        )

    def _pack(self, declared: Declaration) -> Pack | None:
        plain = self.expanded(declared)
        if plain.steps or not (record := self._record(plain.base)):
            return None
        first = next(self.fields(plain), None)
        is_more = first and (size := self.size(first[1])) and record.size.alignment_bytes > size.bytes
        return Pack(_spelling(declared.base), record.size.alignment_bytes) if is_more else None

    def fields(self, declared: Declaration, offset_bytes: int = 0) -> Iterator[tuple[int, Declaration]]:
        """Each number and pointer inside, with its offset, and named by the whole path to it: `x.strides_[1]`."""
        steps = self.expanded(declared, keeps_names=True).steps
        declared = self.expanded(declared, keeps_names=bool(steps))
        if steps and isinstance(steps[0], int):
            item = declared._replace(steps=steps[1:])
            item_bytes = size.bytes if (size := self.size(item)) else 0
            for n in range(steps[0]):
                yield from self.fields(item._replace(name=f"{declared.name}[{n}]"), offset_bytes + n * item_bytes)
        elif not steps and (record := self._record(declared.base)):
            for at, member in record.members:
                is_base = not member.name or member.name.startswith(("__b_", "__v_"))
                path = declared.name if is_base else f"{declared.name}.{member.name}"
                yield from self.fields(member._replace(name=path), offset_bytes + at)
        else:
            yield offset_bytes, declared

    def _record(self, base: str) -> _Record | None:
        if base not in self._records:
            self._records[base] = None
            if vector := _VECTOR.fullmatch(base):
                self._records[base] = _vector(*vector.groups())
            elif (start := self._bodies.get(base)) is not None:
                self._records[base] = self._lay_out(self._text, start, base.startswith("union"))
        return self._records[base]

    def _member(self, text: str) -> Declaration:
        """A structure or union that is written in place is filed under its own text."""
        if not (nested := _NESTED.match(text)):
            return declaration_of(text)
        self._records[text] = self._lay_out(text, nested.end(), nested[1] == "union")
        return declaration_of(f"int {text.rpartition('}')[2]}")._replace(base=text)

    def _lay_out(self, text: str, start: int, is_union: bool) -> _Record | None:
        """`start` is after the opening brace."""
        items, end = split_list(text, start, ";")
        attributes = text[end : text.find(";", end)]
        members, alignment, end_bits = [], alignment_in(attributes), 0
        for item in items:
            if (size := self.size(member := self._member(item))) is None:
                return None
            is_packed = "__packed__" in attributes or "__packed__" in item
            own = max(1 if is_packed else size.alignment_bytes, self.expanded(member).alignment_bytes)
            at_bits, bits = 0 if is_union else end_bits, 8 * size.bytes if member.bits is None else member.bits
            if not member.bits or (not is_packed and at_bits % (8 * own) + bits > 8 * size.bytes):
                at_bits += -at_bits % (8 * own)
            if member.bits is None and not member.name.startswith("__nv_no_debug"):
                members.append((at_bits // 8, member))
            alignment, end_bits = max(alignment, own), max(end_bits, at_bits + bits)
        return _Record(Size(max(1, -(-end_bits // (8 * alignment))) * alignment, alignment), members)


def _number_bytes(base: str) -> int | None:
    words = base.split()
    if words[0] == "enum" or words in (["unsigned"], ["signed"]):
        return _NUMBER_BYTES["int"]
    return next((size for word, size in _NUMBER_BYTES.items() if word in words), None)


def _vector(unsigned: str, word: str, count: str, alignment: str | None) -> _Record:
    lanes, base = int(count), "int" if word == "dim" else word
    lane_bytes = _NUMBER_BYTES[base]
    natural = lane_bytes if lanes == 3 else min(16, lanes * lane_bytes)
    members = [(n * lane_bytes, Declaration("xyzw"[n], "unsigned " * bool(unsigned) + base)) for n in range(lanes)]
    return _Record(Size(lanes * lane_bytes, int(alignment or natural)), members)


def _spelling(base: str) -> str:
    """As in C++, where a structure needs no tag."""
    name = base.partition(" ")[2] if base.startswith(TAGS) else base
    return _USUAL_SPELLINGS.get(name) or (demangle(name) or name).rpartition(")::")[2]
