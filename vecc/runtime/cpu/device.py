"""The `cpu` device: finds scratch memory, and runs each kernel in turn."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any
from weakref import finalize

import numpy as np

from vecc.ir.code import Code
from vecc.ir.stmt import SCRATCH_ALIGN_BYTES
from vecc.runtime.arguments.kind import Found
from vecc.runtime.arguments.layout import scratch_block
from vecc.runtime.cpu import kernels
from vecc.runtime.device import BoundCall, Replayer, Runner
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

    def _calls(self, bound: BoundCall) -> list[tuple[kernels.CpuKernel, KernelCall]]:
        return [(self._kernel(code, call), call) for code, call in zip(bound.codes, bound.launches.calls, strict=True)]

    def replayer(self, bound: BoundCall) -> Replayer | None:
        if bound.plan.traces or any(call.computes_from_addresses for call in bound.launches.calls):
            return None
        return _Replayer(self._calls(bound), bound.launches.scratch_bytes)

    def prepare(self, bound: BoundCall) -> Runner:
        calls = self._calls(bound)
        sizes, traces = bound.launches.scratch_bytes, trace_scratch(bound.plan)
        if sizes and not self._uses_scratch:
            self._uses_scratch = True
            finalize(self, _spare_scratch.clear)  # The block may have been this pipeline's.
        *offsets, total = _scratch_offsets(sizes)

        def run(words: list[int], _arrays: Mapping[int, Found], _stream: int, _record: Record | None) -> None:
            for kernel, call in calls:
                kernel(call.grid, call.block, call.arguments(words))

        def run_with_scratch(words: list[int], arrays: Mapping[int, Found], stream: int, record: Record | None) -> None:
            block = _take_scratch(total)
            logs = [(trace, block[offsets[position] :][: sizes[position]]) for trace, position in traces]
            for _, log in logs:
                log[:8] = 0
            start = block.ctypes.data
            run(words + [start + offset for offset in offsets], arrays, stream, record)
            if record is not None:
                record.traces += [read_trace(trace, log) for trace, log in logs]
            _keep_scratch(block)

        return run_with_scratch if sizes else run


class _Replayer:
    def __init__(self, calls: Sequence[tuple[kernels.CpuKernel, KernelCall]], scratch_bytes: Sequence[int]) -> None:
        self._calls = calls
        *self._offsets, self._total_bytes = _scratch_offsets(scratch_bytes)

    def was_short(self, words: Sequence[int]) -> bool:
        words = [*words, *self._offsets]
        return all(kernel.was_short(call.grid, call.arguments(words)) for kernel, call in self._calls)

    def key_maker(self) -> Callable[[Mapping[str, Any], str], bytes | None] | None:
        return native.key_of if (native := kernels.native()) else None

    def replay(
        self, words: Sequence[int], places: Sequence[int], count: int, apart: Sequence[tuple[int, int, range]]
    ) -> Callable[..., bool | None] | None:
        if not (native := kernels.native()):
            return None
        from vecc.runtime.cpu.native import MOST_WORDS, TableLaunch, pack_table

        # The block of scratch is one more value.
        sources = dict(enumerate(places)) | {len(words) + n: count for n in range(len(self._offsets))}
        offsets = [*(0 for _ in places), *words[len(places) :], *self._offsets]
        launches = []
        for kernel, call in self._calls:
            head, arguments = kernel.head(call.grid), call.arguments([*words, *self._offsets])
            for position, word in call.copied:
                arguments[position] = offsets[word]
            addresses = [(len(head) + position, sources[word]) for position, word in call.copied if word in sources]
            launches.append(TableLaunch((*head, *arguments), addresses))
        if count > MOST_WORDS or any(len(each.words) > MOST_WORDS for each in launches):
            return None
        run = partial(native.replay, pack_table(apart, launches, kernels.SHORT_SECONDS * max(1, len(launches))))
        vars(run)["keeps"] = self._calls  # The table holds the addresses of their code.
        return partial(_with_scratch, run, self._total_bytes) if self._offsets else run


def _with_scratch(run: Callable[..., bool | None], size_bytes: int, *values: object) -> bool | None:
    block = _take_scratch(size_bytes)
    was_quick = run(*values, block)
    _keep_scratch(block)
    return was_quick


def _scratch_offsets(sizes: Sequence[int]) -> list[int]:
    """Where each buffer starts in one block, and last that block's size."""
    return list(accumulate((size + -size % SCRATCH_ALIGN_BYTES for size in sizes), initial=0))


def _take_scratch(size_bytes: int) -> Array:
    try:
        block = _spare_scratch.pop()
    except IndexError:
        return scratch_block(size_bytes)
    return block if block.size >= size_bytes else scratch_block(size_bytes)


def _keep_scratch(block: Array) -> None:
    if block.size <= _MOST_SPARE_BYTES:
        _spare_scratch.append(block)
