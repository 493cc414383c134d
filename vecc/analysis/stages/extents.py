"""The sizes and scalars that set an extent, and so steer the schedule, and which of them are best known exactly."""

from __future__ import annotations

from collections import defaultdict

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.arithmetic import can_compute, evaluate
from vecc.ir.build import sub
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, variables, walk
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.pipeline import Func, Loop, Pipeline, generator_nest
from vecc.ir.plan import ExtentSetter
from vecc.ir.types import U8

_SHORT_EXTENT = 16
"""A row, a window or a reduction up to this long fits in one thread, which can write it out if it knows the length."""
_SHORT_REDUCED_ROW = 31
"""Too short for lanes or threads to share, so that each does better to take a whole row."""
_LONGEST_FILTER = 64
"""With a constant number of taps, neighbouring points share their loads, and the stages around fit in tiles."""
_CHANNEL_NAMES = frozenset(("c", "ch", "nc", "channels"))

_Axis = tuple[str, int]
"""A function's name, and the position of one of its indices."""


def extent_setters(pipeline: Pipeline) -> tuple[ExtentSetter, ...]:
    """Any axis may hold a few channels or planes. Rows and loops gain from a constant up to a greater length."""
    in_shapes = set(variables(*(extent for buffer in pipeline.buffers for extent in buffer.shape)))
    of_rows = {buffer.shape[-1] for buffer in pipeline.buffers if len(buffer.shape) > 1}
    of_loops = loop_lengths(pipeline)
    limits = dict.fromkeys(in_shapes, MAX_CHANNELS) | dict.fromkeys(of_rows | of_loops, _SHORT_EXTENT)
    limits |= dict.fromkeys(of_rows & of_loops, _SHORT_REDUCED_ROW)
    limits |= dict.fromkeys(in_shapes & _filter_lengths(pipeline), _LONGEST_FILTER)
    limits |= dict.fromkeys(merged_sizes(pipeline), 0)
    integers = [each.variable for each in pipeline.parameters if each.variable.type.is_int]
    return tuple(ExtentSetter(each, limits[each]) for each in integers if each in limits)


def loop_lengths(pipeline: Pipeline) -> set[Expr]:
    """The sizes and scalars that the length of a generator's or an update's loop depends on."""
    return {each for func in pipeline.funcs for loop in _loops(func) for each in _in_length(loop)}


def _filter_lengths(pipeline: Pipeline) -> set[Expr]:
    """Those of the loops whose variable is added to a point's own in an index, as in `a[x + k]`."""
    found = set[Expr]()
    for func in pipeline.funcs:
        point, loops = func.update.indices if func.update else func.indices, _loops(func)
        nodes = walk(func.expressions()) if loops else ()
        sums = (each for each in nodes if each.op in (Op.ADD, Op.SUB) and each.level < DATA_LEVEL)
        terms = [dict(Knowledge().poly(each).linear_terms()) for each in sums]
        taps = {variable for own in terms if not own.keys().isdisjoint(point) for variable in own}.difference(point)
        found.update(each for loop in loops if loop.variable in taps for each in _in_length(loop))
    return found


def channel_sizes(pipeline: Pipeline) -> list[Expr]:
    """Those that most likely count an image's channels. Nothing but speed depends on this guess.

    It is the last axis of an array of small integers with rows and columns, or else has a name such as `C`. Beside
    other sizes than `H` and `W`, that name counts a network's features, of which there are many.
    """
    found = []
    for buffer in pipeline.buffers:
        sizes = {each.symbol.name.lower(): each for each in buffer.shape if each.op is Op.VAR}
        has_pixels = buffer.type.is_int and buffer.type.bytes <= 2
        if has_pixels or (len(buffer.shape) == 3 and {"h", "w"} <= sizes.keys()):
            found += [sizes[name] for name in sorted(_CHANNEL_NAMES & sizes.keys()) if len(buffer.shape) > 1]
        if buffer.type is U8 and len(buffer.shape) == 3 and not _CHANNEL_NAMES & sizes.keys():
            found += [size for name, size in sizes.items() if size is buffer.shape[-1] and name != "w"]
    return list(dict.fromkeys(found))


def merged_sizes(pipeline: Pipeline) -> set[Expr]:
    """Those that the launcher can fold into a neighbour, as `H` and `W` in `out[y, x] = f(a[y, x])`.

    A constant would only stand in the way of that.
    """
    plain, shapes = _plain_sizes(pipeline), {buffer.shape for buffer in pipeline.buffers if buffer.shape}
    merged = {shape[0] for shape in shapes if len(shapes) == len(shape) == 1} & plain
    for pair in {shape[axis : axis + 2] for shape in shapes for axis in range(len(shape) - 1)}:
        places = [[axis for axis, size in enumerate(shape) if size in pair] for shape in shapes]
        together = (shape[own[0] : own[-1] + 1] == pair for shape, own in zip(shapes, places, strict=True) if own)
        if plain.issuperset(pair) and all(together):
            merged.update(pair)
    return merged


def _plain_sizes(pipeline: Pipeline) -> set[Expr]:
    """Those along which each element comes only of the elements at its own index, whatever that index is."""
    linked: defaultdict[_Axis, set[_Axis]] = defaultdict(set)
    waiting = [axis for func in pipeline.funcs for axis in _link_axes(func, linked)]
    disturbed = set(waiting)
    while waiting:
        reached = linked[waiting.pop()] - disturbed
        disturbed |= reached
        waiting += reached
    extents = [(size, (buffer.name, axis)) for buffer in pipeline.buffers for axis, size in enumerate(buffer.shape)]
    others = [size for size, axis in extents if axis in disturbed or size.op is not Op.VAR]
    others += [expr for func in pipeline.funcs for expr in func.expressions()]
    return {size for size, _ in extents if size.op is Op.VAR}.difference(variables(*others))


def _link_axes(func: Func, linked: defaultdict[_Axis, set[_Axis]]) -> list[_Axis]:
    """Links each of its axes with those that it reads at the same index. Gives the axes that have any other use."""
    place, pure = (func.update.indices, func.update.pure) if func.update else (func.indices, func.indices)
    own = {index: (func.name, axis) for axis, index in enumerate(place) if index in pure}
    disturbed = [(func.name, axis) for axis, index in enumerate(place) if index not in pure]
    as_values = {expr for expr in func.expressions() if expr not in place} | {*(func.update or func).values}
    for node in walk(func.expressions()):
        if node.op not in (Op.CALL, Op.CURRENT):
            as_values.update(node.args)
            continue
        for axis, index in enumerate(node.args):
            read = (node.call.func.name if node.op is Op.CALL else func.name, axis)
            if index in own:
                linked[read].add(own[index])
                linked[own[index]].add(read)
            else:
                disturbed.append(read)
    return [*disturbed, *(axis for index, axis in own.items() if index in as_values)]


def _loops(func: Func) -> list[Loop]:
    nests = [generator_nest(node) for node in walk(func.expressions()) if node.op is Op.GENERATOR]
    levels = [*(func.update.nest if func.update else ()), *(level for nest in nests for level in nest)]
    return [level for level in levels if isinstance(level, Loop)]


def _in_length(loop: Loop) -> list[Expr]:
    """`range(first, first + n)` has only `n`. Where the bounds are formulas, other values are simply tried."""
    length = sub(loop.stop, loop.start)
    outside_reads = walk([length], lambda node: node.op in (Op.CALL, Op.CURRENT, Op.GENERATOR))
    found = [node for node in outside_reads if node.op is Op.VAR and node.level == LAUNCH_LEVEL]
    if length.level >= DATA_LEVEL or not all(can_compute(node.op, node.type) for node in outside_reads if node.args):
        return found
    usual = dict.fromkeys(variables(length), _SHORT_EXTENT)
    return [each for each in found if len({evaluate([length], usual | {each: value})[0] for value in (1, 100)}) > 1]
