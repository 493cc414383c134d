"""Split a summed-area table of integers, written as one update, into a scan of its rows and a scan of its columns.

    for y in range(1, H):
        for x in range(1, W):
            f[y, x] = a[y, x] + f[y - 1, x] + f[y, x - 1] - f[y - 1, x - 1]

Integers wrap, so this is exact. What a step reads outside the loops' rectangle is an old value, and joins its term.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

from msgspec.structs import replace

from vecc.analysis.index.assume import assuming
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.simplify import simplify
from vecc.analysis.stages.composition import depending_on
from vecc.analysis.stages.dependence import is_formula_loop, running_reads, variables_with_own_axes
from vecc.ir.build import add, all_of, lt, refold, select, sub
from vecc.ir.expr import LAUNCH_LEVEL, Expr, Op, const, make, rewrite, substitute, variables
from vecc.ir.pipeline import Loop, StageName
from vecc.ir.stage import RUNNING, Array, Assignment, Ref, Stage, as_pure, iteration_count, outermost_reductions
from vecc.ir.types import BOOL
from vecc.transform.ordered.common import contents_after, known_inside
from vecc.transform.ordered.folding import Folding

Lag = tuple[int, int]
"""How many rows and columns back a read is."""
_SIGNS: dict[Lag, int] = {(0, 1): 1, (1, 0): 1, (1, 1): -1}
_MOST_PARTS = 64


def split_areas(folding: Folding) -> None:
    for stage in list(folding.stages):
        if len(stage.loops) > 1 and folding.is_free(stage) and (area := _Area.of(stage)):
            folding.replace(stage.name, area.stages(folding))
            folding.left_open.add(stage.name.func)


class _Area:
    def __init__(self, stage: Stage, down: Loop, along: Loop, lags: Mapping[Expr, Lag]) -> None:
        self.stage, self.own, self.down, self.along, self.lags = stage, stage.assignments[0], down, along, lags

    @staticmethod
    def of(stage: Stage) -> _Area | None:
        own, independent, known = stage.assignments[0], variables_with_own_axes(stage), known_inside(stage.loops)
        ordered = [loop for loop in stage.loops if loop.variable not in independent]
        if not _is_plain_integer_update(stage) or len(ordered) != 2 or outermost_reductions(stage.expressions()):
            return None
        if (lags := _lags_of_reads(stage, ordered, known)) is None:
            return None
        area = _Area(stage, ordered[0], ordered[1], lags)
        is_linear = all(_has_own_axis(loop, own.indices, known) for loop in ordered)
        return area if is_linear and all(area.adds_up(known, *case) for case in product((0, 1), (0, 1))) else None

    def adds_up(self, known: Knowledge, rows_before: int, columns_before: int) -> bool:
        """Whether it has the right sign for each earlier step, where there are or are not earlier rows and columns."""
        value, cases = self.own.value, ((self.down, rows_before), (self.along, columns_before))
        names = {read: make(Op.REF, read.type, tuple(map(const, lag)), read.ref) for read, lag in self.lags.items()}
        value = substitute(substitute(value, names), {loop.variable: loop.start for loop, later in cases if not later})
        known = assuming(known, [lt(loop.start, loop.variable) for loop, later in cases if later])
        wanted = {lag: sign for lag, sign in _SIGNS.items() if lag[0] <= rows_before and lag[1] <= columns_before}
        earlier = {names[read]: lag for read, lag in self.lags.items() if lag in wanted}
        return _signs(simplify(value, known), earlier) == wanted

    def stages(self, folding: Folding) -> list[Stage]:
        """The rows' sums are a function of their own, with an axis for each variable."""
        stage, own, type = self.stage, self.own, self.own.value.type
        definition, zero = folding.definition_of(stage), const(0, type)
        before = own.target._replace(version=own.target.version - 1)

        def old(read: Expr, lag: Lag) -> Expr:
            value = (
                contents_after(definition, stage)(read.args, 0) if definition else make(Op.REF, type, read.args, before)
            )
            return value if lag == (0, 0) else select(self._has_step(lag), zero, value)

        term = rewrite(own.value, refold, {read: old(read, lag) for read, lag in self.lags.items()})
        by_variable = {loop.variable: loop for loop in stage.all_loops()}
        point = tuple(dict.fromkeys(v for index in own.indices for v in variables(index) if v in by_variable))
        region = tuple((by_variable[v].start, iteration_count(by_variable[v])) for v in point)
        rows = Array(f"{stage.name.func}.rows{stage.name.update}", (type,), stage.span, region)
        first, second = (Ref(rows, 0, version, stage.span) for version in (1, 2))
        pure, loops = as_pure(point), (self.down, self.along)
        left = make(Op.REF, type, _before(point, loops, (0, 1)), first._replace(version=RUNNING))
        above = make(Op.REF, type, _before(own.indices, loops, (1, 0)), own.target._replace(version=RUNNING))
        in_row = Assignment(second, point, add(term, select(self._has_step((0, 1)), left, zero)))
        total = add(make(Op.REF, type, point, second), select(self._has_step((1, 0)), above, zero))
        return [
            Stage(StageName(rows.name), pure, (), (Assignment(first, point, zero),)),
            Stage(
                StageName(rows.name, 0),
                tuple(x for x in pure if x[0] is not self.along.variable),
                (self.along,),
                (in_row,),
            ),
            replace(stage, assignments=(replace(own, value=total),)),
        ]

    def _has_step(self, lag: Lag) -> Expr:
        return all_of(lt(x.start, x.variable) for x, back in zip((self.down, self.along), lag, strict=True) if back)


def _is_plain_integer_update(stage: Stage) -> bool:
    own = stage.assignments[0]
    is_plain = list(stage.nest) == stage.loops and all(is_formula_loop(x) and x.step == 1 for x in stage.loops)
    is_integer = len(stage.assignments) == 1 and own.value.type.is_int and own.value.type is not BOOL
    return is_plain and is_integer


def _lags_of_reads(stage: Stage, ordered: Sequence[Loop], known: Knowledge) -> dict[Expr, Lag] | None:
    """How far behind the stored element each running read is, if all are at it or at an earlier neighbour."""
    point = stage.assignments[0].indices
    lags: dict[Expr, Lag] = {}
    for read in running_reads(*stage.expressions()):
        found = [lag for lag in ((0, 0), *_SIGNS) if _same(read.args, _before(point, ordered, lag), known)]
        if len(found) != 1 or stage.array.region is None:
            return None
        lags[read] = found[0]
    return lags


def _before(point: tuple[Expr, ...], loops: Sequence[Loop], lag: Lag) -> tuple[Expr, ...]:
    moved = {loop.variable: sub(loop.variable, back) for loop, back in zip(loops, lag, strict=True)}
    return tuple(substitute(index, moved) for index in point)


def _same(first: Sequence[Expr], second: Sequence[Expr], known: Knowledge) -> bool:
    return all(known.poly(a) == known.poly(b) for a, b in zip(first, second, strict=True))


def _has_own_axis(loop: Loop, indices: Sequence[Expr], known: Knowledge) -> bool:
    polys = [known.poly(index) for index in indices if loop.variable in variables(index)]
    return (
        len(polys) == 1
        and polys[0].coefficient(loop.variable) == 1
        and polys[0].without(loop.variable).level <= LAUNCH_LEVEL
    )


def _signs(value: Expr, reads: Mapping[Expr, Lag]) -> dict[Lag, int] | None:
    """How many times a sum adds each of the reads. None if it uses one in another way."""
    dependent, found, waiting = depending_on(list(reads), [value]), Counter[Lag](), [(value, 1)]
    for _ in range(_MOST_PARTS):
        if not waiting:
            return dict(found)
        node, sign = waiting.pop()
        if node in reads:
            found[reads[node]] += sign
        elif node.op in (Op.ADD, Op.SUB, Op.CAST) and node.type.is_int and node.type.bits >= value.type.bits:
            signs = (sign, -sign if node.op is Op.SUB else sign)
            waiting += [pair for pair in zip(node.args, signs, strict=False) if pair[0] in dependent]
        elif node in dependent:
            return None
    return None
