"""A long sum of small integers adds in narrow lanes, and carries them into its wide ones before they can overflow.

A sum of bytes needs 64 bits, of which a register holds 8. Up to 257 bytes fit in 16 bits, of which it holds 32.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.build import add, cast, le, lt, minimum
from vecc.ir.expr import ONE, ZERO, Expr, Op, const
from vecc.ir.stmt import (
    Block,
    For,
    LoopKind,
    Marked,
    Site,
    Stmt,
    Storage,
    Together,
    Write,
    allocated,
    map_blocks,
    statements,
)
from vecc.ir.types import I32, U16, Type
from vecc.lower.context import Context
from vecc.lower.nests.regions import map_writes
from vecc.lower.storage import read

_LEAST_RUN = 64
"""Terms between two carries. With fewer, the carries cost about what the narrow lanes save."""
_LONGEST_RUN = 1 << 16


def with_narrow_partials(block: Block, accumulators: Sequence[Storage], context: Context) -> Block:
    """`block` is the loops of some reductions, each of which has an accumulator with an element for each lane."""

    def change(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and _is_loop_of_vectors(stmt):
            return _in_runs(stmt, accumulators, context)
        return map_blocks(stmt, lambda body: tuple(map(change, body)))

    return tuple(map(change, block))


def _is_loop_of_vectors(loop: For) -> bool:
    """Whether each trip gives each lane one term, on the main path."""
    inside = statements(loop.body)
    kinds = {stmt.kind for stmt in inside if isinstance(stmt, For)}
    is_edge = any(isinstance(stmt, Marked) and stmt.path == "edge" for stmt in inside)
    return (
        (loop.kind, loop.start, loop.step) == (LoopKind.SERIAL, ZERO, ONE)
        and kinds == {LoopKind.VECTOR}
        and not is_edge
    )


def _in_runs(loop: For, accumulators: Sequence[Storage], context: Context) -> Stmt:
    terms: dict[Storage, list[Expr | None]] = {}
    for write in (stmt for stmt in statements(loop.body) if isinstance(stmt, Write)):
        terms.setdefault(write.site.storage, []).append(_term(write))
    narrow = {each: found for each in accumulators if each in terms and (found := _narrow_type(terms[each], each.type))}
    if not narrow:
        return loop
    partials = {
        each: replace(each, name="partial", type=type, size_bytes=each.shape[0].integer * type.bytes)
        for each, (type, _) in narrow.items()
    }

    def to_partial(write: Write) -> Write:
        if not (partial := partials.get(write.site.storage)) or not (term := _term(write)):
            return write
        total = add(read(partial, write.indices), cast(term, partial.type))
        return replace(write, site=Site(partial, write.site.span), value=total)

    first, length = context.fresh("run"), min(count for _, count in narrow.values())
    as_before = Marked(
        "main", (), map_writes(loop.body, to_partial), (le(0, loop.variable), lt(loop.variable, loop.stop))
    )
    run = replace(loop, start=first, stop=minimum(add(first, length), loop.stop), body=(as_before,), most_trips=length)
    body: Block = (_for_lanes(partials, context, carries=False), run, _for_lanes(partials, context, carries=True))
    return For(first, ZERO, loop.stop, const(length), allocated(partials.values(), body))


def _term(write: Write) -> Expr | None:
    """What the write adds to its own element."""
    if write.value.op is Op.ADD and write.value.type.is_int and not write.combine:
        old, term = write.value.args
        if old.op is Op.READ and old.site.storage is write.site.storage and old.args[1:] == write.indices:
            return term
    return None


def _narrow_type(terms: Sequence[Expr | None], wide: Type) -> tuple[Type, int] | None:
    """With how many terms it is sure to hold."""
    term, *others = terms
    if term is None or others:
        return None
    low, high = Knowledge().range(term)
    for type in (U16, I32):
        count = min(type.max // max(high, 1), type.min // low if low < 0 else _LONGEST_RUN, _LONGEST_RUN)
        if type.bits < wide.bits and count >= _LEAST_RUN:
            return type, count
    return None


def _for_lanes(partials: dict[Storage, Storage], context: Context, carries: bool) -> For:
    """Clears the partial sums, or adds them to their accumulators."""
    lane, writes = context.fresh("lane"), []
    for wide, partial in partials.items():
        total = add(read(wide, [lane]), cast(read(partial, [lane]), wide.type))
        writes.append(
            Write(Site(wide if carries else partial, None), (lane,), total if carries else const(0, partial.type))
        )
    return For(lane, ZERO, next(iter(partials)).shape[0], ONE, (Together(tuple(writes)),), LoopKind.VECTOR)
