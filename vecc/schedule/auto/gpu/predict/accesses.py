"""The loads and stores that one access would become, and what a warp's each ask of L1."""

from __future__ import annotations

from math import ceil, gcd, prod

from msgspec import Struct

from vecc.analysis.stages.reads import row_axis
from vecc.cost.machines import Machine
from vecc.cost.resources import LINE_BYTES, SECTOR_BYTES, WARP_THREADS
from vecc.ir.stage import Split
from vecc.schedule.auto.choice import USUAL_VECTOR_BYTES, WORD_BYTES
from vecc.schedule.auto.features.bodies import AccessPattern
from vecc.schedule.auto.features.footprints import Run, byte_runs, stretches, units_touched
from vecc.schedule.auto.gpu.predict.launch import Share
from vecc.schedule.auto.rules import Situation

_SHARED_VECTOR_BYTES = 16
_LONGEST_GAP = 4
"""A wide load reaches over gaps of up to so many elements."""
_MOST_FIELDS = 16
_TRADING = 45
"""Instructions with which two threads trade a vector."""
RANDOM_CONFLICTS = 3.5
"""The most threads of a warp that meet in one of 32 banks, if each picks any."""


class Instructions(Struct, frozen=True):
    """For one run of a thread's straight-line code."""

    count: float
    words: float
    """The registers that they fill or empty."""
    shifts: float
    """Instructions that realign, unpack or pack."""
    rows: float
    """Addresses that have to be worked out."""
    sectors: float
    """Of a warp, for each instruction."""
    lines: float
    l1_cycles: float
    margins: float
    """The share of each row that is too near an end to be realigned."""


def instructions_for(
    access: AccessPattern, share: Share, is_shared: bool, situation: Situation, gpu: Machine
) -> Instructions:
    size, runs = access.type.bytes, byte_runs(access, share.lanes)
    elements = prod(run.values for run in runs) * _share_of_box(access, runs)
    rows, length = stretches(runs, size, 0 if access.is_write else _LONGEST_GAP * size)
    across_warp = byte_runs(access, share.warp, with_offsets=False)
    width, is_realigned = _width(access, share, length, across_warp, is_shared, situation)
    if width == size:
        count, words = elements, elements * -(-size // WORD_BYTES)
        rows = rows if all(each.is_plain for each in access.motions) else elements / _row_elements(access)
    else:
        own = stretches(byte_runs(access, share.lanes, with_offsets=False), size, _LONGEST_GAP * size)[1]
        halo = min(1, max(0, length - own))  # Its two sides are in different vectors.
        count = min(elements, rows * (ceil(length / width) + max(halo, is_realigned)))
        words = rows * -(-length // WORD_BYTES)
    shifts = (0.4 * elements if size < WORD_BYTES < 2 * width else 0) + (words + 2 * rows) * is_realigned

    is_aligned = (
        is_shared or not access.array.buffer or situation.variant_of(access.array) != "unaligned" or width > size
    )
    sectors = units_touched(across_warp, width, SECTOR_BYTES, is_aligned)
    lines = units_touched(across_warp, width, LINE_BYTES, is_aligned)
    if width == _SHARED_VECTOR_BYTES and length == 3 * width and not is_shared and _is_traded(access, share, situation):
        sectors, shifts = sectors / 2, shifts + _TRADING * rows
    cycles = max(_bank_turns(access, across_warp, width, is_shared), 0 if is_shared else lines / gpu.l1_lines_per_cycle)
    margins = _margins(access) if is_realigned and not access.is_write else 0
    return Instructions(count, words, shifts, rows, sectors, lines, cycles, margins)


def _margins(access: AccessPattern) -> float:
    """A row of a few fields has none, since vectors run across it."""
    row = prod(access.shape[row_axis(access.array) :])
    return min(1, 2 * USUAL_VECTOR_BYTES / access.type.bytes / row) if row > _MOST_FIELDS else 0


def _is_traded(access: AccessPattern, share: Share, situation: Situation) -> bool:
    """It follows `lower/gpu/sectors.py`."""
    reads = {each.array: each for each in share.placed.body.accesses if not each.is_write}.values()
    streams = [each for each in reads if not any(motion.scattered_by for motion in each.motions)]
    read_bytes, written_bytes = (sum(prod(a.shape) * a.type.bytes for a in each) for each in (streams, [access]))
    return access.is_write and situation.target.sm > 0 and read_bytes < 0.8 * written_bytes


def _share_of_box(access: AccessPattern, runs: list[Run]) -> float:
    """A stencil in the shape of a cross reads less than its box, unless lanes fill that in."""
    box = prod(len({point[axis] for point in access.points}) for axis in range(len(access.shape)))
    elements = prod(run.values for run in runs)
    return max(0.25, 1 - (box - len(access.points)) / elements)


def _row_elements(access: AccessPattern) -> int:
    """A gather's channels share an address."""
    return access.shape[-1] if len(access.shape) > 1 and access.motions[-1].is_plain and access.shape[-1] <= 4 else 1


def _width(
    access: AccessPattern, share: Share, length: float, across_warp: list[Run], is_shared: bool, situation: Situation
) -> tuple[int, bool]:
    """The bytes of each instruction, and whether they have to be shifted into place."""
    size, on_buffer = access.type.bytes, access.array.buffer is not None
    if (
        not access.motions
        or not access.motions[-1].is_plain
        or (on_buffer and situation.variant_of(access.array) == "strided")
    ):
        return size, False
    if _row_elements(access) > 1 and not access.motions[-2].is_plain:
        return size, False
    most = _SHARED_VECTOR_BYTES if is_shared else situation.target.vector_bytes
    width = min(most, 1 << (int(length).bit_length() - 1))
    width = max(size, gcd(width, round(across_warp[0].step)) if across_warp else width)
    if not on_buffer or situation.variant_of(access.array) != "unaligned":
        return width, False
    if width <= situation.narrow_boundaries.get(access.array.name, 0):
        return width, False
    return _unaligned_width(access, share, width)


def _unaligned_width(access: AccessPattern, share: Share, width: int) -> tuple[int, bool]:
    """As `_width`, in a buffer that may start off a boundary of `width` bytes."""
    size = access.type.bytes
    loops = (share.placed.loops, share.placed.nest.loops)
    tails = {step.tail for each in loops for step in each.transforms if isinstance(step, Split)}
    if "peel" not in tails and (access.is_write or "spread" not in tails):
        return size, False
    is_first = access.is_write or not any(each.is_write and each.array.buffer for each in share.placed.body.accesses)
    return width, width > size and not ("peel" in tails and is_first)


def _bank_turns(access: AccessPattern, across_warp: list[Run], width: int, is_shared: bool) -> float:
    least = max(1, min(WARP_THREADS, prod(run.values for run in across_warp)) * width / LINE_BYTES)
    if not across_warp:
        return least
    if any(each.scattered_by for each in access.motions[-1:]):
        return max(least, RANDOM_CONFLICTS if access.shape[-1] * access.type.bytes > LINE_BYTES else 1)
    step, threads = across_warp[0]
    if is_shared and step >= access.shape[-1] * access.type.bytes:
        return least  # Rows that are read down a column are padded.
    apart = gcd(max(1, round(step)), LINE_BYTES)
    return max(least, threads * apart / LINE_BYTES)
