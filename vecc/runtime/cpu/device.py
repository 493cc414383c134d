"""The `cpu` device: finds scratch memory, and runs each kernel in turn."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from time import perf_counter
from typing import Any
from weakref import finalize

import numpy as np

from vecc.ir.code import Code
from vecc.ir.stmt import SCRATCH_ALIGN_BYTES
from vecc.runtime.arguments.kind import Found
from vecc.runtime.arguments.layout import scratch_block
from vecc.runtime.cpu import kernels
from vecc.runtime.device import CALLS_BEFORE_REPLAY, BoundCall, Replay, Replayer, Runner
from vecc.runtime.planning import CheckedPipeline, KernelCall
from vecc.runtime.record import Record, read_trace, trace_scratch

Array = np.ndarray[Any, Any]
_Calls = Sequence[tuple[kernels.CpuKernel, KernelCall]]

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

    def _calls(self, bound: BoundCall) -> _Calls:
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

        computes = [call.compute for _, call in calls if call.compute]
        replay: Replay | None = None
        short_calls = 0

        def run(words: list[int], _arrays: Mapping[int, Found], _stream: int, _record: Record | None) -> None:
            nonlocal replay, short_calls
            if (native := replay) is not None:
                if not (native(*words, *[b for f in computes for b in f(words)]) if computes else native(*words)):
                    replay, short_calls = None, 0
                    for kernel, _ in calls:
                        kernel.forget_times()
                return
            started = perf_counter()
            for kernel, call in calls:
                kernel(call.grid, call.block, call.arguments(words))
            short_calls = short_calls + 1 if perf_counter() - started < kernels.SHORT_SECONDS else 0
            if short_calls == CALLS_BEFORE_REPLAY:
                replay = _replay_of_words(calls, len(words))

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
    def __init__(self, calls: _Calls, scratch_bytes: Sequence[int]) -> None:
        self._calls = calls
        *self._offsets, self._total_bytes = _scratch_offsets(scratch_bytes)

    def was_short(self, words: Sequence[int]) -> bool:
        words = [*words, *self._offsets]
        return all(kernel.was_short(call.grid, call.arguments(words)) for kernel, call in self._calls)

    def key_maker(self) -> Callable[[Mapping[str, Any], str], bytes | None] | None:
        return native.key_of if (native := kernels.native()) else None

    def replay(
        self, words: Sequence[int], places: Sequence[int], count: int, apart: Sequence[tuple[int, int, range]]
    ) -> Replay | None:
        # The block of scratch is one more value.
        sources = dict(enumerate(places)) | {len(words) + n: count for n in range(len(self._offsets))}
        offsets = [*(0 for _ in places), *words[len(places) :], *self._offsets]
        launches = []
        for _, call in self._calls:
            arguments = call.arguments([*words, *self._offsets])
            for position, word in call.copied:
                arguments[position] = offsets[word]
            launches.append((arguments, [(at, sources[word]) for at, word in call.copied if word in sources]))
        run = _linked(self._calls, launches, apart)
        return partial(_with_scratch, run, self._total_bytes) if run and self._offsets else run


def _replay_of_words(calls: _Calls, count: int) -> Replay | None:
    """A function of a call's `count` words, and then of all that its launches compute from them."""
    launches = []
    for _, call in calls:
        added = [*call.copied, *((position, count + n) for n, position in enumerate(call.computed))]
        count += len(call.computed)
        launches.append(([0 if n in dict(added) else bits for n, bits in enumerate(call.fixed)], added))
    return _linked(calls, launches, ())


def _linked(
    calls: _Calls,
    launches: Sequence[tuple[Sequence[int], Sequence[tuple[int, int]]]],
    apart: Sequence[tuple[int, int, range]],
) -> Replay | None:
    """`launches` has each one's arguments, and which value is added to which of them."""
    if not (native := kernels.native()):
        return None
    from vecc.runtime.cpu.native import MOST_WORDS, TableLaunch, pack_table

    table = []
    for (kernel, call), (arguments, added) in zip(calls, launches, strict=True):
        head = kernel.head(call.grid)
        table.append(TableLaunch((*head, *arguments), [(len(head) + at, value) for at, value in added]))
    if any(len(each.words) > MOST_WORDS for each in table):
        return None
    run = partial(native.replay, pack_table(apart, table, kernels.SHORT_SECONDS * max(1, len(table))))
    vars(run)["keeps"] = calls  # The table holds the addresses of their code.
    return run


def _with_scratch(run: Replay, size_bytes: int, *values: object) -> bool | None:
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
