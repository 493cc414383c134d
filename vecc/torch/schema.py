"""A pipeline's declarations in PyTorch's terms: the op's arguments in order, its results, and their fakes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from vecc.api.pipeline import Pipeline
from vecc.ir.pipeline import LEADING
from vecc.runtime.libraries.torch_tensors import DTYPES


class Schema:
    """The arguments are the tensors, the scalars, the sizes and the types, each in file order.

    All but the tensors may be None.
    """

    def __init__(self, pipeline: Pipeline, is_in_place: bool = False, templates: Collection[str] = ()) -> None:
        """Unless `is_in_place`, an `InOut` buffer is an argument whose changed copy is a result.

        `templates` names the outputs for which an argument gives the shape and type, and nothing more.
        """
        self.pipeline, self.title = pipeline, pipeline.plan.name
        declared = pipeline.signature.parameters
        self.tensors = [each for each in declared if each.kind in ("In", "InOut") or each.name in templates]
        self.numbers = [each for kind in ("scalar", "size") for each in declared if each.kind == kind]
        self.outputs = [each for each in declared if each.kind in ("Out", "InOut")]
        self.mutated = [each.name for each in self.outputs if is_in_place and each.kind == "InOut"]
        self.results = [each.name for each in self.outputs if each.name not in self.mutated]
        self.tensor_names = [each.name for each in self.tensors]
        self.number_names = [each.name for each in self.numbers]
        self._options = dict.fromkeys((each.name for each in pipeline.signature.choices), "ScalarType")
        if any(each.has_leading_axes for each in declared) and not any(x.has_leading_axes for x in self.tensors):
            self._options[LEADING] = "SymInt[]"
        self._takes_device = not self.tensors and all(each.name != "device" for each in declared)
        if self._takes_device:
            self._options["device"] = "Device"
        self.names = [*self.tensor_names, *self.number_names, *self._options]
        self._copied = [each.name for each in self.tensors if each.kind == "InOut" and not is_in_place]
        self._templates = tuple(templates)

    @property
    def text(self) -> str:
        types = [f"Tensor(a{n}!)" if each.name in self.mutated else "Tensor" for n, each in enumerate(self.tensors)]
        types += ["Scalar?"] * len(self.numbers) + [f"{type}?" for type in self._options.values()]
        arguments = (
            f"{type} {self._spelling(position)}{'=None' * type.endswith('?')}" for position, type in enumerate(types)
        )
        return f"({', '.join(arguments)}) -> ({', '.join(['Tensor'] * len(self.results))})"

    def _spelling(self, position: int) -> str:
        """The declared name, where PyTorch's parser of schemas takes it."""
        name = self.names[position]
        try:
            torch._C.parse_schema(f"f(Tensor {name}) -> ()" if name.isascii() else "")
        except (RuntimeError, ValueError):
            return f"_argument{position}"
        return name

    def run(self, values: Sequence[Any]) -> Any:
        """The op's kernel. PyTorch leaves out trailing arguments that are None."""
        named = {name: value for name, value in zip(self.names, values, strict=False) if value is not None}
        for name in self._copied:
            named[name] = named[name].clone(memory_format=torch.contiguous_format)
        for name in self._templates:
            named[name] = named[name].new_empty(named[name].shape)
        if not self.tensors:
            named |= (empty := self._empty_outputs(named))
            if any(tensor.is_meta for tensor in empty.values()):
                return packed(list(empty.values()))
            if self._takes_device:
                named.pop("device", None)
        outputs = self.pipeline(**named)
        if len(self.outputs) == 1:
            return None if self.mutated else outputs.contiguous()
        # A fact can ask for padded rows, and a fake has none.
        pairs = zip(self.outputs, outputs, strict=True)
        return packed([tensor.contiguous() for each, tensor in pairs if each.name not in self.mutated])

    def fake(self, *values: Any) -> Any:
        named = {name: value for name, value in zip(self.names, values, strict=False) if value is not None}
        return packed(list(self._empty_outputs(named).values()))

    def _empty_outputs(self, named: Mapping[str, Any]) -> dict[str, Any]:
        tensors = {each.name: named[each.name] for each in self.tensors}
        arrays = {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in tensors.items()}
        others = {name: value for name, value in named.items() if name not in tensors}
        device = others.pop("device", None) if self._takes_device else _device_of(tensors.values())
        outputs = self.pipeline.signature.outputs(arrays, others, torch.sym_min, torch.sym_max)
        return {
            name: torch.empty(shape, dtype=DTYPES[type], device=device)
            for name, (shape, type) in outputs.items()
            if name not in self.mutated
        }


def _device_of(tensors: Collection[Any]) -> Any:
    """As in a plain call, one tensor on a GPU puts the outputs there."""
    return min((tensor.device for tensor in tensors), key=lambda device: device.type == "cpu", default=None)


def packed(results: Sequence[Any]) -> Any:
    """As an op gives them: none, one, or a tuple."""
    return tuple(results) if len(results) > 1 else results[0] if results else None


def unpacked(result: Any) -> Sequence[Any]:
    return () if result is None else result if isinstance(result, tuple | list) else (result,)
