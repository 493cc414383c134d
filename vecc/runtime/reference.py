"""The `reference` device: checks a call as the others do, and evaluates the pipeline without any kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from vecc.ir.arithmetic import Scalar, from_bits
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Role
from vecc.ir.pipeline import Pipeline
from vecc.runtime.arguments.kind import Found
from vecc.runtime.device import BoundCall, Runner
from vecc.runtime.planning import CheckedPipeline
from vecc.runtime.record import Record

Evaluator = Callable[[Pipeline, Mapping[Expr, Scalar], Mapping[str, np.ndarray[Any, Any]]], None]


class ReferenceDevice(Struct, frozen=True):
    checked: CheckedPipeline
    evaluate: Evaluator
    name = "reference"
    runs_kernels = False

    def prepare(self, bound: BoundCall) -> Runner:
        plan, pipeline = bound.plan, self.checked.pipeline
        if plan.traces:
            raise Error("the reference device has no schedule to trace", help="use the emulator, cpu or cuda device")

        def run(words: list[int], arrays: Mapping[int, Found], _stream: int, _record: Record | None) -> None:
            scalars = zip(
                (parameter.variable for parameter in plan.parameters), words[len(plan.buffers) :], strict=True
            )
            values = {
                variable: bound.binding.values[variable]
                if variable.symbol.role is Role.SIZE
                else from_bits(word, variable.type)
                for variable, word in scalars
            }
            names = (buffer.name for buffer in plan.buffers)
            try:
                self.evaluate(pipeline, values, dict(zip(names, bound.views(words, arrays), strict=True)))
            except MemoryError:
                raise Error("there is not enough memory for the reference device", help="use the cpu device") from None

        return run
