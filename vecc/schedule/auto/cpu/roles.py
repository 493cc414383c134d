"""The part that each of a stage's variables plays, and how much code its lanes may make."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct

from vecc.analysis.stages.dependence import independent_variables
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import calls_in, is_row_reduction, reads_along, runs_along
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, variables, walk
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.stage import Stage
from vecc.schedule.auto.common import constant_extents, parallel_loop_variables
from vecc.schedule.auto.rules import Situation

USUAL_NODES = 4000
"""About how many operations the lanes of one iteration may have in all, which bounds the compile time."""
MOST_NODES = 16_000
"""The same, where fewer lanes would not even fill one register."""
_INDEX_SHARE = 0.4


class ParallelLoops(Struct, frozen=True):
    """A stage's parallel variables, by the part that each plays."""

    outer: list[Expr]
    """The last is the one whose neighbouring values share the most cache lines."""
    x: Expr | None
    """Runs along the rows in memory, if any does."""
    channel: Expr | None
    extents: Mapping[Expr, int]
    """Of those that have a constant one."""

    @staticmethod
    def of(stage: Stage, atomic: bool = False) -> ParallelLoops:
        extents, looped = constant_extents(stage), parallel_loop_variables(stage, independent_variables(stage), atomic)
        outer = [*(variable for variable, _ in stage.pure), *looped]
        indices, channel, x = stage.assignments[0].indices, None, None
        outer = outer if atomic or stage.recurrence else _in_memory_order(stage, outer, extents)
        if len(outer) > 1 and 0 < extents.get(outer[-1], 0) <= MAX_CHANNELS and (atomic or outer[-1] is indices[-1]):
            channel = outer.pop()
        if outer and not any(_reads_own_row(node, outer[-1]) for node in reductions_in(*stage.expressions())):
            x = outer.pop() if atomic or runs_along(stage.array, indices, outer[-1]) else None
        if x is not None and (across := _across(stage, outer, x)):
            outer.append(outer.pop(outer.index(across)))
        return ParallelLoops(outer, x, channel, extents)

    @property
    def channels(self) -> int:
        return self.extents[self.channel] if self.channel else 1


def _in_memory_order(stage: Stage, loops: list[Expr], extents: Mapping[Expr, int]) -> list[Expr]:
    """An update's loops may be written in any order, but those around a row's reductions must stay outside."""
    indices = stage.assignments[0].indices

    def place(variable: Expr) -> tuple[int, bool]:
        axis = max((n for n, index in enumerate(indices) if variable in variables(index)), default=-1)
        return axis, runs_along(stage.array, indices, variable)

    if stage.by_rows and len(loops) > 1 and extents.get(loops[-1]) == 1 and loops[-1] not in variables(*indices):
        loops = loops[:-1]  # It counts the one set of partners that a pixel's channels make.
    return loops if stage.by_rows and reductions_in(*stage.expressions()) else sorted(loops, key=place)


def _across(stage: Stage, outer: Sequence[Expr], x: Expr) -> Expr | None:
    """In a permute, the variable that runs along the rows which are read."""
    if len(outer) < 2 or not stage.is_plain:
        return None
    large = [call for call in stage.calls() if {*outer, x} <= {*variables(*call.args)}]
    return next((each for each in reversed(outer) if reads_along(large, each)), None)


def _reads_own_row(node: Expr, variable: Expr) -> bool:
    """Whether each value of the variable reduces a row of its own, which lanes across those values would gather."""
    moving = (variables(*call.args) for call in calls_in(*node.args))
    return is_row_reduction(node) and any(
        variable in each and set(node.reduction.variables) & set(each) for each in moving
    )


def has_lanes(stage: Stage, situation: Situation) -> bool:
    """The strided variant is scalar wherever it touches an argument."""
    on_buffers = stage.array.buffer or any(call.ref.func.buffer for call in stage.calls())
    return situation.variant != "strided" or not on_buffers


def size_of(exprs: Sequence[Expr]) -> float:
    """In operations. Lanes share most of their index arithmetic."""
    return (
        sum(1 if node.level >= DATA_LEVEL else _INDEX_SHARE * (node.level > LAUNCH_LEVEL) for node in walk(exprs)) + 1
    )


def affordable(lanes: int, nodes: float, extent: float | None = None, most_nodes: int = USUAL_NODES) -> int:
    """`lanes`, halved until they fit in the extent and make few enough operations. A few may have more each."""
    while lanes > 1 and ((extent is not None and lanes > extent) or lanes * nodes > most_nodes * (1 + 8 // lanes)):
        lanes //= 2
    return lanes
