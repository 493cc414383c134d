"""`store_order`: give a stored function its axes in another order, such as planes for interleaved channels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import channels_of, is_row_reduction, reads_along, row_axis
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Op, make, rewrite, variables
from vecc.ir.pipeline import Directive
from vecc.ir.stage import Array, Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule

Orders = Mapping[Array, tuple[Array, Sequence[int]]]
"""What each array becomes, and which of its old axes each new one is."""


def order_storage(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    orders: dict[Array, tuple[Array, Sequence[int]]] = {}
    for directive in (each for each in schedule.directives if each.name == "store_order"):
        # A function that no output needs has no stage, and a trace shows points in the order of the source.
        stage = next((each for each in program.roots if each.array.name == directive.stage.func), None)
        if stage and (axes := _axes(directive, stage)) and stage.array.name not in schedule.traced:
            region = stage.array.region and tuple(stage.array.region[axis] for axis in axes)
            if orders.setdefault(stage.array, (replace(stage.array, region=region), axes))[1] != axes:
                raise Error(f"{stage.array.name} already has another store_order", directive.span)
    return program.map_roots(lambda stage: _reordered(stage, orders)) if orders else program


def order_for_readers(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """A CPU's vectors run along a function's last axis, so that should be the one along which its readers' run."""
    stages, chosen = program.roots, list(program.chosen)
    for position in reversed(range(len(stages))):
        stage, array = stages[position], stages[position].array
        is_free = not array.buffer and array.name in schedule.functions and not schedule.names(array)
        if not is_free or not array.region or len(array.region) < 2 or channels_of(array):
            continue
        if sum(each.array is array for each in stages) == 1 and (axes := _better_axes(stage, stages[position:])):
            order = {array: (replace(array, region=tuple(array.region[axis] for axis in axes)), axes)}
            stages = [_reordered(each, order) if each is stage or each.reads(array) else each for each in stages]
            chosen.append(Directive(stage.name, "store_order", tuple(stage.pure[n][0].symbol.name for n in axes)))
    return replace(program.with_roots(stages), chosen=tuple(chosen)) if len(chosen) > len(program.chosen) else program


def _axis_read_along(array: Array, later: Sequence[Stage]) -> int | None:
    """The one that the rows of all its readers run along, if they agree."""
    wanted = set[tuple[int, ...]]()
    for reader in (each for each in later if each.reads(array)):
        if reader.nest or not reader.pure or any(map(is_row_reduction, reductions_in(*reader.expressions()))):
            return None
        x = reader.last.indices[row_axis(reader.array)]
        calls = (call for call in reader.calls() if call.ref.func is array)
        wanted.update(tuple(n for n, index in enumerate(call.args) if x in variables(index)) for call in calls)
    return moving[0] if len(wanted) == 1 and len(moving := wanted.pop()) == 1 else None


def _better_axes(stage: Stage, later: Sequence[Stage]) -> list[int] | None:
    axis, last = _axis_read_along(stage.array, later), len(stage.pure) - 1
    if axis is None or axis == last:
        return None
    sources, point = [call for call in stage.calls() if call.ref.func.buffer], stage.last.indices
    crossed = set(reads_along(sources, point[last])) - set(reads_along(sources, point[axis]))
    if any(point[axis] in variables(*call.args) for call in crossed):
        return None
    return [*(n for n in range(last + 1) if n != axis), axis]


def _axes(directive: Directive, definition: Stage) -> list[int]:
    name, names = definition.array.name, [variable.symbol.name for variable, _ in definition.pure]
    if definition.array.buffer:
        message = f"{name} is an argument, so its strides say how it is stored"
        raise Error(message, directive.span, "pass an array with other strides")
    if (
        directive.stage[1:] != (None, None)
        or directive.options
        or sorted(map(str, directive.arguments)) != sorted(names)
    ):
        advice = f"name each index of {name} once, outermost first, as in store_order({', '.join(names[::-1])})"
        raise Error("wrong arguments for store_order", directive.span, advice)
    return [names.index(str(each)) for each in directive.arguments]


def _reordered(stage: Stage, orders: Orders) -> Stage:
    """Its pure variables keep the order of the axes, and so its loops do too, unless a directive reorders them."""

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is not Op.REF or node.ref.func not in orders:
            return node.with_args(args)
        array, axes = orders[node.ref.func]
        return make(Op.REF, node.type, tuple(args[axis] for axis in axes), node.ref._replace(func=array))

    done: dict[Expr, Expr] = {}
    stage = stage.map(lambda expr: rewrite(expr, rule, done))
    if stage.array not in orders:
        return stage
    array, axes = orders[stage.array]
    pure = sorted(((variable, axes.index(axis)) for variable, axis in stage.pure), key=lambda pair: pair[1])
    assignments = tuple(
        replace(each, target=each.target._replace(func=array), indices=tuple(each.indices[axis] for axis in axes))
        for each in stage.assignments
    )
    return replace(stage, pure=tuple(pure), assignments=assignments)
