"""The boxes of whole tiles, and the code that gives them their borders. See `analysis/stages/whole_tiles.py`."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from math import prod

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.whole_tiles import Overhang, WholeTiles, can_be_whole
from vecc.ir.access import Blocker
from vecc.ir.build import add, all_of, floordiv, le, likely, lt, mod, ne, negate, select, sub
from vecc.ir.errors import Span
from vecc.ir.expr import ONE, ZERO, Expr, const
from vecc.ir.stage import Nest, Producer, Region, Split
from vecc.ir.stmt import Block, For, If, LoopKind, Marked, Site, Stmt, Storage, Together, Write
from vecc.lower.context import Context
from vecc.lower.storage import read

_AT_BORDER = Blocker("tail", "these are the points of a tile that lie past the image's edge")


def whole_tiles_of(root: Nest, traced: Container[str]) -> WholeTiles:
    """A function in the root's shared memory is a whole tile if it rounds up one of its loops."""
    wanted = [each.nests[0].stage for each in root.loops.producers if _is_whole(each, traced)]
    return WholeTiles([nest.stage for nest in root.with_producers()], wanted) if wanted else WholeTiles()


def _is_whole(producer: Producer, traced: Container[str]) -> bool:
    nest, *updates = producer.nests
    on_threads = any(leaf.kind in (LoopKind.THREAD, LoopKind.ALL_THREADS) for leaf in nest.loops.leaves)
    is_plain = not updates and not nest.loops.producers and nest.stage.array.name not in traced
    return is_plain and on_threads and bool(_rounding(nest)) and can_be_whole(nest.stage)


def _rounding(nest: Nest) -> dict[int, int]:
    """By axis, the factor that its extent is rounded up to."""
    roots, splits = nest.loops.roots, [step for step in nest.loops.transforms if isinstance(step, Split)]
    return {roots.index(each.whole): each.factor for each in splits if each.tail == "round_up" and each.whole in roots}


def whole_region(nest: Nest, read: Region, overhangs: Mapping[int, Overhang], known: Knowledge) -> Region:
    """The box that is read, with the points that its border is copied from, and rounded up."""
    region, factors = [], _rounding(nest)
    for axis, (start, size) in enumerate(read):
        before, after = _margins(overhangs[axis], start, size, known) if axis in overhangs else (0, 0)
        count = before + size.integer + after
        region.append((simplify(sub(start, before), known), const(count + -count % factors.get(axis, 1))))
    return tuple(region)


def _margins(overhang: Overhang, start: Expr, size: Expr, known: Knowledge) -> tuple[int, int]:
    """A tile that reads only to one side may lie wholly past a limit, and must then reach back inside.

    A point `n` past a limit comes from the limit itself if it is clamped, and from `n` inside if it is mirrored.
    """
    border, last = overhang.border, sub(add(start, size), 1)

    def margin(past: int, shortfall: Expr) -> int:
        inside = past * (border.kind == "mirror")
        return max(0, min(past, known.greatest(known.poly(simplify(shortfall, known)))) + inside)

    return (
        margin(overhang.after, sub(start, border.high)) if border.high else 0,
        margin(overhang.before, sub(border.low, last)) if border.low else 0,
    )


def filled_unless(guard: Expr, body: Block, writes: Sequence[Write], fill: Sequence[Expr]) -> Block:
    """`body` makes these writes. A point that may not be computed still gets a value, which its readers can use."""
    filled = tuple(replace(write, value=value) for write, value in zip(writes, fill, strict=True))
    return (If(likely(guard), body, (Together(filled),)),)


def fill_tile(storages: Sequence[Storage], region: Region, fill: Sequence[Expr], span: Span, context: Context) -> Block:
    """For a function that is needed nowhere at these sizes. The tiles that read it are computed all the same."""
    number, counts = context.fresh("point"), [size.integer for _, size in region]
    point = tuple(add(start, step) for (start, _), step in zip(region, _digits(number, counts), strict=True))
    writes = tuple(Write(Site(each, span), point, value) for each, value in zip(storages, fill, strict=True))
    return _at_edge(number, prod(counts), Together(writes))


def _digits(number: Expr, counts: Sequence[int]) -> list[Expr]:
    return [mod(floordiv(number, prod(counts[n + 1 :])), count) for n, count in enumerate(counts)]


def _at_edge(number: Expr, count: int, body: Stmt) -> Block:
    return (Marked("edge", (_AT_BORDER,), (For(number, ZERO, const(count), ONE, (body,), LoopKind.ALL_THREADS),)),)


def copy_borders(
    storages: Sequence[Storage], region: Region, overhangs: Mapping[int, Overhang], span: Span, context: Context
) -> Block:
    """In a tile that crosses a limit, give the points just past it their values from inside.

    A corner belongs to two axes, which both write the same value there.
    """
    block: Block = ()
    for axis, (border, before, after) in overhangs.items():
        counts = [before + after if n == axis else size.integer for n, (_, size) in enumerate(region)]
        if not prod(counts):
            continue
        number = context.fresh("point")
        steps = _digits(number, counts)
        point = [add(start, step) for (start, _), step in zip(region, steps, strict=True)]
        below, above = add(sub(border.low or ZERO, before), steps[axis]), add(border.high or ZERO, steps[axis])
        point[axis] = select(lt(steps[axis], before), below, add(above, 1 - before))
        source = [overhangs[n].border.source(at) if n in overhangs else at for n, at in enumerate(point)]
        ends = [(point[axis], *region[axis]), *((source[n], *region[n]) for n in overhangs)]
        in_tile = [test for at, start, size in ends for test in (le(start, at), lt(at, add(start, size)))]
        writes = tuple(Write(Site(each, span), tuple(point), read(each, source, span)) for each in storages)
        body = If(all_of([*in_tile, ne(source[axis], point[axis])]), (Together(writes),))
        crosses = negate(border.holds(region[axis][0], sub(add(*region[axis]), 1)))
        block += (If(crosses, _at_edge(number, prod(counts), body)),)
    return block
