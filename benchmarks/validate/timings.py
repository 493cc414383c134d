"""The public timings of testdata/timings/, and the model's estimate of each."""

from __future__ import annotations

from functools import cache
from itertools import zip_longest

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from benchmarks.workloads import ROOT
from vecc.cost.calls import KernelLaunch, Pointer, VirtualBuffer
from vecc.cost.estimates import Estimate
from vecc.cost.machines import find_machine
from vecc.cost.measure import estimate_call
from vecc.explain.foreign.cuda.nvcc import compile_cuda
from vecc.ir.types import ELEMENT_TYPES

FOLDER = ROOT / "testdata" / "timings"


class Launch(Struct, frozen=True, forbid_unknown_fields=True):
    kernel: str
    threads: tuple[int, ...]
    """Along each axis of the whole grid, which is rounded up to whole blocks."""
    block: tuple[int, ...]
    arguments: tuple[str | int | float, ...]
    """A string is the name of a buffer."""
    shared_bytes: int = 0


class Timing(Struct, frozen=True, forbid_unknown_fields=True):
    """One figure, in the unit that its source gives."""

    gpu: str
    block_threads: int | None = None
    """In place of the launch's block."""
    microseconds: float | None = None
    gigabytes_per_second: float | None = None


class Series(Struct, frozen=True, forbid_unknown_fields=True):
    """One call, timed on one or more GPUs."""

    name: str
    kind: str
    source: str
    held_out: bool
    file: str
    """Our own kernels, which have the structure of the source's."""
    buffers: dict[str, tuple[str, int]]
    """Each one's type and length."""
    launches: tuple[Launch, ...]
    timings: tuple[Timing, ...]
    moved_bytes: int = 0
    """What the source divides by the time, to get its rate."""
    machine: dict[str, int | float] = {}
    """Figures of the GPU that the source changed."""
    warm_l2: bool = False
    cause: str = ""
    """Why the model misses some of these timings by more than the usual bound."""

    def name_of(self, timing: Timing) -> str:
        blocks = f", blocks of {timing.block_threads}" if timing.block_threads else ""
        return f"{self.name}{blocks}, {timing.gpu}"

    def measured_seconds(self, timing: Timing) -> float:
        if timing.microseconds:
            return timing.microseconds / 1e6
        return self.moved_bytes / timing.gigabytes_per_second / 1e9

    def estimate(self, timing: Timing) -> Estimate:
        buffers = [
            VirtualBuffer(name, length * ELEMENT_TYPES[type].bytes, type)
            for name, (type, length) in self.buffers.items()
        ]
        launches = [_kernel_launch(self.file, launch, timing) for launch in self.launches]
        machine = replace(find_machine(timing.gpu), **self.machine)
        return estimate_call(launches, buffers, machine, warm_l2=self.warm_l2)


@cache
def all_series() -> list[Series]:
    return msgspec.toml.decode((FOLDER / "timings.toml").read_bytes(), type=dict[str, list[Series]])["series"]


def _kernel_launch(file: str, launch: Launch, timing: Timing) -> KernelLaunch:
    block = (timing.block_threads,) if timing.block_threads else launch.block
    grid = tuple(-(-threads // extent) for threads, extent in zip_longest(launch.threads, block, fillvalue=1))
    arguments = tuple(Pointer(each) if isinstance(each, str) else each for each in launch.arguments)
    return KernelLaunch(_ptx(file), launch.kernel, grid, block, arguments, launch.shared_bytes, file)


@cache
def _ptx(file: str) -> str:
    """For the oldest GPU that times it, so that nvcc runs once. The model assembles it for each GPU."""
    gpus = {timing.gpu for series in all_series() if series.file == file for timing in series.timings}
    arch = min((find_machine(gpu).arch for gpu in gpus), key=lambda arch: int(arch.removeprefix("sm_")))
    return compile_cuda((FOLDER / file).read_text("utf-8"), str(FOLDER / file), arch)
