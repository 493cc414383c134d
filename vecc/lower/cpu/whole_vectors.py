"""Give every vector a power of two of lanes, by repeating its last ones.

LLVM carries any other vector from block to block as scalars. So a loop over RGB pixels would build each of its
invariant operands again in every trip. It drops the registers that hold only repeats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from vecc.ir.expr import Expr, Op, make, rewrite
from vecc.ir.stmt import Block, map_all_operands

_Lane = TypeVar("_Lane")


def with_whole_vectors(block: Block) -> Block:
    """Its loads and stores have such vectors already."""
    done: dict[Expr, Expr] = {}
    return map_all_operands(block, lambda expr: rewrite(expr, _padded_node, done))


def _padded_node(node: Expr, args: tuple[Expr, ...]) -> Expr:
    if node.op is Op.SHUFFLE:
        old, new = node.args[0].type.lanes, args[0].type.lanes
        lanes = _padded([lane // old * new + lane % old for lane in node.lanes])
        return make(Op.SHUFFLE, node.type.vector(len(lanes)), args, lanes)
    if node.type.lanes.bit_count() == 1 or not args:
        return node.with_args(args)
    type = node.type.vector(1 << node.type.lanes.bit_length())
    return make(node.op, type, _padded(args) if node.op is Op.VECTOR else args, node.attr)


def _padded(lanes: Sequence[_Lane]) -> tuple[_Lane, ...]:
    missing = (1 << (len(lanes) - 1).bit_length()) - len(lanes)
    return *lanes, *lanes[len(lanes) - missing :]
