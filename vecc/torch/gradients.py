"""Matches a backward pipeline to its forward by name, and runs it for autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from vecc.api.pipeline import Pipeline
from vecc.api.signature import Declared
from vecc.ir.errors import Error, Span
from vecc.runtime.libraries.torch_tensors import DTYPES
from vecc.torch.operator import Operator
from vecc.torch.schema import Schema, unpacked

_PREFIX = "grad_"


class Gradients:
    """`save` and `backward` are what `register_autograd` takes, for an op of `forward` that changes no argument."""

    def __init__(self, forward: Schema, backward: Pipeline | None, name: str, backward_of: str = "") -> None:
        """`backward_of` names the op of which `forward` is itself the backward."""
        self._forward = forward
        self._rule = _Rule(forward, backward, name) if backward else None
        self._backward_of = backward_of
        given = self._rule.made if self._rule else {}
        self._missing = [n for n in range(len(forward.tensors)) if n not in given]

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        if self._rule:
            self._rule.save(ctx, inputs, unpacked(output))
        if self._missing:
            ctx.missing = [(n, inputs[n].shape, inputs[n].dtype) for n in self._missing if ctx.needs_input_grad[n]]

    def backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        found: list[Any] = [None] * len(self._forward.tensors)
        if (gradient := next((each for each in gradients if each is not None), None)) is None:
            return tuple(found)
        for position, shape, dtype in ctx.missing if self._missing else ():
            found[position] = _missing_gradient(gradient, shape, dtype, *self._complaint(position))
        if self._rule and self._rule.first_of(gradients) is not None:
            self._rule.run(ctx, gradients, found)
        return tuple(found)

    def _complaint(self, position: int) -> tuple[str, str]:
        name = self._forward.names[position]
        if self._backward_of:
            help = "for that, write the backward in PyTorch, and give it to the op's register_autograd"
            return f"{self._backward_of} cannot be differentiated twice", help
        if self._rule:
            reason, cure = f"{self._rule.title} has no output {_PREFIX}{name}", "add that output"
        else:
            reason, cure = f"{self._forward.title} has no backward", "give vecc.torch.op a backward"
        return f"the gradient of {name} is asked for, and {reason}", f"{cure}, or pass {name}.detach()"


@torch.library.custom_op(  # type: ignore[untyped-decorator]
    "vecc::missing_gradient",
    mutates_args=(),
    schema="(Tensor gradient, SymInt[] shape, ScalarType dtype, str message, str help) -> Tensor",
)
def _missing_gradient(gradient: Any, shape: Sequence[int], dtype: Any, message: str, help: str) -> Any:
    """It is an op so that `torch.compile`, which traces every backward pass, fails only in one that runs."""
    raise Error(message, help=help)


_missing_gradient.register_fake(lambda gradient, shape, dtype, message, help: gradient.new_empty(shape, dtype=dtype))


class _Rule:
    """Where each argument of the backward comes from, and where each of its outputs goes."""

    def __init__(self, forward: Schema, backward: Pipeline, name: str) -> None:
        self.title, self._forward, self._pipeline = backward.plan.name, forward, backward
        declared = backward.signature.parameters
        self._saved_inputs: dict[str, int] = {}
        self._saved_outputs: dict[str, int] = {}
        self._gradients: dict[str, int] = {}
        self._numbers: dict[str, tuple[int, float | None]] = {}
        for each in declared:
            if each.kind in ("In", "InOut"):
                self._match_tensor(each)
            elif each.kind != "Out":
                self._match_number(each)
        outputs = [each for each in declared if each.kind in ("Out", "InOut")]
        self.made = {self._input_of(each): n for n, each in enumerate(outputs) if not self._is_scratch(each)}
        """For an input's position, that of its gradient among the backward's outputs."""
        if not self._gradients:
            help = f"declare {_PREFIX}{forward.results[0]} as an input"
            raise Error(f"{self.title} takes the gradient of no output of {forward.title}", help=help)
        self._constant_outputs = [n for n in range(len(forward.results)) if n not in self._gradients.values()]
        self._unanswered = {
            forward.results.index(each.name): n
            for n, each in enumerate(forward.tensors)
            if each.kind == "InOut" and n not in self.made
        }
        """For an `InOut` buffer whose gradient the backward does not give, its input's position by its output's."""
        self._templates = {each.name: (self._input_of(each), each) for each in outputs if _needs_shape(each, declared)}
        schema = Schema(backward, templates=self._templates, gradients=self._gradients)
        self._types = _inherited_types(forward, schema)
        has_defaults = any(default is not None for _, default in self._numbers.values())
        self._depends_on_types = bool(self._types or (has_defaults and forward.type_names))
        self._operator = Operator(name, schema)
        second = Gradients(schema, None, "", backward_of=forward.title)
        self._operator.register_autograd(second.backward, setup_context=second.save)

    def _match_tensor(self, each: Declared) -> None:
        forward, name = self._forward, each.name
        if name in forward.results:  # So an `InOut` buffer is as the call left it.
            self._saved_outputs[name] = forward.results.index(name)
        elif name in forward.tensor_names:
            self._saved_inputs[name] = forward.tensor_names.index(name)
        elif name.removeprefix(_PREFIX) in forward.results:
            self._gradients[name] = forward.results.index(name.removeprefix(_PREFIX))
        else:
            names = dict.fromkeys([*forward.tensor_names, *forward.results, *(_PREFIX + x for x in forward.results)])
            message = f"{name} is no buffer of {forward.title}, nor the gradient of one of its outputs"
            raise Error(message, self._span(name), f"a backward can take {', '.join(names)}")

    def _match_number(self, each: Declared) -> None:
        forward = self._forward
        own = next((other for other in forward.numbers if other.name == each.name), None)
        if own and (each.kind == "scalar" or not each.is_solved):
            if each.kind == "scalar" and own.kind == "size" and own.is_solved:
                help = f"take {each.name} from the shape of a buffer here too"
                raise Error(f"{each.name} is a size of {forward.title}, not a scalar", self._span(each.name), help)
            self._numbers[each.name] = forward.names.index(each.name), own.default
        elif each.kind == "scalar" and each.default is None:
            help = "declare it there too, or give it a default"
            raise Error(f"{each.name} is no scalar of {forward.title}", self._span(each.name), help)

    def _is_scratch(self, each: Declared) -> bool:
        """An `InOut` buffer that is no input's gradient."""
        is_gradient = each.name in self._gradients and each.name.removeprefix(_PREFIX) in self._forward.tensor_names
        return each.kind == "InOut" and not is_gradient

    def _input_of(self, output: Declared) -> int:
        names = [_PREFIX + name for name in self._forward.tensor_names]
        if output.name not in names:
            message = f"{output.name} is not the gradient of an input of {self._forward.title}"
            raise Error(message, self._span(output.name), f"a backward can give {', '.join(names)}" if names else None)
        return names.index(output.name)

    def _span(self, name: str) -> Span | None:
        plan = self._pipeline.plan
        spans = {each.name: each.span for each in plan.buffers} | {each.name: each.span for each in plan.parameters}
        return spans.get(name)

    def save(self, ctx: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        ctx.save_for_backward(
            *map(inputs.__getitem__, self._saved_inputs.values()),
            *map(outputs.__getitem__, self._saved_outputs.values()),
        )
        ctx.inputs_after_tensors = inputs[len(self._forward.tensors) :]
        ctx.settled = self._forward.settled(inputs) if self._depends_on_types else {}
        if self._constant_outputs:
            # A buffer that comes with a gradient must reach the error, or all before the call would get zeros.
            asking = [n for n, position in self._unanswered.items() if ctx.needs_input_grad[position]]
            ctx.mark_non_differentiable(*[outputs[n] for n in self._constant_outputs if n not in asking])
            # Autograd would fill a gradient with zeros for each of them. With several to take, we need that.
            ctx.set_materialize_grads(len(self._gradients) > 1)
        if self._templates:
            ctx.layouts = {name: (inputs[n].shape, inputs[n].dtype) for name, (n, _) in self._templates.items()}

    def first_of(self, gradients: Sequence[Any]) -> Any:
        """The first that the backward takes. It is None only if all are zeros."""
        return gradients[next(iter(self._gradients.values()))]

    def run(self, ctx: Any, gradients: Sequence[Any], found: list[Any]) -> None:
        named = dict(zip((*self._saved_inputs, *self._saved_outputs), ctx.saved_tensors, strict=True))
        for name, position in self._gradients.items():
            named[name] = gradients[position]
        for name, (position, default) in self._numbers.items():
            value = ctx.inputs_after_tensors[position - len(found)]
            named[name] = ctx.settled.get(name, default) if value is None else value
        for name, in_forward in self._types.items():
            named[name] = ctx.settled[in_forward]
        for name, (_, declared) in self._templates.items():
            shape, dtype = ctx.layouts[name]
            dtype = dtype if declared.type_name else DTYPES[declared.type]
            named[name] = self.first_of(gradients).new_empty((), dtype=dtype).expand(shape)
        outputs = unpacked(self._operator(**named))
        for position, place in self.made.items():
            if ctx.needs_input_grad[position]:
                found[position] = outputs[place]


def _inherited_types(forward: Schema, backward: Schema) -> dict[str, str]:
    """For each choice of the backward that none of its tensors picks, the forward's name for the same choice."""
    picked = {each.type_name for each in backward.tensors}
    return {
        own.name: other.name
        for own in backward.pipeline.signature.choices
        for other in forward.pipeline.signature.choices
        if own.name not in picked and (own.name == other.name or own.span == other.span)
    }


def _needs_shape(output: Declared, declared: Sequence[Declared]) -> bool:
    """Whether the backward's own inputs may leave its shape or type open, as the gradient of a sum does."""
    inputs = [each for each in declared if each.kind in ("In", "InOut")]
    return output.kind == "Out" and (
        any(each.kind == "size" and not each.is_solved for each in declared)
        or (output.has_leading_axes and not any(each.has_leading_axes for each in inputs))
        or output.type_name not in (None, *(each.type_name for each in inputs))
    )
