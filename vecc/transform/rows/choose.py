"""Decide which stages become a row stage together: those that the schedule names, and others where that is cheaper."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import prod

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import free_variables
from vecc.analysis.stages.rows import without_names
from vecc.ir.copies import redirect
from vecc.ir.errors import Error
from vecc.ir.expr import ONE, ZERO, Expr, Op, walk
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import RUNNING, Array, Ref, Stage, outermost_reductions
from vecc.ir.staged import StagedProgram
from vecc.schedule.directives.text import show_stage
from vecc.schedule.schedule import Schedule
from vecc.transform.fusion import is_pointwise, row_requests
from vecc.transform.old_values import keep_old_values
from vecc.transform.rows.join import Joined, Setting, join_rows
from vecc.transform.rows.tiers import CannotJoin, region_of
from vecc.transform.shared_generators import share_generators
from vecc.transform.split_reductions import split_reductions

_MOST_MEMBERS = 16
_FEWEST_IN_GROUP = 8
"""Smaller groups are the blocks of a resampled image, which tiles serve better."""
_MOST_NODES = 4000


def fuse_rows(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """Carry out each `by_rows()` and `compute_with(g, v)`, and choose for the stages that have no schedule."""
    for leader, requests in row_requests(schedule.directives).items():
        program = _follow(leader, requests, program, schedule)
    free = _unscheduled(program, schedule)
    if any(_is_statistic(stage) or _reads_own_neighbours(stage) for stage in free):
        for name in [stage.name for stage in reversed(free)]:
            program = _choose(name, program, schedule)
    return program


def _follow(
    leader: StageName, requests: Sequence[Directive], program: StagedProgram, schedule: Schedule
) -> StagedProgram:
    alone = {stage.name: stage for stage, *others in program.kernels if not others}
    for request in requests:
        for name in (leader, request.stage):
            if name not in alone or not is_pointwise(alone[name]) or program.inside(alone[name]):
                message = f"{show_stage(name)} is no pointwise stage with a kernel of its own, and nothing inside it"
                raise Error(message, request.span, f"remove {request.name}")
        if request.stage != leader and request.stage in schedule.written:
            message = f"{show_stage(request.stage)} runs in the loops of {show_stage(leader)}, and has none of its own"
            raise Error(message, request.span, f"schedule {show_stage(leader)} alone")
    members = [stage for stage in program.roots if stage.name in (leader, *(each.stage for each in requests))]
    try:
        joined = _join(members, alone[leader], program, schedule)
        if not joined.stage.independent:
            raise CannotJoin("nothing is shared along a row")
    except CannotJoin as cause:
        names = ", ".join(show_stage(member.name) for member in members)
        raise Error(f"{names} cannot run by rows: {cause}", requests[0].span, f"remove {requests[0].name}") from None
    for request in requests:
        if request.arguments and request.arguments[1] != (loop := _loop_of(alone[request.stage], joined)):
            message = f"{show_stage(request.stage)} has one value for each iteration of {loop}"
            raise Error(message, request.span, f"write compute_with({show_stage(leader)}, {loop})")
    return _with(joined, members, program)


def _loop_of(member: Stage, joined: Joined) -> str:
    return joined.layout.tiers[joined.layout.places[member][0]].loops[-1].variable.symbol.name


def _unscheduled(program: StagedProgram, schedule: Schedule) -> list[Stage]:
    def is_free(stage: Stage) -> bool:
        is_own = stage.name.func in schedule.functions and schedule.may_rewrite(stage, program)
        return is_own and not any(node.reduction.name in schedule.written for node in _reductions(stage))

    alone = (stage for stage, *others in program.kernels if not others)
    return [stage for stage in alone if stage.pure and is_pointwise(stage) and is_free(stage)]


def _reductions(stage: Stage) -> list[Expr]:
    return reductions_in(*stage.expressions())


def _is_statistic(stage: Stage) -> bool:
    """Whether it has a reduction, or a short one that was written out."""
    known, calls = Knowledge(), stage.calls()
    steps = (step for call in calls for index in call.args[-1:] for _, step in known.poly(index).terms)
    is_written_out = len(calls) >= _FEWEST_IN_GROUP and max(steps, default=0) >= _FEWEST_IN_GROUP
    has_fewer_axes = sum(len(call.args) > len(stage.pure) for call in calls) >= _FEWEST_IN_GROUP
    return is_written_out or has_fewer_axes or bool(_reductions(stage))


def _reads_own_neighbours(stage: Stage) -> bool:
    written = {each.target.func for each in stage.assignments}
    return any(call.ref.func in written and call.args != stage.assignments[0].indices for call in stage.calls())


def _choose(name: StageName, program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """For the stage of that name, with those before it."""
    free = _unscheduled(program, schedule)
    last = next((stage for stage in free if stage.name == name), None)
    if last is None or not (grown := _largest_group(last, free[: free.index(last)], program, schedule)):
        return program
    members, joined = grown
    leader = next(member for member in members if member.name == joined.stage.name)
    directives = [
        Directive(m.name, "compute_with", (leader.name, _loop_of(m, joined))) for m in members if m is not leader
    ]
    chosen = (*program.chosen, *(directives or [Directive(leader.name, "by_rows")]))
    together = replace(_with(joined, members, program), chosen=chosen)
    if len(joined.layout.tiers) == 1 and len(members) == 1:
        return together  # It saves a copy, and costs nothing.
    others = {stage.name for stage in program.roots if stage not in members}
    options = {"in one kernel, by rows": together, "in separate kernels": program}
    question = f"the stages that share the rows of {show_stage(leader.name)}"
    return schedule.search.cheapest(question, options, lambda each: _seconds(each, others, schedule))


def _seconds(program: StagedProgram, others: set[StageName], schedule: Schedule) -> float:
    """Of all but the `others`, with the copies and the second passes that later rewrites will give them."""
    kernels = tuple(kernel for kernel in keep_old_values(program, schedule).kernels if kernel[0].name not in others)
    return schedule.seconds(split_reductions(share_generators(replace(program, kernels=kernels), schedule), schedule))


def _largest_group(
    last: Stage, earlier: Sequence[Stage], program: StagedProgram, schedule: Schedule
) -> tuple[list[Stage], Joined] | None:
    """Takes in each earlier stage that it can, the nearest first."""
    members, best = [last], None
    for trial in _trials(members, earlier):
        if not any(_is_statistic(each) or _reads_own_neighbours(each) for each in (*trial, *earlier)):
            break
        leader = max(reversed(trial), key=lambda stage: (len(stage.pure), prod(schedule.sizes.shape(stage.array))))
        with suppress(CannotJoin):
            joined = _join(trial, leader, program, schedule)
            if _is_sensible(joined, schedule):
                members[:] = trial
                best = (trial, joined) if _gains(trial, joined) else best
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
    """Whether rows run along memory and are not tiny, and each reduction runs once for each of its values."""
    stage, tiers = joined.stage, joined.layout.tiers
    if len(walk(stage.expressions())) > _MOST_NODES:
        return False
    if len(tiers) == 1:
        return True
    if tiers[0].grain.get(max(tiers[-1].grain)) is ONE or outermost_reductions([a.value for a in stage.assignments]):
        return False
    outer = {loop.variable for loop in tiers[0].loops}
    reductions = outermost_reductions(without_names(stage).expressions())
    points = prod(schedule.sizes.count(loop) for tier in tiers[1:] for loop in tier.loops)
    is_own = (outer <= set(free_variables(node)) for node in reductions)
    return all(is_own) if reductions else points >= _FEWEST_IN_GROUP


def _gains(members: Sequence[Stage], joined: Joined) -> bool:
    """A single stage computes its rows' reductions once as it is, unless they are under conditions or for groups."""
    tiers, stage = joined.layout.tiers, members[0]
    if not joined.stage.independent or any(map(_reads_own_neighbours, members)):
        return bool(joined.stage.independent)
    if len(members) > 1:
        return any(map(_is_statistic, members))
    is_one_row = len(tiers) == 2 and [loop.variable for loop in tiers[1].loops] == [stage.pure[-1][0]]
    return not is_one_row or not always_evaluated(stage.expressions()).issuperset(_reductions(stage))


def _join(members: Sequence[Stage], leader: Stage, program: StagedProgram, schedule: Schedule) -> Joined:
    """They all move down to the last of them."""
    roots = program.roots
    place = roots.index(members[-1])
    before, after = [stage for stage in roots[:place] if stage not in members], roots[place + 1 :]
    for stage in before:
        passed = [member for member in members if roots.index(member) < roots.index(stage)]
        if passed and not _are_independent(stage, passed, program):
            raise CannotJoin(f"{stage.array.name} must be computed between them")
    held = {each.target.func: each.target.version for stage in before for each in stage.assignments}
    versions = {each.target.func: each.target.version for member in members for each in member.assignments}
    needed = {(call.ref.func, call.ref.version) for stage in after for call in program.reads_of(stage)}
    updated = {each.target.func for stage in after for each in stage.assignments}
    needed |= {
        item for item in versions.items() if item[0].buffer or item[0] in updated or item[0].name in schedule.traced
    }
    return join_rows(members, leader, Setting(held, needed, _with_plain_extents(members, schedule.declared)))


def _with_plain_extents(members: Sequence[Stage], declared: Knowledge) -> Knowledge:
    """The extent of a buffer that is declared `G * K` is `max(G * K, 0)`, but a launch at which it wraps is refused."""
    known = declared.copy()
    for extent in (size for member in members if member.array.buffer for _, size in region_of(member)):
        if extent.op is Op.MAX and extent.args[1] is ZERO and declared.least(declared.poly(extent.args[0])) >= 0:
            known.values[simplify(extent, declared)] = simplify(extent.args[0], declared)
    return known


def _are_independent(stage: Stage, others: Sequence[Stage], program: StagedProgram) -> bool:
    def uses(stages: Sequence[Stage]) -> tuple[set[Array], set[Array]]:
        written = {each.target.func for stage in stages for each in stage.assignments}
        return written, written | {call.ref.func for stage in stages for call in program.reads_of(stage)}

    (written, used), (written_by_others, used_by_others) = uses([stage]), uses(others)
    return written.isdisjoint(used_by_others) and written_by_others.isdisjoint(used)


def _with(joined: Joined, members: Sequence[Stage], program: StagedProgram) -> StagedProgram:
    kernels = [(joined.stage,) if members[-1] in k else k for k in program.kernels if k[0] not in members[:-1]]
    program = replace(program, kernels=tuple(kernels))
    if not joined.before:
        return program
    place = kernels.index((joined.stage,))
    program = _with_later_versions(
        program, {each.target.func: each.target.version for each in joined.before.assignments}
    )
    return replace(program, kernels=(*program.kernels[:place], (joined.before,), *program.kernels[place:]))


def _with_later_versions(program: StagedProgram, first: dict[Array, int]) -> StagedProgram:
    """Make room for one more stage of each of these arrays, which leaves that version."""

    def later(ref: Ref) -> Ref:
        moves = ref.func in first and ref.version != RUNNING and ref.version >= first[ref.func]
        return ref._replace(version=ref.version + moves)

    def renumbered(stage: Stage) -> Stage:
        assignments = tuple(replace(each, target=later(each.target)) for each in stage.assignments)
        return redirect(replace(stage, assignments=assignments), lambda call: later(call.ref))

    attachments = tuple(replace(each, stages=tuple(map(renumbered, each.stages))) for each in program.attachments)
    return replace(program.map_roots(renumbered), attachments=attachments)
