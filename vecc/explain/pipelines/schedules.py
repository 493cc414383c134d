"""Schedules that may cure a finding. Each is compiled and estimated, and is suggested only if the call gets quicker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from vecc.driver import Program
from vecc.explain.estimates.pipeline import PlannedCall, plan_described
from vecc.explain.estimates.timed import TimedCall
from vecc.explain.pipelines.build import emit_kernels
from vecc.explain.report.model import Finding
from vecc.explain.report.units import time_text
from vecc.ir.errors import Error
from vecc.ir.expr import walk
from vecc.ir.pipeline import Directive
from vecc.schedule.directives.text import show_directives

_LEAST_GAIN = 0.85
"""A smaller one is within the model's error."""
_MOST_INLINED_NODES, _MOST_LAUNCHES = 800, 4
_OF_A_SCHEDULE = frozenset(
    (
        "few-threads",
        "extra-traffic",
        "low-occupancy",
        "spills",
        "local-memory",
        "uncoalesced",
        "bank-conflicts",
        "many-atomics",
    )
)


class _Candidate(NamedTuple):
    schedule: tuple[Directive, ...]
    advice: dict[int, list[str]]
    """By the position of each finding that it is meant to cure."""


def better_schedules(findings: Sequence[Finding], planned: PlannedCall, timed: TimedCall) -> dict[int, str]:
    """Advice, by the position of a finding. Trials are slow, so each serves all the findings at once."""
    for candidate in (propose(findings, planned) for propose in (_automatic, _inlined)):
        seconds = _seconds_with(candidate.schedule, planned, timed) if candidate.advice else None
        if seconds is not None and seconds <= _LEAST_GAIN * timed.seconds:
            which = "it" if len({*map(tuple, candidate.advice.values())}) == 1 else "all such lines"
            outcome = (
                f"estimated with {which}: {time_text(seconds)} for the call, in place of {time_text(timed.seconds)}"
            )
            return {position: "\n".join([*lines, outcome]) for position, lines in candidate.advice.items()}
    return {}


def _automatic(findings: Sequence[Finding], planned: PlannedCall) -> _Candidate:
    """`atomic()` stays, since it allows more than it asks."""
    written = planned.program.pipeline.schedule
    kept = tuple(each for each in written if each.name == "atomic")
    if len(kept) == len(written):
        return _Candidate(written, {})
    advice = [f"delete the schedule{' but for atomic()' if kept else ''}, and let the compiler choose one"]
    return _Candidate(kept, {n: advice for n, each in enumerate(findings) if each.code in _OF_A_SCHEDULE})


def _inlined(findings: Sequence[Finding], planned: PlannedCall) -> _Candidate:
    """The costliest function in scratch, if recomputing it leaves kernels that are quick to compile."""
    program = planned.program
    stages = [stage for each in planned.launches for stage in program.stages_of(each.step)]
    functions = {each.name for each in program.pipeline.funcs} - {each.name for each in program.plan.buffers}
    for position, finding in enumerate(findings):
        own = [stage for stage in stages if stage.array.name == finding.buffer]
        if finding.code == "extra-traffic" and finding.buffer in functions and len(own) == 1:
            reads = sum(call.ref.func is own[0].array for stage in stages for call in stage.calls())
            if reads * len(walk(own[0].expressions())) > _MOST_INLINED_NODES or len(planned.launches) > _MOST_LAUNCHES:
                break
            directive = Directive(own[0].name, "inline")
            advice = f"add {show_directives([directive], functions).strip()}, which recomputes it at each use"
            return _Candidate((*program.pipeline.schedule, directive), {position: [advice]})
    return _Candidate((), {})


def _seconds_with(schedule: tuple[Directive, ...], planned: PlannedCall, timed: TimedCall) -> float | None:
    """None if the compiler refuses it."""
    try:
        program = Program(replace(planned.program.pipeline, schedule=schedule), planned.program.options)
        trial = plan_described(program, planned.described)
        module = emit_kernels(program, [program.kernel(each.step, each.variant) for each in trial.launches])
        return trial.timed(module.assembly, timed.machine).seconds
    except Error:
        return None
