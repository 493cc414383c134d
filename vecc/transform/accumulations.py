"""Turn an update that only accumulates into its own point into a reduction, which threads can share.

    for k in range(N):          becomes          f[y] += sum(a[y, k] for k in range(N))
        f[y] += a[y, k]

This needs an operation whose order does not matter, so float sums stay as they are written.
"""

from __future__ import annotations

from msgspec.structs import replace

from vecc.analysis.stages.dependence import as_accumulation, is_formula_loop, is_order_free
from vecc.analysis.stages.windows import as_window
from vecc.ir.build import all_of, lt, select
from vecc.ir.expr import FALSE, LAUNCH_LEVEL, TRUE, Expr, Op, make
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.stage import Reduction, Stage, iteration_count
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule


def accumulations_as_reductions(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    return program.map_roots(lambda stage: (schedule.may_rewrite(stage, program) and as_reduction(stage)) or stage)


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
    # If a loop is empty the bounds checks cover nothing, not even the element written, so the stage must not run.
    runs = Guard(all_of(lt(0, iteration_count(loop)) for loop in stage.loops))
    return Stage(name, stage.pure, (runs,), tuple(assignments))


def _loops_over_one_element(stage: Stage) -> bool:
    """Whether it has loops, with bounds known at launch, and none of them changes which element is written."""
    pure = [variable for variable, _ in stage.pure]
    stays_put = all(index in pure or index.level <= LAUNCH_LEVEL for index in stage.assignments[0].indices)
    starts_with_loop = bool(stage.nest) and isinstance(stage.nest[0], Loop)
    return stays_put and starts_with_loop and all(map(is_formula_loop, stage.loops))


def _loop_operands(stage: Stage) -> list[Expr]:
    """The `start, stop, condition` of each loop, as `Op.REDUCTION` takes them."""
    operands: list[Expr] = []
    for level in stage.nest:
        if isinstance(level, Loop):
            operands += [level.start, level.stop, TRUE]
        elif isinstance(level, Guard):
            operands[-1] = select(operands[-1], level.condition, FALSE)
    return operands
