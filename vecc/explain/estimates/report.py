"""Puts a timed call into a report: the table, each access's share of the work, and what the narrow ones lose."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import ceil

from msgspec.structs import replace

from vecc.analysis.memory.coalescing import Coalescing
from vecc.cost.accuracy import known_error
from vecc.cost.resources import LINE_BYTES, SECTOR_BYTES
from vecc.explain.estimates.narrowness import with_costs
from vecc.explain.estimates.timed import TimedCall, TimedLaunch
from vecc.explain.report.estimate import Conditions, EstimateReport, LaunchReport
from vecc.explain.report.model import AccessReport, KernelReport, Report
from vecc.explain.report.phrases import listing
from vecc.explain.report.ranking import NOTABLE_EXCESS

_BELOW_THE_LEAST = 0.9
"""A smaller shortfall is the error of sampling."""


def with_estimate(
    report: Report, call: TimedCall, conditions: Conditions, titles: Mapping[str, str], notes: Sequence[str] = ()
) -> Report:
    """`report` has at least the kernels that run. `titles` has a short name for each, by its symbol."""
    launches = {launch.cost.kernel: launch for launch in call.launches}
    if report.is_of_one_call:
        report = report.map_accesses(
            lambda kernel: (_as_sampled(e, launches.get(kernel.name)) for e in kernel.accesses)
        )
    kernels = {
        kernel.name: with_costs(kernel, launches[kernel.name], call) if kernel.name in launches else kernel
        for kernel in report.kernels
    }
    rows = tuple(_row(launch, kernels[name], titles[name], call) for name, launch in launches.items())
    notes = (
        *_past_the_memory(call),
        *notes,
        *(note for launch in call.launches for note in launch.cost.notes),
        *_below_the_least(rows),
    )
    estimate = EstimateReport(
        call.machine.name,
        call.seconds,
        call.copy_seconds,
        round(call.least_bytes),
        rows,
        f"the model is {known_error()}",
        conditions,
        tuple(dict.fromkeys(notes)),
    )
    return replace(report, kernels=tuple(kernels.values()), estimate=estimate)


def _as_sampled(each: AccessReport, launch: TimedLaunch | None) -> AccessReport:
    """Its coalescing was worked out for large strides and wide blocks, which this launch need not have.

    A stride that may be one element left it none. The samples are of the PTX, and so miss what `ptxas` merges.
    """
    counts = [count for count in launch.counts_of(each) if count.space == each.access.space] if launch else []
    if not (each.coalescing or each.step) or not counts or len(counts) != len(each.instructions):
        return each
    if each.step and each.coalescing and len(each.coalescing.requests) < len(counts):
        return each
    is_shared = each.access.space == "shared"
    cost = round(sum((count.l1_cycles if is_shared else count.sectors) / count.warp_executions for count in counts))
    unit_bytes = LINE_BYTES if is_shared else SECTOR_BYTES
    # Threads that share an address make the bytes seem more than they are.
    least = min(cost, sum(ceil(round(count.bytes / count.warp_executions) / unit_bytes) for count in counts))
    sampled, assumed = Coalescing(cost, least, ()), each.coalescing
    if assumed is None:
        return replace(each, coalescing=sampled)
    is_alike = (sampled.excess >= NOTABLE_EXCESS) == (assumed.excess >= NOTABLE_EXCESS)
    return each if is_alike and cost < 2 * assumed.cost < 4 * cost else replace(each, coalescing=sampled)


def _past_the_memory(call: TimedCall) -> Iterator[str]:
    if call.memory_bytes > call.machine.memory_bytes:
        what = "arrays and scratch" if any(call.scratch_bytes.values()) else "arrays"
        needed, room = (size_bytes / 2**30 for size_bytes in (call.memory_bytes, call.machine.memory_bytes))
        yield f"the {what} take {needed:,.1f} GiB, and do not fit in the {call.machine.name}'s {room:.0f} GiB of memory"


def _below_the_least(rows: Sequence[LaunchReport]) -> Iterator[str]:
    if titles := [each.title for each in rows if each.dram_bytes < _BELOW_THE_LEAST * each.least_bytes]:
        yield f"DRAM is below the least in {listing(titles, 3)}, whose writes stay in L2 until a later launch's"


def _row(launch: TimedLaunch, kernel: KernelReport, title: str, call: TimedCall) -> LaunchReport:
    cost, earlier = launch.cost, call.launches[: call.launches.index(launch)]
    filled = (name for name in launch.written if name in call.scratch_bytes)
    scratch = [name for name in filled if not any(name in each.written for each in earlier)]
    return LaunchReport(
        kernel.name,
        title,
        kernel.variant,
        launch.grid,
        cost.block,
        cost.registers,
        cost.occupancy,
        round(cost.dram_bytes * launch.pieces),
        round(call.least_bytes_of(launch)),
        sum(call.scratch_bytes[name] for name in scratch),
        launch.seconds,
        cost.limiter,
        kernel.edge_share or 0.0,
    )
