"""What each format says of the inputs as a whole."""

from __future__ import annotations

from collections import Counter
from typing import Any

from vecc.explain.projects.outcomes import Failure, Project
from vecc.explain.report.phrases import listing
from vecc.ir.wording import plural

LEFT_OUT = "left out, as a part or a copy of another input"
_NAMED_FILES = 2


def heading(project: Project[Any]) -> str:
    """Such as `12 files: 48 kernels for cuda sm_90; 1 failed: a.cu`."""
    archs = Counter(f"{each.target} {each.arch}" for each in project.explained)
    names = [name if len(archs) == 1 else f"{name} ({plural(count, 'file')})" for name, count in archs.most_common()]
    text = f"{plural(len(project.outcomes), 'file')}: {plural(project.kernel_count, 'kernel')}"
    text += f" for {listing(names, 3)}" if names else ""
    if failures := project.failures:
        text += f"; {len(failures)} failed: {listing((each.file for each in failures), _NAMED_FILES)}"
    return text


def notes_of(project: Project[Any], most_files: int | None = _NAMED_FILES) -> list[str]:
    """Each once, with the files that it is about, the commonest first."""
    files: dict[str, list[str]] = {}
    for each in project.explained:
        for note in each.notes:
            files.setdefault(note, []).append(each.file)
    if project.left_out:
        files[LEFT_OUT] = project.left_out
    ordered = sorted(files, key=lambda note: -len(files[note]))
    return [f"{listing(files[note], most_files)}: {note}" for note in ordered]


def cause(failure: Failure) -> str:
    """With its place, where that is in another file."""
    span, message = failure.error.span, failure.error.message
    return f"{span}: {message}" if span and span.file != failure.file else message
