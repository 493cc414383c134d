"""Carry out `by_rows()` and `compute_with(g, v)`."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.ir.errors import Error
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.directives.text import show_stage
from vecc.schedule.schedule import Schedule
from vecc.transform.fusion import is_pointwise, row_requests
from vecc.transform.rows.columns import MOST_ROWS, column_reductions
from vecc.transform.rows.groups import Columns, Group, with_columns
from vecc.transform.rows.tiers import CannotJoin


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
    of_columns = [each for each in requests if each.stage.reduction is not None and each.arguments]
    leader = _stage_named(name, requests[0], program)
    stages = {each: _stage_named(each.stage, each, program) for each in requests if each not in of_columns}
    for request in (each for each in stages if each.stage != name and each.stage in schedule.written):
        message = f"{show_stage(request.stage)} runs in the loops of {show_stage(name)}, and has none of its own"
        raise Error(message, request.span, f"schedule {show_stage(name)} alone")
    members = [stage for stage in program.roots if stage in (leader, *stages.values())]
    if of_columns:
        columns = _columns(of_columns, leader, members, program)
        program, group = with_columns(members, leader, columns, _rows(of_columns), program, schedule)
    elif (group := Group.of(members, leader, program, schedule)).joined.stage.independent:
        program = group.applied()
    else:
        raise CannotJoin("nothing is shared along a row")
    for request in (each for each in requests if each.arguments):
        if request.arguments[1] != (loop := group.loop_of(stages.get(request, leader))):
            message = f"{show_stage(request.stage)} has one value for each iteration of {loop}"
            raise Error(message, request.span, f"write compute_with({show_stage(name)}, {loop})")
    return program


def _candidates(program: StagedProgram) -> list[Stage]:
    return [each for each, *others in program.kernels if not others and is_pointwise(each) and not program.inside(each)]


def _stage_named(name: StageName, request: Directive, program: StagedProgram) -> Stage:
    for stage in (each for each in _candidates(program) if each.name == name):
        return stage
    message = f"{show_stage(name)} is no pointwise stage with a kernel of its own, and nothing inside it"
    raise Error(message, request.span, f"remove {request.name}")


def _columns(requests: Sequence[Directive], leader: Stage, members: Sequence[Stage], program: StagedProgram) -> Columns:
    names = {each.stage for each in requests}
    found = {
        stage: nodes
        for stage in _candidates(program)
        if stage not in members
        and (nodes := [n for n in column_reductions(stage, leader) if n.reduction.name in names])
    }
    for request in requests:
        if sum(node.reduction.name == request.stage for nodes in found.values() for node in nodes) != 1:
            message = f"{show_stage(request.stage)} does not run once down each column of {show_stage(leader.name)}"
            raise Error(message, request.span, "remove compute_with")
    return found


def _rows(requests: Sequence[Directive]) -> int:
    rows, *others = {dict(each.options).get("rows") for each in requests}
    if others or not isinstance(rows, int) or not 1 <= rows <= MOST_ROWS:
        message = f"the generators that share a kernel's rows need one number of rows for each block, up to {MOST_ROWS}"
        raise Error(message, requests[0].span, "write compute_with(g, v, rows=16)")
    return rows
