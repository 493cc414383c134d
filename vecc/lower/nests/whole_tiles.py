"""The boxes of whole tiles, and the code that gives them their borders. See `analysis/stages/whole_tiles.py`."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from math import gcd, prod

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.borders import Border
from vecc.analysis.stages.whole_tiles import Overhang, WholeTiles, can_be_whole
from vecc.ir.access import Blocker
from vecc.ir.build import add, all_of, coordinates_of, le, likely, lt, mul, ne, sub
from vecc.ir.errors import Span
from vecc.ir.expr import ONE, ZERO, Expr, const
from vecc.ir.layout import channel_count
from vecc.ir.stage import Nest, Producer, Region, Split
from vecc.ir.stmt import Barrier, Block, For, If, LoopKind, Marked, Site, Stmt, Storage, Together, Write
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
    point = tuple(add(start, step) for (start, _), step in zip(region, coordinates_of(number, counts), strict=True))
    writes = tuple(Write(Site(each, span), point, value) for each, value in zip(storages, fill, strict=True))
    return _at_edge(number, prod(counts), Together(writes))


def _at_edge(number: Expr, count: int, body: Stmt) -> Block:
    return (Marked("edge", (_AT_BORDER,), (For(number, ZERO, const(count), ONE, (body,), LoopKind.ALL_THREADS),)),)


def copy_borders(
    storages: Sequence[Storage], region: Region, overhangs: Mapping[int, Overhang], span: Span, context: Context
) -> Block:
    """In a tile that crosses a limit, give the points just past it their values from inside.

    The axes take turns, each with a barrier after it, so a corner is copied from what an earlier one has copied.
    """
    block: Block = ()
    for axis, (border, before, after) in overhangs.items():
        first, last = region[axis][0], sub(add(*region[axis]), 1)
        sides = [(before, le(border.low, first), sub(border.low, before))] if border.low and before else []
        sides += [(after, le(last, border.high), add(border.high, 1))] if border.high and after else []
        for count, is_clear, start in sides:
            strip = (*region[:axis], (start, const(count)), *region[axis + 1 :])
            # On the other side of the test, the strip's own tests would be merged with it, and every tile would pay.
            block += (If(is_clear, (), _copy_strip(storages, strip, axis, border, region[axis], span, context)),)
        block += (Barrier(),) if sides else ()
    return block


def _copy_strip(
    storages: Sequence[Storage],
    strip: Region,
    axis: int,
    border: Border,
    tile: tuple[Expr, Expr],
    span: Span,
    context: Context,
) -> Block:
    """`tile` has the start and size of the tile on that axis. A strip of whole rows is copied in vectors."""
    counts = [size.integer for _, size in strip]
    row = len(counts) - 1 - bool(channel_count(tuple(size for _, size in strip)) and axis < len(counts) - 1)
    lanes = [1] * row + [1 if axis >= row else gcd(counts[row], 16 // max(each.type.bytes for each in storages))]
    lanes += counts[row + 1 :]
    number, steps = context.fresh("point"), [count // n for count, n in zip(counts, lanes, strict=True)]
    offsets = [context.fresh("lane") if n > 1 else ZERO for n in lanes]
    parts = zip(strip, coordinates_of(number, steps), lanes, offsets, strict=True)
    point = [add(add(start, mul(step, n)), offset) for (start, _), step, n, offset in parts]
    source = [*point[:axis], border.source(point[axis]), *point[axis + 1 :]]
    body: Stmt = Together(tuple(Write(Site(each, span), tuple(point), read(each, source, span)) for each in storages))
    for n, offset in zip(lanes[::-1], offsets[::-1], strict=True):
        body = For(offset, ZERO, const(n), ONE, (body,), LoopKind.VECTOR) if n > 1 else body
    in_tile = [test for at in (point[axis], source[axis]) for test in (le(tile[0], at), lt(at, add(*tile)))]
    return _at_edge(number, prod(steps), If(all_of([*in_tile, ne(source[axis], point[axis])]), (body,)))
