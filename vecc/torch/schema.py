"""A pipeline's declarations in PyTorch's terms: the op's arguments in order, its results, and their fakes."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from vecc.api.pipeline import Pipeline
from vecc.ir.errors import Error
from vecc.ir.expr import walk
from vecc.ir.pipeline import LEADING
from vecc.ir.types import Type
from vecc.runtime.libraries.torch_tensors import DTYPES

_BLOCK_ALIGNMENT_BYTES = 64
"""That of a new tensor on the CPU."""
_TAKEN_BY_COMPILERS = frozenset(("mode", "node", "dispatch_key"))
"""`torch.compile` passes an in-place op's arguments by name, through functions with parameters of these names."""


class Schema:
    """The arguments are the tensors, the scalars, the sizes and the types, each in file order.

    All but the tensors may be None. After them comes a place for each free scalar again, where a tensor on the CPU may
    *hold* it instead. That keeps its value out of a trace.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        is_in_place: bool = False,
        templates: Collection[str] = (),
        gradients: Collection[str] = (),
    ) -> None:
        """Unless `is_in_place`, an `InOut` buffer is an argument whose changed copy is a result.

        `templates` names the outputs for which an argument gives the shape and type, and nothing more.
        `gradients` names the inputs whose layout autograd picks, so that no fact about it would hold by itself.
        """
        self.pipeline, self.title = pipeline, pipeline.plan.name
        self._list_arguments(templates)
        self._list_outputs(is_in_place)
        self.free_scalars = _free_among(self.number_names, pipeline)
        """Those that set no shape, so that a compiled graph need not know their values."""
        self._copied = [each.name for each in self.tensors if each.kind == "InOut" and not is_in_place]
        self._templates = tuple(templates)
        self._copy = _copy_with_strides if pipeline.facts else _dense_copy
        self._made_dense = tuple(gradients) if pipeline.facts else ()
        self._settled: dict[tuple[Any, ...], dict[str, Any]] = {}

    def _list_arguments(self, templates: Collection[str]) -> None:
        declared = self.pipeline.signature.parameters
        self.tensors = [each for each in declared if each.kind in ("In", "InOut") or each.name in templates]
        self.numbers = [each for kind in ("scalar", "size") for each in declared if each.kind == kind]
        self.tensor_names = [each.name for each in self.tensors]
        self.number_names = [each.name for each in self.numbers]
        self.type_names = [each.name for each in self.pipeline.signature.choices]
        self._options = dict.fromkeys(self.type_names, "ScalarType")
        if any(each.has_leading_axes for each in declared) and not any(x.has_leading_axes for x in self.tensors):
            self._options[LEADING] = "SymInt[]"
        self.takes_device = not self.tensors and all(each.name != "device" for each in declared)
        if self.takes_device:
            self._options["device"] = "Device"
        self.names = [*self.tensor_names, *self.number_names, *self._options]

    def _list_outputs(self, is_in_place: bool) -> None:
        self.outputs = [each for each in self.pipeline.signature.parameters if each.kind in ("Out", "InOut")]
        self.mutated = [each.name for each in self.outputs if is_in_place and each.kind == "InOut"]
        self.results = [each.name for each in self.outputs if each.name not in self.mutated]
        unsolved = {each.name for each in self.numbers if each.kind == "size" and not each.is_solved}
        self.told_by_outputs = [
            (each.name, each.type_name or "", [size if size in unsolved else "" for size in each.dimensions])
            for each in self.outputs
            if each.name not in self.names
        ]
        """For each `Out`, the names of its type and of its last sizes. Where it tells of none, the name is empty."""

    @property
    def text(self) -> str:
        types = [f"Tensor(a{n}!)" if each.name in self.mutated else "Tensor" for n, each in enumerate(self.tensors)]
        types += ["Scalar?"] * len(self.numbers) + [f"{type}?" for type in self._options.values()]
        types += ["Tensor?"] * len(self.free_scalars)
        arguments = (
            f"{type} {self._spelling(position)}{'=None' * type.endswith('?')}" for position, type in enumerate(types)
        )
        return f"({', '.join(arguments)}) -> ({', '.join(['Tensor'] * len(self.results))})"

    def _spelling(self, position: int) -> str:
        """The declared name, where PyTorch takes it."""
        name = self.names[position] if position < len(self.names) else ""
        if self.mutated and (name in _TAKEN_BY_COMPILERS or name.startswith("_")):
            return f"_argument{position}"
        try:
            torch._C.parse_schema(f"f(Tensor {name}) -> ()" if name.isascii() else "")
        except (RuntimeError, ValueError):
            return f"_argument{position}"
        return name

    def merged(self, values: Sequence[Any]) -> Sequence[Any]:
        """One value for each name, with any tensor that holds a scalar in that scalar's place."""
        if len(values) <= len(self.names):
            return values
        pairs = zip(self.free_scalars, values[len(self.names) :], strict=False)
        held = {name: tensor for name, tensor in pairs if tensor is not None}
        return tuple(map(held.get, self.names, values))

    def _by_name(self, values: Sequence[Any]) -> dict[str, Any]:
        """PyTorch leaves out trailing arguments that are None."""
        return {name: value for name, value in zip(self.names, self.merged(values), strict=False) if value is not None}

    def settled(self, values: Sequence[Any]) -> Mapping[str, Any]:
        """The dtype that a call picks for each choice, and the default that each scalar then has."""
        dtypes = [tensor.dtype for tensor in values[: len(self.tensors)]]
        types = values[len(self.tensors) + len(self.numbers) :][: len(self.type_names)]
        if (key := (*dtypes, *types)) not in self._settled:
            found = self.pipeline.signature.settled(
                dict(zip(self.tensor_names, dtypes, strict=True)), dict(zip(self.type_names, types, strict=True))
            )
            self._settled[key] = {name: DTYPES[x] if isinstance(x, Type) else x for name, x in found.items()}
        return self._settled[key]

    def run(self, values: Sequence[Any]) -> Any:
        """The op's kernel."""
        return self.run_named(self._by_name(values))

    def run_named(self, named: dict[str, Any]) -> Any:
        """It may change `named`, which has no None."""
        for name in self._made_dense:
            if not named[name].is_contiguous() or named[name].data_ptr() % _BLOCK_ALIGNMENT_BYTES:
                named[name] = _dense_copy(named[name])
        for name in self._copied:
            named[name] = self._copy(named[name])
        for name in self._templates:
            named[name] = named[name].new_empty(named[name].shape)
        if not self.tensors:
            named |= (empty := self._empty_outputs(named))
            if any(tensor.is_meta for tensor in empty.values()):
                return packed(list(empty.values()))
            if self.takes_device:
                named.pop("device", None)
        outputs = self.pipeline(**named)
        if len(self.outputs) == 1:
            return None if self.mutated else outputs.contiguous()
        # A fact can ask for padded rows, and a fake has none.
        pairs = zip(self.outputs, outputs, strict=True)
        return packed([tensor.contiguous() for each, tensor in pairs if each.name not in self.mutated])

    def fake(self, *values: Any) -> Any:
        return packed(list(self._empty_outputs(self._by_name(values)).values()))

    def _empty_outputs(self, named: Mapping[str, Any]) -> dict[str, Any]:
        tensors = {each.name: named[each.name] for each in self.tensors}
        arrays = {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in tensors.items()}
        others = {name: value for name, value in named.items() if name not in tensors}
        device = others.pop("device", None) if self.takes_device else _device_of(tensors)
        outputs = self.pipeline.signature.outputs(arrays, others, torch.sym_min, torch.sym_max)
        return {
            name: torch.empty(shape, dtype=DTYPES[type], device=device)
            for name, (shape, type) in outputs.items()
            if name not in self.mutated
        }


def _free_among(names: Sequence[str], pipeline: Pipeline) -> list[str]:
    in_shapes = set(walk([size for buffer in pipeline.plan.buffers for size in buffer.shape]))
    free = {each.name for each in pipeline.plan.parameters if each.variable not in in_shapes}
    return [name for name in names if name in free]


def _dense_copy(tensor: Any) -> Any:
    return tensor.clone(memory_format=torch.contiguous_format)


def _copy_with_strides(tensor: Any) -> Any:
    """For the facts that may be about them. It has the gap after the last row too, which `owns_padding` promises."""
    if tensor.is_contiguous():
        return tensor.clone()
    block = tensor.new_empty(1 + sum(map(operator.mul, tensor.shape, tensor.stride())))
    return block.as_strided_(tensor.shape, tensor.stride()).copy_(tensor)


def _device_of(tensors: Mapping[str, Any]) -> Any:
    """As in a plain call, one tensor on a GPU puts the outputs there."""
    names = {tensor.device.type == "meta": name for name, tensor in tensors.items()}
    if len(names) > 1:
        raise Error(f"{names[True]} is on the meta device, but {names[False]} is on {tensors[names[False]].device}")
    return min((tensor.device for tensor in tensors.values()), key=lambda device: device.type == "cpu", default=None)


def packed(results: Sequence[Any]) -> Any:
    """As an op gives them: none, one, or a tuple."""
    return tuple(results) if len(results) > 1 else results[0] if results else None


def unpacked(result: Any) -> Sequence[Any]:
    return () if result is None else result if isinstance(result, tuple | list) else (result,)
