"""The inputs of `explain` and `check`: the options that name them, and explaining many with a progress bar."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import click
from click.core import ParameterSource

from vecc.cli import as_error
from vecc.cli.options import Callback
from vecc.explain.files import Source
from vecc.explain.projects.inputs import DATABASE_NAME, Input, Selection
from vecc.explain.report.model import Report
from vecc.explain.request import Request
from vecc.files import display_name
from vecc.ir.errors import Error, printable
from vecc.nvidia.compilers import chosen_nvcc
from vecc.targets import Options, usable_cores

if TYPE_CHECKING:
    from vecc.explain.projects.outcomes import Project
    from vecc.explain.projects.workers import Progress

_Product = TypeVar("_Product")
_QUIET_SECONDS = 0.3
"""A shorter run gets no bar."""
_OPTIONS = (
    click.option(
        "-p",
        "--compile-commands",
        "database",
        metavar="BUILD",
        type=click.Path(readable=False),
        help=f"Take CUDA files and their flags from {DATABASE_NAME}, or from the one in this folder.",
    ),
    click.option("--nvcc", metavar="PATH", type=click.Path(readable=False), help="Use this nvcc and its toolkit."),
    click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Files at a time.  [default: the cores]"),
)


def input_options(callback: Callback) -> Callback:
    """Adds -p, --nvcc and --jobs."""
    for option in reversed(_OPTIONS):
        callback = option(callback)
    return callback


def is_given(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) not in (ParameterSource.DEFAULT, None)


def select(
    paths: Sequence[str], options: Options, database: str | None, nvcc: str | None, nvcc_flags: tuple[str, ...]
) -> Selection:
    """A database may also be named among the paths."""
    named = [path for path in paths if os.path.basename(path) == DATABASE_NAME]
    database, *others = [*[database] * (database is not None), *named] or [None]
    if others:
        raise click.UsageError(f"only one {DATABASE_NAME} can be read at a time")
    files = tuple(path for path in paths if path not in named)
    is_arch_chosen = is_given("arch") or is_given("gpu")
    return Selection(files, options, is_arch_chosen, database, nvcc and chosen_nvcc(nvcc), nvcc_flags)


def explain_one(one: Input, source: Source, request: Request) -> Report:
    """nvcc runs under a worker, since only then does any signal to vecc end all that nvcc started."""
    task = partial(one.explain, source, request, lambda report: report)
    if not one.compilation.is_cuda:
        return task()
    from vecc.explain.projects.workers import run_apart

    with _progress([source.file]) as progress:
        (result,) = run_apart([task], 1, _worded, progress)
    if isinstance(result, Error):
        raise result
    return result


def explain_all(
    selection: Selection,
    inputs: Sequence[Input],
    request: Request,
    product: Callable[[Report], _Product],
    jobs: int | None,
) -> Project[_Product]:
    from vecc.explain.projects.outcomes import explain_inputs

    if selection.nvcc_flags and not any(each.compilation.is_cuda or each.error for each in inputs):
        raise click.UsageError("flags after `--` go to nvcc, and no FILE is a .cu file")
    with _progress([display_name(each.file) for each in inputs]) as progress:
        jobs = jobs or usable_cores()
        return explain_inputs(inputs, request, product, jobs=jobs, as_error=_worded, progress=progress)


def _worded(fault: Exception) -> Error:
    if os.environ.get("VECC_TRACEBACK") and not isinstance(fault, Error):
        import traceback

        traceback.print_exception(fault)
    return as_error(fault)


@contextmanager
def _progress(files: Sequence[str]) -> Iterator[Progress]:
    """A bar on standard error, if that is a terminal. It leaves nothing on the screen."""
    is_wanted, start = sys.stderr is not None and sys.stderr.isatty(), time.monotonic()
    bars: list[Callable[[int, str], None]] = []
    with ExitStack() as stack:

        def show(done: int, running: list[int]) -> None:
            if is_wanted and time.monotonic() - start > _QUIET_SECONDS:
                bars[:] = bars or [stack.enter_context(_bar(len(files)))]
                bars[0](done, printable(", ".join(os.path.basename(files[number]) for number in running)))

        yield show


@contextmanager
def _bar(total: int) -> Iterator[Callable[[int, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    names = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    # No thread refreshes it, since workers are forked while it shows.
    with Progress(
        *(BarColumn(30), MofNCompleteColumn(), TimeElapsedColumn(), names),
        console=Console(stderr=True),
        transient=True,
        expand=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, text: bar.update(task, completed=done, description=text, refresh=True)
