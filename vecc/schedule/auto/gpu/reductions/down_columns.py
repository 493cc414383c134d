"""A reduction whose results are neighbours in memory: lanes and threads run along those, and rows share each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vecc.cost.resources import LINE_BYTES
from vecc.ir.plan import Variant
from vecc.ir.stage import Stage, state_types
from vecc.schedule.auto.choice import (
    USUAL_VECTOR_BYTES,
    WORD_BYTES,
    Candidate,
    ChosenLoops,
    why_scalar,
)
from vecc.schedule.auto.gpu.reductions.along_rows import share
from vecc.schedule.auto.gpu.reductions.layout import (
    BLOCK_THREADS,
    FILLING_THREADS,
    IN_FLIGHT,
    ReductionLayout,
    Walk,
    in_flight,
)
from vecc.schedule.auto.rules import Situation
from vecc.schedule.auto.sizes import power_of_two_above, power_of_two_below

_MOST_STATE_BYTES = 144
"""Of a thread's totals, which go through shared memory."""


def down_columns(stage: Stage, layouts: Sequence[ReductionLayout], situation: Situation) -> Iterator[Candidate]:
    columns = Columns(layouts, situation.variant)
    if layouts[0].is_reused and columns.threads >= FILLING_THREADS:
        return
    own = columns.result_loops(stage)
    if written := [
        situation.written[name] for each in layouts if (name := each.node.reduction.name) in situation.written
    ]:
        teams = [dict(directive.options) for directive in written[0] if directive.name == "gpu_threads"]
        if all(options.get("axis") == "y" or options.get("threads") == 1 for options in teams):
            yield Candidate("as written", [own])
        return
    for rows in columns.team_sizes():
        loops = [_term_loops(each, layouts, rows, columns.copies) for each in layouts]
        yield Candidate(f"{rows} threads down each column", [own, *loops])


class Columns:
    """How the results are dealt out."""

    def __init__(self, layouts: Sequence[ReductionLayout], variant: Variant) -> None:
        layout = self._layout = layouts[0]
        self._variant, self._is_second_pass = variant, layout.node.reduction.is_second_pass
        state_bytes = sum(_state_bytes(each) for each in layouts)
        has_pixels = layout.channel and not layout.walks[1].is_term and not self._is_second_pass
        self._channel = layout.channel if has_pixels and variant == "aligned" else None
        self._along, channels = layout.walks[bool(self._channel)], self._channel.extent if self._channel else 1
        realigns = variant == "unaligned" and layout.element_bytes < WORD_BYTES and self._along.extent >= 256
        self._lanes = 1
        if (variant in ("aligned", "static") or realigns) and not self._is_second_pass:
            most = power_of_two_below(max(1, _MOST_STATE_BYTES // (state_bytes * channels)))
            self._lanes = min(layout.lanes(self._along, USUAL_VECTOR_BYTES), most)
        self.copies = self._lanes * channels
        self._side_by_side = -(-self._along.extent // self._lanes)
        self.threads = self._side_by_side * layout.result_count // (self._along.extent * channels)
        self.fewest_side_by_side = min(self._side_by_side, max(1, LINE_BYTES // (self.copies * layout.element_bytes)))
        """That read a whole cache line, if there is one."""

    def result_loops(self, stage: Stage) -> ChosenLoops:
        """A second pass has none, since a printed schedule could not name its reduction beside them."""
        choice = ChosenLoops(stage.name)
        inner = [each.name for each in (self._along, self._channel) if each]
        names = [variable.symbol.name for variable, _ in stage.pure]
        if names[-len(inner) :] != inner and not self._is_second_pass:
            choice.add("reorder", *(name for name in names if name not in inner), *inner)
        if self._channel:
            choice.add("vectorize", self._channel.name)
        if self._lanes > 1:
            choice.add("vectorize", self._along.name, self._lanes, tail="spread")
        else:
            choice.reason = why_scalar(self._variant)
        return choice

    def team_sizes(self) -> list[int]:
        """Narrow rows need many, to fill a warp with neighbouring rows."""
        longest = max(each.extent for each in self._layout.terms)
        side_by_side = min(self.fewest_side_by_side, 8) if self._is_second_pass else self.fewest_side_by_side
        most = min(BLOCK_THREADS // side_by_side, power_of_two_above(longest / 2))
        fewest = min(most, max(1, 32 // self._side_by_side))
        usual = power_of_two_above(FILLING_THREADS / self.threads)
        return list(dict.fromkeys(min(most, max(fewest, each)) for each in (usual, 2 * usual, 8 * usual, usual // 2)))


def _state_bytes(layout: ReductionLayout) -> int:
    return sum(max(WORD_BYTES, each.bytes) for each in state_types(layout.node))


def _term_loops(layout: ReductionLayout, layouts: Sequence[ReductionLayout], rows: int, copies: int) -> ChosenLoops:
    choice, terms, order = ChosenLoops(layout.node.reduction.name), layout.terms, layout.node.reduction.variables
    down = _loop_on_threads(layout, rows)
    others = [each for each in terms if each is not down and not layout.has_dependent_bounds]
    unroll = in_flight(layouts, copies, -(-down.extent // rows))
    # If the threads take a step or two of that loop, the loads in flight come from another.
    inner = [each for each in others if in_flight(layouts, copies, each.extent) > unroll][:1]
    wanted = [*(each for each in reversed(others) if each not in inner), down, *inner]
    if others and [each.loop.variable for each in wanted] != [*order]:
        choice.add("reorder", *(each.name for each in wanted))
    _share_terms(choice, down.name, rows, 1 if inner else unroll)
    for each in inner:
        share(choice, each.name, 1, in_flight(layouts, copies, each.extent))
    return choice


def _loop_on_threads(layout: ReductionLayout, rows: int) -> Walk:
    # The nearest loop in memory that is long enough for the threads.
    down = max(layout.terms, key=lambda each: min(each.extent, rows * IN_FLIGHT))
    if layout.has_dependent_bounds:
        return next(each for each in layout.terms if each.loop.variable is layout.node.reduction.variables[-1])
    return down


def _share_terms(choice: ChosenLoops, name: str, rows: int, unroll: int) -> None:
    if rows > 1:
        share(choice, name, rows, unroll, axis="y")
    elif unroll > 1:
        share(choice, name, rows, unroll)
