"""The leading axes of a call, which `...` stands for, merged into as few as all of its arrays allow."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from vecc.ir.errors import Error
from vecc.ir.pipeline import Buffer
from vecc.ir.plan import MAX_SIZE
from vecc.runtime.arguments.binding import check_rank
from vecc.runtime.arguments.kind import Description
from vecc.runtime.arguments.outputs import Placement

_MOST_AXES = 32
"""Every version of NumPy and PyTorch can make an array of this many."""


class LeadingAxes(Struct, frozen=True):
    """Only neighbours are merged, so the rows keep their order."""

    shape: tuple[int, ...]
    runs: tuple[range, ...]
    """For each axis of the compiled pipeline, the caller's axes that it is made of. With none, its extent is 1."""

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(prod(self.shape[axis] for axis in run) for run in self.runs)

    def merged(self, array: Description, element_bytes: int) -> Description:
        count = len(self.shape)
        shape, strides = array.shape[count:], array.strides_bytes[count:]
        # An axis of one element never moves, so it gets the stride that it would have in a dense array.
        still = max((abs(step) * extent for step, extent in zip(strides, shape, strict=True)), default=element_bytes)
        moving = [[array.strides_bytes[axis] for axis in run if self.shape[axis] > 1] for run in self.runs]
        merged = [steps[-1] if steps else still for steps in moving]
        return array._replace(shape=(*self.extents, *shape), strides_bytes=(*merged, *strides))

    def split(self, placement: Placement) -> Placement:
        """An output's, with the caller's axes."""
        layout, count = placement.layout, len(self.runs)
        strides = [
            stride * prod(max(extent, 1) for extent in self.shape[axis + 1 : run.stop])
            for run, stride in zip(self.runs, layout.strides, strict=False)
            for axis in run
        ]
        shape = (*self.shape, *layout.shape[count:])
        return replace(placement, layout=replace(layout, shape=shape, strides=(*strides, *layout.strides[count:])))


def leading_axes(buffers: Sequence[Buffer], arrays: Mapping[str, Description], given: Any) -> LeadingAxes | None:
    """As at least as many axes as the buffers are compiled with. None if nothing tells their shape."""
    passed = [(buffer, arrays[buffer.name]) for buffer in buffers if buffer.leading and buffer.name in arrays]
    shape, source = None if given is None else given_shape(given), "as it was passed"
    for buffer, array in passed:
        own = leading_shape(buffer, array.shape)
        if shape is None:
            shape, source = own, f"in {buffer.name}, whose shape is {array.shape}"
        elif own != shape:
            message = f"`...` is {own} in {buffer.name}, whose shape is {array.shape}, but {shape} {source}"
            raise Error(message, buffer.span, "give every `...` the same shape; a broadcast view copies nothing")
    if shape is None:
        return None
    strides = [array.strides_bytes for _, array in passed if 0 not in array.shape]
    moving = [axis for axis, extent in enumerate(shape) if extent > 1]
    cuts = [
        inner
        for outer, inner in pairwise(moving)
        if any(steps[outer] != steps[inner] * shape[inner] for steps in strides)
    ]
    starts = [0] * max(1, max(buffer.leading for buffer in buffers) - len(cuts)) + cuts
    return LeadingAxes(shape, tuple(range(*ends) for ends in pairwise([*starts, len(shape)])))


def leading_shape(buffer: Buffer, shape: Sequence[Any]) -> tuple[Any, ...]:
    check_rank(buffer, shape)
    return tuple(shape[: len(shape) - len(buffer.shape) + buffer.leading])


def given_shape(given: Any) -> tuple[int, ...]:
    """For a call in which no array has the leading axes."""
    try:
        shape = tuple(map(operator.index, given if isinstance(given, tuple | list) else [given]))
    except TypeError:
        shape = (-1,)
    if len(shape) > _MOST_AXES or min(shape, default=0) < 0 or prod(filter(None, shape)) > MAX_SIZE:
        message = f"`...` cannot have the shape {reprlib.repr(given)}"
        raise Error(message, help=f"give up to {_MOST_AXES} integers, none negative, for at most {MAX_SIZE} rows")
    return shape
