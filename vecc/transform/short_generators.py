"""Write out the terms of a short generator with constant bounds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from math import inf, prod

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import calls_in, constant_count
from vecc.ir.build import add, all_of, binary, mul, refold, select
from vecc.ir.expr import FALSE, LAUNCH_LEVEL, ZERO, Expr, Op, const, rewrite, substitute, variables, walk
from vecc.ir.folds import Combiner, Fold, State, tuple_of
from vecc.ir.pipeline import Guard, Loop, generator_nest
from vecc.ir.stage import Stage, identity, iteration_count

COMBINES = {"sum": Op.ADD, "prod": Op.MUL, "any": Op.OR, "all": Op.AND}
COMBINES |= {"min": Op.MIN, "argmin": Op.MIN, "max": Op.MAX, "argmax": Op.MAX}
MOST_TERMS, _MOST_NODES = 128, 6000
"""A constant generator within both limits is short."""
_SHORTEST_ROW = 32
_MOST_WEIGHTS = 16


def counted_from_zero(node: Expr) -> tuple[Loop, tuple[Expr, ...]]:
    """The one loop of a generator, and its operands if the variable counted that loop's iterations."""
    loop, guard = generator_nest(node)
    assert isinstance(loop, Loop) and isinstance(guard, Guard)
    at = {loop.variable: add(loop.start, mul(loop.step, loop.variable))}
    return loop, (substitute(node.args[0], at), ZERO, iteration_count(loop), substitute(guard.condition, at))


def has_own_row(node: Expr, stage: Stage) -> bool:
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


def has_many_weights(node: Expr) -> bool:
    """Whether it is a filter with several rows of weights in a buffer.

    Written out, nothing would fold, and all the weights and all the rows of taps would compete for registers.
    """
    outer, *inner = loops = [level for level in generator_nest(node) if isinstance(level, Loop)]
    if not inner or _has_a_shape(node) or prod(constant_count(loop) or 0 for loop in loops) <= _MOST_WEIGHTS:
        return False
    moving = [call for call in calls_in(node) if outer.variable in variables(*call.args)]
    free = {each for each in variables(node) if each.level > LAUNCH_LEVEL} - {*node.generator.variables}
    return len(moving) > 1 and any(_is_weight(call, outer.variable, free) for call in moving)


def _is_weight(call: Expr, row: Expr, free: set[Expr]) -> bool:
    """Whether the generator's variable `row` alone picks its row, and some points share it."""
    is_picked = any(row in (used := variables(index)) and free.isdisjoint(used) for index in call.args)
    return bool(call.ref.func.buffer) and is_picked and not free <= {*variables(*call.args)}


class _NotShort(Exception):
    pass


def written_out(node: Expr, most_terms: int | None = MOST_TERMS) -> Expr | None:
    """The generator as a chain of operations on its terms, if it is short."""
    combine = COMBINES[node.generator.kind]
    nothing = identity(combine, node.type)
    if (terms := _terms(node, most_terms, len(walk([node])), 2 if _has_a_shape(node) else 1)) is None:
        return None
    return reduce(partial(binary, combine), [_provided(*each, nothing) for each in terms] or [nothing])


def _has_a_shape(node: Expr) -> bool:
    """Whether its variables alone pick its terms, as for a disc. Its loops would test each, and share none."""
    guards = [level.condition for level in generator_nest(node) if isinstance(level, Guard)]
    return any(each.level and set(variables(each)) <= set(node.generator.variables) for each in guards)


def merged(node: Expr, fold: Fold, most_terms: int | None) -> Expr | None:
    """The same for `reduce` and `topk`."""
    fold = fold.for_term(node.args[0])
    merge_nodes = len(walk(fold.combined)) if isinstance(fold, Combiner) else 2 * fold.places.bit_length() ** 2
    if (terms := _terms(node, most_terms, len(walk([node])) + merge_nodes)) is None:
        return None
    states: list[State] = [
        [_provided(conditions, *pair) for pair in zip(fold.state_of(term), fold.nothing, strict=True)]
        for conditions, term in terms
    ]
    state = fold.merge_all(states or [fold.nothing])
    # A choice is lazy, so each side of each of the helper's choices would get a copy of the reads that are under it.
    is_lazy = isinstance(fold, Combiner) and any({*calls_in(each)} - always_evaluated([each]) for each in state)
    return None if most_terms and is_lazy else tuple_of(state)


def _provided(conditions: Sequence[Expr], term: Expr, nothing: Expr) -> Expr:
    return reduce(lambda inner, condition: select(condition, inner, nothing), conditions[::-1], term)


def _terms(
    node: Expr, most_terms: int | None, nodes_each: int, allowance: int = 1
) -> list[tuple[list[Expr], Expr]] | None:
    """Each term of a generator with the conditions that it stands under, unless there are too many to write out."""
    nest, steps = generator_nest(node), 0
    budget = inf if most_terms is None else allowance * min(most_terms, _MOST_NODES // nodes_each)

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
