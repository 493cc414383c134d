"""Move what is the same in every thread to the launcher.

An expression of the arguments alone, such as `4 * out.stride(0)`, becomes one more argument of the kernel.
"""

from __future__ import annotations

from vecc.ir.arithmetic import formulas_among
from vecc.ir.build import cast, ne
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.stmt import Block, all_operands, substitute_in
from vecc.ir.types import BOOL, I64, U32
from vecc.lower.context import Context

_MOST_DERIVED = 200
"""A kernel's parameters must fit in 4 KB."""


def hoist_invariants(block: Block, context: Context) -> Block:
    roots = all_operands(block)
    # An index that is found through floats, such as where a resampled function starts, moves too.
    formulas = {node for node in formulas_among(walk(roots), through_floats=True) if not node.type.is_float}
    used = dict.fromkeys([*roots, *(arg for node in walk(roots, formulas.__contains__) for arg in node.args)])
    moved = [node for node in used if node.args and node in formulas and not _is_wide_factor(node)]
    return substitute_in(block, {node: _argument_for(node, context) for node in moved[:_MOST_DERIVED]})


def _is_wide_factor(node: Expr) -> bool:
    """A 32-bit factor that is cast to 64 bits stays in the kernel, where its product is then one widening multiply."""
    return node.op is Op.CAST and node.args[0].op is Op.VAR and node.type is I64


def _argument_for(node: Expr, context: Context) -> Expr:
    return ne(context.hand_over(cast(node, U32)), 0) if node.type is BOOL else context.hand_over(node)
