"""The running results of `reduce` and `topk`. Each gives arrays whose first axis counts the result's places."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from vecc.ir.expr import Expr
from vecc.ir.folds import Combiner
from vecc.ir.trampoline import Work
from vecc.reference.floats import Array, dtype_of
from vecc.reference.points import PointBatch

Evaluate = Callable[[Sequence[Expr], PointBatch], Work[list[Array]]]


def _steps(values: Sequence[Array], batch: PointBatch, rank: int) -> list[Array]:
    """Whether each step is taken, and then the values, all with the steps along a first axis."""
    shape = batch.shape if len(batch.shape) > rank else (1, *batch.shape)
    return [np.broadcast_to(each, shape) for each in (np.True_ if batch.mask is None else batch.mask, *values)]


class Combination:
    """Neighbouring terms are combined in pairs, then those results, and so on. The order of the terms is kept."""

    def __init__(self, combiner: Combiner, shape: tuple[int, ...], evaluate: Evaluate) -> None:
        self._combiner, self._rank, self._evaluate = combiner, len(shape), evaluate
        values = (np.zeros((1, *shape), dtype_of(each.type)) for each in (*combiner.first, *combiner.given))
        self._state: list[Array] = [np.zeros((1, *shape), bool), *values]
        """Whether there was any term, the helper's values, and all else that the helper reads."""

    def add(self, term: Sequence[Array], batch: PointBatch) -> Work[None]:
        steps = _steps(term[1:], batch, self._rank)
        while (count := len(steps[0])) > 1:
            pairs = yield from self._merged([each[: count - 1 : 2] for each in steps], [each[1::2] for each in steps])
            steps = [np.concatenate([new, old[count - count % 2 :]]) for new, old in zip(pairs, steps, strict=True)]
        self._state = yield from self._merged(self._state, steps)

    def _merged(self, a: Sequence[Array], b: Sequence[Array]) -> Work[list[Array]]:
        combiner = self._combiner
        names = (*combiner.first, *combiner.second, *combiner.given)
        variables = dict(zip(names, (*a[1 : combiner.width], *b[1:]), strict=True))
        both = yield from self._evaluate([*combiner.combined, *combiner.given], PointBatch(variables, b[0].shape))
        values = zip(both, a[1:], b[1:], strict=True)
        return [a[0] | b[0], *(np.where(a[0], np.where(b[0], new, ours), theirs) for new, ours, theirs in values)]

    def result(self) -> list[Array]:
        return self._state


class Ranking:
    """The largest terms so far, by a stable sort."""

    def __init__(self, node: Expr, shape: tuple[int, ...]) -> None:
        type, shape = node.type, (node.generator.places, *shape)
        self._least = dtype_of(type).type(-math.inf if type.is_float else type.min)
        self._kept = [np.zeros(shape, bool), np.full(shape, self._least), np.full(shape, -1, np.int64)]

    def add(self, value: Array, position: Array, batch: PointBatch) -> None:
        places, *shape = self._kept[0].shape
        pairs = zip(self._kept, _steps([value, position], batch, len(shape)), strict=True)
        is_term, values, _ = joined = [np.concatenate(pair) for pair in pairs]
        is_number = values == values
        falling = np.where(is_number, -values, 0) if values.dtype.kind == "f" else ~values
        order = np.lexsort([falling, is_number, ~is_term], 0)[:places]
        self._kept = [np.take_along_axis(each, order, 0) for each in joined]

    def result(self) -> list[Array]:
        is_term, values, positions = self._kept
        return [np.where(is_term, values, self._least), np.where(is_term, positions, -1)]


def part_of(result: Sequence[Array], element: int, place: Array) -> Array:
    table = result[element]
    places = np.reshape(np.clip(place, 0, len(table) - 1), (1,) * (table.ndim - np.ndim(place)) + np.shape(place))
    return np.take_along_axis(table, places, 0)[0]
