"""Reads and makes DLPack capsules. The structures follow `dlpack.h`, version 1."""

from __future__ import annotations

import ctypes
from typing import Any

from vecc.ir.types import ELEMENT_TYPES, Type
from vecc.runtime.arguments.layout import Layout, dense_strides

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "bf": 4, "bool": 6, "e4m3": 10, "e5m2": 12}
_TYPES = {(_TYPE_CODES[type.kind], 8 * type.bytes, 1): type for type in ELEMENT_TYPES.values()}
_READ_ONLY, _IS_COPIED = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, int]:
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name)), 0
    managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise BufferError(f"it uses DLPack version {managed.major}, and only version 1 is known")
    return managed.tensor, managed.flags


def borrow(array: Any, stream: int | None) -> tuple[object, int, Type | str, tuple[int, ...], tuple[int, ...], bool]:
    """A capsule, and the address, type, shape, strides in bytes and writability of the memory that it keeps alive.

    The capsule is not marked as used, so its own destructor releases the tensor.
    """
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__(stream=stream)
    tensor, flags = _open(capsule)
    code, bits, lanes, rank = tensor.code, tensor.bits, tensor.lanes, tensor.ndim
    type = _TYPES.get((code, bits, lanes)) or f"DLPack type {code} of {lanes} x {bits} bits"
    shape, size = tuple(tensor.shape[:rank]), bits // 8
    strides = tuple([step * size for step in tensor.strides[:rank]]) if tensor.strides else dense_strides(shape, size)
    # What is written to a copy would be lost.
    return capsule, tensor.data + tensor.byte_offset, type, shape, strides, not flags & (_READ_ONLY | _IS_COPIED)


class Exported:
    """Memory that `owner` keeps alive, as a DLPack producer."""

    def __init__(self, address: int, layout: Layout, owner: object, device: tuple[int, int] = (CPU, 0)) -> None:
        self.address, self.layout, self._owner, self._device = address, layout, owner, device

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self._device):
            raise BufferError("this array can be shared, but not copied or moved")
        # NumPy makes the capsule, without reading the memory, since a deleter written in Python is unsafe at exit.
        capsule = self.layout.view(self.address, self._owner).__dlpack__(max_version=max_version)
        tensor, _ = _open(capsule)
        tensor.device_type, tensor.device_id = self._device
        tensor.code = _TYPE_CODES[self.layout.type.kind]
        if self.layout.is_empty and self._device[0] != CPU:
            tensor.data = 0
        return capsule
