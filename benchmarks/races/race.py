"""One race: a pipeline, its arguments and its peers, checked and then timed in turns."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import vecc
from benchmarks.workloads import ROOT

PIPELINES = ROOT / "testdata" / "workloads"
LEAST_TURNS, _MOST_TURNS = 4, 100
_HOPELESS = 3
"""A peer this many times slower than the best is not timed again."""

Call = Callable[[], Any]


@dataclass(frozen=True)
class Race:
    path: Path
    arguments: Mapping[str, Any]
    """With the outputs, so that vecc allocates none."""
    peers: Callable[[], Mapping[str, Call]]
    """Builds them, which may take seconds."""
    check: Callable[[Call], None]
    """Makes the first call of the pipeline, and raises `WrongResult` if that leaves the wrong values."""


class Result(NamedTuple):
    name: str
    vecc_ms: float
    peer: str
    peer_ms: float
    first_call_seconds: float

    @property
    def ratio(self) -> float:
        return self.vecc_ms / self.peer_ms


def _milliseconds(call: Call) -> float:
    started = time.process_time()
    call()
    return 1e3 * (time.process_time() - started)


def least_times(calls: Mapping[str, Call], seconds: float = 0.5) -> dict[str, float]:
    """In ms of CPU time. The calls take turns, so that a busy moment slows them all. Each has run before.

    A turn is two calls, since peers that share arrays would otherwise warm the caches only for each other.
    """
    least, started = {name: _milliseconds(call) for name, call in calls.items()}, time.process_time()
    for turn in range(1, _MOST_TURNS):
        if turn >= LEAST_TURNS and time.process_time() - started > seconds:
            break
        best_peer = min((ms for name, ms in least.items() if name != "vecc"), default=0)
        for name, call in calls.items():
            if name == "vecc" or least[name] < _HOPELESS * best_peer:
                least[name] = min(least[name], _milliseconds(call), _milliseconds(call))
    return least


def run(name: str, race: Race, known: tuple[str, float] | None = None) -> Result:
    """`known` is the best peer and its time from an earlier run. With it, no peer is built or timed."""
    pipeline, durations = vecc.load(race.path, device="cpu"), []

    def call() -> None:
        pipeline(**race.arguments)

    race.check(lambda: durations.append(_milliseconds(call)))
    least = least_times({"vecc": call, **({} if known else race.peers())})
    ours = least.pop("vecc")
    peer, theirs = known or min(least.items(), key=lambda each: each[1])
    return Result(name, ours, peer, theirs, durations[0] / 1e3)
