"""Statements. A kernel starts as loops around `Write`s and ends as `Load`s and `Store`s of chosen widths."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum, auto
from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from vecc.ir.access import Access, Blocker, Path
from vecc.ir.build import refold
from vecc.ir.enums import with_quick_members
from vecc.ir.errors import Span
from vecc.ir.expr import TRUE, Expr, Op, rewrite
from vecc.ir.folds import Fold
from vecc.ir.types import Type


class Storage(Struct, frozen=True, eq=False):
    """Memory for one element of a function's tuple. A `bool` takes a byte."""

    name: str
    type: Type
    space: Literal["global", "shared", "register", "constant"]
    """`register` is private to a thread, and ends up in local memory if it is indexed at run time."""
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    """In elements."""
    address: Expr | None = None
    """For global memory, the kernel parameter that points to it."""
    size_bytes: int = 0
    """For the other spaces, which start on a multiple of `Target.allocation_align_bytes`."""
    contents: bytes = b""
    """For `constant`: a table of constants, which needs no `Allocate` and lives in the module's global memory."""
    owns_padding: bool = False
    is_volatile: bool = False
    """Stores to it do not race with one another."""
    is_scratch: bool = False
    """Global memory that the launcher allocates, in rows that are padded to whole aligned accesses."""
    is_packed: bool = False
    """For `register`: even a GPU reads and writes it in vectors, so that narrow elements share their registers."""
    values: tuple[int, int] | None = None
    """The least and greatest integer that is ever read from it, if more is known than its type says."""
    reuses: Storage | None = None
    """For `shared`: it starts where that storage does, and is dead before anything else there is written."""

    def __repr__(self) -> str:
        return self.name


OVERWRITE = Op.SELECT
"""As a `combine`: the new value replaces the old."""
CLAIM = Op.EQ
"""As a `combine`: the value is stored only if the element is 0."""
SCRATCH_ALIGN_BYTES = 256


class Site(NamedTuple):
    """The place in the source that an `Op.READ` or a `Write` comes from."""

    storage: Storage
    span: Span | None


@with_quick_members
class LoopKind(StrEnum):
    SERIAL = auto()
    SLIDE = auto()  # in a schedule only: it becomes a serial loop that `slides`
    UNROLL = auto()  # one iteration after another
    JAM = auto()  # unroll-and-jam: independent iterations, written out and interleaved like lanes
    CACHED = auto()  # as JAM, but outside any branch, so that what it loads stays in registers for later code
    VECTOR = auto()
    THREAD = auto()  # over one axis of a block's threads
    ALL_THREADS = auto()  # over all of a block's threads, whatever its shape
    BLOCK = auto()
    GRID = auto()  # over blocks and threads, in a shape chosen at launch


WRITTEN_OUT = (LoopKind.VECTOR, LoopKind.JAM, LoopKind.UNROLL)
"""The loops of a schedule that become straight-line code, with a copy of the body for each iteration."""


class Team(NamedTuple):
    """The options of `gpu_threads` that say how the threads take a loop's iterations."""

    threads: int = 0
    """How many there are, each taking every nth iteration; 0 leaves that to the loop's extent."""
    unroll: int = 1
    """How many of its iterations a thread runs at once, so that their loads are in flight together."""
    on_y: bool = False
    """For a reduction: its threads run along y, and so neighbouring threads have neighbouring results."""
    keep: int = 0
    """How many of a thread's first iterations are written out, so that other loops over the row reuse their values."""
    backwards: bool = False
    """Each thread starts with its last iteration, whose data an earlier loop over the row has left in the caches."""
    in_runs: bool = False
    """For a reduction that keeps its order: each thread takes one run of neighbouring iterations."""

    @property
    def copies(self) -> int:
        """The most iterations that are written out side by side."""
        return max(self.unroll, self.keep)

    def fits_warps(self, steps: int, warp_threads: int) -> bool:
        """With both `steps` and `threads`, a loop takes as many whole warps as give each thread those steps."""
        return steps > 1 and self.threads > warp_threads and not self.on_y


class Let(Struct, frozen=True):
    """Binds `variable` for the rest of its block."""

    variable: Expr
    value: Expr


class If(Struct, frozen=True):
    condition: Expr
    body: Block
    otherwise: Block = ()


class For(Struct, frozen=True):
    """`for variable in range(start, stop, step)`, all of the variable's signed type; the step is positive.

    A finished kernel has only `SERIAL` loops.
    """

    variable: Expr
    start: Expr
    stop: Expr
    step: Expr
    body: Block
    kind: LoopKind = LoopKind.SERIAL
    steps: int = 1
    """For `THREAD` and `GRID`: about how many iterations each thread should get."""
    reduces: bool = False
    """For `THREAD`: the threads then combine their results, which takes a power of two of them."""
    tests_itself: bool = False
    """The body does nothing past `stop`, so a thread needs no test before it."""
    totals: tuple[Storage, ...] = ()
    """Storage that it only accumulates into, from its first iteration on. Two accesses to one touch different elements
    unless their indices are the same, and no other thread touches those."""
    most_trips: int = 2**64
    slides: bool = False
    """Each iteration is to keep, in registers, what the next would compute again."""
    team: Team = Team()
    is_rare: bool = False
    """A thread seldom takes a turn, so unrolled copies would only cost registers."""


class Allocate(Struct, frozen=True):
    storage: Storage
    body: Block


class Barrier(Struct, frozen=True):
    """Waits for all threads of the block, and orders their memory accesses."""


class Write(Struct, frozen=True):
    """While lowering: stores one element, or with `combine` updates it atomically."""

    site: Site
    indices: tuple[Expr, ...]
    value: Expr
    predicate: Expr = TRUE
    combine: Op | None = None
    result: Expr | None = None
    """Bound to what an atomic update found."""


class Together(Struct, frozen=True):
    """While lowering: writes whose operands are all evaluated first, such as a vector's lanes or a tuple."""

    writes: tuple[Write, ...]
    in_order: bool = False
    """Lanes take turns, and no other thread writes these elements, so a `combine` needs no atomic."""
    fold: Fold | None = None
    """The values are a state, which is merged into what the elements hold. Each write's `combine` is `Op.TUPLE`."""


class Marked(Struct, frozen=True):
    """While lowering: which path the accesses in `body` are on, and what is known to keep them narrow.

    What a `Load` in `body` binds stays bound after the mark.
    """

    path: Path
    blockers: tuple[Blocker, ...]
    body: Block
    facts: tuple[Expr, ...] = ()
    """Conditions that hold in `body` without a test."""
    lanes: int = 1
    """How many lanes `body` has been written out for."""
    unguarded: bool = False
    """`body` is harmless, so it runs even in lanes and threads that a guard rules out."""
    sums: int = 0
    """`body` is the loops of so many `f32` sums. The first register storages from outside that it writes hold them."""
    window: bool = False
    """`body` is the loops of a window, which lanes can share."""

    def within(self, outer: Marked) -> Marked:
        """What the two marks say together."""
        path: Path = "edge" if "edge" in (self.path, outer.path) else "main"
        return Marked(path, self.blockers or outer.blockers, (), (), max(self.lanes, outer.lanes))


MOST_GATHERED_BYTES = 8
"""In one lane. Loading longer pixels one at a time was measured to be quicker than several gathers."""


class Gather(Struct, frozen=True):
    """On a CPU: each lane of a load is `scale * indices[lane]` bytes past the load's own offset."""

    indices: Expr
    """A vector of i32, u32 or i64."""
    scale: int
    mask: Expr
    """`TRUE`, or a vector that says which lanes are read. The others are 0."""
    span_bytes: int
    """How many of a lane's bytes are wanted. The rest may be anything."""
    table_bytes: int = 0
    """If not 0, every lane lies within so many bytes, which are all safe to read."""
    is_ordered: bool = False
    """The lanes lie in one row, and probably in rising order."""
    has_room: bool = False
    """No index is within a word of the least value of its type."""


class Load(Struct, frozen=True):
    """One instruction. Binds `variable`, a scalar or a vector, for the rest of its block; to 0 if not `predicate`.

    The variable's type is never `bool` and need not be the storage's: bytes may be loaded as words.
    """

    variable: Expr
    storage: Storage
    offset_bytes: Expr
    """i32 or i64, signed. A constant part is the right operand of an outermost `ADD`."""
    align_bytes: int
    access: Access
    predicate: Expr = TRUE
    gather: Gather | None = None


class Store(Struct, frozen=True):
    """One instruction, with fields as in `Load`. With `combine` (ADD MUL MIN MAX AND OR XOR, `OVERWRITE` or `CLAIM`)
    it is a relaxed atomic update of a 32- or 64-bit scalar, and `result`, if given, is bound to the old value."""

    value: Expr
    storage: Storage
    offset_bytes: Expr
    align_bytes: int
    access: Access
    predicate: Expr = TRUE
    combine: Op | None = None
    result: Expr | None = None


class Exchange(Struct, frozen=True):
    """Binds `variable` to the scalar `value` of the warp's lane `own lane ^ distance`. All lanes take part."""

    variable: Expr
    value: Expr
    distance: int


Stmt = Let | If | For | Allocate | Barrier | Write | Together | Marked | Load | Store | Exchange
Block = tuple[Stmt, ...]
WITHOUT_BLOCKS = frozenset((Let, Barrier, Write, Load, Store, Exchange))

# Every pass goes through the functions below. They test `type(stmt)`, since `isinstance` and `match` are slow to fail.


def allocated(storages: Iterable[Storage], body: Block) -> Block:
    """`body` inside an `Allocate` for each, the first innermost."""
    for storage in storages:
        body = (Allocate(storage, body),)
    return body


def blocks_of(stmt: Stmt) -> tuple[Block, ...]:
    if type(stmt) is If:
        return stmt.body, stmt.otherwise
    if type(stmt) is Together:
        return (stmt.writes,)
    return (stmt.body,) if type(stmt) is Marked or type(stmt) is For or type(stmt) is Allocate else ()


def map_blocks(stmt: Stmt, change: Callable[[Block], Block]) -> Stmt:
    """`stmt` with `change` applied to each body directly inside it. A `Together` has none."""
    if type(stmt) is If:
        return If(stmt.condition, change(stmt.body), change(stmt.otherwise))
    if type(stmt) is Marked or type(stmt) is For or type(stmt) is Allocate:
        return replace(stmt, body=change(stmt.body))
    return stmt


def statements(block: Block) -> list[Stmt]:
    """Every statement in `block` at any depth, each before those inside it."""
    found: list[Stmt] = []
    _add_statements(block, found)
    return found


def _add_statements(block: Block, found: list[Stmt]) -> None:
    for stmt in block:
        found.append(stmt)
        if type(stmt) not in WITHOUT_BLOCKS:
            for inner in blocks_of(stmt):
                _add_statements(inner, found)


def shared_allocations(block: Block) -> dict[Storage, int]:
    """The bytes of shared memory to declare for each storage that has an address of its own."""
    sizes: dict[Storage, int] = {}
    for stmt in statements(block):
        if isinstance(stmt, Allocate) and stmt.storage.space == "shared":
            owner = stmt.storage.reuses or stmt.storage
            sizes[owner] = max(sizes.get(owner, 0), stmt.storage.size_bytes)
    return sizes


def operands(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions that `stmt` itself evaluates."""
    if type(stmt) is Load:
        return stmt.predicate, stmt.offset_bytes, *((stmt.gather.indices, stmt.gather.mask) if stmt.gather else ())
    if type(stmt) is Store:
        return stmt.predicate, stmt.offset_bytes, stmt.value
    if type(stmt) is Write:
        return stmt.predicate, *stmt.indices, stmt.value
    if type(stmt) is Let or type(stmt) is Exchange:
        return (stmt.value,)
    if type(stmt) is If:
        return (stmt.condition,)
    return (stmt.start, stmt.stop, stmt.step) if type(stmt) is For else ()


def all_operands(block: Block) -> list[Expr]:
    return [operand for stmt in statements(block) for operand in operands(stmt)]


def map_operands(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    """`stmt` with `change` applied to its own operands, or to those of the writes of a `Together`."""
    if type(stmt) is Load:
        old = stmt.gather
        gather = old and replace(old, indices=change(old.indices), mask=change(old.mask))
        return replace(stmt, predicate=change(stmt.predicate), offset_bytes=change(stmt.offset_bytes), gather=gather)
    if type(stmt) is Store:
        predicate, offset = change(stmt.predicate), change(stmt.offset_bytes)
        return replace(stmt, predicate=predicate, offset_bytes=offset, value=change(stmt.value))
    if type(stmt) is Let or type(stmt) is Exchange:
        return replace(stmt, value=change(stmt.value))
    if type(stmt) is If:
        return If(change(stmt.condition), stmt.body, stmt.otherwise)
    if type(stmt) is For:
        return replace(stmt, start=change(stmt.start), stop=change(stmt.stop), step=change(stmt.step))
    if type(stmt) is Together:
        return Together(tuple([map_write(write, change) for write in stmt.writes]), stmt.in_order, stmt.fold)
    if type(stmt) is Marked:
        return replace(stmt, facts=tuple(map(change, stmt.facts)))
    return map_write(stmt, change) if type(stmt) is Write else stmt


def map_write(write: Write, change: Callable[[Expr], Expr]) -> Write:
    indices = tuple([change(index) for index in write.indices])
    return Write(write.site, indices, change(write.value), change(write.predicate), write.combine, write.result)


def map_all_operands(block: Block, change: Callable[[Expr], Expr]) -> Block:
    in_body = partial(map_all_operands, change=change)
    return tuple([map_blocks(map_operands(stmt, change), in_body) for stmt in block])


def substitute_in(block: Block, replacements: Mapping[Expr, Expr]) -> Block:
    done = dict(replacements)
    return map_all_operands(block, lambda expr: done.get(expr) or rewrite(expr, refold, done))
