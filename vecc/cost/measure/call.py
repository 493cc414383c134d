"""The estimate of a sequence of launches."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from msgspec.structs import replace

from vecc.cost.calls import BUFFER_SPACING_BYTES, KernelLaunch, Pointer, VirtualBuffer, buffer_addresses
from vecc.cost.estimates import Estimate, LaunchEstimate
from vecc.cost.machines import Machine
from vecc.cost.measure.contents import virtual_region
from vecc.cost.measure.emulate import trace_launch
from vecc.cost.measure.launch import Compiled, Measurement
from vecc.cost.measure.uses import Uses, find_first_uses, keep_in_l2
from vecc.cost.time import copy_seconds
from vecc.ir.errors import Error
from vecc.ptx import parse
from vecc.ptx.ptxas import assemble, default_arch
from vecc.ptx.sass import disassemble
from vecc.runtime.emulator.variables import Argument

_CALL_BUDGET, _MOST_LAUNCH_BUDGET, _LEAST_LAUNCH_BUDGET = 1e6, 5e5, 5e4
"""In the emulator's units of work, which are about a microsecond."""
_ASSEMBLERS = 4
_MOST_WAITING_BYTES = 64 << 20
"""Of the traces that are put by, so that the emulator need not wait for the SASS."""


def measure_call(
    launches: Sequence[KernelLaunch], buffers: Sequence[VirtualBuffer], machine: Machine, is_warm: bool
) -> Estimate:
    for buffer in buffers:
        if not 0 <= buffer.size_bytes < BUFFER_SPACING_BYTES // 2:
            raise Error(f"cannot estimate with {buffer.size_bytes} bytes in {buffer.name}")
    measured, archs = _measure_launches(launches, buffers, machine)
    uses, scratch = [each.uses for each in measured], {buffer.name for buffer in buffers if buffer.is_scratch}
    find_first_uses(uses)
    keep_in_l2(uses, scratch, machine, is_warm)
    estimates = tuple(
        _noting_a_stand_in(each.estimate(), archs[launch.ptx]) for each, launch in zip(measured, launches, strict=True)
    )
    least_bytes = sum(_least_bytes(buffer, uses) for buffer in buffers if not buffer.is_scratch)
    seconds = sum(each.seconds for each in estimates)
    return Estimate(machine.name, seconds, copy_seconds(least_bytes, machine), least_bytes, estimates)


def _measure_launches(
    launches: Sequence[KernelLaunch], buffers: Sequence[VirtualBuffer], machine: Machine
) -> tuple[list[Measurement], dict[str, str]]:
    """Also the architecture that each PTX text was assembled for."""
    addresses = buffer_addresses(buffers)
    regions = [virtual_region(buffer, addresses[buffer.name], n) for n, buffer in enumerate(buffers)]
    budget = min(_MOST_LAUNCH_BUDGET, max(_LEAST_LAUNCH_BUDGET, _CALL_BUDGET / max(1, len(launches))))
    files = {launch.ptx: launch.file for launch in launches}
    archs = {ptx: max(default_arch(ptx), machine.arch, key=_capability) for ptx in files}
    traced = []
    measured: list[Measurement] = []
    pool = ThreadPoolExecutor(_ASSEMBLERS)
    try:  # NVIDIA's tools work while the emulator does.
        compiling = {ptx: pool.submit(_compile, ptx, file, archs[ptx]) for ptx, file in files.items()}
        modules = {ptx: parse(ptx, file) for ptx, file in files.items()}
        for launch in launches:
            arguments = [_argument(each, addresses) for each in launch.arguments]
            traced.append((launch, *trace_launch(launch, modules[launch.ptx], arguments, regions, budget)))
            is_last = len(measured) + len(traced) == len(launches)
            if is_last or sum(trace.held_bytes for _, _, trace in traced) > _MOST_WAITING_BYTES:
                for each, geometry, trace in traced:
                    compiled = compiling[each.ptx].result()[each.kernel]
                    measured.append(Measurement(each, geometry, trace, compiled, machine))
                traced.clear()
    finally:
        pool.shutdown(cancel_futures=True)
    return measured, archs


def _capability(arch: str) -> int:
    return int(arch.removeprefix("sm_").rstrip("af"))


def _noting_a_stand_in(estimate: LaunchEstimate, arch: str) -> LaunchEstimate:
    """Code for a later arch than the GPU's is assembled for its own, and only the rates are the GPU's."""
    if _capability(arch) == _capability(estimate.machine.arch):
        return estimate
    note = f"the model has no GPU of {arch}, so this estimate is for the nearest, the {estimate.machine.name}"
    return replace(estimate, notes=(*estimate.notes, note))


def _argument(argument: Pointer | Argument, addresses: dict[str, int]) -> Argument:
    if not isinstance(argument, Pointer):
        return argument
    if argument.buffer not in addresses:
        raise Error(f"an argument points into {argument.buffer}, which is not one of the buffers")
    return addresses[argument.buffer] + argument.offset_bytes


@lru_cache(maxsize=16)
def _compile(ptx: str, file: str, arch: str) -> dict[str, Compiled]:
    assembled = assemble(ptx, arch, file=file, line_info=True)
    functions = disassemble(assembled.cubin)
    return {name: Compiled(needs, functions[name]) for name, needs in assembled.kernels.items()}


def _least_bytes(buffer: VirtualBuffer, launches: list[Uses]) -> float:
    own = [uses[buffer.name] for uses in launches if buffer.name in uses]
    read_bytes, written_bytes = sum(use.first_read_bytes for use in own), sum(use.first_written_bytes for use in own)
    return min(read_bytes, buffer.size_bytes) + min(written_bytes, buffer.size_bytes)
