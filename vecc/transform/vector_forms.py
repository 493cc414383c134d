"""Forms of a stage that give the same result, and that suit a CPU's vectors better.

`if c[x]: f[x] = v` becomes `f[x] = v if c[x] else f[x]`, which needs no masked store. An integer sum gets the narrowest
accumulator that is enough, so that a register holds more lanes.
The greatest magnitude of floats is found among their bits.
"""

from __future__ import annotations

from math import inf, prod

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.dependence import independent_variables, is_formula_loop
from vecc.analysis.stages.reads import constant_count, reduction_loops
from vecc.ir.arithmetic import to_bits
from vecc.ir.build import add, binary, bitcast, cast, maximum, select, sub
from vecc.ir.expr import DATA_LEVEL, Expr, Op, const, make, rewrite, walk
from vecc.ir.pipeline import Guard
from vecc.ir.stage import RUNNING, Stage
from vecc.ir.staged import StagedProgram
from vecc.ir.types import I16, I32, U16, U32, Type, type_of
from vecc.schedule.schedule import Schedule


def choose_vector_forms(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    def change(stage: Stage) -> Stage:
        if schedule.may_rewrite(stage, program):
            stage = _with_narrow_sums(_without_mask(stage))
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
        if index not in independent_variables(stage) or not (is_inside or index in dict(stage.pure)):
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
