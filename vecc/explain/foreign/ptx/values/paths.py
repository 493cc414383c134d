"""The condition under which a thread runs an instruction."""

from __future__ import annotations

from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.ssa import MemoryUse, Test
from vecc.ir.build import all_of, any_of
from vecc.ir.expr import TRUE, Expr, Role, var
from vecc.ir.types import BOOL
from vecc.ptx.flow import ENTRY

UNDECIDED = var("undecided", Role.DATA, BOOL)
"""Stands for a condition that is not followed."""
_MAX_DEPTH = 120
"""A deeper condition is not followed, so that a long chain of early exits takes linear time."""


class Paths:
    """Inside a loop, a condition is for the turn that the loop's counter names, given that the loop gets that far."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._flow = evaluator, evaluator.graph.flow
        self._conditions = {ENTRY: TRUE}

    def to_site(self, site: MemoryUse) -> Expr:
        return all_of([self._to_block(site.block), self._evaluator.condition(site.guard) if site.guard else TRUE])

    def to_next_turn(self, header: int) -> Expr:
        return any_of(self._along(latch, header) for latch in self._latches(header))

    def is_in_loop(self, block: int, header: int) -> bool:
        flow = self._flow
        return flow.dominates(header, block) and any(flow.leads_to(block, latch) for latch in self._latches(header))

    def _latches(self, header: int) -> list[int]:
        return [each for each in self._flow.predecessors[header] if each >= header]

    def _to_block(self, wanted: int) -> Expr:
        waiting = [wanted]
        while waiting:
            block = waiting.pop()
            if block in self._conditions:
                continue
            follows = self._follows_its_dominator(block)
            sources = [self._flow.dominator[block]] if follows else self._flow.entrances(block)
            if missing := [each for each in sources if each not in self._conditions]:
                waiting += [block, *missing]
                continue
            condition = self._conditions[sources[0]] if follows else any_of(self._along(x, block) for x in sources)
            self._conditions[block] = condition if condition.depth < _MAX_DEPTH else UNDECIDED
        return self._conditions[wanted]

    def _follows_its_dominator(self, block: int) -> bool:
        """Whether every path from there comes here, and in the same turn of the loop around it."""
        flow = self._flow
        in_every_turn = all(flow.dominates(block, latch) for latch in self._latches(flow.loop[block]))
        return flow.region[block] != block and in_every_turn

    def _along(self, source: int, target: int) -> Expr:
        flow, reached = self._flow, self._to_block(source)
        if target == flow.successors[source][0] and (source == ENTRY or len(flow.successors[source]) == 1):
            return reached
        taken, guard = flow.decision(source, target), self._evaluator.graph.branches.get(source)
        if taken is None or guard is None:
            return all_of([reached, UNDECIDED])
        return all_of([reached, self._evaluator.condition(Test(guard.value, guard.holds == taken))])
