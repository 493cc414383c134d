"""The suites of races, their targets, and their tables."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from statistics import geometric_mean
from types import ModuleType
from typing import NamedTuple

from benchmarks.markdown import against, figure, table
from benchmarks.races.race import Race, Result

SIZES = {"240x320": (240, 320), "1080p": (1080, 1920), "4K": (2160, 3840)}


class Suite(NamedTuple):
    name: str
    module_name: str
    sizes: tuple[str, ...]
    """Keys of `SIZES`. Where each case has sizes of its own, one empty name, or the names of PyTorch's types."""
    most_mean: float
    most_ratio: float

    @property
    def module(self) -> ModuleType:
        """Imported late, since each suite needs other libraries."""
        return import_module(f"benchmarks.races.{self.module_name}")

    def race(self, name: str, size: str) -> Race:
        return self.module.race(name, *SIZES.get(size, [size] if size else []))

    def table(self, by_size: Mapping[str, Sequence[Result]]) -> str:
        header = ["case"]
        for size in by_size:
            header += [f"{size} vecc, ms".strip(), "best peer, ms", "ratio"]
        rows = [
            [results[0].name, *(cell for result in results for cell in _cells(result))]
            for results in zip(*by_size.values(), strict=True)
        ]
        for label, summary, most in (
            ("geometric mean", geometric_mean, self.most_mean),
            ("worst", max, self.most_ratio),
        ):
            ratios = (summary(result.ratio for result in results) for results in by_size.values())
            rows.append([f"{label} (target)", *(cell for ratio in ratios for cell in ("", "", against(ratio, most)))])
        return table(header, rows)


def _cells(result: Result) -> tuple[str, str, str]:
    return figure(result.vecc_ms), f"{figure(result.peer_ms)} {result.peer}", f"{result.ratio:.2f}"


SUITES = {
    suite.name: suite
    for suite in (
        Suite("halide", "halide_suite", tuple(SIZES), 0.8, 1.5),
        Suite("imaging", "imaging", tuple(SIZES), 0.7, 1.5),
        Suite("routines", "routines", ("1080p",), 0.5, 1.5),
        Suite("ml", "ml", ("",), 0.8, 1.25),
        Suite("transformer", "transformer", ("bfloat16", "float32"), 0.8, 1.25),
    )
}


@contextmanager
def one_core() -> Iterator[None]:
    """Enter it before the first call of a pipeline, which is when vecc counts its cores."""
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {allowed[os.getpid() % len(allowed)]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
