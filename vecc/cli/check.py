"""`vecc check`"""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from vecc.cli.inputs import explain_all, input_options, select
from vecc.cli.options import WithNvccFlags, compile_options
from vecc.explain.assembly.sass import with_resources
from vecc.explain.check.baseline import FileRecord, parse_baseline, record, render_baseline
from vecc.explain.check.regressions import Comparison, Regression, compare
from vecc.explain.projects.inputs import gather
from vecc.explain.projects.outcomes import Project
from vecc.explain.projects.report.as_text import in_full
from vecc.explain.projects.report.summary import notes_of
from vecc.explain.report.model import Report
from vecc.explain.report.phrases import listing
from vecc.explain.request import Request
from vecc.files import STDIN, display_name, read_text, refuse_overwriting, write_files
from vecc.ir.errors import Error, printable
from vecc.ir.wording import plural
from vecc.targets import Options


class _Checked(NamedTuple):
    """What a worker makes of one report."""

    record: FileRecord
    comparison: Comparison
    notes: list[str]


@click.command(cls=WithNvccFlags)
@click.argument("files", metavar="[FILE|FOLDER...]", nargs=-1, type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--baseline",
    required=True,
    metavar="PATH",
    type=click.Path(readable=False, path_type=Path),
    help="The JSON file to compare with.",
)
@click.option("--update", is_flag=True, help="Record these files in the baseline as they are now.")
@input_options
@compile_options
def command(
    files: tuple[str, ...],
    baseline: Path,
    update: bool,
    database: str | None,
    nvcc: str | None,
    jobs: int | None,
    options: Options,
    nvcc_flags: tuple[str, ...],
) -> None:
    """Exit with 1 if a FILE has got worse than in the baseline, or cannot be compared with it.

    Worse is an access that is narrower, uncoalesced or misaligned where it was not, or more local memory or spills.
    """
    if not files and database is None:
        raise click.UsageError("name a FILE or a FOLDER, or a build with -p")
    selection = select(files, options, database, nvcc, nvcc_flags)
    inputs = gather(selection)
    refuse_overwriting([baseline] if update else [], [each.file for each in inputs])
    known = _read_baseline(baseline, update)
    # A database's files go by their real paths.
    home = baseline.parent.resolve() if selection.database_file else baseline.parent
    request = Request(arch=selection.chosen_arch)
    project = explain_all(selection, inputs, request, partial(_check, home, None if update else known), jobs)
    for note in (*notes_of(project), *(note for each in project.explained for note in each.product.notes)):
        _note(note)
    click.echo(in_full(project.failures), nl=False, err=True)
    if project.explained and update:
        _update(baseline, known, project, {_key(each.file, home) for each in project.failures})
    passes = bool(project.explained) and (update or _passes(baseline, project))
    if project.failures or not passes:
        raise click.exceptions.Exit(1)


def _read_baseline(baseline: Path, update: bool) -> list[FileRecord]:
    text = read_text(baseline) if baseline.exists() else ""
    if text.strip():
        return parse_baseline(text, str(baseline))
    if update:
        return []
    raise Error(f"the baseline {baseline} {'is empty' if baseline.exists() else 'does not exist'}", help="add --update")


def _key(file: str, home: Path) -> str:
    """A file's name in the baseline, which is the same wherever the command is run from."""
    return file if file == display_name(STDIN) else Path(os.path.relpath(file, home)).as_posix()


def _check(home: Path, known: list[FileRecord] | None, report: Report) -> _Checked:
    key, notes = _key(report.source, home), []
    try:
        report = with_resources(report) if report.target == "cuda" else report
    except Error as error:  # PTX newer than ptxas, say, still has widths to guard.
        notes.append(f"{report.source}: spills are not checked, since {error.message}")
    return _Checked(record(report, key), Comparison() if known is None else compare(report, key, known), notes)


def _update(baseline: Path, known: list[FileRecord], project: Project[_Checked], failed: set[str]) -> None:
    """Records of other files stay for as long as the files do, and those of files that failed stay in any case."""
    staying = {display_name(STDIN), *failed}
    kept = [old for old in known if old.file in staying or os.path.exists(baseline.parent / old.file)]
    fresh = [each.product.record for each in project.explained]
    write_files({baseline: render_baseline({each.key: each for each in (*kept, *fresh)}.values())})
    kernels = sum(len(each.kernels) for each in fresh)
    summary = f"recorded {plural(kernels, 'kernel')} of {plural(len(fresh), 'file')} in {baseline}"
    click.echo(printable(summary + _failed(project, "failed, with no change to the baseline")))


def _passes(baseline: Path, project: Project[_Checked]) -> bool:
    regressions = kernels = 0
    unmatched = []
    for each in project.explained:
        comparison = each.product.comparison
        for note in comparison.notes:
            _note(note)
        for regression in comparison.regressions:
            click.echo(_describe(regression, each.file), err=True)
        regressions += len(comparison.regressions)
        kernels += comparison.kernels_compared
        if comparison.kernels_recorded and not comparison.kernels_compared:
            unmatched.append(each.file)
    if unmatched or not kernels:
        files = listing(unmatched or (each.file for each in project.explained), 12)
        raise Error(
            f"nothing could be compared: no kernel of {files} matches one in {baseline}",
            help="check the files, --target and the flags, or add --update to record the kernels as they are",
        )
    summary = f"{plural(regressions, 'regression') if regressions else 'no regressions'} in {plural(kernels, 'kernel')}"
    advice = "; `vecc explain` finds fixes, and --update accepts the change" if regressions else ""
    click.echo(printable(f"{summary} against {baseline}{_failed(project, 'could not be checked')}{advice}"))
    return not regressions


def _failed(project: Project[_Checked], what: str) -> str:
    return f"; {plural(len(project.failures), 'file')} {what}" if project.failures else ""


def _describe(regression: Regression, file: str) -> str:
    lines = [f"{regression.span or file}: error: {regression.message}"]
    lines += [f"  {line}" for line in (*(regression.span.excerpt() if regression.span else ()), *regression.reasons)]
    return "\n".join(map(printable, lines))


def _note(text: str) -> None:
    click.echo(printable(f"note: {text}"), err=True)
