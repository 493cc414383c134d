"""Expressions: immutable, interned and compared by identity, so that a DAG stays a DAG.

Every operation is total and means what the language says. Operands have the type of the result, unless the
operation's comment says otherwise. `make` builds a node as given; `build` has constructors that fold.
"""

from __future__ import annotations

import struct
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum, StrEnum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from vecc.ir.enums import with_quick_members
from vecc.ir.interning import NODES, NODES_LOCK
from vecc.ir.types import BOOL, I64, Type

if TYPE_CHECKING:  # These records hold expressions in turn.
    from vecc.ir.constants import Lookup
    from vecc.ir.errors import Span
    from vecc.ir.folds import Part
    from vecc.ir.pipeline import Call, Current, Generator
    from vecc.ir.stage import Reduction, Ref
    from vecc.ir.stmt import Site


@with_quick_members
class Op(IntEnum):
    CONST = auto()  # read it with `value`, or with `integer` if it is no float
    VAR = auto()  # has `symbol`

    ADD = auto()
    SUB = auto()
    MUL = auto()
    NEG = auto()
    ABS = auto()  # wraps at the least signed integer
    DIV = auto()  # floats only
    FLOORDIV = auto()  # as in Python; an integer divisor of 0 gives 0
    MOD = auto()  # likewise
    MIN = auto()  # passes NaN on; -0 is below +0
    MAX = auto()
    SHL = auto()  # the count has any integer type; outside 0..bits-1 it shifts everything out
    SHR = auto()  # likewise; arithmetic for a signed type
    AND = auto()  # bitwise, or on bools with both sides evaluated
    OR = auto()
    XOR = auto()
    NOT = auto()
    POPCOUNT = auto()

    LT = auto()  # comparisons take two operands of one type and give bool
    LE = auto()
    EQ = auto()
    NE = auto()  # the only one that is true of NaN
    SELECT = auto()  # (condition, if true, if false); reads on the side not taken do not happen
    LIKELY = auto()  # (condition); the same value, and a hint that it is true

    CAST = auto()  # integers wrap; float to integer truncates and saturates, NaN giving 0; to bool is `!= 0`
    BITCAST = auto()  # between types of one size, vectors included

    FMA = auto()
    SQRT = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND = auto()  # to even
    TRUNC = auto()
    MATH = auto()  # has `function`, one of MATH_FUNCTIONS; f32 and f64 only

    # A vector's indices into a table may have any integer type.
    TABLE = auto()  # (i64 index, *entries); has `span`. Only the chosen entry is evaluated
    LOOKUP = auto()  # (*i64 indices); has `lookup`. An entry of a large table of constants

    # Until loops are built, for `reduce` and `topk`. Such a generator, and its term, have the type of the first value.
    TUPLE = auto()  # (*values of any types); only as a generator's term
    PART = auto()  # (generator, i64 place); has `part`. One value of the result

    # In a Pipeline only.
    CALL = auto()  # (*i64 indices); has `call`
    CURRENT = auto()  # (*i64 indices); has `current`. The function being updated, as it stands now
    GENERATOR = auto()  # has `generator`, whose class documents the operands

    # In stages only.
    REF = auto()  # (*i64 indices); has `ref`
    REDUCTION = auto()  # has `reduction`, whose class documents the operands

    # While lowering only.
    READ = auto()  # (predicate, *i64 indices); has `site`. Happens when its statement runs; 0 if not predicate

    # In a Kernel only. Operations above also apply lane by lane to vectors.
    VECTOR = auto()  # (*scalars)
    EXTRACT = auto()  # (vector); has `lane`
    SHUFFLE = auto()  # (vector, vector of the same type); has `lanes`, which count through the two laid end to end
    UDIV = auto()  # on the bits read as unsigned; the divisor is not 0
    UREM = auto()
    PERMUTE = auto()  # u32 (a, b, selector): nibble k of the selector, 0 to 7, picks byte k from the bytes of a then b
    FUNNEL = auto()  # u32 (low, high, count): the low word of high:low >> (count % 32)
    DOT4 = auto()  # u32 (a, b, c): c plus the products of the four unsigned bytes of a and of b
    DOT2 = auto()  # u32 (a, b, c): c plus the products of the two unsigned halves of a and the low two bytes of b
    DOT4_SIGNED = auto()  # the same two, with the bytes of b signed
    DOT2_SIGNED = auto()
    # u32 (vector, is second): the vector of the warp's lane before a second, or after a first, if that lane is running
    # and of the other kind; else the thread's own. A machine may also give every thread of a warp its own
    TRADE = auto()
    QUOTIENTS = auto()  # f32 (vector, scalar, 1 / that scalar): each lane divided by the scalar
    EXCESS = auto()  # f16x2 (a, b): max(a - b, 0), of operands from 0 to 1
    ADD_ERROR = auto()  # f32 (a, b): what rounding takes from a + b, exactly if |a| >= |b|; 0 if the sum is not finite
    ALL = auto()  # (vector of bools); whether every lane is true


MATH_FUNCTIONS = {
    **dict.fromkeys(("rsqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "tanh", "sigmoid", "erf"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan"), 1),
    **dict.fromkeys(("atan2", "hypot", "pow"), 2),
}
"""The operand count of each function that `Op.MATH` can name."""

COMPARISONS = frozenset((Op.LT, Op.LE, Op.EQ, Op.NE))
BY_LOW_BITS = frozenset((Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.AND, Op.OR, Op.XOR, Op.NOT))
"""The low bits of their result depend on the low bits of their operands alone."""
BY_VALUE = frozenset((Op.MIN, Op.MAX, Op.FLOORDIV, Op.MOD, Op.ABS, *COMPARISONS))
"""They give the same result in any integer type that holds their operands and that result."""


@with_quick_members
class Role(StrEnum):
    """Where a variable's value comes from, which is also how a report speaks of it."""

    SIZE = auto()
    PARAMETER = auto()  # a scalar argument
    ADDRESS = auto()  # of a buffer's first element, in bytes
    STRIDE = auto()  # in elements
    DERIVED = auto()  # worked out by the launcher from the four above
    BLOCK_SHAPE = auto()  # the number of threads along an axis
    BLOCK = auto()  # a block's index along an axis
    THREAD = auto()  # a thread's index in its block
    INDEX = auto()  # an index or loop variable
    DATA = auto()  # loaded, or computed from what was loaded


LAUNCH_ROLES = frozenset((Role.SIZE, Role.PARAMETER, Role.ADDRESS, Role.STRIDE, Role.DERIVED))


class Phase(IntEnum):
    """The part of the compiler that made a variable. Its value is the rank of the first variable that it makes."""

    SOURCE = 0
    BOUNDS = 250_000
    INLINING = 500_000
    SCHEDULING = 900_000
    LOWERING = 1_000_000


class Symbol(NamedTuple):
    name: str
    """As a user would write it: `x`, `W`, `out.stride(0)`, `out.address`."""
    role: Role
    serial: int = 0
    """Tells apart the variables of one phase that share a name. Each phase counts for itself."""
    phase: Phase = Phase.SOURCE

    @property
    def rank(self) -> int:
        """Greater for a variable that was made later, as an inner loop's is. The prover eliminates those first."""
        return self.phase + self.serial

    @property
    def level(self) -> int:
        if self.role in LAUNCH_ROLES:
            return LAUNCH_LEVEL
        return DATA_LEVEL if self.role is Role.DATA else FIRST_INDEX_LEVEL + self.rank


Attribute: TypeAlias = (
    "int | bytes | str | tuple[int, ...] | Span | Symbol | Lookup | Part"
    " | Call | Current | Generator | Ref | Reduction | Site"
)

ATTRIBUTE_FIELDS = {
    Op.CONST: "integer",
    Op.VAR: "symbol",
    Op.MATH: "function",
    Op.TABLE: "span",
    Op.LOOKUP: "lookup",
    Op.PART: "part",
    Op.CALL: "call",
    Op.CURRENT: "current",
    Op.GENERATOR: "generator",
    Op.REF: "ref",
    Op.REDUCTION: "reduction",
    Op.READ: "site",
    Op.EXTRACT: "lane",
    Op.SHUFFLE: "lanes",
}
"""The field of `Expr` that holds each operation's attribute."""


class Expr:
    """Of the fields from `integer` to `lanes`, a node has only its own operation's. Reading another one raises."""

    __slots__ = ("__weakref__", "args", "attr", "depth", "level", "op", "order", "type", *ATTRIBUTE_FIELDS.values())

    op: Op
    type: Type
    args: tuple[Expr, ...]
    attr: Attribute | None
    """Whatever the node has besides its operands, for code that copies or compares nodes of any operation."""

    integer: int
    symbol: Symbol
    function: str
    span: Span
    lookup: Lookup
    part: Part
    call: Call
    current: Current
    generator: Generator
    ref: Ref
    reduction: Reduction
    site: Site
    lane: int
    lanes: tuple[int, ...]

    order: int
    """A sort key that depends on structure alone, so that output does not depend on what was built before."""
    depth: int
    level: int
    """How late its value is known: 0 for a constant, `LAUNCH_LEVEL` for a formula of the arguments, then higher with
    the rank of the innermost index in it, and `DATA_LEVEL` if it depends on what memory holds. So is an integer or a
    condition from a maths function of the arguments, which the launcher cannot work out."""

    @property
    def value(self) -> float:
        """A constant's int, bool or float. A float is kept as its bytes, so that -0 is not 0 and NaN is itself."""
        return _DOUBLE.unpack(self.attr)[0] if isinstance(self.attr, bytes) else self.integer

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return self if args == self.args else make(self.op, self.type, args, self.attr)

    def __reduce__(self) -> tuple[object, ...]:
        return make, (self.op, self.type, self.args, self.attr)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.type}{'' if self.attr is None else f' {self.attr!r}'}>"


LAUNCH_LEVEL, FIRST_INDEX_LEVEL, DATA_LEVEL = 1, 2, 1 << 40
READS = frozenset((Op.CALL, Op.CURRENT, Op.GENERATOR, Op.REF, Op.REDUCTION, Op.READ, Op.TUPLE, Op.PART))
_DOUBLE = struct.Struct("d")
_entry_for, _add_entry = NODES.get, NODES.setdefault
_DEEPEST_RECURSION = 40
"""Recursion is the quickest way through an expression, but only a shallow one is sure to fit Python's stack."""


def make(op: Op, type: Type, args: tuple[Expr, ...] = (), attr: Attribute | None = None) -> Expr:
    key = (op, type, args, attr)
    entry = _entry_for(key)
    node: Expr | None = entry() if entry else None
    if node is None:
        node = Expr()
        node.op, node.type, node.args, node.attr = key
        salt, level, depth = 0, DATA_LEVEL if op in READS else 0, 0
        if attr is not None and not isinstance(attr, bytes):
            setattr(node, ATTRIBUTE_FIELDS[op], attr)
            if isinstance(attr, int):
                salt = attr
            elif isinstance(attr, Symbol):
                salt, level = zlib.crc32(attr.name.encode()) + attr.rank, attr.level
        for arg in args:
            salt = hash((salt, arg.order))
            if arg.level > level:
                level = arg.level
            if arg.depth >= depth:
                depth = arg.depth + 1
        if level <= LAUNCH_LEVEL and args and args[0].type.is_float and not type.is_float and _has_maths(args):
            level = DATA_LEVEL
        node.order, node.level, node.depth = hash((op, type.bits, salt)), level, depth
        own = weakref.ref(node)
        with NODES_LOCK:
            if (entry := _add_entry(key, own)) is not own:
                rival: Expr | None = entry()
                if rival:  # Another thread has just made the same node.
                    return rival
                NODES[key] = own
            if len(NODES) > NODES.limit:
                NODES.sweep()
    return node


def const(value: float, type: Type = I64) -> Expr:
    """A scalar constant. Integers wrap to the type; a float must already be a value of it."""
    if type.is_float:
        return make(Op.CONST, type, (), _DOUBLE.pack(value))
    return _integer(value, type)


@lru_cache(maxsize=1024)
def _integer(value: float, type: Type) -> Expr:
    return make(Op.CONST, type, (), bool(value) if type is BOOL else type.wrap(int(value)))


def var(name: str, role: Role = Role.INDEX, type: Type = I64, serial: int = 0, phase: Phase = Phase.SOURCE) -> Expr:
    return make(Op.VAR, type, (), Symbol(name, role, serial, phase))


TRUE, FALSE = const(True, BOOL), const(False, BOOL)
ZERO, ONE = const(0), const(1)


def _has_maths(roots: Iterable[Expr]) -> bool:
    return any(node.op is Op.MATH for node in walk(roots))


def walk(roots: Iterable[Expr], skip: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Each node once, operands first. A node that `skip` accepts is left out, with all that only it reaches."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    parents: list[tuple[Expr, Iterator[Expr]]] = []
    waiting = iter(roots)
    while True:
        for node in waiting:
            if node not in seen:
                seen.add(node)
                if skip is not None and skip(node):
                    continue
                if node.args:
                    parents.append((node, waiting))
                    waiting = iter(node.args)
                    break
                order.append(node)
        else:
            if not parents:
                return order
            node, waiting = parents.pop()
            order.append(node)


def rewrite(root: Expr, rule: Callable[[Expr, tuple[Expr, ...]], Expr], done: dict[Expr, Expr]) -> Expr:
    """Replace each node, operands first, by `rule(node, new operands)`. `done` holds and keeps the results."""
    if root in done:
        return done[root]
    if root.depth <= _DEEPEST_RECURSION:
        return _rewrite_shallow(root, rule, done)
    for node in walk((root,), done.__contains__):
        done[node] = rule(node, tuple(map(done.__getitem__, node.args)))
    return done[root]


def _rewrite_shallow(node: Expr, rule: Callable[[Expr, tuple[Expr, ...]], Expr], done: dict[Expr, Expr]) -> Expr:
    args = node.args
    if len(args) == 2:
        a, b = args
        args = (done.get(a) or _rewrite_shallow(a, rule, done), done.get(b) or _rewrite_shallow(b, rule, done))
    elif args:
        results = []
        for arg in args:
            results.append(done.get(arg) or _rewrite_shallow(arg, rule, done))
        args = tuple(results)
    result = done[node] = rule(node, args)
    return result


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """All replacements happen at once, and nothing is folded."""
    return rewrite(root, Expr.with_args, dict(replacements))


def variables(*roots: Expr) -> list[Expr]:
    return [node for node in walk(roots) if node.op is Op.VAR]


def dependents(sources: Iterable[Expr], nodes: Iterable[Expr]) -> set[Expr]:
    """`sources`, and each of `nodes` that is computed from one. `nodes` has operands first, as from `walk`."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found
