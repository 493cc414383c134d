"""Where each array lives, and the address of an element."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.index.congruence import Congruence
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import recombined, simplify
from vecc.ir.build import add, all_of, ceildiv, mul, product, sub
from vecc.ir.errors import Span
from vecc.ir.expr import DATA_LEVEL, ONE, TRUE, ZERO, Expr, Op, Role, const, make, var
from vecc.ir.layout import channel_count
from vecc.ir.plan import Scratch
from vecc.ir.stage import Array, Stage, region_tests
from vecc.ir.stmt import SCRATCH_ALIGN_BYTES, Site, Storage
from vecc.ir.types import I32, Type
from vecc.lower.context import Context

_PADDING_BYTES = 32
"""Each row of scratch, and each shared array, takes a multiple of this: the widest access on a GPU."""
_LINE_BYTES, _LEAST_PADDED_LINES = 64, 8


class ArrayStorage(Struct, frozen=True):
    """Where an array lives: a storage for each element of its tuple, and the point that lies at index 0 in them."""

    storages: tuple[Storage, ...]
    origin: tuple[Expr, ...]

    def indices(self, point: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(sub(index, first) for index, first in zip(point, self.origin, strict=True))


def read(storage: Storage, indices: Iterable[Expr] = (), span: Span | None = None, predicate: Expr = TRUE) -> Expr:
    return make(Op.READ, storage.type, (predicate, *indices), Site(storage, span))


def _padded_strides(shape: tuple[Expr, ...], type: Type, boundary_bytes: int) -> tuple[list[Expr], Expr]:
    """Strides that pack channels and start each row on the boundary, and the number of elements in all."""
    row_axis = len(shape) - (2 if channel_count(shape) else 1)
    elements = max(boundary_bytes // type.bytes, 1)
    strides, total = [], ONE
    for axis in reversed(range(len(shape))):
        strides.append(total)
        total = mul(total, shape[axis])
        if axis == row_axis:
            total = mul(ceildiv(total, elements), elements)
    return strides[::-1], total


def _scratch_address(array: Array, element: int) -> Expr:
    """The serial only tells it from the address of a buffer that has the same name."""
    return var(f"{array.element_name(element)}.address", Role.ADDRESS, serial=1)


def _root_shape(array: Array) -> tuple[Expr, ...]:
    assert array.region is not None
    return tuple(size for _, size in array.region)


def scratch_for(roots: Sequence[Stage]) -> list[Scratch]:
    """The scratch memory for what these stages store, other than the pipeline's own buffers."""
    found = []
    for array, element in dict.fromkeys(each.target.place for stage in roots for each in stage.assignments):
        if not array.buffer:
            type = array.types[element]
            size_bytes = mul(_padded_strides(_root_shape(array) or (ONE,), type, _PADDING_BYTES)[1], type.bytes)
            found.append(
                Scratch(array.element_name(element), _scratch_address(array, element), size_bytes, array.holds)
            )
    return found


def is_padded(storage: Storage) -> bool:
    """Whether vecc allocated it, so that any aligned access that holds one of its bytes stays inside it."""
    return storage.space == "shared" or storage.is_scratch


def has_element(storage: Storage, indices: Sequence[Expr], known: Knowledge) -> bool:
    """Whether it is safe to read whatever its predicate."""
    if storage.space in ("shared", "register"):
        return False  # It may be unwritten, and what is computed from it may branch.
    inside = all_of(region_tests(indices, ((ZERO, extent) for extent in storage.shape)))
    return inside.level < DATA_LEVEL and simplify(inside, known) is TRUE


def global_storage(array: Array, owns_padding: bool, context: Context) -> ArrayStorage:
    if buffer := array.buffer:
        storage = Storage(
            array.name, buffer.type, "global", buffer.shape, buffer.strides, buffer.address, owns_padding=owns_padding
        )
        return ArrayStorage((storage,), (ZERO,) * len(buffer.shape))
    assert array.region is not None
    shape, storages = _root_shape(array), []
    for element, type in enumerate(array.types):
        name, address = array.element_name(element), _scratch_address(array, element)
        strides = _padded_strides(shape, type, _PADDING_BYTES)[0]
        for axis, formula in enumerate(strides):
            if formula.op is not Op.CONST:
                strides[axis] = context.fresh(f"{name}.stride({axis})", Role.STRIDE)
                context.define(strides[axis], formula, (0, min(context.known.range(formula)[1], 2**47)))
                context.known.congruences[strides[axis]] = Congruence(_PADDING_BYTES // type.bytes)
        context.known.congruences[address] = Congruence(SCRATCH_ALIGN_BYTES)
        storage = Storage(name, type, "global", shape, tuple(strides), address, is_scratch=True, values=array.values)
        storages.append(replace(storage, is_volatile=bool(array.holds and array.holds.is_scattered)))
    return ArrayStorage(tuple(storages), tuple(start for start, _ in array.region))


def local_storage(
    name: str, type: Type, shape: Sequence[int] = (), shared: bool = False, read_by_column: bool = False
) -> Storage:
    """Storage in a thread's registers or a block's shared memory.

    Shared rows start on 16 bytes. If a warp reads down a column, they take an odd number of words instead, so that each
    row starts in another bank.
    """
    extents = tuple(map(const, shape))
    row_axis = -2 if len(shape) > 2 and channel_count(extents) else -1
    row_bytes = prod(shape[row_axis:]) * type.bytes
    if shared and read_by_column:
        word_bytes = max(type.bytes, 4)
        pitch = (-(-row_bytes // word_bytes) | 1) * word_bytes // type.bytes
        strides, total = _padded_strides((*extents[:row_axis], const(pitch)), type, 1)
        strides[-1:] = [extents[-1], ONE][row_axis:]
    else:
        strides, total = _padded_strides(extents, type, 16 if shared and row_bytes > 16 else 1)
    size_bytes = total.integer * type.bytes
    if shared:
        size_bytes += -size_bytes % _PADDING_BYTES
    return Storage(name, type, "shared" if shared else "register", extents, tuple(strides), size_bytes=size_bytes)


def with_rows_on_lines(tile: Storage) -> Storage:
    """On a CPU each long row takes an odd number of cache lines, so that a column spreads over the cache's sets."""
    size = tile.type.bytes
    if len(tile.shape) < 2 + bool(channel_count(tile.shape)):
        return tile
    row_axis = len(tile.shape) - (2 if channel_count(tile.shape) else 1)
    if (lines := -(-tile.strides[row_axis - 1].integer * size // _LINE_BYTES)) < _LEAST_PADDED_LINES:
        return tile
    strides, total = _padded_strides(tile.shape, tile.type, (lines | 1) * _LINE_BYTES)
    return replace(tile, strides=tuple(strides), size_bytes=total.integer * size)


def address_of(storage: Storage, indices: Sequence[Expr], known: Knowledge) -> Poly:
    """An element's address in bytes.

    Storage that has no address is taken to start at 0. That overstates its alignment, so a caller must cap the answer
    at `Target.allocation_align_bytes`.
    """
    total, size_bytes = Poly.atom(storage.address) if storage.address else Poly(), storage.type.bytes
    for index, stride in zip(indices, storage.strides, strict=True):
        total = total.plus(known.poly(index).times(known.poly(simplify(stride, known)).scaled(size_bytes)))
    return recombined(total, known)


def _axes(storage: Storage, indices: Sequence[Expr], known: Knowledge) -> list[tuple[Expr, Expr]]:
    """Each index with its stride. A quotient and its remainder on the last two axes become one index."""
    axes = list(zip(indices, storage.strides, strict=True))
    if len(axes) > 1 and (channels := simplify(storage.strides[-2], known)).op is Op.CONST:
        both = known.poly(indices[-2]).scaled(channels.integer).plus(known.poly(indices[-1]))
        if (whole := recombined(both, known)) is not both and simplify(storage.strides[-1], known) is ONE:
            axes[-2:] = [(whole.expr(), ONE)]
    return axes


def offset_of(storage: Storage, indices: Sequence[Expr], known: Knowledge) -> tuple[Expr, int]:
    """The byte offset as an expression and a constant, arranged so that neighbours and rows share the most work."""
    varying, fixed = ZERO, Poly()
    for index, stride in _axes(storage, indices, known):
        step, poly = known.poly(simplify(stride, known)).scaled(storage.type.bytes), known.poly(index)
        if step.terms and poly.terms and known.fits(step, I32) and known.fits(poly, I32):
            varying = add(mul(poly.expr(), step.expr()), varying)
            continue
        fixed = fixed.plus(step.scaled(poly.constant))
        if step.terms:
            varying = add(mul(Poly(poly.terms).expr(), step.expr()), varying)
        else:
            varying = add(Poly(poly.terms).scaled(step.constant).expr(), varying)
    return add(varying, Poly(fixed.terms).expr()), fixed.constant


def position_in_row(storage: Storage, indices: Sequence[Expr], known: Knowledge) -> tuple[Expr, Expr] | None:
    """How many elements lie before and after this one in the gapless run that holds it, if there is such a run."""
    position, length = ZERO, ONE
    for index, extent, stride in reversed(list(zip(indices, storage.shape, storage.strides, strict=True))):
        if simplify(stride, known) is not simplify(length, known):
            break
        position, length = add(position, mul(index, length)), product((length, extent))
        if length.op is not Op.CONST:
            break
    if (whole := recombined(known.poly(position), known)) is not known.poly(position):
        position = whole.expr()
    return None if length is ONE else (position, sub(sub(length, position), 1))
