"""What `run` and `bench` share: the pipeline, its `NAME=VALUE` arguments, and a progress bar."""

from __future__ import annotations

import os
import sys
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click
from msgspec.structs import replace

from vecc.cli import INTERRUPTED
from vecc.cli.assignments import parse_assignments, read_call
from vecc.cli.options import Callback, compile_options
from vecc.ir.errors import printable
from vecc.sources import TextSource
from vecc.targets import Options, find_target

if TYPE_CHECKING:
    from vecc.api.devices import DeviceName
    from vecc.api.pipeline import Pipeline
    from vecc.ir.pipeline import Buffer
    from vecc.runtime.arguments.leading import LeadingAxes

Result = TypeVar("Result")

_PATIENCE_SECONDS = 0.5
ROW_BOUNDARY_BYTES = 32
"""The widest access of any GPU, and a whole sector."""


def call_options(callback: Callback) -> Callback:
    """Adds FILE, the arguments as `assignments`, --device, and the options of `compile` as `options`."""
    devices = click.Choice(["auto", "cuda", "cpu", "emulator", "reference"])
    decorated = compile_options(callback)
    for decorator in (
        click.option("--device", type=devices, default="auto", help="auto is cpu; name cuda for the GPU."),
        click.argument(
            "assignments", nargs=-1, metavar="NAME=VALUE...", callback=lambda _, __, given: parse_assignments(given)
        ),
        click.argument("file", type=click.Path(readable=False, allow_dash=True)),
    ):
        decorated = decorator(decorated)
    return decorated


def open_pipeline(source: TextSource, options: Options, device: DeviceName) -> tuple[Pipeline, str]:
    """Also gives the device that `auto` stands for."""
    from vecc.api.devices import best_device
    from vecc.api.pipeline import Pipeline

    arch = click.get_current_context().params["arch"]
    device = best_device(options.target) if device == "auto" else device
    if device == "cpu" and options.target.name != "cpu":
        options = replace(options, target=find_target("cpu", None))
    return Pipeline(source, options, device, fits_the_gpu=arch is None), device


class FileCall(NamedTuple):
    pipeline: Pipeline
    """Of a generic one, the instance that the files pick."""
    arguments: dict[str, Any]
    """The value of each scalar, and an array for each buffer, with its leading axes merged."""
    leading: LeadingAxes | None

    def unmerged(self, buffer: Buffer, array: Any) -> Any:
        return (
            array.reshape((*self.leading.shape, *array.shape[buffer.leading :]))
            if buffer.leading and self.leading
            else array
        )


def read_arguments(pipeline: Pipeline, assignments: dict[str, str], *, invent_inputs: bool = False) -> FileCall:
    """An `Out` buffer's path is left for the caller."""
    from vecc.cli.files.arrange import arrange

    instance, given = read_call(pipeline.plan, assignments)
    pipeline = pipeline.instance(instance.define)
    arguments = arrange(pipeline.interface, given, ROW_BOUNDARY_BYTES, invent_inputs=invent_inputs)
    return FileCall(pipeline, arguments, instance.leading)


def say(line: str) -> None:
    click.echo(printable(line))


def describe_variants(variants: list[str]) -> str:
    counts = Counter(variants)
    return ", ".join(name if count == 1 else f"{count} x {name}" for name, count in counts.items())


def with_progress(label: str, work: Callable[[Callable[[float], None]], Result]) -> Result:
    """Calls `work` with a function to tell of the fraction done. A bar shows on a terminal, once the work proves long.

    Native code does not return to Python for a Ctrl-C, so the work has a thread of its own. It must write no output.
    """
    fractions: deque[float] = deque(maxlen=1)
    with ThreadPoolExecutor(1) as pool:
        try:
            outcome = pool.submit(work, fractions.append)
            if sys.stderr and sys.stderr.isatty() and not wait([outcome], _PATIENCE_SECONDS).done:
                _show_bar(label, fractions, outcome)
            wait([outcome])
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            os._exit(INTERRUPTED)  # Any gentler way out would wait for the kernel.
    return outcome.result()


def _show_bar(label: str, fractions: Sequence[float], outcome: Future[Any]) -> None:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    quiet = {"transient": True, "auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
    with Progress(console=Console(stderr=True), **quiet) as bar:  # type: ignore[arg-type]
        task = bar.add_task(escape(printable(label)), total=None)
        while not wait([outcome], 0.1).done:
            bar.update(task, total=1 if fractions else None, completed=fractions[-1] if fractions else 0, refresh=True)
