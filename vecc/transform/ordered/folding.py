"""The stages of a program, as the ones before and after an ordered update are folded into it."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from vecc.analysis.stages.chains import is_stored_at_each_step
from vecc.analysis.stages.reads import calls_in
from vecc.ir.expr import DATA_LEVEL, Expr, Op, walk
from vecc.ir.pipeline import ORDERED_DIRECTIVES, StageName
from vecc.ir.stage import Array, Ref, Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.ordered.common import Refusal, can_be_folded
from vecc.transform.ordered.readers import with_reader, without_stores_to

_MOST_STORES = 8


class Folding:
    def __init__(self, program: StagedProgram, schedule: Schedule) -> None:
        self.stages, self._written = program.roots, schedule.written
        self._has_threads = schedule.target.has_threads
        self._with_asked_form = {each.stage for each in schedule.directives if each.name in ORDERED_DIRECTIVES}
        self.fixed = set(schedule.traced)
        """The functions that a directive or a trace needs in their written form."""
        self._joined: set[StageName] = set()
        """The stages that share their kernel with another."""
        self._placed: set[StageName] = set()
        """Those of them that are inside another, or have another inside."""
        self._partners: dict[StageName, set[StageName]] = {}
        """For each stage that `compute_with` names, all that are in its kernel."""
        for each in (*schedule.directives, *program.chosen):
            if each.name in ("compute_at", "stage_at", "pad_at", "compute_with"):
                parts = [each.stage] * (each.name not in ("stage_at", "pad_at")) + [*each.arguments]
                names = [name._replace(reduction=None) for name in parts if isinstance(name, StageName)]
                # Sharing a kernel with a definition leaves its updates free.
                if each.name == "compute_with":
                    group = {other for name in names for other in self._partners.get(name, [name])}
                    self._partners |= dict.fromkeys(group, group)
                else:
                    self.fixed.update(name.func for name in names if name.update is None)
                    self._placed.update(names)
                self._joined.update(names)
        self.left_open: set[str] = set()
        """The functions that were rewritten in a way that a schedule for them would prevent."""
        self._inner_reads: list[Ref] = []
        """Of the stages that have others inside them, and of those others."""
        self.note_hosts(program)

    def note_hosts(self, program: StagedProgram) -> None:
        """Takes in what its attachments read, which `stages` does not show."""
        hosts = [stage for stage in program.roots if program.inside(stage)] if program.attachments else []
        self._inner_reads += [call.ref for host in hosts for call in program.reads_of(host)]
        self._joined.update(host.name for host in hosts)
        self._placed.update(host.name for host in hosts)

    def applied_to(self, program: StagedProgram) -> StagedProgram:
        return replace(program.with_roots(self.stages), left_open=program.left_open | self.left_open)

    def is_free(self, stage: Stage) -> bool:
        """Whether the compiler may change its form."""
        return self.is_alone(stage) and not any(name._replace(reduction=None) == stage.name for name in self._written)

    def is_better_apart(self, stage: Stage) -> bool:
        """Whether it has maths functions on data, which a CPU's scan along rows would take one at a time."""
        nodes = () if self._has_threads else walk(stage.expressions())
        return any(node.op is Op.MATH and node.level >= DATA_LEVEL for node in nodes)

    def has_no_schedule(self, stage: Stage) -> bool:
        """Whether it is free, and the schedule does not ask for a form such as `sort()` either."""
        return self.is_free(stage) and stage.name not in self._with_asked_form

    def is_alone(self, stage: Stage) -> bool:
        """Whether no other stage or trace relies on its form. Its own loops may be written."""
        return stage.name not in self._joined and stage.array.name not in self.fixed and not stage.independent

    def may_move_out(self, node: Expr, stage: Stage) -> bool:
        """Whether a generator can run before its stage's kernel, since it reads nothing that is computed there.

        The search joins stages only after such moves, so a `compute_with` that it prints must not prevent them.
        """
        partners = {name.func for name in self._partners.get(stage.name, ()) if name != stage.name}
        inside = partners | self.fixed if partners else set()
        is_placed = stage.array.name in self.fixed or stage.name in self._placed or stage.independent
        return not is_placed and inside.isdisjoint(call.ref.func.name for call in calls_in(node))

    def require_free(self, stage: Stage, may_share: bool = False) -> None:
        """For a stage that a directive asks to have rewritten, in a form that `may_share` its kernel or not."""
        if stage.array.name in self.fixed or (stage.name in self._joined and not may_share):
            raise Refusal("a trace, compute_at, compute_with or stage_at needs it as it is written")
        if stage.independent:
            raise Refusal("after last_writer() it has no ordered loop")

    def replace(self, name: StageName, stages: Sequence[Stage]) -> None:
        position = [stage.name for stage in self.stages].index(name)
        self.stages[position : position + 1] = stages

    def is_read(self, array: Array, version: int) -> bool:
        refs = [*self._inner_reads, *(call.ref for stage in self.stages for call in stage.calls())]
        return any(ref.func is array and ref.version == version for ref in refs)

    def _is_read_inside(self, array: Array) -> bool:
        return any(ref.func is array for ref in self._inner_reads)

    def _may_move(self, stage: Stage) -> bool:
        return self.is_free(stage) and not self._is_read_inside(stage.array)

    def definition_of(self, update: Stage) -> list[Stage]:
        """The stages that fill its array before it, if they have no loops and nothing else reads what they store."""
        before = self.stages[: self.stages.index(update)]
        found = [stage for stage in before if any(each.target.func is update.array for each in stage.assignments)]
        is_defined = found and found[0].name.update is None and not found[0].nest
        is_hidden = not any(self.is_read(update.array, stage.assignments[0].target.version) for stage in found)
        return found if is_defined and is_hidden and all(self.is_free(s) and can_be_folded(s) for s in found) else []

    def take_definition(self, update: Stage) -> list[Stage]:
        found = self.definition_of(update)
        self.stages = [stage for stage in self.stages if stage not in found]
        return found

    def with_readers(self, scan: Stage) -> Stage:
        """`scan` with the later stages that can share its kernel. Its own array is stored only if that is needed."""
        own, position = scan.assignments[0].target, self.stages.index(scan)
        passed, stores_each_step = list[Stage](), is_stored_at_each_step(scan, scan.assignments[0])
        for stage in self.stages[position + 1 :]:
            # A definition does better in the kernel of its own function's scan.
            starts_scan = stage.name.update is None and any(s.loops and s.array is stage.array for s in self.stages)
            may_join = not starts_scan and self._may_move(stage) and len(scan.assignments) < _MOST_STORES
            may_join = may_join and not (stores_each_step and self.is_better_apart(stage))
            joined = with_reader(scan, own.func, stage) if may_join and _may_pass(stage, scan, passed) else None
            scan, passed = (joined, passed) if joined else (scan, [*passed, stage])
        self.stages[position:] = [scan, *passed]
        is_updated = any(each.target.func is own.func for stage in passed for each in stage.assignments)
        has_others = any(each.target.func is not own.func for each in scan.assignments)
        is_needed = own.func.buffer or is_updated or self.is_read(own.func, own.version)
        if has_others and not is_needed:
            self.stages[position] = without_stores_to(scan, own.func)
        return self.stages[position]

    def only_reader(self, scan: Stage) -> Stage | None:
        """The one stage that needs what the scan stores, if it could move up to the scan."""
        array, later = scan.array, self.stages[self.stages.index(scan) + 1 :]
        users = [
            s for s in later if array in (*(c.ref.func for c in s.calls()), *(a.target.func for a in s.assignments))
        ]
        is_private = not array.buffer and all(each.target.func is array for each in scan.assignments)
        if is_private and len(users) == 1 and self._may_move(users[0]) and not self._is_read_inside(array):
            return users[0] if _may_pass(users[0], scan, later[: later.index(users[0])]) else None
        return None


def _may_pass(stage: Stage, scan: Stage, others: Sequence[Stage]) -> bool:
    """Whether `stage` can move up to `scan`, past the others."""
    written = {each.target.func for other in others for each in other.assignments}
    written |= {each.target.func for each in scan.assignments} - {scan.assignments[0].target.func}
    touched = written | {call.ref.func for other in others for call in other.calls()}
    return stage.array not in touched and written.isdisjoint(call.ref.func for call in stage.calls())
