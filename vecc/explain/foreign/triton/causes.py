"""Why Triton left a load or a store narrow: the fewest things that would have to differ for it to go wide."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

from vecc.explain.foreign.triton.axes import HINT, Supposed, ancestors, evaluate, is_followed, lanes_of, longest_run
from vecc.explain.foreign.triton.ttir import Transfer, TtirValue

WIDEST_BYTES = 16
Role = Literal["base", "stride", "offset", "mask"]
_SCALING = frozenset(("arith.muli", "arith.shli", "arith.divsi", "arith.divui", "arith.remsi", "arith.remui"))
_COPIES = frozenset(("tt.splat", "tt.broadcast", "tt.expand_dims", "arith.extsi", "arith.extui", "arith.trunci"))
_BLAME = {"argument": 3, "arith.constant": 2, "tt.load": 1, "tt.get_program_id": -1}
"""Where either of two values would do, as in `row * stride`, the one with more is named. A user can change it."""
_MOST_SUSPECTS = 64


class Culprit(NamedTuple):
    """A value that Triton does not know to be a multiple of enough."""

    value: TtirValue
    role: Role


class Causes(NamedTuple):
    lanes: int
    """The elements that an instruction would move without them, if the block were large enough."""
    culprits: list[Culprit]
    factor: TtirValue | None = None
    """A stride that keeps the elements from being neighbours."""


class Inquiry:
    """Into one load or store."""

    def __init__(self, transfer: Transfer, threads: int) -> None:
        self.transfer, self.threads = transfer, threads
        self.elements_each = max(1, prod(transfer.shape) // threads)
        self._most_lanes = max(1, WIDEST_BYTES // transfer.element_bytes)
        self._values = ancestors(filter(None, (transfer.pointer, transfer.mask)))
        self._known = evaluate(self._values, Supposed())

    @property
    def width_bytes(self) -> int:
        """What Triton should have chosen."""
        return (
            min(lanes_of(self.transfer, self._known), self._most_lanes, self.elements_each)
            * self.transfer.element_bytes
        )

    @cached_property
    def buffers(self) -> list[TtirValue]:
        return [each for each, role in self._roles.items() if role == "base" and each.op == "argument"]

    @property
    def is_gathered(self) -> bool:
        """Whether each element's address has a loaded value of its own."""
        loads = (each for each, role in self._roles.items() if each.op == "tt.load" and role != "mask")
        return any(prod(each.shape) == prod(self.transfer.shape) for each in loads)

    def has_whole_blocks(self, bound: TtirValue) -> bool:
        """Whether what is compared with it moves with the program or a loop, so that most blocks may be inside."""
        comparisons = (ancestors([each]) for each in self._roles if each.op == "arith.cmpi")
        return any(x.op in ("tt.get_program_id", "counter") for each in comparisons if bound in each for x in each)

    @cached_property
    def is_only_masked(self) -> bool:
        """Whether it would be wider without its mask."""
        return lanes_of(self.transfer._replace(mask=None), self._known) > lanes_of(self.transfer, self._known)

    @cached_property
    def causes(self) -> Causes:
        suspects = sorted(self._suspects(), key=lambda each: _BLAME.get(each.op, 0))[-_MOST_SUSPECTS:]
        best = Supposed(frozenset(suspects))
        if self._contiguity(best)[0] == 1:
            return self._stride_between_elements(best)
        lanes = self._lanes(best)
        for suspect in suspects:
            fewer = Supposed(set(best.multiples) - {suspect})
            best = fewer if self._lanes(fewer) == lanes else best
        culprits = [Culprit(each, self._roles[each]) for each in reversed(suspects) if each in best.multiples]
        return Causes(lanes, sorted(culprits, key=lambda each: each.role == "mask"))

    def _stride_between_elements(self, aligned: Supposed) -> Causes:
        scaling = max(self._scalings(), key=lambda x: self._contiguity(aligned._replace(unscaled=x)), default=None)
        if not scaling or (run := self._contiguity(aligned._replace(unscaled=scaling))[0]) == 1:
            return Causes(1, [])
        product, position = scaling
        return Causes(min(run, self._most_lanes), [], _original(product.operands[position]))

    def _lanes(self, supposed: Supposed) -> int:
        return min(self._most_lanes, lanes_of(self.transfer, evaluate(self._values, supposed)))

    def _contiguity(self, supposed: Supposed) -> tuple[int, int]:
        return longest_run(self.transfer, evaluate(self._values, supposed))

    def _suspects(self) -> Iterator[TtirValue]:
        """The values at which Triton's knowledge starts, or is lost."""
        for value in self._roles:
            is_start = value.op in _BLAME or not is_followed(value) or value.op in ("arith.divsi", "arith.remsi")
            axes = self._known[value].axes if value in self._known else ()
            if is_start and all(x.contiguity == 1 for x in axes) and any(x.divisibility < HINT for x in axes):
                if value.op in _BLAME or prod(value.shape) == 1:
                    yield value

    def _scalings(self) -> Iterator[tuple[TtirValue, int]]:
        """Each product in the address of a tensor and one number, with the position of that number."""
        for value, role in self._roles.items():
            if value.op == "arith.muli" and role != "mask" and prod(value.shape) > 1:
                for position, factor in enumerate(map(_original, value.operands)):
                    if factor.op == "arith.constant" or prod(factor.shape) == 1:
                        yield value, position

    @cached_property
    def _roles(self) -> dict[TtirValue, Role]:
        """A value that is in both the address and the mask counts for the address."""
        roles: dict[TtirValue, Role] = {}
        waiting: list[tuple[TtirValue, Role]] = [(self.transfer.mask, "mask")] if self.transfer.mask else []
        waiting.append((self.transfer.pointer, "base"))
        while waiting:
            value, role = waiting.pop()
            if value in roles and (roles[value], role) != ("offset", "stride"):
                continue
            roles[value] = role
            if is_followed(value) and value.op != "tt.load":
                waiting += ((each, _role_of(value, n, role)) for n, each in enumerate(value.operands))
        return roles


def _role_of(user: TtirValue, position: int, role: Role) -> Role:
    """Of an operand, given that of the value which uses it."""
    if role == "base":
        return "offset" if (user.op, position) in (("tt.addptr", 1), ("arith.select", 0)) else role
    return "stride" if role == "offset" and user.op in _SCALING else role


def _original(value: TtirValue) -> TtirValue:
    while value.op in _COPIES and value.operands:
        value = value.operands[0]
    return value
