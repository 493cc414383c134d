"""Where an array's elements lie in memory, and whether two arrays may share a byte."""

from __future__ import annotations

from math import gcd, prod
from types import SimpleNamespace
from typing import Any

import numpy as np
from msgspec import Struct

from vecc.ir.arithmetic import fp8_values
from vecc.ir.errors import Error
from vecc.ir.types import BF16, ELEMENT_TYPES, FLOAT_TYPES, U8, Type, standard_float

PAGE_BYTES = 256
"""Allocated outputs start on a multiple of this, and every device sees an address's true remainder by it."""


def numpy_lacks(type: Type) -> bool:
    return type.is_float and not type.format.is_standard


def numpy_type(type: Type) -> np.dtype[Any]:
    """A float that NumPy lacks is its bits: a `bf16` is a `uint16`."""
    return np.dtype("?" if type.kind == "bool" else f"{'u' if numpy_lacks(type) else type.kind}{type.bytes}")


def dtype_name(type: Type) -> str:
    """As PyTorch, NumPy and `ml_dtypes` have it."""
    return type.format.dtype_name if type.is_float else numpy_type(type).name


_FROM_NUMPY = {numpy_type(type): type for type in ELEMENT_TYPES.values() if not numpy_lacks(type)}
_FROM_NUMPY[np.dtype("V2")] = BF16  # NumPy's own files and interfaces describe a bfloat16 as two plain bytes.
_FROM_NUMPY[np.dtype("V1")] = U8  # They describe an fp8 as one, and do not say which: these are its bits.
_FROM_NAME = {dtype_name(type): type for type in FLOAT_TYPES}


def element_type(dtype: np.dtype[Any]) -> Type | str:
    """The type of a NumPy array's elements, or words for one that the language lacks."""
    if not dtype.isnative:
        return f"{'big' if dtype.byteorder == '>' else 'little'}-endian {dtype.name}"
    return _FROM_NUMPY.get(dtype) or _FROM_NAME.get(dtype.name) or str(dtype)


def truncated_to(type: Type, values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Numbers as an array of `numpy_type(type)`. For a float that NumPy lacks, the low bits are cut off."""
    if not numpy_lacks(type):
        return np.asarray(values, numpy_type(type))
    if type.is_fp8:
        # NumPy sorts NaN last, where its codes are.
        sizes = np.searchsorted(fp8_values(type)[: type.format.sign_mask], np.abs(values), "right") - 1
        return np.asarray(sizes | np.signbit(values) << 7, np.uint8)
    wide = standard_float(type)
    return np.asarray(values.astype(numpy_type(wide)).view(f"u{wide.bytes}") >> wide.bits - type.bits, numpy_type(type))


def as_numbers(type: Type, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """An array of `type` in a dtype that NumPy can print and compute with."""
    if not numpy_lacks(type):
        return array
    wide = standard_float(type)
    if type.is_fp8:
        return np.asarray(np.array(fp8_values(type), numpy_type(wide))[array.view(np.uint8)])
    bits = array.view(numpy_type(type)).astype(f"u{wide.bytes}")
    bits <<= wide.bits - type.bits
    return bits.view(numpy_type(wide))


def aligned_bytes(size_bytes: int) -> np.ndarray[Any, Any]:
    """Uninitialised, and starting on a multiple of `PAGE_BYTES`."""
    block = np.empty(size_bytes + PAGE_BYTES, np.uint8)
    return block[-block.ctypes.data % PAGE_BYTES :][:size_bytes]


def scratch_block(size_bytes: int) -> np.ndarray[Any, Any]:
    try:
        return aligned_bytes(size_bytes)
    except (MemoryError, ValueError):
        raise Error(f"there is not enough memory for {size_bytes} bytes of intermediate results") from None


def aligned_copy(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    copy = np.ndarray(array.shape, array.dtype, aligned_bytes(array.nbytes).data)
    copy[...] = array
    return copy


def dense_strides(shape: tuple[int, ...], element_bytes: int) -> tuple[int, ...]:
    return tuple(element_bytes * prod(max(extent, 1) for extent in shape[axis + 1 :]) for axis in range(len(shape)))


class Layout(Struct, frozen=True):
    """All about an array but its address. Offsets count bytes from the element whose indices are all 0."""

    type: Type
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    owns_padding: bool = False

    @property
    def strides_bytes(self) -> tuple[int, ...]:
        return tuple(stride * self.type.bytes for stride in self.strides)

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def low(self) -> int:
        """The offset of the first byte."""
        return sum(min(0, stride * (extent - 1)) for extent, stride in self._moving_axes())

    @property
    def span_bytes(self) -> int:
        """From the first byte to the last, gaps included."""
        reach = sum(abs(stride) * (extent - 1) for extent, stride in self._moving_axes())
        return 0 if self.is_empty else reach + self.type.bytes

    @property
    def padding_bytes(self) -> int:
        """How far past the span a kernel may go."""
        if not self.owns_padding or len(self.shape) < 2 or self.is_empty:
            return 0
        run = abs(self.strides[-1]) * (self.shape[-1] - 1) + 1
        return max(0, abs(self.strides[-2]) - run) * self.type.bytes

    def _moving_axes(self) -> list[tuple[int, int]]:
        axes = zip(self.shape, self.strides_bytes, strict=True)
        return [] if self.is_empty else [(extent, stride) for extent, stride in axes if extent > 1]

    def width_modulo(self, period_bytes: int) -> int:
        """The length of a stretch that holds every byte's position modulo the period."""
        reaches = (abs(stride) * (extent - 1) for extent, stride in self._moving_axes() if stride % period_bytes)
        return sum(reaches) + self.type.bytes

    def view(self, address: int, owner: object = None) -> np.ndarray[Any, Any]:
        """A writable NumPy array over this memory, which keeps `owner` alive."""
        if self.is_empty:
            return np.empty(self.shape, numpy_type(self.type))
        interface = {
            "version": 3,
            "data": (address, False),
            "typestr": numpy_type(self.type).str,
            "shape": self.shape,
            "strides": self.strides_bytes,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, base=owner))


class OverlapTest:
    """Whether arrays of two layouts may share a byte. All that does not depend on their addresses is done once."""

    def __init__(self, first: Layout, second: Layout) -> None:
        self._low_difference = second.low - first.low
        self.near = range(0)
        """The distances from the first address to the second at which the ranges of bytes meet."""
        if not first.is_empty and not second.is_empty:
            self.near = range(1 - second.span_bytes - self._low_difference, first.span_bytes - self._low_difference)
        strides = {abs(stride) for layout in (first, second) for _, stride in layout._moving_axes()} - {0}
        periods = {gcd(*(longer for longer in strides if longer >= stride)) for stride in strides}
        self._periods = [(period, first.width_modulo(period), second.width_modulo(period)) for period in periods]

    def __call__(self, first_address: int, second_address: int) -> bool:
        if second_address - first_address not in self.near:
            return False
        distance = second_address - first_address + self._low_difference
        return not any(first <= distance % period <= period - second for period, first, second in self._periods)
