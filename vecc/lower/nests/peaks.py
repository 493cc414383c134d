"""Threads that share an online softmax first agree on its peak. Each then rescales once, and they only have to add."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from vecc.ir.build import binary, select
from vecc.ir.expr import Op, Role
from vecc.ir.folds import Combiner, State
from vecc.ir.stage import identity
from vecc.ir.stmt import Block, Let, Together
from vecc.lower.context import Context
from vecc.lower.nests.accumulators import Accumulator
from vecc.lower.nests.across_threads import Totals
from vecc.lower.storage import read


def by_peaks(fold: Combiner, of: Accumulator, across: Callable[[Totals], Block], context: Context) -> Block:
    """For a helper that `only_rescales`."""
    state = [read(each) for each in of.registers]
    own = [context.fresh("own", Role.DATA, each.type) for each in state]

    def assign(places: Sequence[int], values: State) -> Together:
        return Together(tuple(map(of.write, places, values)))

    def combined(ops: dict[int, Op], values: State) -> Block:
        """Those places of the state take these values, and then the total of all threads."""
        totals = Totals(
            [state[n] for n in ops],
            [identity(op, state[n].type) for n, op in ops.items()],
            lambda a, b: [*map(binary, ops.values(), a, b)],
            lambda values: assign([*ops], values),
            of.node.reduction.span,
        )
        return assign([*ops], values), *across(totals)

    peaks = {1 + each.peak: fold.combined[each.peak].op for each in fold.rescaled}
    own_peaks = [select(own[0], own[n], identity(op, own[n].type)) for n, op in peaks.items()]
    shares = [fold.share(each, own, state[1 + each.peak]) for each in fold.rescaled]
    return (
        *map(Let, own, state),
        *combined({0: Op.OR, **peaks}, [own[0], *own_peaks]),
        *combined({1 + each.total: Op.ADD for each in fold.rescaled}, shares),
    )
