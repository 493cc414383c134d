"""`reduce`, held against Python's own, under each way of sharing out its terms."""

import functools
import itertools

import numpy as np
import pytest

import vecc
from tests.support import DEVICE, assert_agrees, built, widths
from vecc.analysis.bounds.inference import infer_bounds
from vecc.analysis.stages.generators import reductions_in
from vecc.driver import compile_source
from vecc.ir.expr import Op, walk
from vecc.sources import TextSource
from vecc.targets import Options, gpu_target
from vecc.transform.staging import stages_of

HELPERS = """
def add(a, b):
    return a + b

def affine(f, g):
    return f[0] * g[0], f[1] * g[0] + g[1]

def soft(a, b):
    m = max(a[0], b[0])
    return m, a[1] * exp(a[0] - m) + b[1] * exp(b[0] - m)

def welford(a, b):
    n1, m1, s1 = a
    n2, m2, s2 = b
    n, d = n1 + n2, m2 - m1
    return n, m1 + d * n2 / n, s1 + s2 + d * d * n1 * n2 / n
"""
HASH = (
    HELPERS
    + """
src: In[u32, H, W]
out: Out[u32, H]
out[y] = reduce(affine, ((u32(31), src[y, k]) for k in range(W) if src[y, k] % 5 != 0), (1, 7))[1]
"""
)
SOFTMAX = (
    HELPERS
    + """
src: In[f32, H, W]
out: Out[f32, H, W]
total: Out[f32, H]
m, s = reduce(soft, ((src[y, k], 1.0) for k in range(W)), (-inf, 0.0))
out[y, x] = exp(src[y, x] - m) / s
total[y] = m + log(s)
"""
)


def hashed(values):
    return functools.reduce(lambda h, v: (31 * h + v) % 2**32, (v for v in values if v % 5), 7)


def compiled(text):
    return compile_source(text, "test.vp", Options(gpu_target("cuda", "sm_80")))


def folds_of(text):
    pipeline = TextSource("test.vp", text).pipeline(Options(gpu_target("cuda", "sm_80")))
    stages = stages_of(pipeline, infer_bounds(pipeline), ()).roots
    return [node.reduction.fold for stage in stages for node in reductions_in(*stage.expressions())]


@pytest.mark.parametrize(
    ("schedule", "device"),
    [
        ("", DEVICE),
        ("", "cpu"),
        ("", "reference"),
        ('vectorize(k, 4, tail="peel").gpu_threads(k, threads=64, unroll=4)', DEVICE),
        ("gpu_threads(k, threads=128, steps=3, keep=2, unroll=2)", DEVICE),
        ('gpu_threads(k, threads=32, axis="y")', DEVICE),
        ("partials(k, 32).gpu_threads(k, threads=4)", DEVICE),
        ("split(k, ko, k, 50).gpu_blocks(ko).gpu_threads(k)", DEVICE),
    ],
)
def test_a_helper_that_does_not_commute_keeps_its_order(schedule, device):
    pipeline = vecc.loads(HASH + f"out.reduction(0).{schedule}" * bool(schedule)).on(device)
    for width in (281, 0) if schedule else (281,):
        src = np.random.default_rng(width).integers(0, 100, (3, width), np.uint32)
        assert pipeline(src=src).tolist() == list(map(hashed, src.tolist()))


def test_several_loops_keep_their_order_too():
    text = HASH.replace("out: Out[u32, H]", "out: Out[u32]").replace("out[y]", "out[()]")
    given = assert_agrees(vecc.loads(text.replace("for k in", "for y in range(H) for k in")), {"H": 9, "W": 70})
    assert given["out"] == hashed(given["src"].ravel().tolist())


@pytest.mark.parametrize("schedule", ["split(k, a, b, 8).reorder(b, a)", "split(k, a, b, 8).gpu_threads(b)"])
def test_a_schedule_cannot_interleave_such_a_helper(schedule):
    with pytest.raises(vecc.Error, match="cannot show that its helper commutes"):
        vecc.loads(f"{HASH}out.reduction(0).{schedule}")


@pytest.mark.parametrize(
    "term",
    [
        "reduce(affine, ((u32(31), src[r, k]) for k in range(W)), (1, 7))[1]",
        "topk((src[r, k] for k in range(W)), 3)[0][r % 3]",
    ],
)
def test_each_step_of_a_scan_can_have_a_fold(term):
    scan = f"for r in range(1, H):\n    out[r] = out[r - 1] + {term}\n"
    assert_agrees(vecc.loads(HASH.partition("out[y] =")[0] + "out[y] = 0\n" + scan), {"H": 5, "W": 70})


def test_an_ordered_row_is_read_in_whole_vectors():
    assert widths(built(HASH + "assume(aligned(src, 16))", specialize=False), "src", "load", "static") == [16] * 4


@pytest.mark.parametrize("device", [DEVICE, "cpu"])
def test_online_softmax_takes_masked_terms_in_any_order(device):
    src = np.random.default_rng(0).normal(0, 30, (4, 150)).astype(np.float32)
    src[1, 9:], src[2, :140], src[3, 1::2] = -np.inf, -np.inf, -np.inf
    out, total = vecc.loads(SOFTMAX).on(device)(src=src)
    wanted = np.logaddexp.reduce(src.astype(np.float64), 1)
    np.testing.assert_allclose(total, wanted, rtol=1e-6)
    np.testing.assert_allclose(out, np.exp(src - wanted[:, None]), rtol=2e-5, atol=1e-30)


def test_online_softmax_is_one_kernel_with_one_exponential_a_term():
    assert len(compiled(SOFTMAX).plan.steps) == 1
    assert sum(node.op is Op.MATH for node in walk(folds_of(SOFTMAX)[0].combined)) == 1


@pytest.mark.parametrize(
    ("shape", "along", "device"), [((2, 3), 1, DEVICE), ((3, 9000), 1, "cpu"), ((300, 8), 0, DEVICE)]
)
def test_welford_from_zeros(shape, along, device):
    term, extent, count = ("src[y, k]", "H", "W") if along else ("src[k, y]", "W", "H")
    text = f"""{HELPERS}
src: In[f32, H, W]
out: Out[f32, {extent}, 2]
n, mean, squares = reduce(welford, ((1, {term}, 0) for k in range({count})), (0, 0, 0))
out[y, c] = (mean, squares / n)[c]
"""
    src = np.random.default_rng(0).normal(1000, 1, shape).astype(np.float32)
    wanted = np.stack([src.mean(along, np.float64), src.var(along, np.float64)], 1)
    np.testing.assert_allclose(vecc.loads(text).on(device)(src=src), wanted, rtol=1e-3)


def _product(a, b):
    return [[sum(a[i][k] * b[k][j] for k in range(2)) % 2**32 for j in range(2)] for i in range(2)]


def _longest_run(row):
    return max((len(list(run)) for odd, run in itertools.groupby(v % 2 for v in row) if odd), default=0)


MEANINGS = """
src: In[u32, H, W]
out: Out[i64, 8, H]
step: u32 = 3
NEXT = [[0, 1, 2], [1, 1, 2], [2, 1, 2]]

def product(a, b):
    def at(i, j):
        return u32(sum(a[i][k] * b[k][j] for k in range(2)))
    return (at(0, 0), at(0, 1)), (at(1, 0), at(1, 1))

def runs(a, b):
    whole1, first1, last1, best1 = a
    whole2, first2, last2, best2 = b
    first, last = first1 + (first2 if whole1 else 0), last2 + (last1 if whole2 else 0)
    return whole1 and whole2, first, last, max(best1, best2, last1 + first2)

def run_of(v):
    return v % 2 == 1, i32(v % 2), i32(v % 2), i32(v % 2)

def plus(a, b):
    return a + b + step + src[y, 0]

out[n, y] = (
    reduce(add, (src[y, k] for k in range(W)), 10),
    reduce(add, [1, src[y, 0], 2], initial=10),
    reduce(lambda a, b: b if b > 90 else a, (src[y, k] for k in range(W - 1, 0, -2)), 5),
    reduce(product, (((src[y, k], 1), (1, u32(0))) for k in range(W)), ((1, 0), (0, 1)))[0][1],
    reduce(runs, (run_of(src[y, k]) for k in range(W)), (True, 0, 0, 0))[3],
    reduce(plus, (src[y, k] for k in range(y)), 0),
    reduce(max, (src[y, k] for k in range(3)), 50),
    reduce(lambda a, b: NEXT[a % 3][b % 3], (i32(src[y, k] % 3) for k in range(5)), 0),
)[n]
"""


@pytest.mark.parametrize("device", ["reference", DEVICE])
def test_it_means_what_python_does(device):
    src = np.random.default_rng(1).integers(0, 100, (3, 45), np.uint32)
    wanted = [
        (
            10 + sum(row),
            13 + row[0],
            [5, *(v for v in row[:0:-2] if v > 90)][-1],
            functools.reduce(_product, ([[v, 1], [1, 0]] for v in row))[0][1],
            _longest_run(row),
            sum(row[:y]) + y * (3 + row[0]),
            max(50, *row[:3]),
            [0, *(v % 3 for v in row[:5] if v % 3)][-1],
        )
        for y, row in enumerate(src.tolist())
    ]
    assert list(map(tuple, vecc.loads(HELPERS + MEANINGS).on(device)(src=src).T.tolist())) == wanted


@pytest.mark.parametrize(
    ("term", "body", "commutes"),
    [
        (
            "v, 1.0",
            "m = a0 if a0 > b0 else b0; return m, a1 * exp2((a0 - m) * gain) + b1 * exp2((b0 - m) * gain)",
            True,
        ),
        ("v, 1.0", "return (a0, a1 + b1 * exp(b0 - a0)) if a0 >= b0 else (b0, b1 + a1 * exp(a0 - b0))", True),
        ("v, 1.0", "m = max(a0, b0); return m, 0 if m == -inf else fma(a1, exp(a0 - m), b1 * exp(b0 - m))", True),
        ("v, v", "return max(a0, b0) + log1p(exp(-abs(a0 - b0))), log(exp(a1) + exp(b1))", True),
        ("1.0, v", "n = a0 + b0; return n, a1 + (b1 - a1) * (0 if n == 0 else b0 / n)", True),
        ("1, v", "n = a0 + b0; return a if b0 == 0 else (n, a1 + (b1 - a1) * b0 / max(n, 1))", True),
        ("v, v", "n = a0 + b0; return n, (a0 * a1 + b0 * b1) / n", True),
        ("v, k", "return a if a0 > b0 or (a0 == b0 and a1 < b1) else b", True),
        ("v, v", "return max(a0, b0), max(min(a0, b0), a1, b1)", True),
        ("v, v", "return a0 * b0 - a1 * b1, a0 * b1 + a1 * b0", True),
        ("v > 0, k", "return a0 or b0, a1 ^ b1", True),
        (
            "v, 1.0",
            "m = max(a0, b0); return m, (a1 if m - a0 < gain else 0) + (b1 if m - b0 < gain else 0)",
            True,
        ),
        ("v, k", "return a if a0 >= b0 else b", False),
        ("k, k", "return a0 + b0, a1 if f32(a1) >= f32(b1) else b1", False),
        ("v, v", "return max(a0, b0), a1 if f16(a1) == max(f16(a1), f16(b1)) else b1", False),
        (
            "v, k",
            "return a if a0 > b0 else b if a0 < b0 else (a0, min(a1, b1)) if a0 == b0 else a if isnan(a0) else b",
            False,
        ),
        ("v, k", "return a if isnan(a0) else b if isnan(b0) else (max(a0, b0), min(a1, b1))", False),
        ("v, v", "n = a0 + b0; return n, a1 + (b1 - a1) * (0 if n == 0 else b0 / n)", False),
        ("v, v", "return a0 * b0, a1 * b0 + b1", False),
        ("k, k", "return a0 + b0 * i64(a0 == 0), a1 + b1", False),
        ("u8(1), v", "return a0 + b0, a1 + (b1 if a0 != 0 else 0)", False),
        ("v > 0, v", "return a0 or b0, b1 if b0 else a1 + b1", False),
    ],
)
def test_which_helpers_are_shown_to_commute(term, body, commutes):
    text = f"""
src: In[f32, W]
out: Out[f32]
gain: f32
def combine(a, b):
    a0, a1 = a; b0, b1 = b; {body}
def term(v, k):
    return {term}
out[()] = f32(reduce(combine, (term(src[k], k) for k in range(W)), term(src[0], 0))[1])
"""
    assert [fold.commutes for fold in folds_of(text)] == [commutes]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("reduce(add, (src[k] for k in range(W)))", "takes a helper, a generator or a table, and an initial value"),
        ("reduce(src, (src[k] for k in range(W)), 0)", "cannot combine with the buffer `src`"),
        ("reduce(lambda a: a, (src[k] for k in range(W)), 0)", "cannot be called with two arguments"),
        ("reduce(add, src, 0)", "cannot reduce the buffer `src`"),
        ("reduce(add, (src[k] for k in range(W)), ())", "cannot start from a table or tuple of 0 elements"),
        ("reduce(affine, (src[k] for k in range(W)), (1, 0))", "the term has a value of type i32 where the initial"),
        ("reduce(lambda a, b: (a, b), (src[k] for k in range(W)), 0)", "the helper's result has a table or tuple"),
        ("reduce(add, (src[k] for k in range(W)), u64(0))", "no integer type holds both"),
        ("reduce(lambda a, b: a if src[a] > src[b] else b, (k for k in range(W)), 0)", "cannot read an array at an"),
        ("reduce(lambda a, b: sum(a for n in range(b)), (k for k in range(W)), 0)", "needs constant bounds"),
        (
            "reduce(lambda a, b: [0, 1][a] + b, (src[k] for k in range(W)), 0)",
            "nothing bounds the index into the table",
        ),
    ],
)
def test_errors(value, message):
    with pytest.raises(vecc.Error, match=message):
        vecc.loads(f"{HELPERS}src: In[i32, W]\nout: Out[i64]\nout[()] = {value}\n")


@pytest.mark.parametrize(
    ("second", "expected"),
    [("a[1] + b[1]", 2**19), ("max(a[1], b[1])", 1), ("b[1] if b[1] != 0 else a[1]", 1)],
    ids=["sum", "max", "ordered"],
)
def test_a_total_in_a_tuple_has_the_bound_of_a_sum(second, expected):
    terms = "((src[j, k], 1) for j in range(H) for k in range(j, W) if src[j, k] > 0)"
    pipeline = vecc.loads(
        "src: In[f32, H, W]\ntotal: Out[f32]\nother: Out[i64]\n"
        f"s, n = reduce(lambda a, b: (a[0] + b[0], {second}), {terms}, (3, 0))\ntotal[()] = s\nother[()] = n"
    )
    src = np.full((2, 2**18 + 1), 0.1, np.float32)
    src[:, 0] = 0
    total, other = pipeline(src=src, device="cpu")
    assert total == pytest.approx(3 + src.sum(dtype=np.float64), rel=1e-6) and other == expected
    assert pipeline(src=src[:, :11], device=DEVICE)[0] == pytest.approx(5)


def test_a_program_keeps_its_own_use_of_the_names():
    text = "sorted: In[i32, topk]\nout: Out[i32, topk]\nout[reduce] = sorted[reduce] + i32(topk)\n"
    assert vecc.loads(text).on("reference")(sorted=np.int32([1, 2])).tolist() == [3, 4]
