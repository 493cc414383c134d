"""The launches of kernels.cu."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from benchmarks.launches import Launch
from benchmarks.peers.common import HISTOGRAM_ROWS, packed, portable
from benchmarks.recipes import Call, Recipe
from benchmarks.workloads import ARCH, KERNELS, Case, Workload
from vecc.explain.foreign.cuda.nvcc import compile_cuda
from vecc.runtime.planning import Extents

_THREADS = 256


@cache
def _module() -> str:
    source = Path(__file__).with_name("kernels.cu")
    return portable(compile_cuda(source.read_text(), str(source), ARCH))


def recipes(workload: Workload, cases: Sequence[Case]) -> Iterator[Recipe]:
    for case in cases if workload in KERNELS else ():
        height, width = case.shape(workload.per)
        grid = (-(-height // _THREADS), 1, 1) if workload.name == "row_sum" else (-(-width // _THREADS), height, 1)
        plain = _call(case, workload.name, grid)
        if workload.name != "histogram":
            yield Recipe("nvcc", case, [plain])
            continue
        clear = Call.of(Launch(_module(), "clear_histogram", (1, 1, 1), (256, 1, 1)), ["out"])
        yield Recipe("nvcc", case, [clear, plain])
        private = _call(case, "private_histogram", (-(-height // HISTOGRAM_ROWS), 1, 1))
        yield Recipe("nvcc privatised", case, [clear, private])


def _call(case: Case, entry: str, grid: Extents) -> Call:
    return Call.of(Launch(_module(), entry, grid, (_THREADS, 1, 1)), packed(case))
