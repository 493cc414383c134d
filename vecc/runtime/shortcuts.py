"""Repeats a short call of NumPy arrays on the CPU in less than a microsecond, where the launcher would take five.

A *shortcut* does again what the launcher did for one call. Its key holds all that the launcher looks at but the high
bits of the addresses, so each check would come out the same. It tests only whether arrays lie near each other, and
leaves those that do to the launcher.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from msgspec import Struct

from vecc.ir.pipeline import Buffer
from vecc.runtime.arguments.kind import Allocator
from vecc.runtime.arguments.layout import OverlapTest
from vecc.runtime.device import CALLS_BEFORE_REPLAY, Replayer

Shortcut = Callable[[Mapping[str, Any]], Any]
"""Gives what the call returns, or None if it has done nothing."""

_MOST_KEYS = 1024


class Recipe(Struct, frozen=True):
    """What the launcher prepared for a layout, from which the shortcuts for its calls are made."""

    buffers: Sequence[Buffer]
    overlap_tests: Sequence[tuple[int, int, OverlapTest]]
    allocators: Sequence[tuple[int, Allocator]]
    replayer: Replayer


class Shortcuts:
    """Those of one pipeline. Threads may share it."""

    def __init__(self) -> None:
        self.key_of: Callable[[Mapping[str, Any], str], bytes | None] = _no_key
        self.by_key: dict[bytes | None, Shortcut] = {}
        self._seen: dict[bytes, object] = {}
        self._calls = 0

    def learn(
        self, key: bytes | None, arguments: Mapping[str, Any], device: str, recipe: Recipe, words: Sequence[int]
    ) -> None:
        """From a call that the launcher has made. A key must come again, since one with a new seed never will.

        A name or a dtype that is made anew for each call often gets the address of the last. So those of the second
        call are kept, and only a third with the very same objects makes a shortcut.
        """
        if key is None:
            self._calls += 1
            if self._calls % CALLS_BEFORE_REPLAY == 0 and self.key_of is _no_key and recipe.replayer.was_short(words):
                self.key_of = recipe.replayer.key_maker() or _no_key
        elif key not in self._seen:
            if len(self._seen) >= _MOST_KEYS:
                self._seen, self.by_key = {}, {}
            self._seen[key] = None
        elif self._seen.get(key) is None:
            self._seen[key] = _objects_in_key(arguments, device)
        elif _key_has_scalars(arguments, recipe) and recipe.replayer.was_short(words) and _are_apart(recipe, words):
            in_key = _objects_in_key(arguments, device)
            # The launcher may have renamed an argument, or another thread may have reshaped an array meanwhile.
            if key == self.key_of(arguments, device) and (shortcut := _shortcut([*arguments], recipe, words)):
                vars(shortcut)["keeps"] = in_key  # The key holds their addresses.
                self.by_key[key] = shortcut


def _objects_in_key(arguments: Mapping[str, Any], device: str) -> object:
    return device, [*arguments], [getattr(each, "dtype", None) for each in arguments.values()]


def _key_has_scalars(arguments: Mapping[str, Any], recipe: Recipe) -> bool:
    """A key holds no array's elements, and so not the value of a scalar that is passed in one."""
    arrays = {name for name, value in arguments.items() if isinstance(value, np.ndarray)}
    return arrays <= {buffer.name for buffer in recipe.buffers}


def _are_apart(recipe: Recipe, words: Sequence[int]) -> bool:
    return not any(words[second] - words[first] in test.near for first, second, test in recipe.overlap_tests)


def _no_key(_arguments: Mapping[str, Any], _device: str) -> None:
    return None


def _shortcut(names: list[str], recipe: Recipe, words: Sequence[int]) -> Shortcut | None:
    """The values that are replayed are the arguments in their order, and then the outputs that are allocated."""
    allocated = {position: len(names) + n for n, (position, _) in enumerate(recipe.allocators)}
    places = [allocated[n] if n in allocated else names.index(each.name) for n, each in enumerate(recipe.buffers)]
    apart = [(places[first], places[second], test.near) for first, second, test in recipe.overlap_tests]
    if (replay := recipe.replayer.replay(words, places, len(names) + len(allocated), apart)) is None:
        return None
    outputs = itemgetter(*(at for at, each in zip(places, recipe.buffers, strict=True) if each.direction != "In"))
    allocators = [allocate for _, allocate in recipe.allocators]
    is_quick = True

    def shortcut(arguments: Mapping[str, Any]) -> Any:
        nonlocal is_quick
        if not is_quick:  # The launcher may give it to several cores. If it does not, it makes a new shortcut.
            return None
        values = (*arguments.values(),)
        for allocate in allocators:
            try:
                values += (allocate(0)[0],)
            except MemoryError:
                return None
        if (was_quick := replay(*values)) is None:
            return None
        is_quick = was_quick
        return outputs(values)

    return shortcut
