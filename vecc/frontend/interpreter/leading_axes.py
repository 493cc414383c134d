"""`...`, which is read as a set number of ordinary axes. A call merges its own into that many."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from vecc.frontend.interpreter.scope import NameScope
from vecc.frontend.syntax.files import ParsedFile
from vecc.frontend.values.model import LeadingIndex
from vecc.ir.errors import Error, Span
from vecc.ir.expr import var
from vecc.ir.names import unused_name
from vecc.ir.pipeline_builder import PipelineBuilder

_LOOP_NAME = "lead"
"""An identifier, so that a printed schedule can name this loop and those that are split from it."""


def is_ellipsis(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is ...


class LeadingAxes:
    def __init__(self, count: int, files: Sequence[ParsedFile]) -> None:
        self.count, self._files = count, files
        self.declared: LeadingIndex | None = None
        """What `...` means, from the first buffer that has it on."""

    def declare(self, builder: PipelineBuilder, span: Span) -> LeadingIndex:
        if self.declared is None:
            numbers = range(self.count) if self.count > 1 else [""]
            sizes = tuple(builder.size("len(...)" + f"[{n}]" * (self.count > 1), span) for n in numbers)
            taken = {name for file in self._files for name in file.variable_names()}
            indices = []
            for _ in numbers:
                taken.add(name := unused_name(_LOOP_NAME, taken))
                indices.append(var(name))
            self.declared = LeadingIndex(tuple(indices), sizes)
        return self.declared

    def is_named_by(self, node: ast.expr, scope: NameScope) -> bool:
        """Whether it is `...`, which a helper may have been passed under a name."""
        value = scope.get(node.id) if isinstance(node, ast.Name) else None
        return is_ellipsis(node) or (isinstance(value, LeadingIndex) and value == self.declared)

    @property
    def index(self) -> LeadingIndex:
        if self.declared is None:
            help = "declare a buffer with it first, as in `x: In[f32, ..., N]`"
            raise Error("`...` stands for the leading axes of a buffer, and none so far has any", help=help)
        return self.declared
