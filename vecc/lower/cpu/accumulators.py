"""On a CPU each lane of a reduction has an accumulator of its own, and they are combined once, after the loops."""

from __future__ import annotations

from collections.abc import Callable

from vecc.ir.build import add, cast, negate
from vecc.ir.expr import ONE, ZERO, Expr, const
from vecc.ir.folds import State
from vecc.ir.stmt import Block, For, If, LoopKind, Site, Together, Write, allocated
from vecc.ir.types import F32
from vecc.lower.context import Context
from vecc.lower.cpu.partial_sums import with_narrow_partials
from vecc.lower.cpu.rare_bests import with_one_test_for_all_lanes
from vecc.lower.nests.forms import LaneReduction
from vecc.lower.storage import local_storage, read


def reduce_in_lanes(reduction: LaneReduction, context: Context) -> Block:
    lane, count, start, combine = reduction.lane, reduction.lanes, reduction.start, reduction.combine
    # A narrow float here is a least or greatest value, which f32 finds without rounding it at every step.
    types = [F32 if each.type.is_narrow_float else each.type for each in start]
    registers = [local_storage("lanes", type, [count]) for type in types]

    def state(number: Expr) -> State:
        return [read(register, [number]) for register in registers]

    def widened(state: State) -> State:
        return [cast(each, type) for each, type in zip(state, types, strict=True)]

    def assign(number: Expr, state: State) -> Block:
        pairs = zip(registers, state, strict=True)
        return (Together(tuple(Write(Site(register, reduction.span), (number,), each) for register, each in pairs)),)

    def for_lanes(count: int, body: Callable[[Expr], Block]) -> For:
        number = context.fresh("lane")
        return For(number, ZERO, const(count), ONE, body(number), LoopKind.VECTOR)

    def fold(left: int) -> For:
        """Of the first `left` lanes, combine the upper half into the lower."""
        return for_lanes(left // 2, lambda n: assign(n, combine(state(n), state(add(n, (left + 1) // 2)))))

    def take_in(found: State) -> Block:
        update = assign(lane, combine(state(lane), widened(found)))
        return (If(negate(reduction.is_worse(state(lane), widened(found))), update),) if reduction.is_worse else update

    loops = reduction.over_terms(take_in)
    loops = with_one_test_for_all_lanes(loops, registers, context) if reduction.is_worse else loops
    block: Block = (
        for_lanes(count, lambda number: assign(number, widened(start))),
        *with_narrow_partials(loops, registers, context),
        *(fold(-(-count >> halvings)) for halvings in range((count - 1).bit_length())),
        reduction.finish([cast(each, first.type) for each, first in zip(state(ZERO), start, strict=True)]),
    )
    return allocated(registers, block)
