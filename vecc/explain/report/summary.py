"""What a text report opens with: the table of the estimate."""

from __future__ import annotations

from collections.abc import Sequence

from click import style

from vecc.explain.report import table
from vecc.explain.report.estimate import EstimateReport
from vecc.explain.report.lines import Lines
from vecc.ir.errors import printable

_TABLE_COLUMNS = 120
_INDENT = _GAP = "  "
_LEAST_TITLE_COLUMNS = 8


def write_estimate(out: Lines, estimate: EstimateReport) -> None:
    out.lines += [""] * bool(out.lines)
    out.write(table.caption(estimate), bold=True)
    rows = table.launch_rows(estimate, out.layout.everything)
    rows += [table.total_row(estimate)] * (len(rows) > 1)
    header, *lines = _in_columns([table.HEADER, *(row.cells for row in rows)], min(out.layout.columns, _TABLE_COLUMNS))
    if max(map(len, (header, *lines))) > out.layout.columns:
        for title, *cells in (row.cells for row in rows):
            named = (f"{name} {cell}" for name, cell in zip(table.HEADER[1:], cells, strict=True) if cell.strip("-"))
            out.write(f"{title}: {', '.join(named)}", 2)
    elif rows:
        out.lines += [style(header, dim=True) if out.layout.color else header, *lines]
    out.write(table.against_a_copy(estimate), 2, bold=True)
    out.write(estimate.known_error, 2, dim=True)
    out.write_notes(estimate.notes, 2)


def _in_columns(rows: Sequence[Sequence[str]], columns: int) -> list[str]:
    """The first column gets the room that the others leave."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room = columns - len(_INDENT) - sum(width + len(_GAP) for width in widths[1:])
    widths[0] = min(widths[0], max(room, _LEAST_TITLE_COLUMNS))
    lines = []
    for title, *figures in rows:
        cells = [printable(title if len(title) <= widths[0] else title[: widths[0] - 3] + "..."), *figures]
        padded = (
            cell.ljust(width) if n in table.WORD_COLUMNS else cell.rjust(width)
            for n, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        lines.append((_INDENT + _GAP.join(padded)).rstrip())
    return lines
