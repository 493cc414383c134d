"""A CPU as the search sees it, and the time that a kernel's demands take there.

The rates are those of a recent x86-64 core. They rank schedules, and are not for estimates that a user reads.
"""

from __future__ import annotations

from functools import cache
from math import hypot

from msgspec import Struct

from vecc.targets import Target

LINE_BYTES = 64
_LEAST_SHARED_SECONDS = 100e-6
"""A shorter launch stays on the calling thread."""
_EXPOSED_SHARE = 0.25
"""Of the time to bring data in from the shared cache, the part that no arithmetic hides. From memory, it is all."""
_CORES_THAT_FILL_MEMORY = 4


class Processor(Struct, frozen=True):
    vector_bytes: int
    registers: int
    cores: int
    cache_bytes: tuple[int, ...]
    """Of each level. The last is shared by all cores."""
    bytes_per_cycle: tuple[float, ...] = (48, 30, 20)
    """That one core can bring in from beyond each level."""
    hertz: float = 4e9
    operations_per_cycle: float = 3
    loads_per_cycle: float = 1.4
    """Two start in each cycle, but one that crosses a cache line counts twice."""
    stores_per_cycle: float = 1.4
    issued_per_cycle: float = 6
    waiting_operations: int = 96
    """How many can wait for their operands while later ones run."""
    launch_seconds: float = 2e-6


@cache
def describe(target: Target) -> Processor:
    return Processor(target.vector_bytes, 32 if target.vector_bytes == 64 else 16, target.cores, target.cache_bytes)


class Demand(Struct, frozen=True):
    """What one launch asks of a CPU."""

    cycles: float
    missed_bytes: tuple[float, ...]
    """By each level of cache."""
    blocks: int


def time_demand(demand: Demand, machine: Processor) -> float:
    """In seconds."""
    waits = [size / rate for size, rate in zip(demand.missed_bytes, machine.bytes_per_cycle, strict=True)]
    alone = (hypot(demand.cycles, *waits[:2]) + _EXPOSED_SHARE * waits[1] + waits[2]) / machine.hertz
    if alone < _LEAST_SHARED_SECONDS or machine.cores == 1:
        return alone + machine.launch_seconds
    # On average, the last core to finish does so half a block after the others.
    share = min(1 / machine.cores + 1 / (2 * demand.blocks), 1) if demand.blocks > machine.cores else 1 / demand.blocks
    in_memory = waits[-1] / min(machine.cores, _CORES_THAT_FILL_MEMORY) / machine.hertz
    return max(alone * share, in_memory) + machine.launch_seconds
