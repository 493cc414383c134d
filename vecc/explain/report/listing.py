"""The ranked list of findings, cut to one screen."""

from __future__ import annotations

from collections.abc import Sequence
from unicodedata import east_asian_width

from vecc.explain.report import phrases
from vecc.explain.report.lines import CUT, Lines
from vecc.explain.report.model import Finding
from vecc.ir.errors import Span, printable
from vecc.ir.wording import plural

_MESSAGE_LINES, _ADVICE_LINES = 4, 12
"""The most that one entry gets of each, unless everything is asked for."""
_TITLE_COLUMNS = 40
_FOOTER_LINES = 3


def write_findings(out: Lines, findings: Sequence[Finding], kept_lines: int = 0) -> None:
    """As many as `--top` says, or else as fit on what is left of the screen, less `kept_lines`. Always at least one."""
    shown = 0
    for finding in findings[: out.layout.top]:
        start = len(out.lines)
        out.lines += [""] * bool(start)
        _write_entry(out, finding)
        if shown and out.room < kept_lines + _FOOTER_LINES:
            del out.lines[start:]
            break
        shown += 1
    if unseen := len(findings) - shown:
        out.lines.append("")
        out.write(f"{plural(unseen, 'more finding')} not shown: `--top {len(findings)}` lists them all", dim=True)


def write_no_findings(out: Lines) -> None:
    out.write("`--why-scalar` gives the cause of every scalar access", label="no findings: ", fg="green")


def _write_entry(out: Lines, finding: Finding) -> None:
    _write_headline(out, finding)
    if finding.span and finding.span.text.strip():
        out.lines.append(_source_line(finding.span, out.layout.columns))
    is_whole = out.layout.everything
    out.write(finding.message, 2, most_lines=None if is_whole else _MESSAGE_LINES)
    start = len(out.lines)
    out.write_help(finding.advice.split("\n"), indent=2)
    if not is_whole and len(out.lines) > start + _ADVICE_LINES:
        del out.lines[start + _ADVICE_LINES - 1 :]
        out.write(f"{CUT} `--all` gives the rest", 8, dim=True)


def _write_headline(out: Lines, finding: Finding) -> None:
    """It starts as a compiler's message does, so that an editor can follow it."""
    title, columns = finding.title, out.layout.columns
    title = title if len(title) <= _TITLE_COLUMNS else title[: _TITLE_COLUMNS - len(CUT)] + CUT
    others = f" and {plural(len(finding.kernels) - 1, 'other')}" if finding.kernels[1:] else ""
    cost = phrases.cost_of(finding)
    headline = f"{finding.code}{f' in {title}{others}' if title else ''}{f', {cost}' if cost else ''}"
    place = f"{finding.span}: " if finding.span else ""
    color = "red" if finding.code == "misaligned" else "yellow"
    if len(place + headline) > columns and place:
        out.write(place if len(place) <= columns else CUT + place[len(CUT) - columns :], fg=color, bold=True)
        out.write(headline, 2, fg=color, bold=True)
    else:
        out.write(place + headline, fg=color, bold=True)


def _source_line(span: Span, columns: int) -> str:
    """Without its indentation. Of a line that is too long, the part around the span's start."""
    margin, text = f"  {span.line} | ", printable(span.text).strip()
    room = columns - len(margin)
    start = span.column - 1 - (len(span.text) - len(span.text.lstrip())) - room // 4
    if len(text) > room and start > len(CUT):
        text = CUT + text[min(start, len(text) - room + len(CUT)) :]
    if len(_leading(text, room)) < len(text):
        text = _leading(text, room - len(CUT)) + CUT
    return margin + text


def _leading(text: str, columns: int) -> str:
    """What fits of the text, where East Asian characters take two columns."""
    for count, character in enumerate(text):
        columns -= 1 + (east_asian_width(character) in "WF")
        if columns < 0:
            return text[:count]
    return text
