"""Set the search its problem, and turn the groups that it finds into directives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from vecc.analysis.stages.reads import short_axes
from vecc.analysis.stages.whole_tiles import WholeTile, WholeTiles
from vecc.ir.copies import through_copy, with_reads_from
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import Array, Stage
from vecc.ir.staged import Patches, StagedProgram
from vecc.schedule.auto.gpu.tiles import tile_loop
from vecc.schedule.schedule import Schedule
from vecc.transform.inlining import inline_functions
from vecc.transform.stencils.graph import StencilFunction
from vecc.transform.stencils.groups import Group, Groups
from vecc.transform.stencils.problem import ProblemSetter
from vecc.transform.stencils.search import UNPLACED, Freedom, GreedySearch, Policy, Problem

_LIMITS = (1, 2, 3, 4)
"""On the stencils in a row that one kernel may have."""
_LONG_CODE_NODES = 150
_MOST_STEPS = 200
"""Functions to place, over all runs of the search."""


def with_plan(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    # A stand-in is not among the arrays that the stages name, so no array with several versions is copied.
    read = {call.ref.func for stage in program.roots for call in stage.calls()}
    can_copy = {array for array in read if array.buffer or array.name in schedule.functions}
    groups = Groups(schedule, can_copy, {*{stage.array: stage for stage in program.roots}.values()})
    setter = ProblemSetter(program, schedule, groups)
    problem = setter.problem()
    if not any(freedom in UNPLACED for freedom in problem.functions.values()):
        return program
    search = GreedySearch(problem, groups)
    plans = {_label(plan): plan for plan in _plans(search, len(problem.functions))}
    while True:
        plans = plans or {"": search.run(Policy(has_tiles=False))}
        plan = schedule.search.cheapest("the kernels of the stencils", plans, search.seconds)
        if _has_steady_tiles(plan, groups, program, setter.decided, schedule):
            return _with_directives(program, plan, problem, groups, schedule)
        del plans[_label(plan)]


def _with_directives(
    program: StagedProgram, plan: Sequence[Group], problem: Problem, groups: Groups, schedule: Schedule
) -> StagedProgram:
    patches = {name: each for group in plan if group.tiles for name, each in _patches(group, groups)}
    placed = {each.stage.func for each in schedule.directives}
    unplaced = {each for each in problem.functions if not each.array.buffer and each.array.name not in placed}
    # A function that only its price keeps stored is left to later rewrites, unless the search has built on that.
    alone = [group.roots[0] for group in plan if group == Group(group.roots[:1])]
    unplaced -= {each for each in alone if problem.functions[each] is not Freedom.ANY}
    directives = dict.fromkeys(each for group in plan for each in _directives(group, groups, unplaced))
    has_made_functions = any(each.array.name not in schedule.functions for each in problem.functions)
    left_open = _names(problem) if has_made_functions and any(group.tiles or group.roots[1:] for group in plan) else ()
    chosen = (*program.chosen, *directives)
    return replace(program, chosen=chosen, patches=patches, left_open=program.left_open.union(left_open))


def _names(problem: Problem) -> Iterator[str]:
    """Of its functions, and of the inputs that they may have copies of."""
    yield from (function.array.name for function in problem.functions)
    buffers = (taps.array.buffer for function in problem.functions for taps in function.taps)
    yield from (buffer.name for buffer in buffers if buffer and buffer.direction == "In")


def _plans(search: GreedySearch, functions: int) -> Iterator[list[Group]]:
    deepest = max((depth for each in search.depths.values() for depth in each.values()), default=0)
    policies = [
        Policy(),
        Policy(long_code_nodes=_LONG_CODE_NODES, joins_outputs=False),
        *(Policy(limit) for limit in _LIMITS if limit < deepest),
    ]
    policies.insert(3, Policy(prefers_tiles=True))
    policies.append(Policy(has_tiles=False))
    for _ in range(max(1, _MOST_STEPS // functions)):
        if policies:
            policy = policies.pop(0)
            yield (plan := search.run(policy))
            if (better := search.with_better_cuts(policy, plan)) != policy:
                policies.insert(1, better)


def _label(plan: Sequence[Group]) -> str:
    def kernel(group: Group) -> str:
        roots, tiles = (", ".join(each.array.name for each in reversed(part)) for part in group[:2])
        return f"{roots} with tiles of {tiles}" if tiles else roots

    return "; ".join(map(kernel, reversed(plan)))


def _has_steady_tiles(
    plan: Sequence[Group], groups: Groups, program: StagedProgram, decided: Mapping[Array, bool], schedule: Schedule
) -> bool:
    """Whether lowering will find each tile's borders in the inlined stages, as the search took it that it would."""
    if not any(group.tiles for group in plan):
        return True
    stored = {each.array: False for group in plan for each in (*group.roots, *group.tiles)}
    inlined = {each.array: True for group in plan for each in group.inlined}
    remaining = inline_functions(program.roots, {**decided, **stored, **inlined}, schedule)[0]
    stages = {stage.name: stage for stage in remaining}
    return all(_tiles_are_as_planned(group, groups, stages) for group in plan if group.tiles)


def _tiles_are_as_planned(group: Group, groups: Groups, stages: Mapping[StageName, Stage]) -> bool:
    kernel = [stages[each.stage.name] for each in (*group.roots, *group.tiles)]
    tiles = kernel[len(group.roots) :]
    margins = {array.name: tile.margins for tile, _ in groups.layout(group).tiles for array in tile.arrays}
    for array in _copied(group, groups):
        reads = [call for stage in kernel for call in stage.calls() if call.ref.func is array]
        tiles += [through_copy(kernel[0], array.name, reads)[1]] if reads else []
        kernel = [with_reads_from(stage, tiles[-1].array, reads) for stage in kernel]
    tiles[: len(group.tiles)] = kernel[len(group.roots) :]
    whole = WholeTiles([*kernel[: len(group.roots)], *tiles], tiles[::-1]).tiles
    return all(_is_as_planned(array, tile, margins[array.name]) for array, tile in whole.items())


def _is_as_planned(array: Array, tile: WholeTile, margins: Sequence[int]) -> bool:
    """A tile that was given no margin is centred on its host, and needs none."""
    needed = {
        n: (each.before + each.after) * (1 + (each.border.kind == "mirror")) for n, each in tile.overhangs.items()
    }
    has_room = all(not margins[axis] or margin <= margins[axis] for axis, margin in needed.items())
    return has_room and len({*tile.steady_axes, *short_axes(array)}) == len(margins)


def _copied(group: Group, groups: Groups) -> list[Array]:
    tiles = groups.layout(group).tiles if group.tiles else ()
    return [tile.arrays[0] for tile, _ in tiles if tile.unit.root not in group.tiles]


def _patches(group: Group, groups: Groups) -> Iterator[tuple[StageName, Patches]]:
    layout, host = groups.layout(group), group.roots[0]
    yield host.stage.name, Patches(layout.patch, layout.threads)
    for (unit, arrays, _), patch in layout.tiles:
        is_copy = unit.root not in group.tiles
        yield StageName(host.stage.name.copy_of(arrays[0].name)) if is_copy else unit.root.stage.name, Patches(patch)


def _directives(group: Group, groups: Groups, unplaced: set[StencilFunction]) -> Iterator[Directive]:
    host = group.roots[0].stage
    yield from (Directive(each.stage.name, "inline") for each in group.inlined if each in unplaced)
    # Readers are joined first, in the printed schedule too, whose lines come in the order of their first directives.
    for each in group.roots:
        yield from [Directive(StageName(each.array.name), "compute_root")] * (each in unplaced)
        yield from [Directive(each.stage.name, "compute_with", (host.name,))] * (each.stage is not host)
    place = (host.name, tile_loop(host)) if group.tiles else ()
    yield from (Directive(each.stage.name, "compute_at", place) for each in group.tiles)
    for tile, _ in groups.layout(group).tiles if group.tiles else ():
        leader, *partners = (each.stage.name for each in tile.unit.roots)
        yield from (Directive(each, "compute_with", (leader,)) for each in partners)
    for array in reversed(_copied(group, groups)):
        yield Directive(StageName(array.name), "pad_at", place)
