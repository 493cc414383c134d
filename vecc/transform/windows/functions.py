"""Which functions the rewrites of windows may change, and the values that they can have."""

from __future__ import annotations

from collections import Counter

from vecc.analysis.index.ranges import Range
from vecc.analysis.stages.windows import is_window, window_range
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.pipeline import StageName
from vecc.ir.stage import Array
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule

IN_LOOPS = ("compute_at", "stage_at", "pad_at")


def named_stages(schedule: Schedule) -> set[StageName]:
    """Those that a directive applies to or refers to. One that names a generator names its stage too."""
    return {name._replace(reduction=None) for directive in schedule.directives for name in directive.named_stages}


def has_written_tiles(schedule: Schedule) -> bool:
    return any(each.name in IN_LOOPS for each in schedule.directives)


class Functions:
    def __init__(self, program: StagedProgram, schedule: Schedule) -> None:
        self.schedule, self.known = schedule, schedule.declared.copy()
        self.named = {*(name.func for name in named_stages(schedule)), *schedule.traced}
        writers = Counter(stage.array for stage in program.roots)
        self.plain = {
            stage.array: stage
            for stage in program.roots
            if writers[stage.array] == len(stage.assignments) == 1 and not stage.array.buffer and not stage.nest
        }
        """The definition of each function that has one value, and no update."""
        self._ranges: dict[Array, Range] = {}
        for stage in program.roots:
            value = stage.assignments[0].value
            self._note_ranges(stage.expressions())
            if stage.array in self.plain and value.type.is_int:
                self._ranges[stage.array] = self.known.range(value)

    def range(self, expr: Expr) -> Range:
        """Of an integer, through the functions that it reads."""
        self._note_ranges([expr])
        return self.known.range(expr)

    def _note_ranges(self, exprs: list[Expr]) -> None:
        for node in (each for each in walk(exprs) if each.type.is_int):
            if node.op is Op.REF and node.ref.func in self._ranges:
                self.known.ranges[node] = self._ranges[node.ref.func]
            elif is_window(node) and (values := window_range(node, self.known)):
                self.known.ranges[node] = values
