"""Moving lanes between vectors. A scalar counts as a vector of one lane."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from vecc.ir.build import bitcast, cast
from vecc.ir.expr import Expr, Op, const, make
from vecc.ir.types import Type, type_of
from vecc.lower.memory.loads import lane_of

Pick = tuple[Expr, int]
"""A vector, and one of its lanes."""


def vector_of(scalars: Sequence[Expr]) -> Expr:
    return make(Op.VECTOR, scalars[0].type.vector(len(scalars)), tuple(scalars)) if len(scalars) > 1 else scalars[0]


def shuffled(a: Expr, lanes: Iterable[int], b: Expr | None = None) -> Expr:
    """The lanes count through `a` and then `b`, which has the same type."""
    lanes, count = tuple(lanes), a.type.lanes
    if lanes == tuple(range(count)):
        return a
    pair = (a, b or a)
    if len(lanes) > 1 and any(map(_is_odd_shuffle, pair)):
        return gathered([(pair[lane // count], lane % count) for lane in lanes])
    if count == 1 or len(lanes) == 1:
        return vector_of([lane_of(pair[lane // count], lane % count) for lane in lanes])
    return make(Op.SHUFFLE, a.type.vector(len(lanes)), pair, lanes)


def _is_odd_shuffle(vector: Expr) -> bool:
    """LLVM takes a chain of shuffles apart lane by lane, unless each has a power of two of them."""
    return vector.op is Op.SHUFFLE and vector.type.lanes.bit_count() > 1


def _origin(vector: Expr, lane: int) -> Pick:
    while _is_odd_shuffle(vector):
        side, lane = divmod(vector.lanes[lane], vector.args[0].type.lanes)
        vector = vector.args[side]
    return vector, lane


def converted(vector: Expr, element: Type) -> Expr:
    """The vector with its lanes cast to `element`.

    Every second byte, widened to 16 bits, needs no shuffle: it is the same bits read as 16-bit lanes, and shifted. The
    same goes for every fourth.
    """
    own, count = vector.type.element, vector.type.lanes
    if vector.op is Op.SHUFFLE and own.is_int and element.is_int:
        source, (first, second, *_) = vector.args[0], vector.lanes
        step = second - first
        is_field = first < step and vector.lanes == tuple(range(first, step * count, step))
        if (
            is_field
            and step in (2, 4)
            and own.bits * step <= min(2 * element.bits, 32)
            and source.type.lanes == step * count
        ):
            word = type_of(own.kind, own.bits * step, 1)
            fields = bitcast(source, word.vector(count))
            for op, bits in ((Op.SHL, (step - 1 - first) * own.bits), (Op.SHR, word.bits - own.bits)):
                fields = make(op, fields.type, (fields, vector_of([const(bits, word)] * count)))
            vector = fields
    return cast(vector, element.vector(count))


def gathered(picks: Sequence[Pick]) -> Expr:
    """The vector of these lanes, by shuffles unless they come from too many vectors."""
    picks = [_origin(*pick) for pick in picks]
    sources = list(dict.fromkeys(source for source, _ in picks))
    if len(sources) == len(picks) and (column := column_of(picks)):
        return column
    if 2 * len(sources) > len(picks):
        return vector_of([lane_of(*pick) for pick in picks])
    whole, starts = _joined(sources)
    return shuffled(whole, [starts[source] + lane for source, lane in picks])


def _joined(sources: Sequence[Expr]) -> tuple[Expr, dict[Expr, int]]:
    """One vector that holds them all, and the lane at which each starts."""
    if len(sources) == 1:
        return sources[0], {sources[0]: 0}
    half = 1 << (len(sources) - 1).bit_length() - 1
    (a, in_a), (b, in_b) = _joined(sources[:half]), _joined(sources[half:])
    count = 1 << (max(a.type.lanes, b.type.lanes) - 1).bit_length()
    a, b = (shuffled(each, [lane % each.type.lanes for lane in range(count)]) for each in (a, b))
    return shuffled(a, range(2 * count), b), in_a | {source: count + start for source, start in in_b.items()}


def column_of(picks: Sequence[Pick]) -> Expr | None:
    """If the picks are the same lane of several vectors: that column of their transpose, which all columns share."""
    (first, lane), count = picks[0], len(picks)
    is_column = all(source.type is first.type and own == lane for source, own in picks)
    if not is_column or first.type.lanes == 1 or count.bit_count() > 1:
        return None
    rows = [source for source, _ in picks]
    while (half := len(rows) // 2) > 0:
        width = rows[0].type.lanes
        alternating = [side + n for n in range(width) for side in (0, width)]
        rows = [shuffled(a, alternating, b) for a, b in zip(rows[:half], rows[half:], strict=True)]
    return shuffled(rows[0], range(lane * count, (lane + 1) * count))
