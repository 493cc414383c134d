"""Make a read whether or not a condition on data asks for it, where that is safe and costs no more traffic.

In `a[x - 1] if b[x] > 0 else a[x + 1]`, the lanes disagree on which read happens, so neither could be a vector, and a
stencil's taps would be loaded once for each branch that has them. Both elements exist, so both are read, and the
condition only selects between two values.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from vecc.analysis.index.assume import assuming, within
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.ir.build import all_of, conjuncts, lt
from vecc.ir.expr import DATA_LEVEL, LAUNCH_LEVEL, TRUE, Expr, Op, rewrite, variables
from vecc.ir.layout import channel_count
from vecc.ir.pipeline import Loop
from vecc.ir.stage import Region, region_tests, span_of
from vecc.ir.stmt import Storage


class Speculation:
    """For the reads in one nest of loops."""

    def __init__(
        self,
        loops: Sequence[Loop],
        values: Mapping[Expr, Expr],
        outside: Knowledge,
        readable: Callable[[Storage], Region | None],
    ) -> None:
        """`values` has what stands for each loop's variable in the reads, and `readable` gives a storage's indices."""
        self._loops, self._outside, self._readable = loops, outside, readable
        self._in_source = {values[loop.variable]: loop.variable for loop in loops}
        self._bounds: dict[tuple[Storage, tuple[Expr, ...]], list[Expr]] = {}
        self._uses: dict[Expr, set[Expr]] = {}

    def predicate(self, read: Expr, conditions: Sequence[Expr]) -> Expr:
        """A condition under which the read is safe, and that holds wherever all of `conditions` do."""
        parts = [part for each in conditions for part in self._parts(each)]
        region = self._readable(read.site.storage) if any(part.level >= DATA_LEVEL for part in parts) else None
        if region is None:
            return all_of(conditions)
        kept = [part for part in parts if self._saves_traffic(part, read, region)]
        bounds = self._tests_of_bounds(read, region) if len(kept) < len(parts) else None
        is_cheap = bounds is not None and all(test.level < DATA_LEVEL for test in bounds)
        return all_of([*kept, *(bounds or ())] if is_cheap else conditions)

    def guard(self, read: Expr) -> Expr | None:
        """A condition under which the read is safe, whatever leads to it."""
        region = self._readable(read.site.storage)
        return None if region is None else all_of(self._tests_of_bounds(read, region))

    @staticmethod
    def _parts(condition: Expr) -> list[Expr]:
        is_unlikely = condition.op is Op.NOT and condition.args[0].op is Op.LIKELY
        return [condition] if condition.level < DATA_LEVEL or is_unlikely else conjuncts(condition)

    def _saves_traffic(self, condition: Expr, read: Expr, region: Region) -> bool:
        """Whether it rules out whole runs of a row, as `valid[y]` does for `a[y, x]`, or is said to be rare.

        One that differs from element to element does not: its neighbours bring the same sectors in.
        """
        if condition.op is Op.LIKELY or (condition.op is Op.NOT and condition.args[0].op is Op.LIKELY):
            return condition.op is Op.NOT
        if not self._variables(condition) <= self._variables(*read.args[1:]) and self._is_plain(condition):
            return False  # Many points share the element, so some will read it.
        if condition.level < DATA_LEVEL:
            return True
        in_row = read.args[1:][-2 if channel_count(tuple(size for _, size in region)) else -1 :]
        along = self._variables(*in_row)
        return bool(along) and along.isdisjoint(self._variables(condition)) and self._is_plain(condition)

    def _is_plain(self, condition: Expr) -> bool:
        return all(each.level < DATA_LEVEL for each in self._variables(condition))

    def _variables(self, *exprs: Expr) -> set[Expr]:
        """Those that differ from point to point, in the source's terms."""
        for expr in exprs:
            if expr not in self._uses:
                self._uses[expr] = {each for each in variables(self._source(expr)) if each.level > LAUNCH_LEVEL}
        return {each for expr in exprs for each in self._uses[expr]}

    def _source(self, expr: Expr) -> Expr:
        """In the source's own variables, whose ranges are plain whatever the splits and their tails."""
        return rewrite(expr, Expr.with_args, self._in_source)

    @cached_property
    def _known(self) -> Knowledge:
        known = self._outside
        for loop in self._loops:
            ends = span_of(loop)
            start, stop = (simplify(end, known) for end in ends)
            if max(start.level, stop.level) < DATA_LEVEL:
                known = within(assuming(known, [lt(start, stop)]), loop.variable, start, stop)
        return known

    def _tests_of_bounds(self, read: Expr, region: Region) -> list[Expr]:
        """What must still be tested for the element to exist."""
        key = (read.site.storage, read.args[1:])
        if key not in self._bounds:
            # A clamped index is inside any array that is not empty.
            nonempty = [test for _, size in region if simplify(test := lt(0, size), self._known) is not TRUE]
            known = assuming(self._known, nonempty)
            inside = list(region_tests(read.args[1:], region))
            unproved = [test for test in inside if simplify(self._source(test), known) is not TRUE]
            self._bounds[key] = nonempty + unproved
        return self._bounds[key]
