"""SASS, the instructions that an NVIDIA GPU really runs, as nvdisasm and cuobjdump list them."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from vecc.ir.errors import Error
from vecc.ptx.ptxas import find_tool

_TOKEN = re.compile(
    r"^[ \t]*(?:\.section\s+\.text\.(?P<section>[^,\s]+)"
    r"|Function : (?P<function>.*\S)"
    r'|//## File "(?P<file>[^"]*)", line (?P<line>\d{1,9})'
    r"|(?P<label>[.$]\S+):"
    r"|/\*[0-9a-f]+\*/\s+(?P<guard>@\S+\s+)?(?P<name>[A-Z][\w.]*)(?P<operands>[^;\n]*)"
    r"(?:;.*\n\s*/\* 0x(?P<high_word>[0-9a-f]{16}))?)",
    re.MULTILINE,
)
_CONTROL_SHIFT = 41
_NO_SCOREBOARD = 7
_WIDTH_BYTES = {
    **dict.fromkeys(("U8", "S8"), 1),
    **dict.fromkeys(("U16", "S16"), 2),
    **dict.fromkeys(("64", "U64", "S64", "F64", "F32x2", "F16x4", "BF16x4"), 8),
    **dict.fromkeys(("128", "F32x4", "F16x8", "BF16x8", "M88", "MT88"), 16),
    "256": 32,
}


class SassInstruction(Struct, frozen=True):
    name: str
    """As in `LDG.E.128`."""
    opcode: str
    guard: str
    """As in `@!P0`, or empty."""
    operands: str
    line: int
    """Of the PTX instruction that it came from."""
    labels: tuple[str, ...]
    """Those just before it. A subroutine's starts with `$`."""
    control: int
    """The bits with which ptxas schedules it."""
    places: tuple[tuple[str, int], ...] = ()
    """A file and a line, then those of each call that it was inlined at."""

    @property
    def never_runs(self) -> bool:
        return self.guard == "@!PT"

    @property
    def target(self) -> str:
        """The label that a branch or a call names."""
        return self.operands.partition("`(")[2].partition(")")[0]

    @property
    def width_bytes(self) -> int:
        """Of a memory instruction, for each thread."""
        return next((_WIDTH_BYTES[part] for part in self.name.split(".") if part in _WIDTH_BYTES), 4)

    @property
    def stall_cycles(self) -> int:
        """Until the warp may issue its next instruction."""
        return max(1, self.control & 15)

    @property
    def scoreboard(self) -> int | None:
        """Which of a warp's six is held until the result comes, if that takes no fixed time."""
        number = self.control >> 5 & 7
        return None if number == _NO_SCOREBOARD else number

    @property
    def awaited(self) -> int:
        """A bit for each scoreboard that must be free before it issues."""
        return self.control >> 11 & 63


def disassemble(cubin: bytes) -> dict[str, list[SassInstruction]]:
    """Each function's code. Lines are known if the cubin was assembled with `line_info`."""
    return parse_listing(run_nvdisasm(cubin, ["--print-line-info-ptx", "--print-instruction-encoding"]))


def run_nvdisasm(cubin: bytes, options: Sequence[str]) -> str:
    try:
        with tempfile.TemporaryDirectory(prefix="vecc-") as folder:
            Path(folder, "module.cubin").write_bytes(cubin)
            command = [find_tool("nvdisasm"), "--print-code", "--no-dataflow", *options, "module.cubin"]
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as fault:
        raise Error(f"cannot run nvdisasm: {fault.strerror}") from None
    if result.returncode:
        raise Error(f"nvdisasm failed with status {result.returncode}: {result.stderr.strip()[-200:]}")
    return result.stdout


def parse_listing(listing: str) -> dict[str, list[SassInstruction]]:
    functions: dict[str, list[SassInstruction]] = {}
    code: list[SassInstruction] = []
    labels: list[str] = []
    places: tuple[tuple[str, int], ...] = ()
    line, is_placing = 0, False
    for section, function, file, number, label, guard, name, operands, high_word in _TOKEN.findall(listing):
        if section or function:
            code, line, labels, places = functions.setdefault(section or function, []), 0, [], ()
        elif number:
            line = int(number)
            places, is_placing = (*(places if is_placing else ()), (file, line)), True
        elif label:
            labels.append(label)
        else:
            control = int(high_word or "0", 16) >> _CONTROL_SHIFT
            opcode = name.partition(".")[0]
            code.append(
                SassInstruction(name, opcode, guard.strip(), operands.strip(), line, tuple(labels), control, places)
            )
            labels, is_placing = [], False
    return functions
