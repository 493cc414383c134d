"""Tiles for a stage with a read that runs across the rows that it writes, as in a transpose or any other permute."""

from __future__ import annotations

from collections.abc import Iterator
from math import gcd

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.reads import channels_of, reads_along, unrolled_trips
from vecc.cost.resources import SECTOR_BYTES
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, variables
from vecc.ir.pipeline import StageName
from vecc.schedule.auto.choice import COALESCED, USUAL_VECTOR_BYTES, ChosenLoops, part_of
from vecc.schedule.auto.gpu.points.axes import PointAxes, is_stream
from vecc.schedule.auto.gpu.points.rows import fits
from vecc.schedule.auto.gpu.points.work import Copies, ThreadWork
from vecc.schedule.auto.sizes import power_of_two_above

_BLOCK_THREADS, _SIDE, _ROWS_OF_THREADS = 128, 32, 4
_MOST_STAGED = 3


def across_rows(axes: PointAxes) -> Iterator[tuple[str, ChosenLoops]]:
    if (y := _transposed(axes)) is None or axes.situation.variant == "strided":
        return
    if axes.situation.variant != "unaligned":
        yield from _in_registers(axes, y)
    elif not axes.has_loops and (staged := _worth_staging(axes, y)):
        yield "a tile in shared memory", _through_shared_memory(axes, y, staged)


def _transposed(axes: PointAxes) -> Expr | None:
    """The variable that the reads run along, if a thread's code is straight."""
    if axes.across is None or not axes.is_along_rows:
        return None
    are_short = not axes.stage.loops and all(unrolled_trips(n) for n in axes.nodes if n.op is Op.REDUCTION)
    return axes.across if are_short or not axes.has_loops else None


def _pixel_bytes(axes: PointAxes, y: Expr) -> int:
    """The least among the reads that run along `y`."""
    return min(each.type.bytes * (channels_of(each.array) or 1) for each in axes.gathers if is_stream(each, y))


def with_a_sector_each(axes: PointAxes) -> list[ThreadWork]:
    """A thread loads a sector across the rows, and a warp's scalar stores are neighbours, however odd those rows."""
    if (y := _transposed(axes)) is None or axes.situation.variant != "unaligned":
        return []
    sector = SECTOR_BYTES // _pixel_bytes(axes, y)
    counts = dict.fromkeys(min(count, axes.extents[y]) for count in (sector, sector // 2))
    return [ThreadWork(copies=Copies(y, rows)) for rows in counts if rows > 1 and fits(axes, {y: rows})]


def _in_registers(axes: PointAxes, y: Expr) -> Iterator[tuple[str, ChosenLoops]]:
    """A thread loads vectors along `y`, and stores vectors along `x`."""
    x, pixel_bytes = axes.x, _pixel_bytes(axes, y)
    rows, lanes = max(USUAL_VECTOR_BYTES // gcd(USUAL_VECTOR_BYTES, pixel_bytes), 2), axes.vector_lanes(axes.channels)
    rows, lanes = (min(count, axes.constants.get(v) or count) for v, count in ((y, rows), (x, lanes)))
    while rows > 1 and not fits(axes, {y: rows, x: lanes}):
        rows, lanes = (rows // 2, lanes) if rows >= lanes else (rows, lanes // 2)
    # Eight threads by four use whole sectors both along the rows written and along those read.
    tall, wide = (power_of_two_above(-(-axes.extents[v] // count)) for v, count in ((y, rows), (x, lanes)))
    width = min(wide, max(8, _BLOCK_THREADS // tall))
    choice = _with_others_on_blocks(axes, y)
    ys, xs = ([part_of(v, part, axes.stage) for part in ("block", "thread", "lane")] for v in (y, x))
    if axes.channel:
        choice.add("vectorize", axes.channel)
    choice.add("split", y, y, ys[2], rows)
    choice.add("split", x, x, xs[2], lanes, tail="spread")
    choice.add("reorder", y, x, ys[2], xs[2])
    choice.add("unroll", ys[2])
    choice.add("vectorize", xs[2])
    choice.add("gpu_tile", y, x, ys[0], xs[0], ys[1], xs[1], min(tall, _BLOCK_THREADS // width), width)
    yield f"{rows} by {lanes} in registers", choice
    if tall * wide < 4 * _BLOCK_THREADS:
        # Planes are so small that a block should take several, which the launcher sees to.
        small = ChosenLoops(choice.stage, [each for each in choice.directives if not each.name.startswith("gpu_")])
        yield f"{rows} by {lanes} in registers, several planes a block", small


def _with_others_on_blocks(axes: PointAxes, y: Expr) -> ChosenLoops:
    """A grid has only one axis for all the variables but `x` and `y`."""
    choice, others = ChosenLoops(axes.stage.name), [each for each in axes.outer if each is not y]
    order = [*others, y, axes.x]
    if order != [each for each in axes.extents if each in order]:
        choice.add("reorder", *order)
    for other in others[1:]:
        choice.add("fuse", others[0], other, others[0])
    if others:
        choice.add("gpu_blocks", others[0])
    return choice


def _worth_staging(axes: PointAxes, y: Expr) -> list[Expr]:
    """The transposed reads, if they are few and move by one element for each step of the stage."""

    def is_plain(call: Expr) -> bool:
        terms = [term for index in call.args for term in Knowledge().poly(index).terms]
        moving = [(atoms, step) for atoms, step in terms if atoms[0].level > LAUNCH_LEVEL]
        by_one = all(len(atoms) == 1 and atoms[0].op is Op.VAR and abs(step) == 1 for atoms, step in moving)
        return by_one and all(len(set(variables(index)) & {axes.x, y}) < 2 for index in call.args)

    transposed = [call for call in reads_along(axes.stage.calls(), y) if axes.x in variables(*call.args[:-1])]
    plain = [call for call in transposed if is_plain(call) and not channels_of(call.ref.func)]
    return plain if not axes.channel and not axes.stage.nest and len(plain) <= _MOST_STAGED else []


def _through_shared_memory(axes: PointAxes, y: Expr, reads: list[Expr]) -> ChosenLoops:
    """A tile is read along its rows, and then across them from shared memory."""
    choice = _with_others_on_blocks(axes, y)
    ys, xs = ([part_of(v, part, axes.stage) for part in ("block", "thread", "copy")] for v in (y, axes.x))
    choice.add("tile", y, axes.x, ys[0], xs[0], ys[1], xs[1], _SIDE, _SIDE)
    choice.add("split", ys[1], ys[2], ys[1], _ROWS_OF_THREADS)
    choice.add("reorder", ys[1], xs[1], ys[2])
    choice.add("unroll", ys[2])
    choice.add("gpu_threads", ys[1], xs[1])
    choice.add("gpu_blocks", ys[0], xs[0])
    for call in reads:
        down = next(f"_{axis}" for axis, index in enumerate(call.args) if axes.x in variables(index))
        copy = ChosenLoops(StageName(f"{call.ref.func.name}@{len(choice.staged)}"), reason=COALESCED)
        copy.add("split", down, "copy", down, _ROWS_OF_THREADS)
        copy.add("unroll", "copy")
        copy.add("gpu_threads", down, f"_{len(call.args) - 1}")
        choice.staged.append((call, xs[0], copy))
    return choice
