"""The names that every file starts with."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from vecc.frontend import limits
from vecc.frontend.values import edges, leading, literals, operators, sorting, tables
from vecc.frontend.values.model import (
    Builtin,
    EdgeKind,
    LeadingIndex,
    Scalar,
    TableValue,
    Typed,
    TypeOrigin,
    Value,
    describe,
    is_float,
    scalar,
)
from vecc.frontend.values.operators import apply
from vecc.frontend.values.promotion import (
    cast,
    cast_expr,
    condition,
    convert,
    is_bool,
    picked_from,
    unify,
    widened,
    with_type,
)
from vecc.ir import build
from vecc.ir.errors import Error
from vecc.ir.expr import FALSE, MATH_FUNCTIONS, TRUE, Op, const, make
from vecc.ir.types import BOOL, ELEMENT_TYPES, F32, F64, I64, U64, Type, type_of

_MOST_TERMS_IN_ORDER = 64
"""How many entries of a table an `f32` sum adds one after another. The manual's bound on the error rests on it."""


def cast_to(type: Type, value: Value) -> Value:
    if isinstance(value, LeadingIndex):
        value = leading.row_number(value)
    return tables.map_entries(value, lambda entry: Typed(cast(entry, type)))


def accumulated(value: Scalar) -> Typed:
    """A term of `sum` or `prod`, in the type of the result."""
    if not isinstance(value, Typed):
        return with_type(value) if is_float(value) else Typed(convert(value, I64))
    if value.type.is_float:
        return Typed(convert(value, F32), value.origin) if value.type.is_narrow_float else value
    return value if value.type is U64 else Typed(cast_expr(value.expr, I64), value.origin)


def _entries(name: str, table: Value) -> list[Scalar]:
    if not isinstance(table, TableValue) or not table.items:
        help = f"reduce a generator, as in `{name}(a[k] for k in range(N))`"
        raise Error(f"`{name}` cannot reduce {describe(table)}", help=help)
    limits.spend(len(table.items))
    return [scalar(item) for item in table.items]


def _total(name: str, symbol: str, table: Value, /) -> Value:
    terms = _entries(name, table)
    if any(isinstance(term, Typed) for term in terms):
        terms = [accumulated(term) if isinstance(term, Typed) else term for term in terms]
    if symbol == "+" and _adds_up_in_f32(terms):
        return _sum_of_halves(terms)
    return reduce(partial(operators.binary, symbol), terms)


def _adds_up_in_f32(terms: Sequence[Scalar]) -> bool:
    is_folded = all(isinstance(term, int | float) for term in terms)
    has_f64 = any(isinstance(term, Typed) and term.type is F64 for term in terms)
    return any(map(is_float, terms)) and not is_folded and not has_f64


def _sum_of_halves(terms: Sequence[Scalar]) -> Scalar:
    """Its rounding error grows with the logarithm of the number of terms."""
    if len(terms) <= _MOST_TERMS_IN_ORDER:
        return reduce(partial(operators.binary, "+"), terms)
    middle = len(terms) // 2
    return operators.binary("+", _sum_of_halves(terms[:middle]), _sum_of_halves(terms[middle:]))


def _any(table: Value, /) -> Value:
    return Typed(reduce(operators.logical_or, map(condition, _entries("any", table))))


def _all(table: Value, /) -> Value:
    return Typed(reduce(operators.logical_and, map(condition, _entries("all", table))))


def _only_generators(name: str, value: Value, /) -> Value:
    raise Error(f"`{name}` cannot reduce {describe(value)}", help=f"write `{name}(a[k] for k in range(N))`")


def _extreme(name: str, first: Value, /, *rest: Value) -> Scalar:
    values = [scalar(value) for value in (first, *rest)] if rest else _entries(name, first)
    return _among(values, lambda *each: reduce(partial(_extreme_of_two, name), each))


def _among(values: Sequence[Scalar], pick: Callable[..., Scalar]) -> Scalar:
    """The one that `pick` chooses, once all have a common type."""
    if not any(isinstance(value, Typed) for value in values):
        return pick(*values)
    exprs, origin = unify(values)
    return picked_from(values, with_type(pick(*[Typed(expr, origin) for expr in exprs])))


def _extreme_of_two(name: str, a: Scalar, b: Scalar) -> Scalar:
    if (folded := literals.fold(name, (a, b))) is not None:
        return folded
    args, origin = unify((a, b))
    on_numbers, on_bools = (Op.MIN, Op.AND) if name == "min" else (Op.MAX, Op.OR)
    return Typed(apply(on_bools if args[0].type is BOOL else on_numbers, *args), origin)


def _clamp(v: Value, lo: Value, hi: Value) -> Scalar:
    values = [scalar(v), scalar(lo), scalar(hi)]
    return _among(values, lambda value, low, high: _extreme_of_two("min", _extreme_of_two("max", value, low), high))


def _abs(value: Value, /) -> Scalar:
    operators.require_number("abs", value := scalar(value))
    if (folded := literals.fold("abs", (value,))) is not None:
        return folded
    typed = widened(with_type(value))
    return typed if typed.type.kind == "u" else picked_from([value], Typed(apply(Op.ABS, typed.expr), typed.origin))


def _absd(a: Value, b: Value, /) -> Scalar:
    values = scalar(a), scalar(b)
    operators.require_number("absd", *values)
    if (folded := literals.fold("absd", values)) is not None:
        return folded
    args, origin = unify(values)
    if args[0].type.is_float:
        return Typed(apply(Op.ABS, apply(Op.SUB, *args)), origin)
    distance = apply(Op.SUB, apply(Op.MAX, *args), apply(Op.MIN, *args))
    return Typed(
        distance if origin is TypeOrigin.INDEX else cast_expr(distance, type_of("u", distance.type.bits, 1)), origin
    )


def _math(name: str, *operands: Value) -> Scalar:
    values = [scalar(operand) for operand in operands]
    if (folded := literals.fold(name, values)) is not None:
        return folded
    args, origin = unify(values, floating=True)
    exact = {"sqrt": Op.SQRT, "fma": Op.FMA}.get(name)
    return Typed(apply(exact, *args) if exact else operators.math_function(name, args), origin)


def _unary_math(name: str, value: Value, /) -> Scalar:
    return _math(name, value)


def _sign(value: Value, /) -> Scalar:
    operators.require_number("sign", value := scalar(value))
    if (folded := literals.fold("sign", (value,))) is not None:
        return folded
    typed = widened(with_type(value))
    if not typed.type.is_float:
        return _clamp(typed, -1 if typed.type.is_signed else 0, 1)
    result = apply(Op.ABS, typed.expr)
    for symbol, sign in (("<", -1), (">", 1)):
        result = make(Op.SELECT, typed.type, (operators.compare(symbol, typed, 0), convert(sign, typed.type), result))
    return picked_from([value], Typed(result, typed.origin))


def _lerp(a: Value, b: Value, t: Value, /) -> Scalar:
    """Measured from the nearer end, so that it is exact at both."""
    values = scalar(a), scalar(b), scalar(t)
    if (folded := literals.fold("lerp", values)) is not None:
        return folded
    args, origin = unify(values, floating=True)
    type = F64 if args[0].type is F64 else F32
    start, end, weight = (build.cast(arg, type) for arg in args)
    is_near_start = build.lt(build.fold(Op.ABS, type, (weight,)), const(0.5, type))
    step = build.select(is_near_start, weight, build.sub(weight, 1))
    result = apply(Op.FMA, step, build.sub(end, start), build.select(is_near_start, start, end))
    return Typed(cast_expr(result, args[0].type), origin)


def _to_whole(op: Op, value: Value, /) -> Scalar:
    if (folded := literals.fold(op.name.lower(), (value := scalar(value),))) is not None:
        return folded
    typed = widened(with_type(value))
    return Typed(apply(op, typed.expr), typed.origin) if typed.type.is_float else typed


def _isnan(value: Value, /) -> Typed:
    return Typed(operators.compare("!=", scalar(value), scalar(value)))


def _popcount(value: Value, /) -> Scalar:
    operators.require_integers("popcount", value := scalar(value))
    operators.require_number("popcount", value)
    if (folded := literals.fold("popcount", (value,))) is not None:
        return folded
    typed = with_type(value)
    return Typed(apply(Op.POPCOUNT, typed.expr), typed.origin)


def _likely(value: Value, /) -> Typed:
    expr = condition(value)
    return Typed(expr if expr in (TRUE, FALSE) else apply(Op.LIKELY, expr))


def _sat(type: Value, value: Value, /) -> Typed:
    if not isinstance(type, Type) or not (type.is_int or type.is_fp8):
        raise Error(f"`sat` needs an integer type first, but found {describe(type)}", help="write `sat(u8, value)`")
    value = scalar(value)
    if type.is_int and not is_float(value) and not is_bool(value):
        if not isinstance(value, Typed) or value.type.min < type.min:
            value = _extreme_of_two("max", value, type.min)
        if not isinstance(value, Typed) or value.type.max > type.max:
            value = _extreme_of_two("min", value, type.max)
    return Typed(cast(value, type))


def _bitcast(type: Value, value: Value, /) -> Typed:
    if not isinstance(type, Type) or type is BOOL:
        help = "write `bitcast(u32, value)`"
        raise Error(f"`bitcast` needs a number type first, but found {describe(type)}", help=help)
    value = scalar(value)
    if isinstance(value, Typed):
        bits = value.expr
    elif is_float(value):
        bits = convert(value, type if type.is_float else type_of("f", max(type.bits, 16), 1))
    else:
        bits = convert(value, type_of("i" if isinstance(value, int) and value < 0 else "u", type.bits, 1))
    if bits.type.bits != type.bits:
        raise Error(
            f"`bitcast` needs types of one size, but {bits.type} and {type} differ", help="cast the value first"
        )
    return Typed(bits if bits.type is type else make(Op.BITCAST, type, (bits,)))


def _len(table: Value, /) -> int | Typed:
    if isinstance(table, LeadingIndex):
        return leading.row_count(table)
    if not isinstance(table, TableValue):
        raise Error(f"`len` needs a table or a tuple, but found {describe(table)}")
    return len(table.items)


def _edges(kind: EdgeKind, a: Value, /, shape: Value = None) -> Value:
    return edges.wrap(kind, a, shape)


def _constant_edges(a: Value, /, value: Value, shape: Value = None) -> Value:
    return edges.wrap("constant", a, shape, value)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(_unary_math, name) for name, arity in {**MATH_FUNCTIONS, "sqrt": 1}.items() if arity == 1},
    **{op.name.lower(): partial(_to_whole, op) for op in (Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC)},
    **{f"{kind}_edges": partial(_edges, kind) for kind in ("clamp", "mirror", "wrap")},
    **{name: partial(_extreme, name) for name in ("min", "max")},
    **{name: partial(_only_generators, name) for name in ("argmin", "argmax", "reduce", "topk")},
    "sum": partial(_total, "sum", "+"),
    "prod": partial(_total, "prod", "*"),
    "any": _any,
    "all": _all,
    "atan2": lambda y, x, /: _math("atan2", y, x),
    "hypot": lambda a, b, /: _math("hypot", a, b),
    "lerp": _lerp,
    "sign": _sign,
    "fma": lambda a, b, c, /: _math("fma", a, b, c),
    "abs": _abs,
    "absd": _absd,
    "clamp": _clamp,
    "isnan": _isnan,
    "popcount": _popcount,
    "likely": _likely,
    "sat": _sat,
    "bitcast": _bitcast,
    "len": _len,
    "sorted": sorting.sorted_table,
    "constant_edges": _constant_edges,
}

BUILTINS: dict[str, Value] = {
    **ELEMENT_TYPES,
    **{name: Builtin(name, function) for name, function in _FUNCTIONS.items()},
    "pi": math.pi,
    "inf": math.inf,
    "nan": math.nan,
}

YIELDING_NAMES = frozenset(("sigmoid", "sign", "lerp", "hypot", "tan", "atan", "asin", "acos", "cbrt"))
YIELDING_NAMES |= {"f8e4m3", "f8e5m2", "reduce", "topk", "sorted"}
"""The built-ins since 0.1.0. A file may have these as sizes and free index variables, which need no declaration."""
