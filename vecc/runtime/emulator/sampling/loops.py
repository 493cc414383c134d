"""A kernel's loops, and how many turns each has left.

Both are found by watching. A register that grew by the same step in each of the last turns is an induction variable.
If the two sides of a comparison that can end the loop drew closer at a steady rate, they will meet at a known turn.
"""

from __future__ import annotations

from collections import deque

import numpy as np
from msgspec import Struct

from vecc.runtime.emulator.arrays import Array
from vecc.runtime.emulator.blocks import BasicBlock, Operation
from vecc.runtime.emulator.forms.form import as_integers
from vecc.runtime.emulator.group import Slot, ThreadGroup

WATCHED_TURNS = 3
"""The fewest that tell a steady rate from chance."""


class PtxLoop(Struct, eq=False):
    header: BasicBlock
    lines: frozenset[int]
    """Of its instructions that lie in no deeper loop."""
    tests: list[Operation]
    """The comparisons of integers that decide whether it ends."""
    way_out: BasicBlock | None

    def holds(self, block: BasicBlock) -> bool:
        return self.header.latch is not None and self.header.rank <= block.rank <= self.header.latch.rank


def find_loops(ranked: list[BasicBlock]) -> dict[BasicBlock, PtxLoop]:
    """By header. `ranked` is all of a kernel's blocks, in order of rank."""
    loops: dict[BasicBlock, PtxLoop] = {}
    in_deeper: set[BasicBlock] = set()
    for header in reversed(ranked):
        if latch := header.latch:
            body = [block for block in ranked if header.rank <= block.rank <= latch.rank]
            inside = set(body)
            exits = [(block, after) for block in body for after in block.successors if after not in inside]
            tests = _comparisons_behind([block.selector for block, _ in exits if block.selector], body)
            lines = frozenset(line for block in inside - in_deeper for line in lines_of(block))
            loops[header] = PtxLoop(header, lines, tests, exits[-1][1] if exits else None)
            in_deeper |= inside
    return loops


def lines_of(block: BasicBlock) -> frozenset[int]:
    lines = [operation.instruction.line for operation in block.operations]
    return frozenset([*lines, block.branch.line] if block.branch else lines)


def _comparisons_behind(predicates: list[Slot], body: list[BasicBlock]) -> list[Operation]:
    writers: dict[Slot, list[Operation]] = {}
    for operation in (operation for block in body for operation in block.operations):
        for slot in operation.writes:
            writers.setdefault(slot, []).append(operation)
    found = []
    while predicates:
        for operation in writers.pop(predicates.pop(), ()):
            predicates += [slot for slot in operation.reads if slot.default.dtype == bool]
            instruction = operation.instruction
            if instruction.opcode == "setp" and len(operation.reads) > 1 and instruction.types[0][1:].isdigit():
                found += [operation] if instruction.types[0][0] in "bsu" else []
    return list(dict.fromkeys(found))


class History:
    """The last few turns of one run of a loop."""

    def __init__(self, loop: PtxLoop, all_threads: int) -> None:
        self._loop, self._all_threads = loop, all_threads
        self._starts: deque[tuple[Array, dict[Slot, Array]]] = deque(maxlen=WATCHED_TURNS)
        self._sides: deque[dict[Operation, tuple[Array, Array, Array]]] = deque(maxlen=WATCHED_TURNS)

    def begin_turn(self, group: ThreadGroup) -> None:
        self._starts.append((group.threads, dict(group.registers)))
        self._sides.append({})

    def note_test(self, test: Operation, group: ThreadGroup) -> None:
        """Just before it runs."""
        self._sides[-1][test] = (group.threads, group.registers[test.reads[0]], group.registers[test.reads[1]])

    def turns_left(self, group: ThreadGroup) -> Array:
        """At the start of a turn: the fewest that each thread has yet to begin, or infinity if that is unknown."""
        left = np.full(len(group.threads), np.inf)
        for test in self._loop.tests:
            if all(test in sides for sides in self._sides):
                first, second, last = (self._gap(test, *sides[test])[group.threads] for sides in self._sides)
                turns = last / (second - last)
                meets = (last - second == second - first) & (turns >= 0)
                if {"eq", "ne"} & set(test.instruction.modifiers):
                    meets &= turns == np.floor(turns)
                left = np.where(meets, np.minimum(left, np.ceil(turns)), left)
        return left

    def steps(self, group: ThreadGroup) -> dict[Slot, Array]:
        """At the start of a turn: what a turn adds to each induction variable, for each thread of the sample."""
        earlier = [(np.searchsorted(threads, group.threads), registers) for threads, registers in self._starts][-2:]
        steps = {}
        for slot, now in group.registers.items():
            if now.dtype != bool and all(registers.get(slot, now) is not now for _, registers in earlier):
                first, second = (_at(registers[slot], rows) for rows, registers in earlier)
                if (now - second == second - first).all():
                    steps[slot] = np.zeros(self._all_threads, now.dtype)
                    steps[slot][group.threads] = now - second
        return steps

    def _gap(self, test: Operation, threads: Array, left: Array, right: Array) -> Array:
        """NaN for the threads that did not run the test."""
        type = test.instruction.types[0]
        gaps = np.full(self._all_threads, np.nan)
        if type[0] == "b" or {"eq", "ne"} & set(test.instruction.modifiers):
            gaps[threads] = as_integers(left - right, f"s{type[1:]}")
        else:
            gaps[threads] = as_integers(left, type).astype(np.int64) - as_integers(right, type).astype(np.int64)
        return gaps


def _at(values: Array, rows: Array) -> Array:
    return values if len(values) == 1 else values.take(rows, mode="clip")
