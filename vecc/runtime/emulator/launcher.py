"""One launch: check its shape, then run its blocks a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import inf, prod
from operator import attrgetter

import numpy as np

from vecc.ir.errors import Error
from vecc.ir.plan import GRID_LIMITS
from vecc.ptx import Function, Module
from vecc.runtime.emulator.access import MemoryAccess
from vecc.runtime.emulator.arrays import put_rows
from vecc.runtime.emulator.batch import Batch, Geometry, Observer, Pass, Shape
from vecc.runtime.emulator.counts import Counts
from vecc.runtime.emulator.decoder import DecodedKernel, decode
from vecc.runtime.emulator.group import ThreadGroup
from vecc.runtime.emulator.memory import DYNAMIC_SHARED_ADDRESS, AddressSpace, MemoryRegion
from vecc.runtime.emulator.races import THREAD_BITS
from vecc.runtime.emulator.scheduler import run_batch
from vecc.runtime.emulator.special import SPECIAL_REGISTERS
from vecc.runtime.emulator.variables import Argument, module_variables, parameter_regions

Progress = Callable[[int, int], None]

BATCH_THREADS = 1 << 15
_SWAP_BATCH_THREADS = 1 << 11
"""A compare-and-swap loop may serve one thread a turn, so its cost is the square of the batch."""
_BATCH_BYTES = 1 << 23
_BLOCK_LIMITS = (1024, 1024, 64)
_MAX_BLOCK_THREADS = 1024
_MAX_SHARED_BYTES = 227 << 10
_MAX_LOCAL_BYTES = 512 << 10


def launch(
    module: Module,
    kernel: str,
    grid: Sequence[int],
    block: Sequence[int],
    arguments: Sequence[Argument],
    memory: AddressSpace,
    *,
    blocks: Iterable[Sequence[int]] | None = None,
    shared_bytes: int = 0,
    progress: Progress | None = None,
    observer: Observer | None = None,
    max_warp_instructions: float = inf,
) -> Counts:
    """Run `kernel`, or only its `blocks`. `shared_bytes` is the size of dynamic shared memory."""
    function = find_kernel(module, kernel)
    geometry = checked_geometry(function, grid, block, blocks)
    with np.errstate(all="ignore"):
        decoded = decode(module, function)
        addresses = {name: region.address for name, region in module_variables(module, memory).items()}
        regions = parameter_regions(kernel, decoded.parameters, arguments) + memory.regions
        first = Pass(module, kernel, geometry, observer, max_warp_instructions)
        _run(first, decoded, regions, addresses, shared_bytes, progress)
        if first.late_writes:
            for array, rows, values in reversed(first.undo):
                put_rows(array, rows, values)
            first.shadows.clear()
            second = Pass(module, kernel, geometry, known_late_writes=first.late_writes, lines=first.lines)
            _run(second, decoded, regions, addresses, shared_bytes, None)
    return first.counts


def find_kernel(module: Module, name: str) -> Function:
    function = module.functions.get(name)
    if not function or not function.is_kernel:
        raise Error(f"{module.file} has no kernel named {name}")
    return function


def checked_geometry(
    kernel: Function, grid: Sequence[int], block: Sequence[int], blocks: Iterable[Sequence[int]] | None
) -> Geometry:
    grid, block = _three_axes(grid, 1), _three_axes(block, 1)
    for what, shape, limits in (("grid", grid, GRID_LIMITS), ("block", block, _BLOCK_LIMITS)):
        if not all(1 <= extent <= limit for extent, limit in zip(shape, limits, strict=True)):
            raise Error(f"{kernel.name}: the {what} {shape} is not between (1, 1, 1) and {limits}")
    if prod(block) > (limit := min(_MAX_BLOCK_THREADS, prod(kernel.max_threads or _BLOCK_LIMITS))):
        raise Error(f"{kernel.name}: the block {block} has more than {limit} threads")
    if kernel.required_threads not in (None, block):
        raise Error(f"{kernel.name}: the block is {block}, and .reqntid says {kernel.required_threads}")
    chosen = None
    if blocks is not None:
        indices = np.array([_three_axes(index, 0) for index in blocks], np.int64).reshape(-1, 3)
        if ((indices < 0) | (indices >= grid)).any():
            raise Error(f"{kernel.name}: a chosen block is outside the grid {grid}")
        numbers = indices @ np.array([1, grid[0], grid[0] * grid[1]])
        chosen = np.array(sorted(set(numbers.tolist())), np.int64)  # `np.unique` would import all of `numpy.ma`.
    geometry = Geometry(grid, block, chosen)
    if geometry.block_count << geometry.block_shift > THREAD_BITS:
        raise Error(f"{kernel.name}: {geometry.block_count} blocks are too many for the emulator")
    return geometry


def _three_axes(values: Sequence[int], rest: int) -> Shape:
    x, y, z, *_ = (*map(int, values), rest, rest, rest)
    return x, y, z


def _run(
    current: Pass,
    decoded: DecodedKernel,
    regions: list[MemoryRegion],
    addresses: dict[str, int],
    shared_bytes: int,
    progress: Progress | None,
) -> None:
    geometry = current.geometry
    step = blocks_per_batch(current, decoded, shared_bytes)
    for start in range(0, geometry.block_count, step):
        blocks = range(start, min(start + step, geometry.block_count))
        own = private_regions(decoded, geometry, len(blocks), shared_bytes)
        batch = Batch(current, blocks, sorted(own + regions, key=attrgetter("address")), decoded.entry, MemoryAccess)
        run_batch(batch, starting_group(batch, decoded, addresses))
        if progress:
            progress(blocks.stop, geometry.block_count)


def private_regions(decoded: DecodedKernel, geometry: Geometry, blocks: int, shared_bytes: int) -> list[MemoryRegion]:
    """Those of which each of so many blocks, or each of their threads, has a copy."""
    private = [MemoryRegion.blank("dynamic", "shared", DYNAMIC_SHARED_ADDRESS, shared_bytes, blocks)]
    for variable, address in decoded.variables:
        copies = blocks if variable.space == "shared" else blocks << geometry.block_shift
        private.append(MemoryRegion.blank(variable.name, variable.space, address, variable.bytes, copies))
    return private


def starting_group(batch: Batch, decoded: DecodedKernel, addresses: dict[str, int]) -> ThreadGroup:
    """All the batch's threads, with their special registers and the `addresses` of the module's variables."""
    geometry, group = batch.current.geometry, ThreadGroup(np.flatnonzero(batch.alive))
    for name, slot in decoded.inputs.items():
        special = SPECIAL_REGISTERS.get(name)
        values = special(geometry, group.threads + batch.first_thread) if special else np.array([addresses[name]])
        group.write(slot, values.astype(slot.default.dtype))
    return group


def blocks_per_batch(current: Pass, decoded: DecodedKernel, dynamic_bytes: int) -> int:
    shared = dynamic_bytes + sum(variable.bytes for variable, _ in decoded.variables if variable.space == "shared")
    private = sum(max(32, variable.bytes) for variable, _ in decoded.variables if variable.space != "shared")
    if dynamic_bytes < 0 or shared > _MAX_SHARED_BYTES or private > _MAX_LOCAL_BYTES:
        raise Error(f"{current.kernel}: no GPU has {shared} bytes of shared memory and {private} of local memory")
    shift = current.geometry.block_shift
    threads = _SWAP_BATCH_THREADS if decoded.has_swap else BATCH_THREADS
    return max(1, min(threads >> shift, _BATCH_BYTES // max(1, shared + (private << shift))))
