"""The patches of the findings as one unified diff, which keeps every other byte of each file."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import unified_diff
from typing import NamedTuple

from vecc.explain.report.model import Finding, Fix, Report
from vecc.files import decode_source, printable, read_bytes
from vecc.ir.access import Insertion
from vecc.ir.errors import Error

_BYTE_ORDER_MARK = "\ufeff"
_LINE_END = re.compile(r"(\r\n|\r|\n)")


class Patch(NamedTuple):
    """One kernel's edit. It was checked as a whole, so it is taken whole or not at all."""

    insertions: tuple[Insertion, ...]
    texts: Mapping[str, str]
    """Of the files that it changes, as they were when it was made."""


class Diff(NamedTuple):
    data: bytes
    folder: str
    """Where its paths start. That is the current folder unless a file lies outside it, which no tool would patch."""


def patches_of(finding: Finding, report: Report) -> list[Patch]:
    edits = dict.fromkeys(_insertions(each.fix, report) for each in finding.accesses if each.fix)
    return [Patch(edit, {x.file: report.sources[x.file] for x in edit}) for edit in edits if edit]


def _insertions(fix: Fix, report: Report) -> tuple[Insertion, ...]:
    """A pipeline's edit counts only if it needs no `assume`, which would refuse some arguments."""
    if fix.verified != "compiled" or not (edit := fix.edit):
        return ()
    if edit.insertions or fix.assume or not edit.span or edit.replacement is None:
        return edit.insertions
    span = edit.span
    return (Insertion(span.line, span.column, edit.replacement, span.file, span.end_column - span.column, span.line),)


def render_diff(patches: Iterable[Patch]) -> Diff:
    """Where several files' patches change one place of a header, the first has it."""
    sites: dict[tuple[str, int], list[Insertion]] = {}
    texts: dict[str, str] = {}
    for patch in patches:
        own = defaultdict(list)
        for each in patch.insertions:
            own[os.path.realpath(each.file), each.site].append(each)
        if all(_is_alike(sites.get(site, insertions), insertions) for site, insertions in own.items()):
            sites |= own
            texts |= {os.path.realpath(file): text for file, text in patch.texts.items()}
    folder = os.path.commonpath([os.getcwd(), *map(os.path.dirname, texts)])
    lines: list[str] = []
    for path in sorted(texts):
        insertions = [each for (file, _), own_site in sites.items() if file == path for each in own_site]
        lines += _file_diff(path, os.path.relpath(path, folder), texts[path], insertions)
    return Diff("".join(lines).encode(errors="surrogateescape"), folder)


def _is_alike(one: Sequence[Insertion], other: Sequence[Insertion]) -> bool:
    return [(x.line, x.column, x.text) for x in one] == [(x.line, x.column, x.text) for x in other]


def _file_diff(path: str, name: str, expected: str, insertions: Iterable[Insertion]) -> Iterator[str]:
    data = read_bytes(path) if os.path.isfile(path) else b""
    if printable(decode_source(data)) != expected:
        raise Error(f"cannot patch {name}: it is not a file, or it has changed since it was read")
    before = data.decode(errors="surrogateescape")
    # With no `diff --git` line, git takes the paths from the current folder and not from the top of the repository.
    lines = unified_diff(
        _lines(before), _lines(_edited(before, insertions)), _quoted(f"a/{name}"), _quoted(f"b/{name}")
    )
    return (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _edited(text: str, insertions: Iterable[Insertion]) -> str:
    """An inserted line ends as the line does that it is inserted in."""
    mark = _BYTE_ORDER_MARK * text.startswith(_BYTE_ORDER_MARK)
    parts = _LINE_END.split(text.removeprefix(mark))
    for each in sorted(insertions, reverse=True):
        at, column = 2 * (each.line - 1), each.column - 1
        line_end = parts[at + 1] if at + 1 < len(parts) else parts[at - 1] if at else "\n"
        parts[at] = parts[at][:column] + each.text.replace("\n", line_end) + parts[at][column + each.removed :]
    return mark + "".join(parts)


def _lines(text: str) -> list[str]:
    """As `patch` sees them, for which a form feed or a lone carriage return ends none."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _quoted(name: str) -> str:
    """As git writes it: escaped if it must be, and with a tab after it if it has a space."""
    escaped = re.sub(r'[\x00-\x1f"\\\x7f]', lambda found: f"\\{ord(found[0]):03o}", name)
    return f'"{escaped}"' if escaped != name or name.endswith(" ") else name + "\t" * (" " in name)
