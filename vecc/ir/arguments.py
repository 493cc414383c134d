"""How sizes follow from the arrays, and what the arrays must satisfy, as formulas for Python, JSON and C alike."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from vecc.ir.build import (
    add,
    all_of,
    any_of,
    eq,
    floordiv,
    fold,
    le,
    lt,
    maximum,
    minimum,
    mod,
    mul,
    ne,
    refold,
    select,
    sub,
)
from vecc.ir.expr import TRUE, ZERO, Expr, Op, Role, rewrite, var, variables, walk
from vecc.ir.pipeline import Buffer
from vecc.ir.plan import MAX_SIZE, MAX_SPAN_BYTES, Check, Plan
from vecc.ir.printer import show


def extents(buffer: Buffer) -> tuple[Expr, ...]:
    """The shape of the array that was passed, as opposed to the declared one."""
    return tuple(var(f"{buffer.name}.shape[{axis}]", Role.DERIVED) for axis in range(len(buffer.shape)))


def declared_extents(buffer: Buffer) -> tuple[Expr, ...]:
    return tuple(maximum(dimension, 0) for dimension in buffer.shape)


def sizes(plan: Plan) -> list[Expr]:
    return [parameter.variable for parameter in plan.parameters if parameter.variable.symbol.role is Role.SIZE]


class Solution(NamedTuple):
    size: Expr
    formula: Expr
    """Of `extents`, parameters and the sizes of earlier solutions."""
    source: str


def solve_sizes(buffers: Iterable[Buffer], unknown: Collection[Expr]) -> list[Solution]:
    """Those of the `unknown` sizes that follow from a dimension `a * size + b` of one of `buffers`."""
    axes = [
        (dimension, extent, f"{buffer.axis_name(axis)} of {buffer.name}")
        for buffer in buffers
        for axis, (dimension, extent) in enumerate(zip(buffer.shape, extents(buffer), strict=True))
    ]
    solved: list[Solution] = []
    left = set(unknown)
    while True:
        candidates: dict[Expr, list[tuple[bool, Solution]]] = {}
        for dimension, extent, source in axes:
            open_sizes = [size for size in variables(dimension) if size in left]
            if len(open_sizes) == 1 and (factor := _factor(dimension, size := open_sizes[0])):
                offset = rewrite(dimension, refold, {size: ZERO})
                formula = floordiv(sub(extent, offset), factor)
                is_exact = factor > 0 and offset.op is Op.CONST and offset.integer >= 0
                candidates.setdefault(size, []).append((is_exact, Solution(size, formula, source)))
        if not candidates:
            return solved
        solved += map(_choose, candidates.values())
        left -= candidates.keys()


def _choose(candidates: list[tuple[bool, Solution]]) -> Solution:
    """An empty axis declared as `W - 2` shows only that W is at most 2, so without an exact axis the least wins."""
    chosen = [solution for is_exact, solution in candidates if is_exact][:1] or [each for _, each in candidates]
    formula = reduce(minimum, [solution.formula for solution in chosen])
    source = " and ".join(solution.source for solution in chosen)
    return Solution(chosen[0].size, formula if formula.op is Op.VAR else maximum(formula, 0), source)


def _factor(dimension: Expr, size: Expr) -> int | None:
    """The `a` of `a * size + b`, or None if the dimension has another form."""
    factors: dict[Expr, int] = {}
    for node in walk([dimension]):
        inner = [factors[arg] for arg in node.args]
        constants = [arg.integer for arg in node.args if arg.op is Op.CONST and not arg.type.is_float]
        if not any(inner):
            factors[node] = int(node is size)
        elif node.op is Op.ADD:
            factors[node] = inner[0] + inner[1]
        elif node.op is Op.SUB:
            factors[node] = inner[0] - inner[1]
        elif node.op is Op.NEG:
            factors[node] = -inner[0]
        elif node.op is Op.MUL and constants:
            factors[node] = sum(inner) * constants[0]
        else:
            return None
    return factors[dimension]


def size_checks(plan: Plan) -> Iterator[Check]:
    """Sizes and dimensions are within the limits, so that no later formula overflows."""
    for parameter in plan.parameters:
        if (size := parameter.variable).symbol.role is Role.SIZE:
            message = f"the size {parameter.name} is {{}}, outside the range 0 to {MAX_SIZE}"
            yield Check(all_of([le(0, size), le(size, MAX_SIZE)]), message, (size,), parameter.span)
    for buffer in plan.buffers:
        for axis, dimension in enumerate(buffer.shape):
            if dimension.op is Op.VAR and dimension.symbol.role is Role.SIZE:
                continue
            if (condition := _at_most(dimension, MAX_SIZE)) is not TRUE:
                message = f"{buffer.axis_name(axis)} of {buffer.name} would have more than {MAX_SIZE} elements"
                yield Check(condition, message, (), buffer.span)


def scratch_checks(plan: Plan) -> Iterator[Check]:
    for scratch in plan.scratch:
        if (condition := _at_most(scratch.size_bytes, MAX_SPAN_BYTES)) is not TRUE:
            yield Check(condition, f"storing {scratch.name} would take more than {MAX_SPAN_BYTES} bytes")


def _at_most(count: Expr, limit: int) -> Expr:
    """False also where a product in `count` wraps round to something small."""
    if count.op is Op.SELECT:
        return select(count.args[0], _at_most(count.args[1], limit), _at_most(count.args[2], limit))
    nodes = walk([count], lambda node: node.op not in (Op.ADD, Op.SUB, Op.MUL, Op.FLOORDIV))
    products = [node.args for node in nodes if node.op is Op.MUL]
    return all_of([*(le(_abs(a), floordiv(2**62, maximum(_abs(b), 1))) for a, b in products), le(count, limit)])


def shape_checks(buffer: Buffer, solutions: Sequence[Solution]) -> Iterator[Check]:
    sources = {solution.size: f", from {solution.source}" for solution in solutions}
    for axis, (dimension, extent) in enumerate(zip(buffer.shape, extents(buffer), strict=True)):
        if any(solution.size is dimension and solution.formula is extent for solution in solutions):
            continue
        wanted, names = maximum(dimension, 0), variables(dimension)
        message = f"{buffer.axis_name(axis)} of {buffer.name} has size {{}}, but is declared as {show(dimension)}"
        shown = [extent]
        if names:
            message += f", which is {{}}{sources.get(dimension, '')}"
            shown.append(wanted)
        if names and dimension.op is not Op.VAR:
            message += f" ({'; '.join(f'{show(name)} is {{}}{sources.get(name, str())}' for name in names)})"
            shown += names
        yield Check(eq(extent, wanted), message, tuple(shown), buffer.span)


def layout_checks(buffer: Buffer) -> Iterator[Check]:
    """The address is of a whole element, the span is within the limit, and no output element has two indices."""
    name, size, shape = buffer.name, buffer.type.bytes, extents(buffer)
    empty = any_of(eq(extent, 0) for extent in shape)

    def unless_empty(condition: Expr, message: str, *shown: Expr, help: str | None = None) -> Check:
        return Check(any_of([empty, condition]), message, shown, buffer.span, help)

    yield unless_empty(ne(buffer.address, 0), f"the address of {name} is null")
    if size > 1:
        message = f"the address of {name} is not a multiple of its element size, {size} bytes"
        yield unless_empty(eq(mod(buffer.address, size), 0), message)
    if not shape:
        return
    steps = [select(lt(1, extent), _abs(stride), 0) for extent, stride in zip(shape, buffer.strides, strict=True)]
    reaches = [mul(step, sub(extent, 1)) for step, extent in zip(steps, shape, strict=True)]
    most = MAX_SPAN_BYTES // size - 1
    no_overflow = [
        all_of([le(0, step), le(step, floordiv(most, maximum(sub(extent, 1), 1)))])
        for step, extent in zip(steps, shape, strict=True)
    ]
    message = f"{name} spans more than {MAX_SPAN_BYTES} bytes"
    yield unless_empty(all_of([*no_overflow, le(reduce(add, reaches), most)]), message)
    if buffer.direction != "In":
        # Each step must clear all that the axes with steps no longer than it reach together.
        apart = []
        for axis, step in enumerate(steps):
            finer = [select(le(steps[other], step), reaches[other], 0) for other in range(len(steps)) if other != axis]
            apart.append(any_of([eq(shape[axis], 1), lt(reduce(add, finer, ZERO), step)]))
        listed = ", ".join(["{}"] * len(shape))
        merged = "with its leading axes merged, " * bool(buffer.leading)
        message = (
            f"the output {name} may overlap itself: {merged}its shape is ({listed}) and its strides are ({listed})"
        )
        yield unless_empty(all_of(apart), message, *shape, *buffer.strides, help="pass an array that is not broadcast")


def all_checks(plan: Plan, solutions: Sequence[Solution]) -> list[Check]:
    """In the order to make them. The overlap of two arguments is the one test that is not a formula."""
    shapes = [check for buffer in plan.buffers for check in shape_checks(buffer, solutions)]
    layouts = [check for buffer in plan.buffers for check in layout_checks(buffer)]
    return [*size_checks(plan), *shapes, *layouts, *plan.checks, *scratch_checks(plan)]


def exclusive_pairs(buffers: Sequence[Buffer]) -> list[tuple[int, int]]:
    """The positions of each output and of each other buffer that it must not overlap, each pair once."""
    return [
        (first, second)
        for first, output in enumerate(buffers)
        if output.direction != "In"
        for second, other in enumerate(buffers)
        if other.direction == "In" or second < first
    ]


def _abs(value: Expr) -> Expr:
    return fold(Op.ABS, value.type, (value,))
