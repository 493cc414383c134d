"""Reduce over many rows in the kernel that stores them, so that both read their inputs once.

    out[i, j] = f8(x[i, j] * scale)                             for i in range(M):
    top[()] = max(x[r, k] for r in range(M)                         partial[i] = max(x[i, k] for k in range(N))
                          for k in range(N))                        for j in range(N):
                                                                        out[i, j] = f8(x[i, j] * scale)
                                                                top[()] = max(partial[r] for r in range(M))

The generator's first pass becomes the statistic of a row or a group, and joins the row stage as any other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from vecc.analysis.stages.dependence import is_formula_loop, running_reads
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import channels_of, free_variables, reduction_loops, unrolled_trips
from vecc.ir.build import add, ceildiv, likely, lt, mul, select
from vecc.ir.expr import FALSE, TRUE, ZERO, Expr, Op, Phase, const, make, rewrite, substitute, var
from vecc.ir.folds import Largest, with_parts_taken
from vecc.ir.stage import Stage, iteration_count, outermost_reductions
from vecc.schedule.auto.sizes import TypicalSizes, power_of_two_below
from vecc.transform.rows.tiers import CannotJoin, point_of, region_of
from vecc.transform.two_passes import second_pass, stored

LARGEST_GROUP = 1 << 20
_SHORTEST_ROW, _USUAL_GROUP, _LONGEST_ROW = 256, 4096, 32768
"""In terms. Shorter rows leave the second pass too much, and longer ones do not stay in registers."""
_USUAL_LANES = 8


class Grouping(NamedTuple):
    """Which terms have one partial result."""

    inner_loops: int
    """So many of the generator's last loops run whole."""
    size: int = 1
    """Of the loop around those, so many iterations."""


def total_reductions(stage: Stage) -> list[Expr]:
    """Those that run once for each of the stage's points, over a box from 0 on, in any order."""
    sure = always_evaluated(stage.expressions())
    return [
        node
        for node in outermost_reductions(stage.expressions())
        if node in sure and {*free_variables(node)} == {*point_of(stage)} and _is_over_a_box(node) and _may_be_cut(node)
    ]


def _is_over_a_box(node: Expr) -> bool:
    is_whole = all(each is TRUE for each in (node.args[0], *node.args[4:-1:3]))
    return is_whole and all(x.start is ZERO and x.step == 1 and is_formula_loop(x) for x in reduction_loops(node))


def _may_be_cut(node: Expr) -> bool:
    reduction = node.reduction
    if reduction.finds_position or reduction.keeps_order or isinstance(reduction.fold, Largest):
        return False
    if reduction.is_window or reduction.is_second_pass or unrolled_trips(node) or running_reads(node):
        return False
    return all(map(free_variables, reductions_in(*node.args)))


def long_totals(stage: Stage, sizes: TypicalSizes) -> list[Expr]:
    """A shorter one can be the statistic of a row as it is."""
    return [node for node in total_reductions(stage) if sizes.iterations(reduction_loops(node)) > _LONGEST_ROW]


def usual_groupings(node: Expr, leader: Stage, sizes: TypicalSizes) -> Iterator[Grouping]:
    counts, has_channels = [sizes.count(x) for x in reversed(reduction_loops(node))], bool(channels_of(leader.array))
    if len(leader.pure) - len(free_variables(node)) - len(counts) not in (0, has_channels):
        return  # Each plane that the generator lacks would need threads of its own.
    width = sizes.shape(leader.array)[-1 - has_channels]
    if width < _SHORTEST_ROW and width % _USUAL_LANES:
        return  # By itself the leader has vectors, since the launcher merges its rows.
    for inner_loops, count in enumerate(counts):
        terms = prod(counts[:inner_loops])
        if _SHORTEST_ROW <= terms <= _LONGEST_ROW:
            yield Grouping(inner_loops)
        if 1 < (size := power_of_two_below(_USUAL_GROUP / terms)) <= count // 2:
            yield Grouping(inner_loops, size)


def with_stored_partials(stage: Stage, nodes: Sequence[Expr], grouping: Grouping) -> tuple[list[Stage], Stage]:
    """A stage for the first pass of each of the reductions, and `stage` with their second passes."""
    firsts, totals = [], {}
    results = {variable: region_of(stage)[axis] for variable, axis in stage.pure}
    for node in nodes:
        name, (value, parts) = node.reduction.name, _first_pass(node, grouping)
        first, (call,) = stored(name.helper(f"rows_{name.reduction}"), [value], TRUE, results | parts, node)
        firsts.append(first)
        totals[node] = second_pass(node, call, parts)
    return firsts, stage.map(lambda expr: rewrite(expr, with_parts_taken, totals))


def _first_pass(node: Expr, grouping: Grouping) -> tuple[Expr, dict[Expr, tuple[Expr, Expr]]]:
    """With the variables that tell its results apart."""
    loops, size = reduction_loops(node), grouping.size
    if (cut := len(loops) - 1 - grouping.inner_loops) < 0 or grouping == Grouping(0):
        raise CannotJoin("its generator has no loops both inside and outside that one")
    names = [var(f"{x.variable.symbol.name}_part", serial=n, phase=Phase.SCHEDULING) for n, x in enumerate(loops)]
    parts = {name: (ZERO, iteration_count(loop)) for name, loop in zip(names[: cut + 1], loops, strict=False)}
    at = dict(zip(node.reduction.variables, parts, strict=False))
    own, levels = node.reduction.variables[cut + 1 :], node.args[5 + 3 * cut :]
    if size > 1:
        loop, condition = loops[cut], node.args[4 + 3 * cut]
        parts[names[cut]] = (ZERO, ceildiv(iteration_count(loop), size))
        at[loop.variable] = add(mul(size, names[cut]), loop.variable)
        is_inside = select(likely(lt(loop.variable, loop.stop)), condition, FALSE)
        own, levels = (loop.variable, *own), (ZERO, const(size), is_inside, *levels)
    args = tuple(substitute(each, at) for each in (TRUE, node.args[1], *levels))
    first = node.reduction._replace(variables=own, steps=(1,) * len(own), is_shared=False)
    return make(Op.REDUCTION, node.type, args, first), parts
