"""The values of a pipeline's functions, computed over boxes as they are asked for, and remembered."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from vecc.ir.expr import Expr, Op, walk
from vecc.ir.pipeline import Func, Pipeline
from vecc.ir.trampoline import Work
from vecc.reference import operations, tiles
from vecc.reference.expressions import ArrayEvaluator
from vecc.reference.floats import Array, from_memory
from vecc.reference.forecast import forecast
from vecc.reference.points import Mask, PointBatch, TraitTable, is_stored
from vecc.reference.tiles import Box, ValueTile
from vecc.reference.updates import UpdateRun, pure_axes

_MAX_TILES = 16
"""Far-apart boxes of one function are kept apart, up to this many."""


class FunctionValues:
    def __init__(self, pipeline: Pipeline, values: Mapping[Expr, Any], arrays: Mapping[str, Array]) -> None:
        self.funcs = pipeline.funcs
        self.arrays = arrays
        self.positions = {func: n for n, func in enumerate(pipeline.funcs)}
        self.tiles: dict[Func, list[ValueTile]] = defaultdict(list)
        scalars = [parameter.variable for parameter in pipeline.parameters]
        fixed = {variable: operations.constant(values[variable], variable.type) for variable in scalars}
        self.evaluator = ArrayEvaluator(self, TraitTable(), fixed)

    def results(self, outputs: list[Func]) -> Work[list[Array]]:
        """The outputs' final values. A function is forgotten once all that read it have been computed."""
        sources = {func: _sources(func) for func in self.funcs}
        readers: dict[Func, set[Func]] = defaultdict(set)
        for func in self.funcs:
            for source in sources[func]:
                readers[source].add(func)
        for func, boxes in (yield self._plan([(func, ()) for func in outputs])):
            for box in boxes:
                yield self._compute(func, box)
            for source in sources[func]:
                readers[source].remove(func)
                if not readers[source] and source not in outputs:
                    self.tiles.pop(source, None)
        found = []
        for func in outputs:
            found.append((yield self._tile(func, ())).arrays[0])
        return found

    def read(self, func: Func, element: int, indices: list[Array], mask: Mask) -> Work[Array]:
        if is_stored(func):
            return from_memory(tiles.gather(self.arrays[func.name], indices), func.types[0])
        box = self._whole(func) if func.buffer else tiles.bounding_box(indices, mask)
        tile = self._find(func, box)
        if tile is None:
            shape = np.broadcast_shapes(*(index.shape for index in indices), () if mask is None else mask.shape)
            if not (func.buffer or func.update or tiles.is_dense(box, math.prod(shape))):
                batch = PointBatch(dict(zip(func.indices, indices, strict=True)), shape, mask)
                return (yield self.evaluator.evaluate([func.values[element]], batch))[0]
            tile = yield self._tile(func, box)
        return tile.read(indices, element)

    def _whole(self, func: Func) -> Box:
        return tuple(map(range, self.arrays[func.name].shape))

    def _find(self, func: Func, box: Box) -> ValueTile | None:
        return next((tile for tile in self.tiles[func] if func.buffer or tiles.contains(tile.box, box)), None)

    def _tile(self, func: Func, box: Box) -> Work[ValueTile]:
        """A tile that holds `box`; for a buffer, the whole of it."""
        if not self._find(func, box):
            for each, boxes in (yield self._plan([(func, box)])):
                for wanted in boxes:
                    yield self._compute(each, wanted)
        tile: ValueTile = self._find(func, box) or (yield self._compute(func, box))
        return tile

    def _plan(self, requests: Iterable[tuple[Func, Box]]) -> Work[list[tuple[Func, list[Box]]]]:
        """The boxes to compute, in file order."""
        wanted: dict[Func, list[Box]] = {}
        queue: list[int] = []

        def want(func: Func, box: Box) -> None:
            if not (is_stored(func) or self._find(func, box)):
                if func not in wanted:
                    heapq.heappush(queue, -self.positions[func])
                _merge(wanted.setdefault(func, []), self._whole(func) if func.buffer else box)

        for request in requests:
            want(*request)
        plan = []
        while queue:
            func = self.funcs[-heapq.heappop(queue)]
            boxes = []
            for box in wanted[func]:
                runs = all(box[axis] for axis in pure_axes(func))
                for source, asked in (yield forecast(self.evaluator, func, box)) if runs else ():
                    if source is not func:
                        want(source, asked)
                    elif not func.buffer:
                        box = tiles.hull(box, asked)
                if func.previous:
                    want(func.previous, box)
                boxes.append(box)
            plan.append((func, boxes))
        return plan[::-1]

    def _compute(self, func: Func, box: Box) -> Work[ValueTile]:
        if tile := self._find(func, box):
            return tile
        kept = self.tiles[func]
        if func.update:
            # Past all that it touched on the other axes, an update leaves the previous values.
            pure = pure_axes(func)
            for tile in kept:
                if all(tiles.contains((tile.box[axis],), (box[axis],)) for axis in pure):
                    yield self._inherit(func, tile, tile.widen(box))
                    return tile
            for near in [tile for tile in kept if tiles.are_near(tile.box, box)]:
                box = tiles.hull(box, near.box)
            new = ValueTile.blank(box, func.types)
            yield self._inherit(func, new, [box])
            yield UpdateRun(func, new, self.evaluator, lambda more: self._inherit(func, new, new.widen(more))).run()
        elif tile := next((tile for tile in kept if tiles.are_near(tile.box, box)), None):
            yield self._define(func, tile, tile.widen(box))
            return tile
        else:
            new = ValueTile.blank(box, func.types)
            yield self._define(func, new, [box])
        self.tiles[func] = [new, *kept[: _MAX_TILES - 1]]
        return new

    def _define(self, func: Func, tile: ValueTile, boxes: list[Box]) -> Work[None]:
        for box in boxes:
            for part in tiles.batches(box):
                batch = PointBatch(dict(zip(func.indices, tiles.coordinates(part), strict=True)), tuple(map(len, part)))
                tile.write(part, (yield self.evaluator.evaluate(func.values, batch)))

    def _inherit(self, func: Func, tile: ValueTile, boxes: list[Box]) -> Work[None]:
        assert func.previous
        for box in boxes:
            if is_stored(func.previous):
                tile.write(box, [from_memory(self.arrays[func.name], func.types[0])])
            else:
                tile.write(box, (yield self._tile(func.previous, box)).views(box))


def _sources(func: Func) -> set[Func]:
    called = {node.call.func for node in walk(func.expressions()) if node.op is Op.CALL}
    return called | {func.previous} if func.previous else called


def _merge(boxes: list[Box], box: Box) -> None:
    for n, other in enumerate(boxes):
        if tiles.are_near(other, box):
            boxes[n] = tiles.hull(other, box)
            return
    if len(boxes) < _MAX_TILES:
        boxes.append(box)
