"""What an expression of the language evaluates to while a file is read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from inspect import Signature
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from msgspec import Struct, field

from vecc.frontend import limits
from vecc.frontend.values.number_arrays import NumberArray
from vecc.ir.errors import Error, Span
from vecc.ir.expr import Expr, Op
from vecc.ir.pipeline import Buffer, Func, StageName
from vecc.ir.pipeline_builder import checks
from vecc.ir.types import Type
from vecc.ir.wording import example_indices, plural

_Result = TypeVar("_Result")


class TypeOrigin(Enum):
    """Where a value's type came from, which decides what it may meet without a cast."""

    DATA = auto()  # from a declaration or a cast
    INDEX = auto()  # an i64 made of index variables, sizes and literals
    DEFAULT_FLOAT = auto()  # an f32 only because no operand had a float type, as in `1 / W`


class Typed(Struct, frozen=True):
    """A number or bool that has its type. A literal has none until it meets one, and is a Python number."""

    expr: Expr
    origin: TypeOrigin = TypeOrigin.DATA
    in_f32: Expr | None = None
    """For an fp8 such as `abs(a)`: the f32 that it was found as, which spares two conversions."""

    @property
    def type(self) -> Type:
        return self.expr.type


class LiteralChoice(Struct, frozen=True, eq=False):
    """One of several literals, picked at run time by `Op.SELECT` or `Op.TABLE`. Like them, it has no type yet.

    So `0.5 if c else 1.5` can still become an f16 or an f64, whichever it meets.
    With `Op.LOOKUP` the literals are in `numbers`, not `options`, and the selector is from `number_arrays.place_of`.
    """

    op: Op
    selector: Expr
    options: tuple[Untyped, ...]
    span: Span | None
    is_float: bool
    numbers: NumberArray | None = None

    @staticmethod
    def of(op: Op, selector: Expr, options: list[Untyped], span: Span | None) -> LiteralChoice:
        return LiteralChoice(op, selector, tuple(options), span, any(map(is_float, options)))

    @staticmethod
    def among(numbers: NumberArray, place: Expr) -> LiteralChoice:
        return LiteralChoice(Op.LOOKUP, place, (), place.lookup.span, numbers.is_float, numbers)


class TableValue(Struct, frozen=True, eq=False):
    """A list or a tuple. `tables.build` makes one."""

    items: Sequence[Value]
    depth: int
    literals: type[int] | type[float] | None
    """Set for a list, nested or not, that holds only literals."""
    size: int = 0
    """How many entries it holds, at any depth."""
    large: list[LargeTable | None] = field(default_factory=list)
    """A cache for `tables.index`: empty at first, then this table as a `LargeTable`, or None if it is not one."""
    indices: tuple[Expr, ...] = ()
    """For a row of a large table, the indices that led to it. Its items are made only on demand."""
    at: Callable[[Expr, Span], Value] | None = None
    """For a result of `topk`: reads it at a run-time position, which needs no choice among all its items."""


class LargeTable(NamedTuple):
    """A table of many constants, whose rows are all alike."""

    numbers: NumberArray
    typed: Typed | None
    """An entry, for the type that they all have. None if they are literals."""


class LeadingIndex(Struct, frozen=True):
    """`...`, or the `r` of `for r in ...`: a place on all the leading axes at once.

    Its parts are out of the program's reach, so no result can depend on which axes a call has merged.
    """

    indices: tuple[Expr, ...]
    sizes: tuple[Expr, ...]


class NamedFunction(Struct, eq=False):
    """A function or a buffer, through all its updates."""

    name: str
    buffer: Buffer | None
    versions: Sequence[Func]
    """The builder's own list, which grows with each update. It is empty for an output that is not defined yet."""
    is_tuple: bool = False
    origins: tuple[TypeOrigin, ...] = ()
    """Of the elements of its definition."""
    leading: int = 0
    """How many of its axes are those of `...`."""
    type_name: str = ""
    """What a buffer's declaration calls its type."""

    @property
    def rank(self) -> int:
        return len(self.buffer.shape) if self.buffer else self.versions[0].rank


class Handle(Struct, eq=False):
    """What a function's name stands for. After `old = f`, `old` is a handle that is pinned to `f` as it was then."""

    function: NamedFunction
    pinned: Func | None = None
    """The version that it keeps. With none it follows the function's updates."""

    @property
    def func(self) -> Func:
        if not self.function.versions:
            raise checks.read_before_defined(self.function.name)
        return self.pinned or self.function.versions[-1]

    def snapshot(self) -> Handle:
        return Handle(self.function, self.func) if self.function.versions else self


EdgeKind = Literal["clamp", "mirror", "wrap", "constant"]


class EdgeWrapper(Struct, frozen=True, eq=False):
    """A buffer or function extended to every point."""

    kind: EdgeKind
    inner: Handle | EdgeWrapper
    shape: tuple[Expr, ...]
    """Without the leading axes, which have no edges."""
    function: NamedFunction
    """The one under all the wrappers."""
    outside: Value | None = None


class Helper(Struct, frozen=True, eq=False):
    name: str
    signature: Signature
    run: Callable[[dict[str, Value], int], Value]
    """Runs the body among the names around its `def`, given the arguments and how many calls deep this one is."""


class Builtin(NamedTuple):
    name: str
    apply: Callable[..., Value]


Number: TypeAlias = int | float
Untyped: TypeAlias = int | float | LiteralChoice
Scalar: TypeAlias = int | float | LiteralChoice | Typed
Value: TypeAlias = (
    Scalar | TableValue | LeadingIndex | Handle | EdgeWrapper | Helper | Builtin | Type | StageName | str | None
)


def is_float(value: Scalar) -> bool:
    if isinstance(value, Typed):
        return value.type.is_float
    return value.is_float if isinstance(value, LiteralChoice) else isinstance(value, float)


def reduce_choice(
    value: Untyped,
    leaf: Callable[[Number], _Result],
    branch: Callable[[LiteralChoice, list[_Result]], _Result],
) -> _Result:
    """Folds nested choices from the literals up: `leaf` for each number, `branch` for each distinct choice."""
    done: dict[LiteralChoice, _Result] = {}

    def visit(part: Untyped) -> _Result:
        if not isinstance(part, LiteralChoice):
            return leaf(part)
        if part not in done:
            limits.spend(len(part.options))
            done[part] = branch(part, [visit(option) for option in part.options])
        return done[part]

    return visit(value)


def scalar(value: Value) -> Scalar:
    if isinstance(value, Scalar):
        return value
    help = None
    if isinstance(value, Handle | EdgeWrapper):
        help = f"read it at a point, as in `[{example_indices(value.function.rank, value.function.leading)}]`"
    elif isinstance(value, LeadingIndex):
        help = "it can be the first index of an array; `len(...)` counts the rows, and `i64(...)` numbers them"
    elif isinstance(value, TableValue):
        help = "pick one element, as in `[0]`"
    raise Error(f"expected a number, but found {describe(value)}", help=help)


def describe(value: Value) -> str:
    """A noun phrase for a message."""
    match value:
        case int() | float():
            return f"the number {value}"
        case LiteralChoice():
            return "a float" if value.is_float else "an integer"
        case Typed():
            return "an index value" if value.origin is TypeOrigin.INDEX else f"a value of type {value.type}"
        case TableValue():
            return f"a table or tuple of {plural(len(value.items), 'element')}"
        case LeadingIndex():
            return "an index of the leading axes"
        case Handle():
            return f"the {'buffer' if value.function.buffer else 'function'} `{value.function.name}`"
        case EdgeWrapper():
            return f"an edge wrapper of `{value.function.name}`"
        case Helper():
            return f"the helper `{value.name}`"
        case Builtin():
            return f"the built-in `{value.name}`"
        case Type():
            return f"the type {value}"
        case StageName():
            return f"the schedule of `{value.func}`"
        case str():
            return "a string"
    return "the result of a call that returns nothing"
