"""Long generators that are scans, and long generators in the steps of scans.

`sum(a[k] for k in range(x + 1))` takes quadratic time, and becomes the scan `f[x] = f[x - 1] + a[x]`. In
`f[x] = f[x - 1] + sum(a[x, k] for k in range(N))` the sums need not wait for one another, so they are stored first.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from math import prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.dependence import independent_variables, is_formula_loop, is_order_free, running_reads
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import calls_in, free_variables, reduction_loops
from vecc.ir.build import all_of, binary, cast, le, lt, select, sub
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, dependents, make, rewrite, substitute, variables, walk
from vecc.ir.folds import with_parts_taken
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.pipeline import StageName
from vecc.ir.stage import (
    RUNNING,
    Array,
    Assignment,
    Ref,
    Stage,
    identity,
    iteration_count,
    outermost_reductions,
    span_of,
    stepping,
)
from vecc.ir.types import F32, F64, Type
from vecc.schedule.auto.features.scans import ScanFeatures
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.schedule.schedule import Schedule
from vecc.transform.ordered.chunks import interleaved
from vecc.transform.ordered.common import Refusal, provided
from vecc.transform.ordered.folding import Folding
from vecc.transform.ordered.recurrences import Walk
from vecc.transform.two_passes import stored

_MOST_UNROLLED_STEPS = 16


def running_type(node: Expr) -> Type:
    """For a generator that becomes an update. In `f64`, an `f32` sum keeps the language's bound in any order."""
    return F64 if (node.reduction.combine, node.type) == (Op.ADD, F32) else node.type


def _movable(stage: Stage, folding: Folding, schedule: Schedule) -> list[Expr]:
    """The generators that run at each of its points, and that no directive names."""
    certain, named = always_evaluated(each.value for each in stage.assignments), {d.stage for d in schedule.directives}
    nodes = outermost_reductions(stage.expressions()) if stage.array.region is not None else []
    return [n for n in nodes if n in certain and n.reduction.name not in named and folding.may_move_out(n, stage)]


def replace_prefixes(folding: Folding, schedule: Schedule) -> list[Array]:
    """Gives the arrays that it adds."""
    added = []
    for stage in [each for each in folding.stages if not each.nest and each.name.update is None]:
        before: list[Stage] = []
        for node in _movable(stage, folding, schedule):
            name, type = f"{stage.name.func}.running{len(before) // 2}", running_type(node)
            total = Ref(Array(name, (type,), node.reduction.span, stage.array.region), 0, 2, node.reduction.span)
            if stages := _as_scan(node, stage, total):
                value = cast(make(Op.REF, type, stage.assignments[0].indices, total), node.type)
                stage, before = stage.map(partial(substitute, replacements={node: value})), before + stages
                added.append(total.func)
        folding.replace(stage.name, [*before, stage])
    return added


def _as_scan(node: Expr, stage: Stage, total: Ref) -> list[Stage]:
    """The two stages of `total`, if one end of the range is fixed and a pure variable moves the other."""
    (loop, *others), known, (_, term, _, _, condition, *_) = reduction_loops(node), Knowledge(), node.args
    low, high = span_of(loop)
    direction = 1 if low.level <= LAUNCH_LEVEL else -1
    fixed, newest = (low, sub(high, 1)) if direction > 0 else (sub(high, 1), low)
    along = next(
        (each for each in stage.pure_loops(total.func.region or ()) if each.variable in variables(newest)), None
    )
    is_plain = not others and abs(loop.step) == 1 and node.reduction.is_plain
    if not is_plain or along is None or along.variable in variables(term, condition) or outermost_reductions(node.args):
        return []
    variable, steps = along.variable, stepping(along.variable, *span_of(along), direction)
    # The first point may have no more than one term.
    surplus = known.poly(sub(substitute(newest, {variable: steps.start}), fixed)).scaled(direction)
    offset = known.poly(sub(newest, variable))
    if max(fixed.level, offset.level) > LAUNCH_LEVEL or not known.fits(offset) or known.greatest(surplus) > 0:
        return []

    (type,), point, at = total.func.types, stage.assignments[0].indices, {loop.variable: newest}
    nothing, exists = identity(node.reduction.combine, type), le(*(fixed, newest)[::direction])
    new = provided([exists, substitute(condition, at)], cast(substitute(term, at), type), nothing)
    previous = tuple(sub(each, direction) if each is variable else each for each in point)
    earlier = make(Op.REF, type, previous, total._replace(version=RUNNING))
    value = binary(node.reduction.combine, select(lt(*(steps.start, variable)[::direction]), earlier, nothing), new)
    pure = tuple(each for each in stage.pure if each[0] is not variable)
    return [
        Stage(StageName(total.func.name), stage.pure, (), (Assignment(total._replace(version=1), point, nothing),)),
        Stage(StageName(total.func.name, 0), pure, (steps,), (Assignment(total, point, value),)),
    ]


def is_worth_carrying(steps: Walk, schedule: Schedule) -> bool:
    """Down columns, a CPU does better to take a row at a time and find the last one in its cache."""
    if schedule.target.has_threads:
        return True
    features = ScanFeatures(interleaved(steps.recurrence([]), steps.stride), schedule.features)
    return features.inner_chains <= MAX_CHANNELS and features.steps > _MOST_UNROLLED_STEPS


def store_terms(folding: Folding, schedule: Schedule) -> None:
    """The generators of each scan along an axis. On a CPU, also the maths functions of a scan or a scatter."""
    for stage in [each for each in folding.stages if each.loops and folding.is_free(each)]:
        is_plain = list(stage.nest) == stage.loops and all(is_formula_loop(x) and abs(x.step) == 1 for x in stage.loops)
        nodes = _movable(stage, folding, schedule) or _maths(stage, folding, schedule.sizes)
        nodes = [node for node in nodes if is_plain and not running_reads(node)]
        terms = {node: _stored(node, stage, number) for number, node in enumerate(nodes)}
        reads = {node: read for node, (_, (read,)) in terms.items()}
        if reads:
            with suppress(Refusal):
                rest = stage.map(partial(rewrite, rule=with_parts_taken, done=reads))
                if _is_left_serial(rest, bool(outermost_reductions(nodes)), schedule):
                    folding.replace(stage.name, [*(own for own, _ in terms.values()), rest])
                    folding.left_open.add(stage.name.func)


def _is_left_serial(stage: Stage, had_generators: bool, schedule: Schedule) -> bool:
    if not had_generators and any(index.level >= DATA_LEVEL for index in stage.last.indices):
        return not is_order_free(stage) and stage.loops[-1].variable not in independent_variables(stage)
    steps = Walk(stage, schedule.sizes)
    return steps.along is not None and (had_generators or is_worth_carrying(steps, schedule))


def _stored(node: Expr, stage: Stage, number: int) -> tuple[Stage, list[Expr]]:
    loops = stage.all_loops()
    in_indices = variables(*stage.assignments[0].indices)
    own = [loop for variable in in_indices for loop in loops if loop.variable is variable]
    own = [loop for loop in dict.fromkeys((*own, *loops)) if loop.variable in free_variables(node)]
    # The source reads nothing if any of its loops is empty.
    runs = all_of(lt(0, iteration_count(loop)) for loop in loops if loop not in own)
    axes = {loop.variable: (span_of(loop)[0], iteration_count(loop)) for loop in own}
    like = node if node.op is Op.REDUCTION else calls_in(node)[0]
    return stored(f"{stage.name.func}.terms{stage.name.update}_{number}", [node], runs, axes, like)


def _maths(stage: Stage, folding: Folding, sizes: TypicalSizes) -> list[Expr]:
    """The largest terms with a maths function that need no earlier step."""
    values = [*stage.last.indices, *(each.value for each in stage.assignments)]
    if not folding.is_better_apart(stage) or stage.array.region is None or outermost_reductions(values):
        return []
    # As over all pairs of particles, the terms might take far more memory than the arguments.
    arrays = [stage.array, *(call.ref.func for call in stage.calls())]
    if sizes.iterations(stage.all_loops()) > 2 * max(prod(sizes.shape(each)) for each in arrays):
        return []
    nodes, certain = walk(values), always_evaluated(values)
    waiting = dependents(running_reads(*values), nodes)
    costly = dependents([each for each in nodes if each.op is Op.MATH and each.level >= DATA_LEVEL], nodes)
    terms = dict.fromkeys([*stage.last.indices, *(arg for node in nodes if node in waiting for arg in node.args)])
    return [
        each
        for each in terms
        if each not in waiting and each in costly and each in certain and folding.may_move_out(each, stage)
    ]
