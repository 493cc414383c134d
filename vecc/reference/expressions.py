"""Evaluate expressions, and the loop nests of generators and updates, at all the points of a batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct

from vecc.ir.expr import TRUE, Expr, Op
from vecc.ir.pipeline import Binding, Func, Guard, Loop, generator_nest
from vecc.ir.trampoline import Work
from vecc.reference import operations
from vecc.reference.floats import Array, dtype_of
from vecc.reference.folds import Combination, Ranking, part_of
from vecc.reference.points import Mask, PointBatch, TraitTable, narrowed
from vecc.reference.reductions import Accumulator
from vecc.reference.tiles import BATCH

Level = Loop | Guard | Binding
Body = Callable[[PointBatch], Work[None]]

_MAX_WIDENINGS = 16
"""A node that branches share is evaluated again, under a wider mask, for each that wants it at more points. After
this many times it is evaluated at every point, so that time stays linear."""


class FunctionReader(Protocol):
    def read(self, func: Func, element: int, indices: list[Array], mask: Mask) -> Work[Array]: ...


class ArrayEvaluator(Struct):
    functions: FunctionReader
    traits: TraitTable
    fixed: dict[Expr, Array]
    """Sizes and parameters, and constants as they are met."""
    current: Callable[[int, list[Array], Mask], Work[Array]] | None = None
    """Reads an element of the function being updated."""

    def evaluate(self, nodes: Sequence[Expr], batch: PointBatch) -> Work[list[Array]]:
        return self._operands(nodes, batch, batch.mask)

    def _operands(self, nodes: Sequence[Expr], batch: PointBatch, mask: Mask) -> Work[list[Array]]:
        found = []
        for node in nodes:
            value = batch.values.get(node)
            if value is None:
                value = self.fixed.get(node)
            found.append((yield self._value(node, batch, mask)) if value is None else value)
        return found

    def _value(self, node: Expr, batch: PointBatch, mask: Mask) -> Work[Array]:
        """A value that is right within `mask`."""
        if node.op is Op.CONST:
            return self.fixed.setdefault(node, operations.constant(node.value, node.type))
        widenings = 0
        if mask is not batch.mask and not self.traits[node].computes:
            mask = batch.mask
        elif mask is not batch.mask and node in batch.partial:
            value, done, widenings = batch.partial[node]
            if not (mask & ~done).any():
                return value
            mask = mask | done if widenings < _MAX_WIDENINGS else batch.mask
        if node.op in (Op.SELECT, Op.TABLE):
            value = yield from self._choice(node, batch, mask)
        elif node.op is Op.GENERATOR:
            value = yield from self._reduction(node, batch, mask)
        else:
            operands = yield from self._operands(node.args, batch, mask)
            if node.op is Op.CALL:
                value = yield self.functions.read(node.call.func, node.call.element, operands, mask)
            elif node.op is Op.CURRENT:
                assert self.current
                value = yield self.current(node.current.element, operands, mask)
            elif node.op is Op.LOOKUP:
                value = self._looked_up(node, operands)
            elif node.op is Op.PART:
                value = part_of(operands[0], node.part.element, operands[1])
            else:
                value = operands if node.op is Op.TUPLE else operations.apply(node, operands)
        if mask is batch.mask or mask is None:
            batch.values[node] = value
        else:
            batch.partial[node] = value, mask, widenings + 1
        return value

    def _looked_up(self, node: Expr, indices: Sequence[Array]) -> Array:
        constants, table = node.lookup.constants, node.with_args(())
        if table not in self.fixed:
            self.fixed[table] = np.array(constants.values, dtype_of(node.type))
        return self.fixed[table].take(np.ravel_multi_index(tuple(indices), constants.shape, mode="clip"))

    def _choice(self, node: Expr, batch: PointBatch, mask: Mask) -> Work[Array]:
        [chooser] = yield from self._operands(node.args[:1], batch, mask)
        choices = node.args[1:]
        if node.op is Op.SELECT:
            chooser = (~chooser).view(np.uint8)
        elif all(choice.op is Op.CONST for choice in choices):
            table = node.with_args(choices)
            if table not in self.fixed:
                self.fixed[table] = np.array([choice.value for choice in choices], dtype_of(node.type))
            return self.fixed[table].take(chooser, mode="clip")
        else:
            chooser = np.clip(chooser, 0, len(choices) - 1)
        value = None
        for n in range(int(chooser.min()), int(chooser.max()) + 1):
            chosen = chooser == n
            is_wanted, inner = narrowed(mask, chosen) if self.traits[choices[n]].computes else (True, mask)
            if is_wanted:
                [one] = yield from self._operands([choices[n]], batch, batch.mask if inner is None else inner)
                value = one if value is None else np.where(chosen, one, value)
        return value

    def _reduction(self, node: Expr, batch: PointBatch, mask: Mask) -> Work[Array]:
        """Only over the axes that the generator depends on: a row's sum is not made again for each column."""
        variables = {each: batch.variables[each] for each in self.traits[node].variables if each in batch.variables}
        shape = np.broadcast_shapes((1,) * len(batch.shape), *(value.shape for value in variables.values()))
        if self.traits[node].reads_itself:
            shape = batch.shape
        if mask is not None:
            idle = tuple(axis for axis in range(-mask.ndim, 0) if shape[axis] == 1)
            _, mask = narrowed(None, mask.any(idle, keepdims=True))
        accumulator = self._accumulator(node, shape)

        def add(inner: PointBatch) -> Work[None]:
            value, position = yield from self.evaluate([node.args[0], node.generator.variables[0]], inner)
            if isinstance(accumulator, Combination):
                yield from accumulator.add(value, inner)
            else:
                accumulator.add(value, position, inner)

        nest = [level for level in generator_nest(node) if level != Guard(TRUE)]
        yield self.iterate(nest, PointBatch(variables, shape, mask), add)
        return accumulator.result()

    def _accumulator(self, node: Expr, shape: tuple[int, ...]) -> Accumulator | Combination | Ranking:
        if combiner := node.generator.combiner:
            return Combination(combiner, shape, self.evaluate)
        return Ranking(node, shape) if node.generator.places else Accumulator(node, shape)

    def iterate(self, nest: Sequence[Level], batch: PointBatch, body: Body, *, singly: bool = False) -> Work[None]:
        """Call `body` for the nest's iterations in order: `singly`, or many at once along a new first axis."""
        if not nest:
            yield body(batch)
            return
        level = nest[0]
        if isinstance(level, Guard):
            [condition] = yield from self.evaluate([level.condition], batch)
            if inner := batch.where(condition):
                yield self.iterate(nest[1:], inner, body, singly=singly)
        elif isinstance(level, Binding):
            [value] = yield from self.evaluate([level.value], batch)
            yield self.iterate(nest[1:], batch.bind({level.variable: value.copy()}), body, singly=singly)
        elif singly or not self._is_rectangular(nest):
            yield self._loops([level], 1, batch, lambda inner: self.iterate(nest[1:], inner, body, singly=singly))
        else:
            loops = [each for each in nest if isinstance(each, Loop)]
            guards = [each for each in nest if not isinstance(each, Loop)]
            yield self._loops(loops, BATCH // batch.size, batch, lambda inner: self.iterate(guards, inner, body))

    def _is_rectangular(self, nest: Sequence[Level]) -> bool:
        """Whether every loop's bounds can be evaluated before the first loop starts."""
        bound = {level.variable for level in nest if not isinstance(level, Guard)}
        inner = [self.traits[end] for level in nest[1:] if isinstance(level, Loop) for end in (level.start, level.stop)]
        return not any(each.reads or each.variables & bound for each in inner)

    def _loops(self, loops: list[Loop], at_once: int, batch: PointBatch, body: Body) -> Work[None]:
        starts, counts, longest = [], [], []
        for loop in loops:
            start, stop = yield from self.evaluate([loop.start, loop.stop], batch)
            count = trip_count(start, stop, loop.step)
            starts.append(start.copy())
            counts.append(count)
            longest.append(int(np.max(count if batch.mask is None else np.where(batch.mask, count, 0))))
        total, at_once = math.prod(longest), max(at_once, 1)
        for first in range(0, total, at_once):
            steps = min(at_once, total - first) if at_once > 1 else None
            rest = np.arange(first, first + steps).reshape(-1, *[1] * len(batch.shape)) if steps else np.int64(first)
            variables, running = {}, None
            for loop, start, count, most in zip(loops[::-1], starts[::-1], counts[::-1], longest[::-1], strict=True):
                rest, done = divmod(rest, most)
                variables[loop.variable] = start + done * loop.step
                if count.ndim:
                    running = done < count if running is None else running & (done < count)
            inner = batch.bind(variables, steps)
            if active := inner if running is None else inner.where(running):
                yield body(active)


def trip_count(start: Array, stop: Array, step: int) -> Array:
    low, high = (start, stop) if step > 0 else (stop, start)
    return np.where(low < high, ((high - low).view(np.uint64) - 1) // abs(step) + 1, 0).astype(np.int64)
