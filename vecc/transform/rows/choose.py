"""Decide which stages become a row stage together: those that the schedule names, and others where that is cheaper."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import calls_in, free_variables
from vecc.analysis.stages.rows import without_names
from vecc.ir.expr import ONE, Expr, walk
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import Array, Stage, outermost_reductions
from vecc.ir.staged import StagedProgram
from vecc.schedule.directives.text import show_stage
from vecc.schedule.schedule import Schedule
from vecc.transform.accumulations import row_statistics
from vecc.transform.fusion import is_pointwise
from vecc.transform.old_values import keep_old_values
from vecc.transform.rows.cells import has_cells, loops_of_cells
from vecc.transform.rows.columns import MOST_ROWS, column_reductions
from vecc.transform.rows.groups import Group, Reductions, with_cells, with_columns, with_one_loop, with_totals
from vecc.transform.rows.join import Joined
from vecc.transform.rows.loop_forms import as_own_kernel, as_statistic, has_parallel_loops
from vecc.transform.rows.requests import follow_requests
from vecc.transform.rows.tiers import CannotJoin
from vecc.transform.rows.totals import long_totals, usual_groupings
from vecc.transform.shared_generators import share_generators
from vecc.transform.split_reductions import split_reductions

_SEPARATE = "in separate kernels"
_MOST_MEMBERS = 16
_FEWEST_IN_GROUP = 8
"""Smaller groups are the blocks of a resampled image, which tiles serve better."""
_MOST_NODES, _MOST_CELL_NODES = 4000, 400
_POINTS_AT_ONCE = 1 << 20
"""About as many as the threads of a GPU hold. Chunks of rows must leave so many points side by side."""


def fuse_rows(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """Carry out each `by_rows()` and `compute_with(g, v)`, and choose for the stages that have no schedule."""
    program = _with_partner_loops(follow_requests(program, schedule), schedule)
    reduced = row_statistics(program.roots)
    looped = _unscheduled(program, schedule, lambda stage: stage in reduced)
    looped = [stage for stage in looped if all(each.stage != stage.name for each in schedule.directives)]
    statistics = {stage: as_statistic(stage) or reduced[stage] for stage in looped}
    program = program.map_roots(lambda stage: statistics.get(stage, stage))
    free = _unscheduled(program, schedule)
    has_totals = any(long_totals(stage, schedule.sizes) for stage in _unscheduled(program, schedule, is_pointwise))
    if has_totals or any(_is_statistic(stage) or _reads_own_neighbours(stage) for stage in free):
        for name in [stage.name for stage in reversed(free)]:
            program = _choose(name, program, schedule)
    alone = {new: reduced[old] for old, new in statistics.items()}
    program = program.map_roots(lambda stage: alone.get(stage) or as_own_kernel(stage))
    return _choose_cells(program, schedule) if schedule.target.has_threads and not schedule.traced else program


def _choose_cells(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """Outputs that read the same large array would each read all of it."""

    def elements(array: Array) -> int:
        return prod(schedule.sizes.shape(array))

    readers: dict[Array, list[Stage]] = {}
    for stage in _unscheduled(program, schedule, lambda each: _has_points(each) and has_cells(each)):
        for array in dict.fromkeys(call.ref.func for call in stage.calls()):
            if elements(array) >= _POINTS_AT_ONCE and len(walk(stage.expressions())) <= _MOST_CELL_NODES:
                readers.setdefault(array, []).append(stage)
    for members in dict.fromkeys(map(tuple, sorted(readers.values(), key=len, reverse=True))):
        if len({stage.array.region for stage in members}) == 1 or not set(members).issubset(program.roots):
            continue
        leader = min(reversed(members), key=lambda stage: elements(stage.array))
        where = (leader.name, loops_of_cells(leader)[-1][0].symbol.name)
        chosen = [Directive(each.name, "compute_with", where) for each in members if each is not leader]
        with suppress(CannotJoin):
            joined = replace(with_cells(members, leader, program, schedule), chosen=(*program.chosen, *chosen))
            others = {stage.name for stage in program.roots if stage not in members}
            program = schedule.search.cheapest(
                f"the outputs that share the points of {show_stage(leader.name)}",
                {_SEPARATE: program, "in one kernel": joined},
                partial(_seconds, others=others, schedule=schedule),
            )
    return program


def _with_partner_loops(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """Join an array's updates where each overwrites what the others read."""
    looped = _unscheduled(program, schedule, lambda stage: bool(stage.loops))
    for array in dict.fromkeys(stage.array for stage in looped):
        updates = [stage for stage in looped if stage.array is array and has_parallel_loops(stage)]
        with suppress(CannotJoin):
            if 1 < len(updates) <= _MOST_MEMBERS and any(call.ref.func is array for s in updates for call in s.calls()):
                *others, leader = updates
                where = (leader.name, leader.loops[-1].variable.symbol.name)
                chosen = (*program.chosen, *(Directive(each.name, "compute_with", where) for each in others))
                program = replace(with_one_loop(updates, leader, program, schedule), chosen=chosen)
    return program


def _has_points(stage: Stage) -> bool:
    return bool(stage.pure) and is_pointwise(stage)


def _unscheduled(
    program: StagedProgram, schedule: Schedule, has_form: Callable[[Stage], bool] = _has_points
) -> list[Stage]:
    def is_free(stage: Stage) -> bool:
        is_own = stage.name.func in schedule.functions and schedule.may_rewrite(stage, program)
        return is_own and not any(node.reduction.name in schedule.written for node in _reductions(stage))

    alone = (stage for stage, *others in program.kernels if not others)
    return [stage for stage in alone if has_form(stage) and is_free(stage)]


def _reductions(stage: Stage) -> list[Expr]:
    return reductions_in(*stage.expressions())


def _is_statistic(stage: Stage) -> bool:
    """Whether it has a reduction, or a short one that was written out."""
    known, calls = Knowledge(), stage.calls()
    steps = (step for call in calls for index in call.args[-1:] for _, step in known.poly(index).terms)
    is_written_out = len(calls) >= _FEWEST_IN_GROUP and max(steps, default=0) >= _FEWEST_IN_GROUP
    has_fewer_axes = len({call.args for call in calls if len(call.args) > len(stage.pure)}) > 1
    return is_written_out or has_fewer_axes or bool(_reductions(stage))


def _reads_own_neighbours(stage: Stage) -> bool:
    written = {each.target.func for each in stage.assignments}
    return any(call.ref.func in written and call.args != stage.assignments[0].indices for call in stage.calls())


def _choose(name: StageName, program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """For the stage of that name, with those before it."""
    free = _unscheduled(program, schedule)
    if not (last := next((stage for stage in free if stage.name == name), None)):
        return program
    group = _largest_group(last, free[: free.index(last)], program, schedule)
    members, options = group.members if group else [last], dict[str, StagedProgram]()
    leader = _leader_of(members, schedule)
    if group:
        options["in one kernel, by rows"] = _with_directives(group.applied(), group, members, leader)
    if not group or len(members) > 1 or len(group.joined.layout.tiers) > 1:  # Partners cost nothing, and save a copy.
        options[_SEPARATE] = program
    # A column's total may have joined as the statistic of a row that runs across memory, and a long total as any.
    along_rows = [stage for stage in members if not column_reductions(stage, leader)]
    columns = _beside(along_rows, leader, free, partial(column_reductions, leader=leader))
    options |= _with_columns_options(along_rows, leader, columns, program, schedule)
    beside_totals, totals = _with_totals_beside(members, leader, program, schedule)
    options |= _with_totals_options(beside_totals, leader, totals, program, schedule)
    others = {stage.name for stage in program.roots if stage not in (*members, *beside_totals, *columns, *totals)}
    if group and len(members) == 1 and _SEPARATE in options and len(_finished(program, others, schedule).kernels) == 1:
        del options[_SEPARATE]  # It would be the same kernel, without names for what a row's points share.
    question = f"the stages that share the rows of {show_stage(leader.name)}"
    return schedule.search.cheapest(question, options, lambda each: _seconds(each, others, schedule))


def _with_columns_options(
    members: Sequence[Stage], leader: Stage, columns: Reductions, program: StagedProgram, schedule: Schedule
) -> Iterator[tuple[str, StagedProgram]]:
    for rows in _chunk_sizes(leader, schedule) if columns else ():
        with suppress(CannotJoin):
            chunked, group = with_columns(members, leader, columns, rows, program, schedule)
            if _is_sensible(group.joined, schedule):
                own = _requests(columns, (leader.name, group.loop_of(leader)), (("rows", rows),))
                yield f"with the columns of {rows} rows", _with_directives(chunked, group, members, leader, own)


def _with_totals_beside(
    members: Sequence[Stage], leader: Stage, program: StagedProgram, schedule: Schedule
) -> tuple[Sequence[Stage], Reductions]:
    """The members as they would be if the long totals that could join them came last, and those totals."""
    find, read = partial(long_totals, sizes=schedule.sizes), {c.ref.func for stage in members for c in stage.calls()}
    rest = [stage for stage in members if stage is leader or stage.array in read or not find(stage)]
    free = [stage for stage in _unscheduled(program, schedule, is_pointwise) if stage.array not in read]
    totals = _beside(rest, leader, free, find)
    if any(program.roots.index(stage) < program.roots.index(rest[-1]) for stage in totals):
        program = program.with_roots(stage for stage in program.roots if stage not in totals)
        free = _unscheduled(program, schedule)
        group = _largest_group(rest[-1], free[: free.index(rest[-1])], program, schedule)
        rest = [*group.members] if group and leader in group.members else rest
    return rest, totals


def _with_totals_options(
    members: Sequence[Stage], leader: Stage, totals: Reductions, program: StagedProgram, schedule: Schedule
) -> Iterator[tuple[str, StagedProgram]]:
    for grouping in usual_groupings(next(iter(totals.values()))[0], leader, schedule.sizes) if totals else ():
        with suppress(CannotJoin):
            group, loop = with_totals(members, leader, totals, grouping, program, schedule)
            if _is_sensible(group.joined, schedule):
                own = _requests(totals, (leader.name, loop), (("size", grouping.size),) * (grouping.size > 1))
                yield f"with a total for each {loop}", _with_directives(group.applied(), group, members, leader, own)


def _requests(of: Reductions, where: tuple[StageName, str], options: tuple[tuple[str, int], ...]) -> list[Directive]:
    return [Directive(node.reduction.name, "compute_with", where, options) for own in of.values() for node in own]


def _leader_of(members: Sequence[Stage], schedule: Schedule) -> Stage:
    return max(reversed(members), key=lambda stage: (len(stage.pure), prod(schedule.sizes.shape(stage.array))))


def _with_directives(
    program: StagedProgram, group: Group, members: Sequence[Stage], leader: Stage, more: Sequence[Directive] = ()
) -> StagedProgram:
    own = [Directive(m.name, "compute_with", (leader.name, group.loop_of(m))) for m in members if m is not leader]
    return replace(program, chosen=(*program.chosen, *([*own, *more] or [Directive(leader.name, "by_rows")])))


def _beside(
    members: Sequence[Stage], leader: Stage, free: Sequence[Stage], find: Callable[[Stage], Sequence[Expr]]
) -> Reductions:
    """Those reductions of other stages that are over arrays which the members have in hand."""
    arrays = {ref.func for m in members for ref in (*(c.ref for c in m.calls()), *(a.target for a in m.assignments))}
    arrays = {each for each in arrays if each.region == leader.array.region}
    names = Counter(node.reduction.name for stage in free for node in _reductions(stage))
    found = {
        stage: [
            node
            for node in find(stage)
            if names[node.reduction.name] == 1 and not arrays.isdisjoint(call.ref.func for call in calls_in(node))
        ]
        for stage in free
        if stage not in members
    }
    return {stage: nodes for stage, nodes in found.items() if nodes}


def _chunk_sizes(leader: Stage, schedule: Schedule) -> list[int]:
    usual = 1 << (prod(schedule.sizes.shape(leader.array)) // _POINTS_AT_ONCE).bit_length() >> 1
    return [*dict.fromkeys(min(max(rows, 4), MOST_ROWS) for rows in (usual, usual // 2, 2 * usual))]


def _seconds(program: StagedProgram, others: set[StageName], schedule: Schedule) -> float:
    return schedule.seconds(_finished(program, others, schedule))


def _finished(program: StagedProgram, others: set[StageName], schedule: Schedule) -> StagedProgram:
    """All but the `others`, with the copies and the second passes that later rewrites will give them."""
    kernels = tuple(kernel for kernel in keep_old_values(program, schedule).kernels if kernel[0].name not in others)
    program = replace(program, kernels=kernels).map_roots(as_own_kernel)
    return split_reductions(share_generators(program, schedule), schedule)


def _largest_group(last: Stage, earlier: Sequence[Stage], program: StagedProgram, schedule: Schedule) -> Group | None:
    """Takes in each earlier stage that it can, the nearest first."""
    members, best = [last], None
    for trial in _trials(members, earlier):
        if not any(_is_statistic(each) or _reads_own_neighbours(each) for each in (*trial, *earlier)):
            break
        with suppress(CannotJoin):
            group = Group.of(trial, _leader_of(trial, schedule), program, schedule)
            if _is_sensible(group.joined, schedule):
                members[:] = trial
                best = group if _gains(trial, group.joined) else best
    return best


def _trials(members: list[Stage], earlier: Sequence[Stage]) -> Iterator[list[Stage]]:
    """The members alone, and then with each stage that they read or that reads the same, as they grow."""
    yield [*members]
    for stage in reversed(earlier):
        read = {call.ref.func for member in members for call in member.calls()}
        touched = {*(each.target.func for each in stage.assignments), *(call.ref.func for call in stage.calls())}
        if len(members) < _MOST_MEMBERS and not read.isdisjoint(touched):
            yield [stage, *members]


def _is_sensible(joined: Joined, schedule: Schedule) -> bool:
    """Whether each reduction runs once for each of its values, and groups are not tiny."""
    stage, tiers = joined.stage, joined.layout.tiers
    if len(walk(stage.expressions())) > _MOST_NODES:
        return False
    if len(tiers) == 1:
        return True
    if outermost_reductions([each.value for each in stage.assignments]):
        return False
    reductions, outer = outermost_reductions(without_names(stage).expressions()), tiers[0]
    if outer.grain.get(max(tiers[-1].grain)) is ONE and not (reductions and schedule.target.has_threads):
        return False  # The rows run across memory, which only a GPU's threads make up for.
    if reductions:
        return all({loop.variable for loop in outer.loops} <= set(free_variables(node)) for node in reductions)
    points = schedule.sizes.iterations(loop for tier in tiers[1:] for loop in tier.loops)
    return points >= _FEWEST_IN_GROUP or all(size is ONE for size in outer.grain.values())


def _gains(members: Sequence[Stage], joined: Joined) -> bool:
    """A single stage computes its rows' reductions once as it is, unless they are under conditions or for groups."""
    tiers, stage = joined.layout.tiers, members[0]
    if not joined.stage.independent or any(map(_reads_own_neighbours, members)):
        return bool(joined.stage.independent)
    if len(members) > 1:
        return any(map(_is_statistic, members))
    is_one_row = len(tiers) == 2 and [loop.variable for loop in tiers[1].loops] == [stage.pure[-1][0]]
    return not is_one_row or not always_evaluated(stage.expressions()).issuperset(_reductions(stage))
