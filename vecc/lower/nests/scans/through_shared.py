"""Run chains in order in a few threads, the "walkers", while the block's other warps, the "movers", feed them.

A block takes its chains a tile of steps at a time. Movers load a tile with coalesced accesses, work out its terms, and
leave those in shared memory. Walkers leave the carries there, and movers store them. Each array there has two halves,
so that all three phases run at once, with one barrier for each tile:

    for t in range(tiles + 2):
        movers:  store the results of tile t - 2, and load the terms of tile t
        walkers: the steps of tile t - 1
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from math import gcd, prod

from vecc.analysis.stages.chains import group_steps, staged_terms, tile_layout, vector_shape
from vecc.ir.build import add, all_of, coordinates_of, le, lt, mod, mul, negate, sub
from vecc.ir.expr import DATA_LEVEL, ONE, TRUE, ZERO, Expr, Op, const, walk
from vecc.ir.recurrence import Scan
from vecc.ir.stmt import Barrier, Block, For, If, Site, Storage, Write, allocated
from vecc.lower.nests.scans.chains import BlockChains, on_threads
from vecc.lower.nests.scans.steps import Point, Steps, evaluated, together
from vecc.lower.storage import read

Coordinates = Sequence[Expr]
"""In a tile: the chains' loops that come before the steps, the step, and then their other loops."""


def through_shared(steps: Steps, chains: BlockChains, scan: Scan) -> tuple[int, Block]:
    """The block's threads, and its code."""
    return _Pipeline(steps, chains, scan).build()


class _Pipeline:
    def __init__(self, steps: Steps, chains: BlockChains, scan: Scan) -> None:
        self.steps, self.chains, self.scan, self.context = steps, chains, scan, steps.context
        self.shape = [*chains.extents[: chains.outer], scan.steps, *chains.extents[chains.outer :]]
        # Bounds that are not known at launch are the same for all of a block's chains.
        self.bounds = steps.name_bounds(chains.at([ZERO] * len(chains.extents))[0])
        self.tiles, self.thread = steps.tiles(scan.steps), self.context.fresh("thread")
        self.walkers = chains.count + -chains.count % self.context.target.warp_threads
        self.rare, staged = staged_terms(
            steps.following, steps.carries, steps.variable, steps.recurrence.interior, steps.known
        )
        stored = set(walk(each.value for each in steps.at_each_step))
        self.terms = {each: self._tile("terms", each) for each in staged}
        self.results = {each: self._tile(each.symbol.name, each) for each in steps.carries if each in stored}

    def _tile(self, name: str, value: Expr) -> Storage:
        strides, size_bytes = tile_layout(self.shape, self.chains.outer, value.type.bytes)
        what = f"a tile of this scan ({' x '.join(map(str, self.shape))} elements, twice)"
        self.context.reserve_shared(size_bytes, what, self.steps.span, "use fewer steps, or fewer chains in a block")
        shape = tuple(map(const, (2, *self.shape)))
        return Storage(name, value.type, "shared", shape, tuple(map(const, strides)), size_bytes=size_bytes)

    def build(self) -> tuple[int, Block]:
        steps, number, count = self.steps, self.context.fresh("tile"), self.tiles.count
        own = coordinates_of(self.thread, self.chains.extents)
        chain, valid = self.chains.at(own)
        walks = all_of([lt(self.thread, self.chains.count), valid])
        start = steps.start(chain, walks)
        walk_tile = If(all_of([walks, le(1, number), le(number, count)]), self._walk(sub(number, 1), own, chain))
        move = (If(le(2, number), self._store(sub(number, 2))), If(lt(number, count), self._load(number)))
        each_tile = (If(lt(self.thread, self.walkers), (walk_tile,), move), Barrier())
        loop = For(number, ZERO, add(count, 1 + bool(steps.at_each_step)), ONE, each_tile)
        body = allocated(steps.registers, (*start, loop, *steps.finish(chain, walks)))
        threads = self.walkers + self.scan.movers
        return threads, allocated(
            [*self.terms.values(), *self.results.values()], on_threads(self.thread, threads, (*self.bounds, *body))
        )

    def _walk(self, tile: Expr, own: Coordinates, chain: Point) -> Block:
        steps, base, outer = self.steps, self.tiles.base(tile), self.chains.outer

        def place(point: Point) -> tuple[Expr, ...]:
            return mod(tile, 2), *own[:outer], sub(point[steps.variable], base), *own[outer:]

        def operands(point: Point, when: Expr) -> Point:
            is_special = all_of([when, negate(evaluated([steps.recurrence.interior], point)[0])])
            direct = dict(zip(self.rare, evaluated(self.rare, point, is_special), strict=True))
            return {**direct, **{term: read(kept, place(point), steps.span) for term, kept in self.terms.items()}}

        def stores(point: Point, when: Expr | None) -> list[Write]:
            return [Write(Site(kept, steps.span), place(point), point[each]) for each, kept in self.results.items()]

        count = gcd(self.scan.steps, group_steps(steps.following, steps.carries))
        groups, number = self.scan.steps // count, self.context.fresh(steps.variable.symbol.name)
        first = add(base, mul(count, number if steps.loop.step > 0 else sub(groups - 1, number)))
        has_steps = all_of([lt(first, steps.high), lt(steps.low, add(first, count))])
        group = steps.group(chain, first, count, operands, stores)
        # The usual case is tested first, so that it takes one branch.
        return (
            For(
                number, ZERO, const(groups), ONE, (If(group.condition, group.body, (If(has_steps, group.otherwise),)),)
            ),
        )

    def _load(self, tile: Expr) -> Block:
        def writes(point: Point, at: Coordinates, when: Expr | None) -> list[Write]:
            values = evaluated(self.terms, point, when or TRUE)
            places = (Site(kept, self.steps.span) for kept in self.terms.values())
            return [Write(site, (mod(tile, 2), *at), value) for site, value in zip(places, values, strict=True)]

        reads = [node for node in walk(self.terms) if node.op is Op.READ and node.args[-1].level < DATA_LEVEL]
        return self._move(tile, [node.type.bytes for node in reads], writes) if self.terms else ()

    def _store(self, tile: Expr) -> Block:
        def writes(point: Point, at: Coordinates, when: Expr | None) -> list[Write]:
            # A walker skips what lies past the end.
            carries = {
                v: read(kept, (mod(tile, 2), *at), self.steps.span, when or TRUE) for v, kept in self.results.items()
            }
            return self.steps.stores({**point, **carries}, when)

        sizes = [each.value.type.bytes for each in self.steps.at_each_step]
        return self._move(tile, sizes, writes) if sizes else ()

    def _move(
        self, tile: Expr, element_bytes: Sequence[int], writes: Callable[[Point, Coordinates, Expr | None], list[Write]]
    ) -> Block:
        """Neighbouring movers take neighbouring vectors of the tile, and each takes several in one go."""
        lanes = vector_shape(self.shape, max(self.scan.width_bytes // max(element_bytes, default=4), 1))
        counts = [extent // each for extent, each in zip(self.shape, lanes, strict=True)]
        mover, movers = sub(self.thread, self.walkers), self.scan.movers
        copies, rest = divmod(prod(counts), movers)

        def vectors(numbers: Sequence[Expr]) -> Block:
            corners = [list(map(mul, coordinates_of(number, counts), lanes)) for number in numbers]
            places = [list(map(add, corner, lane)) for corner in corners for lane in product(*map(range, lanes))]
            points, valid = zip(*(self._point(tile, at) for at in places), strict=True)
            runs = [
                all_of([exists, *evaluated([self.steps.active], p)]) for p, exists in zip(points, valid, strict=True)
            ]
            interior = [write for p, at in zip(points, places, strict=True) for write in writes(p, at, None)]
            edge = [write for each in zip(points, places, runs, strict=True) for write in writes(*each)]
            is_interior = self.steps.is_interior(points, valid)
            return (self.steps.either(is_interior, together(interior), self.steps.performed(edge), len(places)),)

        block = vectors([add(mover, movers * n) for n in range(copies)]) if copies else ()
        return (*block, If(lt(mover, rest), vectors([add(mover, movers * copies)]))) if rest else block

    def _point(self, tile: Expr, at: Coordinates) -> tuple[Point, Expr]:
        outer = self.chains.outer
        chain, valid = self.chains.at([*at[:outer], *at[outer + 1 :]])
        return {**chain, self.steps.variable: add(self.tiles.base(tile), at[outer])}, valid
