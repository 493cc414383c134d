"""How often the average warp runs each block of a kernel, estimated from its branches and loops alone."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add, mul

from vecc.explain.foreign.ptx.edges import LARGEST_QUICK_ANGLES
from vecc.explain.foreign.ptx.usage.probe import Probe
from vecc.explain.foreign.ptx.values.evaluate import Evaluator
from vecc.explain.foreign.ptx.values.ssa import MemoryUse, Test
from vecc.ir.expr import COMPARISONS, Expr, Op, Role, variables, walk
from vecc.ir.types import BOOL
from vecc.ptx import Identifier, Instruction
from vecc.ptx.flow import ENTRY
from vecc.ptx.graphs import loop_body

Chances = tuple[float, ...]
"""For each thread of a `Probe`."""

_EVEN, _RARE = 0.5, 1 / 64
"""The chance of a branch that nothing decides, and that of an edge or a remainder."""
_UNKNOWN_TURNS, _RUN_TIME_TURNS, _MOST_TURNS = 16, 128, 1024
"""Of a loop that data ends, of one that an argument ends, and the most that a constant bound counts for.

They lean towards long loops, so that a prologue or a last store is not taken for the kernel's work.
"""
_MOST_RUNS = 1e12
_REPORTING_CALLS = ("vprintf", "__assertfail")


class Frequency:
    """Each thread has a chance of reaching a block on a turn of the loops around it, and each loop has its turns."""

    def __init__(self, evaluator: Evaluator, shape: Sequence[int]) -> None:
        self._evaluator, self._graph, self._flow = evaluator, evaluator.graph, evaluator.graph.flow
        self._first, self._second = Probe(evaluator, shape, turn=0), Probe(evaluator, shape, turn=1)
        self._odds: dict[Expr, Chances] = {}
        self._bodies = {header: loop_body(header, self._flow.predecessors) for header in self._flow.headers}
        self.fixed_loops: set[int] = set()
        """The headers of those whose number of turns is a constant."""
        self._turns = [1.0] * len(self._flow.successors)
        for header, body in self._bodies.items():
            turns = self._turns_of(header)
            for block in body:
                self._turns[block] = min(_MOST_RUNS, self._turns[block] * turns)
        self._cold = self._cold_blocks()
        self._chances = [self._all(1)]
        for block in range(1, len(self._turns)):
            self._chances.append(self._reaching(block))

    def of_block(self, block: int, guard: Test | None = None) -> float:
        """A warp runs what either of its two threads does."""
        chances = tuple(map(mul, self._chances[block], self._passing(guard))) if guard else self._chances[block]
        return self._turns[block] * 2 * sum(map(max, chances[::2], chances[1::2])) / len(chances)

    def of_site(self, site: MemoryUse) -> float:
        return self.of_block(site.block, site.guard)

    def _all(self, chance: float) -> Chances:
        return (chance,) * self._first.threads

    def _reaching(self, block: int) -> Chances:
        flow = self._flow
        if block in self._cold:
            return self._all(0)
        if flow.region[block] != block:
            return self._chances[flow.region[block]]
        total = self._all(0)
        for source in flow.entrances(block):
            total = tuple(map(add, total, map(mul, self._chances[source], self._along(source, block))))
        return tuple(map(min, total, self._chances[flow.dominator[block]]))

    def _along(self, source: int, target: int) -> Chances:
        """A thread that enters a loop both stays in it and, in the end, leaves it."""
        flow, test = self._flow, self._graph.branches.get(source)
        exits, body = flow.successors[source], self._bodies.get(flow.loop[source])
        if source == ENTRY or self._cold.intersection(exits) or (body and not body.issuperset(exits)):
            return self._all(1)
        if (taken := flow.decision(source, target)) is None or test is None:
            return self._all(1 / len(exits))
        return self._passing(Test(test.value, test.holds == taken))

    def _passing(self, test: Test) -> Chances:
        if (made := test.value.instruction) and made.opcode == "setp" and made.operands[-1] in LARGEST_QUICK_ANGLES:
            return self._all(test.holds == made.mnemonic.startswith("setp.l"))
        condition, odds = self._evaluator.condition(test), self._odds
        for node in walk([condition], lambda node: node in odds or node.type is not BOOL):
            odds[node] = self._combined(node) if node.op in (Op.AND, Op.OR, Op.NOT) else self._holding(node)
        return odds[condition]

    def _combined(self, node: Expr) -> Chances:
        first, second = self._odds[node.args[0]], self._odds[node.args[-1]]
        if node.op is Op.NOT:
            return tuple(1 - each for each in first)
        return tuple(a * b if node.op is Op.AND else a + b - a * b for a, b in zip(first, second, strict=True))

    def _holding(self, condition: Expr) -> Chances:
        used = variables(condition)
        roles = {each.symbol.role for each in used}
        is_of_arguments = bool(roles & {Role.PARAMETER, Role.ADDRESS})
        if is_of_arguments and _tests_a_remainder(condition):
            return self._all(1 - _RARE if condition.op is Op.EQ else _RARE)
        if used and not roles & {Role.THREAD, Role.BLOCK} and not self._is_entry_to_a_range(condition, used):
            return self._all(_EVEN)  # A mode, or a case for some turns of a loop.
        doubt = _RARE if is_of_arguments or Role.BLOCK in roles else 0
        outcomes = self._first.spread(self._first.value(condition))
        return tuple(_EVEN if each is None else 1 - doubt if each else doubt for each in outcomes)

    def _is_entry_to_a_range(self, condition: Expr, used: list[Expr]) -> bool:
        """Like `n > 0`, which the compiler tests before a loop to `n`."""
        is_of_one_size = len(used) == 1 and used[0] in self._evaluator.signature.arguments
        return is_of_one_size and condition.op in (Op.LT, Op.LE)

    def _turns_of(self, header: int) -> float:
        flow, body = self._flow, self._bodies[header]
        exits = (b for b in body if b in self._graph.branches and not body.issuperset(flow.successors[b]))
        tests = (self._evaluator.condition(self._graph.branches[b]) for b in exits if flow.loop[b] == header)
        comparisons = (node for node in walk(list(tests), lambda x: x.type is not BOOL) if node.op in COMPARISONS)
        counts = [count for each in comparisons if (count := self._turns_until(each, header))]
        return min(counts, default=_UNKNOWN_TURNS)

    def _turns_until(self, comparison: Expr, header: int) -> float | None:
        """Until its two sides meet, if they come closer by a constant on each turn."""
        used = variables(comparison)
        if not any(self._evaluator.turns.get(each) == header for each in used):
            return None
        a, b, c, d = (probe.value(side)[0] for probe in (self._first, self._second) for side in comparison.args)
        if a is None or b is None or c is None or d is None or (step := (a - b) - (c - d)) == 0:
            return None
        turns = max(1, (a - b) // step + 1)
        if any(each in self._evaluator.signature.arguments for each in used):
            return min(turns, _RUN_TIME_TURNS)
        if all(self._evaluator.turns.get(each) == header for each in used):
            self.fixed_loops.add(header)
        return min(turns, _MOST_TURNS)

    def _cold_blocks(self) -> set[int]:
        """Those that lead to the report of an error."""
        blocks = enumerate(self._flow.instructions)
        return {self._flow.region[block] for block, code in blocks if any(map(_reports_an_error, code))} - {ENTRY}


def _reports_an_error(instruction: Instruction) -> bool:
    if instruction.opcode not in ("call", "trap") or instruction.predicate:
        return False
    callees = (each.name for each in instruction.operands if isinstance(each, Identifier))
    return instruction.opcode == "trap" or any(name in _REPORTING_CALLS for name in callees)


def _tests_a_remainder(condition: Expr) -> bool:
    """Like `n % 4 == 0`, which picks the aligned path, or skips the turns that unrolling left over."""
    if condition.op not in (Op.EQ, Op.NE):
        return False
    rest, zero = sorted(condition.args, key=lambda side: side.op is Op.CONST)
    is_remainder = rest.op is Op.MOD or (rest.op is Op.MATH and rest.function == "rem")
    return is_remainder and rest.args[1].op is Op.CONST and zero.op is Op.CONST and zero.integer == 0
