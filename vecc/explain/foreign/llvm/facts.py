"""The parameters of a function in LLVM IR, and facts about them as attributes and assumptions."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from vecc.explain.foreign.ptx.facts import ParameterFact
from vecc.explain.foreign.ptx.values.signature import Declared
from vecc.ir.build import conjuncts
from vecc.ir.expr import ZERO, Expr, Op, Role, var, walk

NAME = r'(?:[-\w$.]++|"[^"]*+")'
_SCALAR = re.compile(r"ptr(?: addrspace\(\d+\))?|i(?:8|16|32|64)\b")
_FLOAT_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8}
_PUNCTUATION = re.compile(r'"[^"]*"|[()\[\]{}<>,]')
_MAX_FIELDS, _MAX_ALIGNMENT = 256, 1 << 32
_INSTRUCTIONS = {
    **{op: op.name.lower() for op in (Op.ADD, Op.SUB, Op.MUL)},
    Op.LT: "icmp slt",
    Op.LE: "icmp sle",
    Op.EQ: "icmp eq",
    Op.NE: "icmp ne",
}


class Parameter(Struct, frozen=True):
    text: str
    """As in `ptr addrspace(1) align 4 %out`."""
    ref: str

    @property
    def declared(self) -> Declared:
        name = self.ref[1:].strip('"')
        alignment = re.search(r"\balign (\d+)", self.text)
        is_named = name.isidentifier() and not re.fullmatch(r"arg\d+", name)
        return Declared(name if is_named else None, " noalias " in self.text, int(alignment[1]) if alignment else 1)

    @property
    def scalar_type(self) -> str | None:
        """That of a pointer or an integer."""
        found = _SCALAR.match(self.text)
        return found[0] if found and "byval(" not in self.text else None


def parameters_in(text: str) -> list[Parameter]:
    """`text` is what follows the opening bracket of a definition, as LLVM prints it."""
    named = ((item, re.search(rf"%{NAME}$", item)) for item in _items(text))
    return [Parameter(item, ref[0]) for item, ref in named if ref]


def _items(text: str) -> list[str]:
    """The parts between commas, up to the bracket that closes the list."""
    parts, start, depth = [], 0, 0
    for token in _PUNCTUATION.finditer(text):
        depth += (token[0] in "([{<") - (token[0] in ")]}>")
        if depth < 0 or (depth == 0 and token[0] == ","):
            parts.append(text[start : token.start()].strip())
            start = token.end()
        if depth < 0:
            break
    return parts


class _Subject(NamedTuple):
    """A pointer or an integer that a fact can speak of."""

    parameter: Parameter
    type: str
    extraction: str = ""
    """For a field, the instruction that gets it."""


def _fields(parameter: Parameter) -> Iterator[tuple[int, _Subject]]:
    """Those of a structure of scalars and arrays of scalars, such as an array's descriptor, by byte offset."""
    if not parameter.text.startswith("{"):
        return
    members, offset = _items(parameter.text[1:]), 0
    whole = f"{{ {', '.join(members)} }} {parameter.ref}"
    for number, member in enumerate(members):
        array = re.fullmatch(r"\[(\d+) x (.*)\]", member)
        type, count = (array[2], int(array[1])) if array else (member, 1)
        if not (_SCALAR.fullmatch(type) or type in _FLOAT_BYTES) or count > _MAX_FIELDS:
            return
        size = _FLOAT_BYTES.get(type) or (8 if type.startswith("ptr") else int(type[1:]) // 8)
        for index in range(count):
            offset += -offset % size
            if type not in _FLOAT_BYTES:
                yield offset, _Subject(parameter, type, f"extractvalue {whole}, {number}" + f", {index}" * bool(array))
            offset += size


class Promise:
    """A pointer parameter's alignment becomes its attribute, and all else an `llvm.assume` in `code`."""

    def __init__(self, parameters: Sequence[Parameter], facts: Iterable[ParameterFact]) -> None:
        self.code: list[str] = []
        self._alignments = {p: p.declared.alignment for p in parameters if (p.scalar_type or "").startswith("ptr")}
        self._subjects: dict[Expr, _Subject] = {}
        names = {}
        for position, parameter in enumerate(parameters):
            whole = [("", _Subject(parameter, parameter.scalar_type))] if parameter.scalar_type else []
            for suffix, subject in whole or [(f"[{offset}]", field) for offset, field in _fields(parameter)]:
                variable = names[f"arg{position}{suffix}"] = var(f"arg{position}{suffix}", Role.PARAMETER)
                names[f"{parameter.declared.name}{suffix}"], self._subjects[variable] = variable, subject
        for condition in filter(None, (fact.condition(names) for fact in facts)):
            for part in conjuncts(condition):
                self._add(part)

    def header(self, line: str, unaliased: bool) -> str:
        for parameter, boundary in self._alignments.items():
            old, ref = parameter.text, parameter.ref
            extra = f"align {boundary} " * (boundary > 1) + "noalias " * (unaliased and not parameter.declared.no_alias)
            new = re.sub(r" align \d+", "", old).removesuffix(ref) + extra + ref
            line = line.replace(f"{old},", f"{new},").replace(f"{old})", f"{new})")
        return line

    def _add(self, condition: Expr) -> None:
        if condition.op is Op.EQ and condition.args[0].op is Op.MOD and condition.args[1] is ZERO:
            subject, boundary = self._subjects.get(condition.args[0].args[0]), condition.args[0].args[1].integer
            if subject and subject.parameter in self._alignments and boundary.bit_count() == 1:
                present = self._alignments[subject.parameter]
                self._alignments[subject.parameter] = min(max(present, boundary), _MAX_ALIGNMENT)
                return
        refs: dict[Expr, str] = {}
        for node in walk([condition]):
            refs[node] = self._value(node, [refs[arg] for arg in node.args])
        self.code.append(f"call void @llvm.assume(i1 {refs[condition]})")

    def _value(self, node: Expr, args: list[str]) -> str:
        if node.op is Op.CONST:
            return str(node.integer).lower()
        if node.op is Op.VAR:
            parameter, type, extraction = self._subjects[node]
            ref = self._define(extraction) if extraction else parameter.ref
            widen = "ptrtoint" if type.startswith("ptr") else "sext" if type == "i32" else "zext"
            return ref if type == "i64" else self._define(f"{widen} {type} {ref} to i64")
        if node.op is not Op.MOD:
            return self._define(f"{_INSTRUCTIONS[node.op]} i64 {args[0]}, {args[1]}")
        if (modulus := node.args[1].integer).bit_count() == 1:
            return self._define(f"and i64 {args[0]}, {modulus - 1}")
        signed = self._define(f"srem i64 {args[0]}, {modulus}")
        return self._define(f"urem i64 {self._define(f'add i64 {signed}, {modulus}')}, {modulus}")

    def _define(self, instruction: str) -> str:
        self.code.append(f"%vecc.fact.{len(self.code)} = {instruction}")
        return self.code[-1].partition(" ")[0]
