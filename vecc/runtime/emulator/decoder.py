"""Decodes a kernel, with the functions that it calls inlined, into basic blocks of operations."""

from __future__ import annotations

import numpy as np
from msgspec import Struct, field

from vecc.ir.errors import Error
from vecc.ptx import Function, Identifier, Instruction, Module, OperandList, Variable
from vecc.runtime.emulator import atomics, collectives, transfers
from vecc.runtime.emulator.batch import Batch
from vecc.runtime.emulator.blocks import BasicBlock, arrange
from vecc.runtime.emulator.emitter import Emitter, new_register
from vecc.runtime.emulator.forms import Syntax, Unsupported
from vecc.runtime.emulator.group import Slot, ThreadGroup
from vecc.runtime.emulator.memory import DYNAMIC_SHARED_ADDRESS, round_up
from vecc.runtime.emulator.special import SPECIAL_REGISTERS

_DECODERS = transfers.DECODERS | atomics.DECODERS | collectives.DECODERS
_CONTROL_OPCODES = ("bra", "brx", "call", "ret", "exit", "trap")
_SPACING_BYTES = 1 << 19
_MAX_INSTRUCTIONS = 2_000_000
_MAX_CALL_DEPTH = 100


class DecodedKernel(Struct):
    entry: BasicBlock = field(default_factory=BasicBlock)
    parameters: list[tuple[Variable, int]] = field(default_factory=list)
    variables: list[tuple[Variable, int]] = field(default_factory=list)
    """Each with its address. The variables are those of which each block or thread has a copy."""
    inputs: dict[str, Slot] = field(default_factory=dict)
    """The special registers, and the addresses of the module's global and constant variables, by name."""
    has_swap: bool = False


def decode(module: Module, kernel: Function) -> DecodedKernel:
    if "decoded" not in kernel.derived:
        kernel.derived["decoded"] = _Decoder(module, kernel).decode()
    decoded: DecodedKernel = kernel.derived["decoded"]
    return decoded


class _Decoder:
    def __init__(self, module: Module, kernel: Function) -> None:
        self.module, self.kernel = module, kernel
        self.decoded = DecodedKernel()
        self.shared: dict[Variable, Slot] = {}
        self.next_address = 2 * _SPACING_BYTES
        self.instruction_count = 0

    def decode(self) -> DecodedKernel:
        symbols = {variable.name: self._place(variable, self.decoded.parameters) for variable in self.kernel.parameters}
        self._inline((self.kernel,), symbols, self.decoded.entry, BasicBlock())
        arrange(self.decoded.entry)
        return self.decoded

    def _place(self, variable: Variable, table: list[tuple[Variable, int]]) -> Slot:
        """A variable is aligned as it is declared to be, and no better."""
        if variable.space == "shared" and variable.extern:
            return _fixed(DYNAMIC_SHARED_ADDRESS)
        address = round_up(self.next_address, 2 * variable.alignment) + variable.alignment
        self.next_address = address + variable.bytes + _SPACING_BYTES
        table.append((variable, address))
        return _fixed(address)

    def _variable(self, variable: Variable) -> Slot:
        if variable.space in ("global", "const"):
            return self.decoded.inputs.setdefault(variable.name, new_register("u64"))
        if variable.space != "shared":
            return self._place(variable, self.decoded.variables)
        if variable not in self.shared:
            self.shared[variable] = self._place(variable, self.decoded.variables)
        return self.shared[variable]

    def _outside(self, name: str) -> Slot:
        if name in self.module.variables:
            return self._variable(self.module.variables[name])
        if name not in SPECIAL_REGISTERS:
            raise Unsupported(f"the name {name}")
        return self.decoded.inputs.setdefault(name, new_register("u32"))

    def _inline(
        self, calls: tuple[Function, ...], symbols: dict[str, Slot], entry: BasicBlock, after: BasicBlock
    ) -> None:
        """Decode the last of `calls`, whose parameters are at `symbols`, from `entry` on. It returns to `after`."""
        function = calls[-1]
        self.instruction_count += len(function.instructions)
        own = {name: self._variable(variable) for name, variable in function.variables.items()}
        emitter = Emitter(function, symbols | own, self._outside, entry)
        self.decoded.has_swap |= any("cas" in instruction.modifiers for instruction in function.instructions)
        starts = {index: BasicBlock() for index in function.labels.values()}
        for index, instruction in enumerate(function.instructions):
            if index in starts:
                emitter.block.successors, emitter.block = [starts[index]], starts[index]
            try:
                emitter.begin(instruction)
                if instruction.opcode in _CONTROL_OPCODES:
                    self._control(calls, emitter, starts, after)
                elif decode_instruction := _DECODERS.get(instruction.opcode):
                    with Syntax(instruction.opcode, instruction.modifiers) as syntax:
                        decode_instruction(emitter, syntax)
                else:
                    emitter.emit_computation()
            except Unsupported as fault:
                raise self._unsupported(instruction, fault) from None
        emitter.block.successors = [after]
        if len(function.instructions) in starts:
            starts[len(function.instructions)].successors = [after]

    def _unsupported(self, instruction: Instruction, fault: Unsupported) -> Error:
        what = f"{fault.args[0]} in" if fault.args else "the instruction"
        message = f"{self.kernel.name}: the emulator does not know {what} {instruction.mnemonic}"
        return Error(message, self.module.span(instruction.line))

    def _control(
        self, calls: tuple[Function, ...], emitter: Emitter, starts: dict[int, BasicBlock], after: BasicBlock
    ) -> None:
        instruction, function = emitter.instruction, emitter.function
        with Syntax(instruction.opcode, instruction.modifiers) as syntax:
            syntax.ignore(("uni", "idx"))
        following = BasicBlock()
        if emitter.guard:
            taken, block = BasicBlock(), emitter.block
            block.successors, block.selector, block.branch = [following, taken], emitter.guard, instruction
            emitter.block, emitter.guard = taken, None
        block = emitter.block
        match instruction.opcode, instruction.operands:
            case "bra", (Identifier(label),) if label in function.labels:
                block.successors = [starts[function.labels[label]]]
            case "brx", (index, Identifier(table)) if table in function.branch_targets:
                block.selector, block.branch = emitter.source(index, "u32"), instruction
                block.successors = [starts[function.labels[label]] for label in function.branch_targets[table]]
            case "ret", ():
                block.successors = [after]
            case "exit", ():
                pass
            case "trap", ():
                _emit_stop(emitter, "runs trap")
            case "call", _:
                self._call(calls, emitter, following)
            case _:
                raise Unsupported("such operands")
        emitter.block = following

    def _call(self, calls: tuple[Function, ...], emitter: Emitter, following: BasicBlock) -> None:
        operands = emitter.instruction.operands
        name = next((operand.name for operand in operands if isinstance(operand, Identifier)), "")
        if name in emitter.function.labels or not name:
            raise Unsupported("a call through a pointer")
        if not (callee := self.module.functions.get(name)):
            _emit_stop(emitter, f"calls {name}, which the module does not define")
            return
        if callee in calls or len(calls) > _MAX_CALL_DEPTH or self.instruction_count > _MAX_INSTRUCTIONS:
            raise Unsupported("recursion, or so many nested calls,")
        passed = [item for operand in operands if isinstance(operand, OperandList) for item in operand.items]
        slots = [
            emitter.symbols[item.name]
            for item in passed
            if isinstance(item, Identifier) and item.name in emitter.symbols
        ]
        names = [variable.name for variable in callee.results + callee.parameters]
        if not len(passed) == len(slots) == len(names):
            raise Unsupported("arguments that are not in parameter space")
        emitter.block.successors = [BasicBlock()]
        self._inline((*calls, callee), dict(zip(names, slots, strict=True)), emitter.block.successors[0], following)


def _fixed(address: int) -> Slot:
    return Slot(np.array([address], np.uint64), is_constant=True)


def _emit_stop(emitter: Emitter, what: str) -> None:
    def run(batch: Batch, group: ThreadGroup) -> None:
        raise batch.fault(group, 0, what)

    emitter.emit(run, (), ())
