"""Put a body inside its scheduled loops, with each guard, name, producer and reduction as far out as it may go.

There are two nests here. The "levels" are the loops, guards and names as the source has them. The "leaves" are the
loops that the schedule has made of those. Each source variable becomes an expression of the leaves' variables, and each
guard or name goes just inside the last leaf that it depends on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.index.assume import within
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.generators import MOST_SIBLINGS, generations, shared_reductions
from vecc.ir.build import add, all_of, le, lt, mul, refold, sub
from vecc.ir.errors import Error, Span
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, ONE, TRUE, ZERO, Expr, Op, Role, rewrite, walk
from vecc.ir.pipeline import Binding, Guard, Loop
from vecc.ir.plan import Check
from vecc.ir.printer import show
from vecc.ir.stage import (
    MAX_LANES,
    Axis,
    Leaf,
    Level,
    Loops,
    Producer,
    Region,
    Split,
    iteration_count,
    outermost_reductions,
)
from vecc.ir.stmt import WRITTEN_OUT, Block, For, If, Let, LoopKind, Marked, Storage
from vecc.lower.context import Context
from vecc.lower.edges.spread import Vectors, spread
from vecc.lower.grid.indices import has_collectives
from vecc.lower.nests.axes import Axes, shown_name
from vecc.lower.nests.forms import LoopForms
from vecc.lower.nests.predicates import predicate_reads
from vecc.lower.nests.siblings import kind_of_loops
from vecc.lower.nests.speculation import Speculation

_MOST_TRIPS = 2**52
"""No loop of more iterations would end."""

MAX_REDUCTIONS = 48

Wrapper = Callable[[Block], Block]


class Surroundings(Struct, frozen=True):
    """What surrounds some code."""

    known: Knowledge
    in_thread: bool = False
    """It is inside a loop over threads, so what it allocates is one thread's own."""
    repeats: bool = False
    """A block may run it again, so shared memory needs a barrier before it is reused."""
    copies: int = 1
    """How many times lanes and unrolling will write it out."""


Around = Callable[[Block, Surroundings], Block]


class Contents(Protocol):
    """What a nest needs from its stage."""

    forms: LoopForms

    def storages(self, producer: Producer) -> Sequence[Storage]: ...
    def readable(self, storage: Storage) -> Region | None: ...
    def produce(self, producer: Producer, consumer: Block, surroundings: Surroundings) -> Block: ...
    def loops_of(self, node: Expr) -> Loops: ...
    def reduce(self, results: Mapping[Expr, Expr], surroundings: Surroundings) -> Wrapper: ...


class Effect(Struct, frozen=True):
    """A level that runs some code once, before the loops inside it, even if those are empty."""

    exprs: Sequence[Expr]
    code: Callable[[list[Expr]], Block]
    """From the values of `exprs`."""


class Domain(Struct, frozen=True):
    """The points that a body runs at."""

    levels: Sequence[Level | Effect]
    loops: Loops
    span: Span
    changing: Sequence[Storage] = ()
    """What the body writes, so that a read of it must stay where the source has it."""
    block_indices: Sequence[Expr] = ()
    """In the first of a reduction's two passes: the values of its loops over blocks, which the stage's loops supply."""
    buffer_axes: int = 0
    """How many of the first levels run over a buffer."""
    reduces: bool = False
    hoists: bool = True
    """Whether a generator may leave the loops that it does not depend on."""
    totals: tuple[Storage, ...] = ()
    """What its one ordered loop accumulates into."""


class LoopNest:
    """Position `n` is just inside the nth loop, and -1 is outside them all."""

    def __init__(self, domain: Domain, surroundings: Surroundings, contents: Contents, context: Context) -> None:
        self.domain, self.contents, self.context = domain, contents, context
        self.leaves = domain.loops.leaves
        block_indices = iter(domain.block_indices)
        self.variables = [
            next(block_indices)
            if leaf.kind is LoopKind.BLOCK and domain.block_indices
            else context.fresh(shown_name(leaf.axis, domain.loops))
            for leaf in self.leaves
        ]
        self.position: dict[object, int] = {variable: n for n, variable in enumerate(self.variables)}
        self.wrappers: dict[int, list[Callable[[Block, Surroundings], Block]]] = {
            n: [] for n in range(-1, len(self.leaves))
        }
        self.tail_guards: dict[int, list[Expr]] = {n: [] for n in self.wrappers}
        self.values: dict[Expr, Expr] = {}
        """Each variable of the source, in terms of the leaves."""
        self.results: dict[Expr, Expr] = {}
        """The variable that holds each reduction that is already computed."""
        self.floor = -1 if domain.hoists else len(self.leaves) - 1
        """Nothing that reads memory may go outside this, where a guard or an empty loop might rule it out."""
        self.surroundings = surroundings

        sources = [level for level in domain.levels if isinstance(level, Loop)]
        self.sources = [self._with_named_bounds(loop) for loop in sources]
        self.counts = [simplify(iteration_count(loop), surroundings.known) for loop in self.sources]
        leaf_values = {leaf.axis: variable for leaf, variable in zip(self.leaves, self.variables, strict=True)}
        self.axes = Axes(domain.loops, dict(zip(domain.loops.roots, self.counts, strict=True)), leaf_values, context)
        if self.axes.spread:
            self.position[self.axes.spread_vector] = self._at(self.axes.spread.outer)
        for producer in domain.loops.producers:
            self.position.update(dict.fromkeys(contents.storages(producer), self._at(producer.at)))
        self._place_levels()

    def _at(self, axis: Axis) -> int:
        """The first position at which the axis has a value."""
        return max(self.axes.positions(axis))

    def _with_named_bounds(self, loop: Loop) -> Loop:
        """A bound that reads memory gets a variable, so that it is read only once."""

        def named(bound: Expr, which: str) -> Expr:
            reads = any(node.op in (Op.READ, Op.REDUCTION) for node in walk([bound]))
            return self.context.fresh(f"{loop.variable.symbol.name}.{which}", Role.DATA) if reads else bound

        return replace(loop, start=named(loop.start, "start"), stop=named(loop.stop, "stop"))

    def _resolved(self, expr: Expr) -> Expr:
        return rewrite(expr, refold, self.values)

    def _place_levels(self) -> None:
        roots = self.domain.loops.roots
        self._define_source_variables()
        guards = self._tail_guards()
        entered = 0
        for level in _with_siblings_together(self.domain.levels):
            limits = self._limits(roots[:entered], roots[entered:])
            if isinstance(level, Guard) and level.condition is not TRUE:
                self.floor, (condition,) = self._evaluate_early([level.condition], *limits)
                self.wrappers[self.floor].append(_under(condition))
            elif isinstance(level, list):
                self._bind({self.values[each.variable]: each.value for each in level}, *limits)
            elif isinstance(level, Effect):
                self._place_effect(level, limits[0])
            elif isinstance(level, Loop):
                self._place_bounds(level, entered, limits)
                entered += 1
        for split, guard in guards:
            self.tail_guards[max(self._needs(guard), self._at(split.whole))].append(guard)

    def _place_effect(self, effect: Effect, outer: int) -> None:
        self.floor = max(self.floor, outer)
        values = self._without_reductions([self._resolved(expr) for expr in effect.exprs], self.floor)
        self.wrappers[self.floor].append(lambda body, _: (*effect.code(values), *body))

    def _define_source_variables(self) -> None:
        for level in self.domain.levels:
            if isinstance(level, Binding):
                name = level.variable.symbol.name
                self.values[level.variable] = self.context.fresh(name, Role.DATA, level.value.type)
        for axis, loop in zip(self.domain.loops.roots, self.sources, strict=True):
            self.values[loop.variable] = self._resolved(add(loop.start, mul(loop.step, self.axes.value(axis))))

    def _limits(self, around: Sequence[Axis], inside: Sequence[Axis]) -> tuple[int, int]:
        """For a level between these source loops: the position inside all `around`, and the first ordered `inside`."""
        ordered = [n for axis in inside if axis.ordered for n in self.axes.positions(axis)]
        return max(map(self._at, around), default=-1), min(ordered, default=len(self.leaves))

    def _place_bounds(self, source: Loop, number: int, limits: tuple[int, int]) -> None:
        named, count = self.sources[number], self.counts[number]
        for name, bound in ((named.start, source.start), (named.stop, source.stop)):
            if name is not bound:
                self._bind({name: bound}, *limits)
        if self._needs(self._resolved(count)) >= 0 or count.level >= DATA_LEVEL:
            # Whether this loop is empty is not known outside the nest.
            self.floor = max(self.floor, self._at(self.domain.loops.roots[number]))

    def _tail_guards(self) -> list[tuple[Split, Expr]]:
        """The guard of each split that needs one. `round_up` on a buffer becomes a check at launch instead."""
        splits = [step for step in self.domain.loops.transforms if isinstance(step, Split)]
        buffer_positions = {
            n for a in self.domain.loops.roots[: self.domain.buffer_axes] for n in self.axes.positions(a)
        }
        guards = []
        for split in splits:
            fact = self.axes.divisibility(split)
            on_buffer = buffer_positions.issuperset(self.axes.positions(split.whole))
            if split.tail == "round_up" and on_buffer and fact.level <= LAUNCH_LEVEL:
                message = f"the extent of {split.whole.name} is {{}}, and round_up needs a multiple of {split.factor}"
                self.context.checks.append(Check(fact, message, (self.axes.extent(split.whole),), split.span))
            elif (guard := self._resolved(self.axes.guard(split))) is not TRUE:
                guards.append((split, guard))
        return guards

    def _needs(self, expr: Expr) -> int:
        """The outermost position at which all that `expr` uses exists."""
        used = [node.site.storage if node.op is Op.READ else node for node in walk([expr])]
        return max(self.position.get(each, -1) for each in used)

    def _reads_changing(self, expr: Expr) -> bool:
        return any(node.op is Op.READ and node.site.storage in self.domain.changing for node in walk([expr]))

    def _evaluate_early(self, exprs: Iterable[Expr], outer: int, next_ordered: int) -> tuple[int, list[Expr]]:
        """Where a level's expressions go, and their values there."""
        exprs = list(map(self._resolved, exprs))
        position = max(*map(self._needs, exprs), self.floor)
        if any(expr.level >= DATA_LEVEL for expr in exprs):
            position = max(position, outer)
        if any(map(self._reads_changing, exprs)) and position >= next_ordered:
            name = self.leaves[next_ordered].axis.name
            message = f"this update reads its own values before its loop over {name}, so that loop cannot move outwards"
            raise Error(message, self.leaves[next_ordered].span or self.domain.span, "keep the loops in source order")
        return position, self._without_reductions(exprs, position)

    def _bind(self, values: Mapping[Expr, Expr], outer: int, next_ordered: int) -> None:
        position, found = self._evaluate_early(values.values(), outer, next_ordered)
        self.position.update(dict.fromkeys(values, position))
        self.wrappers[position].append(lambda body, _: (*map(Let, values, found), *body))

    def _without_reductions(self, exprs: Sequence[Expr], innermost: int) -> list[Expr]:
        """`exprs` with each reduction's result in its place, computed at `innermost` or further out."""
        exprs = _replaced(exprs, self.results)
        exprs = _replaced(exprs, self._place_reductions(shared_reductions(exprs), innermost))
        speculation = self._speculation(innermost)
        exprs = predicate_reads(exprs, speculation.predicate, speculation.guard)
        return _replaced(exprs, self._place_reductions(outermost_reductions(exprs), innermost))

    def _place_reductions(self, found: Sequence[Expr], innermost: int) -> dict[Expr, Expr]:
        """Gives the variable that holds each. Siblings that need none of the others' results share their loops."""
        if len(found) > MAX_REDUCTIONS:
            message = f"this has {len(found)} long generators, and the limit for one assignment is {MAX_REDUCTIONS}"
            raise Error(message, self.domain.span, "move some into functions with compute_root()")
        results: dict[Expr, Expr] = {}
        for generation in generations(found):
            groups: dict[object, dict[Expr, Expr]] = {}
            for original, node in zip(generation, _replaced(generation, results), strict=True):
                result = self.context.fresh(node.reduction.name.func, Role.DATA, node.type)
                changes = self._reads_changing(node)
                position = innermost if changes else min(max(self._needs(node), self.floor), innermost)
                results[original], self.position[result] = result, position
                if not changes:
                    self.results[original] = result
                key = (position, kind_of_loops(node, self.contents.loops_of(node)))
                if key not in groups or len(groups[key]) == MOST_SIBLINGS:
                    groups[key] = {}
                    self.wrappers[position].append(self._reductions(groups[key]))
                groups[key][result] = node
        return results

    def _speculation(self, position: int) -> Speculation:
        """For code at this position. Only the loops around it are known to be running."""
        roots = zip(self.domain.loops.roots, self.sources, strict=True)
        around = [loop for axis, loop in roots if self._at(axis) <= position]
        return Speculation(around, self.values, self.surroundings.known, self.contents.readable)

    def _reductions(self, results: Mapping[Expr, Expr]) -> Callable[[Block, Surroundings], Block]:
        return lambda body, surroundings: self.contents.reduce(results, surroundings)(body)

    def build(
        self,
        exprs: Sequence[Expr],
        finish: Callable[[list[Expr]], Block],
        around: Mapping[int, Around] | None = None,
    ) -> Block:
        """`finish` makes the body from the values of `exprs`; `around` adds to the code at a position."""
        body = finish(self._without_reductions([self._resolved(expr) for expr in exprs], len(self.leaves) - 1))
        extents = [self.extent(n) for n in range(len(self.leaves))]
        outside = [self.surroundings]
        for leaf, variable, extent in zip(self.leaves, self.variables, extents, strict=True):
            outside.append(self._enter(outside[-1], leaf, variable, extent))
        for n in reversed(range(-1, len(self.leaves))):
            body = self._with_code_at(n, body, outside[n + 1], (around or {}).get(n))
            if n == 0 and (facts := self.axes.plane_facts()):
                body = (Marked("main", (), body, tuple(map(self._resolved, facts))),)
            if n >= 0:
                body = self._loop(n, extents[n], body, outside[n])
        return self._unless_empty(body) if self.results else body

    def _with_code_at(self, n: int, body: Block, surroundings: Surroundings, around: Around | None) -> Block:
        """From the outside in: tail guards, `around`, producers, and then the source's guards, names and reductions."""
        for wrapper in reversed(self.wrappers[n]):
            body = wrapper(body, surroundings)
        for producer in reversed(self.domain.loops.producers):
            if self._at(producer.at) == n:
                body = self.contents.produce(producer, body, surroundings)
        if around:
            body = around(body, surroundings)
        for guard in self.tail_guards[n]:
            body = (If(guard, body),)
        return body

    def _unless_empty(self, body: Block) -> Block:
        """A reduction that has moved out of a loop must not run if the loop is empty: its reads are then unchecked."""
        outside = takewhile(lambda level: not isinstance(level, Effect), self.domain.levels)
        counts = self.counts[: sum(isinstance(level, Loop) for level in outside)]
        fixed = [count for count in map(self._resolved, counts) if self._needs(count) < 0]
        return (If(all_of(lt(0, count) for count in fixed if count.level < DATA_LEVEL), body),)

    def lane_number(self) -> tuple[Expr, int]:
        """Which lane of the vector loops this is, and how many there are."""
        number, count = ZERO, 1
        for n, leaf in enumerate(self.leaves):
            if leaf.kind is LoopKind.VECTOR:
                extent = self.extent(n)
                number, count = add(mul(number, extent), self.variables[n]), count * extent.integer
        return number, count

    def extent(self, n: int) -> Expr:
        leaf = self.leaves[n]
        extent = simplify(self._resolved(self.axes.extent(leaf.axis)), self.surroundings.known)
        span = leaf.span or self.domain.span
        if self._needs(extent) == n:
            message = f"the bounds of {leaf.axis.name} read a value that is computed inside that loop"
            raise Error(message, span, f"move its compute_at or stage_at to a loop outside {leaf.axis.name}")
        if self._needs(extent) > n:
            other = self.leaves[self._needs(extent)].axis.name
            message = f"the bounds of {leaf.axis.name} depend on {other}, so its loop must be inside that one"
            raise Error(message, span, f"reorder({other}, {leaf.axis.name})")
        if leaf.kind in WRITTEN_OUT and extent.op is not Op.CONST:
            verb = "vectorize" if leaf.kind is LoopKind.VECTOR else "unroll"
            message = f"cannot {verb} {leaf.axis.name}: its extent, {show(extent)}, is not a constant"
            raise Error(message, span, f"split it first, as in {verb}({leaf.axis.name}, 4)")
        if (
            leaf.kind in (LoopKind.BLOCK, LoopKind.GRID)
            and not self.domain.block_indices
            and extent.level > LAUNCH_LEVEL
        ):
            message = f"{leaf.axis.name} cannot run on blocks: its extent, {show(extent)}, is not known at launch"
            raise Error(message, span, f"put it on threads, with gpu_threads({leaf.axis.name})")
        return extent

    def _enter(self, surroundings: Surroundings, leaf: Leaf, variable: Expr, extent: Expr) -> Surroundings:
        unrolled = leaf.kind in WRITTEN_OUT
        copies = surroundings.copies * (max(extent.integer, 1) if unrolled else leaf.team.copies)
        if copies > MAX_LANES:
            message = f"this makes {copies:,} lanes or unrolled copies, and the limit is {MAX_LANES:,}"
            raise Error(message, leaf.span or self.domain.span, "use a smaller factor")
        known = within(surroundings.known, variable, ZERO, extent)
        # The extent of fused loops may seem to wrap, which would leave nothing known of an index made from them.
        known.ranges[variable] = (0, min(known.ranges[variable][1], _MOST_TRIPS))
        if self.axes.spread:
            most = (0, min(known.range(self._whole_extent())[1], 2**48))
            known = known.copy()
            known.ranges.update({self.axes.spread_shift: most, self.axes.spread_vector: most})
        on_threads = leaf.kind in (LoopKind.THREAD, LoopKind.GRID, LoopKind.ALL_THREADS)
        once = leaf.kind in (LoopKind.BLOCK, LoopKind.GRID)
        return Surroundings(known, surroundings.in_thread or on_threads, surroundings.repeats or not once, copies)

    def _whole_extent(self) -> Expr:
        assert self.axes.spread
        return self._resolved(self.axes.extent(self.axes.spread.whole))

    def _loop(self, n: int, extent: Expr, body: Block, surroundings: Surroundings) -> Block:
        leaf, variable = self.leaves[n], self.variables[n]
        if leaf.kind is LoopKind.BLOCK and self.domain.block_indices:
            return body
        reduces = self.domain.reduces and leaf.kind is LoopKind.THREAD
        loop = For(variable, ZERO, extent, ONE, body, leaf.kind, leaf.steps, reduces, team=leaf.team)
        if leaf.axis.ordered and leaf.axis in self.domain.loops.roots and leaf.kind is LoopKind.SERIAL:
            loop = replace(loop, totals=self.domain.totals)
        if leaf.kind is LoopKind.SLIDE:
            loop = replace(loop, kind=LoopKind.SERIAL, slides=True)
        split = self.axes.spread
        if split is None or self._at(split.outer) != n:
            return (loop,)
        return self._spread(split, loop, surroundings)

    def _spread(self, split: Split, loop: For, surroundings: Surroundings) -> Block:
        """For the tails `spread` and `peel`, `loop` takes both whole vectors and single elements at the edges.

        A loop of its own becomes two, one for each. On the grid, or after another split or fuse, it stays one: its
        first iterations are the vectors, and the rest the edges.
        """
        iteration, body = self.axes.value(split.outer), loop.body
        lane, extent = self.axes.value(split.inner), simplify(self._whole_extent(), surroundings.known)
        has_own_loop = iteration is loop.variable and loop.kind in (
            LoopKind.SERIAL,
            LoopKind.THREAD,
            LoopKind.ALL_THREADS,
        )
        if not has_own_loop and extent.level > LAUNCH_LEVEL:
            message = f"the tail {split.tail} needs an extent that is known at launch, or a plain loop over the vectors"
            raise Error(message, split.span or self.domain.span, 'use tail="guard"')
        vectors = Vectors(body, self.axes.spread_vector, lane, self.axes.spread_shift, split.factor, extent)
        if has_own_loop and self.contents.forms.row:
            return self.contents.forms.row(vectors, surroundings.known, self.context)
        parts = spread(vectors, split.tail == "peel", surroundings.known, self.context)
        if has_own_loop:
            is_shared = loop.kind is not LoopKind.SERIAL
            edges = replace(loop, variable=parts.edge_number, stop=parts.edge_count, body=parts.edge)
            edges = replace(edges, team=loop.team._replace(unroll=1, keep=0, backwards=False), is_rare=is_shared)
            return replace(
                loop, variable=vectors.number, start=parts.first, stop=parts.stop, body=parts.interior
            ), edges
        self.context.define(self.axes.spread_extent, add(parts.stop, parts.edge_count))
        edge: Block = (
            Let(parts.edge_number, sub(iteration, parts.stop)),
            If(lt(parts.edge_number, parts.edge_count), parts.edge),
        )
        if has_collectives(parts.edge):
            # Every thread would go through its barriers, even where the rows have no edges.
            edge = (If(lt(0, parts.edge_count), edge),)
        choice = If(lt(vectors.number, parts.stop), (If(le(parts.first, vectors.number), parts.interior),), edge)
        return (replace(loop, body=(Let(vectors.number, iteration), choice), tests_itself=iteration is loop.variable),)


def _replaced(exprs: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    done = dict(replacements)
    return [rewrite(expr, Expr.with_args, done) for expr in exprs] if done else list(exprs)


def _with_siblings_together(levels: Sequence[Level | Effect]) -> list[Loop | Guard | Effect | list[Binding]]:
    """Neighbouring names of reductions that need none of one another are evaluated at once, and so can share loops."""
    found: list[Loop | Guard | Effect | list[Binding]] = []
    for level in levels:
        run = found[-1] if found and isinstance(found[-1], list) else []
        if not isinstance(level, Binding):
            found.append(level)
        elif run and all(each.value.op is Op.REDUCTION for each in (run[0], level)) and _needs_none(level, run):
            run.append(level)
        else:
            found.append([level])
    return found


def _needs_none(name: Binding, others: Sequence[Binding]) -> bool:
    return {each.variable for each in others}.isdisjoint(walk([name.value]))


def _under(condition: Expr) -> Callable[[Block, Surroundings], Block]:
    return lambda body, _: (If(condition, body),)
