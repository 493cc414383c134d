"""Let arrays whose lives do not overlap take the same memory."""

from __future__ import annotations


class Slots:
    """Arrays come in from the last to be written to the first. A step is the time between two barriers."""

    def __init__(self) -> None:
        self.sizes_bytes: list[int] = []
        self._first_steps: list[int] = []

    def take(self, size_bytes: int, first_step: int, last_step: int) -> int:
        """The number of the slot for an array that is written in `first_step`, and last read in `last_step`."""
        free = [n for n, step in enumerate(self._first_steps) if step > last_step]
        slot = min(free, key=lambda n: abs(self.sizes_bytes[n] - size_bytes), default=len(self.sizes_bytes))
        if not free:
            self.sizes_bytes.append(0)
            self._first_steps.append(0)
        self.sizes_bytes[slot], self._first_steps[slot] = max(self.sizes_bytes[slot], size_bytes), first_step
        return slot
