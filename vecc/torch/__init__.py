"""Pipelines as PyTorch's custom ops. Nothing else in vecc imports PyTorch."""

from __future__ import annotations

import os
import re
import threading
from hashlib import sha256

from vecc.api.pipeline import Pipeline, load
from vecc.ir.errors import Error
from vecc.torch.gradients import Gradients
from vecc.torch.operator import Operator
from vecc.torch.schema import Schema

__all__ = ["Operator", "op"]

PipelineOrFile = Pipeline | str | os.PathLike[str]

_made: dict[str, Operator] = {}
"""To register a name again would break every graph that already calls it."""
_making = threading.Lock()


def op(forward: PipelineOrFile, backward: PipelineOrFile | None = None) -> Operator:
    """A `torch.library` custom op that is called as `forward` is.

    `backward` takes any of the forward's arguments and outputs by name, and `grad_NAME` for an output's gradient. Its
    outputs `grad_NAME` are the gradients of the inputs.
    """
    forward = _loaded(forward)
    backward = None if backward is None else _loaded(backward)
    name = _name_of(forward, backward)
    with _making:
        if name not in _made:
            _made[name] = _make(name, forward, backward)
        return _made[name]


def _loaded(pipeline: PipelineOrFile) -> Pipeline:
    if isinstance(pipeline, Pipeline):
        return pipeline
    if callable(pipeline):
        help = "to write a backward in PyTorch, call the op's register_autograd"
        raise Error("an op is made from pipelines or their files, not from a function", help=help)
    if isinstance(pipeline, str) and "Out[" in pipeline and not os.path.exists(pipeline):
        raise Error("an op is made from pipelines or their files, not from text", help="pass vecc.loads(text)")
    return load(pipeline)


def _name_of(forward: Pipeline, backward: Pipeline | None) -> str:
    """Saved programs and the cache of `torch.compile` know an op by its name alone, so all that it does is in it."""
    digest = sha256(f"{forward.identity} {backward.identity if backward else ''}".encode()).hexdigest()
    words = re.findall("[A-Za-z0-9]+", forward.plan.name)  # PyTorch takes only an identifier in ASCII.
    return "_".join([*(words if words and words[0][0].isalpha() else ["pipeline", *words]), digest[:12]])


def _make(name: str, forward: Pipeline, backward: Pipeline | None) -> Operator:
    schema = Schema(forward)
    gradients = Gradients(schema, backward, f"{name}_backward")
    operator = Operator(name, schema)
    operator.register_autograd(gradients.backward, setup_context=gradients.save)
    if any(each.kind == "InOut" for each in schema.tensors):
        operator = Operator(f"{name}_", Schema(forward, is_in_place=True), on_copies=operator)
    operator.made_by = op, (forward, backward)
    return operator
