"""`python -m benchmarks [SECTION...]`."""

from __future__ import annotations

import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import click

from benchmarks import recipes, timings
from benchmarks.estimates.section import regenerate
from benchmarks.page import publish
from benchmarks.workloads import ROOT, WORKLOADS, Workload

_TOOLS = {"Halide": "halide", "Triton": "triton", "nvcc and ptxas": "nvidia-cuda-nvcc", "llvmlite": "llvmlite"}


def _make_peers(workloads: Sequence[Workload]) -> None:
    """Those that are missing or older than their source, in a process of their own: each peer brings its own LLVM."""
    package = Path(__file__).parent
    changed = max(path.stat().st_mtime for path in (package / "workloads.py", *package.glob("peers/*.*")))
    paths = {workload.name: recipes.path_for(workload) for workload in workloads}
    stale = [name for name, path in paths.items() if not path.exists() or path.stat().st_mtime < changed]
    if stale and subprocess.run([sys.executable, "-m", "benchmarks.peers", *stale], cwd=ROOT).returncode:
        sys.exit(1)


def _setting() -> str:
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    try:
        tools = ", ".join(f"{name} {version(package)}" for name, package in _TOOLS.items())
    except PackageNotFoundError as missing:
        raise click.ClickException(f"{missing.name} is not installed: pip install --editable '.[peers]'") from None
    return f"{tools}, Python {platform.python_version()}; {os.cpu_count()} cores of {processor}."


def _estimates() -> None:
    _make_peers(list(WORKLOADS.values()))
    regenerate(recipes.FOLDER)


def _timings() -> None:
    setting = _setting()
    publish("timings", f"{timings.section()}\n\n{setting}")


def _cpu() -> None:
    """In processes of their own, which keep to one core from the start."""
    for module in ("benchmarks.races", "benchmarks.ranks"):
        if subprocess.run([sys.executable, "-m", module], cwd=ROOT).returncode:
            sys.exit(1)


_SECTIONS: dict[str, Callable[[], None]] = {"estimates": _estimates, "timings": _timings, "cpu": _cpu}


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(_SECTIONS))
def main(sections: tuple[str, ...]) -> None:
    """Rewrite these sections of docs/performance.md, or all of them. No GPU is needed."""
    for name in sections or _SECTIONS:
        _SECTIONS[name]()


if __name__ == "__main__":
    main()
