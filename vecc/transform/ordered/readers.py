"""Compute a stage that reads a recurrence's array point for point in the recurrence's own kernel, from its carries."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import is_formula_loop
from vecc.analysis.stages.laziness import always_evaluated
from vecc.analysis.stages.reads import constant_count
from vecc.ir.build import refold
from vecc.ir.copies import redirect
from vecc.ir.expr import TRUE, Expr, Op, Phase, Role, const, make, rewrite, var
from vecc.ir.pipeline import Loop
from vecc.ir.recurrence import Carry, Recurrence
from vecc.ir.stage import RUNNING, Array, Assignment, Stage, outermost_reductions, span_of
from vecc.transform.ordered.common import inside, known_inside, whole_ranges

_LONGEST_SHORT_AXIS = 32


def with_reader(scan: Stage, array: Array, reader: Stage) -> Stage | None:
    """One stage that does both. `scan` must still store `array`."""
    point = next(each.indices for each in scan.assignments if each.target.func is array)
    return _joined(scan, array, reader, range(len(point))) if _covers(scan, array, point) else None


def with_reader_of_axis(scan: Stage, reader: Stage) -> Stage | None:
    """For a reader such as `f[x, 0] + f[x, 1]`: one stage that has carries for each value of that axis, and no `f`."""
    array, point = scan.array, scan.assignments[0].indices
    calls = [call for call in reader.calls() if call.ref.func is array]
    fixed = [axis for axis in range(len(point)) if all(call.args[axis].op is Op.CONST for call in calls)]
    loop = next((each for each in scan.loops[:-1] if [each.variable] == [point[axis] for axis in fixed]), None)
    if loop is None or not _covers(scan, array, point) or not is_formula_loop(scan.loops[-1]):
        return None
    values = sorted({call.args[fixed[0]].integer for call in calls})
    if len(values) > _LONGEST_SHORT_AXIS or loop.start is not const(values[0]) or constant_count(loop) != len(values):
        return None
    joined = _joined(_unrolled(scan, loop, values), array, reader, [n for n in range(len(point)) if n not in fixed])
    return joined and without_stores_to(joined, array)


def _unrolled(scan: Stage, loop: Loop, values: Sequence[int]) -> Stage:
    assert scan.recurrence
    carries, assignments = list[Carry](), list[Assignment]()
    for value in values:
        done = {loop.variable: const(value)}
        for n, (variable, *_) in enumerate(scan.recurrence.carries):
            done[variable] = var(variable.symbol.name, Role.DATA, variable.type, len(carries) + n, Phase.SCHEDULING)
        # The new variables may be old ones, so all are replaced at once.
        copy = scan.map(partial(rewrite, rule=refold, done=done))
        assert copy.recurrence
        carries += [each._replace(variable=done[each.variable]) for each in copy.recurrence.carries]
        assignments += copy.assignments
    recurrence = Recurrence(tuple(carries), (TRUE,) * len(assignments), interior=scan.recurrence.interior)
    loops = [each for each in scan.loops if each is not loop]
    chains = tuple(each.variable for each in loops[:-1])
    return replace(scan, nest=tuple(loops), assignments=tuple(assignments), independent=chains, recurrence=recurrence)


def _joined(scan: Stage, array: Array, reader: Stage, axes: Sequence[int]) -> Stage | None:
    """The reader's variables must be its indices into `array` on these axes. On any other, those are constants."""
    own = [each for each in scan.assignments if each.target.func is array]
    calls, variables = [call for call in reader.calls() if call.ref.func is array], [v for v, _ in reader.pure]
    if not (_is_plain_reader(reader, array) and calls and reader.assignments[0].indices == tuple(variables)):
        return None
    moving = {calls[0].args[axis]: own[0].indices[axis] for axis in axes}
    values = _stored_values(calls, own, moving)
    is_one_to_one = len(axes) == len(variables) and moving.keys() == set(variables)
    # Only a read that always happens shows that the array has every point of the reader.
    is_certain = not always_evaluated(each.value for each in reader.assignments).isdisjoint(calls)
    if not (is_one_to_one and is_certain and all(values.values())):
        return None
    done = moving | {call: value for call, value in values.items() if value}
    moved = reader.map(lambda expr: rewrite(expr, refold, done))
    return _in_place(_with_stores_of(scan, own[0].indices, moved, reader.array), moved.assignments[0])


def _with_stores_of(scan: Stage, point: tuple[Expr, ...], moved: Stage, target: Array) -> Stage:
    """The scan, which stores at `point`, with the assignments of `moved` wherever they fall inside `target`."""
    assert scan.recurrence
    around = [loop for loop in scan.loops if loop.variable in point]
    where = simplify(inside(target.region, moved.assignments[0].indices), known_inside(around))
    recurrence = replace(scan.recurrence, stored_where=scan.recurrence.stored_where + (where,) * len(moved.assignments))
    return replace(scan, assignments=(*scan.assignments, *moved.assignments), recurrence=recurrence)


def _is_plain_reader(reader: Stage, array: Array) -> bool:
    return not reader.nest and not outermost_reductions(reader.expressions()) and reader.array is not array


def _stored_values(
    calls: Sequence[Expr], own: Sequence[Assignment], moving: dict[Expr, Expr]
) -> dict[Expr, Expr | None]:
    """What the scan's `own` assignments store where each call reads, with its indices replaced as in `moving`."""
    stored = {(each.target.element, each.target.version, each.indices): each.value for each in own}
    return {c: stored.get((c.ref.element, c.ref.version, tuple(moving.get(at, at) for at in c.args))) for c in calls}


def without_stores_to(scan: Stage, array: Array) -> Stage:
    assert scan.recurrence
    pairs = zip(scan.assignments, scan.recurrence.stored_where, strict=True)
    assignments, where = zip(*((each, test) for each, test in pairs if each.target.func is not array), strict=True)
    old = next(each.target.version - 1 for each in scan.assignments if each.target.func is array)
    scan = replace(scan, assignments=assignments, recurrence=replace(scan.recurrence, stored_where=where))
    return redirect(
        scan, lambda c: c.ref._replace(version=old) if (c.ref.func, c.ref.version) == (array, RUNNING) else c.ref
    )


def _covers(scan: Stage, array: Array, point: tuple[Expr, ...]) -> bool:
    assert scan.recurrence
    if scan.recurrence.stored_where[0] is not TRUE:
        return False
    known = known_inside(())
    ranges = {loop.variable: tuple(simplify(end, known) for end in span_of(loop)) for loop in scan.loops}
    whole = [tuple(simplify(end, known) for end in ends) for ends in whole_ranges(array)]
    return [ranges.get(index) for index in point] == whole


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
