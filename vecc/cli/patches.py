"""What `vecc explain --diff` takes from each report, and what it prints."""

from __future__ import annotations

import os
from collections.abc import Iterable

import click
from msgspec.structs import replace

from vecc.explain.findings.merge import merged, rank
from vecc.explain.report.as_diff import Patch, patches_of, render_diff
from vecc.explain.report.model import Finding, Report
from vecc.ir.wording import plural

Offer = tuple[Finding, list[Patch]]


def offers_of(report: Report) -> list[Offer]:
    return [(replace(each, accesses=()), patches_of(each, report)) for each in report.findings or ()]


def diff_of(offers: Iterable[Offer], top: int | None) -> bytes:
    """For the findings that `--top` would list. What a user must know besides goes to standard error."""
    ranked = sorted(offers, key=lambda offer: rank(offer[0]))
    listed = merged(finding for finding, _ in ranked)[:top]
    places = {_place(each) for each in listed}
    diff = render_diff(patch for finding, patches in ranked if _place(finding) in places for patch in patches)
    if not diff.data:
        reason = f"the report without --diff has advice on {plural(len(listed), 'finding')}"
        click.echo(f"nothing to patch: {reason if listed else 'there are no findings'}", err=True)
    elif diff.folder != os.getcwd():
        click.echo(f"note: some files lie outside the current folder, so apply this diff in {diff.folder}", err=True)
    return diff.data


def _place(finding: Finding) -> tuple[str, int | None]:
    return os.path.realpath(finding.file or ""), finding.line
