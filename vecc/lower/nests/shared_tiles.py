"""Give a function in shared memory the place of one that is no longer, or not yet, alive.

In a chain `a`, `b`, `c` at one loop, a barrier lies between the last read of `a` and the first write of `c`, so the two
can take the same memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.analysis.memory.slots import Slots, life_of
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
        before_bytes, life = sum(slots.sizes_bytes), life_of(producer, host)
        for storage in storages:
            owner = self._owners.setdefault((producer.at, slots.take(storage.size_bytes, *life)), storage)
            placed.append(storage if owner is storage else replace(storage, reuses=owner))
        return placed, sum(slots.sizes_bytes) - before_bytes
