"""What a user asks of a report."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct, field

from vecc.explain.report.model import AccessReport, KernelReport
from vecc.ir.plan import Plan

Wanted = Callable[[KernelReport, AccessReport], bool]


class Arguments(Struct, frozen=True):
    """What a user says of a pipeline's call."""

    by_name: Mapping[str, Any]
    """Sizes, scalars and arrays. Any may be missing."""
    are_from_files: bool = False
    """A file has no strides or address, so its array gives only a shape and contents."""


class GivenLaunch(Struct, frozen=True):
    """What a user says of the launch of another compiler's kernel."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int = 0
    values: Mapping[str, str] = field(default_factory=dict)
    """The text of each parameter's value, by any of its names."""


class Request(Struct, frozen=True):
    """By default, only the accesses of every kernel."""

    kernel: str | None = None
    """A pattern that picks kernels."""
    fixes: Wanted | None = None
    """Picks the accesses to find a fix for."""
    sass: bool = False
    findings: bool = False
    estimates: bool = False
    """Whether a pipeline that has no `arguments` is estimated at typical sizes."""
    needs_estimate: bool = False
    """Whether a failed estimate is an error, and not a note."""
    gpu: str | None = None
    """By default the arch picks it."""
    arch: str | None = None
    """The one that the user chose, which picks among those of a binary."""
    arguments: Callable[[Plan], Arguments] | None = None
    """They can be read only once it is known what the pipeline declares."""
    launch: GivenLaunch | None = None
    needs_every_fact: bool = True
    """Whether a fact that is about none of another compiler's kernels is an error. It may be for another file."""
