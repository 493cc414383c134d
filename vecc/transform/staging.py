"""From a pipeline's functions to stages, one for each definition or update, each in a kernel of its own.

What no output needs is dropped. Calls become `Op.REF`s, which name an array and a version of it. A short generator with
constant bounds is written out, as `a[x] + a[x + 1]` for `sum(a[x + k] for k in range(2))`, and any other becomes an
`Op.REDUCTION`.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial, reduce
from math import inf

from vecc.analysis.bounds.inference import Bounds
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.reads import calls_in, constant_count
from vecc.analysis.stages.windows import as_window, has_windows_under, is_search
from vecc.ir.build import add, all_of, binary, le, lt, mul, refold, select
from vecc.ir.expr import FALSE, LAUNCH_LEVEL, TRUE, ZERO, Expr, Op, const, make, rewrite, substitute, variables, walk
from vecc.ir.folds import Combiner, Fold, State, tuple_of, with_parts_taken
from vecc.ir.networks import in_pairs
from vecc.ir.pipeline import Func, Guard, Loop, Pipeline, StageName, generator_nest
from vecc.ir.stage import RUNNING, Array, Assignment, Reduction, Ref, Stage, identity, iteration_count
from vecc.ir.staged import StagedProgram
from vecc.transform.folds import Keys, one_loop_each, prepared

_COMBINES = {"sum": Op.ADD, "prod": Op.MUL, "any": Op.OR, "all": Op.AND}
_COMBINES |= {"min": Op.MIN, "argmin": Op.MIN, "max": Op.MAX, "argmax": Op.MAX}
_MOST_TERMS, _MOST_NODES = 128, 6000
"""A constant generator within both limits is short."""
_SHORTEST_ROW = 32


def stages_of(pipeline: Pipeline, bounds: Bounds, scheduled: Container[StageName]) -> StagedProgram:
    refs: dict[Func, Ref] = {}
    stages = []
    with_windows, folds = set[Array](), _Folds()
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
    folds: _Folds,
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
            return folds.part(node, args)
        if node.op is not Op.GENERATOR:
            return refold(node, args)
        name = stage.name._replace(reduction=generators.index(node))
        if node.generator.kind in ("reduce", "topk"):
            return folds.reduction(node, args, name, stage, is_scheduled=name in scheduled)
        node = node.with_args(args)
        if node.generator.kind.startswith("arg"):
            return _position_of_extreme(node, name)
        kind, bound, steps, span, *_ = node.generator
        reduction = Reduction(_COMBINES[kind], False, bound, steps, span, name)
        whole = make(Op.REDUCTION, node.type, (TRUE, *args), reduction)
        if name in scheduled or _has_own_row(node, stage):
            return whole
        return as_window(whole, points) or (not is_search(whole, with_windows) and _written_out(node)) or whole

    done: dict[Expr, Expr] = {}
    return stage.map(lambda expr: rewrite(expr, rule, done))


class _Folds:
    """Converts `reduce` and `topk`.

    Their results often go to several outputs. The generator then has one name in all those stages, unless a schedule
    names it, and so is one node again if they come to share a kernel.
    """

    def __init__(self) -> None:
        self._names: dict[Expr, StageName] = {}
        self._keys: dict[Expr, Keys] = {}

    def part(self, node: Expr, args: tuple[Expr, ...]) -> Expr:
        keys = self._keys.get(node.args[0])
        return keys.part(args[0], node.part, args[1]) if keys else with_parts_taken(node, args)

    def reduction(
        self, source: Expr, args: tuple[Expr, ...], name: StageName, stage: Stage, is_scheduled: bool
    ) -> Expr:
        """Or the tuple of its result, if it is short."""
        first_name = self._names.setdefault(source, name)
        node, fold = self._with_fold(source, args)
        if not is_scheduled and not _has_own_row(node, stage) and (short := _merged(node, fold, _MOST_TERMS)):
            return short
        _, bound, steps, span, *_ = node.generator
        reduction = Reduction(Op.TUPLE, False, bound, steps, span, name if is_scheduled else first_name, fold=fold)
        whole = make(Op.REDUCTION, node.type, (TRUE, *node.args), reduction)
        return one_loop_each(whole) if reduction.keeps_order else whole

    def _with_fold(self, source: Expr, args: tuple[Expr, ...]) -> tuple[Expr, Fold]:
        """The generator with a term that the fold takes."""
        node = source.with_args(args)
        if combiner := node.generator.combiner:
            done: dict[Expr, Expr] = {}
            combined = tuple(rewrite(each, self._inside_helper, done) for each in combiner.combined)
            combiner, term = prepared(combiner._replace(combined=combined), args[0])
            return node.with_args((term, *args[1:])), combiner
        loop, (value, *levels) = _counted_from_zero(node)
        keys = self._keys[source] = Keys(value, loop, node.generator.places)
        term = keys.term(value, loop.variable)
        return make(Op.GENERATOR, term.type, (term, *levels), node.generator._replace(steps=(1,))), keys.fold

    def _inside_helper(self, node: Expr, args: tuple[Expr, ...]) -> Expr:
        """Its generators are all written out."""
        if node.op is not Op.GENERATOR:
            return self.part(node, args) if node.op is Op.PART else refold(node, args)
        if node.generator.kind in ("reduce", "topk"):
            found = _merged(*self._with_fold(node, args), most_terms=None)
        else:
            found = _written_out(node.with_args(args), most_terms=None)
        assert found
        return found


def _counted_from_zero(node: Expr) -> tuple[Loop, tuple[Expr, ...]]:
    """The one loop of a generator, and its operands if the variable counted that loop's iterations."""
    loop, guard = generator_nest(node)
    assert isinstance(loop, Loop) and isinstance(guard, Guard)
    at = {loop.variable: add(loop.start, mul(loop.step, loop.variable))}
    return loop, (substitute(node.args[0], at), ZERO, iteration_count(loop), substitute(guard.condition, at))


def _position_of_extreme(node: Expr, name: StageName) -> Expr:
    """An `argmin` or `argmax`, as a search over counts from 0.

    Whatever the range's step, the first extreme then has the least count, and -1 can mean that nothing was found.
    """
    loop, counted = _counted_from_zero(node)
    args = (TRUE, *counted)
    found = make(
        Op.REDUCTION,
        node.type,
        args,
        Reduction(_COMBINES[node.generator.kind], True, (loop.variable,), (1,), node.generator.span, name),
    )
    return (
        found
        if (loop.start, loop.step) == (ZERO, 1)
        else select(lt(found, 0), -1, add(loop.start, mul(loop.step, found)))
    )


def _has_own_row(node: Expr, stage: Stage) -> bool:
    """Whether each point takes in a row, column or group of its own, long enough for lanes or threads to share."""
    loop = [level for level in generator_nest(node) if isinstance(level, Loop)][-1]
    count, known = constant_count(loop) or 0, Knowledge()
    free = {each for each in variables(node) if each.level > LAUNCH_LEVEL} - {*node.generator.variables}
    if count < _SHORTEST_ROW or stage.nest or not free <= {variable for variable, _ in stage.pure}:
        return False
    for index in (index for call in calls_in(node) if free <= {*variables(*call.args)} for index in call.args):
        steps = {monomial: abs(step) for monomial, step in known.poly(index).terms}
        others = (step for monomial, step in steps.items() if not free.isdisjoint(variables(*monomial)))
        if steps.get((loop.variable,)) == 1 and all(step >= count for step in others):
            return True
    return False


class _NotShort(Exception):
    pass


def _written_out(node: Expr, most_terms: int | None = _MOST_TERMS) -> Expr | None:
    """The generator as a chain of operations on its terms, if it is short."""
    combine = _COMBINES[node.generator.kind]
    nothing = identity(combine, node.type)
    if (terms := _terms(node, most_terms, len(walk([node])))) is None:
        return None
    return reduce(partial(binary, combine), [_provided(*each, nothing) for each in terms] or [nothing])


def _merged(node: Expr, fold: Fold, most_terms: int | None) -> Expr | None:
    """The same for `reduce` and `topk`."""
    fold = fold.for_term(node.args[0])
    merge_nodes = len(walk(fold.combined)) if isinstance(fold, Combiner) else 2 * fold.places.bit_length() ** 2
    if (terms := _terms(node, most_terms, len(walk([node])) + merge_nodes)) is None:
        return None
    states: list[State] = [
        [_provided(conditions, *pair) for pair in zip(fold.state_of(term), fold.nothing, strict=True)]
        for conditions, term in terms
    ]
    return tuple_of(in_pairs(fold.merge, states or [fold.nothing]))


def _provided(conditions: Sequence[Expr], term: Expr, nothing: Expr) -> Expr:
    return reduce(lambda inner, condition: select(condition, inner, nothing), conditions[::-1], term)


def _terms(node: Expr, most_terms: int | None, nodes_each: int) -> list[tuple[list[Expr], Expr]] | None:
    """Each term of a generator with the conditions that it stands under, unless there are too many to write out."""
    nest, steps = generator_nest(node), 0
    budget = inf if most_terms is None else min(most_terms, _MOST_NODES // nodes_each)

    def terms(depth: int, values: dict[Expr, Expr], conditions: list[Expr]) -> Iterator[tuple[list[Expr], Expr]]:
        nonlocal steps
        done = dict(values)
        if depth == len(nest):
            yield conditions, rewrite(node.args[0], refold, done)
        elif isinstance(level := nest[depth], Guard):
            if (condition := all_of([rewrite(level.condition, refold, done)])) is not FALSE:
                yield from terms(depth + 1, values, [*conditions, condition])
        else:
            start, stop = (rewrite(bound, refold, done) for bound in (level.start, level.stop))
            if start.op is not Op.CONST or stop.op is not Op.CONST:
                raise _NotShort
            for value in range(start.integer, stop.integer, level.step):
                steps += 1
                if steps > 2 * budget:
                    raise _NotShort
                yield from terms(depth + 1, {**values, level.variable: const(value)}, conditions)

    try:
        found = list(terms(0, {}, []))
    except _NotShort:
        return None
    return found if len(found) <= budget else None
