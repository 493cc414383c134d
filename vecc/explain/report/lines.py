"""Lines of text for a terminal: wrapped, styled, and free of anything that it would obey."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from math import inf

from click import style
from msgspec import Struct

from vecc.ir.errors import Span, printable
from vecc.ir.wording import plural

SCREEN_LINES, SCREEN_COLUMNS = 60, 120
CUT = "..."
_MOST_NOTES, _NOTE_LINES = 4, 3


class TextLayout(Struct, frozen=True):
    everything: bool = False
    """Every kernel and access in full, with nothing folded."""
    why_scalar: bool = False
    """Only what is narrower than it could be, and more of that in full."""
    columns: int = SCREEN_COLUMNS
    color: bool = False
    top: int | None = None
    """How many findings to list. By default, as many as fit on a screen."""

    @property
    def is_brief(self) -> bool:
        return not (self.everything or self.why_scalar)


class Lines:
    def __init__(self, layout: TextLayout) -> None:
        self.layout = layout
        self.lines: list[str] = []

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"

    @property
    def room(self) -> float:
        """The lines that are left of one screen, where that is the limit."""
        return SCREEN_LINES - len(self.lines) if self.layout.is_brief and self.layout.top is None else inf

    def write(
        self,
        text: str,
        indent: int = 0,
        label: str = "",
        fg: str | None = None,
        bold: bool = False,
        dim: bool = False,
        most_lines: int | None = None,
    ) -> None:
        """Wraps with a hanging indent. The style is for the label, or for the whole text if there is none."""
        label, columns = printable(label), self.layout.columns
        if len(label) > columns // 2:
            label, text = "", label + text
        hanging = indent + (len(label) if 0 < len(label) <= min(20, columns // 3) else 2)
        lines = textwrap.wrap(
            printable(text),
            columns,
            initial_indent=" " * indent + label,
            subsequent_indent=" " * hanging,
            break_long_words=self.layout.is_brief,
            max_lines=most_lines,
            placeholder=f" {CUT}",
            break_on_hyphens=False,
        )
        if self.layout.color and lines and (fg or bold or dim):
            styled = [lines[0][: indent + len(label)]] if label else lines
            painted = [style(part, fg=fg, bold=bold or None, dim=dim or None) for part in styled]
            lines = [painted[0] + lines[0][len(styled[0]) :], *lines[1:]] if label else painted
        self.lines += lines

    def write_notes(self, notes: Sequence[str], indent: int = 0) -> None:
        """On one screen, they leave room for the findings."""
        is_cut = self.room < inf
        for note in notes[:_MOST_NOTES] if is_cut else notes:
            self.write(note, indent, "note: ", fg="cyan", most_lines=_NOTE_LINES if is_cut else None)
        if is_cut and notes[_MOST_NOTES:]:
            self.write(f"`--all` gives {plural(len(notes) - _MOST_NOTES, 'more note')}", indent, dim=True)

    def cut_to_screen(self) -> None:
        if self.room < 0:
            del self.lines[SCREEN_LINES - 1 :]
            self.write(f"{CUT} `--all` gives the rest", dim=True)

    def write_place(self, span: Span) -> None:
        self.write(str(span), 4, fg="blue")
        self.lines += [f"    {line}"[: self.layout.columns] for line in span.excerpt()]

    def write_rows(self, rows: list[tuple[str, str]]) -> None:
        label_columns = max((len(label) for label, _ in rows), default=0) + 2
        for label, text in rows:
            self.write(text, 4, label.ljust(label_columns), fg="cyan")

    def write_help(self, sentences: list[str], indent: int = 4) -> None:
        for n, sentence in enumerate(sentences):
            self.write(sentence, indent, " " * 6 if n else "help: ", fg="green", bold=True)
