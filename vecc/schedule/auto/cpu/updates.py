"""Updates whose iterations meet: scans and scatters, which keep their order, and accumulations, which need not."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from vecc.analysis.stages.dependence import is_formula_loop, running_reads
from vecc.analysis.stages.reads import constant_count, reads_along
from vecc.ir.expr import DATA_LEVEL, Expr, variables, walk
from vecc.ir.stage import Stage, outermost_reductions
from vecc.schedule.auto.choice import STRIDED, WORD_BYTES, Candidate, ChosenLoops, part_of
from vecc.schedule.auto.common import ROW_CHUNK, needs_atomics, private_bytes
from vecc.schedule.auto.cpu.roles import ParallelLoops, affordable, has_lanes
from vecc.schedule.auto.rules import Situation

_MOST_PRIVATE_BYTES = 512 << 10
_UPDATES_PER_ELEMENT = 256
"""What a block does before it merges a private copy, so that the merge's atomics are cheap beside it."""
_USUAL_ROW = 1024
_MOST_SIDE_BY_SIDE = 8
_STRIP_COLUMNS = 64
"""They fill a cache line even as bytes."""


def wants_atomics(stage: Stage) -> bool:
    """One core on its own outruns several that share their atomics, so each must have a private copy."""
    loops = ParallelLoops.of(stage, atomic=True)
    fits = private_bytes(stage) <= _MOST_PRIVATE_BYTES
    return needs_atomics(stage) and fits and len(loops.outer) <= 3 and is_formula_loop(stage.loops[0])


def takes_atomics(stage: Stage, situation: Situation) -> bool:
    return situation.is_root and (situation.asks_for_atomics(stage) or wants_atomics(stage))


def side_by_side(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    """Each step of a scan or a scatter waits for the one before, so several independent ones can be interleaved."""
    loops = ParallelLoops.of(stage)
    if loops.x is not None or takes_atomics(stage, situation) or outermost_reductions(stage.expressions()):
        return
    in_lanes, counts = has_lanes(stage, situation), [1]
    row = loops.outer[-1] if loops.outer else None
    are_formulas = bool(stage.loops) and all(map(is_formula_loop, stage.loops))
    if (
        in_lanes
        and are_formulas
        and row is not None
        and not loops.channel
        and (once := _in_one_pass(stage, loops, row))
    ):
        yield once
        return
    if in_lanes and are_formulas and row in dict(stage.pure):
        nodes = len(walk(stage.expressions()))
        most = affordable(_MOST_SIDE_BY_SIDE // loops.channels, nodes, loops.extents.get(row))
        counts += [max(most // 2, 1), most]
    for count in dict.fromkeys(counts):
        yield _interleaved(stage, loops, row, count, in_lanes)


def _interleaved(stage: Stage, loops: ParallelLoops, row: Expr | None, count: int, in_lanes: bool) -> Candidate:
    choice = ChosenLoops(stage.name, reason=None if in_lanes else STRIDED)
    if row is not None and count > 1:
        choice.add("unroll", row, count)
    if in_lanes and loops.channel:
        choice.add("vectorize", loops.channel)
    return Candidate(f"{count} side by side" if count > 1 else "one at a time", (choice,))


def _in_one_pass(stage: Stage, loops: ParallelLoops, row: Expr) -> Candidate | None:
    """With `row` inside the ordered loops of a scatter, which would otherwise walk its data again for each value."""
    ordered = [loop.variable for loop in stage.loops if loop.variable not in loops.outer]
    if not ordered or all(index.level < DATA_LEVEL for index in stage.assignments[0].indices):
        return None
    choice, reads = ChosenLoops(stage.name), [call for call in stage.calls() if call.ref.func is not stage.array]
    if row not in dict(stage.pure) and 0 < loops.extents.get(row, 0) <= _MOST_SIDE_BY_SIDE:
        choice.add("unroll", row)
        return Candidate("all side by side", (choice,))
    if not any(ordered[-1] in variables(*call.args[:-1]) for call in reads_along(reads, row)):
        return None
    strip = part_of(row, "strip", stage)
    outer: list[Expr | str] = [*loops.outer[:-1], strip]
    choice.add("split", row, strip, row, _STRIP_COLUMNS)
    choice.add("reorder", *outer, *ordered, row)
    choice.add("gpu_blocks", *outer[-3:])
    return Candidate("strips of columns", (choice,))


def atomic_updates(stage: Stage, situation: Situation) -> Iterator[Candidate]:
    """Each block has enough of the outermost loop to be worth a private copy."""
    if not takes_atomics(stage, situation):
        return
    in_lanes, loops = has_lanes(stage, situation), ParallelLoops.of(stage, atomic=True)
    choice = ChosenLoops(stage.name, reason=None if in_lanes else STRIDED)
    choice.add("atomic")
    if running_reads(*stage.expressions()) and wants_atomics(stage):
        first = stage.loops[0].variable
        updates = int(private_bytes(stage)) // WORD_BYTES * _UPDATES_PER_ELEMENT
        per_step = prod(constant_count(loop) or _USUAL_ROW for loop in stage.loops[1:])
        chunk = part_of(first, "chunk", stage)
        choice.add("split", first, chunk, first, max(max(updates, ROW_CHUNK) // per_step, 1))
        choice.add("reorder", chunk, *(variable for variable, _ in stage.pure), first)
        choice.add("gpu_blocks", chunk)
        choice.add("privatize", chunk)
    if loops.x is not None and in_lanes and stage.loops and stage.loops[-1].variable in (loops.x, loops.channel):
        nodes = len(walk(stage.expressions()))
        lanes = affordable(situation.target.vector_bytes // WORD_BYTES, nodes, loops.extents.get(loops.x))
        if loops.channel:
            choice.add("vectorize", loops.channel)
        choice.add("vectorize", loops.x, lanes, tail="spread")
    yield Candidate("atomic", (choice,))
