"""Put on blocks and threads the parallel loops that a schedule leaves serial."""

from __future__ import annotations

from collections.abc import Collection

from vecc.analysis.stages.dependence import is_formula_loop
from vecc.ir.errors import Error
from vecc.ir.stage import Axis, Leaf
from vecc.ir.stmt import LoopKind
from vecc.schedule.directives.loop_order import LoopOrder
from vecc.targets import Target

_PRIVATE_STEPS = 8
"""How many iterations a thread runs before its block merges a private copy, so that the merge is cheap beside them."""


def _parallel(order: LoopOrder, leaf: Leaf) -> bool:
    free = not leaf.axis.ordered or order.freedom.concurrent
    return free and leaf.kind is LoopKind.SERIAL and all(map(is_formula_loop, order.sources[leaf.axis]))


def _fuse_outermost(order: LoopOrder) -> None:
    outer, inner = (leaf.axis.name for leaf in order.leaves[:2])
    order.fuse(outer, inner, order.unused_name(f"{outer}_{inner}"))


def map_outer_loops(order: LoopOrder, hosts: Collection[Axis], target: Target) -> None:
    """For a kernel's own stage. `hosts` are the loops that other arrays are computed in, and those do not move."""
    if not order.first(LoopKind.BLOCK):
        # Where the schedule fixes the threads, the rest are blocks. Otherwise the launcher fits blocks to the sizes.
        on_threads = [leaf for leaf in order.leaves if leaf.kind is LoopKind.THREAD]
        has_fixed_threads = any(leaf.steps == 1 and not leaf.team.threads for leaf in on_threads)
        count = _move_outwards(order, _grid_candidates(order, hosts, target), hosts, target)
        _put_on_grid(order, count, LoopKind.BLOCK if has_fixed_threads else LoopKind.GRID, hosts)
    if order.privatized:
        _check_privatized(order, order.privatized.at)


def _grid_candidates(order: LoopOrder, hosts: Collection[Axis], target: Target) -> list[Leaf]:
    """The parallel loops that are inside no loop over threads, and inside no host."""
    leaves = order.leaves
    threads = [n for n, leaf in enumerate(leaves) if leaf.kind is LoopKind.THREAD]
    end = min([*threads, *(n + 1 for n, leaf in enumerate(leaves) if leaf.axis in hosts), len(leaves)])
    in_rows = order.leaves_from(order.roots[min(order.freedom.row_starts, default=len(order.roots)) :])
    found = [leaf for leaf in leaves[:end] if _parallel(order, leaf) and leaf not in in_rows]
    # A CPU's block should be a whole row, and not one element.
    return found if target.has_threads or threads or in_rows else found[:-1] or found


def _move_outwards(order: LoopOrder, chosen: list[Leaf], hosts: Collection[Axis], target: Target) -> int:
    """Make the chosen loops the outermost, and say how many are. With hosts, only those count that already were."""
    if hosts:
        return sum(leaf is outermost for leaf, outermost in zip(chosen, order.leaves, strict=False))
    rest = [leaf for leaf in order.leaves if leaf not in chosen]
    if not target.has_threads:
        rest.sort(key=lambda leaf: not _parallel(order, leaf))
    order.leaves = [*chosen, *rest]
    return len(chosen)


def _put_on_grid(order: LoopOrder, count: int, kind: LoopKind, hosts: Collection[Axis]) -> None:
    """A grid has three axes, so any more of the `count` outermost loops are fused, unless a directive names them."""
    named = {*hosts, order.privatized and order.privatized.at}
    while count > 3 and not {leaf.axis for leaf in order.leaves[:2]} & named:
        _fuse_outermost(order)
        count -= 1
    steps = _PRIVATE_STEPS if order.privatized and kind is LoopKind.GRID else 1
    count = min(count, 3)
    order.leaves[:count] = [leaf._replace(kind=kind, steps=steps) for leaf in order.leaves[:count]]


def _check_privatized(order: LoopOrder, at: Axis) -> None:
    kinds = []
    for leaf in order.leaves:
        kinds.append(leaf.kind)
        if leaf.axis is at:
            break
    else:
        kinds.append(LoopKind.SERIAL)
    if kinds[-1] not in (LoopKind.BLOCK, LoopKind.GRID) or LoopKind.THREAD in kinds:
        raise Error(
            "privatize needs a loop that runs on blocks", order.span, "name one that gpu_blocks or gpu_tile made"
        )


def share_among_threads(order: LoopOrder) -> None:
    """For a stage in shared memory whose schedule names no threads: fuse its parallel loops, and deal
    them out to all.
    """
    if any(leaf.kind is LoopKind.THREAD for leaf in order.leaves):
        return
    chosen = [leaf for leaf in order.leaves if _parallel(order, leaf) and not leaf.axis.ordered]
    order.leaves = [*chosen, *(leaf for leaf in order.leaves if leaf not in chosen)]
    for _ in chosen[1:]:
        _fuse_outermost(order)
    if chosen:
        order.leaves[0] = order.leaves[0]._replace(kind=LoopKind.ALL_THREADS)
