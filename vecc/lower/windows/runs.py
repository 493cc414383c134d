"""The totals of several overlapping runs of one sequence, with less work than each would take alone.

For `t` runs of `n` terms, where `t * n` operations would do it:

| Method | Operations | For |
| --- | --- | --- |
| A running sum adds the term that enters and subtracts the one that leaves | n + 2t | Sums of integers |
| The runs share their common core, and each adds a suffix and a prefix (van Herk) | n + 3t | Anything associative |
| Doubling makes runs of 2, 4, 8... terms at every position | (n + t) log n | `min` and `max` in packed lanes |
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise

from vecc.ir.build import add, binary, sub
from vecc.ir.expr import Expr, Op
from vecc.ir.networks import in_pairs

Terms = Callable[[int], Expr]
"""A sequence, as its term at each position."""


def tree(combine: Op, values: Sequence[Expr]) -> Expr:
    """Combined pair by pair, so that few operations wait for one another."""
    return in_pairs(partial(binary, combine), values)


def running_sums(
    first: Expr, starts: Sequence[int], head: Terms, tail: Terms, bounded: Callable[[Expr], Expr]
) -> list[Expr]:
    """`first` is the total of the first run. A run from `s` begins with `head(s)`, and ends just before `tail(s)`.

    `bounded` is given each total, since a difference hides how small it is.
    """
    totals = [first]
    for before, start in pairwise(starts):
        total = totals[-1]
        for position in range(before, start):
            total = bounded(sub(add(total, tail(position)), head(position)))
        totals.append(total)
    return totals


def around_core(combine: Op, core: Expr, starts: Sequence[int], head: Terms, tail: Terms) -> list[Expr]:
    """`core` is the total of what all the runs have: from `head(starts[-1])` until just before `tail(starts[0])`."""
    with_suffix, prefixes = {starts[-1]: core}, dict[int, Expr]()
    for position in reversed(range(starts[0], starts[-1])):
        with_suffix[position] = binary(combine, head(position), with_suffix[position + 1])
    for position in range(starts[0], starts[-1]):
        before = prefixes.get(position)
        prefixes[position + 1] = binary(combine, before, tail(position)) if before else tail(position)
    return [binary(combine, with_suffix[s], prefixes[s]) if s in prefixes else with_suffix[s] for s in starts]


def by_doubling(combine: Op, term: Terms, starts: Sequence[int], length: int) -> list[Expr]:
    """Every run is computed alike, so two neighbours can share each instruction. Halves may overlap."""

    @cache
    def run(start: int, length: int) -> Expr:
        if length == 1:
            return term(start)
        half = 1 << (length - 1).bit_length() - 1
        return binary(combine, run(start, half), run(start + length - half, half))

    return [run(start, length) for start in starts]


def overlapping(starts: Sequence[int], widest_gap: int, widest_span: float) -> list[list[int]]:
    """Sorted starts, in groups that can share their work."""
    groups: list[list[int]] = []
    for start in starts:
        if groups and start - groups[-1][-1] <= widest_gap and start - groups[-1][0] <= widest_span:
            groups[-1].append(start)
        else:
            groups.append([start])
    return groups
