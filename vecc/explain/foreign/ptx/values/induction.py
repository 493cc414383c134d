"""How a register changes as a loop goes round."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from vecc.explain.foreign.ptx.values.ssa import SsaValue

_LONGEST_CHAIN = 1000
"""Past this many values a register counts as not followed, so that time stays linear."""


class Recurrence(NamedTuple):
    """The register holds one of `starts`, plus some number of each of `steps`."""

    starts: list[SsaValue]
    steps: list[SsaValue]
    """Each is an `add`, `sub` or `mad`; `carriers` tells which of its inputs is the register itself."""
    carriers: set[SsaValue]
    is_regular: bool
    """Whether there is one start, and each turn of the loop takes each step once."""


def recurrence(join: SsaValue) -> Recurrence | None:
    """None unless the loop only adds to the register, or resets it to something from before the loop."""
    if (carriers := _carriers(join)) is None:
        return None
    starts: dict[SsaValue, None] = {}
    steps, choices = [], 0
    for value in carriers:
        if value.opcode in ("add", "sub", "mad"):
            if sum(source in carriers for source in value.inputs) != 1:
                return None
            steps.append(value)
        else:
            choices += len(set(_passed_on(value))) - 1
            starts.update((source, None) for source in _passed_on(value) if source not in carriers)
    if not starts or any(start.order >= join.order and not _is_constant(start) for start in starts):
        return None
    has_one_join = all(value is join or value.kind != "join" for value in carriers)
    return Recurrence(list(starts), steps, set(carriers), choices == 1 and has_one_join)


def _carriers(join: SsaValue) -> dict[SsaValue, None] | None:
    """The values that the register passes through on its way round the loop. None if they are too many."""
    users: defaultdict[SsaValue, list[SsaValue]] = defaultdict(list)
    stack = [join]
    while stack:
        value = stack.pop()
        for source in _passed_on(value):
            if source not in users and source is not join and source.order >= join.order:
                stack.append(source)
            users[source].append(value)
        if len(users) > _LONGEST_CHAIN:
            return None
    # Of all that flows into the register, these are the values that it also flows into.
    carriers, stack = {join: None}, [join]
    while stack:
        fresh = [user for user in users.get(stack.pop(), ()) if user not in carriers]
        carriers.update(dict.fromkeys(fresh))
        stack += fresh
    return carriers


def _is_constant(value: SsaValue) -> bool:
    return value.opcode == "mov" and all(source.order == 0 for source in value.inputs)


def _passed_on(value: SsaValue) -> list[SsaValue]:
    """The inputs that the value may equal, give or take what is added."""
    if value.kind == "join":
        return value.inputs
    if value.kind == "guarded":
        return value.inputs[1:]
    if not value.instruction or not _is_plain(value.instruction.modifiers):
        return []
    if value.operand != value.instruction.operands[0]:
        return []
    match value.opcode, value.inputs:
        case ("mov", [_]) | ("add", [_, _]):
            return value.inputs
        case ("sub", [first, _]):
            return [first]
        case ("mad", [_, _, addend]):
            return [addend]
        case ("selp", [first, second, _]):
            return [first, second]
    return []


def _is_plain(modifiers: tuple[str, ...]) -> bool:
    return bool(modifiers) and modifiers[-1][0] in "bsu" and modifiers[-1][1:].isdigit() and "sat" not in modifiers
