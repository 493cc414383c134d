"""Skips most turns of a long loop, by adding many steps at once to its induction variables.

The turns that do run are the first few, the last, and some windows of consecutive turns that are evenly spread between.
Each window stands for the turns around it. One turn runs before it, to bring in what a turn shares with the next.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from vecc.runtime.emulator.arrays import Array
from vecc.runtime.emulator.group import WARP_SHIFT, Slot, ThreadGroup
from vecc.runtime.emulator.sampling.loops import WATCHED_TURNS, History, PtxLoop
from vecc.runtime.emulator.sampling.observer import Observer

_WINDOW_TURNS = 32
"""A thread that walks along bytes begins a new sector once in so many turns."""
_MAX_WINDOWS = 4
_FIRST_LOOK_TURNS = 16
_RAGGED_TURNS = 2
_PLANS_IN_STEP = 2


class LoopRun:
    """One run of a loop, by the threads that entered it together. Work is in the units of `sample_blocks`'s budget."""

    def __init__(self, loop: PtxLoop, observer: Observer, all_threads: int, work: float, allowance: float) -> None:
        self.loop, self.history = loop, History(loop, all_threads)
        self.turns, self.first_work = 0, work
        self._observer, self._all_threads, self._allowance = observer, all_threads, allowance
        self._next_look, self._plans = WATCHED_TURNS, 0
        self._agenda: deque[tuple[int, Callable[[ThreadGroup], None]]] = deque()
        """What to do at the start of which turn."""
        self._repeats: Array | None = None
        """Of the window that is open."""
        self.is_unforeseen = False
        """Whether the last look found threads whose end could not be told."""

    def begin_turn(self, group: ThreadGroup, work: float) -> None:
        spent = work - self.first_work
        if self.turns >= self._next_look and (self.turns >= _FIRST_LOOK_TURNS or 8 * spent >= self._allowance):
            self._plan(group, spent / self.turns)
        while self._agenda and self._agenda[0][0] == self.turns:
            self._agenda.popleft()[1](group)
        self.history.begin_turn(group)
        self.turns += 1

    def close_window(self) -> None:
        """If one is open. Threads may leave the loop sooner than was foreseen."""
        if self._repeats is not None:
            self._observer.end_window(self._repeats)
            self._repeats = None

    def _plan(self, group: ThreadGroup, turn_work: float) -> None:
        left = self.history.turns_left(group)
        self.is_unforeseen = bool(np.isinf(left).any())
        affordable = max(2, int(self._allowance / turn_work))
        window = min(_WINDOW_TURNS, 1 << (affordable // 2).bit_length() - 1)
        windows = min(_MAX_WINDOWS, affordable // (window + 1))
        run_turns = windows * (window + 1)
        skipped = np.zeros(self._all_threads, np.int64)
        skipped[group.threads] = np.maximum(0, self._in_step(group.threads, left) - 1 - run_turns)
        if skipped.max() <= max(0, affordable - run_turns - self.turns):
            self._next_look = 2 * self.turns
            return
        steps, turn, done = self.history.steps(group), self.turns, np.zeros_like(skipped)
        for n in range(windows):
            before = skipped * (2 * n + 1) // (2 * windows)
            self._agenda.append((turn, partial(_advance, steps, before - done)))
            self._agenda.append((turn + 1, partial(self._open_window, skipped / (windows * window))))
            turn, done = turn + 1 + window, before
            self._agenda.append((turn, lambda _: self.close_window()))
        self._agenda.append((turn, partial(_advance, steps, skipped - done)))
        self._next_look, self._plans = turn + WATCHED_TURNS, self._plans + 1

    def _in_step(self, threads: Array, left: Array) -> Array:
        """Threads that skip unequal numbers of turns no longer touch neighbouring addresses, so avoid that at first."""
        left = np.where(np.isinf(left), 0, np.minimum(left, 2.0**56)).astype(np.int64)
        if left.max() - left.min() <= _RAGGED_TURNS:
            return np.full_like(left, left.min())
        if self._plans >= _PLANS_IN_STEP:
            return left
        starts = np.flatnonzero(np.diff(threads >> WARP_SHIFT, prepend=-1))
        lengths = np.diff(starts, append=len(threads))
        least = np.minimum.reduceat(np.where(left > _WINDOW_TURNS, left, left.max()), starts)
        return np.asarray(np.minimum(left, np.repeat(least, lengths)))

    def _open_window(self, repeats: Array, group: ThreadGroup) -> None:
        self._repeats = repeats
        self._observer.begin_window()


def _advance(steps: dict[Slot, Array], turns: Array, group: ThreadGroup) -> None:
    own_turns = turns[group.threads]
    for slot, step in steps.items():
        values = group.registers[slot] + step[group.threads] * own_turns.astype(step.dtype)
        group.write(slot, values[:1] if (values == values[0]).all() else values)
