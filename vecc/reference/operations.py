"""The language's operations on NumPy arrays. The caller silences NumPy's warnings, since wrapping is meant."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from vecc.ir.expr import Expr, Op
from vecc.ir.types import BOOL, Type
from vecc.reference import floats
from vecc.reference.floats import Array, dtype_of

UFUNCS: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.NEG: np.negative,
    Op.ABS: np.absolute,
    Op.DIV: np.divide,
    Op.FLOORDIV: np.floor_divide,
    Op.MOD: np.remainder,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.NOT: np.invert,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.SQRT: np.sqrt,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.ROUND: np.rint,
    Op.TRUNC: np.trunc,
}

_MATH: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh")},
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    **{name: getattr(np, name) for name in ("tan", "cbrt", "hypot")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    "sigmoid": lambda a: np.exp(np.minimum(a, 0)) / (1 + np.exp(-np.abs(a))),
    # With one exponent of 0.5 for all, `np.power` takes a square root, which differs at -0 and -inf.
    "pow": np.float_power,
}


def constant(value: float, type: Type) -> Array:
    is_rounded = type.is_float and not type.is_fp8  # That would saturate an infinity.
    return floats.rounded(np.float64(value), type) if is_rounded else dtype_of(type).type(value)


def apply(node: Expr, operands: Sequence[Array]) -> Array:
    """Any operation that evaluates all of its operands and reads nothing."""
    op, type = node.op, node.type
    if op in UFUNCS:
        return combine(op, type, *operands) if type.is_float else UFUNCS[op](*operands)
    first = operands[0]
    match op:
        case Op.CAST:
            return _cast(first, node.args[0].type, type)
        case Op.BITCAST:
            return floats.from_memory(floats.to_memory(first, node.args[0].type), type)
        case Op.SHL | Op.SHR:
            return _shift(op, type, first, operands[1])
        case Op.POPCOUNT:
            return np.bitwise_count(first.view(f"u{type.bytes}")).astype(dtype_of(type))
        case Op.FMA:
            return floats.fma(first, operands[1], operands[2], type)
        case Op.MATH:
            return floats.rounded(_MATH[node.function](*(operand.astype(np.float64) for operand in operands)), type)
    assert op is Op.LIKELY, op
    return first


def combine(op: Op, type: Type, *operands: Array) -> Array:
    """An operation from `UFUNCS` whose result has the type of its operands."""
    if not type.is_float:
        return UFUNCS[op](*operands)
    if op in (Op.MIN, Op.MAX):
        a, b = operands
        tie = np.where(np.signbit(a) == (op is Op.MIN), a, b)
        return np.where(a == b, tie, UFUNCS[op](a, b))
    if op in (Op.FLOORDIV, Op.MOD):
        return floats.rounded(UFUNCS[op](*(operand.astype(np.float64) for operand in operands)), type)
    result = UFUNCS[op](*operands)
    return floats.rounded(result, type) if type in floats.HELD_IN and op not in (Op.NEG, Op.ABS) else result


def _shift(op: Op, type: Type, value: Array, count: Array) -> Array:
    inside = (count >= 0) & (count < type.bits)
    count = np.where(inside, count, type.bits - 1).astype(value.dtype)
    shifted = np.left_shift(value, count) if op is Op.SHL else np.right_shift(value, count)
    return shifted if op is Op.SHR and type.is_signed else np.where(inside, shifted, value.dtype.type(0))


def _cast(value: Array, source: Type, type: Type) -> Array:
    if type is BOOL:
        return value != 0
    if type.is_float:
        return floats.rounded(value, type) if source.is_float else floats.from_integer(value, type)
    dtype = dtype_of(type)
    if not source.is_float:
        return value.astype(dtype)
    wide = value.astype(np.float64)
    too_large = wide >= float(type.max + 1)
    inside = np.where(too_large | np.isnan(wide), 0, np.maximum(wide, float(type.min)))
    return np.where(too_large, dtype.type(type.max), inside.astype(dtype))
