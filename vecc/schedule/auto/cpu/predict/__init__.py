"""How long a kernel takes on a CPU, predicted from its stage's features and loops, with nothing compiled."""

from __future__ import annotations

from math import inf, prod

from vecc.cost.processors import Demand, describe, time_demand
from vecc.ir.stage import MAX_LANES, Nest
from vecc.ir.stmt import WRITTEN_OUT, LoopKind
from vecc.schedule.auto.cpu.predict.cycles import core_cycles
from vecc.schedule.auto.cpu.predict.traffic import bytes_from_each_level
from vecc.schedule.auto.features.placed import Placed, PlacedKernel
from vecc.schedule.auto.rules import Situation

_ON_GRID = (LoopKind.BLOCK, LoopKind.GRID)
_OPERATIONS_TO_DOUBLE = 60_000
"""More code must earn its compile time: so many operations, over all lanes, count as much again as the run itself."""


def predict_seconds(nest: Nest, situation: Situation) -> float:
    """For a stage inside another, it is only the time of its arithmetic, since what it touches is in a tile."""
    kernel, machine = PlacedKernel(nest, situation.features), describe(situation.target)
    if any(_copies(placed) > MAX_LANES for placed in kernel.bodies):
        return inf  # With the lanes that a written schedule gives its generators. Lowering would refuse it.
    cycles = [core_cycles(placed, machine, situation) for placed in kernel.bodies]
    weighted = zip(map(_operations_written_out, kernel.bodies), cycles, strict=True)
    operations = sum(count * share for count, share in weighted) / max(sum(cycles), 1)
    seconds = sum(cycles) / machine.hertz
    if situation.is_root:
        blocks = prod(loop.extent for loop in kernel.bodies[0].path if loop.leaf.kind in _ON_GRID)
        seconds = time_demand(Demand(sum(cycles), bytes_from_each_level(kernel, machine), blocks), machine)
    return seconds * (1 + operations / _OPERATIONS_TO_DOUBLE)


def _operations_written_out(placed: Placed) -> float:
    body = placed.body
    once = sum(work.shifts * work.operations.total() for work in body.work) + sum(len(e.points) for e in body.accesses)
    return once * _copies(placed)


def _copies(placed: Placed) -> float:
    written_out = (loop for loop in placed.path if loop.leaf.kind in WRITTEN_OUT)
    return prod(loop.extent for loop in written_out if not (placed.body.sides and loop.reduces))
