"""What each operation of the IR means, in LLVM's instructions. Scalars and vectors take the same path."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from math import inf

from vecc.backends.llvm.builder import Value, select, unsigned
from vecc.backends.llvm.casts import cast, narrow, round_to_odd, widen
from vecc.backends.llvm.instruction_set import InstructionSet
from vecc.backends.llvm.quotients import quotients
from vecc.ir.expr import COMPARISONS, Expr, Op
from vecc.ir.types import BOOL, F32, F64, I32, I64, U32, Type

# Without `nnan` and `ninf`: those make a NaN poison, and an index clamped after it could then leave its buffer.
_FAST_MATH_FLAGS = "reassoc nsz arcp contract afn "


def compute(node: Expr, args: Sequence[Value], machine: InstructionSet) -> Value:
    """The value of `node`, which is neither a constant nor a variable, given those of its operands."""
    first = args[0]
    match node.op:
        case Op.BITCAST if first.type.bits * first.type.lanes != node.type.bits * node.type.lanes:
            return cast(first, node.type.element, machine)  # between a bool and its byte
        case Op.BITCAST:
            return first.bitcast(node.type)
        case Op.CAST if node.type.is_fp8 or first.type.is_fp8:
            return cast(first, node.type.element, machine)  # A GPU takes a pair whole.
        case Op.LIKELY:
            return first
        case Op.VECTOR:
            return first.code.vector(args)
        case Op.EXTRACT:
            return first.lane(node.lane)
        case Op.MUL if node.type is I64 and (word := _widened_from(*node.args)):
            return machine.wide_product(first, args[1], word)
        case Op.EXCESS:
            return machine.excess(first, args[1])
        case Op.TRADE:
            return machine.trade(first, args[1])
        case Op.QUOTIENTS:
            return quotients(*args)
        case Op.ALL:
            return ~(~first).any()
        case Op.SHUFFLE:
            return machine.shuffle(first, args[1], node.lanes)
    if node.type.lanes == 1 or all(map(machine.has_vectors_of, (node.type, *(arg.type for arg in args)))):
        return _elementwise(node, args, machine)
    return first.code.lanewise(lambda *lanes: _elementwise(node, lanes, machine), *args)


def _widened_from(a: Expr, b: Expr) -> Type | None:
    """The 32-bit integer type that both were cast from, if there is one."""
    word = a.args[0].type if a.op is b.op is Op.CAST else None
    return word if word in (I32, U32) and b.args[0].type is word else None


def _elementwise(node: Expr, args: Sequence[Value], machine: InstructionSet) -> Value:
    match node.op:
        case Op.CAST:
            return cast(args[0], node.type.element, machine)
        case Op.SELECT:
            return select(*args)
        case Op.TABLE:
            return _table(args[0], args[1:])
        case Op.MATH:
            return machine.math(node.function, *args)
    return arithmetic(node.op, args, machine)


def arithmetic(op: Op, args: Sequence[Value], machine: InstructionSet) -> Value:
    type = args[0].type
    if op in (Op.PERMUTE, Op.DOT4, Op.DOT2, Op.DOT4_SIGNED, Op.DOT2_SIGNED):
        return machine.packed(op, *args)
    if op in _INTEGER_DIVISIONS and not type.is_float:
        a, b = (each.bits() if op in (Op.UDIV, Op.UREM) else each for each in args)
        return machine.divided(a, b, op in (Op.MOD, Op.UREM), partial(_ON_INTEGERS[op], a, b)).bitcast(type)
    if not type.is_float:
        return _ON_INTEGERS[op](*args)
    if op is Op.FLOORDIV and type.element is not F64:
        # As in Python, it is worked out in f64. In a narrower type a large quotient would be rounded twice.
        return cast(arithmetic(op, [cast(arg, F64, machine) for arg in args], machine), type.element, machine)
    is_soft = type.element in args[0].code.module.soft_floats
    if type.is_narrow_float and (is_soft or op not in machine.half_operations(type.element)):
        return _in_wider_type(op, args, machine)
    return _in_own_type(op, args, machine)


def _in_own_type(op: Op, args: Sequence[Value], machine: InstructionSet) -> Value:
    """Of floats that the target has arithmetic for."""
    if op in COMPARISONS or op in (Op.NEG, Op.ABS):
        return _ON_INTEGERS[op](*args)
    if op is Op.ADD_ERROR:
        return _add_error(*args)
    flags = _FAST_MATH_FLAGS if machine.fast_math else ""
    if op in _FLOAT_INSTRUCTIONS:
        return args[0].binary(f"{_FLOAT_INSTRUCTIONS[op]} {flags}".rstrip(), args[1])
    if op in (Op.MIN, Op.MAX) and flags:
        return args[0].code.intrinsic("minnum" if op is Op.MIN else "maxnum", *args, flags=flags)
    if op in (Op.MIN, Op.MAX):
        return machine.extreme(op, *args)
    if op in _FLOAT_INTRINSICS:
        result = args[0].code.intrinsic(_FLOAT_INTRINSICS[op], *args, flags=flags)
        if op is Op.ROUND:
            result.code.unrounded[result.ref] = args[0]
        return result
    a, b = args
    return (_float_modulo if op is Op.MOD else _float_floor_divide)(a, b, machine.remainder(a, b))


def _add_error(a: Value, b: Value) -> Value:
    """Never with fast math, which would cancel it to 0."""
    total = a + b
    return select(abs(total) < inf, b - (total - a), 0)


def _table(index: Value, entries: Sequence[Value]) -> Value:
    result = entries[-1]
    for position in reversed(range(len(entries) - 1)):
        result = select(index <= position, entries[position], result)
    return result


def _in_wider_type(op: Op, args: Sequence[Value], machine: InstructionSet) -> Value:
    """An f32 has over twice the digits of a narrow float, so rounding its result again is exact, but for FMA."""
    type = args[0].type
    if op in (Op.NEG, Op.ABS):
        bits, sign = args[0].bits(), type.format.sign_mask
        return (bits ^ sign if op is Op.NEG else bits & sign - 1).bitcast(type)
    wide = [widen(arg) for arg in args]
    if op is Op.FMA and not machine.fast_math:
        a, b, c = (value.to(F64) for value in wide)
        product = a * b  # exact
        total = product + c
        from_c = total - product
        error = (product - (total - from_c)) + (c - from_c)
        return cast(round_to_odd(total, error), type.element, machine)
    result = arithmetic(op, wide, machine)
    return narrow(result, type.element) if result.type.element is F32 else result


def _has_wrong_sign(remainder: Value, divisor: Value) -> Value:
    return remainder.differs(0) & ((remainder < 0) ^ (divisor < 0))


def _float_modulo(_: Value, b: Value, remainder: Value) -> Value:
    return select(_has_wrong_sign(remainder, b), remainder + b, remainder).apply("copysign", b)


def _float_floor_divide(a: Value, b: Value, remainder: Value) -> Value:
    """Python's own steps, since `floor(a / b)` is one too many where the quotient rounds up to a whole number."""
    ratio, quotient = a / b, (a - remainder) / b
    quotient = select(_has_wrong_sign(remainder, b), quotient - 1, quotient)
    whole = quotient.apply("floor")
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    return select(b.equals(0), ratio, select(quotient.equals(0), a.like(0).apply("copysign", ratio), whole))


def _floor_divide(a: Value, b: Value) -> Value:
    if b.known is not None and b.known > 0:
        divisor = int(b.known)
        if divisor.bit_count() == 1:
            return a >> divisor.bit_length() - 1
        if not a.type.is_signed:
            return a / b
        sign = a >> a.type.bits - 1  # for a negative a, a // b is ~(~a // b)
        return (a ^ sign).binary("udiv", b) ^ sign
    if not a.type.is_signed:
        return select(b.equals(0), 0, a / b.at_least(1))
    # Dividing by 0 traps, and so may dividing by -1. For both, the answer is the product.
    would_trap = (b + 1).bits() <= 1
    safe = select(would_trap, 1, b)
    quotient = a / safe
    quotient -= _has_wrong_sign(a - quotient * safe, safe).to(a.type.element)
    return select(would_trap, -a & b, quotient)


def _modulo(a: Value, b: Value) -> Value:
    if b.known is not None and b.known > 0:
        return a & b.known - 1 if int(b.known).bit_count() == 1 else a - _floor_divide(a, b) * b
    if not a.type.is_signed:
        return a.binary("urem", b.at_least(1))
    safe = select((b + 1).bits() <= 1, 1, b)
    remainder = a.binary("srem", safe)
    return select(_has_wrong_sign(remainder, safe), remainder + safe, remainder)


def _shift(direction: Callable[[Value, Value | float], Value], keeps_sign: bool, a: Value, count: Value) -> Value:
    last = a.type.bits - 1
    if count.known is not None:
        if 0 <= count.known <= last:
            return direction(a, count.known)
        return a >> last if keeps_sign else a.like(0)
    if count.type.lanes < a.type.lanes:
        count = count.broadcast(a.type.lanes)
    count = count.to(unsigned(count.type.element))  # a negative count is then a large one
    if count.type.bits == 64:
        # For NVPTX, LLVM folds the select below into a shift that sees only the count's low 32 bits.
        count = count.at_most(last + 1).to(U32)
    if keeps_sign:
        return a >> count.at_most(last).to(a.type.element)
    return select(count <= last, direction(a, count.to(a.type.element)), 0)


_ON_INTEGERS: dict[Op, Callable[..., Value]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.NEG: operator.neg,
    Op.ABS: abs,
    Op.FLOORDIV: _floor_divide,
    Op.MOD: _modulo,
    Op.UDIV: lambda a, b: a.binary("udiv", b),
    Op.UREM: lambda a, b: a.binary("urem", b),
    Op.MIN: lambda a, b: a & b if a.type.element is BOOL else a.at_most(b),
    Op.MAX: lambda a, b: a | b if a.type.element is BOOL else a.at_least(b),
    Op.SHL: lambda a, count: _shift(operator.lshift, False, a, count),
    Op.SHR: lambda a, count: _shift(operator.rshift, a.type.is_signed, a, count),
    Op.FUNNEL: lambda low, high, count: high.apply("fshr", low, count),
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.NOT: operator.invert,
    Op.POPCOUNT: lambda a: a.apply("ctpop"),
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.EQ: Value.equals,
    Op.NE: Value.differs,
}
_INTEGER_DIVISIONS = (Op.FLOORDIV, Op.MOD, Op.UDIV, Op.UREM)
_FLOAT_INSTRUCTIONS = {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul", Op.DIV: "fdiv"}
_FLOAT_INTRINSICS = {
    Op.FMA: "fma",
    Op.SQRT: "sqrt",
    Op.FLOOR: "floor",
    Op.CEIL: "ceil",
    Op.ROUND: "roundeven",
    Op.TRUNC: "trunc",
}
