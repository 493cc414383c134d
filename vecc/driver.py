"""The whole compiler, in order."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from vecc.analysis.bounds.float_indices import stages_with_float_indices
from vecc.analysis.bounds.inference import infer_bounds
from vecc.analysis.index.facts import checks_of, facts_of, knowledge_of
from vecc.analysis.stages.extents import extent_setters, merged_sizes
from vecc.analysis.stages.planes import has_flat_reads, plane_sizes
from vecc.ir.errors import Error
from vecc.ir.expr import DATA_LEVEL
from vecc.ir.interning import forget_nodes_after
from vecc.ir.names import identifier, unused_name
from vecc.ir.on_demand import on_demand
from vecc.ir.pipeline import Pipeline, StageName
from vecc.ir.plan import Interface, Kernel, Launch, Plan, Step, Variant
from vecc.ir.stage import Stage
from vecc.ir.staged import Roots, StagedProgram
from vecc.ir.stmt import Block
from vecc.lower.context import Context
from vecc.lower.edges.gathers import split_gathers_from_edges
from vecc.lower.edges.partition import split_interior_from_edges
from vecc.lower.finish.guards import merge_guards
from vecc.lower.finish.hoist import hoist_invariants
from vecc.lower.finish.kernel import make_kernel, wide_buffers
from vecc.lower.finish.marks import remove_marks
from vecc.lower.finish.strength import reduce_strength
from vecc.lower.gpu.conversions import convert_by_adding
from vecc.lower.gpu.dots import use_dot_products
from vecc.lower.gpu.early_loads import load_early
from vecc.lower.gpu.limits import compare_with_limits
from vecc.lower.gpu.narrow import narrow_arithmetic
from vecc.lower.gpu.pack import pack_lanes
from vecc.lower.gpu.products import fuse_exact_products
from vecc.lower.gpu.quotients import share_reciprocals
from vecc.lower.gpu.sectors import fill_sectors
from vecc.lower.gpu.totals import keep_totals_in_registers
from vecc.lower.gpu.vector_masks import mask_whole_vectors
from vecc.lower.grid.indices import map_to_grid
from vecc.lower.lanes.expand import expand_lanes
from vecc.lower.lanes.long_sums import carry_long_sums
from vecc.lower.memory.accesses import choose_accesses
from vecc.lower.nests.forms import LoopForms
from vecc.lower.nests.stages import build_loop_nests
from vecc.lower.nests.trace import traces_of
from vecc.lower.storage import scratch_for
from vecc.lower.windows.slide import slide_loops
from vecc.schedule.auto.rules import Rules
from vecc.schedule.auto.search import Ranking
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.schedule.directives.text import show_directives
from vecc.schedule.merges import dense_merges
from vecc.schedule.schedule import Schedule
from vecc.schedule.variants import Variants, buffers_of
from vecc.sources import TextSource
from vecc.targets import Options, TargetName
from vecc.transform.fusion import fuse_kernels
from vecc.transform.old_values import keep_old_values
from vecc.transform.placement import attach_to_loops, choose_inlining
from vecc.transform.planes import Planes
from vecc.transform.specialize import known_values, specialized
from vecc.transform.staging import stages_of
from vecc.transform.stencils import plan_stencils
from vecc.transform.storage_order import order_for_readers, order_storage
from vecc.transform.windows import shorten_windows
from vecc.transform.word_atomics import widen_atomics

if TYPE_CHECKING:
    from vecc.verify import Verifier

Rewrite = Callable[[StagedProgram, Schedule], StagedProgram]


def _unless_plain(module: str, function: str) -> Rewrite:
    """For a rewrite that has nothing to do where all has become one definition without generators."""
    rewrite: Rewrite = on_demand(module, function)

    def if_needed(program: StagedProgram, schedule: Schedule) -> StagedProgram:
        is_one_stage = len(program.roots) == 1 and not (program.attachments or schedule.directives)
        return program if is_one_stage and program.roots[0].is_plain else rewrite(program, schedule)

    return if_needed


def _flatten_updates(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    rewrite: Rewrite = on_demand("transform.updates", "flatten_updates")
    is_asked = any(each.name == "with_updates" for each in schedule.directives)
    return rewrite(program, schedule) if is_asked or any(s.name.update is not None for s in program.roots) else program


def _choose_among_reads(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    rewrite: Rewrite = on_demand("transform.near_reads", "choose_among_reads")
    indices = (index for stage in program.roots for call in stage.calls() for index in call.args)
    return rewrite(program, schedule) if any(index.level >= DATA_LEVEL for index in indices) else program


REWRITES: dict[str, Rewrite] = {
    # First, so that all others see the axes as they lie in memory.
    "store_order": order_storage,
    # What it leaves is a plain definition to all others.
    "updates": _flatten_updates,
    # What it leaves is a stencil to all others.
    "near_reads": _choose_among_reads,
    # It adds stages, whose readers may then be inlined.
    "windows": shorten_windows,
    # It only adds directives, which `inline`, `attach` and `fuse` carry out.
    "stencils": plan_stencils,
    "inline": choose_inlining,
    # Only what is stored has an order.
    "read_order": order_for_readers,
    # What is inlined is seen whole, and no stage is inside another yet.
    "tables": on_demand("transform.tables", "tabulate_bytes"),
    # These fold what is inlined into an update, before anything else takes its stages.
    "bins": _unless_plain("transform.bins", "gather_bins"),
    "accumulations": _unless_plain("transform.accumulations", "accumulations_as_reductions"),
    "scatters": _unless_plain("transform.ordered.scatters", "order_scatters"),
    "scans": _unless_plain("transform.ordered.scans", "carry_scans"),
    "attach": attach_to_loops,
    "fuse": fuse_kernels,
    "rows": _unless_plain("transform.rows.choose", "fuse_rows"),
    # Only now is it known when each read happens.
    "old_values": keep_old_values,
    # It changes reductions, so it comes before those get kernels of their own.
    "vector_forms": on_demand("transform.vector_forms", "choose_vector_forms"),
    # After all inlining, since it relies on where each stage runs.
    "shared_generators": _unless_plain("transform.shared_generators", "share_generators"),
    "split_reductions": _unless_plain("transform.split_reductions", "split_reductions"),
    "word_atomics": widen_atomics,
    # Last, since it weighs each stage as it will run.
    "cache_tiles": on_demand("transform.cache_tiles", "fuse_into_tiles"),
}
"""Each takes the whole program to another with the same results."""

PASSES: dict[str, Callable[[Block, Context], Block]] = {
    # Edges are found while lanes are still loops, so that edge code can stay a loop.
    "partition": split_interior_from_edges,
    # Threads come before lanes, which then keep every barrier outside the guards.
    "grid": map_to_grid,
    # A vector's facts are still at hand, which a kept step loses with its branch.
    "masks": mask_whole_vectors,
    "vectorize": expand_lanes,
    # What the next iteration needs again is found among the nodes that all lanes share.
    "slide": slide_loops,
    # Lanes' indices now show which elements a loop updates in every iteration.
    "totals": keep_totals_in_registers,
    # Only now is it plain how many terms each accumulator takes.
    "sums": carry_long_sums,
    # Each lane has its own position by now, and reads are not yet grouped.
    "gathers": split_gathers_from_edges,
    # Widths are chosen from whole addresses, before anything is narrowed or handed to the launcher.
    "accesses": choose_accesses,
    # These seven rely on ranges in the program's own types, which `narrow` dissolves.
    "vectors": on_demand("lower.cpu.simd", "pack_vectors"),
    "trips": on_demand("lower.cpu.trips", "bound_trips"),
    "dots": use_dot_products,
    "products": fuse_exact_products,  # While each conversion is still a cast, which shows how many digits it gives.
    "conversions": convert_by_adding,
    "limits": compare_with_limits,
    "strength": reduce_strength,
    "pack": pack_lanes,
    "narrow": narrow_arithmetic,
    # No later pass needs a mark's facts, and a mark between two tests would keep them apart.
    "unmark": remove_marks,
    "guards": merge_guards,
    # Without marks, a variable's scope is plain.
    "early_loads": load_early,
    "quotients": share_reciprocals,
    "sectors": fill_sectors,
    "hoist": hoist_invariants,
}
"""Each takes the body of one kernel, in one variant, a step nearer to machine code."""
PASS_NAMES = ("stages", *REWRITES, "loops", *PASSES)


class Recipe(NamedTuple):
    """How to compile for one target. Its rewrites and passes keep the order that they have above."""

    scheduler: str
    """The package in `schedule/auto/` that has its `RULES`."""
    rewrites: tuple[str, ...]
    loop_forms: LoopForms
    passes: tuple[str, ...]

    @property
    def rules(self) -> Rules:
        rules: Rules = import_module(f"vecc.schedule.auto.{self.scheduler}").RULES
        return rules


_RESPELL = ("store_order", "updates", "near_reads", "windows")
_PLACE = ("tables", "bins", "accumulations", "scatters", "scans", "attach", "fuse", "rows", "old_values")
_SPLIT = ("shared_generators", "split_reductions", "word_atomics")
_GPU_REWRITES = (*_RESPELL, "stencils", "inline", *_PLACE, *_SPLIT)
_CPU_REWRITES = (*_RESPELL, "inline", "read_order", *_PLACE, "vector_forms", *_SPLIT, "cache_tiles")
_GPU_START = ("partition", "grid", "masks", "vectorize", "slide", "totals", "sums", "gathers", "accesses")
_FINISH = ("unmark", "guards", "hoist")
_GPU_FINISH = ("strength", "pack", "narrow", "unmark", "guards", "early_loads", "quotients")
RECIPES: dict[TargetName, Recipe] = {
    "cuda": Recipe(
        "gpu",
        _GPU_REWRITES,
        LoopForms(),
        (*_GPU_START, "dots", "products", "conversions", "limits", *_GPU_FINISH, "sectors", "hoist"),
    ),
    "amdgcn": Recipe("gpu", _GPU_REWRITES, LoopForms(), (*_GPU_START, *_GPU_FINISH, "hoist")),
    "cpu": Recipe(
        "cpu",
        _CPU_REWRITES,
        LoopForms(on_demand("lower.cpu.rows", "cover_row"), on_demand("lower.cpu.accumulators", "reduce_in_lanes")),
        ("partition", "grid", "vectorize", "slide", "sums", "accesses", "vectors", "trips", "strength", *_FINISH),
    ),
}


def _verifier_for(pipeline: Pipeline, options: Options) -> Verifier | None:
    """Tests and the fuzzer switch it on. Users do not pay even for its import."""
    if os.environ.get("VECC_VERIFY") != "1":
        return None
    from vecc.verify import Verifier

    return Verifier(pipeline, options.target)


def compile_source(text: str, file: str, options: Options) -> Program:
    return Program(TextSource.with_imports(file, text).pipeline(options), options)


def interface_of(pipeline: Pipeline, options: Options) -> Interface:
    """Checks the pipeline. Only a schedule or a trace that the user wrote makes it worth scheduling for that."""
    if pipeline.schedule or options.trace:
        plan = replace(Program(pipeline, options).plan, scratch=(), steps=())
    else:
        facts = facts_of(pipeline, options.specialize)
        knowledge_of(facts, pipeline.buffers)
        checks = (*dict.fromkeys(checks_of(facts, pipeline.buffers)), *infer_bounds(pipeline).checks)
        plan = Plan.declared(pipeline, checks)
    sizes = {size for buffer in pipeline.buffers for size in buffer.shape if size.level}
    is_automatic = not pipeline.schedule and not options.trace
    merges_rows = is_automatic and bool(sizes) and sizes <= merged_sizes(pipeline)
    planes = plane_sizes(pipeline) if is_automatic else ()
    extents, is_flat = extent_setters(pipeline), has_flat_reads(pipeline, planes)
    return Interface(plan, pipeline.facts, extents, is_automatic, merges_rows, planes, is_flat)


def _named_stages(pipeline: Pipeline) -> set[StageName]:
    return {name for directive in pipeline.schedule for name in directive.named_stages}


class _Source(NamedTuple):
    """What one step's kernels are made from."""

    roots: Roots
    stages: list[Stage]
    """The roots, and all that is computed inside them."""
    variants: Variants


class Program:
    """A scheduled pipeline. Its kernels are lowered on demand, so that a call pays only for the variant it needs."""

    def __init__(self, pipeline: Pipeline, options: Options) -> None:
        self.pipeline, self.options = pipeline, options
        forget_nodes_after(self)
        facts = facts_of(pipeline, options.specialize)
        constants = known_values(pipeline, knowledge_of(facts, pipeline.buffers), dict(options.constants))
        orders = {each.buffer: each.order for each in options.layouts if list(each.order) != sorted(each.order)}
        self.planes = Planes.of(pipeline, options)
        if self.planes:
            pipeline, options = self.planes.as_rows(pipeline, constants, orders), self.planes.for_rows(options)
        elif constants or orders:
            pipeline = specialized(pipeline, constants, orders)
        self.specialized = pipeline
        self._verifier = _verifier_for(pipeline, options)
        bounds = infer_bounds(pipeline)
        self._recipe = RECIPES[options.target.name]
        self._kernels: dict[tuple[str, Variant], Kernel] = {}
        staged = stages_of(pipeline, bounds, _named_stages(pipeline))
        try:
            steps = self._scheduled_steps(staged, Schedule(pipeline, options, self._recipe.rules))
        except Error:
            # Tiles are planned before their loops are checked, and must not refuse a program that runs without them.
            # Tests should still see a plan that is refused.
            if self._verifier:
                raise
            steps = self._scheduled_steps(staged, Schedule(pipeline, options, self._recipe.rules, may_tile=False))

        # A written schedule is checked now, and may add facts of its own.
        buffers = self.pipeline.buffers
        checks = checks_of(facts, buffers)
        for step in steps if pipeline.schedule else ():
            checks += self._lower(step, step.variants[-1], "loops")[1].checks
        checks = [*dict.fromkeys(checks), *bounds.checks]
        traces, logs = traces_of(options.trace, self._stages())
        scratch = (*scratch_for([root for source in self._sources.values() for root in source.roots]), *logs)
        self.plan = replace(Plan.declared(self.pipeline, tuple(checks)), scratch=scratch, steps=steps, traces=traces)
        if self.planes:
            self.plan = self.planes.plan_for_call(replace(self.plan, checks=bounds.checks), checks_of(facts, buffers))
        if self._verifier:
            self._verifier.check_plan(self.plan)

    def _scheduled_steps(self, program: StagedProgram, schedule: Schedule) -> tuple[Step, ...]:
        self._staged = dict(self._rewrite(program, schedule))
        *_, staged = self._staged.values()
        self._scheduler = schedule.scheduler(staged)
        self._sources: dict[str, _Source] = {}
        return tuple(map(self._step, staged.kernels))

    def _rewrite(self, program: StagedProgram, schedule: Schedule) -> Iterator[tuple[str, StagedProgram]]:
        """The program as it comes, and after each rewrite."""
        for name in ("stages", *self._recipe.rewrites):
            program = program if name == "stages" else REWRITES[name](program, schedule)
            if self._verifier:
                self._verifier.after_rewrite(name, program)
            yield name, program

    def _stages(self) -> list[Stage]:
        return [stage for source in self._sources.values() for stage in source.stages]

    def _step(self, roots: Roots) -> Step:
        staged, last = self._scheduler.program, roots[-1]
        update = "" if last.name.update is None else f"_update{last.name.update}"
        plan = self.options.plan_name and f"_for_{self.options.plan_name}"
        name = unused_name(identifier(last.name.func + update + plan), self._sources)
        stages = [stage for root in roots for stage in staged.stages_with(root)]
        schedule, buffers = self._scheduler.schedule, buffers_of(stages)
        if not self.options.specialize:
            self._sources[name] = _Source(roots, stages, Variants(buffers, schedule.layouts.declared, schedule.layouts))
            return Step(name, ("static",))
        may_merge = len(roots) == 1 and schedule.is_automatic(last, staged) and not self.options.trace
        # A GPU's block with a private copy takes a set number of rows, and so would have all of a merged one.
        may_merge &= not (schedule.target.has_threads and self._scheduler.nests(roots, "aligned")[0].loops.privatized)
        merges = dense_merges(last, self.specialized) if may_merge and not last.recurrence else ()
        declared = schedule.layouts.knowledge_for(self._scheduler.nests(roots, "aligned"), merges)
        variants = Variants(buffers, declared, schedule.layouts, bool(merges))
        self._sources[name] = _Source(roots, stages, variants)
        return Step(name, variants.needed(self._scheduler.can_go_wide(roots)), merges)

    def _lower(self, step: Step, variant: Variant, last_pass: str = "") -> tuple[Block, Context]:
        """Only lowering knows all the limits, such as that of shared memory. If it refuses, other loops are tried."""
        try:
            return self._lower_as_chosen(step, variant, last_pass)
        except Error:
            for _ in self._scheduler.fall_back(self._sources[step.name].roots, variant):
                with suppress(Error):
                    return self._lower_as_chosen(step, variant, last_pass)
            raise

    def _lower_as_chosen(self, step: Step, variant: Variant, last_pass: str) -> tuple[Block, Context]:
        source = self._sources[step.name]
        context = Context(self._lowering_options, source.variants.knowledge(variant, step.variants))
        context.may_decline = variant == "aligned" and "unaligned" in step.variants
        context.may_limit_sizes = variant in step.variants[:-1]
        padded = [fact.owns_padding for fact in self.pipeline.facts if fact.owns_padding]
        body = build_loop_nests(self._scheduler.nests(source.roots, variant), padded, self._recipe.loop_forms, context)
        verifier = self._verifier and self._verifier.for_lowering(f"{step.name} ({variant})")
        for name in ("loops", *self._recipe.passes):
            body = body if name == "loops" else PASSES[name](body, context)
            if verifier:
                verifier.after_pass(name, body)
            if name == last_pass:
                break
        return body, context

    def kernel(self, step: Step, variant: Variant) -> Kernel:
        if (step.name, variant) not in self._kernels:
            source, (body, context) = self._sources[step.name], self._lower(step, variant)
            when = source.variants.conditions(variant, step.variants, wide_buffers(body) | context.peeled_to)
            kernel = make_kernel(
                identifier(f"{self.pipeline.name}_{step.name}_{variant}"), variant, when, body, context
            )
            if self._verifier:
                self._verifier.check_kernel(kernel)
            self._kernels[step.name, variant] = replace(kernel, needs_exact_floats=self._needs_exact_floats(source))
        return self._kernels[step.name, variant]

    @property
    def _lowering_options(self) -> Options:
        """Without what only steers the schedule, so that equal schedules give equal kernels."""
        return replace(
            self.options,
            sizes=(),
            plane_length=int(bool(self.planes)),
            layouts=(),
            gpu=None,
            picks=(),
            random_picks=None,
        )

    def kernel_key(self, step: Step, variant: Variant) -> str:
        """Among the programs of one pipeline, kernels with one key are the same. It needs no lowering."""
        from vecc.ir.fingerprint import fingerprint

        source = self._sources[step.name]
        nests, is_exact = self._scheduler.nests(source.roots, variant), self._needs_exact_floats(source)
        layouts = [source.variants.assumptions(variant, step.variants), *source.variants.declared.values]
        # The merges decide which of the declared bounds the kernel may rely on.
        own = (step.name, step.variants, step.merges, variant)
        return fingerprint((self._lowering_options, own, is_exact, layouts, nests))

    def is_first_choice(self, step: Step, variant: Variant) -> bool:
        """If not, lowering has refused the loops that its key stood for."""
        self.kernel(step, variant)
        return not self._scheduler.has_fallen_back(self._sources[step.name].roots, variant)

    def _needs_exact_floats(self, source: _Source) -> bool:
        return self.options.fast_math and not self._with_float_indices.isdisjoint(source.stages)

    @cached_property
    def _with_float_indices(self) -> set[Stage]:
        return stages_with_float_indices(self._stages())

    def launch(self, step: Step, variant: Variant) -> Launch:
        return self.kernel(step, variant).launch

    def stages_of(self, step: Step) -> list[Stage]:
        """What its kernel computes: each root, then all that is inside it."""
        return self._sources[step.name].stages

    def kernels(self) -> list[Kernel]:
        return [self.kernel(step, variant) for step in self.plan.steps for variant in step.variants]

    def dump(self, pass_name: str) -> str:
        """The program, or every kernel, as it stands at one of `PASS_NAMES`, whether or not this target runs that."""
        from vecc.ir.dump import show_block, show_staged

        so_far = PASS_NAMES[: PASS_NAMES.index(pass_name) + 1]
        last = [name for name in (*self._staged, "loops", *self._recipe.passes) if name in so_far][-1]
        if last in self._staged:
            return show_staged(self._staged[last]) + "\n"
        parts = []
        for step in self.plan.steps:
            for variant in step.variants:
                body, _ = self._lower(step, variant, last)
                parts.append(f"# {step.name}, {variant}\n{show_block(body)}\n")
        return "\n".join(parts)

    def predicted_seconds(self, step: Step, variant: Variant) -> float:
        """As the search saw it, at the typical sizes."""
        return self._scheduler.seconds(self._sources[step.name].roots, variant)

    def seconds_at(self, sizes: Mapping[str, int]) -> float:
        """The predicted time of its kernels as they are, at other typical sizes."""
        return self._scheduler.seconds_at(TypicalSizes(self.specialized, sizes))

    @property
    def rankings(self) -> dict[str, Ranking]:
        """The search's decisions so far. Those of a variant's loops are made when it is first lowered."""
        return self._scheduler.schedule.search.rankings

    def schedule_text(self) -> str:
        """The directives that the compiler chose for the first variant, to add to those that the program has."""
        variant = self._scheduler.schedule.typical_variant
        for step in (each for each in self.plan.steps if variant in each.variants):
            self.kernel(step, variant)
        return self.first_choices_text()

    def first_choices_text(self) -> str:
        """The same without lowering anything, and so with any loops that lowering has yet to refuse."""
        chosen = self._scheduler.chosen_directives(self._scheduler.schedule.typical_variant)
        return show_directives(chosen, {func.name for func in self.pipeline.funcs})
