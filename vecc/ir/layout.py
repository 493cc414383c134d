"""What the layout facts mean, as conditions on a buffer's address and strides."""

from __future__ import annotations

from collections.abc import Iterable

from vecc.ir.build import any_of, eq, le, mod, product
from vecc.ir.expr import Expr, Op, Role, variables
from vecc.ir.pipeline import Buffer

MAX_CHANNELS = 4
SMALL_SIZE = 2**30
"""With sizes up to this and row pitches below 2 GiB, indices are 32-bit and an address is one wide multiply-add."""


def channel_count(shape: tuple[Expr, ...]) -> int | None:
    """The size of a short constant last axis, which counts as packed into the axis before it."""
    is_channels = len(shape) > 1 and shape[-1].op is Op.CONST and 1 <= shape[-1].integer <= MAX_CHANNELS
    return shape[-1].integer if is_channels else None


def contiguous_rows(buffer: Buffer) -> tuple[Expr, ...]:
    """The last axis has stride 1, and channels are packed."""
    if not buffer.shape:
        return ()
    channels = channel_count(buffer.shape)
    return (eq(buffer.strides[-1], 1), *([eq(buffer.strides[-2], channels)] if channels else []))


def aligned_rows(buffer: Buffer, boundary_bytes: int, lead_bytes: int = 0) -> tuple[Expr, ...]:
    """Every row starts on the boundary, a power of two, or else `lead_bytes` before it."""
    elements = boundary_bytes // buffer.type.bytes
    if elements <= 1:
        return ()
    row_strides = buffer.strides[: -2 if channel_count(buffer.shape) else -1]
    start = eq(mod(buffer.address, boundary_bytes), -lead_bytes % boundary_bytes)
    return (start, *(eq(mod(stride, elements), 0) for stride in row_strides))


def aligned(buffer: Buffer, boundary_bytes: int) -> tuple[Expr, ...]:
    return (*contiguous_rows(buffer), *aligned_rows(buffer, boundary_bytes))


def dense(buffer: Buffer) -> tuple[Expr, ...]:
    return tuple(eq(stride, product(buffer.shape[axis + 1 :])) for axis, stride in enumerate(buffer.strides))


def as_checked(condition: Expr, buffers: Iterable[Buffer]) -> Expr:
    """The test to make at launch. No stride matters on an axis of one element, and no layout in an empty buffer."""
    layout = [v for v in variables(condition) if v.symbol.role in (Role.STRIDE, Role.ADDRESS)]
    for buffer in buffers if len(layout) == 1 else ():
        if layout[0] is buffer.address or layout[0] in buffer.strides:
            pairs = zip(buffer.shape, buffer.strides, strict=True)
            return any_of([condition, *(le(extent, int(stride is layout[0])) for extent, stride in pairs)])
    return condition
