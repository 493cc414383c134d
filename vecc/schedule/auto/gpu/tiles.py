"""The loops of a kernel whose functions `transform/stencils/` put in tiles of shared memory.

That search has already chosen the tile, and the patch that a thread computes of each function, so aligned rows
have one candidate. Every variant has the same tiles.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import prod

from vecc.analysis.stages.reads import channels_of, row_axis
from vecc.ir.stage import Stage
from vecc.ir.staged import Patches
from vecc.schedule.auto.choice import COALESCED, STRIDED, Candidate, ChosenLoops, part_of
from vecc.schedule.auto.rules import Situation

_SCALAR_ROWS = 8


def tile_loop(host: Stage) -> str:
    """The innermost loop over its tiles."""
    return part_of(host.pure[row_axis(host.array)][0], "tile", host)


def tiles_in_shared_memory(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    program = situation.program
    own = program.patches.get(stage.name)
    if not own or not own.threads or not (inside := program.inside(stage)):
        return
    tiles = [_tile(each.stages[0], program.patches[each.stages[0].name], situation) for each in inside]
    sides = own.sides(channels_of(stage.array))
    outputs = [each.target.func for each in stage.assignments if each.target.func.buffer]
    layouts = {situation.variant_of(array) for array in outputs} - {"aligned", "static"}
    reason = STRIDED if "strided" in layouts else COALESCED if layouts else None
    for patches in _with_few_lanes(stage, own, sides, reason is STRIDED) if reason else [own]:
        label = f"tiles of {' x '.join(map(str, sides))} in patches of {' x '.join(map(str, patches.points))}"
        yield Candidate(label, [_host(ChosenLoops(stage.name, reason=reason), stage, sides, patches), *tiles])


def _with_few_lanes(stage: Stage, own: Patches, sides: list[int], is_strided: bool) -> Iterator[Patches]:
    """For rows that start anywhere, where each store is a scalar. More lanes share more reads, and waste sectors.

    Patches and threads divide the tile exactly, since a tail would make the tiles that it reads larger.
    """
    x, channels = len(sides) + row_axis(stage.array), channels_of(stage.array)
    y = max((axis for axis in range(x) if sides[axis] > 1), default=None)
    pixels = dict.fromkeys([(1,), (channels,)]) if channels else [()]
    for lanes, pixel in product([n for n in ((1,) if is_strided else (1, 2, 4)) if sides[x] % n == 0], pixels):
        points, threads = [*[1] * x, lanes, *pixel], [1] * len(sides)
        threads[x] = _divisor(prod(sides[x:]) // prod(points), prod(own.threads))
        if y is not None:
            threads[y] = _divisor(sides[y], prod(own.threads) // threads[x])
            points[y] = 1 if is_strided else _divisor(sides[y] // threads[y], _SCALAR_ROWS)
        if lanes == 1 or prod(points) <= 2 * prod(own.points):
            yield Patches(tuple(points), tuple(threads))


def _divisor(count: int, most: int) -> int:
    """The greatest."""
    return next(n for n in range(min(count, most), 0, -1) if count % n == 0)


def _host(choice: ChosenLoops, stage: Stage, sides: list[int], patches: Patches) -> ChosenLoops:
    """Where a tile has more patches than threads, each thread takes several in turn."""
    x, outer, steps, inner = len(sides) + row_axis(stage.array), [], [], []
    names = [variable.symbol.name for variable, _ in stage.pure]
    for axis, (variable, _) in enumerate(stage.pure[: x + 1]):
        is_split = sides[axis] > 1 or axis == x
        outer.append(part_of(variable, "tile", stage) if is_split else names[axis])
        if is_split:
            choice.add("split", variable, outer[-1], variable, sides[axis])
            inner.append(axis)
    patch = _split_off_patch(choice, stage, patches.points, "guard")
    for axis in inner:
        counts = (sides[axis], patches.points[axis]) if axis < x else (prod(sides[x:]), prod(patches.points[x:]))
        if counts[0] > counts[1] * patches.threads[axis]:
            steps.append(part_of(stage.pure[axis][0], "step", stage))
            choice.add("split", names[axis], steps[-1], names[axis], patches.threads[axis])
    _order_patch(choice, [*outer, *(names[axis] for axis in inner), *steps], patch)
    choice.add("gpu_threads", *([names[axis] for axis in inner if patches.threads[axis] > 1] or [names[x]]))
    return choice


def _tile(stage: Stage, patches: Patches, situation: Situation) -> ChosenLoops:
    choice = ChosenLoops(stage.name, reason=STRIDED if situation.variant == "strided" else None)
    outer = [variable.symbol.name for variable, _ in stage.pure[: len(stage.pure) + row_axis(stage.array) + 1]]
    _order_patch(choice, outer, _split_off_patch(choice, stage, patches.points, "round_up"))
    return choice


def _split_off_patch(choice: ChosenLoops, stage: Stage, points: tuple[int, ...], tail: str) -> dict[str, str]:
    """Gives the patch's loops, each with the directive that writes it out.

    The vector comes outermost, so that at an image's edge all of the patch is one small loop.
    """
    x, options = len(points) + row_axis(stage.array), {} if tail == "guard" else {"tail": tail}
    (*rows, along), channels = ([v for v, _ in part] for part in (stage.pure[: x + 1], stage.pure[x + 1 :]))
    if channels and points[-1] != channels_of(stage.array):
        choice.add("fuse", along, channels.pop(), along)
    choice.add("split", along, along, part_of(along, "lane", stage), points[x], **options)
    patch = {part_of(along, "lane", stage): "vectorize"}
    for variable, count in zip(rows, points, strict=False):
        if count > 1:
            choice.add("split", variable, variable, part_of(variable, "copy", stage), count, **options)
            patch[part_of(variable, "copy", stage)] = "unroll"
    return patch | {variable.symbol.name: "vectorize" for variable in channels}


def _order_patch(choice: ChosenLoops, outer: list[str], patch: dict[str, str]) -> None:
    """With any strides the patch stays loops, which keeps that variant small."""
    choice.add("reorder", *outer, *patch)
    for name, directive in patch.items() if choice.reason is not STRIDED else ():
        choice.add(directive, name)
