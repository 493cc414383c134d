"""Make each store of a warp fill whole sectors, where a thread has three vectors, as 16 pixels of RGB are.

L2 takes a sector of 32 bytes at a time, however little of it a store fills. Two neighbouring threads have the vectors
`a0 a1 | a2 b0 | b1 b2`, where bars part the sectors, so three plain stores would fill half a sector each. If the two
trade their middle vectors, they can store `a0 a1`, then `a2 b0`, then `b1 b2`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from vecc.ir.build import add, binary, bitcast, cast, ne, select
from vecc.ir.expr import DATA_LEVEL, TRUE, Expr, Op, make
from vecc.ir.layout import channel_count
from vecc.ir.stmt import Block, For, Load, Stmt, Storage, Store, map_blocks, statements
from vecc.ir.types import I64, U32, U64
from vecc.lower.context import Context
from vecc.lower.memory.loads import lane_of

_VECTOR_BYTES = 16


def fill_sectors(block: Block, context: Context) -> Block:
    accesses = [stmt for stmt in statements(block) if isinstance(stmt, Load | Store) and stmt.storage.space == "global"]
    outputs = {each.storage for each in accesses if isinstance(each, Store) and channel_count(each.storage.shape) == 3}
    chosen = {each for each in outputs if _is_only_stored(each, accesses) and _outweighs_loads(each, accesses)}
    return _in_block(block, chosen) if chosen else block


def _is_only_stored(storage: Storage, accesses: Sequence[Load | Store]) -> bool:
    """Nothing orders a neighbour's store before a thread's own later accesses, so there must be none."""
    own = [each for each in accesses if each.storage is storage]
    return all(isinstance(each, Store) and not each.combine and each.access.span == own[0].access.span for each in own)


def _outweighs_loads(storage: Storage, accesses: Sequence[Load | Store]) -> bool:
    """Half-filled sectors cost L2 about what as many bytes again cost DRAM, which hides them if as much is read."""
    main = [each for each in accesses if each.access.path == "main"]
    loads = [each for each in main if isinstance(each, Load) and each.offset_bytes.level < DATA_LEVEL]
    pixel_bytes = sum(each.type.bytes * (channel_count(each.shape) or 1) for each in {load.storage for load in loads})
    stored_bytes = sum(each.value.type.bytes for each in main if isinstance(each, Store))
    # A gather's scalars may well be the same elements again, as when it enlarges an image.
    wide_bytes = sum(each.variable.type.bytes for each in loads if each.variable.type.lanes > 1)
    return pixel_bytes < 3 * storage.type.bytes or wide_bytes < 0.8 * stored_bytes


def _in_block(block: Block, chosen: set[Storage]) -> Block:
    result: list[Stmt] = []
    for row, stmts in groupby(block, lambda stmt: _row_of(stmt, chosen)):
        run = list(stmts)
        stores = [each for each in run if isinstance(each, Store)]
        if row and [_parts(each)[1] - _parts(stores[0])[1] for each in stores] == [0, _VECTOR_BYTES, 2 * _VECTOR_BYTES]:
            result += _traded(stores)
        else:  # A loop may store in one place again.
            result += (s if isinstance(s, For) else map_blocks(s, lambda body: _in_block(body, chosen)) for s in run)
    return tuple(result)


def _row_of(stmt: Stmt, chosen: set[Storage]) -> tuple[Storage, Expr] | None:
    if not isinstance(stmt, Store) or stmt.storage not in chosen or stmt.predicate is not TRUE:
        return None
    return (stmt.storage, _parts(stmt)[0]) if stmt.value.type.bytes == stmt.align_bytes == _VECTOR_BYTES else None


def _parts(store: Store) -> tuple[Expr, int]:
    offset = store.offset_bytes
    has_constant = offset.op is Op.ADD and offset.args[1].op is Op.CONST
    return (offset.args[0], offset.args[1].integer) if has_constant else (offset, 0)


def _traded(stores: Sequence[Store]) -> Iterator[Store]:
    """A thread with no neighbour to trade with gets its own vector back, so any pattern of threads is right."""
    address, (varying, constant) = stores[0].storage.address, _parts(stores[0])
    assert address is not None
    own = cast(varying, I64)
    is_second = ne(binary(Op.AND, add(add(cast(address, U32), cast(own, U32)), constant), _VECTOR_BYTES), 0)
    first, middle, last = (_words(each.value) for each in stores)
    offered = make(Op.VECTOR, U32.vector(6), (*middle, cast(own, U32), cast(binary(Op.SHR, own, 32), U32)))
    *taken, low, high = _words(make(Op.TRADE, offered.type, (offered, is_second)))
    theirs = cast(binary(Op.OR, binary(Op.SHL, cast(high, U64), 32), cast(low, U64)), I64)
    start, traded, end = (first, own), (taken, add(theirs, _VECTOR_BYTES)), (last, add(own, 2 * _VECTOR_BYTES))
    for store, (of_first, of_second) in zip(stores, ((start, traded), (end, start), (traded, end)), strict=True):
        words = tuple(select(is_second, b, a) for a, b in zip(of_first[0], of_second[0], strict=True))
        offset = add(select(is_second, of_second[1], of_first[1]), constant)
        yield replace(store, value=make(Op.VECTOR, U32.vector(4), words), offset_bytes=offset)


def _words(vector: Expr) -> list[Expr]:
    if vector.op is Op.VECTOR and vector.type.element.bytes == 4:
        return [bitcast(each, U32) for each in vector.args]
    words = bitcast(vector, U32.vector(vector.type.bytes // 4))
    return [lane_of(words, n) for n in range(words.type.lanes)]
