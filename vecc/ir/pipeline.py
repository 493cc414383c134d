"""A checked program: what `pipeline_builder` makes, and all that the reference and the compiler share."""

from __future__ import annotations

from typing import Literal, NamedTuple

from msgspec import Struct

from vecc.ir.errors import Span
from vecc.ir.expr import Expr, Op, Role, var
from vecc.ir.folds import Combiner
from vecc.ir.types import Type
from vecc.ir.wording import alternatives

Direction = Literal["In", "Out", "InOut"]

LEADING = "..."
"""In `define` it sets how many axes `...` is compiled as, and among a call's arguments it gives their shape."""


class Buffer(Struct, frozen=True):
    """An array argument."""

    name: str
    direction: Direction
    type: Type
    shape: tuple[Expr, ...]
    """i64 expressions of sizes and integer parameters, as written; a negative one counts as 0."""
    span: Span
    order: tuple[int, ...] = ()
    """Which axis of the caller's array each of these is, where the compiler has put them in their order in memory."""
    leading: int = 0
    """How many of the caller's axes its `...` is compiled as: at least 1, if it has one."""

    @property
    def address(self) -> Expr:
        return var(f"{self.name}.address", Role.ADDRESS)

    @property
    def strides(self) -> tuple[Expr, ...]:
        axes = self.order or range(len(self.shape))
        return tuple(var(f"{self.name}.{self._stride_name(axis)}", Role.STRIDE) for axis in axes)

    def _stride_name(self, axis: int) -> str:
        if axis < self.leading:
            return "stride(...)" + f"[{axis}]" * (self.leading > 1)
        return f"stride({self._axis_number(axis)})"

    def axis_name(self, axis: int) -> str:
        """For a message."""
        return "`...`" if axis < self.leading else f"axis {self._axis_number(axis)}"

    def _axis_number(self, axis: int) -> int:
        """After `...`, only a number from the end is right at every rank."""
        return axis - len(self.shape) if self.leading else axis


class Parameter(Struct, frozen=True):
    """A size (`Role.SIZE`, i64) or a scalar argument (`Role.PARAMETER`)."""

    variable: Expr
    default: float | None
    span: Span

    @property
    def name(self) -> str:
        return self.variable.symbol.name


class TypeChoice(Struct, frozen=True):
    """`T = f16 | bf16 | f32`, unless `define` has settled it. The pipeline that holds this is made with the first."""

    name: str
    """As `define` and a call know it."""
    types: tuple[Type, ...]
    span: Span
    arguments: tuple[str, ...] = ()
    """The buffers and scalars that are declared with it."""
    depends_on_others: bool = False
    """Whether its first type may be another once an earlier choice is made, as that of `U = T | f32` is."""

    @property
    def first_is_taken(self) -> str:
        """What a command says of it."""
        return f"{self.name} is {self.types[0]} here; -D {self.name}=... picks {alternatives(self.types[1:])}"


class Fact(Struct, frozen=True):
    """A promise about the arguments."""

    text: str
    conditions: tuple[Expr, ...]
    """Bools of sizes, parameters, strides and addresses. `layout.as_checked` gives the test to make at launch."""
    span: Span | None = None
    owns_padding: str | None = None
    """The buffer that `owns_padding` names."""


class Loop(Struct, frozen=True):
    """`for variable in range(start, stop, step)`. The i64 bounds are evaluated once, on entry."""

    variable: Expr
    start: Expr
    stop: Expr
    step: int = 1


class Guard(Struct, frozen=True):
    condition: Expr


class Binding(Struct, frozen=True):
    """A local name that reads the function being updated and has a loop after it, so it cannot be inlined."""

    variable: Expr
    """Has `Role.DATA`."""
    value: Expr


class Update(Struct, frozen=True):
    """`f[indices] = values` inside `nest` (outermost first), at every value of each pure variable.

    `f[i] += v` arrives as `values = (ADD(CURRENT(i), v),)`. All indices and values are evaluated before any is stored.
    """

    pure: tuple[Expr, ...]
    """The index variables that stand alone in `indices`, like `y` in `f[y, k] += ...`. Their values are independent."""
    nest: tuple[Loop | Guard | Binding, ...]
    indices: tuple[Expr, ...]
    values: tuple[Expr, ...]


class Func(Struct, frozen=True, eq=False):
    """A function as it stands at one point in the file. An update makes a new `Func` of the same name.

    It is one of: the contents of an `In` or `InOut` buffer (no values, no update); a definition (`values` at
    `indices`); or `previous` after `update`.
    """

    name: str
    """Unique among functions. `t` in the nth expansion of the helper `blur` is `blur.t#n`."""
    types: tuple[Type, ...]
    """One for each element of its tuple."""
    rank: int
    span: Span
    """The left side of the assignment, or the declaration."""
    buffer: Buffer | None = None
    indices: tuple[Expr, ...] = ()
    values: tuple[Expr, ...] = ()
    previous: Func | None = None
    update: Update | None = None

    def __repr__(self) -> str:
        return self.name

    def expressions(self) -> list[Expr]:
        """All that this definition or update evaluates."""
        if self.update is None:
            return list(self.values)
        found: list[Expr] = []
        for level in self.update.nest:
            if isinstance(level, Loop):
                found += [level.start, level.stop]
            else:
                found.append(level.condition if isinstance(level, Guard) else level.value)
        return [*found, *self.update.indices, *self.update.values]


class Call(NamedTuple):
    """What `Op.CALL` reads."""

    func: Func
    element: int
    span: Span


class Current(NamedTuple):
    """What `Op.CURRENT` reads."""

    element: int
    span: Span


ReductionKind = Literal["sum", "prod", "min", "max", "any", "all", "argmin", "argmax", "reduce", "topk"]
MOST_RANKED_TERMS = 2**31 - 1
"""Of a `topk`, which keeps a term's position in one word."""


class Generator(NamedTuple):
    """What `Op.GENERATOR` does. Its operands are the value, then `start, stop, condition` for each variable.

    The condition joins the `if` clauses that follow that `for`. The value has the type of the result, except that
    `argmin` and `argmax` give i64. The variables are bound here and nowhere else: each has its own serial.
    """

    kind: ReductionKind
    variables: tuple[Expr, ...]
    steps: tuple[int, ...]
    span: Span
    combiner: Combiner | None = None
    """For `reduce`. Its result is the state of all its terms, without the initial value."""
    places: int = 0
    """For `topk`, whose term is a plain value. Its result has so many tuples of a value and a position."""


def generator_nest(node: Expr) -> list[Loop | Guard]:
    """The loops and conditions of an `Op.GENERATOR`, outermost first."""
    assert node.op is Op.GENERATOR
    nest: list[Loop | Guard] = []
    for n, (variable, step) in enumerate(zip(node.generator.variables, node.generator.steps, strict=True)):
        start, stop, condition = node.args[1 + 3 * n : 4 + 3 * n]
        nest += [Loop(variable, start, stop, step), Guard(condition)]
    return nest


class StageName(NamedTuple):
    """What a directive applies to or refers to: `f`, `f.update(n)` or `f.reduction(n)`.

    `func` is a `Func.name`, or a name that one of the methods here gives. Generators count in source order.
    """

    func: str
    update: int | None = None
    reduction: int | None = None

    @property
    def _stem(self) -> str:
        return self.func if self.update is None else f"{self.func}.update{self.update}"

    def helper(self, role: str) -> str:
        """The name of an array that a rewrite adds for this stage: `f.bins`, or `f.update0.bins`.

        Scratch memory and directives go by name, so two stages of one function must not give the same one.
        """
        return f"{self._stem.replace('#', '_')}.{role}"

    def copy_of(self, source: str) -> str:
        """The name of the copy that `source.stage_at(g, v)` or `pad_at` makes, if this is `g`."""
        return f"{source}@{self._stem}"


class Directive(Struct, frozen=True):
    """One call of a schedule, unchecked but for its name. A str argument is a loop variable."""

    stage: StageName
    name: str
    arguments: tuple[str | int | StageName, ...] = ()
    options: tuple[tuple[str, str | int], ...] = ()
    span: Span | None = None

    @property
    def named_stages(self) -> list[StageName]:
        """The one that it applies to, and those among its arguments."""
        return [each for each in (self.stage, *self.arguments) if isinstance(each, StageName)]


ORDERED_DIRECTIVES = ("scan", "chunk", "sort", "last_writer", "invert")
DIRECTIVES = (
    *("split", "tile", "fuse", "reorder", "vectorize", "unroll", "gpu_blocks", "gpu_threads", "gpu_tile"),
    *("inline", "compute_root", "compute_at", "compute_with", "stage_at", "pad_at", "store_order", "with_updates"),
    *("atomic", "privatize", "partials", "slide"),
    *ORDERED_DIRECTIVES,
    "by_rows",
)


class Pipeline(Struct, frozen=True):
    name: str
    """The file's stem, as it is; a back end makes an identifier of it."""
    file: str
    buffers: tuple[Buffer, ...]
    parameters: tuple[Parameter, ...]
    funcs: tuple[Func, ...]
    """In file order, so each after all that it reads. The last with an output's name is that output's result."""
    facts: tuple[Fact, ...] = ()
    schedule: tuple[Directive, ...] = ()
    choices: tuple[TypeChoice, ...] = ()
