"""How often index arithmetic repeats its pattern of quotients and remainders."""

from __future__ import annotations

from collections.abc import Iterable
from math import lcm

from vecc.ir.expr import DATA_LEVEL, Expr, Op, walk


def period(exprs: Iterable[Expr], variable: Expr) -> int:
    """With the variable at a multiple of this, every division of it by a constant has a known remainder."""
    return lcm(*periods(exprs, variable))


def periods(exprs: Iterable[Expr], variable: Expr) -> set[int]:
    """That of each part of the arithmetic."""
    found = {variable: 1}
    for node in walk(exprs):
        inner = [found[arg] for arg in node.args if arg in found]
        if inner and node.level < DATA_LEVEL and node.type.is_int:
            found[node] = lcm(*inner) * _divisor(node)
    return set(found.values())


def _divisor(node: Expr) -> int:
    amount: int = node.args[-1].integer if node.args[-1].op is Op.CONST and node.args[-1].type.is_int else 0
    if node.op in (Op.FLOORDIV, Op.MOD):
        return max(amount, 1)
    if node.op is Op.SHR and 0 <= amount < node.type.bits:
        return 1 << amount
    return 1 << amount.bit_length() if node.op in (Op.AND, Op.OR, Op.XOR) else 1
