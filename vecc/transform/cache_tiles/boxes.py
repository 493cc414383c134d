"""How much of each function one tile of the host needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from vecc.analysis.bounds.boxes import Footprint, enclosing, regions_read
from vecc.analysis.bounds.mirrors import before_mirror
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.borders import through_border, without_overflow
from vecc.analysis.stages.reads import reduction_loops
from vecc.ir.build import add
from vecc.ir.expr import LAUNCH_LEVEL, ZERO, Expr, Op, Role, const, rewrite, var, variables, walk
from vecc.ir.stage import Array, Stage
from vecc.schedule.auto.sizes import TypicalSizes

_SAMPLE_SIDE = 2**10 * 3**2 * 5 * 7
"""Footprints are found once, for a tile of this side, which the usual factors of resampling divide."""
_BEYOND_SAMPLES = 2**40
_STEADY = frozenset((Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.SHL, Op.SHR, Op.FLOORDIV, Op.MIN, Op.MAX))
_SHORT_AXIS, _LONGEST_WHOLE_AXIS = 32, 256


class Reach(NamedTuple):
    """One axis of a function: a tile that has `n` values of the host's `variable` needs `scale * n + margin` points."""

    footprint: Footprint
    """In the sample tile."""
    variable: Expr | None
    scale: Fraction
    margin: int


Box = list[Reach]


def whole(count: int) -> Reach:
    return Reach(Footprint(ZERO, const(count - 1), count), None, Fraction(), count)


def along(variable: Expr) -> Reach:
    first = _corner(variable)
    return Reach(Footprint(first, add(first, _SAMPLE_SIDE - 1), _SAMPLE_SIDE), variable, Fraction(1), 0)


def _corner(variable: Expr) -> Expr:
    """The first value of one of the host's variables in a tile."""
    return var(f"{variable.symbol.name}.first", Role.DERIVED, serial=variable.symbol.serial)


def moving_variables(box: Box) -> list[Expr]:
    return [each.variable for each in box if each.variable]


def box_read(
    array: Array, users: Mapping[Stage, Box], moving: Sequence[Expr], known: Knowledge, sizes: TypicalSizes
) -> Box | None:
    """None unless its long axes move with the host's variables `moving`, in the same order."""
    extents = [extent for _, extent in array.region or ()]
    short = {n: e.integer for n, e in enumerate(extents) if e.op is Op.CONST and e.integer <= _SHORT_AXIS}
    regions = []
    for bordered, own in users.items():
        user = _clear_of_borders(bordered, array)
        calls = [call for call in user.calls() if call.ref.func is array]
        if not _are_steady(user, [index for call in calls for n, index in enumerate(call.args) if n not in short]):
            return None
        tile = zip(user.assignments[0].indices, own, strict=True)
        ends = {variable: (reach.footprint.low, reach.footprint.high) for variable, reach in tile}
        regions.append(regions_read(user, ends, known, [array])[array])
    box = []
    for n, footprints in enumerate(zip(*regions, strict=True)):
        if (reach := whole(short[n]) if n in short else _reach(enclosing(footprints, known), moving, sizes)) is None:
            return None
        box.append(reach)
    return box if moving_variables(box) == list(moving) else None


def _clear_of_borders(stage: Stage, array: Array) -> Stage:
    """With its reads of the array as they are in the interior. A clamp or a mirror makes a tile reach no further."""

    def position(index: Expr, axis: tuple[Expr, Expr]) -> Expr:
        at, border = through_border(index)
        return at if border and border.kind == "clamp" else before_mirror(index, axis, without_overflow(index))

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        is_read = node.op is Op.REF and node.ref.func is array
        return node.with_args(tuple(map(position, args, array.region)) if is_read and array.region else args)

    done: dict[Expr, Expr] = {}
    return stage.map(lambda expr: rewrite(expr, rule, done))


def _are_steady(stage: Stage, indices: Sequence[Expr]) -> bool:
    """Whether they reach as far in every tile, or less far at an edge, so that one sample gives the size of all."""
    reductions = [node for node in walk(stage.expressions()) if node.op is Op.REDUCTION]
    loops = [*stage.loops, *(loop for node in reductions for loop in reduction_loops(node))]
    counters = [loop.variable for loop in loops if max(loop.start.level, loop.stop.level) <= LAUNCH_LEVEL]
    allowed = {*stage.assignments[0].indices, *counters}
    for node in walk(indices, lambda node: node.level <= LAUNCH_LEVEL):
        scales_at_run_time = node.op in (Op.MUL, Op.FLOORDIV, Op.SHL, Op.SHR) and all(arg.level for arg in node.args)
        if scales_at_run_time or not (node.op in _STEADY or node in allowed):
            return False
    return True


def _reach(footprint: Footprint, moving: Sequence[Expr], sizes: TypicalSizes) -> Reach | None:
    used = variables(footprint.low, footprint.high)
    followed = [variable for variable in moving if _corner(variable) in used]
    if footprint.size is None or len(followed) > 1:
        return None
    if not followed:
        return Reach(footprint, None, Fraction(), footprint.size) if footprint.size <= _LONGEST_WHOLE_AXIS else None
    large = {each: _BEYOND_SAMPLES for each in used if each.symbol.role is Role.SIZE}
    here, next_tile = (sizes.value(footprint.low, large | {_corner(followed[0]): n * _SAMPLE_SIDE}) for n in (1, 2))
    step = abs(next_tile - here)
    return Reach(footprint, followed[0], Fraction(step, _SAMPLE_SIDE), footprint.size - step) if step else None
