"""Join stages that share their outer axes into one row stage.

    s[i, j] = x[i, j] + r[i, j]                       for i in range(M):
    top[i] = max(s[i, k] for k in range(N))               top = max(x[i, k] + r[i, k] for k in range(N))
    y[i, j] = s[i, j] - top[i]                            top[i] = top
                                                          for j in range(N):
                                                              s[i, j] = x[i, j] + r[i, j]
                                                              y[i, j] = x[i, j] + r[i, j] - top

No member reads what another has stored: it has the other's value in place of the read. So threads need not wait for one
another's stores, and a member that nothing else reads is not stored at all.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from msgspec import Struct

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.reads import free_variables
from vecc.analysis.stages.rows import without_names
from vecc.ir.copies import redirect
from vecc.ir.expr import ONE, Expr, Op, rewrite, substitute, variables
from vecc.ir.pipeline import StageName
from vecc.ir.stage import RUNNING, Array, Assignment, Ref, Stage
from vecc.transform.reindexing import inside_loops, reindexed
from vecc.transform.rows.partners import End, pair_up
from vecc.transform.rows.shared_values import OldValues, nest_of
from vecc.transform.rows.tiers import CannotJoin, RowLayout, lay_out, point_of


class Setting(Struct, frozen=True):
    """What the rest of the program has to do with the members."""

    held: Mapping[Array, int]
    """The version of each array before them."""
    needed: Container[tuple[Array, int]]
    """The versions that must be in memory after them."""
    declared: Knowledge


class Joined(Struct, frozen=True):
    stage: Stage
    layout: RowLayout
    before: Stage | None = None
    """Updates the end of each row, if the stage leaves that out. It shares the stage's versions."""


def join_rows(members: Sequence[Stage], leader: Stage, setting: Setting) -> Joined:
    """`members` are pointwise, and in the order of the program. Raises `CannotJoin`."""
    explicit = _with_explicit_versions(members, setting.held)
    kept = _kept_assignments(_forwarded(explicit), setting)
    layout, known = _checked_layout(members, leader, explicit, kept, setting.declared)
    tiers = layout.tiers
    stores = _stores_by_tier(sorted(members, key=lambda each: each is leader), kept, layout, known)
    old = OldValues({each.target.func: setting.held.get(each.target.func, 0) for own in stores for each in own})
    whole = {variable: axis for axis, variable in tiers[0].index.items() if tiers[0].grain[axis] is ONE}
    end = None
    if paired := pair_up(tiers, stores[-1], old, known):
        variable, stores[-1], end = paired
        whole.pop(variable, None)
    nest, assignments = nest_of(tiers, stores, whole, old, setting.declared)
    independent = tuple(loop.variable for tier in tiers for loop in tier.loops if loop.variable not in whole)
    stage = Stage(leader.name, tuple(whole.items()), nest, assignments, independent, by_rows=True)
    _check_generators(stage, members)
    before = _end_stage(stage, end, layout) if end else None
    return Joined(redirect(stage, old.as_running), layout, before and redirect(before, old.as_running))


def _checked_layout(
    members: Sequence[Stage],
    leader: Stage,
    explicit: Mapping[Stage, Stage],
    kept: Mapping[Stage, Sequence[Assignment]],
    declared: Knowledge,
) -> tuple[RowLayout, Knowledge]:
    """Also gives what is known inside its loops."""
    if not kept[leader]:
        raise CannotJoin(f"{leader.array.name} need not be stored")
    layout = lay_out(leader, members, [each for each in members if kept[each]], declared)
    loops = [loop for tier in layout.tiers for loop in tier.loops]
    _check_reads(explicit, layout, inside_loops(loops, [e for each in members for e in each.expressions()], declared))
    return layout, inside_loops(loops, [each.value for own in kept.values() for each in own], declared)


def _end_stage(joined: Stage, end: End, layout: RowLayout) -> Stage:
    if len(layout.tiers) > 1:
        raise CannotJoin("its rows do not fall into whole groups of elements that read one another")
    loop, assignments = end
    return Stage(joined.name._replace(func=f"{joined.name.func}.end"), joined.pure, (loop,), assignments)


def _check_generators(joined: Stage, members: Sequence[Stage]) -> None:
    if repeated := _inside_others(without_names(joined)).difference(*map(_inside_others, members)):
        name = min(each.func for each in repeated)
        raise CannotJoin(f"a generator of {name} would run again for each term of another")


def _stores_by_tier(
    members: Sequence[Stage], kept: Mapping[Stage, Sequence[Assignment]], layout: RowLayout, known: Knowledge
) -> list[list[Assignment]]:
    """What the members store, in the variables of the joined stage."""
    stores: list[list[Assignment]] = [[] for _ in layout.tiers]
    for member in members:
        tier, point = layout.places[member]
        at = dict(zip(point_of(member), point, strict=True))
        for each in kept[member]:
            *indices, value = reindexed([*each.indices, each.value], at, known)
            stores[tier].append(Assignment(each.target, tuple(indices), value))
    return stores


def _inside_others(stage: Stage) -> set[StageName]:
    """The reductions that use another's variables."""
    bound = {variable for each in stage.expressions() for variable in _bound_in(each)}
    return {node.reduction.name for node in reductions_in(*stage.expressions()) if bound & {*free_variables(node)}}


def _with_explicit_versions(members: Sequence[Stage], held: Mapping[Array, int]) -> dict[Stage, Stage]:
    versions, found = dict(held), {}

    def explicit(call: Expr) -> Ref:
        return call.ref._replace(version=versions.get(call.ref.func, 0)) if call.ref.version == RUNNING else call.ref

    for member in members:
        found[member] = redirect(member, explicit)
        versions.update((each.target.func, each.target.version) for each in member.assignments)
    return found


def _forwarded(members: Mapping[Stage, Stage]) -> dict[Stage, Stage]:
    """Each member with the values of the earlier ones in place of its reads of them."""
    made: dict[tuple[Array, int, int], Assignment] = {}

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is not Op.REF or not (source := made.get((*node.ref.place, node.ref.version))):
            return node.with_args(args)
        if not _bound_in(source.value).isdisjoint(variables(*args)):
            raise CannotJoin(f"{node.ref.func.name} is read at an index that its own generator gives")
        return substitute(source.value, dict(zip(source.indices, args, strict=True)))

    found, done = {}, dict[Expr, Expr]()
    for original, member in members.items():
        found[original] = member.map(lambda expr: rewrite(expr, rule, done))
        made.update(((*each.target.place, each.target.version), each) for each in found[original].assignments)
    return found


def _bound_in(value: Expr) -> set[Expr]:
    return {variable for node in reductions_in(value) for variable in node.reduction.variables}


def _kept_assignments(members: Mapping[Stage, Stage], setting: Setting) -> dict[Stage, list[Assignment]]:
    targets = [each.target for member in members for each in member.assignments]
    last = {target.func: target.version for target in targets}
    kept = {target for target in targets if (target.func, target.version) in setting.needed}
    if lost := [target.func.name for target in kept if target.version != last[target.func]]:
        raise CannotJoin(f"the values of {min(lost)} from before its update are needed later")
    return {old: [each for each in new.assignments if each.target in kept] for old, new in members.items()}


def _check_reads(members: Mapping[Stage, Stage], layout: RowLayout, known: Knowledge) -> None:
    """Refuse to compute a member again for its neighbours. Only a coarser one may read it at other points."""
    makers = {(each.target.func, each.target.version): member for member in members for each in member.assignments}
    for original, member in members.items():
        tier, point = layout.places[original]
        at = dict(zip(point_of(member), point, strict=True))
        for call in member.calls():
            if maker := makers.get((call.ref.func, call.ref.version)):
                own_tier, own_point = layout.places[maker]
                if own_tier <= tier and reindexed(call.args, at, known) != reindexed(own_point, {}, known):
                    raise CannotJoin(f"{member.array.name} reads {call.ref.func.name} away from its own row or point")
