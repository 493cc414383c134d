"""The rule for each operation: its attribute, its result, its operands, and the forms that may hold it."""

from __future__ import annotations

from collections.abc import Callable
from types import NoneType
from typing import NamedTuple

from vecc.ir.constants import Lookup
from vecc.ir.errors import Span
from vecc.ir.expr import COMPARISONS, MATH_FUNCTIONS, Expr, Op, Symbol
from vecc.ir.folds import Part
from vecc.ir.pipeline import Call, Current, Generator
from vecc.ir.stage import Reduction, Ref
from vecc.ir.stmt import Site
from vecc.ir.types import BOOL, F16, F32, F64, I64, U32, Type
from vecc.verify.forms import BrokenInvariant, Form, between

Test = Callable[[Expr], object]
Operands = Callable[[Expr], list[Type]]


class Rule(NamedTuple):
    ops: tuple[Op, ...]
    result: Test
    """Whether the node has a type, and an attribute, that the operation can have."""
    operands: Operands
    """The types that its operands must then have."""
    attribute: type = NoneType
    forms: frozenset[Form] = between(Form.PIPELINE)


def _anything(node: Expr) -> bool:
    return True


def _number(node: Expr) -> bool:
    return node.type.kind != "bool" and not node.type.is_fp8


def _integer(node: Expr) -> bool:
    return node.type.is_int


def _float(node: Expr) -> bool:
    return node.type.is_float


def _bool(node: Expr) -> bool:
    return node.type.kind == "bool"


def _bits(node: Expr) -> bool:
    return not node.type.is_float


def _of(*elements: Type) -> Test:
    return lambda node: node.type.element in elements


def _own(count: int) -> Operands:
    return lambda node: [node.type] * count


def _lanes_of(element: Type, node: Expr) -> Type:
    """One for each of the node's lanes."""
    return element if node.type.lanes == 1 else element.vector(node.type.lanes)


def _element(node: Expr, position: int) -> Type:
    """The element type of an operand that is free to choose it."""
    return node.args[position].type.element if position < len(node.args) else node.type.element


def _per_lane_or_shared(element: Type, node: Expr, position: int) -> Type:
    """A shift's count and a selection's condition may be one scalar for all lanes."""
    is_scalar = position < len(node.args) and node.args[position].type.lanes == 1
    return element if is_scalar else _lanes_of(element, node)


def _first(node: Expr) -> Type:
    return node.args[0].type if node.args else node.type


def _is_shift(node: Expr) -> bool:
    return node.type.is_int and _element(node, 1).is_int


def _is_math(node: Expr) -> bool:
    return node.function in MATH_FUNCTIONS and node.type.element in (F32, F64)


def _has_its_lanes(node: Expr) -> bool:
    source = _first(node)
    picks_lanes = all(0 <= lane < 2 * source.lanes for lane in node.lanes)
    return picks_lanes and node.type is source.vector(len(node.lanes))


def _has_its_lane(node: Expr) -> bool:
    return node.type is _first(node).element and 0 <= node.lane < _first(node).lanes


def _has_its_elements_type(node: Expr) -> bool:
    read = node.call if node.op is Op.CALL else node.ref
    return (read.element, node.type) in enumerate(read.func.types)


def _table(node: Expr) -> list[Type]:
    index = I64 if node.type.lanes == 1 else _lanes_of(_element(node, 0), node)
    return [index, *[node.type] * max(len(node.args) - 1, 1)]


def _point_of_array(node: Expr) -> list[Type]:
    region = node.ref.func.region
    return [I64] * len(node.args if region is None else region)


def _has_steps(node: Expr) -> bool:
    loops = node.generator if node.op is Op.GENERATOR else node.reduction
    return len(loops.steps) == len(loops.variables) > 0 and all(loops.steps)


def _is_of_a_fold(node: Expr) -> bool:
    """A variable may name the generator."""
    whole = node.args[0]
    if whole.op is Op.GENERATOR:
        return whole.generator.kind in ("reduce", "topk")
    return whole.op is Op.VAR or (whole.op is Op.REDUCTION and whole.reduction.fold is not None)


def _generator(node: Expr) -> list[Type]:
    term = _first(node) if node.generator.kind.startswith("arg") and node.type is I64 else node.type
    return [term, *[I64, I64, BOOL] * len(node.generator.variables)]


def _reduction(node: Expr) -> list[Type]:
    term = _element(node, 1) if node.reduction.finds_position and node.type is I64 else node.type
    return [BOOL, term, *[I64, I64, BOOL] * len(node.reduction.variables), *[I64] * node.reduction.block_loops]


_PIPELINE, _STAGED = frozenset([Form.PIPELINE]), between(Form.STAGED, Form.IN_PLACE)
_WITH_GENERATORS = _PIPELINE | _STAGED
_READS, _MACHINE = between(Form.LOOPS, Form.LANES), between(Form.ACCESSES)
_DOTS = (Op.DOT4, Op.DOT2, Op.DOT4_SIGNED, Op.DOT2_SIGNED)

RULES = (
    Rule((Op.CONST,), lambda n: n.type is BOOL, _own(0), bool),
    Rule((Op.CONST,), lambda n: n.type.is_int and n.type.min <= n.integer <= n.type.max, _own(0), int),
    Rule((Op.CONST,), _float, _own(0), bytes),
    Rule((Op.VAR,), _anything, _own(0), Symbol),
    # Arithmetic.
    Rule((Op.ADD, Op.SUB, Op.MUL, Op.FLOORDIV, Op.MOD), _number, _own(2)),
    Rule((Op.NEG, Op.ABS), _number, _own(1)),
    Rule((Op.MIN, Op.MAX), lambda n: not n.type.is_fp8, _own(2)),
    Rule((Op.SHL, Op.SHR), _is_shift, lambda n: [n.type, _per_lane_or_shared(_element(n, 1), n, 1)]),
    Rule((Op.AND, Op.OR, Op.XOR), _bits, _own(2)),
    Rule((Op.NOT,), _bits, _own(1)),
    Rule((Op.POPCOUNT,), _integer, _own(1)),
    Rule((Op.DIV,), _float, _own(2)),
    Rule((Op.FMA,), _float, _own(3)),
    Rule((Op.SQRT, Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC), _float, _own(1)),
    Rule((Op.MATH,), _is_math, lambda n: [n.type] * MATH_FUNCTIONS[n.function], str),
    # Choices and conversions.
    Rule(tuple(COMPARISONS), lambda n: _bool(n) and not _first(n).is_fp8, lambda n: [_lanes_of(_element(n, 0), n)] * 2),
    Rule((Op.LIKELY,), _bool, _own(1)),
    Rule((Op.SELECT,), _anything, lambda n: [_per_lane_or_shared(BOOL, n, 0), n.type, n.type]),
    Rule((Op.TABLE,), lambda n: _first(n).is_int, _table, Span),
    Rule((Op.CAST,), _anything, lambda n: [_lanes_of(_element(n, 0), n)]),
    Rule((Op.BITCAST,), lambda n: _first(n).bytes == n.type.bytes, lambda n: [_first(n)]),
    # Reads and reductions.
    Rule((Op.CALL,), _has_its_elements_type, lambda n: [I64] * n.call.func.rank, Call, _PIPELINE),
    Rule((Op.CURRENT,), _anything, lambda n: [I64] * len(n.args), Current, _PIPELINE),
    Rule((Op.GENERATOR,), _has_steps, _generator, Generator, _PIPELINE),
    Rule((Op.TUPLE,), lambda n: n.type is _first(n), lambda n: [arg.type for arg in n.args], forms=_WITH_GENERATORS),
    Rule((Op.PART,), _is_of_a_fold, lambda n: [_first(n), I64], Part, _WITH_GENERATORS),
    Rule((Op.REF,), _has_its_elements_type, _point_of_array, Ref, _STAGED),
    Rule((Op.REDUCTION,), _has_steps, _reduction, Reduction, _STAGED),
    Rule(
        (Op.LOOKUP,),
        lambda n: n.type is n.lookup.constants.type,
        lambda n: [I64] * len(n.lookup.constants.shape),
        Lookup,
        between(Form.PIPELINE, Form.LANES),
    ),
    Rule(
        (Op.READ,),
        lambda n: n.type is n.site.storage.type,
        lambda n: [BOOL, *[I64] * len(n.site.storage.shape)],
        Site,
        _READS,
    ),
    # What the language has no name for.
    Rule((Op.ADD_ERROR,), _of(F32), _own(2), forms=between(Form.LANES)),
    Rule((Op.EXCESS,), _of(F16), _own(2), forms=_MACHINE),
    Rule((Op.TRADE,), _of(U32), lambda n: [n.type, BOOL], forms=_MACHINE),
    Rule((Op.QUOTIENTS,), _of(F32), lambda n: [n.type, F32, F32], forms=_MACHINE),
    Rule((Op.VECTOR,), lambda n: n.type.lanes > 1, lambda n: [n.type.element] * n.type.lanes, forms=_MACHINE),
    Rule((Op.EXTRACT,), _has_its_lane, lambda n: [_first(n)], int, _MACHINE),
    Rule((Op.SHUFFLE,), _has_its_lanes, lambda n: [_first(n)] * 2, tuple, _MACHINE),
    Rule((Op.ALL,), _of(BOOL), lambda n: [BOOL.vector(_first(n).lanes)], forms=_MACHINE),
    Rule((Op.UDIV, Op.UREM), _integer, _own(2), forms=_MACHINE),
    Rule((Op.PERMUTE, Op.FUNNEL, *_DOTS), _of(U32), _own(3), forms=_MACHINE),
)
_RULE_FOR = {(op, rule.attribute): rule for rule in RULES for op in rule.ops}


def check_node(node: Expr) -> frozenset[Form]:
    """Checks the node but not its operands' own operands, and gives the forms that may hold it."""
    rule = _RULE_FOR.get((node.op, type(node.attr)))
    if rule is None:
        raise BrokenInvariant("an operation has its own type of attribute", _signature(node))
    if not rule.result(node):
        raise BrokenInvariant("an operation's result and attribute suit it", _signature(node))
    if [arg.type for arg in node.args] != rule.operands(node):
        wanted = ", ".join(map(str, rule.operands(node)))
        raise BrokenInvariant("an operation has operands of its own types", f"{_signature(node)}, not ({wanted})")
    return rule.forms if node.type.lanes == 1 else rule.forms & _MACHINE


def _signature(node: Expr) -> str:
    """The printer is of no use here, since it trusts each node to be well formed."""
    return f"{node!r} of ({', '.join(str(arg.type) for arg in node.args)})"
