"""A whole program as stages: the form that `vecc.transform` rewrites, and that the scheduler then gives loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from vecc.ir.expr import Expr
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.stage import Array, Stage

Roots = tuple[Stage, ...]
"""The outermost stages of one kernel. They are independent, and run one after another."""
TileSize = tuple[int, int]
"""Rows and columns."""


class Patches(NamedTuple):
    """How the threads of a block share out one function's tile. Each tuple has a count for each axis."""

    points: tuple[int, ...]
    """The box that a thread computes at once."""
    threads: tuple[int, ...] = ()
    """For the stage whose tiles the others are computed in."""

    def sides(self, channels: int | None) -> list[int]:
        """Of the host's tile. In a patch with fewer than all `channels`, the lanes count elements and not pixels."""
        sides = [count * threads for count, threads in zip(self.points, self.threads, strict=True)]
        return [*sides[:-2], max(1, sides[-2] * sides[-1] // channels), channels] if channels else sides


class Attachment(Struct, frozen=True):
    """The stages of an array that is computed inside the loop `loop` of `host`."""

    stages: tuple[Stage, ...]
    host: StageName
    loop: str
    directive: Directive
    is_chosen: bool = False
    """The compiler put it there, and so also chooses its loops and its host's."""
    guests: frozenset[StageName] = frozenset()
    """The stages that `compute_with` joins to the host, and that may so read the array too."""

    @property
    def array(self) -> Array:
        return self.stages[0].array


class StagedProgram(Struct, frozen=True):
    """It is the same for all variants."""

    kernels: tuple[Roots, ...]
    """In the order of their launches."""
    attachments: tuple[Attachment, ...] = ()
    """Each after those that it reads."""
    must_store: frozenset[str] = frozenset()
    """The arrays that a rewrite added, and that may not be inlined."""
    chosen: tuple[Directive, ...] = ()
    """What the rewrites decided, as the directives that would say so."""
    tiles: Mapping[Stage, TileSize | None] = field(default_factory=dict)
    """The tile of each root that the compiler put other stages inside, and None for each of those."""
    patches: Mapping[StageName, Patches] = field(default_factory=dict)
    """For the functions that the compiler put in a GPU's shared memory, and for their hosts."""
    left_open: frozenset[str] = frozenset()
    """Those whose directives are not printed, since they rest on a function that the compiler made."""

    @property
    def roots(self) -> list[Stage]:
        return [stage for kernel in self.kernels for stage in kernel]

    def with_roots(self, stages: Iterable[Stage]) -> StagedProgram:
        """With these stages in place of its roots, each in a kernel of its own."""
        return replace(self, kernels=tuple((stage,) for stage in stages))

    def map_roots(self, change: Callable[[Stage], Stage]) -> StagedProgram:
        return replace(self, kernels=tuple(tuple(map(change, kernel)) for kernel in self.kernels))

    def expand_roots(self, expand: Callable[[Stage], tuple[Iterable[Stage], Stage, Iterable[Stage]]]) -> StagedProgram:
        """`expand` gives the stages that need a kernel before a root's, the new root, and those that need one after."""
        kernels: list[Roots] = []
        for kernel in self.kernels:
            before, own, after = zip(*map(expand, kernel), strict=True)
            kernels += [(stage,) for stages in before for stage in stages]
            kernels += [own, *((stage,) for stages in after for stage in stages)]
        return replace(self, kernels=tuple(kernels))

    def inside(self, stage: Stage) -> list[Attachment]:
        """What is computed in the stage's own loops, or in those of its generators."""
        names = {stage.name.func, *(each.target.func.name for each in stage.assignments)}
        hosted = [a for a in self.attachments if a.host.func in names and a.host.update in (None, stage.name.update)]
        hosted += [a for a in self.attachments if stage.name in a.guests]
        if not hosted:
            return []
        needed = {call.ref.func for call in stage.calls()}
        found: list[Attachment] = []
        for attachment in reversed(self.attachments):
            if attachment.array in needed:
                needed.update(call.ref.func for each in attachment.stages for call in each.calls())
                found += [attachment] * (attachment in hosted)
        return found[::-1]

    def stages_with(self, stage: Stage) -> list[Stage]:
        """The stage and all that is computed inside it, at any depth."""
        return [stage, *(s for a in self.inside(stage) for each in a.stages for s in self.stages_with(each))]

    def reads_of(self, stage: Stage) -> list[Expr]:
        return [call for each in self.stages_with(stage) for call in each.calls()]
