"""A reduction in two passes, since blocks cannot wait for one another: a stage stores partial results, and a second
reduction combines them.

    total[y] = sum(a[y, k] for k in range(W))

becomes, with `partials(k, 16)` and `run = ceil(W / 16)`,

    partial[y, p] = sum(a[y, run * p + k] for k in range(min(run, W - run * p)))
    total[y] = sum(partial[y, p] for p in range(16))
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from math import prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.generators import with_variables
from vecc.analysis.stages.reads import calls_in, reduction_loops
from vecc.ir.build import add, ceildiv, floordiv, le, likely, lt, maximum, minimum, mod, mul, product, select, sub
from vecc.ir.errors import Error
from vecc.ir.expr import FALSE, LAUNCH_LEVEL, TRUE, ZERO, Expr, Op, Phase, const, make, substitute, var, variables
from vecc.ir.folds import Largest, Part, is_long_list, part_of, parts_of, tuple_of
from vecc.ir.networks import either
from vecc.ir.pipeline import Loop, StageName
from vecc.ir.stage import Array, Assignment, Ref, Stage, as_pure, identity, iteration_count
from vecc.ir.stmt import LoopKind
from vecc.schedule.directives.loop_order import LoopOrder
from vecc.schedule.directives.partials import MOST_FOLDED, Cut

_FIRST_SERIAL, _SERIALS = 1000, 90_000

Axes = Mapping[Expr, tuple[Expr, Expr]]
"""The first value of each variable, and how many it has."""


def stored(name: str, values: Sequence[Expr], condition: Expr, axes: Axes, like: Expr) -> tuple[Stage, list[Expr]]:
    """A stage that stores the values at each point of `axes` if `condition` holds, and the calls that read them.

    A `reduce` or a `topk` is stored value by value, and read as a tuple. The generator or read `like` gives the place
    in the source.
    """
    point, span = tuple(axes), like.reduction.span if like.op is Op.REDUCTION else like.ref.span
    wholes, states = values, list(map(_values_of, values))
    values = [value for state in states for value in state]
    array = Array(name, tuple(each.type for each in values), span, tuple(axes.values()))
    targets = [Ref(array, n, 1, span) for n in range(len(values))]
    assignments = [
        Assignment(target, point, select(condition, value, const(0, value.type)))
        for target, value in zip(targets, values, strict=True)
    ]
    stage = Stage(StageName(name), as_pure(point), (), tuple(assignments))
    calls = (make(Op.REF, value.type, point, target) for target, value in zip(targets, values, strict=True))
    read = [[next(calls) for _ in state] for state in states]
    return stage, [
        own[0] if state[0] is whole else tuple_of(own) for whole, state, own in zip(wholes, states, read, strict=True)
    ]


def _values_of(value: Expr) -> Sequence[Expr]:
    if value.op is Op.REDUCTION and value.reduction.fold:
        return parts_of(value, value.reduction.fold, value.reduction.span)
    return value.args if value.op is Op.TUPLE else [value]


def second_pass(node: Expr, term: Expr, axes: Axes, condition: Expr = TRUE) -> Expr:
    reduction = node.reduction
    name = reduction.name._replace(func=f"{reduction.name.func}.total")
    # It may end up inside another first pass, whose stage has variables of the same names.
    serial = _FIRST_SERIAL + zlib.crc32(repr(name).encode()) % _SERIALS
    own = {each: var(each.symbol.name, serial=serial + n, phase=Phase.SCHEDULING) for n, each in enumerate(axes)}
    term = reduction.fold.term_of(term.args, node.args[1]) if reduction.fold else term
    term, condition = substitute(term, own), substitute(condition, own)
    second = reduction._replace(variables=(*own.values(),), steps=(1,) * len(axes), name=name, is_second_pass=True)
    bounds = [bound for _, count in axes.values() for bound in (ZERO, count, TRUE)]
    return make(Op.REDUCTION, node.type, (TRUE, term, *bounds[:-1], condition), second)


def with_partials(
    nodes: Sequence[Expr], cuts: Sequence[Cut], condition: Expr, results: Axes, name: str
) -> tuple[Stage, list[Expr]]:
    """For siblings: the stage of their first pass, and the expression that takes the place of each."""
    runs = _Runs(reduction_loops(nodes[0]), cuts)
    if is_long_list(fold := nodes[0].reduction.fold):
        return _with_partial_lists(nodes[0], fold, runs, condition, results, name)
    firsts = [runs.first_pass(with_variables(node, nodes[0].reduction.variables), node) for node in nodes]
    values = [value for each in firsts for value in each]
    in_rows = any(not results.keys().isdisjoint(variables(*call.args[-1:])) for call in _streams(nodes[0]))
    axes: Axes = {**runs.part, **results, **runs.kept} if in_rows or runs.kept else {**results, **runs.part}
    values, axes, indices = _with_joined_axes(values, axes)
    stage, calls = stored(name, values, condition, axes, nodes[0])
    reads = (substitute(call, indices) for call in calls)
    totals = []
    for node in nodes:
        term, over = next(reads), {**runs.part, **runs.kept}
        if node.reduction.finds_position:
            position = next(reads)
            best = second_pass(node, term, over, le(0, position))
            totals.append(select(lt(best, 0), -1, substitute(position, dict.fromkeys(over, best))))
        else:
            totals.append(second_pass(node, term, over))
    return stage, totals


def _with_partial_lists(
    node: Expr, fold: Largest, runs: _Runs, condition: Expr, results: Axes, name: str
) -> tuple[Stage, list[Expr]]:
    """For a long `topk`. The lists of all runs are stored end to end, and the second pass is a `topk` of those keys."""
    ((part, (_, count)),), place = runs.part.items(), var("place", phase=Phase.SCHEDULING)
    first = runs.of_equal_length(node)
    words = [part_of(first, type, Part(n, fold.width, node.reduction.span), place) for n, type in enumerate(fold.words)]
    stage, calls = stored(name, words, condition, {**results, **runs.part, place: (ZERO, const(fold.places))}, node)
    at = {part: floordiv(place, fold.places), place: mod(place, fold.places)}
    second = second_pass(node, substitute(tuple_of(calls), at), {place: (ZERO, mul(count, fold.places))})
    # It is as long as many a first pass, and is scheduled as one.
    return stage, [make(second.op, second.type, second.args, second.reduction._replace(is_second_pass=False))]


def _streams(node: Expr) -> list[Expr]:
    """The reads that move with its own loops."""
    return [call for call in calls_in(node) if not set(node.reduction.variables).isdisjoint(variables(*call.args))]


class _Runs:
    """How some loops are cut. The runs of all of them are numbered together, along one axis."""

    def __init__(self, loops: Sequence[Loop], cuts: Sequence[Cut]) -> None:
        known, self._loops = Knowledge(), loops
        counts = {cut: simplify(iteration_count(loops[cut.loop]), known) for cut in cuts}
        self._lengths = lengths = {
            cut: mul(maximum(ceildiv(count, cut.runs * cut.multiple), 1), cut.multiple)
            for cut, count in counts.items()
            if cut.runs
        }
        # A few runs are always there, so that the second pass is straight-line code. Of more, none is empty.
        are_few = prod(cut.runs for cut in lengths) <= MOST_FOLDED
        numbers = {cut: const(cut.runs) if are_few else ceildiv(counts[cut], run) for cut, run in lengths.items()}
        part = var("part", phase=Phase.SCHEDULING)
        self.part: Axes = {part: (ZERO, product(numbers.values()))} if lengths else {}
        self.kept: dict[Expr, tuple[Expr, Expr]] = {}
        """The loops that the first pass does not have, since each of their iterations has a result."""
        self._offsets: dict[int, Expr] = {}
        self._stops: dict[int, Expr] = {}
        for cut in reversed(lengths):
            is_outermost = cut == min(lengths)
            number, part = part if is_outermost else mod(part, numbers[cut]), floordiv(part, numbers[cut])
            self._offsets[cut.loop] = mul(lengths[cut], number)
            is_even = mul(lengths[cut], numbers[cut]) is counts[cut]
            left = sub(counts[cut], self._offsets[cut.loop])
            self._stops[cut.loop] = lengths[cut] if is_even else minimum(lengths[cut], left)
        for cut in (each for each in cuts if not each.runs):
            self._offsets[cut.loop] = var(
                f"{loops[cut.loop].variable.symbol.name}_part", serial=cut.loop, phase=Phase.SCHEDULING
            )
            self.kept[self._offsets[cut.loop]] = (ZERO, counts[cut])

    def first_pass(self, node: Expr, original: Expr) -> list[Expr]:
        """A run's result. An `argmin` or `argmax` has two: the extreme, and where it is."""
        at, loops, levels, early = {}, [], [], TRUE
        for n, loop in enumerate(self._loops):
            if n in self._offsets:
                iteration = add(self._offsets[n], loop.variable) if n in self._stops else self._offsets[n]
                at[loop.variable] = add(loop.start, mul(loop.step, iteration))
            start, stop, condition = (substitute(each, at) for each in node.args[2 + 3 * n : 5 + 3 * n])
            if n in self._stops or n not in self._offsets:
                loops.append((loop.variable, 1 if n in self._stops else loop.step))
                levels += [ZERO, self._stops[n]] if n in self._stops else [start, stop]
                levels.append(condition)
            elif levels:
                levels[-1] = _and_then(levels[-1], condition)
            else:
                early = _and_then(early, condition)
        own, steps = zip(*loops, strict=True)
        reduction = node.reduction._replace(variables=own, steps=steps, is_shared=False)
        args = (TRUE, substitute(node.args[1], at), *levels)
        found = with_variables(make(Op.REDUCTION, node.type, args, reduction), self._own_variables(original))
        if reduction.fold:
            return [tuple_of(either(early, _values_of(found), reduction.fold.nothing))]
        if not reduction.finds_position:
            return [select(early, found, identity(reduction.combine, node.type))]
        extreme = make(Op.REDUCTION, args[1].type, found.args, found.reduction._replace(finds_position=False))
        return [extreme, select(lt(found, 0), -1, add(found, self._offsets[0]))]

    def of_equal_length(self, node: Expr) -> Expr:
        """A run of a reduction that has one loop from 0. A condition, and not its bound, ends the last run."""
        ((loop,), (length,)), (_, term, _, _, condition) = (self._loops, self._lengths.values()), node.args
        at = {loop.variable: add(self._offsets[0], loop.variable)}
        condition = substitute(_and_then(likely(lt(loop.variable, loop.stop)), condition), at)
        args = (TRUE, substitute(term, at), ZERO, length, condition)
        return make(Op.REDUCTION, node.type, args, node.reduction._replace(is_shared=False))

    def _own_variables(self, node: Expr) -> list[Expr]:
        """A schedule knows each sibling's loops by its own names."""
        return [each for n, each in enumerate(node.reduction.variables) if n in self._stops or n not in self._offsets]


def _and_then(first: Expr, second: Expr) -> Expr:
    return first if second is TRUE else select(first, second, FALSE)


def _with_joined_axes(values: list[Expr], axes: Axes) -> tuple[list[Expr], Axes, dict[Expr, Expr]]:
    """Where a row is indexed by `g * 10 + k` and those are the last two axes, they become one, so that lanes can run
    from one group into the next. Also gives the new variable in terms of the old."""
    if len(axes) < 2:
        return values, axes, {}
    *others, (outer, (first, groups)), (inner, (start, size)) = axes.items()
    known, joined = Knowledge(), var(f"{outer.symbol.name}_{inner.symbol.name}", phase=Phase.SCHEDULING)
    within = {inner: sub(joined, mul(size, outer))}
    rows = [index for call in calls_in(*values) for index in call.args[-1:] if inner in variables(index)]
    is_one_row = any(outer not in variables(simplify(substitute(index, within), known)) for index in rows)
    if first is not ZERO or start is not ZERO or not is_one_row:
        return values, axes, {}
    values = [substitute(simplify(substitute(each, within), known), {outer: floordiv(joined, size)}) for each in values]
    return values, {**dict(others), joined: (ZERO, mul(groups, size))}, {joined: add(mul(size, outer), inner)}


def over_blocks(node: Expr, order: LoopOrder, condition: Expr, results: Axes, name: str) -> tuple[Stage, Expr]:
    """For a reduction that has loops on blocks: the stage that stores each block's result, and what combines those."""
    reduction, loops = node.reduction, reduction_loops(node)
    blocks = [leaf for leaf in order.leaves if leaf.kind is LoopKind.BLOCK]
    extents = order.extents(loops)
    if any(extents[leaf.axis].level > LAUNCH_LEVEL for leaf in blocks):
        raise Error("a reduction's blocks need an extent that is known at launch", blocks[0].span, "put it on threads")
    outermost = min(order.leaves, key=lambda leaf: order.significance[leaf.axis])
    if (reduction.finds_position or reduction.keeps_order) and blocks != [outermost]:
        kind = "a reduce that keeps its order" if reduction.keeps_order else "an argmin or argmax"
        raise Error(f"only the outermost part of {kind} can run on blocks", blocks[0].span, "put it on threads")

    parts = {var(leaf.axis.name + "_block", phase=Phase.SCHEDULING): (ZERO, extents[leaf.axis]) for leaf in blocks}
    first_pass = make(Op.REDUCTION, node.type, (*node.args, *parts), reduction._replace(block_loops=len(parts)))
    own, (part,) = stored(name, [first_pass], condition, {**parts, **results}, node)
    if not reduction.finds_position:
        return own, second_pass(node, part, parts)
    # Each block stored only a position, or -1. The second pass evaluates the term there again, and picks a block.
    best = second_pass(node, substitute(node.args[1], {loops[0].variable: part}), parts, le(0, part))
    return own, select(lt(best, 0), -1, substitute(part, dict.fromkeys(parts, best)))
