"""The shape of a kernel's blocks, which decides the threads that share a warp."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

from vecc.analysis.index.poly import Poly
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.signature import PartialShape
from vecc.explain.foreign.ptx.values.ssa import MemoryUse
from vecc.explain.report.model import BlockSource
from vecc.ir.build import conjuncts
from vecc.ir.expr import Expr, variables
from vecc.ptx.flow import ENTRY

WARP_THREADS = 32
_USUAL_THREADS, _USUAL_NARROW_ROW, _NARROWEST_ROW = 256, 16, 4
_MAX_NESTING = 8


class Block(NamedTuple):
    shape: tuple[int, ...]
    source: BlockSource
    alternative: tuple[int, ...] | None = None
    """Another likely shape, in which other threads share a warp."""


def likely_block(evaluator: Evaluator, launched: PartialShape, addresses: Mapping[MemoryUse, Poly]) -> Block:
    """What the PTX and the facts allow comes first, then the source's launches, then the kernel's own indices."""
    graph, special = evaluator.graph, evaluator.signature.special
    ranges = [evaluator.known.range(special[f"%ntid.{letter}"]) for letter in "xyz"]
    has_rows = graph.reads("%tid.y") or graph.reads("%tid.z")
    threads = prod(graph.function.max_threads or (_USUAL_THREADS,))

    def with_width(width: int) -> tuple[int, ...]:
        height = max(1, min(threads, _USUAL_THREADS) // width) if has_rows else 1
        wanted = (width, launched[1] or height, launched[2] or 1)
        return tuple(max(1, low, min(high, extent)) for (low, high), extent in zip(ranges, wanted, strict=True))

    least, most = ranges[0]
    usual = with_width(WARP_THREADS if has_rows else threads)
    if least == most:
        return Block(usual, "declared")
    if launched[0] and least <= launched[0] <= most:
        return Block(with_width(launched[0]), "launch")
    if least >= min(most, WARP_THREADS):
        return Block(usual, "declared")
    implied = _implied_width(evaluator, addresses, has_rows)
    if implied and least <= implied < min(most, WARP_THREADS):
        return Block(with_width(implied), "implied", usual if has_rows else None)
    if implied == WARP_THREADS and has_rows:
        return Block(usual, "implied")
    return Block(usual, "guessed", with_width(_USUAL_NARROW_ROW) if has_rows else None)


def _implied_width(evaluator: Evaluator, addresses: Mapping[MemoryUse, Poly], has_rows: bool) -> int | None:
    """All threads store to places of their own, so `16 * blockIdx.x + threadIdx.x` leaves room for 16 in a row.

    So does `tile[threadIdx.y][threadIdx.x]`, with rows of 16 or, padded, of 17.
    """
    special = evaluator.signature.special
    outer = [special["%ctaid.x"], *[special["%tid.y"], special["%ctaid.y"]] * has_rows]
    stored = {
        address.terms: None
        for site, address in addresses.items()
        if site.operation.kind == "store" and not _is_for_some_threads(site, evaluator)
    }
    rooms = [min(own) for terms in stored if (own := list(_ratios(Poly(terms), outer, special["%tid.x"])))]
    widths = Counter(room - 1 if (room - 1).bit_count() == 1 else room for room in rooms if room >= _NARROWEST_ROW)
    return max(widths, key=lambda width: (width >= WARP_THREADS, widths[width], width), default=None)


def _ratios(address: Poly, outer: list[Expr], inner: Expr) -> Iterator[int]:
    """How many steps of `inner` make one of each outer index, where the two have the same run-time factors."""
    steps = {
        (atom, tuple(x for x in monomial if x is not atom)): n for monomial, n in address.terms for atom in monomial
    }
    for (atom, factors), step in steps.items():
        if atom in outer and (own := steps.get((inner, factors))) and step // own > 1:
            yield step // own


def _is_for_some_threads(site: MemoryUse, evaluator: Evaluator) -> bool:
    """Of a row, as under `if (threadIdx.x < 4)`."""
    graph, thread = evaluator.graph, evaluator.signature.special["%tid.x"]
    tests, region = [site.guard], graph.flow.region[site.block]
    while region != ENTRY and len(tests) <= _MAX_NESTING:
        tests.append(graph.entry_test(region))
        region = graph.flow.enclosing(region)
    parts = (x for test in tests if test and test.value.is_of_thread for x in conjuncts(evaluator.condition(test)))
    return any(variables(part) == [thread] for part in parts)
