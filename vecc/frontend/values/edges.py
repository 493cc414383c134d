"""Reading buffers and functions, directly or through an edge wrapper."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.frontend import limits
from vecc.frontend.values import tables
from vecc.frontend.values.model import (
    EdgeKind,
    EdgeWrapper,
    Handle,
    LeadingIndex,
    NamedFunction,
    TableValue,
    Typed,
    TypeOrigin,
    Value,
    describe,
)
from vecc.frontend.values.promotion import index, stored
from vecc.ir import build
from vecc.ir.edges import is_inside, moved_inside
from vecc.ir.errors import Error, Span
from vecc.ir.expr import Expr, Op
from vecc.ir.pipeline_builder.builder import read_func
from vecc.ir.pipeline_builder.checks import check_rank
from vecc.ir.wording import plural


def wrap(kind: EdgeKind, inner: Value, shape: Value, outside: Value = None) -> EdgeWrapper:
    if not isinstance(inner, Handle | EdgeWrapper):
        raise Error(f"`{kind}_edges` needs a buffer or a function, but found {describe(inner)}")
    function = inner.function
    rank = inner.func.rank - function.leading if isinstance(inner, Handle) else len(inner.shape)
    if shape is not None:
        items = shape.items if isinstance(shape, TableValue) else [shape]
        names_leading = bool(function.leading and items) and isinstance(items[0], LeadingIndex)
        extents = tuple(index(item, "an extent") for item in items[names_leading:])
    elif isinstance(inner, Handle) and function.buffer:
        extents = function.buffer.shape[function.leading :]
    else:
        raise Error(f"{describe(inner)} has no edges of its own", help="say where they are, as in `shape=(H, W)`")
    if len(extents) != rank:
        raise Error(f"`{function.name}` has {plural(rank, 'axis', 'axes')}, but the shape has {len(extents)}")
    if kind == "constant":
        outside = _as_value(function, [Typed(expr) for expr in stored_elements(function, outside)])
    return EdgeWrapper(kind, inner.snapshot() if isinstance(inner, Handle) else inner, extents, function, outside)


def elements(function: NamedFunction, value: Value) -> list[Value]:
    """`value` as one part for each element of the function."""
    return tables.unpack(value, len(function.versions[0].types)) if function.is_tuple else [value]


def stored_elements(function: NamedFunction, value: Value) -> tuple[Expr, ...]:
    pairs = zip(elements(function, value), function.versions[0].types, strict=True)
    return tuple(stored(element, type, function.name, function.type_name) for element, type in pairs)


def _as_value(function: NamedFunction, parts: Sequence[Typed]) -> Value:
    return tables.build(parts) if function.is_tuple else parts[0]


def read(source: Handle | EdgeWrapper, indices: Sequence[Expr], span: Span) -> Value:
    function = source.function
    if isinstance(source, Handle):
        func = source.func
        calls = read_func(func, indices, span)
        limits.spend(len(func.types))
        origins = function.origins if func.values else [TypeOrigin.DATA] * len(func.types)
        return _as_value(function, [Typed(call, origin) for call, origin in zip(calls, origins, strict=True)])
    check_rank(function.name, function.leading + len(source.shape), len(indices))
    limits.spend(1 + 2 * len(indices))
    axes = list(zip(indices[function.leading :], source.shape, strict=True))
    if source.kind != "constant":
        moved = [moved_inside(source.kind, at, extent) for at, extent in axes]
        return read(source.inner, [*indices[: function.leading], *moved], span)
    inside = build.likely(build.all_of(is_inside(at, extent) for at, extent in axes))
    return tables.choose(Op.SELECT, inside, [read(source.inner, indices, span), source.outside])
