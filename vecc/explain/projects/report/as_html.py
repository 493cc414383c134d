"""The page for many inputs: the ranked findings, and a table of the files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from vecc.explain.projects.outcomes import Explained, Failure, Project
from vecc.explain.projects.report import summary
from vecc.explain.report.markup import document, escape
from vecc.explain.report.model import Finding
from vecc.explain.report.overview import finding_item

_LONGEST_NAME = 120


def page_names(files: Iterable[str], taken: str) -> dict[str, str]:
    """A file name for each input's own page, such as `src-scale.cu.explain.html`."""
    names, used = {}, {taken.lower()}
    for file in files:
        stem = re.sub(r"[^\w.-]+", "-", file, flags=re.ASCII)[-_LONGEST_NAME:].lstrip(".-")
        name, number = f"{stem}.explain.html", 1
        while name.lower() in used:
            name = f"{stem}-{(number := number + 1)}.explain.html"
        used.add(name.lower())
        names[file] = name
    return names


def render_html(project: Project[Any], source: str, top: int | None, pages: Mapping[str, str]) -> str:
    """`pages` has the name of each input's own page, where those are written."""
    notes = "".join(f"<p>{escape(note)}</p>" for note in summary.notes_of(project))
    homes = {(x.span, x.kernel): each.file for each in reversed(project.explained) for x in each.findings}
    findings = "".join(_finding(x, pages.get(homes[x.span, x.kernel])) for x in project.findings[:top])
    head = "".join(f'<th class="words">{name}</th>' for name in ("file", "arch", "kernels", "findings"))
    rows = "\n".join("".join(_row(each, pages)) for each in project.outcomes)
    body = f"""<header><h1>{escape(source)}</h1><p>{escape(summary.heading(project))}</p></header>
<section id="overview" class="project">{notes}
{f"<ol>{findings}</ol>" if findings else "<p>No findings.</p>"}
<table><thead><tr>{head}</tr></thead><tbody>
{rows}
</tbody></table></section>"""
    return document(source, body)


def _finding(finding: Finding, page: str | None) -> str:
    return finding_item(finding, page, shows_source=True)


def _row(outcome: Explained[Any] | Failure, pages: Mapping[str, str]) -> Iterator[str]:
    name = escape(outcome.file)
    link = f'<a href="{pages[outcome.file]}">{name}</a>' if outcome.file in pages else name
    yield f'<tr><td class="words">{link}</td>'
    if isinstance(outcome, Failure):
        span = outcome.error.span
        line = f"line {span.line}: " if span and span.file == outcome.file else ""
        yield f'<td class="words failed" colspan="3">{escape(line + summary.cause(outcome))}</td>'
    else:
        yield f'<td class="words">{escape(outcome.arch)}</td>'
        yield f"<td>{len(outcome.contents.places)}</td><td>{len(outcome.findings)}</td>"
    yield "</tr>"
