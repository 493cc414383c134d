"""What the compiler needs to know about each machine, and the options of one compilation."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

from vecc.ir.errors import Error

TargetName = Literal["cuda", "amdgcn", "cpu"]


class Target(Struct, frozen=True):
    name: TargetName
    arch: str
    vector_bytes: int
    """The widest access to global memory."""
    warp_threads: int
    shared_bytes: int
    """The most that a kernel can declare."""
    max_threads: int = 1024
    alignment_rule: Literal["size", "word", "none"] = "size"
    """What a wide access to global memory must start on a multiple of. With `word` it may also be three words long."""
    has_vector_registers: bool = False
    """A thread's lanes sit side by side in vector registers, as on a CPU. Otherwise its registers are 32-bit words."""
    has_paired_min_max: bool = False
    """One instruction takes the `min` or `max` of both `f16` halves of a word."""
    cores: int = 1
    cache_bytes: tuple[int, ...] = ()
    """Of a CPU: its three levels of cache for data."""

    @property
    def has_threads(self) -> bool:
        """Whether a block can have several threads, which share memory and meet at barriers."""
        return self.max_threads > 1

    @property
    def allocation_align_bytes(self) -> int:
        """Where each array that a kernel declares starts: tiles, private arrays and tables."""
        return max(self.vector_bytes, 32)

    @property
    def sm(self) -> int:
        """The compute capability, as 80 for `sm_80`; 0 on other targets."""
        return int(self.arch.removeprefix("sm_")) if self.name == "cuda" else 0


_GPUS = (
    *(Target("cuda", f"sm_{sm}", 16, 32, 48 << 10, has_paired_min_max=sm >= 80) for sm in (75, 80, 86, 87, 89, 90)),
    *(Target("cuda", f"sm_{sm}", 32, 32, 48 << 10, has_paired_min_max=True) for sm in (100, 103, 110, 120, 121)),
    Target("amdgcn", "gfx90a", 16, 64, 64 << 10, alignment_rule="word"),
    Target("amdgcn", "gfx942", 16, 64, 64 << 10, alignment_rule="word"),
    Target("amdgcn", "gfx1100", 16, 32, 64 << 10, alignment_rule="word"),
)
DEFAULT_ARCHS = {"cuda": "sm_80", "amdgcn": "gfx942"}
_FIRST_DRIVER = {100: (12, 8), 120: (12, 8), 103: (12, 9), 121: (12, 9), 110: (13, 0)}
"""The first version of CUDA that compiles PTX for each of these archs. Every driver for CUDA 12 knows the others."""
_FIRST_DRIVER_WITH_32_BYTE_ACCESSES = (12, 9)


def find_target(name: str, arch: str | None = None) -> Target:
    """From the names that a user gives. LLVM and the driver are loaded only to ask about this machine."""
    if name == "cpu":
        found = processor(arch)
        target = cpu_target(found.name, found.vector_bytes)
        return target if found in _X86_LEVELS else replace(target, cores=usable_cores(), cache_bytes=_own_caches())
    if (name, arch) != ("cuda", "native"):
        return gpu_target(name, arch)
    from vecc.nvidia import driver

    if not driver.has_gpu():
        raise Error("the arch 'native' needs an NVIDIA GPU and its driver; name an arch, such as sm_80")
    return target_of_gpu(driver.current_gpu())


def gpu_target(name: str, arch: str | None = None) -> Target:
    known = {target.arch: target for target in _GPUS if target.name == name}
    if not known:
        raise Error(f"unknown target {name!r}", help=f"use one of {', '.join(get_args(TargetName))}")
    if (arch := arch or DEFAULT_ARCHS[name]) not in known:
        raise Error(f"unknown arch {arch!r} for the target {name}", help=f"use one of {', '.join(known)}")
    return known[arch]


def target_of_gpu(gpu: int, arch: str | None = None) -> Target:
    """What to compile for, so that this GPU and its driver accept it. By default the arch is the best that does."""
    from vecc.nvidia import driver

    return cuda_target_for(driver.compute_capability(gpu), driver.version(), arch)


def cuda_target_for(sm: int, driver: tuple[int, int], arch: str | None = None) -> Target:
    """A driver compiles PTX for any later GPU, so without `arch` this takes the latest that both of them know."""
    on_gpu = [target for target in _GPUS if 0 < target.sm <= sm]
    usable = [target for target in on_gpu if _FIRST_DRIVER.get(target.sm, driver) <= driver]
    if not usable:
        raise Error(f"the GPU is sm_{sm}, which is older than any that vecc compiles for", help="use the cpu device")
    target = gpu_target("cuda", arch) if arch else usable[-1]
    if target not in on_gpu:
        raise Error(f"the GPU is sm_{sm}, which cannot run code for {arch}", help="leave the arch out")
    if target not in usable:
        message = f"the NVIDIA driver is for CUDA {driver[0]}.{driver[1]}, which does not know {arch}"
        raise Error(message, help="leave the arch out, or update the driver")
    return target if driver >= _FIRST_DRIVER_WITH_32_BYTE_ACCESSES else replace(target, vector_bytes=16)


class Processor(NamedTuple):
    """A CPU in LLVM's words."""

    name: str
    features: tuple[str, ...]
    """As `+avx2` or `-avx512f`."""

    @property
    def vector_bytes(self) -> int:
        return 64 if "+avx512bw" in self.features else 32 if "+avx2" in self.features else 16


# The levels of the x86-64 psABI, for objects that must run on other machines. Only features that vecc asks about.
_X86_LEVELS = (
    Processor("x86-64", ()),
    Processor("x86-64-v2", ()),
    Processor("x86-64-v3", ("+avx2", "+f16c")),
    Processor("x86-64-v4", ("+avx2", "+f16c", "+avx512bw")),
)
_USUAL_CORES, _USUAL_CACHE_BYTES = 8, (32 << 10, 512 << 10, 16 << 20)
_GLIBC_CACHE_SIZES = (188, 191, 194)
"""`_SC_LEVEL1_DCACHE_SIZE` and those of the next two levels, which Python has no names for."""


@cache
def processor(arch: str | None) -> Processor:
    import llvmlite.binding as llvm

    features = sorted(llvm.get_host_cpu_features().items())
    host = Processor(llvm.get_host_cpu_name(), tuple("-+"[present] + feature for feature, present in features))
    levels = _X86_LEVELS if llvm.get_process_triple().startswith("x86_64") else ()
    known = {"native": host, host.name: host} | {level.name: level for level in levels}
    if (arch := arch or "native") not in known:
        raise Error(f"unknown arch {arch!r} for the target cpu", help=f"use one of {', '.join(known)}")
    return known[arch]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _own_caches() -> tuple[int, ...]:
    """The usual size stands in for each that the system does not give."""
    sizes = list(_USUAL_CACHE_BYTES)
    for level, name in enumerate(_GLIBC_CACHE_SIZES if "CS_GNU_LIBC_VERSION" in os.confstr_names else ()):
        with suppress(OSError, ValueError):
            sizes[level] = max(os.sysconf(name), 0) or sizes[level]
    return tuple(sizes)


def cpu_target(arch: str, vector_bytes: int) -> Target:
    """A block is one thread, which has its shared memory to itself."""
    return Target(
        "cpu",
        arch,
        vector_bytes,
        warp_threads=1,
        shared_bytes=1 << 20,
        max_threads=1,
        alignment_rule="none",
        has_vector_registers=True,
        cores=_USUAL_CORES,
        cache_bytes=_USUAL_CACHE_BYTES,
    )


class CallLayout(Struct, frozen=True):
    """How one buffer of a call lies in memory, as far as that bears on the code."""

    buffer: str
    order: tuple[int, ...]
    """Its axes from the longest stride to the shortest. The other fields speak of them in this order."""
    steps: tuple[int | None, ...]
    """The strides within a row: of its pixels, if it has channels, and of its last axis. None stands for a long one."""
    has_gaps: bool
    lead_bytes: int
    """From its address to the start of a row's first vector, which differs where the row or a pixel runs backwards."""
    align_bytes: int
    """What the first vector of each row starts on a multiple of, up to the target's widest access."""
    needs_merging: bool = False
    """That alignment holds only once the launcher has made one row of all."""
    rows_differ: bool = False
    """It is their pitch that keeps the rows from a wider boundary, so each has its own distance from that."""


class Options(Struct, frozen=True):
    target: Target = _GPUS[1]
    define: tuple[tuple[str, str], ...] = ()
    """Names of constants or types, each with the source text of its new value."""
    assume: tuple[str, ...] = ()
    specialize: bool = True
    fast_math: bool = False
    trace: tuple[str, ...] = ()
    """Functions whose points and values are logged."""
    sizes: tuple[tuple[str, int], ...] = ()
    """Typical values of sizes and scalars. The schedule is chosen for them, and is right at all others too."""
    constants: tuple[tuple[str, int], ...] = ()
    """Sizes and scalars that are compiled in. The code is right for these values alone."""
    plane_length: int = 0
    """If not 0, each plane runs as one row of about this length. The code is right only where rows have no gaps."""
    layouts: tuple[CallLayout, ...] = ()
    """Those that the variants are fitted to, in place of their usual ones. The last variant still takes any."""
    gpu: str | None = None
    """The GPU that the schedule is chosen for, if not the usual one of the arch."""
    plan_name: str = ""
    """Ends the name of each step, where several plans go into one module."""
    picks: tuple[tuple[str, str], ...] = ()
    """Questions of the search, each with the label of the option to take whatever it costs."""
    random_picks: int | None = None
    """A seed. With one, the search takes any of its options, so that the fuzzer meets them all."""

    @property
    def is_general(self) -> bool:
        """Whether the code is right for all arguments."""
        return not self.constants and not self.plane_length

    def general(self) -> Options:
        return replace(self, constants=(), plane_length=0)
