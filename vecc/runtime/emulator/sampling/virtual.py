"""Memory that is never allocated, and accesses that are never checked."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from vecc.runtime.emulator.access import AccessSite, MemoryAccess
from vecc.runtime.emulator.arrays import Array, put_rows, spread, take_rows
from vecc.runtime.emulator.batch import Batch
from vecc.runtime.emulator.group import ThreadGroup
from vecc.runtime.emulator.memory import MemoryRegion


class VirtualRegion(MemoryRegion, eq=False, kw_only=True):
    """A buffer whose `data` is empty."""

    contents: Callable[[Array, int], Array]
    """From offsets past `start` and a width to a matrix with that many bytes for each."""


def can_serve(region: MemoryRegion, site: AccessSite) -> bool:
    return site.space in ("generic", region.space) and region.end - region.start >= site.width


class UncheckedAccess(MemoryAccess):
    """Made-up data and skipped turns can lead to any address, so one outside its region is moved to the nearer end."""

    def __init__(
        self, site: AccessSite, batch: Batch, group: ThreadGroup, region: MemoryRegion, low: int, high: int
    ) -> None:
        self.site, self.batch, self.group, self.region, self.shadow = site, batch, group, region, None
        self.addresses = group.registers[site.address].view(np.int64)
        if not can_serve(region, site):
            self._check_addresses(low, high)
        self.offsets = self.addresses - region.origin
        if low < region.address or high > region.origin + region.end - site.width:
            self.offsets = self.offsets.clip(region.start, region.end - site.width)
        if site.kind == "atomic":
            # Each thread is alone at its address. Else a compare-and-swap loop would serve one thread a turn.
            self.rows = np.arange(len(group.threads))

    def read(self) -> Array:
        region, width = self.region, self.site.width
        if isinstance(region, VirtualRegion):
            data = region.contents(self.offsets - region.start, width)
        else:
            data = take_rows(region.data, self._stored_rows(), width)
        return spread(data, len(self.group.threads)) if self.site.kind == "atomic" else data

    def write(self, data: Array) -> None:
        if self.region.copy_bytes:
            put_rows(self.region.data, self._stored_rows(), data)

    def combine(self, operation: np.ufunc, values: Array) -> None:
        if self.region.copy_bytes:
            operation.at(self.region.data.view(values.dtype), self._stored_rows(), values)

    def unwritten(self) -> None:
        return None

    def padding(self) -> Array:
        """Any byte may take an undefined value, as padding may."""
        return np.ones((len(self.group.threads), self.site.width), bool)

    def _stored_rows(self) -> Array:
        offsets, region, threads = self.offsets, self.region, self.group.threads
        if region.copy_bytes:
            copies = threads >> self.batch.block_shift if region.space == "shared" else threads
            offsets = offsets + copies * region.copy_bytes
        return offsets >> self.site.width.bit_length() - 1
