"""Where the report of `vecc explain` goes and in what form, for one input and for many."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec import Struct
from msgspec.structs import replace

from vecc.cli.terminal import terminal_layout
from vecc.explain.report.as_json import render_json, report_fields
from vecc.explain.report.as_text import render_text
from vecc.explain.report.lines import TextLayout
from vecc.explain.report.model import Report
from vecc.explain.report.ranking import only_blocked
from vecc.files import write_files
from vecc.targets import Target

if TYPE_CHECKING:
    from vecc.explain.projects.outcomes import Project

_FORMS_BY_SUFFIX = {".json": "json", ".html": "html", ".htm": "html", ".diff": "diff", ".patch": "diff"}


class Destination(Struct, frozen=True):
    form: str
    layout: TextLayout
    path: Path | None
    """None for standard output."""
    is_in_folder: bool
    """Whether the user named a folder, so that more files may go beside the report."""
    inputs: Sequence[str]
    """The files that must not be written over."""

    @classmethod
    def of(
        cls, form: str | None, output: Path | None, name: str, layout: TextLayout, inputs: Sequence[str]
    ) -> Destination:
        """`name` starts the report's name in a folder."""
        form = form or _FORMS_BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
        if is_in_folder := bool(output and output.is_dir()):
            output = Path(output or "", f"{name}.explain.{'txt' if form == 'text' else form}")
        if not output:
            layout = terminal_layout(everything=layout.everything, why_scalar=layout.why_scalar, top=layout.top)
        return cls(form, layout, output, is_in_folder, inputs)

    def write_report(self, report: Report) -> None:
        """A pipeline on standard input shows what it imports only now."""
        content = self._diff([self.part_for(report)]) if self.form == "diff" else self._render(report)
        replace(self, inputs=[*self.inputs, *report.sources])._write(content)

    def part_for(self, report: Report) -> Any:
        """What `write_project` needs of each input's report."""
        if self.form == "diff":
            from vecc.cli.patches import offers_of

            return offers_of(report)
        if self.form == "json":
            return report_fields(self._narrowed(report))
        is_needed = self.is_in_folder if self.form == "html" else not self.layout.is_brief
        return self._render(report) if is_needed else ""

    def write_project(self, project: Project[Any], source: str, target: Target) -> None:
        """The failures go to standard error too, or for text on a screen only there."""
        from vecc.explain.projects.report import as_html, as_json, as_text

        failures = as_text.in_full(project.failures)
        if self.form == "text":
            text, failures = as_text.render_text(project, self.layout)
            self._write(text + failures if self.path else text)
        elif self.form == "diff":
            self._write(self._diff(each.product for each in project.explained))
        elif self.form == "json":
            self._write(as_json.render_json(project, source, target, self.layout.top))
        elif self.path and self.is_in_folder:
            names = as_html.page_names((each.file for each in project.explained), self.path.name)
            pages = {self.path.with_name(names[each.file]): each.product for each in project.explained}
            write_files({**pages, self.path: as_html.render_html(project, source, self.layout.top, names)}, self.inputs)
        else:
            self._write(as_html.render_html(project, source, self.layout.top, {}))
        click.echo(failures, nl=False, err=True)

    def _diff(self, parts: Iterable[Any]) -> bytes:
        from vecc.cli.patches import diff_of

        return diff_of((offer for part in parts for offer in part), self.layout.top)

    def _write(self, text: str | bytes) -> None:
        if self.path:
            write_files({self.path: text}, self.inputs)
        elif self.form == "text" or isinstance(text, bytes):
            click.echo(text, nl=False, color=self.layout.color)
        else:
            click.echo(text.encode(errors="backslashreplace"), nl=False)

    def _narrowed(self, report: Report) -> Report:
        report = replace(report, findings=report.findings and report.findings[: self.layout.top])
        return only_blocked(report) if self.layout.why_scalar else report

    def _render(self, report: Report) -> str:
        if self.form == "text":
            return render_text(report, self.layout)
        if self.form == "json":
            return render_json(self._narrowed(report))
        from vecc.explain.report.as_html import render_html

        return render_html(self._narrowed(report))
