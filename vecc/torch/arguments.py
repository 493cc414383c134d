"""From a call's arguments to those of the dispatcher, whose own errors would not speak of the pipeline.

`torch.compile` traces these functions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from vecc.ir.errors import Error
from vecc.ir.pipeline import LEADING
from vecc.ir.wording import alternatives
from vecc.runtime.call import unknown_argument
from vecc.runtime.instances import as_type
from vecc.runtime.libraries.torch_tensors import DTYPES, is_watched
from vecc.torch.schema import Schema

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_DTYPES_BY_NAME = {str(type): dtype for type, dtype in DTYPES.items()}


def by_name(schema: Schema, unnamed: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    if len(unnamed) > len(schema.names):
        help = f"its arguments are {', '.join(schema.names)}"
        raise Error(f"{schema.title} takes at most {len(schema.names)} arguments, not {len(unnamed)}", help=help)
    for name, value in zip(schema.names, unnamed, strict=False):
        if name in named:
            raise Error(f"{schema.title} got {name} twice: by position and by name")
        named[name] = value
    return named


def in_order(schema: Schema, named: Mapping[str, Any]) -> list[Any]:
    for name in named:
        if name not in schema.names and name not in schema.results:
            raise _unknown(schema, name)
    named = _with_what_outputs_tell(schema, named)
    values = [_tensor(schema, name, named.get(name)) for name in schema.tensor_names]
    held = {name: _in_tensor(name, named[name]) for name in schema.free_scalars if _may_vary(named.get(name))}
    values += [None if name in held else _number(name, named.get(name)) for name in schema.number_names]
    values += [_dtype(schema, name, named.get(name)) for name in schema.type_names]
    values += [_option(name, named.get(name)) for name in schema.names[len(values) :]]
    return values + [held.get(name) for name in schema.free_scalars] if held else values


def store_into(name: str, output: Any, result: Any) -> Any:
    if not isinstance(output, torch.Tensor) or output.shape != result.shape or output.dtype != result.dtype:
        raise Error(f"{name} must be a tensor of {result.dtype} with the shape {tuple(result.shape)}")
    return output.copy_(result)


def _with_what_outputs_tell(schema: Schema, named: Mapping[str, Any]) -> Mapping[str, Any]:
    """An `Out` that is passed never reaches the op, so what it would pick goes by name."""
    told: dict[str, Any] = {}
    for name, type_name, sizes in schema.told_by_outputs:
        if isinstance(output := named.get(name), torch.Tensor) and output.dim() >= len(sizes):
            count = output.dim() - len(sizes)
            told.update(zip(sizes, output.shape[count:], strict=True))
            told[type_name] = output.dtype
            if count or LEADING not in told:
                told[LEADING] = list(output.shape[:count])
            if schema.takes_device:
                told["device"] = output.device
    if not told:
        return named
    return {name: told.get(name) if named.get(name) is None else named[name] for name in schema.names}


def _unknown(schema: Schema, name: str) -> Error:
    if name in ("device", "stream"):
        help = f"it runs where its tensors are; for another {name}, make the op from pipeline.on({name}=...)"
        return Error(f"the op {schema.title} takes no {name}", help=help)
    return unknown_argument(schema.pipeline.plan, name)


def _tensor(schema: Schema, name: str, value: Any) -> Any:
    if value is None:
        raise Error(f"{schema.title} needs the input {name}")
    if not isinstance(value, torch.Tensor | torch.fx.Proxy):
        help = "call the pipeline itself for other arrays"
        raise Error(f"{name} must be a torch.Tensor, not {type(value).__name__}", help=help)
    return value


def _dtype(schema: Schema, name: str, value: Any) -> Any:
    if value is None or isinstance(value, (torch.dtype, torch.fx.Proxy)):
        return value
    if (dtype := _DTYPES_BY_NAME.get(value if isinstance(value, str) else str(as_type(value)))) is None:
        choice = schema.pipeline.signature.choices[schema.type_names.index(name)]
        raise Error(f"{name} can be {alternatives(choice.types)}, but not {value!r}", choice.span)
    return dtype


def _option(name: str, value: Any) -> Any:
    return [value] if name == LEADING and isinstance(value, (int, torch.SymInt)) else value


def _may_vary(value: Any) -> bool:
    """Whether a trace stands for other values of it too, and cannot pass those to a custom op as numbers.

    It can pass an integer. For each new float, `torch.compile` would compile again.
    """
    if not torch.compiler.is_dynamo_compiling():
        return isinstance(value, torch.Tensor) and (type(value) is not torch.Tensor or is_watched())
    from torch.fx.experimental.symbolic_shapes import has_static_value  # It imports SymPy.

    return not has_static_value(value) if isinstance(value, float) else isinstance(value, (torch.Tensor, np.ndarray))


def _in_tensor(name: str, value: Any) -> Any:
    if isinstance(value, float):
        # `torch.compile` keeps a float variable only through arithmetic with a tensor.
        return torch.ones((), dtype=torch.float64, device="cpu") * value
    _check_one_number(name, value)
    # The backward needs the value as it is now, and autocast leaves a float64 alone.
    tensor = torch.as_tensor(value, device="cpu")
    return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


def _number(name: str, value: Any) -> Any:
    if value is None or isinstance(value, (*_NUMBERS, torch.fx.Proxy)):
        return value
    _check_one_number(name, value)
    return value.item()


def _check_one_number(name: str, value: Any) -> None:
    if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
        help = f"declare it as a buffer with no axes, such as {name}: In[f32], or pass its detach()"
        raise Error(f"{name} requires a gradient, and a scalar has none", help=help)
    if isinstance(value, torch.Tensor) and value.device.type != "cpu":
        help = f"to read it there, declare it as a buffer with no axes, such as {name}: In[f32]"
        raise Error(f"{name} must be a number, not a tensor on {value.device}", help=help)
    if not isinstance(value, (torch.Tensor, np.ndarray, np.generic)) or value.ndim:
        raise Error(f"{name} must be a number, not {type(value).__name__}")
