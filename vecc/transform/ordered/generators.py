"""Turn a generator that takes quadratic time into the update that does the same in linear time.

    sum(a[k] for k in range(x + 1))                    is a scan:     f[x] = f[x - 1] + a[x]
    sum(a[t] for t in range(N) if idx[t] == v)         is a scatter:  f[idx[t]] += a[t]

An `f32` sum is kept in `f64`, which holds it within the language's bound in any order.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.dependence import is_formula_loop
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import reduction_loops
from vecc.ir.build import binary, cast, conjuncts, le, lt, refold, select, sub
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, const, make, rewrite, substitute, variables
from vecc.ir.pipeline import Guard, StageName
from vecc.ir.stage import (
    RUNNING,
    Array,
    Assignment,
    Level,
    Ref,
    Stage,
    identity,
    level_expressions,
    outermost_reductions,
    reduction_levels,
    span_of,
    stepping,
)
from vecc.ir.types import BOOL, F32, F64
from vecc.schedule.schedule import Schedule
from vecc.transform.ordered.folding import Folding
from vecc.transform.ordered.recurrences import provided

_MOST_KEYS_TO_COMPARE = 32
"""With so few, trying each key on each term costs less than sorting the terms."""


class _Total:
    """The function that takes a generator's place. It has a value at each point of the generator's stage."""

    def __init__(self, stage: Stage, node: Expr, number: int) -> None:
        self.stage, self.node, self.combine = stage, node, node.reduction.combine
        self.point, self.type = (
            stage.assignments[0].indices,
            F64 if (self.combine, node.type) == (Op.ADD, F32) else node.type,
        )
        self.array = Array(f"{stage.name.func}.running{number}", (self.type,), node.reduction.span, stage.array.region)
        self.nothing = identity(self.combine, self.type)
        self.loops = {loop.variable: loop for loop in stage.pure_loops(stage.array.region or ())}

    def read(self, point: Sequence[Expr], version: int = RUNNING) -> Expr:
        return make(Op.REF, self.type, tuple(point), Ref(self.array, 0, version, self.array.span))

    def stages(self, moving: Expr, nest: Sequence[Level], point: Sequence[Expr], value: Expr) -> list[Stage]:
        """Its definition and its update, in which the variable `moving` is not pure."""
        first, second = (Ref(self.array, 0, version, self.array.span) for version in (1, 2))
        pure = tuple(each for each in self.stage.pure if each[0] is not moving)
        return [
            Stage(StageName(self.array.name), self.stage.pure, (), (Assignment(first, self.point, self.nothing),)),
            Stage(StageName(self.array.name, 0), pure, tuple(nest), (Assignment(second, tuple(point), value),)),
        ]

    def with_index(self, variable: Expr, index: Expr) -> list[Expr]:
        return [index if each is variable else each for each in self.point]


Form = Callable[[_Total, Schedule], list[Stage] | None]


def replace_generators(folding: Folding, schedule: Schedule, form: Form) -> list[Array]:
    """Gives the arrays that it adds."""
    added = []
    for stage in [each for each in folding.stages if not each.nest and each.name.update is None]:
        certain, before = always_evaluated(each.value for each in stage.assignments), list[Stage]()
        for node in (each for each in outermost_reductions(stage.expressions()) if each in certain):
            is_named = any(each.stage == node.reduction.name for each in schedule.directives)
            is_free = stage.array.region is not None and stage.array.name not in folding.fixed and not is_named
            if not is_free or node.reduction.finds_position or outermost_reductions(node.args):
                continue
            total = _Total(stage, node, len(folding.stages) + len(before))
            if stages := form(total, schedule):
                stage = stage.map(partial(substitute, replacements={node: cast(total.read(total.point, 2), node.type)}))
                before += stages
                added.append(total.array)
        folding.replace(stage.name, [*before, stage])
    return added


def as_scan(total: _Total, schedule: Schedule) -> list[Stage] | None:
    """One end of its range is fixed, and the other follows a pure variable from there."""
    (loop, *others), known = reduction_loops(total.node), Knowledge()
    (low, high), (_, term, _, _, condition, *_) = span_of(loop), total.node.args
    direction = 1 if low.level <= LAUNCH_LEVEL else -1
    fixed, newest = (low, sub(high, 1)) if direction > 0 else (sub(high, 1), low)
    variable = next((each for each in total.loops if each in variables(newest)), None)
    if others or abs(loop.step) != 1 or variable is None or variable in variables(term, condition):
        return None
    steps = stepping(variable, *span_of(total.loops[variable]), direction)
    # The first point may have no more than one term.
    surplus = known.poly(sub(substitute(newest, {variable: steps.start}), fixed)).scaled(direction)
    offset = known.poly(sub(newest, variable))
    if max(fixed.level, offset.level) > LAUNCH_LEVEL or not known.fits(offset) or known.greatest(surplus) > 0:
        return None
    at = {loop.variable: newest}
    exists = le(fixed, newest) if direction > 0 else le(newest, fixed)
    new = provided([exists, substitute(condition, at)], cast(substitute(term, at), total.type), total.nothing)
    is_later = lt(steps.start, variable) if direction > 0 else lt(variable, steps.start)
    earlier = select(is_later, total.read(total.with_index(variable, sub(variable, direction))), total.nothing)
    return total.stages(variable, [steps], total.point, binary(total.combine, earlier, new))


def as_scatter(total: _Total, schedule: Schedule) -> list[Stage] | None:
    """A pure variable is only compared with a key."""
    term, tests = _without_mask(total.node.args[1], identity(total.combine, total.node.type))
    levels = [
        part
        for level in (*reduction_levels(total.node), *map(Guard, tests))
        for part in (map(Guard, conjuncts(level.condition)) if isinstance(level, Guard) else [level])
    ]
    for n, variable, key in _comparisons(levels, total.loops):
        rest = [term, key, *(expr for each in (*levels[:n], *levels[n + 1 :]) for expr in level_expressions(each))]
        has_many = schedule.sizes.count(total.loops[variable]) > _MOST_KEYS_TO_COMPARE
        if has_many and variable not in variables(*rest) and all(map(is_formula_loop, reduction_loops(total.node))):
            (low, high), point = span_of(total.loops[variable]), total.with_index(variable, key)
            # If there is no key to look for, the source reads nothing.
            nest = [Guard(lt(low, high)), *levels[:n], Guard(le(low, key)), Guard(lt(key, high)), *levels[n + 1 :]]
            return total.stages(variable, nest, point, binary(total.combine, total.read(point), cast(term, total.type)))
    return None


def _comparisons(levels: Sequence[Level], pure: Container[Expr]) -> Iterator[tuple[int, Expr, Expr]]:
    """The position of each guard that says a pure variable equals something, and those two."""
    for n, level in enumerate(levels):
        if isinstance(level, Guard) and level.condition.op is Op.EQ:
            sides = level.condition.args
            yield from ((n, variable, key) for variable, key in (sides, sides[::-1]) if variable in pure)


def _without_mask(term: Expr, nothing: Expr) -> tuple[Expr, list[Expr]]:
    """`a if c else 0` and a count of `c` are `a` and 1, under the condition `c`."""
    inner = term
    while inner.op is Op.CAST:
        inner = inner.args[0]
    if inner.type is BOOL and inner.op is not Op.CONST and nothing is const(0, term.type):
        return const(1, term.type), [inner]
    if inner.op is not Op.SELECT:
        return term, []
    taken, otherwise = (rewrite(term, refold, {inner: side}) for side in inner.args[1:])
    return (taken, [inner.args[0]]) if otherwise is nothing else (term, [])
