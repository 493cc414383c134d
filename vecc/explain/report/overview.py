"""What the page opens with: the table of the estimate, with a bar for each time, and the findings that cost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from vecc.explain.report import phrases, table
from vecc.explain.report.estimate import EstimateReport
from vecc.explain.report.markup import escape
from vecc.explain.report.model import Finding, Report
from vecc.explain.report.units import size_text, time_text
from vecc.ir.access import Access
from vecc.ir.wording import plural


def overview(report: Report, numbers: Mapping[Access, int]) -> str:
    """`numbers` has each access that the page has a card for."""
    findings = "".join(_finding(each, numbers) for each in report.findings or ())
    if (estimate := report.estimate) is None:
        heading = f"{plural(len(report.findings or ()), 'finding')}, costliest first"
        return findings and f'<details id="overview" open><summary>{heading}</summary><ol>{findings}</ol></details>'
    notes = "".join(f"<p>{escape(note)}</p>" for note in (estimate.known_error, *estimate.notes))
    return (
        f'<details id="overview" open><summary>{escape(table.against_a_copy(estimate))}</summary>'
        f"<p>{escape(table.caption(estimate))}</p><table>{''.join(_table(estimate))}</table>{notes}"
        f"{f'<ol>{findings}</ol>' if findings else ''}</details>"
    )


def _table(estimate: EstimateReport) -> Iterator[str]:
    longest_seconds = max(estimate.seconds, estimate.copy_seconds) or 1

    def line(row: table.Row, style: str = "") -> str:
        bar = f'<td class="bar"><span style="width:{100 * row.seconds / longest_seconds:.1f}%"></span></td>'
        return f'<tr class="{style}">{_cells(row.cells, "td")}{bar}</tr>'

    moved, time = size_text(estimate.least_bytes), time_text(estimate.copy_seconds)
    copy = table.Row(("a copy", "", "", "", "", f"{moved} / {moved}", "-", time, ""), estimate.copy_seconds)
    yield f"<thead><tr>{_cells(table.HEADER, 'th')}</tr></thead><tbody>"
    yield from map(line, table.launch_rows(estimate, everything=False))
    total = line(table.total_row(estimate)) if len(estimate.launches) > 1 else ""
    yield f"</tbody><tfoot>{total}{line(copy, 'copy')}</tfoot>"


def _cells(cells: tuple[str, ...], tag: str) -> str:
    styles = (' class="words"' if n in table.WORD_COLUMNS else "" for n in range(len(cells)))
    return "".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for cell, style in zip(cells, styles, strict=True))


def _finding(finding: Finding, numbers: Mapping[Access, int]) -> str:
    number = numbers.get(finding.accesses[0].access) if finding.accesses else None
    return finding_item(finding, None if number is None else f"#a{number}")


def finding_item(finding: Finding, link: str | None, shows_source: bool = False) -> str:
    where = escape(str(finding.span or finding.kernel))
    where = f'<a href="{link}">{where}</a>' if link else where
    line = f"<code>{escape(finding.span.text.strip())}</code>" if shows_source and finding.span else ""
    remarks = " · ".join(filter(None, [where, escape(finding.title), escape(phrases.cost_of(finding))]))
    advice = "<br>".join(map(escape, finding.advice.split("\n")))
    headline = f"<b>{finding.code}</b> {escape(finding.message)} <small>{remarks}</small>"
    return f'<li>{headline}{line}<div class="help">{advice}</div></li>'
