"""Which functions the search may place, and how freely.

It takes those that are one formula for each point, and so are their readers. A function that a reduction or an update
reads is either inlined there, or stored by a kernel whose own inputs the search then places.
"""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from math import prod

from msgspec.structs import replace

from vecc.analysis.stages.whole_tiles import can_be_whole
from vecc.ir.pipeline import StageName
from vecc.ir.stage import Array, Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.inlining import inline_functions
from vecc.transform.placement import settled_inlining
from vecc.transform.stencils.graph import StencilFunction
from vecc.transform.stencils.groups import Groups
from vecc.transform.stencils.search import Freedom, Problem

_MOST_TRANSPOSED_TAPS = 25


class ProblemSetter:
    def __init__(self, program: StagedProgram, schedule: Schedule, groups: Groups) -> None:
        self._stages, self._schedule, self._groups = program.roots, schedule, groups
        self.decided = settled_inlining(program, schedule)
        """Whether to inline, for each function that the search does not place."""
        self._writers = Counter(stage.array for stage in self._stages)
        directives = (*schedule.directives, *program.chosen)
        named = {each.stage.func for each in directives if each.name not in ("inline", "compute_root")}
        named |= {name.func for each in directives for name in each.arguments if isinstance(name, StageName)}
        stand_ins = {stage.array: replace(stage.array) for stage in self._stages if stage.name.update is not None}
        self._plain = {
            stage: StencilFunction.of(stage, position, schedule.sizes, stand_ins)
            for position, stage in enumerate(self._stages)
            if stage.array.name not in (*named, *schedule.traced) and self._is_plain(stage)
        }

    def _is_function(self, array: Array) -> bool:
        return not array.buffer and self._writers[array] == 1

    def _is_plain(self, stage: Stage) -> bool:
        is_known = self._is_function(stage.array) or stage.array.name in self._schedule.functions
        return is_known and stage.array.region is not None and can_be_whole(stage)

    @cached_property
    def _inlined_by_price(self) -> set[Array]:
        return {each.array for each in inline_functions(self._stages, self.decided, self._schedule)[1]}

    def problem(self) -> Problem:
        functions, other_reads = dict[StencilFunction, Freedom](), dict[Array, int]()
        if self._is_short_transposing_chain():
            own = {stage.array for stage in self._plain if self._is_function(stage.array)} - self.decided.keys()
            self.decided |= dict.fromkeys(own if own <= self._inlined_by_price else (), True)
        for position, stage in reversed(list(enumerate(self._stages))):
            array, function = stage.array, self._plain.get(stage)
            if self._is_function(array) and array not in self.decided and (array in other_reads or not function):
                self.decided[array] = array in self._inlined_by_price and not (function and self._is_deep(function))
            if function and not (self.decided.get(array) and array in other_reads):
                functions[function] = self._freedom(stage, array in other_reads)
            else:
                other_reads.update((call.ref.func, position) for call in stage.calls())
        return Problem(dict(reversed(functions.items())), other_reads)

    def _is_short_transposing_chain(self) -> bool:
        """A tile's threads would read across the rows, while a kernel with no tiles transposes in registers."""
        taps = prod(max((each.points for each in function.taps), default=1) for function in self._plain.values())
        return taps <= _MOST_TRANSPOSED_TAPS and any(each.transposes for each in self._plain.values())

    def _is_deep(self, function: StencilFunction) -> bool:
        """Whether it ends a chain of stencils that is better tiled. A price only sees one function at a time."""
        earlier = [each for each in self._plain.values() if each.position < function.position]
        inlinable = [
            each for each in earlier[::-1] if self._is_function(each.array) and self.decided.get(each.array, True)
        ]
        return self._groups.is_worth_a_kernel(function, inlinable)

    def _freedom(self, stage: Stage, is_read_by_others: bool) -> Freedom:
        array = stage.array
        if self._writers[array] > 1 or stage.name.update is not None:
            return Freedom.UNTILED if stage.name.update is None else Freedom.ALONE
        if self.decided.get(array):
            return Freedom.INLINED
        if any(each.stage.func == array.name for each in self._schedule.directives):
            return Freedom.ALONE
        if array.buffer or is_read_by_others:
            return Freedom.STORED
        return Freedom.NOT_INLINED if array in self.decided else Freedom.ANY
