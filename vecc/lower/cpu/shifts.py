"""Vectors for reads that are shifted along their row by an amount from data, as in a random crop or a roll of each row.

`a[y, clamp(x + s[y], 0, W - 1)]` looks like a gather, but its lanes are neighbours wherever none meets the clamp.
"""

from __future__ import annotations

from collections.abc import Sequence

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.build import all_of, conjuncts, le, sub
from vecc.ir.expr import LAUNCH_LEVEL, TRUE, ZERO, Expr, Op, dependents, substitute, variables, walk
from vecc.ir.stmt import (
    WRITTEN_OUT,
    Block,
    For,
    If,
    Let,
    Stmt,
    Together,
    Write,
    all_operands,
    map_blocks,
    statements,
    substitute_in,
)
from vecc.ir.types import I64
from vecc.lower.context import Context
from vecc.lower.cpu.usual_lanes import is_uneven
from vecc.lower.edges.interior import Lanes
from vecc.lower.edges.spread import Vectors
from vecc.lower.storage import has_element


def shifts_of_row(vectors: Vectors, known: Knowledge, context: Context) -> list[Let]:
    """A name for each shift that the whole row shares. With that, its edges can be solved for like a stencil's."""
    stmts, nodes = statements(vectors.body), walk(all_operands(vectors.body))
    written = {each.site.storage for each in stmts if isinstance(each, Write)}
    reads = [node for node in nodes if node.op is Op.READ]
    unsafe = [r for r in reads if r.site.storage in written or not has_element(r.site.storage, r.args[1:], known)]
    bound = [each.variable for each in stmts if isinstance(each, For | Let)]
    inside = dependents([vectors.number, vectors.shift, *bound, *unsafe], nodes)
    named = [each for each in dict.fromkeys(_added_to(vectors.lane, reads)) if each not in inside and is_uneven(each)]
    return [Let(context.fresh("shift"), each) for each in named]


def _added_to(lane: Expr, reads: Sequence[Expr]) -> list[Expr]:
    """The operands of the sums, in the reads' indices, that move with the lane."""
    nodes = walk(index for read in reads for index in read.args[1:])
    sums = (node for node in nodes if node.op in (Op.ADD, Op.SUB) and node.type is I64)
    moving = dependents([lane], nodes)
    return [arg for node in sums if node in moving for arg in node.args]


def with_shifts_tested(body: Block, lane: Expr, known: Knowledge) -> Block:
    """For shifts that change inside a vector's code, as with a generator's steps. Each store tests its end lanes."""
    every = [each for each in statements(body) if isinstance(each, For)]
    loops = {each.variable: each for each in every if each.kind in WRITTEN_OUT}
    if lane not in loops or len(loops) == len(every):
        return body
    known = Lanes(body, known).known

    def visit(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Together):
            return map_blocks(stmt, lambda block: tuple(map(visit, block)))
        settled, tests = _settled(all_operands((stmt,)), loops[lane], set(loops), known)
        return If(all_of(tests), substitute_in((stmt,), settled), (stmt,)) if settled else stmt

    return tuple(map(visit, body))


def _settled(
    roots: Sequence[Expr], lanes: For, copies: set[Expr], known: Knowledge
) -> tuple[dict[Expr, Expr], list[Expr]]:
    """What the clamps and the tests of edges come to in the usual case, and the tests for that case."""
    nodes, settled, tests = walk(roots), dict[Expr, Expr](), list[Expr]()
    indices = set(walk(index for node in nodes if node.op is Op.READ for index in node.args[1:]))

    def require(test: Expr) -> bool:
        if test.op not in (Op.LE, Op.LT) or test.args[0].type is not I64 or not is_uneven(test):
            return False
        gap = known.poly(sub(test.args[1], test.args[0]))
        step, rest = gap.coefficient(lanes.variable), gap.without(lanes.variable)
        if not step or not known.fits(gap) or not copies.isdisjoint(variables(*rest.atoms())):
            return False
        tests.append(substitute(test, {lanes.variable: ZERO if step > 0 else sub(lanes.stop, 1)}))
        return True

    for node in nodes:
        if node.op is Op.LIKELY:
            settled.update((part, TRUE) for part in conjuncts(node) if require(part))
        elif node.op in (Op.MIN, Op.MAX) and node in indices and min(a.level for a in node.args) <= LAUNCH_LEVEL:
            limit, moving = sorted(node.args, key=lambda arg: arg.level)
            moving = settled.get(moving, moving)
            if require(le(moving, limit) if node.op is Op.MIN else le(limit, moving)):
                settled[node] = moving
    return settled, tests
