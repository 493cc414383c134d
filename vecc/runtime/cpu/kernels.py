"""Runs kernels on the host's cores. `vecc.backends.llvm.cpu.machine` documents how one is called."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import count
from math import inf
from operator import itemgetter
from queue import SimpleQueue
from time import perf_counter
from typing import TYPE_CHECKING, Any

from vecc.ir.code import Code
from vecc.ir.expr import Role
from vecc.ir.plan import Launch
from vecc.runtime.cpu.watcher import Caller, link_caller
from vecc.runtime.planning import Extents
from vecc.targets import usable_cores

if TYPE_CHECKING:
    from vecc.runtime.cpu.native import Native

_LEAST_RANGE_SECONDS = 50e-6
"""Waking another thread for less work than this loses time."""
SHORT_SECONDS = 2 * _LEAST_RANGE_SECONDS
"""A launch that takes less stays on one core."""
_RANGES_PER_CORE = 4
"""More than one, so that a core that is busy with something else does not hold up the launch."""
_MOST_SHAPES = 256
_WAIT_SECONDS = 0.1
_LIBRARIES_PER_LINKER = 32
"""A linker keeps 9 KB for each library that it ever loaded, so linkers are replaced, and go with their last library."""

_library_numbers = count()
_linking = threading.RLock()


def load(code: Code, launch: Launch) -> CpuKernel:
    import llvmlite.binding as llvm

    assert code.object_code is not None
    builder = llvm.JITLibraryBuilder().add_object_img(code.object_code).add_current_process()
    entry = f"{launch.kernel}.watched"
    with _linking:
        number = next(_library_numbers)
        library = builder.export_symbol(entry).link(_linker(number // _LIBRARIES_PER_LINKER), f"vecc.{number}")
        return CpuKernel(library, library[entry], launch)


@cache
def _caller() -> Caller:
    return link_caller(_linker(0))


def native() -> Native | None:
    """A warm call asks for it, so it must not wait for a lock that no thread is left to open."""
    if _native.cache_info().currsize:
        return _native()
    if _pool.may_have_lost_locks:
        return None
    with _linking:
        return _native()


@cache
def _native() -> Native | None:
    from vecc.runtime.cpu.native import link_native

    return link_native(_linker(0), _caller())


@lru_cache(maxsize=1)
def _linker(_generation: int) -> Any:
    """Each library keeps the native part of its linker alive."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


class CpuKernel:
    """Several threads may call one at once."""

    def __init__(self, library: Any, entry: int, launch: Launch) -> None:
        self._library = library  # keeps the code loaded
        self._call, self._entry = _caller(), entry
        self._pack = struct.Struct(f"{7 + len(launch.arguments)}Q").pack
        variables = enumerate((argument.variable for argument in launch.arguments), start=3)
        self._shape_of = itemgetter(
            0, 1, 2, *[n for n, v in variables if v.type.is_int and v.symbol.role != Role.ADDRESS]
        )
        self._seconds: dict[tuple[int, ...], float] = {}
        """How long one core takes, for each recent grid, and for each with its integer arguments."""

    def __call__(self, grid: Extents, block: Extents, words: Sequence[int], /) -> None:
        """Runs every block of a grid that is not empty. `words` has the bits of each of `Launch.arguments`."""
        values, blocks = (*grid, *words), grid[0] * grid[1] * grid[2]
        shape = self._shape_of(values)
        # New scalars, such as a seed, most likely take as long as the last ones did.
        most_ranges = (self._seconds.get(shape) or self._seconds.get(grid, inf)) / _LEAST_RANGE_SECONDS
        if len(self._seconds) > _MOST_SHAPES:
            self._seconds.clear()
        if most_ranges >= 2 and blocks > 1 and _pool.cores > 1:
            ranges = int(min(blocks, most_ranges, _RANGES_PER_CORE * _pool.cores))
            self._seconds[shape] = self._seconds[grid] = _SharedLaunch(self, values, blocks, ranges).run()
        else:
            started = perf_counter()
            self._call(self._pack(self._entry, 0, blocks, 0, *values))
            self._seconds[shape] = self._seconds[grid] = perf_counter() - started

    def was_short(self, grid: Extents, words: Sequence[int]) -> bool:
        return (self._seconds.get(self._shape_of((*grid, *words))) or self._seconds.get(grid, inf)) < SHORT_SECONDS

    def forget_times(self) -> None:
        """After a launch that it did not time was long. The next is then shared among the cores."""
        self._seconds.clear()

    def head(self, grid: Extents) -> tuple[int, ...]:
        """The words that a `Caller` takes before the arguments, to run a whole grid."""
        return self._entry, 0, grid[0] * grid[1] * grid[2], 0, *grid

    def run_blocks(self, slots: Sequence[int], first: int, last: int, stop_address: int) -> None:
        self._call(self._pack(self._entry, first, last, stop_address, *slots))


class _SharedLaunch:
    """One launch, cut into ranges of blocks which its caller and any idle workers take in turn."""

    def __init__(self, kernel: CpuKernel, slots: Sequence[int], blocks: int, ranges: int) -> None:
        self._kernel = kernel
        self._slots = slots
        self._waiting = deque((blocks * n // ranges, blocks * (n + 1) // ranges) for n in range(ranges))
        self._busy: list[threading.Lock] = []
        """One lock for each worker that may be running a range. It leaves the list, and then opens."""
        self._seconds: list[float] = []
        self._is_abandoned = ctypes.c_bool()

    def run(self) -> float:
        """Gives the time that one core would take. That goes by the median range, since some also wait for the GIL."""
        try:
            _pool.share(self, len(self._waiting) - 1)
            self._take_ranges(stop_address=0)
            self._wait_for_workers()
        except BaseException:
            self._abandon()
            raise
        return sorted(self._seconds)[(len(self._seconds) - 1) // 2] * len(self._seconds)

    def assist(self) -> None:
        busy = threading.Lock()
        with busy:
            self._busy.append(busy)
            try:
                self._take_ranges(ctypes.addressof(self._is_abandoned))
            finally:
                self._busy.remove(busy)

    def _take_ranges(self, stop_address: int) -> None:
        while True:
            try:
                first, last = self._waiting.popleft()
            except IndexError:
                return
            started = perf_counter()
            self._kernel.run_blocks(self._slots, first, last, stop_address)
            self._seconds.append(perf_counter() - started)

    def _wait_for_workers(self) -> None:
        # A signal that lands on another thread does not end a wait, but its handler runs between two waits.
        while first_busy := self._busy[:1]:
            first_busy[0].acquire(timeout=_WAIT_SECONDS)

    def _abandon(self) -> None:
        """Even after a second Ctrl-C, no worker may outlive the call: its arrays could be freed."""
        try:
            self._waiting.clear()
            self._is_abandoned.value = True
            self._wait_for_workers()
        except BaseException:
            self._abandon()
            raise


class _Pool:
    """A worker for each core but the caller's, started when first needed."""

    def __init__(self) -> None:
        self.may_have_lost_locks = False
        """Whether this process was forked beside threads that were not workers. One may have been inside LLVM."""
        self._has_other_threads = False
        self.reset()

    def before_fork(self) -> None:
        self._has_other_threads = threading.active_count() > 1 + self._workers

    def after_fork_in_child(self) -> None:
        """A child has none of its parent's threads."""
        self.may_have_lost_locks |= self._has_other_threads
        self.reset()

    def reset(self) -> None:
        self.cores = usable_cores()
        self._launchs: SimpleQueue[_SharedLaunch] = SimpleQueue()
        self._workers = 0
        self._starting = threading.Lock()

    def share(self, launch: _SharedLaunch, workers: int) -> None:
        workers = min(workers, self.cores - 1)
        if self._workers < workers:
            with self._starting, suppress(RuntimeError):  # with no more threads to be had, those there are will do
                while self._workers < workers:
                    threading.Thread(target=self._serve, name="vecc-worker", daemon=True).start()
                    self._workers += 1
        for _ in range(min(workers, self._workers)):
            self._launchs.put(launch)

    def _serve(self) -> None:
        while True:
            self._launchs.get().assist()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pool.before_fork, after_in_child=_pool.after_fork_in_child)
