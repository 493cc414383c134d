"""Compute several arrays in one kernel.

Two pointwise stages over the same region are joined into one stage with both assignments, which then share their loops
and reads. Of two joined stages, the "leader" is the one whose name, and so whose schedule, the result has. Other stages
can share a kernel only if they are independent, and then run one after the other.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from itertools import chain, pairwise

from msgspec.structs import replace

from vecc.analysis.stages.generators import are_siblings
from vecc.analysis.stages.reads import calls_in, row_terms
from vecc.ir.errors import Error
from vecc.ir.expr import Expr, Op, rewrite, substitute
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import RUNNING, Stage, outermost_reductions
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.joined_tiles import tile_joins

_MOST_ASSIGNMENTS = 16


def fuse_kernels(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    """Carry out each `compute_with`, and then join the neighbouring outputs that have no schedule."""
    fusion = _Fusion(program, schedule)
    directives = (*schedule.directives, *program.chosen)
    for request in (each for each in directives if each.name == "compute_with"):
        if len(request.arguments) == 1 and request not in tile_joins(directives):
            fusion.follow(request)
    chosen = [*fusion.join_outputs(schedule.functions), *fusion.join_siblings(schedule.functions)]
    return replace(program, kernels=tuple(map(tuple, fusion.kernels)), chosen=(*program.chosen, *chosen))


def row_requests(directives: Iterable[Directive]) -> dict[StageName, list[Directive]]:
    """Each `by_rows()` and `compute_with(g, v)`, by the stage whose loops they share. A later rewrite follows them."""
    found: dict[StageName, list[Directive]] = {}
    for each in directives:
        if each.name == "by_rows" or (each.name == "compute_with" and len(each.arguments) == 2):
            leader = each.arguments[0] if each.arguments else each.stage
            assert isinstance(leader, StageName)
            found.setdefault(leader, []).append(each)
    return found


class _Fusion:
    def __init__(self, program: StagedProgram, schedule: Schedule) -> None:
        self.kernels = [list(kernel) for kernel in program.kernels]
        self._reads_of, self._attachments, self._written = program.reads_of, program.attachments, schedule.written
        self._read = {(call.ref.func, call.ref.version) for root in program.roots for call in self._reads_of(root)}
        by_rows = row_requests(schedule.directives)
        self._by_rows = {*by_rows, *(each.stage for requests in by_rows.values() for each in requests)}
        self._has_threads = schedule.target.has_threads
        self._leaders: dict[StageName, StageName] = {}

    def _loop_directives(self, name: StageName) -> Sequence[Directive]:
        """A loop that something is computed in counts as scheduled."""
        own = (each for each in self._attachments if each.host.func == name.func)
        hosted = [each.directive for each in own if each.host.update in (None, name.update)]
        return self._written.get(name) or [replace(directive, stage=name) for directive in hosted]

    def _leader(self, name: StageName) -> StageName:
        while name in self._leaders:
            name = self._leaders[name]
        return name

    def follow(self, request: Directive) -> None:
        """Carry out a `compute_with`. The earlier kernel moves down to the later."""
        assert isinstance(request.arguments[0], StageName)
        own, other = self._leader(request.stage), self._leader(request.arguments[0])
        first, second = sorted(self._kernel_number(name, request) for name in (own, other))
        if first == second:
            return
        early, late = self.kernels[first], self.kernels[second]
        needed, needing = early[-1].array.name, late[0].array.name
        if between := self._first_to_need(early, chain.from_iterable(self.kernels[first + 1 : second])):
            message = f"{between.array.name} needs {needed} before {needing} is computed"
            raise Error(message, request.span, "leave them in separate kernels")
        joined = self._join_as_asked(early[0], late[0], own, other) if len(early) == len(late) == 1 else None
        if not joined and self._first_to_need(early, late):
            message = f"{needing} needs {needed}, and their loops do not match point for point"
            raise Error(message, request.span, "use compute_at, or leave them in separate kernels")
        self.kernels[second] = [joined] if joined else [*early, *late]
        del self.kernels[first]

    def _kernel_number(self, name: StageName, request: Directive) -> int:
        numbers = {stage.name: n for n, kernel in enumerate(self.kernels) for stage in kernel}
        if name not in numbers:
            raise Error(f"{name.func} has no kernel of its own to share", request.span, "use compute_root() on both")
        return numbers[name]

    def _first_to_need(self, kernel: Sequence[Stage], stages: Iterable[Stage]) -> Stage | None:
        """The first of `stages` that reads or updates an array that `kernel` writes."""
        written = {each.target.func for stage in kernel for each in stage.assignments}
        for stage in stages:
            if not written.isdisjoint([stage.array, *(call.ref.func for call in self._reads_of(stage))]):
                return stage
        return None

    def _join_as_asked(self, early: Stage, late: Stage, own: StageName, other: StageName) -> Stage | None:
        """For `own.compute_with(other)`, unless their schedules differ. `other` leads, unless only `own` has one."""
        ours, theirs = ([(d.name, d.arguments, d.options) for d in self._loop_directives(n)] for n in (own, other))
        if ours and theirs and ours != theirs:
            return None
        leader, follower = (other, own) if theirs or not ours else (own, other)
        if joined := self._joined(early, late, early if early.name == leader else late):
            self._leaders[follower] = leader
        return joined

    def join_outputs(self, functions: Container[str]) -> list[Directive]:
        """Join neighbouring outputs that have no schedule, and give the directives that say so.

        Only stages of the program's own `functions` take part, since no directive can name the others.
        """
        kernels: list[list[Stage]] = []
        chosen = []
        for kernel in self.kernels:
            may_join = (
                kernels
                and self._is_unscheduled_output(kernels[-1], functions)
                and self._is_unscheduled_output(kernel, functions)
            )
            if may_join and (joined := self._joined(kernels[-1][0], kernel[0], kernel[0])):
                chosen.append(Directive(kernels.pop()[0].name, "compute_with", (joined.name,)))
                kernel = [joined]
            kernels.append(kernel)
        self.kernels = kernels
        return chosen

    def join_siblings(self, functions: Container[str]) -> list[Directive]:
        """Join the stages whose reductions can then share one pass over their data, and give the directives."""
        chosen = []
        free = [k[0] for k in self.kernels if len(k) == 1 and k[0].name.func in functions and is_pointwise(k[0])]
        names = [stage.name for stage in free if outermost_reductions(stage.expressions()) or row_terms(stage)]
        # One with a schedule still stands between its neighbours, as it did when that schedule was printed.
        scheduled = {name for name in names if name in self._by_rows or self._loop_directives(name)}
        for early, late in filter(scheduled.isdisjoint, pairwise(names)):
            request = Directive(early, "compute_with", (late,))
            first, second = (self._kernel_number(name, request) for name in (early, late))
            if self._share_a_pass(self.kernels[first][0], self.kernels[first + 1 : second], self.kernels[second][0]):
                self.follow(request)
                chosen.append(request)
        return chosen

    def _share_a_pass(self, early: Stage, between: Sequence[Sequence[Stage]], late: Stage) -> bool:
        passed, written = [*chain.from_iterable(between)], {each.target.func for each in early.assignments}
        changed = {each.target.func for stage in (*passed, late) for each in stage.assignments}
        if self._first_to_need([early], passed) or not changed.isdisjoint(call.ref.func for call in early.calls()):
            return False
        if len(early.assignments) >= _MOST_ASSIGNMENTS or not self._joined(early, late, late):
            return False
        early = _at(early, late.assignments[0].indices)
        if (terms := row_terms(early)) and terms <= row_terms(late):
            return True
        ours, theirs = (outermost_reductions(stage.expressions()) for stage in (early, late))
        theirs = [each for each in theirs if written.isdisjoint(call.ref.func for call in calls_in(each))]
        # On a CPU, windows gain more from each having a place in its reader's tiles.
        ours = [each for each in ours if self._has_threads or not each.reduction.is_window]
        return any(are_siblings(a, b) for a in ours for b in theirs)

    def _is_unscheduled_output(self, kernel: list[Stage], functions: Container[str]) -> bool:
        stage, *others = kernel
        is_small = not others and len(stage.assignments) < _MOST_ASSIGNMENTS
        is_output = stage.array.buffer is not None and stage.name.func in functions
        return is_small and is_output and not self._loop_directives(stage.name) and stage.name not in self._by_rows

    def _joined(self, first: Stage, second: Stage, leader: Stage) -> Stage | None:
        """One stage that does both, with the leader's name, if the second needs the first only at its own point."""
        if not (is_pointwise(first) and is_pointwise(second) and first.array.region == second.array.region):
            return None
        point = leader.assignments[0].indices
        first, second = _at(first, point), _at(second, point)
        # What the second overwrites would never be stored, so nothing may read it.
        overwritten = {each.target.place for each in second.assignments}
        lost = [each.target for each in first.assignments if each.target.place in overwritten]
        if any((ref.func, ref.version) in self._read for ref in lost) or not (forwarded := _forwarded(first, second)):
            return None
        stored = [each for each in first.assignments if each.target.place not in overwritten]
        return replace(leader, assignments=(*stored, *forwarded.assignments))


def _forwarded(first: Stage, second: Stage) -> Stage | None:
    """`second` with the values of `first` in place of its reads of them; None if it reads them at another point."""
    made = {each.target.place: each for each in first.assignments}

    def value_of(node: Expr) -> Expr | None:
        found = made.get(node.ref.place) if node.op is Op.REF else None
        return found.value if found and node.ref.version in (RUNNING, found.target.version) else None

    if any(call.args != first.assignments[0].indices for call in second.calls() if value_of(call)):
        return None
    done: dict[Expr, Expr] = {}
    return second.map(lambda expr: rewrite(expr, lambda n, args: value_of(n) or n.with_args(args), done))


def is_pointwise(stage: Stage) -> bool:
    return not stage.nest and all(each.indices == tuple(v for v, _ in stage.pure) for each in stage.assignments)


def _at(stage: Stage, point: Sequence[Expr]) -> Stage:
    renamed = dict(zip(stage.assignments[0].indices, point, strict=True))
    return stage.map(lambda expr: substitute(expr, renamed))
