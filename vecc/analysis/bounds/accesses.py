"""What one definition or update reads and writes, and when."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vecc.analysis.bounds.branches import Branch, Forks
from vecc.analysis.bounds.conditions import When
from vecc.analysis.bounds.intervals import Interval
from vecc.analysis.bounds.values import StageRanges, Values, pure_axes
from vecc.ir import build
from vecc.ir.errors import Span
from vecc.ir.expr import Expr, Op, walk
from vecc.ir.pipeline import MOST_RANKED_TERMS, Binding, Func, Guard, Loop, generator_nest
from vecc.ir.stage import iteration_count, level_expressions
from vecc.ir.trampoline import finish

_ACCESSES = (Op.CALL, Op.CURRENT, Op.TABLE, Op.LOOKUP, Op.PART)


class BoundedAccess(NamedTuple):
    target: Func | int
    """A function or buffer, or the length of a table."""
    box: tuple[Interval, ...]
    when: When
    """False only if the access does not happen."""
    span: Span
    verb: str = "read"


def find_accesses(values: Values, func: Func, when: When, box: tuple[Interval, ...]) -> list[BoundedAccess]:
    """The accesses that `func` makes when its pure variables run over `box`, which happens only if `when`."""
    return list(_Finder(values, func, when, box).accesses())


class _Finder:
    def __init__(self, values: Values, func: Func, when: When, box: tuple[Interval, ...]) -> None:
        self.values = values
        self.func = func
        pure = {variable: box[axis] for axis, variable in pure_axes(func).items()}
        self.stage = StageRanges(
            values, when, pure, lambda element: values.value_range(func, self._reach(box), element)
        )
        self.epoch = 0
        self.forks = Forks()
        self.visits: dict[Expr, list[Branch]] = defaultdict(list)
        self.reading: set[Expr] = set()
        self._note_reads(func.expressions())

    def _note_reads(self, roots: Sequence[Expr]) -> None:
        for node in walk(roots):
            if node.op is Op.GENERATOR and node.generator.combiner:
                self._note_reads(node.generator.combiner.combined)
            is_fold = node.op is Op.GENERATOR and node.generator.kind in ("reduce", "topk")
            if is_fold or node.op in _ACCESSES or not self.reading.isdisjoint(node.args):
                self.reading.add(node)

    def _reach(self, box: tuple[Interval, ...]) -> list[Interval]:
        assert self.func.update
        pure = pure_axes(self.func)
        indices = self.func.update.indices
        return [box[axis] if axis in pure else Interval.whole(index.type) for axis, index in enumerate(indices)]

    def accesses(self) -> Iterator[BoundedAccess]:
        branches = [self.stage.root]
        update = self.func.update
        if update is None:
            yield from self._reads([(value, branches[0]) for value in self.func.values])
            return
        for level in update.nest:
            yield from self._reads([(node, branch) for node in level_expressions(level) for branch in branches])
            branches = self._enter(branches, level)
            if isinstance(level, Loop):
                self.epoch += 1
                self.visits.clear()
        for branch in branches:
            yield BoundedAccess(self.func, self._box(update.indices, branch), branch.when, self.func.span, "written")
        yield from self._reads([(node, branch) for node in (*update.indices, *update.values) for branch in branches])

    def _plain(self, node: Expr) -> Expr:
        return self.values.plain(node, self.func, self.epoch)

    def _enter(self, branches: list[Branch], level: Loop | Guard | Binding) -> list[Branch]:
        return finish(self.stage.enter(branches, self.values.plain_level(level, self.func, self.epoch)))

    def _box(self, indices: tuple[Expr, ...], branch: Branch) -> tuple[Interval, ...]:
        return tuple(finish(self.stage.range(self._plain(index), branch)) for index in indices)

    def _reads(self, roots: list[tuple[Expr, Branch]]) -> Iterator[BoundedAccess]:
        stack = roots[::-1]
        while stack:
            node, place = stack.pop()
            if node not in self.reading or not (branch := self._unvisited(node, place)):
                continue
            if node.op is Op.TABLE:
                yield BoundedAccess(len(node.args) - 1, self._box(node.args[:1], branch), branch.when, node.span)
            elif node.op is Op.PART and node.args[0].generator.places:
                yield BoundedAccess(
                    node.args[0].generator.places, self._box(node.args[1:], branch), branch.when, node.part.span
                )
            elif node.op is Op.GENERATOR and node.generator.places:
                yield self._ranked_terms(node, branch)
            elif node.op is Op.LOOKUP:
                for index, length in zip(node.args, node.lookup.constants.shape, strict=True):
                    yield BoundedAccess(
                        length, self._box((index,), branch), branch.when, node.lookup.span or self.func.span
                    )
            elif node.op in (Op.CALL, Op.CURRENT):
                target, span = (
                    (node.call.func, node.call.span) if node.op is Op.CALL else (self.func, node.current.span)
                )
                yield BoundedAccess(target, self._box(node.args, branch), branch.when, span)
            stack += self._evaluated(node, branch)[::-1]

    def _ranked_terms(self, node: Expr, branch: Branch) -> BoundedAccess:
        """A `topk` has room for only so many positions."""
        loop = Loop(node.generator.variables[0], node.args[1], node.args[2], node.generator.steps[0])
        (count,) = self._box((iteration_count(loop),), branch)
        return BoundedAccess(MOST_RANKED_TERMS + 1, (count,), branch.when, node.generator.span, "ranked")

    def _unvisited(self, node: Expr, branch: Branch) -> Branch | None:
        """The branch in which to follow `node`, or None if a branch around this one has covered it."""
        visits = self.visits[node]
        if visits:
            lineage = branch.lineage()
            if not set(visits).isdisjoint(lineage):
                return None
            if not self.forks.allows(node):
                shared = set(visits[0].lineage())
                branch = next(outer for outer in lineage if outer in shared)
        visits.append(branch)
        return branch

    def _evaluated(self, node: Expr, branch: Branch) -> list[tuple[Expr, Branch]]:
        """Each operand, with the branches in which it is evaluated."""
        if node.op is Op.GENERATOR:
            found, branches = [], [branch]
            for level in generator_nest(node):
                found += [(operand, inner) for operand in level_expressions(level) for inner in branches]
                branches = self._enter(branches, level)
            inside = [node.args[0], *(node.generator.combiner.combined if node.generator.combiner else ())]
            return [*found, *((each, inner) for each in inside for inner in branches)]
        if node.op not in (Op.SELECT, Op.TABLE):
            return [(arg, branch) for arg in node.args]
        chooser, *choices = node.args
        found = [(chooser, branch)]
        for n, choice in enumerate(choices):
            if choice in self.reading:
                test = build.eq(chooser, n) if node.op is Op.TABLE else build.negate(chooser) if n else chooser
                found += [(choice, inner) for inner in self._enter([branch], Guard(test))]
        return found
