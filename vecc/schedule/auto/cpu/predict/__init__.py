"""How long a kernel takes on a CPU, predicted from its stage's features and loops, with nothing compiled."""

from __future__ import annotations

from vecc.cost.processors import Demand, describe, time_demand
from vecc.ir.stage import Nest
from vecc.ir.stmt import LoopKind
from vecc.schedule.auto.cpu.predict.cycles import core_cycles
from vecc.schedule.auto.cpu.predict.traffic import bytes_from_each_level
from vecc.schedule.auto.features.placed import PlacedKernel
from vecc.schedule.auto.rules import Situation

_ON_GRID = (LoopKind.BLOCK, LoopKind.GRID)


def predict_seconds(nest: Nest, situation: Situation) -> float:
    """For a stage inside another, it is only the time of its arithmetic, since what it touches is in a tile."""
    kernel, machine = PlacedKernel(nest, situation.features), describe(situation.target)
    cycles = sum(core_cycles(placed, machine, situation) for placed in kernel.bodies)
    if not situation.is_root:
        return cycles / machine.hertz
    blocks = 1
    for loop in kernel.bodies[0].path:
        blocks *= loop.extent if loop.leaf.kind in _ON_GRID else 1
    return time_demand(Demand(cycles, bytes_from_each_level(kernel, machine), blocks), machine)
