"""Ranges across a pipeline: of the values of its functions, and of any expression in one of its stages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from vecc.analysis.bounds import floats, intervals
from vecc.analysis.bounds.branches import AnyInterval, Branch
from vecc.analysis.bounds.conditions import When
from vecc.analysis.bounds.expressions import Ranges, hull, whole
from vecc.analysis.bounds.generators import range_of_generator
from vecc.analysis.bounds.intervals import Interval
from vecc.analysis.bounds.launch import LaunchValues
from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.errors import Span
from vecc.ir.expr import FALSE, TRUE, Expr, Op, Phase, Role, make, rewrite, var, walk
from vecc.ir.pipeline import Binding, Func, Guard, Loop, Pipeline
from vecc.ir.trampoline import Work
from vecc.ir.types import I64

_MAX_BOXES = 256
"""A function's values are ranged over this many boxes of indices, and after that over all indices."""
_NOWHERE = Span("", 0)


Current = Callable[[int], Work[AnyInterval] | AnyInterval]
"""Gives, for an element, the range of what an update reads of its own function."""


class StageRanges(Ranges):
    """One definition or update, over given ranges of its pure variables. Ask it about `Values.plain` expressions."""

    def __init__(self, values: Values, when: When, pure: dict[Expr, Interval], current: Current | None = None) -> None:
        self._values, self._pure, self._current = values, pure, current
        super().__init__(values.facts, when)

    def fixed_range(self, node: Expr) -> AnyInterval | None:
        return self._values.launch.fixed_range(node)

    def range_of_source(self, node: Expr, branch: Branch) -> Work[AnyInterval]:
        if node.op in (Op.GENERATOR, Op.PART):
            return (yield from range_of_generator(self, node, branch))
        if node.op is Op.CALL:
            indices = [Interval.whole(index.type) for index in node.args]
            for axis in self._values.axes_of_value(node.call.func):
                indices[axis] = yield self.range(node.args[axis], branch)
            return (yield self._values.value_range(node.call.func, indices, node.call.element))
        if self._current and node in self._values.own_reads:
            return (yield self._current(self._values.own_reads[node]))
        return self._pure.get(node) or whole(node.type)


class Values:
    def __init__(self, pipeline: Pipeline) -> None:
        self.launch = LaunchValues(pipeline)
        self.facts = self.launch.facts
        self._plain: dict[tuple[Func | None, int], dict[Expr, Expr]] = {}
        self._stand_ins: dict[tuple[Expr, int], Expr] = {}
        self.own_reads: dict[Expr, int] = {}
        """Each variable that stands for an update's read of its own function, and the element that it reads."""
        self._values: dict[tuple[Func, int, tuple[Interval, ...]], AnyInterval] = {}
        self._boxes: Counter[Func] = Counter()
        self._axes: dict[Func, frozenset[int]] = {}
        for func in pipeline.funcs:
            self._axes[func] = self._find_axes(func)

    def plain(self, node: Expr, func: Func, epoch: int = 0) -> Expr:
        """`node` without spans, so that a repeated read is the same node.

        What an update reads of itself changes each time round a loop. `epoch` counts the loops around the
        expression, and keeps such reads, and the generators that may depend on them, apart.
        """
        outer = set()
        if func.update and epoch:
            outer = {*func.update.pure, *(level.variable for level in func.update.nest if not isinstance(level, Guard))}

        def renamed(variable: Expr) -> Expr:
            if not epoch or variable in outer or variable.symbol.role is not Role.INDEX:
                return variable
            return self._stand_in(variable, epoch, Role.INDEX)

        def rule(each: Expr, args: tuple[Expr, ...]) -> Expr:
            match each.op:
                case Op.VAR:
                    return renamed(each)
                case Op.CALL:
                    return make(each.op, each.type, args, each.call._replace(span=_NOWHERE))
                case Op.CURRENT:
                    read = make(each.op, each.type, args, each.current._replace(span=_NOWHERE))
                    self.own_reads[variable := self._stand_in(read, epoch, Role.DATA)] = each.current.element
                    return variable
                case Op.TABLE:
                    return make(each.op, each.type, args, _NOWHERE)
                case Op.PART:
                    return make(each.op, each.type, args, each.part._replace(span=_NOWHERE))
                case Op.LOOKUP:
                    return make(each.op, each.type, args, each.lookup._replace(span=None))
                case Op.GENERATOR:
                    variables = tuple(map(renamed, each.generator.variables))
                    return make(each.op, each.type, args, each.generator._replace(variables=variables))
            return each.with_args(args)

        return rewrite(node, rule, self._plain.setdefault((func if epoch else None, epoch), {}))

    def _stand_in(self, node: Expr, epoch: int, role: Role) -> Expr:
        if (node, epoch) not in self._stand_ins:
            self._stand_ins[node, epoch] = var("value", role, node.type, len(self._stand_ins), Phase.BOUNDS)
        return self._stand_ins[node, epoch]

    def plain_level(self, level: Loop | Guard | Binding, func: Func, epoch: int) -> Loop | Guard | Binding:
        if isinstance(level, Loop):
            variable, start, stop = (
                self.plain(each, func, epoch) for each in (level.variable, level.start, level.stop)
            )
            return Loop(variable, start, stop, level.step)
        if isinstance(level, Guard):
            return Guard(self.plain(level.condition, func, epoch))
        return replace(level, value=self.plain(level.value, func, epoch))

    def axes_of_value(self, func: Func) -> frozenset[int]:
        """The axes whose index shows in the function's value, other than by choosing data or a branch."""
        return self._axes[func]

    def _find_axes(self, func: Func) -> frozenset[int]:
        seen: set[Expr] = set()
        stack = func.expressions() if func.update is None else list(func.update.values)
        for level in func.update.nest if func.update else ():
            if not isinstance(level, Guard):
                stack += [level.start, level.stop] if isinstance(level, Loop) else [level.value]
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                if node.op is Op.CALL:
                    stack += [node.args[axis] for axis in self._axes[node.call.func]]
                elif node.op is not Op.CURRENT:
                    stack += node.args[node.op is Op.SELECT :]
        own = frozenset(axis for axis, variable in pure_axes(func).items() if variable in seen)
        return own | self._axes[func.previous] if func.previous else own

    def value_range(self, func: Func, indices: Sequence[Interval], element: int) -> Work[AnyInterval]:
        everywhere = Interval.whole(I64)
        box = tuple(index if axis in self._axes[func] else everywhere for axis, index in enumerate(indices))
        if (func, element, box) not in self._values and self._boxes[func] > _MAX_BOXES:
            box = (everywhere,) * func.rank
        if (func, element, box) not in self._values:
            self._boxes[func] += 1
            if func.update:
                for n, found in enumerate((yield from self._invariant(func, box))):
                    self._values[func, n, box] = found
            elif func.values:
                stage = StageRanges(self, (), dict(zip(func.indices, box, strict=True)))
                self._values[func, element, box] = yield stage.range(self.plain(func.values[element], func), stage.root)
            else:
                return whole(func.types[element])
        return self._values[func, element, box]

    def _invariant(self, func: Func, box: tuple[Interval, ...]) -> Work[list[AnyInterval]]:
        """Ranges that hold all through an update: a guess that one more step does not widen."""
        assert func.update and func.previous
        pure = pure_axes(func)
        reach = [index if axis in pure else Interval.whole(I64) for axis, index in enumerate(box)]
        reads_itself = any(node.op is Op.CURRENT for node in walk(func.expressions()))
        ranges = []
        for element in range(len(func.types)):
            ranges.append((yield self.value_range(func.previous, reach if reads_itself else box, element)))
        for attempt in range(len(ranges) + 2):
            stage = StageRanges(self, (), {variable: box[axis] for axis, variable in pure.items()}, ranges.__getitem__)
            branches, epoch = [stage.root], 0
            for level in func.update.nest:
                branches = yield stage.enter(branches, self.plain_level(level, func, epoch))
                epoch += isinstance(level, Loop)
            wider = []
            for before, value in zip(ranges, func.update.values, strict=True):
                after = before
                for branch in branches:
                    stored = yield stage.range(self.plain(value, func, epoch), branch)
                    if not _contains(branch.known, before, stored):
                        after = whole(value.type) if attempt else hull(self.facts, after, stored)
                wider.append(after)
            if wider == ranges or not reads_itself:
                return wider
            ranges = wider
        return [whole(type) for type in func.types]


def _contains(known: Knowledge, outer: AnyInterval, inner: AnyInterval) -> bool:
    if isinstance(outer, Interval):
        return intervals.contains(known, outer, inner)
    both = floats.hull(outer, inner)
    return both.low is outer.low and both.high is outer.high and (outer.nan is TRUE or inner.nan is FALSE)


def pure_axes(func: Func) -> dict[int, Expr]:
    """The variable of each axis over whose whole region this definition or update runs."""
    if func.update is None:
        return dict(enumerate(func.indices))
    return {func.update.indices.index(variable): variable for variable in func.update.pure}
