"""One thread's share of a stage's points, as directives."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from vecc.ir.access import Blocker
from vecc.ir.expr import Expr
from vecc.schedule.auto.choice import USUAL_VECTOR_BYTES, ChosenLoops, part_of, why_scalar
from vecc.schedule.auto.gpu.points.axes import PointAxes

FEWER_LANES = Blocker("slower", "with one point in each thread, a warp reads fewer lines or the grid is fuller")

Spacing = Literal["together", "overlapping", "a warp apart", "in step"]
"""How a thread's copies lie along their variable.

Together they share reads. Overlapping is the same, but the last strip moves back until it is whole. A warp apart, each
instruction of a warp covers neighbours. In step, they are 16 rows apart, and so equally misaligned whatever the pitch,
which lets a thread peel once for all of them.
"""


class Copies(Struct, frozen=True):
    variable: Expr
    count: int
    spacing: Spacing = "together"

    def add_to(self, choice: ChosenLoops, warp_threads: int) -> None:
        v = self.variable
        if self.spacing == "a warp apart":
            inner, copy, thread = (part_of(v, part) for part in ("inner", "copy", "thread"))
            choice.add("split", v, v, inner, self.count * warp_threads)
            choice.add("split", inner, copy, thread, warp_threads)
            choice.add("fuse", v, thread, v)
            choice.add("unroll", copy)
            return
        if self.spacing == "in step":
            choice.add("split", v, v, part_of(v, "phase"), USUAL_VECTOR_BYTES)
        choice.add("unroll", v, self.count, **{"tail": "shift_inwards"} if self.spacing == "overlapping" else {})


class ThreadWork(Struct, frozen=True):
    lanes: int = 1
    """Along `x`: pixels, or elements if the channels are merged into it."""
    tail: Literal["spread", "peel"] = "spread"
    copies: Copies | None = None
    whole: tuple[Expr, ...] = ()
    """The short outer variables of which a thread takes every value."""
    channels: Literal["in the thread", "merged", "on threads"] = "in the thread"

    @property
    def label(self) -> str:
        parts = [f"{self.lanes} lanes" if self.lanes > 1 else "scalars", *["peeled"] * (self.tail == "peel")]
        if self.copies:
            parts.append(f"{self.copies.count} of {self.copies.variable.symbol.name} {self.copies.spacing}")
        parts += [f"all of {each.symbol.name}" for each in self.whole]
        return ", ".join(parts + [f"channels {self.channels}"] * (self.channels != "in the thread"))

    def tile(self, axes: PointAxes) -> dict[Expr, int]:
        found = {each: axes.constants[each] for each in self.whole}
        found[axes.x] = -(-self.lanes // axes.channels) if self.channels == "merged" else self.lanes
        if self.copies:
            found[self.copies.variable] = found.get(self.copies.variable, 1) * self.copies.count
        return found

    def loops(self, axes: PointAxes) -> ChosenLoops:
        choice, situation = ChosenLoops(axes.stage.name), axes.situation
        if not axes.is_in_memory_order:
            choice.add("reorder", *axes.order)
        for variable in self.whole:
            choice.add("unroll", variable)
        if axes.channel and self.channels == "merged":
            choice.add("fuse", axes.x, axes.channel, axes.x)
        elif axes.channel and self.channels == "in the thread":
            choice.add("vectorize" if self.lanes > 1 or situation.variant == "aligned" else "unroll", axes.channel)
        if self.copies:
            self.copies.add_to(choice, situation.target.warp_threads)
        if self.lanes > 1:
            choice.add("vectorize", axes.x, self.lanes, tail=self.tail)
        elif axes.is_along_rows:
            choice.reason = why_scalar(situation.variant) or FEWER_LANES
        return choice
