"""Updates that keep the best value so far, and perhaps other values that go with it.

    for k in range(N):
        if a[k] > best[()][0]:
            best[()] = (a[k], k)

For a lone integer that is `max`. Otherwise the iteration that wins is found with `argmax`, and only it is run.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.stages.dependence import running_reads, without_spans
from vecc.analysis.stages.generators import with_new_variables
from vecc.ir.build import add, binary, eq, le, mul, select, sub
from vecc.ir.expr import FALSE, TRUE, ZERO, Expr, Op, make, substitute
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.stage import RUNNING, Assignment, Reduction, Stage, iteration_count, level_expressions
from vecc.transform.two_passes import stored


class BestValue(Struct, frozen=True):
    stage: Stage
    """Without the comparison. Its values are the new ones, which do not read the array."""
    comparison: Expr
    key: int
    """The element of the tuple that is compared."""
    extreme: Op

    @property
    def keeps_last(self) -> bool:
        return self.comparison.op is Op.LE


def _old(assignment: Assignment) -> Expr:
    return make(Op.REF, assignment.value.type, assignment.indices, assignment.target._replace(version=RUNNING))


def _same(a: Expr, b: Expr) -> bool:
    return without_spans(a) is without_spans(b)


def best_value_of(stage: Stage) -> BestValue | None:
    """The comparison may be an `if` around the update, or a choice in each of its values."""
    last, values = stage.nest[-1], [each.value for each in stage.assignments]
    if isinstance(last, Guard) and running_reads(last.condition):
        comparison, nest = last.condition, stage.nest[:-1]
    elif all(value.op is Op.SELECT and _same(value.args[0], values[0].args[0]) for value in values):
        comparison, nest, keeps_old = (
            values[0].args[0],
            stage.nest,
            _same(values[0].args[1], _old(stage.assignments[0])),
        )
        if not all(_same(each.value.args[2 - keeps_old], _old(each)) for each in stage.assignments):
            return None
        values = [value.args[1 + keeps_old] for value in values]
        if keeps_old:
            comparison = _opposite(comparison)
    else:
        return None
    others = [*values, *stage.assignments[0].indices, *(expr for level in nest for expr in level_expressions(level))]
    if comparison.op not in (Op.LT, Op.LE) or running_reads(*others):
        return None
    plain = replace(
        stage, nest=nest, assignments=tuple(replace(a, value=v) for a, v in zip(stage.assignments, values, strict=True))
    )
    for key, each in enumerate(plain.assignments):
        for extreme, (old, new) in ((Op.MAX, comparison.args), (Op.MIN, comparison.args[::-1])):
            if _same(old, _old(each)) and _same(new, each.value):
                return BestValue(plain, comparison, key, extreme)
    return None


def _opposite(comparison: Expr) -> Expr:
    """Floats have none that is a comparison, because of NaN."""
    if comparison.op not in (Op.LT, Op.LE) or comparison.args[0].type.is_float:
        return FALSE
    return binary(Op.LE if comparison.op is Op.LT else Op.LT, *comparison.args[::-1])


def as_extreme(best: BestValue) -> Stage | None:
    """Not for a float, where the comparison drops a NaN and takes zeros of both signs as equal."""
    each, *others = best.stage.assignments
    if others or not each.value.type.is_int:
        return None
    return replace(best.stage, assignments=(replace(each, value=binary(best.extreme, _old(each), each.value)),))


def as_search(best: BestValue, runs: Expr) -> list[Stage]:
    """For an update of one element, in loops that are known at launch. Each inner loop's winners get a stage."""
    stage, key = best.stage, best.stage.assignments[best.key].value
    assert stage.array.region is not None
    loops = stage.loops
    counts = {loop.variable: iteration_count(loop) for loop in loops}
    # Each variable now counts iterations: backwards if the last of equals wins, since an `argmax` gives the first.
    at = {loop.variable: _iteration(loop, counts[loop.variable], best.keeps_last) for loop in loops}
    found = TRUE
    for condition in [
        *(each.condition for each in stage.nest if isinstance(each, Guard)),
        *[eq(key, key)] * key.type.is_float,
    ]:
        found = select(found, substitute(condition, at), FALSE)
    term, before = substitute(key, at), []
    for depth in reversed(range(len(loops))):
        variable, name = loops[depth].variable, stage.name._replace(func=f"{stage.name.func}.update", reduction=depth)
        reduction = Reduction(best.extreme, True, (variable,), (1,), stage.span, name)
        # The position goes into the update's own generators, of which it has copies.
        operands = (TRUE, with_new_variables(term), ZERO, counts[variable], with_new_variables(found))
        position = make(Op.REDUCTION, variable.type, operands, reduction)
        if depth:
            axes = {each: stage.array.region[axis] for each, axis in stage.pure}
            axes |= {loop.variable: (ZERO, counts[loop.variable]) for loop in loops[:depth]}
            own, (position,) = stored(
                f"{stage.name.func}.best{stage.name.update}_{depth}", [position], runs, axes, position
            )
            before.append(own)
        at = {each: substitute(value, {variable: position}) for each, value in at.items()}
        term, found = substitute(term, {variable: position}), le(0, position)
    wins = select(found, substitute(best.comparison, at), FALSE)
    assignments = tuple(
        replace(each, value=select(wins, substitute(each.value, at), _old(each))) for each in stage.assignments
    )
    return [*before, Stage(name._replace(reduction=None), stage.pure, (Guard(runs),), assignments)]


def _iteration(loop: Loop, count: Expr, is_backwards: bool) -> Expr:
    return add(loop.start, mul(loop.step, sub(sub(count, 1), loop.variable) if is_backwards else loop.variable))
