"""`sorted`: a short table in order, by a network of integer comparisons."""

from __future__ import annotations

import math
from collections.abc import Sequence

from vecc.frontend import limits
from vecc.frontend.values import tables
from vecc.frontend.values.model import TableValue, Typed, Value, describe, scalar
from vecc.frontend.values.promotion import condition, picked_from, unify
from vecc.ir import networks
from vecc.ir.build import add, binary, bitcast, cast, sub
from vecc.ir.errors import Error
from vecc.ir.expr import TRUE, Expr, Op
from vecc.ir.networks import Key
from vecc.ir.types import BOOL, U8, Type, type_of


def sorted_table(table: Value, /, *, reverse: Value = None) -> Value:
    if not isinstance(table, TableValue):
        help = "write `sorted([a, b, c])` or `sorted(f[x + k] for k in range(5))`"
        raise Error(f"`sorted` cannot sort {describe(table)}", help=help)
    check_length(len(table.items))
    entries, is_reversed = table.items, reverse is not None and _constant(condition(reverse)) is TRUE
    numbers = [entry for entry in entries if isinstance(entry, int | float)]
    if len(numbers) == len(entries):
        numbers.sort(key=_literal_key, reverse=is_reversed)
        return tables.build(numbers, is_list=True)
    given = [list(map(scalar, column)) for column in _columns(entries)]
    columns = list(map(unify, given))
    keys = [tuple(map(_key_of, parts)) for parts in zip(*(exprs for exprs, _ in columns), strict=True)]

    def entry(key: Key) -> Value:
        pairs = zip(key, columns, strict=True)
        parts = [Typed(_value_of(word, exprs[0].type), origin) for word, (exprs, origin) in pairs]
        parts = list(map(picked_from, given, parts))
        return tables.build(parts) if isinstance(entries[0], TableValue) else parts[0]

    return tables.build([entry(key) for key in networks.sorted_items(keys, _compare)[:: -1 if is_reversed else 1]])


def check_length(count: int) -> None:
    if count > limits.MAX_SORTED:
        message = f"`sorted` takes at most {limits.MAX_SORTED} entries"
        raise Error(message, help="`topk` finds the largest terms of a long generator")


def _constant(reverse: Expr) -> Expr:
    if reverse.op is not Op.CONST:
        raise Error("`reverse` must be a constant, `True` or `False`")
    return reverse


def _compare(a: Key, b: Key) -> tuple[Key, Key]:
    limits.spend(2 * len(a))
    return networks.ascending(a, b)


def _literal_key(number: float) -> tuple[bool, float, float]:
    if isinstance(number, int):
        return False, number, 1
    return (True, 0, 0) if math.isnan(number) else (False, number, math.copysign(1, number))


def _columns(entries: Sequence[Value]) -> list[Sequence[Value]]:
    """Tuples are sorted by their first elements, then by their second, and so on."""
    if not isinstance(first := entries[0], TableValue) or not first.items:
        return [entries]
    return list(zip(*(tables.unpack(entry, len(first.items)) for entry in entries), strict=True))


def _compared_as(type: Type) -> Type:
    return U8 if type is BOOL else type


def _key_of(value: Expr) -> Expr:
    """An integer that orders as the value does, and from which the value comes back bit for bit.

    A float's own `min` and `max` would both give a NaN, and so lose the other value. Its bits, with those of a negative
    number flipped, run from the negative NaNs through the numbers to the positive NaNs. A subtraction that wraps then
    takes the first of those to the far end.
    """
    value = cast(value, type := _compared_as(value.type))
    return (
        sub(_flipped(bitcast(value, type_of("i", type.bits, 1))), _nans_of_one_sign(type)) if type.is_float else value
    )


def _value_of(key: Expr, type: Type) -> Expr:
    held = _compared_as(type)
    return cast(bitcast(_flipped(add(key, _nans_of_one_sign(held))), held) if held.is_float else key, type)


def _flipped(bits: Expr) -> Expr:
    return binary(Op.XOR, bits, binary(Op.AND, binary(Op.SHR, bits, bits.type.bits - 1), bits.type.max))


def _nans_of_one_sign(type: Type) -> int:
    return (1 << type.format.mantissa_bits) - 1
