"""Sorting networks, as expressions. A comparator whose results nothing uses is never part of a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from vecc.ir.build import all_of, any_of, binary, eq, lt, maximum, minimum, select
from vecc.ir.expr import Expr, Op

Key = tuple[Expr, ...]
"""Integers that are compared as Python compares tuples."""

_Item = TypeVar("_Item")
Comparator = Callable[[_Item, _Item], tuple[_Item, _Item]]
"""Gives the two in order."""


def is_below(a: Key, b: Key) -> Expr:
    below = lt(a[-1], b[-1])
    for ours, theirs in zip(a[-2::-1], b[-2::-1], strict=True):
        below = any_of([lt(ours, theirs), all_of([eq(ours, theirs), below])])
    return below


def either(condition: Expr, a: Sequence[Expr], b: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(select(condition, ours, theirs) for ours, theirs in zip(a, b, strict=True))


def ascending(a: Key, b: Key) -> tuple[Key, Key]:
    if len(a) == 1:
        return (minimum(*a, *b),), (maximum(*a, *b),)
    swaps = is_below(b, a)
    return either(swaps, b, a), either(swaps, a, b)


def descending(a: Key, b: Key) -> tuple[Key, Key]:
    low, high = ascending(a, b)
    if [each.type.bits for each in a] == [64]:
        # Few machines have the least of two such words in one instruction. It is whichever is not the greatest.
        low = (binary(Op.XOR, binary(Op.XOR, *a, *b), *high),)
    return high, low


def merged(a: Sequence[_Item], b: Sequence[_Item], in_order: Comparator[_Item]) -> list[_Item]:
    """Two sorted runs of any lengths as one, by Batcher's odd-even merge."""
    if not a or not b:
        return [*a, *b]
    if len(a) == len(b) == 1:
        return list(in_order(a[0], b[0]))
    (first, *evens), odds = merged(a[::2], b[::2], in_order), merged(a[1::2], b[1::2], in_order)
    pairs = list(map(in_order, odds, evens))
    return [first, *(item for pair in pairs for item in pair), *odds[len(pairs) :], *evens[len(pairs) :]]


def sorted_items(items: Sequence[_Item], in_order: Comparator[_Item]) -> list[_Item]:
    """Neighbours are merged first, then neighbouring pairs, and so on."""
    return in_pairs(lambda a, b: merged(a, b, in_order), [[item] for item in items] or [[]])


def in_pairs(merge: Callable[[_Item, _Item], _Item], items: Sequence[_Item]) -> _Item:
    """Neighbours are merged, and then neighbouring pairs. That keeps the order, and few steps wait for one another."""
    while len(items) > 1:
        items = [merge(*items[n : n + 2]) if n + 1 < len(items) else items[n] for n in range(0, len(items), 2)]
    return items[0]
