"""`python -m benchmarks.gpu.measure TASK OUTCOME`: carries out a task, given as JSON, and writes its outcome's file."""

from __future__ import annotations

import ctypes
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import json

import vecc
from benchmarks import recipes
from benchmarks.gpu.tasks import TORCH, VECC, Outcome, Task
from benchmarks.gpu.turns import Turns
from benchmarks.launches import Contender, vecc_contender
from benchmarks.workloads import WrongResult
from vecc.api.devices import name_in_model
from vecc.explain.estimates.gpus import current_machine
from vecc.nvidia.driver import OnGpu, call, current_gpu, load_kernel
from vecc.runtime.cuda.memory import DeviceBlock, download
from vecc.runtime.record import Record
from vecc.runtime.timing import GpuTimer
from vecc.targets import target_of_gpu

Work = Callable[[], object]
_COPY = "src: In[u8, N]\nout: Out[u8, N]\nout[x] = src[x]"


class _Bench:
    """A case's arrays on the GPU."""

    def __init__(self, task: Task) -> None:
        self.case, self.timer = task.row.case(task.is_trial), GpuTimer()
        self.turns = Turns(Path(task.lock), partial(call, "cuStreamSynchronize", self.timer.stream))
        self.on_host = self.case.arrays()
        # PyTorch is given whole allocations to slice for itself.
        is_whole = task.compiler == TORCH
        with self.turns.take():
            self.placed = {
                name: self.timer.place(self.case.storage(name, array) if is_whole else array, False)
                for name, array in self.on_host.items()
            }
        self.addresses = {
            name: array.address + is_whole * self.case.offset_bytes(name) for name, array in self.placed.items()
        }

    def seconds(self, work: Work) -> float:
        with self.turns.take():
            work()  # What happens only once must not be captured.
            return self.timer.seconds(work)

    def check(self, contender: str, work: Work) -> None:
        case, stream = self.case, self.timer.stream
        results = {name: case.empty(name) for name in case.workload.outputs}
        with self.turns.take():
            for name in results:
                noise = self.on_host[name].ctypes.data
                call("cuMemcpyHtoDAsync", self.addresses[name], noise, case.span_bytes(name), stream)
            work()
            for name, result in results.items():
                download(result.ctypes.data, self.addresses[name], case.span_bytes(name), stream)
        for name, result in results.items():
            case.check(contender, result, name)


def _measure_vecc(bench: _Bench, task: Task, outcome: Outcome, save: Work) -> None:
    case, record = bench.case, Record()
    contender = vecc_contender(case, target_of_gpu(current_gpu()), name_in_model(current_gpu()))
    for launch in contender.launches(defaultdict(int, bench.addresses)):  # So that nothing compiles during our turn.
        load_kernel(launch.ptx, launch.entry)
    run = partial(case.workload.pipeline.on("cuda", bench.timer.stream).run, case.scalars | bench.placed)
    with bench.turns.take():
        run(record)
        outcome.seconds = bench.seconds(run)
    outcome.variant, outcome.scalars = " ".join(record.variants), case.scalars
    outcome.moved_bytes = case.moved_bytes if task.is_trial else task.row.moved_bytes or case.moved_bytes
    outcome.copy_seconds = _copy_seconds(bench, outcome.moved_bytes // 2)
    save()  # The times are worth having even if the CPU never finishes its answer.
    bench.check(VECC, run)
    outcome.is_checked = True
    save()
    with suppress(vecc.Error):
        estimate = case.workload.pipeline.estimate_for(current_machine().name, case.scalars | bench.on_host)
        outcome.estimated_seconds = estimate.seconds


def _copy_seconds(bench: _Bench, size_bytes: int) -> float:
    """The better of a kernel's copy and the driver's, which a graph may hand to a slower copy engine."""
    copy, noise = vecc.loads(_COPY).on("cuda", bench.timer.stream), np.random.default_rng(0).bytes(size_bytes)
    with bench.turns.take():
        src, out = (bench.timer.place(np.frombuffer(noise, np.uint8), False) for _ in range(2))
        return min(bench.seconds(lambda: copy(src=src, out=out)), bench.timer.copy_seconds(size_bytes))


def _measure_peer(bench: _Bench, variants: Mapping[str, Work], outcome: Outcome) -> None:
    """Every variant is timed, and the quickest with a right result is kept."""
    for name, work in variants.items():
        try:
            outcome.tried[name] = bench.seconds(work)
        except vecc.Error as error:
            outcome.failures.append(f"{name}: {error.message}")
    for name in sorted(outcome.tried, key=outcome.tried.__getitem__):
        try:
            bench.check(name, variants[name])
        except WrongResult as error:
            outcome.failures.append(error.message)
        else:
            outcome.seconds, outcome.variant, outcome.is_checked = outcome.tried[name], name, True
            return


def _torch_run(bench: _Bench) -> Work:
    import torch

    from benchmarks.peers.torch_functions import bind, compile_with

    compiled = bind(bench.case, bench.placed, compile_with(bench.turns.take))
    ours = torch.cuda.ExternalStream(bench.timer.stream)

    def work() -> None:
        with torch.cuda.stream(ours):
            compiled()

    work()
    return work


class _PeerRun:
    """Its scratch is allocated once, outside the time, as Halide's pool of allocations would have it."""

    def __init__(self, contender: Contender, bench: _Bench) -> None:
        self._stream = stream = bench.timer.stream
        with bench.turns.take():
            self._scratch = {name: DeviceBlock(n, current_gpu(), stream) for name, n in contender.scratch_bytes.items()}
            for name, size in contender.scratch_bytes.items():
                call("cuMemsetD8Async", self._scratch[name].address, 0, size, stream)
        addresses = bench.addresses | {name: block.address for name, block in self._scratch.items()}
        self._launches = [(load_kernel(each.ptx, each.entry), each) for each in contender.launches(addresses)]

    def __call__(self) -> None:
        for kernel, launch in self._launches:
            pointers = (ctypes.c_char_p * len(launch.arguments))(*launch.arguments)
            shape = (*launch.grid, *launch.block, launch.shared_bytes)
            call("cuLaunchKernel", kernel, *shape, self._stream, ctypes.addressof(pointers), 0)


def _measure(task: Task, outcome: Outcome, save: Work) -> None:
    with OnGpu(current_gpu()):
        bench = _Bench(task)
        if task.compiler == VECC:
            _measure_vecc(bench, task, outcome, save)
        elif task.compiler == TORCH:
            _measure_peer(bench, {TORCH: _torch_run(bench)}, outcome)
        else:
            saved = recipes.load(bench.case, Path(task.peer_folder))
            ours = [each for each in saved if recipes.compiler_of(each.name) == task.compiler]
            _measure_peer(bench, {each.name: _PeerRun(each, bench) for each in ours}, outcome)


def main(task: str, path: str) -> None:
    outcome = Outcome()

    def save() -> None:
        (draft := Path(f"{path}.draft")).write_bytes(json.encode(outcome))
        draft.replace(path)  # The process may be ended at any moment.

    try:
        _measure(json.decode(task, type=Task), outcome, save)
    except Exception as fault:  # A peer may raise anything.
        outcome.failures.append(" ".join(f"{type(fault).__name__}: {fault}".split())[:400])
    save()


if __name__ == "__main__":
    main(*sys.argv[1:])
