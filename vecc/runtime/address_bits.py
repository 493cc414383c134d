"""How a launch formula depends on addresses, which are what changes between two calls with one layout."""

from __future__ import annotations

from collections.abc import Iterable

from vecc.ir.expr import Expr, Op, Role, walk
from vecc.runtime.arguments.layout import PAGE_BYTES

_KEEP_LOW_BITS = (Op.ADD, Op.SUB, Op.NEG, Op.CAST, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.NOT)
"""On integers, the low byte of the result depends on the operands' low bytes alone."""


def needed_whole(formulas: Iterable[Expr]) -> set[Expr]:
    """The variables that the formulas depend on, less the addresses of which they see only the low byte."""
    formulas = list(formulas)
    whole = set(formulas)
    nodes = walk(formulas)
    for node in reversed(nodes):
        keeps_low_bits = node.op in _KEEP_LOW_BITS and node.type.is_int and node.args[0].type.is_int
        if not _reads_low_byte(node) and (node in whole or not keeps_low_bits):
            whole.update(node.args)
    return {node for node in nodes if node.op is Op.VAR and (node in whole or node.symbol.role is not Role.ADDRESS)}


def depend_on_addresses(formulas: Iterable[Expr]) -> bool:
    """On more of one than its low byte."""
    return any(each.symbol.role is Role.ADDRESS for each in needed_whole(formulas))


def _reads_low_byte(node: Expr) -> bool:
    if node.op not in (Op.MOD, Op.AND) or not node.type.is_int or node.args[1].op is not Op.CONST:
        return False
    operand = node.args[1].integer
    return bool(0 <= operand < PAGE_BYTES if node.op is Op.AND else operand > 0 and PAGE_BYTES % operand == 0)
