"""Reduce down columns in the kernel that runs along the rows, so that both read their inputs once.

    dx[i, j] = dy[i, j] * dot[i]                      for i_chunk in range(M / 16):
    dw[j] = sum(dy[k, j] for k in range(M))               for i in range(16):
                                                              for j in range(N):
                                                                  dx[16 * i_chunk + i, j] = ...
                                                                  partial[i_chunk, j] += dy[16 * i_chunk + i, j]
                                                      dw[j] = sum(partial[k, j] for k in range(M / 16))

It takes two steps. The terms become a pointwise stage, which joins the row stage as any other. Then that stage's rows
are cut into chunks, and it stores only each chunk's total of the terms.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

from msgspec.structs import replace

from vecc.analysis.stages.dependence import running_reads
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import reduction_loops
from vecc.ir.build import add, binary, ceildiv, eq, lt, mul, refold, select
from vecc.ir.expr import TRUE, ZERO, Expr, Op, const, make, rewrite, substitute
from vecc.ir.pipeline import Guard, Loop, StageName
from vecc.ir.stage import RUNNING, Array, Assignment, Level, Ref, Stage, as_pure, identity
from vecc.transform.reindexing import part_variable
from vecc.transform.rows.tiers import CannotJoin, point_of, region_of

MOST_ROWS = 64
"""In a chunk. A longer run of plain additions could break the bound on a sum's error."""


def column_reductions(stage: Stage, leader: Stage) -> list[Expr]:
    """Those with a term for each of the leader's points: they run over its first axes, and `stage` over the rest."""
    region, count = region_of(leader), len(leader.pure) - len(stage.pure)
    if count < 1 or region_of(stage) != region[count:] or any(start is not ZERO for start, _ in region):
        return []
    sure, wanted = always_evaluated(stage.expressions()), [(ZERO, size, 1) for _, size in region[:count]]
    return [
        node
        for node in reductions_in(*stage.expressions())
        if node in sure and [(loop.start, loop.stop, loop.step) for loop in reduction_loops(node)] == wanted
        if node.reduction.is_plain and not (node.reduction.is_window or running_reads(node))
    ]


def with_stored_terms(stage: Stage, nodes: Sequence[Expr], leader: Stage) -> tuple[list[Stage], Stage]:
    """A stage that stores the terms of each of the reductions, and `stage` as it reads those."""
    terms, totals = [], {}
    for node in nodes:
        reduction, point = node.reduction, (*node.reduction.variables, *point_of(stage))
        name = reduction.name.helper(f"columns_{reduction.name.reduction}")
        target = Ref(Array(name, (node.type,), reduction.span, region_of(leader)), 0, 1, reduction.span)
        nothing = identity(reduction.combine, node.type)
        term = reduce(lambda inner, condition: select(condition, inner, nothing), node.args[:3:-3], node.args[1])
        terms.append(Stage(StageName(name), as_pure(point), (), (Assignment(target, point, term),)))
        totals[node] = _over(
            node, make(Op.REF, node.type, point, target), [loop.stop for loop in reduction_loops(node)]
        )
    return terms, stage.map(lambda expr: substitute(expr, totals))


def _over(node: Expr, term: Expr, counts: Sequence[Expr]) -> Expr:
    bounds = [bound for count in counts for bound in (ZERO, count, TRUE)]
    return make(Op.REDUCTION, node.type, (TRUE, term, *bounds), node.reduction._replace(is_second_pass=True))


def in_chunks(stage: Stage, readers: Sequence[Stage], terms: Sequence[Stage], rows: int) -> Iterator[Stage]:
    """The row stage as it stores the totals of so many rows in place of the terms, and then each reader of those."""
    arrays = {each.array for each in terms}
    nodes = {n.args[1].ref.func: n for each in readers for n in reductions_in(*each.expressions()) if _reads(n, arrays)}
    counts = {len(node.reduction.variables) for node in nodes.values()}
    axis, region = counts.pop() - 1, region_of(stage)
    if counts or [each for _, each in stage.pure[: axis + 1]] != [*range(axis + 1)]:
        raise CannotJoin("the columns cross the rows' own loops")
    row, extent = stage.pure[axis][0], region[axis][1]
    chunk, within, chunks = part_variable(row, "_chunk"), part_variable(row, "", 1), ceildiv(extent, rows)
    index = add(mul(rows, chunk), within)
    shape = (*region[:axis], (ZERO, chunks), *region[axis + 1 :])
    partials = {array: replace(array, region=shape) for array in arrays}

    def accumulated(each: Assignment) -> Assignment:
        if (array := each.target.func) not in partials:
            return each
        target, combine = each.target._replace(func=partials[array]), nodes[array].reduction.combine
        indices = (*each.indices[:axis], chunk, *each.indices[axis + 1 :])
        so_far = make(Op.REF, each.value.type, indices, target._replace(version=RUNNING))
        start = select(eq(within, 0), identity(combine, so_far.type), so_far)
        return Assignment(target, indices, binary(combine, start, each.value))

    inner = stage.pure_loops(region)[axis + 1 :]
    levels: list[Level] = [Loop(chunk, ZERO, chunks), Loop(within, ZERO, const(rows)), Guard(lt(index, extent)), *inner]
    assignments = [replace(a, depth=None if a.depth is None else a.depth + len(levels)) for a in stage.assignments]
    independent, done = (chunk, *(loop.variable for loop in inner), *stage.independent), {row: index}
    chunked = Stage(
        stage.name, stage.pure[:axis], (*levels, *stage.nest), (*map(accumulated, assignments),), independent
    )
    yield replace(chunked, by_rows=True).map(lambda expr: rewrite(expr, refold, done))

    totals = {}
    for array, node in nodes.items():
        term = make(Op.REF, node.type, node.args[1].args, node.args[1].ref._replace(func=partials[array]))
        totals[node] = _over(node, term, [size for _, size in shape[: axis + 1]])
    yield from (reader.map(lambda expr: substitute(expr, totals)) for reader in readers)


def _reads(node: Expr, arrays: set[Array]) -> bool:
    return node.args[1].op is Op.REF and node.args[1].ref.func in arrays
