"""From an instruction to the place in the source that it came from."""

from __future__ import annotations

import os
from bisect import bisect
from collections.abc import Mapping
from pathlib import Path

from vecc.files import decode_source, printable
from vecc.ir.errors import Span
from vecc.ptx import Function, Instruction, Module, SourceLocation

Statement = tuple[SourceLocation, ...]
"""A place, then each call that it was inlined at. Empty if unknown."""

_SOURCE_SUFFIXES = frozenset((".c", ".cc", ".cpp", ".cu", ".cuh", ".cxx", ".h", ".hpp", ".inl", ".jl", ".py", ".rs"))
_LARGEST_SOURCE_BYTES = 4 << 20
_DEEPEST_CALL = 64


class Sources:
    """`given` holds the name to show and the text for the paths that are already read."""

    def __init__(self, module: Module, given: Mapping[str, tuple[str, str]], shows_ptx: bool) -> None:
        self.texts: dict[str, str] = {}
        """Of the files that spans have named."""
        self._module, self._given, self._shows_ptx = module, given, shows_ptx
        self._files: dict[int, tuple[str, list[str]]] = {}
        self._asm_marks = [number for number, line in enumerate(module.lines, 1) if line.endswith(" inline asm")]

    def is_inline_assembly(self, instruction: Instruction) -> bool:
        marks = bisect(self._asm_marks, instruction.line)
        return marks > 0 and "begin" in self._module.lines[self._asm_marks[marks - 1] - 1]

    def span(self, instructions: list[Instruction]) -> Span | None:
        """The innermost place in the kernel's own file: a user would rather see `__ldg(p)` than its header."""
        for frames in filter(None, map(statement_of, instructions)):
            place = next(frame for frame in frames if frame.file == frames[-1].file)
            if place.file in self._module.files and place.line:
                name, lines = self.file(place.file)
                text = lines[place.line - 1].rstrip() if place.line <= len(lines) else ""
                column = place.column or len(text) - len(text.lstrip()) + 1
                return Span(name, place.line, column, max(column, len(text)) + 1, text)
        return self._module.span(instructions[0].line) if self._shows_ptx else None

    def start_of(self, function: Function) -> tuple[str, int] | None:
        """The text of the file that defines the function, and the line that has the function's name."""
        place = function.instructions[0].location if function.instructions else None
        if not place or not place.line or place.file not in self._module.files:
            return None
        return self.texts.get(self.file(place.file)[0], ""), place.line

    def file(self, number: int) -> tuple[str, list[str]]:
        """The name to show, and the lines."""
        if number not in self._files:
            path = self._module.files[number]
            name, text = self._given.get(os.path.normpath(path)) or (path, printable(read_source(path)))
            self._files[number] = name, text.split("\n")
            if text:
                self.texts[name] = text
        return self._files[number]


def statement_of(instruction: Instruction) -> Statement:
    frames: list[SourceLocation] = []
    place = instruction.location
    while place and len(frames) < _DEEPEST_CALL:
        frames.append(place)
        place = place.inlined_at
    return tuple(frames) if frames and frames[0].line else ()


def read_source(name: str) -> str:
    """The PTX may come from another machine or a stranger, so only what looks like a source file is read."""
    path = Path(name)
    try:
        if path.suffix in _SOURCE_SUFFIXES and path.is_file() and path.stat().st_size <= _LARGEST_SOURCE_BYTES:
            return decode_source(path.read_bytes())
    except (OSError, ValueError):
        pass
    return ""
