"""Which calls share a plan. The best schedule depends on the sizes, but only roughly, except where one is small."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import TypeVar

from msgspec.structs import replace

from vecc.ir.arguments import scratch_checks
from vecc.ir.arithmetic import evaluate
from vecc.ir.errors import Error
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.plan import Interface
from vecc.runtime.arguments.binding import BoundArguments
from vecc.runtime.arguments.checks import make_checks
from vecc.runtime.layouts import layouts_of_call, orders_differ, with_planes_as_rows
from vecc.runtime.planning import LoweredPipeline, plan_launches
from vecc.runtime.rounded_sizes import by_name, exact_sizes, options_for_sizes, plane_length, rounded_up
from vecc.targets import Options

_TINY_POINTS = 1024
"""A call with fewer takes next to no time under any plan, so it is not worth one of its own."""
_LEAST_TINY_SIZE = 16

Planned = TypeVar("Planned", bound=LoweredPipeline)


def plan_for_call(
    make: Callable[[Options], Planned], options: Options, interface: Interface, bound: BoundArguments
) -> Planned:
    """`bound` has passed the interface's checks. What the plan refuses besides is scratch past the limit."""
    planned = _first_that_fits(make, options_for_call(options, interface, bound), bound)
    make_checks([*scratch_checks(planned.plan)], bound.values)
    return planned


def _first_that_fits(make: Callable[[Options], Planned], options: Options, bound: BoundArguments) -> Planned:
    """Constants can take a schedule past a limit, as on lanes. They must not refuse what ran without them."""
    if not options.is_general:
        with suppress(Error):
            planned = make(options)
            if all(evaluate([check.condition for check in planned.plan.checks], bound.values)):
                plan_launches(planned, bound.values)  # Some limits show only when a kernel is lowered.
                return planned
    # The layouts of whole planes say nothing of their rows.
    return make(replace(options.general(), layouts=() if options.plane_length else options.layouts))


def options_for_call(options: Options, interface: Interface, bound: BoundArguments) -> Options:
    """Those of its class. Options that have sizes already are for every call."""
    if options.sizes or not options.specialize:
        return options
    points = prod(max(abs(bound.values[each.variable]), 1) for each in interface.extents)
    if max(points, *(prod(each.shape) for each in bound.layouts)) < _TINY_POINTS:
        sizes = {each.variable: bound.values[each.variable] for each in interface.extents}
        return replace(
            options, sizes=by_name({size: rounded_up(size, n, _LEAST_TINY_SIZE) for size, n in sizes.items()})
        )
    extents = interface.extents
    if orders_differ(interface, bound):
        # A size that would have been merged may then count channels.
        extents = tuple(replace(each, most_exact=max(each.most_exact, MAX_CHANNELS)) for each in extents)
    options, exact = options_for_sizes(options, extents, bound.values), exact_sizes(extents, bound.values)
    planes = interface.plane_sizes
    length = plane_length(planes, bound.values, options.target, interface.has_flat_reads)
    if length and (as_rows := with_planes_as_rows(interface, bound)):
        options, bound = replace(options, plane_length=length), as_rows
        if not exact.keys() >= set(planes):
            exact.pop(planes[-1], None)
    return replace(options, layouts=layouts_of_call(interface, bound, exact, options.target))
