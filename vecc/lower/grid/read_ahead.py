"""Start the loads of a row's last pass together with those of its first.

In `out[y, x] = a[y, x] / total[y] + b[y, x]`, the threads would wait for `a`, combine their totals, and only then ask
for `b`, since no load can cross a barrier. With `b` read at the start, the last pass finds it in registers.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from vecc.ir.expr import LAUNCH_LEVEL, TRUE, Expr, Op, Role, variables, walk
from vecc.ir.stmt import Block, For, If, Let, LoopKind, Stmt, Together, Write, all_operands, map_blocks, statements
from vecc.lower.context import Context


def read_ahead(block: Block, context: Context) -> Block:
    kept = [stmt for stmt in statements(block) if isinstance(stmt, For) and stmt.kind is LoopKind.CACHED]
    return _before_first(block, kept[0], kept[-1], context) if len(kept) > 1 else block


def _holds(stmt: Stmt, loop: For) -> bool:
    return any(each is loop for each in statements((stmt,)))


def _before_first(block: Block, first: For, last: For, context: Context) -> Block:
    for n, stmt in enumerate(block if any(_holds(stmt, last) for stmt in block) else ()):
        if _holds(stmt, first):
            if not _holds(stmt, last):
                return (*block[:n], *_early_reads(block[n:], last, context), *block[n:])
            return (
                *block[:n],
                map_blocks(stmt, lambda body: _before_first(body, first, last, context)),
                *block[n + 1 :],
            )
    return block


def _early_reads(later: Block, last: For, context: Context) -> Block:
    """The loop `last` with nothing but those of its reads that can come before `later`, which holds it."""
    stmts = statements(later)
    before = stmts[: next(n for n, stmt in enumerate(stmts) if stmt is last)]
    if not _always_stores(last, before):
        return ()
    unbound = {stmt.variable for stmt in stmts if isinstance(stmt, Let)}
    in_hand = {node.site.storage for node in walk(all_operands(_leaves(before))) if node.op is Op.READ}

    def is_wanted(node: Expr) -> bool:
        """What has one axis is the same for all rows, and so near at hand in L1."""
        is_plain = node.op is Op.READ and node.args[0] is TRUE and len(node.args) > 2
        return is_plain and node.site.storage.space == "global" and node.site.storage not in in_hand

    def only_reads(stmt: Stmt) -> Block:
        if isinstance(stmt, Together):
            reads = [node for node in walk(all_operands((stmt,))) if is_wanted(node) and _is_known([node], unbound)]
            return tuple(Let(context.fresh("ahead", Role.DATA, node.type), node) for node in reads)
        inner = map_blocks(stmt, lambda body: tuple(new for each in body for new in only_reads(each)))
        return (inner,) if any(isinstance(each, Let) for each in statements((inner,))) and inner is not stmt else ()

    found = only_reads(last)
    return found if _is_known(all_operands(found), unbound) else ()


def _always_stores(loop: For, before: Sequence[Stmt]) -> bool:
    """A stage's stores are under no condition known at launch but that their loops are not empty."""
    stores = any(isinstance(stmt, Write) and stmt.site.storage.space == "global" for stmt in statements(loop.body))
    around = [stmt for stmt in before if isinstance(stmt, If | For) and _holds(stmt, loop)]
    return stores and all(isinstance(stmt, If) and stmt.condition.level <= LAUNCH_LEVEL for stmt in around)


def _leaves(stmts: Sequence[Stmt]) -> Block:
    return tuple(stmt for stmt in stmts if isinstance(stmt, Together | Let))


def _is_known(exprs: Sequence[Expr], unbound: Collection[Expr]) -> bool:
    return not any(each in unbound for each in variables(*exprs))
