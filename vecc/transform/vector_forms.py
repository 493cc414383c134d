"""Forms of a stage that give the same result, and that suit a CPU's vectors better.

`if c[x]: f[x] = v` becomes `f[x] = v if c[x] else f[x]`, which needs no masked store. An integer sum gets the narrowest
accumulator that is enough, so that a register holds more lanes.
The greatest magnitude of floats is found among their bits. A search of a short row first finds the extreme, and then
where it is.
"""

from __future__ import annotations

from math import inf, prod

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.dependence import is_formula_loop, variables_with_own_axes
from vecc.analysis.stages.generators import reductions_in, with_new_variables
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import constant_count, free_variables, is_row_reduction, reduction_loops, unrolled_trips
from vecc.ir.arithmetic import to_bits
from vecc.ir.build import add, binary, bitcast, cast, eq, maximum, ne, select, sub
from vecc.ir.expr import DATA_LEVEL, TRUE, Expr, Op, const, make, rewrite, walk
from vecc.ir.pipeline import Guard
from vecc.ir.stage import RUNNING, Stage
from vecc.ir.staged import StagedProgram
from vecc.ir.stmt import LoopKind
from vecc.ir.types import I16, I32, U8, U16, U32, Type, type_of
from vecc.schedule.auto.cpu.roles import ParallelLoops
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.schedule.directives.legality import reduction_order
from vecc.schedule.schedule import Schedule

_MOST_TERMS_READ_TWICE = 16_384
"""In a longer row a new best is rare enough for one pass to be quicker."""
_MOST_OPERATIONS_REPEATED = 4


def choose_vector_forms(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    def change(stage: Stage) -> Stage:
        if schedule.may_rewrite(stage, program):
            stage = _with_extremes_first(_with_narrow_sums(_without_mask(stage)), schedule)
        done: dict[Expr, Expr] = {}
        return stage if stage.recurrence else stage.map(lambda expr: rewrite(expr, _magnitudes_as_bits, done))

    return program.map_roots(change)


def _without_mask(stage: Stage) -> Stage:
    """An update under a condition on data stores the old value where that is false, so that its lanes stay together."""
    guard, indices = stage.nest[-1] if stage.nest else None, stage.assignments[0].indices
    if not isinstance(guard, Guard) or guard.condition.level < DATA_LEVEL or not _can_always_store(stage):
        return stage
    assignments = []
    for each in stage.assignments:
        old = make(Op.REF, each.value.type, indices, each.target._replace(version=RUNNING))
        assignments.append(replace(each, value=select(guard.condition, each.value, old)))
    return replace(stage, nest=stage.nest[:-1], assignments=tuple(assignments))


def _can_always_store(stage: Stage) -> bool:
    """Whether each iteration has an element of its own, which is inside the array even where a guard is false."""
    if stage.array.region is None:
        return False
    known, loops = Knowledge(), {loop.variable: loop for loop in stage.loops if is_formula_loop(loop)}
    for index, (start, size) in zip(stage.assignments[0].indices, stage.array.region, strict=True):
        loop = loops.get(index)
        margins = [sub(loop.start, start), sub(add(start, size), loop.stop)] if loop and loop.step > 0 else []
        is_inside = bool(margins) and all(known.least(known.poly(margin)) >= 0 for margin in margins)
        if index not in variables_with_own_axes(stage) or not (is_inside or index in dict(stage.pure)):
            return False
    return True


def _with_narrow_sums(stage: Stage) -> Stage:
    """An integer sum runs in the narrowest type that holds it, or that holds all the bits that a cast of it uses."""
    roots = stage.expressions()
    used_bits = {root: root.type.bits for root in roots}
    for node in walk(roots):
        for arg in node.args:
            bits = node.type.bits if node.op is Op.CAST and node.type.is_int else arg.type.bits
            used_bits[arg] = max(used_bits.get(arg, 0), bits)
    known = Knowledge()

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        is_sum = node.op is Op.REDUCTION and node.reduction.combine is Op.ADD and node.type.is_int
        is_sum = is_sum and not node.reduction.is_window  # `windows` has narrowed those, whatever their schedule.
        if is_sum and (type := _accumulator(node, used_bits[node], known)) and type.bits < node.type.bits:
            return cast(make(Op.REDUCTION, type, (args[0], cast(args[1], type), *args[2:]), node.reduction), node.type)
        return node.with_args(args)

    done: dict[Expr, Expr] = {}
    narrowed = stage.map(lambda expr: rewrite(expr, rule, done))
    return stage if narrowed.expressions() == roots else narrowed


def _accumulator(node: Expr, used_bits: int, known: Knowledge) -> Type | None:
    count = prod(constant_count(loop) or inf for loop in reduction_loops(node))
    low, high = known.range(node.args[1])
    for type in (U16, I16, I32, U32):
        if type.bits >= used_bits or (count < inf and type.min <= low * count and high * count <= type.max):
            return type
    return None


def _with_extremes_first(stage: Stage, schedule: Schedule) -> Stage:
    """`argmax(a[k] ...)` as the first `k` at which `a[k]` is the `max`. Neither pass has pairs to merge."""
    if stage.nest or stage.recurrence or not reductions_in(*stage.expressions()):
        return stage
    # The first pass runs before all else, so it must not leave a condition.
    certain = always_evaluated(each.value for each in stage.assignments)
    searches = [node for node in certain if _is_short_search(node, schedule.sizes)]
    searches = [node for node in searches if not _is_split(node, schedule)]
    # Where each lane has a search of its own, there is nothing to merge.
    done = {node: _in_two_passes(node) for node in searches if ParallelLoops.of(stage).x not in free_variables(node)}
    return stage.map(lambda expr: rewrite(expr, Expr.with_args, done)) if done else stage


def _is_split(node: Expr, schedule: Schedule) -> bool:
    """Whether the written schedule gives it partial results."""
    written = schedule.written.get(node.reduction.name, ())
    return node.reduction.name in schedule.partials or bool(reduction_order(node, written).first(LoopKind.BLOCK))


def _is_short_search(node: Expr, sizes: TypicalSizes) -> bool:
    if node.op is not Op.REDUCTION or not node.reduction.finds_position or not is_row_reduction(node):
        return False
    predicate, term, _, stop, condition = node.args[:5]
    if predicate is not TRUE or condition is not TRUE or stop.level >= DATA_LEVEL or unrolled_trips(node):
        return False
    operations = [each.op for each in walk([term]) if each.level >= DATA_LEVEL and each.op is not Op.REF]
    is_cheap = len(operations) <= _MOST_OPERATIONS_REPEATED and {Op.MATH, Op.REDUCTION}.isdisjoint(operations)
    is_test = term.op is Op.CAST and not (term.args[0].type.is_int or term.args[0].type.is_float)
    return is_cheap and not is_test and sizes.count(reduction_loops(node)[0]) <= _MOST_TERMS_READ_TWICE


def _in_two_passes(search: Expr) -> Expr:
    predicate, term, *loop = search.args
    first_pass = search.reduction._replace(finds_position=False, is_shared=True)
    extreme = with_new_variables(make(Op.REDUCTION, term.type, search.args, first_pass))

    def first_where(test: Expr) -> Expr:
        args = predicate, cast(test, U8), *loop
        return make(Op.REDUCTION, search.type, args, search.reduction._replace(combine=Op.MAX))

    found = first_where(eq(term, extreme))
    return select(ne(extreme, extreme), first_where(ne(term, term)), found) if term.type.is_float else found


def _magnitudes_as_bits(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """Without their signs, floats have the order of their bits, with NaN last. An integer `max` is one instruction."""
    is_max = node.op is Op.REDUCTION and node.reduction.combine is Op.MAX and not node.reduction.is_window
    if not (is_max and node.type.is_float and (value := _under_abs(args[1]))):
        return node.with_args(args)
    type = type_of("i", value.type.bits, 1)
    bits = make(
        Op.REDUCTION, type, (args[0], binary(Op.AND, bitcast(value, type), type.max), *args[2:]), node.reduction
    )
    if_empty = const(to_bits(-inf, value.type), type)
    return cast(bitcast(maximum(bits, if_empty), value.type), node.type)


def _under_abs(term: Expr) -> Expr | None:
    """`v`, if the term is `abs(v)`. That is in the narrowest float of 16 bits or more that it was widened from."""
    has_abs = False
    while term.op is Op.ABS or (term.op is Op.CAST and term.args[0].type.is_float):
        if term.op is Op.CAST and not 16 <= term.args[0].type.bits < term.type.bits:
            break
        has_abs |= term.op is Op.ABS
        term = term.args[0]
    return term if has_abs else None
