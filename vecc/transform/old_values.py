"""Copy an array before it is overwritten, if something still reads what it held.

Each read names the version of the array that the source means, but an array has only one storage. In `before = a` and
then `a[x] = before[max(x - 1, 0)]`, threads would overwrite what others have yet to read. So a kernel first copies `a`
to `a.old0`, and the reads go there. A read of just the element being written needs no copy.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from vecc.ir.copies import copy_stage, redirect
from vecc.ir.errors import Error
from vecc.ir.expr import Expr
from vecc.ir.stage import RUNNING, Array, Ref, Stage
from vecc.ir.staged import Roots, StagedProgram
from vecc.schedule.schedule import Schedule


def keep_old_values(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    old, attachments = _OldValues(), list(program.attachments)
    local = {each.array: each.stages[-1].assignments[0].target.version for each in attachments}
    kernels = []
    for kernel in program.kernels:
        so_far = replace(program, attachments=tuple(attachments))
        inner = {stage for root in kernel for stage in so_far.stages_with(root)[1:]}
        for n, each in enumerate(attachments):
            stages = tuple(old.visit(stage, kernel, local) if stage in inner else stage for stage in each.stages)
            attachments[n] = replace(each, stages=stages)
        kernels.append(tuple(old.visit(stage, kernel, local) for stage in kernel))
        old.finish(kernel)
    return replace(program, kernels=old.insert_copies(kernels), attachments=tuple(attachments))


def without_needless_copies(program: StagedProgram) -> StagedProgram:
    """A reduction that has moved to a kernel of its own may run before the array is overwritten after all."""
    for copier in [stage for stage in program.roots if stage.array.holds_old_values]:
        source, start = copier.assignments[0].value.ref, program.kernels.index((copier,))
        later = program.kernels[start + 1 :]
        stored = ({each.target.func for root in kernel for each in root.assignments} for kernel in later)
        end = next((n for n, arrays in enumerate(stored) if source.func in arrays), len(later))
        late = [
            *(stage for kernel in later[end:] for stage in kernel),
            *(stage for each in program.attachments for stage in each.stages),
        ]
        if not any(stage.reads(copier.array) for stage in late):
            program = replace(program, kernels=(*program.kernels[:start], *later))
            program = program.map_roots(partial(_reading_original, copier.array, source))
    return program


def _reading_original(copy: Array, source: Ref, stage: Stage) -> Stage:
    def original(call: Expr) -> Ref:
        return call.ref._replace(func=source.func, version=source.version) if call.ref.func is copy else call.ref

    return redirect(stage, original)


class _OldValues:
    """Follows the kernels in order, and finds the reads of a version that has been, or is being, overwritten."""

    def __init__(self) -> None:
        self.versions: dict[Array, int] = {}
        self.copies: dict[tuple[Array, int], Stage] = {}

    def visit(self, stage: Stage, kernel: Sequence[Stage], local: dict[Array, int]) -> Stage:
        """`stage` with its reads of lost versions sent to copies.

        It runs in `kernel`. `local` has the final version of each array that is computed inside a loop.
        """
        written = {each.target.func for root in kernel for each in root.assignments}
        own = {each.target.func: each.indices for each in stage.assignments}

        def current(call: Expr) -> Ref:
            ref = call.ref
            if ref.version == RUNNING:
                return ref
            if ref.func in local:
                if ref.version != local[ref.func] or ref.func in own:
                    message = f"this needs the old values of {ref.func.name}, which compute_at does not keep"
                    raise Error(message, ref.span, f"use {ref.func.name}.compute_root()")
                return ref
            if ref.version == self.versions.get(ref.func, 0):
                if ref.func not in written:
                    return ref
                if not stage.nest and call.args == own.get(ref.func) and len(stage.pure) == len(call.args):
                    return ref._replace(version=RUNNING)
            key = (ref.func, ref.version)
            if key not in self.copies:
                old = replace(ref.func, name=f"{ref.func.name}.old{ref.version}", buffer=None, holds_old_values=True)
                self.copies[key] = copy_stage(ref, Ref(old, 0, 1, ref.span), len(call.args))
            return ref._replace(func=self.copies[key].array, version=1)

        return redirect(stage, current)

    def finish(self, kernel: Sequence[Stage]) -> None:
        self.versions.update((each.target.func, each.target.version) for root in kernel for each in root.assignments)

    def insert_copies(self, kernels: Sequence[Roots]) -> tuple[Roots, ...]:
        """Each copy goes right before the kernel that overwrites its version."""
        result: list[Roots] = []
        waiting = dict(self.copies)
        for kernel in kernels:
            reached = {each.target.func: each.target.version for root in kernel for each in root.assignments}
            result += [(waiting.pop(key),) for key in list(waiting) if key[1] < reached.get(key[0], 0)]
            result.append(kernel)
        return tuple(result)
