"""What can be told from a syntax tree without evaluating it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cached_property


def subscript_indices(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def assignment_targets(node: ast.stmt) -> list[ast.expr]:
    if isinstance(node, ast.Assign):
        return node.targets
    return [node.target] if isinstance(node, ast.AugAssign | ast.AnnAssign) else []


def assigned_names(body: list[ast.stmt]) -> frozenset[str]:
    parts = (part for node in nested_statements(body) for each in assignment_targets(node) for part in ast.walk(each))
    return frozenset(part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))


def nested_statements(body: list[ast.stmt], *, into_helpers: bool = False) -> Iterator[ast.stmt]:
    """In file order."""
    stack = body[::-1]
    while stack:
        yield (node := stack.pop())
        if isinstance(node, ast.If | ast.For):
            stack += [*node.body, *node.orelse][::-1]
        elif isinstance(node, ast.With) or (into_helpers and isinstance(node, ast.FunctionDef)):
            stack += node.body[::-1]


class Outline:
    """What the file does with each name, found before any of it is evaluated."""

    def __init__(self, statements: list[ast.stmt]) -> None:
        self.index_names: set[str] = set()
        """Those on some left side. Only they can be free index variables; any other unknown name is a mistake."""
        self._statements = statements
        self.defined_at: dict[str, int] = {}
        """The line on which each top-level name first gets a meaning."""
        self.assigned: set[str] = set()
        """Top-level names that are given a value by `=`, `def` or `import`."""
        for node in nested_statements(statements, into_helpers=True):
            if isinstance(node, ast.For) and isinstance(node.target, ast.Name):
                self.index_names.add(node.target.id)
            for target in assignment_targets(node):
                if isinstance(target, ast.Subscript):
                    self.index_names.update(i.id for i in subscript_indices(target) if isinstance(i, ast.Name))
        for node in nested_statements(statements):
            if isinstance(node, ast.FunctionDef):
                self._note(node.name, node.lineno, is_assigned=True)
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                self._note(alias.asname or alias.name, node.lineno, is_assigned=True)
            for target in assignment_targets(node):
                if isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
                    self._note(target.value.id, node.lineno, is_assigned=False)
                for part in ast.walk(target):
                    if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                        self._note(part.id, node.lineno, is_assigned=not isinstance(node, ast.AnnAssign))

    @cached_property
    def generator_names(self) -> list[str]:
        nodes = (node for statement in self._statements for node in ast.walk(statement))
        return [n.target.id for n in nodes if isinstance(n, ast.comprehension) and isinstance(n.target, ast.Name)]

    def _note(self, name: str, line: int, *, is_assigned: bool) -> None:
        self.defined_at.setdefault(name, line)
        if is_assigned:
            self.assigned.add(name)
