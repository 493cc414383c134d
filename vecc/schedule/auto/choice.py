"""The directives that the compiler writes for a stage or a generator that has none."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct, field

from vecc.ir.access import Blocker
from vecc.ir.expr import Expr
from vecc.ir.names import unused_name
from vecc.ir.pipeline import Directive, StageName
from vecc.ir.plan import Variant
from vecc.ir.stage import Stage
from vecc.targets import Target

WORD_BYTES, USUAL_VECTOR_BYTES = 4, 16

STRIDED = Blocker("not-contiguous", "this variant takes any strides, so neighbouring elements may be apart")
COALESCED = Blocker("slower", "rows may start anywhere, and scalars that a warp coalesces cost less than realigning")


class ChosenLoops(Struct):
    """The directives for one stage or generator, as a family adds them."""

    stage: StageName
    directives: list[Directive] = field(default_factory=list)
    reason: Blocker | None = None
    """Why its accesses are scalars, if they are."""
    staged: list[tuple[Expr, str, ChosenLoops]] = field(default_factory=list)
    """Each read that goes through shared memory, the loop that its copy is made in, and that copy's own loops."""

    def add(self, name: str, *arguments: Expr | str | int, **options: str | int) -> None:
        plain = tuple(each.symbol.name if isinstance(each, Expr) else each for each in arguments)
        self.directives.append(Directive(self.stage, name, plain, tuple(options.items())))

    def names(self) -> set[object]:
        return {argument for directive in self.directives for argument in directive.arguments}


class Candidate(Struct, frozen=True):
    """One way to run a kernel's own stage."""

    label: str
    """Tells it from the stage's other candidates, in words for a user."""
    loops: Sequence[ChosenLoops] = ()
    """Of the stage, its generators, and the stages that are computed inside it."""


def why_scalar(variant: Variant) -> Blocker | None:
    """What keeps a GPU's accesses scalars in this variant, if its layout does."""
    return {"strided": STRIDED, "unaligned": COALESCED}.get(variant)


def part_of(variable: Expr, part: str, stage: Stage | None = None) -> str:
    """The name of a loop that is split from the variable's. None of the stage's own variables has it."""
    taken = [*dict(stage.pure), *(loop.variable for loop in stage.loops)] if stage else []
    return unused_name(f"{variable.symbol.name}_{part}", [each.symbol.name for each in taken])


def vector_bytes(variant: Variant, target: Target) -> int:
    """Rows are peeled and realigned to 16 bytes, even where aligned ones take 32."""
    return USUAL_VECTOR_BYTES if variant == "unaligned" else target.vector_bytes
