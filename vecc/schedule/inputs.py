"""A program's own directives, together with what the search needs to choose whatever they leave open."""

from __future__ import annotations

from vecc.analysis.index.facts import facts_of
from vecc.ir.errors import Error
from vecc.ir.expr import Expr
from vecc.ir.pipeline import Directive, Pipeline, StageName
from vecc.ir.plan import Variant
from vecc.ir.stage import Array, Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.auto.choice import ChosenLoops
from vecc.schedule.auto.features.bodies import Features
from vecc.schedule.auto.rules import Rules
from vecc.schedule.auto.search import Search
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.schedule.directives.loop_order import LOOP_DIRECTIVES
from vecc.schedule.directives.text import show_stage
from vecc.schedule.layouts import BufferLayouts
from vecc.targets import Options


class ScheduleInputs:
    """What rewrites and the scheduler ask about a program's directives, and the search for the rest."""

    def __init__(self, pipeline: Pipeline, options: Options, rules: Rules) -> None:
        self.directives, self.rules = pipeline.schedule, rules
        self.target, self.traced = options.target, options.trace
        self.options, self.search = options, Search(options)
        self.sizes = TypicalSizes(pipeline, dict(options.sizes))
        self.features = Features(self.sizes, self.target.has_threads)
        facts = facts_of(pipeline, options.specialize)
        self.layouts = BufferLayouts(pipeline.buffers, facts, options)
        self.declared = self.layouts.declared
        self.typical_variant: Variant = self.layouts.typical_variant(self.sizes) if options.specialize else "static"
        """The one for which stages are grouped into kernels."""
        self.functions = frozenset(func.name for func in pipeline.funcs)
        """Those that the program defines, and so that a directive can name."""
        self.written: dict[StageName, list[Directive]] = {}
        """The program's own directives for each stage's loops."""
        self.partials: dict[StageName, list[Directive]] = {}
        """Those that cut a generator into runs."""
        for directive in pipeline.schedule:
            if directive.name == "partials":
                self.partials.setdefault(directive.stage, []).append(directive)
            if directive.name in LOOP_DIRECTIVES or directive.name in ("atomic", "scan"):
                self.written.setdefault(directive.stage, []).append(directive)

    def directive(self, stage: StageName, name: str) -> Directive | None:
        """The program's call of that name on the stage, which it may make only once."""
        found = [each for each in self.directives if (each.stage, each.name) == (stage, name)]
        if len(found) > 1:
            raise Error(f"{show_stage(stage)} already has {name}()", found[1].span, "remove one of them")
        return found[0] if found else None

    def names(self, array: Array) -> bool:
        """Whether a directive or a trace names the function or any of its stages."""
        named = (name.func for each in self.directives for name in each.named_stages)
        return array.name in self.traced or array.name in named

    def is_automatic(self, stage: Stage, program: StagedProgram) -> bool:
        """Whether the compiler chooses its loops."""
        loops = [each for each in self.written.get(stage.name, ()) if each.name != "atomic"]
        return not loops and all(each.is_chosen for each in program.inside(stage))

    def may_rewrite(self, stage: Stage, program: StagedProgram) -> bool:
        """Whether no directive or trace relies on the form that it was written in."""
        is_named = stage.name in self.written or stage.array.name in self.traced
        return not is_named and not program.inside(stage) and not stage.recurrence and not stage.independent

    def is_atomic(self, stage: Stage, program: StagedProgram) -> bool:
        asked = any(directive.name == "atomic" for directive in self.written.get(stage.name, ()))
        return asked or (self.is_automatic(stage, program) and self.rules.wants_atomics(stage, self.features))

    def choose_for_reduction(self, node: Expr, variant: Variant) -> ChosenLoops:
        """Its written loops, or else those of a generator that no candidate names."""
        if (name := node.reduction.name) in self.written:
            return ChosenLoops(name, self.written[name])
        if node.reduction.is_window:
            return ChosenLoops(name)
        return self.rules.choose_for_reduction(node, variant, self.target)
