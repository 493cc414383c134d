"""PyTorch's tensors. This module is imported only after PyTorch is.

A call reads and writes memory behind PyTorch's back. So it is refused wherever PyTorch would have had to see it: to
take a gradient through it, or to record it in a graph. Inside an `autograd.Function` or a custom op, PyTorch has
already seen the wrapper and turned those mechanisms off, and the same tests pass.
"""

from __future__ import annotations

import ctypes
import sys
from functools import lru_cache
from typing import Any

import numpy as np

from vecc.ir.types import ELEMENT_TYPES
from vecc.nvidia.driver import LEGACY_STREAM
from vecc.runtime.arguments.kind import Allocator, Description, Found, Kind, Refused, Signature, Unusable
from vecc.runtime.arguments.layout import dtype_name, numpy_lacks
from vecc.runtime.arguments.outputs import Placement
from vecc.runtime.libraries.numpy_arrays import NUMPY

torch: Any = sys.modules["torch"]

_NAMES = {type: dtype_name(type) for type in ELEMENT_TYPES.values()}
DTYPES = {type: getattr(torch, name) for type, name in _NAMES.items() if hasattr(torch, name)}
TYPES = {dtype: type for type, dtype in DTYPES.items()}

# PyTorch has no public tests for most of these. Each takes some 25 ns.
_dispatch_modes = torch._C._len_torch_dispatch_stack
_has_function_mode = torch._C._is_torch_function_mode_enabled
_is_transformed = torch._C._are_functorch_transforms_active
_is_jit_tracing = torch._C._is_tracing
_is_grad_enabled = torch.is_grad_enabled
_forward_ad = torch.autograd.forward_ad
# The private function is what Triton uses too: the public one builds a Stream object on each call.
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream)

_is_profiling = torch._C._autograd._profiler_enabled
_is_autocasting = torch._C._is_any_autocast_enabled

_MAKE_AN_OP = "make the pipeline an op, with vecc.torch.op"


def is_watched() -> bool:
    """Whether anything but autograd would act on a call of an op, or take note of it."""
    is_traced = _dispatch_modes() or _has_function_mode() or _is_transformed() or _is_jit_tracing()
    return bool(is_traced or _forward_ad._current_level >= 0 or _is_profiling() or _is_autocasting())


class _TensorKind(Kind):
    mark_written = staticmethod(torch.autograd.graph.increment_version)

    def find(self, array: Any, stream: int | None) -> Found:
        if _dispatch_modes() or _has_function_mode() or _is_transformed() or _is_jit_tracing():
            _refuse_tracing()
        if (array.requires_grad and _is_grad_enabled()) or _forward_ad._current_level >= 0:
            _refuse_differentiation(array)
        try:
            address, dtype, shape, strides = array.data_ptr(), array.dtype, array.shape, array.stride()
            size, start, reach = dtype.itemsize, array.storage_offset(), _reach(shape, strides)
            # A storage without memory is at address 0, but a view of it still adds its offset.
            has_memory = address != start * size and (start + reach) * size <= array.untyped_storage().nbytes()
        except RuntimeError:
            raise _without_plain_memory(array) from None
        # Quantized and conjugated tensors have types that the language lacks, and are refused for that.
        if (reach and not has_memory) or array.is_neg():
            raise _without_plain_memory(array)
        if array.is_cpu:
            return address, (dtype, shape, strides, True, None), None, None
        if not array.is_cuda or torch.version.hip:
            raise _without_plain_memory(array)
        gpu = array.get_device()
        return address, (dtype, shape, strides, True, gpu), _current_stream(gpu) or LEGACY_STREAM, None

    def describe(self, address: int, signature: Signature) -> Description:
        native, shape, strides, writable, gpu = signature
        type, strides_bytes = TYPES.get(native, str(native)), tuple(step * native.itemsize for step in strides)
        return Description(self, address, native, type, tuple(shape), strides_bytes, writable, gpu)

    def allocator(self, placement: Placement, gpu: int | None, like: Any) -> Allocator:
        """An output starts where its storage does, since compiled graphs and `as_strided` count on that."""
        shape, strides, element = placement.layout.shape, placement.layout.strides, placement.layout.type
        dtype, size_bytes = DTYPES[element], placement.size_bytes
        if min(strides, default=0) < 0:
            raise BufferError("PyTorch has no negative strides")
        count = max(1, (size_bytes - placement.modulus) // element.bytes)

        def on_host(_stream: int) -> tuple[Any, int]:
            # PyTorch's own blocks start on multiples of only 64 bytes.
            block: Any = np.empty(size_bytes, np.uint8)
            start = ctypes.addressof(ctypes.c_char.from_buffer(block))
            offset = placement.offset_in(start)
            elements = torch.frombuffer(block, dtype=dtype, count=count, offset=offset)
            return elements.as_strided_(shape, strides), start + offset

        def through_numpy(stream: int) -> tuple[Any, int]:
            array, address = in_numpy(stream)
            return torch.from_numpy(array), address

        if gpu is None and (numpy_lacks(element) or placement.layout.is_empty or placement.layout.padding_bytes):
            return on_host
        if gpu is None:
            in_numpy = NUMPY.allocator(placement, None, None)
            return through_numpy  # It is a third quicker.
        device = torch.device("cuda", gpu)

        def on_gpu(_stream: int) -> tuple[Any, int]:
            # Blocks start on multiples of 512 bytes, so the offset is 0 unless a fact asks for another address.
            block = torch.empty(size_bytes // element.bytes, dtype=dtype, device=device)
            start = block.data_ptr()
            offset = placement.offset_in(start)
            return block.as_strided_(shape, strides, offset // element.bytes), start + offset

        return on_gpu


_TENSORS = _TensorKind()


def kind_of_tensor(tensor: Any) -> Kind:
    """The same for every tensor of a class."""
    subclasses = torch._subclasses
    if isinstance(tensor, torch.fx.Proxy | subclasses.FakeTensor | subclasses.functional_tensor.FunctionalTensor):
        return Refused("it stands for a tensor in a trace, and has no values", _MAKE_AN_OP)
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        reason = "its class defines __torch_dispatch__, so its values need not be in its own memory"
        return Refused(reason, "pass the plain tensors that it wraps")
    return _TENSORS


@lru_cache(maxsize=4096)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """How many elements lie from the first to the last, gaps included."""
    return 0 if 0 in shape else 1 + sum(stride * (extent - 1) for extent, stride in zip(shape, strides, strict=True))


def _refuse_tracing() -> None:
    """Modes that only watch, such as `FlopCounterMode` or a default device, are let through."""
    if _is_transformed():
        raise Unusable("a torch.func transform, such as vmap or grad, cannot see into the call", _MAKE_AN_OP)
    if _is_jit_tracing():
        raise Unusable("torch.jit.trace would leave the call out of its graph", _MAKE_AN_OP)
    keys = torch._C._TorchDispatchModeKey
    is_before_dispatch = torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
    if is_before_dispatch or any(torch._C._get_dispatch_mode(key) for key in (keys.PROXY, keys.FUNCTIONAL, keys.FAKE)):
        reason = "PyTorch is tracing (make_fx, torch.export or FakeTensorMode), and would leave the call out"
        raise Unusable(reason, _MAKE_AN_OP)


def _refuse_differentiation(tensor: Any) -> None:
    if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.AutogradFunctionality):
        return  # This is an operator's kernel, which runs below autograd.
    if tensor.requires_grad and _is_grad_enabled():
        help = (
            "for a gradient, use vecc.torch.op(forward, backward); "
            "for none, call under torch.no_grad() or pass the tensor's detach()"
        )
        raise Unusable("it requires a gradient, and autograd cannot see into the call", help)
    if _forward_ad.unpack_dual(tensor).tangent is not None:
        help = "wrap the call in a torch.autograd.Function that has jvp, or pass the tensor's detach()"
        raise Unusable("it has a tangent, and forward-mode autograd cannot see into the call", help)


def _without_plain_memory(tensor: Any) -> Unusable:
    if tensor.is_nested:
        return Unusable("it is nested", "pass each tensor of its unbind(), or pad it")
    if tensor.layout != torch.strided:
        return Unusable(f"its layout is {tensor.layout}", "pass its to_dense()")
    if not tensor.is_cpu and (not tensor.is_cuda or torch.version.hip):
        return Unusable(f"it is on {tensor.device}, which is neither the CPU nor an NVIDIA GPU")
    if tensor.is_neg():
        return Unusable("its negation is pending", "pass its resolve_neg()")
    if tensor._is_zerotensor():
        return Unusable("it stands for zeros, and has no memory", "pass its clone()")
    return Unusable("its storage is missing, freed, or too small for its shape and strides")
