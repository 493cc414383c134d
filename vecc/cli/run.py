"""`vecc run`."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from vecc.cli.assignments import path_of
from vecc.cli.calling import call_options, describe_variants, open_pipeline, read_arguments, say, with_progress
from vecc.files import refuse_overwriting, write_files
from vecc.ir.errors import Error
from vecc.ir.pipeline import Buffer
from vecc.ir.plan import Plan
from vecc.ir.types import Type, standard_float
from vecc.sources import TextSource
from vecc.targets import Options

if TYPE_CHECKING:
    from vecc.api.devices import DeviceName
    from vecc.runtime.record import Record, TraceLog

_COUNTS = ("global_loads", "global_stores", "warp_instructions", "sectors")


@click.command()
@call_options
@click.option("--profile", is_flag=True, help="Run in the emulator, and print what it counted.")
@click.option("--trace", metavar="FUNCTION", multiple=True, help="Print the points and values that FUNCTION computes.")
def command(
    file: str, assignments: dict[str, str], device: DeviceName, options: Options, profile: bool, trace: tuple[str, ...]
) -> None:
    """Run the pipeline in FILE. Buffers are .npy files or images:

    \b
        vecc run brighten.vp src=photo.png out=result.png gain=1.5

    An output without a path is printed. No input is ever overwritten: the result of an InOut buffer `a` goes to
    a.out=PATH.
    """
    from vecc.cli.files.arrays import array_encoder
    from vecc.runtime.record import Record

    if profile and device not in ("auto", "emulator"):
        raise click.UsageError(f"--profile needs the emulator, and cannot go with --device {device}")
    source = TextSource.read(file)
    pipeline, _ = open_pipeline(source, replace(options, trace=trace), "emulator" if profile else device)
    plan = pipeline.plan
    outputs = [buffer for buffer in plan.buffers if buffer.direction != "In"]
    destinations = _take_destinations(outputs, assignments)
    inputs = [*map(Path, source.texts), *(path_of(assignments[b.name]) for b in plan.buffers if b.name in assignments)]
    refuse_overwriting(destinations.values(), inputs)
    record = Record()

    def run(note_progress: Callable[[float], None]) -> tuple[Plan, dict[Buffer, Any], dict[Path, bytes]]:
        record.progress = note_progress
        call = read_arguments(pipeline, assignments)
        written = [buffer for buffer in call.pipeline.plan.buffers if buffer.direction != "In"]
        encoders = {b: array_encoder(destinations[b.name], b) for b in written if b.name in destinations}
        arrays = map(call.unmerged, written, call.pipeline.run(call.arguments, record))
        results = dict(zip(written, arrays, strict=True))
        return call.pipeline.plan, results, {destinations[b.name]: encode(results[b]) for b, encode in encoders.items()}

    plan, results, encoded = with_progress(plan.name, run)
    write_files(encoded, inputs)
    for log, declared in zip(record.traces, plan.traces, strict=True):
        _print_trace(log, declared.types)
    _print_run(plan, record, profile)
    for buffer, array in results.items():
        _print_result(buffer, array, destinations.get(buffer.name))


def _destination_name(buffer: Buffer) -> str:
    return buffer.name if buffer.direction == "Out" else f"{buffer.name}.out"


def _take_destinations(outputs: list[Buffer], assignments: dict[str, str]) -> dict[str, Path]:
    names = {buffer: name for buffer in outputs if (name := _destination_name(buffer)) in assignments}
    paths = {buffer: path_of(assignments.pop(name)) for buffer, name in names.items()}
    writers: dict[str, Buffer] = {}
    for buffer, path in paths.items():
        if (first := writers.setdefault(os.path.realpath(path), buffer)) is not buffer:
            raise Error(f"{first.name} and {buffer.name} would both be written to {path}")
    return {buffer.name: path for buffer, path in paths.items()}


def _print_trace(log: TraceLog, types: tuple[Type, ...]) -> None:
    from vecc.runtime.arguments.layout import numpy_type

    # NumPy prints the fewest digits that tell a value from the others of its type.
    scalar_types = [numpy_type(standard_float(type) if type.is_float else type).type for type in types]
    for indices, values in log.records:
        shown = ", ".join(str(scalar(value)) for scalar, value in zip(scalar_types, values, strict=True))
        say(f"{log.func}[{', '.join(map(str, indices)) or '()'}] = {f'({shown})' if len(values) > 1 else shown}")
    if log.dropped:
        say(f"... and {log.dropped} more points of {log.func}, which did not fit in the log")


def _print_run(plan: Plan, record: Record, with_counts: bool) -> None:
    say(f"ran {plan.name} on {record.device}" + (f" ({describe_variants(record.variants)})" if record.variants else ""))
    for name in _COUNTS if with_counts else ():
        say(f"  {name:<18} {getattr(record.profile, name)}")


def _print_result(buffer: Buffer, array: Any, path: Path | None) -> None:
    import numpy as np

    from vecc.runtime.arguments.layout import as_numbers

    summary = f"{buffer.name}: {buffer.type}[{', '.join(map(str, array.shape))}]"
    if path is not None:
        say(f"{summary}, written to {path}")
        return
    say(f"{summary}, not saved (give {_destination_name(buffer)}=PATH)")
    click.echo(np.array2string(as_numbers(buffer.type, array), threshold=256))
