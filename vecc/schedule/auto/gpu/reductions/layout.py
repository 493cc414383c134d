"""How the variables of a reduction, or of an update, move through the array that it reads most of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import gcd, inf, prod
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.stages.dependence import independent_variables, running_reads
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import (
    calls_in,
    constant_count,
    free_variables,
    reduction_loops,
    reductions_around,
    unrolled_trips,
)
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, dependents, substitute, variables, walk
from vecc.ir.folds import is_long_list
from vecc.ir.layout import MAX_CHANNELS
from vecc.ir.pipeline import Guard, Loop
from vecc.ir.stage import Stage
from vecc.schedule.auto.features.bodies import AccessPattern, Body, Features
from vecc.schedule.auto.features.motion import moved_by
from vecc.schedule.auto.sizes import power_of_two_below
from vecc.schedule.directives.legality import stage_order
from vecc.schedule.directives.partials import loop_names

BLOCK_THREADS = 256
FILLING_THREADS = 1 << 17
"""With a few loads in flight each, so many threads keep any GPU's memory busy."""
IN_FLIGHT = 4
"""Vectors that a thread loads before it waits. It takes twice as many scalars."""
_MOST_BYTES_IN_FLIGHT = 256
_SHORTEST_RUN_OF_A_LIST = 1 << 17
_NODE_BUDGET = 2500
"""About how many operations one trip of a thread's loop may have."""


class Walk(Struct, frozen=True):
    """One variable, at the typical sizes."""

    loop: Loop
    name: str
    extent: int
    stride_bytes: float
    """Infinite if it does not move the reads, or scatters them."""
    is_term: bool
    """Its values meet in one result."""
    position: int
    """Among the loops as they are written."""

    @property
    def is_channel(self) -> bool:
        return self.extent <= MAX_CHANNELS and constant_count(self.loop) is not None


class WalkLayout(Struct, frozen=True, dict=True):
    exprs: Sequence[Expr]
    """What one term evaluates."""
    walks: list[Walk]
    """With the shortest stride first."""
    indices: tuple[Expr, ...]
    """Of one of those reads."""
    element_bytes: int
    is_reused: bool
    """Several results read each element, as in a product of matrices."""

    @property
    def terms(self) -> list[Walk]:
        return [each for each in self.walks if each.is_term]

    @property
    def results(self) -> list[Walk]:
        return [each for each in self.walks if not each.is_term]

    @property
    def term_count(self) -> int:
        return prod(each.extent for each in self.terms)

    @property
    def result_count(self) -> int:
        return prod(each.extent for each in self.results)

    @property
    def is_along_rows(self) -> bool:
        return self.walks[0].is_term

    @cached_property
    def channel(self) -> Walk | None:
        """The innermost variable, if it has a few values that lie packed into the next, as RGB does in RGBA."""
        first, second = self.walks[0], self.walks[min(1, len(self.walks) - 1)]
        is_packed = first.extent * first.stride_bytes <= second.stride_bytes <= MAX_CHANNELS * first.stride_bytes
        return first if first.is_channel and is_packed else None

    @cached_property
    def of_each_term(self) -> set[Expr]:
        return dependents((each.loop.variable for each in self.terms), walk(self.exprs))

    @cached_property
    def nodes(self) -> int:
        """The operations for one term."""
        return sum((unrolled_trips(node) or 1) * 4 if node.op is Op.REDUCTION else 1 for node in self.of_each_term)

    def aligned_lanes(self, along: Walk, lanes: int) -> int:
        """The most, up to `lanes`, whose vectors are aligned if the array's rows are. It is 2 in `a[10 * g + k]`."""
        known, variable = Knowledge(), along.loop.variable
        for index in (each for each in self.indices if variable in variables(each)):
            if step := known.poly(index).coefficient(variable):
                first = known.poly(substitute(index, {variable: along.loop.start}))
                lanes = gcd(lanes * abs(step), known.congruence(Poly(first.terms)).divisor) // abs(step) or 1
        return lanes

    def lanes(self, along: Walk, vector_bytes: int) -> int:
        """The fewest values of the variable that make whole vectors, or 1 if they lie too far apart."""
        stride = along.stride_bytes
        if stride > max(vector_bytes, MAX_CHANNELS * self.element_bytes * bool(self.channel)):
            return 1
        lanes = vector_bytes // gcd(vector_bytes, round(stride)) if stride >= 1 else round(vector_bytes / stride)
        return min(power_of_two_below(lanes), power_of_two_below(along.extent), 2 * vector_bytes)


class ReductionLayout(WalkLayout, frozen=True):
    node: Expr

    @property
    def result_channel(self) -> Walk | None:
        """As in the mean of each colour. A thread can then take whole pixels along a row."""
        is_alone = self.channel and not self.is_along_rows and self.walks[1].is_term
        return self.channel if is_alone and not self.node.reduction.is_second_pass else None

    @property
    def has_dependent_bounds(self) -> bool:
        """Whether the bounds of one of its loops need another's variable."""
        bounds = (bound for each in self.terms for bound in (each.loop.start, each.loop.stop))
        return not set(self.node.reduction.variables).isdisjoint(variables(*bounds))


def in_flight(layouts: Sequence[WalkLayout], lanes: int, steps: int) -> int:
    """How many of its steps a thread should take at once, as far as its registers and the code's size allow."""
    reads = {(n.ref.func, n.type, n.args[-1:]) for n in layouts[0].of_each_term if n.op is Op.REF}
    room = _NODE_BUDGET // (lanes * max(1, sum(each.nodes for each in layouts)))
    room = min(room, _MOST_BYTES_IN_FLIGHT // (lanes * max(1, sum(type.bytes for _, type, _ in reads))))
    return power_of_two_below(min(IN_FLIGHT * (2 if lanes == 1 else 1), steps, room))


def layouts_of(stage: Stage, features: Features) -> list[ReductionLayout]:
    """Of each reduction that threads could share, the largest first. None unless each has a value for each point."""
    if not all(isinstance(each, Guard) and each.condition.level <= LAUNCH_LEVEL for each in stage.nest):
        return []
    nodes = reductions_in(*stage.expressions())
    long = [node for node in nodes if is_long(node) and not reductions_around(node, nodes)]
    long = long or [node for node in nodes if node.reduction.is_second_pass]
    layouts = [layout_of(node, stage, features) for node in long]
    results = {variable for variable, axis in stage.pure if features.sizes.shape(stage.array)[axis] > 1} if long else ()
    # Each thread of a team would run the other reductions too, and read what its first thread overwrites.
    if running_reads(*nodes) or any(not set(free_variables(node)).issuperset(results) for node in long):
        return []
    return sorted(layouts, key=lambda each: -each.term_count * each.element_bytes)


def most_runs(layout: ReductionLayout) -> float:
    """For two passes. Each run of a long `topk` costs much beside its terms."""
    return layout.term_count / _SHORTEST_RUN_OF_A_LIST if is_long_list(layout.node.reduction.fold) else inf


def is_long(node: Expr) -> bool:
    return not (unrolled_trips(node) or node.reduction.block_loops or node.reduction.is_window)


def layout_of(node: Expr, stage: Stage, features: Features) -> ReductionLayout:
    root, free = features.body(stage), free_variables(node)
    body = next(each for each in _bodies(root) if node in each.reductions)
    pure = [loop for loop in stage.pure_loops(stage.array.region or ()) if loop.variable in free]
    loops = [_Named(loop, loop.variable.symbol.name, loop.variable, False) for loop in pure]
    # Copies of one generator share a body, which has the variables of the first.
    loops += [_Named(*each, True) for each in zip(reduction_loops(node), loop_names(node), body.variables, strict=True)]
    reads = [access for each in _bodies(body) for access in each.accesses]
    return ReductionLayout(**asdict(_layout(node.args, loops, reads, root)), node=node)


def layout_of_update(stage: Stage, features: Features) -> WalkLayout:
    root, independent = features.body(stage), independent_variables(stage)
    own = stage.all_loops()
    names = [axis.name for axis in stage_order(stage, (), "root")[1].roots]
    loops = [
        _Named(each, name, each.variable, each.variable not in independent)
        for each, name in zip(own, names, strict=True)
    ]
    return _layout(stage.expressions(), loops, [each for each in root.accesses if each.array is not stage.array], root)


class _Named(NamedTuple):
    loop: Loop
    name: str
    in_features: Expr
    is_term: bool


def _layout(exprs: Sequence[Expr], loops: Sequence[_Named], reads: Sequence[AccessPattern], root: Body) -> WalkLayout:
    extents = {v: n for each in _bodies(root) for v, n in zip(each.variables, each.extents, strict=True)}

    def bytes_read(access: AccessPattern) -> float:
        """A mask of bits, read at `k // 32`, must not count as much as the data that it is for."""
        slopes = {variable: abs(slope) for motion in access.motions for variable, slope in motion.slopes}
        counts = (extents.get(each, 1) * min(1, slopes.get(each, 1)) for each in moved_by(access.motions))
        return access.type.bytes * prod(counts)

    main = max(reads, key=bytes_read, default=None)
    strides = _strides(main) if main else {}
    walks = [
        Walk(loop, name, extents[variable], strides.get(variable, inf), is_term, position)
        for position, (loop, name, variable, is_term) in enumerate(loops)
    ]
    walks.sort(key=lambda each: (each.extent == 1, each.stride_bytes, -each.position))
    points, read = prod(each.extent for each in walks), prod(main.shape) if main else inf
    calls = [call for call in calls_in(*exprs) if main and call.ref.func is main.array]
    return WalkLayout(exprs, walks, calls[0].args if calls else (), main.type.bytes if main else 4, points > 2 * read)


def _bodies(body: Body) -> Iterator[Body]:
    yield body
    for inner in body.inner:
        yield from _bodies(inner)


def _strides(access: AccessPattern) -> dict[Expr, float]:
    strides, axis_bytes = dict[Expr, float](), access.type.bytes
    for motion, extent in zip(reversed(access.motions), reversed(access.shape), strict=True):
        for variable, slope in motion.slopes:
            strides[variable] = strides.get(variable, 0) + slope * axis_bytes
        axis_bytes *= extent
    return strides
