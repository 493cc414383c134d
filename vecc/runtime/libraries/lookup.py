"""Tells which kind an array is, and why a call cannot use one."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from vecc.ir.errors import Error
from vecc.ir.pipeline import Buffer, Parameter
from vecc.ir.types import Type
from vecc.runtime.arguments.kind import Description, Kind, Refused, Unusable
from vecc.runtime.arguments.layout import element_type
from vecc.runtime.libraries.cupy_arrays import CuPyKind
from vecc.runtime.libraries.numpy_arrays import ARRAY_LIKE, MASKED, NUMPY
from vecc.runtime.libraries.protocols import CudaInterfaceKind, DLPackKind, JaxKind

_JAX_TRACER = Refused(
    "it is a tracer of jit, grad or vmap, which cannot see into the call",
    "make the call through jax.pure_callback, with jax.custom_vjp for a gradient",
)
KINDS: dict[type, Kind] = {np.ndarray: NUMPY}
"""The kind of each class of array met so far."""

_cupy_kind, _jax_kind = cache(CuPyKind), cache(JaxKind)
_dlpack_kind, _interface_kind = cache(DLPackKind), cache(CudaInterfaceKind)


def kind_of(array: Any) -> Kind:
    """No library is imported here: one whose array this is has been imported already."""
    masked, torch, cupy, jax = (sys.modules.get(name) for name in ("numpy.ma", "torch", "cupy", "jax"))
    kind: Kind
    if masked and isinstance(array, masked.MaskedArray):
        kind = MASKED
    elif isinstance(array, np.ndarray):
        kind = NUMPY
    elif torch and isinstance(array, torch.Tensor | torch.fx.Proxy):
        from vecc.runtime.libraries.torch_tensors import kind_of_tensor

        kind = kind_of_tensor(array)
    elif cupy and isinstance(array, cupy.ndarray):
        kind = _cupy_kind(cupy)
    elif jax and isinstance(array, jax.core.Tracer):
        kind = _JAX_TRACER
    elif jax and isinstance(array, jax.Array):
        kind = _jax_kind(jax)
    # The protocols may be attributes of one object and not of its class, so these answers are not remembered.
    elif hasattr(array, "__dlpack__"):
        return _dlpack_kind(_library_of(array))
    elif hasattr(array, "__cuda_array_interface__"):
        return _interface_kind(_library_of(array))
    else:
        return ARRAY_LIKE
    KINDS[type(array)] = kind
    return kind


FIND_ERRORS = (AttributeError, BufferError, LookupError, RuntimeError, TypeError, ValueError)
"""What `Kind.find` may raise, itself or through the array's library."""


def cannot_use(declared: Buffer | Parameter, array: Any, reason: Exception) -> Error:
    help = reason.help if isinstance(reason, Unusable) else None
    if isinstance(array, list | tuple | int | float):
        help = "make an array of it with numpy.asarray"
    message = f"cannot use the {type(array).__name__} passed as {declared.name}: {gist(reason)}"
    return Error(message, declared.span, help)


def described(buffer: Buffer, array: Any) -> tuple[Description, object]:
    """Also gives what keeps the memory alive."""
    kind = kind_of(array)
    try:
        address, signature, _, owner = kind.find(array, None)
    except FIND_ERRORS as error:
        raise cannot_use(buffer, array, error) from None
    return kind.describe(address, signature), (array, owner)


def gist(reason: Exception) -> str:
    return f"its interface lacks {reason}" if isinstance(reason, KeyError) else str(reason).partition("\n")[0]


def type_named_by(dtype: Any) -> Type | None:
    """The element type for a dtype of NumPy's or PyTorch's."""
    found: object = None
    if (torch := sys.modules.get("torch")) and isinstance(dtype, torch.dtype):
        from vecc.runtime.libraries.torch_tensors import TYPES

        found = TYPES.get(dtype)
    elif isinstance(dtype, np.dtype) or hasattr(dtype, "dtype"):  # As the scalar classes have.
        with suppress(TypeError, ValueError):
            found = element_type(np.dtype(dtype))
    return found if isinstance(found, Type) else None


def _library_of(array: Any) -> Any:
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    package = type(array).__module__.partition(".")[0]
    return None if package == "__main__" else sys.modules.get(package)
