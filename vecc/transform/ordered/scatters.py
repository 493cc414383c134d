"""Choose how each scatter runs: as it is written, inverted, by its last writers, or sorted by key."""

from __future__ import annotations

from contextlib import suppress

from msgspec import Struct, field
from msgspec.structs import replace

from vecc.analysis.stages.dependence import independent_variables, is_order_free, without_spans
from vecc.ir.errors import Error
from vecc.ir.expr import variables
from vecc.ir.pipeline import ORDERED_DIRECTIVES, Directive
from vecc.ir.stage import Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.directives.text import show_stage
from vecc.schedule.schedule import Schedule
from vecc.transform.ordered.common import Refusal
from vecc.transform.ordered.folding import Folding
from vecc.transform.ordered.inverses import Inverse
from vecc.transform.ordered.last_writers import find_last_writers, gathered_by, scattered_by
from vecc.transform.ordered.scans import carry_scans
from vecc.transform.ordered.sorting import SortedSources
from vecc.transform.ordered.sources import Scatter, Table

_FEWEST_SOURCES = 8
"""Fewer take less time in turn than the launches that would order them."""
_ENOUGH_THREADS = 1 << 17
_SHORTEST_ROW_TO_SORT = 16
"""Atomics suit shorter rows, where they give the same result."""


class _Plan(Struct, frozen=True):
    stages: list[Stage]
    folded: list[Stage]
    """The stages before the scatter that these replace."""
    directives: list[Directive]
    last_writers: dict[object, Table] = field(default_factory=dict)


def order_scatters(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    for each in (each for each in schedule.directives if each.name in ORDERED_DIRECTIVES):
        if each.stage.update is None or each.stage.reduction is not None:
            raise Error(f"{each.name}() is for an update", each.span, f"call it on {each.stage.func}.update(0)")
    planner, chosen = _Planner(program, schedule), list(program.chosen)
    for stage in program.roots:
        chosen += planner.rewrite(stage)
    return replace(planner.folding.applied_to(program), chosen=tuple(chosen))


class _Planner:
    def __init__(self, program: StagedProgram, schedule: Schedule) -> None:
        self.folding, self.schedule = Folding(program, schedule), schedule
        self._last_writers: dict[object, Table] = {}
        """Scatters with the same keys, such as those of a cache's keys and values, share these."""

    def rewrite(self, stage: Stage) -> list[Directive]:
        """Gives what it chose."""
        asked = [
            each for name in ("sort", "last_writer", "invert") if (each := self.schedule.directive(stage.name, name))
        ]
        plan = self._as_asked(stage, *asked) if asked else self._cheapest(stage)
        if plan is None:
            return []
        self.folding.stages = [each for each in self.folding.stages if each not in plan.folded]
        self.folding.replace(stage.name, plan.stages)
        self._last_writers.update(plan.last_writers)
        return [] if asked else plan.directives

    def _as_asked(self, stage: Stage, directive: Directive, *others: Directive) -> _Plan:
        owner, options = show_stage(stage.name), dict(directive.options)
        if directive.arguments or not options.keys() <= ({"sparse"} if directive.name == "sort" else set()):
            usage = "write sort() or sort(sparse=True)" if directive.name == "sort" else f"write {directive.name}()"
            raise Error(f"wrong arguments for {directive.name}", directive.span, usage)
        try:
            if others or self.schedule.directive(stage.name, "atomic"):
                raise Refusal("it can have only one of sort(), last_writer(), invert() and atomic()")
            self.folding.require_free(stage, may_share=directive.name != "sort")
            scatter = Scatter(stage)
            if directive.name == "invert":
                return self._inverted(Inverse(scatter, self.schedule.sizes))
            if directive.name == "last_writer" and not scatter.overwrites:
                raise Refusal("earlier writers count too, since it reads itself or stores only part of a row")
        except Refusal as reason:
            raise reason.error(owner, directive) from None
        return (
            self._sorted(scatter, bool(options.get("sparse"))) if directive.name == "sort" else self._by_last(scatter)
        )

    def _cheapest(self, stage: Stage) -> _Plan | None:
        if not (scatter := self._worth_trying(stage)):
            return None
        definition, sizes = self._definition(scatter), self.schedule.sizes
        plans = {"in turn": _Plan([stage], [], [])}
        with suppress(Refusal):
            plans["inverted"] = self._inverted(Inverse(scatter, sizes))
        needs_order = len(plans) == 1 and self._is_too_serial(scatter)
        if needs_order and scatter.overwrites:
            plans["by last writers"] = self._by_last(scatter)
        elif needs_order:
            is_sparse = not definition and sizes.value(scatter.count) < sizes.value(scatter.keys)
            plans["sorted"] = self._sorted(scatter, is_sparse)

        def seconds(plan: _Plan) -> float:
            stages = [*(each for each in definition if each not in plan.folded), *plan.stages]
            return self.schedule.seconds(carry_scans(StagedProgram(()).with_roots(stages), self.schedule))

        best = self.schedule.search.cheapest(f"the order of {show_stage(stage.name)}", plans, seconds)
        if needs_order and definition and not best.directives:
            # No directive says "in turn", and loops for the definition would change what the other plan costs.
            self.folding.left_open.add(stage.name.func)
        return best

    def _worth_trying(self, stage: Stage) -> Scatter | None:
        is_free = stage.loops and self.folding.is_free(stage) and not self.schedule.directive(stage.name, "chunk")
        with suppress(Refusal):
            return Scatter(stage) if is_free and not _stays_put(stage) else None
        return None

    def _is_too_serial(self, scatter: Scatter) -> bool:
        """Whether neither its independent variables nor atomics would fill a GPU."""
        sizes, independent = self.schedule.sizes, independent_variables(scatter.stage)
        row = sizes.iterations(scatter.along_rows.values())
        threads = row * sizes.iterations(loop for loop in scatter.loops if loop.variable in independent)
        suits_atomics = row < _SHORTEST_ROW_TO_SORT and is_order_free(scatter.stage)
        is_long = sizes.value(scatter.count) >= _FEWEST_SOURCES
        return self.schedule.target.has_threads and is_long and threads < _ENOUGH_THREADS and not suits_atomics

    def _definition(self, scatter: Scatter) -> list[Stage]:
        return self.folding.definition_of(scatter.stage) if scatter.fills_rows else []

    def _inverted(self, inverse: Inverse) -> _Plan:
        folded = self._definition(inverse.scatter) if inverse.is_short else []
        return _Plan([inverse.stage(folded)], folded, [Directive(inverse.scatter.stage.name, "invert")])

    def _by_last(self, scatter: Scatter) -> _Plan:
        folded, directives = self._definition(scatter), [Directive(scatter.stage.name, "last_writer")]
        key = (bool(folded), *map(without_spans, (scatter.count, scatter.keys, scatter.key, scatter.lands)))
        known = self._last_writers.get(key)
        stages, last = ([], known) if known else find_last_writers(scatter, bool(folded))
        final = gathered_by(last, scatter, folded) if folded else scattered_by(last, scatter)
        return _Plan([*stages, final], folded, directives, {key: last})

    def _sorted(self, scatter: Scatter, is_sparse: bool) -> _Plan:
        folded, sources = [] if is_sparse else self._definition(scatter), SortedSources(scatter, is_sparse)
        directive = Directive(scatter.stage.name, "sort", options=(("sparse", 1),) * is_sparse)
        return _Plan([*sources.stages, sources.update(folded)], folded, [directive])


def _stays_put(stage: Stage) -> bool:
    """Whether its ordered loops update one element again and again, so that there is nothing to sort."""
    ordered = {loop.variable for loop in stage.loops} - set(independent_variables(stage))
    return ordered.isdisjoint(variables(*stage.assignments[0].indices))
