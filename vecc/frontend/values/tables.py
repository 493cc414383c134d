"""Lists and tuples, and picking one of several values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from vecc.frontend import limits
from vecc.frontend.values.model import (
    LargeTable,
    LiteralChoice,
    Scalar,
    TableValue,
    Typed,
    TypeOrigin,
    Value,
    describe,
    scalar,
)
from vecc.frontend.values.number_arrays import NumberArray, place_of
from vecc.frontend.values.promotion import convert, fp8_holding, unify
from vecc.ir.arithmetic import round_to
from vecc.ir.build import refold
from vecc.ir.errors import Error, Span
from vecc.ir.expr import Expr, Op, const, make, rewrite
from vecc.ir.types import F64, I32
from vecc.ir.wording import plural

_MOST_SEPARATE_ENTRIES = 256
"""Up to here, each entry is an operand of the look-up. Passes then see through it, but they also visit each one."""


def build(items: Sequence[Value], *, is_list: bool = False) -> TableValue:
    limits.spend_on_entries(limits.ENTRIES_PER_STEP + len(items))
    depth = 1 + max([item.depth for item in items if isinstance(item, TableValue)], default=0)
    if depth > limits.MAX_TABLE_DEPTH:
        raise Error(f"tables and tuples are nested more than {limits.MAX_TABLE_DEPTH} deep")
    kinds = {item.literals if isinstance(item, TableValue) else type(item) for item in items}
    size = sum([item.size if isinstance(item, TableValue) else 1 for item in items])
    if not is_list or not kinds or not kinds <= {int, float}:
        return TableValue(tuple(items), depth, None, size)
    if len(kinds) > 1:
        items = [map_entries(item, _as_float) for item in items]
    return TableValue(tuple(items), depth, float if float in kinds else int, size)


def _as_float(value: Scalar) -> Scalar:
    return round_to(value, F64) if isinstance(value, int) else value


def map_entries(value: Value, change: Callable[[Scalar], Scalar]) -> Value:
    if not isinstance(value, TableValue):
        return change(scalar(value))
    limits.spend(len(value.items) // 4)
    return build([map_entries(item, change) for item in value.items], is_list=value.literals is not None)


def entry(table: TableValue, position: int) -> Value:
    if not 0 <= position < len(table.items):
        help = "negative indices do not count from the end" if position < 0 else None
        raise Error(f"index {position} is outside {describe(table)}", help=help)
    item = table.items[position]
    return _as_i32(item) if table.literals is int and isinstance(item, int) else item


def unpack(value: Value, count: int) -> list[Value]:
    if not isinstance(value, TableValue) or len(value.items) != count:
        raise Error(f"expected a tuple of {plural(count, 'element')}, but found {describe(value)}")
    return [entry(value, position) for position in range(count)]


def _as_i32(value: int | LiteralChoice) -> Typed:
    try:
        return Typed(convert(value, I32))
    except Error as error:
        help = "a table of integer literals is i32; pick another type, as in `u32([...])`"
        raise Error(error.message, help=help) from None


def index(table: TableValue, at: Expr, span: Span) -> Value:
    """At a run-time position."""
    if table.at:
        return table.at(at, span)
    if not table.large:
        table.large.append(_as_large(table.items) if table.size > _MOST_SEPARATE_ENTRIES else None)
    if large := table.large[0]:
        return _part(large, (*table.indices, at), span)
    return choose(Op.TABLE, at, table.items, span)


def _as_large(items: Sequence[Value]) -> LargeTable | None:
    """None unless the rows have one length, and the entries are constants of one type."""
    if not (box := _flattened(items)):
        return None
    shape, entries = box
    if numbers := [entry for entry in entries if isinstance(entry, int | float)]:
        # In a table of tuples, one column may hold integers and another floats.
        is_uniform = len(numbers) == len(entries) and (len(shape) == 1 or len(set(map(type, numbers))) == 1)
        return LargeTable(NumberArray(shape, numbers), None) if is_uniform else None
    return _of_typed_constants(shape, entries)


def _flattened(items: Sequence[Value]) -> tuple[tuple[int, ...], Sequence[Value]] | None:
    """The shape of a nested table and its entries in order, or None if its rows differ in length."""
    shape = [len(items)]
    while items and isinstance(first := items[0], TableValue):
        rows = [row.items for row in items if isinstance(row, TableValue) and len(row.items) == len(first.items)]
        if len(rows) < len(items):
            return None
        limits.spend_on_entries(len(rows) * len(first.items))
        shape.append(len(first.items))
        items = [item for row in rows for item in row]
    return tuple(shape), items


def _of_typed_constants(shape: tuple[int, ...], entries: Sequence[Value]) -> LargeTable | None:
    typed = [entry for entry in entries if isinstance(entry, Typed) and not entry.expr.level]
    if len(typed) < len(entries) or len({(entry.type, entry.origin) for entry in typed}) != 1:
        return None
    done: dict[Expr, Expr] = {}
    folded = [rewrite(entry.expr, refold, done) if entry.expr.args else entry.expr for entry in typed]
    if any(each.op is not Op.CONST for each in folded):
        return None
    return LargeTable(NumberArray(shape, [each.value for each in folded]), typed[0])


def _part(table: LargeTable, indices: tuple[Expr, ...], span: Span | None) -> Value:
    """An entry or, with too few indices for one, a row."""
    if axes_left := len(table.numbers.shape) - len(indices):
        return TableValue(_Row(table, indices, span), axes_left, None, large=[table], indices=indices)
    choice = LiteralChoice.among(table.numbers, place_of(indices, span))
    if table.typed:
        return Typed(convert(choice, table.typed.type), table.typed.origin)
    return choice if choice.is_float else _as_i32(choice)


class _Row(Sequence[Value]):
    def __init__(self, table: LargeTable, indices: tuple[Expr, ...], span: Span | None) -> None:
        self._table, self._indices, self._span = table, indices, span

    def __len__(self) -> int:
        return self._table.numbers.shape[len(self._indices)]

    def __getitem__(self, position: Any) -> Any:
        limits.spend()
        return _part(self._table, (*self._indices, const(range(len(self))[position])), self._span)


def choose(op: Op, selector: Expr, options: Sequence[Value], span: Span | None = None) -> Value:
    """One of `options`, picked at run time by `Op.SELECT` or `Op.TABLE`."""
    limits.spend(len(options))
    if not options:
        raise Error("an empty table cannot be indexed")
    if isinstance(first := options[0], TableValue):
        return build([choose(op, selector, column, span) for column in _columns(first, options)])
    return _choose_scalar(op, selector, [scalar(option) for option in options], span)


def _columns(first: TableValue, options: Sequence[Value]) -> Iterable[Sequence[Value]]:
    """A choice among rows or tuples is one choice for each column."""
    for row in options:
        if not isinstance(row, TableValue) or len(row.items) != len(first.items):
            raise Error(f"cannot choose at run time between {describe(first)} and {describe(row)}")
    return zip(*[unpack(row, len(first.items)) for row in options], strict=True)


def _choose_scalar(op: Op, selector: Expr, values: Sequence[Scalar], span: Span | None) -> Value:
    untyped = [value for value in values if not isinstance(value, Typed)]
    may_be_large = len(values) > _MOST_SEPARATE_ENTRIES
    if len(untyped) == len(values):
        if may_be_large and (large := _as_large(values)):
            return _part(large, (selector,), span)
        choice = LiteralChoice.of(op, selector, untyped, span)
        return _as_i32(choice) if op is Op.TABLE and not choice.is_float else choice
    if fp8 := fp8_holding(values):
        exprs, origin = tuple([convert(value, fp8) for value in values]), TypeOrigin.DATA
    else:
        exprs, origin = unify(values)
    if may_be_large and (large := _as_large([Typed(expr, origin) for expr in exprs])):
        return _part(large, (selector,), span)
    return Typed(make(op, exprs[0].type, (selector, *exprs), span), origin)
