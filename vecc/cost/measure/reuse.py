"""Which of a block's sectors it has touched before, and how long ago: what L1 and L2 can do for one block."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec import Struct

from vecc.cost.machines import Machine
from vecc.cost.measure.requests import Requests, Touches, run_starts
from vecc.cost.measure.spans import spanned_sectors
from vecc.cost.measure.trace import Trace
from vecc.cost.resources import SECTOR_BYTES, Resources
from vecc.cost.time import blocks_sharing_an_sm, l1_cache_bytes, l2_hit_share, resident_blocks
from vecc.runtime.emulator.arrays import Array
from vecc.runtime.emulator.memory import MemoryRegion

_SECTOR_BITS = 43
_FILL_SHIFT, _PAGE_SHIFT = 1, 5
"""From a sector to the 64 bytes that DRAM reads at once, and to a page of 1 KiB."""
_L1_LOSS_SHARES = (0.75, 1.25)
"""L1 begins to lose sectors, and has lost all, once these shares of its size have passed through it. Guessed."""
_SHARED_TABLE_L1_SHARE = 0.5
"""The part of L1 that a table, which all blocks read, keeps while other data streams through. Guessed."""
_BATCH_TOUCHES = 1 << 17
"""Blocks are followed a few at a time. Arrays of this length stay in the host's cache, and their memory is reused."""


class Stream(Struct, frozen=True, eq=False):
    """The loads from one buffer, or the writes to it. Bytes are over the whole launch."""

    region: MemoryRegion
    is_write: bool
    block_bytes: float
    """The distinct bytes of each block, summed."""
    distinct_bytes: float
    """Of all blocks together. It is an upper bound, which is tight if blocks share nothing or leave no gaps."""
    start: int
    stop: int
    """The bytes from its lowest sector to its highest."""
    again_bytes: float
    """What a block comes back to after L2 has lost it."""
    l2_bytes: float
    """What passes between L1 and L2."""
    fills_per_sector: float
    pages_per_sector: float
    """How many pieces of 64 bytes and of 1 KiB a block touches, for each of its sectors."""
    probe_sectors: tuple[Array, ...]
    """The distinct sectors of each of the sample's probes, in order."""


class Reuse(Struct, frozen=True):
    streams: list[Stream]
    site_streams: Array
    """For each site, the position of its stream, or -1 if it is not in global memory."""
    miss_chances: Array
    """For each request, that it has to wait for L2."""


class _Sorted(Struct, frozen=True):
    """The touches of some consecutive blocks of the sample, in order of stream, block, sector and time."""

    blocks: range
    request: Array
    sector: Array
    stream: Array
    block: Array
    """Counted from the first of `blocks`."""
    event: Array
    multiple: Array
    is_first: Array
    """Whether it is its block's first touch of the sector."""


class _Tally(Struct):
    """What the blocks so far have done with one stream. Bytes are as in `Stream`."""

    region: MemoryRegion
    is_write: bool
    skips_l1: bool = False
    """Whether any touch does."""
    block_bytes: float = 0
    l2_bytes: float = 0
    ends: list[int] = []
    """The lowest and the highest sector of each batch."""
    sectors: int = 0
    fills: int = 0
    pages: int = 0
    """The distinct sectors, pieces of 64 bytes and pages of each sampled block, summed."""
    returns: list[tuple[Array, Array]] = []
    """The distances after which L2 may have lost a sector, and the bytes that come back after each."""
    probe_sectors: dict[int, Array] = {}


def find_reuse(trace: Trace, requests: Requests, touches: Touches, shape: Resources, machine: Machine) -> Reuse:
    """`shape` gives the launch's blocks and what they hold, which decide each block's share of the caches."""
    keys: dict[tuple[MemoryRegion, bool], int] = {}
    site_streams = np.array(
        [
            keys.setdefault((site.region, site.kind != "load"), len(keys)) if site.region.space == "global" else -1
            for site in trace.sites
        ],
        np.int64,
    )
    miss_chances = np.zeros(len(requests.event))
    if not keys:
        return Reuse([], site_streams, miss_chances)
    caches, tallies = _Caches(trace, shape, machine), [_Tally(*key) for key in keys]
    stream_buffers = np.array([[region for region, _ in keys].index(region) for region, _ in keys])
    request_streams = site_streams[requests.site]
    skips_l1 = np.array([site.skips_l1 or site.kind != "load" for site in trace.sites])[requests.site]
    for batch in _batches(trace, requests, touches, request_streams):
        distances = caches.within_spans(caches.distance_bytes(batch), batch, stream_buffers[batch.stream])
        bounds = np.searchsorted(batch.stream, np.arange(len(keys) + 1))
        for n in np.flatnonzero(np.diff(bounds)):
            part = slice(bounds[n], bounds[n + 1])
            chances = caches.follow(tallies[n], batch, part, distances[part], skips_l1[batch.request[part]])
            np.maximum.at(miss_chances, batch.request[part], chances)
    streams, shares = zip(*map(caches.total, tallies), strict=True)
    return Reuse(list(streams), site_streams, miss_chances * np.array(shares)[request_streams])


def _batches(trace: Trace, requests: Requests, touches: Touches, streams: Array) -> Iterator[_Sorted]:
    """`streams` has each request's."""
    blocks = (requests.warp >> trace.warp_shift).astype(np.int16)
    counts = requests.sectors * (streams >= 0)
    firsts, by_block = counts.cumsum() - counts, np.argsort(blocks, kind="stable")
    block_touches = np.bincount(blocks, counts)
    cuts = np.append(run_starts((block_touches.cumsum() - block_touches) // _BATCH_TOUCHES), len(block_touches))
    for (low, high), own in zip(
        pairwise(cuts), np.split(by_block, blocks[by_block].searchsorted(cuts[1:-1])), strict=True
    ):
        lengths, block = counts[own], blocks[own].astype(np.int64) - low
        sector = touches.sector[np.repeat(firsts[own] - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())]
        keys = np.repeat(streams[own] * (high - low) + block << _SECTOR_BITS, lengths) | sector
        order = np.argsort(keys, kind="stable")
        rows, is_first = np.repeat(np.arange(len(own)), lengths)[order], np.zeros(len(order), bool)
        is_first[run_starts(keys[order])] = True
        stream, event, multiple = (each[own][rows] for each in (streams, requests.event, requests.multiple))
        yield _Sorted(range(low, high), own[rows], sector[order], stream, block[rows], event, multiple, is_first)


class _Caches:
    """A cache holds a sector until the blocks that share it have brought in as many bytes as it has room for."""

    def __init__(self, trace: Trace, shape: Resources, machine: Machine) -> None:
        self._trace, self._machine = trace, machine
        self._l1_bytes = max(1, l1_cache_bytes(shape, machine))
        self._l1_block_bytes = self._l1_bytes / blocks_sharing_an_sm(shape, machine)
        self._running_blocks = min(shape.blocks, resident_blocks(shape, machine) * machine.sms)
        self._sms = min(shape.blocks, machine.sms)
        self._repeats = [each.repeats.reshape(len(trace.sample.blocks), -1).max(axis=1) for each in trace.windows]

    def distance_bytes(self, touches: _Sorted) -> Array:
        """For each touch but a first, what its block has brought in since it last touched the sector."""
        places = touches.event * len(touches.blocks) + touches.block
        # What is touched often counts once towards a distance, so leave out the touches that surely hit.
        may_miss = touches.is_first | (self._distances(touches.blocks, places, places) > self._l1_block_bytes)
        footprints = np.bincount(touches.block, touches.is_first * touches.multiple) * SECTOR_BYTES
        return np.asarray(
            np.minimum(self._distances(touches.blocks, places, places[may_miss]), footprints[touches.block])
        )

    def within_spans(self, distances: Array, touches: _Sorted, buffers: Array) -> Array:
        """A long distance counts a sector twice if a pass turns back over a row, or stores where it loads."""
        is_far = distances * self._running_blocks > self._machine.l2_resident_bytes
        if not len(far := np.flatnonzero(is_far & ~touches.is_first)):
            return distances
        time = touches.block * len(self._trace.events) + touches.event
        spans = sum(
            spanned_sectors(time[buffers == each], touches.sector[buffers == each], time[far - 1], time[far])
            for each in np.unique(buffers)
        )
        distances[far] = np.minimum(distances[far], spans * SECTOR_BYTES)
        return distances

    def follow(self, tally: _Tally, touches: _Sorted, part: slice, distances: Array, skips_l1: Array) -> Array:
        """Adds one stream's part of a batch to its tally. Gives each touch's chance of waiting for L2."""
        sample, blocks = self._trace.sample, touches.blocks
        weights = sample.weights[blocks.start : blocks.stop]
        block, sector, is_first = touches.block[part], touches.sector[part], touches.is_first[part]
        touch_bytes = touches.multiple[part] * SECTOR_BYTES
        own_bytes, is_new = _footprints(len(blocks), block, sector, is_first * touch_bytes)
        is_new = is_new[block] * is_first
        distances = np.where(is_first, own_bytes[block], distances)
        is_lost = np.interp(distances / self._l1_block_bytes, _L1_LOSS_SHARES, (0, 1))
        misses = np.where(skips_l1, 1.0, is_new + (1 - is_new) * is_lost)
        launch_bytes = touch_bytes * weights[block]

        tally.skips_l1 |= bool(skips_l1.any())
        tally.block_bytes += float(own_bytes @ weights)
        tally.l2_bytes += float((misses * launch_bytes).sum())
        tally.ends += int(sector.min()), int(sector.max())
        is_far = (is_new < 1) & (distances * self._running_blocks > self._machine.l2_resident_bytes)
        far, which = np.unique(distances[is_far], return_inverse=True)
        tally.returns.append((far, np.bincount(which, (1 - is_new[is_far]) * launch_bytes[is_far])))
        firsts = block[is_first] << _SECTOR_BITS | sector[is_first]
        tally.sectors += len(firsts)
        tally.fills += len(run_starts(firsts >> _FILL_SHIFT))
        tally.pages += len(run_starts(firsts >> _PAGE_SHIFT))
        for probe in (each for each in sample.probes if each in blocks):
            tally.probe_sectors[probe] = sector[is_first & (block == probe - blocks.start)]

        # A warp that needs a sector which another has just asked for waits as long.
        event = touches.event[part]
        is_asked = np.r_[False, ~is_first[1:] & (event[1:] == event[:-1])]
        return np.asarray(misses[np.maximum.accumulate(np.where(is_asked, 0, np.arange(len(event))))])

    def total(self, tally: _Tally) -> tuple[Stream, float]:
        """Also the share of a block's misses that remain when other blocks have run on its SM before it."""
        start, stop = min(tally.ends) * SECTOR_BYTES, (max(tally.ends) + 1) * SECTOR_BYTES
        block_bytes, share = tally.block_bytes, 1.0
        distinct_bytes = min(stop - start, block_bytes)
        if tally.l2_bytes and not tally.skips_l1:
            # Blocks find a small table where those before them on the SM left it.
            kept = min(1, _SHARED_TABLE_L1_SHARE * self._l1_bytes / distinct_bytes)
            share = min(1, 1 - kept + self._sms * distinct_bytes / tally.l2_bytes)
        distances, returning_bytes = map(np.concatenate, zip(*tally.returns, strict=True))
        again_bytes = float(returning_bytes @ self._l2_miss_shares(distances, distinct_bytes, block_bytes))
        probes = tuple(tally.probe_sectors.get(probe, np.zeros(0, np.int64)) for probe in self._trace.sample.probes)
        counts = (block_bytes, distinct_bytes, start, stop, again_bytes, tally.l2_bytes * share)
        spread = (tally.fills / tally.sectors, tally.pages / tally.sectors)
        return Stream(tally.region, tally.is_write, *counts, *spread, probes), share

    def _l2_miss_shares(self, distances: Array, distinct_bytes: float, block_bytes: float) -> Array:
        """The other blocks that are running go as far meanwhile, but what they share takes room only once."""
        machine = self._machine
        own_share = distinct_bytes / block_bytes if block_bytes else 1
        together = distances * max(1, self._running_blocks * own_share)
        ends = (machine.l2_resident_bytes, machine.l2_bytes)
        return np.asarray(np.interp(together, ends, [1 - l2_hit_share(end, machine) for end in ends]))

    def _distances(self, blocks: range, places: Array, counted: Array) -> Array:
        """For each touch, the bytes of counted touches that its block has made since the touch before it in order.

        A place is an event and a block. Skipped turns count at their loop's end. A sector that two of its windows share
        was likely used between them.
        """
        during = np.bincount(counted, minlength=len(self._trace.events) * len(blocks)).reshape(-1, len(blocks))
        with_skipped = during.astype(float)
        for window, repeats in zip(self._trace.windows, self._repeats, strict=True):
            skipped = repeats[blocks.start : blocks.stop] * with_skipped[window.events].sum(axis=0)
            with_skipped[window.loop_end - 1] += skipped
        clocks = with_skipped.cumsum(axis=0) - with_skipped + during
        return np.asarray(np.diff(clocks.ravel()[places], prepend=0) * SECTOR_BYTES)


def _footprints(blocks: int, block: Array, sector: Array, first_bytes: Array) -> tuple[Array, Array]:
    """Each block's distinct bytes, and the share of its first touches that are truly first.

    A sector that a skipped turn touched seems new. But no block has more distinct bytes than it spans.
    """
    seeming, spans = np.bincount(block, first_bytes, blocks), np.zeros(blocks)
    starts = run_starts(block)
    spans[block[starts]] = (np.maximum.reduceat(sector, starts) - sector[starts] + 1) * SECTOR_BYTES
    distinct = np.minimum(seeming, spans)
    return distinct, distinct / np.maximum(seeming, 1)
