"""Lanes that each combine the one before with a term, as the steps of a cumulative sum do.

Where the order makes no difference to the result, 16 of them take 4 shifts of a vector, and not 16 operations in turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from vecc.analysis.stages.chains import is_exact_in_any_order
from vecc.ir.expr import Expr, Op, make
from vecc.ir.stage import identity
from vecc.lower.cpu.shuffles import shuffled, vector_of

LEAST_STEPS = 8


class Chain(NamedTuple):
    """Lane `n` is `start` combined with the terms up to `n`, or with those from `n` on if the chain runs down."""

    op: Op
    start: Expr
    terms: tuple[Expr, ...]
    runs_down: bool

    def without_start(self, terms: Expr) -> Expr:
        """`terms` is their vector."""
        count, totals = terms.type.lanes, terms
        nothing = vector_of([identity(self.op, terms.type.element)] * count)
        for distance in (1 << n for n in range((count - 1).bit_length())):
            if self.runs_down:
                shifted = shuffled(totals, range(distance, distance + count), nothing)
            else:
                shifted = shuffled(nothing, range(count - distance, 2 * count - distance), totals)
            totals = make(self.op, totals.type, (totals, shifted))
        return totals


def chain_of(lanes: Sequence[Expr]) -> Chain | None:
    op = lanes[0].op
    if len(lanes) < LEAST_STEPS or not is_exact_in_any_order(lanes[0]) or any(lane.op is not op for lane in lanes):
        return None
    runs_down = lanes[1] in lanes[0].args
    steps = lanes[::-1] if runs_down else lanes
    if not all(step.args.count(before) == 1 for before, step in pairwise(steps)):
        return None
    terms = [step.args[step.args[0] is before] for before, step in pairwise(steps)]
    # Either operand of the first step can be its term, but one that is like the others packs better.
    start, first = sorted(steps[0].args, key=lambda arg: arg.op is terms[0].op)
    return Chain(op, start, (*terms[::-1], first) if runs_down else (first, *terms), runs_down)
