"""Bytes that a call moves and need not: a round trip through scratch, or an array that is read or written again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from vecc.cost import what_if
from vecc.cost.machines import Machine
from vecc.cost.resources import Resources
from vecc.explain.estimates.timed import TimedCall, TimedLaunch
from vecc.explain.report.model import ExtraTraffic, Finding, Report
from vecc.explain.report.units import size_text
from vecc.ir.errors import Span
from vecc.ir.wording import plural

_LEAST_EXCESS = 0.1
"""Of a buffer's bytes. Less is the overlap of tiles, or the error of sampling."""


class _Excess(NamedTuple):
    """What one launch moves of one buffer, past the least possible."""

    launch: TimedLaunch
    read_bytes: float
    write_bytes: float
    dram_read_bytes: float
    """The part of `read_bytes` that L2 does not have."""
    dram_write_bytes: float

    @property
    def seconds(self) -> float:
        in_l2 = _less_in_l2(self.read_bytes - self.dram_read_bytes, self.write_bytes - self.dram_write_bytes)
        return self.launch.saved_by(what_if.less_traffic(self.dram_read_bytes, self.dram_write_bytes), in_l2)


def extra_traffic(report: Report, call: TimedCall) -> Iterator[Finding]:
    kernels = {kernel.name for kernel in report.kernels}
    for name in dict.fromkeys(name for launch in call.launches for name in launch.cost.buffers):
        is_scratch = name in call.scratch_bytes
        users = (launch for launch in call.launches if name in launch.cost.buffers)
        if not (excesses := [excess for launch in users if (excess := _excess(launch, name, is_scratch))]):
            continue
        # Of the launches that are shown: the one that fills the scratch, or else the one that loses most.
        shown = [each for each in excesses if each.launch.cost.kernel in kernels] or excesses
        chief = shown[0] if is_scratch else max(shown, key=lambda each: each.seconds)
        kernel, kind = chief.launch.cost.kernel, "load" if chief.read_bytes > chief.write_bytes else "store"
        traffic, advice = _words(name, excesses, is_scratch)
        seconds = sum(each.seconds for each in excesses)
        span, message = _place(report, kernel, name, kind), f"{name} {traffic.predicate}"
        yield Finding("extra-traffic", kernel, span, message, advice, seconds, name, traffic=traffic)


def _excess(launch: TimedLaunch, name: str, is_scratch: bool) -> _Excess | None:
    use = launch.cost.buffers[name]
    least_read, least_written = (0, 0) if is_scratch else (use.first_read_bytes, use.first_written_bytes)
    read = max(use.read_bytes, use.dram_read_bytes) - least_read
    written = use.written_bytes - least_written
    if read + written <= _LEAST_EXCESS * max(use.read_bytes, use.written_bytes):
        return None
    from_dram, to_dram = max(0, use.dram_read_bytes - least_read), max(0, use.dram_write_bytes - least_written)
    return _Excess(launch, read, written, min(read, from_dram), min(written, to_dram))


def _less_in_l2(read_bytes: float, write_bytes: float) -> what_if.Change:
    def change(resources: Resources, machine: Machine) -> Resources:
        old = resources.traffic
        reads, writes = max(0, old.l2_read_bytes - read_bytes), max(0, old.l2_write_bytes - write_bytes)
        return replace(resources, traffic=replace(old, l2_read_bytes=reads, l2_write_bytes=writes))

    return change


def _words(name: str, excesses: list[_Excess], is_scratch: bool) -> tuple[ExtraTraffic, str]:
    """What happens to the buffer, and advice."""
    read = sum(each.read_bytes * each.launch.pieces for each in excesses)
    written = sum(each.write_bytes * each.launch.pieces for each in excesses)
    fuse = f"do the work of the launches that use {name} in one, a tile at a time"
    if is_scratch:
        trip = f"{size_text(written)} written and {size_text(read)} read back"
        return ExtraTraffic(f"makes a round trip through scratch memory: {trip}"), fuse
    first, excess = excesses[0].launch, f"{size_text(read + written)} more than the least possible"
    use = first.cost.buffers[name]
    if not written and not any(each.launch.cost.buffers[name].read_bytes for each in excesses):
        traffic = ExtraTraffic(f"is written with gaps, so its sectors are read first: {excess}", has_gaps=True)
        return traffic, f"lay {name} out so that what one launch writes of it is side by side"
    if len(excesses) == 1 and 2 * use.first_read_bytes > use.read_bytes and not written:
        advice = (
            f"keep what is read of {name} in registers or shared memory until its last use, "
            "or order the work so that the uses of an element are close together in time"
        )
        return ExtraTraffic(f"is read again after L2 has lost it: {excess}"), advice
    done = " and ".join(["read"] * (read > 0) + ["written"] * (written > 0))
    launches = plural(len(excesses), "later launch", "later launches")
    return ExtraTraffic(f"is {done} again by {launches}: {excess}"), fuse


def _place(report: Report, symbol: str, buffer: str, kind: str) -> Span | None:
    accesses = (each for kernel in report.kernels if kernel.name == symbol for each in kernel.accesses)
    own = (each for each in accesses if each.access.buffer == buffer and each.access.span)
    chief = max(own, key=lambda each: (each.access.kind == kind, each.share or 0), default=None)
    return chief.access.span if chief else None
