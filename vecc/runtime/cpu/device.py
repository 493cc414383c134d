"""The `cpu` device: finds scratch memory, and runs each kernel in turn."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from itertools import accumulate
from typing import Any
from weakref import finalize

import numpy as np

from vecc.ir.code import Code
from vecc.ir.stmt import SCRATCH_ALIGN_BYTES
from vecc.runtime.arguments.kind import Found
from vecc.runtime.arguments.layout import scratch_block
from vecc.runtime.cpu import kernels
from vecc.runtime.device import BoundCall, Runner
from vecc.runtime.planning import CheckedPipeline, KernelCall
from vecc.runtime.record import Record, read_trace, trace_scratch

Array = np.ndarray[Any, Any]

_spare_scratch: deque[Array] = deque(maxlen=1)
"""Fresh pages cost more than the kernel that fills them, so the last block is kept if it is not huge."""
_MOST_SPARE_BYTES = 256 << 20


class CpuDevice:
    name = "cpu"
    runs_kernels = True

    def __init__(self, checked: CheckedPipeline) -> None:
        self.checked = checked
        self._kernels: dict[Code, kernels.CpuKernel] = {}
        self._uses_scratch = False

    def _kernel(self, code: Code, call: KernelCall) -> kernels.CpuKernel:
        if code not in self._kernels:
            self._kernels[code] = kernels.load(code, call.launch)
        return self._kernels[code]

    def prepare(self, bound: BoundCall) -> Runner:
        calls = [(self._kernel(code, call), call) for code, call in zip(bound.codes, bound.launches.calls, strict=True)]
        sizes, traces = bound.launches.scratch_bytes, trace_scratch(bound.plan)
        if sizes and not self._uses_scratch:
            self._uses_scratch = True
            finalize(self, _spare_scratch.clear)  # The block may have been this pipeline's.
        *offsets, total = accumulate((size + -size % SCRATCH_ALIGN_BYTES for size in sizes), initial=0)

        def run(words: list[int], _arrays: Mapping[int, Found], _stream: int, _record: Record | None) -> None:
            for kernel, call in calls:
                kernel(call.grid, call.block, call.arguments(words))

        def run_with_scratch(words: list[int], arrays: Mapping[int, Found], stream: int, record: Record | None) -> None:
            try:
                block = _spare_scratch.pop()
            except IndexError:
                block = scratch_block(total)
            if block.size < total:
                block = scratch_block(total)
            logs = [(trace, block[offsets[position] :][: sizes[position]]) for trace, position in traces]
            for _, log in logs:
                log[:8] = 0
            start = block.ctypes.data
            run(words + [start + offset for offset in offsets], arrays, stream, record)
            if record is not None:
                record.traces += [read_trace(trace, log) for trace, log in logs]
            if block.size <= _MOST_SPARE_BYTES:
                _spare_scratch.append(block)

        return run_with_scratch if sizes else run
