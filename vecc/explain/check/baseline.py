"""The baseline file: what `vecc check` remembers of a report. It holds no line numbers and no register names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from vecc.explain.report.as_json import Json, dump
from vecc.explain.report.model import AccessReport, KernelReport, Report
from vecc.files import parse_json
from vecc.ir.errors import Error

SCHEMA = 1
_REWRITE = "restore it from version control, or delete it and run `vecc check --update`"

T = TypeVar("T")


class AccessRecord(Struct, frozen=True, order=True):
    """One access on a main path."""

    kind: str
    space: str
    buffer: str
    bytes: tuple[int, ...]
    coalescing: tuple[int, ...]
    """Its cost and the least possible, or nothing if unknown."""


class KernelRecord(Struct, frozen=True, omit_defaults=True):
    name: str
    step: str | None
    variant: str
    local_instructions: int
    stack_bytes: int | None
    spill_bytes: int | None
    """The last two are None without ptxas."""
    accesses: tuple[AccessRecord, ...]
    misaligned: int = 0
    """The places in the source that have a misaligned access."""
    specialization: tuple[str, ...] = ()
    """Of a Triton kernel, whose file has a new name after every change."""


class FileRecord(Struct, frozen=True):
    file: str
    """Relative to the baseline's folder, with forward slashes."""
    target: str
    arch: str
    kernels: tuple[KernelRecord, ...]

    @property
    def key(self) -> tuple[str, str, str]:
        return self.file, self.target, self.arch


def record(report: Report, file: str) -> FileRecord:
    kernels = sorted(map(record_kernel, report.kernels), key=lambda kernel: kernel.name)
    return FileRecord(file, report.target, report.arch, tuple(kernels))


def is_guarded(each: AccessReport) -> bool:
    return each.access.path == "main" and each.access.space != "local"


def with_long_strides(kernel: KernelReport) -> KernelReport:
    """A stride that may be 1 is no fault in itself, but a kernel that gains one has got worse for all other values."""
    accesses = (
        replace(each, coalescing=each.step.at_worst) if each.step and each.step.at_worst else each
        for each in kernel.accesses
    )
    return replace(kernel, accesses=tuple(accesses))


def record_kernel(kernel: KernelReport) -> KernelRecord:
    kernel, used = with_long_strides(kernel), kernel.resources
    return KernelRecord(
        kernel.name,
        kernel.step,
        kernel.variant,
        sum(len(each.instructions) for each in kernel.accesses if each.access.space == "local"),
        used.stack_bytes if used else None,
        used.spill_store_bytes + used.spill_load_bytes if used else None,
        tuple(sorted(map(record_access, filter(is_guarded, kernel.accesses)))),
        len(by_place(each for each in kernel.accesses if each.is_misaligned)),
        kernel.specialization,
    )


def by_place(accesses: Iterable[AccessReport]) -> list[list[AccessReport]]:
    """Unrolling and inlining make copies of an access, and there may be more or fewer after any change."""
    copies: defaultdict[Hashable, list[AccessReport]] = defaultdict(list)
    for each in accesses:
        access = each.access
        copies[access.kind, access.buffer, access.span or id(each)].append(each)
    return list(copies.values())


def record_access(each: AccessReport) -> AccessRecord:
    cost = (each.coalescing.cost, each.coalescing.least) if each.coalescing else ()
    access = each.access
    return AccessRecord(access.kind, access.space, access.buffer, tuple(sorted(each.widths, reverse=True)), cost)


def render_baseline(files: Iterable[FileRecord]) -> str:
    return dump({"schema": SCHEMA, "files": [to_builtins(file) for file in sorted(files, key=lambda file: file.key)]})


def parse_baseline(text: str, file: str) -> list[FileRecord]:
    data = parse_json(text, file, "baseline", _REWRITE)
    try:
        if (schema := _field(data, "schema", int)) > SCHEMA:
            raise Error(f"{file} has schema {schema}, and this vecc reads up to {SCHEMA}", help="upgrade vecc")
        if schema < 1:
            raise ValueError(f"there is no schema {schema}")
        return [_parse_file(each) for each in _field(data, "files", list)]
    except ValueError as error:
        raise Error(f"{file} is not a baseline: {error}", help=_REWRITE) from None


def _parse_file(data: Json) -> FileRecord:
    kernels = tuple(map(_parse_kernel, _field(data, "kernels", list)))
    return FileRecord(_field(data, "file", str), _field(data, "target", str), _field(data, "arch", str), kernels)


def _parse_kernel(data: Json) -> KernelRecord:
    return KernelRecord(
        _field(data, "name", str),
        _optional(data, "step", str),
        _field(data, "variant", str),
        _field(data, "local_instructions", int),
        _optional(data, "stack_bytes", int),
        _optional(data, "spill_bytes", int),
        tuple(map(_parse_access, _field(data, "accesses", list))),
        _optional(data, "misaligned", int) or 0,
        tuple(map(str, _optional(data, "specialization", list) or ())),
    )


def _parse_access(data: Json) -> AccessRecord:
    if len(coalescing := _counts(data, "coalescing")) not in (0, 2):
        raise ValueError('"coalescing" must hold two numbers or none')
    kind, space, buffer = (_field(data, name, str) for name in ("kind", "space", "buffer"))
    return AccessRecord(kind, space, buffer, _counts(data, "bytes"), coalescing)


_TYPE_NAMES: dict[type, str] = {int: "a whole number", str: "a string", list: "a list"}


def _field(data: Any, name: str, wanted: type[T]) -> T:
    if not isinstance(data, dict) or name not in data:
        raise ValueError(f'"{name}" is missing')
    if not isinstance(value := data[name], wanted) or isinstance(value, bool):
        raise ValueError(f'"{name}" must be {_TYPE_NAMES[wanted]}')
    return value


def _optional(data: Json, name: str, wanted: type[T]) -> T | None:
    return None if data.get(name) is None else _field(data, name, wanted)


def _counts(data: Json, name: str) -> tuple[int, ...]:
    values = _field(data, name, list)
    if not all(type(value) is int and value >= 0 for value in values) or (name == "coalescing" and 0 in values):
        raise ValueError(f'"{name}" must hold positive whole numbers')
    return tuple(values)
