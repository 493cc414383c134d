"""Run an update with the result that Python's order gives, taking many iterations at once where that is the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from vecc.ir.expr import Expr, Op, walk
from vecc.ir.pipeline import Binding, Func, Guard, Loop
from vecc.ir.trampoline import Work
from vecc.reference import tiles
from vecc.reference.expressions import ArrayEvaluator, Level
from vecc.reference.floats import HELD_IN, Array
from vecc.reference.operations import UFUNCS
from vecc.reference.points import Mask, PointBatch
from vecc.reference.tiles import Box, ValueTile

_WIDE_ENOUGH = 64
"""With this many values of the pure variables, one iteration at a time is already quick."""
_COMMUTING = (Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
_CELL_HASH = 1_000_003_000_017


def pure_axes(func: Func) -> list[int]:
    return sorted(map(func.update.indices.index, func.update.pure)) if func.update else list(range(func.rank))


class UpdateRun:
    """Updates `tile` in place. It starts with the previous version, and `reach` extends it to a box that it may lack.

    There are three ways, from quickest to slowest: one `ufunc.at` for `f[i] += v` and its like; in waves, each a set of
    iterations that touch no cell which another of them writes; and one iteration at a time.
    """

    def __init__(
        self, func: Func, tile: ValueTile, evaluator: ArrayEvaluator, reach: Callable[[Box], Work[None]]
    ) -> None:
        assert func.update
        self.func, self.update, self.tile, self.reach = func, func.update, tile, reach
        self.evaluator = replace(evaluator, current=self._current)
        self.traits = evaluator.traits
        # The levels from the first that reads the function on must wait for the iterations before.
        nest = self.update.nest
        split = next((n for n, level in enumerate(nest) if self._reads_itself(level)), len(nest))
        self.free, self.dependent = nest[:split], nest[split:]
        self.own_reads = [node for node in walk(func.expressions()) if node.op is Op.CURRENT]
        self.accumulations = [self._accumulation(*pair) for pair in enumerate(self.update.values)]

    def run(self) -> Work[None]:
        axes = pure_axes(self.func)
        for box in tiles.batches(tuple(self.tile.box[axis] for axis in axes)):
            pure = zip(axes, tiles.coordinates(box), strict=True)
            batch = PointBatch({self.update.indices[axis]: values for axis, values in pure}, tuple(map(len, box)))
            has_loop = any(isinstance(level, Loop) for level in self.free)
            if has_loop and not self.dependent and all(self.accumulations):
                yield self.evaluator.iterate(self.free, batch, self._accumulate)
            elif has_loop and batch.size < _WIDE_ENOUGH and self._cells_are_foreseeable():
                yield self.evaluator.iterate(self.free, batch, self._in_waves)
            else:
                yield self.evaluator.iterate(self.update.nest, batch, self._store, singly=True)

    def _reads_itself(self, level: Level) -> bool:
        if isinstance(level, Loop):
            return self.traits.any_reads_itself((level.start, level.stop))
        return isinstance(level, Binding) or self.traits[level.condition].reads_itself

    def _current(self, element: int, indices: list[Array], mask: Mask) -> Work[Array]:
        yield from self._cover(indices, mask)
        return self.tile.read(indices, element)

    def _cover(self, indices: Sequence[Array], mask: Mask) -> Work[None]:
        if self.func.buffer is None and not tiles.contains(self.tile.box, box := tiles.bounding_box(indices, mask)):
            yield self.reach(box)

    def _places(self, indices: Sequence[Array], batch: PointBatch) -> Array:
        """Where each wanted point lies in the tile's flattened arrays."""
        place = np.int64(0)
        for offset, axis in zip(self.tile.offsets(indices), self.tile.box, strict=True):
            place = place * len(axis) + offset
        return batch.flatten(place)

    def _store(self, batch: PointBatch) -> Work[None]:
        """The batch's points write different cells."""
        rank = self.func.rank
        found = yield self.evaluator.evaluate((*self.update.indices, *self.update.values), batch)
        yield from self._cover(found[:rank], batch.mask)
        places = self._places(found[:rank], batch)
        values = [batch.flatten(value).copy() for value in found[rank:]]
        for array, value in zip(self.tile.arrays, values, strict=True):
            array.reshape(-1)[places] = value

    def _accumulation(self, element: int, value: Expr) -> tuple[np.ufunc, Expr] | None:
        """The ufunc and the other operand, if the value is `f[the same indices] op other`."""
        exact = value.type not in HELD_IN and not (value.type.is_float and value.op in (Op.MIN, Op.MAX))
        if not exact or value.op not in (Op.SUB, *_COMMUTING) or self.traits.any_reads_itself(self.update.indices):
            return None
        for own, other in (value.args, value.args[::-1])[: 1 + (value.op in _COMMUTING)]:
            is_own = own.op is Op.CURRENT and (own.args, own.current.element) == (self.update.indices, element)
            if is_own and not self.traits[other].reads_itself:
                return UFUNCS[value.op], other
        return None

    def _accumulate(self, batch: PointBatch) -> Work[None]:
        """`ufunc.at` takes its points one by one and in order, so even a float sum is Python's."""
        accumulations = [each for each in self.accumulations if each]
        indices = yield self.evaluator.evaluate(self.update.indices, batch)
        others = yield self.evaluator.evaluate([other for _, other in accumulations], batch)
        yield from self._cover(indices, batch.mask)
        places = self._places(indices, batch)
        for (ufunc, _), array, other in zip(accumulations, self.tile.arrays, others, strict=True):
            ufunc.at(array.reshape(-1), places, batch.flatten(other))

    def _cells_are_foreseeable(self) -> bool:
        """Whether the cells that each iteration may touch can be worked out before any of them runs."""
        if not all(isinstance(level, Guard) for level in self.dependent):
            return False
        bound = {*self.update.pure, *(level.variable for level in self.free if isinstance(level, Loop))}
        indices = [*self.update.indices, *(index for read in self.own_reads for index in read.args)]
        unguarded = () if self.dependent else self.update.indices
        return all(
            not self.traits[index].reads_itself
            and (index in unguarded or not self.traits[index].computes)
            and all(variable in bound or variable in self.evaluator.fixed for variable in self.traits[index].variables)
            for index in indices
        )

    def _in_waves(self, batch: PointBatch) -> Work[None]:
        cells = []
        for indices in dict.fromkeys([self.update.indices, *(read.args for read in self.own_reads)]):
            cell = np.int64(0)
            for index in (yield self.evaluator.evaluate(indices, batch)):
                cell = cell * _CELL_HASH + index  # a collision only makes an iteration wait longer
            cells.append(batch.flatten(cell))
        inputs = self._inputs()
        values = yield self.evaluator.evaluate(inputs, batch)
        known = {**batch.variables, **dict(zip(inputs, values, strict=True))}
        flat = {node: batch.flatten(value) for node, value in known.items()}
        for wave in _waves(cells[0], cells[1:]):
            together = PointBatch({node: value[wave] for node, value in flat.items()}, wave.shape)
            yield self.evaluator.iterate(self.dependent, together, self._store)

    def _inputs(self) -> list[Expr]:
        """Operands that no iteration changes and that all evaluate, which can be evaluated for all at once."""
        roots = [*self.update.indices, *self.update.values]
        if self.dependent:
            roots = [level.condition for level in self.dependent[:1] if isinstance(level, Guard)]
        found, seen = [], set()
        while roots:
            if (node := roots.pop()) not in seen:
                seen.add(node)
                if not self.traits[node].reads_itself:
                    found.append(node)
                elif node.op is not Op.GENERATOR:
                    roots += node.args[:1] if node.op in (Op.SELECT, Op.TABLE) else node.args
        return [node for node in found if node.args]


def _waves(written: Array, read: list[Array]) -> list[Array]:
    """Group iterations so that each comes after every earlier one that shares a cell which either writes."""
    if not read and len(np.unique(written)) == len(written):
        return [np.arange(len(written))]
    last_write: dict[int, int] = {}
    last_use: dict[int, int] = {}
    numbers = []
    for cell, *sources in zip(written.tolist(), *(cells.tolist() for cells in read), strict=True):
        wave = last_use.get(cell, -1) + 1
        for source in sources:
            wave = max(wave, last_write.get(source, -1) + 1)
        for source in sources:
            last_use[source] = max(wave, last_use.get(source, -1))
        last_write[cell] = last_use[cell] = wave
        numbers.append(wave)
    order = np.argsort(numbers, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(numbers))[:-1])
    return [group if len(group) > 1 else group[0] for group in groups]
