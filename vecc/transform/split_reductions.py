"""Give a reduction kernels of its own: where it would be repeated at every point, or is quicker in two passes.

In `out[y, x] = a[y, x] - sum(a[k, x] for k in range(H))` the sum does not depend on `y`, so a new stage stores it once
for each `x`. Where a few results have many terms, two passes give every multiprocessor a share. Siblings, which have
the same loops and read the same arrays, move together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from vecc.analysis.stages.dependence import is_formula_loop, running_reads
from vecc.analysis.stages.generators import (
    MOST_SIBLINGS,
    are_siblings,
    generations,
    reductions_in,
    shared_reductions,
)
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import (
    calls_in,
    channels_of,
    fills_short_axis,
    free_variables,
    is_row_reduction,
    reduction_loops,
    unrolled_trips,
)
from vecc.ir.build import all_of, conjuncts, lt
from vecc.ir.errors import Error
from vecc.ir.expr import LAUNCH_LEVEL, TRUE, Expr, Op, rewrite
from vecc.ir.folds import is_long_list, with_parts_taken
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Directive, Guard, Loop
from vecc.ir.stage import Stage, iteration_count, outermost_reductions, reduction_levels
from vecc.ir.staged import StagedProgram
from vecc.ir.stmt import LoopKind
from vecc.schedule.directives.legality import reduction_order
from vecc.schedule.directives.partials import MOST_FOLDED, Cut, are_few, as_directives, cuts_of, is_folded
from vecc.schedule.directives.text import show_stage
from vecc.schedule.schedule import Schedule
from vecc.transform.old_values import without_needless_copies
from vecc.transform.two_passes import Axes, over_blocks, stored, with_partials

_MOST_IN_ONE_STAGE = 24
_LEAST_SAVING = 16

_Cutter = Callable[[Expr, Stage], tuple[Cut, ...]]
"""How a reduction of a stage is to be cut; not at all, if the answer is empty."""


class _Split(NamedTuple):
    stages: list[Stage]
    """The one that was split is the last."""
    chosen: list[Directive]


class _Moving(NamedTuple):
    """Reductions that are to have a stage of their own."""

    nodes: list[Expr]
    condition: Expr
    axes: Axes


def split_reductions(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    splitter, chosen = _Splitter(program, schedule), list(program.chosen)

    def expand(stage: Stage) -> tuple[list[Stage], Stage, list[Stage]]:
        if program.inside(stage) or not reductions_in(*stage.expressions()):
            splitter.done.append(stage)
            return [], stage, []
        (*before, own), directives = splitter.split(stage)
        splitter.done += [*before, own]
        chosen.extend(each for each in directives if each not in chosen)
        return before, own, []

    program = replace(program.expand_roots(expand), chosen=tuple(chosen))
    _check_partials(program, schedule, splitter)
    return without_needless_copies(program)


def _check_partials(program: StagedProgram, schedule: Schedule, splitter: _Splitter) -> None:
    stages = [each for root in program.roots for each in program.stages_with(root)] if schedule.partials else []
    left = {
        node.reduction.name: node
        for stage in stages
        if stage not in splitter.first_passes
        for node in reductions_in(*stage.expressions())
    }
    for name, (directive, *_) in schedule.partials.items():
        if name.reduction is None:
            raise Error("only a generator has partials", directive.span, f"write {show_stage(name)}.reduction(0)")
        if name in left and left[name].reduction.is_second_pass:
            message = f"{show_stage(name)} shares the kernel of the rows, so it takes at most {MOST_FOLDED} partials"
            raise Error(message, directive.span, f"write partials(k, {MOST_FOLDED})")
        if name in left:
            message = (
                f"{show_stage(name)} cannot have partials here: it must run at every point of a kernel's own stage"
            )
            raise Error(message, directive.span, "give it a function of its own, with compute_root()")


class _Splitter:
    def __init__(self, program: StagedProgram, schedule: Schedule) -> None:
        self._program, self._schedule = program, schedule
        self._names = {*schedule.functions, *(stage.name.func for stage in program.roots)}
        self.done: list[Stage] = []
        self.first_passes: set[Stage] = set()

    def split(self, stage: Stage, moved: Sequence[Expr] = ()) -> _Split:
        """A stage of one row may also keep its reductions, as in the softmax of a vector.

        `moved` has those that such a stage gave up, if this one stores some of them.
        """
        whole = self._whole_row_reductions(stage)
        options = {"in kernels of their own": False, "in its own kernel": True}
        options = {label: keeps for label, keeps in options.items() if keeps in self._ways_with_one_row(stage, whole)}
        made = self._each([partial(self._split, stage, [*moved, *whole], keeps) for keeps in options.values()])
        splits = dict(zip(options, made, strict=True))
        return self._cheapest(f"the reductions of {show_stage(stage.name)}", splits)

    def _whole_row_reductions(self, stage: Stage) -> list[Expr]:
        if len(stage.pure) != 1 or stage.nest or not self._schedule.target.has_threads:
            return []
        return [node for node in _certain_reductions(stage) if not free_variables(node) and is_row_reduction(node)]

    def _ways_with_one_row(self, stage: Stage, whole: Sequence[Expr]) -> list[bool]:
        """Whether it may keep them, or must. It must if its schedule has put it in one block, or has few partials."""
        if not whole:
            return [False]
        schedule, names = self._schedule, {node.reduction.name for node in whole}
        own = schedule.written.get(stage.name, [])
        teams = [each for each in own if each.name != "vectorize"]
        is_one_block = [(each.name, "threads" in dict(each.options)) for each in teams] == [("gpu_threads", True)]
        if is_one_block or any(are_few(self._written_cuts(node)) for node in whole):
            return [True]
        return [False, True] if not own and names.isdisjoint([*schedule.written, *schedule.partials]) else [False]

    def _each(self, makers: Sequence[Callable[[], _Split]]) -> list[_Split]:
        """Alternatives, which may give their stages the same names."""
        before, made = self._names, []
        for make in makers:
            self._names = set(before)
            made.append(make())
        self._names = before
        return made

    def _cheapest(self, question: str, options: Mapping[str, _Split]) -> _Split:
        """Only its names are taken, so that later ones do not depend on what else was tried."""
        best = self._schedule.search.cheapest(question, options, self._seconds)
        self._names.update(stage.name.func for stage in best.stages)
        return best

    def _split(self, stage: Stage, whole: Sequence[Expr], keeps_whole: bool) -> _Split:
        stages, chosen = list[Stage](), list[Directive]()
        while moving := self._nested(stage) or _repeated(stage, keeps_whole, self._schedule.target.has_threads):
            own, calls = stored(self._new_name(moving.nodes[0], "reduction"), *moving, moving.nodes[0])
            stage = _replaced(stage, moving.nodes, calls)
            more = self.split(own, () if keeps_whole else whole)
            stages, chosen = stages + more.stages, chosen + more.chosen
        cutters, options = dict(self._cutters(stage)), dict[str, _Split]()
        made = self._each([partial(self._in_passes, stage, cutter) for cutter in cutters.values()])
        for label, option in zip(cutters, made, strict=True):
            is_new = all(option.chosen != other.chosen for other in options.values())
            if is_new and _can_be_written(option.chosen, whole, keeps_whole):
                options[label] = option
        best = self._cheapest(f"the passes of {show_stage(stage.name)}", options)
        return _Split(stages + best.stages, chosen + best.chosen)

    def _seconds(self, split: _Split) -> float:
        """With the kernels before it, since L2 may still have what those read."""
        scheduler = self._schedule.scheduler(self._program.with_roots([*self.done, *split.stages]))
        return sum(scheduler.seconds((stage,), self._schedule.typical_variant) for stage in split.stages)

    def _cutters(self, stage: Stage) -> Iterator[tuple[str, _Cutter]]:
        """What the schedule says, and then the compiler's alternatives if it says nothing."""
        schedule = self._schedule
        yield "one pass", lambda node, _: self._written_cuts(node)
        names = {node.reduction.name for node in reductions_in(*stage.expressions())}
        if schedule.is_automatic(stage, self._program) and names.isdisjoint([*schedule.written, *schedule.partials]):
            for label, cutter in schedule.rules.cutters().items():
                yield label, partial(cutter, features=schedule.features)

    def _new_name(self, node: Expr, kind: str) -> str:
        self._names.add(name := unused_name(f"{node.reduction.name.func}.{kind}", self._names))
        return name

    def _nested(self, stage: Stage) -> _Moving | None:
        """A long reduction in each term of another, as in a loss that adds up each row's own.

        Threads can share only one of the two. It moves if storing its values costs little beside what it reads.
        """
        sizes = self._schedule.sizes
        for outer, condition in _certain_reductions(stage).items():
            loops, operands = reduction_loops(outer), _certain_operands(outer, condition)
            inside = always_evaluated(term for term, _ in operands) if all(each.step == 1 for each in loops) else set()
            for node in (each for each in outermost_reductions(outer.args) if each in inside):
                free = free_variables(node)
                axes = {
                    **_axes(node, stage),
                    **{x.variable: (x.start, iteration_count(x)) for x in loops if x.variable in free},
                }
                if set(free).isdisjoint(outer.reduction.variables) or unrolled_trips(node) or node.reduction.is_window:
                    continue
                read = max((prod(sizes.shape(call.ref.func)) for call in calls_in(node)), default=0)
                if not outer.reduction.is_window and read >= _LEAST_SAVING * prod(
                    sizes.value(n) for _, n in axes.values()
                ):
                    return _Moving([node], _unless_implied(operands[0][1], axes), axes)
        return None

    def _in_passes(self, stage: Stage, cutter: _Cutter) -> _Split:
        """Those reductions first that need no other's result."""
        stages, chosen, settled = list[Stage](), list[Directive](), set[Expr]()
        while nodes := [n for n in _certain_reductions(stage) if n not in settled and self._may_cut(n)]:
            node = generations(nodes)[0][0]
            cuts = cutter(node, stage)
            if cuts and (not node.reduction.is_second_pass or are_few(cuts)):
                siblings = _siblings_of(node, stage, partial(self._is_cut_alike, node))
                chosen += [
                    d
                    for n in siblings
                    if n.reduction.name not in self._schedule.partials
                    for d in as_directives(n, cuts)
                ]
                new, stage = self._with_partials(siblings, cuts, stage)
            else:
                new, stage = self._over_blocks(node, stage)
                settled.add(node)
            stages += new
        return _Split([*stages, stage], chosen)

    def _may_cut(self, node: Expr) -> bool:
        """The totals that a row stage leaves for its columns can be very many, and still have their generator's name.

        They are cut into only a few runs, since a third long run of additions could break the bound on a sum's error.
        """
        return not node.reduction.is_second_pass or node.reduction.name.func in self._schedule.functions

    def _written_cuts(self, node: Expr) -> tuple[Cut, ...]:
        return cuts_of(node, self._schedule.partials.get(node.reduction.name, ()))

    def _is_cut_alike(self, a: Expr, b: Expr) -> bool:
        return self._written_cuts(a) == self._written_cuts(b)

    def _with_partials(self, siblings: Sequence[Expr], cuts: Sequence[Cut], stage: Stage) -> tuple[list[Stage], Stage]:
        condition, axes = _condition_and_axes(siblings[0], stage)
        first, totals = with_partials(siblings, cuts, condition, axes, self._new_name(siblings[0], "partial"))
        self.first_passes.add(first)
        inner = reductions_in(*(arg for node in reductions_in(*stage.expressions()) for arg in node.args))
        is_needed_once = len(axes) == len(stage.pure) and set(siblings).isdisjoint(inner)
        if is_needed_once or is_long_list(siblings[0].reduction.fold) or is_folded(reductions_in(totals[0])[0]):
            return [first], _replaced(stage, siblings, totals)
        second, calls = stored(self._new_name(siblings[0], "reduction"), totals, TRUE, axes, siblings[0])
        return [first, second], _replaced(stage, siblings, calls)

    def _over_blocks(self, node: Expr, stage: Stage) -> tuple[list[Stage], Stage]:
        order = reduction_order(node, self._schedule.choose_for_reduction(node, "strided").directives)
        if node.reduction.block_loops or not order.first(LoopKind.BLOCK):
            return [], stage
        first, total = over_blocks(node, order, *_condition_and_axes(node, stage), self._new_name(node, "partial"))
        return [first], _replaced(stage, [node], [total])


def _can_be_written(partials: Sequence[Directive], whole: Sequence[Expr], keeps_whole: bool) -> bool:
    """In a schedule, few partials say that a stage of one row keeps its reductions, and many that it does not."""
    cuts = [cuts_of(node, [each for each in partials if each.stage == node.reduction.name]) for node in whole]
    return not any(cuts) or all(are_few(each) == keeps_whole for each in cuts)


def _replaced(stage: Stage, nodes: Sequence[Expr], values: Sequence[Expr]) -> Stage:
    done = dict(zip(nodes, values, strict=True))
    return stage.map(lambda expr: rewrite(expr, with_parts_taken, done))


def _condition_and_axes(node: Expr, stage: Stage) -> tuple[Expr, Axes]:
    """For a stage that stores the reduction: its variables, and when it is to run, given that it has any point."""
    axes = _axes(node, stage)
    return _unless_implied(_certain_reductions(stage)[node], axes), axes


def _axes(node: Expr, stage: Stage) -> Axes:
    assert stage.array.region is not None
    free = free_variables(node)
    return {variable: stage.array.region[axis] for variable, axis in stage.pure if variable in free}


def _unless_implied(condition: Expr, axes: Axes) -> Expr:
    implied = {lt(0, size) for _, size in axes.values()}
    return all_of(each for each in conjuncts(condition) if each not in implied)


def _siblings_of(node: Expr, stage: Stage, agrees: Callable[[Expr], bool]) -> list[Expr]:
    """With itself. None of them needs another's result."""
    if is_long_list(node.reduction.fold):
        return [node]
    certain = _certain_reductions(stage)
    generation = next(each for each in generations(list(certain)) if node in each)
    alike = (each for each in generation if each is not node and certain[each] is certain[node])
    alike = (each for each in alike if not is_long_list(each.reduction.fold))
    return [node, *(each for each in alike if are_siblings(node, each) and agrees(each))][:MOST_SIBLINGS]


def _repeated(stage: Stage, keeps_whole: bool, has_threads: bool) -> _Moving | None:
    """A reduction that the stage would not compute just once for each of its values, with its siblings.

    Threads cannot share both a row's reduction and each point's own, as in a mean under a mask. The row's then moves.
    """
    pure = [variable for variable, _ in stage.pure]
    rows = set(pure[: -2 if channels_of(stage.array) else -1])
    outermost = outermost_reductions(stage.expressions())
    long = (node for node in outermost if not unrolled_trips(node) and not node.reduction.is_window)
    has_own_loops = has_threads and len(pure) > 1 and any(set(free_variables(node)) == set(pure) for node in long)

    def must_move(node: Expr) -> bool:
        free = set(free_variables(node))
        at_each_point = free == set(pure) and (node in outermost or node.reduction.is_shared)
        once_a_row = (bool(free) or keeps_whole) and free in (rows, set(pure)) and is_row_reduction(node)
        once_a_row = once_a_row or ((bool(free) or keeps_whole) and fills_short_axis(node, pure))
        once_a_row = once_a_row and not has_own_loops
        is_pass = node.reduction.block_loops or node.reduction.is_second_pass
        return not is_pass and (len(outermost) > _MOST_IN_ONE_STAGE or not (at_each_point or once_a_row))

    found = next(filter(must_move, _certain_reductions(stage)), None)
    return _Moving(_siblings_of(found, stage, must_move), *_condition_and_axes(found, stage)) if found else None


def _certain_reductions(stage: Stage) -> dict[Expr, Expr]:
    """The reductions that can move to a kernel before the stage, inner ones first, each with when it is to run.

    Bounds checks cover only the reads that happen. So a reduction may move only if it runs at every point, or if a
    condition known at launch says whether it does.
    """
    runs = _launch_condition(stage)
    if runs is None:
        return {}
    found: dict[Expr, Expr] = {}
    values = [each.value for each in stage.assignments]
    stack = [(node, runs) for node in (*values, *shared_reductions(values))]
    while stack:
        node, condition = stack.pop()
        if node not in found and node.args:
            found[node] = condition
            stack += _certain_operands(node, condition)
    pure = {variable for variable, _ in stage.pure}
    nodes = [n for n in found if n.op is Op.REDUCTION and pure.issuperset(free_variables(n)) and not running_reads(n)]
    return {node: found[node] for node in sorted(nodes, key=lambda node: node.depth)}


def _launch_condition(stage: Stage) -> Expr | None:
    """When the stage computes any point. None if it has loops of its own, or a guard that launch does not settle."""
    guards = [
        level.condition for level in stage.nest if isinstance(level, Guard) and level.condition.level <= LAUNCH_LEVEL
    ]
    if len(guards) < len(stage.nest) or stage.array.region is None:
        return None
    return all_of([*guards, *(lt(0, stage.array.region[axis][1]) for _, axis in stage.pure)])


def _certain_operands(node: Expr, condition: Expr) -> list[tuple[Expr, Expr]]:
    """Given that `node` is evaluated under `condition`: its operands that a launch condition also
    decides, with that.
    """
    if node.op is Op.REDUCTION:
        if not all(is_formula_loop(e) if isinstance(e, Loop) else e == Guard(TRUE) for e in reduction_levels(node)):
            return []
        return [(node.args[1], all_of([condition, *(lt(0, iteration_count(loop)) for loop in reduction_loops(node))]))]
    if node.op is Op.SELECT and node.args[0].level <= LAUNCH_LEVEL:
        return [(node.args[1], all_of([condition, node.args[0]]))]
    return [(arg, condition) for arg in node.args[: 1 if node.op in (Op.SELECT, Op.TABLE) else None]]
