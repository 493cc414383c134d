"""The `cuda` device. It only puts work on a stream, unless an array is on the host or a trace is to be read."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from msgspec import Struct

from vecc.ir.code import Code
from vecc.ir.errors import Error
from vecc.ir.stmt import SCRATCH_ALIGN_BYTES
from vecc.nvidia.driver import (
    LEGACY_STREAM,
    BesideCaptures,
    OnGpu,
    api,
    call,
    failure,
    gpu_of_stream,
    is_primary_context_current,
    load_kernel,
)
from vecc.runtime.arguments.kind import Found
from vecc.runtime.cuda.memory import NOT_IN_A_GRAPH, Mirror, download, memory_of
from vecc.runtime.cuda.streams import between, hold_until_done, is_capturing
from vecc.runtime.device import BoundCall, Runner
from vecc.runtime.planning import CheckedPipeline, KernelCall
from vecc.runtime.record import Record, read_trace, trace_scratch

_MOST_KNOWN_STREAMS = 256


class CudaDevice(Struct, frozen=True):
    checked: CheckedPipeline
    gpu: int
    name = "cuda"
    runs_kernels = True

    def prepare(self, bound: BoundCall) -> Runner:
        with OnGpu(self.gpu):
            return _CudaRunner(bound, self.gpu)


class _LoadedCall:
    def __init__(self, code: Code, kernel_call: KernelCall) -> None:
        launch, count = kernel_call.launch, len(kernel_call.fixed)
        self._arguments, self._launch_kernel = kernel_call.arguments, api().cuLaunchKernel
        kernel = load_kernel(code.assembly, launch.kernel)
        self._shape = (kernel, *kernel_call.grid, *kernel_call.block, 0)
        # The driver reads as many bytes of each word as its parameter has, and hosts with CUDA are little-endian.
        self._words: Any = (ctypes.c_uint64 * count)()
        self._pointers = (ctypes.c_void_p * count)(*(ctypes.addressof(self._words) + 8 * n for n in range(count)))
        self._lock = threading.Lock()

    def __call__(self, words: Sequence[int], stream: int) -> None:
        with self._lock:
            self._words[:] = self._arguments(words)
            [status] = self._launch_kernel(*self._shape, stream, ctypes.addressof(self._pointers), 0)
        if status:
            raise failure("cuLaunchKernel", status)


class _CudaRunner:
    def __init__(self, bound: BoundCall, gpu: int) -> None:
        self._job, self._gpu = bound, gpu
        self._launches = list(map(_LoadedCall, bound.codes, bound.launches.calls))
        self._known_streams = {LEGACY_STREAM}
        self._on_host = [position for position, is_on_host in enumerate(bound.on_host) if is_on_host]
        # One allocation holds the scratch buffers, and then the copies of the host's arrays.
        sizes = [*bound.launches.scratch_bytes, *(Mirror.size_bytes(bound.binding.layouts[n]) for n in self._on_host)]
        *self._offsets, total = accumulate((size + -size % SCRATCH_ALIGN_BYTES for size in sizes), initial=0)
        self._size_bytes = total + SCRATCH_ALIGN_BYTES
        self._memory = memory_of(gpu) if sizes or bound.owns_outputs else None

    def __call__(self, words: list[int], arrays: Mapping[int, Found], stream: int, record: Record | None) -> None:
        others = {own for _, _, own, _ in arrays.values() if own and own != stream}
        if not others and stream in self._known_streams and is_primary_context_current(self._gpu):
            return self._run(words, arrays, stream, record)
        with OnGpu(self._gpu):
            if stream not in self._known_streams:
                self._check_stream(stream)
            if not others:
                return self._run(words, arrays, stream, record)
            with between(others, stream) as chosen:
                if self._job.owns_outputs and is_capturing(chosen):
                    raise Error(NOT_IN_A_GRAPH, help="pass it")
                return self._run(words, arrays, chosen, record)

    def _check_stream(self, stream: int) -> None:
        """A kernel runs on the GPU of its stream, whichever one the thread has chosen."""
        if (gpu := gpu_of_stream(stream)) != self._gpu:
            raise Error(f"the stream belongs to GPU {gpu}, but the call runs on GPU {self._gpu}")
        if len(self._known_streams) >= _MOST_KNOWN_STREAMS:
            self._known_streams.clear()
        self._known_streams.add(stream)

    def _run(self, words: list[int], arrays: Mapping[int, Found], stream: int, record: Record | None) -> None:
        bound, memory = self._job, self._memory
        try:
            if memory and self._offsets:
                if (self._on_host or bound.plan.traces) and is_capturing(stream):
                    raise Error("a CUDA graph cannot capture a call that has host arrays or a trace")
                with BesideCaptures():
                    block = memory.allocate(self._size_bytes, stream)
                    try:
                        self._launch_with_memory(words, block + -block % SCRATCH_ALIGN_BYTES, stream, record)
                    finally:
                        memory.free(block, stream)
            else:
                for launch in self._launches:
                    launch(words, stream)
        finally:  # Some kernels may have been launched before a failure.
            if owners := [
                owner for n, (_, _, _, owner) in arrays.items() if owner is not None and not bound.on_host[n]
            ]:
                hold_until_done(owners, self._gpu, stream)
        if memory and bound.owns_outputs:
            memory.free_dropped_if_many(stream)

    def _launch_with_memory(self, words: list[int], start: int, stream: int, record: Record | None) -> None:
        bound, plan = self._job, self._job.plan
        places = [start + offset for offset in self._offsets]
        scratch, results = places[: len(plan.scratch)], []
        for position, place in zip(self._on_host, places[len(scratch) :], strict=True):
            mirror = Mirror(words[position], bound.binding.layouts[position], place, stream)
            words[position] = mirror.address
            if plan.buffers[position].direction != "Out":
                mirror.upload()
            if plan.buffers[position].direction != "In":
                results.append(mirror)
        traces = trace_scratch(plan) if plan.traces else []
        for _, position in traces:
            call("cuMemsetD8Async", scratch[position], 0, 8, stream)
        for launch in self._launches:
            launch(words + scratch, stream)
        for mirror in results:
            mirror.download()
        if self._on_host and not results:
            call("cuStreamSynchronize", stream)  # An upload from pinned memory may not have read it yet.
        if record is not None:
            for trace, position in traces:
                log = np.empty(bound.launches.scratch_bytes[position], np.uint8)
                download(log.ctypes.data, scratch[position], log.size, stream)
                record.traces.append(read_trace(trace, log))
