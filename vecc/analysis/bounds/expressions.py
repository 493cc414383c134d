"""The range of each expression in some loops, under the conditions that lead to it.

This is the one analysis of what an index may be. A subclass says what is *fixed*, and so may appear in the ends of a
range, and what a read gives. For `values.StageRanges` only the sizes and parameters are fixed; for `boxes.Box`, all
that lies outside some loops.

The methods that follow operands are generators, which yield the work that they wait for. `finish` drives them, so
the depth of a program costs no Python stack.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec.structs import replace

from vecc.analysis.bounds import exact, floats, intervals, operations, remainders
from vecc.analysis.bounds.branches import AnyInterval, Branch, Forks, alternatives, float_limits
from vecc.analysis.bounds.conditions import When, either, unproved
from vecc.analysis.bounds.floats import FloatInterval
from vecc.analysis.bounds.intervals import Interval
from vecc.analysis.bounds.relations import Relation, Relations
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly
from vecc.ir import build
from vecc.ir.expr import COMPARISONS, READS, Expr, Op, const
from vecc.ir.pipeline import Binding, Guard, Loop
from vecc.ir.trampoline import Work
from vecc.ir.types import BOOL, Type

_MAX_CASES = 16


def whole(type: Type) -> AnyInterval:
    return floats.between(type) if type.is_float else Interval.whole(type)


def zero(type: Type) -> AnyInterval:
    return floats.constant(type, 0) if type.is_float else intervals.ZERO


def hull(known: Knowledge, a: AnyInterval, b: AnyInterval) -> AnyInterval:
    return floats.hull(a, b) if isinstance(a, FloatInterval) else intervals.hull(known, a, b)


class Ranges(ABC):
    follows_conditions = True

    def __init__(self, facts: Knowledge, when: When = ()) -> None:
        self.root = Branch(facts, when)
        self.loops: dict[Expr, Loop] = {}
        self.bindings: dict[Expr, Expr] = {}
        self.relations = Relations(
            self.root.known, self.loops, self.fixed_range, lambda node: self.range(node, self.root)
        )
        self._forks = Forks()
        self._entered: dict[tuple[Branch, Expr, bool], list[Branch]] = {}

    @abstractmethod
    def fixed_range(self, node: Expr) -> AnyInterval | None:
        """The one value of an expression that is fixed, or None for any other."""

    @abstractmethod
    def range_of_source(self, node: Expr, branch: Branch) -> Work[AnyInterval] | AnyInterval:
        """For a read, a generator, or a variable that no loop or binding here gives."""

    def range(self, node: Expr, branch: Branch) -> Work[AnyInterval] | AnyInterval:
        return branch.ranges.get(node) or self.fixed_range(node) or self._remember(node, branch)

    def _remember(self, node: Expr, branch: Branch) -> Work[AnyInterval]:
        found = branch.ranges[node] = yield from self.range_of_varying(node, branch)
        return found

    def range_of_varying(self, node: Expr, branch: Branch) -> Work[AnyInterval]:
        if branch is not self.root and not self._forks.allows(node):
            found = yield self.range(node, self.root)
        else:
            found = yield from self.range_from_operands(node, branch)
        if node.type.is_float:
            return floats.meet(found, branch.limits[node]) if node in branch.limits else found
        known = branch.known
        if node in branch.limits:
            found = intervals.meet(known, found, branch.limits[node])
        found = yield from self.relations.narrow(node, found, known, branch.relations)
        return found.closed_where_small(known)

    def range_from_operands(self, node: Expr, branch: Branch) -> Work[AnyInterval]:
        match node.op:
            case Op.VAR if node in self.bindings:
                return (yield self.range(self.bindings[node], branch))
            case Op.VAR if node in self.loops:
                return (yield from self._loop_variable(self.loops[node], branch))
            case op if op is Op.VAR or op in READS:
                return (yield self.range_of_source(node, branch))
            case Op.SELECT:
                cases = []
                for holds, value in ((True, node.args[1]), (False, node.args[2])):
                    cases += [(value, inner) for inner in (yield self.assume([branch], node.args[0], holds))]
                return (yield from self.range_of_cases(node.type, cases, branch))
            case Op.TABLE:
                first, last = (yield self.range(node.args[0], branch)).constant_range(branch.known)
                entries = node.args[1:][max(first, 0) : max(last + 1, 0)]
                return (yield from self.range_of_cases(node.type, [(entry, branch) for entry in entries], branch))
            case Op.LOOKUP:
                return (yield from self._looked_up(node, branch))
        operands = []
        for arg in node.args:
            operands.append((yield self.range(arg, branch)))
        return _apply(branch.known, node, operands)

    def _looked_up(self, node: Expr, branch: Branch) -> Work[AnyInterval]:
        box = []
        for arg in node.args:
            box.append((yield self.range(arg, branch)).constant_range(branch.known))
        cases = [(const(value, node.type), branch) for value in node.lookup.constants.extremes(box)]
        return (yield from self.range_of_cases(node.type, cases, branch))

    def _loop_variable(self, loop: Loop, branch: Branch) -> Work[Interval]:
        # A loop that counts down is the negation of one that counts up.
        sign, step = (1 if loop.step > 0 else -1), abs(loop.step)
        start: Interval = (yield self.range(loop.start, branch)).scaled(sign)
        stop: Interval = (yield self.range(loop.stop, branch)).scaled(sign)
        found = start.up_to(stop.shifted(-1))
        if start.is_point and step > 1:
            steps = exact.floor_divide(branch.known, found.high.minus(start.low), step)
            found = found._replace(high=start.low.plus(steps.scaled(step)))
        return found.scaled(sign)

    def range_of_cases(self, type: Type, cases: Sequence[tuple[Expr, Branch]], branch: Branch) -> Work[AnyInterval]:
        """The hull of values, each in its own branch within `branch`."""
        found: AnyInterval = None
        found_when: When = ()
        known = branch.known
        for value, inner in dict.fromkeys(cases):
            one = yield self.range(value, inner)
            when = () if inner.when == branch.when else unproved(known, inner.when)
            if found is None:
                found, found_when = one, when
            elif type.is_float:
                found = floats.hull(found, one)
            else:
                found = intervals.hull_of_cases(known, found_when, found, when, one)
                found_when = either(known, found_when, when)
        return found or zero(type)

    def enter(self, branches: list[Branch], level: Loop | Guard | Binding) -> Work[list[Branch]]:
        """The branches inside one level of a nest."""
        if isinstance(level, Binding):
            self.bindings[level.variable] = level.value
            return branches
        if isinstance(level, Loop):
            self.loops[level.variable] = level
        inside: list[Branch] = yield self.assume(branches, runs(level) if isinstance(level, Loop) else level.condition)
        return inside

    def assume(self, branches: list[Branch], condition: Expr, holds: bool = True) -> Work[list[Branch]]:
        """Branches that between them cover all of `branches` where the condition has the value `holds`."""
        if not self.follows_conditions:
            return branches
        found: list[Branch] = []
        for branch in branches:
            if (branch, condition, holds) not in self._entered:
                inside = [branch]
                for part in build.conjuncts(condition, holds):
                    outside, inside = inside, []
                    for each in outside:
                        inside += yield self._assume_one(each, part)
                self._entered[branch, condition, holds] = inside
            found += self._entered[branch, condition, holds]
        return found

    def _assume_one(self, branch: Branch, condition: Expr) -> Work[list[Branch]]:
        holds = condition.op is not Op.NOT
        test = condition if holds else condition.args[0]
        if (truth := self.fixed_range(test)) and (test.op not in COMPARISONS or test.args[0].type.is_float):
            return branch.child([_may_be(truth, holds)])
        if options := alternatives(condition):
            return (yield from self._assume_any(branch, options))
        if test.op not in COMPARISONS:
            truth = yield self.range(test, branch)
            return branch.child([_may_be(truth, holds)], [(test, Interval.between(int(holds), int(holds)))])
        a, b = (yield self.range(test.args[0], branch)), (yield self.range(test.args[1], branch))
        if test.args[0].type.is_float:
            return branch.child(limits=float_limits(test, holds, a, b))
        return (yield from self._assume_comparison(branch, test, a, b))

    def _assume_any(self, branch: Branch, options: list[Expr]) -> Work[list[Branch]]:
        if branch.cases * len(options) > _MAX_CASES:
            return [branch]
        split = replace(branch, parent=branch, cases=branch.cases * len(options))
        found: list[Branch] = []
        for option in options:
            found += yield self.assume([split], option)
        return [replace(found[0], cases=branch.cases)] if len(found) == 1 else found

    def _assume_comparison(self, branch: Branch, test: Expr, a: Interval, b: Interval) -> Work[list[Branch]]:
        """`<`, `<=` or `==`, of integers in `a` and `b`."""
        (left, right), gap, known = test.args, int(test.op is Op.LT), branch.known
        when = [b.high.minus(a.low).shifted(-gap)]
        relations = yield self.relations.ordered(left, right, gap)
        if test.op is Op.EQ:
            when.append(a.high.minus(b.low))
            relations += yield self.relations.ordered(right, left)
            sides = (left, a, b), (right, b, a)
        else:
            sides = (left, a, a.up_to(b.shifted(-gap))), (right, b, a.shifted(gap).up_to(b))
        limits = [(node, intervals.meet(known, own, limit)) for node, own, limit in sides if not self.fixed_range(node)]
        for node, limit in limits:
            if parts := remainders.as_remainder(node):
                relations += yield from self._of_dividend(*parts, limit, branch)
        return branch.child(when, limits, relations)

    def _of_dividend(self, dividend: Expr, divisor: int, remainder: Interval, branch: Branch) -> Work[list[Relation]]:
        """What the range of a remainder says of its dividend."""
        values: Interval = yield self.range(dividend, branch)
        low, high = remainders.narrowed_ends(branch.known, values, divisor, remainder.constant_range(branch.known))
        if dividend.op is Op.FLOORDIV and dividend.args[1].op is Op.CONST and (run := dividend.args[1].integer) > 0:
            dividend, low, high = dividend.args[0], low and low.scaled(run), high and high.scaled(run).shifted(run - 1)
        return (yield from self.relations.between(dividend, low, high))


def _may_be(truth: Interval, holds: bool) -> Poly:
    """0 or more if a bool in `truth` can have the value `holds`."""
    return truth.high.shifted(-1) if holds else truth.low.scaled(-1)


def runs(loop: Loop) -> Expr:
    return build.lt(loop.start, loop.stop) if loop.step > 0 else build.lt(loop.stop, loop.start)


def _apply(known: Knowledge, node: Expr, operands: list[AnyInterval]) -> AnyInterval:
    from_float = node.args[0].type.is_float
    if not (from_float or node.type.is_float):
        if node.op is Op.MUL and node.args[0] is node.args[1]:
            operands = [operations.unwrapped(known, Op.ABS, operands[:1])] * 2
        return operations.apply(known, node.op, node.type, operands)
    if node.op is Op.BITCAST or node.type is BOOL:
        return whole(node.type)
    if not from_float:
        return floats.from_integers(known, operands[0], node.type)
    if not node.type.is_float:
        return floats.to_integers(known, operands[0], node.type)
    if node.op is Op.MUL and node.args[0] is node.args[1]:
        operands = [floats.apply(Op.ABS, node.type, operands[:1])] * 2
    return floats.apply(node.op, node.type, operands, node.attr)
