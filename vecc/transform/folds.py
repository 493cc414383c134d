"""`reduce` and `topk`, from the language's terms to those of a stage's reductions."""

from __future__ import annotations

from vecc.analysis.stages.commutation import commutes
from vecc.ir.build import add, binary, bitcast, cast, eq, maximum, minimum, mul, ne, refold, select, sub
from vecc.ir.expr import LAUNCH_LEVEL, TRUE, Expr, Op, Phase, Role, const, make, rewrite, substitute, var, walk
from vecc.ir.folds import Combiner, Largest, Part, part_of, parts_of, tuple_of
from vecc.ir.pipeline import MOST_RANKED_TERMS, Loop
from vecc.ir.stage import identity, iteration_count
from vecc.ir.types import BOOL, I64, U8, U32, U64, type_of


def prepared(combiner: Combiner, term: Expr) -> tuple[Combiner, Expr]:
    """The helper as the stages run it, and its term."""
    combiner = combiner._replace(commutes=commutes(combiner, term), combined=_with_one_exponential(combiner))
    state, given = combiner.state_of(term), dict(zip(combiner.given, term.args[combiner.width :], strict=True))
    # What is known only where there are terms, as `scale[y]` is, travels with them. So every merge has it at hand.
    carried = [name for name, value in given.items() if value.level > LAUNCH_LEVEL]
    unused = [var("unused", Role.DATA, each.type, n, Phase.SCHEDULING) for n, each in enumerate(carried)]
    values = [given.pop(each) for each in carried]
    first, second, combined = (*combiner.first, *carried), (*combiner.second, *unused), (*combiner.combined, *carried)
    return Combiner(first, second, tuple(given), combined, combiner.commutes), tuple_of(
        [*state, *values, *given.values()]
    )


def _with_one_exponential(combiner: Combiner) -> tuple[Expr, ...]:
    """Online softmax has `exp(a - m)` and `exp(b - m)`, where `m` is `a` or `b`. One of them is always `exp(0)`."""
    replacements: dict[Expr, Expr] = {}
    nodes = walk(combiner.combined)
    for chosen in (node for node in nodes if node.op in (Op.MAX, Op.MIN, Op.SELECT) and node.type.is_float):
        a, b = chosen.args[-2:]
        zero, gaps = const(0, chosen.type), [select(eq(each, chosen), 0, sub(each, chosen)) for each in (a, b)]
        other = sub(select(eq(a, chosen), b, a), chosen)
        for node in (each for each in nodes if each.op is Op.MATH and gaps[0] in walk(each.args)):
            if (twin := substitute(node, {gaps[0]: gaps[1]})) in nodes and gaps[1] not in walk(node.args):
                at_zero, at_other = (rewrite(node, _folded, {gaps[0]: each}) for each in (zero, other))
                replacements |= {n: select(eq(each, chosen), at_zero, at_other) for n, each in ((node, a), (twin, b))}
    return tuple(substitute(each, replacements) for each in combiner.combined)


def _folded(node: Expr, args: tuple[Expr, ...]) -> Expr:
    is_one = node.op is Op.MATH and node.function in ("exp", "exp2") and args[0].op is Op.CONST and not args[0].value
    return const(1, node.type) if is_one else refold(node, args)


class Keys:
    """How a `topk` packs a term into unsigned words, so that of two terms the one to come first has the larger key.

    The value's rank is in the high bits. The low bits have how far the term is from the last position, which breaks
    ties and is never 0, and then a float's sign: -0 and +0 have one rank.
    """

    def __init__(self, value: Expr, loop: Loop, places: int) -> None:
        self._type, self._loop, count = value.type, loop, iteration_count(loop)
        self._held = U8 if value.type is BOOL else value.type
        self._bits = type_of("u", self._held.bits, 1)
        is_short = self._held.bits <= 16 and count.op is Op.CONST and count.integer < 2**15
        self._low_bits, self._last = (16, 2**15 - 1) if is_short else (32, MOST_RANKED_TERMS)
        self.fold = Largest(places, (U32,) if is_short else (U64,) if self._held.bits <= 32 else (U64, U32))

    def term(self, value: Expr, number: Expr) -> Expr:
        """For the term that comes after `number` others."""
        value = cast(value, self._held)
        bits, top = bitcast(value, self._bits), 1 << self._bits.bits - 1
        low, rank = mul(sub(self._last, cast(number, U32)), 2), binary(Op.XOR, bits, top * self._held.is_signed)
        if self._held.is_float:
            # A negative number is as far below the top bit as a positive one of its magnitude is above it.
            signed = type_of("i", self._bits.bits, 1)
            sign = binary(Op.SHR, bitcast(value, signed), signed.bits - 1)
            mask = bitcast(sign, self._bits)
            rank = select(ne(value, value), self._bits.max, sub(binary(Op.XOR, bits, binary(Op.OR, mask, top)), mask))
            low = sub(low, cast(sign, U32))
        word, *more = self.fold.words
        high = cast(rank, word)
        return tuple_of([high, low] if more else [binary(Op.OR, binary(Op.SHL, high, self._low_bits), cast(low, word))])

    def part(self, result: Expr, part: Part, place: Expr) -> Expr:
        """A value or a position of the `topk`."""
        words = [
            part_of(result, type, Part(n, self.fold.width, part.span), place) for n, type in enumerate(self.fold.words)
        ]
        low = binary(Op.AND, cast(words[-1], U32), (1 << self._low_bits) - 1)
        if part.element:
            number = cast(sub(self._last, binary(Op.SHR, low, 1)), I64)
            return select(eq(low, 0), -1, add(self._loop.start, mul(self._loop.step, number)))
        rank = cast(words[0] if len(words) > 1 else binary(Op.SHR, words[0], self._low_bits), self._bits)
        return select(eq(low, 0), identity(Op.MAX, self._type), cast(self._value(rank, low), self._type))

    def _value(self, rank: Expr, low: Expr) -> Expr:
        top = 1 << self._bits.bits - 1
        if not self._held.is_float:
            return bitcast(binary(Op.XOR, rank, top * self._held.is_signed), self._held)
        magnitude = sub(maximum(rank, top), minimum(rank, top))
        return bitcast(binary(Op.OR, magnitude, binary(Op.SHL, cast(low, self._bits), self._bits.bits - 1)), self._held)


def one_loop_each(node: Expr) -> Expr:
    """A reduction that keeps its order, with a reduction of its own for each further loop.

    Threads keep the order by taking one run of a loop each, which they could not do with an inner loop alone.
    """
    reduction = node.reduction
    if len(reduction.variables) == 1:
        return node
    assert reduction.fold
    name = reduction.name._replace(func=f"{reduction.name.func}.inner")
    rest = reduction._replace(variables=reduction.variables[1:], steps=reduction.steps[1:], name=name)
    inner = one_loop_each(make(Op.REDUCTION, node.type, (TRUE, node.args[1], *node.args[5:]), rest))
    term = reduction.fold.term_of(parts_of(inner, reduction.fold, reduction.span), node.args[1])
    outer = reduction._replace(variables=reduction.variables[:1], steps=reduction.steps[:1])
    return make(Op.REDUCTION, node.type, (TRUE, term, *node.args[2:5]), outer)
