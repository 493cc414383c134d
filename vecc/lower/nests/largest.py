"""A `topk` whose state is too long for each lane to have one, or is shared by too many threads to merge theirs.

One thread keeps a sorted list, and inserts the few terms that beat its last place.

A team of threads rests on this: if the terms are divided into classes, the `k` largest lie in the `k` classes that
have the largest maxima. So each thread finds the maximum of one class, and the team sorts those. The best classes are
then divided among all the threads again, until each class is one term. Only the first round reads all the terms, and
the work does not depend on their values. A class is the positions `start, start + period, ...`:

    round 0: 512 classes, of period 512          the best 64 are each cut in 8
    round 1: 512 classes, of period 4,096        ...
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from msgspec.structs import replace

from vecc.ir.access import Blocker
from vecc.ir.block_sizes import MOST_STRIDING_THREADS
from vecc.ir.build import add, all_of, binary, cast, ceildiv, clamp, eq, floordiv, lt, mod, mul, ne, negate, select, sub
from vecc.ir.expr import LAUNCH_LEVEL, ONE, TRUE, ZERO, Expr, Op, Role, const, substitute
from vecc.ir.folds import Largest, State, sorts_maxima
from vecc.ir.networks import Key, ascending, either, is_below
from vecc.ir.pipeline import MOST_RANKED_TERMS, Loop
from vecc.ir.plan import BLOCK_SHAPE, LINEAR_THREAD, THREAD_INDEX
from vecc.ir.stage import Axis, Leaf, Loops, Split
from vecc.ir.stmt import (
    Barrier,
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
    Team,
    Together,
    Write,
    allocated,
    map_blocks,
)
from vecc.ir.types import BOOL, I64, U32
from vecc.lower.context import Context
from vecc.lower.nests.accumulators import with_parts
from vecc.lower.nests.across_threads import claim_axis
from vecc.lower.nests.loops import Contents, Domain, LoopNest, Surroundings, Wrapper
from vecc.lower.storage import local_storage, read

_LEAST_PARTS = 4
"""That a round cuts each class into."""
_IN_FLIGHT = 8
_SCATTERED = Blocker("data-dependent", "these rounds read again only the terms that may still be among the largest")
_LAST_TERMS = Blocker("tail", "these are the terms after the last whole vector")
_OWN_KEY = Blocker("uniform", "each thread has only its own key to share")


def _team_of(loops: Loops, context: Context) -> Leaf | None:
    teams = [leaf for leaf in loops.leaves if leaf.kind is LoopKind.THREAD and not leaf.team.on_y]
    return teams[-1] if teams and context.target.has_threads and not loops.producers else None


def needs_its_own_loops(node: Expr, loops: Loops, context: Context) -> bool:
    fold = node.reduction.fold
    if not isinstance(fold, Largest) or len(node.args[1].args) > fold.width or node.reduction.block_loops:
        return False
    team = _team_of(loops, context)
    return sorts_maxima(fold, team.team.threads if team else 1)


def largest_into(
    result: Expr, node: Expr, changing: Sequence[Storage], around: Surroundings, contents: Contents, context: Context
) -> Wrapper:
    """A function that puts the `topk` before a block, in which `result` stands for it."""
    terms = _Terms(node, changing, around, contents, context)
    team = _team_of(terms.loops, context)
    finder = _Rounds(terms, team) if team else _Insertion(terms)
    body, places = finder.code(), terms.fold.places

    def before(rest: Block) -> Block:
        rest = with_parts(rest, result, lambda node, place: finder.word(node.part.element, clamp(place, 0, places - 1)))
        barrier = [_unguarded(Barrier())] * (bool(team) and around.repeats)
        return allocated(finder.storages, (*body, *rest, *barrier))

    return before


def _unguarded(*body: Stmt) -> Marked:
    return Marked("main", (), body, unguarded=True)


class _Terms:
    def __init__(
        self, node: Expr, changing: Sequence[Storage], around: Surroundings, contents: Contents, context: Context
    ) -> None:
        assert isinstance(node.reduction.fold, Largest)
        self.node, self.fold, self.loops, self.span = (
            node,
            node.reduction.fold,
            contents.loops_of(node),
            node.reduction.span,
        )
        self.count, self.around, self.context = node.args[3], around, context
        self._changing, self._contents = changing, contents

    def storages(self, shape: Sequence[int] = (), shared: bool = False) -> list[Storage]:
        """One for each word of a key."""
        return [local_storage(self.node.reduction.name.func, type, shape, shared) for type in self.fold.words]

    def assign(self, storages: Sequence[Storage], values: State, *indices: Expr) -> Together:
        pairs = zip(storages, values, strict=True)
        return Together(tuple(Write(Site(storage, self.span), indices, value) for storage, value in pairs))

    def over(self, levels: Sequence[Loop], position: Expr, loops: Loops, best: Sequence[Storage]) -> Block:
        """Loops that leave in `best` the largest key at any `position`. A term that a condition rules out has none."""
        (variable,), (predicate, term, _, _, condition) = self.node.reduction.variables, self.node.args
        keys = [substitute(select(condition, word, 0), {variable: position}) for word in term.args]

        def take_in(key: State) -> Block:
            writes = (replace(each, combine=Op.TUPLE) for each in self.assign(best, key).writes)
            return (Together(tuple(writes), in_order=True, fold=self.fold._replace(places=1)),)

        domain = Domain(levels, loops, self.span, self._changing, reduces=True)
        block = LoopNest(domain, self.around, self._contents, self.context).build(keys, take_in)
        block = (Marked("main", (loops.reason,), block),) if loops.reason else block
        return block if predicate is TRUE else (If(predicate, block),)


class _Insertion:
    """The list has a first place that nothing beats, so that every other has one before it."""

    def __init__(self, terms: _Terms) -> None:
        self._terms, self._places, self._context = terms, terms.fold.places, terms.context
        self.storages = terms.storages([self._places + 1])
        self._pending = terms.storages()
        """Stands for the list while the loops are built. They then see a term that is merged like any other."""

    def word(self, number: int, place: Expr) -> Expr:
        return read(self.storages[number], [add(place, 1)])

    def _key(self, place: Expr) -> Key:
        return tuple(read(each, [place]) for each in self.storages)

    def code(self) -> Block:
        terms, words = self._terms, self._terms.fold.words
        # One thread takes all the steps, and never interleaves them.
        in_turn = (LoopKind.THREAD, LoopKind.SERIAL)
        leaves = [Leaf(leaf.axis) if leaf.kind in in_turn else leaf for leaf in terms.loops.leaves]
        (variable,), serial = terms.node.reduction.variables, replace(terms.loops, leaves=tuple(leaves))
        loops = terms.over([Loop(variable, ZERO, terms.count)], variable, serial, self._pending)
        first = terms.assign(self.storages, [const(type.max, type) for type in words], ZERO)
        return _unguarded(first, self._for_places(lambda _: [const(0, type) for type in words])), *self._inserting(
            loops
        )

    def _for_places(self, new_key: Callable[[Expr], State]) -> For:
        """From the last to the first, since even lanes run in turn at an edge.

        A list that lanes do not repeat can stay in registers.
        """
        number, is_alone = self._context.fresh("place"), self._terms.around.copies == 1
        place = sub(self._places, number)
        body = (self._terms.assign(self.storages, new_key(place), place),)
        return For(number, ZERO, const(self._places), ONE, body, LoopKind.VECTOR if is_alone else LoopKind.SERIAL)

    def _pending_key(self, stmt: Stmt) -> Key | None:
        is_pending = isinstance(stmt, Together) and stmt.writes[0].site.storage is self._pending[0]
        return tuple(write.value for write in stmt.writes) if isinstance(stmt, Together) and is_pending else None

    def _inserting(self, block: Block) -> Block:
        return tuple(new for stmt in block for new in self._in_turn(stmt))

    def _in_turn(self, stmt: Stmt) -> Block:
        """Lanes insert one after another, and only after one test has shown that any of them has to."""
        if key := self._pending_key(stmt):
            return self._insert(key)
        changed = map_blocks(stmt, self._inserting)
        if not isinstance(stmt, For) or stmt.kind is not LoopKind.VECTOR or changed == stmt:
            return (changed,)
        assert isinstance(changed, For)
        serial = replace(changed, kind=LoopKind.SERIAL)
        if len(stmt.body) > 1 or not (key := self._pending_key(stmt.body[0])):
            return (serial,)
        last, all_lose = self._key(const(self._places)), self._context.fresh("worse", Role.DATA, BOOL)
        lanes = (substitute(lt(key[0], last[0]), {stmt.variable: const(n)}) for n in range(stmt.stop.integer))
        return Let(all_lose, all_of(lanes)), If(negate(all_lose), (serial,))

    def _insert(self, key: Key) -> Block:
        lets = [Let(self._context.fresh("key", Role.DATA, word.type), word) for word in key]
        key = tuple(each.variable for each in lets)

        def moved(place: Expr) -> Key:
            return ascending(ascending(key, self._key(sub(place, 1)))[0], self._key(place))[1]

        return *lets, If(is_below(self._key(const(self._places)), key), (self._for_places(moved),))


class _Rounds:
    def __init__(self, terms: _Terms, team: Leaf) -> None:
        self._terms, self._context, self._leaf = terms, terms.context, team
        claim_axis(team, terms.context)
        self._kept = _power_of_two(terms.fold.places)
        """How many classes go on to the next round."""
        self._threads = max(
            min(_power_of_two(team.team.threads or MOST_STRIDING_THREADS), MOST_STRIDING_THREADS),
            _LEAST_PARTS * self._kept,
        )
        self._group, self._own = cast(BLOCK_SHAPE[0], I64), cast(THREAD_INDEX[0], I64)
        """A kernel's other loops may make the team larger than it asks to be."""
        # In the first round a class is whole vectors, which the second takes apart.
        splits = [step for step in terms.loops.transforms if isinstance(step, Split)]
        vector = next((leaf.axis for leaf in terms.loops.leaves if leaf.kind is LoopKind.VECTOR), None)
        lanes = next((step.factor for step in splits if step.inner is vector and step.tail != "peel"), 1)
        self._lanes = min(_power_of_two(lanes + 1) // 2, self._threads // self._kept)

        slots = terms.context.target.max_threads
        self._registers = [*terms.storages(), local_storage("class", U32)]
        self._shared = [*terms.storages([slots], shared=True), local_storage("classes", U32, [slots], shared=True)]
        self._period = local_storage("period", I64)
        self.storages = [*self._registers, *self._shared, self._period]
        size_bytes = sum(each.size_bytes for each in self._shared) * terms.around.copies
        terms.context.reserve_shared(size_bytes, "this topk across threads", terms.span, "use fewer lanes around it")

    def word(self, number: int, place: Expr) -> Expr:
        return read(self._shared[number], [add(sub(LINEAR_THREAD, self._own), place)], self._terms.span)

    def code(self) -> Block:
        terms, context = self._terms, self._context
        number, start, period = (
            context.fresh("round"),
            *(context.fresh(name, Role.DATA) for name in ("start", "period")),
        )
        nothing, parts = terms.fold._replace(places=1).nothing, floordiv(self._group, self._kept)
        first: Block = (
            _unguarded(terms.assign(self._registers, [*nothing, cast(mul(self._own, self._lanes), U32)])),
            *self._first_round(),
            _unguarded(terms.assign([self._period], [mul(self._group, self._lanes)])),
        )
        lanes, part, place = (
            select(eq(number, 1), self._lanes, 1),
            floordiv(self._own, self._kept),
            mod(self._own, self._kept),
        )
        offset = add(mod(part, lanes), mul(floordiv(part, lanes), read(self._period)))
        # An empty class leaves its threads nothing to read.
        own = select(ne(self.word(-2, place), 0), add(cast(self.word(-1, place), I64), offset), MOST_RANKED_TERMS)
        later: Block = (
            _unguarded(terms.assign(self._registers, [*nothing, cast(clamp(own, 0, MOST_RANKED_TERMS), U32)])),
            _unguarded(terms.assign([self._period], [floordiv(mul(read(self._period), parts), lanes)]), Barrier()),
            Let(start, cast(read(self._registers[-1]), I64)),
            Let(period, clamp(read(self._period), 1, 2**42)),
            Marked("edge", (_SCATTERED,), self._class(start, period, _IN_FLIGHT)),
        )
        sort = Marked("main", (), (Marked("main", (_OWN_KEY,), self._sort()),), unguarded=True)
        return *first, sort, For(number, ONE, self._round_count(parts), ONE, (*later, sort))

    def _round_count(self, parts: Expr) -> Expr:
        """After the last, no class has two terms. All of a block's threads must agree on it."""
        count, (_, most) = self._terms.count, self._terms.around.known.range(self._terms.count)
        most = min(most, MOST_RANKED_TERMS)
        count = count if count.level <= LAUNCH_LEVEL else const(most)
        rounds, period, least_period = [TRUE], self._group, self._threads
        while least_period < most or len(rounds) == 1:
            rounds.append(TRUE if self._lanes > 1 and len(rounds) == 1 else lt(period, count))
            period, least_period = mul(period, parts), least_period * self._threads // self._kept
        return reduce(add, (cast(each, I64) for each in rounds))

    def _first_round(self) -> Block:
        """Whole vectors, and then the terms after those, which are in the class of the vector that they begin."""
        terms, lanes = self._terms, self._lanes
        vector, lane, count = self._context.fresh("vector"), self._context.fresh("lane"), floordiv(terms.count, lanes)
        leaves = (
            Leaf(Axis("vector", True), LoopKind.THREAD, team=Team(self._threads, _IN_FLIGHT)),
            Leaf(Axis("lane", True), LoopKind.VECTOR),
        )
        loops = Loops(tuple(leaf.axis for leaf in leaves), (), leaves, reason=terms.loops.reason)
        levels = [Loop(vector, ZERO, count), Loop(lane, ZERO, const(lanes))]
        block = terms.over(levels, add(mul(lanes, vector), lane), loops, self._registers[:-1])
        rest = Marked("edge", (_LAST_TERMS,), self._class(mul(lanes, count), ONE, unroll=1))
        return (*block, If(eq(mod(count, self._group), self._own), (rest,))) if lanes > 1 else block

    def _class(self, start: Expr, period: Expr, unroll: int) -> Block:
        step, leaf = self._context.fresh("step"), Leaf(Axis("step", True), team=Team(1, unroll))
        levels = [Loop(step, ZERO, ceildiv(sub(self._terms.count, start), period))]
        loops = Loops((leaf.axis,), (), (leaf,))
        return self._terms.over(levels, add(start, mul(period, step)), loops, self._registers[:-1])

    def _sort(self) -> Block:
        """A bitonic sort of the threads' keys and classes, which leaves them in shared memory, largest first."""
        terms, warp, state = self._terms, self._context.target.warp_threads, list(map(read, self._registers))
        publish = terms.assign(self._shared, state, LINEAR_THREAD), Barrier()
        block: Block = ()
        for size in (2 << n for n in range(self._context.target.max_threads.bit_length() - 1)):
            steps: Block = ()
            for distance in (size >> n for n in range(1, size.bit_length())):
                other = [self._context.fresh("neighbour", Role.DATA, each.type) for each in state]
                if distance < warp:
                    steps += tuple(Exchange(new, own, distance) for new, own in zip(other, state, strict=True))
                else:
                    slot = binary(Op.XOR, LINEAR_THREAD, distance)
                    fetched = (
                        Let(new, read(each, [slot], terms.span)) for new, each in zip(other, self._shared, strict=True)
                    )
                    steps += (*publish, *fetched, Barrier())
                bits = (eq(binary(Op.AND, self._own, bit), 0) for bit in (size, distance))
                # Only empty classes have equal keys, and it does not matter which of those a thread has.
                trades = binary(Op.XOR, binary(Op.XOR, *bits), is_below((*state[:-1],), (*other[:-1],)))
                steps += (terms.assign(self._registers, either(trades, other, state)),)
            block += (If(lt(size // 2, self._group), steps),)
        return *block, *publish


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
