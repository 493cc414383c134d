"""Windows: reductions whose terms the neighbouring points share.

`sum(a[x + k] for k in range(9))` is one. Its term at `x + 1` and `k` is its term at `x` and `k + 1`, so the loop over
`k` "slides along" `x`. That is all that counts, so `a[2 * x - k]`, `range(x - r, x + r)` and a guard for the edges make
no difference.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import simplify, simplify_node
from vecc.analysis.stages.dependence import running_reads, without_spans
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import calls_in, constant_count, free_variables, reduction_loops
from vecc.ir.build import add, all_of, binary, le, lt, mul, select, sub
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, TRUE, ZERO, Expr, Op, const, make, rewrite, variables, walk
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.stage import Array, Reduction, Stage, identity, iteration_count, reduction_levels
from vecc.ir.types import I64

LEAST_LONG = 7
"""A window with no side so long is written out, and is then a stencil like any other."""
IDEMPOTENT = frozenset((Op.MIN, Op.MAX, Op.AND, Op.OR))
"""Taking a term twice changes nothing."""
_LONGEST_STRIDE, _MOST_WRITTEN_NODES = 4, 6000
_MOST_FIXED_TERMS = 8
"""Of a loop that does not slide, such as one over channels, and is written out inside a window."""


class Side(NamedTuple):
    """One loop of a window. It counts from 0."""

    counter: Expr
    extent: Expr
    along: Expr | None
    """The variable that it slides along. Inlining may have left none."""
    stride: int
    """How many terms further on the next value of that variable starts."""

    @property
    def length(self) -> int | None:
        return self.extent.integer if self.extent.op is Op.CONST else None


def is_window(node: Expr) -> bool:
    return node.op is Op.REDUCTION and node.reduction.is_window


def windows_in(*exprs: Expr) -> list[Expr]:
    return list(filter(is_window, reductions_in(*exprs)))


def has_windows_under(exprs: Sequence[Expr], with_windows: Container[Array]) -> bool:
    nodes = walk(exprs, lambda node: node.level < DATA_LEVEL)
    return any(is_window(node) or (node.op is Op.REF and node.ref.func in with_windows) for node in nodes)


def own_axes(call: Expr, counters: Collection[Expr]) -> list[int]:
    """The axes of a read that these variables have to themselves, as `d` has the first of `cost[d, y, x]`."""
    return [n for n, index in enumerate(call.args) if (used := variables(index)) and set(used) <= set(counters)]


def is_search(node: Expr, with_windows: Container[Array]) -> bool:
    """Whether a reduction has a window for each of its many terms, or a function of windows with an axis for them."""
    calls = [call for call in calls_in(node) if call.ref.func in with_windows and len(call.args) > 2]
    has_volume = any(0 < len(own_axes(call, node.reduction.variables)) <= len(call.args) - 2 for call in calls)
    is_long = prod(constant_count(loop) or 1 for loop in reduction_loops(node)) > _MOST_FIXED_TERMS
    return is_long and (has_volume or bool(windows_in(*node.args)))


def window_axes(node: Expr, stage: Stage | None = None) -> list[Side]:
    """In `a[x + k - d]` the loop slides along both `x` and `d`. The last of the `stage`'s own variables then counts."""
    free, own = free_variables(node), [variable for variable, _ in stage.pure] if stage else []
    free.sort(key=lambda variable: own.index(variable) if variable in own else -1)
    loops = reduction_loops(node)
    return [Side(k.variable, k.stop, *(_sliding(node.args[1], k.variable, free) or (None, 1))) for k in loops]


def make_window(term: Expr, counts: Mapping[Expr, Expr], like: Reduction) -> Expr:
    """`counts` has each counter's."""
    reduction = like._replace(variables=tuple(counts), steps=(1,) * len(counts), is_window=True)
    bounds = [each for count in counts.values() for each in (ZERO, count, TRUE)]
    return make(Op.REDUCTION, term.type, (TRUE, term, *bounds), reduction)


def moved(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """With other values for some variables, and its indices in normal form."""
    known = Knowledge()
    return rewrite(expr, lambda node, args: simplify_node(node, args, known), dict(values))


def linear_indices(term: Expr, known: Knowledge) -> list[Expr]:
    """The largest sums of index variables in it: `x + k - 1` and `y` in `a[y, max(x + k - 1, 0)]`."""

    def is_linear(node: Expr) -> bool:
        is_index = node.type is I64 and LAUNCH_LEVEL < node.level < DATA_LEVEL
        return is_index and any(a.op is Op.VAR and a.level > LAUNCH_LEVEL for a, _ in known.poly(node).linear_terms())

    outside = walk([term], is_linear)
    return list(dict.fromkeys(filter(is_linear, (term, *(arg for node in outside for arg in node.args)))))


def _sliding(term: Expr, counter: Expr, candidates: Sequence[Expr]) -> tuple[Expr, int] | None:
    """The last variable that the counter slides along, and the stride, which may be negative."""
    known, term = Knowledge(), without_spans(term)
    index = next((each for each in map(known.poly, linear_indices(term, known)) if each.coefficient(counter)), Poly())
    for variable in (each for each in reversed(candidates) if index.coefficient(each)):
        stride, rest = divmod(index.coefficient(variable), index.coefficient(counter))
        if not rest and moved(term, {variable: add(variable, 1)}) is moved(term, {counter: add(counter, stride)}):
            return variable, stride
    return None


def as_window(node: Expr, points: Sequence[Expr], least: int = LEAST_LONG) -> Expr | None:
    """The reduction in the form that `Reduction.is_window` describes, if it slides along some of `points`.

    It comes back written out if it is short, side by side, so that neighbours share the totals of its rows.
    """
    counted = None if not node.reduction.is_plain or running_reads(node) else _counted_from_zero(node)
    if counted is None:
        return None
    (term, counts), free, sides = counted, list(points), dict[Expr, Expr]()
    axes: dict[Expr, int] = {}
    for counter, count in counts.items():
        variable, stride = _sliding(term, counter, free) or (None, 0)
        longest = min(count.integer // 2, _LONGEST_STRIDE) if count.op is Op.CONST else 1
        if variable and abs(stride) <= longest:
            term = moved(term, {counter: sub(sub(count, 1), counter)}) if stride < 0 else term
            sides[counter] = count
            free.remove(variable)
            axes[counter] = points.index(variable)
        elif count.op is Op.CONST and 0 < count.integer <= _MOST_FIXED_TERMS and not reductions_in(term):
            term = _written_out(term, {counter: count}, node.reduction.combine)
        else:
            return None
    return _nested_or_written_out(term, sides, axes, node.reduction, least)


def _nested_or_written_out(
    term: Expr, sides: Mapping[Expr, Expr], axes: Mapping[Expr, int], like: Reduction, least: int
) -> Expr | None:
    """Nested if any side may be long. None if it is too small to gain from either."""
    if any(count.op is not Op.CONST or count.integer >= least for count in sides.values()):
        return _nested(term, {counter: sides[counter] for counter in sorted(sides, key=axes.__getitem__)}, like)
    # The sums of a 3 x 3 square are too few to be worth other last bits than its plain order gives.
    is_plain = len(sides) > 1 and prod(count.integer for count in sides.values()) > 9 and not reductions_in(term)
    return _written_out(term, sides, like.combine) if is_plain else None


def _nested(term: Expr, counts: Mapping[Expr, Expr], like: Reduction) -> Expr:
    """With more than two sides, the last is a window of its own around the others."""
    if len(counts) > 2:
        *inner, last = counts.items()
        name = like.name._replace(func=f"{like.name.func}.inner")
        term, counts = _nested(term, dict(inner), like._replace(name=name)), dict([last])
    return make_window(term, counts, like)


def _written_out(term: Expr, counts: Mapping[Expr, Expr], combine: Op) -> Expr:
    for counter, count in reversed(list(counts.items())):
        terms = [moved(term, {counter: const(n)}) for n in range(count.integer)]
        term = reduce(lambda a, b: binary(combine, a, b), terms)
    return term


def _counted_from_zero(node: Expr) -> tuple[Expr, dict[Expr, Expr]] | None:
    """Its term, with its guards inside, and each loop's count. None unless those are known at launch."""
    levels = reduction_levels(node)
    term, nothing, counts = node.args[1], identity(node.reduction.combine, node.type), {}
    for level in reversed(levels):
        if isinstance(level, Guard):
            term = select(level.condition, term, nothing)
        elif isinstance(level, Loop):
            if (found := _whole_range(level)) is None:
                return None
            loop, condition = found
            start = add(loop.start, mul(loop.step, loop.variable))
            term = moved(select(condition, term, nothing), {loop.variable: start})
            counts[loop.variable] = simplify(iteration_count(loop), Knowledge())
    return term, dict(reversed(counts.items()))


def _whole_range(loop: Loop) -> tuple[Loop, Expr] | None:
    """`range(max(x - r, 0), min(x + r, W))` is `range(x - r, x + r)` under a condition."""
    if max(loop.start.level, loop.stop.level) >= DATA_LEVEL:
        return None
    start, lows = _moving_operand(loop.start, Op.MAX) if loop.step == 1 else (loop.start, ())
    stop, highs = _moving_operand(loop.stop, Op.MIN) if loop.step == 1 else (loop.stop, ())
    whole = Loop(loop.variable, start, stop, loop.step)
    if simplify(iteration_count(whole), Knowledge()).level > LAUNCH_LEVEL:
        return None
    return whole, all_of([*(le(low, loop.variable) for low in lows), *(lt(loop.variable, high) for high in highs)])


def _moving_operand(bound: Expr, op: Op) -> tuple[Expr, Sequence[Expr]]:
    """Of a `min` or `max` with a constant added: the operand that is no launch formula, and the other."""
    poly = Knowledge().poly(bound)
    for atom, factor in poly.linear_terms():
        if atom.op is op and factor == 1 and atom.level > LAUNCH_LEVEL >= min(arg.level for arg in atom.args):
            limit, moving = (add(arg, poly.without(atom).expr()) for arg in sorted(atom.args, key=lambda a: a.level))
            return moving, [limit]
    return bound, ()


def flattened(node: Expr, known: Knowledge) -> Expr:
    """A window of short windows as one with two sides or, where that could change its value, with those written out."""
    term, counts = node.args[1], {loop.variable: loop.stop for loop in reduction_loops(node)}
    inner = [each for each in windows_in(term) if all(map(constant_count, reduction_loops(each)))]
    if not inner:
        return node
    first, combine = inner[0], node.reduction.combine
    inner_counts = {loop.variable: loop.stop for loop in reduction_loops(first)}
    is_alike = first.reduction.combine is combine and len(counts) == len(inner_counts) == len(inner) == 1
    if is_alike and _is_only_widened(first, term, known) and (combine is not Op.ADD or not term.type.is_float):
        merged = make_window(make(Op.CAST, term.type, first.args[1:2]), {**counts, **inner_counts}, node.reduction)
        return moved(merged.with_args((node.args[0], *merged.args[1:])), {})

    def write_out(each: Expr, args: tuple[Expr, ...]) -> Expr:
        if each not in inner or reductions_in(args[1]):
            return each.with_args(args)
        return _written_out(args[1], {k.variable: k.stop for k in reduction_loops(each)}, each.reduction.combine)

    is_small = all(term_count(each, known) * len(walk([each])) <= _MOST_WRITTEN_NODES for each in inner)
    return rewrite(node, write_out, {}) if is_small else node


def _is_only_widened(window: Expr, outer: Expr, known: Knowledge) -> bool:
    """Whether `outer` is the window inside casts that keep its value."""
    values = window_range(window, known) if window.type.is_int else None
    while (
        outer.op is Op.CAST
        and values
        and outer.type.is_int
        and outer.type.min <= values[0] <= values[1] <= outer.type.max
    ):
        outer = outer.args[0]
    return outer is window and (values is not None or not window.type.is_int)


def term_count(node: Expr, known: Knowledge) -> int:
    """The most terms that a window can have."""
    return prod(max(known.range(loop.stop)[1], 0) for loop in reduction_loops(node))


def window_range(node: Expr, known: Knowledge) -> tuple[int, int] | None:
    """The least and greatest value of a window of integers; None if it may wrap."""
    least_terms = prod(max(known.range(loop.stop)[0], 0) for loop in reduction_loops(node))
    return total_range(node.reduction.combine, known.range(node.args[1]), least_terms, term_count(node, known), node)


def total_range(
    combine: Op, term: tuple[int, int], least_terms: int, most_terms: int, like: Expr
) -> tuple[int, int] | None:
    """It holds for each partial total too."""
    (low, high), type = term, like.type
    if combine is Op.ADD:
        low, high = min(low, 0) * most_terms, max(high, 0) * most_terms
    elif combine not in (Op.MIN, Op.MAX) or least_terms < 1:
        return None
    return (low, high) if type.min <= low and high <= type.max else None
