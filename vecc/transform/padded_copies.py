"""`pad_at`: a copy of an array with its edges in it, so that the stages that read it have no edges of their own."""

from __future__ import annotations

from collections.abc import Sequence

from vecc.analysis.bounds.boxes import enclosing, regions_read
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.padding import EdgeRead, edge_reads
from vecc.ir.build import add, all_of, lt, maximum, select, sub
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, const, make, substitute, var
from vecc.ir.pipeline import StageName
from vecc.ir.stage import Array, Assignment, Ref, Region, Stage, as_pure
from vecc.schedule.schedule import Schedule

_FURTHEST = 2**52
"""An end beyond this only reflects the limits of a type."""


def with_padded_copy(
    source: str, host: StageName, stages: Sequence[Stage], schedule: Schedule
) -> tuple[list[Stage], Stage] | None:
    """The stages, with the one that makes the copy before the first function that reads it; and that one.

    None if they read no edges of the function `source`. Reads with other edges than the first keep to the original.
    """
    reads = [each for stage in stages for each in edge_reads(stage) if each.ref.func.name == source]
    if not reads:
        return None
    first, reads = reads[0], [each for each in reads if each.padding == reads[0].padding]
    unbounded = Array(host.copy_of(source), (first.node.type,), first.ref.span, None)
    region = _region_read(unbounded, _reading(unbounded, reads, stages), schedule.declared)
    if region is None:
        return None
    copy = Array(unbounded.name, unbounded.types, unbounded.span, region)
    point = tuple(var(f"_{axis}") for axis in range(len(region)))
    assignment = Assignment(Ref(copy, 0, 1, copy.span), point, _value(first, point))
    copier = Stage(StageName(copy.name), as_pure(point), (), (assignment,))
    changed = _reading(copy, reads, stages)
    readers = {old.array for old, new in zip(stages, changed, strict=True) if new is not old}
    position = next(n for n, stage in enumerate(stages) if stage.array in readers)
    return [*changed[:position], copier, *changed[position:]], copier


def _value(read: EdgeRead, point: Sequence[Expr]) -> Expr:
    """No clamp keeps an index inside an empty array."""
    value = read.padding.value_at(point, read.ref)
    has_elements = all_of(lt(0, size) for _, size in read.ref.func.region or ())
    return select(has_elements, value, read.padding.outside or const(0, value.type))


def _reading(copy: Array, reads: Sequence[EdgeRead], stages: Sequence[Stage]) -> list[Stage]:
    from_copy = {each.node: make(Op.REF, each.node.type, each.point, Ref(copy, 0, 1, each.ref.span)) for each in reads}
    return [
        stage.map(lambda expr: substitute(expr, from_copy))
        if any(e.node in from_copy for e in edge_reads(stage))
        else stage
        for stage in stages
    ]


def _region_read(copy: Array, stages: Sequence[Stage], known: Knowledge) -> Region | None:
    """All that the stages read of it, in launch formulas."""
    found = []
    for stage in (each for each in stages if each.reads(copy)):
        if stage.array.region is None:
            return None
        whole = {loop.variable: (loop.start, sub(loop.stop, 1)) for loop in stage.pure_loops(stage.array.region)}
        found.append(regions_read(stage, whole, known, [copy])[copy])
    ends = [enclosing(axis, known) for axis in zip(*found, strict=True)]
    if any(max(low.level, high.level) > LAUNCH_LEVEL for low, high, _ in ends):
        return None
    if any(max(map(abs, (*known.range(low), *known.range(high)))) > _FURTHEST for low, high, _ in ends):
        return None
    return tuple((low, simplify(maximum(add(sub(high, low), 1), 0), known)) for low, high, _ in ends)
