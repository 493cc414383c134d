"""Let arrays whose lives do not overlap take the same memory."""

from __future__ import annotations

from vecc.ir.stage import Nest, Producer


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


def life_of(producer: Producer, host: Nest) -> tuple[int, int]:
    """Its own position among the producers at its loop, and that of its last reader. The host comes after them all."""
    everywhere = [each for loops in (host.loops, *host.reductions.values()) for each in loops.producers]
    steps = [each for each in everywhere if each.at is producer.at]
    step_of = {inner.stage: n for n, each in enumerate(steps) for nest in each.nests for inner in nest.with_producers()}
    array, first = producer.nests[0].stage.array, step_of[producer.nests[0].stage]
    stages = [nest.stage for nest in host.with_producers()]
    readers = [stage for stage in stages if stage.reads(array)]
    return first, max([first, *(step_of.get(stage, len(steps)) for stage in readers)])
