"""Whether the helper of a `reduce` commutes, up to rounding, so that lanes and threads may interleave its terms.

`combine(a, b)` and `combine(b, a)` are evaluated exactly, modulo a large prime, with an arbitrary fixed number for each
variable and for the result of each operation that is no arithmetic. Two rational functions that agree at such a point
are the same function, but for a chance of about 2^-120. Each comparison splits the proof into its outcomes, and in a
tie one side stands for the other. Some outcomes that cannot occur together are tried too, which can only lose a
proof.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import product
from typing import NamedTuple

from vecc.ir.expr import COMPARISONS, Expr, Op, walk
from vecc.ir.folds import Combiner
from vecc.ir.trampoline import Work, finish
from vecc.ir.types import BOOL

_PRIME = 2**127 - 1
_MOST_STEPS = 100_000
"""Operations to evaluate over all cases. A helper that needs more keeps its order."""
_BELOW, _EQUAL, _ABOVE = -1, 0, 1
_HOLDS_IF = {Op.LT: (_BELOW,), Op.LE: (_BELOW, _EQUAL), Op.EQ: (_EQUAL,), Op.NE: (_BELOW, _ABOVE)}
_SYMMETRIC = (Op.AND, Op.OR, Op.XOR)
_COUNT_BITS = 32
"""An integer so wide that only grows is taken not to wrap."""


class _Number(NamedTuple):
    residue: int
    least: float = -math.inf
    """A bound below it. A count is at least 1, since an empty state is never combined."""
    is_constant: bool = False
    """It is `least`."""


_NAN = _Number(-1)


class _Case(NamedTuple):
    below: frozenset[tuple[int, int]]
    """Pairs of residues whose values are in rising order. It has all that follow from the others."""
    numbers: frozenset[int]
    """Those that a test has shown not to be NaN."""
    values: Mapping[int, _Number]
    """What takes the place of a residue, after a tie or a test for NaN."""


class _Undecided(Exception):
    def __init__(self, cases: Sequence[_Case]) -> None:
        self.cases = cases


def commutes(combiner: Combiner, term: Expr) -> bool:
    bounds = _bounds_of_states(combiner, combiner.state_of(term)[1:])
    a, b = ([_Number(_arbitrary(side, n), least) for n, least in enumerate(bounds)] for side in "ab")
    variables, steps = (*combiner.first, *combiner.second), 0
    # A helper that asks for NaN may treat it in any way. One that does not is taken to have no NaNs.
    may_have_nans = any(node.op in COMPARISONS and node.args[0] is node.args[1] for node in walk(combiner.combined))
    for result in combiner.combined:
        waiting, size = [_Case(frozenset(), frozenset(), {})], len(walk([result]))
        while waiting:
            if (steps := steps + size) > _MOST_STEPS:
                return False
            case = waiting.pop()
            orders = (dict(zip(variables, each, strict=True)) for each in ([*a, *b], [*b, *a]))
            sides = (_Evaluator(each, case, may_have_nans) for each in orders)
            try:
                if len({finish(side.value(result)).residue for side in sides}) > 1:
                    return False
            except _Undecided as split:
                waiting += split.cases
    return True


def _bounds_of_states(combiner: Combiner, term: Sequence[Expr]) -> list[float]:
    """A bound below each element that holds for the terms, and that the helper keeps."""
    bounds = _least_values(term, {})
    while True:
        kept = _least_values(combiner.combined, dict(zip((*combiner.first, *combiner.second), bounds * 2, strict=True)))
        lower = [old if new >= old else -math.inf for old, new in zip(bounds, kept, strict=True)]
        if lower == bounds:
            return bounds
        bounds = lower


def _least_values(roots: Sequence[Expr], given: Mapping[Expr, float]) -> list[float]:
    least = dict(given)
    for node in walk(roots, given.__contains__):
        least[node] = _least(node, [least[arg] for arg in node.args])
    return [least[root] for root in roots]


def _least(node: Expr, operands: Sequence[float]) -> float:
    can_grow = node.type.is_float or node.type.bits >= _COUNT_BITS
    if node.op is Op.CONST and node.value == node.value:
        return node.value
    if node.op in (Op.SELECT, Op.MIN, Op.MAX):
        return max(operands) if node.op is Op.MAX else min(operands[-2:])
    if node.op is Op.ADD and can_grow and min(operands) >= 0 and (node.type.is_float or max(operands) <= 2**16):
        return sum(operands)
    if node.op is Op.CAST and _keeps_value(node) and operands[0] >= 0:
        return min(operands[0], 1)
    return -math.inf if node.type.is_float else node.type.min


def _keeps_value(cast: Expr) -> bool:
    """Whether a cast of a sum is the sum of the casts, but for rounding."""
    source = cast.args[0].type
    return source is BOOL or (cast.type.is_float and (source.is_float or source.bits >= _COUNT_BITS))


def _rounds(node: Expr) -> bool:
    is_to_float = node.op is Op.CAST and node.type.is_float
    return is_to_float and node.args[0].type.bits >= node.type.bits


def _arbitrary(*key: object) -> int:
    return int.from_bytes(sha256(repr(key).encode()).digest()) % _PRIME


def _constant(value: float) -> _Number:
    if value != value:
        return _NAN
    if math.isinf(value):
        return _Number(_arbitrary(value), value, True)
    numerator, denominator = value.as_integer_ratio()
    return _Number(numerator * pow(denominator, -1, _PRIME) % _PRIME, value, True)


_FALSE, _TRUE = _constant(0), _constant(1)


class _Evaluator:
    """Raises `_Undecided` at the first comparison that its case does not settle."""

    def __init__(self, variables: Mapping[Expr, _Number], case: _Case, may_have_nans: bool) -> None:
        self._variables, self._case, self._may_have_nans = variables, case, may_have_nans
        self._done: dict[Expr, _Number] = {}

    def value(self, node: Expr) -> Work[_Number]:
        if node not in self._done:
            found = self._settled((yield from self._of_node(node)))
            if node.type is BOOL and not found.is_constant:
                raise _Undecided([self._with_value(found, each) for each in (_FALSE, _TRUE)])
            self._done[node] = found
        return self._done[node]

    def _of_node(self, node: Expr) -> Work[_Number]:
        if node.op is Op.CONST:
            return _constant(node.value)
        if node.op is Op.VAR:
            return self._variables.get(node) or _Number(_arbitrary(node.symbol))
        if node.op is Op.SELECT:
            condition = yield self.value(node.args[0])
            chosen: _Number = yield self.value(node.args[1 if condition.residue else 2])
            return chosen
        operands = []
        for arg in node.args:
            operands.append((yield self.value(arg)))
        return self._apply(node, operands)

    def _apply(self, node: Expr, operands: Sequence[_Number]) -> _Number:
        if node.op in COMPARISONS:
            return _constant(self._compare(node, *operands))
        if _NAN in operands and node.type.is_float:
            return _NAN
        if node.op in (Op.MIN, Op.MAX):
            operands = self._as_compared(node, operands)
            return operands[(self._order(*operands) == _BELOW) == (node.op is Op.MAX)]
        if node.op is Op.LIKELY or (node.op is Op.CAST and _keeps_value(node)):
            return operands[0]
        if node.type is BOOL and node.op in (*_SYMMETRIC, Op.NOT):
            trues = sum(each.residue for each in operands)
            return _constant({Op.AND: trues == 2, Op.OR: trues > 0, Op.XOR: trues == 1, Op.NOT: not trues}[node.op])
        residue = _residue(node, [each.residue for each in operands])
        return _Number(residue, _least(node, [each.least for each in operands]))

    def _as_compared(self, node: Expr, operands: Sequence[_Number]) -> Sequence[_Number]:
        """Two values may tie once a cast has rounded them, and still differ. So each then stands for a new number."""
        if any(each.is_constant for each in operands):
            return operands
        return [
            self._settled(each._replace(residue=_arbitrary(arg.type, each.residue))) if _rounds(arg) else each
            for arg, each in zip(node.args, operands, strict=True)
        ]

    def _settled(self, number: _Number) -> _Number:
        # A tie may have replaced a difference that came to 0, but the constant 0 also stands for False.
        while not number.is_constant and number.residue in self._case.values:
            number = self._case.values[number.residue]
        return number

    def _compare(self, node: Expr, a: _Number, b: _Number) -> bool:
        if _NAN in (a, b):
            return node.op is Op.NE
        for each in (a, b) if self._may_have_nans and node.args[0].type.is_float else ():
            if not each.is_constant and each.residue not in self._case.numbers:
                as_number = self._case._replace(numbers=self._case.numbers | {each.residue})
                raise _Undecided([self._with_value(each, _NAN), as_number])
        return self._order(*self._as_compared(node, (a, b))) in _HOLDS_IF[node.op]

    def _order(self, a: _Number, b: _Number) -> int:
        if a.residue == b.residue:
            return _EQUAL
        if (a.residue, b.residue) in self._case.below:
            return _BELOW
        if (b.residue, a.residue) in self._case.below:
            return _ABOVE
        cases = []
        if not (b.is_constant and a.least >= b.least):
            cases.append(self._with_order(a, b))
        if not (a.is_constant and b.least >= a.least):
            cases.append(self._with_order(b, a))
        if not (b.is_constant and a.least > b.least) and not (a.is_constant and b.least > a.least):
            cases.append(self._with_value(b, a) if a.is_constant else self._with_value(a, b))
        raise _Undecided(cases)

    def _with_order(self, low: _Number, high: _Number) -> _Case:
        lows = [low.residue, *(a for a, b in self._case.below if b == low.residue)]
        highs = [high.residue, *(b for a, b in self._case.below if a == high.residue)]
        return self._case._replace(below=self._case.below.union(product(lows, highs)))

    def _with_value(self, old: _Number, new: _Number) -> _Case:
        def renamed(residue: int) -> int:
            return new.residue if residue == old.residue else residue

        below = frozenset((renamed(a), renamed(b)) for a, b in self._case.below)
        return self._case._replace(below=below, values={**self._case.values, old.residue: new})


def _residue(node: Expr, operands: Sequence[int]) -> int:
    first, last = operands[0], operands[-1]
    match node.op:
        case Op.ADD | Op.SUB:
            return (first + last if node.op is Op.ADD else first - last) % _PRIME
        case Op.MUL | Op.FMA:
            return (first * operands[1] + sum(operands[2:])) % _PRIME
        case Op.NEG:
            return -first % _PRIME
        case Op.DIV if last:
            return first * pow(last, -1, _PRIME) % _PRIME
        case Op.ABS:
            operands = [min(first, -first % _PRIME)]
        case Op.MATH if node.function in ("exp", "exp2") and not first:
            return 1
    is_symmetric = node.op in _SYMMETRIC or (node.op is Op.MATH and node.function == "hypot")
    # The same look-up is another node at each place in the source, so only tables of constants are told apart.
    attribute = node.function if node.op is Op.MATH else node.lookup.constants.values if node.op is Op.LOOKUP else None
    return _arbitrary(node.op, node.type, attribute, *(sorted(operands) if is_symmetric else operands))
