"""Give all lanes of a vector one predicate for a read, where its elements exist and only an index decides on each.

Under a causal mask, `a[y, x] if x <= y else -inf`, each lane would load its own element. The whole vector is loaded
instead if its first lane is wanted, so the vectors past the diagonal still cost no traffic.
"""

from __future__ import annotations

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import as_inequality, simplify
from vecc.ir.build import all_of, conjuncts, sub
from vecc.ir.expr import DATA_LEVEL, TRUE, Expr, Op, rewrite, substitute, variables
from vecc.ir.stmt import Block, For, LoopKind, Stmt, Together, map_all_operands
from vecc.lower.context import Context
from vecc.lower.storage import has_element


def mask_whole_vectors(block: Block, context: Context) -> Block:
    def visit(stmt: Stmt, known: Knowledge) -> Stmt:
        is_vector = isinstance(stmt, For) and stmt.kind is LoopKind.VECTOR
        if isinstance(stmt, For) and is_vector and all(isinstance(each, Together) for each in stmt.body):
            return _with_shared_predicates(stmt, context.inside(stmt, known), context)
        return stmt

    return context.map_straight_code(block, lambda stmts, known: tuple(visit(stmt, known) for stmt in stmts))


def _with_shared_predicates(loop: For, known: Knowledge, context: Context) -> For:
    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is not Op.READ or args[0] is TRUE or loop.variable not in variables(*args[1:][-1:]):
            return node.with_args(args)
        parts = conjuncts(args[0])
        weaker = [_in_any_lane(part, loop, known) for part in parts]
        rest = [part for part, new in zip(parts, weaker, strict=True) if part is new]
        is_shared = len(rest) < len(parts) and loop.variable not in variables(*rest)
        if is_shared and has_element(node.site.storage, args[1:], context.assuming(known, *rest)):
            return node.with_args((simplify(all_of(weaker), known), *args[1:]))
        return node.with_args(args)

    done: dict[Expr, Expr] = {}
    return replace(loop, body=map_all_operands(loop.body, lambda expr: rewrite(expr, rule, done)))


def _in_any_lane(condition: Expr, loop: For, known: Knowledge) -> Expr:
    """The condition at the lane where it is weakest, if it is an inequality that is linear in the lane. Else itself."""
    if condition.level >= DATA_LEVEL or (room := as_inequality(condition, known)) is None:
        return condition
    step = room.coefficient(loop.variable)
    if not step or loop.variable in variables(room.without(loop.variable).expr()):
        return condition
    return substitute(condition, {loop.variable: loop.start if step < 0 else sub(loop.stop, 1)})
