"""What a stage's innermost loop hands from each step to the next, where that is not read back from memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from vecc.ir.build import refold
from vecc.ir.expr import TRUE, Expr, rewrite


class Carry(NamedTuple):
    variable: Expr
    """Has `Role.DATA`. In `following` it is the value before the step, and in an assignment the value after it."""
    initial: Expr
    following: Expr


class Composition(Struct, frozen=True):
    """Shows that steps are associative: a few values, its "summary", say all that any run of steps does to the carries.

    For a running sum the summary is the sum of the run's terms. A segmented sum also needs whether the run starts anew.
    """

    summary: tuple[Expr, ...]
    """Of one step."""
    nothing: tuple[Expr, ...]
    """The summary of no steps, as constants."""
    first: tuple[Expr, ...]
    second: tuple[Expr, ...]
    """Variables, which stand for the summaries of two neighbouring runs."""
    combined: tuple[Expr, ...]
    """The summary of both."""
    applied: tuple[Expr, ...]
    """Each carry after the run `second`, in terms of the carries before it."""

    @property
    def commutes(self) -> bool:
        pairs = zip(self.combined, self.first, self.second, strict=True)
        return all(both.args == (a, b) for both, a, b in pairs)

    def combine(self, first: Sequence[Expr], second: Sequence[Expr]) -> list[Expr]:
        values = dict(zip((*self.first, *self.second), (*first, *second), strict=True))
        return [rewrite(each, refold, values) for each in self.combined]


class Recurrence(Struct, frozen=True):
    """Its stage has no pure variables. The nest is the loops over independent "chains", and then one loop of steps.

    The steps go up or down by one. An assignment whose indices have the step's variable is stored at each step, and
    any other once, after the last.
    """

    carries: tuple[Carry, ...]
    stored_where: tuple[Expr, ...]
    """For each assignment, a condition that reads no carry."""
    active: Expr = TRUE
    """The steps that are not skipped. It reads no memory, and holds for a range of each chain's steps."""
    interior: Expr = TRUE
    """A range of steps that leaves out the special cases near the loop's ends. It is only a hint."""
    composition: Composition | None = None
    usual_steps: Expr | None = None
    """A formula for the mean length of chains whose bounds come from data."""

    def expressions(self) -> list[Expr]:
        carried = [expr for each in self.carries for expr in (each.initial, each.following)]
        summary = self.composition.summary if self.composition else ()
        return [*carried, *self.stored_where, self.active, self.interior, *summary]

    def map(self, change: Callable[[Expr], Expr]) -> Recurrence:
        carries = tuple(Carry(each.variable, change(each.initial), change(each.following)) for each in self.carries)
        known = self.composition
        composition = known and replace(known, summary=tuple(map(change, known.summary)))
        where = tuple(map(change, self.stored_where))
        return Recurrence(carries, where, change(self.active), change(self.interior), composition, self.usual_steps)

    def apply(self, summary: Sequence[Expr], state: Sequence[Expr]) -> list[Expr]:
        """The carries after a run with this summary, if they were `state` before it."""
        assert self.composition
        names = (*self.composition.second, *(each.variable for each in self.carries))
        values = dict(zip(names, (*summary, *state), strict=True))
        return [rewrite(each, refold, values) for each in self.composition.applied]


class Scan(NamedTuple):
    """How a schedule runs the steps of a recurrence."""

    steps: int
    """How many are loaded at once."""
    movers: int = 0
    """If not 0, so many more threads move the steps' operands and results through shared memory."""
    threads: int = 1
    """How many threads share each chain, each with `steps` of every tile."""
    width_bytes: int = 16
    """Of one mover's accesses."""
