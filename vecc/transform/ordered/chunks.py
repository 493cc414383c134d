"""Cut the steps of an associative recurrence into chunks, so that a few long chains become many short ones.

Blocks cannot wait for one another, so this takes three kernels:

    summaries[c] = the summary of the steps of chunk c
    states[c]    = the carries after chunk c, by a scan of the summaries
    the steps of each chunk c, starting from states[c - 1]

A recurrence that stores only its last carries needs just the first two.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.chains import in_memory_order, is_stored_at_each_step, reads_ahead
from vecc.analysis.stages.dependence import is_formula_loop
from vecc.ir.build import add, ceildiv, eq, lt, maximum, mul, refold, select, sub
from vecc.ir.copies import redirect
from vecc.ir.expr import TRUE, ZERO, Expr, Op, Phase, const, make, rewrite, var
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Loop, StageName
from vecc.ir.recurrence import Carry, Recurrence
from vecc.ir.stage import RUNNING, Array, Assignment, Ref, Stage, span_of, stepping


def why_not_in_chunks(stage: Stage) -> str | None:
    assert stage.recurrence
    if not stage.recurrence.composition:
        return "its steps are not associative"
    if stage.recurrence.active is not TRUE:
        return "it reads itself too far back"
    if not is_formula_loop(stage.loops[-1]):
        return "the bounds of its loop are not known at launch"
    return "it reads ahead of what it stores" if reads_ahead(stage) else None


def in_chunks(stage: Stage, chunk_name: str, length: int) -> list[Stage]:
    return _Chunks(stage, chunk_name, length).stages()


def interleaved(stage: Stage, stride: int) -> Stage:
    """For carries that come from `stride` positions back: each position within a stride starts a chain of its own."""
    if stride == 1:
        return stage
    *chains, steps = stage.loops
    low, high = span_of(steps)
    name = unused_name(f"{steps.variable.symbol.name}_phase", [each.variable.symbol.name for each in chains])
    phases = Loop(var(name, phase=Phase.SCHEDULING), ZERO, const(stride))
    position = add(add(low, mul(stride, steps.variable)), phases.variable)
    moved = stage.map(partial(rewrite, rule=refold, done={steps.variable: position}))
    assert moved.recurrence
    count = simplify(ceildiv(sub(high, low), stride), Knowledge())
    return replace(
        moved,
        nest=(*chains, phases, stepping(steps.variable, ZERO, count, steps.step)),
        independent=(*stage.independent, phases.variable),
        recurrence=replace(moved.recurrence, active=lt(position, high)),
    )


class _Chunks:
    def __init__(self, stage: Stage, chunk_name: str, length: int) -> None:
        assert stage.recurrence and stage.recurrence.composition
        self.stage, self.recurrence, self.composition = stage, stage.recurrence, stage.recurrence.composition
        *self.chains, self.steps = stage.loops
        self.number = var(chunk_name, phase=Phase.SCHEDULING)
        low, high = span_of(self.steps)
        self.count = simplify(ceildiv(maximum(sub(high, low), 0), length), Knowledge())
        self.over_chunks = stepping(self.number, ZERO, self.count, self.steps.step)
        self.position = add(add(low, mul(length, self.number)), self.steps.variable)
        self.active = lt(self.position, high)
        chunks, in_chunk = Loop(self.number, ZERO, self.count), (self.steps.variable, ZERO, const(length))
        self.nest = (*self.chains, chunks, stepping(*in_chunk, self.steps.step))
        self.axes = [chunks if loop is self.steps else loop for loop in in_memory_order(stage)]
        self.point = tuple(loop.variable for loop in self.axes)

    def _scratch(self, role: str, values: Sequence[Expr]) -> tuple[Assignment, ...]:
        name = self.stage.name
        region = tuple((loop.start, maximum(sub(loop.stop, loop.start), 0)) for loop in self.axes)
        types = tuple(each.type for each in values)
        array = Array(f"{name.func}.{role}{name.update or ''}", types, self.stage.span, region)
        return tuple(Assignment(Ref(array, n, 1, array.span), self.point, each) for n, each in enumerate(values))

    def _helper(self, nest: Sequence[Loop], stored: tuple[Assignment, ...], recurrence: Recurrence) -> Stage:
        """It runs before the stage, so it finds the old values of what that stores."""
        chains, versions = tuple(loop.variable for loop in nest[:-1]), self._old_versions()
        recurrence = replace(recurrence, stored_where=(TRUE,) * len(stored))
        name = StageName(stored[0].target.func.name)
        stage = Stage(name, (), tuple(nest), stored, independent=chains, recurrence=recurrence)
        return redirect(
            stage, lambda c: c.ref._replace(version=versions[c.ref.func]) if c.ref.version == RUNNING else c.ref
        )

    def _old_versions(self) -> dict[Array, int]:
        return {each.target.func: each.target.version - 1 for each in self.stage.assignments}

    def stages(self) -> list[Stage]:
        done = {self.steps.variable: self.position}
        moved = self.stage.map(lambda expr: rewrite(expr, refold, done))
        assert moved.recurrence
        summaries = self._summaries(moved.recurrence)
        of_chunks = self._of_chunks([_read(each, self.point) for each in summaries.assignments])
        nest = (*self.chains, self.over_chunks)
        if not any(is_stored_at_each_step(self.stage, each) for each in self.stage.assignments):
            return [summaries, replace(self.stage, nest=nest, recurrence=of_chunks)]
        states = self._helper(nest, self._scratch("states", [each.variable for each in of_chunks.carries]), of_chunks)
        is_first = eq(self.number, self.over_chunks.start)
        before = tuple(sub(at, self.steps.step) if at is self.number else at for at in self.point)
        carries = tuple(
            each._replace(initial=select(is_first, each.initial, _read(state, before)))
            for each, state in zip(moved.recurrence.carries, states.assignments, strict=True)
        )
        recurrence = replace(moved.recurrence, carries=carries, active=self.active)
        chains = (*self.stage.independent, self.number)
        return [summaries, states, replace(moved, nest=self.nest, independent=chains, recurrence=recurrence)]

    def _summaries(self, moved: Recurrence) -> Stage:
        assert moved.composition
        composition = moved.composition
        following = composition.combine(composition.first, composition.summary)
        carries = tuple(map(Carry, composition.first, composition.nothing, following))
        recurrence = Recurrence(
            carries, (), self.active, moved.interior, replace(composition, applied=composition.combined)
        )
        return self._helper(self.nest, self._scratch("summaries", composition.first), recurrence)

    def _of_chunks(self, summary: Sequence[Expr]) -> Recurrence:
        """The same carries, with a whole chunk for each step."""
        old = self.recurrence
        following = old.apply(summary, [each.variable for each in old.carries])
        carries = tuple(each._replace(following=new) for each, new in zip(old.carries, following, strict=True))
        return Recurrence(carries, old.stored_where, composition=replace(self.composition, summary=tuple(summary)))


def _read(stored: Assignment, point: tuple[Expr, ...]) -> Expr:
    return make(Op.REF, stored.value.type, point, stored.target)
