"""`python -m benchmarks.gpu [NAME...]`."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import click
from msgspec import json

from benchmarks import recipes
from benchmarks.gpu import tasks
from benchmarks.gpu.report import Timing, cells, report
from benchmarks.gpu.rows import Row, chosen_rows
from benchmarks.workloads import HAND_WRITTEN, ROOT
from vecc import Error, __version__
from vecc.cost.accuracy import known_error
from vecc.explain.estimates.gpus import current_machine
from vecc.nvidia.driver import call, current_gpu, gpu_name, has_gpu
from vecc.targets import target_of_gpu


def _torch_version() -> str | None:
    """None unless it has CUDA."""
    try:
        import torch
    except ImportError:
        return None
    return str(torch.__version__) if torch.cuda.is_available() else None


def _machine() -> dict[str, object]:
    if not has_gpu():
        raise click.ClickException(
            "this needs an NVIDIA GPU, and there is none; `make bench` gives estimates without one"
        )
    try:
        name = gpu_name(current_gpu())
        return {"gpu": name, "arch": target_of_gpu(current_gpu()).arch, "driver": call("cuDriverGetVersion")}
    except Error as error:
        raise click.ClickException(error.message) from None


def _about_estimates() -> str:
    try:
        machine = current_machine()
    except Error as error:
        return f"There are no estimates: {error.message}."
    return f"Estimates are for the {machine.name}; the model is {known_error()}."


def _compilers(row: Row, peer_folder: Path, with_torch: bool) -> list[str]:
    if row.is_listed:
        return [tasks.VECC]
    torch = [tasks.TORCH] * (with_torch and row.workload.name in HAND_WRITTEN)
    return [tasks.VECC, *torch, *recipes.compilers(row.workload, peer_folder)]


def _timings(work: Mapping[Row, Sequence[tasks.Task]], jobs: int, deadline: float) -> Iterator[Timing]:
    """Each row, as soon as its last task has ended."""
    outcomes: dict[Row, dict[str, tasks.Outcome | None]] = {row: {} for row in work}
    pool = ThreadPoolExecutor(jobs)
    try:
        running = {pool.submit(tasks.run, task, deadline): task for each in work.values() for task in each}
        for future in as_completed(running):
            row = running[future].row
            outcomes[row][running[future].compiler] = future.result()
            if len(outcomes[row]) == len(work[row]):
                yield Timing(row, outcomes[row])
    finally:
        pool.shutdown(cancel_futures=True)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--out", type=Path, default=ROOT / "build" / "gpu-results", help="The folder for the results.")
@click.option("--peers", type=Path, default=recipes.FOLDER, help="What `python -m benchmarks.peers` wrote.")
@click.option("--seconds", type=float, default=450, help="When to stop, whatever is left.")
@click.option("--jobs", type=click.IntRange(1), default=max(1, (os.cpu_count() or 1) * 3 // 4), help="Processes.")
@click.option("--no-torch", is_flag=True, help="Leave out torch.compile.")
@click.option("--trial", is_flag=True, help="Use tiny sizes, which show only that everything runs.")
def main(
    names: tuple[str, ...], out: Path, peers: Path, seconds: float, jobs: int, no_torch: bool, trial: bool
) -> None:
    """Time these rows, pipelines or suites (kernels, workloads, apps), or all of them."""
    deadline, rows = time.monotonic() + seconds, chosen_rows(names)
    machine = _machine() | {"vecc": __version__, "torch": None if no_torch else _torch_version(), "is_trial": trial}
    title = "# " + ", ".join(f"{key}: {value}" for key, value in machine.items())
    title += f"\n\n{_about_estimates()}"
    if not peers.is_dir():
        title += f"\n\nHalide, Triton and nvcc are left out, since {peers} is missing. `make gpu-bundle` makes it."
    click.echo(title)
    out.mkdir(parents=True, exist_ok=True)
    done: dict[Row, Timing] = {}
    with tempfile.NamedTemporaryFile() as lock, (out / "bench.jsonl").open("wb", buffering=0) as lines:
        lines.write(json.encode(machine) + b"\n")
        compilers = {row: _compilers(row, peers, bool(machine["torch"])) for row in rows}
        shared = (trial, str(peers.absolute()), lock.name)
        work = {row: [tasks.Task(row, compiler, *shared) for compiler in compilers[row]] for row in rows}
        for timing in _timings(work, jobs, deadline):
            done[timing.row] = timing
            lines.write(json.encode(timing.as_json()) + b"\n")
            page = f"{title}\n\n{report([done[row] for row in rows if row in done])}\n"
            (out / "bench.md").write_text(page, "utf-8")
            click.echo(" | ".join(filter(None, cells(timing))))
    click.echo(f"\n{page}")
    results = [timing.vecc for timing in done.values()]
    sys.exit(any(ours.failures for ours in results) or not any(ours.is_checked for ours in results))


if __name__ == "__main__":
    main()
