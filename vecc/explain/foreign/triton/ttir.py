"""Reads as much of Triton's IR as addresses and masks are made from. What it does not know is an opaque value."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from vecc.ir.access import AccessKind

Shape = tuple[int, ...]
SCALAR: Shape = (1,)

_NAME = r"%[\w$.-]+(?:#\d+)?"
_REFERENCE = re.compile(_NAME)
_OPERATION = re.compile(r'(?:(?P<results>%[^=]*?)\s*=\s*)?"?(?P<op>[a-z]\w*\.[\w.]+)"?(?P<rest>.*)')
_FUNCTION = re.compile(r'tt\.func\s+(?:public\s+|private\s+)?@"?([^\s("]+)"?\((.*)')
_ARGUMENT = re.compile(rf"({_NAME}):\s*([^%]*)")
_BINDING = re.compile(rf"({_NAME}) = ({_NAME})")
_LOOP = re.compile(rf"({_NAME}) = ({_NAME}) to {_NAME} step ({_NAME})(.*)")
_TENSOR = re.compile(r"tensor<((?:[1-9]\d{0,8}x)+)")
_POINTEE = re.compile(r"!tt\.ptr<(?:bf|f|i)(\d{1,2})")
_HINT = re.compile(r"tt\.(divisibility|contiguity|constancy) = (?:dense<\[?([\d, ]{1,99})\]?>|(\d{1,18}))")
_ALIAS = re.compile(r"^(#loc\d*) = loc\((.*)\)", re.MULTILINE)
_LOCATION_PART = re.compile(r'"([^"]*)":(\d{1,9}):(\d{1,9})|"([^"]*)"|(#loc\d*)')
_MOST_LOCATION_PARTS = 200
_KINDS: dict[str, tuple[AccessKind, int]] = {"tt.load": ("load", 1), "tt.store": ("store", 2)}
"""With the position of the mask among the operands."""


class Place(NamedTuple):
    file: str
    line: int
    column: int


@dataclass(eq=False, slots=True)
class TtirValue:
    op: str
    """As in the IR, or `argument`, `counter` for a loop's, or `merge` for one that depends on the way control came."""
    order: int
    operands: list[TtirValue] = field(default_factory=list)
    shape: Shape = SCALAR
    text: str = ""
    """What follows the operation's name."""
    name: str = ""
    """The Python variable that its statement assigns, or the argument's name. An older Triton gives none."""

    @property
    def pointee_bytes(self) -> int | None:
        found = _POINTEE.search(self.text)
        return max(1, int(found[1]) // 8) if found else None

    def hints(self) -> dict[str, tuple[int, ...]]:
        """From the launch for an argument, and otherwise from `tl.multiple_of` and its like."""
        found = _HINT.findall(self.text) if "tt." in self.text else ()
        return {kind: tuple(max(1, int(x)) for x in re.findall(r"\d+", many or one)) for kind, many, one in found}


class Transfer(NamedTuple):
    """A `tl.load` or a `tl.store`."""

    kind: AccessKind
    pointer: TtirValue
    mask: TtirValue | None
    shape: Shape
    element_bytes: int
    places: list[Place]
    """Its own, then those of the calls that it was inlined at."""


@dataclass(slots=True)
class TtirFunction:
    arguments: list[TtirValue] = field(default_factory=list)
    """Without those that were `constexpr`, None or 1, which Triton compiles in."""
    transfers: list[Transfer] = field(default_factory=list)


def parse(text: str) -> dict[str, TtirFunction]:
    reader = _Reader(dict(_ALIAS.findall(text)))
    for line in text.split("\n"):
        reader.read(line.strip())
    return reader.functions


class _Region(NamedTuple):
    results: list[TtirValue]
    yielded_to: list[TtirValue]


class _Reader:
    def __init__(self, aliases: dict[str, str]) -> None:
        self.functions: dict[str, TtirFunction] = {}
        self._aliases, self._function = aliases, TtirFunction()
        self._values: dict[str, TtirValue] = {}
        self._regions: list[_Region] = []
        self._count = 0

    def read(self, line: str) -> None:
        if header := _FUNCTION.match(line):
            self._start_function(header[1], header[2])
        elif line.startswith("}"):
            self._end_region(line)
        elif line.startswith("^"):
            self._start_block(line)
        elif found := _OPERATION.match(line):
            rest, _, location = found["rest"].partition(" loc(")
            region = self._operation(_result_names(found["results"] or ""), found["op"], rest, location)
            if line.endswith("{"):
                self._regions.append(region)

    def _start_function(self, name: str, parameters: str) -> None:
        self._function = self.functions[name] = TtirFunction()
        self._values, self._regions = {}, []
        for reference, text in _ARGUMENT.findall(parameters):
            own, _, location = text.partition(" loc(")
            value = self._values[reference] = self._new("argument", [], own)
            value.name = self._location(location.partition(" ")[0])[0]
            self._function.arguments.append(value)

    def _end_region(self, line: str) -> None:
        if self._regions and not line.endswith("{"):  # `} else {` goes on with the same operation.
            results = self._regions.pop().results
            for result in results if "->" in line else ():  # A reduction's type comes after its body.
                result.shape = _shape(line.rpartition("->")[2])

    def _start_block(self, line: str) -> None:
        """The body of a `while` gets the values that also leave it."""
        passed = [each for each in self._regions[-1].results if each.op == "merge"] if self._regions else []
        for position, (reference, text) in enumerate(_ARGUMENT.findall(line)):
            self._values[reference] = passed[position] if position < len(passed) else self._new("block", [], text)

    def _operation(self, names: list[str], op: str, rest: str, location: str) -> _Region:
        yielded_to: list[TtirValue] = []
        if op == "scf.for" and (loop := _LOOP.search(rest)):
            self._values[loop[1]] = self._new("counter", [self._value(loop[2]), self._value(loop[3])])
            results = yielded_to = self._carried(loop[4])
        elif op in ("scf.if", "scf.while"):
            results = [self._new("merge", []) for _ in names]
            yielded_to = results if op == "scf.if" else self._carried(rest)
        else:
            operands = list(map(self._value, _REFERENCE.findall(rest)))
            variable, places = self._location(location)
            self._note(op, operands, rest, places)
            results = [self._new(op, operands, rest, variable) for _ in names]
        self._values.update(zip(names, results, strict=False))
        return _Region(results, yielded_to)

    def _carried(self, bindings: str) -> list[TtirValue]:
        carried = {name: self._new("merge", [self._value(first)]) for name, first in _BINDING.findall(bindings)}
        self._values |= carried
        return list(carried.values())

    def _note(self, op: str, operands: list[TtirValue], rest: str, places: list[Place]) -> None:
        """What an operation does besides giving results."""
        if op in ("scf.yield", "scf.condition") and self._regions:
            region = self._regions[-1]
            pairs = (region.yielded_to, operands) if op == "scf.yield" else (region.results, operands[1:])
            for merge, operand in zip(*pairs, strict=False):
                merge.operands.append(operand)
        elif op in _KINDS and operands and (pointee := _POINTEE.search(rest)):
            kind, at = _KINDS[op]
            mask, size_bytes = operands[at] if len(operands) > at else None, max(1, int(pointee[1]) // 8)
            self._function.transfers.append(Transfer(kind, operands[0], mask, _shape(rest), size_bytes, places))

    def _new(self, op: str, operands: list[TtirValue], text: str = "", name: str = "") -> TtirValue:
        self._count += 1
        return TtirValue(op, self._count, operands, _shape(text.rpartition("->")[2].rpartition("} :")[2]), text, name)

    def _value(self, reference: str) -> TtirValue:
        return self._values.get(reference) or self._new("undefined", [])

    def _location(self, text: str) -> tuple[str, list[Place]]:
        """The first name in it, and its places from the innermost out."""
        name, places, waiting = "", [], _LOCATION_PART.findall(text)[::-1]
        for _ in range(_MOST_LOCATION_PARTS):
            if not waiting:
                break
            file, line, column, own_name, alias = waiting.pop()
            places += [Place(file, int(line), int(column))] if line else []
            waiting += _LOCATION_PART.findall(self._aliases.get(alias, ""))[::-1]
            name = name or own_name
        return name, places


def _result_names(text: str) -> list[str]:
    """`%a:2` gives `%a#0` and `%a#1`."""
    names = []
    for name, count in re.findall(rf"({_NAME})(?::(\d{{1,4}}))?", text):
        names += [f"{name}#{number}" for number in range(int(count))] if count else [name]
    return names


def _shape(text: str) -> Shape:
    """Of the last tensor type in the text."""
    found = _TENSOR.findall(text)
    return tuple(map(int, found[-1].split("x")[:-1])) if found else SCALAR
