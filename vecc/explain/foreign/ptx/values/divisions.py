"""Division by a constant, which compilers write as a multiplication, shifts and sums in half a dozen ways.

Instead of matching each way, the few instructions are run on the dividends where an inexact one would first go wrong.
"""

from __future__ import annotations

from typing import NamedTuple

from vecc.analysis.index.knowledge import Knowledge
from vecc.explain.foreign.ptx.values.integers import constant
from vecc.explain.foreign.ptx.values.semantics import INTEGER_TYPES, is_understood, result_of
from vecc.explain.foreign.ptx.values.ssa import Graph, Value
from vecc.ir.types import Type
from vecc.ptx import Integer

_STEPS = frozenset(("shr", "add", "sub", "cvt", "mul", "mad"))
_DEEPEST = 5
_HIGH_HALF = Integer(-(1 << 32))


class Division(NamedTuple):
    dividend: Value
    divisor: int
    type: Type


def as_division(value: Value, known: Knowledge) -> Division | None:
    """Only if the value is the quotient, rounded towards zero, of every dividend of its type."""
    if value.opcode != "shr" and not (value.opcode == "add" and any(x.opcode == "shr" for x in value.inputs)):
        return None
    if not (product := _product_in(value, 0)) or not product.instruction or not value.instruction:
        return None
    dividend, type = product.inputs[0], INTEGER_TYPES[product.instruction.types[0]]
    result_bits = INTEGER_TYPES[value.instruction.types[0]].bits

    def gives(number: int, quotient: int) -> bool:
        result = _run(value, dividend, number, known, 0)
        return result is not None and (result - quotient) % (1 << result_bits) == 0

    greatest = (_run(value, dividend, type.max, known, 0) or 0) % (1 << result_bits)
    if not 0 < greatest < type.max or (divisor := type.max // greatest) >= greatest:
        return None
    last = type.max - type.max % divisor
    tried = (0, divisor - 1, divisor, last - 1, last, type.max)
    signs = (1, -1) if type.is_signed else (1,)
    is_exact = all(gives(sign * each, sign * (each // divisor)) for each in tried for sign in signs)
    return Division(dividend, divisor, type) if is_exact else None


def wide_division_arm(join: Value, graph: Graph) -> Value | None:
    """A 64-bit division has a 32-bit short cut for small operands. The other arm is right for all of them."""
    test = graph.branches.get(graph.flow.dominator[join.part])
    if len(join.inputs) != 2 or not test or test.value.opcode != "setp" or test.value.inputs[0].opcode != "and":
        return None
    if test.value.inputs[0].inputs[-1].operand != _HIGH_HALF:
        return None
    divided = [
        {each.types[-1:] for each in graph.flow.instructions[x] if each.opcode in ("div", "rem")} for x in join.sources
    ]
    short: set[tuple[str, ...]] = {("u32",)}
    return join.inputs[1 - divided.index(short)] if divided.count(short) == 1 and all(divided) else None


def _product_in(value: Value, depth: int) -> Value | None:
    """The multiplication by a constant that keeps the high half."""
    if value.opcode not in _STEPS or depth > _DEEPEST or not value.instruction or not is_understood(value.instruction):
        return None
    if value.opcode in ("mul", "mad"):
        is_high = value.instruction.modifiers[0] in ("hi", "wide") and len(value.inputs) > 1
        return value if is_high and isinstance(value.inputs[1].operand, Integer) else None
    return next(filter(None, (_product_in(each, depth + 1) for each in value.inputs[::-1])), None)


def _run(value: Value, dividend: Value, number: int, known: Knowledge, depth: int) -> int | None:
    if value is dividend:
        return number
    if isinstance(value.operand, Integer):
        return value.operand.value
    if value.opcode not in _STEPS or depth > _DEEPEST or not value.instruction or not is_understood(value.instruction):
        return None
    operands = []
    for source in value.inputs:
        if (operand := _run(source, dividend, number, known, depth + 1)) is None:
            return None
        operands.append(constant(operand))
    result = result_of(value.instruction, value.part, operands, known)
    return None if result is None or result.terms else result.constant
