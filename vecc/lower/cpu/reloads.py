"""Where each loaded scalar came from, so that a vector of them can be loaded again from just where it starts.

A stencil needs `a[x : x + 8]` and `a[x + 1 : x + 9]`. The second could be shuffled out of the vectors that are already
loaded, but a CPU loads at any offset as fast as that, and often as part of the instruction that uses the result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import count
from math import gcd
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from vecc.ir.build import add
from vecc.ir.expr import DATA_LEVEL, ZERO, Expr, Op, Role, walk
from vecc.ir.stmt import MOST_GATHERED_BYTES, Load
from vecc.ir.types import U32
from vecc.lower.context import Context
from vecc.lower.cpu.shuffles import Pick

_LEAST_SCATTERED_RUNS = 8
_LINE_BYTES, _LEAST_SHUFFLED_TAPS = 64, 5


def split_offset(offset: Expr) -> tuple[Expr, int]:
    """An offset's varying part and its constant."""
    if offset.op is Op.ADD and offset.args[1].op is Op.CONST:
        return offset.args[0], offset.args[1].integer
    return (ZERO, offset.integer) if offset.op is Op.CONST else (offset, 0)


class LoadRun(Struct, eq=False):
    """Loads that follow one another, at constant distances from one address. Positions count bytes from it."""

    first: Load
    number: int
    """Later runs have higher ones."""
    wave: tuple[int, int]
    """No load's offset depends on another of its own wave."""
    is_scattered: bool = False
    """It has a few neighbouring elements, as do many other runs of its array and its wave."""
    picks: dict[int, Pick] = field(default_factory=dict)
    """Where the loads put each element that they read, and so all that is safe to read."""
    loads: dict[tuple[int, int], Expr] = field(default_factory=dict)
    """The variable for each position and number of lanes."""
    added: list[tuple[int, Expr]] = field(default_factory=list)
    """The position and variable of each new load that packing has asked for."""
    gathers: list[Load] = field(default_factory=list)
    """Those of which this run is the last lane."""

    @property
    def start(self) -> int:
        return min(self.picks)

    @property
    def size_bytes(self) -> int:
        """Of its elements, without any gaps."""
        return len(self.picks) * self.first.variable.type.element.bytes


class Location(NamedTuple):
    run: LoadRun
    position: int


class LoadIndex:
    """The loads of one kernel, by the bytes that they read."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._starts: dict[Expr, Location] = {}
        self._numbers = count()

    def note(self, loads: Sequence[Load]) -> Collection[LoadRun]:
        """Record loads that have no other statement between them."""
        runs: dict[object, LoadRun] = {}
        waves, first_wave = dict[Expr, int](), next(self._numbers)
        for load in loads:
            (varying, start), type = split_offset(load.offset_bytes), load.variable.type
            if (key := (load.storage, varying, load.predicate)) not in runs:
                for node in walk([varying, load.predicate], lambda node: node.level < DATA_LEVEL or node in waves):
                    waves[node] = max((waves.get(arg, 0) for arg in node.args), default=0)
                wave = max(waves.get(varying, 0), waves.get(load.predicate, 0))
                runs[key] = LoadRun(load, next(self._numbers), (first_wave, wave))
            run = runs[key]
            run.picks.update((start + n * type.element.bytes, (load.variable, n)) for n in range(type.lanes))
            run.loads[start, type.lanes] = load.variable
            self._starts[load.variable], waves[load.variable] = Location(run, start), run.wave[1] + 1
        _find_scattered(runs.values())
        return runs.values()

    def location(self, scalar: Expr) -> Location | None:
        if scalar.op is Op.EXTRACT and (start := self._starts.get(scalar.args[0])):
            return Location(start.run, start.position + scalar.lane * scalar.type.bytes)
        return self._starts.get(scalar)

    def picks(self, locations: Sequence[Location]) -> list[Pick]:
        """The elements, from as few vectors as will hold them."""
        wanted: dict[LoadRun, list[int]] = {}
        for run, position in locations:
            wanted.setdefault(run, []).append(position)
        found = {run: self._cover(run, sorted(positions)) for run, positions in wanted.items()}
        return [found[run][position] for run, position in locations]

    def _cover(self, run: LoadRun, positions: list[int]) -> dict[int, Pick]:
        size = run.first.variable.type.element.bytes
        stride = gcd(*(position - positions[0] for position in positions))
        if not stride or (stride == size and self._is_better_shuffled(run, positions)):
            return run.picks
        # Start at a pixel's first channel, whichever one is wanted, so that all the channels share their loads.
        start = positions[0] - (positions[0] - min(run.picks)) % stride
        width = self._context.target.vector_bytes
        found: dict[int, Pick] = {}
        for position in positions:
            if position not in found:
                usual = position - (position - start) % width
                lanes = min(1 << ((positions[-1] - usual) // size).bit_length(), width // size)
                found = (self._window(run, position, usual, lanes) or {position: run.picks[position]}) | found
        return found

    def _is_better_shuffled(self, run: LoadRun, positions: Sequence[int]) -> bool:
        """A load as wide as a cache line crosses two at nearly every tap, and one shuffle shifts words as far."""
        size = run.first.variable.type.element.bytes
        fills_lines = self._context.target.vector_bytes == _LINE_BYTES <= len(positions) * size
        return fills_lines and size >= U32.bytes and len(run.picks) - len(positions) + 1 >= _LEAST_SHUFFLED_TAPS

    def _window(self, run: LoadRun, position: int, usual: int, lanes: int) -> dict[int, Pick] | None:
        """A vector that holds `position`, and starts at `usual` or as little before it as stays in the run."""
        element = run.first.variable.type.element
        for start in range(usual, position - lanes * element.bytes, -element.bytes):
            held = range(start, start + lanes * element.bytes, element.bytes)
            if all(each in run.picks for each in reversed(held)):
                if (start, lanes) not in run.loads:
                    variable = self._context.fresh(run.first.storage.name, Role.DATA, element.vector(lanes))
                    run.loads[start, lanes] = variable
                    run.added.append((start, variable))
                return {each: (run.loads[start, lanes], n) for n, each in enumerate(held)}
        return None

    def with_added(self, load: Load) -> list[Load]:
        """The load and, if it opens a run, those that the run has gained."""
        run, varying = self._starts[load.variable].run, split_offset(load.offset_bytes)[0]
        added, gathers = (run.added, run.gathers) if run.first.variable is load.variable else ([], [])
        size = load.variable.type.element.bytes
        again = [replace(load, variable=v, offset_bytes=add(varying, at), align_bytes=size) for at, v in added]
        return [load, *again, *gathers]


def _find_scattered(runs: Collection[LoadRun]) -> None:
    small = [run for run in runs if max(run.picks) - run.start < run.size_bytes <= MOST_GATHERED_BYTES]
    counts = Counter((run.first.storage, run.wave) for run in small)
    for run in small:
        run.is_scattered = counts[run.first.storage, run.wave] >= _LEAST_SCATTERED_RUNS
