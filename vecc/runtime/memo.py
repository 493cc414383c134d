"""What was prepared for earlier calls, and which of it a new call may use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, TypeVar

from vecc.ir.expr import Expr, Role, variables
from vecc.ir.plan import Interface
from vecc.runtime.address_bits import needed_whole
from vecc.runtime.arguments.layout import PAGE_BYTES
from vecc.runtime.formulas import WordFunction, as_function_of_words
from vecc.runtime.planning import moving_words

T = TypeVar("T")
Key = tuple[object, ...]
"""The device, each array's kind and signature, and what `Memo.masks` and `Memo.lengths` keep of the words."""

_MOST_ENTRIES = 1024


class Memo(Generic[T]):
    """A scalar's value is not in the key. Calls share an entry as long as it leads them to the same decisions."""

    def __init__(self, interface: Interface) -> None:
        plan, self._words = interface.plan, moving_words(interface.plan)
        facts = [each for fact in interface.facts for each in fact.conditions if _is_about_layout(each)]
        whole = needed_whole([*facts, *(extent for buffer in plan.buffers for extent in buffer.shape)])
        whole.update(each.variable for each in plan.parameters if each.variable not in self._words)
        self.masks = (
            *(-1 if buffer.address in whole else PAGE_BYTES - 1 for buffer in plan.buffers),
            *(-1 if each.variable in whole else 0 for each in plan.parameters),
        )
        """The bits of each word that lay out the arrays."""
        self.lengths = [
            (self._words[each.variable], each.most_exact) for each in interface.extents if each.variable not in whole
        ]
        """The word of each scalar that sets only the length of a loop, with the most that may be compiled in."""
        self.undecided: dict[Key, T] = {}
        """The entries that suit every call with their key."""
        self._decided: dict[Key, dict[tuple[Expr, ...], tuple[WordFunction, dict[tuple[int, ...], T]]]] = {}
        self._count = 0

    def decided(self, key: Key, words: Sequence[int]) -> T | None:
        for decide, entries in self._decided.get(key, {}).values():
            if (entry := entries.get(decide(words))) is not None:
                return entry
        return None

    def add(self, key: Key, words: Sequence[int], deciding: Sequence[Expr], entry: T) -> None:
        """Other threads may be reading, so no dictionary that they iterate over is changed."""
        self._count += 1
        if self._count > _MOST_ENTRIES:
            self.undecided, self._decided, self._count = {}, {}, 1
        if not (formulas := tuple(dict.fromkeys(deciding))):
            self.undecided[key] = entry
            return
        tests = self._decided.get(key, {})
        decide, entries = tests.get(formulas) or (as_function_of_words(formulas, self._words), {})
        entries[decide(words)] = entry
        self._decided[key] = tests | {formulas: (decide, entries)}


def _is_about_layout(condition: Expr) -> bool:
    """Such a fact also says how to allocate an output."""
    return any(each.symbol.role in (Role.ADDRESS, Role.STRIDE) for each in variables(condition))
