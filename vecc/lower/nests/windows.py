"""A window as plain loops around an accumulator, under a mark that lets `vectorize` share it among the lanes."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import reduction_loops
from vecc.analysis.stages.windows import flattened
from vecc.ir.build import all_of, refold
from vecc.ir.expr import TRUE, Expr, Op, rewrite
from vecc.ir.stage import Axis, Leaf, Loops, identity, reduction_levels
from vecc.ir.stmt import Allocate, Block, If, Let, Marked, Site, Storage, Together, Write, map_all_operands
from vecc.ir.types import F32
from vecc.lower.context import Context
from vecc.lower.nests.loops import Contents, Domain, LoopNest, Surroundings, Wrapper
from vecc.lower.storage import local_storage, read
from vecc.lower.windows.lanes import LONGEST_WRITTEN_OUT


def window_into(
    result: Expr, node: Expr, changing: Sequence[Storage], around: Surroundings, contents: Contents, context: Context
) -> Wrapper:
    """A function that puts the window before a block, with `result` bound to its value."""
    node = flattened(node, around.known)
    (predicate, term), combine, span = node.args[:2], node.reduction.combine, node.reduction.span
    axes = tuple(Axis(counter.symbol.name, ordered=True) for counter in node.reduction.variables)
    domain = Domain(reduction_levels(node), Loops(axes, (), tuple(map(Leaf, axes))), span, changing, reduces=True)
    site = Site(local_storage(node.reduction.name.func, node.type), span)
    loops = LoopNest(domain, around, contents, context).build(
        [term], lambda terms: (Together((Write(site, (), terms[0], combine=combine),), in_order=True),)
    )
    is_short = all(around.known.range(loop.stop)[1] <= LONGEST_WRITTEN_OUT for loop in reduction_loops(node))
    if predicate is not TRUE:
        is_plain = is_short and not reductions_in(term)
        loops = _with_reads_under(predicate, loops) if is_plain else (If(predicate, loops),)
    start = Marked("main", (), (Together((Write(site, (), identity(combine, node.type)),)),), unguarded=True)
    marked = Marked("main", (), loops, sums=int(combine is Op.ADD and node.type is F32), window=True)
    return lambda rest: (Allocate(site.storage, (start, marked, Let(result, read(site.storage)), *rest)),)


def _with_reads_under(predicate: Expr, block: Block) -> Block:
    """Nothing uses the window's value where the predicate is false, so only its reads need that."""

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        return node.with_args((all_of([predicate, args[0]]), *args[1:])) if node.op is Op.READ else refold(node, args)

    done: dict[Expr, Expr] = {}
    return map_all_operands(block, lambda expr: rewrite(expr, rule, done))
