"""What keeps two neighbouring instructions apart, other than alignment: guards, wrapping, and accesses in between."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from vecc.analysis.index.congruence import ANY, Congruence
from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.poly import Poly, Terms
from vecc.explain.foreign.ptx.grouping import Lane
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.integers import rewrapped
from vecc.explain.foreign.ptx.values.ssa import Test
from vecc.ir.build import conjuncts
from vecc.ir.expr import Expr, Op
from vecc.ptx.flow import ENTRY

Guard = frozenset[Expr | int]
"""Conditions that must all hold. A region's number stands for one that is not a single test."""

_MAX_NESTING = 40
"""Guards further out than this go unexamined, so that a long chain of early exits takes linear time."""


class Neighbourhood:
    """All of a function's lanes, filed so that a group can ask about the others."""

    def __init__(self, lanes: Sequence[Lane], evaluator: Evaluator) -> None:
        self._evaluator, self._flow = evaluator, evaluator.graph.flow
        self._rivals: defaultdict[tuple[str, bool], list[Lane]] = defaultdict(list)
        """By space, and by whether loads count too."""
        self._witnesses: dict[tuple[Terms, int, int, Test | None], Congruence] = {}
        for lane in lanes:
            site, space = lane.site, lane.site.operation.space
            if not _is_read_only(lane):
                for other in ("global", "shared", "local", "generic") if space == "generic" else (space, "generic"):
                    self._rivals[other, True].append(lane)
                    self._rivals[other, False] += [lane] * (site.operation.kind != "load")
            key = (lane.written.terms, self._flow.loop[site.block], self._flow.region[site.block], site.guard)
            self._witnesses[key] = max(self._witnesses.get(key, ANY), Congruence.of(lane.width, -lane.offset))

    def proven_alignment(self, lanes: Sequence[Lane]) -> Congruence:
        """Of the lanes' common terms. A misaligned instruction faults, so a wide one that runs with them is proof."""
        site, terms = lanes[0].site, lanes[0].written.terms
        guards = {None, site.guard if all(lane.site.guard == site.guard for lane in lanes) else None}
        regions = self._outwards(self._common_region(lanes))
        keys = [(terms, self._flow.loop[site.block], region, guard) for region in regions for guard in guards]
        return max(self._witnesses.get(key, ANY) for key in keys)

    def guards(self, lanes: Sequence[Lane]) -> list[Guard]:
        """For each lane, the conditions that it runs under, but for those well outside all of them."""
        if len({(self._flow.region[lane.site.block], lane.site.guard) for lane in lanes}) == 1:
            return [frozenset()] * len(lanes)
        common, guards = self._common_region(lanes), []
        for lane in lanes:
            parts: list[Expr | int] = [*self._conditions(lane.site.guard)]
            for region in self._outwards(self._flow.region[lane.site.block], common):
                test = self._evaluator.graph.entry_test(region)
                parts += self._conditions(test) if test else [region]
            guards.append(frozenset(parts))
        return guards

    def _conditions(self, test: Test | None) -> list[Expr]:
        return conjuncts(self._evaluator.condition(test)) if test else []

    def _outwards(self, region: int, last: int = ENTRY) -> Iterator[int]:
        for _ in range(_MAX_NESTING):
            yield region
            if region <= last:
                return
            region = self._flow.enclosing(region)

    def _common_region(self, lanes: Sequence[Lane]) -> int:
        common, *others = {self._flow.region[lane.site.block] for lane in lanes}
        for other in others:
            while common != other:
                common, other = min(common, other), self._flow.enclosing(max(common, other))
        return common

    def obstacles(self, lanes: Sequence[Lane], knows_buffers: bool = True) -> list[Lane | None]:
        """For each lane, an access since the lane before that neither of the two can be moved across."""
        operation = lanes[0].site.operation
        rivals = self._rivals[operation.space, operation.kind != "load"]
        found: list[Lane | None] = [None]
        for earlier, later in pairwise(lanes):
            moved = later if operation.kind == "load" else earlier
            start = bisect(rivals, earlier.site.position, key=_position)
            stop = start if _is_read_only(moved) else bisect(rivals, later.site.position - 1, key=_position)
            between = (rivals[n] for n in range(start, stop) if self._is_between(earlier, rivals[n], later))
            found.append(next((rival for rival in between if self._may_overlap(moved, rival, knows_buffers)), None))
        return found

    def _is_between(self, *lanes: Lane) -> bool:
        return all(self._flow.leads_to(a.site.block, b.site.block) for a, b in pairwise(lanes))

    def _may_overlap(self, a: Lane, b: Lane, knows_buffers: bool) -> bool:
        if a.written.terms == b.written.terms:
            return a.offset < b.offset + b.width and b.offset < a.offset + a.width
        if not knows_buffers or a.pointer is b.pointer or not a.pointer or not b.pointer:
            return True
        signature, pointers = self._evaluator.signature, (a.pointer, b.pointer)
        # Every dynamic shared array starts at the same address.
        are_variables = all(each in signature.symbols for each in pointers)
        if are_variables and any(signature.symbols[each].count for each in pointers):
            return False
        return not any(each in signature.arguments and signature.arguments[each].no_alias for each in pointers)


def _position(lane: Lane) -> int:
    return lane.site.position


def _is_read_only(lane: Lane) -> bool:
    return "nc" in lane.site.instruction.modifiers or lane.site.instruction.opcode == "ldu"


def slack(condition: Expr | int, known: Knowledge) -> Poly | None:
    """For `<` or `<=`, what must be 0 or more."""
    if isinstance(condition, int) or condition.op not in (Op.LT, Op.LE):
        return None
    low, high = (rewrapped(known.poly(_uncast(side)), known) for side in condition.args)
    return high.minus(low).shifted(-(condition.op is Op.LT))


def _uncast(side: Expr) -> Expr:
    return side.args[0] if side.op is Op.CAST and side.type.bits == 64 else side


def condition_key(condition: Expr | int, known: Knowledge) -> Hashable:
    """Equal for conditions that agree: `4*x < n` and `4*x + 3 < n` do once `n` is a multiple of 4. None if true."""
    if (room := slack(condition, known)) is None:
        return condition
    if known.poly_range(room)[0] >= 0:
        return None
    return room.shifted(-known.congruence(room).modulo(1 << 32).remainder)
