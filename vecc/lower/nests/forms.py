"""The two kinds of loop that a target may want built in a way of its own."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from vecc.analysis.index.knowledge import Knowledge
from vecc.ir.errors import Span
from vecc.ir.expr import Expr
from vecc.ir.folds import State
from vecc.ir.stmt import Block, Together
from vecc.lower.context import Context
from vecc.lower.edges.spread import Vectors


class LaneReduction(Struct, frozen=True):
    """A reduction that has vector loops."""

    lane: Expr
    """Which of its `lanes` a term is in."""
    lanes: int
    start: State
    combine: Callable[[State, State], State]
    over_terms: Callable[[Callable[[State], Block]], Block]
    """Puts the reduction's loops around the code that takes in one term."""
    finish: Callable[[State], Together]
    """Hands over the combination of all the terms."""
    span: Span
    is_worse: Callable[[State, State], Expr] | None = None
    """For a search: a quick test, of the state and of a term, under which the term changes nothing."""


class LoopForms(Struct, frozen=True):
    row: Callable[[Vectors, Knowledge, Context], Block] | None = None
    """For the tail `spread` in a loop that is not on the grid. By default, a loop of vectors and one of edges."""
    reduction: Callable[[LaneReduction, Context], Block] | None = None
    """By default, the lanes are combined at every step, and share one accumulator."""
