"""A costly function of one byte is looked up in a table."""

import numpy as np
import pytest

import vecc
from tests.support import DEVICE, arguments_for, assert_agrees
from vecc.driver import compile_source
from vecc.targets import Options, find_target
from vecc.transform import tables

HEAD = "a: In[u8, H, W]\nb: In[i8, H, W]\nout: Out[f32, H, W]\ng: f32 = 2.2\n"
TABLES = {
    "(a[y, x] / 255.0) ** g": 1,
    "abs(b[y, x] / 128.0) ** g * sign(b[y, x])": 1,
    "f32(sat(u8, exp(a[y, x] / 64.0)))": 1,
    "b[y, x] + sat(u8, exp(a[y, x] / 64.0))": 1,
    "(a[y, x] / 255.0) ** g - (a[y, W - 1 - x] / 255.0) ** g": 1,
    "(a[y, x] / 255.0) ** g - (b[y, x] / 255.0 + 1) ** g": 2,
    "1.0 if (a[y, x] / 255.0) ** g > b[y, x] / 100.0 else 2.0": 1,
    "(a[y, x + 1] / 255.0) ** g if x + 1 < W else 0.0": 1,
    "max((a[y, k] / 255.0) ** g for k in range(W)) + x": 1,
    "exp(a[y, x] / 64.0)": 0,
    "(a[y, x] / 255.0) ** (b[y, x] / 200.0 + 1)": 0,
    "(a[y, x] / 255.0) ** (x / W + 1)": 0,
    "f32(b[y, clamp(i32(f32(a[y, x]) ** 0.7), 0, W - 1)])": 0,
}


def table_count(value, target="cpu", before="", **options):
    program = compile_source(f"{HEAD}{before}out[y, x] = {value}", "t.vp", Options(find_target(target), **options))
    return sum(".table" in each.name for each in program.plan.scratch)


@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize("value", TABLES)
def test_a_table_gives_the_bits_of_the_operations(value, device, monkeypatch):
    assert table_count(value, "cpu" if device == "cpu" else "cuda") == TABLES[value]
    results = []
    for uses in (0, 1 << 60):
        monkeypatch.setattr(tables, "_uses", lambda *_, uses=uses: uses)
        pipeline = vecc.loads(f"# {uses}\n{HEAD}out[y, x] = {value}", device=device)
        arguments, _ = arguments_for(pipeline, {"H": 9, "W": 101}, "odd")
        results.append(pipeline(**arguments).copy())
    np.testing.assert_array_equal(*results)


def test_multiples_of_one_curve_share_its_table():
    assert table_count("2 * curve * x + 3 * curve * y", before="curve = (a[y, x] / 255.0) ** g\n") == 1


def test_a_few_points_need_no_table():
    assert table_count("(a[y, x] / 255.0) ** g", sizes=(("H", 16), ("W", 16))) == 0


def test_an_update_looks_up_its_own_old_values():
    pipeline = vecc.loads("a: InOut[i8, N]\n" + "a[x] = i8(exp2(f32(a[x] & 3)) + 0.5) * a[x]\n" * 2)
    assert_agrees(pipeline, {"N": 10_001}, device="cpu")


def test_a_condition_on_scalars_still_guards_the_byte():
    head = "a: In[u8, N]\nout: Out[f32, N]\nn: i64\n"
    pipeline = vecc.loads(f"{head}out[x] = (a[x + n] / 255.0) ** 2.2 if n == 0 else 0.0")
    for n in (0, 1 << 40):
        assert_agrees(pipeline, {"N": 20_000, "n": n}, tolerance=1e-5, device="cpu")
