"""Which calls share a plan. The best schedule depends on the sizes, but only roughly, except where one is small."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import TypeVar

from msgspec.structs import replace

from vecc.ir.arguments import scratch_checks
from vecc.ir.arithmetic import Scalar, evaluate
from vecc.ir.errors import Error
from vecc.ir.expr import Expr
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.plan import ExtentSetter, Interface
from vecc.runtime.arguments.binding import BoundArguments, make_checks
from vecc.runtime.layouts import layouts_of_call, orders_differ
from vecc.runtime.planning import LoweredPipeline, plan_launches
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
    if options.constants:
        with suppress(Error):
            planned = make(options)
            if all(evaluate([check.condition for check in planned.plan.checks], bound.values)):
                plan_launches(planned, bound.values)  # Some limits show only when a kernel is lowered.
                return planned
    return make(replace(options, constants=()))


def options_for_call(options: Options, interface: Interface, bound: BoundArguments) -> Options:
    """Those of its class. Options that have sizes already are for every call."""
    if options.sizes or not options.specialize:
        return options
    points = prod(max(abs(bound.values[each.variable]), 1) for each in interface.extents)
    if max(points, *(prod(each.shape) for each in bound.layouts)) < _TINY_POINTS:
        sizes = {each.variable: bound.values[each.variable] for each in interface.extents}
        return replace(
            options, sizes=_by_name({size: _rounded_up(size, n, _LEAST_TINY_SIZE) for size, n in sizes.items()})
        )
    extents = interface.extents
    if orders_differ(interface, bound):
        # A size that would have been merged may then count channels.
        extents = tuple(replace(each, most_exact=max(each.most_exact, MAX_CHANNELS)) for each in extents)
    layouts = layouts_of_call(interface, bound, _exact(extents, bound.values), options.target)
    return replace(options_for_sizes(options, extents, bound.values), layouts=layouts)


def options_for_sizes(options: Options, extents: Sequence[ExtentSetter], values: Mapping[Expr, Scalar]) -> Options:
    """Each up to the next power of two, and the small ones exactly. `values` may lack some."""
    exact = _exact(extents, values) if options.specialize else {}
    rounded = {
        each.variable: _rounded_up(each.variable, values[each.variable]) for each in extents if each.variable in values
    }
    return replace(options, sizes=_by_name(rounded | exact), constants=_by_name(exact))


def _exact(extents: Sequence[ExtentSetter], values: Mapping[Expr, Scalar]) -> dict[Expr, Scalar]:
    return {
        each.variable: values[each.variable] for each in extents if 1 <= values.get(each.variable, 0) <= each.most_exact
    }


def _rounded_up(variable: Expr, value: int, least: int = 1) -> int:
    """A negative scalar, such as the start of a window, keeps its sign."""
    power = 1 << (max(abs(value), least) - 1).bit_length()
    return -power if value < 0 else min(power, variable.type.max)


def _by_name(values: Mapping[Expr, Scalar]) -> tuple[tuple[str, int], ...]:
    return tuple((variable.symbol.name, int(value)) for variable, value in values.items())
