"""Apply the directives of a kernel's own stage: those that the program writes, and one candidate's for the rest.

A `Stage` goes in, and a `Nest` comes out: the stage with its splits, its loops in order and what each runs on, the same
for each of its reductions, and the nests of the arrays that are computed inside it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.stages.dependence import running_reads
from vecc.analysis.stages.reads import reduction_loops, reductions_around, unrolled_trips
from vecc.ir.copies import through_copy
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.folds import is_long_list
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.plan import Variant
from vecc.ir.stage import MAX_LANES, Axis, Loops, Nest, Producer, Stage
from vecc.ir.staged import Attachment
from vecc.ir.stmt import LoopKind
from vecc.schedule.auto.choice import Candidate, ChosenLoops
from vecc.schedule.auto.rules import Rules, Situation
from vecc.schedule.directives.edits import fuller_vectors
from vecc.schedule.directives.legality import ComputeLevel, check_reductions, reduction_order, stage_order
from vecc.schedule.directives.loop_order import LoopOrder
from vecc.schedule.directives.mapping import map_outer_loops, share_among_threads
from vecc.schedule.directives.partials import is_folded
from vecc.schedule.inputs import ScheduleInputs

_ON_THREADS = (LoopKind.THREAD, LoopKind.GRID, LoopKind.ALL_THREADS)

Hosted = Mapping[Attachment, tuple[LoopOrder, Axis]]
"""The loop that each array is computed in."""


def _copies(stage: Stage, choice: ChosenLoops, level: ComputeLevel) -> int:
    """How many times the choice's lanes and unrolling write the stage's body out."""
    loops = stage.all_loops()
    return stage_order(stage, choice.directives, level)[1].copies(loops)


def _host_loops(inside: Sequence[Attachment], of_stage: LoopOrder, reductions: Mapping[StageName, LoopOrder]) -> Hosted:
    hosts = {each: reductions.get(each.host, of_stage) for each in inside}
    return {each: (host, host.axis_named(each.loop, each.directive.span)) for each, host in hosts.items()}


class ScheduledRoot(Struct, dict=True):
    nest: Nest
    choices: list[ChosenLoops]
    """All that the program did not say itself."""
    situation: Situation
    rules: Rules

    @cached_property
    def seconds(self) -> float:
        return self.rules.seconds(self.nest, self.situation)


def schedule_root(stage: Stage, candidate: Candidate, situation: Situation, inputs: ScheduleInputs) -> ScheduledRoot:
    """Raises an `Error` if the directives are not legal."""
    builder = _NestBuilder(candidate, situation, inputs)
    nest = builder.nest(stage, situation.variant, "root")
    return ScheduledRoot(nest, list(builder.chosen.values()), situation, inputs.rules)


class _NestBuilder:
    def __init__(self, candidate: Candidate, situation: Situation, inputs: ScheduleInputs) -> None:
        self.situation, self.program, self.schedule, self.target = situation, situation.program, inputs, inputs.target
        self._given = {loops.stage: loops for loops in candidate.loops}
        self.chosen: dict[StageName, ChosenLoops] = {}
        self._copy_loops: dict[Stage, ChosenLoops] = {}
        """The loops of each copy that a choice asked for."""
        self._tiled = set(self.program.tiles)
        """The stages whose loops the compiler chooses, although they are inside another or have others inside."""

    def nest(self, stage: Stage, variant: Variant, level: ComputeLevel) -> Nest:
        """Reductions are scheduled first, since those that take threads limit what the stage's own loops can do."""
        is_automatic = stage in self._tiled or (level == "root" and self.schedule.is_automatic(stage, self.program))
        if stage in self._tiled and level != "root":
            self._given |= {loops.stage: loops for loops in self.situation.cheapest_inside(stage, self.situation).loops}
        nodes = [node for node in walk(stage.expressions()) if node.op is Op.REDUCTION]
        choices, orders = self._reduction_loops(nodes, stage, variant, is_automatic)
        shared = [node for node in nodes if orders[node.reduction.name].first(LoopKind.THREAD)]

        written = self.schedule.written.get(stage.name, [])
        if stage.name in self._given:
            choice = self.chosen[stage.name] = self._given[stage.name]
        elif is_automatic and not stage.recurrence:
            unrolled = (orders[node.reduction.name].copies(reduction_loops(node)) for node in nodes)
            choice = self._for_stage(stage, shared, max(unrolled, default=1), level)
        else:
            choice = self._copy_loops.get(stage) or ChosenLoops(stage.name)
        stage, inside = self._with_staged_copies(stage, choice)
        stage, order, combines = stage_order(stage, [*written, *choice.directives], level)

        hosted = _host_loops(inside, order, orders)
        self._map_remaining_loops(order, hosted, level, has_shared_reductions=bool(shared))

        def finished(own: LoopOrder, made: ChosenLoops, combines: tuple[Op, ...] = ()) -> Loops:
            producers = tuple(self._producers(own, order, hosted, variant, level))
            return Loops(
                own.roots, (*own.transforms,), (*own.leaves,), combines, own.privatized, producers, made.reason
            )

        loops = finished(order, choice, combines)
        if stage.recurrence:
            from vecc.schedule.directives.scans import checked_scan

            asked = next((each for each in (*written, *choice.directives) if each.name == "scan"), None)
            return Nest(stage, replace(loops, scan=checked_scan(asked, stage, order)))
        reductions = {name: finished(own, choices[name]) for name, own in orders.items()}
        return Nest(stage, loops, reductions, fuller_vectors(stage, written, loops, self.target.vector_bytes))

    def _reduction_loops(
        self, nodes: Sequence[Expr], stage: Stage, variant: Variant, is_automatic: bool
    ) -> tuple[dict[StageName, ChosenLoops], dict[StageName, LoopOrder]]:
        """The directives of each of the stage's reductions, and the loops that they make."""
        choices = {
            node.reduction.name: self._for_reduction(node, nodes, stage, variant, is_automatic) for node in nodes
        }
        # Inlining makes copies of a generator, which share its loops. Some may have a constant length and others not.
        for name in {node.reduction.name for node in nodes if unrolled_trips(node)}.difference(self.schedule.written):
            is_unrolled = any(each.name == "unroll" for each in choices[name].directives)
            if is_unrolled and not all(unrolled_trips(node) for node in nodes if node.reduction.name == name):
                choices[name] = self.chosen[name] = ChosenLoops(name)
        orders = {node.reduction.name: reduction_order(node, choices[node.reduction.name].directives) for node in nodes}
        check_reductions(nodes, orders, stage)
        return choices, orders

    def _map_remaining_loops(
        self, order: LoopOrder, hosted: Hosted, level: ComputeLevel, has_shared_reductions: bool
    ) -> None:
        if level == "root":
            map_outer_loops(order, {axis for host, axis in hosted.values() if host is order}, self.target)
        elif level == "block" and not has_shared_reductions and not hosted and self.target.has_threads:
            share_among_threads(order)

    def _for_reduction(
        self, node: Expr, nodes: Sequence[Expr], stage: Stage, variant: Variant, is_automatic: bool
    ) -> ChosenLoops:
        name = node.reduction.name
        if node.reduction.is_window:
            return ChosenLoops(name)
        if name in self._given and name not in self.schedule.written:
            return self.chosen.setdefault(name, self._given[name])
        if is_folded(node):
            return self.schedule.choose_for_reduction(node, variant)
        # Copies of a generator share its loops, which must suit each of them.
        is_inner = any(reductions_around(each, nodes) for each in nodes if each.reduction.name == name)
        is_outermost = (not stage.loops or stage.by_rows) and not is_inner
        may_race = self.target.has_threads and not stage.by_rows and running_reads(*nodes)
        # No schedule can name the second pass of a long `topk`, which would be far too slow in one thread.
        is_added_list = is_long_list(node.reduction.fold) and name.func not in self.schedule.functions
        is_free = (is_automatic or is_added_list) and is_outermost and not may_race
        if name not in self.schedule.written and not node.reduction.block_loops and not is_free:
            return ChosenLoops(name)
        choice = self.schedule.choose_for_reduction(node, variant)
        if name not in self.schedule.written:
            self.chosen.setdefault(name, choice)
        return choice

    def _for_stage(self, stage: Stage, shared: Sequence[Expr], copies: int, level: ComputeLevel) -> ChosenLoops:
        """`shared` has its reductions that run on threads, and `copies` is the most that any of them is unrolled."""
        situation = replace(self.situation, is_root=level == "root", shared_reductions=shared)
        choice = self.schedule.rules.choose_for_stage(stage, situation)
        if copies > 1 and stage not in self.program.tiles and copies * _copies(stage, choice, level) > MAX_LANES:
            choice = ChosenLoops(stage.name)
        self.chosen[stage.name] = choice
        return choice

    def _with_staged_copies(self, stage: Stage, choice: ChosenLoops) -> tuple[Stage, list[Attachment]]:
        """The stage as it reads the copies that `choice` asks for, and all that is computed inside it."""
        inside = self.program.inside(stage)
        for call, loop, copy in choice.staged:
            stage, copier = through_copy(stage, copy.stage.func, [call])
            self._copy_loops[copier] = copy
            inside.append(Attachment((copier,), stage.name, loop, Directive(stage.name, "stage_at")))
        return stage, inside

    def _producers(
        self, own: LoopOrder, of_stage: LoopOrder, hosted: Hosted, variant: Variant, level: ComputeLevel
    ) -> Iterator[Producer]:
        """What is computed in `own`, which are the loops of the stage or of one of its generators."""
        for attachment, axis in ((each, axis) for each, (host, axis) in hosted.items() if host is own):
            end = [leaf.axis for leaf in own.leaves].index(axis) + 1
            around = [*own.leaves[:end], *(() if own is of_stage else of_stage.leaves)]
            in_thread = level == "thread" or any(leaf.kind in _ON_THREADS for leaf in around)
            if level == "root" and self.schedule.rules.schedules_producer(around, own.leaves[end:]):
                self._schedule_automatically(attachment)
            nests = [self.nest(stage, variant, "thread" if in_thread else "block") for stage in attachment.stages]
            yield Producer(axis, tuple(nests), attachment.directive.span)

    def _schedule_automatically(self, attachment: Attachment) -> None:
        unwritten = [stage for stage in attachment.stages if stage.name not in self.schedule.written]
        self._tiled.update(stage for stage in unwritten if not self.program.inside(stage))
