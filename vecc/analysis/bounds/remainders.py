"""What a test of a remainder says of its dividend. If `x` is below `2 * N` and `x % 2 == 0`, then so is `x + 1`."""

from __future__ import annotations

from vecc.analysis.bounds.intervals import Interval
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.ranges import Range
from vecc.ir.expr import Expr, Op


def as_remainder(node: Expr) -> tuple[Expr, int] | None:
    """The dividend and the positive divisor of `x % 8`, or of `x & 7`."""
    if node.op is Op.MOD and node.type.is_int and node.args[1].op is Op.CONST and node.args[1].integer > 0:
        return node.args[0], node.args[1].integer
    for value, mask in (node.args, node.args[::-1]) if node.op is Op.AND and node.type.is_int else ():
        if mask.op is Op.CONST and mask.integer > 0 and (mask.integer + 1).bit_count() == 1:
            return value, mask.integer + 1
    return None


def narrowed_ends(known: Knowledge, values: Interval, divisor: int, remainders: Range) -> list[Poly | None]:
    """New ends for the dividend's `values`. An end gives None unless its own remainder is known, and is ruled out."""
    least, greatest = remainders
    ends: list[Poly | None] = []
    for end, nearest, direction in ((values.low, least, 1), (values.high, greatest, -1)):
        modulus, remainder = known.congruence(end)
        moves = values.is_bounded and modulus % divisor == 0 and not least <= remainder % divisor <= greatest
        distance = direction * (nearest - remainder) % divisor
        ends.append(end.shifted(direction * distance) if moves else None)
    return ends
