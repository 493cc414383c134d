"""On a CPU, compute stored functions inside the tiles of the stage that needs them, so that they stay in the cache.

A chain of stencils comes in as one kernel for each stored function. It goes out as one kernel, whose last stage, the
"host", has a tile size, and has the other stages attached to its tile loop as if by `compute_at`. Neighbouring tiles
then both compute the margins that they share, which is the price.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import Stage
from vecc.ir.staged import Attachment, StagedProgram, TileSize
from vecc.schedule.auto.cpu.blocks import tile_loop
from vecc.schedule.schedule import Schedule
from vecc.transform.cache_tiles.groups import Grouper, TileGroup

_MOST_REPEATED = (1.2, 1.6, 3)
"""Each makes one grouping, in which no function has more than so many times its points computed."""


def fuse_into_tiles(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    if schedule.traced or not schedule.may_tile:
        return program
    grouper, options = Grouper(program, schedule), {"none": program}
    chosen: dict[tuple[Stage, ...], tuple[TileGroup, TileSize | None]] = {}
    for most_repeated in _MOST_REPEATED:
        groups = []
        for group in grouper.groups(most_repeated):
            if (key := tuple(group.boxes)) not in chosen:
                chosen[key] = _cheapest_tiles(group, program, schedule)
            groups += [(key, *chosen[key])] if chosen[key][1] else []
        label = "; ".join(group.label for _, group, _ in groups) or "none"
        if label not in options:
            options[label] = _with_groups(program, groups)
    best = schedule.search.cheapest("the functions in tiles", options, schedule.seconds)
    return replace(best, left_open=best.left_open.union(_unprintable(best, schedule)))


def _unprintable(program: StagedProgram, schedule: Schedule) -> Iterator[str]:
    """Each host that the compiler made, or whose group reads such an array from outside its tiles.

    Written tiles would keep the earlier rewrites from making it.
    """
    for host in program.tiles:
        names = {stage.name.func for stage in program.stages_with(host)}
        sources = {call.ref.func.name for call in program.reads_of(host)} - names
        if not schedule.functions.issuperset([host.name.func, *sources]):
            yield host.name.func


def _cheapest_tiles(group: TileGroup, program: StagedProgram, schedule: Schedule) -> tuple[TileGroup, TileSize | None]:
    """The group, with or without padded copies of what it reads, and its tile. A stage on its own may have none."""
    options: dict[str, tuple[TileGroup, TileSize | None]] = {}
    if len(group.boxes) == 1:
        options["none"] = group, None
    for each, note in ((group, ""), (group.padded(), ", padded")):
        if each and len(each.boxes) > 1:
            options |= {f"{rows} x {columns}{note}": (each, (rows, columns)) for rows, columns in each.sizes()}
    own = StagedProgram(tuple((stage,) for stage in program.roots if stage in group.boxes))

    def seconds(option: tuple[TileGroup, TileSize | None]) -> float:
        return schedule.seconds(_with_groups(own, [(tuple(group.boxes), *option)]) if option[1] else own)

    return schedule.search.cheapest(f"the tiles of {group.label}", options, seconds)


def _with_groups(
    program: StagedProgram, groups: Sequence[tuple[Sequence[Stage], TileGroup, TileSize | None]]
) -> StagedProgram:
    """Each group comes with the stages that it replaces, the host first."""
    hosts = {stages[0]: group.host for stages, group, _ in groups}
    moved = {stage for stages, _, _ in groups for stage in stages[1:]}
    attached = [each for _, group, _ in reversed(groups) for each in _attachments(group)]
    placed = {
        Directive(each.directive.stage, "compute_root"): each.directive
        for each in attached
        if each.directive.name == "compute_at"
    }
    copies = [each.directive for each in attached if each.directive.name == "pad_at"]
    return replace(
        program,
        kernels=tuple(tuple(hosts.get(s, s) for s in kernel) for kernel in program.kernels if kernel[0] not in moved),
        attachments=(*program.attachments, *attached),
        chosen=(*(placed.get(directive, directive) for directive in program.chosen), *copies),
        tiles={group.host: size for _, group, size in groups},
    )


def _attachments(group: TileGroup) -> list[Attachment]:
    host, loop, found = group.host.name, tile_loop(group.x, group.host), []
    inside = list(reversed(group.boxes))[:-1]
    for array in dict.fromkeys(stage.array for stage in inside):
        source, is_copy, _ = array.name.partition("@")
        directive = Directive(StageName(source), "pad_at" if is_copy else "compute_at", (host, loop))
        stages = tuple(stage for stage in inside if stage.array is array)
        found.append(Attachment(stages, host, loop, directive, is_chosen=True))
    return found
