"""A generator that picks its terms by comparing them with the point, as a scatter that visits each term once.

    hist[i] = sum(1 for k in range(N) if a[k] == i)        becomes        bins[i] = 0
                                                                          for k in range(N):
                                                                              bins[a[k]] += 1

A float sum becomes an update whose order matters, and so is the same in every run.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from math import prod
from typing import NamedTuple

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import is_formula_loop, running_reads
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import free_variables, is_row_reduction, reduction_loops
from vecc.ir.build import add, all_of, binary, cast, conjuncts, le, lt, refold
from vecc.ir.expr import DATA_LEVEL, TRUE, Expr, Op, const, make, rewrite, substitute
from vecc.ir.pipeline import Guard, StageName
from vecc.ir.stage import (
    RUNNING,
    Array,
    Assignment,
    Ref,
    Stage,
    as_pure,
    identity,
    outermost_reductions,
    reduction_levels,
)
from vecc.ir.types import BOOL
from vecc.schedule.schedule import Schedule
from vecc.transform.ordered.folding import Folding
from vecc.transform.ordered.generators import running_type

_FEWEST_BINS, _FEWEST_BINS_IN_SHARED_MEMORY = 16, 4
"""For fewer, the comparisons cost no more than the scatter."""
_LEAST_WORK_TO_SORT = 1 << 19
"""Bins squared, times the points of one. Below it, comparing costs a GPU less than adding a bin's terms in order."""


class _Match(NamedTuple):
    variable: Expr
    key: Expr
    test: Expr


def count_in_one_pass(stage: Stage, folding: Folding, schedule: Schedule) -> list[Stage]:
    """The stage, after those that now compute its generators."""
    before: list[Stage] = []
    nodes = [] if stage.nest or not stage.array.region else outermost_reductions(stage.expressions())
    for node in (each for each in nodes if _is_plain(each) and each in always_evaluated(stage.expressions())):
        matches = list(_matches(node, stage))
        extents = {variable: schedule.sizes.shape(stage.array)[axis] for variable, axis in stage.pure}
        is_named = node.reduction.name in schedule.partials or node.reduction.name in schedule.written
        may_move = matches and not is_named and folding.may_move_out(node, stage)
        if may_move and _has_enough_bins(node, matches[0].variable, extents, schedule):
            stages, call = _as_scatter(node, matches[0], stage, stage.name.helper(f"bins{len(before) // 2}"))
            before += stages
            stage = stage.map(partial(substitute, replacements={node: call}))
    return [*before, stage]


def _has_enough_bins(node: Expr, variable: Expr, extents: Mapping[Expr, int], schedule: Schedule) -> bool:
    bins, points = extents[variable], prod(extents[each] for each in free_variables(node))
    keeps_order = node.type.is_float and node.reduction.combine not in (Op.MIN, Op.MAX) and schedule.target.has_threads
    is_along_rows = schedule.target.has_threads and not keeps_order and is_row_reduction(node)
    fewest = _FEWEST_BINS_IN_SHARED_MEMORY if is_along_rows else _FEWEST_BINS
    return bins >= fewest and (not keeps_order or bins * points >= _LEAST_WORK_TO_SORT)


def _is_plain(node: Expr) -> bool:
    reduction = node.reduction
    is_plain = reduction.is_plain and not reduction.is_window and not outermost_reductions(node.args)
    return is_plain and all(map(is_formula_loop, reduction_loops(node))) and not running_reads(node)


def _matches(node: Expr, stage: Stage) -> Iterator[_Match]:
    """Tests of the form `key == variable` that every iteration makes, and without which its term changes nothing."""
    conditions, term, pure = node.args[4::3], node.args[1], dict(stage.pure)
    if any(each is not TRUE for each in conditions[:-1]):
        return
    certain = always_evaluated([term if conditions[-1] is TRUE else conditions[-1]])
    nothing = identity(node.reduction.combine, node.type)
    for test in (each for each in sorted(certain, key=lambda each: each.order) if each.op is Op.EQ):
        falsified = {test: const(False, BOOL)}
        is_needed = test in conjuncts(conditions[-1]) or rewrite(term, refold, falsified) is nothing
        for variable, key in (test.args, test.args[::-1]) if is_needed else ():
            if variable in pure and key.level >= DATA_LEVEL and variable not in free_variables(key):
                yield _Match(variable, key, test)


def _as_scatter(node: Expr, match: _Match, stage: Stage, name: str) -> tuple[list[Stage], Expr]:
    assert stage.array.region is not None
    axes = {each: stage.array.region[axis] for each, axis in stage.pure if each in free_variables(node)}
    type = running_type(node)
    array, point, span = Array(name, (type,), stage.span, tuple(axes.values())), tuple(axes), stage.span
    pure = as_pure(point)
    nothing = identity(node.reduction.combine, type)
    definition = Stage(StageName(name), pure, (), (Assignment(Ref(array, 0, 1, span), point, nothing),))

    at, (start, size) = {match.test: TRUE, match.variable: match.key}, axes[match.variable]
    *levels, _ = reduction_levels(node)
    # Where the stage has no points, nothing has checked the generator's reads.
    runs = all_of(lt(0, stage.array.region[axis][1]) for _, axis in stage.pure)
    guards = [
        Guard(simplify(all_of([le(start, match.key), lt(match.key, add(start, size))]), Knowledge())),
        Guard(rewrite(node.args[-1], refold, at)),
    ]
    indices = tuple(match.key if each is match.variable else each for each in point)
    old = make(Op.REF, type, indices, Ref(array, 0, RUNNING, span))
    value = binary(node.reduction.combine, old, cast(rewrite(node.args[1], refold, at), type))
    update = Stage(
        StageName(name, 0),
        tuple(each for each in pure if each[0] is not match.variable),
        tuple(each for each in (Guard(runs), *levels, *guards) if each != Guard(TRUE)),
        (Assignment(Ref(array, 0, 2, span), indices, value),),
    )
    return [definition, update], cast(make(Op.REF, type, point, Ref(array, 0, 2, span)), node.type)
