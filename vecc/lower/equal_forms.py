"""Replace operations by others of the same value, without losing what is known of their ranges."""

from __future__ import annotations

from collections.abc import Callable

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.build import refold
from vecc.ir.expr import LAUNCH_LEVEL, Expr, rewrite, walk
from vecc.ir.stmt import Block, all_operands, map_operands, operands


def computes_any(block: Block, is_wanted: Callable[[Expr], bool]) -> bool:
    """Whether its threads, and not the launcher, work out such a node. Asking is quicker than an idle pass."""
    return any(map(is_wanted, walk(all_operands(block), lambda node: node.level <= LAUNCH_LEVEL)))


def with_equal_forms(
    block: Block, other_form: Callable[[Expr, tuple[Expr, ...]], Expr | None], known: Knowledge, done: dict[Expr, Expr]
) -> Block:
    """For the block's own statements. `other_form` takes a node and its new operands; `done` keeps each result."""

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.level <= LAUNCH_LEVEL:
            return node  # The launcher works it out, once.
        new = other_form(node, args) or (node if args == node.args else refold(node, args))
        if new is not node and node.type.is_int and node.type.lanes == 1:
            known.ranges.setdefault(new, known.range(node))
        return new

    def changed(expr: Expr) -> Expr:
        return expr if expr.level <= LAUNCH_LEVEL else done.get(expr) or rewrite(expr, rule, done)

    return tuple([map_operands(stmt, changed) if operands(stmt) else stmt for stmt in block])
