"""Constructors that fold constants and drop identities. A Python int stands for a constant of the other's type."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from math import inf, prod

from vecc.ir.arithmetic import can_compute, compute
from vecc.ir.constants import Lookup
from vecc.ir.expr import COMPARISONS, FALSE, TRUE, Attribute, Expr, Op, const, make
from vecc.ir.types import BOOL, I64, Type

Operand = Expr | int

_CONST = Op.CONST
_CHOICES_AND_CASTS = frozenset((Op.SELECT, Op.TABLE, Op.NOT, Op.CAST, Op.BITCAST))
_BITWISE = frozenset((Op.AND, Op.OR))
_IDEMPOTENT = _BITWISE | {Op.MIN, Op.MAX}
_COMMUTATIVE = _BITWISE | {Op.ADD, Op.MUL, Op.XOR}
_IGNORE_ZERO = frozenset((Op.ADD, Op.SUB, Op.OR, Op.XOR, Op.SHL, Op.SHR))


def fold(op: Op, type: Type, args: tuple[Expr, ...], attr: Attribute | None = None) -> Expr:
    """Like `make`, but gives something simpler where the operands alone show it."""
    if not args:
        return make(op, type, args, attr)
    first, last = args[0], args[-1]
    if op in _CHOICES_AND_CASTS and (simpler := _without_choice_or_cast(op, type, args)):
        return simpler
    if first.op is _CONST and last.op is _CONST and (len(args) <= 2 or all(arg.op is _CONST for arg in args)):
        if can_compute(op, type):
            return const(compute(op, type, [arg.value for arg in args]), type)
        if isinstance(attr, Lookup):
            return const(attr.constants.at([arg.integer for arg in args]), type)
    if len(args) == 2 and (first is last or not first.level or not last.level) and not first.type.is_float:
        return _without_identity(op, type, first, last) or make(op, type, args, attr)
    return make(op, type, args, attr)


def _without_choice_or_cast(op: Op, type: Type, args: tuple[Expr, ...]) -> Expr | None:
    first = args[0]
    if op is Op.SELECT:
        return (args[2] if first is FALSE else args[1]) if first.op is _CONST or args[1] is args[2] else None
    if op is Op.TABLE:
        return args[1 + min(max(first.integer, 0), len(args) - 2)] if first.op is _CONST else None
    if op is Op.NOT:
        return first.args[0] if first.op is Op.NOT else None
    return first if first.type is type else None


def _without_identity(op: Op, type: Type, a: Expr, b: Expr) -> Expr | None:
    if a is b and op in _IDEMPOTENT:
        return a
    if a.op is _CONST and op in _COMMUTATIVE:
        a, b = b, a
    if b.op is not _CONST:
        return None
    if b.integer == 0:
        return a if op in _IGNORE_ZERO else b if op in (Op.MUL, Op.AND) else None
    if b.integer == 1 and op in (Op.MUL, Op.FLOORDIV):
        return a
    if op in _BITWISE and b.integer == type.wrap(-1):
        return a if op is Op.AND else b
    return None


def refold(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """`node` with other operands, folded: a rule for `rewrite`."""
    if not args:
        return node
    if args == node.args and node.op not in _CHOICES_AND_CASTS:
        first, last = args[0], args[-1]
        if first.level and last.level and (first is not last or len(args) == 1):
            return node  # Nothing folds without a constant or a repeated operand.
    return fold(node.op, node.type, args, node.attr)


def binary(op: Op, a: Operand, b: Operand) -> Expr:
    if not isinstance(a, Expr):
        a = const(a, b.type if isinstance(b, Expr) else I64)
    type = a.type
    args = (a, b if isinstance(b, Expr) else const(b, type))
    return fold(op, BOOL.vector(type.lanes) if op in COMPARISONS else type, args)


def _operator(op: Op) -> Callable[[Operand, Operand], Expr]:
    return partial(binary, op)


add, sub, mul, floordiv, mod = map(_operator, (Op.ADD, Op.SUB, Op.MUL, Op.FLOORDIV, Op.MOD))
minimum, maximum = map(_operator, (Op.MIN, Op.MAX))
lt, le, eq, ne = map(_operator, (Op.LT, Op.LE, Op.EQ, Op.NE))
_both, _either = map(_operator, (Op.AND, Op.OR))


def ceildiv(a: Operand, b: Operand) -> Expr:
    return floordiv(add(a, sub(b, 1)), b)


def clamp(value: Operand, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(value, low), high)


def product(factors: Iterable[Operand]) -> Expr:
    return reduce(mul, factors, const(1))


def coordinates_of(number: Expr, extents: Sequence[int]) -> list[Expr]:
    """Of the point with this number in a box. The last moves fastest."""
    return [mod(floordiv(number, prod(extents[n + 1 :])), extent) for n, extent in enumerate(extents)]


def select(condition: Expr, a: Operand, b: Operand) -> Expr:
    type = a.type if isinstance(a, Expr) else b.type if isinstance(b, Expr) else I64
    return fold(Op.SELECT, type, (condition, *(v if isinstance(v, Expr) else const(v, type) for v in (a, b))))


def cast(value: Expr, type: Type) -> Expr:
    return value if value.type is type else fold(Op.CAST, type, (value,))


def cast_back(value: Expr, type: Type) -> Expr:
    """A value that `type` holds, from a wider type. An infinity stays one, although a cast to an fp8 saturates."""
    result = cast(value, type)
    if type.is_fp8 and type.format.has_infinities and value.type is not type:
        for end in (inf, -inf):
            result = select(eq(value, const(end, value.type)), const(end, type), result)
    return result


def bitcast(value: Expr, type: Type) -> Expr:
    return fold(Op.BITCAST, type, (value.args[0] if value.op is Op.BITCAST else value,))


def negate(condition: Expr) -> Expr:
    return fold(Op.NOT, condition.type, (condition,))


def likely(condition: Expr) -> Expr:
    return fold(Op.LIKELY, BOOL, (condition,))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(_both, dict.fromkeys(conditions), TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(_either, dict.fromkeys(conditions), FALSE)


def conjuncts(condition: Expr, holds: bool = True) -> list[Expr]:
    """Conditions that are all true exactly when `condition` has the value `holds`. Hints are dropped."""
    found: dict[Expr, None] = {}
    stack, seen = [(condition, holds)], set()
    while stack:
        node, wanted = item = stack.pop()
        if item in seen:
            continue
        seen.add(item)
        if node.op in (Op.LIKELY, Op.NOT):
            stack.append((node.args[0], wanted ^ (node.op is Op.NOT)))
        elif node.op is (Op.AND if wanted else Op.OR):
            stack += [(arg, wanted) for arg in node.args[::-1]]
        elif node.op is Op.SELECT and node.args[2 if wanted else 1] is (FALSE if wanted else TRUE):
            stack += [(node.args[1 if wanted else 2], wanted), (node.args[0], wanted)]
        elif node is not (TRUE if wanted else FALSE):
            found[node if wanted else _opposite(node)] = None
    return list(found)


def _opposite(condition: Expr) -> Expr:
    if condition.op in (Op.EQ, Op.NE):
        return binary(Op.NE if condition.op is Op.EQ else Op.EQ, *condition.args)
    if condition.op in (Op.LT, Op.LE) and not condition.args[0].type.is_float:
        return binary(Op.LE if condition.op is Op.LT else Op.LT, *condition.args[::-1])
    return negate(condition)
