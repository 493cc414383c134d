"""The plans that `vecc compile` emits. It cannot know a launch's sizes, so it covers their classes with a few plans.

Each is a whole `Program`, with a condition on the sizes. They go into one `Plan`, in which the steps of all but one
have empty grids.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from vecc.analysis.stages.extents import channel_sizes, merged_sizes
from vecc.analysis.stages.generators import reductions_in
from vecc.driver import Program
from vecc.ir.arithmetic import Scalar, evaluate
from vecc.ir.build import all_of, any_of, eq, negate, select
from vecc.ir.errors import Error
from vecc.ir.expr import TRUE, ZERO, Expr, const
from vecc.ir.pipeline import Pipeline
from vecc.ir.plan import Condition, Plan, Scratch
from vecc.schedule.auto.shapes import Shape, condition_for, shapes_to_cover
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.targets import Options

_CHANNEL_COUNTS = (1, 3, 4)
_WORTH_A_PLAN = 2
"""How many times quicker another plan must be at some shape, since it takes as long to compile as the first."""
_MOST_GENERATORS = 28
"""In all plans together, past the second. Each takes about a tenth of a second to compile, in all its variants."""
_MOST_FUNCTIONS = 64
"""A larger program takes seconds to schedule, and would take as long again for each shape."""
_NOTICEABLE_SECONDS = 2e-6
_OTHERWISE = "otherwise"


class Choice(NamedTuple):
    program: Program
    when: Condition | None
    """None if it is the only one. At any sizes, that of exactly one choice holds."""


def choose_plans(pipeline: Pipeline, options: Options) -> list[Choice]:
    """The first is for the usual sizes, and its steps have plain names."""
    if not options.is_general:
        general = replace(options.general(), plan_name="any")
        with suppress(Error):
            exact = Program(pipeline, options)
            return _with_the_rest([Choice(exact, _has_constants(exact))], Program(pipeline, general), is_first=False)
        options = options.general()
    usual = Program(pipeline, options)
    if options.sizes or options.trace or not options.specialize:
        return [Choice(usual, None)]
    return _with_the_rest([*_for_channels(usual)] or _for_shapes(usual), usual, is_first=True)


def _with_the_rest(others: Sequence[Choice], rest: Program, is_first: bool) -> list[Choice]:
    formula = negate(any_of(each.when.formula for each in others if each.when))
    choice = Choice(rest, Condition(_OTHERWISE, formula) if others else None)
    return [choice, *others] if is_first else [*others, choice]


def _has_constants(program: Program) -> Condition:
    """Its own checks are part of this, so that it refuses nothing that the general plan takes."""
    variables = {each.name: each.variable for each in program.pipeline.parameters}
    tests = [eq(variables[name], const(value, variables[name].type)) for name, value in program.options.constants]
    texts = [f"{name} == {value}" for name, value in program.options.constants]
    texts += ["no gaps between the rows of a plane"] * bool(program.planes)
    return Condition(" and ".join(texts), all_of([*tests, *(check.condition for check in program.plan.checks)]))


def _for_channels(usual: Program) -> Iterator[Choice]:
    open_sizes = [each for each in channel_sizes(usual.specialized) if each not in merged_sizes(usual.specialized)]
    for name in [each.symbol.name for each in open_sizes[:1]]:
        for count in _CHANNEL_COUNTS:
            options = replace(usual.options, constants=((name, count),), plan_name=f"{name}{count}")
            with suppress(Error):  # A fact may rule the count out.
                program = Program(usual.pipeline, options)
                yield Choice(program, _has_constants(program))


def _for_shapes(usual: Program) -> list[Choice]:
    """A shape gets a plan of its own only where all the earlier plans fall off a cliff."""
    if len(usual.pipeline.funcs) > _MOST_FUNCTIONS or not (shapes := shapes_to_cover(usual.specialized)):
        return []
    served: dict[Program, list[Shape]] = {usual: []}
    seconds_a_point = usual.seconds_at({}) / _points(usual.specialized, {})
    for shape in shapes:
        times = {program: program.seconds_at(shape.sizes) for program in served}
        best = min(times, key=times.__getitem__)
        best = best if _is_much_less(times[best], times[usual], 1.2) else usual
        has_room = len(served) == 1 or sum(map(_generators, served)) + _generators(usual) <= _MOST_GENERATORS
        if has_room and _is_much_less(seconds_a_point * _points(usual.specialized, shape.sizes), times[best]):
            options = replace(usual.options, sizes=tuple(shape.sizes.items()), plan_name=shape.name)
            with suppress(Error):
                own = Program(usual.pipeline, options)
                best = own if _is_much_less(own.seconds_at(shape.sizes), times[best]) else best
        served.setdefault(best, []).append(shape)
    return [Choice(program, condition_for(own)) for program, own in served.items() if program is not usual]


def _generators(program: Program) -> int:
    stages = (stage for step in program.plan.steps for stage in program.stages_of(step))
    return sum(len(reductions_in(*stage.expressions())) for stage in stages)


def _is_much_less(seconds: float, other_seconds: float, factor: float = _WORTH_A_PLAN) -> bool:
    return max(factor * seconds, seconds + _NOTICEABLE_SECONDS) < other_seconds


def _points(pipeline: Pipeline, given: Mapping[str, int]) -> int:
    sizes = TypicalSizes(pipeline, given)
    return max(prod(max(1, sizes.value(extent)) for extent in buffer.shape) for buffer in pipeline.buffers)


def choice_at(choices: Sequence[Choice], values: Mapping[Expr, Scalar]) -> Choice:
    return next(each for each in choices if not each.when or evaluate([each.when.formula], values)[0])


def general_plan(choices: Sequence[Choice]) -> Plan:
    """That of a choice without constants, whose checks are the program's own."""
    return next(each.program.plan for each in choices if each.program.options.is_general)


def as_one_plan(choices: Sequence[Choice]) -> Plan:
    """Plans share the scratch of one name, whose size is what the chosen plan needs."""
    steps = tuple(replace(step, when=when) for program, when in choices for step in program.plan.steps)
    needs: dict[tuple[str, Expr], list[tuple[Expr, Expr]]] = {}
    for program, when in choices:
        for each in program.plan.scratch:
            needs.setdefault((each.name, each.address), []).append((when.formula if when else TRUE, each.size_bytes))
    scratch = tuple(
        Scratch(name, address, reduce(lambda otherwise, case: select(case[0], case[1], otherwise), cases, ZERO))
        for (name, address), cases in needs.items()
    )
    return replace(general_plan(choices), steps=steps, scratch=scratch)
