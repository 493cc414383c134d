"""Which one of a build's archs is analysed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vecc.nvidia.compilers import nvcc_archs
from vecc.targets import Target, find_target

ARCH_OPTIONS = (
    "arch",
    "gpu-architecture",
    "code",
    "gpu-code",
    "gencode",
    "generate-code",
    "cuda-gpu-arch",
    "offload-arch",
)
_ARCH = re.compile(r"(?:sm|compute|lto)_([0-9]{2,4})([af]?)")


class Arch(NamedTuple):
    sm: int
    suffix: str = ""
    """`a` or `f`, for instructions that only this GPU or its family has."""

    def __str__(self) -> str:
        return f"sm_{self.sm}{self.suffix}"


def split_arch_flags(flags: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The values of nvcc's options that choose archs, and all other flags."""
    values, others, rest = [], [], iter(flags)
    for flag in rest:
        name, has_value, value = flag.lstrip("-").partition("=")
        if flag.startswith("-") and name in ARCH_OPTIONS:
            values.append(value if has_value else next(rest, ""))
        else:
            others.append(flag)
    return tuple(values), tuple(others)


def named_archs(values: Iterable[str]) -> list[Arch]:
    """Oldest first. `all`, `all-major` and `native` name none."""
    return sorted({Arch(int(sm), suffix) for value in values for sm, suffix in _ARCH.findall(value)})


def pick_arch(values: Sequence[str], target: Target, is_chosen: bool, nvcc: str) -> tuple[Arch, str | None]:
    """The user's choice, or else the newest of a build's that `nvcc` has. With a note if it has none of them."""
    named = named_archs(values)
    if is_chosen:
        return max((arch for arch in named if arch.sm == target.sm), default=Arch(target.sm)), None
    if not named:
        return Arch(_native_sm(target) if "native" in values else target.sm), None
    known = nvcc_archs(nvcc)
    if usable := [arch for arch in named if arch.sm in known]:
        return usable[-1], None
    nearest = Arch(max((sm for sm in known if sm < named[-1].sm), default=min(known)))
    return nearest, f"built for {named[-1]}, which this nvcc does not have, and analysed for {nearest}"


def _native_sm(default: Target) -> int:
    from vecc.nvidia import driver

    return (find_target("cuda", "native") if driver.has_gpu() else default).sm
