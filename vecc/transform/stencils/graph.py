"""The functions that are one formula for each point, and how they read one another, in numbers at the typical sizes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import NamedTuple

from msgspec import Struct

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.borders import Border, fill_borders, through_border, without_overflow
from vecc.analysis.stages.reads import channels_of, reduction_loops, short_axes
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, Expr, Op, variables, walk
from vecc.ir.interning import cache_of_nodes
from vecc.ir.stage import Array, Stage
from vecc.schedule.auto.sizes import TypicalSizes

_MOST_PHASES = 4


class Index(NamedTuple):
    """One axis of some reads: `(times * v + offset) // over + rest`, where `v` is a variable of the reader."""

    axes: tuple[int, ...]
    """The reader's that move it: none for a constant, and several only if it is irregular."""
    times: int = 1
    over: int = 1
    rest: Hashable = ()
    """Its terms that are known only at launch."""
    border: Border | None = None
    irregular: Expr | None = None
    """The index itself, if it has no such form."""


class Taps(Struct, eq=False):
    """Reads of one array that differ only in their constant offsets."""

    array: Array
    indices: tuple[Index, ...]
    offsets: tuple[set[int], ...]
    """On each axis."""
    points: int = 0


class StencilFunction(Struct, eq=False):
    stage: Stage
    position: int
    """Among the program's stages."""
    shape: tuple[int, ...]
    taps: list[Taps]
    nodes: int
    """Those that depend on data. Lanes share the others."""
    has_windows: bool

    @property
    def array(self) -> Array:
        return self.stage.array

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * self.array.point_bytes

    @staticmethod
    def of(stage: Stage, position: int, sizes: TypicalSizes, stand_ins: Mapping[Array, Array]) -> StencilFunction:
        """An array that has several versions is read as its stand-in, which none of the functions writes."""
        axes, nodes = dict(stage.pure), walk(stage.expressions())
        groups: dict[tuple[Array, tuple[Index, ...]], Taps] = {}
        counters = {k.variable: k.stop.integer for n in nodes if n.op is Op.REDUCTION for k in reduction_loops(n)}
        fills = {node.args[1]: borders for node in nodes if (borders := fill_borders(node))}
        calls = {(node.ref.func, node.args): fills.get(node) for node in nodes if node.op is Op.REF}
        for (source, point), filled in calls.items():
            array = stand_ins.get(source, source)
            parsed = [_index(index, axes, counters) for index in point]
            borders = filled or [None] * len(point)
            indices = tuple(
                at._replace(border=at.border or fill) for (at, _), fill in zip(parsed, borders, strict=True)
            )
            taps = groups.setdefault((array, indices), Taps(array, indices, tuple(set() for _ in point)))
            taps.points += prod(counters.get(each, 1) for each in variables(*point))
            for offsets, (_, own) in zip(taps.offsets, parsed, strict=True):
                offsets.update(own)
        size = sum(node.level >= DATA_LEVEL for node in nodes)
        return StencilFunction(stage, position, sizes.shape(stage.array), list(groups.values()), size, bool(counters))

    @property
    def transposes(self) -> bool:
        """Whether the rows of an array that it reads run down its own columns."""
        x = row_axis(self.array, len(self.shape))
        for taps in (each for each in self.taps if len(each.indices) > 1):
            along = row_axis(taps.array, len(taps.indices))
            row = taps.indices[along]
            if row.axes and x not in row.axes and not row.irregular and any(x in i.axes for i in taps.indices[:along]):
                return True
        return False

    def overlaps(self, array: Array) -> set[int]:
        """The array's axes, counted outwards from the row's, on which neighbouring points read the same element."""
        found, short = set(), short_axes(array)
        taps = [each for each in self.taps if each.array is array]
        for axis in (n for n in range(len(taps[0].indices)) if n not in short):
            moving = [(each.indices[axis], each.offsets[axis]) for each in taps if each.indices[axis].axes]
            phases = {(index.rest, at % index.times) for index, offsets in moving for at in offsets}
            positions = {(index.rest, at) for index, offsets in moving for at in offsets}
            if len(positions) > len(phases) or any(index.over > 1 or index.irregular for index, _ in moving):
                found.add(row_axis(array, len(taps[0].indices)) - axis)
        return found


def row_axis(array: Array, rank: int) -> int:
    return rank - 1 - bool(channels_of(array))


def array_bytes(array: Array, sizes: TypicalSizes) -> int:
    return prod(sizes.shape(array)) * array.point_bytes


def _index(index: Expr, axes: Mapping[Expr, int], counters: Mapping[Expr, int]) -> tuple[Index, set[int]]:
    """With its offsets. `counters` has the length of each window."""
    position, border = through_border(index)
    position, jogs = _without_phases(position)
    form = _linear_form(position) if position.level < DATA_LEVEL else None
    movers = [(variable, factor) for variable, factor in form[0] if variable not in counters] if form else []
    if form is None or len(movers) > 1 or any(variable not in axes or times < 0 for variable, times in movers):
        return Index(tuple(sorted(axes[v] for v in variables(index) if v in axes)), irregular=index), {0}
    terms, over, rest = form
    offsets = {rest.constant + over * jog for jog in jogs}
    for counter, step in (term for term in terms if term[0] in counters):
        offsets = {at + step * n for at in offsets for n in range(counters[counter])}
    if not movers:
        return Index((), rest=rest.terms), {at // over for at in offsets}
    return Index((axes[movers[0][0]],), movers[0][1], over, rest.terms, border), offsets


def _without_phases(position: Expr) -> tuple[Expr, Sequence[int]]:
    """`x // 2 + 2 * (x % 2)`, as in an upsampler, reads what `x // 2` does at the offsets 0 and 2."""
    poly = Knowledge().poly(position)
    for atom, step in poly.linear_terms() if len(poly.terms) > 1 else ():
        if atom.op is Op.MOD and atom.args[1].op is Op.CONST and 1 < atom.args[1].integer <= _MOST_PHASES:
            if set(variables(atom)) <= set(variables(rest := poly.without(atom).expr())):
                return rest, range(0, step * atom.args[1].integer, step)
    return position, (0,)


@cache_of_nodes
def _linear_form(position: Expr) -> tuple[list[tuple[Expr, int]], int, Poly] | None:
    """As `(terms + rest) // over`. Each term is a variable with its factor, and `rest` is known at launch."""
    known = without_overflow(position)
    poly, over = known.poly(simplify(position, known)), 1
    late, rest = poly.partition(lambda atoms, _: atoms[0].level > LAUNCH_LEVEL)
    quotients = [atom for atom, factor in late.linear_terms() if atom.op is Op.FLOORDIV and factor == 1]
    if quotients and quotients[0].args[1].op is Op.CONST and (over := quotients[0].args[1].integer) > 0:
        poly = poly.without(quotients[0]).scaled(over).plus(known.poly(quotients[0].args[0]))
        late, rest = poly.partition(lambda atoms, _: atoms[0].level > LAUNCH_LEVEL)
    terms = [(atom, factor) for atom, factor in late.linear_terms() if atom.op is Op.VAR]
    return (terms, over, rest) if len(terms) == len(late.terms) else None
