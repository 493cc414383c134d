"""The chains that one block runs."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from msgspec import Struct

from vecc.ir.expr import ONE, ZERO, Expr, const
from vecc.ir.stmt import Block, For, LoopKind
from vecc.lower.nests.scans.steps import Point, evaluated


class BlockChains(Struct, frozen=True):
    """The schedule's loops over threads tell them apart."""

    values: Point
    """Each of the stage's chain variables, in terms of those loops and the ones outside them."""
    variables: Sequence[Expr]
    extents: Sequence[int]
    valid: Expr
    """Whether the chain exists, and is not past the end of a split."""
    outer: int
    """How many of the loops come before that of the steps."""

    @property
    def count(self) -> int:
        return prod(self.extents)

    def at(self, coordinates: Sequence[Expr]) -> tuple[dict[Expr, Expr], Expr]:
        """The values of one chain, and whether it exists."""
        valid, *values = evaluated(
            [self.valid, *self.values.values()], dict(zip(self.variables, coordinates, strict=True))
        )
        return dict(zip(self.values, values, strict=True)), valid


def on_threads(thread: Expr, count: int, body: Block) -> Block:
    return (For(thread, ZERO, const(count), ONE, body, LoopKind.THREAD, tests_itself=True),)
