"""What a call's arrays tell the compiler: each one's order of axes in memory, short strides and alignment."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import pairwise
from math import gcd, prod
from typing import NamedTuple

from msgspec.structs import replace

from vecc.ir.expr import Expr, variables
from vecc.ir.layout import MAX_CHANNELS, SMALL_SIZE
from vecc.ir.pipeline import Buffer
from vecc.ir.plan import Interface
from vecc.runtime.arguments.binding import BoundArguments
from vecc.runtime.arguments.layout import Layout
from vecc.targets import CallLayout, Target

_LONGEST_STEP = 8
"""A stride up to this is compiled in, as that of `a[::-1]`, of `a[::2]`, or of three channels out of four."""
_WORD_BYTES = 4
_LONGEST_UNPEELED_BYTES = 512
"""A longer row is peeled to a boundary wherever it starts. A shorter one, such as 28 `f16`, takes narrower vectors."""


class _Array(NamedTuple):
    buffer: Buffer
    layout: Layout
    order: Sequence[int]
    """Its axes as the kernels will have them."""


def layouts_of_call(
    interface: Interface, bound: BoundArguments, constants: Collection[Expr], target: Target
) -> tuple[CallLayout, ...]:
    """Nothing if all are as the `aligned` variant likes them. Nearby sizes must not differ here, so it is coarse."""
    arrays = _arrays(interface, bound)
    if any(each.layout.is_empty for each in arrays):
        return ()
    is_one_row = interface.merges_rows and _merge_alike(arrays) and all(map(_is_dense, arrays))
    found = [_describe(*each, bound.values[each.buffer.address], constants, is_one_row, target) for each in arrays]
    return () if all(_is_usual(each, target) for each in found) else tuple(found)


def orders_differ(interface: Interface, bound: BoundArguments) -> bool:
    """Whether the arrays' orders in memory keep the launcher from making one row of all, as it otherwise could."""
    return interface.merges_rows and not _merge_alike(_arrays(interface, bound))


def with_planes_as_rows(interface: Interface, bound: BoundArguments) -> BoundArguments | None:
    """The arrays as the kernels would see them. None if the rows of some plane have gaps between them."""
    layouts = []
    for buffer, layout in zip(interface.plan.buffers, bound.layouts, strict=True):
        shape, axes = list(layout.shape), [n for n, size in enumerate(buffer.shape) if size in interface.plane_sizes]
        for axis in reversed(axes[:-1]):
            if shape[axis] > 1 and layout.strides[axis] != shape[axes[-1]] * layout.strides[axes[-1]]:
                return None
            shape[axis], shape[axes[-1]] = 1, shape[axis] * shape[axes[-1]]
        layouts.append(replace(layout, shape=tuple(shape)))
    return replace(bound, layouts=tuple(layouts))


def _arrays(interface: Interface, bound: BoundArguments) -> list[_Array]:
    fixed = {fact.owns_padding for fact in interface.facts}
    return [
        _Array(buffer, layout, _memory_order(layout, interface.may_reorder and buffer.name not in fixed))
        for buffer, layout in zip(interface.plan.buffers, bound.layouts, strict=True)
        if buffer.shape
    ]


def _memory_order(layout: Layout, may_reorder: bool) -> Sequence[int]:
    """The declared order, unless rows or channels run along other axes in memory. One that stands still goes first."""
    axes = range(len(layout.shape))
    moving = [axis for axis in axes if layout.shape[axis] > 1 and layout.strides[axis]]
    by_stride = sorted(moving, key=lambda axis: -abs(layout.strides[axis]))
    inner = 2 if moving and layout.shape[moving[-1]] <= MAX_CHANNELS else 1
    if not may_reorder or by_stride[-inner:] == moving[-inner:]:
        return axes
    return [*(axis for axis in axes if axis not in moving), *by_stride]


def _merge_alike(arrays: Sequence[_Array]) -> bool:
    """Whether all have their sizes in one order, with no axis of constant size between those."""
    runs = set()
    for buffer, _, order in arrays:
        places = [n for n, axis in enumerate(order) if buffer.shape[axis].level]
        runs.add(tuple(buffer.shape[axis] for axis in order[places[0] : places[-1] + 1]) if places else ())
    return len(runs - {()}) <= 1 and all(size.level for run in runs for size in run)


def _is_dense(array: _Array) -> bool:
    _, layout, order = array
    moving = [(layout.shape[axis], abs(layout.strides[axis])) for axis in order if layout.shape[axis] > 1]
    no_gaps = all(pitch == extent * step for (_, pitch), (extent, step) in pairwise(moving))
    return no_gaps and prod(layout.shape) <= SMALL_SIZE and min(layout.strides) >= 0


def _describe(
    buffer: Buffer,
    layout: Layout,
    order: Sequence[int],
    address: int,
    constants: Collection[Expr],
    is_one_row: bool,
    target: Target,
) -> CallLayout:
    last, size = order[-1], buffer.type.bytes
    is_constant = set(variables(buffer.shape[last])).issubset(constants)
    has_channels = len(order) > 1 and is_constant and layout.shape[last] <= MAX_CHANNELS
    packed = (layout.shape[last], 1) if has_channels else (1,)
    outer, inner = order[: -len(packed)], order[-len(packed) :]
    steps = [layout.strides[axis] if layout.shape[axis] > 1 else own for axis, own in zip(inner, packed, strict=True)]

    # Vectors start at a pixel's lowest channel, and in a row that runs backwards they end after its first pixel.
    lead_bytes = size * (max(-steps[0], 0) + (min(steps[-1], 0) * (packed[0] - 1) if has_channels else 0))
    has_gaps = tuple(map(abs, steps)) != packed
    is_short = all(abs(step) <= _LONGEST_STEP for step in steps)
    if target.alignment_rule == "none" or not is_short:
        lead_bytes, align_bytes, has_odd_pitch, rows_differ = 0, target.vector_bytes, False, False
    else:
        start = address + lead_bytes
        align_bytes, has_odd_pitch, rows_differ = _alignment(buffer, layout, outer, inner, start, is_one_row, target)
    known = tuple(step if abs(step) <= _LONGEST_STEP else None for step in steps)
    return CallLayout(buffer.name, tuple(order), known, has_gaps, lead_bytes, align_bytes, has_odd_pitch, rows_differ)


def _alignment(
    buffer: Buffer,
    layout: Layout,
    outer: Sequence[int],
    inner: Sequence[int],
    start: int,
    is_one_row: bool,
    target: Target,
) -> tuple[int, bool, bool]:
    """A layout's `align_bytes`, `has_odd_pitch` and `rows_differ`, if its first vector is at the address `start`."""
    size = buffer.type.bytes
    odd = [axis for axis in outer if layout.shape[axis] > 1 and layout.strides[axis] * size % target.vector_bytes]
    # No merge takes in an axis of constant size, such as the planes of an image.
    has_odd_pitch, merge_away = bool(odd), is_one_row and all(buffer.shape[axis].level for axis in odd)
    align_bytes = gcd(start, target.vector_bytes)
    if align_bytes >= _WORD_BYTES and (merge_away or not has_odd_pitch):
        return align_bytes, has_odd_pitch, False
    shared_bytes = gcd(align_bytes, *(layout.strides[axis] * size for axis in odd))
    row_bytes = size * prod(layout.shape[axis] for axis in inner)
    rows_differ = shared_bytes >= max(_WORD_BYTES, 2 * size) and row_bytes <= _LONGEST_UNPEELED_BYTES
    return shared_bytes if rows_differ else size, False, rows_differ


def _is_usual(layout: CallLayout, target: Target) -> bool:
    is_forwards = all(step is not None and step > 0 for step in layout.steps)
    is_in_order = list(layout.order) == sorted(layout.order)
    return is_in_order and is_forwards and not layout.has_gaps and layout.align_bytes == target.vector_bytes
