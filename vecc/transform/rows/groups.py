"""Put a group of stages in one row stage, within the whole program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.copies import redirect
from vecc.ir.expr import ZERO, Expr, Op
from vecc.ir.stage import RUNNING, Array, Ref, Stage
from vecc.ir.staged import Roots, StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.rows.cells import join_cells
from vecc.transform.rows.columns import in_chunks, with_stored_terms
from vecc.transform.rows.join import Joined, Setting, join_rows
from vecc.transform.rows.loop_forms import join_updates
from vecc.transform.rows.tiers import CannotJoin, region_of
from vecc.transform.rows.totals import Grouping, with_stored_partials

Reductions = Mapping[Stage, Sequence[Expr]]
"""By the stage that has them."""


class Group(Struct, frozen=True):
    """Its members all move down to the last of them."""

    program: StagedProgram
    members: Sequence[Stage]
    joined: Joined

    @staticmethod
    def of(members: Sequence[Stage], leader: Stage, program: StagedProgram, schedule: Schedule) -> Group:
        """Raises `CannotJoin`."""
        return Group(program, members, join_rows(members, leader, _setting(members, program, schedule)))

    def loop_of(self, member: Stage) -> str:
        """The loop that has one iteration for each of its values."""
        layout = self.joined.layout
        return layout.tiers[layout.places[member][0]].loops[-1].variable.symbol.name

    def applied(self) -> StagedProgram:
        return _with(self.joined, self.members, self.program)


def with_columns(
    members: Sequence[Stage], leader: Stage, columns: Reductions, rows: int, program: StagedProgram, schedule: Schedule
) -> tuple[StagedProgram, Group]:
    """The members in one kernel, which also leaves the columns' totals for each so many rows. Raises `CannotJoin`."""
    split = {stage: with_stored_terms(stage, nodes, leader) for stage, nodes in columns.items()}
    terms, readers = [each for own, _ in split.values() for each in own], [reader for _, reader in split.values()]
    group = _with_first_passes(members, leader, split, program, schedule)
    new = dict(zip((group.joined.stage, *readers), in_chunks(group.joined.stage, readers, terms, rows), strict=True))
    return group.applied().map_roots(lambda stage: new.get(stage, stage)), group


def with_totals(
    members: Sequence[Stage],
    leader: Stage,
    totals: Reductions,
    grouping: Grouping,
    program: StagedProgram,
    schedule: Schedule,
) -> tuple[Group, str]:
    """The members with the first passes of the totals, and the loop that those run in. Raises `CannotJoin`."""
    split = {stage: with_stored_partials(stage, nodes, grouping) for stage, nodes in totals.items()}
    group = _with_first_passes(members, leader, split, program, schedule)
    loop, *others = {group.loop_of(first) for firsts, _ in split.values() for first in firsts}
    if others or len(group.joined.layout.tiers) == 1:
        raise CannotJoin("their generators do not run over the same rows")
    return group, loop


def _with_first_passes(
    members: Sequence[Stage],
    leader: Stage,
    split: Mapping[Stage, tuple[list[Stage], Stage]],
    program: StagedProgram,
    schedule: Schedule,
) -> Group:
    """`split` has the stages that are to join in place of each, and what is left of it, which moves below them all."""
    firsts, readers = [each for own, _ in split.values() for each in own], [reader for _, reader in split.values()]
    roots = program.roots
    last = max(members[-1], *split, key=roots.index)
    for stage, (_, reader) in split.items():
        passed = [each for each in roots[roots.index(stage) + 1 : roots.index(last) + 1] if each not in split]
        needs_another = any(call.ref.func is other.array for other in split for call in stage.calls())
        if needs_another or not _are_independent(reader, passed, program):
            raise CannotJoin(f"{stage.array.name} is needed before the rows are done")
    kernels: list[Roots] = []
    for kernel in program.kernels:
        kernels += [(each,) for each in split[kernel[0]][0]] if kernel[0] in split else [kernel]
        kernels += [(reader,) for reader in readers if last in kernel]
    program = replace(program, kernels=tuple(kernels))
    group = Group.of([each for each in program.roots if each in (*members, *firsts)], leader, program, schedule)
    if group.joined.before:
        raise CannotJoin("its rows do not fall into whole groups of elements that read one another")
    return group


def with_one_loop(members: Sequence[Stage], leader: Stage, program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """For updates with loops of their own. Raises `CannotJoin`."""
    return _in_place_of(members, join_updates(members, leader, _setting(members, program, schedule)), program)


def with_cells(members: Sequence[Stage], leader: Stage, program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """For outputs that have a few values for each of the leader's. Raises `CannotJoin`."""
    return _in_place_of(members, join_cells(members, leader, _setting(members, program, schedule).declared), program)


def _setting(members: Sequence[Stage], program: StagedProgram, schedule: Schedule) -> Setting:
    roots = program.roots
    place = roots.index(members[-1])
    before, after = [stage for stage in roots[:place] if stage not in members], roots[place + 1 :]
    for stage in before:
        passed = [member for member in members if roots.index(member) < roots.index(stage)]
        if passed and not _are_independent(stage, passed, program):
            raise CannotJoin(f"{stage.array.name} must be computed between them")
    held = {each.target.func: each.target.version for stage in before for each in stage.assignments}
    versions = {each.target.func: each.target.version for member in members for each in member.assignments}
    needed = {(call.ref.func, call.ref.version) for stage in after for call in program.reads_of(stage)}
    updated = {each.target.func for stage in after for each in stage.assignments}
    needed |= {
        item for item in versions.items() if item[0].buffer or item[0] in updated or item[0].name in schedule.traced
    }
    return Setting(held, needed, _with_plain_extents(members, schedule.declared))


def _with_plain_extents(members: Sequence[Stage], declared: Knowledge) -> Knowledge:
    """The extent of a buffer that is declared `G * K` is `max(G * K, 0)`, but a launch at which it wraps is refused."""
    known = declared.copy()
    for extent in (size for member in members if member.array.buffer for _, size in region_of(member)):
        if extent.op is Op.MAX and extent.args[1] is ZERO and declared.least(declared.poly(extent.args[0])) >= 0:
            known.values[simplify(extent, declared)] = simplify(extent.args[0], declared)
    return known


def _are_independent(stage: Stage, others: Sequence[Stage], program: StagedProgram) -> bool:
    def uses(stages: Sequence[Stage]) -> tuple[set[Array], set[Array]]:
        written = {each.target.func for stage in stages for each in stage.assignments}
        return written, written | {call.ref.func for stage in stages for call in program.reads_of(stage)}

    (written, used), (written_by_others, used_by_others) = uses([stage]), uses(others)
    return written.isdisjoint(used_by_others) and written_by_others.isdisjoint(used)


def _in_place_of(members: Sequence[Stage], stage: Stage, program: StagedProgram) -> StagedProgram:
    kernels = [(stage,) if members[-1] in k else k for k in program.kernels if k[0] not in members[:-1]]
    return replace(program, kernels=tuple(kernels))


def _with(joined: Joined, members: Sequence[Stage], program: StagedProgram) -> StagedProgram:
    program = _in_place_of(members, joined.stage, program)
    if not joined.before:
        return program
    place = program.kernels.index((joined.stage,))
    program = _with_later_versions(
        program, {each.target.func: each.target.version for each in joined.before.assignments}
    )
    return replace(program, kernels=(*program.kernels[:place], (joined.before,), *program.kernels[place:]))


def _with_later_versions(program: StagedProgram, first: dict[Array, int]) -> StagedProgram:
    """Make room for one more stage of each of these arrays, which leaves that version."""

    def later(ref: Ref) -> Ref:
        moves = ref.func in first and ref.version != RUNNING and ref.version >= first[ref.func]
        return ref._replace(version=ref.version + moves)

    def renumbered(stage: Stage) -> Stage:
        assignments = tuple(replace(each, target=later(each.target)) for each in stage.assignments)
        return redirect(replace(stage, assignments=assignments), lambda call: later(call.ref))

    attachments = tuple(replace(each, stages=tuple(map(renumbered, each.stages))) for each in program.attachments)
    return replace(program.map_roots(renumbered), attachments=attachments)
