"""What a rewrite asks about the schedule: what the program wrote, and what an alternative would cost."""

from __future__ import annotations

from vecc.ir.pipeline import Pipeline
from vecc.ir.staged import StagedProgram
from vecc.schedule.auto.rules import Rules
from vecc.schedule.inputs import ScheduleInputs
from vecc.schedule.scheduler import Candidates, Scheduler
from vecc.targets import Options


class Schedule(ScheduleInputs):
    def __init__(self, pipeline: Pipeline, options: Options, rules: Rules, may_tile: bool = True) -> None:
        super().__init__(pipeline, options, rules)
        self.may_tile = may_tile
        """Whether the compiler may compute functions inside the tiles of others."""
        self._tried: Candidates = {}

    def scheduler(self, program: StagedProgram) -> Scheduler:
        return Scheduler(program, self, self._tried)

    def seconds(self, program: StagedProgram) -> float:
        """The predicted time of its kernels as they stand, each with its cheapest loops. It may be a part only."""
        scheduler = self.scheduler(program)
        return sum(scheduler.seconds(kernel, self.typical_variant) for kernel in program.kernels)
