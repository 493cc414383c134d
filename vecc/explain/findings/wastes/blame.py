"""Which terms of an address make a request costly, shown by working its cost out again with their gaps closed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, groupby, pairwise
from typing import NamedTuple

from vecc.analysis.memory.coalescing import Request
from vecc.explain.report.model import ThreadStep, ThreadTerm

_MOST_TERMS_TO_COMBINE = 5


class Blame(NamedTuple):
    step: ThreadStep
    """Of the responsible terms alone."""
    group: int
    """How many threads in a row share one value of them."""
    groups: int
    """How many values they have in a warp."""
    cost_without: int


def blame(request: Request, terms: Sequence[ThreadTerm], cost: Callable[[Request], int], most: float) -> Blame | None:
    """The fewest terms without whose gaps the request costs at most so much. None if that rests on a guess."""
    sizes = range(1, len(terms) + 1) if len(terms) <= _MOST_TERMS_TO_COMBINE else (1, 2, len(terms))
    for size in sizes:
        tried = ((cost(x), chosen) for chosen in combinations(terms, size) for x in _closed_up(request, chosen))
        if enough := [pair for pair in tried if pair[0] <= most]:
            cost_without, chosen = min(enough, key=lambda pair: pair[0])
            return None if any(each.may_be_one for each in chosen) else _described(request, chosen, cost_without)
    return None


def distance_bytes(request: Request, terms: Sequence[ThreadTerm]) -> int:
    """The commonest by which they move a thread from its neighbour, where they move it at all."""
    distances = Counter(b - a for a, b in pairwise(_sums(request, terms).values()) if a != b)
    return distances.most_common(1)[0][0] if distances else 0


def _sums(request: Request, terms: Sequence[ThreadTerm]) -> dict[int, int]:
    """For each lane that takes part."""
    lanes = (lane for lane, at in enumerate(request.addresses) if at is not None)
    return {lane: sum(each.bytes_by_lane[lane] for each in terms) for lane in lanes}


def _closed_up(request: Request, terms: Sequence[ThreadTerm]) -> Iterator[Request]:
    """With the terms stepping by nothing, by one element, or by all that the rest of the address spans.

    Threads that came to share an address would move less data, and so prove nothing.
    """
    own = _sums(request, terms)
    rest = {lane: (request.addresses[lane] or 0) - value for lane, value in own.items()}
    ranks = {value: rank for rank, value in enumerate(sorted(set(own.values())))}
    first, distinct = min(rest.values()), len(set(request.addresses) - {None})
    for unit_bytes in {0, request.width_bytes, max(rest.values()) - first + request.width_bytes}:
        moved = {lane: at - first + ranks[own[lane]] * unit_bytes for lane, at in rest.items()}
        if len(set(moved.values())) >= distinct:
            yield Request(request.width_bytes, tuple(map(moved.get, range(len(request.addresses)))))


def _described(request: Request, terms: Sequence[ThreadTerm], cost_without: int) -> Blame:
    values = _sums(request, terms).values()
    group = Counter(len(list(run)) for _, run in groupby(values)).most_common(1)[0][0]
    text = " + ".join(each.text for each in terms).replace(" + -", " - ")
    run_time = tuple(dict.fromkeys(name for each in terms for name in each.run_time))
    step = ThreadStep(text, None if run_time else distance_bytes(request, terms), run_time)
    return Blame(step, group, len(set(values)), cost_without)
