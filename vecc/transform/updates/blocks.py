"""Give each block of a scatter's sources a point of its own, where only data picks among that block's few bins.

    for y in range(H):                    becomes          for y in range(8):
        f[y // 8, bin[y]] += a[y]                              if 8 * cell + y < H:
                                                                   f[cell, bin[8 * cell + y]] += a[8 * cell + y]

Each element's sources keep their order. A histogram of gradients then needs no sort.
"""

from __future__ import annotations

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import is_formula_loop, is_order_free, running_reads
from vecc.analysis.stages.writers import is_small
from vecc.ir.build import add, all_of, le, lt, mul, refold
from vecc.ir.expr import DATA_LEVEL, ONE, ZERO, Expr, Op, Phase, rewrite, var
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.stage import Stage
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.transform.ordered.common import known_inside

_LONGEST_BLOCK, _FEWEST_CELLS = 64, 2048


def in_blocks(stage: Stage, sizes: TypicalSizes) -> Stage:
    """The stage itself, unless its order matters and it has enough cells to fill a GPU."""
    is_scatter = any(index.level >= DATA_LEVEL for index in stage.last.indices)
    if not is_scatter or not stage.array.region or is_order_free(stage):
        return stage
    blocked = stage
    for axis in range(len(stage.last.indices)):
        blocked = _with_cells_along(blocked, axis)
    cells = sizes.iterations(blocked.pure_loops(stage.array.region))
    return blocked if cells >= _FEWEST_CELLS else stage


def _with_cells_along(stage: Stage, axis: int) -> Stage:
    index, known = stage.last.indices[axis], known_inside(stage.loops)
    plain = simplify(index, known)
    variable, side = plain.args if plain.op is Op.FLOORDIV and plain.args[1].op is Op.CONST else (plain, ONE)
    loop = next((each for each in stage.loops if each.variable is variable), None)
    if loop is None or not _is_plain(loop) or not 0 < side.integer <= _LONGEST_BLOCK:
        return stage
    if any(read.args[axis] is not index for read in running_reads(*stage.expressions())):
        return stage
    cell = var(f"{variable.symbol.name}_cell", serial=axis, phase=Phase.SCHEDULING)
    source = add(mul(side, cell), ZERO if side is ONE else variable)
    done: dict[Expr, Expr] = {variable: source, index: cell}
    moved, position = stage.map(lambda expr: rewrite(expr, refold, done)), stage.nest.index(loop)
    steps = [] if side is ONE else [Loop(variable, ZERO, side)]
    exists = all_of([le(loop.start, source), lt(source, loop.stop)])
    nest = (*moved.nest[:position], *steps, Guard(exists), *moved.nest[position + 1 :])
    return replace(moved, pure=tuple(sorted((*stage.pure, (cell, axis)), key=lambda each: each[1])), nest=nest)


def _is_plain(loop: Loop) -> bool:
    return loop.step == 1 and is_formula_loop(loop) and is_small((loop.start, loop.stop), Knowledge())
