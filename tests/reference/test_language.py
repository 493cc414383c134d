import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.reference.harness import run
from vecc.ir.arithmetic import can_compute, compute, round_to
from vecc.ir.expr import COMPARISONS, Op, make, var
from vecc.ir.types import BOOL, ELEMENT_TYPES
from vecc.reference import functions, operations
from vecc.reference.floats import dtype_of

TYPES = list(ELEMENT_TYPES.values())
UNARY = (Op.NEG, Op.ABS, Op.NOT, Op.SQRT, Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC)


def edge_values(type):
    if type is BOOL:
        return [False, True]
    if type.is_int:
        ties = [2**k + 2 ** (k - digits) + 1 for k in (30, 62) for digits in (8, 11, 24)]
        return [type.wrap(v) for v in (0, 1, -1, -7, 3, 8, 63, 64, type.min, type.max, *ties)]
    ties = [1 + 2.0**-digits + 2.0**-40 for digits in (8, 11)]
    numbers = (0.0, 0.1, 0.5, 2.5, 255.9, 2.0**31, 2.0**63, 6e-8, 1e-40, 5e-324, 3e38, 1e308, math.inf, *ties)
    return [math.nan, *(round_to(sign * v, type) for v in numbers for sign in (1, -1))]


def applied(op, source, type, rows):
    node = make(op, type, (var("a", type=source),) * len(rows[0]))
    with np.errstate(all="ignore"):
        result = operations.apply(node, [np.array(column, dtype_of(source)) for column in zip(*rows, strict=True)])
    assert result.dtype == dtype_of(type)
    return list(map(repr, result.tolist()))


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_operations_agree_with_constant_folding(type):
    cases = [(op, BOOL if op in COMPARISONS else type) for op in (*operations.UFUNCS, Op.SHL, Op.SHR)]
    for op, result in [*([] if type is BOOL or type.is_fp8 else cases), *((Op.CAST, to) for to in TYPES)]:
        if can_compute(op, result):
            rows = list(itertools.product(edge_values(type), repeat=1 if op in (*UNARY, Op.CAST) else 2))
            assert applied(op, type, result, rows) == [repr(compute(op, result, row)) for row in rows], (op, result)


@pytest.mark.parametrize("type", [type for type in TYPES if type.is_float and not type.is_fp8], ids=str)
def test_fma_rounds_once(type):
    rng = np.random.default_rng(0)
    values = [v for v in edge_values(type) if math.isfinite(v)]
    rows = [tuple(map(float, row)) for row in rng.choice(values, (600, 3))]
    pairs = [[round_to(float(v), type) for v in pair] for pair in rng.normal(size=(300, 2))]
    rows += [(a, b, round_to(c, type)) for a, b in pairs for c in (-a * b, 1, 1e-7)]
    exact = [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in rows]
    scaled = [round_to(v, type) if v else None for v in exact]
    assert all(float(v) == want for v, want in zip(applied(Op.FMA, type, type, rows), scaled, strict=True) if want)


def test_generators_at_zeros_nan_and_nothing():
    text = "src: In[f32, H, W]\nlow: Out[f32, H]\nat: Out[i64, H]\n"
    text += "low[y] = min(src[y, k] for k in range(W) if src[y, k] != 7)\n"
    text += "at[y] = argmax(src[y, k] for k in range(W) if src[y, k] != 7)"
    rows = [[0.0, -0.0, 0.0], [1, np.nan, np.nan], [7, 7, 7], [7, -np.inf, -np.inf]]
    low, at = run(text, src=np.array(rows, "f4"))
    assert list(map(repr, low.tolist())) == ["-0.0", "nan", "inf", "-inf"]
    assert at.tolist() == [0, 1, -1, 1]


def test_an_update_keeps_old_versions():
    data = np.arange(6, dtype="i4")
    run("a: InOut[i32, N]\nold = clamp_edges(a)\na[x] = old[x - 1] + old[x + 1]\na[x] += old[x]", a=data[::-1])
    assert data.tolist() == [1, 3, 6, 9, 12, 14]


def test_a_wavefront_follows_python_order():
    src = np.random.default_rng(0).integers(0, 99, (9, 12), "i4")
    loops = "for y in range(1, H):\n for x in range(1, W - 1):\n  if a[y, x - 1] % 3 != 0:\n"
    found = run(f"a: InOut[i32, H, W]\n{loops}   a[y, x] += a[y - 1, x + 1] - a[y, x + 1]", a=src.copy())
    for y, x in itertools.product(range(1, 9), range(1, 11)):
        src[y, x] += (src[y - 1, x + 1] - src[y, x + 1]) * (src[y, x - 1] % 3 != 0)
    assert_array_equal(found, src)


def test_a_float_update_adds_in_order():
    src = np.random.default_rng(0).random(300_000, "f4")
    found = run("src: In[f32, N]\nt: Out[f32]\nt[()] = 0\nfor k in range(N):\n t[()] += src[k]", src=src)
    assert found == src.cumsum()[-1]


def test_a_branch_not_taken_runs_no_loop():
    counts = np.array([3, 2**31 - 1, 4], "i4")
    assert run(
        "n: In[i32, N]\no: Out[i64, N]\no[x] = sum(k for k in range(n[x])) if n[x] < 9 else -1", n=counts
    ).tolist() == [3, -1, 6]


def test_each_stage_of_a_deep_chain_is_computed_once(monkeypatch):
    computed, define = [], functions.FunctionValues._define
    monkeypatch.setattr(functions.FunctionValues, "_define", lambda *a: computed.append(a[1]) or define(*a))
    stages = "".join(f"f{n + 1}[x] = max(f{n}[x - 1], f{n}[x + 1])\n" for n in range(1200))
    assert run(f"out: Out[i64, 3]\nf0[x] = x\n{stages}out[x] = f1200[x]").tolist() == [1200, 1201, 1202]
    assert len(computed) == 1202
