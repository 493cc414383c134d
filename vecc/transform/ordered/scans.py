"""Turn each update that walks along one axis into a recurrence, with what feeds it and reads it folded in."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod

from msgspec.structs import replace

from vecc.analysis.stages.dependence import has_ordered_loops, is_order_free
from vecc.ir.errors import Error
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Directive
from vecc.ir.stage import Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.auto.sizes import power_of_two_below
from vecc.schedule.directives.text import show_stage
from vecc.schedule.schedule import Schedule
from vecc.transform.ordered.areas import split_areas
from vecc.transform.ordered.chunks import in_chunks, interleaved, why_not_in_chunks
from vecc.transform.ordered.common import Refusal
from vecc.transform.ordered.folding import Folding
from vecc.transform.ordered.generators import is_worth_carrying, replace_prefixes, store_terms
from vecc.transform.ordered.readers import with_reader_of_axis
from vecc.transform.ordered.recurrences import Walk

_CHAINS_TO_FILL = 1024
"""As many blocks fill any GPU."""
_SHORTEST_CHUNK, _LONGEST_CHUNK = 256, 1 << 30


def carry_scans(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    folding, chosen = Folding(program, schedule), list(program.chosen)
    if schedule.target.has_threads:
        split_areas(folding)
    from_generators = replace_prefixes(folding, schedule)
    store_terms(folding, schedule)
    for stage in list(folding.stages):
        walk = _walk_of(stage, folding, schedule) if stage in folding.stages and not stage.recurrence else None
        if walk:
            is_apart = walk.along is not None and any(map(folding.is_better_apart, folding.definition_of(stage)))
            folded = folding.take_definition(stage) if walk.covers_most and not is_apart else []
            folding.replace(stage.name, [stage := walk.recurrence(folded, stage.array in from_generators)])
        if stage.recurrence:
            scan = _with_short_axis(folding.with_readers(stage), folding, schedule)
            stages, directives = _in_best_chunks(interleaved(scan, walk.stride) if walk else scan, schedule)
            folding.replace(scan.name, stages)
            chosen += directives
    return replace(folding.applied_to(program), chosen=tuple(chosen))


def _seconds(stages: Sequence[Stage], schedule: Schedule) -> float:
    return schedule.seconds(StagedProgram(()).with_roots(stages))


def _with_short_axis(scan: Stage, folding: Folding, schedule: Schedule) -> Stage:
    """A reader that combines all the values of a short axis can join the scan, if each thread runs all those chains."""
    reader = folding.only_reader(scan)
    if reader is None or (joined := with_reader_of_axis(scan, reader)) is None:
        return scan
    options = {"in a kernel of its own": [scan, reader], "in the scan": [joined]}
    if written := schedule.written.get(scan.name):
        # The axis has no loop in the joined stage, so a schedule that names it keeps the two apart.
        gone = {each.variable.symbol.name for each in scan.loops if each not in joined.loops}
        del options[
            "in the scan" if any(gone.intersection(each.arguments) for each in written) else "in a kernel of its own"
        ]
    best = schedule.search.cheapest(
        f"the place of {show_stage(reader.name)}", options, partial(_seconds, schedule=schedule)
    )
    if best == [joined]:
        folding.replace(reader.name, [])
        folding.replace(scan.name, best)
    return best[0]


def _walk_of(stage: Stage, folding: Folding, schedule: Schedule) -> Walk | None:
    """If the stage is to become a recurrence."""
    asked = schedule.directive(stage.name, "scan") or schedule.directive(stage.name, "chunk")
    is_wanted = has_ordered_loops(stage) and folding.is_free(stage) and not is_order_free(stage)
    if not asked and not is_wanted:
        return None
    try:
        folding.require_free(stage)
        walk = Walk(stage, schedule.sizes)
    except Refusal as reason:
        if asked:
            raise reason.error(show_stage(stage.name), asked) from None
        return None
    return walk if asked or is_worth_carrying(walk, schedule) else None


def _in_best_chunks(scan: Stage, schedule: Schedule) -> tuple[Sequence[Stage], list[Directive]]:
    step = scan.loops[-1].variable.symbol.name
    if asked := schedule.directive(scan.name, "chunk"):
        return in_chunks(scan, *_checked_chunks(asked, scan)), []
    options: dict[str, tuple[Sequence[Stage], list[Directive]]] = {"in one pass": ([scan], [])}
    if scan.name not in schedule.written and schedule.target.has_threads and not why_not_in_chunks(scan):
        name = unused_name(f"{step}_chunk", [loop.variable.symbol.name for loop in scan.loops])
        for length in _chunk_lengths(scan, schedule):
            directive = Directive(scan.name, "chunk", (step, name, length))
            options[f"in chunks of {length}"] = in_chunks(scan, name, length), [directive]
    return schedule.search.cheapest(
        f"the passes of {show_stage(scan.name)}",
        options,
        lambda option: _seconds(option[0], schedule),
    )


def _chunk_lengths(scan: Stage, schedule: Schedule) -> list[int]:
    """Enough chunks to give each block one, or each thread."""
    *chains, steps = map(schedule.sizes.count, scan.loops)
    if prod(chains) >= 8 * _CHAINS_TO_FILL or steps < 8 * _SHORTEST_CHUNK:
        return []
    length = power_of_two_below(steps * prod(chains) // _CHAINS_TO_FILL)
    lengths = (min(max(each, _SHORTEST_CHUNK), steps // 4) for each in (length, length // 4, length // 32, 1024))
    return sorted(set(map(power_of_two_below, lengths)), reverse=True)[:3]


def _checked_chunks(directive: Directive, scan: Stage) -> tuple[str, int]:
    names, owner = [loop.variable.symbol.name for loop in scan.loops], show_stage(scan.name)
    usage = f"write chunk({names[-1]}, {names[-1]}o, 4096)"
    match directive.arguments:
        case (str(step), str(name), int(length)) if not directive.options and step == names[-1]:
            if name in names:
                raise Error(f"{owner} already has a loop {name}", directive.span, "choose another name")
            if not 1 <= length <= _LONGEST_CHUNK:
                raise Error(f"a chunk has from 1 to {_LONGEST_CHUNK:,} steps, and not {length:,}", directive.span)
            if reason := why_not_in_chunks(scan):
                raise Error(f"{owner} cannot run in chunks: {reason}", directive.span, "remove chunk()")
            return name, length
    raise Error("wrong arguments for chunk", directive.span, usage)
