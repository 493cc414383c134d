"""Keep a long `f32` sum accurate, whatever its loops and however few threads or lanes share it.

One accumulator stops growing once it is 2^24 times a term. So each takes only a short run of terms, and is then added
to a total of its own. What that addition rounds away starts the next run, as in Kahan's method:

    for strip in range(0, N, 48):
        if pending > 16:
            total, partial, pending = total + partial, add_error(total, partial), 0
        for k in range(strip, min(strip + 48, N)):
            partial += a[k]
            pending += 1
    partial += total

The innermost loop has no branch, and a nest of short loops pays for a carry only now and then.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, product
from math import inf

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import add, le, lt, minimum, mul, sub
from vecc.ir.expr import Expr, Op, const, make
from vecc.ir.stmt import Allocate, Block, For, If, Marked, Site, Stmt, Storage, Together, Write, statements
from vecc.ir.types import F32, I32
from vecc.lower.context import Context
from vecc.lower.storage import local_storage, read

LONGEST_RUN = 64
"""The most additions that an accumulator takes between two carries. The manual's bound on the error rests on it."""
_STRIP = 48
"""The most additions between two tests for a carry."""

_Lane = tuple[Storage, tuple[Expr, ...]]
"""An accumulator's storage and indices."""


def carry_long_sums(block: Block, context: Context) -> Block:
    """Runs once lanes are written out, so that all of a thread's lanes share one count of pending additions."""
    sums: dict[Storage, list[tuple[Storage, ...]]] = {}

    def visit(block: Block, known: Knowledge) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            stmt = context.map_bodies(stmt, known, visit)
            if isinstance(stmt, Marked) and stmt.sums:
                result += with_carries(stmt.body, stmt.sums, known)
            else:
                result.append(with_totals(stmt) if isinstance(stmt, Allocate) else stmt)
        return tuple(result)

    def with_carries(loops: Block, count: int, known: Knowledge) -> Block:
        partials = _accumulators_of(loops)[:count]
        if not partials or (carried := _CarriedSums(partials, context)).most_additions(loops, known) <= LONGEST_RUN:
            return loops
        sums.setdefault(partials[0], []).append((carried.pending, *carried.totals.values()))
        return carried.around(loops, known)

    def with_totals(allocate: Allocate) -> Allocate:
        """They live as long as the accumulators. A scope around the loops alone would hide what those loaded from the
        next pass over the same row."""
        for storage in chain.from_iterable(sums.pop(allocate.storage, ())):
            allocate = Allocate(storage, (allocate,))
        return allocate

    has_sums = any(isinstance(stmt, Marked) and stmt.sums for stmt in statements(block))
    return visit(block, context.known) if has_sums else block


def _accumulators_of(loops: Block) -> list[Storage]:
    inside = statements(loops)
    own = {stmt.storage for stmt in inside if isinstance(stmt, Allocate)}
    written = (stmt.site.storage for stmt in inside if isinstance(stmt, Write))
    return [each for each in dict.fromkeys(written) if each.space == "register" and each not in own]


class _CarriedSums:
    """The accumulators of sums that share their loops. Each sum has one for each lane."""

    def __init__(self, partials: Sequence[Storage], context: Context) -> None:
        self.context = context
        self.totals = {each: replace(each, name=f"{each.name} so far") for each in partials}
        self.pending = local_storage("pending", I32)
        self.lanes: list[_Lane] = [
            (each, indices)
            for each in partials
            for indices in product(*(map(const, range(extent.integer)) for extent in each.shape))
        ]
        self._trips: dict[tuple[Expr, Expr, Expr, Knowledge], float] = {}

    def most_additions(self, block: Block, known: Knowledge) -> float:
        """That one pass through `block` can make to one accumulator."""
        return sum(self._most_additions_in(stmt, known) for stmt in block)

    def _most_additions_in(self, stmt: Stmt, known: Knowledge) -> float:
        if isinstance(stmt, Together):
            return any(write.site.storage in self.totals for write in stmt.writes)
        if isinstance(stmt, If):
            return max(self.most_additions(body, known) for body in (stmt.body, stmt.otherwise))
        if isinstance(stmt, Marked | Allocate):
            return self.most_additions(stmt.body, known)
        if isinstance(stmt, For) and (each_trip := self.most_additions(stmt.body, self.context.inside(stmt, known))):
            return each_trip * self._most_trips(stmt, known)
        return 0

    def _most_trips(self, loop: For, known: Knowledge) -> float:
        if (key := (loop.start, loop.stop, loop.step, known)) not in self._trips:
            # The launcher's formulas show, for one, that the edge of a row is shorter than a vector.
            written = sub(loop.stop, loop.start)
            lengths = (known.poly(simplify(each, known)) for each in (written, self.context.resolve(written)))
            longest = min((max(known.greatest(length), 0) for length in lengths if known.fits(length)), default=None)
            self._trips[key] = inf if longest is None else -(-longest // max(known.range(loop.step)[0], 1))
        return self._trips[key]

    def _added_to(self, block: Block) -> list[_Lane]:
        writes = (stmt for stmt in statements(block) if isinstance(stmt, Write))
        written = {(write.site.storage, write.indices) for write in writes if write.site.storage in self.totals}
        return [lane for lane in self.lanes if lane in written] if written.issubset(self.lanes) else self.lanes

    def around(self, loops: Block, known: Knowledge) -> Block:
        return (
            self._for_each(self.lanes, lambda total, partial: (const(0, F32), None)),
            self._set_pending(const(0, I32)),
            Marked("main", (), self._in_runs((), loops, known)),
            self._for_each(self.lanes, lambda total, partial: (None, add(total, partial))),
        )

    def _in_runs(self, later: Block, block: Block, known: Knowledge) -> Block:
        """`block` with a test for a carry before each run of at most `_STRIP` additions.

        `later` is all of the sum that may run after it. A lane that takes no more terms needs no more carries, so the
        loop over the end of a row carries only its own.
        """
        result: list[Stmt] = []
        rest = block
        for run, additions in self._runs(block, known):
            rest = rest[len(run) :]
            if additions > _STRIP:
                result.append(self._divided(run[0], (*rest, *later), known))
            elif additions:
                result += [self._carry_if_due((*run, *rest, *later)), self._count(additions), *run]
            else:
                result += run
        return tuple(result)

    def _runs(self, block: Block, known: Knowledge) -> Iterator[tuple[list[Stmt], float]]:
        """Neighbouring statements and their additions. A statement with too many is on its own."""
        run: list[Stmt] = []
        in_run: float = 0
        for stmt in block:
            additions = self._most_additions_in(stmt, known)
            if run and in_run + additions > _STRIP:
                yield run, in_run
                run, in_run = [], 0
            run.append(stmt)
            in_run += additions
        yield run, in_run

    def _divided(self, stmt: Stmt, later: Block, known: Knowledge) -> Stmt:
        if isinstance(stmt, For):
            later = (stmt, *later)
            each_trip = self.most_additions(stmt.body, self.context.inside(stmt, known))
            if each_trip <= _STRIP:
                return self._in_strips(stmt, int(each_trip), later)
        return self.context.map_bodies(stmt, known, lambda body, inner: self._in_runs(later, body, inner))

    def _in_strips(self, loop: For, additions_per_trip: int, later: Block) -> For:
        first = self.context.fresh("strip", type=loop.variable.type)
        stride = mul(loop.step, _STRIP // additions_per_trip)
        as_before = Marked("main", (), loop.body, (le(loop.start, loop.variable), lt(loop.variable, loop.stop)))
        stop = add(first, minimum(stride, sub(loop.stop, first)))
        strip = replace(loop, start=first, stop=stop, body=(as_before, self._count(additions_per_trip)))
        return For(first, loop.start, loop.stop, stride, (self._carry_if_due(later), strip), most_trips=loop.most_trips)

    def _carry_if_due(self, later: Block) -> If:
        carry = self._for_each(
            self._added_to(later),
            lambda total, partial: (add(total, partial), make(Op.ADD_ERROR, F32, (total, partial))),
        )
        return If(lt(LONGEST_RUN - _STRIP, read(self.pending)), (carry, self._set_pending(const(0, I32))))

    def _count(self, additions: float) -> Stmt:
        return self._set_pending(add(read(self.pending), int(additions)))

    def _set_pending(self, value: Expr) -> Stmt:
        return _apart([Write(Site(self.pending, None), (), value)])

    def _for_each(self, lanes: Sequence[_Lane], new_values: Callable[[Expr, Expr], Sequence[Expr | None]]) -> Stmt:
        """`new_values` takes a lane's total and its partial sum, and gives both, or None for one that stays."""
        writes = []
        for partials, indices in lanes:
            storages = (self.totals[partials], partials)
            values = zip(storages, new_values(*(read(each, indices) for each in storages)), strict=True)
            writes += [Write(Site(storage, None), indices, value) for storage, value in values if value]
        return _apart(writes)


def _apart(writes: list[Write]) -> Stmt:
    """In a block of their own, so that they do not change how the accesses around them are grouped."""
    return Marked("main", (), (Together(tuple(writes)),))
