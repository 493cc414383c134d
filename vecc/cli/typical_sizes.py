"""The `NAME=VALUE` arguments of `compile` and `schedule`, which say what sizes to schedule for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import wraps
from typing import Any

import click
from msgspec.structs import replace

from vecc.cli.assignments import parse_assignments, read_call
from vecc.cli.options import Callback, compile_options
from vecc.ir.arithmetic import Scalar
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, variables
from vecc.ir.pipeline import LEADING
from vecc.ir.plan import Plan
from vecc.sources import TextSource
from vecc.targets import Options

_NATURAL = re.compile("[0-9]{1,19}")


def scheduling_options(callback: Callback) -> Callback:
    """Adds them as `assignments`, and the options of `compile_options` and --gpu as `options`."""

    @wraps(callback)
    def with_gpu(*, gpu: str | None, options: Options, **others: Any) -> None:
        callback(options=for_gpu(options, gpu), **others)

    option = click.option("--gpu", metavar="GPU", help="The GPU to schedule for, such as H100. It brings its arch.")
    argument = click.argument(
        "assignments", nargs=-1, metavar="[NAME=VALUE]...", callback=lambda _, __, given: parse_assignments(given)
    )
    return argument(compile_options(option(with_gpu)))


def for_gpu(options: Options, gpu: str | None) -> Options:
    if gpu is None:
        return options
    from vecc.explain.estimates.gpus import target_for

    is_arch_chosen = click.get_current_context().params["arch"] is not None
    return replace(options, target=target_for(gpu, options.target, is_arch_chosen), gpu=gpu)


def require_one_leading_axis(options: Options) -> None:
    if dict(options.define).get(LEADING, "1") != "1":
        raise click.UsageError("a written schedule is for one leading axis, so leave out -D ...")


def with_sizes(source: TextSource, options: Options, assignments: Mapping[str, str]) -> Options:
    """For the class of a call with these sizes and scalars."""
    if not assignments:
        return options
    from vecc.analysis.index.facts import knowledge_of
    from vecc.analysis.stages.extents import extent_setters
    from vecc.analysis.stages.planes import has_flat_reads, plane_sizes
    from vecc.ir.arguments import size_checks
    from vecc.runtime.arguments.checks import make_checks
    from vecc.runtime.rounded_sizes import options_for_sizes, plane_length
    from vecc.transform.specialize import known_values

    plan = Plan.declared(pipeline := source.pipeline(options))
    for buffer in (each for each in plan.buffers if each.name in assignments):
        raise Error(f"{buffer.name} is a buffer, and only sizes and scalars steer a schedule", buffer.span)
    if (values := _plain_integers(plan, assignments)) is None:
        from vecc.runtime.instances import options_with
        from vecc.runtime.scalars import scalar_values

        instance, given = read_call(plan, assignments)
        if instance.define:
            options = options_with(options, instance.define)
            plan = Plan.declared(pipeline := source.pipeline(options))
        values = scalar_values([each for each in plan.parameters if each.name in given], given)
    if not values:
        return options
    make_checks([each for each in size_checks(plan) if values.keys() >= set(variables(each.condition))], values)
    fixed = known_values(pipeline, knowledge_of(pipeline.facts, pipeline.buffers), {})
    extents = [each for each in extent_setters(pipeline) if each.variable not in fixed]
    sizes = plane_sizes(pipeline) if options.specialize else ()
    known = {size: value.integer for size, value in fixed.items()} | dict(values)
    length = plane_length(sizes, known, options.target, has_flat_reads(pipeline, sizes))
    return replace(options_for_sizes(options, extents, values), plane_length=length)


def _plain_integers(plan: Plan, assignments: Mapping[str, str]) -> dict[Expr, Scalar] | None:
    """The usual case, which spares the import of NumPy and the runtime: a third of a small compile."""
    if plan.choices or any(each.leading for each in plan.buffers):
        return None
    found = {}
    for each in (each for each in plan.parameters if each.name in assignments and each.variable.type.is_int):
        if _NATURAL.fullmatch(text := assignments[each.name]) and int(text) <= each.variable.type.max:
            found[each.variable] = int(text)
    return found if len(found) == len(assignments) else None
