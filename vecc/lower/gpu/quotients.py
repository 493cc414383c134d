"""Divide many lanes by one divisor with one reciprocal, and the same bits.

A GPU has no instruction for an exact division. It works out a reciprocal, refines it, and corrects the quotient: ten
instructions and a branch. Lanes that have the same divisor, such as a row's total, need only the last step each.
`backends/llvm/quotients.py` has that step, and says why it is exact.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from math import frexp

from vecc.ir.build import binary, cast
from vecc.ir.expr import DATA_LEVEL, Expr, Op, const, make, rewrite, walk
from vecc.ir.stmt import Block, Stmt, Store, all_operands, map_blocks, map_operands, operands
from vecc.ir.types import F32
from vecc.lower.context import Context

_FEWEST, _MOST = 3, 8
"""The lanes that share one test for rare operands. With more, all their quotients would take registers at once."""


def share_reciprocals(block: Block, context: Context) -> Block:
    if context.options.fast_math:
        return block
    nodes = walk(all_operands(block), lambda node: node.level < DATA_LEVEL)
    uses = Counter(node.args[1] for node in nodes if _is_slow_division(node))
    return _in_scope(block, {}) if any(count >= _FEWEST for count in uses.values()) else block


def _in_scope(block: Block, outer: dict[Expr, Expr]) -> Block:
    """`outer` has what each node became in the code that comes before on every path."""
    done, result = dict(outer), list[Stmt]()
    # Stores bind nothing, so the operands of all that stand together are known at the first.
    for is_store, stmts in groupby(block, lambda stmt: isinstance(stmt, Store) and not stmt.result):
        for run in [list(stmts)] if is_store else ([stmt] for stmt in stmts):
            _replace_divisions([each for stmt in run for each in operands(stmt)], done)
            for stmt in run:
                changed = map_operands(stmt, lambda expr: rewrite(expr, Expr.with_args, done))
                result.append(map_blocks(changed, lambda body: _in_scope(body, done)))
    return tuple(result)


def _replace_divisions(roots: Sequence[Expr], done: dict[Expr, Expr]) -> None:
    waves: dict[Expr, int] = {}
    groups: dict[tuple[int, Expr], list[Expr]] = {}
    for node in walk(roots, lambda node: node in done or node.level < DATA_LEVEL):
        waves[node] = max((waves.get(arg, 0) for arg in node.args), default=0) + _is_slow_division(node)
        if _is_slow_division(node):
            groups.setdefault((waves[node], node.args[1]), []).append(node)
    # A division that needs another's result is in a later wave.
    for (_, divisor), nodes in sorted(groups.items(), key=lambda item: item[0][0]):
        parts = -(-len(nodes) // _MOST) if len(nodes) >= _FEWEST else 0
        for n in range(parts):
            own = nodes[n * len(nodes) // parts : (n + 1) * len(nodes) // parts]
            wide = [cast(rewrite(each, Expr.with_args, done), F32) for each in (divisor, *(e.args[0] for e in own))]
            done.update((node, cast(value, node.type)) for node, value in zip(own, _quotients(*wide), strict=True))


def _is_slow_division(node: Expr) -> bool:
    """A narrow float is divided in `f32` anyway, and LLVM multiplies for a power of two."""
    if node.op is not Op.DIV or node.type.lanes > 1 or node.type.bits > 32:
        return False
    return node.args[1].op is not Op.CONST or abs(frexp(node.args[1].value)[0]) != 0.5


def _quotients(divisor: Expr, *dividends: Expr) -> list[Expr]:
    reciprocal, vector = binary(Op.DIV, const(1, F32), divisor), F32.vector(len(dividends))
    quotients = make(Op.QUOTIENTS, vector, (make(Op.VECTOR, vector, dividends), divisor, reciprocal))
    return [make(Op.EXTRACT, F32, (quotients,), lane) for lane in range(len(dividends))]
