"""A pipeline compiled again with a change. Each trial is made once, and lowers and emits one kernel only."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from vecc.analysis.index.facts import knowledge_of
from vecc.analysis.index.simplify import simplify
from vecc.backends import emit
from vecc.driver import Program
from vecc.explain.pipelines.report import report_pipeline
from vecc.explain.pipelines.requests import width_bytes
from vecc.explain.report.model import AccessReport, Instruction
from vecc.ir.access import Access, Edit
from vecc.ir.errors import Error
from vecc.ir.expr import TRUE, Expr
from vecc.ir.pipeline import Pipeline
from vecc.ir.plan import Kernel
from vecc.ir.stmt import Load, Store, statements
from vecc.sources import TextSource
from vecc.targets import Options


class Change(Struct, frozen=True):
    assume: tuple[str, ...] = ()
    """Sorted, so that one set of facts is one trial."""
    edit: Edit | None = None

    def plus(self, facts: Iterable[str]) -> Change:
        return Change(tuple(sorted({*self.assume, *facts})), self.edit)

    def minus(self, fact: str) -> Change:
        return Change(tuple(each for each in self.assume if each != fact), self.edit)


def apply_edit(text: str, edit: Edit | None) -> str:
    if edit is None or edit.replacement is None:
        return text
    if edit.span is None:
        return f"{text}\n{edit.replacement}\n"
    lines = text.split("\n")
    line = lines[edit.span.line - 1]
    lines[edit.span.line - 1] = line[: edit.span.column - 1] + edit.replacement + line[edit.span.end_column - 1 :]
    return "\n".join(lines)


def _edited(source: TextSource, edit: Edit | None) -> TextSource:
    file = edit.span.file if edit and edit.span else source.file
    imports = (
        each._replace(text=apply_edit(each.text, edit)) if each.file == file else each for each in source.imports
    )
    return replace(source, text=apply_edit(source.text, edit if file == source.file else None), imports=tuple(imports))


class Trials:
    """A change that the compiler refuses gives no accesses."""

    def __init__(self, source: TextSource, options: Options) -> None:
        self._source, self._options = source, options
        self._pipeline = cache(self._parse)
        self._program = cache(self._compile)
        self._kernel = cache(self._lower)
        self.schedule = cache(self._schedule)
        self.emitted = cache(self._emit)

    def with_facts(self, change: Change, facts: Iterable[str]) -> Change:
        """Leaves out what is no fact, what contradicts the declared ones, and what follows from the others."""
        new = [fact for fact in dict.fromkeys(facts) if fact not in change.assume]
        if not new:
            return change
        if self._pipeline(change.plus(new)):
            change = change.plus(new)
        else:
            for fact in new:
                change = change.plus([fact]) if self._pipeline(change.plus([fact])) else change
        pipeline = self._pipeline(change)
        return _without_implied(change, pipeline) if pipeline else change

    def layout_variables(self, buffer: str) -> list[Expr]:
        """Its address and its strides. Other storage has none."""
        pipeline = self._pipeline(Change())
        named = (each for each in pipeline.buffers if each.name == buffer) if pipeline else ()
        return [variable for each in named for variable in (each.address, *each.strides)]

    def takes_the_same_arguments(self, edit: Edit) -> bool:
        """Not so for more lanes under `tail="round_up"`, which makes a launch refuse sizes that it took before."""
        before, after = self._program(Change()), self._program(Change(edit=edit))
        if before is None or after is None:
            return False
        return {each.condition for each in after.plan.checks} <= {each.condition for each in before.plan.checks}

    def planned(self, change: Change, step: str) -> Sequence[AccessReport]:
        """The widths that lowering asks for, which are quicker to come by than the emitted ones."""
        kernel = self._kernel(change, step)
        found: defaultdict[Access, list[Instruction]] = defaultdict(list)
        for stmt in statements(kernel.body) if kernel else ():
            if isinstance(stmt, Load | Store):
                found[stmt.access].append(Instruction("", width_bytes(stmt), 0))
        return [AccessReport.of(access, instructions) for access, instructions in found.items()]

    def _options_with(self, change: Change) -> Options:
        return replace(self._options, assume=self._options.assume + change.assume)

    def _parse(self, change: Change) -> Pipeline | None:
        edited = _edited(self._source, change.edit)
        try:
            pipeline = edited.pipeline(self._options_with(change))
            knowledge_of(pipeline.facts, pipeline.buffers)
        except Error:
            return None
        return pipeline

    def _compile(self, change: Change) -> Program | None:
        try:
            return Program(pipeline, self._options_with(change)) if (pipeline := self._pipeline(change)) else None
        except Error:
            return None

    def _schedule(self, change: Change) -> str | None:
        try:
            return program.first_choices_text() if (program := self._program(change)) else None
        except Error:
            return None

    def _lower(self, change: Change, step_name: str) -> Kernel | None:
        """The step's best variant."""
        program = self._program(change)
        step = next((step for step in program.plan.steps if step.name == step_name), None) if program else None
        try:
            return program.kernel(step, step.variants[0]) if program and step else None
        except Error:
            return None

    def _emit(self, change: Change, step: str) -> Sequence[AccessReport]:
        program, kernel = self._program(change), self._kernel(change, step)
        if program is None or kernel is None:
            return ()
        try:
            assembly = emit([kernel], program.pipeline.name, self._source.file, program.options).assembly
        except Error:
            return ()
        return report_pipeline(program.pipeline, [(step, kernel)], assembly, self._options.target).kernels[0].accesses


def _without_implied(change: Change, pipeline: Pipeline) -> Change:
    kept = list(pipeline.facts)
    for fact in reversed(pipeline.facts):
        if fact.text in change.assume:
            others = [each for each in kept if each is not fact]
            known = knowledge_of(others, pipeline.buffers)
            if all(simplify(condition, known) is TRUE for condition in fact.conditions):
                change, kept = change.minus(fact.text), others
    return change
