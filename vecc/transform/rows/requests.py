"""Carry out `by_rows()` and `compute_with(g, v)`."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import partial

from vecc.ir.errors import Error
from vecc.ir.expr import Expr
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.directives.text import show_stage
from vecc.schedule.schedule import Schedule
from vecc.transform.fusion import is_pointwise, row_requests
from vecc.transform.rows.cells import loops_of_cells
from vecc.transform.rows.columns import MOST_ROWS, column_reductions
from vecc.transform.rows.groups import Group, Reductions, with_cells, with_columns, with_one_loop, with_totals
from vecc.transform.rows.loop_forms import as_statistic, has_parallel_loops
from vecc.transform.rows.tiers import CannotJoin
from vecc.transform.rows.totals import LARGEST_GROUP, Grouping, total_reductions


def follow_requests(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    for leader, requests in row_requests(schedule.directives).items():
        try:
            program = _follow(leader, requests, program, schedule)
        except CannotJoin as cause:
            names = ", ".join(map(show_stage, dict.fromkeys([*(each.stage for each in requests), leader])))
            message = f"{names} cannot run by rows: {cause}"
            raise Error(message, requests[0].span, f"remove {requests[0].name}") from None
    return program


def _follow(
    name: StageName, requests: Sequence[Directive], program: StagedProgram, schedule: Schedule
) -> StagedProgram:
    named = {each.stage for each in requests} - {name}
    updates = [stage for stage, *others in program.kernels if stage.name in {name, *named} and not others]
    if named and len(updates) > len(named) and all(has_parallel_loops(s) and not program.inside(s) for s in updates):
        leader = next(stage for stage in updates if stage.name == name)
        _check_no_loops(requests, {*schedule.written} - {name})
        _check_loop_names(requests, lambda _: leader.loops[-1].variable.symbol.name)
        return with_one_loop(updates, leader, program, schedule)
    statistics = {
        s.name: new for s in program.roots if s.name in named and not program.inside(s) and (new := as_statistic(s))
    }
    _check_no_loops(requests, {each for each in schedule.written if each.reduction is None} - {name, *statistics})
    return _follow_rows(name, requests, program.map_roots(lambda stage: statistics.get(stage.name, stage)), schedule)


def _check_no_loops(requests: Sequence[Directive], scheduled: Container[StageName]) -> None:
    for request in (each for each in requests if each.stage in scheduled):
        leader = next(show_stage(each) for each in request.arguments if isinstance(each, StageName))
        message = f"{show_stage(request.stage)} runs in the loops of {leader}, and has none of its own"
        raise Error(message, request.span, f"schedule {leader} alone")


def _check_loop_names(requests: Sequence[Directive], loop_of: Callable[[Directive], str]) -> None:
    for request in (each for each in requests if each.arguments and each.arguments[1] != loop_of(each)):
        leader = next(show_stage(each) for each in request.arguments if isinstance(each, StageName))
        message = f"{show_stage(request.stage)} has one value for each iteration of {loop_of(request)}"
        raise Error(message, request.span, f"write compute_with({leader}, {loop_of(request)})")


def _follow_rows(
    name: StageName, requests: Sequence[Directive], program: StagedProgram, schedule: Schedule
) -> StagedProgram:
    of_generators = [each for each in requests if each.stage.reduction is not None and each.arguments]
    leader = _stage_named(name, requests[0], program)
    stages = {each: _stage_named(each.stage, each, program) for each in requests if each not in of_generators}
    members = [stage for stage in program.roots if stage in (leader, *stages.values())]
    if not of_generators and (joined := _as_cells(members, leader, program, schedule)):
        _check_loop_names(requests, lambda _: loops_of_cells(leader)[-1][0].symbol.name)
        return joined
    if of_generators and not any("rows" in dict(each.options) for each in of_generators):
        group, loop = _with_totals(of_generators, leader, members, program, schedule)
        _check_loop_names(requests, lambda request: group.loop_of(stages[request]) if request in stages else loop)
        return group.applied()
    if of_generators:
        find, what = partial(column_reductions, leader=leader), f"down each column of {show_stage(leader.name)}"
        columns = _reductions(of_generators, find, what, members, program)
        program, group = with_columns(members, leader, columns, _rows(of_generators), program, schedule)
    elif (group := Group.of(members, leader, program, schedule)).joined.stage.independent:
        program = group.applied()
    else:
        raise CannotJoin("nothing is shared along a row")
    _check_loop_names(requests, lambda request: group.loop_of(stages.get(request, leader)))
    return program


def _as_cells(
    members: Sequence[Stage], leader: Stage, program: StagedProgram, schedule: Schedule
) -> StagedProgram | None:
    """None if they make an ordinary row stage, or neither."""
    with suppress(CannotJoin):
        Group.of(members, leader, program, schedule)
        return None
    with suppress(CannotJoin):
        return with_cells(members, leader, program, schedule) if len(members) > 1 and not schedule.traced else None
    return None


def _candidates(program: StagedProgram) -> list[Stage]:
    return [each for each, *others in program.kernels if not others and is_pointwise(each) and not program.inside(each)]


def _stage_named(name: StageName, request: Directive, program: StagedProgram) -> Stage:
    for stage in (each for each in _candidates(program) if each.name == name):
        return stage
    message = f"{show_stage(name)} is no pointwise stage with a kernel of its own, and nothing inside it"
    raise Error(message, request.span, f"remove {request.name}")


def _reductions(
    requests: Sequence[Directive],
    find: Callable[[Stage], Sequence[Expr]],
    what: str,
    members: Sequence[Stage],
    program: StagedProgram,
) -> Reductions:
    names = {each.stage for each in requests}
    found = {
        stage: nodes
        for stage in _candidates(program)
        if stage not in members and (nodes := [n for n in find(stage) if n.reduction.name in names])
    }
    for request in requests:
        if sum(node.reduction.name == request.stage for nodes in found.values() for node in nodes) != 1:
            raise Error(f"{show_stage(request.stage)} does not run once {what}", request.span, "remove compute_with")
    return found


def _with_totals(
    requests: Sequence[Directive], leader: Stage, members: Sequence[Stage], program: StagedProgram, schedule: Schedule
) -> tuple[Group, str]:
    """With a partial result for each iteration of the loop that was asked for, or else of another that could have."""
    totals = _reductions(
        requests, total_reductions, "for each result, over whole ranges in any order", members, program
    )
    size, *others = {dict(each.options).get("size", 1) for each in requests}
    if others or not isinstance(size, int) or not 1 <= size <= LARGEST_GROUP:
        message = f"the generators that share a kernel's groups need one size for them, up to {LARGEST_GROUP:,}"
        raise Error(message, requests[0].span, "write compute_with(g, x_group, size=4096)")
    found, failure = [], CannotJoin("a column needs rows=, and a total over one loop needs size=")
    for inner_loops in range(size == 1, len(next(iter(totals.values()))[0].reduction.variables)):
        try:
            found.append(with_totals(members, leader, totals, Grouping(inner_loops, size), program, schedule))
        except CannotJoin as cause:
            failure = cause
    if not found:
        raise failure
    return next((each for each in found if each[1] == requests[0].arguments[1]), found[-1])


def _rows(requests: Sequence[Directive]) -> int:
    rows, *others = {dict(each.options).get("rows") for each in requests}
    if others or not isinstance(rows, int) or not 1 <= rows <= MOST_ROWS:
        message = f"the generators that share a kernel's rows need one number of rows for each block, up to {MOST_ROWS}"
        raise Error(message, requests[0].span, "write compute_with(g, v, rows=16)")
    return rows
