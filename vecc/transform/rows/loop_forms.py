"""Row statistics and partners that a program writes as loops.

    for k in range(W):                           for d in range(D):
        peak[y] = max(peak[y], a[y, k])              q[y, d] = old[y, d + D]
    out[y, x] = a[y, x] / peak[y]                for d in range(D):
                                                     q[y, d + D] = -old[y, d]

On the left, the update is a reduction at each point, and joins a row stage as one. On the right, both updates run in
one loop, whose iterations read only what they write.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import is_formula_loop, variables_with_own_axes
from vecc.analysis.stages.generators import reductions_in
from vecc.ir.copies import redirect
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, make, rewrite
from vecc.ir.pipeline import Binding, Loop, StageName
from vecc.ir.stage import RUNNING, Assignment, Stage, iteration_count
from vecc.transform.accumulations import as_reduction
from vecc.transform.fusion import is_pointwise
from vecc.transform.reindexing import inside_loops, reindexed
from vecc.transform.rows.join import Setting
from vecc.transform.rows.shared_values import OldValues
from vecc.transform.rows.tiers import CannotJoin


def as_statistic(stage: Stage) -> Stage | None:
    """An update that accumulates into each point, as a pointwise one.

    Its reductions have the update's name, so that a schedule of the update's loops is theirs.
    """
    is_plain = (
        stage.loops and not reductions_in(*stage.expressions()) and not any(isinstance(e, Binding) for e in stage.nest)
    )
    reduced = as_reduction(stage) if is_plain else None
    if not reduced or reduced.loops or any(node.reduction.is_window for node in reductions_in(*reduced.expressions())):
        return None
    # It needs no test that its loops run, since a reduction without terms changes nothing.
    pointwise = _renamed(replace(reduced, nest=()), stage.name, stage.name)
    return pointwise if is_pointwise(pointwise) and len(stage.assignments) == 1 else None


def as_own_kernel(stage: Stage) -> Stage:
    """What `as_statistic` gave, if it joined no row stage, under names that no directive has."""
    if stage.by_rows or all(node.reduction.name != stage.name for node in reductions_in(*stage.expressions())):
        return stage
    name = stage.name._replace(func=f"{stage.name.func}.update")
    return _renamed(stage, name, name._replace(reduction=0))


def _renamed(stage: Stage, name: StageName, of_reductions: StageName) -> Stage:
    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        is_reduction = node.op is Op.REDUCTION
        return make(
            node.op, node.type, args, node.reduction._replace(name=of_reductions) if is_reduction else node.attr
        )

    done: dict[Expr, Expr] = {}
    return replace(stage.map(lambda expr: rewrite(expr, rule, done)), name=name)


def has_parallel_loops(stage: Stage) -> bool:
    """Whether it is an update whose nest is only loops, each with an axis of its own."""
    is_plain = bool(stage.nest) and list(stage.nest) == stage.loops and all(map(is_formula_loop, stage.loops))
    is_simple = is_plain and len(stage.assignments) == 1 and not stage.independent and not stage.recurrence
    return is_simple and len(variables_with_own_axes(stage)) == len(stage.pure) + len(stage.loops)


def join_updates(members: Sequence[Stage], leader: Stage, setting: Setting) -> Stage:
    """`members` have parallel loops, and are in the order of the program. Raises `CannotJoin`."""
    array, own = leader.array, _variables_of(leader)
    known, stores = inside_loops(leader.loops, (), setting.declared), list[Assignment]()
    target, version = members[-1].last.target, setting.held.get(array, 0)
    for member in members:
        if not has_parallel_loops(member) or member.array is not array or _shape_of(member) != _shape_of(leader):
            raise CannotJoin("they are not updates of one array, with the same loops")
        if member.last.target != target and (array, member.last.target.version) in setting.needed:
            raise CannotJoin(f"the values of {array.name} between the updates are needed later")
        # It reads the running array at its own element alone, which no other member writes.
        explicit = redirect(
            member, lambda c: c.ref._replace(version=version) if c.ref.version == RUNNING else c.ref
        ).last
        at = dict(zip(_variables_of(member), own, strict=True))
        *indices, value = reindexed([*explicit.indices, explicit.value], at, known)
        stores.append(Assignment(target, tuple(indices), value))
    if not all(_are_apart(a.indices, b.indices, leader.loops, known) for a, b in combinations(stores, 2)):
        raise CannotJoin(f"they may write the same element of {array.name}")
    old, joined = OldValues({array: version}), replace(leader, assignments=tuple(stores))
    is_between = (version < call.ref.version for call in joined.calls() if call.ref.func is array)
    if any(is_between) or old.stray_reads(stores, joined.expressions()) or reductions_in(*joined.expressions()):
        raise CannotJoin(f"they read elements of {array.name} that another iteration writes")
    independent = tuple(loop.variable for loop in leader.loops)
    return replace(redirect(joined, old.as_running), independent=independent, by_rows=True)


def _variables_of(stage: Stage) -> list[Expr]:
    return [*(variable for variable, _ in stage.pure), *(loop.variable for loop in stage.loops)]


def _shape_of(stage: Stage) -> list[object]:
    return [*(axis for _, axis in stage.pure), *((loop.start, loop.stop, loop.step) for loop in stage.loops)]


def _are_apart(a: Sequence[Expr], b: Sequence[Expr], loops: Sequence[Loop], known: Knowledge) -> bool:
    """Whether they never have the same element: on some axis the indices interleave, or one is past the other."""
    for ours, theirs in zip(map(known.poly, a), map(known.poly, b), strict=True):
        gap = theirs.minus(ours)
        for loop in loops if gap.level <= LAUNCH_LEVEL else ():
            step = abs(ours.coefficient(loop.variable) * loop.step)
            if step and ours.without(loop.variable).level <= LAUNCH_LEVEL:
                length = known.poly(simplify(iteration_count(loop), known)).scaled(step)
                is_past = any(known.proves(gap.scaled(sign).minus(length)) for sign in (1, -1))
                if is_past or (not gap.terms and gap.constant % step):
                    return True
    return False
