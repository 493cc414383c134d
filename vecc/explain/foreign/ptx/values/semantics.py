"""What each integer instruction computes. One that is not here, or has a modifier that is not, gives None."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import divide
from vecc.explain.foreign.ptx.values.integers import (
    bitwise,
    choose,
    constant,
    floor_divided,
    is_natural,
    low_bits,
    operation,
    shift_right,
    wrapped,
)
from vecc.explain.foreign.ptx.values.remainders import with_remainder
from vecc.ir.build import binary, ne, negate
from vecc.ir.expr import Expr, Op, make
from vecc.ir.types import BOOL, I64, U32, Type, type_of
from vecc.ptx import Instruction, OperandList, Vector

INTEGER_TYPES = {
    **{f"{kind}{bits}": type_of("i" if kind == "s" else "u", bits, 1) for kind in "bsu" for bits in (8, 16, 32, 64)},
    "pred": BOOL,
}
_LOGIC = {"and": Op.AND, "or": Op.OR, "xor": Op.XOR}
_COMPARISONS = {
    **dict.fromkeys(("lt", "lo"), (Op.LT, False)),
    **dict.fromkeys(("le", "ls"), (Op.LE, False)),
    **dict.fromkeys(("gt", "hi"), (Op.LT, True)),
    **dict.fromkeys(("ge", "hs"), (Op.LE, True)),
    "eq": (Op.EQ, False),
    "ne": (Op.NE, False),
}
"""The operation, and whether its operands swap."""
_LARGEST_DIVISOR = 1 << 20
_WIDEST_FIELD = 61
"""In bits. A wider mask would not fit the arithmetic on indices."""


class _Step(NamedTuple):
    """One instruction being worked out."""

    opcode: str
    modes: tuple[str, ...]
    """The modifiers that are not types."""
    types: tuple[Type, ...]
    known: Knowledge


def as_condition(poly: Poly) -> Expr:
    """A predicate is held as the polynomial of one bool atom, or as 0 or 1."""
    is_atom = len(poly.terms) == 1 and poly.terms[0][0][0].type is BOOL and poly == Poly.atom(poly.terms[0][0][0])
    return poly.terms[0][0][0] if is_atom else ne(poly.expr(), 0)


def from_condition(condition: Expr) -> Poly:
    return constant(int(condition.integer)) if condition.op is Op.CONST else Poly.atom(condition)


def is_understood(instruction: Instruction) -> bool:
    """Whether it is worth finding out its operands."""
    types = instruction.types
    is_scalar = instruction.opcode == "mov" or not any(
        isinstance(x, Vector | OperandList) for x in instruction.operands
    )
    return instruction.opcode in _RULES and bool(types) and is_scalar and set(types) <= INTEGER_TYPES.keys()


def result_of(instruction: Instruction, part: int, operands: Sequence[Poly], known: Knowledge) -> Poly | None:
    rule, counts, allowed = _RULES[instruction.opcode]
    modes = tuple(modifier for modifier in instruction.modifiers if modifier not in INTEGER_TYPES)
    types = tuple(INTEGER_TYPES[name] for name in instruction.types)
    if instruction.opcode == "mov" and types[0] is not BOOL and Vector in map(type, instruction.operands):
        return _repacked(instruction, part, operands, known)
    is_logic = rule in (_same, _logic, _not)
    if part or len(operands) not in counts or not allowed.issuperset(modes) or (BOOL in types and not is_logic):
        return None
    result = rule(_Step(instruction.opcode, modes, types, known), *operands)
    is_sum = instruction.opcode in ("add", "sub", "mad") and "wide" not in modes
    return with_remainder(result, types[0].bits, known) if result and is_sum else result


def _repacked(instruction: Instruction, part: int, operands: Sequence[Poly], known: Knowledge) -> Poly | None:
    """`mov.b64 d, {low, high}`, or `mov.b64 {low, high}, a`."""
    whole, target = INTEGER_TYPES[instruction.types[0]].bits, instruction.operands[0]
    if not isinstance(target, Vector):
        return _joined([(each, 0, whole // len(operands)) for each in operands], known) if operands else None
    bits = whole // len(target.items)
    return shift_right(operands[0], part * bits, type_of("u", whole, 1), known) if len(operands) == 1 else None


def _joined(fields: Sequence[tuple[Poly, int, int]], known: Knowledge) -> Poly:
    """Bit fields side by side, the lowest first. Each is a value, its first bit and its count of bits.

    The last keeps its higher bits, which lie outside the register.
    """
    total, at = Poly(), 0
    for n, (value, start, count) in enumerate(fields):
        if count:
            kept = value if n == len(fields) - 1 and not start else low_bits(value, start + count, known)
            total, at = (
                total.plus((shift_right(kept, start, I64, known) if start else kept).scaled(1 << at)),
                at + count,
            )
    return total


def _same(_: _Step, a: Poly) -> Poly:
    return a


def _convert(step: _Step, a: Poly) -> Poly:
    return wrapped(a, step.types[-1], step.known) if step.types[-1].bits < step.types[0].bits else a


def _multiply(step: _Step, a: Poly, b: Poly, addend: Poly = Poly()) -> Poly | None:  # noqa: B008
    type = step.types[0]
    if "lo" in step.modes:
        return a.times(b).plus(addend)
    if type.bits == 64 and "hi" in step.modes and not b.terms:
        if not a.terms:
            return addend.shifted(type.wrap(a.constant) * type.wrap(b.constant) >> 64)
        high = _scaled_by_fraction(a, type.wrap(b.constant), step.known)
        return None if high is None else high.plus(addend)
    if type.bits == 64 or not step.modes:
        return None
    product = wrapped(a, type, step.known).times(wrapped(b, type, step.known))
    if "hi" in step.modes:
        product = shift_right(product, type.bits, type_of(type.kind, 64, 1), step.known)
    return product.plus(addend)


def _multiply_24(step: _Step, a: Poly, b: Poly, addend: Poly = Poly()) -> Poly:  # noqa: B008
    """The operands are taken to fit 24 bits, as their author meant. The low 24 bits are right in any case."""
    return a.times(b).plus(addend)


def _scaled_by_fraction(a: Poly, multiplier: int, known: Knowledge) -> Poly | None:
    """`a * multiplier >> 64`, which is how compilers divide by a constant, if a small fraction gives just the same."""
    exact = Fraction(multiplier, 2**64)
    near, (least, most) = exact.limit_denominator(_LARGEST_DIVISOR), known.poly_range(a)
    if least < 0 or not 0 <= (exact - near) * most * near.denominator < 1 or most * abs(near.numerator) >= 2**62:
        return None
    return divide(a.scaled(near.numerator), near.denominator, known)[0]


def _shift(step: _Step, a: Poly, count: Poly) -> Poly:
    type, count = step.types[0], wrapped(count, U32, step.known)
    if step.opcode == "shr" and not count.terms:
        return shift_right(a, min(count.constant, 64), type, step.known)
    if step.opcode == "shr":
        return step.known.poly(
            operation(Op.SHR, type_of(type.kind, 64, 1), wrapped(a, type, step.known), count, step.known)
        )
    if not count.terms:
        return a.scaled(1 << count.constant if count.constant < type.bits else 0)
    return a.times(step.known.poly(binary(Op.SHL, 1, count.expr())))


def _logic(step: _Step, a: Poly, b: Poly) -> Poly:
    if step.types[0] is BOOL:
        return from_condition(binary(_LOGIC[step.opcode], as_condition(a), as_condition(b)))
    return bitwise(_LOGIC[step.opcode], a, b, step.types[0].bits, step.known)


def _not(step: _Step, a: Poly) -> Poly:
    return from_condition(negate(as_condition(a))) if step.types[0] is BOOL else a.scaled(-1).shifted(-1)


def _extreme(step: _Step, a: Poly, b: Poly) -> Poly:
    return step.known.poly(operation(Op.MIN if step.opcode == "min" else Op.MAX, step.types[0], a, b, step.known))


def _absolute(step: _Step, a: Poly) -> Poly:
    return step.known.poly(make(Op.ABS, I64, (wrapped(a, step.types[0], step.known).expr(),)))


def _divide(step: _Step, a: Poly, b: Poly) -> Poly:
    return quotient(a, b, step.types[0], step.known, step.opcode)


def quotient(a: Poly, b: Poly, type: Type, known: Knowledge, opcode: str = "div") -> Poly:
    """Or with "rem" the remainder. PTX rounds towards zero, which is `//` only where neither operand is negative."""
    a, b = wrapped(a, type, known), wrapped(b, type, known)
    if is_natural(a, known) and is_natural(b, known):
        if opcode == "div" and not b.terms and b.constant:
            return floor_divided(a, b.constant, known)
        return known.poly(operation(Op.FLOORDIV if opcode == "div" else Op.MOD, I64, a, b, known))
    atom = make(Op.MATH, I64, (a.expr(), b.expr()), opcode)
    if opcode == "rem":
        known.congruences[atom] = known.congruence(a).modulo(known.congruence(b).divisor).modulo(1 << type.bits)
    return Poly.atom(atom)


def _bit_field(step: _Step, a: Poly, position: Poly, length: Poly) -> Poly | None:
    type, start, count = step.types[0], position.constant, length.constant
    if position.terms or length.terms or not 0 <= start < start + count <= min(type.bits, _WIDEST_FIELD):
        return None
    field = shift_right(low_bits(a, start + count, step.known), start, I64, step.known)
    sign = shift_right(field, count - 1, I64, step.known) if type.is_signed else Poly()
    return field.minus(sign.scaled(1 << count))


def _insert(step: _Step, field: Poly, into: Poly, position: Poly, length: Poly) -> Poly | None:
    bits, start = step.types[0].bits, position.constant
    end = min(bits, start + length.constant)
    if position.terms or length.terms or not 0 <= start < end or start > _WIDEST_FIELD or _WIDEST_FIELD < end < bits:
        return None
    if end == bits:
        return _joined([(into, 0, start), (field, 0, end - start)], step.known)
    above = into.minus(low_bits(into, end, step.known))
    return above.plus(_joined([(into, 0, start), (field, 0, end - start), (Poly(), 0, 1)], step.known))


def _permute(step: _Step, a: Poly, b: Poly, selector: Poly) -> Poly | None:
    """Each nibble of the selector picks a byte of `a` or `b`. Neighbouring bytes stay one field."""
    if selector.terms or selector.constant & 0x8888:
        return None
    fields: list[tuple[Poly, int, int]] = []
    for byte in (selector.constant >> shift & 7 for shift in (0, 4, 8, 12)):
        source, start = (a, b)[byte // 4], 8 * (byte % 4)
        if fields and fields[-1][0] is source and sum(fields[-1][1:]) == start:
            fields[-1] = source, fields[-1][1], fields[-1][2] + 8
        else:
            fields.append((source, start, 8))
    return _joined(fields, step.known)


def _funnel(step: _Step, low: Poly, high: Poly, count: Poly) -> Poly | None:
    if count.terms:
        return None
    amount = min(32, U32.wrap(count.constant)) if "clamp" in step.modes else count.constant % 32
    start = 32 - amount if "l" in step.modes else amount
    return _joined([(low, start, 32 - start), (high, 0, start)], step.known)


def _truth_table(step: _Step, a: Poly, b: Poly, c: Poly, table: Poly) -> Poly:
    """`lop3`, as the exclusive or of products of its operands. Bit `4a + 2b + c` of the table is the result."""
    result = Poly()
    for chosen in range(8):
        if sum(table.constant >> row & 1 for row in range(8) if row & chosen == row) % 2:
            product = constant(-1)
            for operand in (each for bit, each in zip((4, 2, 1), (a, b, c), strict=True) if chosen & bit):
                product = bitwise(Op.AND, product, operand, 32, step.known)
            result = bitwise(Op.XOR, result, product, 32, step.known)
    return result


def _select(step: _Step, a: Poly, b: Poly, condition: Poly) -> Poly:
    return choose(as_condition(condition), a, b, step.known)


def _compare(step: _Step, a: Poly, b: Poly, other: Poly | None = None) -> Poly | None:
    if not step.modes or step.modes[0] not in _COMPARISONS or len(step.modes) != 1 + (other is not None):
        return None
    op, swaps = _COMPARISONS[step.modes[0]]
    condition = operation(op, step.types[0], b if swaps else a, a if swaps else b, step.known)
    if other is None:
        return from_condition(condition)
    return (
        from_condition(binary(_LOGIC[step.modes[1]], condition, as_condition(other)))
        if step.modes[1] in _LOGIC
        else None
    )


class _Rule(NamedTuple):
    apply: Callable[..., Poly | None]
    operand_counts: tuple[int, ...]
    modes: frozenset[str] = frozenset()


_HALVES = frozenset(("lo", "hi", "wide"))
_RULES = {
    "mov": _Rule(_same, (1,)),
    # Each space's window in the generic one starts on a large boundary.
    "cvta": _Rule(_same, (1,), frozenset(("to", "global", "shared", "shared::cta", "local", "const"))),
    "cvt": _Rule(_convert, (1,)),
    "add": _Rule(lambda _, a, b: a.plus(b), (2,), frozenset(("cc",))),
    "sub": _Rule(lambda _, a, b: a.minus(b), (2,), frozenset(("cc",))),
    "neg": _Rule(lambda _, a: a.scaled(-1), (1,)),
    "abs": _Rule(_absolute, (1,)),
    "mul": _Rule(_multiply, (2,), _HALVES),
    "mad": _Rule(_multiply, (3,), _HALVES),
    "not": _Rule(_not, (1,)),
    "bfe": _Rule(_bit_field, (3,)),
    "bfi": _Rule(_insert, (4,)),
    "prmt": _Rule(_permute, (3,)),
    "shf": _Rule(_funnel, (3,), frozenset(("l", "r", "wrap", "clamp"))),
    "lop3": _Rule(_truth_table, (4,)),
    "mul24": _Rule(_multiply_24, (2,), frozenset(("lo",))),
    "mad24": _Rule(_multiply_24, (3,), frozenset(("lo",))),
    "selp": _Rule(_select, (3,)),
    "setp": _Rule(_compare, (2, 3), frozenset((*_COMPARISONS, *_LOGIC))),
    **dict.fromkeys(("shl", "shr"), _Rule(_shift, (2,))),
    **dict.fromkeys(_LOGIC, _Rule(_logic, (2,))),
    **dict.fromkeys(("min", "max"), _Rule(_extreme, (2,))),
    **dict.fromkeys(("div", "rem"), _Rule(_divide, (2,))),
}
