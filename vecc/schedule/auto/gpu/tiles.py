"""The loops of a kernel whose functions `transform/stencils/` put in tiles of shared memory.

That search has already chosen the tile, and the patch that a thread computes of each function, so there is one
candidate. Every variant has the same tiles.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from vecc.analysis.stages.reads import channels_of, row_axis
from vecc.ir.stage import Stage
from vecc.ir.staged import Patches
from vecc.schedule.auto.choice import COALESCED, STRIDED, Candidate, ChosenLoops, part_of
from vecc.schedule.auto.rules import Situation

_SCALAR_ROWS = 8


def tile_loop(host: Stage) -> str:
    """The innermost loop over its tiles."""
    return part_of(host.pure[row_axis(host.array)][0], "tile")


def tiles_in_shared_memory(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    program = situation.program
    own = program.patches.get(stage.name)
    if own and own.threads and (inside := program.inside(stage)):
        is_wide = situation.variant in ("aligned", "static") or not any(a.target.func.buffer for a in stage.assignments)
        host = _host(stage, own) if is_wide and situation.variant != "strided" else _scalar_host(stage, own, situation)
        tiles = [_tile(each.stages[0], program.patches[each.stages[0].name], situation) for each in inside]
        sides = " x ".join(map(str, own.sides(channels_of(stage.array))))
        yield Candidate(f"tiles of {sides} in shared memory", [host, *tiles])


def _split_off_tiles(choice: ChosenLoops, stage: Stage, patches: Patches) -> list[str]:
    """Gives the loops over tiles. A variable then runs within one, if it has several values there."""
    outer = []
    for (variable, axis), side in zip(stage.pure, patches.sides(channels_of(stage.array)), strict=True):
        if axis <= len(stage.pure) + row_axis(stage.array):
            is_split = side > 1 or part_of(variable, "tile") == tile_loop(stage)
            outer.append(part_of(variable, "tile") if is_split else variable.symbol.name)
            if is_split:
                choice.add("split", variable, outer[-1], variable, side)
    return outer


def _host(stage: Stage, patches: Patches) -> ChosenLoops:
    choice = ChosenLoops(stage.name)
    outer = _split_off_tiles(choice, stage, patches)
    threads = [variable.symbol.name for variable, _ in stage.pure[: len(outer)] if variable.symbol.name not in outer]
    _add_patch(choice, stage, patches.points, [*outer, *threads], "guard")
    choice.add("gpu_threads", *([name for name, count in _counts(stage, patches.threads) if count > 1] or threads[-1:]))
    return choice


def _counts(stage: Stage, counts: tuple[int, ...]) -> list[tuple[str, int]]:
    return [(variable.symbol.name, count) for (variable, _), count in zip(stage.pure, counts, strict=True)]


def _add_patch(choice: ChosenLoops, stage: Stage, points: tuple[int, ...], outer: list[str], tail: str) -> None:
    """The vector comes outermost, so that at an image's edge all of the patch is one small loop."""
    x, parts = len(points) + row_axis(stage.array), {}
    channels = [name for name, _ in _counts(stage, points)[x + 1 :]]
    if channels and points[-1] != channels_of(stage.array):
        choice.add("fuse", stage.pure[x][0], channels.pop(), stage.pure[x][0])
    for axis, (name, count) in enumerate(_counts(stage, points)):
        if axis == x or (axis < x and count > 1):
            parts[axis] = f"{name}_{'lane' if axis == x else 'copy'}"
            choice.add("split", name, name, parts[axis], count, **({} if tail == "guard" else {"tail": tail}))
    lane = parts.pop(x)
    choice.add("reorder", *outer, lane, *parts.values(), *channels)
    if choice.reason is None:
        for name in (lane, *channels):
            choice.add("vectorize", name)
        for name in parts.values():
            choice.add("unroll", name)


def _scalar_host(stage: Stage, patches: Patches, situation: Situation) -> ChosenLoops:
    """Neighbouring threads store neighbouring elements, and each takes a column of the tile."""
    choice = ChosenLoops(stage.name, reason=STRIDED if situation.variant == "strided" else COALESCED)
    outer, sides = _split_off_tiles(choice, stage, patches), patches.sides(channels_of(stage.array))
    *above, (x, width) = _counts(stage, tuple(sides))[: len(outer)]
    on_threads, serial, left = [x], [name for name, side in above if side > 1], prod(patches.threads)
    if width > left:
        choice.add("split", x, f"{x}_step", x, left)
        serial.append(f"{x}_step")
    elif serial and (side := dict(above)[y := serial[-1]]) > 1:
        rows = -(-side // min(side, left // width))
        choice.add("split", y, f"{y}_thread", y, rows)
        on_threads.insert(0, f"{y}_thread")
    choice.add("reorder", *outer, *on_threads, *serial)
    choice.add("gpu_threads", *on_threads)
    if situation.variant != "strided":
        for name, _ in _counts(stage, patches.points)[len(outer) :]:
            choice.add("unroll", name)
        if len(on_threads) > 1:
            choice.add("unroll", serial[-1], min(rows, _SCALAR_ROWS))
    return choice


def _tile(stage: Stage, patches: Patches, situation: Situation) -> ChosenLoops:
    choice = ChosenLoops(stage.name, reason=STRIDED if situation.variant == "strided" else None)
    outer = [variable.symbol.name for variable, _ in stage.pure[: len(stage.pure) + row_axis(stage.array) + 1]]
    _add_patch(choice, stage, patches.points, outer, "round_up")
    return choice
