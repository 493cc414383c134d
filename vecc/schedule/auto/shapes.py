"""The shapes that compiled output must not be slow at, such as tall, wide and small, as classes of a program's sizes.

The sizes of its main buffer make two groups: the *length* of its loops or else of its rows, and the *count* of those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vecc.analysis.stages.extents import loop_lengths, merged_sizes
from vecc.ir.build import all_of, any_of, le, product
from vecc.ir.expr import Expr, Role, variables
from vecc.ir.pipeline import Pipeline
from vecc.ir.plan import Condition
from vecc.ir.printer import show

Bounds = tuple[int, int | None]
"""The least and the greatest, if there is one."""

_FEW, _SOME, _MANY, _NOT_FEW = (0, 128), (129, 1024), (1025, None), (129, None)
"""A block for each of few rows does not fill a GPU, nor does a warp for each of some."""
_CLASSES: tuple[tuple[str, Bounds, Bounds, int, int], ...] = (
    # A name, its lengths and counts, and the doublings of a typical length and count.
    ("long", (2049, 16384), _MANY, 13, 11),
    ("longest", (16385, None), _MANY, 16, 11),
    ("short", (257, 2048), _NOT_FEW, 10, 14),
    ("shorter", (17, 256), _NOT_FEW, 7, 17),
    ("tall", (0, 16), _NOT_FEW, 3, 21),
    ("wide", (16385, None), _FEW, 18, 4),
    ("broad", (16385, None), _SOME, 16, 8),
    ("some", (2049, 16384), _SOME, 13, 8),
    ("few", (2049, 16384), _FEW, 13, 4),
    ("small", (0, 2048), _FEW, 10, 4),
)
_EXTREMES = ("tall", "wide")


class Shape(NamedTuple):
    name: str
    sizes: dict[str, int]
    """Typical ones."""
    formulas: tuple[Expr, Expr]
    """Of the count and the length."""
    bounds: tuple[Bounds, Bounds]


def shapes_to_cover(pipeline: Pipeline) -> list[Shape]:
    """They do not overlap. A program that the launcher runs as one row has none, since its grid fits any size.

    Without a loop of run-time length there is a thread for each point, and only the extremes can be slow.
    """
    main = max((variables(*buffer.shape) for buffer in pipeline.buffers), key=len)
    sizes = [each for each in main if each.symbol.role is Role.SIZE]
    if merged_sizes(pipeline).issuperset(sizes):
        return []
    in_loops = [each for each in sizes if each in loop_lengths(pipeline)]
    of_length = in_loops if 0 < len(in_loops) < len(sizes) else sizes[-1:]
    of_count = [each for each in sizes if each not in of_length]
    shapes = []
    for name, lengths, counts, length, count in _CLASSES:
        is_distinct = of_count or (counts is _FEW and lengths[1])  # With one size, the longest is the usual shape.
        if is_distinct and (in_loops or name in _EXTREMES):
            typical = _shared(of_length, length) | _shared(of_count, count)
            shapes.append(Shape(name, typical, (product(of_count), product(of_length)), (counts, lengths)))
    return shapes


def _shared(sizes: Sequence[Expr], doublings: int) -> dict[str, int]:
    """Evenly, with any that are left over for the last."""
    return {each.symbol.name: 1 << (doublings + n) // len(sizes) for n, each in enumerate(sizes)}


def condition_for(shapes: Sequence[Shape]) -> Condition:
    """That one of them holds, with neighbours joined."""
    boxes = _joined(_joined([each.bounds for each in shapes]))
    tests = [dict(_tests(shapes[0].formulas, box)) for box in boxes]
    return Condition(", or ".join(" and ".join(own) for own in tests), any_of(all_of(own.values()) for own in tests))


def _joined(boxes: Sequence[tuple[Bounds, Bounds]]) -> list[tuple[Bounds, Bounds]]:
    """Joins those that differ only in their second bounds and touch there. The two bounds then change places."""
    found: list[tuple[Bounds, Bounds]] = []
    for same, (least, greatest) in sorted(boxes, key=lambda box: (box[0][0], box[0][1] or 0, box[1][0])):
        touches = found and found[-1][1] == same and found[-1][0][1] == least - 1
        found.append(((found.pop()[0][0] if touches else least, greatest), same))
    return found


def _tests(formulas: Sequence[Expr], box: Sequence[Bounds]) -> Iterator[tuple[str, Expr]]:
    for formula, (least, greatest) in zip(formulas, box, strict=True):
        if formula.level and (least or greatest):
            tests = [le(least, formula)] * bool(least) + ([le(formula, greatest)] if greatest else [])
            text = f"{show(formula)} <= {greatest}" if greatest else f"{show(formula)} > {least - 1}"
            yield f"{least - 1} < {text}" if least and greatest else text, all_of(tests)
