"""The `emulator` device: maps a call's arrays into an address space, and launches its PTX there."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod

from vecc.ir.code import Code
from vecc.ptx import Module, parse
from vecc.runtime.arguments.kind import Found
from vecc.runtime.arguments.layout import scratch_block
from vecc.runtime.device import BoundCall, Runner
from vecc.runtime.emulator import AddressSpace, Counts, launch
from vecc.runtime.planning import CheckedPipeline, KernelCall
from vecc.runtime.record import Profile, Record, read_trace, trace_scratch


class EmulatorDevice:
    name = "emulator"
    runs_kernels = True

    def __init__(self, checked: CheckedPipeline) -> None:
        self.checked = checked
        self._modules: dict[Code, Module] = {}

    def _module(self, code: Code, call: KernelCall) -> Module:
        if code not in self._modules:
            self._modules[code] = parse(code.assembly, f"{call.launch.kernel}.ptx")
        return self._modules[code]

    def prepare(self, bound: BoundCall) -> Runner:
        plan, calls = bound.plan, bound.launches.calls
        modules = list(map(self._module, bound.codes, calls))
        threads = [prod(call.grid) * prod(call.block) for call in calls]

        def run(words: list[int], arrays: Mapping[int, Found], _stream: int, record: Record | None) -> None:
            record = record or Record()
            memory, counts = AddressSpace(), Counts()
            views = zip(plan.buffers, bound.binding.layouts, bound.views(words, arrays), strict=True)
            for position, (buffer, layout, view) in enumerate(views):
                is_output = buffer.direction != "In"
                words[position] = memory.map(buffer.name, view, writable=is_output, owns_padding=layout.owns_padding)
            logs = {
                position: scratch_block(bound.launches.scratch_bytes[position]) for _, position in trace_scratch(plan)
            }
            for position, (scratch, size) in enumerate(zip(plan.scratch, bound.launches.scratch_bytes, strict=True)):
                if position in logs:
                    logs[position][:8] = 0
                    words.append(memory.map(scratch.name, logs[position], writable=True))
                else:
                    words.append(memory.allocate(scratch.name, size))
            for position, (call, module) in enumerate(zip(calls, modules, strict=True)):
                counts += launch(
                    module,
                    call.launch.kernel,
                    call.grid,
                    call.block,
                    _parameter_bytes(call, words),
                    memory,
                    progress=_share_of(record.progress, threads, position),
                )
            record.traces += [read_trace(trace, logs[position]) for trace, position in trace_scratch(plan)]
            totals = (counts.global_loads, counts.global_stores, counts.warp_instructions, counts.sectors)
            record.profile = Profile(record.variants, *totals)

        return run


def _parameter_bytes(call: KernelCall, words: Sequence[int]) -> list[bytes]:
    sizes = (argument.variable.type.bytes for argument in call.launch.arguments)
    return [word.to_bytes(size, "little") for word, size in zip(call.arguments(words), sizes, strict=True)]


def _share_of(report: Callable[[float], None] | None, work: list[int], part: int) -> Callable[[int, int], None] | None:
    if report is None:
        return None
    return lambda done, in_all: report((sum(work[:part]) + work[part] * done / max(in_all, 1)) / sum(work))
