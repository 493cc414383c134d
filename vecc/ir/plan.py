"""Kernels, and the one launch plan that serves the GPU, the CPU, the emulator, `launch.json` and the C header.

A formula is an expression of sizes, parameters, strides and addresses that `arithmetic.evaluate` can work out.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from msgspec import Struct

from vecc.ir.build import add, cast, mul
from vecc.ir.errors import Span
from vecc.ir.expr import Expr, Role, var
from vecc.ir.pipeline import Buffer, Fact, Parameter, Pipeline, TypeChoice
from vecc.ir.stmt import Block
from vecc.ir.types import I32, I64, Type

THREAD_INDEX = tuple(var(f"thread.{axis}", Role.THREAD, I32) for axis in "xyz")
BLOCK_INDEX = tuple(var(f"block.{axis}", Role.BLOCK, I32) for axis in "xyz")
BLOCK_SHAPE = tuple(var(f"threads.{axis}", Role.BLOCK_SHAPE, I32) for axis in "xyz")
_X, _Y, _Z, _WIDTH, _HEIGHT = (cast(each, I64) for each in (*THREAD_INDEX, *BLOCK_SHAPE[:2]))
LINEAR_THREAD = add(mul(add(mul(_Z, _HEIGHT), _Y), _WIDTH), _X)
"""A thread's number in its block, as i64."""

GRID_LIMITS = (2**31 - 1, 65535, 65535)
FIRST_BLOCK = tuple(var(f"first_block.{axis}", Role.DERIVED) for axis in "xyz")
"""A grid past `GRID_LIMITS` is launched in pieces. In an argument's formula, these are where the piece starts."""

MAX_SIZE = 2**40
"""The launcher refuses a larger size, and a buffer that spans more than `MAX_SPAN_BYTES`."""
MAX_SPAN_BYTES = 2**47

Variant = Literal["aligned", "unaligned", "strided", "static"]


class Check(Struct, frozen=True):
    """A formula that must be true before anything is written."""

    condition: Expr
    message: str
    """States the fault. Each `{}` takes the next of `shown`."""
    shown: tuple[Expr, ...] = ()
    span: Span | None = None
    help: str | None = None


class Condition(Struct, frozen=True):
    text: str
    formula: Expr
    buffer: str | None = None
    """The buffer whose layout it is about."""
    is_whole_layout: bool = False
    """Whether it is `aligned(buffer, n)`, which covers the other conditions on that buffer."""


class Argument(Struct, frozen=True):
    """A kernel parameter. One with `Role.ADDRESS` is a pointer to global memory; any other has its variable's type."""

    variable: Expr
    formula: Expr


class Launch(Struct, frozen=True):
    """How to run one kernel. It is skipped if the grid is empty (any extent is 0 or less)."""

    kernel: str
    """The entry's name: an ASCII identifier, unique in the pipeline."""
    variant: Variant
    when: tuple[Condition, ...]
    arguments: tuple[Argument, ...]
    grid: tuple[Expr, Expr, Expr]
    block: tuple[Expr, Expr, Expr]
    shared_bytes: int = 0
    """Declared in the kernel itself, so the launcher passes none."""


class Kernel(Struct, frozen=True):
    launch: Launch
    body: Block
    """Its free variables are the arguments, `THREAD_INDEX`, `BLOCK_INDEX` and `BLOCK_SHAPE`."""
    max_threads: int
    needs_exact_floats: bool = False
    """An index comes of its floats, so fast math could take that outside the range that was proved."""
    overlaps_loads: bool = False
    """A loop is unrolled so that its loads are in flight together, which is worth the registers."""


class Merge(Struct, frozen=True):
    """Two axes seen as one: if `when` is true, the variables take these new values, all at once."""

    when: Expr
    values: tuple[tuple[Expr, Expr], ...]


class Step(Struct, frozen=True):
    """One launch of a run: apply the merges in order, for this step only, then take the first variant that holds."""

    name: str
    variants: tuple[Variant, ...]
    """The last has no conditions."""
    merges: tuple[Merge, ...] = ()
    when: Condition | None = None
    """Where there are several plans, the sizes that this one is for. It is tested before any merge."""


class Numbering(NamedTuple):
    """What a row of `i64` that a rewrite added usually holds. Estimates make up its contents from this."""

    limit: Expr
    """A launch formula that its integers lie below, from 0 on."""
    rises: bool = False
    """They rise evenly along it, and are not in random order."""
    is_scattered: bool = False
    """Other tables say where each is stored. Those stores are volatile, so that they never count as a race."""


class Scratch(Struct, frozen=True):
    """Device memory for one run, uninitialised, on a multiple of `stmt.SCRATCH_ALIGN_BYTES`."""

    name: str
    address: Expr
    size_bytes: Expr
    holds: Numbering | None = None


class Trace(Struct, frozen=True):
    """A log of the points and values that `func` computes, in the scratch of that name, as 64-bit words.

    Word 0 counts the records; up to `capacity` follow. Each is `rank` indices, then the bits of one value per type.
    """

    func: str
    scratch: str
    rank: int
    types: tuple[Type, ...]
    capacity: int


class Plan(Struct, frozen=True):
    """All but the `Launch` of each step and variant, which the driver makes on demand."""

    name: str
    buffers: tuple[Buffer, ...]
    parameters: tuple[Parameter, ...]
    checks: tuple[Check, ...]
    """Facts and bounds. Types, shapes, limits and overlap follow from `buffers`, and are the launcher's to check."""
    scratch: tuple[Scratch, ...]
    steps: tuple[Step, ...]
    traces: tuple[Trace, ...] = ()
    choices: tuple[TypeChoice, ...] = ()

    @staticmethod
    def declared(pipeline: Pipeline, checks: tuple[Check, ...] = ()) -> Plan:
        """Without steps."""
        return Plan(pipeline.name, pipeline.buffers, pipeline.parameters, checks, (), (), (), pipeline.choices)


class ExtentSetter(Struct, frozen=True):
    """A size, or an integer scalar that a shape or the length of a loop depends on."""

    variable: Expr
    most_exact: int
    """A call with a value up to this is compiled with it as a constant."""


class Interface(Struct, frozen=True):
    """What is known of a pipeline before it is scheduled: enough to check a call, and to tell which plan it needs."""

    plan: Plan
    """Without steps or scratch."""
    facts: tuple[Fact, ...]
    extents: tuple[ExtentSetter, ...]
    may_reorder: bool
    """Whether buffers may be compiled with their axes in another order. A schedule or a trace would show that."""
    merges_rows: bool
    """Whether dense buffers run as one long row, whatever their shape."""
    plane_sizes: tuple[Expr, ...] = ()
    """Those whose axes the whole pipeline treats as one."""
    has_flat_reads: bool = False
    """Whether one index runs over all those axes."""
