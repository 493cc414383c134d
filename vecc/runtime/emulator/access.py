"""One instruction's access to memory, by every thread of a group, with all the checks on it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from vecc.ir.errors import Error
from vecc.runtime.emulator.arrays import Array, first, is_increasing, put_rows, spread, take_rows
from vecc.runtime.emulator.batch import Batch, Run
from vecc.runtime.emulator.group import WARP_SHIFT, Slot, ThreadGroup
from vecc.runtime.emulator.memory import DYNAMIC_SHARED_ADDRESS, MemoryRegion
from vecc.runtime.emulator.races import ATOMIC, CROWD, OTHER_BLOCKS, LateWrites, Shadow, Visitors

_SECTOR_SHIFT = 5
_VERBS = {"load": "reads", "store": "writes", "atomic": "updates"}


class AccessSite(Struct, frozen=True):
    """What an instruction does to memory, whichever threads run it."""

    kind: str
    space: str
    width: int
    address: Slot
    is_atomic: bool = False
    """Atomics and volatile accesses do not race with one another."""
    is_cached: bool = False
    """A `.nc` load may see stale data, so it races with any write in the launch, even by its own thread."""

    def runner(self, act: Callable[[MemoryAccess], None], reads: tuple[Slot, ...], writes: tuple[Slot, ...]) -> Run:
        """`act` is called for each region that the threads touch, once their addresses have passed."""

        def run(batch: Batch, group: ThreadGroup) -> None:
            batch.require_defined(group, self.address, "makes an address from")
            addresses = group.registers[self.address].view(np.int64)
            if batch.current.observer:
                batch.current.observer(batch.instruction, group.values(self.address))
            low, high = int(addresses.min()), int(addresses.max())
            region = batch.region_near(low)
            if region is batch.region_near(high):
                act(batch.access(self, batch, group, region, low, high))
                return

            def run_part(index: int, part: ThreadGroup) -> None:
                own = part.registers[self.address].view(np.int64)
                act(batch.access(self, batch, part, batch.regions[index], int(own.min()), int(own.max())))

            labels = np.searchsorted(batch.borders, addresses, "right")
            group.run_in_parts(labels, (self.address, *reads), writes, run_part)

        return run


class DynamicSharedError(Error):
    """A fault at an address in dynamic shared memory, whose size the launch sets."""


class MemoryAccess:
    """Data is a matrix of bytes, with a row for each thread. A read-only load from one address has one row for all."""

    def __init__(
        self, site: AccessSite, batch: Batch, group: ThreadGroup, region: MemoryRegion, low: int, high: int
    ) -> None:
        self.site, self.batch, self.group, self.region = site, batch, group, region
        self.addresses = group.registers[site.address].view(np.int64)
        self._check_addresses(low, high)
        self.offsets = self.addresses - region.origin
        if region.copy_bytes:
            copies = group.threads >> batch.block_shift if region.space == "shared" else group.threads
            self.offsets = self.offsets + copies * region.copy_bytes
        if region.writable:
            self.offsets = spread(self.offsets, len(group.threads))
        self.rows = self.offsets >> site.width.bit_length() - 1
        self.shadow = batch.shadow(region)
        if region.space == "global":
            self._count(low)

    def fault(self, row: int, why: str) -> Error:
        where = self.region.describe(self.address(row))
        what = f"{_VERBS[self.site.kind]} {self.site.width} {'bytes' if self.site.width > 1 else 'byte'} at {where}"
        error = self.batch.fault(self.group, row, f"{what}, {why}")
        return DynamicSharedError(*error.args) if self.region.address == DYNAMIC_SHARED_ADDRESS else error

    def address(self, row: int) -> int:
        return int(self.addresses[row % len(self.addresses)])

    def read(self) -> Array:
        return take_rows(self.region.data, self.rows, self.site.width)

    def unwritten(self) -> Array | None:
        if self.region.written is None:
            return None
        written = take_rows(self.region.written, self.rows, self.site.width)
        return None if written.all() else ~written

    def note_load(self) -> Array | None:
        """For each byte, the stamp of a write that the load races with, or 0. None if there is no race."""
        site, shadow = self.site, self.shadow
        if not shadow:
            return None
        visit = self.batch.visit(self.group, OTHER_BLOCKS if site.is_cached else 0)
        rivals = self._earlier_rivals(self._writers(shadow), visit.visitors()) if shadow.is_written else None
        shadow.is_read = True
        if site.is_atomic:
            return rivals
        shadow.has_plain_access = True
        shadow.note_later("readers", self.offsets, site.width, visit)
        if late := self.batch.current.known_late_writes.get(self.region.address):
            later = late.rivals(self.offsets, site.width, visit.visitors(), self.region.space == "shared")
            rivals = later if rivals is None else np.maximum(rivals, later)
        return rivals

    def write(self, data: Array) -> None:
        """Threads that update one address atomically must all give its final value."""
        region, shadow = self.region, self.shadow
        self._check_write(data)
        put_rows(region.data, self.rows, data)
        if region.written is not None:
            put_rows(region.written, self.rows, np.ones(data.shape, bool))
        if shadow and not self.site.is_atomic and not is_increasing(self.rows) and (lost := self.read() != data).any():
            self._raise_race(self._by_byte(self._writers(shadow)) * lost)

    def combine(self, operation: np.ufunc, values: Array) -> None:
        """An atomic update whose order does not matter."""
        self._check_write(None)
        operation.at(self.region.data.view(values.dtype), self.rows, values)

    def padding(self) -> Array | None:
        """Flags for the bytes that belong to no element."""
        elements = self.region.elements
        return elements.gaps(self.offsets - self.region.start, self.site.width) if elements else None

    def _earlier_rivals(self, writers: Array, visitors: Visitors) -> Array | None:
        if self.site.is_atomic:
            writers = writers * (writers & ATOMIC == 0)
        if self.site.is_cached:
            return self._by_byte(writers) if writers.any() else None
        # Plain writes that crowd wrote the same value, so it is enough to come after one of them.
        rivalry = visitors.rivalry(writers & ~((writers & ATOMIC == 0) * CROWD))
        return None if rivalry is None else self._by_byte(writers * (rivalry != 0))

    def _check_write(self, data: Array | None) -> None:
        site, region, shadow = self.site, self.region, self.shadow
        if region.owned and (gaps := region.owned.gaps(self.offsets - region.start, site.width)) is not None:
            row, column = first(gaps)
            raise self.fault(row, f"and byte {self.address(row) + column - region.address} is a gap between elements")
        if not shadow:
            return
        visit = self.batch.visit(self.group, ATOMIC if site.is_atomic else 0)
        shadow.is_written = True
        shadow.has_plain_access |= not site.is_atomic
        if region.space == "shared" and not shadow.has_plain_access:
            shadow.note_later("writers", self.offsets, site.width, visit)
            return
        visitors = visit.visitors()
        if shadow.is_read and shadow.has_plain_access:
            self._note_late_write(shadow, visitors)
        writers = self._writers(shadow)
        if (rivalry := visitors.rivalry(writers)) is not None and shadow.has_plain_access:
            mixed = self._by_byte((writers & ATOMIC != 0) != site.is_atomic)
            clash = mixed if site.is_atomic else mixed | (self.read() != data)
            if (racing := self._by_byte(rivalry != 0) & clash).any():
                self._raise_race(self._by_byte(writers) * racing)
        shadow.is_read |= site.kind == "atomic"
        if shadow.is_read and region.space == "global" and not writers.all():
            self._keep_for_undo(self.rows[~writers.all(axis=1)] if writers.any() else self.rows)
        shadow.note_write(self.offsets, site.width, visitors, rivalry)

    def _keep_for_undo(self, rows: Array) -> None:
        for array in (self.region.data, self.region.written):
            if array is not None:
                self.batch.current.undo.append((array, rows, take_rows(array, rows, self.site.width)))

    def _writers(self, shadow: Shadow) -> Array:
        return shadow.stamps("writers", self.offsets, self.site.width)

    def _note_late_write(self, shadow: Shadow, visitors: Visitors) -> None:
        if (raced := visitors.rivalry(shadow.stamps("readers", self.offsets, self.site.width))) is not None:
            late = self.batch.current.late_writes.setdefault(self.region.address, LateWrites())
            late.add(self.offsets, self._by_byte(raced), visitors)

    def _raise_race(self, rivals: Array) -> None:
        row, column = first(rivals)
        raise self.fault(row, f"in a race with {self.batch.describe_write(int(rivals[row, column]))}")

    def _by_byte(self, cells: Array) -> Array:
        return np.repeat(cells, self.site.width // cells.shape[1], axis=1)

    def _check_addresses(self, low: int, high: int) -> None:
        site, region, addresses = self.site, self.region, self.addresses
        if site.space not in ("generic", region.space) or (site.space == "generic" and not region.end):
            what = f"{_VERBS[site.kind]} the address {self.address(0) % 2**64:#x}"
            raise self.batch.fault(self.group, 0, f"{what}, which is outside all {site.space} memory")
        last = region.origin + region.end - site.width
        if low < region.address or high > last:
            (row,) = first((addresses < region.address) | (addresses > last))
            raise self.fault(row, f"outside its {region.end - region.start} bytes")
        if np.bitwise_or.reduce(addresses) & site.width - 1:
            (row,) = first(addresses & site.width - 1)
            raise self.fault(row, f"and the address is misaligned: {self.address(row) % site.width} past a multiple")
        if site.kind != "load" and not region.writable:
            raise self.fault(0, "which is read-only")

    def _count(self, low: int) -> None:
        counts, group = self.batch.current.counts, self.group
        if self.site.kind == "load":
            counts.global_loads += len(group.threads)
        else:
            counts.global_stores += len(group.threads)
        if len(self.addresses) == 1:
            counts.sectors += group.warp_count
            return
        sectors = (self.addresses >> _SECTOR_SHIFT) - (low >> _SECTOR_SHIFT) | group.threads >> WARP_SHIFT << 44
        if (sectors[1:] < sectors[:-1]).any():
            sectors.sort()
        counts.sectors += 1 + int(np.count_nonzero(sectors[1:] != sectors[:-1]))
