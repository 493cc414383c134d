"""`topk`, held against a stable sort."""

import math

import numpy as np
import pytest

import vecc
from tests.support import DEVICE, assert_agrees
from vecc.driver import compile_source
from vecc.targets import Options, gpu_target


def program(places, type="f32", length="W", clause="", schedule=""):
    return (
        f"""
src: In[{type}, H, {length}]
out: Out[{type}, H, {places}]
at: Out[i32, H, {places}]
values, indices = topk((src[y, k] for k in range({length}){clause}), {places})
out[y, j] = values[j]
at[y, j] = indices[j]
"""
        + f"out.reduction(0).{schedule}\n" * bool(schedule)
    )


def rows_of(dtype, width):
    """With many ties, in rising order, and with all of the largest a power of two apart."""
    rows = np.random.default_rng(width).normal(0, 4, (3, width)).round()
    rows[1], rows[2, 5::256] = np.arange(width) // 3 % 120, 99
    rows = rows.astype(dtype)
    if rows.dtype.kind == "f":
        rows[0, 3::17], rows[0, 4:70:9] = (
            -np.inf,
            [np.nan, -np.nan, np.inf, -0.0, 0.0, -np.nan, 0, 0][: len(rows[0, 4:70:9])],
        )
    return rows


def ranked(row, places, keeps):
    def rank(n):
        return (0, 0) if math.isnan(row[n]) else (1, -row[n])

    return [*sorted(filter(keeps, range(len(row))), key=rank), *[-1] * places][:places]


def check(text, src, places, device, keeps=lambda n: True):
    out, at = vecc.loads(text).on(device)(src=src)
    assert at.tolist() == [ranked(row, places, keeps) for row in src.tolist()]
    least = -np.inf if src.dtype.kind == "f" else np.iinfo(src.dtype).min
    wanted = np.where(at < 0, src.dtype.type(least), np.take_along_axis(src, at.astype(int), 1))
    np.testing.assert_array_equal(out, wanted)
    np.testing.assert_array_equal(np.signbit(out), np.signbit(wanted))


@pytest.mark.parametrize(
    ("places", "dtype", "width", "device"),
    [
        (2, "f4", 64, DEVICE),
        (8, "f4", 5, DEVICE),
        (50, "f4", 4604, DEVICE),
        (12, "f8", 61, DEVICE),
        (5, "i1", 300, "cpu"),
        (50, "f4", 1000, "cpu"),
        (70, "f2", 61, "reference"),
        (6, "i8", 300, "reference"),
    ],
)
def test_values_and_positions(places, dtype, width, device):
    type = f"{dtype[0]}{8 * int(dtype[1])}"
    check(program(places, type), rows_of(dtype, width), places, device)


@pytest.mark.parametrize(
    ("places", "schedule"),
    [
        (3, "partials(k, 4).gpu_threads(k, threads=8)"),
        (20, "partials(k, 3).vectorize(k, 2).gpu_threads(k, threads=1, unroll=2)"),
        (4, "gpu_threads(k, threads=256)"),
    ],
)
def test_schedules_and_conditions(places, schedule):
    text = program(places, clause=" if k % 7 != 3", schedule=schedule)
    check(text, rows_of("f4", 290), places, DEVICE, lambda n: n % 7 != 3)


@pytest.mark.parametrize("length", [6, 40])
def test_short_rows_of_narrow_values(length):
    check(program(3, "f16", length), rows_of("f2", length), 3, DEVICE)


ROUTER = """
scores: In[f32, H, W]
bias: In[f32, W]
out: Out[f32, H, 2]
_, experts = topk((scores[y, e] + bias[e] for e in range(W - 1, -1, -1)), k=2)
out[y, j] = scores[y, experts[j]] / sum(scores[y, experts[n]] for n in range(2)) + topk([3, y, 1], 1)[0][0]
"""


def test_positions_index_an_array_if_there_are_enough_terms():
    pipeline = vecc.loads(ROUTER)
    given = assert_agrees(pipeline, {"H": 5, "W": 33})
    chosen = np.take_along_axis(given["scores"], np.argsort(-given["scores"] - given["bias"])[:, :2], 1)
    np.testing.assert_allclose(given["out"], chosen / chosen.sum(1, keepdims=True) + [[3], [3], [3], [3], [4]], 1e-5)
    with pytest.raises(vecc.Error, match="scores is read out of bounds"):
        assert_agrees(pipeline, {"H": 5, "W": 1})


@pytest.mark.parametrize(("places", "sizes"), [(2, {"H": 65536, "W": 64}), (50, {"H": 32, "W": 128000})])
def test_values_and_positions_come_from_one_kernel(places, sizes):
    options = Options(gpu_target("cuda", "sm_90"), sizes=tuple(sizes.items()))
    assert len(compile_source(program(places), "test.vp", options).plan.steps) == 1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("topk(src[k] for k in range(W))", "takes a generator or a table, and how many"),
        ("topk((src[k] for k in range(W)), W)", "the `k` of `topk` must be a constant"),
        ("topk((src[k] for k in range(W)), 257)", "must be from 1 to 256"),
        ("topk(src, 2)", "cannot search the buffer `src`"),
        ("topk((src[k] for n in range(2) for k in range(W)), 2)", "takes one variable"),
        ("topk((src[k] for k in range(W)), 2)[0][x + 2]", "the table is read out of bounds"),
        ("topk((src[k % 2] for k in range(2**31)), 2)[0][0]", "at most 2,147,483,647 terms"),
    ],
)
def test_errors(value, message):
    with pytest.raises(vecc.Error, match=message):
        vecc.loads(f"src: In[i32, W]\nout: Out[i64, 1]\nout[x] = {value}\n")
