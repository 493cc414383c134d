"""A call that is only described. Its arrays are never allocated, and those on a GPU are never read."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from vecc.explain.estimates.typical import Values, typical_arguments
from vecc.explain.report.estimate import Conditions
from vecc.explain.request import Arguments
from vecc.ir.arguments import exclusive_pairs, extents, sizes, solve_sizes
from vecc.ir.arithmetic import evaluate
from vecc.ir.expr import variables
from vecc.ir.pipeline import Pipeline
from vecc.ir.plan import Plan
from vecc.ir.types import U8
from vecc.ir.wording import plural
from vecc.runtime.arguments.binding import Binder, BoundArguments
from vecc.runtime.arguments.kind import Description
from vecc.runtime.arguments.layout import PAGE_BYTES, Layout, OverlapTest, dense_strides
from vecc.runtime.arguments.outputs import Placement
from vecc.runtime.call import argument_names, overlapping, unknown_argument
from vecc.runtime.instances import instance_for, instance_for_values, naming_instance, options_with, without_types
from vecc.runtime.libraries.lookup import described
from vecc.runtime.scalars import scalar_values
from vecc.sources import PipelineSource
from vecc.targets import Options


class DescribedCall(Struct, frozen=True):
    bound: BoundArguments
    contents: Mapping[str, np.ndarray[Any, Any]]
    """Of each input that is at hand on the host: its bytes, from the lowest to the highest."""
    conditions: Conditions


def instance_called(
    source: PipelineSource, options: Options, first: Pipeline, read: Callable[[Plan], Arguments]
) -> tuple[Pipeline, Options, Arguments]:
    """The instance that the arguments pick, with its options. `first` is the pipeline that `options` gives."""
    arguments = read(plan := Plan.declared(first))
    named = _by_declared_name(plan, arguments.by_name)
    define = instance_for_values(plan, named).define
    options, arguments = options_with(options, define), replace(arguments, by_name=without_types(plan, named))
    with naming_instance(define):
        return source.pipeline(options) if define else first, options, arguments


def describe_call(pipeline: Pipeline, plan: Plan, arguments: Arguments) -> DescribedCall:
    """Makes the checks that a call would make of its arguments, which must pick this instance of the pipeline."""
    named = _by_declared_name(plan, arguments.by_name)
    found = {buffer: described(buffer, named[buffer.name]) for buffer in plan.buffers if buffer.name in named}
    instance = instance_for(plan, {buffer.name: array for buffer, (array, _) in found.items()}, named)
    found = {buffer: (instance.merged(buffer, array), owner) for buffer, (array, owner) in found.items()}
    arrays = {buffer.name: array for buffer, (array, _) in found.items()}
    scalars = scalar_values(plan.parameters, named) | instance.sizes(plan.buffers)
    assumed = typical_arguments(pipeline, plan, scalars | _solved_sizes(plan, arrays, scalars))
    scalars |= assumed
    if arguments.are_from_files and arrays:
        shapes = Binder(replace(plan, checks=()), (), places_inputs=True).bind(arrays, scalars)
        bound = Binder(plan, pipeline.facts, places_inputs=True).bind({}, _parameters(plan, shapes))
    else:
        bound = Binder(plan, pipeline.facts, places_inputs=True).bind(arrays, scalars)
        _check_overlaps(plan, arrays, bound)
    contents = {
        buffer.name: _bytes_of(array, owner, bound.layouts[plan.buffers.index(buffer)])
        for buffer, (array, owner) in found.items()
        if array.gpu is None and buffer.direction != "Out"
    }
    conditions = Conditions(
        {size.symbol.name: bound.values[size] for size in sizes(plan) if size not in assumed},
        {variable.symbol.name: value for variable, value in assumed.items()},
        {plan.buffers[position].name: _in_words(placement) for position, placement in bound.placements.items()},
    )
    return DescribedCall(bound, contents, conditions)


def _by_declared_name(plan: Plan, arguments: Mapping[str, Any]) -> dict[str, Any]:
    declared = {*argument_names(plan), *(each.name for each in plan.parameters)}
    renamed = {unicodedata.normalize("NFKC", name): value for name, value in arguments.items()}
    for name in renamed:
        if name not in declared:
            raise unknown_argument(plan, name)
    return {name: value for name, value in renamed.items() if value is not None}


def _solved_sizes(plan: Plan, arrays: Mapping[str, Description], scalars: Values) -> Values:
    """An array of the wrong rank is left for the binder to refuse."""
    passed = [each for each in plan.buffers if each.name in arrays and len(arrays[each.name].shape) == len(each.shape)]
    known = dict(scalars)
    for buffer in passed:
        known.update(zip(extents(buffer), arrays[buffer.name].shape, strict=True))
    solved = {}
    for size, formula, _ in solve_sizes(passed, [size for size in sizes(plan) if size not in scalars]):
        if all(each in known for each in variables(formula)):
            [known[size]] = [solved[size]] = evaluate([formula], known)
    return solved


def _check_overlaps(plan: Plan, arrays: Mapping[str, Description], bound: BoundArguments) -> None:
    for first, second in exclusive_pairs(plan.buffers):
        output, other = plan.buffers[first], plan.buffers[second]
        if output.name in arrays and other.name in arrays:
            may_overlap = OverlapTest(bound.layouts[first], bound.layouts[second])
            if may_overlap(arrays[output.name].address, arrays[other.name].address):
                raise overlapping(output, other)


def _parameters(plan: Plan, bound: BoundArguments) -> Values:
    return {each.variable: bound.values[each.variable] for each in plan.parameters}


def _bytes_of(array: Description, owner: object, layout: Layout) -> np.ndarray[Any, Any]:
    """Only a file's array can have another layout than the call's, and only then is it copied."""
    own = replace(layout, strides=tuple(stride // layout.type.bytes for stride in array.strides_bytes))
    if own == layout or layout.is_empty:
        return Layout(U8, (layout.span_bytes,), (1,)).view(array.address + layout.low, owner)
    data = np.zeros(layout.span_bytes, np.uint8)
    layout.view(data.ctypes.data - layout.low, data)[...] = own.view(array.address, owner)
    return data


def _in_words(placement: Placement) -> str:
    layout, offset_bytes = placement.layout, placement.remainder % PAGE_BYTES
    axes = zip(layout.shape, layout.strides, dense_strides(layout.shape, 1), strict=True)
    is_dense = all(stride == dense or extent <= 1 for extent, stride, dense in axes)
    strides = "dense" if is_dense else f"at strides ({', '.join(map(str, layout.strides))})"
    return f"{strides} and {plural(offset_bytes, 'byte')} past a boundary" if offset_bytes else strides
