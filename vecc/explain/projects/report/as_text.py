"""The report on many inputs, for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.explain.projects.outcomes import Failure, Project
from vecc.explain.projects.report import summary
from vecc.explain.report.lines import Lines, TextLayout
from vecc.explain.report.listing import write_findings
from vecc.explain.report.phrases import listing
from vecc.ir.errors import Error
from vecc.ir.wording import plural

_NOTES, _ENTRY_LINES = 4, 2
_FAILURE_LINES = 20
"""Failures get more than this only where the findings leave more."""


def render_text(project: Project[str], layout: TextLayout) -> tuple[str, str]:
    """The report, and the messages of the files that failed. Together they fit one screen, if the layout is brief.

    If it is not, each product is the text of a file's own report.
    """
    out = Lines(layout)
    out.write(summary.heading(project), most_lines=_ENTRY_LINES if layout.is_brief else None)
    if not layout.is_brief:
        if project.left_out:
            out.write(f"{listing(project.left_out)}: {summary.LEFT_OUT}", label="note: ")
        return "\n".join([out.text(), *(each.product for each in project.explained)]), in_full(project.failures)
    notes = summary.notes_of(project)
    for note in notes[:_NOTES]:
        out.write(note, label="note: ", most_lines=_ENTRY_LINES)
    if notes[_NOTES:]:
        out.write(f"{plural(len(notes) - _NOTES, 'more note')} not shown: `--all` gives each", dim=True)
    if findings := project.findings:
        write_findings(out, findings, kept_lines=len(_briefly(project.failures, layout, _FAILURE_LINES)))
    elif project.kernel_count:
        out.write("no findings")
    failures = _briefly(project.failures, layout, max(out.room, _FAILURE_LINES))
    return out.text(), "".join(f"{line}\n" for line in failures)


def in_full(failures: Sequence[Failure]) -> str:
    return "".join(f"{_naming_its_file(each)}\n" for each in failures)


def _naming_its_file(failure: Failure) -> Error:
    error = failure.error
    if failure.file in error.message or (error.span and error.span.file == failure.file):
        return error
    return Error(f"{error.message} (in {failure.file})", error.span, error.help)


def _briefly(failures: Sequence[Failure], layout: TextLayout, most_lines: float) -> list[str]:
    """Files that failed alike share an entry, and each help is given once."""
    groups: dict[str, list[Failure]] = {}
    for each in failures:
        groups.setdefault(each.error.message, []).append(each)
    out, helps = Lines(layout), set[str | None]([None])
    out.lines += [""] * bool(failures)
    shown = 0
    for group in sorted(groups.values(), key=len, reverse=True):
        start, error = len(out.lines), group[0].error
        _write_group(out, group)
        if error.help not in helps:
            out.write(error.help or "", 2, "help: ", most_lines=_ENTRY_LINES)
        if len(out.lines) >= most_lines:
            del out.lines[start:]
            break
        helps.add(error.help)
        shown += len(group)
    if unseen := len(failures) - shown:
        out.write(f"{plural(unseen, 'more file')} failed: `--all` gives each cause")
    return out.lines


def _write_group(out: Lines, group: Sequence[Failure]) -> None:
    first, span = group[0], group[0].error.span
    place = str(span) if span and span.file == first.file else first.file
    out.write(f"{place}: error: {summary.cause(first)}", most_lines=_ENTRY_LINES + 1)
    if others := [each.file for each in group[1:]]:
        out.write(f"the same in {plural(len(others), 'more file')}: {listing(others)}", 2, most_lines=_ENTRY_LINES + 1)
