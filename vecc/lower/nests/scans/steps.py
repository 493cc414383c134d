"""The steps of a recurrence, written out at any position of any chain.

A group of steps is made twice. In the interior, all of them run and none is a special case, so they are straight-line
code with wide accesses. At an edge each has predicates of its own, but their loads are still in flight together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from msgspec import Struct

from vecc.analysis.index.assume import within
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.chains import edge_steps, is_stored_at_each_step, terms_of
from vecc.analysis.stages.composition import depending_on
from vecc.analysis.stages.dependence import is_formula_loop
from vecc.ir.access import Blocker
from vecc.ir.build import add, all_of, ceildiv, conjuncts, floordiv, le, lt, minimum, mul, refold, select, sub
from vecc.ir.expr import DATA_LEVEL, ONE, TRUE, ZERO, Expr, Op, Role, const, make, rewrite, variables
from vecc.ir.stage import Stage, span_of
from vecc.ir.stmt import Block, For, If, Let, Marked, Site, Storage, Together, Write, map_write
from vecc.lower.context import Context
from vecc.lower.nests.predicates import predicate_reads
from vecc.lower.storage import local_storage, read

Point = Mapping[Expr, Expr]
"""A value for each of the stage's variables."""
EDGE = Blocker("tail", "these are the steps near the ends of a scan, or in a tile that is not full")


class Result(NamedTuple):
    """What an assignment stores, in terms of the stage's variables and carries."""

    site: Site
    indices: tuple[Expr, ...]
    value: Expr
    where: Expr


def evaluated(exprs: Iterable[Expr], values: Point, when: Expr = TRUE) -> list[Expr]:
    """With these values for their variables, and reading memory only `when`."""

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is Op.READ:
            return make(Op.READ, node.type, (all_of([when, args[0]]), *args[1:]), node.site)
        return refold(node, args)

    done = dict(values)
    return [rewrite(expr, rule, done) for expr in exprs]


def assign(registers: Sequence[Storage], values: Sequence[Expr]) -> list[Write]:
    return [Write(Site(each, None), (), value) for each, value in zip(registers, values, strict=True)]


def together(writes: Sequence[Write]) -> Block:
    return (Together(tuple(writes)),) if writes else ()


class Tiles(Struct, frozen=True):
    """A range of steps, in tiles that start on multiples of their length if they can."""

    count: Expr
    base: Callable[[Expr], Expr]
    """The least position of each, in the order of the steps."""


class Steps:
    def __init__(self, stage: Stage, results: Sequence[Result], known: Knowledge, context: Context) -> None:
        """The stage's reads are already `Op.READ`s."""
        assert stage.recurrence
        self.recurrence, self.context, self.loop = stage.recurrence, context, stage.loops[-1]
        self.variable, self.span = self.loop.variable, stage.span
        self.carries = [each.variable for each in self.recurrence.carries]
        self.registers = [local_storage(each.symbol.name, each.type) for each in self.carries]
        self.state = [read(each) for each in self.registers]
        self.known = known
        for loop in filter(is_formula_loop, stage.loops):
            self.known = within(self.known, loop.variable, *(simplify(end, known) for end in span_of(loop)))
        self._usual = [self.recurrence.interior]
        """Conditions that the interior may assume."""
        self.following = self.with_predicates([each.following for each in self.recurrence.carries])
        self.at_each_step: list[Result] = []
        self.at_end: list[Result] = []
        for each, result in zip(stage.assignments, results, strict=True):
            stored = self.at_each_step if is_stored_at_each_step(stage, each) else self.at_end
            where, (value, *indices) = _exactly([result.where])[0], _exactly([result.value, *result.indices])
            stored.append(Result(result.site, tuple(indices), value, where))
        self.low, self.high = (_exactly([simplify(end, known)])[0] for end in span_of(self.loop))
        self.is_aligned = is_formula_loop(self.loop)
        self.fixed: dict[Expr, Expr] = {}
        """The variable that holds each term that all steps of a chain share."""

    def with_predicates(self, values: Sequence[Expr]) -> list[Expr]:
        """A read that needs no carry is issued ahead of its step, so it happens wherever its element exists."""

        def predicate(node: Expr, conditions: Sequence[Expr]) -> Expr:
            if not conditions or node in depending_on(self.carries, [node]):
                return all_of(conditions)
            exists = simplify(_exists(node), self.known)
            self._usual.append(exists)
            return exists

        return predicate_reads(values, predicate, _exists)

    def name_bounds(self, chain: Point) -> Block:
        """Bounds that differ from chain to chain are worked out once."""
        if self.is_aligned:
            return ()
        values = evaluated((self.low, self.high), chain)
        self.low, self.high = (
            self.context.fresh(f"{self.variable.symbol.name}.{end}", Role.DATA) for end in ("start", "stop")
        )
        return tuple(map(Let, (self.low, self.high), values))

    @property
    def active(self) -> Expr:
        ends = [le(self.low, self.variable), lt(self.variable, self.high)]
        # Only aligned tiles can start before the first step.
        return all_of([*(ends if self.is_aligned else [ends[self.loop.step > 0]]), self.recurrence.active])

    def tiles(self, length: int) -> Tiles:
        if self.is_aligned:
            low, high = mul(floordiv(self.low, length), length), mul(ceildiv(self.high, length), length)
        else:
            low, high = self.low, self.high
        count = select(lt(self.low, self.high), ceildiv(sub(high, low), length), 0)
        if self.loop.step > 0:
            return Tiles(count, lambda n: add(low, mul(n, length)))
        return Tiles(count, lambda n: sub(high, mul(add(n, 1), length)))

    def offsets(self, count: int) -> range:
        """From the base of a group, in the order of its steps."""
        return range(count)[:: self.loop.step]

    def is_interior(self, points: Sequence[Point], valid: Sequence[Expr] = ()) -> Expr:
        """Whether all these steps run and store, and are no special cases. `valid` says that their chains exist."""
        if not self.is_aligned:
            return all_of([*valid, *evaluated([self.active], points[0]), *evaluated([self.active], points[-1])])
        usual = [part for each in self._usual for part in conjuncts(each) if part.level < DATA_LEVEL]
        needed = [self.active, *(each.where for each in self.at_each_step)]
        needed += [part for part in usual if self.variable in variables(part)]
        tests = [*valid, *(test for point in points for test in evaluated(needed, point))]
        return all_of(_tightest([part for test in tests for part in conjuncts(test)]))

    def start(self, chain: Point, valid: Expr = TRUE) -> Block:
        """Sets the carries, and works out the terms that all steps share."""
        shared = [each for each in terms_of(self.following, self.carries) if self.variable not in variables(each)]
        self.fixed = {each: self.context.fresh("term", Role.DATA, each.type) for each in shared}
        values = evaluated(shared, chain, all_of([valid, lt(self.low, self.high)]))
        initial = evaluated(_exactly([each.initial for each in self.recurrence.carries]), chain, valid)
        return *map(Let, self.fixed.values(), values), *together(assign(self.registers, initial))

    def finish(self, chain: Point, valid: Expr = TRUE) -> Block:
        point = {**chain, **dict(zip(self.carries, self.state, strict=True))}
        return self.performed(_writes(self.at_end, point, valid))

    def stores(self, point: Point, when: Expr | None) -> list[Write]:
        """Of one step, with its carries in `point`. `when` it runs is None in the interior."""
        results = self.at_each_step if when else [each._replace(where=TRUE) for each in self.at_each_step]
        return _writes(results, point, when or TRUE)

    def performed(self, writes: Sequence[Write]) -> Block:
        """All values are evaluated first. Writes with one predicate go together."""
        if all(write.predicate is TRUE for write in writes):
            return together(writes)
        operands = [each for w in writes for each in (w.predicate, *w.indices, w.value) if each.level >= DATA_LEVEL]
        names = {each: self.context.fresh("value", Role.DATA, each.type) for each in dict.fromkeys(operands)}
        groups: dict[Expr, list[Write]] = {}
        for write in writes:
            named = map_write(write, lambda each: names.get(each, each))
            groups.setdefault(named.predicate, []).append(Write(write.site, named.indices, named.value))
        lets = [Let(name, value) for value, name in names.items()]
        return (*lets, *(If(predicate, together(group)) for predicate, group in groups.items()))

    def either(self, is_interior: Expr, interior: Block, edge: Block, lanes: int) -> If:
        return If(is_interior, (Marked("main", (), interior, lanes=lanes),), (Marked("edge", (EDGE,), edge),))

    def group(self, chain: Point, base: Expr, count: int, operands: Operands, stores: Stores) -> If:
        """`count` steps of one chain, from the position `base` upwards or down to it."""

        def points(first: Expr, count: int) -> list[Point]:
            return [{**chain, self.variable: add(first, n)} for n in self.offsets(count)]

        def walk(steps: Sequence[Point], is_edge: bool) -> Block:
            state, writes = self.state, []
            for point in steps:
                runs = evaluated([self.active], point)[0] if is_edge else TRUE
                carries = dict(zip(self.carries, state, strict=True))
                new = evaluated(self.following, {**point, **self.fixed, **operands(point, runs), **carries}, runs)
                state = [select(runs, *pair) for pair in zip(new, state, strict=True)]
                writes += stores({**point, **dict(zip(self.carries, state, strict=True))}, runs if is_edge else None)
            return self.performed([*writes, *assign(self.registers, state)])

        length = edge_steps(count, self.is_aligned)
        part, parts = self.context.fresh("part"), count // length
        first = add(base, mul(length, part if self.loop.step > 0 else sub(parts - 1, part)))
        if parts == 1:
            edge = walk(points(base, count), is_edge=True)
        else:
            # Groups start at the first step if bounds come from data, so only their last parts can be empty.
            left = sub(self.high, base) if self.loop.step > 0 else sub(add(base, count), self.low)
            stop = const(parts) if self.is_aligned else minimum(ceildiv(left, length), parts)
            edge = (For(part, ZERO, stop, ONE, walk(points(first, length), is_edge=True)),)
        steps = points(base, count)
        return self.either(self.is_interior(steps), walk(steps, is_edge=False), edge, count)


Operands = Callable[[Point, Expr], Point]
"""For a step and the condition under which it runs, the parts of it that need not be evaluated there."""
Stores = Callable[[Point, Expr | None], list[Write]]
"""As `Steps.stores`."""


def _writes(results: Sequence[Result], point: Point, when: Expr) -> list[Write]:
    """Each has as its predicate the condition under which it happens."""
    writes = []
    for result in results:
        where = all_of([when, *evaluated([result.where], point)])
        value, *indices = evaluated([result.value, *result.indices], point, where)
        writes.append(Write(result.site, tuple(indices), value, where))
    return writes


def _tightest(tests: Sequence[Expr]) -> list[Expr]:
    """Of the inequalities between positions that differ only by a constant, the one that implies the others."""
    known, least = Knowledge(), dict[object, tuple[int, Expr]]()
    for test in tests:
        key, slack = cast("object", test), 0
        if test.op in (Op.LT, Op.LE):
            gap = known.poly(sub(test.args[1], test.args[0]))
            key, slack = gap.terms or test, gap.constant - (test.op is Op.LT)
        if key not in least or slack < least[key][0]:
            least[key] = slack, test
    return [test for _, test in least.values()]


def _exactly(values: Sequence[Expr]) -> list[Expr]:
    return predicate_reads(values, lambda _, conditions: all_of(conditions), _exists)


def _exists(read: Expr) -> Expr:
    axes = zip(read.args[1:], read.site.storage.shape, strict=True)
    return all_of(test for at, size in axes for test in (le(0, at), lt(at, size)))
