"""Which *instance* of a generic pipeline a call needs: a type for each choice, and a number of axes for `...`.

An instance is an ordinary pipeline, which the same source gives with more in `define`.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Role
from vecc.ir.pipeline import LEADING, Buffer, Parameter, TypeChoice
from vecc.ir.plan import Plan
from vecc.ir.types import ELEMENT_TYPES, Type
from vecc.ir.wording import alternatives
from vecc.runtime.arguments.binding import can_hold, spell
from vecc.runtime.arguments.kind import Description
from vecc.runtime.arguments.leading import LeadingAxes, leading_axes
from vecc.runtime.arguments.outputs import Placement
from vecc.runtime.libraries.lookup import described, type_named_by
from vecc.targets import Options

Define = tuple[tuple[str, str], ...]
"""What an instance has in `Options.define` besides the user's own. It is empty for the first."""


class Instance(Struct, frozen=True):
    define: Define = ()
    leading: LeadingAxes | None = None

    def merged(self, buffer: Buffer, array: Description) -> Description:
        return self.leading.merged(array, buffer.type.bytes) if self.leading and buffer.leading else array

    def split(self, buffer: Buffer, placement: Placement) -> Placement:
        return self.leading.split(placement) if self.leading and buffer.leading else placement

    def sizes(self, buffers: Sequence[Buffer]) -> dict[Expr, int]:
        """The extents of `...`, given the instance's own buffers."""
        return dict(zip(leading_sizes(buffers), self.leading.extents, strict=True)) if self.leading else {}


def leading_sizes(buffers: Sequence[Buffer]) -> tuple[Expr, ...]:
    return next((buffer.shape[: buffer.leading] for buffer in buffers if buffer.leading), ())


def generic_names(plan: Plan) -> list[str]:
    """The names that a call can pick an instance with. There are none unless the pipeline is generic."""
    return [*(choice.name for choice in plan.choices), *[LEADING] * bool(leading_sizes(plan.buffers))]


def instance_for(plan: Plan, arrays: Mapping[str, Description], named: Mapping[str, Any]) -> Instance:
    """`named` has the call's other arguments."""
    define = chosen_types(plan.choices, {name: array.type for name, array in arrays.items()}, named)
    if not (sizes := leading_sizes(plan.buffers)):
        return Instance(define)
    leading = leading_axes(plan.buffers, arrays, named.get(LEADING))
    if leading and len(leading.runs) > len(sizes):
        define += ((LEADING, str(len(leading.runs))),)
    return Instance(define, leading)


def instance_for_values(plan: Plan, values: Mapping[str, Any]) -> Instance:
    """`values` has any of a call's arguments, as the caller gave them."""
    arrays = {b.name: described(b, array)[0] for b in plan.buffers if (array := values.get(b.name)) is not None}
    return instance_for(plan, arrays, values)


def chosen_types(choices: Sequence[TypeChoice], held: Mapping[str, Type | str], named: Mapping[str, Any]) -> Define:
    """`held` has the type of each array that was passed. Where nothing tells, it is the first."""
    define: Define = ()
    for choice in choices:
        type = _choose(choice, held, named.get(choice.name))
        if type and (type is not choice.types[0] or (define and choice.depends_on_others)):
            define += ((choice.name, str(type)),)
    return define


def _choose(choice: TypeChoice, held: Mapping[str, Type | str], named: Any) -> Type | None:
    name, left, source = choice.name, choice.types, ""
    may_be = f"{name} can be {alternatives(choice.types)}"
    if named is not None:
        if (type := as_type(named)) not in left:
            raise Error(f"{may_be}, but not {type or reprlib.repr(named)}", choice.span)
        left, source = (type,), f"{name} was passed as {type}"
    for buffer, holds in ((each, held[each]) for each in choice.arguments if each in held):
        fitting = [each for each in choice.types if (each is holds if holds in choice.types else can_hold(holds, each))]
        if not fitting:
            help = f"convert the array, or add its type to {name}"
            raise Error(f"{may_be}, but {buffer} holds {spell(holds)}", choice.span, help)
        if not (left := tuple(each for each in left if each in fitting)):
            help = f"convert an array, or declare {buffer} with a type name of its own"
            raise Error(f"{buffer} is declared as {name} and holds {spell(holds)}, but {source}", choice.span, help)
        source = source or f"{buffer} holds {spell(holds)}"
    if source and len(left) > 1:
        raise Error(f"{source}, which may be the bits of {alternatives(left)}", choice.span, f"say which {name} is")
    return left[0] if source else None


def as_type(value: Any) -> Type | None:
    """From a dtype, or from the type's name in the language."""
    return ELEMENT_TYPES.get(str(value)) if isinstance(value, str | Type) else type_named_by(value)


def without_types(plan: Plan, values: Mapping[str, Any]) -> dict[str, Any]:
    """For the instance that `values` picked, where those names are settled."""
    return {name: value for name, value in values.items() if all(name != each.name for each in plan.choices)}


def options_with(options: Options, define: Define) -> Options:
    return replace(options, define=tuple((dict(options.define) | dict(define)).items()))


@contextmanager
def naming_instance(define: Define) -> Iterator[None]:
    """For the checks of an instance. The first has passed them, so what is different about this one is the cause."""
    try:
        yield
    except Error as error:
        parts = [f"{v} leading axes that cannot be merged" if n == LEADING else f"{n} = {v}" for n, v in define]
        raise Error(error.message + f" (with {', '.join(parts)})" * bool(parts), error.span, error.help) from None


def check_same_arguments(first: Plan, other: Plan) -> None:
    """A call is matched to the declarations of the first instance before it is known which it needs."""

    def outline(each: Buffer | Parameter) -> tuple[object, ...] | None:
        if isinstance(each, Buffer):
            return each.name, each.direction, bool(each.leading), len(each.shape) - each.leading
        return (each.name,) if each.variable.symbol.role is Role.PARAMETER else None

    ours, theirs = (
        [*map(outline, plan.buffers), *filter(None, map(outline, plan.parameters))] for plan in (first, other)
    )
    if ours != theirs:
        help = "move the declarations out of the `if`, or pick the type with `define`"
        raise Error("the pipeline's arguments are not the same for every type", help=help)
