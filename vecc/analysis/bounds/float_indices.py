"""Find the float arithmetic that indices come of. Bounds are proved for its exact results, so it must stay exact."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.ir.expr import Expr, Op, walk
from vecc.ir.pipeline import Guard
from vecc.ir.stage import Array, Stage, level_expressions

_NEVER_INEXACT = frozenset((Op.CONST, Op.VAR, Op.REF, Op.CAST, Op.BITCAST, Op.SELECT, Op.TABLE, Op.LOOKUP))


def stages_with_float_indices(stages: Sequence[Stage]) -> set[Stage]:
    """Those that do such arithmetic, for an index of their own or through what they store."""
    writers: dict[Array, list[Stage]] = {}
    for stage in stages:
        for array in {each.target.func for each in stage.assignments}:
            writers.setdefault(array, []).append(stage)
    found: set[Stage] = set()
    pending = [(stage, _positions(stage)) for stage in stages]
    while pending:
        stage, roots = pending.pop()
        for node in walk(roots):
            if node.type.is_float and node.op not in _NEVER_INEXACT:
                found.add(stage)
            elif node.op is Op.REF:
                pending += [(writer, writer.expressions()) for writer in writers.pop(node.ref.func, ())]
    return found


def _positions(stage: Stage) -> list[Expr]:
    """Its indices into arrays and tables, the bounds of its loops and generators, and what a scan carries to those."""
    roots = [index for each in stage.assignments for index in each.indices]
    roots += [expr for level in stage.nest if not isinstance(level, Guard) for expr in level_expressions(level)]
    for node in walk(stage.expressions()):
        if node.op in (Op.REF, Op.LOOKUP):
            roots += node.args
        elif node.op is Op.TABLE:
            roots.append(node.args[0])
        elif node.op is Op.REDUCTION:
            roots += [*node.args[2::3], *node.args[3::3]]
    if stage.recurrence and not {each.variable for each in stage.recurrence.carries}.isdisjoint(walk(roots)):
        roots += stage.recurrence.expressions()
    return roots
