"""How much another compiler's kernel uses an access, as far as its code tells without a launch."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct


class LocalIndex(Struct, frozen=True):
    """The run-time index that keeps an array in local memory."""

    text: str
    """In elements."""
    cause: Literal["loop", "run-time-loop", "value", "walk", "table"]
    """The counter of a loop of fixed or run-time length; any other value; a cursor, such as a stack's top; or any
    index into an array that only ever holds constants."""
    parameter: str | None = None
    """The structure that was passed by value, if the array is a copy of it."""
    frame_bytes: int = 0
    """Of all the function's local arrays together, since the PTX does not tell them apart."""


class Usage(Struct, frozen=True):
    runs: float
    """How often the average warp is estimated to run each of its instructions."""
    turn_bytes: int | None = None
    """The least constant distance that a loop moves it by on each turn."""
    across: tuple[str, int] | None = None
    """Of the indices that are the same throughout a warp, the one that moves it least, and by how many bytes."""
    boundary_bytes: int = 16
    """The most alignment that constant strides leave it, such as 2 in an array of 18-byte records."""
    shift_bytes: int = 0
    """What arguments alone add to it is a multiple of this, as `2 * stride` does in `p[3 * i + 2 * stride]`."""
    moves_along_rows: bool = True
    """Whether some index moves it by less than a run-time stride. If none does, it is one column of a matrix."""
    has_changing_stride: bool = False
    """Whether a loop changes the distance between threads, as the levels of a tree do."""
    has_changing_pattern: bool = False
    """Whether a loop changes which threads are neighbours in some other way, as a sorting network's mask does."""
    is_same_in_all_blocks: bool = False
    """Like a table of weights, which stays in the caches."""
    is_in_library: bool = False
    """Whether a library's header decides how it is made, so that the user cannot change that."""
    local_index: LocalIndex | None = None
    has_source_line: bool = True
    """Otherwise its place is a line of the PTX."""


class Waste(Struct, frozen=True):
    """What one access loses, and how to stop that. It becomes a finding if it costs enough."""

    code: str
    cause: str
    advice: str
    """A sentence to a line."""
    cost: float
    """The estimated share of its kernel's time."""
    least_cost: float
    """From which it is worth the work of its cure."""
