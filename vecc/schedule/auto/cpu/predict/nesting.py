"""The loops around a body, sorted into those that repeat its code and those that are written out in it."""

from __future__ import annotations

from collections.abc import Collection
from math import prod

from vecc.ir.expr import Expr
from vecc.ir.stmt import WRITTEN_OUT, LoopKind
from vecc.schedule.auto.features.footprints import values_of
from vecc.schedule.auto.features.placed import Placed


class Nesting:
    def __init__(self, placed: Placed, at_edge: bool = False) -> None:
        """At an edge there are no lanes, and independent iterations take turns."""
        written_out = [
            loop for loop in placed.path if loop.leaf.kind in ((LoopKind.UNROLL,) if at_edge else WRITTEN_OUT)
        ]
        self.serial = [loop for loop in placed.path if loop not in written_out]
        self.vector = [loop for loop in written_out if loop.leaf.kind is LoopKind.VECTOR]
        self.unrolled = [loop for loop in written_out if loop not in self.vector]
        self.lane_pieces, self.copy_pieces = placed.pieces(self.vector), placed.pieces(self.unrolled)
        self.lanes, self.copies = values_of(self.lane_pieces), values_of(self.copy_pieces)
        """How many values of each variable one trip takes."""
        self.copies = placed.body.terms_in(self.copies, unshared=self.lanes)
        self._moved = [{piece.variable for piece in placed.pieces([loop])} for loop in self.serial]
        self.trips = prod(loop.extent for loop in self.serial)

    def lanes_of(self, variables: Collection[Expr]) -> float:
        return prod(count for variable, count in self.lanes.items() if variable in variables)

    def share_of_trips(self, variables: Collection[Expr]) -> float:
        """Of the trips, those in which something that uses only these variables is computed: it leaves other loops."""
        share = 1.0
        for loop, moved in zip(reversed(self.serial), reversed(self._moved), strict=True):
            if loop.extent > 1 and not moved.isdisjoint(variables):
                break
            share /= loop.extent
        return share
