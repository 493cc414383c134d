"""`x / d`, correctly rounded, from `r = 1 / d`:

    q = x * r
    q = fma(fma(-d, q, x), r, q)

Before its last rounding, the second `q` is within 2^-22 ulp of `x / d`. So it can round the wrong way only if `x / d`
is that near the middle between two floats, and the operands for which it is are few enough to try. None of them does:
see `tests/lower/gpu/test_quotients.py`. That holds as long as no step underflows or overflows, which one test of each
result shows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import inf
from operator import and_

from vecc.backends.llvm.builder import Value, select

_LEAST_DIVIDEND = 2.0**-99
"""The remainder of a smaller one may have bits below the least subnormal."""
_LEAST_FOR_EACH_DIVISOR = 2.0**-123
"""No quotient reaches this share of a divisor whose reciprocal is subnormal. One that passes both tests is normal."""


def quotients(dividends: Value, divisor: Value, reciprocal: Value) -> Value:
    """An infinite or undefined step makes the result a NaN, which fails the test too."""
    lanes = [dividends.lane(n) for n in range(dividends.type.lanes)]
    first = [x * reciprocal for x in lanes]
    corrected = [(-divisor).apply("fma", q, x).apply("fma", reciprocal, q) for x, q in zip(lanes, first, strict=True)]
    least = abs(reciprocal) * _LEAST_DIVIDEND + abs(divisor) * _LEAST_FOR_EACH_DIVISOR

    def with_zeros() -> list[Value]:
        """They are common in data, and a GPU's own division is slowest for them. The correction loses their sign."""
        are_zero = [x.equals(0) for x in lanes]
        # With the same test as the usual path, that would keep each lane's answer in a register of its own.
        tests = [zero | (abs(q) > least) for zero, q in zip(are_zero, corrected, strict=True)]
        signed = list(map(select, are_zero, first, corrected))
        return _unless_rare([least < inf, *tests], signed, lambda: [x / divisor for x in lanes])

    return dividends.code.vector(_unless_rare([abs(q) >= least for q in corrected], corrected, with_zeros))


def _unless_rare(tests: Sequence[Value], usual: list[Value], rare: Callable[[], list[Value]]) -> list[Value]:
    code = usual[0].code
    before = code.block
    with code.when(~reduce(and_, tests), is_rare=True):
        others, end = rare(), code.block
    return [code.phi((value, before), (other, end)) for value, other in zip(usual, others, strict=True)]
