"""Set the search its problem, and turn the groups that it finds into directives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from vecc.analysis.stages.reads import short_axes
from vecc.analysis.stages.whole_tiles import WholeTile, WholeTiles, can_be_whole
from vecc.ir.copies import through_copy, with_reads_from
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import Array, Stage
from vecc.ir.staged import Patches, StagedProgram
from vecc.schedule.auto.gpu.tiles import tile_loop
from vecc.schedule.schedule import Schedule
from vecc.transform.inlining import inline_functions
from vecc.transform.placement import settled_inlining
from vecc.transform.stencils.graph import Function
from vecc.transform.stencils.groups import Group, Groups
from vecc.transform.stencils.search import UNPLACED, Freedom, GreedySearch, Policy, Problem

_LIMITS = (1, 2, 3, 4)
"""On the stencils in a row that one kernel may have."""
_LONG_CODE_NODES = 150
_MOST_STEPS = 200
"""Functions to place, over all runs of the search."""


def with_plan(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    problem, decided = _problem(program, schedule)
    if not any(freedom in UNPLACED for freedom in problem.functions.values()):
        return program
    # A stand-in is not among the arrays that the stages name, so no array with several versions is copied.
    read = {call.ref.func for stage in program.roots for call in stage.calls()}
    groups = Groups(schedule, {array for array in read if array.buffer or array.name in schedule.functions})
    search = GreedySearch(problem, groups)
    plans = {_label(plan): plan for plan in _plans(search, len(problem.functions))}
    while True:
        plans = plans or {"": search.run(Policy(has_tiles=False))}
        plan = schedule.search.cheapest("the kernels of the stencils", plans, search.seconds)
        if _has_steady_tiles(plan, groups, program, decided, schedule):
            break
        del plans[_label(plan)]
    patches = {name: each for group in plan if group.tiles for name, each in _patches(group, groups)}
    placed = {each.stage.func for each in schedule.directives}
    # A function that only its price keeps stored is left to later rewrites, unless it shares its kernel.
    alone = {group.roots[0] for group in plan if not group.tiles and not group.roots[1:]}
    by_price = {each for each in alone if problem.functions[each] is not Freedom.ANY}
    unplaced = {
        each for each in problem.functions if not each.array.buffer and each.array.name not in placed
    } - by_price
    directives = dict.fromkeys(each for group in plan for each in _directives(group, groups, unplaced))
    has_made_functions = any(each.array.name not in schedule.functions for each in problem.functions)
    left_open = _names(problem) if has_made_functions and any(group.tiles or group.roots[1:] for group in plan) else ()
    return replace(
        program, chosen=(*program.chosen, *directives), patches=patches, left_open=program.left_open.union(left_open)
    )


def _names(problem: Problem) -> Iterator[str]:
    for function in problem.functions:
        yield function.array.name
        yield from (
            taps.array.name for taps in function.taps if taps.array.buffer and taps.array.buffer.direction == "In"
        )


def _problem(program: StagedProgram, schedule: Schedule) -> tuple[Problem, dict[Array, bool]]:
    """The functions whose readers are all of their own kind, and whether each other function is inlined."""
    decided, stages = settled_inlining(program, schedule), program.roots
    directives = (*schedule.directives, *program.chosen)
    named = {each.stage.func for each in directives if each.name not in ("inline", "compute_root")}
    named |= {n.func for each in directives for n in each.arguments if isinstance(n, StageName)}
    named |= {*schedule.traced}
    writers, by_price = Counter(stage.array for stage in stages), None
    stand_ins = {stage.array: replace(stage.array) for stage in stages if stage.name.update is not None}
    functions, other_reads = dict[Function, Freedom](), dict[Array, int]()
    for position, stage in reversed(list(enumerate(stages))):
        array, name = stage.array, stage.array.name
        is_function = not array.buffer and writers[array] == 1
        is_plain = can_be_whole(stage) and name not in named and (is_function or name in schedule.functions)
        if is_function and array not in decided and (array in other_reads or not is_plain):
            by_price = by_price or (inline_functions(stages, decided, schedule.rules.prices)[1],)
            decided[array] = any(each.array is array for each in by_price[0])
        is_inlined = decided.get(array) or array.region is None
        if is_plain and array.region and not (is_inlined and array in other_reads):
            functions[Function.of(stage, position, schedule.sizes, stand_ins)] = _freedom(
                stage, writers, decided, array in other_reads, schedule
            )
        else:
            other_reads.update((call.ref.func, position) for call in stage.calls())
    return Problem(dict(reversed(functions.items())), other_reads), decided


def _freedom(
    stage: Stage,
    writers: Mapping[Array, int],
    decided: Mapping[Array, bool],
    is_read_by_others: bool,
    schedule: Schedule,
) -> Freedom:
    array = stage.array
    if writers[array] > 1 or stage.name.update is not None:
        return Freedom.UNTILED if stage.name.update is None else Freedom.ALONE
    if decided.get(array):
        return Freedom.INLINED
    if any(each.stage.func == array.name for each in schedule.directives):
        return Freedom.ALONE
    if array.buffer or is_read_by_others:
        return Freedom.STORED
    return Freedom.NOT_INLINED if array in decided else Freedom.ANY


def _plans(search: GreedySearch, functions: int) -> Iterator[list[Group]]:
    deepest = max((depth for each in search.depths.values() for depth in each.values()), default=0)
    policies = [
        Policy(),
        Policy(long_code_nodes=_LONG_CODE_NODES),
        *(Policy(limit) for limit in _LIMITS if limit < deepest),
    ]
    policies.insert(3, Policy(prefers_tiles=True))
    for _ in range(max(2, _MOST_STEPS // functions)):
        if policies:
            policy = policies.pop(0)
            yield (plan := search.run(policy))
            if (better := search.with_better_cuts(policy, plan)) != policy:
                policies.insert(0, better)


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
    remaining = inline_functions(program.roots, {**decided, **stored, **inlined}, schedule.rules.prices)[0]
    stages = {stage.name: stage for stage in remaining}
    for group in (each for each in plan if each.tiles):
        kernel = [stages[each.stage.name] for each in (*group.roots, *group.tiles)]
        tiles = kernel[len(group.roots) :]
        margins = {array.name: tile.margins for tile, _ in groups.layout(group).tiles for array in tile.arrays}
        for array in _copied(group, groups):
            reads = [call for stage in kernel for call in stage.calls() if call.ref.func is array]
            tiles += [through_copy(kernel[0], array.name, reads)[1]] if reads else []
            kernel = [with_reads_from(stage, tiles[-1].array, reads) for stage in kernel]
        tiles[: len(group.tiles)] = kernel[len(group.roots) :]
        whole = WholeTiles([*kernel[: len(group.roots)], *tiles], tiles[::-1]).tiles
        if not all(_is_as_planned(array, tile, margins[array.name]) for array, tile in whole.items()):
            return False
    return True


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
        yield StageName(f"{arrays[0].name}@{host.array.name}") if is_copy else unit.root.stage.name, Patches(patch)


def _directives(group: Group, groups: Groups, unplaced: set[Function]) -> Iterator[Directive]:
    host = group.roots[0].stage
    yield from (Directive(each.stage.name, "inline") for each in group.inlined if each in unplaced)
    yield from (Directive(StageName(each.array.name), "compute_root") for each in group.roots if each in unplaced)
    yield from (Directive(each.stage.name, "compute_with", (host.name,)) for each in group.roots[1:])
    place = (host.name, tile_loop(host)) if group.tiles else ()
    yield from (Directive(each.stage.name, "compute_at", place) for each in group.tiles)
    for tile, _ in groups.layout(group).tiles if group.tiles else ():
        leader, *partners = (each.stage.name for each in tile.unit.roots)
        yield from (Directive(each, "compute_with", (leader,)) for each in partners)
    for array in reversed(_copied(group, groups)):
        yield Directive(StageName(array.name), "pad_at", place)
