"""Which type values take when they meet, are stored, or serve as an index."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import reduce

from vecc.frontend.values.model import (
    LiteralChoice,
    Number,
    Scalar,
    Typed,
    TypeOrigin,
    Value,
    describe,
    is_float,
    reduce_choice,
    scalar,
)
from vecc.ir import arithmetic
from vecc.ir.build import cast_back
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Op, const, make
from vecc.ir.types import BOOL, F32, F64, I32, I64, U64, Type, type_of


def promote(a: Type, b: Type) -> Type | None:
    """None where no type holds both."""
    if a is b or b is BOOL:
        return a
    if a is BOOL:
        return b
    if a.is_float != b.is_float:
        return F32 if a.is_fp8 or b.is_fp8 else a if a.is_float else b
    if a.is_float or a.kind == b.kind:
        return F32 if a.bits == b.bits else max(a, b, key=lambda type: type.bits)
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    return None if unsigned is U64 else type_of("i", max(signed.bits, 2 * unsigned.bits), 1)


def _promoted(a: Type, b: Type) -> Type:
    if type := promote(a, b):
        return type
    raise Error(f"no integer type holds both {a} and {b}", help="cast one side, with `u64(...)` or `i64(...)`")


def common_type(values: Sequence[Scalar], *, floating: bool = False) -> tuple[Type, TypeOrigin]:
    """The type in which `values` meet. `floating` is for an operation that has no integer form."""
    typed = [value for value in values if isinstance(value, Typed)]
    origins = {value.origin for value in typed}
    if floats := [value for value in typed if value.type.is_float]:
        return _common_float(floats, origins)
    if floating or any(map(is_float, values)):
        return F32, TypeOrigin.DEFAULT_FLOAT
    type = reduce(_promoted, [value.type for value in typed], BOOL)
    if type is BOOL and len(typed) < len(values):
        type = I32
    return type, TypeOrigin.INDEX if origins == {TypeOrigin.INDEX} else TypeOrigin.DATA


def _common_float(floats: Sequence[Typed], origins: Collection[TypeOrigin]) -> tuple[Type, TypeOrigin]:
    """`origins` are those of all the typed values that meet, integers included."""
    type = reduce(_promoted, [F32 if value.type.is_fp8 else value.type for value in floats])
    if type is F64 and TypeOrigin.DEFAULT_FLOAT in origins:
        raise _lost_precision()
    if type.is_narrow_float and TypeOrigin.INDEX in origins:
        type = F32  # A narrower float has too few digits for an index.
    is_default = all(value.origin is TypeOrigin.DEFAULT_FLOAT for value in floats)
    return type, TypeOrigin.DEFAULT_FLOAT if is_default else TypeOrigin.DATA


def _lost_precision() -> Error:
    return Error(
        "a value that was computed in f32, the default float, meets f64",
        help="cast its integer operand, as in `1 / f64(W)`, or accept the rounding with `f32(...)` around it",
    )


def unify(values: Sequence[Scalar], *, floating: bool = False) -> tuple[tuple[Expr, ...], TypeOrigin]:
    type, origin = common_type(values, floating=floating)
    return tuple([convert(value, type) for value in values]), origin


def fp8_holding(values: Sequence[Scalar]) -> Type | None:
    """The fp8 type of these values, if all have it or are literals that it holds exactly."""
    type = next((value.type for value in values if isinstance(value, Typed)), None)
    if type is None or not type.is_fp8:
        return None

    def holds(value: Scalar) -> bool:
        if isinstance(value, Typed):
            return value.type is type
        return reduce_choice(
            value,
            lambda number: number != number or arithmetic.round_to(number, type) == number,
            lambda choice, options: all(options) and not choice.numbers,
        )

    return type if all(map(holds, values)) else None


def picked_from(values: Sequence[Scalar], result: Typed) -> Typed:
    """For an operation that never rounds, such as `max` or `abs`. Its `result` in f32 takes its operands' fp8 type."""
    type = fp8_holding(values)
    return Typed(cast_back(result.expr, type), in_f32=result.expr) if type else result


def widened(value: Typed) -> Typed:
    """An fp8 as the f32 that operations take it as, and anything else as it is."""
    return Typed(convert(value, F32)) if value.type.is_fp8 else value


def with_type(value: Scalar) -> Typed:
    """Literals that meet nothing are i32 or f32."""
    if isinstance(value, Typed):
        return value
    (expr,), origin = unify([value])
    return Typed(expr, origin)


def cast_expr(expr: Expr, type: Type) -> Expr:
    return expr if expr.type is type else make(Op.CAST, type, (expr,))


def convert(value: Scalar, type: Type) -> Expr:
    """An implicit conversion, in which an integer literal must fit."""
    return _retype(value, type, _fitted)


def cast(value: Scalar, type: Type) -> Expr:
    """An explicit conversion, which wraps or saturates."""
    return _retype(value, type, arithmetic.convert)


def _retype(value: Scalar, type: Type, literal: Callable[[Number, Type], Number]) -> Expr:
    if isinstance(value, Typed):
        return value.in_f32 if value.in_f32 and type is F32 else cast_expr(value.expr, type)
    if not isinstance(value, LiteralChoice):
        return const(literal(value, type), type)

    def branch(choice: LiteralChoice, options: list[Expr]) -> Expr:
        if choice.numbers:
            return choice.numbers.read(choice.selector, type, literal)
        return make(choice.op, type, (choice.selector, *options), choice.span)

    return reduce_choice(value, lambda number: const(literal(number, type), type), branch)


def _fitted(number: Number, type: Type) -> Number:
    """A literal as a value of `type`. An integer must neither wrap nor overflow."""
    converted: Number = arithmetic.round_to(number, type) if type.is_float else arithmetic.convert(number, type)
    if isinstance(number, int) and (arithmetic.is_too_large(number, type) if type.is_float else converted != number):
        limits = f", which holds {type.min} to {type.max}" if type.is_int else ""
        raise Error(
            f"{number} does not fit {type}{limits}",
            help="a literal takes the type of what it meets: cast that, or the literal, to a type that holds it",
        )
    return converted


def stored(value: Value, type: Type, target: str, type_name: str = "") -> Expr:
    """`value` as it goes into `target`, which holds `type` and is declared with `type_name`."""
    value = scalar(value)
    if not isinstance(value, Typed):
        is_allowed = type.is_float or (type.is_int and not is_float(value))
    elif value.origin is TypeOrigin.INDEX:
        is_allowed = type is not BOOL
    elif value.origin is TypeOrigin.DEFAULT_FLOAT and type is F64:
        raise _lost_precision()
    else:
        is_allowed = promote(type, value.type) is type
    if is_allowed:
        return convert(value, type)
    # A cast to the type that `T` is now would also compile for each wider one, and round too early there.
    help = f"cast it with `{type_name or type}(...)`"
    if type is BOOL:
        help = "write `True`, `False` or a comparison"
    elif type.is_int and not is_float(value):
        help += f", which wraps, or `sat({type_name or type}, ...)`, which saturates"
    raise Error(f"`{target}` holds {type}, so {describe(value)} cannot go into it without a cast", help=help)


def index(value: Value, role: str = "an index") -> Expr:
    """An integer as an i64. A u64 that is too large for one stays too large for any buffer."""
    value = scalar(value)
    if is_float(value) or is_bool(value):
        raise Error(
            f"{role} must be an integer, but this is {describe(value)}",
            help="divide with `//`, or convert with `i32(...)`" if is_float(value) else "convert it with `i32(...)`",
        )
    if isinstance(value, Typed) and value.type is U64:
        return cast_expr(make(Op.MIN, U64, (value.expr, const(I64.max, U64))), I64)
    return convert(value, I64)


def condition(value: Value) -> Expr:
    if isinstance(value, Typed) and value.type is BOOL:
        return value.expr
    help = "compare it, as in `... != 0`" if isinstance(value, Scalar) else None
    raise Error(f"a condition must be a bool, but this is {describe(value)}", help=help)


def is_bool(value: Scalar) -> bool:
    return isinstance(value, Typed) and value.type is BOOL
