"""Registers to values that are each defined once, and the memory operations that use them."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal, NamedTuple

from msgspec import Struct, field

from vecc.ptx import (
    Address,
    Function,
    Identifier,
    Instruction,
    Integer,
    MemoryOperation,
    Operand,
    OperandList,
    Pair,
    Register,
    Vector,
    memory_operations,
)
from vecc.ptx.flow import ENTRY, Flow

_NO_RESULT = frozenset(("st", "red", "bra", "brx", "nanosleep", "pmevent", "setmaxnreg", "stackrestore"))
_BARRIERS = frozenset(("bar", "barrier", "membar", "fence", "mbarrier"))
_LEAVES_MEMORY_ALONE = frozenset(("prefetch", "prefetchu", "cvta", "mov", "isspacep"))
_CARRIES_POINTER = {"mov": (0,), "cvta": (0,), "cvt": (0,), "add": (0, 1), "sub": (0,), "mad": (2,), "selp": (0, 1)}


class SsaValue(Struct, eq=False):
    kind: Literal["operand", "result", "load", "guarded", "join"]
    """By kind, `inputs` is: empty; the instruction's sources; the address; (guard, new, old); one for each edge."""
    operand: Operand
    """The register that holds it, or else the constant, symbol or special register that it is."""
    order: int
    """Greater than that of every value that it is made from, unless it comes round a loop."""
    inputs: list[SsaValue] = field(default_factory=list)
    instruction: Instruction | None = None
    part: int = 0
    """Which of its instruction's results it is; for a join, its block."""
    sources: list[int] = field(default_factory=list)
    """For a join, the block that each input comes from."""
    root: SsaValue | None = None
    """The symbol or loaded value that it is an offset from, if it may be a pointer."""
    is_of_thread: bool = False
    """Whether it follows from constants and the thread's index alone, or is a conjunction of which a part does."""

    @property
    def opcode(self) -> str:
        return self.instruction.opcode if self.instruction and self.kind == "result" else ""


class Test(NamedTuple):
    """A predicate register, and the value that it must have."""

    value: SsaValue
    holds: bool


class MemoryUse(Struct, eq=False):
    """One instruction's use of global, shared, local or generic memory."""

    instruction: Instruction
    operation: MemoryOperation
    base: SsaValue
    """The address, without the instruction's own offset."""
    guard: Test | None
    block: int
    position: int
    """Among the function's sites, in an order that respects the flow of control."""
    phase: int
    """How many barriers, calls and unknown uses of memory come before it. Nothing merges across one."""


class Graph:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.flow = flow = Flow(function)
        self.sites: list[MemoryUse] = []
        self.unknown: list[Instruction] = []
        """Those that take an address and are not sites, such as `wmma.load`."""
        self.branches: dict[int, Test] = {}
        """The guard of each block's last instruction."""
        self.pointers: set[SsaValue] = set()
        """The roots that are known to be addresses."""
        self.parameter_loads: list[SsaValue] = []
        self.local_memory = SsaValue("result", Integer(0), 0)
        """Its inputs are all that is stored there."""
        self._order = self._phase = 0
        self._current: dict[str, SsaValue] = {}
        self._leaves: dict[Operand, SsaValue] = {}
        self._unwritten: set[str] = set()
        self._hidden: list[tuple[str, SsaValue | None]] = []
        self._results = {each: _results(each) for block in flow.instructions for each in block}
        self._joins = self._place_joins()
        self._visit_all()

    def symbols(self) -> list[str]:
        return [operand.name for operand in self._leaves if isinstance(operand, Identifier)]

    def reads(self, special_register: str) -> bool:
        return special_register in self._unwritten

    def entry_test(self, block: int) -> Test | None:
        """The test that leads to the block, if just one does."""
        match self.flow.entrances(block):
            case [source] if (taken := self.flow.decision(source, block)) is not None and source in self.branches:
                return Test(self.branches[source].value, self.branches[source].holds == taken)
        return None

    def _place_joins(self) -> list[dict[str, SsaValue]]:
        writers: defaultdict[str, list[int]] = defaultdict(list)
        for block, code in enumerate(self.flow.instructions):
            for instruction in code:
                for _, register in self._results[instruction]:
                    writers[register.name].append(block)
        # These hold something on entry. Any other register that is unwritten may be taken to hold anything.
        for name in list(writers) if self.function.is_listing else [each.name for each in self.function.parameters]:
            writers[name].append(ENTRY)
            self._current[name] = SsaValue("operand", Register(name), 0)
        self._rewritten = {name for name, blocks in writers.items() if len(blocks) > 1}
        frontiers = self.flow.frontiers()
        joins: list[dict[str, SsaValue]] = [{} for _ in frontiers]
        for name, blocks in writers.items():
            while blocks and name in self._rewritten:
                for join in frontiers[blocks.pop()]:
                    if name not in joins[join]:
                        joins[join][name] = SsaValue("join", Register(name), 0, part=join)
                        blocks.append(join)
        return joins

    def _visit_all(self) -> None:
        children: list[list[int]] = [[] for _ in self.flow.dominator]
        for block, above in enumerate(self.flow.dominator[1:], 1):
            children[above].append(block)
        stack = [(ENTRY, 0)]
        while stack:
            block, inherited = stack.pop()
            while len(self._hidden) > inherited:
                name, earlier = self._hidden.pop()
                if earlier:
                    self._current[name] = earlier
                else:
                    del self._current[name]
            self._visit(block)
            stack += [(child, len(self._hidden)) for child in reversed(children[block])]

    def _visit(self, block: int) -> None:
        self._order += 1
        for name, join in self._joins[block].items():
            join.order, join.root = self._order, self._likeliest([each.root for each in join.inputs])
            self._define(name, join)
        for instruction in self.flow.instructions[block]:
            self._execute(instruction, block)
        for successor in self.flow.successors[block]:
            for name, join in self._joins[successor].items():
                if value := self._current.get(name):
                    join.inputs.append(value)
                    join.sources.append(block)

    def _define(self, name: str, value: SsaValue) -> None:
        if name in self._rewritten:
            self._hidden.append((name, self._current.get(name)))
        if "." not in name:  # A write to a whole vector register would not be seen to change its component.
            self._current[name] = value

    def _read(self, operand: Operand) -> SsaValue:
        if isinstance(operand, Register) and not operand.negated and (value := self._current.get(operand.name)):
            return value
        if isinstance(operand, Integer | Identifier):
            if operand not in self._leaves:
                leaf = self._leaves[operand] = SsaValue("operand", operand, 0, is_of_thread=True)
                leaf.root = leaf if isinstance(operand, Identifier) else None
            return self._leaves[operand]
        self._order += 1
        if isinstance(operand, Register) and operand.negated:
            inverse = Instruction("not", ("pred",), (), None, 0, None)
            return SsaValue("result", operand, self._order, [self._read(Register(operand.name))], inverse)
        if isinstance(operand, Register):
            self._unwritten.add(operand.name)
        is_of_thread = isinstance(operand, Register) and operand.name.startswith(("%tid.", "%laneid"))
        return SsaValue("operand", operand, self._order, is_of_thread=is_of_thread)

    def _execute(self, instruction: Instruction, block: int) -> None:
        guard = None
        if predicate := instruction.predicate:
            guard = self.branches[block] = Test(self._read(Register(predicate.name)), not predicate.negated)
        operations = memory_operations(instruction)
        bases = [self._read(operation.address.base or Integer(0)) for operation in operations]
        for operation, base in zip(operations, bases, strict=True):
            if operation.space not in ("param", "const"):
                self.sites.append(MemoryUse(instruction, operation, base, guard, block, len(self.sites), self._phase))
                self.pointers.update([base.root] if base.root else ())
            if (operation.space, operation.kind) == ("local", "store"):
                self.local_memory.inputs += [base, *map(self._read, operation.values)]
        opcode = instruction.opcode
        if opcode in _BARRIERS or opcode == "call":
            self._phase += 1
        elif not operations and opcode not in _LEAVES_MEMORY_ALONE and Address in map(type, instruction.operands):
            self._phase += 1
            self.unknown.append(instruction)
        if self._results[instruction]:
            self._define_results(instruction, bases, guard, bool(bases) and operations[0].space == "param")

    def _define_results(
        self, instruction: Instruction, bases: list[SsaValue], guard: Test | None, loads_parameter: bool
    ) -> None:
        """`bases` are those of its addresses, if it has any."""
        sources = (
            x for each in instruction.operands[1:] for x in (each.items if isinstance(each, Vector) else (each,))
        )
        inputs = bases or list(map(self._read, sources))
        combine = any if instruction.modifiers == ("pred",) else all
        is_of_thread = not bases and combine([each.is_of_thread for each in inputs])
        is_data = bool(bases) and not loads_parameter
        for part, register in self._results[instruction]:
            self._order += 1
            value = SsaValue("load" if bases else "result", register, self._order, inputs, instruction, part)
            value.root, value.is_of_thread = self._root_of(value, instruction), is_of_thread
            if guard and not is_data and (old := self._current.get(register.name)):
                arms = [value, old] if guard.holds else [old, value]
                value = SsaValue("guarded", register, self._order, [guard.value, *arms], root=old.root)
            elif loads_parameter:
                self.parameter_loads.append(value)
            self._define(register.name, value)

    def _root_of(self, value: SsaValue, instruction: Instruction) -> SsaValue | None:
        if value.kind == "load":
            return value if instruction.modifiers[-1].endswith("64") else None
        carriers = (0,) if _rounds_down(instruction) else _CARRIES_POINTER.get(instruction.opcode, ())
        root = self._likeliest([value.inputs[n].root for n in carriers if n < len(value.inputs)]) if carriers else None
        if root and instruction.opcode == "cvta":
            self.pointers.add(root)
        return root

    def _likeliest(self, roots: list[SsaValue | None]) -> SsaValue | None:
        """Of two 64-bit values that are added, compilers put the pointer first."""
        found = [root for root in roots if root]
        certain = (root for root in found if root in self.pointers or root.kind == "operand")
        return next(certain, found[0]) if found else None


def _rounds_down(instruction: Instruction) -> bool:
    """As `pointer & -16` does."""
    mask = instruction.operands[-1]
    return instruction.mnemonic == "and.b64" and isinstance(mask, Integer) and mask.value < 0


def _results(instruction: Instruction) -> list[tuple[int, Register]]:
    """An instruction that is not known is taken to write its first operand, which makes that register opaque."""
    opcode = instruction.opcode
    if not instruction.operands or opcode in _NO_RESULT:
        return []
    first = instruction.operands[0]
    if isinstance(first, Vector | Pair | OperandList):
        return [(part, item) for part, item in enumerate(first.items) if isinstance(item, Register)]
    only_reads = opcode == "call" or (opcode in ("bar", "barrier") and "red" not in instruction.modifiers)
    return [(0, first)] if isinstance(first, Register) and not only_reads else []
