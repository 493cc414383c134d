"""A function's registers and stack, as its SASS shows them. `R1` is the stack pointer."""

from __future__ import annotations

import re
from collections.abc import Sequence

from vecc.explain.foreign.binary.dump import Usage
from vecc.explain.report.model import Resources
from vecc.ptx.sass import SassInstruction

_SLOT = re.compile(r"\[R1(?:\+0x([0-9a-f]+))?\]")
_STACK_POINTER = re.compile(r"\bR1\b")
_NEW_FRAME = re.compile(r"R1, (?:PT, )*R1, (?:-0x([0-9a-f]+)|0x(fff[0-9a-f]{5}))\b")
_REGISTER = re.compile(r"\bR(\d{1,3})\b")
_MOST_REGISTERS = 255


def resources_of(code: Sequence[SassInstruction], usage: Usage | None) -> Resources:
    """Code that is not linked yet has no stack in its `usage`."""
    frames = (found for each in code if "ADD" in each.opcode and (found := _NEW_FRAME.match(each.operands)))
    frame_bytes = max((int(x[1], 16) if x[1] else (1 << 32) - int(x[2], 16) for x in frames), default=0)
    spills = spills_in(code)
    return Resources(
        usage.registers if usage and usage.registers else _registers_named(code),
        max(frame_bytes, usage.stack_bytes if usage else 0),
        sum(each.width_bytes for each in spills if each.opcode == "STL"),
        sum(each.width_bytes for each in spills if each.opcode == "LDL"),
    )


def spills_in(code: Sequence[SassInstruction]) -> list[SassInstruction]:
    """A spill is at a constant place in the frame, but so may be an element of a local array.

    Where there are arrays, they start the frame. Only a spill is loaded for a "last use", so the lowest such load marks
    their end.
    """
    slots = [
        (int(slot[1] or "0", 16), each)
        for each in code
        if each.opcode in ("LDL", "STL") and not each.never_runs and (slot := _SLOT.search(each.operands))
    ]
    if not slots or not any(map(_takes_stack_address, code)):
        return [each for _, each in slots]
    first = min((offset for offset, each in slots if ".LU" in each.name), default=None)
    return [each for offset, each in slots if first is not None and offset >= first]


def _takes_stack_address(instruction: SassInstruction) -> bool:
    operands = instruction.operands
    return not operands.startswith("R1,") and bool(_STACK_POINTER.search(_SLOT.sub("", operands)))


def _registers_named(code: Sequence[SassInstruction]) -> int:
    """An estimate. ptxas counts two more than the code names."""
    highest = max((int(number) for each in code for number in _REGISTER.findall(each.operands)), default=0)
    return min(_MOST_REGISTERS, highest + 3)
