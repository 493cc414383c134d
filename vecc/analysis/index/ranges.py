"""The least and greatest value of each integer operation, given those of its operands."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.ir.expr import Expr, Op

Range = tuple[int, int]


def range_product(a: Range, b: Range) -> Range:
    corners = (a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])
    return min(corners), max(corners)


def unwrapped_range(node: Expr, operands: Sequence[Range]) -> Range | None:
    """The range that `node` would have in a type of unlimited size, or None if nothing is known."""
    is_on_integers = operands and not node.args[0].type.is_float and node.args[0].type.lanes == 1
    return _integer_range(node, operands) if is_on_integers else None


def distance_operands(node: Expr) -> tuple[Expr, ...] | None:
    """`a` and `b`, if it is `max(a, b) - min(a, b)`, as `absd` gives."""
    is_distance = node.op is Op.SUB and node.args[0].op is Op.MAX and node.args[1].op is Op.MIN
    return node.args[0].args if is_distance and node.args[0].args == node.args[1].args else None


def _integer_range(node: Expr, operands: Sequence[Range]) -> Range | None:
    a, b = operands[0], operands[-1]
    match node.op:
        case Op.ADD:
            return a[0] + b[0], a[1] + b[1]
        case Op.CAST:
            return a if node.type.is_int else None
        case Op.MUL:
            low, high = range_product(a, b)
            return (max(low, 0) if node.args[0] is node.args[1] else low), high
        case Op.SUB:
            return max(a[0] - b[1], 0) if distance_operands(node) else a[0] - b[1], a[1] - b[0]
        case Op.MIN:
            return min(a[0], b[0]), min(a[1], b[1])
        case Op.MAX:
            return max(a[0], b[0]), max(a[1], b[1])
        case Op.SELECT | Op.TABLE:
            lows, highs = zip(*operands[1:], strict=True)
            return min(lows), max(highs)
        case Op.READ:
            return node.site.storage.values
        case Op.LOOKUP:
            least, greatest = node.lookup.constants.extremes()
            return least, greatest
        case Op.FLOORDIV | Op.UDIV | Op.MOD | Op.UREM:
            return _division_range(node.op, a, b)
        case Op.SHR | Op.SHL | Op.AND | Op.OR | Op.XOR:
            return _bitwise_range(node.op, node.type.bits, a, b)
        case Op.NEG:
            return -a[1], -a[0]
        case Op.ABS:
            return max(a[0], -a[1], 0), max(-a[0], a[1])
        case Op.POPCOUNT:
            return 0, node.type.bits
    return None


def _division_range(op: Op, a: Range, b: Range) -> Range | None:
    match op:
        case Op.FLOORDIV | Op.UDIV if 0 < b[0] <= b[1] and (a[0] >= 0 or op is Op.FLOORDIV):
            return min(a[0] // b[0], a[0] // b[1]), max(a[1] // b[0], a[1] // b[1])
        case Op.FLOORDIV if b[0] >= 0:
            return min(a[0], 0), max(a[1], 0)
        case Op.FLOORDIV:
            return min(a[0], -a[1]), max(a[1], -a[0])
        case Op.MOD | Op.UREM if b[0] >= 0:
            return 0, max(0, min(b[1] - 1, a[1]) if a[0] >= 0 else b[1] - 1)
    return None


def _bitwise_range(op: Op, bits: int, a: Range, b: Range) -> Range | None:
    match op:
        case Op.SHR:
            least, most = (b[0], b[1]) if 0 <= b[0] <= b[1] < bits else (0, bits)
            return min(a[0] >> least, a[0] >> most), max(a[1] >> least, a[1] >> most)
        case Op.SHL if 0 <= b[0] <= b[1] < bits:
            return range_product(a, (1 << b[0], 1 << b[1]))
        case Op.AND if a[0] >= 0 or b[0] >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case Op.OR | Op.XOR if a[0] >= 0 and b[0] >= 0:
            return 0, (1 << max(a[1], b[1]).bit_length()) - 1
    return None
