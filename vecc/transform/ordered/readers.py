"""Compute a stage that reads a recurrence's array point for point in the recurrence's own kernel, from its carries."""

from __future__ import annotations

from msgspec.structs import replace

from vecc.analysis.index.simplify import simplify
from vecc.ir.build import refold
from vecc.ir.expr import TRUE, Expr, Op, make, rewrite, walk
from vecc.ir.stage import RUNNING, Array, Assignment, Stage, outermost_reductions, span_of
from vecc.transform.ordered.recurrences import inside, known_inside, whole_ranges


def with_reader(scan: Stage, array: Array, reader: Stage) -> Stage | None:
    """One stage that does both. `scan` must still store `array`."""
    own = {each.target.element: each for each in scan.assignments if each.target.func is array}
    point, calls = own[0].indices, [call for call in reader.calls() if call.ref.func is array]
    variables = [variable for variable, _ in reader.pure]
    is_plain = not reader.nest and not outermost_reductions(reader.expressions()) and reader.array is not array
    if not (is_plain and calls and reader.assignments[0].indices == tuple(variables) and _covers(scan, array, point)):
        return None
    read_at = calls[0].args
    is_same = all(call.args == read_at and call.ref.version == own[0].target.version for call in calls)
    is_one_to_one = len(read_at) == len(variables) and set(read_at) == set(variables)
    # Only a read that always happens shows that the array has every point of the reader.
    if not is_same or not is_one_to_one or not _always_reads(reader, calls):
        return None
    done = {**dict(zip(read_at, point, strict=True)), **{call: own[call.ref.element].value for call in calls}}
    moved = reader.map(lambda expr: rewrite(expr, refold, done))
    assert scan.recurrence
    where = simplify(inside(reader.array.region, moved.assignments[0].indices), known_inside(scan.loops[: len(point)]))
    recurrence = replace(scan.recurrence, stored_where=scan.recurrence.stored_where + (where,) * len(moved.assignments))
    joined = replace(scan, assignments=(*scan.assignments, *moved.assignments), recurrence=recurrence)
    return _in_place(joined, moved.assignments[0])


def without_stores_to(scan: Stage, array: Array) -> Stage:
    assert scan.recurrence
    pairs = zip(scan.assignments, scan.recurrence.stored_where, strict=True)
    assignments, where = zip(*((each, test) for each, test in pairs if each.target.func is not array), strict=True)
    return replace(scan, assignments=assignments, recurrence=replace(scan.recurrence, stored_where=where))


def _covers(scan: Stage, array: Array, point: tuple[Expr, ...]) -> bool:
    assert scan.recurrence
    if scan.recurrence.stored_where[0] is not TRUE:
        return False
    known = known_inside(())
    ranges = {loop.variable: tuple(simplify(end, known) for end in span_of(loop)) for loop in scan.loops}
    whole = [tuple(simplify(end, known) for end in ends) for ends in whole_ranges(array)]
    return [ranges.get(index) for index in point] == whole


def _always_reads(reader: Stage, calls: list[Expr]) -> bool:
    def is_choice(node: Expr) -> bool:
        return node.op in (Op.SELECT, Op.TABLE)

    waiting, seen = [each.value for each in reader.assignments], set[Expr]()
    while waiting:
        found = walk(waiting, lambda node: node in seen or is_choice(node))
        choices = {node for node in (*waiting, *(arg for each in found for arg in each.args)) if is_choice(node)} - seen
        seen.update(found, choices)
        waiting = [node.args[0] for node in choices]
    return not seen.isdisjoint(calls)


def _in_place(stage: Stage, stored: Assignment) -> Stage | None:
    """A step may read the old value of what it stores, and no other element of that array."""
    array, version = stored.target.func, stored.target.version
    calls = [call for call in stage.calls() if call.ref.func is array]
    others = [each for each in stage.assignments if each.target.func is array and each.target.version != version]
    if others or any(call.args != stored.indices or call.ref.version not in (RUNNING, version - 1) for call in calls):
        return None

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        return (
            make(Op.REF, node.type, args, node.ref._replace(version=RUNNING)) if node in calls else node.with_args(args)
        )

    done: dict[Expr, Expr] = {}
    return stage.map(lambda expr: rewrite(expr, rule, done))
