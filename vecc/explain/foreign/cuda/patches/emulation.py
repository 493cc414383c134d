"""Runs one block of a kernel with and without its patch, on made-up arguments, and compares what they write."""

from __future__ import annotations

import struct
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from vecc import ptx
from vecc.explain.foreign.cuda.patches.trial import Outcome
from vecc.explain.report.model import KernelParameter, KernelReport
from vecc.ir.errors import Error
from vecc.runtime.emulator import AddressSpace, launch
from vecc.runtime.emulator.arrays import Array
from vecc.runtime.emulator.decoder import decode
from vecc.runtime.emulator.scheduler import TooLong

Verdict = Literal["same", "differs", "unknown"]

_BUFFER_BYTES, _HEADROOM_BYTES, _SHARED_BYTES = 1 << 20, 1 << 16, 32 << 10
_MAX_STEPS = 4000
"""Instructions in one run. Each costs some tens of microseconds, whatever the number of threads."""
_STEPS_OF_A_FILE = 60_000


class _Call(NamedTuple):
    integer: int
    """The value of every integer parameter."""
    threads: int
    shifted: str | None = None
    """A buffer that starts one access past a multiple of 256 bytes, where all others start on one."""


_TO_PASS = (_Call(16, 32), _Call(16, 1), _Call(64, 1), _Call(4, 1))
"""With made-up strides, threads may well race. One alone cannot."""


class Comparer:
    """Its budget is for one file, and is a count, so that a report is the same on every machine."""

    def __init__(self, original: ptx.Module) -> None:
        self._original, self._steps_left = original, _STEPS_OF_A_FILE

    def compare(self, kernel: KernelReport, patched: ptx.Module, outcome: Outcome) -> Verdict:
        """They are the `same` only after one call that took the wide side, and one that did not."""
        try:
            for module in (self._original, patched):
                decode(module, module.functions[kernel.name])
        except Error:
            return "unknown"
        for call in _TO_PASS:
            verdict, lines = self._compare(kernel, patched, call)
            if verdict == "differs":
                return verdict
            if verdict == "same" and (ran := lines & outcome.wide_lines):
                return self._compare_failing(kernel, patched, call, ran, outcome)
        return "unknown"

    def _compare_failing(
        self, kernel: KernelReport, patched: ptx.Module, passed: _Call, wide_lines: set[int], outcome: Outcome
    ) -> Verdict:
        buffers = list(dict.fromkeys(access.buffer for access in outcome.widened))[:2]
        for call in (*(passed._replace(shifted=each) for each in buffers), passed._replace(integer=passed.integer - 1)):
            verdict, lines = self._compare(kernel, patched, call)
            if verdict == "differs" or (verdict == "same" and not wide_lines <= lines):
                return verdict
        return "unknown"

    def _compare(self, kernel: KernelReport, patched: ptx.Module, call: _Call) -> tuple[Verdict, set[int]]:
        """With the lines of the patched PTX that touched memory."""
        lines: set[int] = set()
        try:
            expected = self._run(self._original, kernel, call, set())
        except Error:  # The arguments do not suit the kernel.
            return "unknown", lines
        try:
            actual = self._run(patched, kernel, call, lines)
        except Error as error:
            return "unknown" if isinstance(error, TooLong) else "differs", lines
        return "same" if all(map(np.array_equal, expected, actual)) else "differs", lines

    def _run(self, module: ptx.Module, kernel: KernelReport, call: _Call, lines: set[int]) -> list[Array]:
        function, memory = module.functions[kernel.name], AddressSpace()
        arguments = [bytearray(_default(each)) for each in function.parameters]
        for number, each in enumerate(kernel.parameters):
            if each.is_pointer:
                value = _buffer(each, number, kernel, memory, call)
            elif function.parameters[each.position].type[0] == "f":
                continue
            else:
                value = call.integer if each.size_bytes > 1 else 1
            field = slice(each.offset_bytes, each.offset_bytes + each.size_bytes)
            arguments[each.position][field] = value.to_bytes(each.size_bytes, "little")
        block = function.required_threads or (min(call.threads, (function.max_threads or (call.threads,))[0]),)
        steps = min(_MAX_STEPS, self._steps_left)
        self._steps_left -= steps // 8  # What a run that faults is taken to have cost.
        try:
            counts = launch(
                module,
                kernel.name,
                (1,),
                block,
                list(map(bytes, arguments)),
                memory,
                shared_bytes=_SHARED_BYTES,
                observer=lambda instruction, _: lines.add(instruction.line),
                max_warp_instructions=steps,
            )
        except TooLong:
            self._steps_left -= steps - steps // 8
            raise
        self._steps_left -= max(0, counts.warp_instructions - steps // 8)
        return [each.data[each.start : each.end] for each in memory.regions if each.writable]


def _default(parameter: ptx.Variable) -> bytes:
    code = {"f32": "<f", "f64": "<d"}.get(parameter.type) if parameter.count == 1 else None
    return struct.pack(code, 0.75) if code else bytes(parameter.bytes)


def _buffer(pointer: KernelParameter, number: int, kernel: KernelReport, memory: AddressSpace, call: _Call) -> int:
    """Its address. It holds small integers if an address is made of what is loaded from it, and otherwise noise."""
    accesses = [each.access for each in kernel.accesses if each.access.buffer == pointer.title]
    element_bytes = min((each.element_bytes for each in accesses), default=4)
    is_index = any(f"{pointer.title}[" in each.access.address for each in kernel.accesses)
    room = np.empty(_BUFFER_BYTES + 256, np.uint8)
    data = room[-room.ctypes.data % 256 :][:_BUFFER_BYTES]
    data[:] = _contents(min(element_bytes, 8), is_index)[256 * (number % 64) :][:_BUFFER_BYTES]
    start = memory.map(pointer.title, data, writable=any(each.kind != "load" for each in accesses) or not accesses)
    widths = (width for each in kernel.accesses if each.access.buffer == call.shifted for width in each.widths)
    return start + _HEADROOM_BYTES + (max(widths) if pointer.title == call.shifted else 0)


@cache
def _contents(element_bytes: int, is_index: bool) -> Array:
    counts = np.arange((_BUFFER_BYTES + 256 * 64) // element_bytes, dtype=np.uint32)
    noise = counts * np.uint32(2654435761) >> 20
    if is_index or element_bytes == 1:
        return (noise % (8 if is_index else 256)).astype(f"u{element_bytes}").view(np.uint8)
    return (noise / np.float32(2048) - 1).astype(f"f{element_bytes}").view(np.uint8)
