"""Narrow code that its author keeps beside wide code, for the arguments that the wide code cannot take."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from vecc.explain.names import kernel_name
from vecc.explain.report.model import AccessReport, KernelReport


class Widest:
    """For each buffer's loads and its stores, the widest vector that any instance of a kernel has."""

    def __init__(self, kernels: Sequence[KernelReport]) -> None:
        self._bytes: dict[Hashable, int] = {}
        self._names = {kernel.name: kernel_name(kernel.title) for kernel in kernels}
        for kernel in kernels:
            for each in kernel.accesses:
                declared_bytes, width = each.access.declared_bytes, min(each.widths)
                if each.access.scalar_type and declared_bytes and width > declared_bytes and not each.access.blockers:
                    key = self._key(kernel, each)
                    self._bytes[key] = max(width, self._bytes.get(key, 0))

    def is_fallback(self, kernel: KernelReport, each: AccessReport) -> bool:
        is_plain = max(each.widths) == each.access.declared_bytes or len(each.widths) == 1
        return is_plain and self._bytes.get(self._key(kernel, each), 0) > max(each.widths)

    def _key(self, kernel: KernelReport, each: AccessReport) -> Hashable:
        return self._names[kernel.name], each.access.kind, each.access.buffer, each.access.scalar_type
