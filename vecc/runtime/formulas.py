"""Launch formulas as Python functions of a call's words, for what a warm call must work out again.

Going through a formula's nodes takes a microsecond for each, so they are written out as one function instead. Its text
holds only numbers and the operators below.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

from vecc.ir.arithmetic import Scalar, compute, from_bits, to_bits
from vecc.ir.build import refold
from vecc.ir.expr import Expr, Op, const, rewrite, variables, walk
from vecc.ir.types import BOOL, Type
from vecc.runtime.address_bits import needed_whole

WordFunction = Callable[[Sequence[int]], tuple[int, ...]]

_OF_ANY_TYPE = {
    Op.LT: "{} < {}",
    Op.LE: "{} <= {}",
    Op.EQ: "{} == {}",
    Op.NE: "{} != {}",
    Op.SELECT: "{1} if {0} else {2}",
}
_IN_RANGE = {Op.AND: "{} & {}", Op.OR: "{} | {}", Op.XOR: "{} ^ {}", Op.MIN: "min({}, {})", Op.MAX: "max({}, {})"}
_WRAPPING = {
    Op.ADD: "{} + {}",
    Op.SUB: "{} - {}",
    Op.MUL: "{} * {}",
    Op.NEG: "-{}",
    Op.NOT: "-1 - {}",
    Op.CAST: "{}",
    Op.FLOORDIV: "{0} // {1} if {1} else 0",
    Op.MOD: "{0} % {1} if {1} else 0",
    Op.SHL: "{0} << {1} if 0 <= {1} < 64 else 0",
    Op.SHR: "{0} >> ({1} if 0 <= {1} < 64 else 64)",
}
_REMEMBERED = 8
"""Most calls bring the scalars that the last few did."""


def moving_parts(formulas: Iterable[Expr], values: Mapping[Expr, Scalar], moving: Collection[Expr]) -> dict[Expr, Expr]:
    """Each formula that may change with the `moving` variables, as it is once all others have their `values`.

    The low byte of an address does not move.
    """
    formulas = list(formulas)
    if not (needed := needed_whole(formulas).intersection(moving)):
        return {}
    done = {each: const(values[each], each.type) for each in variables(*formulas) if each not in needed}
    left = {each: rewrite(each, refold, done) for each in formulas}
    return {each: rest for each, rest in left.items() if rest.op is not Op.CONST}


def as_function_of_words(formulas: Sequence[Expr], words: Mapping[Expr, int]) -> WordFunction:
    """Gives the bits of each formula. `words` says where those of each variable are."""
    inputs = variables(*formulas)
    function = _written_out(tuple(formulas), tuple(inputs))
    pick = itemgetter(*(words[each] for each in inputs))
    return lambda now: function(pick(now))


def _written_out(formulas: tuple[Expr, ...], inputs: tuple[Expr, ...]) -> Callable[[Any], tuple[int, ...]]:
    names = {node: f"v{n}" for n, node in enumerate(walk([*inputs, *formulas]))}
    scope: dict[str, Any] = {}

    def call(function: Callable[..., object], argument: str) -> str:
        scope[name := f"f{len(scope)}"] = function
        return f"{name}({argument})"

    lines = [f"{', '.join(names[each] for each in inputs)} = words"]
    for node, name in names.items():
        operands = [names[arg] for arg in node.args]
        if node.op is Op.CONST:
            scope[name] = node.value
        elif node.op is Op.VAR and node.type.is_float:
            lines.append(f"{name} = {call(partial(from_bits, type=node.type), name)}")
        elif node.op is Op.VAR:
            lines.append(f"{name} = {_wrapped(name, node.type)}")
        else:
            in_general = partial(compute, node.op, node.type)
            lines.append(f"{name} = {_inline(node, operands) or call(in_general, '[' + ', '.join(operands) + ']')}")
    bits = [
        call(partial(to_bits, type=each.type), names[each])
        if each.type.is_float
        else f"{names[each]} & {(1 << each.type.bits) - 1}"
        for each in formulas
    ]
    exec("\n    ".join(["def formulas(words):", *lines, f"return {', '.join(bits)},"]), scope)
    return lru_cache(_REMEMBERED)(scope.pop("formulas"))


def _inline(node: Expr, operands: Sequence[str]) -> str | None:
    if node.op in _OF_ANY_TYPE:
        return _OF_ANY_TYPE[node.op].format(*operands)
    if node.type.is_float or node.args[0].type.is_float or (node.op is Op.CAST and node.type is BOOL):
        return None
    if node.op in _IN_RANGE:
        return _IN_RANGE[node.op].format(*operands)
    return _wrapped(_WRAPPING[node.op].format(*operands), node.type) if node.op in _WRAPPING else None


def _wrapped(value: str, type: Type) -> str:
    mask = type.max - type.min
    return f"(({value}) + {-type.min} & {mask}) - {-type.min}" if type.min else f"({value}) & {mask}"
