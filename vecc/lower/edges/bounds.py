"""Keep vectors whole under a condition that bounds their position, such as `x <= y` or `x < length[y]`.

The lanes at a vector's ends tell whether it holds in all of them or in none. Only the vector that holds the bound
needs a test in each lane.
"""

from __future__ import annotations

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.access import Blocker
from vecc.ir.build import all_of, conjuncts, sub
from vecc.ir.expr import DATA_LEVEL, Expr, Op, substitute, variables, walk
from vecc.ir.stmt import For, If, LoopKind, Marked, Stmt, Write, statements
from vecc.lower.context import Context
from vecc.lower.grid.indices import involves_other_threads

AT_BOUND = Blocker("masked", "this path takes the vectors in which a condition on the position starts or stops holding")


def with_bounds_outside_lanes(loop: For, known: Knowledge, context: Context) -> Stmt | None:
    """None unless it is a loop of lanes, perhaps around channels, whose whole body is under such a condition."""
    nest = [loop]
    while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], For) and inner.kind is LoopKind.VECTOR:
        nest.append(inner)
    guard, *others = nest[-1].body or (loop,)
    if loop.kind is not LoopKind.VECTOR or others or not isinstance(guard, If) or not _can_move_out(guard, nest[1:]):
        return None
    parts, inside = conjuncts(guard.condition), context.inside(loop, known)
    ends = [_at_ends(part, loop, inside) for part in parts]
    if None in ends or loop.variable not in variables(*parts):
        return None
    in_all, in_any = (all_of(side) for side in zip(*filter(None, ends), strict=True))
    body = guard.body
    for each in reversed(nest):
        body = (replace(each, body=body),)
    return If(in_all, body, (If(in_any, (Marked("edge", (AT_BOUND,), (loop,)),)),))


def _can_move_out(guard: If, channels: list[For]) -> bool:
    written = {each.site.storage for each in statements(guard.body) if isinstance(each, Write)}
    nodes = walk([guard.condition])
    reads = [node for node in nodes if node.op is Op.READ]
    is_plain = not guard.otherwise and all(node.op is not Op.LIKELY for node in nodes)
    is_steady = all(each.site.storage not in written for each in reads) and {c.variable for c in channels}.isdisjoint(
        nodes
    )
    return is_plain and is_steady and not involves_other_threads(guard.body)


def _at_ends(condition: Expr, loop: For, known: Knowledge) -> tuple[Expr, Expr] | None:
    """The condition in the lane where it is strictest, and in that where it is weakest."""
    moving = [arg for arg in condition.args if loop.variable in variables(arg)]
    if not moving:
        return condition, condition
    if (
        condition.op not in (Op.LT, Op.LE)
        or len(moving) > 1
        or moving[0].level >= DATA_LEVEL
        or moving[0].type.is_float
    ):
        return None
    position = known.poly(moving[0])
    step = position.coefficient(loop.variable) * (1 if moving[0] is condition.args[0] else -1)
    if not known.fits(position) or loop.variable in variables(position.without(loop.variable).expr()):
        return None
    first, last = (substitute(condition, {loop.variable: lane}) for lane in (loop.start, sub(loop.stop, 1)))
    return (last, first) if step > 0 else (first, last)
