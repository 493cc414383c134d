"""What the rewrites of scans and of scatters share: an array's contents, its ranges, and reads that stay inside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, reduce

from vecc.analysis.index.assume import assuming, within
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import is_formula_loop, running_reads
from vecc.analysis.stages.writers import Writers
from vecc.ir.build import add, all_of, lt, refold, select
from vecc.ir.errors import Error
from vecc.ir.expr import (
    LAUNCH_LEVEL,
    Expr,
    Op,
    const,
    make,
    rewrite,
)
from vecc.ir.pipeline import Directive, Guard, Loop
from vecc.ir.stage import (
    RUNNING,
    Array,
    Stage,
    outermost_reductions,
    region_tests,
    span_of,
)

Point = tuple[Expr, ...]
Contents = Callable[[Point, int], Expr]
"""What an array holds at a point, in one element of its tuple."""


class Refusal(Exception):
    """Says why an update cannot be rewritten. It matters only if a directive asks for that."""

    def error(self, owner: str, directive: Directive) -> Error:
        return Error(f"{owner} cannot take {directive.name}(): {self}", directive.span, f"remove {directive.name}()")


def contents_after(stages: Sequence[Stage], update: Stage) -> Contents:
    """What `update` finds, if these stages of its array are evaluated here and not stored.

    Each must store an element at most once, and not read what it has stored.
    """
    if not stages:
        target, types = update.assignments[0].target, update.array.types
        return lambda point, n: make(Op.REF, types[n], point, target._replace(element=n, version=RUNNING))
    *earlier, last = stages
    before, writers, reads = contents_after(earlier, update), Writers(last), set(running_reads(*last.expressions()))

    @cache
    def contents(point: Point, element: int) -> Expr:
        def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
            return before(args, node.ref.element) if node in reads else refold(node, args)

        values, tests = writers.iteration(point, rule)
        return provided(tests, rewrite(last.assignments[element].value, rule, values), before(point, element))

    return contents


def can_be_folded(stage: Stage) -> bool:
    """Whether each element that it stores is a plain expression of that element's indices."""
    pure = [variable for variable, _ in stage.pure]
    indices = stage.assignments[0].indices
    is_plain = all(isinstance(level, Guard) for level in stage.nest) and not outermost_reductions(stage.expressions())
    is_own = all(each.target.func is stage.array for each in stage.assignments) and not stage.independent
    is_direct = all(indices.count(index) == 1 if index in pure else index.level <= LAUNCH_LEVEL for index in indices)
    return is_plain and is_own and is_direct


def provided(conditions: Sequence[Expr], value: Expr, otherwise: Expr) -> Expr:
    """Each condition is evaluated only if those before it hold."""
    return reduce(lambda inner, condition: select(condition, inner, otherwise), conditions[::-1], value)


def inside(region: Sequence[tuple[Expr, Expr]] | None, point: Sequence[Expr]) -> Expr:
    return all_of(region_tests(point, region or ()))


def safely(expr: Expr, known: Knowledge) -> Expr:
    """The same wherever the source evaluates it. Anywhere else it still reads nothing outside an array."""

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is not Op.REF:
            return refold(node, args)
        return select(simplify(inside(node.ref.func.region, args), known), node.with_args(args), const(0, node.type))

    return rewrite(expr, rule, {})


def known_inside(loops: Sequence[Loop]) -> Knowledge:
    known = Knowledge()
    for loop in filter(is_formula_loop, loops):
        low, high = (simplify(end, known) for end in span_of(loop))
        known = within(assuming(known, [lt(low, high)]), loop.variable, low, high)
    return known


def whole_ranges(array: Array) -> list[tuple[Expr, Expr]]:
    """The start and stop of each axis. The first need not be empty just because another is, as in the region."""
    region = array.region or ()
    known = assuming(Knowledge(), [lt(0, size) for _, size in region[1:]])
    sizes = [simplify(size, Knowledge() if n else known) for n, (_, size) in enumerate(region)]
    return [(start, simplify(add(start, size), Knowledge())) for (start, _), size in zip(region, sizes, strict=True)]
