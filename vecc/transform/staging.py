"""From a pipeline's functions to stages, one for each definition or update, each in a kernel of its own.

What no output needs is dropped. Calls become `Op.REF`s, which name an array and a version of it. A short generator with
constant bounds is written out, as `a[x] + a[x + 1]` for `sum(a[x + k] for k in range(2))`, and any other becomes an
`Op.REDUCTION`.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from functools import cache
from typing import TYPE_CHECKING

from vecc.analysis.bounds.inference import Bounds
from vecc.analysis.stages.reads import constant_count
from vecc.analysis.stages.windows import as_window, has_windows_under, is_search
from vecc.ir.build import add, all_of, le, lt, mul, refold, select
from vecc.ir.expr import TRUE, ZERO, Expr, Op, const, make, rewrite, walk
from vecc.ir.on_demand import on_demand
from vecc.ir.pipeline import Func, Guard, Pipeline, StageName
from vecc.ir.stage import RUNNING, Array, Assignment, Reduction, Ref, Stage
from vecc.ir.staged import StagedProgram
from vecc.transform.powers import small_power
from vecc.transform.short_generators import COMBINES, counted_from_zero, has_many_weights, has_own_row, written_out

if TYPE_CHECKING:
    from vecc.transform.folds import Folds


def stages_of(pipeline: Pipeline, bounds: Bounds, scheduled: Container[StageName]) -> StagedProgram:
    refs: dict[Func, Ref] = {}
    stages = []
    with_windows, folds = set[Array](), cache(on_demand("transform.folds", "Folds"))
    for func in _needed(pipeline):
        if func.previous:
            ref = refs[func.previous]._replace(version=refs[func.previous].version + 1, span=func.span)
        else:
            ref = Ref(
                Array(func.name, func.types, func.span, bounds.regions.get(func.name), func.buffer), 0, 0, func.span
            )
            ref = ref._replace(version=int(bool(func.values)))
        refs[func] = ref
        if update := func.update:
            has_definition = not (func.buffer and func.buffer.direction == "InOut")
            name = StageName(func.name, ref.version - 1 - has_definition)
            indices, values, nest, pure = update.indices, update.values, update.nest, update.pure
        else:
            name, indices, values, nest, pure = StageName(func.name), func.indices, func.values, (), func.indices
        assignments = tuple(Assignment(ref._replace(element=n), indices, value) for n, value in enumerate(values))
        axes = sorted(((variable, indices.index(variable)) for variable in pure), key=lambda pair: pair[1])
        if box := bounds.limits.get(func):
            inside = (test for v, n in axes for test in (le(box[n].start, v), lt(v, add(*box[n]))))
            nest = (Guard(all_of(inside)), *nest)
        if assignments:
            stages.append(_converted(Stage(name, tuple(axes), nest, assignments), refs, scheduled, with_windows, folds))
            with_windows.update([ref.func] if has_windows_under(stages[-1].expressions(), with_windows) else [])
    return StagedProgram(tuple((stage,) for stage in stages))


def _needed(pipeline: Pipeline) -> list[Func]:
    needed = {func for func in pipeline.funcs if func.buffer}
    for func in reversed(pipeline.funcs):
        if func in needed:
            needed.update(node.call.func for node in walk(func.expressions()) if node.op is Op.CALL)
            needed.update([func.previous] if func.previous else [])
    return [func for func in pipeline.funcs if func in needed]


def _converted(
    stage: Stage,
    refs: Mapping[Func, Ref],
    scheduled: Container[StageName],
    with_windows: Container[Array],
    folds: Callable[[], Folds],
) -> Stage:
    """`with_windows` has the arrays that are computed from a window."""
    generators = [node for node in walk(stage.expressions()) if node.op is Op.GENERATOR]
    # What another file has counts as standing above, whatever that file is called.
    generators.sort(key=lambda node: (node.generator.span.file == stage.span.file, node.generator.span))
    points = [*(variable for variable, _ in stage.pure), *(loop.variable for loop in stage.loops)]

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is Op.CALL:
            return make(
                Op.REF, node.type, args, refs[node.call.func]._replace(element=node.call.element, span=node.call.span)
            )
        if node.op is Op.CURRENT:
            return make(Op.REF, node.type, args, Ref(stage.array, node.current.element, RUNNING, node.current.span))
        if node.op is Op.PART:
            return folds().part(node, args)
        if node.op is Op.MATH and node.function == "pow" and (power := small_power(*args)):
            return power
        if node.op is not Op.GENERATOR:
            return refold(node, args)
        name = stage.name._replace(reduction=generators.index(node))
        if node.generator.kind in ("reduce", "topk"):
            return folds().reduction(node, args, name, stage, is_scheduled=name in scheduled)
        node = node.with_args(args)
        if node.generator.kind.startswith("arg"):
            is_empty = constant_count(counted_from_zero(node)[0]) == 0 and name not in scheduled
            return const(-1, node.type) if is_empty else _position_of_extreme(node, name)
        kind, bound, steps, span, *_ = node.generator
        reduction = Reduction(COMBINES[kind], False, bound, steps, span, name)
        whole = make(Op.REDUCTION, node.type, (TRUE, *args), reduction)
        if name in scheduled or has_own_row(node, stage) or has_many_weights(node):
            return whole
        return as_window(whole, points) or (not is_search(whole, with_windows) and written_out(node)) or whole

    done: dict[Expr, Expr] = {}
    return stage.map(lambda expr: rewrite(expr, rule, done))


def _position_of_extreme(node: Expr, name: StageName) -> Expr:
    """An `argmin` or `argmax`, as a search over counts from 0.

    Whatever the range's step, the first extreme then has the least count, and -1 can mean that nothing was found.
    """
    loop, counted = counted_from_zero(node)
    args = (TRUE, *counted)
    found = make(
        Op.REDUCTION,
        node.type,
        args,
        Reduction(COMBINES[node.generator.kind], True, (loop.variable,), (1,), node.generator.span, name),
    )
    return (
        found
        if (loop.start, loop.step) == (ZERO, 1)
        else select(lt(found, 0), -1, add(loop.start, mul(loop.step, found)))
    )
