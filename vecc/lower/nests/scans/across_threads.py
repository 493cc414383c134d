"""Share the steps of an associative recurrence among threads.

A chain goes a tile at a time, and each of its threads takes a few neighbouring steps of the tile. It summarises those.
Warp shuffles, and then shared memory, give it the summary of all the steps before its own. That brings the carries up
to its first step, and it goes on from there.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from vecc.ir.access import Blocker
from vecc.ir.build import add, all_of, binary, coordinates_of, eq, floordiv, lt, mod, mul, ne, select, sub
from vecc.ir.expr import ONE, TRUE, ZERO, Expr, Op, Role
from vecc.ir.recurrence import Scan
from vecc.ir.stmt import Barrier, Block, Exchange, For, If, Let, Marked, Site, Stmt, Storage, Write, allocated
from vecc.lower.nests.scans.chains import BlockChains, on_threads
from vecc.lower.nests.scans.steps import Point, Steps, assign, evaluated, together
from vecc.lower.storage import local_storage, read

_ONE_SUMMARY = Blocker("uniform", "each warp has one summary to share")

Summary = Sequence[Expr]


def across_threads(steps: Steps, chains: BlockChains, scan: Scan) -> tuple[int, Block]:
    """The block's threads, and its code."""
    return _SharedChains(steps, chains, scan).build()


def _either(condition: Expr, a: Summary, b: Summary) -> list[Expr]:
    return [select(condition, *pair) for pair in zip(a, b, strict=True)]


class _SharedChains:
    def __init__(self, steps: Steps, chains: BlockChains, scan: Scan) -> None:
        assert steps.recurrence.composition
        self.steps, self.scan, self.context, self.composition = steps, scan, steps.context, steps.recurrence.composition
        self.warp, self.thread = self.context.target.warp_threads, self.context.fresh("thread")
        self.threads = chains.count * scan.threads + -chains.count * scan.threads % self.warp
        self.rank = mod(self.thread, scan.threads)
        """Among the threads of its chain."""
        number = floordiv(self.thread, scan.threads)
        self.chain, valid = chains.at(coordinates_of(number, chains.extents))
        self.valid = all_of([lt(number, chains.count), valid])
        self.summary = steps.with_predicates(self.composition.summary)
        self.code: list[Stmt] = []
        self.shared: list[Storage] = []

    def build(self) -> tuple[int, Block]:
        steps, scan, number = self.steps, self.scan, self.context.fresh("tile")
        start, tiles = steps.start(self.chain, self.valid), steps.tiles(scan.steps * scan.threads)
        run = self.rank if steps.loop.step > 0 else sub(scan.threads - 1, self.rank)
        base = add(tiles.base(number), mul(scan.steps, run))
        points = [{**self.chain, steps.variable: add(base, n)} for n in steps.offsets(scan.steps)]
        kept = [[local_storage("term", part.type) for part in self.summary] for _ in points]
        self._load(points, kept)
        own = [[read(register) for register in registers] for registers in kept]
        before, whole = self._scan(self._named(reduce(self.composition.combine, own)), number)
        if steps.at_each_step:
            self._store(points, own, self._named(steps.recurrence.apply(before, steps.state)))
        self.code += together(assign(steps.registers, steps.recurrence.apply(whole, steps.state)))
        each_tile = allocated([register for registers in kept for register in registers], tuple(self.code))
        finish = steps.finish(self.chain, all_of([self.valid, eq(self.rank, 0)]))
        # One thread stores what all have read, and the block may go on to other chains.
        ends: Block = (Barrier(),) * bool(self.shared or steps.at_end)
        body = allocated(steps.registers, (*start, For(number, ZERO, tiles.count, ONE, each_tile), *ends, *finish))
        return self.threads, allocated(self.shared, on_threads(self.thread, self.threads, body))

    def _runs(self, point: Point) -> Expr:
        return all_of([self.valid, *evaluated([self.steps.active], point)])

    def _load(self, points: Sequence[Point], kept: Sequence[Sequence[Storage]]) -> None:
        def load(is_edge: bool) -> Block:
            writes = []
            for point, registers in zip(points, kept, strict=True):
                runs = self._runs(point) if is_edge else TRUE
                writes += assign(
                    registers, _either(runs, evaluated(self.summary, point, runs), self.composition.nothing)
                )
            return together(writes)

        is_interior = self.steps.is_interior(points, [self.valid])
        self.code.append(self.steps.either(is_interior, load(is_edge=False), load(is_edge=True), len(points)))

    def _store(self, points: Sequence[Point], own: Sequence[Summary], state: Sequence[Expr]) -> None:
        steps, interior, edge = self.steps, list[Write](), list[Write]()
        for point, summary in zip(points, own, strict=True):
            state = self._named(steps.recurrence.apply(summary, state))
            after = {**point, **dict(zip(steps.carries, state, strict=True))}
            interior += steps.stores(after, None)
            edge += steps.stores(after, self._runs(point))
        is_interior = steps.is_interior(points, [self.valid])
        self.code.append(steps.either(is_interior, together(interior), steps.performed(edge), len(points)))

    def _named(self, values: Sequence[Expr]) -> list[Expr]:
        names = [self.context.fresh("summary", Role.DATA, each.type) for each in values]
        self.code += map(Let, names, values)
        return names

    def _scan(self, own: Summary, tile: Expr) -> tuple[Summary, Summary]:
        """The summaries of the tile's steps before this thread's, and of all of them."""
        before, whole = self._butterfly(own, min(self.scan.threads, self.warp))
        warps = self.scan.threads // self.warp
        if warps <= 1:
            return before, whole
        # Tiles take turns with two copies, so that one barrier is enough.
        shape, span = [2, self.threads // self.warp], self.steps.span
        self.shared = [local_storage("warp summaries", each.type, shape, shared=True) for each in own]
        size_bytes = sum(each.size_bytes for each in self.shared)
        self.context.reserve_shared(size_bytes, "this scan across threads", span, "use fewer threads")
        warp, other = floordiv(self.thread, self.warp), mod(self.thread, warps)
        share = [
            Write(Site(kept, span), (mod(tile, 2), warp), each) for kept, each in zip(self.shared, whole, strict=True)
        ]
        first_lane = If(eq(mod(self.thread, self.warp), 0), together(share))
        self.code += [Marked("main", (_ONE_SUMMARY,), (first_lane,)), Barrier()]
        slot = add(sub(warp, mod(warp, warps)), other)
        theirs = self._named([read(kept, (mod(tile, 2), slot), span) for kept in self.shared])
        earlier = self._named(_either(lt(other, mod(warp, warps)), theirs, self.composition.nothing))
        return self.composition.combine(self._butterfly(earlier, warps)[1], before), self._butterfly(theirs, warps)[1]

    def _butterfly(self, whole: Summary, lanes: int) -> tuple[Summary, Summary]:
        """For groups of so many lanes: the summaries of those before this one, and of all."""
        before: Summary = self.composition.nothing
        for distance in (1 << n for n in range(lanes.bit_length() - 1)):
            other = [self.context.fresh("neighbour", Role.DATA, each.type) for each in whole]
            self.code += [Exchange(new, own, distance) for new, own in zip(other, whole, strict=True)]
            is_later = ne(binary(Op.AND, self.thread, distance), 0)
            before = _either(is_later, self.composition.combine(other, before), before)
            pair = (
                (other, whole)
                if self.composition.commutes
                else (_either(is_later, other, whole), _either(is_later, whole, other))
            )
            whole = self._named(self.composition.combine(*pair))
        return before, whole
