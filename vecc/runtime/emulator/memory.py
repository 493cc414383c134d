"""The emulated address space: regions of real memory, set far apart so that a stray access lands in none.

Every state space lies in this one range of addresses, so a generic address needs no conversion.
"""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np
from msgspec import Struct
from numpy.lib.array_utils import byte_bounds

from vecc.ir.errors import Error
from vecc.runtime.emulator.arrays import Array
from vecc.runtime.emulator.owned_bytes import OwnedBytes

ALIGN_BYTES = 256
DYNAMIC_SHARED_ADDRESS = 0
"""Halide declares no variable for it, and counts on this."""
FIRST_GLOBAL_ADDRESS = 1 << 40
_GLOBAL_SPACING = 1 << 40


class MemoryRegion(Struct, eq=False):
    """A buffer or a variable. The address `origin + i` is `data[i]`, and only `start <= i < end` may be touched."""

    name: str
    space: str
    origin: int
    start: int
    end: int
    data: Array
    writable: bool
    written: Array | None = None
    """A flag for each byte of `data`, if it began uninitialised."""
    copy_bytes: int = 0
    """If each block or thread has its own copy, the distance between them in `data`."""
    elements: OwnedBytes | None = None
    owned: OwnedBytes | None = None
    """The elements with the padding that may be overwritten."""

    @classmethod
    def blank(cls, name: str, space: str, address: int, size_bytes: int, copies: int | None = None) -> MemoryRegion:
        start = address % ALIGN_BYTES
        each = round_up(start + size_bytes, ALIGN_BYTES if copies is None else 32)
        data, written = np.zeros(each * (copies or 1), np.uint8), np.zeros(each * (copies or 1), bool)
        return cls(name, space, address - start, start, start + size_bytes, data, True, written, each if copies else 0)

    @property
    def address(self) -> int:
        return self.origin + self.start

    @property
    def title(self) -> str:
        return self.name if self.space == "global" else f"{self.name} ({self.space} memory)"

    def describe(self, address: int) -> str:
        return f"byte {address - self.address} of {self.title}"


class AddressSpace:
    """The global memory of one run. It lasts from launch to launch."""

    def __init__(self) -> None:
        self.regions: list[MemoryRegion] = []
        self.variables: dict[object, dict[str, MemoryRegion]] = {}
        """The global and constant variables of each module that has run here."""

    def map(self, name: str, array: Array, *, writable: bool = False, owns_padding: bool = False) -> int:
        """Let kernels see `array` in place. Its address here equals its real one modulo 256."""
        if writable and not array.flags.writeable:
            raise Error(f"{name} is read-only")
        first_element = array.__array_interface__["data"][0]
        low, high = byte_bounds(array) if array.size else (first_element, first_element)
        axes = list(zip(array.strides, array.shape, strict=True))
        elements = owned = OwnedBytes(array.itemsize, axes)
        if owns_padding and array.size and (slot_bytes := _slot_bytes(array)):
            owned = OwnedBytes(slot_bytes, axes[:-1])
            high = _within_allocation(array, low + owned.span_bytes)
        start = low % ALIGN_BYTES
        end = start + high - low
        data = _view(array, low - start, round_up(end, ALIGN_BYTES))
        origin = self.next_origin()
        self.regions.append(
            MemoryRegion(name, "global", origin, start, end, data, writable, elements=elements, owned=owned)
        )
        return int(origin + start + first_element - low)

    def allocate(self, name: str, size_bytes: int) -> int:
        """Scratch memory, which must be written before it is read."""
        try:
            self.regions.append(MemoryRegion.blank(name, "global", self.next_origin(), size_bytes))
        except (MemoryError, ValueError):
            raise Error(f"cannot allocate {size_bytes} bytes for {name}") from None
        return self.regions[-1].address

    def read(self, address: int, size_bytes: int) -> Array:
        """A copy of some bytes, such as what a kernel left in scratch memory."""
        for region in self.regions:
            if region.address <= address <= address + size_bytes <= region.origin + region.end:
                return region.data[address - region.origin :][:size_bytes].copy()
        raise Error(f"no buffer holds {size_bytes} bytes at {address:#x}")

    def next_origin(self) -> int:
        if not self.regions:
            return FIRST_GLOBAL_ADDRESS
        return round_up(self.regions[-1].origin + self.regions[-1].end, _GLOBAL_SPACING) + _GLOBAL_SPACING


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _slot_bytes(array: Array) -> int:
    """The length of a run of the last axis with the gap after it, or 0 if it has none."""
    if array.ndim < 2 or (array.strides[-1] != array.itemsize and array.shape[-1] > 1):
        return 0
    slot_bytes = abs(array.strides[-2])
    return slot_bytes if slot_bytes > array.shape[-1] * array.itemsize else 0


def _within_allocation(array: Array, address: int) -> int:
    """A false claim to own the padding after the last run must be a fault in the kernel's memory, not in ours."""
    owner: object = array
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    return min(address, byte_bounds(owner)[1]) if isinstance(owner, np.ndarray) else address


def _view(owner: Array, address: int, size_bytes: int) -> Array:
    interface = {"version": 3, "typestr": "|u1", "shape": (size_bytes,), "data": (address, not owner.flags.writeable)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)) if size_bytes else np.zeros(0, "u1")
