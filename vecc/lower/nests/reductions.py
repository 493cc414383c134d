"""Generators as loops around accumulators.

`sum(a[k] for k in range(N))` becomes `total = 0; for k in range(N): total += a[k]`, before the code that uses it. If
`k` is on threads, each has a total of its own, and those are then combined so that every thread has the result.
Siblings, such as a sum and a sum of squares, share the loops.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.dependence import without_spans
from vecc.analysis.stages.generators import with_variables
from vecc.ir.build import all_of, likely, select
from vecc.ir.expr import DATA_LEVEL, FALSE, LAUNCH_LEVEL, TRUE, Expr, Op, variables
from vecc.ir.folds import Combiner, State
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.stage import Level, Loops, reduction_levels
from vecc.ir.stmt import Block, If, LoopKind, Marked, Storage, Together, Write, allocated, statements
from vecc.lower.context import Context
from vecc.lower.nests.accumulators import accumulator_for
from vecc.lower.nests.across_threads import Totals, across_threads
from vecc.lower.nests.forms import LaneReduction
from vecc.lower.nests.largest import largest_into, needs_its_own_loops
from vecc.lower.nests.loops import Contents, Domain, LoopNest, Surroundings, Wrapper
from vecc.lower.nests.peaks import by_peaks
from vecc.lower.storage import read


def reduce_into(
    results: Mapping[Expr, Expr],
    changing: Sequence[Storage],
    surroundings: Surroundings,
    contents: Contents,
    context: Context,
) -> Wrapper:
    """A function that puts some siblings before a block. `results` has each, by the variable that is to hold it."""
    (result, node), *_ = results.items()
    if needs_its_own_loops(node, contents.loops_of(node), context):
        return largest_into(result, node, changing, surroundings, contents, context)
    group = _Siblings(results, surroundings.known, context, _runs_in_turn(contents.loops_of(node)))
    leader = group.members[0].node
    loops, span, predicate = contents.loops_of(leader), leader.reduction.span, leader.args[0]
    levels = reduction_levels(leader)
    levels = levels if leader.reduction.is_window else _with_likely_ends(levels)
    levels[-1] = levels[-1] if group.share_condition else Guard(TRUE)
    block_indices = leader.args[len(leader.args) - leader.reduction.block_loops :]
    nest = LoopNest(Domain(levels, loops, span, changing, block_indices, reduces=True), surroundings, contents, context)

    def over_terms(take_in: Callable[[State], Block]) -> Block:
        block, sums = nest.build(group.terms(), take_in), sum(each.is_long_sum for each in group.members)
        return (Marked("main", (), block, sums=sums),) if sums else block

    has_lanes = any(leaf.kind is LoopKind.VECTOR for leaf in loops.leaves)
    if contents.forms.reduction and has_lanes and not leader.reduction.keeps_order:
        is_worse = group.is_worse if group.are_searches and surroundings.copies == 1 else None
        lanes = nest.lane_number()
        in_lanes = LaneReduction(*lanes, group.start, group.combine, over_terms, group.assign, span, is_worse)
        looped = contents.forms.reduction(in_lanes, context)
    else:
        looped = over_terms(group.step)
    if loops.reason:
        looped = (Marked("main", (loops.reason,), looped),)
    body: Block = (
        _unguarded((group.assign(group.start),)),
        *(looped if predicate is TRUE else (If(predicate, looped),)),
    )
    if threads := [leaf for leaf in loops.leaves if leaf.kind is LoopKind.THREAD]:
        across = partial(across_threads, threads=threads, surroundings=surroundings, context=context)
        if combined := group.among_threads(across):
            body += (_unguarded(combined),)

    def before(rest: Block) -> Block:
        for each in reversed(group.members):
            rest = each.before(rest, context)
        return allocated(reversed(group.registers), (*body, *rest))

    return before


def _runs_in_turn(loops: Loops) -> bool:
    one_at_a_time = (LoopKind.SERIAL, LoopKind.UNROLL)
    return not loops.transforms and all(leaf.kind in one_at_a_time and leaf.team.copies == 1 for leaf in loops.leaves)


def _with_likely_ends(levels: Sequence[Level]) -> list[Level]:
    """In `for k in range(128) if 128 * g + k < N` only the last group is cut short, so the others can have vectors."""

    def hinted(loop: Level, level: Level) -> Level:
        if not (isinstance(loop, Loop) and loop.stop.op is Op.CONST and isinstance(level, Guard)):
            return level
        test, used = level.condition, variables(level.condition)
        is_end = test.op in (Op.LT, Op.LE) and test.level < DATA_LEVEL and loop.variable in used
        return Guard(likely(test)) if is_end and any(each.level == LAUNCH_LEVEL for each in used) else level

    return [levels[0], *map(hinted, levels, levels[1:])]


def _unguarded(body: Block) -> Marked:
    return Marked("main", (), body, unguarded=True)


class _Siblings:
    """Their states, laid end to end."""

    def __init__(self, results: Mapping[Expr, Expr], known: Knowledge, context: Context, in_turn: bool) -> None:
        # New variables, since one sibling's may be bound again inside another.
        common = [context.fresh(each.symbol.name) for each in next(iter(results.values())).reduction.variables]
        members = [
            accumulator_for(result, with_variables(node, common), known, context.target, in_turn)
            for result, node in results.items()
        ]
        self.members, self.context = sorted(members, key=lambda each: not each.is_long_sum), context
        self.start = [value for each in self.members for value in each.start]
        self.registers = [register for each in self.members for register in each.registers]
        conditions = {without_spans(_last_condition(each.node)) for each in members}
        # Lanes that a condition masks off would each need their own three steps to find a position.
        is_masked_search = (
            any(each.node.reduction.finds_position for each in members)
            and max(c.level for c in conditions) >= DATA_LEVEL
        )
        # A CPU's vectors have no branches, so there a term that data rules out counts as nothing.
        is_masked_lane = context.target.has_vector_registers and any(each.level >= DATA_LEVEL for each in conditions)
        self.share_condition = len(conditions) == 1 and not is_masked_search and not is_masked_lane
        """Otherwise each term is the identity where its own condition fails."""

    def _parts(self, state: State) -> Iterator[State]:
        rest = iter(state)
        return ([next(rest) for _ in each.start] for each in self.members)

    def terms(self) -> State:
        found = []
        for each in self.members:
            condition = TRUE if self.share_condition else _last_condition(each.node)
            found += [select(condition, term, nothing) for term, nothing in zip(each.terms(), each.start, strict=True)]
        return found

    def combine(self, a: State, b: State) -> State:
        parts = zip(self.members, self._parts(a), self._parts(b), strict=True)
        return [value for each, ours, theirs in parts for value in each.combine(ours, theirs)]

    @property
    def are_searches(self) -> bool:
        return all(each.is_worse(each.start, each.start) for each in self.members)

    def is_worse(self, best: State, terms: State) -> Expr:
        parts = zip(self.members, self._parts(best), self._parts(terms), strict=True)
        return all_of(each.is_worse(old, new) or FALSE for each, old, new in parts)

    def assign(self, state: State) -> Together:
        parts = zip(self.members, self._parts(state), strict=True)
        return Together(tuple(each.write(n, value) for each, own in parts for n, value in enumerate(own)))

    def among_threads(self, across: Callable[[Totals], Block]) -> Block:
        (first, *others), folds = self.members, [each.node.reduction.fold for each in self.members]
        if isinstance(folds[0], Combiner) and folds[0].only_rescales and not others and self.context.target.has_threads:
            return by_peaks(folds[0].for_term(first.node.args[1]), first, across, self.context)
        state, is_symmetric = list(map(read, self.registers)), not any(isinstance(each, Combiner) for each in folds)
        return across(Totals(state, self.start, self.combine, self.assign, first.node.reduction.span, is_symmetric))

    def step(self, terms: State) -> Block:
        parts = list(zip(self.members, self._parts(terms), strict=True))
        steps = [(each.node.reduction.is_plain, each.take_in(own, self.context)) for each, own in parts]
        # Totals are updated in one statement, so that they share their loads.
        plain = [
            write for is_plain, block in steps if is_plain for write in statements(block) if isinstance(write, Write)
        ]
        others = (stmt for is_plain, block in steps if not is_plain for stmt in block)
        return *[Together(tuple(plain), in_order=True)] * bool(plain), *others


def _last_condition(node: Expr) -> Expr:
    return node.args[1 + 3 * len(node.reduction.variables)]
