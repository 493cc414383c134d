"""The values that `reduce` combines: a number, or tuples of them to any depth, as one flat list."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vecc.frontend.values import tables
from vecc.frontend.values.model import Scalar, TableValue, Typed, TypeOrigin, Value, describe, is_float, scalar
from vecc.frontend.values.promotion import common_type
from vecc.ir.errors import Error
from vecc.ir.types import F64, I64, Type

TypeAndOrigin = tuple[Type, TypeOrigin]


def flattened(value: Value, like: Value, role: str) -> list[Scalar]:
    """`like` is the initial value, whose shape it must have."""
    lengths = [len(each.items) if isinstance(each, TableValue) else None for each in (value, like)]
    if lengths[0] != lengths[1] or not isinstance(value, Scalar | TableValue):
        help = "the helper takes two values of one shape and gives a third, so make each term a whole such value"
        raise Error(f"{role} has {describe(value)} where the initial value has {describe(like)}", help=help)
    if not isinstance(value, TableValue) or not isinstance(like, TableValue):
        return [scalar(value)]
    return [leaf for item, other in zip(value.items, like.items, strict=True) for leaf in flattened(item, other, role)]


def shaped(leaves: Iterator[Value], like: Value) -> Value:
    return tables.build([shaped(leaves, item) for item in like.items]) if isinstance(like, TableValue) else next(leaves)


def first_types(initial: Sequence[Scalar], term: Sequence[Scalar]) -> list[TypeAndOrigin]:
    """Of each element, before the helper has widened any.

    An element that has only literals is most often a count or a weight. It is an index value if they are integers,
    since the product of two counts soon passes 2^31, and otherwise it is as wide as the widest float beside it.
    """
    has_f64 = any(isinstance(each, Typed) and each.type is F64 for each in (*initial, *term))

    def meeting(*values: Scalar) -> TypeAndOrigin:
        if not any(isinstance(each, Typed) for each in values):
            if not any(map(is_float, values)):
                return I64, TypeOrigin.INDEX
            if has_f64:
                return F64, TypeOrigin.DATA
        return common_type(values)

    return list(map(meeting, initial, term))
