"""Chooses the blocks to emulate, and how many of the launch's blocks each stands for."""

from __future__ import annotations

from collections import defaultdict
from itertools import product
from math import prod

import numpy as np
from msgspec import Struct

from vecc.runtime.emulator.arrays import Array
from vecc.runtime.emulator.batch import Shape

_IRRATIONAL_STEPS = (0.6180339887, 0.4142135624, 0.7320508076)
"""Multiples of these, modulo 1, spread evenly and fall in step with no period of the kernel's."""
_PROBE_SPACING = 1024
"""About as many blocks as run at once."""


class Sample(Struct, frozen=True):
    blocks: Array
    """Their numbers in the order in which a GPU starts them, increasing."""
    weights: Array
    """They add up to the grid's blocks."""
    probes: tuple[int, ...]
    """The positions in `blocks` of three that lie `probe_spacing` apart, to show how fast the launch moves through
    memory. There are none in a small grid."""
    probe_spacing: int


def choose_blocks(grid: Shape, wanted: int) -> Sample:
    """Along each axis, the first block, the last and those between are sampled apart, since edges run other code."""
    count = prod(grid)
    weights: dict[int, float] = defaultdict(float)
    if count <= wanted:
        weights.update(dict.fromkeys(range(count), 1))
    else:
        parts = [[part for part in dict.fromkeys((range(1), range(1, n - 1), range(n - 1, n))) if part] for n in grid]
        strata = list(product(*parts))
        spare = max(wanted // 2, wanted - len(strata))
        for stratum in strata:
            size = prod(map(len, stratum))
            taken = min(size, max(1, round(spare * size / count)))
            for index in _spread_over(stratum, taken):
                weights[_number(grid, index)] += size / taken
    spacing = _probe_spacing(grid)
    middle = min(_number(grid, [n // 2 for n in grid]), count - 1 - spacing)
    probes = [middle + n * spacing for n in (-1, 0, 1)] if spacing else []
    # These stand for none, and show how far the accesses of the inner blocks reach.
    inner_corners = (_number(grid, [min(1, n - 1) for n in grid]), _number(grid, [max(0, n - 2) for n in grid]))
    blocks = sorted({*weights, *probes, *inner_corners})
    return Sample(
        np.array(blocks), np.array([weights[n] for n in blocks], float), tuple(map(blocks.index, probes)), spacing
    )


def _number(grid: Shape, index: list[int]) -> int:
    return index[0] + grid[0] * (index[1] + grid[1] * index[2])


def _spread_over(stratum: tuple[range, ...], taken: int) -> list[list[int]]:
    """Along its longest axis, one from each of so many equal lengths."""
    longest = max(range(len(stratum)), key=lambda axis: len(stratum[axis]))
    shares = (np.arange(taken)[:, None] * _IRRATIONAL_STEPS + 0.5) % 1
    shares[:, longest] = (np.arange(taken) + shares[:, longest]) / taken
    return [[axis[int(share * len(axis))] for axis, share in zip(stratum, row, strict=True)] for row in shares]


def _probe_spacing(grid: Shape) -> int:
    """Whole rows or planes of the grid, where they are short enough, so that the probes differ along one axis."""
    spacing = min(_PROBE_SPACING, prod(grid) // 8)
    unit = max(unit for unit in (1, grid[0], grid[0] * grid[1]) if unit <= max(1, spacing))
    return spacing // unit * unit
