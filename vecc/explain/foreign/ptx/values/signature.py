"""What a function is given: its parameters, its place in the launch, and the addresses of its variables."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Protocol

from msgspec import Struct, field

from vecc.analysis.index.congruence import Congruence
from vecc.analysis.index.knowledge import Knowledge
from vecc.explain.foreign.ptx.values.ssa import Graph, SsaValue
from vecc.explain.names import short_name
from vecc.ir.access import Multiple
from vecc.ir.expr import Expr, Op, Role, var
from vecc.ir.plan import GRID_LIMITS
from vecc.ir.types import I32, I64, type_of
from vecc.ptx import TYPE_BITS, Address, Function, Identifier, Module, Variable, memory_operations

_LONGEST_NAME, _LONGEST_BUFFER = 24, 64
_ONLY_POINTER = re.compile(r"\._*(?:m_?)?(?:data|ptr|pointer)_*$", re.IGNORECASE)
"""A field whose name adds nothing to that of its structure, as in `x.data_`."""
_PATH = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*|\[\d+\])*")
_LAST_INDEX = re.compile(r"\[\d+\](?!.*\[)")
_BLOCK_LIMITS = (1024, 1024, 64)
_SPECIAL = {
    "%tid": ("threadIdx", Role.THREAD),
    "%ntid": ("blockDim", Role.BLOCK_SHAPE),
    "%ctaid": ("blockIdx", Role.BLOCK),
    "%nctaid": ("gridDim", Role.INDEX),
}
LANE = var("%laneid", Role.THREAD, I32)


PartialShape = tuple[int | None, int | None, int | None]
"""A block's extents, with None for one that is not known."""
UNKNOWN_SHAPE: PartialShape = (None, None, None)


class Pack(Struct, frozen=True):
    """A structure that is declared with more alignment than its fields have."""

    name: str
    alignment_bytes: int


class Element(Struct, frozen=True):
    """What the source says that a buffer holds. `Access` describes each field."""

    name: str
    scalar: str | None
    size_bytes: int | None
    shape: tuple[int, ...] = ()
    pack: Pack | None = None
    """The aligned structure that it is, or that the function casts its pointer to."""
    target: Element | None = None
    """If it is a pointer itself, what it points to."""


class Declared(Struct, frozen=True):
    """What the source says of a parameter, and the PTX does not."""

    name: str | None = None
    no_alias: bool = False
    alignment: int = 1
    size_bytes: int | None = None
    element: Element | None = None
    """What it points to, if it is declared as a pointer."""
    is_number: bool = False
    """Whether it is declared as a type that is no address."""
    fields: Mapping[int, Declared] = field(default_factory=dict)
    """Of a structure, by their offset in bytes. Each is named by the whole path to it: `image.pitch`."""


class Declarations(Protocol):
    """What the source says of things other than parameters."""

    def variable(self, symbol: str, function: Function) -> Element | None: ...

    def block(self, function: Function) -> PartialShape: ...


class Argument(Struct, frozen=True):
    """A scalar parameter, or a field of a structure that is passed by value."""

    variable: Expr
    position: int
    field_offset: int | None
    names: tuple[str, ...]
    """All that a fact may call it, `argN` first."""
    buffer: str
    no_alias: bool
    source_name: str | None
    """What the CUDA source or the IR calls it."""
    element: Element | None = None

    @property
    def fact_name(self) -> str:
        """Its own name, if a fact can have that. One from LLVM IR, such as `x.addr-1`, may be no expression."""
        return self.source_name if self.source_name and _PATH.fullmatch(self.source_name) else self.names[0]

    def multiple(self, factor: int) -> Multiple:
        return Multiple(self.variable, factor, self.fact_name)


def is_pointer(atom: Expr) -> bool:
    return atom.op is Op.VAR and atom.symbol.role is Role.ADDRESS


class Signature:
    def __init__(self, module: Module, graph: Graph, declared: Sequence[Declared], cuda_words: bool) -> None:
        self.function = function = graph.function
        self.known = Knowledge()
        self.special = {"%laneid": LANE}
        self.arguments: dict[Expr, Argument] = {}
        self.symbols: dict[Expr, Variable] = {}
        self._module = module
        self._addresses: dict[str, Expr] = {}
        self._parameter_addresses: dict[Expr, int] = {}
        self._declared = declared if len(declared) == len(function.parameters) else ()
        self._parameters = {each.name: (n, each) for n, each in enumerate(function.parameters)}
        self._pointers = {place[:2] for root in graph.pointers if (place := self._place(root))}
        self._describe_launch(cuda_words)
        for name, (_, parameter) in self._parameters.items():
            if parameter.count == 1 and parameter.type[0] in "bsu":
                self._argument(name, 0, parameter.bytes)
        for load in graph.parameter_loads:
            self.loaded(load)
        for name in graph.symbols():
            self.address_of(name)

    def names(self) -> dict[str, Expr]:
        """What facts can speak of."""
        shape = {f"{word}.{x}": self.special[f"%ntid.{x}"] for word in ("blockDim", "ntid") for x in "xyz"}
        return shape | {name: each.variable for each in self.arguments.values() for name in each.names}

    def loaded(self, load: SsaValue) -> Expr | None:
        """The argument that a load from the parameter space reads, perhaps only the low bytes of."""
        place = self._place(load)
        return self._argument(*place) if place else None

    def address_of(self, name: str) -> Expr:
        if name not in self._addresses:
            position = self._parameters[name][0] if name in self._parameters else None
            own = self._declared[position].name if position is not None and self._declared else None
            variable = var(own or short_name(name), Role.ADDRESS, serial=-1 - len(self._addresses))
            self._addresses[name] = variable
            if position is not None:
                self._parameter_addresses[variable] = position
            if declaration := self.function.variables.get(name) or self._module.variables.get(name):
                self.symbols[variable] = declaration
                self.known.congruences[variable] = Congruence(declaration.alignment)
        return self._addresses[name]

    def _describe_launch(self, cuda_words: bool) -> None:
        required, most = self.function.required_threads, prod(self.function.max_threads or _BLOCK_LIMITS)
        self.known.ranges[LANE] = (0, 31)
        for axis, letter in enumerate("xyz"):
            threads = max(1, required[axis] if required else min(most, _BLOCK_LIMITS[axis]))
            ranges = [(0, threads - 1), (threads if required else 1, threads)]
            ranges += [(0, GRID_LIMITS[axis] - 1), (1, GRID_LIMITS[axis])]
            for (register, (word, role)), bounds in zip(_SPECIAL.items(), ranges, strict=True):
                variable = var(f"{word if cuda_words else register}.{letter}", role, I32)
                self.special[f"{register}.{letter}"], self.known.ranges[variable] = variable, bounds

    def _place(self, load: SsaValue) -> tuple[str, int, int] | None:
        """The parameter, and the offset and size in bytes."""
        if load.kind != "load" or not load.instruction:
            return None
        operation, base = memory_operations(load.instruction)[0], load.inputs[0]
        while base.opcode == "mov" and base.inputs:
            base = base.inputs[0]
        match operation.space, operation.address, base.operand:
            case "param", Address(_, offset), Identifier(name, more) if name in self._parameters:
                return name, offset + more + load.part * operation.element_bytes, operation.element_bytes
        return None

    def _position_of(self, name: str) -> int:
        """A listing need not load all its parameters, so there only the name tells."""
        number = name.rpartition("_param_")[2]
        return int(number[:9]) if self.function.is_listing and number.isdecimal() else self._parameters[name][0]

    def _argument(self, name: str, offset: int, size_bytes: int) -> Expr | None:
        position, parameter = self._position_of(name), self._parameters[name][1]
        is_field = parameter.count != 1
        bits = 8 * size_bytes if is_field else TYPE_BITS.get(parameter.type, 64)
        if not 8 <= bits <= 64 or (offset and not is_field):
            return None
        whole = self._declared[position] if self._declared else Declared()
        declared = _field(whole, offset, size_bytes) if is_field else whole
        short, names, buffer = _spellings(name, position, whole.name, f"[{offset}]" if is_field else "", declared.name)
        points = bits == 64 and (parameter.pointer or self._is_address(declared, (name, offset) in self._pointers))
        type = I64 if points else type_of("i" if bits >= 32 else "u", bits, 1)
        variable = var(short, Role.ADDRESS if points else Role.PARAMETER, type, position)
        if variable not in self.arguments:
            place, own = offset if is_field else None, short if whole.name else None
            self.arguments[variable] = Argument(
                variable, position, place, names, buffer, declared.no_alias, own, declared.element
            )
            if points and not is_field:
                self.known.congruences[variable] = Congruence(max(parameter.pointee_alignment or 1, declared.alignment))
        return variable

    def _is_address(self, declared: Declared, is_used_as_one: bool) -> bool:
        """PTX does not tell `base + offset` from `offset + base`, so an integer counts only where no pointer does."""
        if declared.is_number and any(each.element for each in self._declared):
            return False
        return is_used_as_one or declared.element is not None

    def is_parameter(self, symbol: Expr) -> bool:
        """Whether it is the address of one."""
        return symbol in self._parameter_addresses

    def array_at(self, symbol: Expr, offset_bytes: int) -> tuple[str, Element | None] | None:
        """For a field that a run-time index picks, such as `lists.addresses[...]`: its name, and what it points to."""
        if not self.is_parameter(symbol) or not self._declared:
            return None
        first = self._declared[self._parameter_addresses[symbol]].fields.get(offset_bytes)
        return (_LAST_INDEX.sub("[...]", first.name), first.element) if first and first.name else None


def _field(structure: Declared, offset_bytes: int, size_bytes: int) -> Declared:
    """A load may take the low bytes of a field, but one that takes two fields at once has neither's name."""
    found = structure.fields.get(offset_bytes)
    return found if found and size_bytes <= (found.size_bytes or 0) else Declared()


def _spellings(
    symbol: str, position: int, parameter: str | None, suffix: str, own: str | None
) -> tuple[str, tuple[str, ...], str]:
    """An argument's name in an address, all that a fact may call it, and its name as a buffer."""
    short = parameter or (symbol if len(symbol) <= _LONGEST_NAME else f"..._param_{position}")
    buffer = parameter or (symbol if len(symbol) <= _LONGEST_BUFFER else short)
    names = tuple(each + suffix for each in (f"arg{position}", symbol, parameter) if each)
    if own and suffix:
        return own, (*names, own), _ONLY_POINTER.sub("", own)
    return short + suffix, names, buffer + suffix
