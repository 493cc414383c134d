"""Questions about a stage that is a recurrence."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import gcd

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.composition import depending_on
from vecc.analysis.stages.dependence import ASSOCIATIVE, running_reads
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, Phase, Role, substitute, var, variables, walk
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Assignment, Stage
from vecc.ir.types import BOOL, Type

_SLOW = frozenset((Op.DIV, Op.SQRT, Op.MATH))
_SLOW_NODES = 12
"""About as much code as each of those is."""


def is_stored_at_each_step(stage: Stage, assignment: Assignment) -> bool:
    return stage.loops[-1].variable in variables(*assignment.indices)


def reads_ahead(stage: Stage) -> bool:
    """Whether a step reads an element that a later step overwrites. Only that one's thread could do so in time."""
    assert stage.recurrence
    stored = {(each.target.func, each.indices) for each in stage.assignments}
    reads = running_reads(*(each.following for each in stage.recurrence.carries))
    return any((read.ref.func, read.args) not in stored for read in reads)


def in_memory_order(stage: Stage) -> list[Loop]:
    """Its loops, as the access that moves the most bytes has them on its axes. Any that this lacks come first."""
    step = stage.loops[-1].variable
    accesses = [(each.indices, each.value.type) for each in stage.assignments]
    accesses += [(call.args, call.type) for call in stage.calls()]
    own = {loop.variable for loop in stage.loops}
    moving = [(indices, type) for indices, type in accesses if step in variables(*indices)]

    def weight(access: tuple[tuple[Expr, ...], Type]) -> tuple[int, bool, int]:
        runs_as_stored = variables(*access[0][-1:]) == variables(*accesses[0][0][-1:])
        return len(own.intersection(variables(*access[0]))), runs_as_stored, access[1].bytes

    indices, _ = max(moving or accesses, key=weight)
    known = Knowledge()
    places = {
        v: (axis, -abs(known.poly(index).coefficient(v)))
        for axis, index in enumerate(indices)
        for v in variables(index)
    }
    return sorted(
        stage.loops, key=lambda loop: places.get(loop.variable, (len(indices) if loop.variable is step else -1, 0))
    )


def terms_of(values: Sequence[Expr], carries: Sequence[Expr]) -> list[Expr]:
    """The largest parts of a step that need no carry, and so can be worked out ahead of it or by another thread.

    Cheap arithmetic on indices alone does not count.
    """
    dependent = depending_on(carries, values)
    operands = [*values, *(arg for node in walk(values) if node in dependent for arg in node.args)]
    return [each for each in dict.fromkeys(operands) if each not in dependent and _is_worth_keeping(each)]


def _is_worth_keeping(expr: Expr) -> bool:
    return expr.level >= DATA_LEVEL or (expr.level > LAUNCH_LEVEL and any(node.op in _SLOW for node in walk([expr])))


def staged_terms(
    values: Sequence[Expr], carries: Sequence[Expr], step: Expr, interior: Expr, known: Knowledge
) -> tuple[list[Expr], list[Expr]]:
    """Of the terms that change from step to step: those that only steps outside the interior need, and the others."""
    terms = [each for each in terms_of(values, carries) if step in variables(each)]
    names = {each: var("term", Role.DATA, each.type, n, Phase.BOUNDS) for n, each in enumerate(terms)}
    inner = assuming(known, [interior])
    needed = set(walk(simplify(substitute(value, names), inner) for value in values))
    return [each for each in terms if names[each] not in needed], [each for each in terms if names[each] in needed]


def is_exact_in_any_order(step: Expr) -> bool:
    """Whether a run of such operations on numbers gives the same result however it is bracketed."""
    if step.type.is_float:
        return step.op in (Op.MIN, Op.MAX) and not step.type.is_narrow_float
    return step.op in ASSOCIATIVE and step.type is not BOOL


def has_only_running_totals(stage: Stage) -> bool:
    """Whether each step of the interior combines each carry with a term that reads none, exactly in any order."""
    assert stage.recurrence
    carries, inner = stage.recurrence.carries, assuming(Knowledge(), [stage.recurrence.interior])
    steps = [simplify(each.following, inner) for each in carries]
    dependent = depending_on([each.variable for each in carries], steps)
    return bool(carries) and all(
        is_exact_in_any_order(step) and [arg for arg in step.args if arg in dependent] == [carry.variable]
        for carry, step in zip(carries, steps, strict=True)
    )


def size_of(nodes: Iterable[Expr]) -> int:
    """About how many instructions they are."""
    return sum(_SLOW_NODES if node.op in _SLOW else 1 for node in nodes)


def group_steps(values: Sequence[Expr], carries: Sequence[Expr]) -> int:
    """How many steps to write out in a loop, so that its own cost is small and its code is too."""
    dependent = depending_on(carries, values)
    size = size_of(dependent) + len(terms_of(values, carries))
    return 32 if size <= 8 else 16 if size <= 24 else 8 if size <= 200 else 2


def edge_steps(steps: int, has_formula_bounds: bool) -> int:
    """How many of a group's steps are written out at an edge. Bounds from data leave most groups partly empty."""
    part = 8 if has_formula_bounds else min(max(steps // 4, 2), 8)
    return steps if steps % part else part


def tile_layout(shape: Sequence[int], step_axis: int, element_bytes: int) -> tuple[list[int], int]:
    """The strides of two tiles in shared memory, first that from one to the other, and their bytes.

    Each chain's steps are followed by a gap, which puts the same step of neighbouring chains in other banks.
    """
    strides = [1]
    for axis in reversed(range(len(shape))):
        total = strides[0] * shape[axis]
        if axis == step_axis:
            total += strides[0] * (axis > 0)
            total += -total % (16 // element_bytes)
        strides.insert(0, total)
    return strides, 2 * strides[0] * element_bytes


def vector_shape(shape: Sequence[int], lanes: int) -> list[int]:
    """The least corner of a dense tile that is a whole number of vectors: 4 x 3, for 4 lanes and rows of 3."""
    found = []
    for extent in reversed(shape):
        found.append(lanes if extent % lanes == 0 else extent)
        lanes //= gcd(lanes, found[-1])
    return found[::-1]
