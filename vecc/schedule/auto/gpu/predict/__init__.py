"""What a kernel would ask of a GPU, predicted from its stage's features and loops, with nothing compiled.

The counts are those that `vecc.cost.measure` takes from compiled code, and `vecc.cost.time` turns both into seconds.
"""

from __future__ import annotations

from math import inf

from vecc.cost.machines import Machine, default_machine, find_machine
from vecc.cost.resources import Resources
from vecc.cost.time import time_launch
from vecc.ir.stage import Nest
from vecc.schedule.auto.features.placed import PlacedKernel
from vecc.schedule.auto.gpu.predict.tally import Tally
from vecc.schedule.auto.rules import Situation
from vecc.targets import Options

_STAND_IN = "A100"
"""For the GPUs of other makers, which have no description."""


def gpu_for(options: Options) -> Machine:
    if options.gpu:
        return find_machine(options.gpu)
    return default_machine(options.target.arch) if options.target.sm else find_machine(_STAND_IN)


def predict_resources(nest: Nest, situation: Situation) -> Resources:
    if nest.loops.scan:
        from vecc.schedule.auto.gpu.predict.scans import scan_resources

        return scan_resources(nest, situation, gpu_for(situation.options))
    return Tally(PlacedKernel(nest, situation.features), situation, gpu_for(situation.options)).resources()


def predict_seconds(nest: Nest, situation: Situation) -> float:
    """Infinite if its tiles do not fit in shared memory."""
    resources = predict_resources(nest, situation)
    if resources.shared_bytes > situation.target.shared_bytes:
        return inf
    return time_launch(resources, gpu_for(situation.options)).seconds
