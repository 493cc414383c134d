"""`with_updates()`: one stage for a function and all its updates, where each element finds its last value.

    f[x] = 0                        becomes          f[x] = a[x - 3] if 3 <= x < W + 3 else 0
    for x in range(W):
        f[x + 3] = a[x]

That saves a pass for each update, its vectors are whole and aligned, and the function can be inlined.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import prod

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import has_ordered_loops, running_reads
from vecc.analysis.stages.reads import channels_of, free_variables, row_axis, runs_along
from vecc.analysis.stages.writers import Writers
from vecc.ir.copies import redirect, through_copy
from vecc.ir.errors import Error
from vecc.ir.expr import DATA_LEVEL, Expr, Phase, substitute, var
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Binding, Directive, Guard, StageName
from vecc.ir.stage import RUNNING, Array, Assignment, Ref, Stage, as_pure, outermost_reductions, span_of
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.ordered.common import Refusal, contents_after, known_inside
from vecc.transform.ordered.scans import carry_scans
from vecc.transform.updates.ragged import straightened

_MOST_UPDATES, _MOST_COPIES, _MOST_SEAMS = 16, 64, 6
_LEAST_SHARE = 1 / 4
"""An update of fewer elements than this should not make all the others compute the functions that it reads."""


def join_updates_to_definitions(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    asked = {each.stage.func: each for each in schedule.directives if each.name == "with_updates"}
    for array in dict.fromkeys(stage.array for stage in program.roots):
        if directive := asked.get(array.name):
            program = _as_asked(array, directive, program, schedule)
        elif not schedule.names(array):
            with suppress(Refusal):
                program = _cheapest(array, program, schedule)
    return program


def _as_asked(array: Array, directive: Directive, program: StagedProgram, schedule: Schedule) -> StagedProgram:
    if directive.arguments or directive.options or directive.stage != StageName(array.name):
        raise Error("with_updates() is for a whole function", directive.span, f"write {array.name}.with_updates()")
    try:
        stages = _stages_of(array, program)
        _check(stages, program)
        joined = _joined(stages)
        named = (name for each in schedule.directives for name in each.named_stages)
        gone = {stage.name for stage in stages} - {joined.name}
        if array.name in schedule.traced or not gone.isdisjoint(named):
            raise Refusal("a trace or a directive needs one of its updates as it is written")
    except Refusal as reason:
        raise reason.error(array.name, directive) from None
    return _with_stage(joined, program)


def _cheapest(array: Array, program: StagedProgram, schedule: Schedule) -> StagedProgram:
    stages = _stages_of(array, program)
    _check(stages, program)
    if _seams(stages) > _MOST_SEAMS or not _is_worth_pricing(stages, schedule):
        return program
    joined = _joined(stages)
    chosen = (*program.chosen, Directive(StageName(array.name), "with_updates"))
    in_turn = [straightened(stage, schedule) for stage in stages]
    options = {"in turn": in_turn, "in one stage": _with_old_values(joined)}
    best = schedule.search.cheapest(f"the updates of {array.name}", options, partial(_seconds, schedule=schedule))
    return program if best is in_turn else replace(_with_stage(joined, program), chosen=chosen)


def _stages_of(array: Array, program: StagedProgram) -> list[Stage]:
    return [stage for stage in program.roots if stage.array is array]


def _seams(stages: Sequence[Stage]) -> int:
    """The places along a row at which an update starts or stops. Past a few, no vector is clear of their tests."""
    ends = set[Expr]()
    for stage in stages:
        for loop in (each for each in stage.loops if runs_along(stage.array, stage.last.indices, each.variable)):
            index = stage.last.indices[row_axis(stage.array)]
            ends.update(simplify(substitute(index, {loop.variable: end}), Knowledge()) for end in span_of(loop))
    return len(ends)


def _is_worth_pricing(stages: Sequence[Stage], schedule: Schedule) -> bool:
    """The price knows nothing of functions that are yet to be inlined, nor of how often a condition on data holds."""
    array, sizes = stages[0].array, schedule.sizes
    for stage in stages:
        is_small = sizes.iterations(stage.all_loops()) < _LEAST_SHARE * prod(sizes.shape(array))
        if is_small and any(not call.ref.func.buffer and call.ref.func is not array for call in stage.calls()):
            return False
    if stages[0].name.update is None:
        return True
    guards = [level.condition for stage in stages for level in stage.nest if isinstance(level, Guard)]
    bounds = [bound for stage in stages for loop in stage.loops for bound in (loop.start, loop.stop)]
    is_partial = any(stage.nest or len(stage.pure) < len(stage.assignments[0].indices) for stage in stages)
    return is_partial and all(each.level < DATA_LEVEL for each in (*guards, *bounds))


def _seconds(stages: Sequence[Stage], schedule: Schedule) -> float:
    program = StagedProgram(()).with_roots(stages)
    return schedule.seconds(carry_scans(program, schedule) if any(map(has_ordered_loops, stages)) else program)


def _with_old_values(joined: Stage) -> list[Stage]:
    """With the copy that it needs in place, unless a row's few elements only read one another."""
    point, own = joined.last.indices, [call for call in joined.calls() if call.ref.func is joined.array]
    last = -1 if channels_of(joined.array) else None
    stray = [call for call in own if call.args[:last] != point[:last]]
    return [*reversed(through_copy(joined, f"{joined.array.name}.old", stray))] if stray else [joined]


def _joined(stages: Sequence[Stage]) -> Stage:
    """They must have passed `_check`."""
    first, point = stages[0], _point_of(stages)
    contents = contents_after(stages, first)
    known = known_inside(replace(first, pure=as_pure(point)).pure_loops(first.array.region or ()))
    assignments = (
        Assignment(each.target._replace(version=1), point, simplify(contents(point, n), known))
        for n, each in enumerate(first.assignments)
    )
    joined = Stage(first.name, as_pure(point), (), tuple(assignments))
    return redirect(joined, lambda call: call.ref._replace(version=0) if call.ref.version == RUNNING else call.ref)


def _check(stages: Sequence[Stage], program: StagedProgram) -> None:
    array, last = stages[0].array, stages[-1].last.target.version
    updates = [stage for stage in stages if stage.name.update is not None]
    if not 0 < len(updates) <= _MOST_UPDATES or array.region is None or (stages[0].nest and stages[0] not in updates):
        raise Refusal(f"it must have from 1 to {_MOST_UPDATES} updates, and bounds")
    if any(outermost_reductions(stage.expressions()) for stage in stages):
        raise Refusal("it may have no long generator")
    for update in updates:
        _check_writers(update)
    if prod(map(_points_touched, updates)) > _MOST_COPIES:
        raise Refusal("its updates read one another at too many points")
    if any(call.ref.func is array and 0 < call.ref.version < last for each in program.roots for call in each.calls()):
        raise Refusal("its values between the updates are read later")


def _check_writers(update: Stage) -> None:
    if any(isinstance(level, Binding) for level in update.nest) or not (writers := Writers(update)).is_exact:
        raise Refusal("an element's indices must tell which one iteration stores there")
    if any(writers.may_have_stored(*each) for each in writers.reads()):
        raise Refusal("an update may not read what its own earlier iterations store")


def _points_touched(update: Stage) -> int:
    return len({update.last.indices, *(call.args for call in running_reads(*update.expressions()))})


def _point_of(stages: Sequence[Stage]) -> tuple[Expr, ...]:
    """The definition's own variables, or else new ones that are named for those of the first update."""
    if stages[0].name.update is None:
        return stages[0].last.indices
    names: list[str] = []
    for axis, index in enumerate(stages[0].last.indices):
        own = [each.symbol.name for each in free_variables(index)]
        names.append(unused_name(own[0] if own else f"_{axis}", names))
    return tuple(var(name, serial=axis, phase=Phase.SCHEDULING) for axis, name in enumerate(names))


def _with_stage(joined: Stage, program: StagedProgram) -> StagedProgram:
    """It stands where the last update did, after all that any of them reads."""
    *earlier, last = _stages_of(joined.array, program)

    def renumbered(call: Expr) -> Ref:
        return call.ref._replace(version=1) if call.ref.func is joined.array and call.ref.version > 0 else call.ref

    stages = (stage for stage in program.roots if stage not in earlier)
    return program.with_roots(joined if stage is last else redirect(stage, renumbered) for stage in stages)
