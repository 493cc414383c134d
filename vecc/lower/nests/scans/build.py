"""Put the steps of a recurrence inside the loops over its chains."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.ir.build import all_of, lt
from vecc.ir.errors import Error
from vecc.ir.expr import ONE, ZERO, Expr, Op
from vecc.ir.stage import Loops, Stage
from vecc.ir.stmt import Block, For, LoopKind, allocated
from vecc.lower.context import Context
from vecc.lower.nests.loops import Contents, Domain, LoopNest, Surroundings
from vecc.lower.nests.scans.across_threads import across_threads
from vecc.lower.nests.scans.chains import BlockChains
from vecc.lower.nests.scans.steps import Result, Steps
from vecc.lower.nests.scans.through_shared import through_shared

_MOST_STEPS_ON_A_CPU = 16


def build_scan(
    stage: Stage,
    loops: Loops,
    results: Sequence[Result],
    surroundings: Surroundings,
    contents: Contents,
    context: Context,
) -> Block:
    """The stage's reads are already `Op.READ`s."""
    scan, steps = loops.scan, Steps(stage, results, surroundings.known, context)
    assert scan
    is_cooperative = context.target.has_threads and (scan.movers or scan.threads > 1)
    position = next(n for n, leaf in enumerate(loops.leaves) if leaf.axis is loops.roots[-1])
    leaves = [leaf for n, leaf in enumerate(loops.leaves) if n != position]
    if is_cooperative:
        leaves = [leaf._replace(kind=LoopKind.BLOCK) if leaf.kind is LoopKind.GRID else leaf for leaf in leaves]
    of_chains = replace(loops, roots=loops.roots[:-1], leaves=tuple(leaves))
    nest = LoopNest(Domain(stage.loops[:-1], of_chains, stage.span), surroundings, contents, context)
    chain = {loop.variable: nest.values[loop.variable] for loop in stage.loops[:-1]}
    if not is_cooperative:
        count = scan.steps if context.target.has_threads else min(scan.steps, _MOST_STEPS_ON_A_CPU)
        return nest.build([], lambda _: _in_one_thread(steps, chain, count))

    first = sum(leaf.kind is not LoopKind.THREAD for leaf in leaves)
    chains = _chains_of_block(nest, range(first, len(leaves)), chain, max(position - first, 0), stage)
    threads, body = (through_shared if scan.movers else across_threads)(steps, chains, scan)
    if threads > context.target.max_threads:
        message = f"this scan needs {threads:,} threads in a block, and the limit is {context.target.max_threads:,}"
        raise Error(message, stage.span, "give a block fewer chains or threads")
    return nest.build([], lambda _: (), {first - 1: lambda *_: body})


def _chains_of_block(
    nest: LoopNest, on_threads: range, chain: dict[Expr, Expr], outer: int, stage: Stage
) -> BlockChains:
    """`on_threads` are the nest's last loops. `outer` of those lie outside the loop over steps."""
    variables = nest.variables[on_threads.start :]
    extents = [nest.extent(n) for n in on_threads]
    if any(extent.op is not Op.CONST for extent in extents):
        raise Error("the threads of this scan need constant extents", stage.span, "split their loops first")
    guards = [guard for n in on_threads for guard in nest.tail_guards[n]]
    sizes = [max(extent.integer, 1) for extent in extents]
    guards += [lt(variable, extent) for variable, extent in zip(variables, extents, strict=True) if not extent.integer]
    return BlockChains(chain, variables, sizes, all_of(guards), outer)


def _in_one_thread(steps: Steps, chain: dict[Expr, Expr], count: int) -> Block:
    bounds = steps.name_bounds(chain)
    start, tiles = steps.start(chain), steps.tiles(count)
    number = steps.context.fresh(steps.variable.symbol.name)
    group = steps.group(chain, tiles.base(number), count, lambda point, when: {}, steps.stores)
    loop = For(number, ZERO, tiles.count, ONE, (group,))
    return allocated(steps.registers, (*bounds, *start, loop, *steps.finish(chain)))
