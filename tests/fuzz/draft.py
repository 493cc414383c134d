"""What the generators know about a program while they write it."""

from collections import defaultdict
from math import inf, prod
from random import Random
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

THEMES = {"anything": 10, "reduction": 3, "stages": 4, "histogram": 2, "siblings": 1.2, "tiles": 1.6, "sums": 1.2}
THEMES |= {"rows": 1.2}
"""Each but the first gives a program a shape that chance alone rarely would, for the directives that need it."""


class Dice(Random):
    """Each program has its own likes and dislikes, so that some are made of little but one rare thing."""

    def __init__(self, seed):
        super().__init__(seed)
        self._liking = defaultdict(lambda: self.choice((0.05, 0.3, 1, 1, 1, 5)))

    def chance(self, probability):
        return self.random() < probability

    def weighted(self, weights):
        return self.choices(list(weights), [weight * self._liking[each] for each, weight in weights.items()])[0]


class Extent(NamedTuple):
    """`scale * size + offset`, or just `offset` where there is no size."""

    offset: int
    size: str | None = None
    scale: int = 0

    def __str__(self):
        return affine(self.size, self.scale, self.offset)

    def plus(self, amount):
        return self._replace(offset=self.offset + amount)

    def at(self, sizes):
        return max(0, self.scale * sizes.get(self.size, 0) + self.offset)

    @property
    def constant(self):
        return None if self.size else self.offset


def affine(name, scale, offset):
    if not scale:
        return str(offset)
    term = name if scale == 1 else f"{scale} * {name}"
    return f"{term} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else term


class Variable(NamedTuple):
    name: str
    extent: Extent | None
    """Its values lie from 0 up to this. With None they may lie anywhere."""
    trips: int | None = None
    """How many values it takes, if that is a constant."""
    is_ragged: bool = False


class Source(Struct, eq=False):
    """A buffer, a function or an edge wrapper."""

    name: str
    types: tuple[str, ...]
    shape: tuple[Extent | None, ...]
    """Where it may be read. Along an axis with None, that is everywhere."""
    kind: str
    wraps: "Source | None" = None
    readers: list["Stage"] = field(default_factory=list)
    generators: set["Stage | None"] = field(default_factory=set)
    """Those that it is read in, with None for a read outside any."""
    visits: list[tuple["Scope", list[str]]] = field(default_factory=list)
    """The place and the indices of each read."""
    is_recomputed: bool = False
    """Whether the schedule may compute it anew for each read."""


class Stage(Struct, eq=False):
    """A definition, an update or a generator: whatever has loops to schedule."""

    handle: str
    source: Source
    pure: tuple[Variable, ...] = ()
    loops: tuple[Variable, ...] = ()
    may_be_atomic: bool = False
    accumulates: bool = False
    is_update: bool = False
    is_serial: bool = False
    """Whether the reference takes its iterations one at a time."""
    kind: str = ""
    """Of an update, as the table of kinds in `programs.py` names it."""
    generators: list["Stage"] = field(default_factory=list)
    nests: list[tuple[Variable, ...]] = field(default_factory=list)
    """Each loop of the stage or its generators, after the loops around it."""


class Scope(Struct, frozen=True):
    stage: Stage
    variables: tuple[Variable, ...]
    serial_trips: int = 1
    """How many times one thread may come here. The emulator's time grows with it."""
    generator: Stage | None = None
    extra: tuple[tuple[str, str], ...] = ()
    """More expressions to use, each with its type."""

    @property
    def loops(self):
        return tuple(each for each in self.variables if each not in self.stage.pure)

    def inside(self, variable, trips):
        self.stage.nests.append((*self.loops, variable))
        return replace(self, variables=(*self.variables, variable), serial_trips=self.serial_trips * max(trips, 1))


class Draft(Struct):
    dice: Dice
    sizes: dict[str, int]
    """The largest value that each size will have."""
    theme: str
    """One of `THEMES`."""
    declarations: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    parameters: dict[str, str] = field(default_factory=dict)
    declared_sizes: list[str] = field(default_factory=list)
    names_made: int = 0
    buffers: list[Source] = field(default_factory=list)
    cheapness: int = 1
    """How many of its points take the time of one in a usual program."""
    most_terms: float = inf
    """Up to this many, its float sums are the same in any order."""
    shortest_tile: int = 1
    """An axis takes at least the time of this many elements."""
    has_folds: bool = False
    """Whether most of its generators are `reduce` or `topk`, and it may use `sorted`."""

    def name(self, stem):
        self.names_made += 1
        return f"{stem}{self.names_made}"

    def declare(self, direction, type, shape, stem):
        source = Source(self.name(stem), (type,), tuple(shape), direction)
        self.declarations.append(f"{source.name}: {direction}[{', '.join([type, *map(str, shape)])}]")
        self.buffers.append(source)
        self.declared_sizes += [each.size for each in shape if each.size and each.size not in self.declared_sizes]
        return source

    def parameter(self, type):
        name = f"p_{type}"
        if name not in self.parameters:
            self.parameters[name] = type
            self.declarations.append(f"{name}: {type}")
        return name

    def points(self, shape):
        return prod(extent.at(self.sizes) if extent else max(self.sizes.values()) for extent in shape)

    def count(self, *kinds):
        return sum(source.kind in kinds for source in self.sources)


def subscript(name, indices):
    return f"{name}[{', '.join(indices) or '()'}]"
