"""Large, typical values for the sizes and scalars that a user did not give, within the program's facts and checks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import lcm, log2, prod

from vecc.analysis.stages.extents import channel_sizes
from vecc.ir.arguments import declared_extents
from vecc.ir.arithmetic import Scalar, evaluate
from vecc.ir.build import conjuncts, le, product
from vecc.ir.expr import Expr, Op, Role, variables, walk
from vecc.ir.layout import channel_count
from vecc.ir.pipeline import Buffer, Pipeline
from vecc.ir.plan import Plan
from vecc.ir.types import BOOL
from vecc.runtime.arguments.outputs import place

Values = dict[Expr, Scalar]

LARGE_ELEMENTS = 1 << 24
"""In the largest buffer: 4096 x 4096, which is enough to fill any GPU."""
_LEAST_SIZE = 4
_CHANNELS, _WINDOW, _INTEGER = 3, 5, 3
_OUTER_AXIS_HANDICAP = 8
"""How many times smaller than the last two axes the others are."""
_LEAST_PITCH = 16
"""A smaller constant stride is a channel's or a column's, and not a row's."""
_MOST_REPAIRS = 32


def typical_arguments(pipeline: Pipeline, plan: Plan, given: Mapping[Expr, Scalar]) -> Values:
    """A value for each parameter that `given` lacks. If they fail a check, binding them says which."""
    missing = [each.variable for each in plan.parameters if each.variable not in given]
    if not missing:
        return {}
    in_shapes = variables(*(dimension for buffer in plan.buffers for dimension in buffer.shape))
    small = dict.fromkeys(_windows(pipeline), _WINDOW) | dict.fromkeys(channel_sizes(pipeline), _CHANNELS)
    growing = [each for each in missing if each in in_shapes and each not in small]
    start = {**given, **{each: _LEAST_SIZE if each in growing else small.get(each, _scalar(each)) for each in missing}}
    search = _Search(pipeline, plan, {*channel_sizes(pipeline)})
    values = search.repaired(search.grown(start, growing, keeps_checks=False), missing)
    if search.failing(values):
        values = search.repaired(start, missing)
    values = search.grown(values, growing, keeps_checks=True)  # A bound on one size leaves room for the others.
    return {each: values[each] for each in missing}


def _scalar(variable: Expr) -> Scalar:
    """An integer is a shift, a radius or a seed more often than a size."""
    return True if variable.type is BOOL else 1.0 if variable.type.is_float else _INTEGER


def _windows(pipeline: Pipeline) -> Iterator[Expr]:
    """The sizes of filters: `K`, where `k in range(K)` is added to another index, as in `src[x + k]`."""
    nodes = walk([expr for func in pipeline.funcs for expr in func.expressions()])
    sliding = _added_to_others(nodes)
    outputs = {dimension for buffer in pipeline.buffers if buffer.direction != "In" for dimension in buffer.shape}
    for node in (node for node in nodes if node.op is Op.GENERATOR):
        for position, variable in enumerate(node.generator.variables):
            bounds = variables(*node.args[1 + 3 * position : 3 + 3 * position]) if variable in sliding else ()
            yield from (each for each in bounds if each not in outputs and len(bounds) == 1)


def _added_to_others(nodes: list[Expr]) -> set[Expr]:
    """The variables that share an index with another."""
    indices = [variables(index) for node in nodes if node.op is Op.CALL for index in node.args if not _scales(index)]
    moving = [[each for each in index if each.symbol.role is Role.INDEX] for index in indices]
    return {variable for index in moving if len(index) > 1 for variable in index}


def _scales(index: Expr) -> bool:
    """`g * K + k` walks through groups, and not through a window."""
    return any(node.op is Op.MUL and all(arg.op is not Op.CONST for arg in node.args) for node in walk([index]))


def _rows_within_pitches(pipeline: Pipeline) -> Iterator[Expr]:
    """`a.stride(0) == 1024` is meant for rows of at most that, although some layout meets it for any."""
    tests = (test for fact in pipeline.facts for each in fact.conditions for test in conjuncts(each))
    for stride, pitch in (test.args for test in tests if test.op is Op.EQ and test.args[1].op is Op.CONST):
        for buffer in pipeline.buffers:
            if stride in buffer.strides[:-1] and pitch.integer >= _LEAST_PITCH:
                yield le(product(buffer.shape[buffer.strides.index(stride) + 1 :]), pitch)


class _Search:
    def __init__(self, pipeline: Pipeline, plan: Plan, channels: set[Expr]) -> None:
        self._buffers, self._facts = plan.buffers, pipeline.facts
        shapes = [
            each.shape[:-1] if channel_count(each.shape) or channels & {*each.shape[-1:]} else each.shape
            for each in plan.buffers
        ]
        self._inner = {size for shape in shapes for size in variables(*shape[-2:])}
        self._last = {size for shape in shapes for size in variables(*shape[-1:])}
        self._tests = [test for check in plan.checks for test in conjuncts(check.condition)]
        self._tests += _rows_within_pitches(pipeline)
        tested = set(variables(*self._tests))
        self._placed = [buffer for buffer in plan.buffers if tested & {buffer.address, *buffer.strides}]

    def grown(self, values: Values, sizes: list[Expr], keeps_checks: bool) -> Values:
        """Doubles the smallest size, again and again, until the largest buffer is large."""
        growing = list(sizes)
        while growing:
            size = min(growing, key=lambda each: (values[each] * self._handicap(each), each not in self._last))
            doubled = {**values, size: 2 * values[size]}
            # Once one buffer is large, a size that is only in smaller ones, such as a table's, stops with the others.
            is_catching_up = values[size] * self._handicap(size) < max(values[each] for each in sizes)
            has_room = self._elements(doubled) <= LARGE_ELEMENTS and (
                is_catching_up or 2 * self._elements(values) <= LARGE_ELEMENTS
            )
            is_valid = 0 < doubled[size] <= min(size.type.max, LARGE_ELEMENTS)
            if has_room and is_valid and not (keeps_checks and self.failing(doubled)):
                values = doubled
            else:
                growing.remove(size)
        return values

    def repaired(self, values: Values, free: list[Expr]) -> Values:
        """Changes one value at a time, to the nearest that passes a failing test and breaks the fewest others."""
        seen = {tuple(values.values())}
        for _ in range(_MOST_REPAIRS):
            if not (failing := self.failing(values)):
                break
            test = failing[0]
            moves = [{**values, each: new} for each in self._deciding(test, free) for new in self._tries(each, values)]
            judged = [(move, self.failing(move)) for move in moves if tuple(move.values()) not in seen]
            passing = [
                (len(left), self._distance(values, move), n)
                for n, (move, left) in enumerate(judged)
                if test not in left
            ]
            if not passing:
                break
            values = judged[min(passing)[-1]][0]
            seen.add(tuple(values.values()))
        return values

    def _handicap(self, size: Expr) -> int:
        return 1 if size in self._inner else _OUTER_AXIS_HANDICAP

    def _elements(self, values: Values) -> int:
        return max(prod(_shape(buffer, values)) for buffer in self._buffers)

    def _with_layouts(self, values: Values) -> Values:
        known = dict(values)
        for buffer in self._placed:
            placement = place(buffer, _shape(buffer, values), self._facts, known)
            known[buffer.address] = placement.modulus + placement.remainder
            known.update(zip(buffer.strides, placement.layout.strides, strict=True))
        return known

    def failing(self, values: Values) -> list[Expr]:
        outcomes = evaluate(self._tests, self._with_layouts(values))
        return [test for test, holds in zip(self._tests, outcomes, strict=True) if not holds]

    def _deciding(self, test: Expr, free: list[Expr]) -> list[Expr]:
        """A stride follows from its buffer's sizes."""
        named = set(variables(test))
        named.update(each for buffer in self._placed if named & {*buffer.strides} for each in variables(*buffer.shape))
        return [each for each in free if each in named]

    def _tries(self, variable: Expr, values: Values) -> list[Scalar]:
        """Values that the tests themselves name, their neighbours, and the nearest with each remainder."""
        if variable.type is BOOL:
            return [not values[variable]]
        nodes = walk([test for test in self._tests if self._deciding(test, [variable])])
        known, now = self._with_layouts(values), values[variable]
        named = {value for value in evaluate(nodes, known) if not isinstance(value, bool)}
        if variable.type.is_float:
            return sorted({float(value * scale) for value in (*named, now) for scale in (0.5, 1, 2)})
        moduli = evaluate([node.args[1] for node in nodes if node.op is Op.MOD], known)
        period = lcm(*(int(modulus) for modulus in moduli if modulus > 0))
        tries = _integers_near(int(now), {int(value) for value in named if abs(value) < 2**62}, period)
        least = 1 if variable.symbol.role is Role.SIZE else variable.type.min
        return sorted(each for each in tries if least <= each <= min(variable.type.max, 2**40))

    def _distance(self, values: Values, move: Values) -> float:
        """In doublings: of the value that moved, and of the largest buffer from a large one."""
        moved = sum(abs(log2(abs(values[each]) + 1) - log2(abs(move[each]) + 1)) for each in values)
        return moved + abs(log2(max(1, self._elements(move)) / LARGE_ELEMENTS))


def _integers_near(now: int, named: set[int], period: int) -> set[int]:
    """The multiples of the period around each value, plus each remainder; halvings and doublings; and quotients."""
    bases = {limit - limit % period + period * step for limit in (now, *named) for step in (-1, 0, 1)}
    remainders = (0, *(each for each in named if 0 < each < period))
    scaled = {now >> shift for shift in range(now.bit_length())} | {now << shift for shift in range(12)}
    quotients = {a // b for a in named for b in named if 1 < b < a and a % b == 0}
    return {base + rest for base in bases for rest in remainders} | scaled | quotients


def _shape(buffer: Buffer, values: Values) -> tuple[int, ...]:
    return tuple(evaluate(declared_extents(buffer), values))
