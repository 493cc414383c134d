"""Run a scatter that only overwrites in parallel, by finding first which source writes each row last.

    last[key] = 0
    for t in range(N):
        last[key(t)] = max(last[key(t)], t + 1)         # by atomics

Then each source that is the last stores its row. If the array's definition is folded in, each row takes its values from
its last source instead, or else from that definition.
"""

from __future__ import annotations

from collections.abc import Sequence

from vecc.ir.build import add, le, lt, maximum, select, sub
from vecc.ir.expr import ONE
from vecc.ir.pipeline import Guard
from vecc.ir.plan import Numbering
from vecc.ir.stage import RUNNING, Assignment, Level, Stage, as_pure
from vecc.transform.ordered.common import contents_after
from vecc.transform.ordered.sources import Scatter, Table


def find_last_writers(scatter: Scatter, is_gathered: bool) -> tuple[list[Stage], Table]:
    # Where sources are compared with it, zeros stand for the usual case, in which each is the last.
    last = scatter.table("last", scatter.keys, Numbering(add(scatter.count, 1) if is_gathered else ONE))
    cleared, nest = last.cleared(), (scatter.loop, Guard(scatter.lands))
    latest = maximum(last.read(scatter.key, RUNNING), add(scatter.source, 1))
    return [cleared, Stage(last.stage_name, (), nest, (last.assign(scatter.key, latest),))], last


def scattered_by(last: Table, scatter: Scatter) -> Stage:
    stage, source, rows = scatter.stage, scatter.source, list(scatter.along_rows.values())
    point = tuple(scatter.point.get(axis, index) for axis, index in enumerate(scatter.indices))
    assignments = tuple(Assignment(each.target, point, scatter.at(each.value, source)) for each in stage.assignments)
    is_last = le(last.read(scatter.key), add(source, 1))
    nest: tuple[Level, ...] = (scatter.loop, Guard(scatter.lands), Guard(is_last), *rows)
    return Stage(stage.name, (), nest, assignments, independent=(source, *(loop.variable for loop in rows)))


def gathered_by(last: Table, scatter: Scatter, folded: Sequence[Stage]) -> Stage:
    stage, keys, old = scatter.stage, scatter.over_keys(), contents_after(folded, scatter.stage)
    point = tuple(keys[axis].variable if axis in keys else index for axis, index in enumerate(scatter.indices))
    found = last.read(scatter.key_of([loop.variable for loop in keys.values()]))
    assignments = [
        Assignment(each.target, point, select(lt(0, found), scatter.at(each.value, sub(found, 1)), old(point, n)))
        for n, each in enumerate(stage.assignments)
    ]
    return Stage(stage.name, as_pure(point), (), tuple(assignments))
