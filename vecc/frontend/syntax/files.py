"""A pipeline's own file and all that it imports, each parsed once."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vecc.files import ImportedFile
from vecc.frontend import limits
from vecc.frontend.syntax.outline import Outline, nested_statements
from vecc.frontend.syntax.source import SourceText
from vecc.ir.errors import Error

HOW_TO_IMPORT = "write `from parts import square`, for a file parts.vp beside this one"


class DefinedName(NamedTuple):
    """A top-level name of one file."""

    module: str
    name: str


class ParsedFile:
    def __init__(self, module: str, source: SourceText) -> None:
        self.module = module
        """As imports name it. It is empty for the pipeline's own file."""
        self.source, self.outline = source, Outline(source.statements)
        self.imported: dict[str, DefinedName] = {}
        """Where each name that it imports is defined, at the end of any chain of imports."""

    def origin(self, name: str) -> DefinedName:
        return self.imported.get(name, DefinedName(self.module, name))

    def variable_names(self) -> Iterator[str]:
        """All that may name an index or a loop."""
        yield from self.outline.index_names
        yield from self.outline.generator_names


def parse_files(text: str, file: str, available: Iterable[ImportedFile]) -> list[ParsedFile]:
    """Each comes after those that it imports, so the pipeline's own is the last."""
    by_module = {each.module: each for each in available}
    own_module = next((each.module for each in by_module.values() if each.is_pipeline), "")
    done: dict[str, ParsedFile] = {}
    under_way: dict[str, ParsedFile] = {}

    def visit(parsed: ParsedFile) -> None:
        under_way[parsed.module or own_module] = parsed
        for node in (node for node in parsed.source.statements if isinstance(node, ast.ImportFrom)):
            module = _module_of(node, parsed.source)
            if module in under_way:
                ring = [each.source.file for each in under_way.values()][list(under_way).index(module) :]
                message = f"the imports form a cycle: {' -> '.join([*ring, ring[0]])}"
                raise Error(message, parsed.source.span(node), "move what they share into a file of its own")
            if module not in done and len(under_way) > limits.MAX_IMPORT_DEPTH:
                raise Error(f"imports are nested more than {limits.MAX_IMPORT_DEPTH} deep", parsed.source.span(node))
            if module not in done:
                visit(_parse_imported(by_module.get(module), node, parsed.source))
            for alias in node.names:
                if parsed.outline.defined_at[name := alias.asname or alias.name] == node.lineno:
                    parsed.imported.setdefault(name, done[module].origin(alias.name))
        done[parsed.module] = under_way.popitem()[1]

    visit(ParsedFile("", SourceText(text, file)))
    return list(done.values())


def _module_of(node: ast.ImportFrom, source: SourceText) -> str:
    if node.level or not node.module or "." in node.module:
        raise Error("an import can only name a file in the same folder", source.span(node), HOW_TO_IMPORT)
    if node.names[0].name == "*":
        raise Error("an import must list its names", source.span(node), HOW_TO_IMPORT)
    return node.module


def _parse_imported(found: ImportedFile | None, node: ast.ImportFrom, importer: SourceText) -> ParsedFile:
    if found is None or found.problem:
        help = "an import reads a .vp file beside this one, and never Python; the maths functions are built in"
        problem = found.problem if found else f"{node.module}.vp was not read with {importer.file}"
        raise Error(problem, importer.span(node), help)
    source = SourceText(found.text, found.file)
    for statement in nested_statements(source.statements):
        if not _may_be_imported(statement):
            message = f"{found.file} is imported, so it can hold only helpers, constants, types and imports"
            raise Error(message, source.span(statement), "move this into a helper, or into the pipeline's own file")
    return ParsedFile(found.module, source)


def _may_be_imported(node: ast.stmt) -> bool:
    """What is not part of the language at all is left for the interpreter to name."""
    match node:
        case ast.Assign([ast.Subscript()]) | ast.AugAssign(ast.Subscript()) | ast.AnnAssign() | ast.For() | ast.With():
            return False
        case ast.Expr(value):
            return isinstance(value, ast.Constant)
    return True
