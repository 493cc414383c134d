"""Questions about a row stage, which `vecc.transform.rows` makes."""

from __future__ import annotations

from vecc.analysis.stages.dependence import running_reads
from vecc.ir.expr import Expr, rewrite
from vecc.ir.pipeline import Binding, Loop
from vecc.ir.stage import Array, Stage


def waits_before(stage: Stage) -> list[int]:
    """The levels before which all of a row's threads must have read the old values that the row's stores overwrite."""
    found, is_pending, depths = [], False, {each.depth for each in stage.assignments}
    for n, level in enumerate(stage.nest if stage.by_rows else ()):
        if is_pending and (n in depths or isinstance(level, Loop)):
            found.append(n)
            is_pending = False
        is_pending |= isinstance(level, Binding) and bool(running_reads(level.value))
    return found


def chunk_loops(stage: Stage) -> list[Loop]:
    """The loop over the rows of a chunk, if it also reduces down columns. That alone keeps its order."""
    return [loop for loop in stage.loops if stage.by_rows and loop.variable not in stage.independent]


def column_totals(stage: Stage) -> list[Array]:
    """The arrays in which it leaves each chunk's totals."""
    chunks = {stage.loops[stage.loops.index(loop) - 1].variable for loop in chunk_loops(stage)}
    return [*dict.fromkeys(each.target.func for each in stage.assignments if not chunks.isdisjoint(each.indices))]


def row_starts(stage: Stage) -> list[int]:
    """For each place where it stores a row's own value, waits, or starts a row of a chunk: how many loops
    are around it, the pure ones too."""
    depths = {*waits_before(stage), *(each.depth for each in stage.assignments if each.depth is not None)}
    depths.update(n + 1 for n, level in enumerate(stage.nest) if level in chunk_loops(stage))
    return sorted({len(stage.pure) + sum(isinstance(level, Loop) for level in stage.nest[:n]) for n in depths})


def without_names(stage: Stage) -> Stage:
    """A row stage with each name of its nest replaced by its value, to show what depends on which loop."""
    values: dict[Expr, Expr] = {}
    for level in (each for each in stage.nest if isinstance(each, Binding) and stage.by_rows):
        values[level.variable] = rewrite(level.value, Expr.with_args, values)
    return stage.map(lambda expr: rewrite(expr, Expr.with_args, values)) if values else stage
