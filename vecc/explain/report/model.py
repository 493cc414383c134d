"""The report, as plain data. Every renderer takes a `Report` and nothing else.

To build one, give each `Access` the instructions that came from it and, where they are known, a warp's addresses:

    warp = Warp(block_shape=(128, 1, 1))
    store = AccessReport.of(
        access,
        [Instruction("st.global.b32", width_bytes=4, line=31)],
        [warp.request(address, 4)],
    )
    Report("relu.ptx", "cuda", "sm_80", (KernelReport("relu", (store,)),), assembly=ptx)

Add a `Fix` with `msgspec.structs.replace(store, fix=...)`, and SASS with `with_sass(report)`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from vecc.analysis.memory.coalescing import Coalescing, Request, coalescing
from vecc.explain.report.estimate import EstimateReport
from vecc.explain.report.usage import Usage, Waste
from vecc.ir.access import Access, Blocker, BlockerCode, Edit, Multiple
from vecc.ir.errors import Span
from vecc.ir.plan import Condition

BlockSource = Literal["declared", "launch", "implied", "guessed"]
"""What gave a block's shape: the PTX or a fact, the launches in the source, the kernel's own indices, or nothing."""
HARMLESS: frozenset[BlockerCode] = frozenset(("uniform", "slower"))
"""Blockers under which a wider access would gain nothing."""


class Instruction(Struct, frozen=True):
    name: str
    """Without operands: `st.global.v4.b32`."""
    width_bytes: int
    line: int
    """In `Report.assembly`, from 1; 0 for a CPU's access that is part of another instruction."""


def mean_width_bytes(instructions: Sequence[Instruction]) -> float:
    return sum(instruction.width_bytes for instruction in instructions) / max(1, len(instructions))


Check = Literal["compiled", "assembled", "emulated"]
"""nvcc made it wide and nothing else worse; it needs no more spills or registers than fit; it gave the same results."""


class Fix(Struct, frozen=True):
    """The least change that removes an access's blockers, and what the access becomes with it."""

    assume: tuple[str, ...]
    edit: Edit | None
    instructions: tuple[Instruction, ...]
    verified: Literal["compiled", "analysed"] = "compiled"
    """PTX cannot be compiled again, only analysed again."""
    note: str | None = None
    """What the user should know before applying it."""
    variant: str | None = None
    """The variant that a launch already picks where the facts hold, so that there is nothing to declare."""
    checks: tuple[Check, ...] = ()
    """Those that a patch of CUDA source has passed."""
    multiples: tuple[Multiple, ...] = ()
    """The facts of `assume`, for another compiler's kernel."""


class ThreadTerm(Struct, frozen=True):
    """A term of an address that differs between the threads of a warp."""

    text: str
    bytes_by_lane: tuple[int, ...]
    """With typical arguments."""
    run_time: tuple[str, ...]
    may_be_one: bool
    """Whether its run-time stride may well be one element."""


class ThreadStep(Struct, frozen=True):
    """How an address moves from one thread of a warp to the next."""

    terms: str
    """The part of the address that differs between them, such as `4*threadIdx.x*h`. Empty if none does."""
    bytes: int | None
    """The commonest distance between neighbours. None if only a run would tell."""
    run_time: tuple[str, ...] = ()
    """The run-time values that the distance depends on."""
    certainty: Literal["known", "row-stride", "may-be-one", "guessed-block"] = "known"
    """`row-stride`: the kernel's own code shows that the run-time distance is a whole row.
    `may-be-one`: it may well be one element, so there is no coalescing figure.
    `guessed-block`: the cost depends on the block's shape, and the figure is for the best of the likely ones."""
    at_worst: Coalescing | None = None
    """For `may-be-one` in global memory, the figure if the distance is long."""
    request: Request | None = None
    """One that leaves gaps, if any does."""
    parts: tuple[ThreadTerm, ...] = ()
    """All that differs between the threads of that request."""


class AccessReport(Struct, frozen=True):
    access: Access
    """Its blockers are those of the emitted code, `backend` included."""
    instructions: tuple[Instruction, ...]
    coalescing: Coalescing | None = None
    fix: Fix | None = None
    sass: tuple[Instruction, ...] | None = None
    """What ptxas made of it, if asked; each `line` is that of the PTX instruction that it came from."""
    notes: tuple[str, ...] = ()
    """Remarks that are not blockers. An access with one is always shown."""
    requires: tuple[str, ...] = ()
    """Facts that are not known, and without which it faults. A note says so too."""
    share: float | None = None
    """Of the bytes of global memory that its kernel moves. None unless that was estimated."""
    lost_seconds: float = 0
    """What an estimate says that it costs to be narrow, if that is enough to matter."""
    is_at_width_limit: bool = False
    """Whether a pipeline's access has neighbouring instructions that only the arch keeps apart."""
    step: ThreadStep | None = None
    """Only in other compilers' kernels, and not where the address comes from data."""
    usage: Usage | None = None
    waste: Waste | None = None
    """Both only in other compilers' kernels, where findings were looked for."""

    @classmethod
    def of(
        cls, access: Access, instructions: Iterable[Instruction], requests: Sequence[Request | None] = ()
    ) -> AccessReport:
        """`requests` has one entry for each instruction, None where the address is unknown; or none at all."""
        return cls(access, tuple(instructions), coalescing(access.space, requests))

    @property
    def widths(self) -> list[int]:
        return [instruction.width_bytes for instruction in self.instructions]

    @property
    def line(self) -> int | None:
        return self.access.span.line if self.access.span else None

    @property
    def costly_blockers(self) -> list[Blocker]:
        return [blocker for blocker in self.access.blockers if blocker.code not in HARMLESS]

    @property
    def is_narrow(self) -> bool:
        """Narrower than it could be, and the worse for it."""
        return bool(self.costly_blockers) and not self.is_misaligned

    @property
    def is_misaligned(self) -> bool:
        return any(blocker.code == "misaligned" for blocker in self.access.blockers)

    @property
    def form(self) -> Literal["vector", "masked", "gathered", "scalar"]:
        """In a CPU's terms."""
        codes = {blocker.code for blocker in self.access.blockers}
        if any(width > self.access.element_bytes for width in self.widths):
            return "vector"
        if codes & {"data-dependent", "not-contiguous", "index-wrap"}:
            return "gathered"
        return "masked" if "masked" in codes else "scalar"

    @property
    def sass_differs(self) -> bool:
        """Other widths, or fewer bytes. More of the same is only a loop that ptxas unrolled."""
        widths = [instruction.width_bytes for instruction in self.sass or ()]
        return self.sass is not None and (set(widths) != set(self.widths) or sum(widths) < sum(self.widths))


class Resources(Struct, frozen=True):
    """What ptxas says that a thread needs."""

    registers: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int


class StackUse(Struct, frozen=True):
    """The spills or the arrays in a binary's SASS."""

    is_spill: bool
    cost: float
    """The estimated share of its kernel's time."""
    span: Span | None
    """Where most of it is loaded."""


class KernelParameter(Struct, frozen=True):
    """Of another compiler's kernel: a parameter, or a field of a structure that is passed by value."""

    position: int
    offset_bytes: int
    size_bytes: int
    names: tuple[str, ...]
    """All that a user may call it."""
    title: str
    """The name that accesses have for it."""
    is_pointer: bool


class KernelReport(Struct, frozen=True):
    name: str
    """The symbol, as in the assembly."""
    accesses: tuple[AccessReport, ...]
    variant: str = "static"
    when: tuple[Condition, ...] = ()
    demangled: str | None = None
    step: str | None = None
    """For a pipeline, what the variants of one launch share."""
    is_last_resort: bool = False
    """Few launches come to it: it is `strided` and its step has a better variant, or its plan is for unusual sizes."""
    plan: str | None = None
    """Where a pipeline has several plans, the sizes that this one is for."""
    is_of_usual_plan: bool = True
    resources: Resources | None = None
    notes: tuple[str, ...] = ()
    parameters: tuple[KernelParameter, ...] = ()
    is_function: bool = False
    """Kernels call it, and nothing launches it."""
    block: tuple[int, ...] | None = None
    """For another compiler's kernel, the shape of block that its coalescing figures are for."""
    block_source: BlockSource = "guessed"
    arithmetic_cycles: float = 0
    """With its accesses' `usage`: an SM's estimated cycles for all else that the average warp does."""
    span: Span | None = None
    """Where its source starts, for a finding on accesses that have lost their own place."""
    origin: Literal["ptx", "sass", "triton"] = "ptx"
    """SASS has widths but no causes. In Triton's PTX, the causes and their cures are in Triton's terms."""
    specialization: tuple[str, ...] = ()
    """What Triton compiled this copy of a kernel for: its warps, types, hints and blocks."""
    arch: str | None = None
    """In a binary, which of its archs this kernel's code is for."""
    stack_uses: tuple[StackUse, ...] = ()
    module_lines: tuple[int, int] | None = None
    """In a binary, the slice of the lines of `Report.assembly` that is this kernel's module of PTX."""

    @property
    def symbol(self) -> str:
        """Kernels of a binary that share one have `#2` and so on after it in their names."""
        return self.name.partition("#")[0]

    @property
    def title(self) -> str:
        return self.demangled or self.name

    @property
    def edge_share(self) -> float | None:
        """Of the bytes of global memory that it moves. None unless that was estimated."""
        shares = [(each.share, each.access.path) for each in self.accesses if each.share is not None]
        return sum(share for share, path in shares if path == "edge") if shares else None


class ExtraTraffic(Struct, frozen=True):
    predicate: str
    """What a finding says of its buffer, such as "is read again by 1 later launch"."""
    has_gaps: bool = False
    """The buffer is written with gaps, so its sectors are read first."""


class Finding(Struct, frozen=True):
    """One thing that is worth a user's time: what it is, where, what it costs, and what to do about it."""

    code: str
    kernel: str
    """The symbol."""
    span: Span | None
    message: str
    advice: str
    """A sentence or a line of code to a line."""
    seconds: float | None = None
    """The most that putting it right is estimated to save. None where there is no estimate."""
    buffer: str | None = None
    accesses: tuple[AccessReport, ...] = ()
    """Those that it is about, if it is not about a whole launch."""
    cost: float | None = None
    """The estimated share of its kernel's time that it wastes, from 0 to 1; with `seconds`, of its call's."""
    title: str = ""
    """The kernel as its source names it. Empty for a pipeline, whose kernels have no names there."""
    kernels: tuple[str, ...] = ()
    """The symbols of all that have a finding on this line, such as a template's instances, `kernel` first."""
    traffic: ExtraTraffic | None = None
    """For `extra-traffic`."""

    @property
    def file(self) -> str | None:
        return self.span.file if self.span else None

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.column if self.span else None


class Report(Struct, frozen=True):
    source: str
    target: str
    arch: str
    kernels: tuple[KernelReport, ...]
    assembly: str = ""
    """The PTX, or the target's assembly."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """The text of the files that spans name, by `Span.file`. For one that is missing, `Span.text` is shown."""
    fixes_tried: bool = False
    """Whether an access with no fix has none, or was just not asked about."""
    notes: tuple[str, ...] = ()
    estimate: EstimateReport | None = None
    findings: tuple[Finding, ...] | None = None
    """Faults first, then the costliest. None if they were not looked for."""
    is_of_one_call: bool = False
    """Whether the user gave arguments, so that it has only the kernels that run for them."""
    unused_facts: tuple[str, ...] = ()
    """Those of `--assume` that are about none of its kernels."""

    @property
    def is_pipeline(self) -> bool:
        return any(kernel.step is not None for kernel in self.kernels)

    def line_of(self, span: Span) -> str:
        """With its file, if that is one which a pipeline imports."""
        is_imported = span.file != self.source and {span.file, self.source} <= self.sources.keys()
        return f"line {span.line}" + f" of {PurePath(span.file).name}" * is_imported

    def without_estimate(self, reason: str) -> Report:
        return replace(self, notes=(*self.notes, f"there is no estimate: {reason}"))

    def map_accesses(self, change: Callable[[KernelReport], Iterable[AccessReport]]) -> Report:
        """The same report, with other accesses in each kernel."""
        return replace(self, kernels=tuple(replace(kernel, accesses=tuple(change(kernel))) for kernel in self.kernels))
