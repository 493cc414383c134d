"""What a pipeline declares, and what a call would give, for a framework that traces calls without making them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, Literal

from msgspec import Struct

from vecc.api.devices import Devices
from vecc.ir import arguments
from vecc.ir.arithmetic import compute
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Op, Role, walk
from vecc.ir.pipeline import LEADING, Buffer, Direction, Parameter, TypeChoice
from vecc.ir.plan import Plan
from vecc.ir.printer import show
from vecc.ir.types import ELEMENT_TYPES, Type
from vecc.runtime.arguments.binding import check_rank, check_type, require_inputs, unsolved_sizes
from vecc.runtime.arguments.leading import leading_shape
from vecc.runtime.instances import as_type, chosen_types, leading_sizes

Size = Any
"""An `int`, or a symbol with the same arithmetic, such as `torch.SymInt`."""
Extreme = Callable[[Size, Size], Size]

_OPERATORS: dict[Op, Callable[..., Size]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.NEG: operator.neg,
    Op.FLOORDIV: operator.floordiv,
    Op.MOD: operator.mod,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.SELECT: lambda test, chosen, other: chosen if test else other,
}


class Declared(Struct, frozen=True):
    name: str
    kind: Direction | Literal["scalar", "size"]
    type: Type
    """With a choice of types, the first."""
    type_name: str | None
    """That of the choice, if it is declared with one."""
    choices: tuple[Type, ...]
    default: float | None = None
    has_leading_axes: bool = False
    dimensions: tuple[str, ...] = ()
    """As text, without the `...`."""
    is_solved: bool = False
    """For a size, whether an input gives it."""


class Signature:
    def __init__(self, devices: Devices) -> None:
        self._devices, plan = devices, devices.checked.interface.plan
        self.choices: tuple[TypeChoice, ...] = plan.choices
        inputs = [buffer for buffer in plan.buffers if buffer.direction != "Out"]
        self._solved = {each.size for each in arguments.solve_sizes(inputs, arguments.sizes(plan))}
        passed = [each for each in plan.parameters if each.variable not in leading_sizes(plan.buffers)]
        declared: list[Buffer | Parameter] = [*plan.buffers, *passed]
        self.parameters: tuple[Declared, ...] = tuple(map(self._describe, sorted(declared, key=lambda each: each.span)))
        """In file order."""

    def _describe(self, declared: Buffer | Parameter) -> Declared:
        type = declared.type if isinstance(declared, Buffer) else declared.variable.type
        choice = next((each for each in self.choices if declared.name in each.arguments), None)
        type_name, types = (choice.name, choice.types) if choice else (None, (type,))
        if isinstance(declared, Parameter):
            if declared.variable.symbol.role is Role.SIZE:
                return Declared(declared.name, "size", type, None, types, is_solved=declared.variable in self._solved)
            return Declared(declared.name, "scalar", type, type_name, types, declared.default)
        has_leading, dimensions = bool(declared.leading), tuple(map(show, declared.shape[declared.leading :]))
        return Declared(declared.name, declared.direction, type, type_name, types, None, has_leading, dimensions)

    def settled(self, dtypes: Mapping[str, Any], scalars: Mapping[str, Any] = {}) -> dict[str, Type | float]:
        """The type that a call picks for each choice, and the default that each scalar then has."""
        define = chosen_types(self.choices, _types_held(dtypes), scalars)
        plan = self._devices.of_instance(define).checked.interface.plan
        settled: dict[str, Type | float] = {name: ELEMENT_TYPES[type] for name, type in define}
        settled.update((each.name, each.types[0]) for each in plan.choices)
        return settled | {each.name: each.default for each in plan.parameters if each.default is not None}

    def outputs(
        self,
        arrays: Mapping[str, tuple[Sequence[Size], Any]],
        scalars: Mapping[str, Any] = {},
        minimum: Extreme = min,
        maximum: Extreme = max,
    ) -> dict[str, tuple[tuple[Size, ...], Type]]:
        """The shape and type of each `Out` and `InOut` buffer, from each array's shape and dtype.

        `scalars` has the call's other arguments. Ranks and types are checked, but sizes are only computed with.
        """
        held = _types_held({name: dtype for name, (_, dtype) in arrays.items()})
        plan = self._devices.of_instance(chosen_types(self.choices, held, scalars)).checked.interface.plan
        values = _parameter_values(plan, scalars)
        require_inputs(plan, arrays, values)
        passed = [buffer for buffer in plan.buffers if buffer.name in arrays]
        leading = _leading(plan, {each: arrays[each.name][0] for each in passed}, scalars.get(LEADING))
        values |= {size: 1 if axis else prod(leading) for axis, size in enumerate(leading_sizes(plan.buffers))}
        for buffer in passed:
            check_type(buffer, held[buffer.name])
            check_rank(buffer, shape := arrays[buffer.name][0])
            values.update(zip(arguments.extents(buffer)[buffer.leading :][::-1], shape[::-1], strict=False))
        formulas = _Formulas(values, minimum, maximum)
        _solve_sizes(plan, passed, values, formulas)
        return {
            each.name: ((*leading[: len(leading) * each.leading], *formulas.own_shape(each)), each.type)
            for each in plan.buffers
            if each.direction != "In"
        }


def _types_held(dtypes: Mapping[str, Any]) -> dict[str, Type | str]:
    return {name: as_type(dtype) or str(dtype) for name, dtype in dtypes.items()}


def _parameter_values(plan: Plan, scalars: Mapping[str, Any]) -> dict[Expr, Size]:
    """Of the parameters that are given or have a default."""
    given = {each.variable: scalars.get(each.name) for each in plan.parameters}
    given |= {each.variable: each.default for each in plan.parameters if given[each.variable] is None}
    return {variable: value for variable, value in given.items() if value is not None}


def _solve_sizes(plan: Plan, passed: Sequence[Buffer], values: dict[Expr, Size], formulas: _Formulas) -> None:
    """Adds to `values` the sizes that follow from the shapes of the passed buffers."""
    for size, formula, _ in arguments.solve_sizes(passed, [s for s in arguments.sizes(plan) if s not in values]):
        values[size] = formulas.value(formula)
    if unsolved := [each for each in plan.parameters if each.variable not in values]:
        raise unsolved_sizes(unsolved)


def _leading(plan: Plan, shapes: Mapping[Buffer, Sequence[Size]], given: Any) -> tuple[Size, ...]:
    found = {buffer: leading_shape(buffer, shape) for buffer, shape in shapes.items() if buffer.leading}
    if not found and given is None and leading_sizes(plan.buffers):
        raise unsolved_sizes(plan.parameters)
    if not found:
        return () if given is None else tuple(given) if isinstance(given, tuple | list) else (given,)
    first, leading = next(iter(found.items()))
    for buffer in (each for each in found if len(found[each]) != len(leading)):
        raise Error(f"`...` is {found[buffer]} in {buffer.name}, but {leading} in {first.name}", buffer.span)
    return leading


class _Formulas:
    """Works out dimensions with the sizes' own operators, so that a symbol stays one."""

    def __init__(self, values: dict[Expr, Size], minimum: Extreme, maximum: Extreme) -> None:
        self._values, self._maximum = values, maximum
        self._operators = dict(_OPERATORS)
        self._operators.update({Op.MIN: minimum, Op.MAX: maximum, Op.ABS: lambda a: maximum(a, -a)})

    def own_shape(self, buffer: Buffer) -> list[Size]:
        """A negative dimension counts as 0."""
        return [
            self.value(each)
            if each.op is Op.VAR and each.symbol.role is Role.SIZE
            else self._maximum(self.value(each), 0)
            for each in buffer.shape[buffer.leading :]
        ]

    def value(self, formula: Expr) -> Size:
        for node in walk([formula]):
            if node.op is not Op.VAR:
                self._values[node] = self._apply(node, [self._values[arg] for arg in node.args])
        return self._values[formula]

    def _apply(self, node: Expr, operands: list[Size]) -> Size:
        if node.op is Op.CONST:
            return node.value
        if all(isinstance(each, int) for each in operands):
            return compute(node.op, node.type, operands)
        if node.op is Op.CAST and node.type.bits >= node.args[0].type.bits > 1:
            return operands[0]
        if node.op in (Op.SHL, Op.SHR) and node.args[1].op is Op.CONST and 0 <= operands[1] < node.type.bits:
            return (operator.mul if node.op is Op.SHL else operator.floordiv)(operands[0], 1 << operands[1])
        if node.op in self._operators:
            return self._operators[node.op](*operands)
        # No symbol has the other operations, so it is fixed at the value that it has now.
        return compute(node.op, node.type, [int(each) for each in operands])
