"""The shapes that compiled output must not be slow at, such as tall, wide and small, as classes of a program's sizes.

The sizes of its main buffer make two groups: the *length* of its loops or else of its rows, and the *count* of those.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from vecc.analysis.stages.extents import loop_lengths, merged_sizes
from vecc.ir.build import all_of, any_of, le, lt, product
from vecc.ir.expr import Expr, Role, variables
from vecc.ir.pipeline import Pipeline
from vecc.ir.plan import Condition
from vecc.ir.printer import show

_FEW = 128
"""Up to this count, a block for each does not fill a GPU."""
_CLASSES = (
    # A name, the least and the greatest length, and the doublings of a typical length and count.
    ("long", 2049, 16384, 13, 11),
    ("longest", 16385, None, 16, 9),
    ("short", 257, 2048, 10, 14),
    ("shorter", 17, 256, 7, 17),
    ("tall", 0, 16, 3, 21),
    ("wide", 16385, None, 18, 4),
    ("few", 2049, 16384, 13, 4),
    ("small", 0, 2048, 10, 4),
)


class Shape(NamedTuple):
    name: str
    sizes: dict[str, int]
    """Typical ones."""
    length: Expr
    least: int
    greatest: int | None
    rows: Expr
    has_few: bool


def shapes_to_cover(pipeline: Pipeline) -> list[Shape]:
    """They do not overlap. A program that the launcher runs as one row has none, since its grid fits any size."""
    main = max((variables(*buffer.shape) for buffer in pipeline.buffers), key=len)
    sizes = [each for each in main if each.symbol.role is Role.SIZE]
    if merged_sizes(pipeline).issuperset(sizes):
        return []
    lengths = [each for each in sizes if each in loop_lengths(pipeline)]
    lengths = lengths if 0 < len(lengths) < len(sizes) else sizes[-1:]
    counts = [each for each in sizes if each not in lengths]
    shapes = []
    for name, least, greatest, length, count in _CLASSES:
        typical, has_few = _shared(lengths, length) | _shared(counts, count), 1 << count <= _FEW
        if counts or (has_few and greatest):  # With one size, the longest is the usual shape.
            shapes.append(Shape(name, typical, product(lengths), least, greatest, product(counts), has_few))
    return shapes


def _shared(sizes: Sequence[Expr], doublings: int) -> dict[str, int]:
    """Evenly, with any that are left over for the last."""
    return {each.symbol.name: 1 << (doublings + n) // len(sizes) for n, each in enumerate(sizes)}


def condition_for(shapes: Sequence[Shape]) -> Condition:
    """The condition that one of them holds, with neighbours joined."""
    joined: list[Shape] = []
    for _, alike in groupby(sorted(shapes, key=lambda each: (each.has_few, each.least)), lambda each: each.has_few):
        first, *others = alike
        joined.append(first)
        for each in others:
            touches = joined[-1].greatest == each.least - 1
            joined.append(joined.pop()._replace(greatest=each.greatest) if touches else each)
    tests = [_tests(each) for each in joined]
    text = ", or ".join(" and ".join(own) for own in tests)
    return Condition(text, any_of(all_of(own.values()) for own in tests))


def _tests(shape: Shape) -> dict[str, Expr]:
    length, count, tests = show(shape.length), show(shape.rows), {}
    if shape.rows.level:
        sign, test = ("<=", le(shape.rows, _FEW)) if shape.has_few else (">", lt(_FEW, shape.rows))
        tests[f"{count} {sign} {_FEW}"] = test
    if shape.least:
        tests[f"{length} > {shape.least - 1}"] = lt(shape.least - 1, shape.length)
    if shape.greatest:
        tests[f"{length} <= {shape.greatest}"] = le(shape.length, shape.greatest)
    return tests
