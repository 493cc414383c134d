"""Runs a batch to its end: always the lowest-ranked basic block that has threads waiting, with all of them at once."""

from __future__ import annotations

from operator import attrgetter

from vecc.ir.errors import Error
from vecc.runtime.emulator.arrays import first
from vecc.runtime.emulator.batch import Batch
from vecc.runtime.emulator.blocks import BasicBlock, Operation
from vecc.runtime.emulator.group import Slot, ThreadGroup, merge, partition


class TooLong(Error):
    """A launch went past its `max_warp_instructions`."""


def run_batch(batch: Batch, group: ThreadGroup) -> None:
    batch.waiting[batch.basic_block] = [group]
    counts = batch.current.counts
    while batch.waiting:
        block = batch.basic_block = min(batch.waiting, key=attrgetter("rank"))
        group = merge(batch.waiting.pop(block))
        if block.instruction_count:
            counts.thread_instructions += block.instruction_count * len(group.threads)
            counts.warp_instructions += block.instruction_count * group.warp_count
            if counts.warp_instructions > batch.current.max_warp_instructions:
                raise TooLong(f"{batch.current.kernel} runs for more instructions than it was allowed")
        run_operations(batch, block.operations, group)
        leave_block(batch, block, group)


def leave_block(batch: Batch, block: BasicBlock, group: ThreadGroup) -> None:
    if not block.successors:
        batch.alive[group.threads] = False
    for successor, part in _branch(batch, block, group):
        batch.waiting.setdefault(successor, []).append(part)


def run_operations(batch: Batch, operations: list[Operation], group: ThreadGroup) -> None:
    registers, poison = group.registers, group.poison
    for operation in operations:
        batch.operation, batch.instruction = operation, operation.instruction
        if operation.guard:
            _run_guarded(batch, operation, operation.guard, group)
        else:
            operation.run(batch, group)
        for slot in operation.dead:
            registers.pop(slot, None)
            if poison:
                poison.pop(slot, None)


def _run_guarded(batch: Batch, operation: Operation, guard: Slot, group: ThreadGroup) -> None:
    batch.require_defined(group, guard, "branches on")
    enabled = group.registers[guard]
    if enabled.all():
        operation.run(batch, group)
    elif enabled.any():
        group.run_in_parts(
            enabled, operation.reads, operation.writes, lambda on, part: operation.run(batch, part) if on else None
        )


def _branch(batch: Batch, block: BasicBlock, group: ThreadGroup) -> list[tuple[BasicBlock, ThreadGroup]]:
    successors = block.successors
    if not block.selector or not block.branch:
        return [(successor, group) for successor in successors]
    batch.instruction = block.branch
    batch.require_defined(group, block.selector, "branches on")
    choices = group.registers[block.selector]
    low, high = int(choices.min()), int(choices.max())
    if high >= len(successors):
        raise batch.fault(group, first(choices == high)[0], f"takes branch {high} of a table of {len(successors)}")
    if low == high:
        return [(successors[low], group.keep(successors[low].live))]
    return [(successors[choice], group.select(rows, successors[choice].live)) for choice, rows in partition(choices)]
