"""A scheduled program: what is stored, and the loops that compute it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from vecc.ir.access import Blocker, Edit
from vecc.ir.build import add, ceildiv, le, lt, maximum, sub
from vecc.ir.errors import Span
from vecc.ir.expr import ZERO, Expr, Op, const, walk
from vecc.ir.folds import Fold
from vecc.ir.pipeline import Binding, Buffer, Guard, Loop, StageName
from vecc.ir.plan import Numbering
from vecc.ir.recurrence import Recurrence, Scan
from vecc.ir.stmt import LoopKind, Team
from vecc.ir.types import Type

Region = tuple[tuple[Expr, Expr], ...]
"""The start and size of each axis."""
Level = Loop | Guard | Binding


class Array(Struct, frozen=True, eq=False):
    """A function or buffer, through all its updates."""

    name: str
    types: tuple[Type, ...]
    span: Span
    region: Region | None
    """In launch formulas; None if unbounded."""
    buffer: Buffer | None = None
    holds: Numbering | None = None
    values: tuple[int, int] | None = None
    """The least and greatest of its integers and 0, where a rewrite has worked them out."""
    element_names: tuple[str, ...] = ()
    """For reports, where its tuple is several of the program's functions."""
    holds_old_values: bool = False
    """It is a copy of another, made before that is overwritten."""

    def __repr__(self) -> str:
        return self.name

    @property
    def point_bytes(self) -> int:
        """Of all the elements of one tuple."""
        return sum(type.bytes for type in self.types)

    def element_name(self, element: int) -> str:
        if self.element_names:
            return self.element_names[element]
        return self.name if len(self.types) == 1 else f"{self.name}[{element}]"


RUNNING = -1
"""The version that an update reads of its own array."""


class Ref(NamedTuple):
    """What `Op.REF` reads, and what an assignment writes."""

    func: Array
    element: int
    version: int
    """How many stages of the array have run."""
    span: Span

    @property
    def place(self) -> tuple[Array, int]:
        return self.func, self.element


class Reduction(NamedTuple):
    """What `Op.REDUCTION` does.

    Its operands are a predicate, the term, `start, stop, condition` for each variable, and then any block indices.
    """

    combine: Op
    finds_position: bool
    """True for `argmin` and `argmax`, whose variable counts from 0 in steps of 1."""
    variables: tuple[Expr, ...]
    steps: tuple[int, ...]
    span: Span
    name: StageName
    block_loops: int = 0
    """How many of its last operands stand for its block loops, in the first of two passes."""
    is_second_pass: bool = False
    """It combines the results of the first."""
    is_shared: bool = False
    """It runs once for all its uses, whatever conditions and reductions are around them, as its reads allow."""
    is_window: bool = False
    """Neighbouring points share its terms, and it takes no schedule.

    It has one or two loops, with no conditions, from 0 to a count that is known at launch.
    """
    fold: Fold | None = None
    """For `reduce` and `topk`, whose `combine` is `Op.TUPLE`."""

    @property
    def is_plain(self) -> bool:
        """Whether its state is one value, which `combine` alone updates."""
        return not self.finds_position and not self.fold

    @property
    def keeps_order(self) -> bool:
        """Whether only neighbouring runs of its terms may be combined. It then has one loop."""
        return self.fold is not None and not self.fold.commutes


def state_types(node: Expr) -> list[Type]:
    """Of what a reduction carries from term to term."""
    if fold := node.reduction.fold:
        return [each.type for each in fold.nothing]
    return [node.args[1].type, *[node.type] * node.reduction.finds_position]


def reduction_levels(node: Expr) -> list[Level]:
    levels: list[Level] = []
    for n, (variable, step) in enumerate(zip(node.reduction.variables, node.reduction.steps, strict=True)):
        start, stop, condition = node.args[2 + 3 * n : 5 + 3 * n]
        levels += [Loop(variable, start, stop, step), Guard(condition)]
    return levels


def outermost_reductions(exprs: Sequence[Expr]) -> list[Expr]:
    outside = walk(exprs, lambda node: node.op is Op.REDUCTION)
    return [node for node in dict.fromkeys([*exprs, *(a for n in outside for a in n.args)]) if node.op is Op.REDUCTION]


def iteration_count(loop: Loop) -> Expr:
    distance = sub(loop.stop, loop.start) if loop.step > 0 else sub(loop.start, loop.stop)
    return maximum(ceildiv(distance, abs(loop.step)), 0)


def unless_empty(size: Expr) -> Expr:
    """A region's size, which is 0 in a call that has no points, as it is in all others."""
    return unless_empty(size.args[1]) if size.op is Op.SELECT and size.args[2] is ZERO else size


def region_tests(point: Iterable[Expr], region: Iterable[tuple[Expr, Expr]]) -> Iterator[Expr]:
    """All hold if the point is inside the region. Each axis has one for its start, and one for its end."""
    for at, (start, size) in zip(point, region, strict=True):
        yield from (le(start, at), lt(at, add(start, size)))


def span_of(loop: Loop) -> tuple[Expr, Expr]:
    """Its variable is at least the first of these, and below the second."""
    return (loop.start, loop.stop) if loop.step > 0 else (add(loop.stop, 1), add(loop.start, 1))


def stepping(variable: Expr, low: Expr, high: Expr, step: int) -> Loop:
    """The loop with this `span_of`, upwards or downwards by one."""
    return Loop(variable, low, high) if step > 0 else Loop(variable, sub(high, 1), sub(low, 1), -1)


def identity(combine: Op, type: Type) -> Expr:
    if combine in (Op.MIN, Op.MAX):
        least, greatest = (-float("inf"), float("inf")) if type.is_float else (type.min, type.max)
        return const(greatest if combine is Op.MIN else least, type)
    return const({Op.MUL: 1, Op.AND: -1}.get(combine, 0), type)


class Assignment(Struct, frozen=True):
    target: Ref
    """Its version is the one that the stage leaves."""
    indices: tuple[Expr, ...]
    value: Expr
    depth: int | None = None
    """For a value of a whole row or group: how many levels of the nest are around it. None for all of them."""


class Stage(Struct, frozen=True, eq=False):
    """A definition or an update, or several fused. The assignments at one depth are evaluated before any is stored."""

    name: StageName
    pure: tuple[tuple[Expr, int], ...]
    """Each pure variable, and the axis of `array` that it runs over."""
    nest: tuple[Level, ...]
    assignments: tuple[Assignment, ...]
    """Those that have a `depth` come last."""
    independent: tuple[Expr, ...] = ()
    """Loop variables whose iterations a rewrite knows never to touch the same element."""
    recurrence: Recurrence | None = None
    draws_tickets: bool = False
    """It is `a[i] = f[j]` with `f[j] += v`, which is one atomic. Any order will do for what reads `a`."""
    by_rows: bool = False
    """It is a *row stage*, from `vecc.transform.rows`: its nest names what a row's points share, and its assignments
    may differ in their indices and their depth."""

    @property
    def last(self) -> Assignment:
        """The last of those that are inside the whole nest."""
        return next(each for each in reversed(self.assignments) if each.depth is None)

    @property
    def array(self) -> Array:
        return self.last.target.func

    @property
    def span(self) -> Span:
        return self.last.target.span

    @property
    def loops(self) -> list[Loop]:
        return [level for level in self.nest if isinstance(level, Loop)]

    @property
    def is_plain(self) -> bool:
        """Whether it is a definition without loops or generators."""
        return self.name.update is None and not self.nest and not outermost_reductions(self.expressions())

    def pure_loops(self, region: Region) -> list[Loop]:
        return [Loop(variable, region[axis][0], add(*region[axis])) for variable, axis in self.pure]

    def all_loops(self) -> list[Loop]:
        """The pure ones, over the array's whole region, and then those of the nest."""
        return [*self.pure_loops(self.array.region or ()), *self.loops]

    def expressions(self) -> list[Expr]:
        found = [expr for level in self.nest for expr in level_expressions(level)]
        found += self.recurrence.expressions() if self.recurrence else ()
        return found + [expr for each in self.assignments for expr in (*each.indices, each.value)]

    def calls(self) -> list[Expr]:
        return [node for node in walk(self.expressions()) if node.op is Op.REF]

    def reads(self, *arrays: Array) -> bool:
        """Whether it reads any of them."""
        return any(call.ref.func in arrays for call in self.calls())

    def map(self, change: Callable[[Expr], Expr]) -> Stage:
        assignments = [replace(a, indices=(*map(change, a.indices),), value=change(a.value)) for a in self.assignments]
        nest, recurrence = tuple(map_level(each, change) for each in self.nest), self.recurrence
        new = replace(self, nest=nest, assignments=tuple(assignments), recurrence=recurrence and recurrence.map(change))
        # What is known of a stage is kept by its identity.
        return self if not recurrence and new.expressions() == self.expressions() else new


def as_pure(point: Sequence[Expr]) -> tuple[tuple[Expr, int], ...]:
    """`Stage.pure`, for a stage that has one of these variables on each axis."""
    return tuple((variable, axis) for axis, variable in enumerate(point))


def level_expressions(level: Level) -> tuple[Expr, ...]:
    if isinstance(level, Loop):
        return level.start, level.stop
    return (level.condition if isinstance(level, Guard) else level.value,)


def map_level(level: Level, change: Callable[[Expr], Expr]) -> Level:
    if isinstance(level, Loop):
        return replace(level, start=change(level.start), stop=change(level.stop))
    return Guard(change(level.condition)) if isinstance(level, Guard) else replace(level, value=change(level.value))


class Axis(Struct, frozen=True, eq=False):
    """A loop variable of a schedule. It counts from 0."""

    name: str
    ordered: bool
    """Whether two of its iterations may touch the same element."""


MAX_LANES = 1024
"""The most copies of a body that vectorizing and unrolling may make."""
Tail = Literal["guard", "shift_inwards", "round_up", "spread", "peel"]


class Split(NamedTuple):
    whole: Axis
    outer: Axis
    inner: Axis
    factor: int
    tail: Tail
    span: Span | None


class Fuse(NamedTuple):
    outer: Axis
    inner: Axis
    whole: Axis


class Leaf(NamedTuple):
    """An axis that is a loop in the end."""

    axis: Axis
    kind: LoopKind = LoopKind.SERIAL
    steps: int = 1
    span: Span | None = None
    team: Team = Team()


class Producer(NamedTuple):
    """An array that is computed inside a loop."""

    at: Axis
    nests: tuple[Nest, ...]
    span: Span | None


class Private(NamedTuple):
    """The copy of an atomic update's array that each block of a loop has."""

    at: Axis
    elements: int = 0
    """The most that it holds. A launch that needs more goes without it. With 0, there is no limit."""
    replicas: int = 1
    """Of each element, among which the threads are dealt out."""
    slots: int = 0
    """If not 0, it holds up to so many of the elements that the block meets first, wherever in the array they are."""


class Loops(Struct, frozen=True):
    roots: tuple[Axis, ...]
    """One for each pure variable, then one for each loop."""
    transforms: tuple[Split | Fuse, ...]
    leaves: tuple[Leaf, ...]
    """Outermost first."""
    combines: tuple[Op, ...] = ()
    """If the update is atomic, how each assignment's value meets what is there."""
    privatized: Private | None = None
    producers: tuple[Producer, ...] = ()
    """Each after those that it reads."""
    reason: Blocker | None = None
    """Why the automatic schedule chose scalars."""
    scan: Scan | None = None
    """For a recurrence. Its steps are the last root."""


class Nest(Struct, frozen=True):
    stage: Stage
    loops: Loops
    reductions: Mapping[StageName, Loops] = field(default_factory=dict)
    fuller_vectors: Edit | None = None

    def with_producers(self) -> Iterator[Nest]:
        yield self
        for loops in (self.loops, *self.reductions.values()):
            for producer in loops.producers:
                for nest in producer.nests:
                    yield from nest.with_producers()
