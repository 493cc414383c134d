"""Boxes of indices, and the values of a function over one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from vecc.ir.types import Type
from vecc.reference.floats import Array, dtype_of

Box = tuple[range, ...]

BATCH = 2**18
"""About how many points are evaluated at once, which bounds the memory that temporaries take."""
_ALWAYS_DENSE = 2**20


def volume(box: Box) -> int:
    return math.prod(max(axis.stop - axis.start, 0) for axis in box)


def hull(a: Box, b: Box) -> Box:
    return tuple(range(min(p.start, q.start), max(p.stop, q.stop)) for p, q in zip(a, b, strict=True))


def contains(outer: Box, inner: Box) -> bool:
    return all(p.start <= q.start and q.stop <= p.stop for p, q in zip(outer, inner, strict=True))


def are_near(a: Box, b: Box) -> bool:
    """Whether little is wasted in computing their hull."""
    return volume(hull(a, b)) <= 4 * (volume(a) + volume(b)) + 4096


def is_dense(box: Box, points: int) -> bool:
    """Whether to compute all of a box when only so many of its points are wanted."""
    return volume(box) <= 16 * points + _ALWAYS_DENSE


def bounding_box(indices: Sequence[Array], mask: Array | None) -> Box:
    """Of the points where `mask`, which is true somewhere, is true."""
    box = []
    for index in indices:
        if index.ndim and mask is not None:
            index, wanted = np.broadcast_arrays(index, mask)
            index = index[wanted]
        low, high = (index.min(), index.max()) if index.ndim else (index, index)
        box.append(range(int(low), int(high) + 1))
    return tuple(box)


def outside(outer: Box, inner: Box) -> Iterator[Box]:
    """Boxes that with `inner` make up `outer`."""
    for axis, (whole, done) in enumerate(zip(outer, inner, strict=True)):
        for missing in (range(whole.start, done.start), range(done.stop, whole.stop)):
            if missing:
                yield (*inner[:axis], missing, *outer[axis + 1 :])


def batches(box: Box) -> Iterator[Box]:
    pieces, room = [], BATCH
    for axis in box[::-1]:
        step = max(min(len(axis), room), 1)
        pieces.append([axis[start : start + step] for start in range(0, len(axis), step)])
        room //= step
    return itertools.product(*pieces[::-1])


def coordinates(box: Box) -> list[Array]:
    """Each axis's indices, shaped to broadcast against the others'."""
    return [
        (np.arange(len(axis), dtype=np.int64) + axis.start).reshape(-1, *[1] * (len(box) - 1 - n))
        for n, axis in enumerate(box)
    ]


def gather(array: Array, indices: Sequence[Array]) -> Array:
    """`array[indices]`. An index that is out of range, as one may be where no value is wanted, gives any element."""
    if not array.size:
        return array.dtype.type(0)
    inside = [
        np.minimum(np.maximum(index, 0), extent - 1) if index.ndim else min(max(int(index), 0), extent - 1)
        for index, extent in zip(indices, array.shape, strict=True)
    ]
    moving = [index for index in inside if not isinstance(index, int)]
    ranks = [index.ndim for index in moving]
    if array.size < 4096 or ranks != [*range(len(ranks), 0, -1)] or any(i.size != len(i) for i in moving):
        return array[tuple(inside)]
    # Each axis has indices of its own, in order, so slices and row copies will do.
    found = array[tuple(i if isinstance(i, int) else slice(i.min(), i.max() + 1) for i in inside)]
    for axis, index in enumerate(moving):
        if (np.diff(index.ravel()) != 1).any():
            found = found.take(index.ravel() - index.min(), axis)
    return found


class ValueTile(Struct):
    """One array for each element of a function's tuple."""

    box: Box
    arrays: list[Array]

    @staticmethod
    def blank(box: Box, types: Sequence[Type]) -> ValueTile:
        return ValueTile(box, [np.zeros([len(axis) for axis in box], dtype_of(type)) for type in types])

    def offsets(self, indices: Sequence[Array]) -> list[Array]:
        return [index - axis.start if axis.start else index for index, axis in zip(indices, self.box, strict=True)]

    def read(self, indices: Sequence[Array], element: int) -> Array:
        return gather(self.arrays[element], self.offsets(indices))

    def views(self, box: Box) -> list[Array]:
        window = (slice(p.start - q.start, p.stop - q.start) for p, q in zip(box, self.box, strict=True))
        place = (*window, ...)
        return [array[place] for array in self.arrays]

    def write(self, box: Box, values: Sequence[Array]) -> None:
        for view, value in zip(self.views(box), values, strict=True):
            view[...] = value

    def widen(self, box: Box) -> list[Box]:
        """Take in `box`, and return the parts that are still to be filled."""
        old = ValueTile(self.box, self.arrays)
        self.box = hull(self.box, box)
        self.arrays = [np.zeros([len(axis) for axis in self.box], array.dtype) for array in old.arrays]
        self.write(old.box, old.arrays)
        return list(outside(self.box, old.box))
