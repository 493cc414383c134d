"""`sorted`, held against NumPy."""

import itertools

import numpy as np
import pytest

import vecc
from tests.support import DEVICE, assert_agrees
from vecc.driver import compile_source
from vecc.ir.expr import Op, walk
from vecc.ir.networks import merged, sorted_items
from vecc.targets import Options, gpu_target

MEDIAN = """
src: In[u8, H, W]
out: Out[u8, H, W]
edge = clamp_edges(src)
out[y, x] = sorted(edge[y + j, x + i] for j in range(-2, 3) for i in range(-2, 3))[12]
"""


def rows(type, count, value):
    return f"src: In[{type}, H, {count}]\nout: Out[{type}, H, {count}]\nout[y, x] = {value}\n"


def in_order(a, b):
    return min(a, b), max(a, b)


def test_the_networks_sort_all_zeros_and_ones_and_so_anything():
    for count in range(11):
        assert all(sorted_items(each, in_order) == sorted(each) for each in itertools.product((0, 1), repeat=count))
    runs = [[0] * zeros + [1] * ones for zeros in range(9) for ones in range(9)]
    assert all(merged(a, b, in_order) == sorted(a + b) for a in runs for b in runs)


@pytest.mark.parametrize(("type", "device"), [("f16", DEVICE), ("f32", "cpu"), ("f64", "reference")])
def test_floats_keep_their_bits_with_nans_last(type, device):
    dtype = np.dtype(f"f{int(type[1:]) // 8}")
    values = np.array(
        [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -1.5, np.finfo(dtype).smallest_subnormal], dtype
    )
    src = np.random.default_rng(0).choice(values, (200, 7))
    out = vecc.loads(rows(type, 7, "sorted(src[y, k] for k in range(7))[x]")).on(device)(src=src)
    np.testing.assert_array_equal(out, np.sort(src))
    np.testing.assert_array_equal(*(np.sort(each.view(f"u{dtype.itemsize}")) for each in (out, src)))
    assert not ((out[:, 1:] == 0) & np.signbit(out[:, 1:]) & ~np.signbit(out[:, :-1])).any()


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        ("sorted([src[y, 2], 0, src[y, 0]], reverse=True)[x]", [4, 0, -3]),
        ("sorted(src[y, k] for k in range(3) if k != 1)[x % 2]", [-3, 4, -3]),
        ("sorted([5, -1, 2])[x]", [-1, 2, 5]),
        ("i32(sorted((abs(src[y, k] - 1) > 3, -k) for k in range(3))[x][1])", [0, -2, -1]),
        ("sum(sorted(src[y, k] for k in range(3))[n] for n in range(1, 3)) > 12", [1, 1, 1]),
        ("sorted(sorted(src[y, k] for k in range(n + 1))[n] for n in range(3))[x]", [4, 9, 9]),
    ],
)
def test_spellings(value, wanted):
    out = vecc.loads(rows("i32", 3, value)).on("reference")(src=np.array([[4, 9, -3]], np.int32))
    assert out.tolist() == [wanted]


def test_a_median_has_only_the_comparisons_that_it_needs():
    pipeline = compile_source(MEDIAN, "median.vp", Options(gpu_target("cuda", "sm_80"))).pipeline
    nodes = walk(pipeline.funcs[-1].values, lambda node: node.op is Op.CALL)
    assert sum(node.op in (Op.MIN, Op.MAX) for node in nodes) == 200
    given = assert_agrees(vecc.loads(MEDIAN), {"H": 6, "W": 37})
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(given["src"], 2, "edge"), (5, 5))
    np.testing.assert_array_equal(given["out"], np.median(windows, (2, 3)))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("sorted(src[k, x] for k in range(H))[0]", "bounds and conditions are constants"),
        ("sorted(src[y, k] for k in range(3) if k < x)[0]", "bounds and conditions are constants"),
        ("sorted(src[y, k % 3] for k in range(10**9))[0]", "at most 256 entries"),
        ("sorted(src)[0]", "cannot sort the buffer `src`"),
        ("sorted([x, y], reverse=x > 0)[0]", "`reverse` must be a constant"),
        ("sorted([x, y], key=abs)[0]", "no argument named `key`"),
        ("sorted([(x, y), x])[0]", "expected a tuple of 2 elements"),
    ],
)
def test_errors(value, message):
    with pytest.raises(vecc.Error, match=message):
        vecc.loads(rows("i32", 3, value))
