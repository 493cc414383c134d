"""What is true of each statement by itself, whatever surrounds it."""

from __future__ import annotations

from vecc.ir.expr import Expr, Op
from vecc.ir.stmt import (
    CLAIM,
    OVERWRITE,
    SCRATCH_ALIGN_BYTES,
    Allocate,
    Barrier,
    Exchange,
    For,
    If,
    Let,
    Load,
    LoopKind,
    Marked,
    Stmt,
    Storage,
    Store,
    Together,
    Write,
)
from vecc.ir.types import BOOL, I32, I64
from vecc.targets import Target
from vecc.verify.forms import Form, between, require

STATEMENT_FORMS: dict[type, frozenset[Form]] = {
    **dict.fromkeys((Let, If, For, Allocate, Barrier, Exchange), between(Form.LOOPS)),
    Together: between(Form.LOOPS, Form.LANES),
    Write: frozenset(),  # only ever inside a `Together`
    Marked: between(Form.LOOPS, Form.ACCESSES),
    **dict.fromkeys((Load, Store), between(Form.ACCESSES)),
}
_OF_LANES = (LoopKind.UNROLL, LoopKind.JAM, LoopKind.CACHED, LoopKind.VECTOR)
LOOP_FORMS = {
    LoopKind.SERIAL: between(Form.LOOPS),
    **dict.fromkeys(_OF_LANES, between(Form.LOOPS, Form.THREADS)),
    **dict.fromkeys((LoopKind.THREAD, LoopKind.ALL_THREADS, LoopKind.BLOCK, LoopKind.GRID), frozenset([Form.LOOPS])),
}
_COMBINES = (None, OVERWRITE, CLAIM, Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)


def check_loop(loop: For, form: Form) -> None:
    type, place = loop.variable.type, (loop.kind.value, loop.variable)
    require(form in LOOP_FORMS[loop.kind], f"the form {form.name} has only its own kinds of loop", place)
    is_alike = type is loop.start.type is loop.stop.type is loop.step.type
    require(is_alike and type.is_signed and type.lanes == 1, "a loop's bounds have its variable's signed type", place)
    require(loop.step.op is not Op.CONST or loop.step.value > 0, "a loop's step is positive", place)
    if loop.kind in _OF_LANES:
        is_plain = all(each.op is Op.CONST for each in (loop.start, loop.stop, loop.step))
        is_plain = is_plain and (loop.start.value, loop.step.value) == (0, 1)
        require(is_plain, "lanes and unrolled loops count from 0 to a constant", place)


def check_allocation(storage: Storage) -> None:
    require(storage.space in ("shared", "register"), "only shared and private storage is allocated", storage)
    is_constant = all(each.op is Op.CONST for each in (*storage.shape, *storage.strides))
    require(is_constant and len(storage.shape) == len(storage.strides), "allocated storage has a fixed layout", storage)
    extents, strides = ([each.integer for each in sizes] for sizes in (storage.shape, storage.strides))
    last = sum((extent - 1) * stride for extent, stride in zip(extents, strides, strict=True))
    fits = 0 in extents or (last + 1) * storage.type.bytes <= storage.size_bytes
    require(fits, "an allocation holds all of its elements", storage)


def check_simple(stmt: Stmt, target: Target) -> None:
    """For a statement that has no block inside it."""
    match stmt:
        case Let():
            require(stmt.variable.type is stmt.value.type, "a value has the type of its place", stmt)
        case Exchange():
            require(stmt.variable.type is stmt.value.type.element, "a value has the type of its place", stmt)
            require(0 < stmt.distance < target.warp_threads, "an exchange stays inside a warp", stmt)
        case Together():
            require(stmt.writes, "a group of writes is not empty", stmt)
            for write in stmt.writes:
                _check_write(write)
        case Load():
            require(stmt.variable.type.kind != "bool", "a bool is loaded as a byte", stmt)
            _check_access(stmt, stmt.variable.type.bytes, target)
            _check_gather(stmt, target)
        case Store():
            _check_store(stmt)
            _check_access(stmt, stmt.value.type.bytes, target)


def _check_write(write: Write) -> None:
    storage = write.site.storage
    require([index.type for index in write.indices] == [I64] * len(storage.shape), "each axis has one i64 index", write)
    require(write.value.type is storage.type, "a value has the type of its place", write)
    _check_update(write, storage)


def _check_store(store: Store) -> None:
    if store.combine and store.storage.space != "register":
        type = store.value.type
        require(type.lanes == 1 and type.bits in (32, 64), "an atomic update is of a 32- or 64-bit scalar", store)
    _check_update(store, store.storage)


def _check_update(stmt: Write | Store, storage: Storage) -> None:
    require(stmt.predicate.type is BOOL, "a condition is a bool", stmt)
    require(storage.space != "constant", "a table is never written", stmt)
    is_merge = stmt.combine is Op.TUPLE and isinstance(stmt, Write) and storage.space == "register"
    require(stmt.combine in _COMBINES or is_merge, "an update combines in a way that hardware can", stmt)
    if stmt.result:
        require(stmt.combine and stmt.result.type is stmt.value.type, "only an atomic update gives its old value", stmt)


def _check_access(stmt: Load | Store, size_bytes: int, target: Target) -> None:
    storage, offset, align_bytes = stmt.storage, stmt.offset_bytes, stmt.align_bytes
    require(stmt.predicate.type is BOOL, "a condition is a bool", stmt)
    require(offset.type is I32 or offset.type is I64, "an offset is i32 or i64", stmt)
    require((storage.space == "global") == (storage.address is not None), "just global storage has an address", stmt)
    require(size_bytes % storage.type.bytes == 0, "an access is of whole elements", stmt)
    require(align_bytes > 0 and align_bytes.bit_count() == 1, "an alignment is a power of two", stmt)
    if target.alignment_rule == "size":
        require(size_bytes <= min(align_bytes, target.vector_bytes), "PTX has an instruction for each access", stmt)
    # An argument's alignment is whatever the variant's conditions say, but vecc itself places all other storage.
    if storage.is_scratch or storage.space != "global":
        start_bytes = SCRATCH_ALIGN_BYTES if storage.is_scratch else target.allocation_align_bytes
        is_aligned = align_bytes <= start_bytes and (offset.op is not Op.CONST or offset.value % align_bytes == 0)
        require(is_aligned, "an access claims no more alignment than its allocation gives", stmt)


def _check_gather(load: Load, target: Target) -> None:
    if gather := load.gather:
        type = load.variable.type
        require(target.has_vector_registers, "only a CPU gathers", load)
        require(gather.indices.type.is_int and gather.indices.type.lanes == type.lanes, "each lane has an index", load)
        require(gather.mask.type in (BOOL, BOOL.vector(type.lanes)), "a condition is a bool", load)
        require(0 < gather.span_bytes <= type.element.bytes, "a lane holds all that it gathers", load)


def bound_by(stmt: Stmt) -> list[Expr]:
    """The variables that are in scope for the rest of the statement's block."""
    match stmt:
        case Let() | Load() | Exchange():
            return [stmt.variable]
        case Store():
            return [stmt.result] if stmt.result else []
        case Together():
            return [write.result for write in stmt.writes if write.result]
    return []
