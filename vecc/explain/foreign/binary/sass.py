"""The accesses of a kernel that is known only as SASS: their widths and places, but no addresses or causes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from vecc.explain.foreign.ptx.sources import read_source
from vecc.explain.report.model import AccessReport, Instruction
from vecc.files import shortest_path
from vecc.ir.access import Access, AccessKind, AddressSpace
from vecc.ir.errors import Span
from vecc.ptx.sass import SassInstruction
from vecc.ptx.syntax import line_span

USES: dict[str, tuple[tuple[AccessKind, AddressSpace], ...]] = {
    "LDG": (("load", "global"),),
    "STG": (("store", "global"),),
    **dict.fromkeys(("ATOMG", "REDG", "RED"), (("atomic", "global"),)),
    "LDGSTS": (("load", "global"), ("store", "shared")),
    **dict.fromkeys(("LDS", "LDSM"), (("load", "shared"),)),
    **dict.fromkeys(("STS", "STSM"), (("store", "shared"),)),
    "ATOMS": (("atomic", "shared"),),
    "LDL": (("load", "local"),),
    "STL": (("store", "local"),),
    "LD": (("load", "generic"),),
    "ST": (("store", "generic"),),
    "ATOM": (("atomic", "generic"),),
}
BUFFER = "memory"
"""SASS does not name what it accesses."""


class SourceFiles:
    """Those that the line information names."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self._files: dict[str, tuple[str, list[str]]] = {}

    def span(self, places: Sequence[tuple[str, int]]) -> Span | None:
        """The innermost place in the kernel's own file."""
        if not places:
            return None
        path, line = next(place for place in places if place[0] == places[-1][0])
        if path not in self._files:
            text = read_source(path)
            self._files[path] = shortest_path(path) if text else path, text.split("\n")
            if text:
                self.texts[self._files[path][0]] = text
        name, lines = self._files[path]
        return line_span(name, lines, line) if 0 < line <= len(lines) else Span(name, line) if line else None


def accesses_of(code: Sequence[SassInstruction], first_line: int, files: SourceFiles) -> tuple[AccessReport, ...]:
    """One for each kind, space and source line. The code is listed an instruction to a line, from `first_line`."""
    groups: defaultdict[tuple[AccessKind, AddressSpace, Span | None], list[Instruction]] = defaultdict(list)
    for line, each in enumerate(code, first_line):
        for kind, space in () if each.never_runs else USES.get(each.opcode, ()):
            groups[kind, space, files.span(each.places)].append(Instruction(each.name, each.width_bytes, line))
    accesses = []
    for (kind, space, span), instructions in groups.items():
        widths = [each.width_bytes for each in instructions]
        access = Access(kind, space, BUFFER, span, "main", min(4, *widths), max(widths), "")
        accesses.append(AccessReport(access, tuple(instructions)))
    return tuple(accesses)
