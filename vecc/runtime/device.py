"""What the launcher and a device agree on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from msgspec import Struct

from vecc.ir.code import Code
from vecc.ir.plan import Plan
from vecc.runtime.arguments.binding import BoundArguments
from vecc.runtime.arguments.kind import Found
from vecc.runtime.planning import CheckedPipeline, PlannedLaunches
from vecc.runtime.record import Record

Runner = Callable[[list[int], Mapping[int, Found], int, Record | None], None]
"""Runs a call, given its words without the scratch's, the arrays that were passed, and the stream. Thread-safe."""

Replay = Callable[..., bool | None]
"""Runs a call's kernels from native code: see `cpu/native.py`."""

CALLS_BEFORE_REPLAY = 16
"""That code takes some milliseconds to compile, once in a process. A few calls do not pay for that."""


class BoundCall(Struct, frozen=True):
    """A call whose arguments are bound and checked. It stands for every call whose arrays have the same layouts."""

    plan: Plan
    codes: tuple[Code, ...]
    """One for each of the launches' calls."""
    binding: BoundArguments
    launches: PlannedLaunches
    on_host: tuple[bool, ...]
    """For each buffer, whether it is in host memory."""
    owns_outputs: bool = False
    """Whether vecc allocates outputs on a GPU itself, for want of a library that can."""

    def views(self, words: Sequence[int], arrays: Mapping[int, Found]) -> list[np.ndarray[Any, Any]]:
        """Each buffer, which must be in host memory, as a NumPy array."""
        layouts = enumerate(self.binding.layouts)
        return [layout.view(words[n], arrays[n][3] if n in arrays else None) for n, layout in layouts]


class Device(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def checked(self) -> CheckedPipeline: ...

    @property
    def runs_kernels(self) -> bool: ...

    def prepare(self, bound: BoundCall) -> Runner: ...


class Replayer(Protocol):
    """Runs a bound call again without the launcher: see `shortcuts.py`."""

    def was_short(self, words: Sequence[int]) -> bool:
        """Whether the last call with these words was too short to share among cores."""

    def key_maker(self) -> Callable[[Mapping[str, Any], str], bytes | None] | None: ...

    def replay(
        self, words: Sequence[int], places: Sequence[int], count: int, apart: Sequence[tuple[int, int, range]]
    ) -> Replay | None:
        """A function of `count` values, among which `places` has each buffer's array."""


@runtime_checkable
class ReplayingDevice(Protocol):
    def replayer(self, bound: BoundCall) -> Replayer | None: ...
