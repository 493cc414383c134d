"""`vecc check`"""

from __future__ import annotations

import os
from pathlib import Path

import click

from vecc.cli.options import WithNvccFlags, compile_options
from vecc.explain.assembly.sass import with_resources
from vecc.explain.check.baseline import FileRecord, parse_baseline, record, render_baseline
from vecc.explain.check.regressions import Regression, compare
from vecc.explain.files import Source, explain
from vecc.explain.foreign.cuda.compilation import Compilation
from vecc.explain.report.model import Report
from vecc.explain.report.phrases import listing
from vecc.files import STDIN, display_name, read_text, refuse_overwriting, write_files
from vecc.ir.errors import Error, printable
from vecc.ir.wording import plural
from vecc.targets import Options

Reports = list[tuple[str, Report]]
"""Each with its file's name in the baseline."""


@click.command(cls=WithNvccFlags)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--baseline",
    required=True,
    metavar="PATH",
    type=click.Path(readable=False, path_type=Path),
    help="The JSON file to compare with.",
)
@click.option("--update", is_flag=True, help="Record these files in the baseline as they are now.")
@compile_options
def command(
    files: tuple[str, ...], baseline: Path, update: bool, options: Options, nvcc_flags: tuple[str, ...]
) -> None:
    """Exit with 1 if a FILE has got worse than in the baseline, or cannot be compared with it.

    Worse is an access that is narrower, uncoalesced or misaligned where it was not, or more local memory or spills.
    """
    refuse_overwriting([baseline] if update else [], files)
    known = _read_baseline(baseline, update)
    if nvcc_flags and not any(file.lower().endswith(".cu") for file in files):
        raise click.UsageError("flags after `--` go to nvcc, and no FILE is a .cu file")
    flags_for = {file: nvcc_flags if file.lower().endswith(".cu") else () for file in files}
    reports = [(_key(file, baseline), _measure(file, options, flags)) for file, flags in flags_for.items()]
    if update:
        _update(baseline, known, reports)
    elif not _passes(baseline, known, reports):
        raise click.exceptions.Exit(1)


def _read_baseline(baseline: Path, update: bool) -> list[FileRecord]:
    text = read_text(baseline) if baseline.exists() else ""
    if text.strip():
        return parse_baseline(text, str(baseline))
    if update:
        return []
    raise Error(f"the baseline {baseline} {'is empty' if baseline.exists() else 'does not exist'}", help="add --update")


def _key(file: str, baseline: Path) -> str:
    """The same wherever the command is run from."""
    return display_name(file) if file == STDIN else Path(os.path.relpath(file, baseline.parent)).as_posix()


def _measure(file: str, options: Options, nvcc_flags: tuple[str, ...]) -> Report:
    report = explain(Source.read(file), options, compilation=Compilation(flags=nvcc_flags))
    try:
        return with_resources(report) if report.target == "cuda" else report
    except Error as error:  # PTX newer than ptxas, say, still has widths to guard.
        _note(f"{report.source}: spills are not checked, since {error.message}")
        return report


def _update(baseline: Path, known: list[FileRecord], reports: Reports) -> None:
    """Records of other files stay for as long as the files do."""
    kept = [old for old in known if old.file == display_name(STDIN) or os.path.exists(baseline.parent / old.file)]
    fresh = [record(report, key) for key, report in reports]
    write_files({baseline: render_baseline({each.key: each for each in (*kept, *fresh)}.values())})
    kernels = sum(len(each.kernels) for each in fresh)
    click.echo(printable(f"recorded {plural(kernels, 'kernel')} of {plural(len(fresh), 'file')} in {baseline}"))


def _passes(baseline: Path, known: list[FileRecord], reports: Reports) -> bool:
    regressions = kernels = 0
    unmatched = []
    for key, report in reports:
        comparison = compare(report, key, known)
        for note in comparison.notes:
            _note(note)
        for regression in comparison.regressions:
            click.echo(_describe(regression, report.source), err=True)
        regressions += len(comparison.regressions)
        kernels += comparison.kernels_compared
        if comparison.kernels_recorded and not comparison.kernels_compared:
            unmatched.append(report.source)
    if unmatched or not kernels:
        files = listing(unmatched or (report.source for _, report in reports), 12)
        raise Error(
            f"nothing could be compared: no kernel of {files} matches one in {baseline}",
            help="check the files, --target and the flags, or add --update to record the kernels as they are",
        )
    summary = f"{plural(regressions, 'regression') if regressions else 'no regressions'} in {plural(kernels, 'kernel')}"
    advice = "; `vecc explain` finds fixes, and --update accepts the change" if regressions else ""
    click.echo(printable(f"{summary} against {baseline}{advice}"))
    return not regressions


def _describe(regression: Regression, file: str) -> str:
    lines = [f"{regression.span or file}: error: {regression.message}"]
    lines += [f"  {line}" for line in (*(regression.span.excerpt() if regression.span else ()), *regression.reasons)]
    return "\n".join(map(printable, lines))


def _note(text: str) -> None:
    click.echo(printable(f"note: {text}"), err=True)
