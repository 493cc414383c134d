"""Turn an update that only accumulates into its own point into a reduction, which threads can share.

    f[y] = 0                    becomes          f[y] = 0 + sum(a[y, k] for k in range(N))
    for k in range(N):
        f[y] += a[y, k]

This needs an operation whose order does not matter, so float sums stay as they are written. An update that keeps the
best of its values, with whatever goes with that, becomes an `argmin` or `argmax`.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.analysis.stages.dependence import as_accumulation, is_formula_loop, is_order_free, running_reads
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.windows import as_window
from vecc.ir.build import all_of, lt, refold, select
from vecc.ir.expr import FALSE, LAUNCH_LEVEL, TRUE, Expr, Op, make, rewrite
from vecc.ir.pipeline import Binding, Guard, Loop
from vecc.ir.stage import Reduction, Stage, iteration_count, region_tests
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.best_values import as_extreme, as_search, best_value_of
from vecc.transform.ordered.folding import Folding


def accumulations_as_reductions(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    folding, for_rows = Folding(program, schedule), row_statistics(program.roots)
    # The search makes such an update atomic once it is a `max`, so a written schedule can too.
    for original in (each for each in program.roots if each.loops and schedule.directive(each.name, "atomic")):
        if (best := best_value_of(original)) and (extreme := as_extreme(best)):
            folding.replace(original.name, [extreme])
    for original in (each for each in program.roots if each.loops and folding.is_free(each)):
        if original in for_rows or any(each.stage == original.name for each in schedule.directives):
            continue
        _replace_update(original, folding)
    return folding.applied_to(program)


def _replace_update(original: Stage, folding: Folding) -> None:
    """With a plain `max` or `min`, a reduction or a search, where it is one."""
    best = best_value_of(original)
    stage = (best and as_extreme(best)) or original
    if not _loops_over_one_element(stage):
        folding.replace(original.name, [stage])
    elif stages := [total] if (total := as_reduction(stage)) else best and as_search(best, _runs(stage)):
        *before, own = stages
        definition = folding.definition_of(original) if _is_at_each_point(own) else []
        if len(definition) == 1:
            own = _with_definition(own, *folding.take_definition(original))
        folding.replace(original.name, [*before, own])
        # With loops written for one of its generators, the update would stay as it is.
        folding.left_open.update([original.name.func] if reductions_in(*original.expressions()) else [])


def row_statistics(stages: Sequence[Stage]) -> dict[Stage, Stage]:
    """The updates that accumulate what all of a row's points then read, each with its form as a reduction.

    They stay as they are until `rows` has had the chance to compute them in their readers' kernels.
    """
    along_rows = {
        call.ref.func
        for stage in stages
        for call in stage.calls()
        if 0 < len(call.args) < len(stage.pure) and call.args == tuple(dict(stage.pure))[: len(call.args)]
    }
    looped = [stage for stage in stages if stage.array in along_rows and len(stage.assignments) == 1]
    return {stage: new for stage in looped if not reductions_in(*stage.expressions()) and (new := as_reduction(stage))}


def _runs(stage: Stage) -> Expr:
    """If a loop is empty the bounds checks cover nothing, not even the element written, so the stage must not run.

    Nor do they cover that element if no iteration meets its conditions. It then may not exist.
    """
    has_guards, pure = any(isinstance(level, Guard) for level in stage.nest), dict(stage.pure)
    axes = zip(stage.assignments[0].indices, stage.array.region or (), strict=False)
    tests = [test for at, span in axes if has_guards and at not in pure for test in region_tests([at], [span])]
    return all_of([*(lt(0, iteration_count(loop)) for loop in stage.loops), *tests])


def as_reduction(stage: Stage) -> Stage | None:
    found = as_accumulation(stage)
    if not (found and _loops_over_one_element(stage) and is_order_free(stage)):
        return None
    name, bounds = stage.name._replace(func=f"{stage.name.func}.update"), _loop_operands(stage)
    variables, steps = tuple(loop.variable for loop in stage.loops), tuple(loop.step for loop in stage.loops)
    assignments = []
    for n, each in enumerate(found[0].assignments):
        old, new = each.value.args
        reduction = Reduction(each.value.op, False, variables, steps, stage.span, name._replace(reduction=n))
        total = make(Op.REDUCTION, new.type, (TRUE, new, *bounds), reduction)
        total = as_window(total, [variable for variable, _ in stage.pure]) or total
        assignments.append(replace(each, value=each.value.with_args((old, total))))
    return Stage(name, stage.pure, (Guard(_runs(stage)),), tuple(assignments))


def _loops_over_one_element(stage: Stage) -> bool:
    """Whether it has loops, with bounds known at launch, and none of them changes which element is written."""
    pure = [variable for variable, _ in stage.pure]
    stays_put = all(index in pure or index.level <= LAUNCH_LEVEL for index in stage.assignments[0].indices)
    starts_with_loop = any(isinstance(level, Loop) for level in stage.nest[:1])
    is_plain = starts_with_loop and not any(isinstance(level, Binding) for level in stage.nest)
    return stays_put and is_plain and all(map(is_formula_loop, stage.loops))


def _loop_operands(stage: Stage) -> list[Expr]:
    """The `start, stop, condition` of each loop, as `Op.REDUCTION` takes them."""
    operands: list[Expr] = []
    for level in stage.nest:
        if isinstance(level, Loop):
            operands += [level.start, level.stop, TRUE]
        elif isinstance(level, Guard):
            operands[-1] = select(operands[-1], level.condition, FALSE)
    return operands


def _is_at_each_point(stage: Stage) -> bool:
    point = tuple(variable for variable, _ in stage.pure)
    return stage.assignments[0].indices == point and all(c.args == point for c in running_reads(*stage.expressions()))


def _with_definition(update: Stage, definition: Stage) -> Stage:
    """One stage in place of both, which saves a launch and a trip through memory."""
    at = dict(zip(definition.assignments[0].indices, update.assignments[0].indices, strict=True))
    first: Sequence[Expr] = [rewrite(each.value, refold, at) for each in definition.assignments]
    known = {call: first[call.ref.element] for call in running_reads(*update.expressions())}
    runs = all_of(level.condition for level in update.nest if isinstance(level, Guard))
    values = (
        select(runs, rewrite(each.value, refold, known), first[each.target.element]) for each in update.assignments
    )
    assignments = (replace(each, value=value) for each, value in zip(update.assignments, values, strict=True))
    return replace(update, nest=(), assignments=tuple(assignments))
