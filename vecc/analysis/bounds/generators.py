"""The range of a `sum`, `min`, `max`, `argmin`, `argmax` or `topk` over a generator."""

from __future__ import annotations

import itertools
import math
from functools import reduce

from msgspec.structs import replace

from vecc.analysis.bounds import exact, floats, intervals, operations
from vecc.analysis.bounds.branches import AnyInterval, Branch
from vecc.analysis.bounds.expressions import Ranges, hull, runs, whole, zero
from vecc.analysis.bounds.intervals import Interval
from vecc.analysis.index.poly import Poly
from vecc.ir.build import add
from vecc.ir.expr import TRUE, Expr, Op, const
from vecc.ir.pipeline import Guard, Loop, generator_nest
from vecc.ir.trampoline import Work

_MAX_UNROLLED = 128


def range_of_generator(ranges: Ranges, node: Expr, branch: Branch) -> Work[AnyInterval]:
    """Or of a part of one. A value of a `topk` is like a `max`, and a position like an `argmax`."""
    type, terms_needed = node.type, 1
    kind: str
    if node.op is Op.PART and node.args[0].generator.places:
        kind, node = "argmax" if node.part.element else "max", node.args[0]
        terms_needed = node.generator.places
    elif node.op is Op.PART:
        return whole(type)
    else:
        kind = node.generator.kind
    value = node.args[0]
    nest = generator_nest(node)
    inside = [branch]
    for level in nest:
        inside = yield ranges.enter(inside, level)
    loops = [level for level in nest if isinstance(level, Loop)]
    unguarded = all(level.condition is TRUE for level in nest if isinstance(level, Guard))
    if kind == "sum":
        return (yield from _sum(ranges, value, loops, unguarded, branch, inside))
    if kind not in ("min", "max", "argmin", "argmax"):
        return whole(type)
    cases = [(value if kind in ("min", "max") else loops[0].variable, inner) for inner in inside]
    least, greatest = (-math.inf, math.inf) if type.is_float else (type.min, type.max)
    identity = const({"min": greatest, "max": least}.get(kind, -1), type)
    empty = [] if unguarded else [branch]
    for loop in loops if unguarded else ():
        last_needed = replace(loop, start=add(loop.start, loop.step * (terms_needed - 1)))
        empty += yield ranges.assume([branch], runs(last_needed), False)
    return (yield from ranges.range_of_cases(type, [*cases, *((identity, inner) for inner in empty)], branch))


def _most_terms(ranges: Ranges, loops: list[Loop], branch: Branch) -> Work[Interval]:
    """Only the high end of the result has a meaning."""
    count, is_open, known = Poly((), 1), False, branch.known
    for loop in loops:
        span: Interval = yield ranges.range(loop.variable, branch)
        steps = exact.floor_divide(known, span.high.minus(span.low), abs(loop.step))
        count = exact.product(known, count, exact.maximum(known, steps.shifted(1), exact.ZERO))
        is_open |= not span.is_bounded
    return Interval(exact.ZERO, count, open_above=is_open).closed_where_small(known)


def _sum(
    ranges: Ranges, value: Expr, loops: list[Loop], unguarded: bool, branch: Branch, inside: list[Branch]
) -> Work[AnyInterval]:
    type, known = value.type, branch.known
    count = yield from _most_terms(ranges, loops, branch)
    most = count.constant_range(known)[1]
    if not inside or most <= 0:
        return zero(type)
    if most > _MAX_UNROLLED or not all(loop.start.op is loop.stop.op is Op.CONST for loop in loops):
        each = hull(known, (yield from ranges.range_of_cases(type, [(value, s) for s in inside], branch)), zero(type))
        if type.is_float:
            return floats.total([each], most)
        total = each.map(lambda end: exact.product(known, end, count.high))
        total = total._replace(open_below=True, open_above=True) if count.open_above else total
        return operations.wrap(known, total.closed_where_small(known), type)
    # Term by term, so that the weights of a filter add up to what they really do.
    terms = []
    for point in itertools.product(*(range(loop.start.integer, loop.stop.integer, loop.step) for loop in loops)):
        pinned = [(loop.variable, Interval.between(at, at)) for loop, at in zip(loops, point, strict=True)]
        cases = [(value, step) for inner in inside for step in inner.child(limits=pinned)]
        each = yield from ranges.range_of_cases(type, cases, branch)
        terms.append(each if unguarded else hull(known, each, zero(type)))
    if type.is_float:
        return floats.total(terms)
    return operations.wrap(known, reduce(Interval.plus, terms, intervals.ZERO), type)
