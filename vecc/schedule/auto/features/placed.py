"""Each body of a kernel inside the loops that a candidate gives it, with every extent a number."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod

from msgspec import Struct

from vecc.ir.expr import Expr
from vecc.ir.stage import Array, Axis, Fuse, Leaf, Loops, Nest, Producer, Split
from vecc.ir.stmt import LoopKind
from vecc.schedule.auto.features.bodies import AccessPattern, Body, Features
from vecc.schedule.auto.features.footprints import Piece, box_of

Mover = Callable[[float, float], list[Piece]]
"""From a step and a count of a loop's iterations, to the values of source variables that those take."""


class PlacedLoop(Struct, eq=False):
    leaf: Leaf
    extent: int
    reduces: bool
    """It is a generator's."""


class Placed(Struct, eq=False):
    body: Body
    nest: Nest
    loops: Loops
    """The body's own."""
    path: dict[PlacedLoop, Mover]
    """All the loops around it, outermost first."""

    def pieces(self, loops: Iterable[PlacedLoop]) -> list[Piece]:
        """The values that the whole of these loops take."""
        return [piece for loop in loops for piece in self.path[loop](1, loop.extent)]


class PlacedTile(Struct, frozen=True):
    """An array that is computed inside a loop."""

    shape: tuple[int, ...]
    around: tuple[PlacedLoop, ...]
    size_bytes: int


class PlacedKernel:
    def __init__(self, nest: Nest, features: Features) -> None:
        self._features = features
        self.bodies: list[Placed] = []
        self.tiles: dict[Array, PlacedTile] = {}
        body = features.body(nest.stage)
        self._place(body, nest, nest.loops, body.extents, {})

    def _place(
        self, body: Body, nest: Nest, loops: Loops, extents: Sequence[int], around: dict[PlacedLoop, Mover]
    ) -> None:
        axes, path = _Axes(loops, body.variables, extents), dict(around)
        for leaf in [each._replace(kind=LoopKind.UNROLL) for each in loops.leaves] if body.sides else loops.leaves:
            # In the first of two passes, the stage's own loops stand for the generator's blocks.
            if not (body.reductions and leaf.kind is LoopKind.BLOCK):
                path[PlacedLoop(leaf, axes.extents[leaf.axis], bool(body.reductions))] = partial(axes.pieces, leaf.axis)
        first = len(self.bodies)
        self.bodies.append(Placed(body, nest, loops, path))
        for inner in body.inner:
            self._place(inner, nest, nest.reductions[inner.name], inner.extents, _needed_by(inner, path))
        for producer in reversed(loops.producers):
            end = next(n for n, loop in enumerate(path) if loop.leaf.axis is producer.at) + 1
            self._place_producer(producer, tuple(path)[:end], self.bodies[first:])

    def _place_producer(self, producer: Producer, around: tuple[PlacedLoop, ...], consumers: Sequence[Placed]) -> None:
        array = producer.nests[0].stage.array
        reads = [(each, access) for each in consumers for access in each.body.accesses if access.array is array]
        if not reads:
            return
        boxes = [box_of(access, each.pieces(x for x in each.path if x not in around)) for each, access in reads]
        shape = tuple(map(max, zip(*boxes, strict=True)))
        self.tiles[array] = PlacedTile(shape, around, prod(shape) * array.point_bytes)
        reader, access = reads[0]
        for nest in producer.nests:
            body, pure = self._features.body(nest.stage), nest.stage.pure
            extents = [*(shape[axis] for _, axis in pure), *body.extents[len(pure) :]]
            path: dict[PlacedLoop, Mover] = {x: partial(_following, reader.path.get(x), access, pure) for x in around}
            self._place(body, nest, nest.loops, extents, path)


def _following(
    mover: Mover | None, read: AccessPattern, pure: Sequence[tuple[Expr, int]], step: float, values: float
) -> list[Piece]:
    """A producer's variables move as the indices that read it do."""
    pieces = mover(step, values) if mover else []
    slopes = [(own, theirs, slope) for own, axis in pure for theirs, slope in read.motions[axis].slopes]
    return [
        Piece(own, slope * p.step, p.values) for own, theirs, slope in slopes for p in pieces if p.variable is theirs
    ]


def _needed_by(generator: Body, path: dict[PlacedLoop, Mover]) -> dict[PlacedLoop, Mover]:
    """A generator runs just inside the last loop that it uses."""
    loops = list(path.items())
    while loops and generator.free.isdisjoint(each.variable for each in loops[-1][1](1, loops[-1][0].extent)):
        loops.pop()
    return dict(loops)


class _Axes:
    def __init__(self, loops: Loops, variables: Sequence[Expr], extents: Sequence[int]) -> None:
        self._variables = dict(zip(loops.roots, variables, strict=True))
        self.extents = dict(zip(loops.roots, extents, strict=True))
        self._made_by: dict[Axis, Split | Fuse] = {}
        kinds = {leaf.axis: leaf.kind for leaf in loops.leaves}
        for step in loops.transforms:
            if isinstance(step, Fuse):
                self.extents[step.whole] = self.extents[step.outer] * self.extents[step.inner]
                self._made_by[step.whole] = step
                continue
            whole = self.extents[step.whole]
            stops_early = kinds.get(step.inner, LoopKind.SERIAL) in (LoopKind.SERIAL, LoopKind.GRID)
            self.extents[step.outer] = -(-whole // step.factor)
            self.extents[step.inner] = min(whole, step.factor) if stops_early else step.factor
            self._made_by[step.outer] = self._made_by[step.inner] = step

    def pieces(self, axis: Axis, step: float, values: float) -> list[Piece]:
        made_by = self._made_by.get(axis)
        if made_by is None:
            return [Piece(self._variables[axis], step, values)]
        if isinstance(made_by, Split):
            return self.pieces(made_by.whole, step * (made_by.factor if axis is made_by.outer else 1), values)
        length = self.extents[made_by.inner]
        along = min(values, max(1, length / step))
        across = self.pieces(made_by.outer, max(1, step / length), values / along) if values > along else []
        return [*self.pieces(made_by.inner, step, along), *across]
