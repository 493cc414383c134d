"""The shares of a row, and of the rows around it, that are worth predicting for one thread."""

from __future__ import annotations

from collections.abc import Iterator
from math import lcm, prod

from msgspec.structs import replace

from vecc.analysis.stages.reads import unrolled_trips
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op
from vecc.ir.stage import MAX_LANES
from vecc.schedule.auto.choice import USUAL_VECTOR_BYTES, WORD_BYTES
from vecc.schedule.auto.gpu.points.axes import MUCH_SHARED, SHARED, PointAxes, moves_with
from vecc.schedule.auto.gpu.points.work import Copies, ThreadWork

_MOST_OPERATIONS, _MOST_FOR_ROWS = 8000, 3500
"""In a thread's straight-line code, which bounds its registers. More rows save less than more lanes."""
_MOST_EVALUATIONS = 24_000
"""Lowering goes through the stage once for each lane and row, so this bounds the time that it takes."""
_MOST_HELD = 64
"""Values that a thread gathers, or keeps while a loop runs. Their addresses and results need registers too."""
_ROOMY, _MOST_LOADED = 96, 224
"""Words that a thread loads: so few that it has registers to spare, and so many that it spills."""
_HEAVY_OPERATIONS, _LIGHT_OPERATIONS = 1000, 100
_FEW_THREADS = 1 << 16
"""Too few to fill a GPU."""
_SHORT_ROW_BYTES, _FEWEST_STRIPS = 128, 8
_MOST_SMALL_ROWS = 64
_SHORTEST_PEELED_BYTES = 1024
"""The ends of a peeled row take up to a warp of threads, which is more than the vectors of a shorter one save."""


def along_rows(axes: PointAxes) -> list[ThreadWork]:
    """There is always at least one."""
    variant = axes.situation.variant
    if variant == "strided":
        return [next(_fitting(axes, [ThreadWork(whole=each) for each in _wholes(axes)]), ThreadWork())]
    found: list[ThreadWork] = []
    for whole in _wholes(axes):
        if not axes.is_along_rows or axes.has_masked_stores:
            found += _scalars(axes, whole)
        else:
            differ = variant == "unaligned" or (axes.first_element.level > LAUNCH_LEVEL and not axes.starts_on_boundary)
            found += _on_any_rows(axes, whole) if differ else _vectors(axes, whole)
    # A tie goes to the first, and at rounded sizes the predictor sees no last strip.
    found = [new for work in found for new in (*_on_small_planes(axes, work), work)]
    return list(dict.fromkeys(_fitting(axes, found))) or [ThreadWork()]


def _on_small_planes(axes: PointAxes, work: ThreadWork) -> Iterator[ThreadWork]:
    """Strips of rows that overlap at the end. Else most warps would have a last strip, and run its edge path too."""
    if not work.copies or work.copies.spacing != "together" or not axes.stage.is_plain:
        return
    y = work.copies.variable
    if axes.extents[y] <= _MOST_SMALL_ROWS and axes.period(y) == 1 and axes.row_sharing(y) < SHARED:
        # Sizes are rounded up, so the real one is more than half of this.
        counts = [count for count in (8, 4, 2) if 2 * count <= axes.extents[y]]
        yield from (replace(work, copies=Copies(y, count, "overlapping")) for count in counts[:2])


def _fitting(axes: PointAxes, options: list[ThreadWork]) -> Iterator[ThreadWork]:
    return (each for each in options if fits(axes, each.tile(axes), each.copies is not None))


def fits(axes: PointAxes, tile: dict[Expr, int], has_copies: bool = False) -> bool:
    """Whether a thread's code for this tile is small enough."""
    copies = prod(tile.values()) * axes.channels
    taps = max((unrolled_trips(node) or 16 for node in axes.nodes if node.op is Op.REDUCTION), default=1)
    if copies * taps > MAX_LANES or copies * len(axes.nodes) > _MOST_EVALUATIONS:
        return False
    if copies > axes.channels and max(_gathered(axes, tile), _held_words(axes, tile)) > _MOST_HELD:
        return False
    if has_copies and _words_read(axes, tile) > _MOST_LOADED:
        return False
    return axes.operations(tile) <= (_MOST_FOR_ROWS if has_copies else _MOST_OPERATIONS)


def _gathered(axes: PointAxes, tile: dict[Expr, int]) -> float:
    """Neighbouring points may well read the same elements, but nothing shows the compiler that."""
    reads = [each for each in axes.gathers if not all(motion.is_plain for motion in each.motions)]
    moving = [count for variable, count in tile.items() if any(moves_with(each, variable) for each in reads)]
    return axes.elements_read(reads, {}) * prod(moving)


def _held_words(axes: PointAxes, tile: dict[Expr, int]) -> float:
    """What is read outside a generator, and so is kept through all its terms."""
    return _words_read(axes, tile) if axes.body.inner else 0


def _words_read(axes: PointAxes, tile: dict[Expr, int]) -> float:
    """Outside any generator."""
    reads = [each for each in axes.body.accesses if not each.is_write]
    return sum(axes.elements_read([each], tile) * each.type.bytes for each in reads) / WORD_BYTES


def _wholes(axes: PointAxes) -> list[tuple[Expr, ...]]:
    """As many short variables as fit and, where that makes a long thread, also none."""
    whole: tuple[Expr, ...] = ()
    for variable in axes.short:
        if fits(axes, ThreadWork(whole=(*whole, variable)).tile(axes)):
            whole += (variable,)
    is_long = prod(axes.constants[each] for each in whole) > 9 or axes.points < 16 * _FEW_THREADS
    return [whole, ()] if whole and is_long else [whole]


def _vectors(axes: PointAxes, whole: tuple[Expr, ...]) -> Iterator[ThreadWork]:
    """For rows whose vectors can be stored whole."""
    merges = axes.can_merge_channels
    # A clamp that one pixel meets can stay in its vector, but not if that pixel is several lanes.
    if merges and _row_bytes(axes) < _SHORTEST_PEELED_BYTES and axes.edge_points(axes.channels) > axes.edge_points():
        merges = False
    usual = ThreadWork(whole=whole, channels="merged" if merges else "in the thread")
    usual = usual if axes.starts_on_boundary else replace(usual, tail="peel")
    for lanes in _lane_counts(axes, usual):
        work = replace(usual, lanes=lanes)
        yield from (replace(work, copies=each) for each in _copies(axes, work))


def _lane_counts(axes: PointAxes, work: ThreadWork) -> list[int]:
    """Whole vectors. Fewer lanes too if the reads gain nothing from them, or if the threads are long or few."""
    period, merged = axes.period(axes.x), work.channels == "merged"
    lanes = lcm(axes.vector_lanes(1 if merged else axes.channels), period)
    while lanes % 2 == 0 and not _suits_row(axes, replace(work, lanes=lanes)):
        lanes //= 2
    operations = axes.operations(replace(work, lanes=lanes).tile(axes))
    threads = axes.points // lanes // prod(axes.constants[each] for each in work.whole)
    divisors = [1]
    if axes.gathers or (threads < _FEW_THREADS and (operations > _HEAVY_OPERATIONS / 2 or axes.has_loops)):
        divisors += [2, 4, lanes]
    elif operations > _HEAVY_OPERATIONS or axes.has_loops:
        divisors += [2, 4]
    found = [lanes // each for each in divisors if lanes % each == 0 and (each == 1 or lanes // each % period == 0)]
    found += [2 * lanes] * _gains_from_longer_vectors(axes)
    # The predictor cannot foresee how many loads `ptxas` starts at once, so ties go to threads that cannot spill.
    return sorted(dict.fromkeys(found), key=lambda each: max(_loaded_words(axes, replace(work, lanes=each)), _ROOMY))


def _loaded_words(axes: PointAxes, work: ThreadWork) -> float:
    """What is realigned is in registers twice."""
    return _words_read(axes, work.tile(axes)) * (1 + (work.tail == "peel"))


def _suits_row(axes: PointAxes, work: ThreadWork) -> bool:
    """Its code must fit, and the row must be long enough that most of it is in vectors and not at their edges."""
    tile = work.tile(axes)
    lanes, row = tile[axes.x], axes.row_points
    edges = 2 * max(lanes, reach) if (reach := axes.edge_points()) else 0
    if axes.x in axes.constants:
        edges += row % lanes
    return fits(axes, tile) and 3 * edges <= row


def _is_long_filter(axes: PointAxes) -> bool:
    """Whether four neighbouring points need at most half the reads that they would apart."""
    one, four = (axes.elements_read(axes.streams, {axes.x: lanes}) for lanes in (1, 4))
    return one > 4 * axes.channels and four <= 2 * one and all(each.type.bytes <= WORD_BYTES for each in axes.streams)


def _gains_from_longer_vectors(axes: PointAxes) -> bool:
    """A filter with no rows to share its taps among, or whose rows are a loop."""
    if axes.body.inner:
        return axes.writes[-1].type.bytes >= WORD_BYTES and axes.sharing(axes.x, 4, {}) < SHARED
    return not axes.outer and axes.writes[-1].type.bytes >= WORD_BYTES and _is_long_filter(axes)


def _copies(axes: PointAxes, work: ThreadWork) -> Iterator[Copies | None]:
    """How many rows a thread takes, and of which variable."""
    candidates = axes.row_variables(work.whole)
    if not candidates or axes.has_bound_along_rows:
        yield None
        return
    y, sharing = candidates[0], axes.row_sharing(candidates[0])
    period = axes.period(y)
    if period > 1 and fits(axes, replace(work, copies=Copies(y, period)).tile(axes), has_copies=True):
        yield from (Copies(y, rows) for rows in (period, 2 * period) if rows <= max(period, 4))
        return
    operations = axes.operations(work.tile(axes))
    is_light = not axes.has_loops and operations < 3 * _LIGHT_OPERATIONS
    if sharing >= SHARED:
        # The rows share only the work of starting a thread and finding its addresses.
        is_short = not axes.has_loops and operations < _HEAVY_OPERATIONS / 2
        yield from (None, *(_apart_or_together(axes, y, 4 if is_light else 2) if is_short else ()))
        return
    most = min(axes.extents[y], _HEAVY_OPERATIONS / (1 + operations) if sharing > MUCH_SHARED else 4)
    options = [None, *(Copies(y, rows) for rows in (2, 4) if rows <= most)]
    # A tie goes to the first. Where threads stay short anyway, that should be the one with the fewest loads.
    yield from reversed(options) if is_light else options


def _apart_or_together(axes: PointAxes, y: Expr, rows: int) -> Iterator[Copies]:
    """A warp covers several short rows at once, and those should be neighbours."""
    is_apart = _row_bytes(axes) < _SHORT_ROW_BYTES and y is axes.outer[-1]
    if axes.extents[y] >= rows * (4 * axes.situation.target.warp_threads if is_apart else 1):
        yield Copies(y, rows, "a warp apart" if is_apart else "together")


def _row_bytes(axes: PointAxes) -> int:
    return axes.row_points * axes.channels * axes.writes[-1].type.bytes


def _on_any_rows(axes: PointAxes, whole: tuple[Expr, ...]) -> Iterator[ThreadWork]:
    """For rows that start anywhere. Realigning pays for narrow elements, channels and long filters."""
    is_narrow = any(each.type.bytes < WORD_BYTES for each in (*axes.streams, *axes.writes))
    has_channels = axes.channel is not None and not axes.can_merge_channels
    gains = is_narrow or has_channels or _is_long_filter(axes)
    is_short = _row_bytes(axes) < _SHORTEST_PEELED_BYTES
    vectors = list(_realigned(axes, whole)) if gains and not is_short and not axes.across else []
    if not vectors or not is_narrow or axes.gathers or axes.period(axes.x) > 1 or whole:
        yield from _scalars(axes, whole)
    yield from vectors
    yield from _short_vectors(axes, whole)


def _short_vectors(axes: PointAxes, whole: tuple[Expr, ...]) -> Iterator[ThreadWork]:
    """For rows that start on 4 or 8 bytes, as those of a 28 x 28 plane of `f16` do."""
    boundaries = axes.situation.narrow_boundaries
    lanes = min(boundaries.get(each.array.name, 0) // each.type.bytes for each in axes.writes)
    if lanes > 1 and axes.channel is None and lanes % axes.period(axes.x) == 0:
        work = ThreadWork(lanes=lanes, whole=whole)
        if _suits_row(axes, work):
            yield from (replace(work, copies=each) for each in _copies(axes, work))


def _realigned(axes: PointAxes, whole: tuple[Expr, ...]) -> Iterator[ThreadWork]:
    """Scratch has aligned rows. A buffer's are peeled, to the boundaries of one output and one row at a time."""
    if not axes.stage.array.buffer:
        yield from _vectors(axes, whole)
        return
    if len(axes.writes) > 1:
        return
    rows = axes.row_variables(())
    # Each lane's look-up takes registers for its address.
    is_plain = not axes.has_loops and not axes.has_look_ups
    usual = [ThreadWork(tail="peel", channels="merged")] * axes.can_merge_channels
    for work in usual if usual and not _is_long_filter(axes) else [*usual, ThreadWork(tail="peel")]:
        for lanes in (each for each in _lane_counts(axes, work)[:2] if each > 1):
            yield replace(work, lanes=lanes)
            is_small = axes.operations(replace(work, lanes=lanes).tile(axes)) < 3 * _LIGHT_OPERATIONS
            if rows and is_small and is_plain and axes.extents[rows[0]] >= 16 * USUAL_VECTOR_BYTES:
                yield replace(work, lanes=lanes, copies=Copies(rows[0], 4, "in step"))


def _scalars(axes: PointAxes, whole: tuple[Expr, ...]) -> Iterator[ThreadWork]:
    """Neighbouring threads take neighbouring elements, and each takes several to keep loads in flight."""
    work = ThreadWork(whole=whole)
    if axes.can_merge_channels:
        yield from _with_copies(axes, replace(work, channels="merged"))
        return
    if not axes.channel or axes.sharing(axes.channel, axes.channels, {}) < SHARED:
        yield from _with_copies(axes, work)
    if axes.channel and not axes.has_loops:
        yield from _with_copies(axes, replace(work, channels="on threads"))
    elif axes.channel:
        yield work


def _with_copies(axes: PointAxes, work: ThreadWork) -> Iterator[ThreadWork]:
    is_light = axes.operations(work.tile(axes)) < _LIGHT_OPERATIONS and not axes.has_loops
    y = next(iter(axes.row_variables(work.whole)), None)
    if y is not None and (axes.period(y) > 1 or axes.row_sharing(y) < SHARED):
        yield from (replace(work, copies=each) for each in _whole_periods_of_rows(axes, y, is_light))
    elif is_light and work.channels != "on threads" and axes.row_points >= 32 * axes.situation.target.warp_threads:
        yield replace(work, copies=Copies(axes.x, 4 if work.whole else 8, "a warp apart"))
        if axes.points >= 16 * _FEW_THREADS and not axes.gathers:
            return
    elif is_light and y is not None:
        yield from (replace(work, copies=each) for count in (8, 4) for each in _apart_or_together(axes, y, count))
    yield work


def _whole_periods_of_rows(axes: PointAxes, y: Expr, is_light: bool) -> Iterator[Copies]:
    wanted = [count for count in ((8, 4, 2) if is_light else (4, 2)) if not _leaves_long_tail(axes, y, count)]
    counts = dict.fromkeys(lcm(axes.period(y), count) for count in wanted)
    yield from (Copies(y, count) for count in counts if count <= axes.extents[y])


def _leaves_long_tail(axes: PointAxes, y: Expr, count: int) -> bool:
    """Rows past the last whole strip share nothing. Typical sizes are rounded, so the predictor cannot count them."""
    is_even = y in axes.constants and axes.constants[y] % count == 0
    return count > 2 and y is axes.outer[-1] and not is_even and axes.extents[y] < _FEWEST_STRIPS * count
