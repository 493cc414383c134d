"""Lets a CPU kernel be stopped, wherever it is in its loops.

The kernel counts down its *fuel*, a rough measure of work, and calls its watcher each time that runs out. A watcher is
a pointer to a record that starts with the function `int32_t poll(void *watcher)`, or null. If the function gives
anything but 0, the kernel returns at once.

An innermost loop gains no instruction. If it is known to be short, it is charged to the loop around it. If it
cannot take more than all the fuel, it pays beforehand. Otherwise it runs in chunks, each of which uses up the fuel.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import NamedTuple

from vecc.backends.llvm.builder import Builder, Value
from vecc.backends.llvm.machine import LoopWriter
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.stmt import Block, For, Load, Stmt, Store, blocks_of, operands
from vecc.ir.types import BOOL, I32, I64

WATCHER = "%watcher"

_FUEL = 1 << 23
"""A unit is about one instruction. This many take a millisecond, or 0.1 s if they all miss the cache."""
_MOST_FOR_SHORT_LOOP = _FUEL >> 4
"""A short loop is charged for all the trips that it may make, so this also limits how often a kernel polls in vain."""
_ACCESS_COST = 16
_FLOAT_LANE_COSTS = {Op.MATH: 16, Op.MOD: 512, Op.FLOORDIV: 512}
"""These may be a library call for each lane."""
_MOST_CHUNKED_STEP = 1 << 12
"""A loop pays at least a unit for each index that it steps over, so one with a longer step pays trip by trip."""


class _Cost(NamedTuple):
    """Of one pass through a block."""

    units: int
    """But for the loops in it that charge for themselves."""
    most_units: float
    """With those. Infinite if one of them polls."""


class Polls:
    def __init__(self, code: Builder, body: Block) -> None:
        self._code = code
        self._trip_costs: dict[int, _Cost] = {}
        """By identity, for the loops that are not short."""
        self._block_units = self._cost(body).units
        self._fuel = code.alloca("fuel", "i64, align 8")
        self._set_fuel(code.constant(_FUEL, I64))

    def _cost(self, block: Block) -> _Cost:
        units = 1 + sum(map(_node_cost, walk(operand for stmt in block for operand in operands(stmt))))
        units += _ACCESS_COST * sum(map(_accesses, block))
        most_units = float(units)
        for stmt in block:
            for inner in map(self._cost, blocks_of(stmt)):
                trips = max(stmt.most_trips, 1) if isinstance(stmt, For) else 1
                most = trips * inner.most_units
                if isinstance(stmt, For) and most > _MOST_FOR_SHORT_LOOP:
                    self._trip_costs[id(stmt)] = inner
                    most_units += most if most <= _FUEL else inf
                else:
                    units, most_units = units + trips * inner.units, most_units + most
        return _Cost(units, most_units)

    def after_block(self) -> None:
        self._charge(self._block_units)

    def write_loop(self, loop: For, start: Value, stop: Value, write: LoopWriter) -> None:
        trip, step = self._trip_costs.get(id(loop)), loop.step.integer if loop.step.op is Op.CONST else I64.max
        if trip is None:
            write(start, stop, None)
        elif step <= _MOST_CHUNKED_STEP and loop.most_trips * trip.most_units <= _FUEL:
            self._spend((stop - start).to(I64) * -(-trip.units // step))
            write(start, stop, None)
        elif step <= _MOST_CHUNKED_STEP and trip.most_units == trip.units:
            self._write_in_chunks(start, stop, step, trip.units, write)
        else:
            write(start, stop, partial(self._charge, trip.units))

    def _write_in_chunks(self, start: Value, stop: Value, step: int, trip_units: int, write: LoopWriter) -> None:
        units_per_index = -(-trip_units // step)
        most_indices = (_FUEL // (units_per_index * step) + 1) * step

        def run_chunk(first: Value) -> tuple[Value, Sequence[Value]]:
            indices = (stop - first).apply("umin", most_indices)
            write(first, last := first + indices, None)
            # Only the last chunk can leave any fuel, so a loop that ends early takes a single test.
            return self._charge(indices.to(I64) * units_per_index) & last.differs(stop), (last,)

        self._code.repeat((start,), run_chunk)

    def _charge(self, units: Value | int) -> Value:
        """Gives whether the fuel ran out."""
        code = self._code
        with code.when(ran_out := self._spend(units) < 0, is_rare=True):
            self._set_fuel(code.constant(_FUEL, I64))
            with code.when(code.value(BOOL, f"icmp ne ptr {WATCHER}, null")):
                poll = code.define(f"load ptr, ptr {WATCHER}, align 8")
                stops = code.value(
                    I32, f"call i32 {poll}(ptr {WATCHER}) cold nounwind memory(inaccessiblemem: readwrite)"
                )
                code.return_if(stops.differs(0))
        return ran_out

    def _spend(self, units: Value | int) -> Value:
        """Gives what is left."""
        left = self._code.value(I64, f"load i64, ptr {self._fuel}, align 8") - units
        self._set_fuel(left)
        return left

    def _set_fuel(self, units: Value) -> None:
        self._code.do(f"store {units}, ptr {self._fuel}, align 8")


def _accesses(stmt: Stmt) -> int:
    return stmt.variable.type.lanes if isinstance(stmt, Load) and stmt.gather else isinstance(stmt, Load | Store)


def _node_cost(node: Expr) -> int:
    if not node.args:
        return 0
    return _FLOAT_LANE_COSTS[node.op] * node.type.lanes if node.type.is_float and node.op in _FLOAT_LANE_COSTS else 1
