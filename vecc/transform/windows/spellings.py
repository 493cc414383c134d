"""Find the windows that are not written as generators.

    a[x - 3] + a[x - 2] + ... + a[x + 3]          are both          sum(a[x + k] for k in range(-3, 4))

    f[x] = 0
    for k in range(-3, 4):
        f[x] += a[x + k]

Only if the order cannot matter: a sum of floats that is written in either way keeps it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import count, product

from msgspec.structs import replace

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.stages.dependence import ASSOCIATIVE, without_spans
from vecc.analysis.stages.generators import reductions_in
from vecc.analysis.stages.windows import (
    LEAST_LONG,
    as_window,
    is_window,
    linear_indices,
    make_window,
    moved,
    own_axes,
    windows_in,
)
from vecc.ir.build import add, binary
from vecc.ir.expr import DATA_LEVEL, ZERO, Expr, Op, Phase, const, rewrite, substitute, var, walk
from vecc.ir.stage import Array, Reduction, Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.schedule import Schedule
from vecc.transform.windows.functions import named_stages

_DEEPEST_TERM = 16
_LEAST_SEARCHED = 5
"""A search repeats its windows so often that even those with so short a side are worth sharing."""
_LEAST_SQUARE_ON_A_CPU = 5
"""A CPU's lanes share no terms along a row, so it gains sooner from a pass down the columns and one along the rows."""


def find_windows(program: StagedProgram, schedule: Schedule) -> StagedProgram:
    named = named_stages(schedule)
    read = {(call.ref.func, call.ref.version) for stage in program.roots for call in stage.calls()}
    searched = _searched_arrays(program)
    stages: list[Stage] = []
    # One stage may be inlined into another's window, so no two may give a counter the same serial.
    serials = count()
    for stage in program.roots:
        before = stages[-1] if stages and stages[-1].array is stage.array else None
        is_free = stage.name not in named and stage.array.name not in schedule.traced
        is_hidden = before and (stage.array, before.last.target.version) not in read
        if before and is_free and is_hidden and (merged := _with_update(before, stage)):
            stages[-1] = merged
        else:
            least = _LEAST_SEARCHED if stage.array in searched else LEAST_LONG
            square = least if schedule.target.has_threads or not is_free else min(least, _LEAST_SQUARE_ON_A_CPU)
            stages.append(_Chains(stage, least, square, serials).rewritten())
    return program.with_roots(stages)


def _searched_arrays(program: StagedProgram) -> set[Array]:
    """Those that look for an extreme at each point of an image, and those that have an axis for such a search."""
    found: dict[Array, list[int]] = {}
    for stage in reversed(program.roots):
        nodes = [node for node in reductions_in(*stage.expressions()) if node.reduction.combine in (Op.MIN, Op.MAX)]
        counters = [
            each for node in nodes if len(stage.pure) > 1 and not is_window(node) for each in node.reduction.variables
        ]
        counters += [variable for variable, axis in stage.pure if axis in found.get(stage.array, ())]
        if counters:
            found.setdefault(stage.array, [])
            found.update((call.ref.func, axes) for call in stage.calls() if (axes := own_axes(call, counters)))
    return set(found)


def _with_update(definition: Stage, update: Stage) -> Stage | None:
    """One definition for both, if the update only adds a window to each point."""
    from vecc.transform.accumulations import as_reduction

    indices = definition.assignments[0].indices
    is_whole = definition.name.update is None and not definition.nest and len(update.pure) == len(indices)
    if not is_whole or not (total := as_reduction(update)):
        return None
    points = dict(zip(total.assignments[0].indices, indices, strict=True))
    assignments = []
    for first, each in zip(definition.assignments, total.assignments, strict=True):
        if not (window := as_window(substitute(each.value.args[1], points), indices)):
            return None
        assignments.append(replace(first, target=each.target, value=binary(each.value.op, first.value, window)))
    return replace(definition, assignments=tuple(assignments))


class _Chains:
    def __init__(self, stage: Stage, least: int, square: int, serials: Iterator[int]) -> None:
        """A window needs a side of `least` terms, or two of `square`."""
        self._least, self._square, self._serials = least, square, serials
        self._stage, self._known, self._numbers = stage, Knowledge(), count()
        self._points = [*(variable for variable, _ in stage.pure), *(loop.variable for loop in stage.loops)]

    def rewritten(self) -> Stage:
        roots = self._stage.expressions()
        nodes = walk(roots, lambda node: node.level < DATA_LEVEL)
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        links = [
            node for node in nodes if node.op in ASSOCIATIVE and (not node.type.is_float or node.op in (Op.MIN, Op.MAX))
        ]
        inner = {arg for node in links for arg in node.args if arg.op is node.op and uses[arg] == 1}
        chains = {
            node: terms for node in links if node not in inner and len(terms := _terms(node, inner)) >= self._least
        }

        def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
            found = self._as_windows(node.op, [done[term] for term in chains[node]]) if node in chains else None
            return found or node.with_args(args)

        done: dict[Expr, Expr] = {}
        return self._stage.map(lambda expr: rewrite(expr, rule, done)) if chains else self._stage

    def _as_windows(self, combine: Op, terms: Sequence[Expr]) -> Expr | None:
        counters = {each: self._counter() for each in self._points}
        alike: dict[Expr, list[tuple[Expr, Expr, dict[Expr, int]]]] = {}
        for term in terms:
            is_plain = term.depth <= _DEEPEST_TERM and not windows_in(term)
            pattern, offsets = self._pattern(term, counters) if is_plain else (term, {})
            alike.setdefault(without_spans(pattern), []).append((term, pattern, offsets))
        parts: list[Expr] = []
        for group in alike.values():
            window = self._window(combine, group[0][1], [offsets for *_, offsets in group])
            parts += [window] if window else [term for term, *_ in group]
        return reduce(lambda a, b: binary(combine, a, b), parts) if len(parts) < len(terms) else None

    def _counter(self) -> Expr:
        return var("tap", serial=next(self._serials), phase=Phase.SCHEDULING)

    def _pattern(self, term: Expr, counters: dict[Expr, Expr]) -> tuple[Expr, dict[Expr, int]]:
        """`a[y, x + 2]` is `a[y + j, x + k]`, with 0 for `j` and 2 for `k`."""
        offsets: dict[Expr, int] = {}
        indices: dict[Expr, Expr] = {}
        for index in linear_indices(term, self._known):
            poly = self._known.poly(index)
            if own := [counter for variable, counter in counters.items() if poly.coefficient(variable)]:
                indices[index] = add(poly.shifted(-offsets.setdefault(own[-1], poly.constant)).expr(), own[-1])
        return substitute(term, indices), offsets

    def _window(self, combine: Op, pattern: Expr, offsets: Sequence[dict[Expr, int]]) -> Expr | None:
        """If the offsets fill a box, each once."""
        if len(offsets) < self._least:
            return None
        sides = {k: range(min(each[k] for each in offsets), max(each[k] for each in offsets) + 1) for k in offsets[0]}
        points = sorted(tuple(each[k] for k in sides) for each in offsets)
        lengths = [side.stop - side.start for side in sides.values()]
        least = self._square if sum(length >= self._square for length in lengths) > 1 else self._least
        if max(lengths, default=0) < least or max(lengths) > len(points) or points != list(product(*sides.values())):
            return None
        own = {k: self._counter() for k, side in sides.items() if len(side) > 1}
        term = moved(pattern, {k: add(own.get(k, ZERO), side.start) for k, side in sides.items()})
        name = self._stage.name._replace(func=f"{self._stage.name.func}.chain", reduction=next(self._numbers))
        counts = {counter: const(len(sides[k])) for k, counter in own.items()}
        return as_window(
            make_window(term, counts, Reduction(combine, False, (), (), self._stage.span, name)),
            self._points,
            least,
        )


def _terms(chain: Expr, inner: set[Expr]) -> list[Expr]:
    found, waiting = [], list(chain.args[::-1])
    while waiting:
        if (node := waiting.pop()) in inner and node.op is chain.op:
            waiting += node.args[::-1]
        else:
            found.append(node)
    return found
