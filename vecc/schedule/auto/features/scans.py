"""A recurrence in numbers: its chains and steps, what each step moves, and how long it waits for the one before."""

from __future__ import annotations

from collections.abc import Container, Sequence
from math import prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.chains import (
    group_steps,
    in_memory_order,
    is_stored_at_each_step,
    size_of,
    staged_terms,
    tile_layout,
)
from vecc.analysis.stages.composition import depending_on
from vecc.analysis.stages.reads import constant_count
from vecc.ir.expr import DATA_LEVEL, Expr, Op, variables, walk
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Loops, Split, Stage
from vecc.ir.stmt import LoopKind
from vecc.schedule.auto.features.bodies import AccessPattern, Features
from vecc.schedule.auto.features.motion import moved_by

_MOST_NODES = 3000
"""In the steps that a thread has written out."""


class ScanFeatures:
    def __init__(self, stage: Stage, features: Features) -> None:
        assert stage.recurrence
        recurrence, loop, sizes = stage.recurrence, stage.loops[-1], features.sizes
        order = in_memory_order(stage)
        self.outer, self.inner = order[: order.index(loop)], order[order.index(loop) + 1 :]
        """The loops over chains that are further apart in memory than two steps are, and those that are closer."""
        self.counts = {each.variable: sizes.count(each) for each in stage.loops}
        if recurrence.usual_steps:
            self.counts[loop.variable] = max(sizes.value(recurrence.usual_steps), 1)
        self.steps = self.counts[loop.variable]
        self.chains = prod(self.counts.values()) // self.steps
        self.inner_chains = prod(self.counts[each.variable] for each in self.inner)

        last = constant_count(self.inner[-1]) if self.inner else None
        self.channels = last if last and last <= MAX_CHANNELS else 1

        self._variables = [each.variable for each in stage.loops]
        self._step, self._in_bounds = loop.variable, self.counts.keys() & variables(loop.start, loop.stop)
        self.accesses = features.body(stage).accesses
        self._weigh_streams()
        self._weigh_steps(stage)

    def _weigh_streams(self) -> None:
        self.streams = [each for each in self.accesses if self._step in self.moving(each)]
        fullest = max((len(self.moving(each)) for each in self.streams), default=0)
        main = [each for each in self.streams if len(self.moving(each)) == fullest]
        self.element_bytes = max((each.type.bytes for each in main), default=4)
        self.loaded_bytes = sum(each.type.bytes for each in main if not each.is_write)

    def _weigh_steps(self, stage: Stage) -> None:
        recurrence = stage.recurrence
        assert recurrence
        self.carries = [each.variable for each in recurrence.carries]
        self.following = [each.following for each in recurrence.carries]
        stored = [each.value for each in stage.assignments if is_stored_at_each_step(stage, each)]
        self.stores_each_step = bool(stored)
        nodes = [node for node in walk([*self.following, *stored]) if node.level >= DATA_LEVEL and node.args]
        dependent = depending_on(self.carries, self.following)
        self.in_order = [node for node in nodes if node in dependent and not _is_special_case(node)]
        """The operations of a step that wait for a carry."""
        self.at_any_time = [node for node in nodes if node not in dependent]
        self.work_at_any_time = size_of(self.at_any_time)
        self.most_steps = max(_MOST_NODES // max(size_of(nodes), 1), 1)
        self.group_steps = group_steps(self.following, self.carries)
        _, terms = staged_terms(self.following, self.carries, self._step, recurrence.interior, Knowledge())
        self.staged = [*terms, *(each for each in walk(stored) if each in self.carries)]
        """What passes through shared memory, if movers feed the chains."""
        self.staged_bytes = sum(each.type.bytes for each in self.staged)

    def shared_bytes(self, outer: Sequence[int], steps: int, inner: Sequence[int]) -> int:
        """For tiles with these extents."""
        return sum(tile_layout([*outer, steps, *inner], len(outer), each.type.bytes)[1] for each in self.staged)

    def is_shared_along(self, loop: Loop) -> bool:
        """Whether chains that differ only in its variable read some of the same elements."""
        return any(loop.variable not in self.moving(each) for each in self.streams)

    def covered_by(self, loops: Loops, kinds: Container[LoopKind]) -> dict[Expr, int]:
        """How many values of each variable the loops of these kinds cover."""
        source = dict(zip(loops.roots, self._variables, strict=True))
        extents = {axis: self.counts[variable] for axis, variable in source.items()}
        for step in loops.transforms:
            if isinstance(step, Split) and step.whole in source:
                source[step.inner], extents[step.inner] = source[step.whole], step.factor
        return {source[x.axis]: extents[x.axis] for x in loops.leaves if x.kind in kinds and x.axis in source}

    def moving(self, access: AccessPattern) -> set[Expr]:
        """The variables that move it, also through the bounds of the steps."""
        found = moved_by(access.motions)
        return found | self._in_bounds if self._step in found else found


def _is_special_case(node: Expr) -> bool:
    """A choice by position is mostly settled in the interior."""
    return node.op is Op.SELECT and node.args[0].level < DATA_LEVEL
