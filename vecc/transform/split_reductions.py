"""Give a reduction kernels of its own: where it would be repeated at every point, or needs a second pass.

In `out[y, x] = a[y, x] - sum(a[k, x] for k in range(H))` the sum does not depend on `y`, so a new stage stores it once
for each `x`. A reduction that has loops on blocks is split in two, since blocks cannot wait for one another: a new
stage stores each block's result, and the original stage reduces those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from vecc.analysis.stages.dependence import is_formula_loop, running_reads
from vecc.analysis.stages.generators import shared_reductions
from vecc.analysis.stages.reads import channels_of, free_variables, is_row_reduction, reduction_loops
from vecc.ir.build import all_of, le, lt, select
from vecc.ir.errors import Error
from vecc.ir.expr import LAUNCH_LEVEL, TRUE, ZERO, Expr, Op, Phase, const, make, substitute, var
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Guard, Loop, StageName
from vecc.ir.stage import (
    Array,
    Assignment,
    Ref,
    Stage,
    iteration_count,
    outermost_reductions,
    reduction_levels,
)
from vecc.ir.staged import StagedProgram
from vecc.ir.stmt import LoopKind
from vecc.schedule.directives.legality import reduction_order
from vecc.schedule.directives.loop_order import LoopOrder
from vecc.schedule.schedule import Schedule

_MOST_IN_ONE_STAGE = 24


def split_reductions(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    names = set(schedule.functions)

    def new_name(name: str) -> str:
        names.add(name := unused_name(name, names))
        return name

    def order_of(node: Expr, stage: Stage) -> LoopOrder:
        return reduction_order(node, schedule.choose_for_reduction(node, stage, "strided", may_split=True).directives)

    def expand(stage: Stage) -> tuple[list[Stage], Stage, list[Stage]]:
        *before, own = [stage] if program.inside(stage) else _separate_reductions(stage, order_of, new_name)
        return before, own, []

    return program.expand_roots(expand)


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


def _stored(
    name: str, value: Expr, condition: Expr, stage: Stage, extra: Sequence[tuple[Expr, Expr]] = ()
) -> tuple[Stage, Expr]:
    """A stage that stores `value` for each of its variables, the `extra` ones first, and the call that reads it."""
    assert stage.array.region is not None
    free = free_variables(value)
    axes = [
        *((v, (ZERO, size)) for v, size in extra),
        *((v, stage.array.region[axis]) for v, axis in stage.pure if v in free),
    ]
    point = tuple(variable for variable, _ in axes)
    target = Ref(
        Array(name, (value.type,), value.reduction.span, tuple(box for _, box in axes)), 0, 1, value.reduction.span
    )
    implied = all_of(lt(0, box[1]) for _, box in axes[len(extra) :])
    assignment = Assignment(
        target, point, value if condition is implied else select(condition, value, const(0, value.type))
    )
    new = Stage(StageName(name), tuple((variable, n) for n, variable in enumerate(point)), (), (assignment,))
    return new, make(Op.REF, value.type, point, target)


def _separate_reductions(
    stage: Stage, order_of: Callable[[Expr, Stage], LoopOrder], unique: Callable[[str], str]
) -> list[Stage]:
    """The stage, after any that it now needs. `order_of` gives a reduction's loops."""
    before: list[Stage] = []
    while found := _separate_one(stage, order_of, unique):
        node, value, stages = found
        stage = stage.map(partial(substitute, replacements={node: value}))
        before += stages
    return [*before, stage]


def _separate_one(
    stage: Stage, order_of: Callable[[Expr, Stage], LoopOrder], unique: Callable[[str], str]
) -> tuple[Expr, Expr, list[Stage]] | None:
    """A reduction that must move, what takes its place, and the stages that compute that."""
    pure = [variable for variable, _ in stage.pure]
    rows = set(pure[: -2 if channels_of(stage.array) else -1])
    outermost = outermost_reductions(stage.expressions())
    for node, condition in _certain_reductions(stage).items():
        if node.reduction.block_loops or node.reduction.is_second_pass:
            continue
        free = set(free_variables(node))
        at_each_point = free == set(pure) and node in outermost
        once_a_row = bool(free) and free in (rows, set(pure)) and is_row_reduction(node)
        if len(outermost) > _MOST_IN_ONE_STAGE or not (at_each_point or once_a_row):
            own, value = _stored(unique(f"{node.reduction.name.func}.reduction"), node, condition, stage)
            return node, value, _separate_reductions(own, order_of, unique)
        if (order := order_of(node, stage)).first(LoopKind.BLOCK):
            own, value = _in_two_passes(node, condition, stage, order, unique)
            return node, value, [own]
    return None


def _in_two_passes(
    node: Expr, condition: Expr, stage: Stage, order: LoopOrder, unique: Callable[[str], str]
) -> tuple[Stage, Expr]:
    """The stage that stores each block's result, and the expression that combines those."""
    reduction, loops = node.reduction, reduction_loops(node)
    blocks = [leaf for leaf in order.leaves if leaf.kind is LoopKind.BLOCK]
    extents = order.extents(loops)
    if any(extents[leaf.axis].level > LAUNCH_LEVEL for leaf in blocks):
        raise Error("a reduction's blocks need an extent that is known at launch", blocks[0].span, "put it on threads")
    outermost = min(order.leaves, key=lambda leaf: order.significance[leaf.axis])
    if reduction.finds_position and blocks != [outermost]:
        message = "only the outermost part of an argmin or argmax can run on blocks"
        raise Error(message, blocks[0].span, "put it on threads")

    parts = [(var(leaf.axis.name + "_block", phase=Phase.SCHEDULING), extents[leaf.axis]) for leaf in blocks]
    first_pass = make(
        Op.REDUCTION, node.type, (*node.args, *(v for v, _ in parts)), reduction._replace(block_loops=len(parts))
    )
    own, part = _stored(unique(f"{reduction.name.func}.partial"), first_pass, condition, stage, parts)
    name = reduction.name._replace(func=f"{reduction.name.func}.total")
    second = reduction._replace(
        variables=tuple(v for v, _ in parts), steps=(1,) * len(parts), name=name, is_second_pass=True
    )
    bounds = [bound for _, extent in parts for bound in (ZERO, extent, TRUE)]
    if not reduction.finds_position:
        return own, make(Op.REDUCTION, node.type, (TRUE, part, *bounds), second)
    # Each block stored only a position, or -1. The second pass evaluates the term there again, and picks a block.
    value = substitute(node.args[1], {loops[0].variable: part})
    best = make(Op.REDUCTION, node.type, (TRUE, value, *bounds[:2], le(0, part)), second)
    return own, select(lt(best, 0), -1, substitute(part, {parts[0][0]: best}))
