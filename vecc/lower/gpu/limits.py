"""Test each of a thread's many kept steps against one register, anew in each pass over the row.

`y < H and x + 32 < W`, `y < H and x + 64 < W` and so on become `32 < left` and `64 < left`, where `left` is `W - x` in
a row that exists and negative elsewhere. A thread has only seven predicates. If later passes used the same tests,
`ptxas` would keep them all, and make each load wait for the last to free one.
"""

from __future__ import annotations

from collections import defaultdict

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import as_inequality
from vecc.ir.build import all_of, cast, clamp, conjuncts, le, refold, select
from vecc.ir.expr import DATA_LEVEL, Expr, Op, const, rewrite, walk
from vecc.ir.stmt import Block, Exchange, For, Load, Stmt, Store, map_blocks, map_operands, operands, statements
from vecc.ir.types import I32
from vecc.lower.context import Context

_PREDICATES = 7
_LARGEST = 1 << 30

_Family = tuple[Expr, Poly]
"""The conditions that some tests have in common, and what they each compare with a constant of their own."""


def compare_with_limits(block: Block, context: Context) -> Block:
    inside = statements(block)
    if not any(isinstance(stmt, Exchange) for stmt in inside):
        return block
    families = _families(inside, context.known)
    return _Passes(families).renamed(block) if families else block


def _families(inside: list[Stmt], known: Knowledge) -> dict[Expr, tuple[_Family, int]]:
    """For each test of a large family, that family and the least value of its polynomial that passes."""
    tests = [stmt.predicate for stmt in inside if isinstance(stmt, Load | Store)]
    nodes = walk(operand for stmt in inside for operand in operands(stmt))
    tests += [node.args[0] for node in nodes if node.op is Op.SELECT and node.type.is_float]
    found: dict[_Family, dict[Expr, int]] = defaultdict(dict)
    for test in (each for each in dict.fromkeys(tests) if each.level < DATA_LEVEL and conjuncts(each)):
        *common, last = conjuncts(test)
        poly = as_inequality(last, known)
        if poly and abs(poly.constant) < _LARGEST:
            found[all_of(common), Poly(poly.terms)][test] = -poly.constant
    return {
        test: (family, least)
        for family, members in found.items()
        if len(members) > _PREDICATES
        for test, least in members.items()
    }


class _Passes:
    def __init__(self, families: dict[Expr, tuple[_Family, int]]) -> None:
        self._families, self._number = families, 1

    def renamed(self, block: Block) -> Block:
        return tuple(map(self._statement, block))

    def _statement(self, stmt: Stmt) -> Stmt:
        self._number += isinstance(stmt, Exchange)
        number = 0 if isinstance(stmt, Load) else self._number
        done = {
            test: _against_limit(*self._families[test], number)
            for test in walk(operands(stmt))
            if test in self._families
        }
        stmt = map_operands(stmt, lambda expr: rewrite(expr, refold, done)) if done else stmt
        return stmt if isinstance(stmt, For) else map_blocks(stmt, self.renamed)


def _against_limit(family: _Family, least: int, number: int) -> Expr:
    """Each pass has its own value for a row that does not exist, so that nothing can tell that their tests agree."""
    common, poly = family
    left = cast(clamp(poly.expr(), -_LARGEST - number, _LARGEST), I32)
    return le(const(least, I32), select(common, left, const(-_LARGEST - number, I32)))
