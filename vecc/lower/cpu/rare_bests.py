"""In a long `argmin` or `argmax`, few vectors hold a new best. So each is first only compared with the bests so far."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from vecc.ir.build import all_of, negate
from vecc.ir.expr import Role, const, substitute
from vecc.ir.stmt import Block, For, If, Let, LoopKind, Stmt, Storage, Together, map_blocks
from vecc.ir.types import BOOL
from vecc.lower.context import Context


def with_one_test_for_all_lanes(block: Block, accumulators: Collection[Storage], context: Context) -> Block:
    """In `block`, each update of the accumulators is under a test that it can do without, and which is seldom true.

    All lanes of a vector make the update if any passes its test.
    """

    def is_tested_update(stmt: Stmt) -> bool:
        update = stmt.body[0] if isinstance(stmt, If) and len(stmt.body) == 1 else None
        return isinstance(update, Together) and update.writes[0].site.storage in accumulators

    def change(stmt: Stmt, in_lanes: bool) -> Block:
        if isinstance(stmt, If) and is_tested_update(stmt):
            return stmt.body if in_lanes else (stmt,)
        is_vector = isinstance(stmt, For) and stmt.kind in (LoopKind.VECTOR, LoopKind.JAM)
        if isinstance(stmt, For) and is_vector and not in_lanes and len(stmt.body) == 1:
            if isinstance(test := stmt.body[0], If) and is_tested_update(test):
                lanes = (substitute(test.condition, {stmt.variable: const(n)}) for n in range(stmt.stop.integer))
                are_worse = context.fresh("worse", Role.DATA, BOOL)
                return Let(are_worse, all_of(map(negate, lanes))), If(
                    negate(are_worse), (replace(stmt, body=test.body),)
                )
        return (
            map_blocks(stmt, lambda body: tuple(new for each in body for new in change(each, in_lanes or is_vector))),
        )

    return tuple(new for stmt in block for new in change(stmt, False))
