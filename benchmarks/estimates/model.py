"""Gives any compiler's launches to the time model, in the same way."""

from __future__ import annotations

from msgspec import Struct

from benchmarks.launches import Contender
from benchmarks.workloads import Case
from vecc.cost.calls import KernelLaunch, VirtualBuffer, buffer_addresses
from vecc.cost.machines import find_machine
from vecc.cost.measure import estimate_call

MACHINE = find_machine("H100")


class Estimated(Struct, frozen=True):
    name: str
    """The contender's."""
    seconds: float
    launches: int
    limiter: str
    """Of the longest launch."""
    spills: bool
    memory_instructions: float
    """Global loads, stores and atomics, summed over threads."""


def estimate(contender: Contender, case: Case) -> Estimated:
    buffers = [
        VirtualBuffer(each.name, case.span_bytes(each.name), str(each.type), case.offset_bytes(each.name))
        for each in case.workload.pipeline.plan.buffers
    ]
    buffers += [
        contender.tables.get(name) or VirtualBuffer(name, size, is_scratch=True)
        for name, size in contender.scratch_bytes.items()
    ]
    launches = [
        KernelLaunch(each.ptx, each.entry, each.grid, each.block, each.arguments, each.shared_bytes, contender.name)
        for each in contender.launches(buffer_addresses(buffers))
    ]
    call = estimate_call(launches, buffers, MACHINE)
    return Estimated(
        contender.name,
        call.seconds,
        len(call.launches),
        max(call.launches, key=lambda launch: launch.seconds).limiter,
        any(launch.spill_bytes for launch in call.launches),
        sum(each.executions for launch in call.launches for each in launch.accesses if each.space == "global"),
    )
