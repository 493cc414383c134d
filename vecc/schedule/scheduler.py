"""The loops of each kernel for a variant: those that the program writes, and the cheapest candidate for the rest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import get_args

from msgspec.structs import replace

from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import row_axis
from vecc.ir.errors import Error
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.plan import Variant
from vecc.ir.stage import Nest, Stage
from vecc.ir.staged import Roots, StagedProgram
from vecc.ir.stmt import WRITTEN_OUT
from vecc.schedule.auto.choice import Candidate, ChosenLoops
from vecc.schedule.auto.features.bodies import Features
from vecc.schedule.auto.rules import Situation
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.schedule.directives.text import show_stage
from vecc.schedule.inputs import ScheduleInputs
from vecc.schedule.nests import ScheduledRoot, schedule_root
from vecc.schedule.variants import buffers_of

Candidates = dict[tuple[object, ...], dict[str, ScheduledRoot]]
"""The legal candidates by label, for each root with what is inside it, in each variant."""
_MOST_FALLBACKS = 4
"""Each is lowered before a program that is past a limit under any loops is refused."""


class Scheduler:
    def __init__(self, program: StagedProgram, inputs: ScheduleInputs, tried: Candidates) -> None:
        """Programs that share stages can share `tried`."""
        self.program, self.schedule, self._tried = program, inputs, tried
        self._fallbacks: dict[tuple[Stage, Variant], dict[str, ScheduledRoot]] = {}
        """What a root has in place of its candidates, where lowering refused the one that was taken."""

    def nests(self, kernel: Roots, variant: Variant) -> list[Nest]:
        return [self._best(stage, variant).nest for stage in kernel]

    def fall_back(self, kernel: Roots, variant: Variant) -> Iterator[None]:
        """Takes other loops for the kernel at each step: the next cheapest few, and then the default ones.

        If the caller runs through them all, the first choice holds again.
        """
        for stage in kernel:
            first = self._best(stage, variant)
            others = [pair for pair in self._candidates(stage, variant).items() if pair[1] is not first]
            others = sorted(others, key=lambda pair: pair[1].seconds)[:_MOST_FALLBACKS]
            with suppress(Error):
                default = schedule_root(stage, Candidate(""), first.situation, self.schedule)
                others += [("", default)] if default.choices != first.choices else []
            for label, other in others:
                self._fallbacks[stage, variant] = {label: other}
                yield
            self._fallbacks.pop((stage, variant), None)

    def has_fallen_back(self, kernel: Roots, variant: Variant) -> bool:
        return any((stage, variant) in self._fallbacks for stage in kernel)

    def seconds(self, kernel: Roots, variant: Variant) -> float:
        """As predicted, with its launch."""
        return sum(self._best(stage, variant).seconds for stage in kernel)

    def seconds_at(self, sizes: TypicalSizes) -> float:
        """Of the whole program with the loops that were chosen, at sizes that they were not chosen for."""
        features, rules = Features(sizes, self.schedule.target.has_threads), self.schedule.rules
        chosen = (self._best(stage, self.schedule.typical_variant) for stage in self.program.roots)
        return sum(rules.seconds(each.nest, replace(each.situation, features=features)) for each in chosen)

    def can_go_wide(self, kernel: Roots) -> bool:
        """Whether a thread's straight-line code may touch two elements of one row.

        If not, alignment gains it nothing.
        """
        nests = [each for nest in self.nests(kernel, "aligned") for each in nest.with_producers()]
        leaves = [leaf for nest in nests for loops in (nest.loops, *nest.reductions.values()) for leaf in loops.leaves]
        points = {(call.ref.func, call.args) for nest in nests for call in nest.stage.calls()}
        rows = [(array, indices[: row_axis(array)]) for array, indices in points if array.buffer]
        has_runs = any(nest.loops.scan and nest.loops.scan.steps > 1 for nest in nests)
        return has_runs or any(leaf.kind in WRITTEN_OUT for leaf in leaves) or len(set(rows)) < len(rows)

    def chosen_directives(self, variant: Variant) -> list[Directive]:
        """All that the program did not say itself."""
        by_root = [self._choices_of(root, variant) for root in self.program.roots]
        choices = {choice.stage: choice for own in by_root for choice in own}
        unsaid = _beyond_directives(by_root, choices)
        found = [each for each in self.program.chosen if each.name != "partials" or each.stage not in unsaid]
        found += [each for name, choice in choices.items() if name not in unsaid for each in choice.directives]
        found = [each for each in found if each.name != "atomic" or not self.schedule.directive(each.stage, "atomic")]
        return self._without_left_open(found, by_root)

    def _without_left_open(
        self, found: Sequence[Directive], by_root: Sequence[Sequence[ChosenLoops]]
    ) -> list[Directive]:
        left_open = self._left_open({name for own in by_root for name in self._resting_on_added_stage(own)})
        return [each for each in found if left_open.isdisjoint(_functions_named(each))]

    def _choices_of(self, root: Stage, variant: Variant) -> list[ChosenLoops]:
        """With an empty one for each generator that stays serial."""
        own = self._best(root, variant).choices
        nodes = (node for stage in self.program.stages_with(root) for node in reductions_in(*stage.expressions()))
        names = dict.fromkeys(node.reduction.name for node in nodes if not node.reduction.is_second_pass)
        return [*own, *(ChosenLoops(name) for name in names if all(each.stage != name for each in own))]

    def _resting_on_added_stage(self, choices: Sequence[ChosenLoops]) -> list[str]:
        """The functions whose generators run in single threads of a stage that the compiler added.

        Their loops do not say which lanes that stage has, and no directive can name it.
        """
        generators = [each for each in choices if each.stage.reduction is not None and each.directives]
        added = [each for each in choices if each.stage.func not in self.schedule.functions and each.directives]
        is_serial = all(step.name != "gpu_threads" for each in generators for step in each.directives)
        rests = self.schedule.target.has_threads and is_serial and any(each.stage.reduction is None for each in added)
        return [each.stage.func for each in generators] if rests else []

    def _left_open(self, more_functions: set[str]) -> set[str]:
        """With all that shares a kernel with one of them, since part of a kernel's schedule would mean another."""
        found, program = {*self.program.left_open, *more_functions}, self.program
        kernels = [
            {name for root in kernel for stage in program.stages_with(root) for name in _functions_of(stage)}
            for kernel in (program.kernels if found else ())
        ]
        kernels += [set(_functions_named(each)) for each in program.chosen if each.name == "compute_with"]
        while more := [names for names in kernels if names & found and names - found]:
            found.update(*more)
        return found

    def _best(self, stage: Stage, variant: Variant) -> ScheduledRoot:
        question = f"the loops of {show_stage(stage.name)} ({variant})"
        options = self._fallbacks.get((stage, variant)) or self._candidates(stage, variant)
        return self.schedule.search.cheapest(question, options, lambda each: each.seconds)

    def _candidates(self, stage: Stage, variant: Variant) -> dict[str, ScheduledRoot]:
        stages = self.program.stages_with(stage)
        places = [(each.host, each.loop) for host in stages for each in self.program.inside(host)]
        key = (variant, self.program.tiles.get(stage), *stages, *places)
        if key not in self._tried:
            self._tried[key] = self._legal_candidates(stage, variant)
        return self._tried[key]

    def _legal_candidates(self, stage: Stage, variant: Variant) -> dict[str, ScheduledRoot]:
        """Where the buffers' layouts differ, the candidates for each kind of layout compete."""
        inputs, layouts = self.schedule, self.schedule.layouts
        buffers = [each for each in buffers_of(self.program.stages_with(stage)) if each.shape]
        own = {each.name: layouts.variant_of(each, variant) for each in buffers}
        kinds = {*own.values()} or {variant}
        if kinds == {"strided"} and variant != "strided":
            kinds.add("aligned")  # The gaps may be short and known.
        situation = Situation(
            variant, inputs.options, inputs.features, self.program, inputs.written, buffer_variants=own
        )
        situation = replace(
            situation, narrow_boundaries=layouts.narrow_boundaries(), cheapest_inside=self._cheapest_inside
        )
        if len(kinds) == 1:
            return self._candidates_in(stage, replace(situation, variant=kinds.pop()))
        # A tie goes to the first, and stores suffer most from the wrong kind.
        output = stage.array.buffer
        first = own.get(stage.array.name, "aligned")
        order = sorted(kinds, key=lambda kind: (kind != first, get_args(Variant).index(kind)))
        by_kind = {kind: self._candidates_in(stage, replace(situation, variant=kind)) for kind in order}
        may_peel = output and first == "unaligned" and layouts.keeps_rows_in_step(output)
        found = self._peeled(stage, by_kind.get("aligned", {})) if may_peel else {}
        for kind, candidates in by_kind.items():
            found |= {f"{label}, as if {kind}".lstrip(", "): each for label, each in candidates.items()}
        return found

    def _peeled(self, stage: Stage, candidates: Mapping[str, ScheduledRoot]) -> dict[str, ScheduledRoot]:
        """The same loops with vectors that start at the output's own boundary, which keeps every access wide."""
        found = {}
        for label, each in candidates.items():
            loops = [replace(choice, directives=list(map(_with_peel, choice.directives))) for choice in each.choices]
            with suppress(Error):
                peeled = Candidate(f"{label}, peeled".lstrip(", "), loops)
                found[peeled.label] = schedule_root(stage, peeled, each.situation, self.schedule)
        return found

    def _cheapest_inside(self, stage: Stage, situation: Situation) -> Candidate:
        if (key := ("inside", situation.variant, stage)) not in self._tried:
            alone = replace(situation, program=StagedProgram(((stage,),)), is_root=False)
            self._tried[key] = self._candidates_in(stage, alone)
        found, question = self._tried[key], f"the loops of {show_stage(stage.name)} in a tile ({situation.variant})"
        label = self.schedule.search.cheapest(
            question, {each: each for each in found}, lambda each: found[each].seconds
        )
        return Candidate(label, found[label].choices)

    def _candidates_in(self, stage: Stage, situation: Situation) -> dict[str, ScheduledRoot]:
        inputs, found = self.schedule, {}
        families = [inputs.rules.for_scans] if stage.recurrence else inputs.rules.families
        families = families if inputs.is_automatic(stage, situation.program) else ()
        for candidate in (candidate for family in families for candidate in family(stage, situation)):
            with suppress(Error):
                found[candidate.label] = schedule_root(stage, candidate, situation, inputs)
        return found or {"": schedule_root(stage, Candidate(""), situation, inputs)}


def _beyond_directives(
    by_root: Sequence[Sequence[ChosenLoops]], choices: Mapping[StageName, ChosenLoops]
) -> set[StageName]:
    """The stages of each root whose loops no directives can give."""
    # A generator that is inlined into two kernels has one name, so no directive can give it different loops.
    disputed = {each.stage for own in by_root for each in own if each.directives != choices[each.stage].directives}
    return {each.stage for own in by_root if any(each.stage in disputed for each in own) for each in own}


def _functions_of(stage: Stage) -> list[str]:
    """With those whose generators were inlined into it."""
    inlined = (node.reduction.name.func for node in reductions_in(*stage.expressions()))
    return [stage.name.func, *(each.target.func.name for each in stage.assignments), *inlined]


def _functions_named(directive: Directive) -> list[str]:
    return [each.func for each in directive.named_stages]


def _with_peel(directive: Directive) -> Directive:
    options = tuple(("tail", "peel") if option == ("tail", "spread") else option for option in directive.options)
    return replace(directive, options=options)
