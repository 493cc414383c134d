"""Split each nest of lanes into a straight-line interior and a compact loop for its edges.

for i in range(4), vectorized:          becomes          if 4*x + 3 < W:
    if likely(4*x + i < W): ...                              the vector loop, where the guard now folds away
                                                         else:
                                                             a serial loop, with the guard
"""

from __future__ import annotations

from math import gcd

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import nonnegative, simplify
from vecc.analysis.memory.blockers import multiple_of
from vecc.ir.access import Blocker, Multiple
from vecc.ir.build import all_of
from vecc.ir.expr import FALSE, LAUNCH_LEVEL, TRUE, Op, walk
from vecc.ir.stmt import (
    WRITTEN_OUT,
    Block,
    For,
    If,
    LoopKind,
    Marked,
    Stmt,
    Write,
    all_operands,
    map_blocks,
    statements,
)
from vecc.lower.context import Context
from vecc.lower.edges.bounds import AT_BOUND, with_bounds_outside_lanes
from vecc.lower.edges.interior import find_interior, tightest
from vecc.lower.edges.seams import AT_SEAM
from vecc.lower.grid.indices import involves_other_threads


def split_interior_from_edges(block: Block, context: Context) -> Block:
    def visit(block: Block, known: Knowledge) -> Block:
        return tuple(new for stmt in block for new in visit_stmt(stmt, known))

    def visit_stmt(stmt: Stmt, known: Knowledge) -> Block:
        if isinstance(stmt, Marked) and (AT_SEAM in stmt.blockers or AT_BOUND in stmt.blockers):
            return (stmt,)  # It has no interior, and masked lanes have all their loads in flight at once.
        if not isinstance(stmt, For) or stmt.kind not in WRITTEN_OUT or involves_other_threads(stmt.body):
            return (context.map_bodies(stmt, known, visit),)
        if bounded := with_bounds_outside_lanes(stmt, known, context):
            return visit_stmt(bounded, known)
        fills_tile = any(isinstance(s, Write) and s.site.storage.space == "shared" for s in statements((stmt,)))
        interior = find_interior((stmt,), known, realigns=fills_tile and context.options.specialize)
        in_tails = context.assuming(known, *(nonnegative(poly, known) for poly in tightest(interior.tails)))
        tests = [nonnegative(poly, known) for poly in tightest(interior.worth_testing(in_tails, context.target))]
        condition = simplify(all_of([*tests, *interior.others]), known)
        if condition is TRUE:
            return (stmt,)
        # At the edge of a vector loop all is scalar. At the edge of unrolled rows, each row can still have vectors.
        looped: Block = (replace(stmt, kind=LoopKind.SERIAL),)
        outside = context.assuming(known, condition, holds=False)
        # The rest of its block waits for a thread at the edge of a tile, so a copy's rows are loaded together.
        keeps_rows = fills_tile and sum(node.op is Op.READ for node in walk(all_operands(looped))) == 1
        looped = as_scalars(looped, keeps_rows) if stmt.kind is LoopKind.VECTOR else visit(looped, outside)
        message = "this path takes the groups of lanes that are partial, shifted inwards or at an edge"
        edge = Marked("edge", (Blocker("tail", message, _without_tails(interior.tails)),), looped)
        return (edge if condition is FALSE else If(condition, (stmt,), (edge,)),)

    return visit(block, context.known)


def _without_tails(tails: list[Poly]) -> tuple[Multiple, ...]:
    """Facts under which there would be no tails. `W - 4*x - 4 >= 0` never fails if `W % 4 == 0`."""
    parts = [tail.partition(lambda monomial, _: monomial[0].level > LAUNCH_LEVEL) for tail in tightest(tails)]
    steps = [(gcd(*(coefficient for _, coefficient in late.terms)), rest) for late, rest in parts if late.terms]
    return tuple(dict.fromkeys(fact for step, rest in steps for fact in divisibility_fact(rest.shifted(step), step)))


def divisibility_fact(extent: Poly, factor: int) -> tuple[Multiple, ...]:
    return (multiple_of(extent.expr(), factor),) if extent.level == LAUNCH_LEVEL and factor > 1 else ()


def as_scalars(block: Block, keeps_rows: bool = False) -> Block:
    """`block` with loops in place of lanes.

    Up to four lanes, such as channels, are unrolled: a loop would cost more.
    """

    def demote(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.kind is LoopKind.JAM and not keeps_rows:
            stmt = replace(stmt, kind=LoopKind.SERIAL)
        elif isinstance(stmt, For) and stmt.kind is LoopKind.VECTOR:
            stmt = replace(stmt, kind=LoopKind.UNROLL if stmt.stop.integer <= 4 else LoopKind.SERIAL)
        return map_blocks(stmt, lambda body: as_scalars(body, keeps_rows))

    return tuple(map(demote, block))
