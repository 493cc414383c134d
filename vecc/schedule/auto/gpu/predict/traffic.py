"""What a kernel's accesses of global memory would move through L2 and DRAM."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from operator import itemgetter

from msgspec import Struct

from vecc.cost.machines import Machine
from vecc.cost.resources import SECTOR_BYTES
from vecc.cost.time import l2_hit_share
from vecc.ir.stage import Array, Stage
from vecc.ir.stmt import LoopKind
from vecc.schedule.auto.features.bodies import AccessPattern
from vecc.schedule.auto.features.footprints import byte_runs, units_touched
from vecc.schedule.auto.features.motion import moved_by
from vecc.schedule.auto.gpu.predict.launch import PredictedLaunch, Share
from vecc.schedule.auto.rules import Situation

_MOST_KERNELS_BACK = 3
_TRAFFIC_BETWEEN_USES = 2
"""Between the writing of a scratch byte and its reading, about this many times the array's size passes through L2."""


class Moved(Struct, frozen=True):
    """By one access, over the whole launch."""

    l2_bytes: float
    dram_bytes: float


def moved_bytes(
    accesses: Sequence[tuple[AccessPattern, Share]],
    launch: PredictedLaunch,
    resident: int,
    gpu: Machine,
    warm: Mapping[Array, float],
) -> list[Moved]:
    """`resident` blocks share an SM. Several bodies may read one array, as the passes of a softmax do."""
    in_block = [_block_bytes(access, share) * launch.strides for access, share in accesses]
    largest = {
        access.array: size for size, (access, _) in sorted(zip(in_block, accesses, strict=True), key=itemgetter(0))
    }
    sizes = {access.array: prod(access.shape) * access.array.point_bytes for access, _ in accesses}
    read = dict.fromkeys(access.array for access, _ in accesses if not access.is_write)

    def read_by(blocks: int) -> float:
        """Blocks share what all of them read, such as a norm's weights."""
        return sum(min(sizes[array], largest[array] * blocks) for array in read)

    l1_misses = 1 - min(1, gpu.l1_bytes / 2 / max(1, read_by(resident)))
    running_bytes = read_by(min(launch.blocks, resident * gpu.sms))
    l2_misses = 1 - l2_hit_share(running_bytes, gpu)
    if any(leaf.team.backwards for _, share in accesses for leaf in share.placed.loops.leaves):
        # A pass finds the end of the one before it, however long they are.
        l2_misses = min(l2_misses, max(0, 1 - gpu.l2_resident_bytes / max(1, running_bytes)))

    sweeps = [_sweeps(access, share) for access, share in accesses]
    swept = {access.array for (access, _), times in zip(accesses, sweeps, strict=True) if times > 1}
    sweep_bytes = sum(size / (1 if array in swept else max(sweeps)) for array, size in sizes.items())

    found, left = [], dict[tuple[object, ...], float]()
    for (access, _), size, times in zip(accesses, in_block, sweeps, strict=True):
        key, whole = (access.array, access.is_write), size * launch.blocks
        distinct = min(whole / times, sizes[access.array])
        new = min(distinct, left.setdefault(key, sizes[access.array]))
        left[key] -= new
        is_repeat = new < distinct / 2
        again = distinct * (l2_misses * is_repeat + (times - 1) * (1 - l2_hit_share(sweep_bytes, gpu)))
        in_l2 = l2_hit_share(_TRAFFIC_BETWEEN_USES * sizes[access.array], gpu)
        if access.array.buffer:
            in_l2 = 0 if access.is_write else warm.get(access.array, 0)
        found.append(Moved(whole * (l1_misses if is_repeat else 1), new * (1 - in_l2) + again))
    return found


def left_in_l2(stage: Stage, situation: Situation, gpu: Machine) -> dict[Array, float]:
    """The share of each array that the last few kernels have read, and that L2 still has when this one comes to it.

    Kernels go through their arrays in the same order. So a sector waits for the rest of the one kernel, the start of
    the other, and all that run between.
    """

    def bytes_of(arrays: set[Array]) -> int:
        return sum(prod(situation.sizes.shape(each)) * each.point_bytes for each in arrays)

    roots, found, own = situation.program.roots, dict[Array, float](), _touched_by(stage)
    position = next((n for n, each in enumerate(roots) if each.name == stage.name), 0)
    for earlier in reversed(roots[max(0, position - _MOST_KERNELS_BACK) : position]):
        read, touched = {call.ref.func for call in earlier.calls()}, _touched_by(earlier)
        share = l2_hit_share((bytes_of(touched | found.keys()) + bytes_of(own | found.keys())) / 2, gpu)
        found |= {each: share * (each in read) for each in touched - found.keys()}
    return found


def _touched_by(stage: Stage) -> set[Array]:
    return {call.ref.func for call in stage.calls()} | {each.target.func for each in stage.assignments}


def _block_bytes(access: AccessPattern, share: Share) -> float:
    return SECTOR_BYTES * units_touched(byte_runs(access, share.block), access.type.bytes, SECTOR_BYTES)


def _sweeps(access: AccessPattern, share: Share) -> int:
    """An outer loop over blocks that does not move the access reads all of it again."""
    moving = moved_by(access.motions)
    sweeps = 1
    for loop, move in share.placed.path.items():
        on_blocks = loop.leaf.kind in (LoopKind.BLOCK, LoopKind.GRID)
        if not on_blocks or not moving.isdisjoint(each.variable for each in move(1, loop.extent)):
            break
        sweeps *= loop.extent
    return sweeps
