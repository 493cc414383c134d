"""Checks a schedule's results, and says how long it takes: by the clock, or for an absent GPU by the estimate."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from vecc.api.devices import DeviceName
from vecc.api.pipeline import Pipeline
from vecc.cli.calling import ROW_BOUNDARY_BYTES
from vecc.cli.files.arrange import Array, arrange
from vecc.explain.estimates.calls import describe_call
from vecc.explain.estimates.gpus import machine_for
from vecc.explain.estimates.pipeline import plan_as_called
from vecc.explain.pipelines.build import emit_kernels
from vecc.explain.request import Arguments
from vecc.ir.errors import Error
from vecc.ir.expr import Op, Role, walk
from vecc.ir.types import Type
from vecc.runtime.arguments.layout import as_numbers
from vecc.runtime.timing import GpuTimer, HostTimer
from vecc.sources import TextSource
from vecc.targets import Options

_MOST_EMULATED_ELEMENTS = 1 << 17
_LEAST_CUT_SIZE = 64
_MOST_ODD_INTEGERS = 0.01
"""The share of an output that another order of a float sum may round the other way, as in a quantiser."""


class WrongResult(Exception):
    pass


class _Checker:
    """Holds each schedule's outputs against those of the program as it is."""

    def __init__(self, source: TextSource, options: Options, device: DeviceName, given: Mapping[str, Any]) -> None:
        self._options, self._device = options, device
        pipeline = self.load(source)
        self.arguments = arrange(pipeline.interface, given, ROW_BOUNDARY_BYTES, invent_inputs=True)
        self._outputs = [each for each in pipeline.plan.buffers if each.direction != "In"]
        self._before = {each.name: self.arguments[each.name].copy() for each in self._outputs}
        for each in (each for each in self._outputs if each.direction == "Out"):
            self._before[each.name][...] = 1  # So that an element which is never written shows.
        self._is_exact = not options.fast_math and not _has_free_order(source, options)
        self._wanted = self._results(pipeline)

    def load(self, source: TextSource) -> Pipeline:
        return Pipeline(source, self._options, self._device, fits_the_gpu=False)

    def _results(self, pipeline: Pipeline) -> list[Array]:
        for name, contents in self._before.items():
            self.arguments[name][...] = contents
        return [
            as_numbers(buffer.type, array).copy()
            for buffer, array in zip(self._outputs, pipeline.run(self.arguments), strict=True)
        ]

    def check(self, pipeline: Pipeline) -> None:
        for buffer, found, wanted in zip(self._outputs, self._results(pipeline), self._wanted, strict=True):
            if not np.array_equal(found, wanted, equal_nan=buffer.type.is_float):
                if self._is_exact or not _is_near(found, wanted, buffer.type):
                    raise WrongResult(buffer.name)


def _has_free_order(source: TextSource, options: Options) -> bool:
    pipeline = source.pipeline(options)
    nodes = walk(expr for func in pipeline.funcs for expr in func.expressions())
    terms = [n.args[0] for n in nodes if n.op is Op.GENERATOR and n.generator.kind in ("sum", "prod", "reduce")]
    adds_floats = any(value.type.is_float for term in terms for value in (term.args if term.op is Op.TUPLE else [term]))
    return adds_floats or any(each.name == "atomic" for each in pipeline.schedule)


def _is_near(found: Array, wanted: Array, type: Type) -> bool:
    if not type.is_float:
        return bool(np.mean(found != wanted) <= _MOST_ODD_INTEGERS)
    tolerance, finite = max(1e-4, 2.0 ** (2 - type.format.digits)), wanted[np.isfinite(wanted)].astype(np.float64)
    scale = float(np.abs(finite).mean()) if finite.size else 0
    return bool(np.allclose(found, wanted, tolerance, tolerance * scale, equal_nan=True))


class Clock:
    def __init__(self, source: TextSource, options: Options, device: DeviceName, given: Mapping[str, Any]) -> None:
        self._checker = _Checker(source, options, device, given)
        self._timer = GpuTimer() if device == "cuda" else HostTimer()
        padded = {fact.owns_padding for fact in self._checker.load(source).facts}
        self._placed = {
            name: self._timer.place(value, name in padded) if isinstance(value, np.ndarray) else value
            for name, value in self._checker.arguments.items()
        }

    def seconds(self, source: TextSource) -> float:
        pipeline = self._checker.load(source)
        self._checker.check(pipeline)
        pipeline = pipeline.on(stream=self._timer.stream)
        pipeline.run(self._placed)
        return self._timer.seconds(lambda: pipeline.run(self._placed))


class Model:
    """The emulator checks the results, on small arrays."""

    def __init__(self, source: TextSource, options: Options, given: Mapping[str, Any]) -> None:
        self._options, self._given = options, given
        self.machine = machine_for(options.gpu, options.target.arch)
        self._checker = _Checker(source, options, "emulator", _cut_down(source, options, given))

    def seconds(self, source: TextSource) -> float:
        self._checker.check(self._checker.load(source))
        planned = plan_as_called(source.pipeline(self._options), self._options, lambda _: Arguments(self._given, True))
        kernels = [planned.program.kernel(each.step, each.variant) for each in planned.launches]
        return planned.timed(emit_kernels(planned.program, kernels).assembly, self.machine).seconds


def _cut_down(source: TextSource, options: Options, given: Mapping[str, Any]) -> dict[str, Any]:
    """The scalars, with each large size halved until the arrays are small, as far as the program's checks allow."""
    pipeline, plan = source.pipeline(options), Pipeline(source, options).plan
    values = {each.name: given[each.name] for each in plan.parameters}
    cuttable = [each.name for each in plan.parameters if each.variable.symbol.role is Role.SIZE]
    while cuttable := [name for name in cuttable if values[name] > _LEAST_CUT_SIZE]:
        layouts = describe_call(pipeline, plan, Arguments(values)).bound.layouts
        if max(prod(each.shape) for each in layouts) <= _MOST_EMULATED_ELEMENTS:
            break
        name = max(cuttable, key=values.__getitem__)
        halved = values | {name: values[name] // 64 * 32}
        with suppress(Error):
            describe_call(pipeline, plan, Arguments(halved))
            values = halved
            continue
        cuttable.remove(name)
    return values
