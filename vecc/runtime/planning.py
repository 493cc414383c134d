"""Turns a plan and bound arguments into the list of launches to make, and notes what that list depends on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Protocol

from msgspec import Struct

from vecc.ir.arithmetic import Scalar, evaluate, to_bits
from vecc.ir.code import Code
from vecc.ir.expr import Expr, Role, variables
from vecc.ir.pipeline import Pipeline
from vecc.ir.plan import FIRST_BLOCK, GRID_LIMITS, Interface, Launch, Plan, Step, Variant
from vecc.runtime.address_bits import as_function_of_words, needed_whole, whole_addresses
from vecc.runtime.arguments.binding import BoundArguments
from vecc.runtime.arguments.layout import PAGE_BYTES

Extents = tuple[int, int, int]
"""Along x, y and z."""


class LoweredPipeline(Protocol):
    """Enough to tell which kernels a call runs, and how."""

    @property
    def plan(self) -> Plan: ...

    def launch(self, step: Step, variant: Variant) -> Launch: ...


class CompiledPipeline(LoweredPipeline, Protocol):
    """A pipeline compiled for one class of calls. Each part is made when it is first asked for."""

    def code(self, step: Step, variant: Variant) -> Code: ...


class CheckedPipeline(Protocol):
    """A pipeline and a target, before any call."""

    @property
    def interface(self) -> Interface: ...

    @property
    def pipeline(self) -> Pipeline: ...

    def for_call(self, bound: BoundArguments) -> CompiledPipeline: ...


def word_variables(plan: Plan) -> list[Expr]:
    """The variable that each of a call's words gives the bits of."""
    addresses = [buffer.address for buffer in plan.buffers]
    return [*addresses, *(each.variable for each in plan.parameters), *(each.address for each in plan.scratch)]


class KernelCall(Struct, frozen=True):
    """One launch of a grid, or of the part of one that fits within `GRID_LIMITS`."""

    step: Step
    launch: Launch
    grid: Extents
    block: Extents
    fixed: tuple[int, ...]
    """The bits of each argument, as they were when this was made."""
    copied: tuple[tuple[int, int], ...]
    """The positions of the arguments that are one of the call's words, each with that word's."""
    computed: tuple[tuple[int, Callable[[Sequence[int]], int]], ...]
    """The positions of the arguments that are worked out from addresses, each with the function for it."""

    def arguments(self, words: Sequence[int]) -> list[int]:
        found = list(self.fixed)
        for position, word in self.copied:
            found[position] = words[word]
        for position, compute in self.computed:
            found[position] = compute(words)
        return found


class PlannedLaunches(Struct, frozen=True):
    calls: tuple[KernelCall, ...]
    scratch_bytes: tuple[int, ...]
    deciding: tuple[Expr, ...]
    """The formulas whose values went into this, and so must be the same in a call that uses it again."""


def plan_launches(compiled: LoweredPipeline, bound: Mapping[Expr, Scalar]) -> PlannedLaunches:
    plan = compiled.plan
    # A size that is solved has no word in a call, and is the same in every call with this layout anyway.
    words = {variable: n for n, variable in enumerate(word_variables(plan)) if variable.symbol.role is not Role.SIZE}
    deciding = [scratch.size_bytes for scratch in plan.scratch]
    scratch_bytes = tuple(max(size, 0) for size in evaluate(deciding, bound))
    deciding += [check.condition for check in plan.checks]
    calls: list[KernelCall] = []
    for step in plan.steps:
        values = {**bound, **{scratch.address: PAGE_BYTES for scratch in plan.scratch}}
        _merge_axes(step, values, deciding)
        launch = _choose_variant(compiled, step, values, deciding)
        deciding += [*launch.grid, *launch.block]
        derived = [argument.formula for argument in launch.arguments if argument.formula.args]
        deciding += [variable for variable in variables(*derived) if variable.symbol.role is not Role.ADDRESS]
        changed = {variable for merge in step.merges for variable, _ in merge.values}
        calls += _kernel_calls(step, launch, values, {each: n for each, n in words.items() if each not in changed})
    return PlannedLaunches(tuple(calls), scratch_bytes, tuple(deciding))


def _merge_axes(step: Step, values: dict[Expr, Scalar], deciding: list[Expr]) -> None:
    """Changes the sizes and strides in `values` for each merge that applies."""
    for merge in step.merges:
        deciding += [merge.when, *(expr for assignment in merge.values for expr in assignment)]
        if evaluate([merge.when], values)[0]:
            merged = evaluate([formula for _, formula in merge.values], values)
            values.update(zip([variable for variable, _ in merge.values], merged, strict=True))


def _choose_variant(
    compiled: LoweredPipeline, step: Step, values: Mapping[Expr, Scalar], deciding: list[Expr]
) -> Launch:
    """The first whose conditions hold. Those after it are not compiled."""
    for variant in step.variants:
        launch = compiled.launch(step, variant)
        conditions = [condition.formula for condition in launch.when]
        deciding += conditions
        if all(evaluate(conditions, values)):
            break
    return launch


def _kernel_calls(
    step: Step, launch: Launch, values: dict[Expr, Scalar], words: dict[Expr, int]
) -> Iterator[KernelCall]:
    """None for an empty grid, and several for one that is past `GRID_LIMITS`."""
    grid, block = evaluate(launch.grid, values), evaluate(launch.block, values)
    if min(grid) <= 0:
        return
    formulas = [argument.formula for argument in launch.arguments]
    copied = tuple((n, words[each]) for n, each in enumerate(formulas) if each in words)
    derived = {n: each for n, each in enumerate(formulas) if each.args}
    moving = [n for n, each in derived.items() if whole_addresses([each])] if whole_addresses(derived.values()) else []
    for z, y, x in product(*(range(0, grid[axis], GRID_LIMITS[axis]) for axis in (2, 1, 0))):
        values.update(zip(FIRST_BLOCK, (x, y, z), strict=True))
        found = zip(evaluate(formulas, values), launch.arguments, strict=True)
        yield KernelCall(
            step,
            launch,
            (min(grid[0] - x, GRID_LIMITS[0]), min(grid[1] - y, GRID_LIMITS[1]), min(grid[2] - z, GRID_LIMITS[2])),
            (block[0], block[1], block[2]),
            tuple(to_bits(value, argument.variable.type) for value, argument in found),
            copied,
            tuple((n, as_function_of_words(formulas[n], values, words)) for n in moving),
        )


def word_masks(interface: Interface, deciding: Iterable[Expr]) -> tuple[int, ...]:
    """The bits of each word, scratch aside, that these formulas, the choice of a plan and the checks depend on."""
    plan, extents = interface.plan, [each.variable for each in interface.extents]
    dimensions = [dimension for buffer in plan.buffers for dimension in buffer.shape]
    whole = needed_whole([*deciding, *extents, *dimensions, *(check.condition for check in plan.checks)])
    addresses = [-1 if buffer.address in whole else PAGE_BYTES - 1 for buffer in plan.buffers]
    scalars = [each.variable for each in plan.parameters]
    return (*addresses, *(-1 if scalar in whole or scalar.symbol.role is Role.SIZE else 0 for scalar in scalars))
