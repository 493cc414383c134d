"""What is true of a staged program after each rewrite."""

from __future__ import annotations

from vecc.ir.pipeline import Pipeline
from vecc.ir.recurrence import Recurrence
from vecc.ir.stage import RUNNING, Array, Assignment, Stage
from vecc.ir.staged import StagedProgram
from vecc.ir.types import I64
from vecc.verify.expressions import Expressions, Needs, empty_scope
from vecc.verify.forms import Form, require
from vecc.verify.pipeline import bind_pure, enter_nest, parameters_of


class StagedPrograms:
    """Checks what each rewrite makes of one pipeline. A scope here holds `(array, element, version)`."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.expressions = Expressions()
        self._parameters = self.expressions.bits(parameters_of(pipeline))
        self._outputs = {buffer.name for buffer in pipeline.buffers if buffer.direction == "Out"}
        self._form = Form.STAGED
        self._program = StagedProgram(())

    def check(self, program: StagedProgram, form: Form) -> None:
        self._program, self._form = program, form
        attached = [stage for attachment in program.attachments for stage in attachment.stages]
        stages = [*program.roots, *attached]
        require(len({stage.name for stage in stages}) == len(stages), "stages have different names", _names(stages))
        held: dict[tuple[Array, int], int] = {}
        scope = empty_scope(form) | self._parameters | self._contents_of_arguments(stages)
        for kernel in program.kernels:
            require(kernel, "a kernel has a stage", _names(stages))
            scope = self._kernel(kernel, scope, held)
        missing = self._outputs - {array.name for array, _ in held if array.buffer}
        require(not missing, "every output is defined", missing)

    def _contents_of_arguments(self, stages: list[Stage]) -> Needs:
        read = self.expressions.things(self.expressions.needs(each for s in stages for each in s.expressions()))
        buffers = {thing[0]: thing[0].buffer for thing in read if type(thing) is tuple}
        inputs = [array for array, buffer in buffers.items() if buffer and buffer.direction != "Out"]
        return self.expressions.bits((array, 0, 0) for array in inputs)

    def _kernel(self, stages: tuple[Stage, ...], scope: Needs, held: dict[tuple[Array, int], int]) -> Needs:
        """The stages run side by side, so none sees what another writes. Gives the scope after them."""
        targets = [each.target for stage in stages for each in stage.assignments]
        # A row stage may write several elements of an array.
        targets = [*dict.fromkeys(targets)] if len(stages) == 1 and stages[0].by_rows else targets
        require(len({each.place for each in targets}) == len(targets), "an array has one writer in a kernel", targets)
        if self._form is Form.IN_PLACE:
            scope &= ~self.expressions.bits((*each.place, held.get(each.place, 0)) for each in targets)
        for stage in stages:
            self._stage(stage, scope, held)
        for target in targets:
            require(target.version > held.get(target.place, 0), "a stage leaves a later version than it found", target)
            held[target.place] = target.version
        return scope | self.expressions.bits((*each.place, each.version) for each in targets)

    def _stage(self, stage: Stage, scope: Needs, held: dict[tuple[Array, int], int]) -> None:
        inner = dict(held)
        for attachment in self._program.inside(stage) if self._program.attachments else ():
            require(not attachment.array.buffer, "an argument is not computed inside a loop", attachment.array)
            for producer in attachment.stages:
                scope = self._kernel((producer,), scope, inner)
        for each in stage.assignments:
            _check_assignment(each, stage)
            starts_itself = stage.by_rows and len(stage.independent) < len(stage.loops)  # The totals of its columns.
            if (
                starts_itself
                or each.target.place in held
                or (each.target.func.buffer and each.target.func.buffer.direction == "InOut")
            ):
                scope |= self.expressions.bit((*each.target.place, RUNNING))
        scope = bind_pure([variable for variable, _ in stage.pure], scope, self.expressions, stage.name)
        depths = [each.depth for each in stage.assignments]
        is_in_order = depths == sorted(depths, key=lambda depth: depth is not None) and depths[0] is None
        require(is_in_order and (stage.by_rows or depths[-1] is None), "a row's own values come last", stage.name)
        scopes = {depth: enter_nest(stage.nest[:depth], scope, self.expressions, stage.name) for depth in {*depths}}
        if stage.recurrence:
            scopes[None] = self._carries(stage, stage.recurrence, scopes[None])
        for each in stage.assignments:
            self.expressions.require_in_scope((*each.indices, each.value), scopes[each.depth], stage.name)

    def _carries(self, stage: Stage, recurrence: Recurrence, scope: Needs) -> Needs:
        is_plain = not stage.pure and list(stage.nest) == stage.loops and abs(stage.loops[-1].step) == 1
        require(is_plain, "a recurrence has only loops, the last in steps of one", stage.name)
        require(
            len(recurrence.stored_where) == len(stage.assignments), "each of its stores has a condition", stage.name
        )
        before_loop = scope & ~self.expressions.bit(stage.loops[-1].variable)
        self.expressions.require_in_scope([each.initial for each in recurrence.carries], before_loop, stage.name)
        summary = recurrence.composition.summary if recurrence.composition else ()
        self.expressions.require_in_scope([recurrence.active, *recurrence.stored_where, *summary], scope, stage.name)
        for each in recurrence.carries:
            is_alike = each.variable.type is each.initial.type is each.following.type
            require(is_alike, "a value has the type of its place", stage.name)
            scope = self.expressions.bind(each.variable, scope)
        self.expressions.require_in_scope([each.following for each in recurrence.carries], scope, stage.name)
        return scope


def _check_assignment(assignment: Assignment, stage: Stage) -> None:
    array, indices = assignment.target.func, assignment.indices
    require(not array.buffer or array.buffer.direction != "In", "an input is never written", stage.name)
    rank = len(indices if array.region is None else array.region)
    require([index.type for index in indices] == [I64] * rank, "each axis has one i64 index", stage.name)
    is_pure = all(indices[axis : axis + 1] == (variable,) for variable, axis in stage.pure)
    is_pure |= stage.by_rows and array is not stage.array
    require(is_pure, "a pure variable is the index of its axis", stage.name)
    is_alike = assignment.value.type is array.types[assignment.target.element]
    require(is_alike, "a value has the type of its place", stage.name)


def _names(stages: list[Stage]) -> list[str]:
    return [stage.name.func for stage in stages]
