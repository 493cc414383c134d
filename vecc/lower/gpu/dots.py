"""Weighted sums of loaded bytes or halves as dot products, which need no unpacking.

If `r`, `g` and `b` are bytes of one loaded word, `77 * r + 150 * g + 29 * b` becomes one `dp4a` of that word and the
constant whose bytes are 77, 150, 29 and 0.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from vecc.analysis.index.knowledge import Knowledge
from vecc.analysis.index.ranges import unwrapped_range
from vecc.ir.build import add, cast, mul
from vecc.ir.expr import DATA_LEVEL, Expr, Op, const, make, walk
from vecc.ir.stmt import Block, operands
from vecc.ir.types import I32, U16, U32
from vecc.lower.context import Context
from vecc.lower.equal_forms import computes_any, with_equal_forms
from vecc.lower.gpu.words import loaded_bytes

WordWeights = dict[tuple[Expr, int], Counter[int]]
"""For a loaded word and the size of its elements in bytes, the weight of the element at each position."""

_SUMS = frozenset((Op.ADD, Op.SUB, Op.MUL, Op.NEG))
_DOTS = {(1, False): Op.DOT4, (2, False): Op.DOT2, (1, True): Op.DOT4_SIGNED, (2, True): Op.DOT2_SIGNED}


def use_dot_products(block: Block, context: Context) -> Block:
    def change(block: Block, known: Knowledge) -> Block:
        roots = [expr for stmt in block for expr in operands(stmt)]
        nodes = walk(roots)
        # Narrow elements come out of loaded words by a bitcast.
        if not any(node.op is Op.BITCAST for node in nodes):
            return block
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        sums = {node for node in nodes if _linear_parts(node, known)}
        # A partial sum with one use is taken in by the sum that uses it.
        sums -= {arg for node in sums for arg in node.args if uses[arg] == 1}
        done: dict[Expr, Expr] = {}

        def as_dots(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
            return _as_dot_products(node, uses, done, known) if node in sums else None

        return with_equal_forms(block, as_dots, known, done)

    has_sums = computes_any(block, lambda node: node.level >= DATA_LEVEL and node.op in _SUMS and node.type.is_int)
    return context.map_straight_code(block, change) if has_sums else block


def _linear_parts(node: Expr, known: Knowledge) -> list[tuple[Expr, int]] | None:
    """Its operands and their weights, if it is a weighted sum of data that does not wrap and that a word holds."""
    if node.level < DATA_LEVEL or not node.type.is_int or node.type.lanes > 1 or not (parts := _weighted(node)):
        return None
    exact = unwrapped_range(node, [known.range(arg) for arg in node.args])
    fits = exact is not None and max(node.type.min, I32.min) <= exact[0] and exact[1] <= min(node.type.max, I32.max)
    return parts if fits else None


def _weighted(node: Expr) -> list[tuple[Expr, int]]:
    op, args = node.op, node.args
    if op in (Op.ADD, Op.SUB):
        return [(args[0], 1), (args[1], 1 if op is Op.ADD else -1)]
    if op is Op.MUL:
        factor, constant = sorted(args, key=lambda arg: -arg.level)
        return [(factor, constant.integer)] if constant.op is Op.CONST else []
    return [(args[0], -1)] if op is Op.NEG else []


def _as_dot_products(total: Expr, uses: Counter[Expr], done: Mapping[Expr, Expr], known: Knowledge) -> Expr | None:
    """`done` has the new form of each operand."""
    words, others = _terms(total, uses, known)
    # A dot product pays where its word gives the sum about one and a half elements or more.
    elements = sum(map(len, words.values()))
    # So do two in a step of a running sum that is too wide to pack, `total + new - old`: they spare the integer pipe.
    steps = sorted(weight for (_, size), each in words.items() if size == 2 for weight in each.values())
    is_step = len(others) == 1 and elements == 2 and steps == [-1, 1] and known.range(total)[1] > U16.max
    if not is_step and (elements < 2 or 2 * len(words) > elements + 1 + elements // 3):
        return None
    result = const(0, U32)
    for term, weight in others:
        result = add(mul(cast(done[term], U32), weight), result)
    for (word, size), weights in words.items():
        is_signed = min(weights.values()) < 0
        constants = _weights_as_bytes(weights, is_signed)
        if constants is None:
            return None
        for constant in constants:
            result = make(_DOTS[size, is_signed], U32, (done.get(word, word), const(constant, U32), result))
    if known.range(total)[0] < 0:
        result = cast(result, I32)
    known.ranges.setdefault(result, known.range(total))
    return cast(result, total.type)


def _terms(total: Expr, uses: Counter[Expr], known: Knowledge) -> tuple[WordWeights, list[tuple[Expr, int]]]:
    """The sum's loaded elements by word, and its other terms. A partial sum that something else uses stays a term."""
    words: WordWeights = {}
    others: list[tuple[Expr, int]] = []
    stack = _linear_parts(total, known) or []
    while stack:
        term, weight = stack.pop()
        parts = _linear_parts(term, known) if uses[term] == 1 or term.op is Op.MUL else None
        loaded = loaded_bytes(term)
        if parts:
            stack += [(part, weight * factor) for part, factor in parts]
        elif loaded and len(loaded) <= 2:
            words.setdefault((loaded[0].word, len(loaded)), Counter())[loaded[0].position // len(loaded)] += weight
        else:
            others.append((term, weight))
    return words, others


def _weights_as_bytes(weights: Mapping[int, int], is_signed: bool) -> list[int] | None:
    """Words of byte weights that add up to these. A weight past a byte takes a second; None if two are too few."""
    least, most = (-128, 127) if is_signed else (0, 255)
    first = {position: min(max(weight, least), most) for position, weight in weights.items()}
    second = {position: weight - first[position] for position, weight in weights.items()}
    if not all(least <= weight <= most for weight in second.values()):
        return None
    packed = [sum((weight & 255) << 8 * position for position, weight in each.items()) for each in (first, second)]
    return list(filter(None, packed))
