"""How large a program may be. The limits count work, not time, so a program passes or fails on every machine alike."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from vecc.ir.errors import Error

MAX_SOURCE_CHARACTERS = 2_000_000
MAX_STEPS = 1_000_000
MAX_EXPANSIONS = 50_000
MAX_HELPER_DEPTH = 2_000
MAX_LITERAL_BITS = 1_024
MAX_FLOAT_EXPONENT = 1_024
MAX_TABLE_DEPTH = 32
MAX_IMPORT_DEPTH = 200
MAX_SORTED = MAX_LARGEST = 256
ENTRIES_PER_STEP = 16

_EVALUATION_FRAMES = 100_000
"""Safe, since calls from Python to Python use no C stack, and the evaluator recurses through no C function."""

_steps_left: ContextVar[int] = ContextVar("steps_left", default=MAX_STEPS)
_recursion_limit_lock = threading.RLock()


def spend(steps: int = 1) -> None:
    """Count work. Whatever can repeat without the source growing must call this."""
    left = _steps_left.get() - steps
    if left < 0:
        raise Error(
            f"the program is too large: it expands to more than {MAX_STEPS:,} operations",
            help="give a repeated value a name, or use a generator or a function in place of a recursive helper",
        )
    _steps_left.set(left)


def spend_on_entries(count: int) -> None:
    """Work on a table's entries takes far less time and memory than operations do."""
    spend(count // ENTRIES_PER_STEP)


@contextmanager
def deeper_stack(frames: int) -> Iterator[None]:
    """A long sum is a deep tree. The recursion limit belongs to the process, so threads take turns."""
    with _recursion_limit_lock:
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(before + frames)
        try:
            yield
        finally:
            sys.setrecursionlimit(before)


@contextmanager
def enforced() -> Iterator[None]:
    """The steps and the stack for one program."""
    token = _steps_left.set(MAX_STEPS)
    try:
        with deeper_stack(_EVALUATION_FRAMES):
            yield
    finally:
        _steps_left.reset(token)
