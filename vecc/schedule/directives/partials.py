"""The directive `partials`, which cuts a generator's loop into runs that each leave a partial result."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from vecc.analysis.stages.dependence import is_formula_loop
from vecc.analysis.stages.reads import reduction_loops, unrolled_trips
from vecc.ir.errors import Error
from vecc.ir.expr import Expr
from vecc.ir.pipeline import Directive
from vecc.schedule.directives.legality import reduction_order

_USAGE = "write partials(k, 16), partials(k, 16, multiple=128) or partials(k)"
_MOST = 2**20
MOST_FOLDED = 16
"""So few partial results are combined again by each thread that needs their total, with no kernel for that."""


class Cut(NamedTuple):
    loop: int
    """Its position among the generator's loops."""
    runs: int = 0
    """The most that there are. With 0, each iteration has a result of its own."""
    multiple: int = 1
    """Of the length of a run."""


def is_folded(node: Expr) -> bool:
    """Whether it is a second pass that is short enough for that."""
    return node.reduction.is_second_pass and 0 < (unrolled_trips(node) or 0) <= MOST_FOLDED


def are_few(cuts: Sequence[Cut]) -> bool:
    """Whether the second pass that they leave is."""
    return bool(cuts) and 0 < prod(cut.runs for cut in cuts) <= MOST_FOLDED


def loop_names(node: Expr) -> list[str]:
    """By which directives know a generator's loops."""
    return [axis.name for axis in reduction_order(node, ()).roots]


def cuts_of(node: Expr, directives: Sequence[Directive]) -> tuple[Cut, ...]:
    order, loops, cuts = reduction_order(node, ()), reduction_loops(node), dict[int, Cut]()
    for directive in directives:
        name, *runs = directive.arguments or (None,)
        options = dict(directive.options)
        numbers = [each for each in (*runs, *options.values()) if isinstance(each, int) and 1 <= each <= _MOST]
        if not isinstance(name, str) or len(runs) > 1 or options.keys() - ({"multiple"} if runs else set()):
            raise Error("wrong arguments for partials", directive.span, _USAGE)
        if len(numbers) < len(runs) + len(options):
            raise Error(f"the numbers of partials lie between 1 and {_MOST:,}", directive.span, _USAGE)
        position = order.roots.index(order.axis_named(name, directive.span))
        if position in cuts:
            raise Error(f"{name} already has partials", directive.span, "remove one of the two")
        if not is_formula_loop(loops[position]):
            raise Error("partials need a loop whose bounds are known at launch", directive.span, "put it on threads")
        cuts[position] = Cut(position, *numbers)
    if len(cuts) == len(loops) and not any(cut.runs for cut in cuts.values()):
        raise Error("this leaves the first pass no loop", directives[-1].span, "say how many, as in partials(k, 16)")
    return tuple(sorted(cuts.values()))


def as_directives(node: Expr, cuts: Sequence[Cut]) -> list[Directive]:
    names = loop_names(node)
    return [
        Directive(
            node.reduction.name,
            "partials",
            (names[cut.loop], cut.runs) if cut.runs else (names[cut.loop],),
            (("multiple", cut.multiple),) if cut.multiple > 1 else (),
        )
        for cut in cuts
    ]
