"""Give a function in shared memory the place of one that is no longer, or not yet, alive.

In a chain `a`, `b`, `c` at one loop, a barrier lies between the last read of `a` and the first write of `c`, so the two
can take the same memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.analysis.memory.slots import Slots
from vecc.ir.stage import Axis, Nest, Producer
from vecc.ir.stmt import Storage


class SharedTiles:
    """For the producers of one nest, which come in from the last to the first."""

    def __init__(self) -> None:
        self._slots: dict[Axis, Slots] = {}
        self._owners: dict[tuple[Axis, int], Storage] = {}

    def place(self, storages: Sequence[Storage], producer: Producer, host: Nest) -> tuple[list[Storage], int]:
        """The storages in their places, and how many more bytes the block then needs."""
        slots, placed = self._slots.setdefault(producer.at, Slots()), []
        before_bytes, life = sum(slots.sizes_bytes), _life(producer, host)
        for storage in storages:
            owner = self._owners.setdefault((producer.at, slots.take(storage.size_bytes, *life)), storage)
            placed.append(storage if owner is storage else replace(storage, reuses=owner))
        return placed, sum(slots.sizes_bytes) - before_bytes


def _life(producer: Producer, host: Nest) -> tuple[int, int]:
    """Its own position among the producers at its loop, and that of its last reader. The host comes after them all."""
    everywhere = [each for loops in (host.loops, *host.reductions.values()) for each in loops.producers]
    steps = [each for each in everywhere if each.at is producer.at]
    step_of = {inner.stage: n for n, each in enumerate(steps) for nest in each.nests for inner in nest.with_producers()}
    array, first = producer.nests[0].stage.array, step_of[producer.nests[0].stage]
    stages = [nest.stage for nest in host.with_producers()]
    readers = [stage for stage in stages if any(call.ref.func is array for call in stage.calls())]
    return first, max([first, *(step_of.get(stage, len(steps)) for stage in readers)])
