"""Turn small loaded integers into floats without the conversion unit, which is up to eight times slower than an add.

The float whose bits are `0x4B000000 | n` is 2^23 + n. The one instruction that takes a byte out of its word can put
those upper bits around it too, and subtracting 2^23 then gives `f32(n)` exactly.
"""

from __future__ import annotations

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.build import binary, bitcast, cast, sub
from vecc.ir.expr import DATA_LEVEL, Expr, Op, const, make
from vecc.ir.stmt import Block
from vecc.ir.types import BF16, F16, F32, U16, U32, Type
from vecc.lower.context import Context
from vecc.lower.equal_forms import computes_any, with_equal_forms
from vecc.lower.memory.loads import lane_of

_BIAS, _BIAS_BITS = 2.0**23, 0x4B000000


def convert_by_adding(block: Block, context: Context) -> Block:
    if not computes_any(block, _may_be_cheaper):
        return block
    if context.options.fast_math:
        # It may move the subtraction, and the sum is exact only where it stands.
        return context.map_straight_code(block, lambda part, known: with_equal_forms(part, _from_fp8_pair, known, {}))

    def change(block: Block, known: Knowledge) -> Block:
        biased: dict[Expr, tuple[Expr, float]] = {}

        def cheaper(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
            if node.op is Op.SUB and all(arg in biased for arg in args) and biased[args[0]][1] == biased[args[1]][1]:
                return sub(biased[args[0]][0], biased[args[1]][0])
            if node.op is Op.CAST and args[0].type.is_fp8:
                return _from_fp8_pair(node, args)
            if node.op is Op.CAST and node.type is F32 and args[0].type is BF16:
                return _widened_in_place(args[0])
            if node.op is Op.CAST and node.type.is_float and node.type.bits <= 32 and node.level >= DATA_LEVEL:
                found = _biased(args[0], known)
            else:
                found = _with_integer_added(node, args, biased) if node.type is F32 else None
            if found is None:
                return None
            value = sub(found[0], const(found[1], F32))
            biased[value] = found
            return cast(value, node.type)

        return with_equal_forms(block, cheaper, known, {})

    return context.map_straight_code(block, change)


def _may_be_cheaper(node: Expr) -> bool:
    source = node.args[0].type if node.op is Op.CAST else None
    return source is not None and (source.is_fp8 or source is BF16 or (source.is_int and node.type.is_float))


def _widened_in_place(value: Expr) -> Expr | None:
    """A `bf16` is the upper half of its `f32`, so one instruction makes that of either half of a word, and not two."""
    source = value.args[0] if value.op is Op.EXTRACT else value
    if source is value or source.op is not Op.BITCAST or (word := source.args[0]).type is not U32:
        return None
    return bitcast(binary(Op.AND, word, 0xFFFF0000) if value.lane else binary(Op.SHL, word, 16), F32)


def _from_fp8_pair(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
    """The two fp8 in half of a loaded word become `f16` together, which holds them exactly."""
    if node.op is not Op.CAST or not (value := args[0]).type.is_fp8 or value.op is not Op.EXTRACT:
        return None
    if value.args[0].op is not Op.BITCAST or (word := value.args[0].args[0]).type not in (U16, U32):
        return None
    half = word if word.type is U16 else lane_of(bitcast(word, U16.vector(2)), value.lane // 2)
    pair = make(Op.CAST, F16.vector(2), (bitcast(half, value.type.vector(2)),))
    return cast(lane_of(pair, value.lane % 2), node.type)


def _biased(value: Expr, known: Knowledge) -> tuple[Expr, float] | None:
    """An f32 that is exactly the integer plus a constant, and that constant, if making it takes no more steps."""
    if not value.type.is_int or value.type.lanes > 1:
        return None
    while value.op is Op.CAST and value.args[0].type.is_int and _holds(value, known):
        value = value.args[0]
    source = value.args[0] if value.op is Op.EXTRACT else value
    if source is not value and source.op is Op.BITCAST and source.args[0].type is U32:
        return _lane_with_bias(source.args[0], value.type, value.lane)
    low, high = known.range(value)
    if value.op is Op.AND and low >= 0 and high < _BIAS:  # One logic instruction takes three operands.
        return bitcast(binary(Op.OR, cast(value, U32), _BIAS_BITS), F32), _BIAS
    return None


def _lane_with_bias(word: Expr, type: Type, lane: int) -> tuple[Expr, float]:
    # Flipping the sign bits of the whole word makes all its lanes unsigned, and adds half their range to them.
    word = binary(Op.XOR, word, sum(-type.min << shift for shift in range(0, 32, type.bits)))
    picked = [4 + lane * type.bytes + n if n < type.bytes else n for n in range(4)]
    selector = sum(byte << 4 * n for n, byte in enumerate(picked))
    # With the constant first, ptxas keeps it in one register, and does not copy each selector into another.
    bits = make(Op.PERMUTE, U32, (const(_BIAS_BITS, U32), word, const(selector, U32)))
    return bitcast(bits, F32), _BIAS - type.min


def _holds(conversion: Expr, known: Knowledge) -> bool:
    low, high = known.range(conversion.args[0])
    return conversion.type.min <= low and high <= conversion.type.max


def _with_integer_added(
    node: Expr, args: tuple[Expr, ...], biased: dict[Expr, tuple[Expr, float]]
) -> tuple[Expr, float] | None:
    """`f32(n) - 128` is exact, so the 128 can join the bias."""
    if node.op not in (Op.ADD, Op.SUB) or args[0] not in biased or args[1].op is not Op.CONST:
        return None
    value, bias = biased[args[0]]
    bias += args[1].value if node.op is Op.SUB else -args[1].value
    return (value, bias) if abs(args[1].value) < _BIAS and args[1].value % 1 == 0 and 0 < bias < 2 * _BIAS else None
