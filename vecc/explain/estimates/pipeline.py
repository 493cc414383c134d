"""The launches that one call of a pipeline would make, in the form that the time model takes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from math import prod
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from vecc.cost.calls import KernelLaunch, VirtualBuffer, buffer_addresses, numbered
from vecc.cost.machines import Machine
from vecc.driver import Program, interface_of
from vecc.explain.estimates.calls import DescribedCall, describe_call
from vecc.explain.estimates.loop_data.pipeline import with_loop_data
from vecc.explain.estimates.timed import Submitted, TimedCall, check_size, time_call
from vecc.explain.request import Arguments
from vecc.ir.arithmetic import evaluate, to_bits
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Buffer, Pipeline
from vecc.ir.plan import GRID_LIMITS, Plan, Step, Variant
from vecc.plans import Choice, choice_at, general_plan
from vecc.runtime.arguments.layout import PAGE_BYTES, Layout
from vecc.runtime.classes import plan_for_call
from vecc.runtime.planning import KernelCall, plan_launches, word_variables
from vecc.targets import Options

_ENTRY = re.compile(r"^\.visible \.entry (\w+)\(.*?^\}", re.MULTILINE | re.DOTALL)
_KEEP_AN_INDEX = frozenset((Op.CAST, Op.MIN, Op.MAX, Op.MOD, Op.ADD, Op.SUB, Op.SELECT))


class PlannedLaunch(NamedTuple):
    step: Step
    variant: Variant
    kernel: str
    first_piece: KernelCall
    """All of it, unless `grid` is past the GPU's limits."""
    grid: tuple[int, int, int]


class PlannedCall(Struct, frozen=True):
    program: Program
    described: DescribedCall
    buffers: list[VirtualBuffer]
    """The arguments, then the scratch."""
    launches: list[PlannedLaunch]
    words: list[int]

    def titles(self) -> dict[str, str]:
        """By symbol: what each kernel computes, and its variant if there is a better one."""
        return {
            each.kernel: each.step.name + (f" ({each.variant})" if each.variant != each.step.variants[0] else "")
            for each in self.launches
        }

    def lines_of(self, assembly: str) -> dict[str, int]:
        """By symbol: how many of its lines are in each kernel that runs."""
        kernels = {each.kernel for each in self.launches}
        return {found[1]: found[0].count("\n") for found in _ENTRY.finditer(assembly) if found[1] in kernels}

    def timed(self, assembly: str, machine: Machine) -> TimedCall:
        """`assembly` has at least the kernels that run."""
        titles = self.titles()
        for kernel, lines in self.lines_of(assembly).items():
            check_size(titles[kernel], lines)
        ptx, file = _only(assembly, {each.kernel for each in self.launches}), f"the PTX of {self.program.pipeline.file}"
        submitted = []
        for each in self.launches:
            first = each.first_piece
            launch = KernelLaunch(ptx, each.kernel, first.grid, first.block, (*first.arguments(self.words),), file=file)
            submitted.append(Submitted(launch, each.grid))
        return time_call(submitted, self.buffers, machine)


def plan_typical_call(choices: Sequence[Choice]) -> PlannedCall:
    """With the plan that compiled output would take, at the sizes that it was compiled for or else at large ones."""
    first = choices[0].program
    described = describe_call(first.pipeline, general_plan(choices), Arguments(dict(first.options.sizes)))
    return plan_described(choice_at(choices, described.bound.values).program, described)


def plan_as_called(pipeline: Pipeline, options: Options, arguments: Callable[[Plan], Arguments]) -> PlannedCall:
    """With the plan that a call from Python would get."""
    options = replace(options.general(), sizes=())
    interface = interface_of(pipeline, options)
    described = describe_call(pipeline, interface.plan, arguments(interface.plan))
    return plan_described(plan_for_call(partial(Program, pipeline), options, interface, described.bound), described)


def plan_described(program: Program, described: DescribedCall) -> PlannedCall:
    """Lowers no variant past the one that runs, and emits none."""
    plan = program.plan
    buffers, values = list(_argument_buffers(program.pipeline, described)), dict(described.bound.values)
    lowest = buffer_addresses(buffers)
    for buffer, layout in zip(plan.buffers, described.bound.layouts, strict=True):
        values[buffer.address] = lowest[buffer.name] - layout.low
    planned = plan_launches(program, values)
    types = {
        each.target.func.name: each.value.type
        for s in plan.steps
        for stage in program.stages_of(s)
        for each in stage.assignments
    }
    for scratch, size_bytes in zip(plan.scratch, planned.scratch_bytes, strict=True):
        name = unused_name(scratch.name, [each.name for each in buffers])
        virtual = VirtualBuffer(name, size_bytes, str(types.get(scratch.name, "f32")), is_scratch=True)
        buffers.append(numbered(virtual, scratch.holds, values) if scratch.holds else virtual)
    buffers = with_loop_data(program.pipeline, _layouts(program, described, buffers), buffers)
    words = [to_bits(values[each], each.type) for each in _word_variables(program)]
    words += list(buffer_addresses(buffers).values())[len(plan.buffers) :]
    pieces = (list(group) for _, group in groupby(planned.calls, lambda call: call.step.name))
    return PlannedCall(program, described, buffers, list(map(_as_one_launch, pieces)), words)


def _layouts(program: Program, described: DescribedCall, buffers: Sequence[VirtualBuffer]) -> dict[str, Layout]:
    """Of the arguments, and of scratch that holds a row of integers."""
    layouts = {each.name: layout for each, layout in zip(program.plan.buffers, described.bound.layouts, strict=True)}
    sizes = {each.name: each.size_bytes for each in buffers if each.is_scratch}
    for func in program.pipeline.funcs:
        if func.name in sizes and func.rank <= 1 and (type := func.types[0]).is_int:
            layouts[func.name] = Layout(type, (sizes[func.name] // type.bytes,), (1,))
    return layouts


def _as_one_launch(pieces: Sequence[KernelCall]) -> PlannedLaunch:
    """Only one axis of a grid is ever long enough to cut, but for sizes that no memory holds."""
    first, blocks = pieces[0], sum(prod(each.grid) for each in pieces)
    cut = next((axis for axis in range(3) if first.grid[axis] == GRID_LIMITS[axis]), 0)
    x, y, z = (extent * blocks // prod(first.grid) if axis == cut else extent for axis, extent in enumerate(first.grid))
    return PlannedLaunch(first.step, first.launch.variant, first.launch.kernel, first, (x, y, z))


def _word_variables(program: Program) -> list[Expr]:
    plan = program.plan
    return word_variables(plan)[: len(plan.buffers) + len(plan.parameters)]


def _argument_buffers(pipeline: Pipeline, call: DescribedCall) -> Iterator[VirtualBuffer]:
    limits = _index_limits(pipeline, call)
    for buffer, layout in zip(pipeline.buffers, call.bound.layouts, strict=True):
        yield VirtualBuffer(
            buffer.name,
            layout.span_bytes + layout.padding_bytes,
            str(buffer.type),
            (call.bound.values[buffer.address] + layout.low) % PAGE_BYTES,
            limits.get(buffer) if buffer.type.is_int and buffer.type.bytes > 1 else None,
            call.contents.get(buffer.name),
        )


def _index_limits(pipeline: Pipeline, call: DescribedCall) -> dict[Buffer, int]:
    """For each buffer whose elements index another, the extent that they run over, so that made-up ones do too."""
    nodes = walk([expr for func in pipeline.funcs for expr in func.expressions()])
    uses = [(node.call.func.buffer, node.args) for node in nodes if node.op is Op.CALL]
    uses += [(func.buffer, func.update.indices) for func in pipeline.funcs if func.update]
    limits: dict[Buffer, int] = {}
    for indexed, indices in uses:
        extents = evaluate(indexed.shape, call.bound.values) if indexed else ()
        for index, extent in zip(indices, extents, strict=False):
            for source, limit in _sources(index, extent):
                limits[source] = min(max(limits.get(source, 1), limit), source.type.max)
    return limits


def _sources(index: Expr, extent: int) -> Iterator[tuple[Buffer, int]]:
    """In `cache[slot[t] // 16]`, `slot` runs over 16 times the extent."""
    for node in dict.fromkeys([index, *(arg for each in walk([index], _is_opaque) for arg in each.args)]):
        if node.op is Op.CALL and node.call.func.buffer:
            yield node.call.func.buffer, extent
        elif node.op is Op.FLOORDIV and node.args[1].op is Op.CONST and node.args[1].integer > 0:
            yield from _sources(node.args[0], extent * node.args[1].integer)


def _is_opaque(node: Expr) -> bool:
    return node.op not in _KEEP_AN_INDEX


def _only(assembly: str, kernels: set[str]) -> str:
    """Blank lines in place of the other kernels, which ptxas would assemble for nothing."""
    return _ENTRY.sub(lambda found: found[0] if found[1] in kernels else "\n" * found[0].count("\n"), assembly)
