"""A call to estimate: launches of compiled kernels, over buffers that are never allocated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from vecc.ir.arithmetic import Scalar, evaluate
from vecc.ir.expr import Expr
from vecc.ir.plan import Numbering
from vecc.ir.types import I64

if TYPE_CHECKING:
    from numpy.typing import NDArray

BUFFER_SPACING_BYTES = 1 << 48
"""The `n`th buffer of a call starts `(n + 1) * BUFFER_SPACING_BYTES + misalignment_bytes` into the address space."""


class Ramp(Struct, frozen=True):
    """Integers that rise evenly, as a sparse matrix's row offsets do. With no step they are all the same."""

    first: float
    step: float = 0
    axes: tuple[tuple[int, int], ...] = ()
    """The stride, in elements, and the extent of each axis along which they rise."""


class VirtualBuffer(Struct, frozen=True, eq=False):
    name: str
    size_bytes: int
    """From its lowest byte to its highest. Where that is unknown, any upper bound will do."""
    element_type: str = "f32"
    """As the language spells it. Floats hold noise between 0 and 1, and integers hold values below `value_limit`."""
    misalignment_bytes: int = 0
    """How far past a multiple of 256 its lowest byte lies."""
    value_limit: int | None = None
    """For integers that are indices, the extent that they index. Neighbouring elements then differ and lie far apart.

    By default, types of 8 and 16 bits take their whole range, and wider ones are indices into the buffer's own length.
    """
    contents: NDArray[Any] | None = None
    """Its real bytes from the lowest on, as a flat array of `uint8`, in place of made-up ones."""
    is_scratch: bool = False
    """Nothing reads it after the call, so what stays in L2 need never reach DRAM."""
    ramp: Ramp | None = None
    """For integers that bound a loop, what they hold in place of noise."""


def numbered(table: VirtualBuffer, holds: Numbering, values: Mapping[Expr, Scalar]) -> VirtualBuffer:
    """A table that the compiler added, with what it would hold if keys were spread evenly."""
    limit, length = int(evaluate([holds.limit], values)[0]), table.size_bytes // I64.bytes
    ramp = Ramp(0, max(limit - 1, 0) / max(length - 1, 1), ((1, max(length, 1)),)) if holds.rises else None
    return replace(table, element_type=str(I64), value_limit=limit, ramp=ramp)


class Pointer(Struct, frozen=True):
    """An argument that is an address, counted from a buffer's lowest byte."""

    buffer: str
    offset_bytes: int = 0


class KernelLaunch(Struct, frozen=True):
    ptx: str
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Pointer | int | float | bytes, ...]
    """Numbers take their parameter's size. An address may also be a plain number, from `buffer_addresses`."""
    shared_bytes: int = 0
    """Of dynamic shared memory."""
    file: str = "<ptx>"
    """For messages."""


def buffer_addresses(buffers: Sequence[VirtualBuffer]) -> dict[str, int]:
    """Of each buffer's lowest byte. They depend only on the buffers' order and their misalignments."""
    return {each.name: (n + 1) * BUFFER_SPACING_BYTES + each.misalignment_bytes for n, each in enumerate(buffers)}
