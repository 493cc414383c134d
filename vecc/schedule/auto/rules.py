"""What the compiler asks of an automatic scheduler. `gpu/` and `cpu/` each have one set of answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from vecc.ir.expr import Expr
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.plan import Variant
from vecc.ir.stage import Array, Leaf, Nest, Stage
from vecc.ir.staged import StagedProgram
from vecc.schedule.auto.choice import Candidate, ChosenLoops
from vecc.schedule.auto.features.bodies import Features
from vecc.schedule.auto.sizes import TypicalSizes
from vecc.schedule.directives.partials import Cut
from vecc.targets import Options, Target


class Prices(Struct, frozen=True):
    stored_byte: float
    """Writing a byte and reading it back takes about as long as this many instructions."""
    index: float
    """The share of its cost that arithmetic on indices keeps, after lanes have shared it."""
    tile: int
    """The side of the square of points that compute a value only once between them."""
    table_uses: int
    """So many look-ups pay for a kernel that fills a table."""


class Situation(Struct, frozen=True):
    """What is already settled when a stage's loops are chosen."""

    variant: Variant
    options: Options
    features: Features
    program: StagedProgram
    written: Mapping[StageName, Sequence[Directive]]
    """The program's own directives, which for an automatic stage are `atomic()` and those of its generators."""
    is_root: bool = True
    """The stage is not computed inside another."""
    shared_reductions: Sequence[Expr] = ()
    """Those of its reductions that run on threads."""
    buffer_variants: Mapping[str, Variant] = {}
    """Where the buffers' layouts differ, the variant that describes each. Any of them is then tried as `variant`."""
    narrow_boundaries: Mapping[str, int] = {}
    """For `unaligned` buffers whose rows can still take short vectors, the bytes of those."""
    cheapest_inside: Callable[[Stage, Situation], Candidate] = lambda stage, situation: Candidate("")
    """The best of a stage's candidates for when it runs in a tile, whatever the tile's size."""

    def variant_of(self, array: Array) -> Variant:
        return self.buffer_variants.get(array.name, self.variant)

    def asks_for_atomics(self, stage: Stage) -> bool:
        return any(directive.name == "atomic" for directive in self.written.get(stage.name, ()))

    @property
    def sizes(self) -> TypicalSizes:
        return self.features.sizes

    @property
    def target(self) -> Target:
        return self.options.target


Family = Callable[[Stage, Situation], Iterable[Candidate]]
"""The candidates of one kind for a kernel's own stage; none if the stage is not of that kind."""


class Cutter(Protocol):
    """One way to divide reductions for two passes. It gives no cuts for one that it does not suit."""

    def __call__(self, node: Expr, stage: Stage, features: Features) -> tuple[Cut, ...]: ...


class Rules(Struct, frozen=True):
    """All that the search knows of one kind of machine."""

    prices: Prices
    """For deciding what to inline."""
    wants_atomics: Callable[[Stage, Features], bool]
    choose_for_reduction: Callable[[Expr, Variant, Target], ChosenLoops]
    """The loops of a generator that no candidate names."""
    choose_for_stage: Callable[[Stage, Situation], ChosenLoops]
    """Likewise for a stage."""
    schedules_producer: Callable[[Sequence[Leaf], Sequence[Leaf]], bool] = lambda around, within: False
    """Whether to choose the loops of a function that a written schedule computes between these loops of a root."""
    families: Sequence[Family] = ()
    """Their candidates compete for each stage that is not a recurrence."""
    seconds: Callable[[Nest, Situation], float] = lambda nest, situation: 0.0
    """The predicted time of a kernel that runs this nest."""
    cutters: Callable[[], Mapping[str, Cutter]] = dict
    """By label. It is a function so that only a program with long reductions imports them."""
    for_scans: Family = lambda stage, situation: ()
    """The one family for a stage that is a recurrence."""
