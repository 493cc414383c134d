"""Turns a plan and bound arguments into the list of launches to make, and notes what that list depends on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Protocol

from msgspec import Struct

from vecc.ir.arithmetic import Scalar, evaluate, to_bits
from vecc.ir.code import Code
from vecc.ir.expr import Expr, Role
from vecc.ir.pipeline import Pipeline
from vecc.ir.plan import FIRST_BLOCK, GRID_LIMITS, Interface, Launch, Plan, Step, Variant
from vecc.runtime.address_bits import depend_on_addresses
from vecc.runtime.arguments.binding import BoundArguments
from vecc.runtime.arguments.layout import PAGE_BYTES
from vecc.runtime.formulas import WordFunction, as_function_of_words, moving_parts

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
    computed: tuple[int, ...]
    """The positions of the arguments that are worked out from addresses or scalars."""
    compute: WordFunction | None
    computes_from_addresses: bool

    def arguments(self, words: Sequence[int]) -> list[int]:
        found = list(self.fixed)
        for position, word in self.copied:
            found[position] = words[word]
        if self.compute:
            for position, bits in zip(self.computed, self.compute(words)):  # noqa: B905 (a keyword slows each call)
                found[position] = bits
        return found


class PlannedLaunches(Struct, frozen=True):
    calls: tuple[KernelCall, ...]
    scratch_bytes: tuple[int, ...]
    deciding: tuple[Expr, ...]
    """Formulas of addresses and scalars whose values went into this. A call that uses it again must give the same."""


def plan_launches(compiled: LoweredPipeline, bound: Mapping[Expr, Scalar]) -> PlannedLaunches:
    plan = compiled.plan
    words = moving_words(plan)
    sizes = [scratch.size_bytes for scratch in plan.scratch]
    scratch_bytes = tuple(max(size, 0) for size in evaluate(sizes, bound))
    deciding = [*moving_parts([*sizes, *(check.condition for check in plan.checks)], bound, words).values()]
    calls: list[KernelCall] = []
    for step in plan.steps:
        values = {**bound, **{scratch.address: PAGE_BYTES for scratch in plan.scratch}}
        _merge_axes(step, values)
        launch, tested = _choose_variant(compiled, step, values)
        deciding += moving_parts([*tested, *launch.grid, *launch.block], values, words).values()
        calls += _kernel_calls(step, launch, values, words)
    return PlannedLaunches(tuple(calls), scratch_bytes, tuple(deciding))


def moving_words(plan: Plan) -> dict[Expr, int]:
    """Where each address and scalar is among a call's words. Sizes are the same in every call with one layout."""
    return {variable: n for n, variable in enumerate(word_variables(plan)) if variable.symbol.role is not Role.SIZE}


def _merge_axes(step: Step, values: dict[Expr, Scalar]) -> None:
    """Changes the sizes and strides in `values` for each merge that applies."""
    for merge in step.merges:
        if evaluate([merge.when], values)[0]:
            merged = evaluate([formula for _, formula in merge.values], values)
            values.update(zip([variable for variable, _ in merge.values], merged, strict=True))


def _choose_variant(compiled: LoweredPipeline, step: Step, values: Mapping[Expr, Scalar]) -> tuple[Launch, list[Expr]]:
    """The first whose conditions hold, and all that was tested. Those after it are not compiled."""
    tested: list[Expr] = []
    for variant in step.variants:
        launch = compiled.launch(step, variant)
        conditions = [condition.formula for condition in launch.when]
        tested += conditions
        if all(evaluate(conditions, values)):
            break
    return launch, tested


def _kernel_calls(
    step: Step, launch: Launch, values: dict[Expr, Scalar], words: dict[Expr, int]
) -> Iterator[KernelCall]:
    """None for an empty grid, and several for one that is past `GRID_LIMITS`."""
    grid, block = evaluate(launch.grid, values), evaluate(launch.block, values)
    if min(grid) <= 0:
        return
    formulas = [argument.formula for argument in launch.arguments]
    copied = tuple((n, words[each]) for n, each in enumerate(formulas) if each in words)
    for z, y, x in product(*(range(0, grid[axis], GRID_LIMITS[axis]) for axis in (2, 1, 0))):
        values.update(zip(FIRST_BLOCK, (x, y, z), strict=True))
        found = zip(evaluate(formulas, values), launch.arguments, strict=True)
        moving = moving_parts([each for each in formulas if each.args], values, words)
        computed = tuple(n for n, each in enumerate(formulas) if each in moving)
        yield KernelCall(
            step,
            launch,
            (min(grid[0] - x, GRID_LIMITS[0]), min(grid[1] - y, GRID_LIMITS[1]), min(grid[2] - z, GRID_LIMITS[2])),
            (block[0], block[1], block[2]),
            tuple(to_bits(value, argument.variable.type) for value, argument in found),
            copied,
            computed,
            as_function_of_words([moving[formulas[n]] for n in computed], words) if computed else None,
            depend_on_addresses(moving.values()),
        )
