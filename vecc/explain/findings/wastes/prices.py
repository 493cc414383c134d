"""What accesses cost without a launch, in an SM's cycles for the average warp, and what a cure would save.

The rates are round figures for an A100. Only ratios of these cycles are ever reported.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from math import gcd, hypot

from vecc.analysis.memory.coalescing import SECTOR_BYTES, Request, SectorUse, byte_spans, coalescing, units
from vecc.cost.resources import LINE_BYTES, WARP_THREADS
from vecc.explain.findings.wastes.fallbacks import Widest
from vecc.explain.report.model import AccessReport, KernelReport
from vecc.explain.report.usage import Usage

WIDEST_BYTES = 16
_FEWEST_THREADS = 8
_OTHER_THREAD_INDICES = ("threadIdx.y", "threadIdx.z", "%tid.y", "%tid.z")
_REQUEST, _LINE, _L2_SECTOR, _DRAM_SECTOR = 2.0, 1.0, 1.0, 2.5
"""Cycles for an instruction on global memory, each line of L1 that it looks up, and a sector from L2 or from DRAM."""
_GATHERED_SECTORS = 16
"""For an address that comes from data: half way between the best case and the worst."""


class Priced:
    """One access, among the others of its kind on its buffer."""

    def __init__(self, report: AccessReport, usage: Usage, fellows: _Fellows) -> None:
        self.report, self.access, self.usage, self._fellows = report, report.access, usage, fellows
        self.requests = report.coalescing.requests if report.coalescing else ()
        self.count = len(report.instructions)

    @cached_property
    def lanes(self) -> float:
        """How many threads of a warp take part, with those that share an address counted once."""
        if not self.requests:
            return WARP_THREADS
        return sum(len(set(each.addresses) - {None}) for each in self.requests) / len(self.requests)

    @property
    def name(self) -> str:
        """Quoted, since a name such as `in` would read as a word."""
        return f"`{self.access.buffer}`"

    @property
    def is_global(self) -> bool:
        return self.access.space in ("global", "generic")

    @property
    def is_of_many_threads(self) -> bool:
        """Not a broadcast, nor the work of one thread of a warp."""
        return self.lanes >= _FEWEST_THREADS

    @property
    def is_asynchronous_copy(self) -> bool:
        return self.report.instructions[0].name.startswith("cp.")

    @property
    def is_gathered(self) -> bool:
        return not self.requests and self.report.step is None

    @cached_property
    def are_adjacent(self) -> bool:
        """Whether most threads use the bytes next to their neighbour's."""
        if not self.requests:
            return self.report.step is not None and self.report.step.bytes == max(self.report.widths)
        request = self.requests[0]
        addresses = sorted({at for at in request.addresses if at is not None})
        return 4 * sum(b - a == request.width_bytes for a, b in pairwise(addresses)) >= 3 * len(addresses)

    @property
    def index_along_rows(self) -> str | None:
        """An index that is the same throughout a warp, and steps to the next element."""
        across = self.usage.across
        return across[0] if across and across[1] <= sum(self.report.widths) else None

    @property
    def boundary_bytes(self) -> int:
        """The most alignment that every run of adjacent threads can have."""
        request = self.requests[0] if self.requests else Request(0, ())
        addresses = {at for at in request.addresses if at is not None}
        starts = [at for at in addresses if at - request.width_bytes not in addresses]
        return gcd(self.usage.boundary_bytes, *(at - starts[0] for at in starts))

    @cached_property
    def passes(self) -> tuple[int, int]:
        return bank_passes(self.requests)

    @cached_property
    def lines(self) -> int:
        return sum(units_touched(each, LINE_BYTES) for each in self.requests)

    @property
    def bytes(self) -> float:
        return self.lanes * sum(self.report.widths)

    @property
    def least_lines(self) -> float:
        return max(self.count, self.bytes / LINE_BYTES)

    @cached_property
    def used_at_once(self) -> float:
        """The share of its sectors' bytes that the warp uses on this turn, through any access."""
        cost = self.report.coalescing
        return self._fellows.use.fraction(self.requests) if cost and cost.excess > 1 else 1

    @property
    def used(self) -> float:
        """The same, with what later turns and other warps use."""
        steps = (self.usage.turn_bytes, self.usage.across and self.usage.across[1])
        return max(self.used_at_once, *(min(1, sum(self.report.widths) / step) if step else 0 for step in steps))

    @cached_property
    def cycles(self) -> float:
        if self.access.space == "shared":
            once = self.passes[0] if self.requests else self.least_lines
        elif self.access.space == "local":
            once = _REQUEST * self.count + self.least_lines + _L2_SECTOR * self.bytes / SECTOR_BYTES
        elif self.requests:
            once = _REQUEST * self.count + _LINE * self.lines + self._moving(self.used) + self._partial_stores
        elif self.is_gathered:
            once = self.count * (_REQUEST + _GATHERED_SECTORS * (_LINE + _L2_SECTOR))
        else:
            once = self._coalesced
        return self.usage.runs * once

    def _moving(self, used: float) -> float:
        return (_L2_SECTOR if self.usage.is_same_in_all_blocks else _DRAM_SECTOR) * self.bytes / SECTOR_BYTES / used

    @property
    def _partial_stores(self) -> float:
        """L1 keeps no store, so each instruction sends L2 all the sectors that it touches."""
        cost = self.report.coalescing
        return _L2_SECTOR * (cost.cost - cost.least) if cost and self.access.kind != "load" else 0

    @property
    def _coalesced(self) -> float:
        return _REQUEST * self.count + _LINE * self.least_lines + self._moving(1)

    def saved_by_coalescing(self) -> float:
        return max(0, self.cycles - self.usage.runs * self._coalesced)

    def saved_by_widening(self, count: float) -> float:
        """With the same bytes in `count` instructions."""
        kept = count / self.count
        lines = _GATHERED_SECTORS * self.count if self.is_gathered else self.lines or self.least_lines
        fewer_lines = lines - max(lines * kept, self.bytes / LINE_BYTES)
        return self.usage.runs * ((_REQUEST * self.count + self._partial_stores) * (1 - kept) + _LINE * fewer_lines)


def units_touched(request: Request, unit_bytes: int) -> int:
    return len(units(byte_spans(request.addresses, request.width_bytes), unit_bytes))


def bank_passes(requests: Sequence[Request]) -> tuple[int, int]:
    """The passes, and the fewest possible."""
    cost = coalescing("shared", requests)
    return (cost.cost, cost.least) if cost else (0, 0)


class _Fellows:
    """The requests of all accesses of one kind to one buffer."""

    def __init__(self) -> None:
        self.requests: list[Request] = []

    @cached_property
    def use(self) -> SectorUse:
        return SectorUse(self.requests)


class PricedKernel:
    def __init__(self, kernel: KernelReport, widest: Widest) -> None:
        self.kernel, self.widest, self.accesses = kernel, widest, list[Priced]()
        fellows: defaultdict[tuple[str, str], _Fellows] = defaultdict(_Fellows)
        self._on: defaultdict[tuple[str, str], list[Priced]] = defaultdict(list)
        for each in kernel.accesses:
            if each.usage:
                own = fellows[each.access.kind, each.access.buffer]
                priced = Priced(each, each.usage, own)
                own.requests += priced.requests
                self.accesses.append(priced)
                self._on[each.access.space, each.access.buffer].append(priced)

    @cached_property
    def _memory_cycles(self) -> float:
        return sum(each.cycles for each in self.accesses)

    @cached_property
    def chief_coalesced(self) -> Priced | None:
        """Of the accesses to global memory whose threads are adjacent, the one that runs most."""
        adjacent = (each for each in self.accesses if each.is_global and each.are_adjacent)
        return max(adjacent, key=lambda each: each.usage.runs, default=None)

    @cached_property
    def chief_along_another_axis(self) -> Priced | None:
        """The same, of those that another of the thread's indices steps through by one element."""
        found = (x for x in self.accesses if x.is_global and (x.index_along_rows or "").endswith(_OTHER_THREAD_INDICES))
        return max(found, key=lambda each: each.usage.runs, default=None)

    def share_of(self, saved_cycles: float) -> float:
        """Of its time. Memory and arithmetic overlap, so where arithmetic takes longer there is little to save."""
        arithmetic = self.kernel.arithmetic_cycles
        before = hypot(self._memory_cycles, arithmetic)
        return 1 - hypot(max(0, self._memory_cycles - saved_cycles), arithmetic) / before if before else 0

    def on(self, space: str, buffer: str) -> Sequence[Priced]:
        return self._on[space, buffer]
