"""A copy of a vector's code for each side of a choice that all its lanes make alike, such as one for each row.

Lanes work out both sides of any other choice. And `a[y, W - 1 - x if flip[y] else x]` would be a gather, though each
side's lanes are neighbours.
"""

from __future__ import annotations

from collections.abc import Sequence

from vecc.ir.build import negate
from vecc.ir.expr import DATA_LEVEL, FALSE, TRUE, Expr, Op, Role, dependents, walk
from vecc.ir.stmt import Block, For, If, Let, Stmt, Write, all_operands, statements, substitute_in
from vecc.ir.types import BOOL
from vecc.lower.context import Context
from vecc.lower.cpu.usual_lanes import is_straight_code

_MOST_TRIED = 4
_LEAST_SAVED, _LEAST_SAVED_SHARE = 4, 0.25
"""Of a lane's operations, in the mean of the two sides. So both together are at most half as much code again."""
_LONG_OPERATIONS = {Op.MATH: 20, Op.DIV: 8, Op.SQRT: 8, Op.READ: 2}
_GATHERED = 100


def with_shared_choice(body: Block, context: Context) -> Block:
    """`body` is the loops over one vector's lanes. Only the choice that saves the most is taken out of them."""
    stmts = statements(body)
    conditions = _shared_conditions(body, stmts)[-_MOST_TRIED:] if is_straight_code(stmts) else []
    if not conditions:
        return body
    sides = {
        each: [substitute_in(body, {each: taken, negate(each): negate(taken)}) for taken in (TRUE, FALSE)]
        for each in conditions
    }
    left = {each: sum(map(_work, both)) / 2 for each, both in sides.items()}
    best, whole = min(left, key=left.__getitem__), _work(body)
    if whole - left[best] < max(_LEAST_SAVED, _LEAST_SAVED_SHARE * whole):
        return body
    if best.level < DATA_LEVEL:
        return (If(best, *sides[best]),)
    test = Let(context.fresh("choice", Role.DATA, BOOL), best)
    return test, If(test.variable, *sides[best])


def _shared_conditions(body: Block, stmts: Sequence[Stmt]) -> list[Expr]:
    """Those that can be tested before the block, inner ones first. Edges are rare, and not worth a copy."""
    nodes, written = walk(all_operands(body)), {stmt.site.storage for stmt in stmts if isinstance(stmt, Write)}
    has_guards = any(isinstance(stmt, If) for stmt in stmts)
    reads = (node for node in nodes if node.op is Op.READ and (has_guards or node.site.storage in written))
    unfit = dependents([*_lanes(stmts), *reads, *(node for node in nodes if node.op is Op.LIKELY)], nodes)
    return list(dict.fromkeys(node.args[0] for node in nodes if node.op is Op.SELECT and node.args[0] not in unfit))


def _work(body: Block) -> int:
    nodes = walk(all_operands(body))
    own = dependents(_lanes(statements(body)), nodes)
    indices = walk((index for node in own if node.op is Op.READ for index in node.args[1:]), _is_read)
    gathers = sum(node.op is Op.SELECT and node in own and node.args[0] not in own for node in indices)
    on_data = (node for node in own if node.level >= DATA_LEVEL or node.type.is_float)
    return _GATHERED * gathers + sum(_LONG_OPERATIONS.get(node.op, 1) for node in on_data)


def _is_read(node: Expr) -> bool:
    return node.op is Op.READ


def _lanes(stmts: Sequence[Stmt]) -> set[Expr]:
    return {stmt.variable for stmt in stmts if isinstance(stmt, For)}
