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
from vecc.ir.expr import DATA_LEVEL, ZERO, Expr, Op
from vecc.ir.stage import unless_empty
from vecc.ir.types import I64

_LONGEST_OVERHANG = 256


def before_mirror(index: Expr, axis: tuple[Expr, Expr], known: Knowledge) -> Expr:
    """The position that the index mirrors at the ends of this axis of a region, or else the index.

    Its test may have been simplified, and does not matter: it picks the position or the mirrored one.
    """
    start, size = axis
    if index.op is not Op.SELECT or index.args[0].op is not Op.LIKELY or index.level >= DATA_LEVEL or start is not ZERO:
        return index
    (position, moved), last = index.args[1:], known.poly(unless_empty(size)).shifted(-1)
    for op, limit in ((Op.MIN, last), (Op.MAX, Poly())):
        others = [arg for arg in moved.args if known.poly(arg) != limit] if moved.op is op else []
        moved = others[0] if len(others) == 1 else moved
    for phase, rest in (moved.args, moved.args[::-1]) if moved.op is Op.MIN and moved.type is I64 else ():
        wanted = known.poly(position), last.scaled(2), last.scaled(2).minus(Poly.atom(phase))
        if phase.op is Op.MOD and (*map(known.poly, phase.args), known.poly(rest)) == wanted:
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
