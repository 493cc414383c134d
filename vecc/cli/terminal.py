"""How a text report should look on standard output."""

from __future__ import annotations

import os
import shutil
import sys

import click

from vecc.explain.report.as_text import render_text
from vecc.explain.report.lines import SCREEN_COLUMNS, TextLayout
from vecc.explain.report.model import Report

_NARROWEST_COLUMNS = 30
_UNWRAPPED = 1 << 30


def terminal_layout(*, everything: bool = False, why_scalar: bool = False, top: int | None = None) -> TextLayout:
    """A pipe gets no colour. The brief report is never wider than a screen; the others give a pipe whole lines."""
    is_terminal = sys.stdout.isatty()
    color = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    columns = shutil.get_terminal_size().columns if is_terminal or "COLUMNS" in os.environ else _UNWRAPPED
    columns = columns if everything or why_scalar else min(columns, SCREEN_COLUMNS)
    return TextLayout(everything, why_scalar, max(columns, _NARROWEST_COLUMNS), color, top)


def print_report(report: Report) -> None:
    layout = terminal_layout()
    click.echo(render_text(report, layout), nl=False, color=layout.color)
