"""Small pieces of English for messages."""

from __future__ import annotations

from collections.abc import Sequence


def plural(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"


def alternatives(items: Sequence[object]) -> str:
    """As in `f16, bf16 or f32`."""
    return " or ".join(filter(None, (", ".join(map(str, items[:-1])), str(items[-1]))))


def example_indices(rank: int, leading: int = 0) -> str:
    """What could stand between the brackets of a function with this many axes, such as `y, x`."""
    return ", ".join(["..."] * bool(leading) + list("abcdwzyx"[8 - rank + leading :])) or "()"
