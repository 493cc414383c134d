"""A change to one place in a file, and the file with its changes made."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from vecc.explain.foreign.cuda.source.tokens import Code
from vecc.ir.access import Access, Insertion

MARK = "// vecc:"
"""Starts the comment of every change. A function that has one is not changed again."""


class Line(NamedTuple):
    text: str
    serves: Collection[Access] = ()


def indented(lines: Iterable[str | Line], margin: str) -> list[Line]:
    each_line = (Line(each) if isinstance(each, str) else each for each in lines)
    return [each._replace(text=margin + each.text) for each in each_line]


class Piece(NamedTuple):
    position: int
    text: str
    serves: Collection[Access] = ()
    """If it is a line that runs only where the test has passed, the accesses whose work it may do."""
    removed: int = 0
    """How many characters it replaces. They are all on one line."""


class Change(Struct, frozen=True, eq=False):
    file: str
    code: Code
    lines: range
    """Of the text that it changes or wraps."""
    pieces: tuple[Piece, ...]
    description: str
    aims: frozenset[Access]
    """The accesses that it should widen."""
    wraps_body: bool = False
    """Whether it makes a kernel's body a lambda, which gives each statement one more call to be inlined at."""

    def insertions(self) -> list[Insertion]:
        """Pieces at one position become one."""
        joined: dict[int, Piece] = {}
        for piece in self.pieces:
            earlier = joined.get(piece.position, Piece(piece.position, ""))
            joined[piece.position] = Piece(
                piece.position, earlier.text + piece.text, removed=max(earlier.removed, piece.removed)
            )
        return [
            Insertion(*self.code.place(each.position), each.text, self.file, each.removed, self.lines.start)
            for each in joined.values()
        ]


class ChangeOrigin(NamedTuple):
    line: int
    """In the file as it was. Inserted text has the line that it was inserted at."""
    widened_by: Change | None = None
    serves: Collection[Access] = ()


class PatchedFile(NamedTuple):
    text: str
    origins: list[ChangeOrigin]
    """For each of its lines."""

    @classmethod
    def of(cls, code: Code, changes: Iterable[Change]) -> PatchedFile:
        pieces = sorted(((piece, change) for change in changes for piece in change.pieces), key=lambda x: x[0].position)
        texts, origins, position = [], [ChangeOrigin(1)], 0
        for piece, change in [*pieces, (Piece(len(code.text), ""), None)]:
            first, line = code.place(position)[0], code.place(piece.position)[0]
            origins += [ChangeOrigin(each) for each in range(first + 1, line + 1)]
            if piece.serves:
                origins[-1] = ChangeOrigin(line, change, piece.serves)
            origins += [ChangeOrigin(line)] * piece.text.count("\n")
            texts += [code.text[position : piece.position], piece.text]
            position = max(position, piece.position + piece.removed)
        return cls("".join(texts), origins)


def above(code: Code, at: int, margin: str, lines: Iterable[str | Line]) -> list[Piece]:
    """Whole lines before a token. A token that does not start its line gets a new one."""
    if code.starts_its_line(at):
        return [Piece(code.line_start(at), f"{text}\n", serves) for text, serves in indented(lines, "")]
    gap = code.text[code.end(at - 1) : code.starts[at]]
    position = code.starts[at] - (len(gap) - len(gap.rstrip(" \t")))
    own = [Piece(position, f"{text}\n", serves) for text, serves in indented(lines, "")]
    return [Piece(position, "\n"), *own, Piece(position, margin, removed=code.starts[at] - position)]


def below(code: Code, at: int, margin: str, lines: Iterable[str | Line]) -> list[Piece]:
    """Whole lines after a token and any comment that ends its line. Code that follows it gets a new line."""
    end = code.end(at)
    rest = code.text[end : code.text.find("\n", end)] if code.text.find("\n", end) >= 0 else code.text[end:]
    is_last = not rest.strip() or (rest.lstrip().startswith("//") and not rest.endswith("\\"))
    position = end + len(rest) * is_last
    pieces = [
        piece
        for text, serves in indented(lines, "")
        for piece in (Piece(position, "\n"), Piece(position, text, serves))
    ]
    return pieces if is_last else [*pieces, Piece(end, f"\n{margin}", removed=len(rest) - len(rest.lstrip(" \t")))]


def as_else(code: Code, run: range, lines: Iterable[str | Line], margin: str, indent: str) -> list[Piece]:
    """Puts the lines of an `if` before some statements, and indents those as its `else`."""
    moved = [at for at in run if code.starts_its_line(at) and (code.margin(at) or code.words[at][0] != "#")]
    return [
        *above(code, run.start, margin + indent, [*lines, f"{margin}}} else {{"]),
        *(Piece(code.line_start(at), indent) for at in moved),
        *below(code, run.stop - 1, code.margin(run.start), [f"{margin}}}"]),
    ]


def copied_lines(code: Code, run: range, replaced: Mapping[range, str]) -> list[str]:
    """Without their common indentation, and without those that are empty."""
    margin = code.margin(run.start)
    text = re.sub(r"(?m)^(?=#)", margin, margin + code.spelled(run, replaced))
    return [line.rstrip() for line in textwrap.dedent(text).split("\n") if line.strip()]


def with_commas(items: list[str]) -> list[str]:
    return [*(f"{item}," for item in items[:-1]), items[-1]]


def with_ands(tests: list[str]) -> list[str]:
    return [*(f"{test} &&" for test in tests[:-1]), tests[-1]]


def wrapped(start: str, parts: list[str], end: str, margin: str, limit: int = 120) -> list[str]:
    """`start`, the parts and `end` on as few lines as fit, with `margin` before each but the first."""
    lines = [start + parts[0]]
    for part in parts[1:]:
        if len(f"{lines[-1]} {part}{end}".expandtabs(4)) > limit:
            lines.append(margin + part)
        else:
            lines[-1] += f" {part}"
    return [*lines[:-1], lines[-1] + end]


def if_lines(tests: list[str], margin: str) -> list[str]:
    return wrapped(f"{margin}if (", with_ands(tests), ") {", f"{margin}    ")
