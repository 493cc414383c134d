"""Cut a long window into shorter ones, with new functions between them.

A window with two sides becomes one down the columns, and one along the rows of that. A long side is then written in
digits: 31 is 16 + 3 * 4 + 3, so its total is one run of 16, three runs of 4, and three terms:

    fours[x]    = a[x] + a[x + 1] + a[x + 2] + a[x + 3]
    sixteens[x] = fours[x] + fours[x + 4] + fours[x + 8] + fours[x + 12]

The work grows with the logarithm of the length, which need not be known before launch. Nothing is subtracted, so this
serves floats, `min` and `max` too.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, reduce
from itertools import count
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.dependence import is_formula_loop
from vecc.analysis.stages.reads import channels_of, free_variables, reduction_loops
from vecc.analysis.stages.windows import (
    IDEMPOTENT,
    LEAST_LONG,
    Side,
    is_window,
    make_window,
    moved,
    window_axes,
    windows_in,
)
from vecc.ir.build import add, all_of, binary, clamp, floordiv, le, lt, mod, mul, select, sub
from vecc.ir.expr import DATA_LEVEL, TRUE, ZERO, Expr, Op, const, make, rewrite, walk
from vecc.ir.pipeline import Directive, Loop, StageName
from vecc.ir.stage import Array, Assignment, Ref, Stage, as_pure, identity
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.windows.functions import IN_LOOPS, Functions, has_written_tiles

_MOST_LEVELS = 5
_LEAST_TYPICAL = 31
"""A length that is given at launch is planned for at least this, since a short one is cheap anyway."""
SHORTEST_SPLIT_SIDE = 4
"""A shorter second side stays in a GPU's thread."""
_NARROWEST_TILE = 64

Runs = Callable[[Expr], Expr]
"""The term, or the total of a run, that starts at each position."""


class _Prices(NamedTuple):
    """For each point, in loads from the nearest cache."""

    function: float
    """Of storing one more function, and reading it back."""
    sharing: int
    """How many neighbouring points a thread has, which share a window's terms."""
    radices: tuple[int, ...]


_ON_A_GPU, _ACROSS_VECTORS, _ALONG_VECTORS = (
    _Prices(22, 6, (16, 24, 32, 40, 48, 64)),
    _Prices(6, 8, (4, 8, 16)),
    _Prices(3, 1, (3, 4, 5, 6)),
)


@cache
def _radices(length: int, is_exact: bool, overlaps: bool, prices: _Prices) -> tuple[int, ...]:
    """How many runs of each level make one of the next, for the least work. With `overlaps` there are no digits."""

    def plans(start: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        yield start
        for radix in prices.radices if len(start) < _MOST_LEVELS else ():
            if radix * prod(start) <= length and (len(start) < 2 or radix == start[-1]):
                yield from plans((*start, radix))

    def cost(plan: tuple[int, ...]) -> float:
        digits = [length // prod(plan[:n]) % radix if is_exact else radix / 2 for n, radix in enumerate(plan)]
        digits = [
            0 if overlaps or not digit else digit + (prices.sharing if n == 0 else 0) for n, digit in enumerate(digits)
        ]
        top = -(-length // prod(plan)) if overlaps else length // prod(plan)
        reads = [*(radix + digit for radix, digit in zip(plan, digits, strict=True)), top]
        return reads[0] / prices.sharing + sum(reads[1:]) + len(plan) * prices.function

    return min(plans(()), key=cost)


def factor_windows(program: StagedProgram, functions: Functions, hosts: Collection[StageName]) -> StagedProgram:
    """A GPU leaves the windows of a search whole, unless its stage is among the `hosts` of tiles."""
    stages: list[Stage] = []
    made: list[str] = []
    placed: list[Directive] = []
    for stage in program.roots:
        if not windows_in(*stage.expressions()):
            stages.append(stage)
            continue
        tile = _written_tile(stage, program, functions.schedule)
        may_add = bool(tile) or not has_written_tiles(functions.schedule)
        factors = _Factors(stage, functions, may_add, stage.name in hosts)
        own = factors.rewritten()
        stages += [*factors.stages, own]
        made += [each.array.name for each in factors.stages]
        placed += [Directive(each.name, "compute_at", tile) for each in factors.stages if tile]
    return replace(
        program.with_roots(stages), must_store=program.must_store.union(made), chosen=(*program.chosen, *placed)
    )


def _written_tile(stage: Stage, program: StagedProgram, schedule: Schedule) -> tuple[StageName, str] | None:
    """If a schedule for the CPU computes the stage in large tiles: their host and loop, where its new functions go."""
    if schedule.target.has_threads or not schedule.directives:
        return None
    own = {each.name: each.arguments for each in schedule.directives if each.stage == stage.name}
    if "inline" in own:
        return _tile_of_readers(stage, program, schedule)
    host, loop = own.get("compute_at", (stage.name, None))
    splits = [each.arguments for each in schedule.directives if each.stage == host and each.name in ("tile", "split")]
    if not splits or not isinstance(host, StageName) or not isinstance(width := splits[0][-1], int):
        return None
    outer = splits[0][len(splits[0]) // 2 - 1]
    if not _is_kept(host, outer, schedule) or loop not in (None, outer) or width < _NARROWEST_TILE:
        return None
    return (host, str(outer)) if _is_in_reach(stage, host, outer, schedule) else None


def _is_kept(host: StageName, outer: str | int | StageName, schedule: Schedule) -> bool:
    return any(each.name == "gpu_blocks" and each.arguments[-1:] == (outer,) for each in schedule.written[host])


def _tile_of_readers(stage: Stage, program: StagedProgram, schedule: Schedule) -> tuple[StageName, str] | None:
    """The written tile of the stage's readers, if they all have the same."""
    readers = [each for each in program.roots if each.reads(stage.array)]
    tiles = {_written_tile(each, program, schedule) for each in readers}
    return tiles.pop() if len(tiles) == 1 else None


def _is_in_reach(stage: Stage, host: StageName, outer: str | int | StageName, schedule: Schedule) -> bool:
    """The new functions could read neither what is computed further in, nor a copy that serves the stage alone."""
    names = {host, stage.name, StageName(host.func), StageName(stage.name.func)}
    inside = [each for each in schedule.directives if each.name in IN_LOOPS and not names.isdisjoint(each.arguments)]
    return all(each.arguments == (host, outer) and each.name != "stage_at" for each in inside)


def certain_nodes(value: Expr) -> Iterator[Expr]:
    """Those that no condition and no reduction is around."""
    seen, waiting = {value}, [value]
    while waiting:
        yield (node := waiting.pop())
        if node.level >= DATA_LEVEL and node.op is not Op.REDUCTION:
            certain = node.args[:1] if node.op in (Op.SELECT, Op.TABLE) else node.args
            waiting += [arg for arg in certain if arg not in seen]
            seen.update(certain)


def covers_a_box(reduction: Expr) -> bool:
    """Whether it takes a term at every point between bounds that are known at launch."""
    has_plain_loops = all(is_formula_loop(loop) and loop.step == 1 for loop in reduction_loops(reduction))
    return has_plain_loops and all(condition is TRUE for condition in reduction.args[4::3])


def _certain_windows(value: Expr, loops: Sequence[Loop]) -> Iterator[tuple[Expr, Sequence[Loop]]]:
    """The outermost windows that run at every point of some loops, and those loops."""
    for node in (each for each in certain_nodes(value) if each.op is Op.REDUCTION):
        if is_window(node):
            yield node, loops
        elif covers_a_box(node):
            yield from _certain_windows(node.args[1], [*reduction_loops(node), *loops])


def _safe_everywhere(window: Expr) -> Expr | None:
    """The window with each read clamped into its array, so that it may run where a condition would rule it out."""
    calls = [node for node in walk([window]) if node.op is Op.REF]
    if any(call.ref.func.region is None for call in calls) or windows_in(window.args[1]):
        return None

    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op is Op.REF:
            axes = zip(args, node.ref.func.region or (), strict=True)
            args = tuple(clamp(index, start, sub(add(start, size), 1)) for index, (start, size) in axes)
        return node.with_args(args)

    exists = all_of(lt(0, size) for call in calls for _, size in call.ref.func.region or ())
    term = select(exists, rewrite(window.args[1], rule, {}), identity(window.reduction.combine, window.type))
    return make(window.op, window.type, (TRUE, term, *window.args[2:]), window.reduction._replace(is_shared=True))


class _Factors:
    """The new functions that one stage's windows need."""

    def __init__(self, stage: Stage, functions: Functions, may_add: bool, is_host: bool) -> None:
        self._may_add, self._is_host = may_add, is_host
        self._stage, self._functions, self._schedule = stage, functions, functions.schedule
        self.stages: list[Stage] = []
        self._names = count()

    def rewritten(self) -> Stage:
        stage = self._stage
        if stage.nest or stage.array.region is None:
            return stage
        pure, values = stage.pure_loops(stage.array.region), [each.value for each in stage.assignments]
        certain = {node: loops for value in values for node, loops in _certain_windows(value, pure)}
        points = {loop.variable for loop in pure}
        changed = {node: self._factored(node, loops) for node, loops in certain.items()}
        for node in windows_in(*values):
            if node not in certain and points.issuperset(free_variables(node)) and (safe := _safe_everywhere(node)):
                changed[node] = self._factored(safe, pure)
        return stage.map(lambda expr: rewrite(expr, Expr.with_args, changed))

    def _factored(self, window: Expr, loops: Sequence[Loop]) -> Expr:
        by_variable = {loop.variable: loop for loop in loops}
        sides = window_axes(window, self._stage)
        is_searched = len(loops) > len(self._stage.pure) and self._schedule.target.has_threads and not self._is_host
        if not self._may_add or any(side.along not in by_variable or side.stride < 1 for side in sides):
            return window
        if is_searched and all(side.length for side in sides):
            return window
        sides.sort(key=lambda side: list(by_variable).index(side.along or ZERO))
        if inner := windows_in(window.args[1]):
            return (
                self._over_stored_terms(window, window.args[1], sides, by_variable)
                if len(sides) == len(inner) == 1
                else window
            )
        if len(sides) == 1:
            return self._in_digits(window, sides[0], by_variable)
        if self._schedule.target.has_threads and min(side.length or LEAST_LONG for side in sides) < SHORTEST_SPLIT_SIDE:
            return window
        column = self._window(window, window.args[1], {sides[0].counter: sides[0].extent})
        return self._over_stored_terms(window, column, sides[1:], by_variable)

    def _window(self, like: Expr, term: Expr, counts: Mapping[Expr, Expr]) -> Expr:
        name = self._stage.name._replace(func=f"{self._stage.name.func}.factor", reduction=next(self._names))
        return make_window(term, counts, like.reduction._replace(name=name))

    def _over_stored_terms(self, window: Expr, term: Expr, sides: Sequence[Side], loops: Mapping[Expr, Loop]) -> Expr:
        """The window along its one side, over a term that has a window itself."""
        (side,) = sides
        assert side.along
        positions = self._positions(side, 1, loops)
        value = moved(term, {side.along: ZERO, side.counter: side.along})
        parts = {node: self._factored(node, around) for node, around in _certain_windows(value, [*positions.values()])}
        stored = self._stored(rewrite(value, Expr.with_args, parts), side.along, positions)
        row = self._window(window, stored(add(mul(side.stride, side.along), side.counter)), {side.counter: side.extent})
        return self._in_digits(row, side, loops)

    def _positions(self, side: Side, run: int, loops: Mapping[Expr, Loop]) -> dict[Expr, Loop]:
        """The loops, with the side's variable over each position where a run of that length starts inside a window."""
        assert side.along
        own = loops[side.along]
        start, stop = mul(side.stride, own.start), add(mul(side.stride, sub(own.stop, 1)), sub(side.extent, run - 1))
        is_needed = all_of([le(run, side.extent), *(lt(loop.start, loop.stop) for loop in loops.values())])
        return {**loops, side.along: Loop(side.along, start, select(is_needed, stop, start))}

    def _stored(self, value: Expr, along: Expr, loops: Mapping[Expr, Loop]) -> Runs:
        free = {along, *free_variables(value)}
        point = tuple(variable for variable in loops if variable in free)
        region = tuple(
            (loops[v].start, simplify(sub(loops[v].stop, loops[v].start), self._functions.known)) for v in point
        )
        span, name = self._stage.span, self._stage.name.helper(f"window#{len(self.stages)}")
        target = Ref(Array(name, (value.type,), span, region), 0, 1, span)
        axes = as_pure(point)
        self.stages.append(Stage(StageName(name), axes, (), (Assignment(target, point, value),)))
        return lambda position: make(Op.REF, value.type, tuple(position if v is along else v for v in point), target)

    def _prices(self, side: Side) -> _Prices:
        if self._schedule.target.has_threads:
            return _ON_A_GPU
        pure = [variable for variable, _ in self._stage.pure]
        return _ALONG_VECTORS if side.along in pure[-2 if channels_of(self._stage.array) else -1 :] else _ACROSS_VECTORS

    def _in_digits(self, window: Expr, side: Side, loops: Mapping[Expr, Loop]) -> Expr:
        along, combine, prices = side.along, window.reduction.combine, self._prices(side)
        assert along
        typical = min(
            max(self._schedule.sizes.value(side.extent), _LEAST_TYPICAL), self._functions.known.range(side.extent)[1]
        )
        overlaps = side.length is not None and combine in IDEMPOTENT
        radices = _radices(side.length or typical, side.length is not None, overlaps, prices)
        if not radices:
            return window

        def total(runs: Runs, start: Expr, step: int, count: Expr) -> Expr:
            if count.op is Op.CONST and count.integer < LEAST_LONG:
                terms = [runs(add(start, step * n)) for n in range(count.integer)]
                return reduce(lambda a, b: binary(combine, a, b), terms or [identity(combine, window.type)])
            return self._window(window, runs(add(start, mul(step, side.counter))), {side.counter: count})

        levels: list[Runs] = [lambda position: moved(window.args[1], {along: ZERO, side.counter: position})]
        lengths = [prod(radices[:n]) for n in range(len(radices) + 1)]
        for radix, length in zip(radices, lengths, strict=False):
            value = total(levels[-1], along, length, const(radix))
            levels.append(self._stored(value, along, self._positions(side, radix * length, loops)))

        first = mul(side.stride, along)
        parts = [total(levels[-1], first, lengths[-1], floordiv(side.extent, lengths[-1]))]
        if overlaps:
            parts.append(levels[-1](add(first, sub(side.extent, lengths[-1]))))
        for runs, radix, length in zip(levels, () if overlaps else radices, lengths, strict=False):
            start, digit = sub(side.extent, mod(side.extent, radix * length)), mod(floordiv(side.extent, length), radix)
            parts += [total(runs, add(first, start), length, digit)] if digit is not ZERO else []
        return moved(reduce(lambda a, b: binary(combine, a, b), parts), {})
