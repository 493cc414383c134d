"""From a call's arguments to those of the dispatcher, whose own errors would not speak of the pipeline.

`torch.compile` traces these functions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from vecc.ir.errors import Error
from vecc.runtime.call import unknown_argument
from vecc.torch.schema import Schema

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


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
    values = [_tensor(schema, name, named.get(name)) for name in schema.tensor_names]
    values += [_number(name, named.get(name)) for name in schema.number_names]
    return values + [named.get(name) for name in schema.names[len(values) :]]


def store_into(name: str, output: Any, result: Any) -> Any:
    if not isinstance(output, torch.Tensor) or output.shape != result.shape or output.dtype != result.dtype:
        raise Error(f"{name} must be a tensor of {result.dtype} with the shape {tuple(result.shape)}")
    return output.copy_(result)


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


def _number(name: str, value: Any) -> Any:
    if value is None or isinstance(value, (*_NUMBERS, torch.fx.Proxy)):
        return value
    if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
        help = f"declare it as a buffer with no axes, such as {name}: In[f32], or pass its detach()"
        raise Error(f"{name} requires a gradient, and a scalar has none", help=help)
    is_on_host = isinstance(value, np.generic | np.ndarray) or (isinstance(value, torch.Tensor) and value.is_cpu)
    if not is_on_host or value.shape != ():
        raise Error(f"{name} must be a number, not {type(value).__name__}")
    return value.item()
