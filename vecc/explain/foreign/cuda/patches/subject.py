"""A compiled file, as those who write and check its patches see it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from vecc.explain.foreign.cuda.nvcc import SOURCE_NAME, Outputs
from vecc.explain.foreign.cuda.patches.changes import MARK, Change
from vecc.explain.foreign.cuda.source.functions import SourceFunction, function_around
from vecc.explain.foreign.cuda.source.macros import expanded_lines
from vecc.explain.foreign.cuda.source.tokens import Code
from vecc.explain.foreign.ptx.diagnose import Context
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.report import Analysed
from vecc.explain.foreign.ptx.sources import Statement, read_source, statement_of

Place = tuple[str, int]
"""A file and a line."""

_INSTALLED = re.compile(r"^/usr/(?:local/)?(?:include|lib|cuda)|/(?:site|dist)-packages/|/targets/[^/]+/include/")
_LINE_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(?:line\b|\d)", re.MULTILINE)


class Subject:
    def __init__(
        self, file: str, source: str, compiled: Outputs, context: Context, analysed: Callable[[str], Analysed]
    ) -> None:
        """`analysed` gives any function of the module, by its name."""
        self.file, self.source, self.assembly, self.analysed = file, source, compiled.assembly, analysed
        self.module, self.sources = context.module, context.sources
        self.warnings = {text for _, text in compiled.warnings}
        self._expanded = cache(lambda name: expanded_lines(compiled.preprocessed, self._is_path_of(name)))
        self.code, self.lines_of, self.function_at = cache(self._code), cache(self._lines_of), cache(self._function_at)
        self._functions: dict[tuple[str, range], SourceFunction] = {}

    def places(self, statement: Statement) -> list[Place]:
        """From the innermost."""
        return [
            (self.sources.file(frame.file)[0], frame.line) for frame in statement if frame.file in self.module.files
        ]

    def _is_path_of(self, file: str) -> Callable[[str], bool]:
        real = SOURCE_NAME if file == self.file else os.path.realpath(file)
        return lambda path: os.path.realpath(path) == real

    def is_users(self, file: str) -> bool:
        """Not a header of the toolkit, or of an installed package."""
        return file == self.file or not _is_installed(os.path.realpath(file))

    def _code(self, file: str) -> Code | None:
        """None for a file that is not the user's to change, or whose lines are not those that nvcc names."""
        text = self.source if file == self.file else read_source(file) if self.is_users(file) else ""
        return Code(text, lambda: self._expanded(file)) if text and not _LINE_DIRECTIVE.search(text) else None

    def _function_at(self, place: Place) -> SourceFunction | None:
        code = self.code(place[0])
        function = function_around(code, place[1]) if code else None
        return self._functions.setdefault((place[0], function.body), function) if function else None

    def _lines_of(self, name: str) -> frozenset[Place]:
        """All that a function's instructions come from, with the calls that they were inlined at."""
        latest = {id(each.location): each for each in self.module.functions[name].instructions}
        return frozenset(place for each in latest.values() for place in self.places(statement_of(each)))

    def functions_with(self, file: str, lines: range) -> Iterator[str]:
        wanted = {(file, line) for line in lines}
        return (name for name in self.module.functions if not wanted.isdisjoint(self.lines_of(name)))

    def functions_under(self, change: Change) -> Iterator[str]:
        return self.functions_with(change.file, change.lines)

    def has_assembly_between(self, lanes: Sequence[Lane]) -> bool:
        """Before sm_100, nvcc merges nothing across inline assembly, and each conversion of a `__half` is that."""
        if int(re.sub(r"\D", "", self.module.target or "") or 0) >= 100:
            return False
        lines = [lane.site.instruction.line for lane in lanes]
        return any(line.endswith(" inline asm") for line in self.module.lines[min(lines) : max(lines)])

    def is_patched(self, name: str) -> bool:
        """Whether any of its code comes from a function that has a patch already."""
        marked = {file for file, _ in self.lines_of(name) if MARK in self.sources.texts.get(file, "")}
        functions = {self.function_at(place) for place in self.lines_of(name) if place[0] in marked}
        return any(each and MARK in each.code.spelled(each.whole) for each in functions)


@cache
def _is_installed(path: str) -> bool:
    includes = (folder for folder in Path(path).parents if folder.name == "include")
    return bool(_INSTALLED.search(path)) or any((folder / "cuda_runtime.h").exists() for folder in includes)
