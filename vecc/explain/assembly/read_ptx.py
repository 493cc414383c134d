"""The memory instructions of the PTX that vecc emitted, each with the buffer that its address comes from."""

from __future__ import annotations

import re
from collections import defaultdict

from vecc import ptx
from vecc.explain.assembly.emitted import Emitted, Origin
from vecc.explain.report.model import Instruction
from vecc.ir.access import AddressSpace

_SPACES: dict[str, AddressSpace] = {"global": "global", "shared": "shared", "local": "local", "generic": "generic"}
_POINTER_OPERANDS = {
    **dict.fromkeys(("mov", "cvta", "cvt", "sub"), slice(1, 2)),
    **dict.fromkeys(("add", "or", "selp"), slice(1, 3)),
    "mad": slice(3, 4),
}
"""The operands through which an instruction can pass a pointer on."""
_ON_FLOATS = r"(?:add|sub|cvt|selp)[\w.]*\.b?f\d\d"
_ON_NUMBERS = r"(?:mul|fma|div|min|max|abs|neg|shl|shr|shf|and|xor|not|prmt|dp4a|dp2a|setp|shfl|ex2|bra)\b"
_WITHOUT_POINTERS = re.compile(rf"\n\t(?:@%p\d+ )?(?:{_ON_FLOATS}|{_ON_NUMBERS})[^\n;]*+;(?=\n)")
"""Lines that neither touch memory nor pass a pointer on. They are most of a kernel, and slow to parse."""


def read_ptx(text: str) -> dict[str, list[Emitted]]:
    """By kernel. A function that was not inlined, such as one of libdevice's, counts with its first caller."""
    module = ptx.parse(_WITHOUT_POINTERS.sub("\n", text), "the emitted PTX")
    unclaimed = {name: function for name, function in module.functions.items() if not function.is_kernel}
    found = {}
    for kernel in module.kernels:
        functions = [kernel]
        for function in functions:
            functions += [unclaimed.pop(name) for name in _callees(function) if name in unclaimed]
        found[kernel.name] = [emitted for function in functions for emitted in _read_function(function)]
    return found


def _callees(function: ptx.Function) -> list[str]:
    calls = (instruction for instruction in function.instructions if instruction.opcode == "call")
    return [operand.name for call in calls for operand in call.operands if isinstance(operand, ptx.Identifier)]


def _read_function(function: ptx.Function) -> list[Emitted]:
    origins = _trace_origins(function)
    found = []
    for instruction in function.instructions:
        for operation in ptx.memory_operations(instruction):
            if operation.space in _SPACES:
                place, base = instruction.location if function.is_kernel else None, operation.address.base
                found.append(
                    Emitted(
                        Instruction(instruction.mnemonic, operation.bytes, instruction.line),
                        operation.kind,
                        _SPACES[operation.space],
                        place.line if place else 0,
                        place.column if place else 0,
                        frozenset(
                            [base.name] if isinstance(base, ptx.Identifier) else origins[base.name] if base else ()
                        ),
                        operation.address.offset,
                    )
                )
    return found


def _trace_origins(function: ptx.Function) -> defaultdict[str, set[Origin]]:
    """The pointers that may reach each register, by any path."""
    pointers = {each.name: n for n, each in enumerate(function.parameters) if each.pointer and function.is_kernel}
    flows_to: defaultdict[str, list[str]] = defaultdict(list)
    waiting: list[tuple[str, Origin]] = []
    for instruction in function.instructions:
        match instruction.operands:
            case (ptx.Register(result), ptx.Address(ptx.Identifier(name))) if name in pointers:
                waiting.append((result, pointers[name]))
            case (ptx.Register(result), *_) if instruction.opcode in _POINTER_OPERANDS:
                for source in instruction.operands[_POINTER_OPERANDS[instruction.opcode]]:
                    if isinstance(source, ptx.Register):
                        flows_to[source.name].append(result)
                    elif isinstance(source, ptx.Identifier):
                        waiting.append((result, source.name))
    origins: defaultdict[str, set[Origin]] = defaultdict(set)
    while waiting:
        register, origin = waiting.pop()
        if origin not in origins[register]:
            origins[register].add(origin)
            waiting += [(result, origin) for result in flows_to[register]]
    return origins
