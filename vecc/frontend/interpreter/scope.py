"""Which names are in force at a point of the file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, field
from msgspec.structs import replace

from vecc.frontend.syntax.outline import Outline
from vecc.frontend.syntax.source import Node, SourceText
from vecc.frontend.values.model import Value
from vecc.ir.errors import Error, Span


class CallFrame(Struct, frozen=True):
    """The top level of a file, or one expansion of a helper."""

    source: SourceText
    outline: Outline
    """Of the file that holds the code."""
    module: str
    """That file's name in imports. It is empty for the pipeline's own."""
    helper: str | None = None
    expansion: int = 0
    depth: int = 0
    """How many helper calls enclose this one. `expansion` is how many calls of this helper came before it."""
    arguments: tuple[Value, ...] = ()


class NameScope(Struct, eq=False):
    """The names of a frame, or of a loop or an assignment inside it."""

    frame: CallFrame
    parent: NameScope | None = None
    names: dict[str, Value] = field(default_factory=dict)
    loop_names: frozenset[str] = frozenset()
    """The loop and generator variables around this point, within its frame."""
    outer_reads: set[str] | None = None
    """For the body of a `for`, the outer names that it has read. To assign one would carry a value round the loop."""
    expired: set[str] = field(default_factory=set)
    """Names that an update has assigned to. Python would keep the last iteration's value, so a read is refused."""
    reassigned: frozenset[str] = frozenset()
    """Names that the update being read assigns to. It does so in a scope of its own, which a helper cannot see."""

    def span(self, node: Node) -> Span:
        return self.frame.source.span(node)

    def error(self, message: str, node: Node, help: str | None = None) -> Error:
        return Error(message, self.span(node), help)

    def located(self, error: Error, node: Node) -> Error:
        """The builder and the rules of typing know no places. The innermost node that is being read supplies one."""
        return error if error.span else self.error(error.message, node, error.help)

    @contextmanager
    def pointing_at(self, node: Node) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise self.located(error, node) from None

    def reading(self, source: SourceText) -> NameScope:
        """The same names, for the text of an option."""
        return NameScope(replace(self.frame, source=source), self)

    def inner(self, names: dict[str, Value]) -> NameScope:
        return NameScope(self.frame, self, names, self.loop_names)

    def under_loop(self, name: str, variable: Value) -> NameScope:
        return NameScope(self.frame, self, {name: variable}, self.loop_names | {name}, set())

    def chain(self) -> Iterator[NameScope]:
        scope: NameScope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def owner(self, name: str) -> NameScope | None:
        """The scope that binds `name`."""
        scope: NameScope | None = self
        while scope and name not in scope.names:
            if scope.outer_reads is not None:
                scope.outer_reads.add(name)
            scope = scope.parent
        return scope

    def get(self, name: str) -> Value:
        owner = self.owner(name)
        return owner.names[name] if owner else None

    def is_local(self, name: str) -> bool:
        return any(name in scope.names for scope in self.chain() if scope.frame is self.frame)

    def bind(self, name: str, value: Value) -> None:
        self.names[name] = value
        self.expired.discard(name)
