"""`...`: calls of any rank and strides, held against NumPy."""

import pickle
from itertools import product

import numpy as np
import pytest

import vecc
from vecc.api.compiled import CachedProgram

CENTRE = """
x: In[i32, ..., N]
w: In[i32, N]
out: Out[i32, ..., N]
total: Out[i64, ...]
columns: Out[i64, N]
peak: Out[i64]

def row_sum(a, row):
    t[row] = sum(a[row, k] for k in range(N))
    return t[row]

def column_sum(a, rows, j):
    return sum(a[r, j] for r in rows)

total[...] = row_sum(x, ...) + i64(...)
scaled[..., j] = x[..., j] * w[j]
out[..., j] = scaled[..., j] - i32(total[...])
columns[j] = column_sum(x, ..., j) + len(...)
peak[()] = argmax(total[r] for r in ...)
"""
DOUBLE = "x: In[i32, ..., N]\nout: Out[i32, ..., N]\nout[..., j] = 2 * x[..., j]\n"
BLOCK = np.random.default_rng(0).integers(-99, 99, (3, 4, 5, 6), np.int32)
VIEWS = {
    "none": BLOCK[0, 0, 0],
    "one": BLOCK[0, 0],
    "dense": BLOCK,
    "ones": BLOCK[:1, :, None, :1],
    "transposed": BLOCK[0].transpose(1, 0, 2),
    "sliced": BLOCK[:, 1:3, ::2],
    "reversed": BLOCK[::-1, ::-1],
    "broadcast": np.broadcast_to(BLOCK[0, 0], (2, 3, 5, 6)),
    "last axis first": BLOCK[0].T,
    "empty": BLOCK[:, :0],
    "empty rows": BLOCK[..., :0],
    "twelve axes": BLOCK.reshape(3, 1, 2, 1, 2, 1, 1, 5, 1, 3, 1, 2),
}


COMPILED = ("none", "dense", "transposed", "broadcast", "empty")


@pytest.mark.parametrize(("view", "device"), [*product(VIEWS, ["reference"]), *product(COMPILED, ["emulator"])])
def test_any_rank_and_strides(view, device):
    x = VIEWS[view]
    w, count = np.arange(x.shape[-1], dtype=np.int32), int(np.prod(x.shape[:-1]))
    out, total, columns, peak = vecc.loads(CENTRE)(x=x, w=w, device=device)
    wanted = x.sum(-1) + np.arange(count).reshape(x.shape[:-1])
    np.testing.assert_array_equal(total, wanted, strict=True)
    np.testing.assert_array_equal(out, (x * w - wanted[..., None]).astype(np.int32), strict=True)
    np.testing.assert_array_equal(columns, x.reshape(count, len(w)).sum(0) + count)
    assert peak == (wanted.argmax() if count else -1)
    assert out.flags.c_contiguous


def test_a_batch_of_images_with_edges_updates_and_a_schedule():
    blur = vecc.loads("""
src: In[u8, ..., H, W]
acc: InOut[i32, ..., H, W]
hist: Out[i32, 256]
def across(f):
    t[..., y, x] = i32(f[..., y, x - 1]) + f[..., y, x + 1]
    return t
rows = constant_edges(across(clamp_edges(src)), 0, shape=(H, W))
acc[..., y, x] += rows[..., y - 1, x]
hist[i] = 0
for r in ...:
    for k in range(W):
        hist[src[r, 0, k]] += 1
assume(src.stride(-1) == 1, acc.stride(...) % 2 == 0, H > 0)
acc.update(0).reorder(x, y, ...)
""")
    for src in (BLOCK.astype(np.uint8), BLOCK.astype(np.uint8)[:, ::3]):
        acc, hist = blur(src=src, acc=np.ones(src.shape, np.int32))
        padded = np.pad(src, [(0, 0)] * 3 + [(1, 1)], "edge").astype(np.int32)
        np.testing.assert_array_equal(acc[..., 1:, :], 1 + (padded[..., :-2] + padded[..., 2:])[..., :-1, :])
        np.testing.assert_array_equal(acc[..., 0, :], 1)
        np.testing.assert_array_equal(hist, np.bincount(src[..., 0, :].ravel(), minlength=256))
    odd_outer_stride = np.ones((3, 121), np.int32)[:, :120].reshape(BLOCK.shape)
    with pytest.raises(vecc.Error, match=r"acc.stride\(...\) % 2 == 0"):
        blur(src=BLOCK.astype(np.uint8), acc=odd_outer_stride)


def test_a_new_rank_runs_the_kernel_of_the_flat_call(monkeypatch):
    flat = vecc.loads("x: In[i32, R, N]\nout: Out[i32, R]\nout[r] = max(x[r, k] for k in range(N))")
    any_rank = vecc.loads("x: In[i32, ..., N]\nout: Out[i32, ...]\nout[...] = max(x[..., k] for k in range(N))")
    x = np.ones((24, 64), np.int32)
    counts = flat.profile(x=x)
    assert any_rank.profile(x=x) == counts
    monkeypatch.setattr(CachedProgram, "_program", property(lambda _: pytest.fail("it compiled")))
    for shape in ((2, 12), (2, 3, 4), (1, 24, 1)):
        assert any_rank.profile(x=x.reshape(*shape, 64)) == counts


def test_outputs_that_are_passed_and_pickles():
    double, out = pickle.loads(pickle.dumps(vecc.loads(DOUBLE))), np.zeros((3, 5, 5, 6), np.int32)
    double(x=BLOCK, out=out[:, 1:])
    np.testing.assert_array_equal(out, np.concatenate([0 * BLOCK[:, :1], 2 * BLOCK], 1))
    assert double.halo() == {"x": ((0, 0), (0, 0))}


def test_the_shape_may_be_passed_where_no_input_has_it():
    ramp = vecc.loads("out: Out[i64, ...]\nout[...] = i64(...)", device="reference")
    assert ramp(**{"...": (2, 2)}).tolist() == [[0, 1], [2, 3]]
    assert ramp(**{"...": 3}).tolist() == [0, 1, 2]
    with pytest.raises(vecc.Error, match="no array that was passed gives the shape of"):
        ramp()
    with pytest.raises(vecc.Error, match="cannot have the shape"):
        ramp(**{"...": (2, -1)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "missing argument x"),
        ({"x": BLOCK[0, 0, 0, 0, ...]}, "x is declared with 1 axis after `...`, but the array's shape is ()"),
        (
            {"x": BLOCK, "out": BLOCK.reshape(12, 5, 6).copy()},
            "`...` is (12, 5) in out, whose shape is (12, 5, 6), but",
        ),
        ({"x": BLOCK, "out": BLOCK[..., :4].copy()}, "axis -1 of out has size 4, but is declared as N, which is 6"),
        ({"x": BLOCK, "out": BLOCK}, "may overlap x"),
        ({"x": np.zeros((2,) * 10, np.int32).T}, "at most 8 axes (with 9 leading axes that cannot be merged)"),
    ],
)
def test_errors_of_a_call(arguments, message):
    with pytest.raises(vecc.Error) as caught:
        vecc.loads(DOUBLE)(**arguments)
    assert message in caught.value.message


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("f[..., j] = x[0, j]", "`x` has leading axes, so its first index must stand for them"),
        ("f[..., j] = x[j, ...]", "only the first index"),
        ("f[j, ...] = 0", "only the first index"),
        ("f[j] = x[..., j]", "the value depends on `...`, which is not an index of `f`"),
        ("f[j] = 0\ng[...] = f[...]", "`f` has no leading axes"),
        ("f[j] = sum(x[r + 1, j] for r in ...)", "expected a number, but found an index of the leading axes"),
        ("b: Out[i32, ..., N]\nb[r, j] = 0", "`b` has leading axes"),
        ("f[...] = x[...]", "`x` has 1 axis after `...`, but is given 0 indices there"),
        ("out[..., j] -= max(out[r, j] for r in ...)", "it can read `out` only at `...`"),
        ("b: In[..., N]", "a buffer's type comes first"),
        ("b: In[i32, N, ...]", "`...` can only come straight after the type"),
        ("assume(x.stride(0) == 1)", "`x` has `...`, so it need not have an axis 0"),
    ],
)
def test_errors_of_a_program(line, message):
    with pytest.raises(vecc.Error) as caught:
        vecc.loads(DOUBLE + line)
    assert message in caught.value.message and caught.value.span.line >= 4
