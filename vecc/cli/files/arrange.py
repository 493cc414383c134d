"""Lays out the arrays of `vecc run` and `vecc bench`. A file has no strides, so the program's facts choose them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
from msgspec.structs import replace

from vecc.ir.errors import Error
from vecc.ir.layout import aligned_rows, channel_count
from vecc.ir.pipeline import Buffer, Fact
from vecc.ir.plan import Interface, Plan
from vecc.ir.types import Type
from vecc.runtime.arguments.binding import Binder
from vecc.runtime.arguments.layout import Layout, numpy_type, truncated_to
from vecc.runtime.arguments.outputs import Placement, no_room_for
from vecc.runtime.instances import leading_sizes
from vecc.runtime.libraries.numpy_arrays import NUMPY
from vecc.runtime.scalars import scalar_values

Array = np.ndarray[Any, Any]

_LARGEST_INTEGER = 255
"""Data may bound a loop, so wide integers stay small."""


def arrange(
    interface: Interface, given: Mapping[str, Any], vector_bytes: int, *, invent_inputs: bool = False
) -> dict[str, Any]:
    """`given`, with an array for every buffer that meets the facts and, where they allow, suits the `aligned` variant.

    The arrays given are NumPy's, each without gaps. With `invent_inputs`, an input that is missing is random.
    """
    plan, facts = interface.plan, interface.facts
    missing = {buffer.name for buffer in plan.buffers} - given.keys()
    # Where the launcher merges the rows into one, gaps between them would only stop it.
    row_bytes = 1 if interface.merges_rows else vector_bytes
    placements = _place(_with_outputs(plan, missing if invent_inputs else ()), facts, given, row_bytes)
    solved = {size.symbol.name for size in leading_sizes(plan.buffers)}
    arguments = {name: value for name, value in given.items() if name not in solved}
    generator = np.random.default_rng(0) if invent_inputs else None
    for position, placement in placements.items():
        buffer = plan.buffers[position]
        contents = given.get(buffer.name)
        if contents is None and generator and buffer.direction != "Out":
            contents = _random(generator, placement.layout.shape, buffer.type)
        arguments[buffer.name] = _allocated(buffer, placement, contents)
    return arguments


def _place(plan: Plan, facts: Sequence[Fact], given: Mapping[str, Any], vector_bytes: int) -> dict[int, Placement]:
    arrays = {b.name: NUMPY.describe(*NUMPY.find(given[b.name], None)[:2]) for b in plan.buffers if b.name in given}
    scalars = scalar_values(plan.parameters, given)
    shapes = Binder(replace(plan, checks=()), ()).bind(arrays, scalars)
    solved = {parameter.variable: shapes.values[parameter.variable] for parameter in plan.parameters}
    rows = _aligned_rows(zip(plan.buffers, shapes.layouts, strict=True), vector_bytes)
    blank = _with_outputs(plan, [buffer.name for buffer in plan.buffers])
    for optional_facts in (rows, []):
        with suppress(Error):
            return Binder(blank, [*facts, *optional_facts]).bind({}, solved).placements
    # No layout was found, so the checks have their say on the arrays as they are.
    return Binder(plan, facts).bind(arrays, scalars).placements


def _with_outputs(plan: Plan, names: Collection[str]) -> Plan:
    """The binder finds a place for an output that is not passed."""
    return replace(plan, buffers=tuple(replace(b, direction="Out") if b.name in names else b for b in plan.buffers))


def _aligned_rows(buffers: Iterable[tuple[Buffer, Layout]], vector_bytes: int) -> list[Fact]:
    """Rows shorter than half a vector are left together: apart, they would be mostly gaps."""
    return [
        Fact("", aligned_rows(buffer, vector_bytes))
        for buffer, layout in buffers
        if prod(layout.shape[-2 if channel_count(buffer.shape) else -1 :]) * buffer.type.bytes >= vector_bytes // 2
    ]


def _allocated(buffer: Buffer, placement: Placement, contents: Array | None) -> Array:
    layout, dtype = placement.layout, numpy_type(buffer.type)
    if contents is not None and contents.strides == layout.strides_bytes and not layout.owns_padding:
        if contents.ctypes.data % placement.modulus == placement.remainder:
            return contents
    try:
        array: Array = NUMPY.allocator(placement, None, dtype)(0)[0]
    except MemoryError:
        raise no_room_for(buffer) from None
    if contents is not None:
        array[...] = contents.view(dtype)
    return array


def _random(generator: np.random.Generator, shape: tuple[int, ...], type: Type) -> Array:
    if type.is_float:
        return truncated_to(type, generator.random(shape, np.float32))
    return generator.integers(0, min(type.max, _LARGEST_INTEGER), shape, np.uint8, True).astype(numpy_type(type))
