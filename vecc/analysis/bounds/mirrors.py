"""What a tile reads of a function through a mirror at the function's own edges.

Positions from `a` to `a + n - 1` that touch the image are mirrored into the `n` points that lie nearest inside it.
"""

from __future__ import annotations

from collections.abc import Sequence

from vecc.analysis.bounds.boxes import Box, Footprint
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import add, maximum, minimum, sub
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, ZERO, Expr, Op, walk
from vecc.ir.stage import unless_empty
from vecc.ir.types import I64

_LONGEST_OVERHANG = 256


def before_mirror(index: Expr, axis: tuple[Expr, Expr], known: Knowledge) -> Expr:
    """The position that the index mirrors at the ends of this axis of a region, or else the index.

    Only `moved_inside` makes such a choice, so its shape is proof, whatever was since simplified out of its tests.
    """
    start, size = axis
    if index.op is not Op.SELECT or index.args[0].op is not Op.LIKELY or index.level >= DATA_LEVEL or start is not ZERO:
        return index
    position, period = index.args[1], known.poly(unless_empty(size)).shifted(-1).scaled(2)
    for node in walk([index.args[2]], lambda each: each.op not in (Op.MIN, Op.MAX)):
        for phase, rest in (node.args, node.args[::-1]) if node.op is Op.MIN and node.type is I64 else ():
            is_phase = phase.op is Op.MOD and phase.args[1].level <= LAUNCH_LEVEL
            wanted = known.poly(position), period, period.minus(Poly.atom(phase))
            if is_phase and (*map(known.poly, phase.args), known.poly(rest)) == wanted:
                return position
    return index


def mirrored_footprint(box: Box, indices: Sequence[Expr], axis: tuple[Expr, Expr]) -> Footprint | None:
    """Of the indices that lie in this axis of a region. None unless some are mirrored, and a constant bounds it."""
    known, last = box.known, sub(unless_empty(axis[1]), 1)
    positions = [before_mirror(index, axis, known) for index in indices]
    if positions == list(indices) or not (plain := box.footprint(positions)).size:
        return None
    # Positions that lie wholly outside must reach back to the image.
    ends = (sub(plain.low, last), sub(1 - plain.size, plain.low))
    before, after = (max(known.greatest(known.poly(simplify(end, known))), 0) for end in ends)
    if max(before, after) > _LONGEST_OVERHANG:
        return None
    size = before + plain.size + after
    low = simplify(maximum(minimum(sub(plain.low, before), sub(last, size - 1)), 0), known)
    return Footprint(low, add(low, size - 1), size)
