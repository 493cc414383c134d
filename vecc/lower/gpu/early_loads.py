"""Start the loads of a row's last pass together with its first, so that a block waits for memory only once.

A norm loads its weights after its threads have combined their totals. Where a few rows cannot hide one another's
waits, as in the decoding of a language model, that second wait is much of the kernel's time.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.ir.build import all_of
from vecc.ir.expr import Expr, variables
from vecc.ir.stmt import (
    Allocate,
    Block,
    Exchange,
    If,
    Let,
    Load,
    Stmt,
    Storage,
    Store,
    map_blocks,
    operands,
    statements,
)
from vecc.lower.context import Context

_MOST_BYTES = 96
"""Of all that a thread then loads at once. The schedule gives it more only where many rows hide one another's waits."""


def load_early(block: Block, context: Context) -> Block:
    inside = list(statements(block))
    if not any(isinstance(stmt, Exchange) for stmt in inside):
        return block
    return _in_row(block, {stmt.storage for stmt in inside if isinstance(stmt, Store)})


def _in_row(block: Block, written: set[Storage]) -> Block:
    """Finds the block that loads, then combines totals, and then goes on."""
    first = next((n for n, stmt in enumerate(block) if any(map(_is_global_load, statements((stmt,))))), len(block))
    combines = next((n for n in range(first, len(block)) if isinstance(block[n], Exchange)), None)
    if combines is None:
        return tuple(map_blocks(stmt, lambda body: _in_row(body, written)) for stmt in block)
    mover = _Mover(block[first:], written)
    rest = mover.without_loads(block[combines:], ())
    loads = [stmt for stmt in (*block[first:combines], *mover.loads) if isinstance(stmt, Load)]
    if sum(load.variable.type.bytes for load in loads if _is_global_load(load)) > _MOST_BYTES:
        return block
    return *block[:first], *mover.loads, *block[first:combines], *rest


def _is_global_load(stmt: Stmt) -> bool:
    return isinstance(stmt, Load) and stmt.storage.space == "global"


class _Mover:
    def __init__(self, later: Block, written: set[Storage]) -> None:
        self.loads: list[Load] = []
        self._written = written
        inside = list(statements(later))
        self._unknown = {stmt.variable for stmt in inside if isinstance(stmt, Let | Load | Exchange)}
        self._unknown |= {stmt.result for stmt in inside if isinstance(stmt, Store) and stmt.result}

    def _are_known(self, exprs: Sequence[Expr]) -> bool:
        return self._unknown.isdisjoint(variables(*exprs))

    def without_loads(self, block: Block, conditions: tuple[Expr, ...]) -> Block:
        """Takes out those that run at most once, under tests that could have been made before."""
        left = list[Stmt]()
        for stmt in block:
            if isinstance(stmt, Load) and self._can_move(stmt):
                self.loads.append(replace(stmt, predicate=all_of([*conditions, stmt.predicate])))
            elif isinstance(stmt, If) and not stmt.otherwise and self._are_known([stmt.condition]):
                left.append(If(stmt.condition, self.without_loads(stmt.body, (*conditions, stmt.condition))))
            elif isinstance(stmt, Allocate):
                left.append(Allocate(stmt.storage, self.without_loads(stmt.body, conditions)))
            else:
                left.append(stmt)
        return tuple(left)

    def _can_move(self, load: Load) -> bool:
        return _is_global_load(load) and load.storage not in self._written and self._are_known(operands(load))
