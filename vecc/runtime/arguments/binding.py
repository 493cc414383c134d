"""Matches arguments to a plan's declarations, and makes every check that does not need the arrays' full addresses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from vecc.ir import arguments
from vecc.ir.arithmetic import Scalar, evaluate
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Role
from vecc.ir.pipeline import LEADING, Buffer, Fact, Parameter
from vecc.ir.plan import Check, Plan
from vecc.ir.types import I64, Type
from vecc.ir.wording import plural
from vecc.runtime.arguments.checks import make_checks
from vecc.runtime.arguments.kind import Description
from vecc.runtime.arguments.layout import Layout, dtype_name, element_type, numpy_type
from vecc.runtime.arguments.outputs import Placement, place


class BoundArguments(Struct, frozen=True):
    values: dict[Expr, Scalar]
    """Of each size, parameter, stride and address. An output still to be allocated has a stand-in address."""
    layouts: tuple[Layout, ...]
    """One for each buffer."""
    placements: dict[int, Placement]
    """The outputs to allocate, by position among the buffers."""


class _SizeRules(NamedTuple):
    solutions: list[arguments.Solution]
    size_checks: list[Check]
    all_checks: list[Check]


class Binder:
    """The formulas are built once for each set of names that calls pass, and only worked out for each layout."""

    def __init__(self, plan: Plan, facts: Sequence[Fact], places_inputs: bool = False) -> None:
        """With `places_inputs`, an input that is not passed is laid out like an output."""
        self._plan, self._facts, self._places_inputs = plan, facts, places_inputs
        self._padded = {fact.owns_padding for fact in facts}
        self._rules: dict[frozenset[str | Expr], _SizeRules] = {}

    def bind(self, arrays: Mapping[str, Description], scalars: Mapping[Expr, Scalar]) -> BoundArguments:
        buffers, values = self._plan.buffers, dict(scalars)
        layouts: dict[str, Layout] = {}

        def record(buffer: Buffer, layout: Layout, address: int) -> None:
            layouts[buffer.name] = layout
            values[buffer.address] = I64.wrap(address)
            values.update(zip(arguments.extents(buffer) + buffer.strides, layout.shape + layout.strides, strict=True))

        if not self._places_inputs:
            require_inputs(self._plan, arrays, scalars)
        for buffer in buffers:
            if array := arrays.get(buffer.name):
                record(buffer, _layout(buffer, array, buffer.name in self._padded), array.address)
        rules = self._rules_for(frozenset((*arrays, *scalars)))
        for size, formula, _ in rules.solutions:
            [values[size]] = evaluate([formula], values)
        make_checks(rules.size_checks, values)
        placements = {}
        for position, buffer in enumerate(buffers):
            if buffer.name not in arrays:
                shape = tuple(evaluate(arguments.declared_extents(buffer), values))
                placements[position] = placement = place(buffer, shape, self._facts, values)
                record(buffer, placement.layout, placement.modulus + placement.remainder)
        make_checks(rules.all_checks, values)
        return BoundArguments(values, tuple(layouts[buffer.name] for buffer in buffers), placements)

    def _rules_for(self, given: frozenset[str | Expr]) -> _SizeRules:
        if given not in self._rules:
            plan = self._plan
            passed = [buffer for buffer in plan.buffers if buffer.name in given]
            solutions = arguments.solve_sizes(passed, [size for size in arguments.sizes(plan) if size not in given])
            known = given | {solution.size for solution in solutions}
            if unsolved := [parameter for parameter in plan.parameters if parameter.variable not in known]:
                raise unsolved_sizes(unsolved)
            self._rules[given] = _SizeRules(
                solutions, [*arguments.size_checks(plan)], arguments.all_checks(plan, solutions)
            )
        return self._rules[given]


def require_inputs(plan: Plan, arrays: Mapping[str, object], scalars: Mapping[Expr, object]) -> None:
    buffers = [buffer for buffer in plan.buffers if buffer.direction != "Out" and buffer.name not in arrays]
    parameters = [p for p in plan.parameters if p.variable.symbol.role is Role.PARAMETER and p.variable not in scalars]
    if buffers or parameters:
        raise _missing("missing argument", [*buffers, *parameters])


def unsolved_sizes(sizes: Sequence[Parameter]) -> Error:
    if leading := [each for each in sizes if LEADING in each.name]:
        help = "pass such an array, or the shape: ...=2,3 in a command, or **{'...': (2, 3)} in Python"
        return Error("no array that was passed gives the shape of `...`", leading[0].span, help)
    return _missing("no array that was passed gives the size", sizes)


def _missing(problem: str, declarations: Sequence[Buffer | Parameter]) -> Error:
    names = [declaration.name for declaration in declarations]
    message = f"{problem}{'s' * (len(names) > 1)} {', '.join(names)}"
    return Error(message, declarations[0].span, f"pass {' and '.join(f'{name}=...' for name in names)}")


def _layout(buffer: Buffer, array: Description, owns_padding: bool) -> Layout:
    name, size = buffer.name, buffer.type.bytes
    check_type(buffer, array.type)
    check_rank(buffer, array.shape)
    if buffer.direction != "In" and not array.writable:
        help = "pass a writable array" if buffer.direction == "InOut" else "pass a writable array, or leave it out"
        raise Error(f"{name} is an output, but the array is read-only", buffer.span, help)
    for axis, (extent, stride) in enumerate(zip(array.shape, array.strides_bytes, strict=True)):
        if stride % size and extent > 1 and 0 not in array.shape:
            place = f"{buffer.axis_name(axis)} of {name}"
            message = f"{place} has a stride of {stride} bytes, not a multiple of its element size, {size}"
            raise Error(message, buffer.span, "for a field of a record array, make the dtype with align=True")
    return Layout(buffer.type, array.shape, tuple(stride // size for stride in array.strides_bytes), owns_padding)


def can_hold(held: Type | str, wanted: Type) -> bool:
    """A float that NumPy lacks may come as its bits."""
    return held is wanted or held is element_type(numpy_type(wanted))


def check_type(buffer: Buffer, held: Type | str) -> None:
    if not can_hold(held, buffer.type):
        message = f"{buffer.name} is declared as {spell(buffer.type)}, but the array holds {spell(held)}"
        raise Error(message, buffer.span, "convert the array, or change the declaration")


def check_rank(buffer: Buffer, shape: Sequence[object]) -> None:
    own = len(buffer.shape) - buffer.leading
    if len(shape) < own or (len(shape) > own and not buffer.leading):
        axes = plural(own, "axis", "axes") + " after `...`" * bool(buffer.leading)
        raise Error(f"{buffer.name} is declared with {axes}, but the array's shape is {tuple(shape)}", buffer.span)


def spell(type: Type | str) -> str:
    if isinstance(type, str) or type.kind == "bool":
        return str(type)
    return f"{type} ({dtype_name(type)})"
