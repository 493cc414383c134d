"""One load, store or atomic as its author wrote it, and why it is not wider."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from vecc.ir.errors import Span
from vecc.ir.expr import Expr

AccessKind = Literal["load", "store", "atomic"]
AddressSpace = Literal["global", "shared", "local", "generic"]
Path = Literal["main", "edge"]
BlockerCode = Literal[
    "misaligned",
    "base-alignment",
    "stride-alignment",
    "offset",
    "tail",
    "not-contiguous",
    "data-dependent",
    "masked",
    "not-vectorized",
    "lane-count",
    "padding",
    "index-wrap",
    "aliasing",
    "atomic",
    "volatile",
    "slower",
    "uniform",
    "backend",
]


class Multiple(Struct, frozen=True):
    """The fact that an integer or an address is a multiple of a constant."""

    subject: Expr
    of: int
    name: str
    """The subject as a user would write it, in brackets if `%` needs them."""

    def __str__(self) -> str:
        return f"{self.name} % {self.of} == 0"


class Aligned(Struct, frozen=True):
    """The fact that each row of a pipeline's buffer starts on a boundary."""

    buffer: str
    boundary_bytes: int

    def __str__(self) -> str:
        return f"aligned({self.buffer}, {self.boundary_bytes})"


Promise = Multiple | Aligned
"""A fact that advice may ask for. Each kind can be tested at run time, which is what makes it safe to ask."""


class Insertion(Struct, frozen=True, order=True):
    """Text to put before the character at `line` and `column`, both counted from 1."""

    line: int
    column: int
    text: str
    file: str
    removed: int
    """How many characters of that line it replaces."""
    site: int
    """The line at which the code that it helps to change starts. Two edits of one site exclude each other."""


class Edit(Struct, frozen=True):
    """A change to the source that may remove a blocker."""

    description: str
    span: Span | None = None
    """What `replacement` replaces; with no span it is a line to add at the end."""
    replacement: str | None = None
    """None if the edit cannot be applied by machine, or is made of `insertions`."""
    insertions: tuple[Insertion, ...] = ()
    """For an edit in several places. Each counts from the source as it was before any of them."""


class Unless(Struct, frozen=True):
    """A tail that takes all of each row, unless the launch meets a condition."""

    condition: Expr
    message: str
    """The blocker's, for a launch that does."""


class Blocker(Struct, frozen=True):
    code: BlockerCode
    message: str
    assume: tuple[Promise, ...] = ()
    """Facts that would remove it."""
    edit: Edit | None = None
    culprit: Expr | None = None
    """For a blocker of alignment, the factor of the address that may be off the boundary."""
    unless: Unless | None = None

    @property
    def multiples(self) -> list[Multiple]:
        return [fact for fact in self.assume if isinstance(fact, Multiple)]


class Access(Struct, frozen=True, eq=False):
    """All the instructions of one kernel and path that come from one place in the source, or that serve several."""

    kind: AccessKind
    space: AddressSpace
    buffer: str
    span: Span | None
    path: Path
    element_bytes: int
    attainable_bytes: int
    """How wide each instruction could be with every blocker gone."""
    address: str
    """The first element's address, in the user's words."""
    blockers: tuple[Blocker, ...] = ()
    element_type: str | None = None
    """What CUDA source declares the buffer to hold, with template arguments resolved: `half`, `floatX`, `Record`."""
    scalar_type: str | None = None
    """The same without typedefs, if it is a number: `__half`, `unsigned char`."""
    declared_bytes: int | None = None
    """The size of `element_type`. A cast or a field may make the access's own elements another size."""
    shape: tuple[int, ...] = ()
    """The extents, if the buffer is an array that is declared with them."""
