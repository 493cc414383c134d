import random
from itertools import product

import pytest

from vecc.ir.arithmetic import can_compute, evaluate, from_bits, to_bits
from vecc.ir.build import add, cast, floordiv, lt, mod, mul, select, sub
from vecc.ir.expr import COMPARISONS, Op, Role, make, var
from vecc.ir.types import BOOL, ELEMENT_TYPES, I32, I64, U32
from vecc.runtime.address_bits import needed_whole
from vecc.runtime.formulas import as_function_of_words, moving_parts

A, B, N = var("a", Role.ADDRESS), var("b", Role.ADDRESS), var("n", Role.SIZE)


@pytest.mark.parametrize(
    ("formula", "needed"),
    [
        (mod(sub(A, mul(B, N)), 16), set()),
        (add(mod(A, 256), B), {B}),
        (mod(A, 512), {A}),
        (mod(floordiv(A, 4), 4), {A}),
        (cast(sub(A, mul(B, N)), U32), {A, B}),
        (cast(cast(add(A, N), I32), I64), {A}),
        (mul(A, B), {A, B}),
        (lt(A, B), {A, B}),
    ],
)
def test_a_formula_follows_its_addresses(formula, needed):
    assert needed_whole([formula]) - {N} == needed
    moving, generator = moving_parts([formula], {A: 5, B: 9, N: 7}, {A, B}), random.Random(0)
    assert bool(moving) == bool(needed)
    for _ in range(20 * len(moving)):
        a, b = generator.getrandbits(39) << 8 | 5, generator.getrandbits(39) << 8 | 9
        found = as_function_of_words([moving[formula]], {A: 1, B: 0})([b, a])
        assert found == (to_bits(evaluate([formula], {A: a, B: b, N: 7})[0], formula.type),)


@pytest.mark.parametrize("type", ELEMENT_TYPES.values(), ids=str)
def test_a_written_out_formula_computes_what_evaluate_does(type):
    a, b, truth = var("a", Role.PARAMETER, type), var("b", Role.PARAMETER, type), var("c", Role.PARAMETER, BOOL)
    unary = {Op.NEG, Op.ABS, Op.NOT, Op.SQRT, Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC}
    ops = [op for op in Op if can_compute(op, type) and op not in (Op.CAST, Op.SELECT, Op.LIKELY)]
    formulas = [make(op, BOOL if op in COMPARISONS else type, (a,) if op in unary else (a, b)) for op in ops]
    formulas += [*(cast(a, other) for other in ELEMENT_TYPES.values()), select(truth, a, b)]
    function = as_function_of_words(formulas, {a: 0, b: 1, truth: 2})
    top = 1 << type.bits - 1
    edges = {bits % (2 * top) for bits in (0, 1, 7, 64, top - 1, top, top // 2, 2 * top - 1, 2 * top - 3)}
    for words in product(edges, edges, (0, 1)):
        values = {each: from_bits(word, each.type) for each, word in zip((a, b, truth), words, strict=True)}
        assert function(words) == tuple(map(to_bits, evaluate(formulas, values), (each.type for each in formulas)))
