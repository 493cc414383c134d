"""The loops of an array whose cells are updated in shared memory, as `vecc.transform.bins.cells` arranges."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

from vecc.analysis.stages.reads import channels_of, constant_count
from vecc.ir.stage import Stage
from vecc.schedule.auto.choice import Candidate, ChosenLoops
from vecc.schedule.auto.rules import Situation
from vecc.schedule.auto.sizes import power_of_two_above, power_of_two_below

CELL_LOOP = "cells"
MOST_CELL_BYTES = 1 << 10
_BLOCK_BYTES, _MOST_THREADS = 32 << 10, 128
_MOST_UNROLLED = 16


def cell_axes(stages: Sequence[Stage]) -> list[int]:
    """Those that are pure in all of an array's stages, but for its channels."""
    array = stages[0].array
    axes = range(len(array.region or ()) - bool(channels_of(array)))
    return [axis for axis in axes if all(axis in dict(stage.pure).values() for stage in stages)]


def cells_in_blocks(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    for inside in (each for each in situation.program.inside(stage) if each.loop == CELL_LOOP):
        shape, cells = situation.sizes.shape(stage.array), cell_axes(inside.stages)
        cell_bytes = prod(n for axis, n in enumerate(shape) if axis not in cells) * stage.array.point_bytes
        threads = min(_MOST_THREADS, power_of_two_below(_BLOCK_BYTES / cell_bytes))
        along = min(threads, power_of_two_above(shape[cells[-1]]))
        tile = dict(zip(reversed(cells), (along, threads // along), strict=False))
        loops = [_stores(stage, cells, {axis: n for axis, n in tile.items() if n > 1 or axis == cells[-1]}, threads)]
        yield Candidate(f"{threads} cells in each block", [*loops, *map(_in_one_thread, inside.stages)])


def _stores(stage: Stage, cells: Sequence[int], tile: dict[int, int], threads: int) -> ChosenLoops:
    """The threads copy the block's cells out in the order of memory."""
    choice, names = ChosenLoops(stage.name), [variable.symbol.name for variable, _ in stage.pure]
    outer = [
        CELL_LOOP if axis == cells[-1] else f"{names[axis]}_block" if axis in tile else names[axis] for axis in cells
    ]
    inner = [name for axis, name in enumerate(names) if axis in tile or axis not in cells]
    for axis, count in tile.items():
        choice.add("split", names[axis], outer[cells.index(axis)], names[axis], count)
    choice.add("reorder", *outer, *inner)
    for group in (outer[:-2], inner):
        for name in group[1:]:
            choice.add("fuse", group[0], name, group[0])
    choice.add("gpu_blocks", *dict.fromkeys([outer[0], *outer[-2:]]))
    choice.add("gpu_threads", inner[0], threads=threads)
    return choice


def _in_one_thread(stage: Stage) -> ChosenLoops:
    """Its cells are shared out by default. A thread takes all channels, and loads a few steps at once."""
    choice, names = ChosenLoops(stage.name), [each.variable.symbol.name for each in stage.loops]
    last = len(stage.assignments[0].indices) - 1
    channels = [variable for variable, axis in stage.pure if axis == last and channels_of(stage.array)]
    if stage.loops and len(set(names)) == len(names):
        if channels:
            choice.add("vectorize", channels[0])
        count = constant_count(stage.loops[-1])
        choice.add("unroll", names[-1], *() if count and count <= _MOST_UNROLLED else (4,))
    return choice
