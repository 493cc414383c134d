"""Write out every lane of each vector and unrolled loop, statement by statement.

    for i in range(2), vectorized:          becomes          together:
        out[2*x + i] = a[2*x + i]                                out[2*x] = a[2*x]
                                                                 out[2*x + 1] = a[2*x + 1]

A lane is just the body with its own values for the loop variables. Neighbouring, reversed, repeated and scattered lanes
then differ only in their index polynomials, which `accesses` groups. A condition that lanes agree on stays a branch.
Any other becomes the predicate of each lane's reads and writes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import groupby

from msgspec import Struct, field
from msgspec.structs import replace

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify, simplify_node
from vecc.ir.build import add, all_of, any_of, binary, ceildiv, lt, maximum, mul, select, sub
from vecc.ir.expr import DATA_LEVEL, FALSE, LAUNCH_LEVEL, ONE, TRUE, ZERO, Expr, Op, Role, const, make, rewrite
from vecc.ir.folds import Fold
from vecc.ir.stage import identity
from vecc.ir.stmt import (
    OVERWRITE,
    Allocate,
    Block,
    Exchange,
    For,
    If,
    Let,
    LoopKind,
    Marked,
    Site,
    Stmt,
    Storage,
    Together,
    Write,
    allocated,
)
from vecc.lower.context import Context
from vecc.lower.grid.indices import has_collectives
from vecc.lower.storage import read
from vecc.lower.windows.marks import marked_window
from vecc.lower.windows.runs import tree


class _Lane(Struct):
    values: dict[Expr, Expr]
    """What each variable of the original code is in this lane."""
    copies: dict[Storage, tuple[Storage, Expr]]
    """For storage inside a vector loop: the larger storage, and this lane's index on its last axis."""
    active: Expr = TRUE
    """The lane's mask: the condition under which its reads and writes happen."""
    is_kept: bool = False
    """Later code reuses what it loads, so its mask must not become a branch."""
    scalars: Mapping[Storage, Expr] = {}
    """For each register that holds one value, the mask under which it was allocated."""
    done: dict[Knowledge, dict[Expr, Expr]] = field(default_factory=dict)

    def fork(self, values: dict[Expr, Expr] | None = None, active: Expr | None = None) -> _Lane:
        values = {**self.values, **(values or {})}
        return _Lane(values, dict(self.copies), active or self.active, self.is_kept, self.scalars)

    def mask_for(self, storage: Storage) -> Expr:
        """A register that lives wholly under a mask needs none, since nothing uses it in a lane that is off."""
        return TRUE if self.scalars.get(storage) is self.active else self.active

    def bind(self, variable: Expr, value: Expr) -> None:
        if variable in self.values:
            self.done.clear()  # What was worked out from the old value no longer holds.
        self.values[variable] = value
        for done in self.done.values():
            done[variable] = value

    def locate(self, site: Site, indices: Sequence[Expr]) -> tuple[Site, tuple[Expr, ...]]:
        if site.storage not in self.copies:
            return site, tuple(indices)
        storage, lane = self.copies[site.storage]
        return Site(storage, site.span), (*indices, lane)

    def evaluate_at(self, expr: Expr, values: Mapping[Expr, Expr], known: Knowledge) -> Expr:
        return (self.fork(dict(values)) if values else self).evaluate(expr, known)

    def where_active(self, condition: Expr, known: Knowledge) -> Expr:
        """A kept lane has a mask in place of its interior's branch, and so would not see which guards that settles."""
        if not self.is_kept or self.active is TRUE or not LAUNCH_LEVEL < condition.level < DATA_LEVEL:
            return condition
        return TRUE if simplify(condition, assuming(known, [self.active])) is TRUE else condition

    def evaluate(self, expr: Expr, known: Knowledge) -> Expr:
        simple = known.simplified

        def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
            if node.op is Op.READ:
                site, indices = self.locate(node.site, args[1:])
                mask = self.mask_for(node.site.storage)
                own = self.where_active(args[0], known) if mask is self.active else args[0]
                predicate = simplify(mask if own is TRUE else all_of([mask, own]), known)
                return (
                    const(0, node.type) if predicate is FALSE else make(Op.READ, node.type, (predicate, *indices), site)
                )
            if node.op is Op.LIKELY:
                return args[0] if args[0].op is Op.CONST else node.with_args(args)
            if node.level >= DATA_LEVEL or not args:
                return simplify_node(node, args, known)
            # Lanes share most of their index arithmetic.
            node = node.with_args(args)
            if node not in simple:
                simple[node] = simplify_node(node, args, known)
            return simple[node]

        if known not in self.done:
            self.done[known] = dict(self.values)
        return rewrite(expr, rule, self.done[known])


def expand_lanes(block: Block, context: Context) -> Block:
    return _Expander(context).block(block, [_Lane({}, {})], context.known)


class _Expander:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._bound: set[Expr] = set()
        """Later passes remember what they find about a variable, so none is bound twice."""
        self._vector_variables: dict[Expr, None] = {}

    def block(self, block: Block, lanes: list[_Lane], known: Knowledge) -> Block:
        lanes = [lane for lane in lanes if lane.active is not FALSE]
        return tuple(new for stmt in block if lanes for new in self.stmt(stmt, lanes, known))

    def stmt(self, stmt: Stmt, lanes: list[_Lane], known: Knowledge) -> Block:
        if isinstance(stmt, Marked) and stmt.unguarded:
            return self.block(stmt.body, _unmasked(lanes), known)
        if _can_branch_on_mask(stmt, lanes):
            return self._branch(If(lanes[0].active, (stmt,)), _unmasked(lanes), known)
        if isinstance(stmt, Marked) and stmt.path == "edge" and lanes[0].is_kept and not has_collectives((stmt,)):
            # Nothing reuses what an edge loads, and few threads have one.
            unkept = [replace(lane.fork(), is_kept=False) for lane in lanes]
            return self._branch(If(any_of(lane.active for lane in lanes), (stmt,)), unkept, known)
        match stmt:
            case Let() | Exchange():
                return self._bindings(stmt, lanes, known)
            case If():
                return self._if(stmt, lanes, known)
            case For():
                return self._for(stmt, lanes, known)
            case Together():
                return self._writes(stmt, lanes, known)
            case Allocate():
                return self._window(stmt, lanes, known) or self._allocate(stmt, lanes, known)
            case Marked():
                return self._marked(stmt, lanes, known)
        return (stmt,)

    def _marked(self, stmt: Marked, lanes: list[_Lane], known: Knowledge) -> Block:
        """A fact need not hold in a lane that is masked off."""
        facts = dict.fromkeys(lane.evaluate(f, known) for f in stmt.facts for lane in lanes if lane.active is TRUE)
        marked = replace(stmt, facts=tuple(facts))
        return (replace(marked, body=self.block(stmt.body, lanes, self.context.inside(marked, known))),)

    def _bindings(self, stmt: Let | Exchange, lanes: list[_Lane], known: Knowledge) -> Block:
        made: dict[Expr, Let | Exchange] = {}
        for lane in lanes:
            value = lane.evaluate(stmt.value, known)
            if isinstance(stmt, Let) and not value.args:
                lane.bind(stmt.variable, value)
                continue
            if value not in made:
                symbol = stmt.variable.symbol
                first = len(lanes) == 1 and stmt.variable not in self._bound and symbol.role is not Role.DATA
                self._bound.add(stmt.variable)
                variable = stmt.variable if first else self.context.fresh(symbol.name, symbol.role, stmt.variable.type)
                made[value] = replace(stmt, variable=variable, value=value)
                self.context.inside(made[value], known)
            lane.bind(stmt.variable, made[value].variable)
        return tuple(made.values())

    def _named(self, exprs: Sequence[Expr], name: str, known: Knowledge) -> tuple[Block, list[Expr]]:
        """`Let`s for the expressions that read memory, and what stands for each, so that later writes cannot change
        them.
        """
        lets = {
            e: Let(self.context.fresh(name, Role.DATA, e.type), e) for e in exprs if e.level >= DATA_LEVEL and e.args
        }
        for let in lets.values():
            self.context.inside(let, known)
        return tuple(lets.values()), [lets[expr].variable if expr in lets else expr for expr in exprs]

    def _branch(self, stmt: If, lanes: list[_Lane], known: Knowledge) -> Block:
        if stmt.condition.op is Op.CONST:
            return self.block(stmt.body if stmt.condition is TRUE else stmt.otherwise, lanes, known)
        result = self.context.map_bodies(stmt, known, lambda body, inner: self.block(body, lanes, inner))
        assert isinstance(result, If)
        return (result,) if result.body or result.otherwise else ()

    def _if(self, stmt: If, lanes: list[_Lane], known: Knowledge) -> Block:
        plain = stmt.condition.args[0] if stmt.condition.op is Op.LIKELY else stmt.condition
        conditions = [lane.where_active(lane.evaluate(plain, known), known) for lane in lanes]
        all_must_enter = conditions[0].level > LAUNCH_LEVEL and (lanes[0].is_kept or has_collectives((stmt,)))
        if len(set(conditions)) == 1 and not all_must_enter:
            return self._branch(replace(stmt, condition=conditions[0]), lanes, known)
        result, conditions = self._named(conditions, "taken", known)
        for body, wanted in (
            (stmt.body, conditions),
            (stmt.otherwise, [make(Op.NOT, c.type, (c,)) for c in conditions]),
        ):
            actives = [simplify(all_of([lane.active, c]), known) for lane, c in zip(lanes, wanted, strict=True)]
            result += self.block(body, [lane.fork(active=a) for lane, a in zip(lanes, actives, strict=True)], known)
        return result

    def _for(self, loop: For, lanes: list[_Lane], known: Knowledge) -> Block:
        if loop.kind is not LoopKind.SERIAL:
            return self._written_out(loop, lanes, known)
        bounds = [tuple(lane.evaluate(e, known) for e in (loop.start, loop.stop, loop.step)) for lane in lanes]
        start, stop, step = bounds[0]
        # Bounds that come from data mean nothing in a lane that is masked off, and could make a very long loop.
        if len(set(bounds)) == 1 and (stop.level < DATA_LEVEL or all(lane.active is TRUE for lane in lanes)):
            shared = replace(loop, start=start, stop=stop, step=step)
            return self._uniform_loop(shared, lanes, known)
        return self._masked_loop(loop, bounds, lanes, known)

    def _written_out(self, loop: For, lanes: list[_Lane], known: Knowledge) -> Block:
        """Plain unrolling repeats the body. Every other kind multiplies the lanes, and goes through it once."""
        iterations = [[lane.fork({loop.variable: const(n)}) for lane in lanes] for n in range(loop.stop.integer)]
        if loop.kind is LoopKind.UNROLL:
            return tuple(stmt for each in iterations for stmt in self.block(loop.body, each, known))
        if loop.kind is LoopKind.VECTOR:
            self._vector_variables[loop.variable] = None
        lanes = [each[n] for n in range(len(lanes)) for each in iterations]
        for lane in lanes:
            lane.is_kept |= loop.kind is LoopKind.CACHED
        return (Marked("main", (), self.block(loop.body, lanes, known), lanes=len(lanes)),)

    def _uniform_loop(self, loop: For, lanes: list[_Lane], known: Knowledge) -> Block:
        """All lanes have these bounds. A loop that runs at most once is no loop."""
        start, stop = loop.start, loop.stop
        if simplify(lt(start, stop), known) is FALSE:
            return ()
        if start.op is stop.op is Op.CONST and simplify(lt(add(start, loop.step), stop), known) is FALSE:
            return self.block(loop.body, [lane.fork({loop.variable: start}) for lane in lanes], known)
        return (self.context.map_bodies(loop, known, lambda body, inner: self.block(body, lanes, inner)),)

    def _masked_loop(self, loop: For, bounds: Sequence[Sequence[Expr]], lanes: list[_Lane], known: Knowledge) -> Block:
        """Each lane has its own bounds: all take as many steps as the longest, and sit out those past their end."""
        step = bounds[0][2]
        counts = [
            select(lane.active, ceildiv(sub(b, a), step), 0) for lane, (a, b, _) in zip(lanes, bounds, strict=True)
        ]
        lets, counts = self._named([simplify(count, known) for count in counts], "steps", known)
        trip = self.context.fresh(loop.variable.symbol.name)
        together = For(trip, ZERO, reduce(maximum, counts), ONE, loop.body)
        inner = self.context.inside(together, known)
        stepping = [
            lane.fork({loop.variable: simplify(add(first, mul(trip, step)), inner)}, simplify(lt(trip, count), inner))
            for lane, (first, _, _), count in zip(lanes, bounds, counts, strict=True)
        ]
        return (*lets, replace(together, body=self.block(loop.body, stepping, inner)))

    def _window(self, stmt: Allocate, lanes: list[_Lane], known: Knowledge) -> Block | None:
        """On a CPU the lanes of a vector must stay alike, so only unrolled rows share their work."""
        if not (found := marked_window(stmt)):
            return None
        from vecc.lower.windows.lanes import Lane, SharedWindow

        if not (shared := SharedWindow(found.window, known, self.context)).can_share():
            return None
        alike = self._vector_variables if self.context.target.has_vector_registers else ()
        values = shared.values([Lane(lane.evaluate_at, tuple(map(lane.values.get, alike))) for lane in lanes])
        lets, values = ((), values) if found.can_wait_for_its_use() else self._named(values, "window", known)
        for lane, value in zip(lanes, values, strict=True):
            lane.bind(found.result, value)
        body = (*shared.before, *lets, *self.block(found.rest, lanes, known))
        return allocated((row.storage for row in shared.rows), body)

    def _allocate(self, stmt: Allocate, lanes: list[_Lane], known: Knowledge) -> Block:
        storage, count = stmt.storage, len(lanes)
        if storage.space == "register" and not storage.shape and any(lane.active is not TRUE for lane in lanes):
            lanes = [replace(lane.fork(), scalars={**lane.scalars, storage: lane.active}) for lane in lanes]
        if count > 1:
            shape, strides = (*storage.shape, const(count)), (*(mul(s, count) for s in storage.strides), ONE)
            storage = replace(storage, shape=shape, strides=strides, size_bytes=storage.size_bytes * count)
            lanes = [lane.fork() for lane in lanes]
            for n, lane in enumerate(lanes):
                lane.copies[stmt.storage] = (storage, const(n))
        return (Allocate(storage, self.block(stmt.body, lanes, known)),)

    def _writes(self, stmt: Together, lanes: list[_Lane], known: Knowledge) -> Block:
        by_lane = [[self._write(write, lane, known) for write in stmt.writes] for lane in lanes]
        if stmt.fold:
            return (_merged_states(by_lane, stmt.fold),)
        if stmt.in_order and stmt.writes[0].combine is None:
            return tuple(Together(tuple(writes)) for writes in by_lane)
        writes = [write for writes in by_lane for write in writes]
        if stmt.writes[0].combine in (None, OVERWRITE) or stmt.writes[0].result:
            return (Together(tuple(writes)),)
        writes = _one_for_each_element(writes, lanes[0].is_kept)
        return _without_atomics(writes, len(stmt.writes), known) if stmt.in_order else (Together(tuple(writes)),)

    def _write(self, write: Write, lane: _Lane, known: Knowledge) -> Write:
        site, indices = lane.locate(write.site, [lane.evaluate(index, known) for index in write.indices])
        result = write.result and self.context.fresh("found", Role.DATA, write.result.type)
        if write.result and result:
            lane.bind(write.result, result)
        value = lane.evaluate(write.value, known)
        return Write(site, indices, value, lane.mask_for(write.site.storage), write.combine, result)


def _unmasked(lanes: Sequence[_Lane]) -> list[_Lane]:
    return [lane.fork(active=TRUE) for lane in lanes]


def _can_branch_on_mask(stmt: Stmt, lanes: Sequence[_Lane]) -> bool:
    """Whether all lanes have one mask, and `stmt` may go under it: it binds nothing, and any thread may skip it."""
    mask = lanes[0].active
    if mask is TRUE or lanes[0].is_kept or any(lane.active is not mask for lane in lanes):
        return False
    binds = isinstance(stmt, Let) or (isinstance(stmt, Together) and stmt.writes[0].result)
    return not binds and not has_collectives((stmt,))


def _merged_states(by_lane: Sequence[Sequence[Write]], fold: Fold) -> Together:
    """Lanes that update the same state first merge their own, in their order."""
    groups: dict[object, list[Sequence[Write]]] = {}
    for writes in by_lane:
        groups.setdefault(writes[0].indices, []).append(writes)
    updates: list[Write] = []
    for group in groups.values():
        predicate = any_of(writes[0].predicate for writes in group)
        # Lanes under one mask merge without it, which keeps a count of their terms a constant.
        states = []
        for mask, alike in groupby(group, lambda writes: writes[0].predicate):
            state = fold.merge_all([[each.value for each in writes] for writes in alike])
            states.append(state if mask is predicate else fold.provided(mask, state))
        old = [read(each.site.storage, each.indices, each.site.span) for each in group[0]]
        new = zip(group[0], fold.merge(old, fold.merge_all(states)), strict=True)
        updates += [Write(each.site, each.indices, value, predicate) for each, value in new]
    return Together(tuple(updates))


def _without_atomics(writes: Sequence[Write], writes_per_lane: int, known: Knowledge) -> Block:
    """Updates that no other thread races with, as plain reads and writes.

    Lanes at constant distances from one another cannot collide, so they go together. Any others go one at a time.
    """
    updates = []
    for write in writes:
        assert write.combine
        old = read(write.site.storage, write.indices, write.site.span, write.predicate)
        updates.append(replace(write, value=binary(write.combine, old, write.value), combine=None))
    bases = {(w.site.storage, *(known.poly(index).terms for index in w.indices)) for w in updates}
    if len(bases) == writes_per_lane:
        return (Together(tuple(updates)),)
    return tuple(Together((update,)) for update in updates)


def _one_for_each_element(writes: Sequence[Write], are_kept: bool) -> list[Write]:
    """Lanes that update the same element first combine their values, pair by pair."""
    groups: dict[object, list[Write]] = {}
    for write in writes:
        groups.setdefault((write.site.storage, write.indices), []).append(write)
    merged = []
    for group in groups.values():
        first, predicate = group[0], any_of(write.predicate for write in group)
        assert first.combine
        type = first.value.type
        nothing = const(-0.0, type) if type.is_float and first.combine is Op.ADD else identity(first.combine, type)
        by_predicate: dict[Expr, list[Expr]] = {}
        for write in group:
            by_predicate.setdefault(write.predicate, []).append(write.value)
        if are_kept and len(by_predicate) > 1 and first.site.storage.space == "register" and not first.indices:
            predicate = TRUE  # Steps that are off add nothing, which costs less than to ask whether all are.
        totals = {active: tree(first.combine, values) for active, values in by_predicate.items()}
        masked = [total if active is predicate else select(active, total, nothing) for active, total in totals.items()]
        merged.append(replace(first, value=tree(first.combine, masked), predicate=predicate))
    return merged
