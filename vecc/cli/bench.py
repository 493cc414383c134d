"""`vecc bench`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import click

from vecc.cli.calling import (
    FileCall,
    call_options,
    describe_variants,
    open_pipeline,
    read_arguments,
    say,
    with_progress,
)
from vecc.ir.errors import Error
from vecc.sources import TextSource
from vecc.targets import Options

if TYPE_CHECKING:
    from vecc.api.devices import DeviceName
    from vecc.api.estimate import Estimate
    from vecc.api.pipeline import Pipeline
    from vecc.runtime.record import Record


@click.command()
@call_options
def command(file: str, assignments: dict[str, str], device: DeviceName, options: Options) -> None:
    """Time the pipeline in FILE against a plain copy of as many bytes on the same device.

    \b
        vecc bench blur.vp src=photo.png
        vecc bench blur.vp H=2160 W=3840

    An input without a file is filled with random numbers. Nothing is written. On a GPU, the time that
    `vecc explain` estimates is shown beside it.
    """
    from vecc.runtime.record import Record

    pipeline, device_name = open_pipeline(TextSource.read(file), options, device)
    name, record = pipeline.plan.name, Record()
    timed = with_progress(name, lambda _: _measure(pipeline, device_name, assignments, record))
    variants = f" ({describe_variants(record.variants)})" if record.variants else ""
    say(f"{name} on {record.device}{variants}, {timed.moved_bytes / 1e6:.4g} MB read and written")
    estimate = _estimate(timed.call.pipeline, timed.call.arguments) if device_name == "cuda" else None
    estimated = (
        (None, None) if estimate is None or isinstance(estimate, str) else (estimate.seconds, estimate.copy_seconds)
    )
    for label, time, expected in zip(("pipeline", "copy"), (timed.seconds, timed.copy_seconds), estimated, strict=True):
        beside = "" if expected is None else f"    estimated {expected * 1e3:.3g} ms"
        say(f"  {label:<9}{time * 1e3:>10.4g} ms{timed.moved_bytes / time / 1e9:>10.4g} GB/s{beside}")
    say(f"  {timed.copy_seconds / timed.seconds:.1%} of the copy's bandwidth")
    if isinstance(estimate, str):
        say(f"  there is no estimate: {estimate}")
    elif estimate:
        say(f"  the estimate is for the {estimate.gpu}; {estimate.known_error}")
    for choice in timed.call.pipeline.plan.choices:
        say(f"  {choice.first_is_taken}")


class _Timed(NamedTuple):
    call: FileCall
    """Its arrays are on the host."""
    moved_bytes: int
    seconds: float
    copy_seconds: float
    """Of a copy that reads and writes as many bytes."""


def _measure(pipeline: Pipeline, device: str, assignments: dict[str, str], record: Record) -> _Timed:
    from vecc.runtime.timing import GpuTimer, HostTimer

    timer = GpuTimer() if device == "cuda" else HostTimer()
    pipeline, arguments, _ = call = read_arguments(pipeline, assignments, invent_inputs=True)
    placed, padded, moved = dict(arguments), {fact.owns_padding for fact in pipeline.facts}, 0
    for buffer in pipeline.plan.buffers:
        moved += arguments[buffer.name].nbytes * (2 if buffer.direction == "InOut" else 1)
        placed[buffer.name] = timer.place(arguments[buffer.name], buffer.name in padded)
    if moved < 2:
        raise Error("the arrays are empty, so there is nothing to time")
    pipeline = pipeline.on(stream=timer.stream)
    pipeline.run(placed, record)
    return _Timed(call, moved, timer.seconds(lambda: pipeline.run(placed)), timer.copy_seconds(moved // 2))


def _estimate(pipeline: Pipeline, arguments: dict[str, Any]) -> Estimate | str:
    """Or why there is none."""
    from vecc.explain.estimates.gpus import current_machine

    try:
        return pipeline.estimate_for(current_machine().name, arguments)
    except Error as error:
        return error.message
