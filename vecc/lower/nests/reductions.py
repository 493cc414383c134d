"""Generators as loops around accumulators.

`sum(a[k] for k in range(N))` becomes `total = 0; for k in range(N): total += a[k]`, before the code that uses it. If
`k` is on threads, each has a total of its own, and those are then combined so that every thread has the result.
Siblings, such as a sum and a sum of squares, share the loops.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.dependence import without_spans
from vecc.analysis.stages.generators import with_variables
from vecc.ir.build import all_of, any_of, binary, cast, eq, lt, ne, negate, select
from vecc.ir.expr import DATA_LEVEL, TRUE, Expr, Op, Role, const
from vecc.ir.pipeline import Guard
from vecc.ir.stage import identity, reduction_levels
from vecc.ir.stmt import Block, If, Let, LoopKind, Marked, Site, Storage, Together, Write, allocated
from vecc.ir.types import F32, I32, I64
from vecc.lower.context import Context
from vecc.lower.nests.across_threads import Totals, across_threads
from vecc.lower.nests.forms import LaneReduction, State
from vecc.lower.nests.loops import Contents, Domain, LoopNest, Surroundings, Wrapper
from vecc.lower.storage import local_storage, read


def reduce_into(
    results: Mapping[Expr, Expr],
    changing: Sequence[Storage],
    surroundings: Surroundings,
    contents: Contents,
    context: Context,
) -> Wrapper:
    """A function that puts some siblings before a block. `results` has each, by the variable that is to hold it."""
    group = _Siblings(results, surroundings.known, context)
    leader = group.members[0].node
    loops, span, predicate = contents.loops_of(leader), leader.reduction.span, leader.args[0]
    levels = reduction_levels(leader)
    levels[-1] = levels[-1] if group.share_condition else Guard(TRUE)
    block_indices = leader.args[len(leader.args) - leader.reduction.block_loops :]
    nest = LoopNest(Domain(levels, loops, span, changing, block_indices, reduces=True), surroundings, contents, context)

    def over_terms(take_in: Callable[[State], Block]) -> Block:
        block, sums = nest.build(group.terms(), take_in), sum(each.is_long_sum for each in group.members)
        return (Marked("main", (), block, sums=sums),) if sums else block

    if contents.forms.reduction and any(leaf.kind is LoopKind.VECTOR for leaf in loops.leaves):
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
        totals = Totals(
            [read(register) for register in group.registers], group.start, group.combine, group.assign, span
        )
        if combined := across_threads(totals, threads, surroundings, context):
            body += (_unguarded(combined),)

    def before(rest: Block) -> Block:
        block = (*body, *(Let(each.result, each.value()) for each in group.members), *rest)
        return allocated(reversed(group.registers), block)

    return before


def _unguarded(body: Block) -> Marked:
    return Marked("main", (), body, unguarded=True)


class _Accumulator:
    """The state of one reduction: its value so far and, for `argmin` and `argmax`, where that was found."""

    def __init__(self, result: Expr, node: Expr, known: Knowledge) -> None:
        self.result, self.node, self.op = result, node, node.reduction.combine
        type = node.args[1].type
        self.is_long_sum = self.op is Op.ADD and type is F32
        self.start = [identity(self.op, type)]
        if node.reduction.finds_position:
            # Until something is found, the position is the greatest, so that any true one wins a tie with it.
            position = I32 if known.range(node.args[3])[1] < I32.max else I64
            self.start = [identity(self.op, F32 if type.is_narrow_float else type), const(position.max, position)]
        self.registers = [local_storage(node.reduction.name.func, each.type) for each in self.start]

    def terms(self) -> State:
        values = [self.node.args[1], self.node.reduction.variables[0]]
        return [cast(value, start.type) for value, start in zip(values, self.start, strict=False)]

    def combine(self, a: State, b: State) -> State:
        return _better(self.op, a, b) if self.node.reduction.finds_position else [binary(self.op, a[0], b[0])]

    def write(self, number: int, value: Expr, op: Op | None = None) -> Write:
        return Write(Site(self.registers[number], self.node.reduction.span), (), value, combine=op)

    def find_position(self, term: State, context: Context) -> Block:
        """All lanes first find the extreme, and then the first that has it: far less work than comparing pairs."""
        best, nowhere = read(self.registers[0]), self.start[1]
        old, value = (context.fresh(name, Role.DATA, best.type) for name in ("best", "term"))

        def is_best(candidate: Expr) -> Expr:
            return any_of([eq(candidate, best), *[ne(candidate, candidate)] * best.type.is_float])

        writes = (
            self.write(0, value, self.op),
            self.write(1, select(is_best(old), 0, nowhere), Op.MAX),
            self.write(1, select(is_best(value), term[1], nowhere), Op.MIN),
        )
        return Let(old, best), Let(value, term[0]), *(Together((write,), in_order=True) for write in writes)

    def value(self) -> Expr:
        last = read(self.registers[-1])
        return cast(select(eq(last, self.start[1]), -1, last), I64) if self.node.reduction.finds_position else last


class _Siblings:
    """Their states, laid end to end."""

    def __init__(self, results: Mapping[Expr, Expr], known: Knowledge, context: Context) -> None:
        # New variables, since one sibling's may be bound again inside another.
        common = [context.fresh(each.symbol.name) for each in next(iter(results.values())).reduction.variables]
        members = [_Accumulator(result, with_variables(node, common), known) for result, node in results.items()]
        self.members, self.context = sorted(members, key=lambda each: not each.is_long_sum), context
        self.start = [value for each in self.members for value in each.start]
        self.registers = [register for each in self.members for register in each.registers]
        conditions = {without_spans(_last_condition(each.node)) for each in members}
        # Lanes that a condition masks off would each need their own three steps to find a position.
        is_masked_search = (
            any(len(each.start) > 1 for each in members) and max(c.level for c in conditions) >= DATA_LEVEL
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
        return all(each.node.reduction.finds_position for each in self.members)

    def is_worse(self, best: State, terms: State) -> Expr:
        parts = zip(self.members, self._parts(best), self._parts(terms), strict=True)
        return all_of(lt(old[0], new[0]) if each.op is Op.MIN else lt(new[0], old[0]) for each, old, new in parts)

    def assign(self, state: State) -> Together:
        parts = zip(self.members, self._parts(state), strict=True)
        return Together(tuple(each.write(n, value) for each, own in parts for n, value in enumerate(own)))

    def step(self, terms: State) -> Block:
        parts = list(zip(self.members, self._parts(terms), strict=True))
        plain = [each.write(0, own[0], each.op) for each, own in parts if len(own) == 1]
        positions = [stmt for each, own in parts if len(own) > 1 for stmt in each.find_position(own, self.context)]
        return *[Together(tuple(plain), in_order=True)] * bool(plain), *positions


def _last_condition(node: Expr) -> Expr:
    return node.args[1 + 3 * len(node.reduction.variables)]


def _better(extreme: Op, a: State, b: State) -> State:
    """The first extreme or NaN of the two."""
    beats = lt(b[0], a[0]) if extreme is Op.MIN else lt(a[0], b[0])
    ties = eq(a[0], b[0])
    if a[0].type.is_float:
        a_is_nan, b_is_nan = ne(a[0], a[0]), ne(b[0], b[0])
        beats, ties = (
            any_of([beats, all_of([b_is_nan, negate(a_is_nan)])]),
            any_of([ties, all_of([a_is_nan, b_is_nan])]),
        )
    takes_b = any_of([beats, all_of([ties, lt(b[1], a[1])])])
    return [select(takes_b, new, old) for old, new in zip(a, b, strict=True)]
