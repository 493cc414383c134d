"""The values of `-D`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vecc.frontend import limits
from vecc.frontend.interpreter import mistakes
from vecc.frontend.interpreter.evaluator import SyntaxEvaluator
from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.syntax.files import DefinedName, ParsedFile
from vecc.frontend.syntax.source import SourceText
from vecc.frontend.values.model import TableValue, Typed, Value, describe
from vecc.ir.errors import Error
from vecc.ir.expr import Op
from vecc.ir.pipeline import LEADING
from vecc.ir.pipeline_builder import PipelineBuilder, checks
from vecc.ir.types import Type


class Override(NamedTuple):
    name: str
    """As it was given."""
    source: SourceText


class Overrides:
    """Each replaces what the first top-level assignment to its name gives, in the file that the name comes from."""

    def __init__(self, define: Mapping[str, str], files: Sequence[ParsedFile]) -> None:
        self._files = {each.module: each for each in files}
        given = {name: Override(name, SourceText(str(text).strip(), "-D")) for name, text in define.items()}
        self._leading = given.pop(LEADING, None)
        self._unused = {self._origin(name): each for name, each in given.items()}

    def _origin(self, name: str) -> DefinedName:
        module, _, own_name = name.rpartition(".")
        return self._files[module].origin(own_name) if module in self._files else DefinedName(module, own_name)

    def name_for(self, origin: DefinedName) -> str:
        """What `-D` calls it: its name in the pipeline's own file, if it has one."""
        imported = (name for name, source in self._files[""].imported.items() if source == origin)
        return next(imported, f"{origin.module}.{origin.name}") if origin.module else origin.name

    @property
    def leading_axes(self) -> int:
        if self._leading is None:
            return 1
        line = self._leading.source.line_span(1)
        if not re.fullmatch("[1-9][0-9]?", line.text):
            raise Error(f"`...` is compiled as a number of axes, from 1 to {checks.MAX_AXES}", line)
        checks.check_axis_count(int(line.text), "a buffer")
        return int(line.text)

    def has(self, origin: DefinedName) -> bool:
        return origin in self._unused

    def take(self, origin: DefinedName) -> Override | None:
        return self._unused.pop(origin, None)

    def apply(self, evaluator: SyntaxEvaluator, name: str, value: Value, scope: NameScope) -> Value:
        if scope.frame.helper or not (given := self.take(DefinedName(scope.frame.module, name))):
            return value
        name, source = given
        if not _is_constant(evaluator, value):
            raise Error(f"-D can override only a constant or a type, and `{name}` is {describe(value)}")
        node = source.only_expression(f"a value for `{name}`, as in `-D {name}=3`")
        override = evaluator.value(node, scope.reading(source))
        if not _is_constant(evaluator, override) or isinstance(override, Type) != isinstance(value, Type):
            expected = "a type" if isinstance(value, Type) else "a constant"
            raise Error(f"`{name}` must be {expected}, but this is {describe(override)}", source.span(node))
        return override

    def check_all_used(self, builder: PipelineBuilder) -> None:
        if self._leading and not any(buffer.leading for buffer in builder.buffers.values()):
            raise Error(f"no buffer of {builder.file} has `...`", self._leading.source.line_span(1))
        for name, source in self._unused.values():
            help = mistakes.suggestion(name, self._files[""].outline.assigned)
            if name in builder.parameters:
                help = f"`{name}` is given at run time; to compile for one value, assume `{name} == ...`"
            for file in (each for each in self._files.values() if each.module and name in each.outline.assigned):
                help = f"for that of {file.source.file}, write `{file.module}.{name}`"
            raise Error(f"{builder.file} has no top-level constant or type `{name}`", source.line_span(1), help)


def _is_constant(evaluator: SyntaxEvaluator, value: Value) -> bool:
    if isinstance(value, TableValue):
        limits.spend_on_entries(limits.ENTRIES_PER_STEP + len(value.items))
        return bool(value.literals) or all(_is_constant(evaluator, item) for item in value.items)
    if isinstance(value, Typed):
        return evaluator.dependencies.as_constant(value.expr).op is Op.CONST
    return isinstance(value, int | float | str | Type)
