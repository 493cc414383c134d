"""Foreign IR as text: its functions, source lines for their accesses, and the text to compile."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, field

from vecc.explain.foreign.llvm.facts import NAME, Parameter, Promise, parameters_in
from vecc.explain.foreign.ptx.facts import ParameterFact

SOURCE_NAME = "vecc-input.ll"
"""What the assembly calls the source."""

_DEFINE = re.compile(rf"\s*define\b[^@]*@({NAME})\s*\(")
_PLACED = re.compile(rf"\s*(?:%{NAME}\s*=\s*)?(?:\w*tail\s+)?(load|store|atomicrmw|cmpxchg|call|invoke)\b")


class Definition(Struct):
    symbol: str
    header: int
    """An index into the module's lines, as are those in `placed`."""
    parameters_column: int
    parameters: list[Parameter] = field(default_factory=list)
    placed: list[tuple[str, int]] = field(default_factory=list)
    """Loads, stores, atomics and calls, each with its opcode."""


def definitions(lines: Sequence[str]) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    current = None
    for index, line in enumerate(lines):
        if header := _DEFINE.match(line):
            current = found[header[1].strip('"')] = Definition(header[1].strip('"'), index, header.end())
        elif current and (placed := _PLACED.match(line)):
            current.placed.append((placed[1], index))
    return found


class IrText:
    """`printed` is the module as LLVM prints it, and `source` is what the user's lines refer to."""

    def __init__(self, printed: str, source: str) -> None:
        self._lines = printed.split("\n")
        self.functions = definitions(self._lines)
        for function in self.functions.values():
            header = self._lines[function.header]
            function.parameters = parameters_in(header[function.parameters_column :])
        triple = re.search(r'^target triple = "([^"]*)"', printed, re.MULTILINE)
        self.triple = triple[1] if triple else ""
        self.has_own_lines = "!llvm.dbg.cu" in printed and "Debug Info Version" in printed and ", !dbg !" in printed
        if not self.has_own_lines:
            self._add_lines(definitions(source.split("\n")))

    def _add_lines(self, originals: Mapping[str, Definition]) -> None:
        lines = self._lines
        lines[:] = ["" if line.startswith("!llvm.dbg.cu") else re.sub(r",? !dbg !\d+", "", line) for line in lines]
        file = 1 + max((int(found[1]) for line in lines if (found := re.match(r"!(\d+) = ", line))), default=-1)
        unit, flag, type = file + 1, file + 2, file + 3
        nodes = [
            f'!DIFile(filename: "{SOURCE_NAME}", directory: "")',
            f"distinct !DICompileUnit(language: DW_LANG_C, file: !{file}, emissionKind: DebugDirectivesOnly)",
            '!{i32 2, !"Debug Info Version", i32 3}',
            "!DISubroutineType(types: !{})",
        ]
        for function in self.functions.values():
            original, scope = originals.get(function.symbol), file + len(nodes)
            nodes.append(
                f'distinct !DISubprogram(name: "f", file: !{file}, type: !{type}, '
                f"spFlags: DISPFlagDefinition, unit: !{unit})"
            )
            lines[function.header] = f"{lines[function.header].removesuffix(' {')} !dbg !{scope} {{"
            for index, line in _matched_lines(function, original):
                lines[index] += f", !dbg !DILocation(line: {line}, scope: !{scope})"
        lines += [f"!llvm.dbg.cu = !{{!{unit}}}", *(f"!{file + n} = {node}" for n, node in enumerate(nodes))]
        if not any("Debug Info Version" in line for line in lines[: -len(nodes)] if line.startswith("!")):
            lines.append(f"!llvm.module.flags = !{{!{flag}}}")

    def text(self, facts: Mapping[str, Sequence[ParameterFact]], unaliased: Sequence[str] = ()) -> str:
        """With each function's facts in it, and with `noalias` on the pointers of the functions in `unaliased`."""
        lines = list(self._lines)
        for symbol, function in self.functions.items():
            if facts.get(symbol) or symbol in unaliased:
                promise = Promise(function.parameters, facts.get(symbol, ()))
                lines[function.header] = promise.header(lines[function.header], symbol in unaliased)
                entry = function.header + (not lines[function.header + 1].startswith(" "))  # The first block's label.
                lines[entry] += "".join(f"\n  {line}" for line in promise.code)
        text = "\n".join(lines)
        if "call void @llvm.assume(" in text and not re.search(r"^declare void @llvm\.assume\(", text, re.MULTILINE):
            text += "\ndeclare void @llvm.assume(i1)"
        # With any other kind, the PTX is marked for debugging, and ptxas does not optimise it.
        return re.sub(r"emissionKind: (?:FullDebug|LineTablesOnly)", "emissionKind: DebugDirectivesOnly", text) + "\n"


def _matched_lines(function: Definition, original: Definition | None) -> Iterator[tuple[int, int]]:
    """LLVM keeps the order as it reads, but may rewrite an old intrinsic. If the counts differ, lines are unknown."""
    for opcode in dict(function.placed):
        ours = [index for each, index in function.placed if each == opcode]
        theirs = [index + 1 for each, index in original.placed if each == opcode] if original else []
        if opcode != "invoke":
            yield from zip(ours, theirs if len(theirs) == len(ours) else [0] * len(ours), strict=True)


def retargeted(text: str, target: str) -> str:
    """The same kernels in another GPU's words, as far as calling conventions and thread indices go."""
    for words in _SAME_THING:
        ours, theirs = words if target == "cuda" else words[::-1]
        text = text.replace(theirs, ours)
    return text.replace("@llvm.amdgcn.", "@amdgcn.") if target == "cuda" else text


_SAME_THING = (
    (" ptx_kernel ", " amdgpu_kernel "),
    ("@llvm.nvvm.read.ptx.sreg.tid.", "@llvm.amdgcn.workitem.id."),
    ("@llvm.nvvm.read.ptx.sreg.ctaid.", "@llvm.amdgcn.workgroup.id."),
)
