"""The custom op: what it registers with PyTorch's dispatcher, and the short way round that for a plain eager call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch._library.custom_ops import _cast
from torch.autograd import forward_ad

from vecc.ir.errors import Error
from vecc.runtime.libraries.torch_tensors import is_watched
from vecc.torch.arguments import by_name, in_order, store_into
from vecc.torch.schema import Schema, packed, unpacked

_PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)
_NUMBERS = (float, int, bool)
_has_storage = torch._C._has_storage


class Operator(torch.library.CustomOpDef):  # type: ignore[misc]
    """Called as its pipeline is. Inputs may also go by position: the tensors and then the scalars, in file order."""

    made_by: tuple[Callable[..., Operator], tuple[Any, ...]]
    """A function and its arguments, which give this op in any process."""

    def __init__(self, name: str, schema: Schema, on_copies: Operator | None = None) -> None:
        """An op that works in place needs `on_copies`, its twin that does not, through which its gradients go."""
        self._declared, self._on_copies = schema, on_copies
        self._tensor_names = tuple(schema.tensor_names)
        self._input_names = frozenset(schema.names)
        self._record = _recorder(self, name)
        super().__init__("vecc", name, schema.text, schema.run)
        self._lib.impl(name, lambda *values: schema.run(values), "CompositeExplicitAutograd")
        self.register_fake(schema.fake)
        self.register_vmap(self._map)

    def register_autograd(self, backward: Callable[..., Any], /, *, setup_context: Any = None) -> None:
        super(Operator, self._on_copies or self).register_autograd(backward, setup_context=setup_context)

    def register_autocast(self, device_type: str, cast_inputs: torch.dtype) -> Any:
        """An `InOut` buffer keeps its type: a call on a cast copy of it would leave it unchanged."""
        if not self._on_copies:
            return super().register_autocast(device_type, cast_inputs)
        changed = set(map(self._declared.names.index, self._declared.mutated))

        def kernel(*values: Any) -> Any:
            cast = [x if n in changed else _cast(x, device_type, cast_inputs) for n, x in enumerate(values)]
            with torch.autocast(device_type, enabled=False):
                return self._opoverload(*cast)

        if device_type not in self._autocast_dtype:
            self._lib.impl(self._name, kernel, f"Autocast{torch._C._dispatch_key_for_device(device_type)}")
            self._autocast_dtype[device_type] = cast_inputs
        return kernel

    def __call__(self, /, *unnamed: Any, **named: Any) -> Any:
        if unnamed:
            named = by_name(self._declared, unnamed, named)
        if torch.compiler.is_compiling() or is_watched() or not self._tensor_names:
            return self._dispatch(named)
        needs_gradient = False
        for name in self._tensor_names:
            tensor: Any = named.get(name)
            if type(tensor) not in _PLAIN_CLASSES or not _has_storage(tensor):  # as a wrapper of `torch.func` has none
                return self._dispatch(named)
            if tensor.is_meta or tensor.is_neg() or tensor._is_zerotensor():
                return self._dispatch(named)
            needs_gradient = needs_gradient or tensor.requires_grad
        if len(named) > len(self._tensor_names) and not self._are_plain(named):
            return self._dispatch(named)
        # Nothing but autograd could tell that the dispatcher was left out, which would take as long as the call.
        if not (needs_gradient and torch.is_grad_enabled()):
            result = self._declared.run_named(named.copy())
        elif self._on_copies:
            result = self._through_copies([*map(named.get, self._declared.names)], self._on_copies)
        else:
            result = self._record(*map(named.get, self._declared.names), self._declared.run)
        return self._outputs(named, result) if self._on_copies else result

    def _are_plain(self, named: Mapping[str, Any]) -> bool:
        """Whether all arguments but the input tensors are Python's own numbers, under names that are declared."""
        for name, value in named.items():
            if name not in self._tensor_names and (type(value) not in _NUMBERS or name not in self._input_names):
                return False
        return True

    def _dispatch(self, named: Mapping[str, Any]) -> Any:
        result = self._opoverload(*in_order(self._declared, named))
        return self._outputs(named, result)

    def _outputs(self, named: Mapping[str, Any], result: Any) -> Any:
        """As a pipeline gives them: with the `InOut` buffers, and each `Out` that was passed in place of its result."""
        made = dict(zip(self._declared.results, unpacked(result), strict=True))
        outputs = []
        for each in self._declared.outputs:
            if each.name in self._input_names or named.get(each.name) is None:
                outputs.append(made[each.name] if each.name in made else named[each.name])
            else:
                outputs.append(store_into(each.name, named[each.name], made[each.name]))
        return packed(outputs)

    def _through_copies(self, values: Sequence[Any], call: Callable[..., Any]) -> Any:
        """PyTorch cannot differentiate a custom op that changes its arguments, but it can a `copy_`."""
        schema = self._declared
        made = dict(zip((each.name for each in schema.outputs), unpacked(call(*values)), strict=True))
        for name in schema.mutated:
            values[schema.names.index(name)].copy_(made.pop(name))
        return packed(list(made.values()))

    def _map(self, info: Any, axes: Sequence[Any], *values: Any) -> tuple[Any, Any]:
        """The rule for `vmap`. PyTorch's own loop takes no op that works in place."""
        schema = self._declared
        for name in (each for each in schema.mutated if axes[schema.names.index(each)] is None):
            raise Error(f"{schema.title} changes {name} in place, so vmap must map over it")
        if not info.batch_size:
            raise Error(f"vmap cannot map {schema.title} over an empty batch")
        calls = []
        for n in range(info.batch_size):
            picked = [x.select(axis, n) if isinstance(axis, int) else x for x, axis in zip(values, axes, strict=True)]
            calls.append(unpacked(self._opoverload(*picked)))
        results = [torch.stack(each) for each in zip(*calls, strict=True)]
        return packed(results), packed([0] * len(results))

    def _register_autograd_dispatcher_impl(self) -> None:
        """PyTorch's own kernel loses tangents and the gradients of changed arguments without a word."""
        self._lib.impl(self._name, self._differentiate, "Autograd", with_keyset=True)

    def _differentiate(self, keys: Any, *given: Any) -> Any:
        def below_autograd(values: Sequence[Any]) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return self._opoverload.redispatch(keys & torch._C._after_autograd_keyset, *values)

        if forward_ad._current_level >= 0:
            self._refuse_tangents(self._declared.merged(given))
        if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*given)):
            return below_autograd(given)
        if self._on_copies:
            return self._through_copies(given, self._on_copies._opoverload)

        def for_outer_transforms(values: Sequence[Any]) -> Any:
            with torch.enable_grad():
                return below_autograd(values)

        with enable_single_level_autograd_function():
            return self._record(*given, *[None] * (len(self._declared.names) - len(given)), for_outer_transforms)

    def _refuse_tangents(self, values: Sequence[Any]) -> None:
        for name, value in zip(self._declared.names, values, strict=False):
            if isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None:
                message = f"{name} has a tangent, and {self._declared.title} has no forward-mode rule"
                raise Error(message, help="use reverse mode, or pass the tensor's detach()")

    def __reduce__(self) -> tuple[object, ...]:
        return self.made_by

    def __repr__(self) -> str:
        return f"<vecc.torch.Operator {self._qualname}({', '.join(self._declared.names)})>"


def _recorder(operator: Operator, name: str) -> Callable[..., Any]:
    """A function that runs a call and records it for autograd. It takes the arguments, and last what runs them."""

    def forward(context: Any, *values: Any) -> Any:
        result = values[-1](inputs := values[:-1])
        if operator._setup_context_fn:
            operator._setup_context_fn(ctx=context, inputs=operator._declared.merged(inputs), output=result)
        return result

    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        found = operator._backward_fn(context, *gradients)
        found = found if isinstance(found, tuple) else (found,)
        return *found, *[None] * (len(context.needs_input_grad) - len(found))

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function = type(name, (torch.autograd.Function,), members)
    # This is the method in C++, without the Python that prepares for `torch.func`.
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply
