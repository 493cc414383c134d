"""Log the points and values that a stage computes."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.ir.build import add, bitcast, cast, lt, mul
from vecc.ir.errors import Error
from vecc.ir.expr import ONE, ZERO, Expr, Op, Role, const, var
from vecc.ir.plan import Scratch, Trace
from vecc.ir.stage import Array, Assignment, Stage
from vecc.ir.stmt import Block, If, Site, Storage, Together, Write
from vecc.ir.types import BOOL, I64, type_of
from vecc.lower.context import Context

TRACE_CAPACITY = 1 << 16


def traces_of(names: Sequence[str], stages: Sequence[Stage]) -> tuple[tuple[Trace, ...], list[Scratch]]:
    ranks = {each.target.func: len(each.indices) for stage in stages for each in stage.assignments}
    if unknown := set(names) - {array.name for array in ranks}:
        raise Error(f"cannot trace {min(unknown)}: no function of that name is computed")
    logs = {array: _log_for(array, rank) for array, rank in ranks.items() if array.name in names}
    traces = [Trace(array.name, log.name, ranks[array], array.types, TRACE_CAPACITY) for array, log in logs.items()]
    return tuple(traces), list(logs.values())


def _log_for(array: Array, rank: int) -> Scratch:
    name, words = f"{array.name}.trace", 1 + TRACE_CAPACITY * (rank + len(array.types))
    return Scratch(name, var(f"{name}.address", Role.ADDRESS, serial=2), const(8 * words))


def log_writes(
    assignments: Sequence[Assignment], points: Sequence[Sequence[Expr]], writes: Sequence[Write], context: Context
) -> Block:
    """For an atomic update, the value is what this iteration contributes."""
    block: Block = ()
    places = [(each.target.func, tuple(point)) for each, point in zip(assignments, points, strict=True)]
    for array, point in dict.fromkeys(places):
        if array.name not in context.options.trace:
            continue
        own = [n for n, place in enumerate(places) if place == (array, point)]
        words = [*point, *(_as_word(writes[n].value) for n in own)]
        scratch, span = _log_for(array, len(point)), assignments[own[0]].target.span
        site = Site(Storage(scratch.name, I64, "global", (scratch.size_bytes,), (ONE,), scratch.address), span)
        slot = context.fresh("record", Role.DATA)
        record = [Write(site, (add(mul(slot, len(words)), 1 + n),), word) for n, word in enumerate(words)]
        claim = Write(site, (ZERO,), ONE, combine=Op.ADD, result=slot)
        block += (Together((claim,)), If(lt(slot, TRACE_CAPACITY), (Together(tuple(record)),)))
    return block


def _as_word(value: Expr) -> Expr:
    return cast(value if value.type is BOOL else bitcast(value, type_of("u", value.type.bits, 1)), I64)
