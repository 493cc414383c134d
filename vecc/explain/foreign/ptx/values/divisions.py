"""Division by a constant, which compilers write as a multiplication, shifts and sums in half a dozen ways.

Instead of matching each way, the few instructions are run on the dividends where an inexact one would first go wrong.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple, TypeAlias

from vecc.analysis.index.knowledge import Knowledge
from vecc.explain.foreign.ptx.values.integers import constant, signed
from vecc.explain.foreign.ptx.values.semantics import INTEGER_TYPES, is_understood, result_of
from vecc.explain.foreign.ptx.values.ssa import Graph, SsaValue
from vecc.ir.types import Type
from vecc.ptx import Instruction, Integer

_STEPS = frozenset(("shr", "add", "sub", "cvt", "mul", "mad"))
_DEEPEST = 5
_HIGH_HALF = Integer(-(1 << 32))

Formula: TypeAlias = "int | tuple[str, tuple[str, ...], tuple[Formula, ...]] | None"
"""A constant, an opcode with its modifiers and operands, or None for the dividend."""


class Division(NamedTuple):
    dividend: SsaValue
    divisor: int
    type: Type
    factor: int = 1
    """What the value is of the quotient: the divisor again, where a mask has only rounded it."""


class _OtherInput(Exception):
    pass


def as_division(value: SsaValue) -> Division | None:
    """Only if the value is the quotient, rounded towards zero, of every dividend of its type."""
    if by_a_shift := _by_a_power_of_two(value):
        return by_a_shift
    if value.opcode != "shr" and not (value.opcode == "add" and any(x.opcode == "shr" for x in value.inputs)):
        return None
    if not (product := _product_in(value, 0)) or not product.instruction or not value.instruction:
        return None
    dividend, type = product.inputs[0], INTEGER_TYPES[product.instruction.types[0]]
    try:
        divisor = _divisor(_formula(value, dividend, 0), type, INTEGER_TYPES[value.instruction.types[0]].bits)
    except _OtherInput:
        return None
    return Division(dividend, divisor, type) if divisor else None


def _by_a_power_of_two(value: SsaValue) -> Division | None:
    """`(x + (x < 0 ? 7 : 0)) >> 3`, with the choice made by shifting the sign. `& -8` in place of the shift rounds."""
    if value.opcode not in ("shr", "and") or len(value.inputs) != 2 or value.inputs[0].opcode != "add":
        return None
    biased, amount = value.inputs
    if not isinstance(amount.operand, Integer) or not value.instruction or not _is_a_step(biased, 0):
        return None
    if len(biased.inputs) != 2 or biased.inputs[1].opcode != "shr" or not is_understood(value.instruction):
        return None
    type = signed(INTEGER_TYPES[value.instruction.types[0]].bits)
    modifiers, count, factor = value.instruction.modifiers, amount.operand.value, 1
    if value.opcode == "and":
        factor = -type.wrap(count)
        modifiers, count = (f"s{type.bits}",), factor.bit_length() - 1
    try:
        divisor = _divisor(("shr", modifiers, (_formula(biased, biased.inputs[0], 1), count)), type, type.bits)
    except _OtherInput:
        return None
    is_whole = value.opcode == "shr" or factor == divisor
    return Division(biased.inputs[0], divisor, type, factor) if divisor and is_whole else None


def wide_division_arm(join: SsaValue, graph: Graph) -> SsaValue | None:
    """A 64-bit division has a 32-bit short cut for small operands. The other arm is right for all of them."""
    test = graph.branches.get(graph.flow.dominator[join.part])
    if len(join.inputs) != 2 or not test or test.value.opcode != "setp":
        return None
    if not any(x.opcode == "and" and _HIGH_HALF in (y.operand for y in x.inputs) for x in test.value.inputs):
        return None
    arms = (graph.flow.instructions[block] for block in join.sources)
    types = [{type for x in code if x.opcode in ("div", "rem") for type in x.types} for code in arms]
    return join.inputs[1 - types.index({"u32"})] if types.count({"u32"}) == 1 and all(types) else None


def _is_a_step(value: SsaValue, depth: int) -> bool:
    return value.opcode in _STEPS and depth <= _DEEPEST and bool(value.instruction and is_understood(value.instruction))


def _product_in(value: SsaValue, depth: int) -> SsaValue | None:
    """The multiplication by a constant that keeps the high half."""
    if not value.instruction or not _is_a_step(value, depth):
        return None
    if value.opcode in ("mul", "mad"):
        is_high = value.instruction.modifiers[0] in ("hi", "wide") and len(value.inputs) > 1
        return value if is_high and isinstance(value.inputs[1].operand, Integer) else None
    return next(filter(None, (_product_in(each, depth + 1) for each in value.inputs[::-1])), None)


def _formula(value: SsaValue, dividend: SsaValue, depth: int) -> Formula:
    if value is dividend:
        return None
    if isinstance(value.operand, Integer):
        return value.operand.value
    if not value.instruction or not _is_a_step(value, depth):
        raise _OtherInput
    return value.opcode, value.instruction.modifiers, tuple(_formula(x, dividend, depth + 1) for x in value.inputs)


@lru_cache(maxsize=256)
def _divisor(formula: Formula, type: Type, result_bits: int) -> int | None:
    known, modulus = Knowledge(), 1 << result_bits
    greatest = _run(formula, type.max, known) % modulus
    if not 0 < greatest < type.max or (divisor := type.max // greatest) >= greatest:
        return None
    if type.is_signed and type.bits == 64:
        modulus >>= 4  # Compilers leave the sign out of the top bits, which scaling the quotient shifts out.
    last = type.max - type.max % divisor
    tried = (0, divisor - 1, divisor, last - 1, last, type.max)
    cases = ((sign * each, sign * (each // divisor)) for each in tried for sign in (1, -1)[: 1 + type.is_signed])
    return None if any((_run(formula, number, known) - wanted) % modulus for number, wanted in cases) else divisor


def _run(formula: Formula, dividend: int, known: Knowledge) -> int:
    if not isinstance(formula, tuple):
        return dividend if formula is None else formula
    opcode, modifiers, inputs = formula
    operands = [constant(_run(each, dividend, known)) for each in inputs]
    result = result_of(Instruction(opcode, modifiers, (), None, 0, None), 0, operands, known)
    if result is None or result.terms:
        raise _OtherInput
    return result.constant
