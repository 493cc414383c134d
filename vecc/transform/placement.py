"""Settle where every function is computed: inlined, inside a loop of another stage, or in a kernel of its own.

Every stage comes in as a root. Those that are inlined disappear, and those under `compute_at` or `stage_at` become
`Attachment`s of the stage that hosts them.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from vecc.ir.copies import through_copy, with_reads_from
from vecc.ir.errors import Error
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import RUNNING, Array, Stage
from vecc.ir.staged import Attachment, StagedProgram
from vecc.schedule.directives.loop_order import LOOP_DIRECTIVES
from vecc.schedule.directives.text import show_stage
from vecc.schedule.schedule import Schedule
from vecc.transform.inlining import inline_functions
from vecc.transform.joined_tiles import tile_joins, with_tiles_joined
from vecc.transform.volumes import volumes_to_inline

_PLACEMENTS = ("inline", "compute_root", "compute_at")
_ARITY = {"inline": 0, "compute_root": 0, "atomic": 0, "compute_with": 1, "compute_at": 2, "stage_at": 2, "pad_at": 2}
_ARITY |= {"by_rows": 0}
_USAGE = {1: "(g) or compute_with(g, v)", 2: "(g, v), where v is a loop of g", 0: "()"}


def choose_inlining(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """Put each function that is not stored into the stages that read it."""
    decided, settled = settled_inlining(program, schedule), _placements(program, schedule)
    remaining, inlined = inline_functions(program.roots, decided, schedule)
    chosen = [Directive(stage.name, "inline") for stage in inlined if stage.name.func not in settled]
    return replace(program.with_roots(remaining), chosen=(*program.chosen, *chosen))


def settled_inlining(program: StagedProgram, schedule: Schedule) -> dict[Array, bool]:
    """Whether to inline, for each array that the program or an earlier rewrite leaves no choice about."""
    for directive in schedule.directives:
        _check_arguments(directive)
    stored = {*program.must_store, *schedule.traced, *_with_loops(schedule.directives)}
    decided = _decided_inlining(program.roots, _placements(program, schedule), stored)
    return decided | dict.fromkeys(volumes_to_inline(program.roots, decided), True)


def attach_to_loops(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """Carry out `compute_at` and `stage_at`. Every other function that is left keeps a kernel of its own."""
    settled, stages = _placements(program, schedule), program.roots
    directives = (*schedule.directives, *program.chosen)
    attached = {name: directive for name, directive in settled.items() if directive.name == "compute_at"}
    _check_copies(schedule.directives)
    for directive in tile_joins(directives):
        stages = with_tiles_joined(directive, stages, schedule.traced)
    stages, copies = _with_copies(stages, directives, schedule)
    attached |= copies
    attachments, chosen = list(program.attachments), list(program.chosen)
    for name, array in {stage.array.name: stage.array for stage in stages}.items():
        if name in attached:
            attachments.append(_attachment(array, stages, attached[name], directives, attached[name] in program.chosen))
        elif array.region is None:
            raise Error(f"{name} cannot be stored: nothing bounds where it is read", array.span, "clamp its indices")
        elif not array.buffer and name not in settled:
            chosen.append(Directive(StageName(name), "compute_root"))
    attachments = _whole_tiles_first(attachments, directives, attached, schedule)
    program = program.with_roots(stage for stage in stages if stage.array.name not in attached)
    program = replace(program, attachments=tuple(attachments), chosen=tuple(chosen))
    _check_attachments(program)
    return program


def _with_copies(
    stages: list[Stage], directives: Sequence[Directive], schedule: Schedule
) -> tuple[list[Stage], dict[str, Directive]]:
    """Make the copies of `stage_at` and `pad_at`. Also gives the directive of each, by the copy's name."""
    copies: dict[str, Directive] = {}
    for directive in (each for each in schedule.directives if each.name == "stage_at"):
        stages, name = _with_staged_copy(directive, stages)
        copies[name] = directive
    for directive in (each for each in directives if each.name == "pad_at"):
        stages, name = _with_padded_copy(directive, stages, directives, schedule)
        copies[name] = directive
    return stages, copies


def _whole_tiles_first(
    attachments: Sequence[Attachment], directives: Sequence[Directive], attached: Container[str], schedule: Schedule
) -> list[Attachment]:
    """A whole tile's copy comes first, so that the block's loads are under way early."""
    copies = [each for each in directives if each.name == "pad_at" and each.stage.func not in attached]
    first = {each: n for n, each in enumerate(copies) if _is_whole_tile(each, schedule)}
    return sorted(attachments, key=lambda each: first.get(each.directive, len(copies)))


def _attachment(
    array: Array, stages: Sequence[Stage], directive: Directive, others: Sequence[Directive], is_chosen: bool
) -> Attachment:
    host, loop = directive.arguments
    assert isinstance(host, StageName) and isinstance(loop, str)
    own = tuple(stage for stage in stages if stage.array is array)
    return Attachment(own, host, loop, directive, is_chosen, _guests(host, others))


def _guests(host: StageName, directives: Sequence[Directive]) -> frozenset[StageName]:
    return frozenset(each.stage for each in directives if (each.name, each.arguments) == ("compute_with", (host,)))


def _placements(program: StagedProgram, schedule: Schedule) -> dict[str, Directive]:
    """The directive that places each function that has one."""
    settled: dict[str, Directive] = {}
    for directive in (each for each in (*schedule.directives, *program.chosen) if each.name in _PLACEMENTS):
        earlier = settled.setdefault(directive.stage.func, directive)
        if (earlier.name, earlier.arguments) != (directive.name, directive.arguments):
            raise Error(f"{directive.stage.func} is already placed by {earlier.name}", directive.span)
    return settled


def _with_loops(schedule: Sequence[Directive]) -> set[str]:
    """The functions whose loops or storage the schedule refers to."""
    hosts = [each for directive in schedule for each in directive.arguments if isinstance(each, StageName)]
    kinds = (*LOOP_DIRECTIVES, "compute_with", "stage_at", "pad_at", "by_rows", "store_order")
    scheduled = [each.stage for each in schedule if each.name in kinds and each.stage.reduction is None]
    return {name.func for name in (*hosts, *scheduled)}


def _decided_inlining(stages: Sequence[Stage], settled: Mapping[str, Directive], stored: set[str]) -> dict[Array, bool]:
    """Whether to inline, for each array that the schedule leaves no choice about."""
    arrays = {stage.array.name: stage.array for stage in stages}
    decided = {arrays[name]: False for name in stored if name in arrays}
    local = set()
    for name, directive in settled.items():
        if name in arrays:
            _check_placement(arrays[name], directive, name in stored, stages)
            decided[arrays[name]] = directive.name == "inline"
            local |= {arrays[name]} if directive.name == "compute_at" else set()
    # A function under compute_at exists only inside that loop, so one that reads it must be inlined into the loop.
    for stage in stages if local else ():
        if stage.array not in decided and not stage.array.buffer and any(c.ref.func in local for c in stage.calls()):
            decided[stage.array] = True
            local.add(stage.array)
    return decided


def _check_arguments(directive: Directive) -> None:
    if (arity := _ARITY.get(directive.name)) is None:
        return
    arity += directive.name == "compute_with" and len(directive.arguments) == 2
    is_of_generator = directive.name == "compute_with" and arity == 2 and directive.stage.reduction is not None
    allowed = ({"rows"} if "rows" in dict(directive.options) else {"size"}) if is_of_generator else set()
    if tuple(map(type, directive.arguments)) != (StageName, str)[:arity] or dict(directive.options).keys() - allowed:
        raise Error(f"wrong arguments for {directive.name}", directive.span, f"write {directive.name}{_USAGE[arity]}")
    if directive.name in _PLACEMENTS and directive.stage[1:] != (None, None):
        message = f"{directive.name} places the whole of {directive.stage.func}, not one update or generator"
        raise Error(message, directive.span, f"call it on {directive.stage.func} itself")


def _check_placement(array: Array, directive: Directive, is_stored: bool, stages: Sequence[Stage]) -> None:
    if array.buffer and directive.name != "compute_root":
        message = f"{array.name} is an output, so all of it is computed and stored"
        raise Error(message, directive.span, f"define a function for its values, and call {directive.name} on that")
    if directive.name == "inline" and sum(stage.array is array for stage in stages) > 1:
        raise Error(f"{array.name} has updates, so it must be stored", directive.span, "use compute_at or compute_root")
    if directive.name == "inline" and is_stored:
        raise Error(
            f"{array.name} is inlined, so it has no loops to schedule or trace", directive.span, "remove inline()"
        )


def _check_copies(directives: Sequence[Directive]) -> None:
    """A copy is named for its source and its host, so there can be only one."""
    names: set[str] = set()
    for directive in (each for each in directives if each.name in ("stage_at", "pad_at")):
        host, source = directive.arguments[0], directive.stage.func
        assert isinstance(host, StageName)
        if (name := host.copy_of(source)) in names:
            message = f"{show_stage(host._replace(reduction=None))} already has a copy of {source}"
            raise Error(message, directive.span, "remove one of them")
        names.add(name)


def _users(host: StageName, stages: Sequence[Stage], sharers: Container[StageName]) -> list[Stage]:
    """The stages that a copy serves. A host that names no update stands for all of its function's."""
    return [
        stage
        for stage in stages
        if stage.name in sharers or (stage.name.func == host.func and host.update in (None, stage.name.update))
    ]


def _with_staged_copy(
    directive: Directive, stages: list[Stage], sharers: Container[StageName] = ()
) -> tuple[list[Stage], str]:
    """For a `stage_at`: the stages with a new one that copies the array, which the host reads instead; and its name."""
    host = directive.arguments[0]
    assert isinstance(host, StageName)
    name = host.copy_of(directive.stage.func)
    users = _users(host, stages, sharers)
    reads = [
        c for s in users for c in s.calls() if c.ref.func.name == directive.stage.func and c.ref.version != RUNNING
    ]
    if not reads:
        raise Error(
            f"{host.func} does not read {directive.stage.func} itself", directive.span, "name the function that does"
        )
    reads = [call for call in reads if call.ref.version == reads[0].ref.version]
    first = next(user for user in users if not set(reads).isdisjoint(user.calls()))
    copier, position = through_copy(first, name, reads)[1], stages.index(first)
    stages = [with_reads_from(stage, copier.array, reads) if stage in users else stage for stage in stages]
    return [*stages[:position], copier, *stages[position:]], name


def _is_whole_tile(directive: Directive, schedule: Schedule) -> bool:
    """Lowering gives a whole tile its edges, and more cheaply, so a plain copy is enough."""
    host = directive.arguments[0]
    assert isinstance(host, StageName)
    loops = schedule.written.get(StageName(host.copy_of(directive.stage.func)), ())
    is_rounded = directive not in schedule.directives or any(("tail", "round_up") in each.options for each in loops)
    return schedule.target.has_threads and is_rounded


def _with_padded_copy(
    directive: Directive, stages: list[Stage], others: Sequence[Directive], schedule: Schedule
) -> tuple[list[Stage], str]:
    """For a `pad_at`, which serves the host and all that is computed in the same loop. With no edges it only copies."""
    (host, _), source = directive.arguments, directive.stage.func
    assert isinstance(host, StageName)
    inside = {each.stage.func for each in others if (each.name, each.arguments) == ("compute_at", directive.arguments)}
    sharers = _guests(host, others).union(stage.name for stage in stages if stage.name.func in inside)
    if _is_whole_tile(directive, schedule):
        return _with_staged_copy(directive, stages, sharers)
    users = _users(host, stages, sharers)

    from vecc.transform.padded_copies import with_padded_copy

    if (found := with_padded_copy(source, host, users, schedule)) is None:
        return _with_staged_copy(directive, stages)
    changed, copier = found
    first = users[changed.index(copier)]
    new = dict(zip(users, (each for each in changed if each is not copier), strict=True))
    return [each for s in stages for each in (*[copier] * (s is first), new.get(s, s))], copier.array.name


def _check_attachments(program: StagedProgram) -> None:
    """Refuse a read of an array from outside the loop that it is computed in, and an array computed inside itself."""
    by_array = {attachment.array: attachment for attachment in program.attachments}

    def check(stage: Stage, visible: list[Array], depth: int) -> None:
        inside = program.inside(stage)
        visible = [*visible, *(attachment.array for attachment in inside)]
        for call in stage.calls():
            if (attachment := by_array.get(call.ref.func)) and attachment.array not in visible:
                name = attachment.array.name
                message = (
                    f"{stage.array.name} reads {name} outside the loop {attachment.loop} of {attachment.host.func}"
                )
                raise Error(
                    message, attachment.directive.span, f"use {name}.compute_root(), or a loop around all its uses"
                )
        for each in (each for attachment in inside for each in attachment.stages):
            if depth > len(by_array):
                raise Error(f"{each.array.name} is computed inside itself", by_array[each.array].directive.span)
            check(each, visible, depth + 1)

    for stage in program.roots if by_array else ():
        check(stage, [], 0)
