"""Stages are rewritten to suit a CPU's vectors."""

import numpy as np
import pytest

import vecc
from tests.lower.cpu.programs import main_path, needs_x86
from tests.support import assert_agrees
from vecc.driver import compile_source
from vecc.ir.stmt import Store
from vecc.sources import TextSource
from vecc.targets import Options, find_target


@needs_x86
def test_a_masked_update_stays_a_vector():
    assert set(main_path("mask", Store)) == {"f32x8"}


@pytest.mark.parametrize(("type", "term"), [("f16", "abs(f32(a[y, k]))"), ("f64", "abs(a[y, k])")])
def test_the_greatest_magnitude_at_nan_zeros_and_nothing(type, term):
    text = f"a: In[{type}, H, W]\nout: Out[f64, H]\nout[y] = max({term} for k in range(W) if a[y, k] != 7)"
    a = np.zeros((5, 70), f"f{int(type[1:]) // 8}")
    a[0], a[1], a[2, 9], a[3, 69], a[4, :2] = -0.0, 7, -np.nan, -np.inf, (2, -3)
    out = assert_agrees(vecc.loads(text), {"H": 5, "W": 70}, device="cpu", given={"a": a})["out"]
    assert list(map(repr, out.tolist())) == ["0.0", "-inf", "nan", "inf", "3.0"]


@pytest.mark.parametrize(("search", "wanted"), [("argmax", [0, 40, 0, 69, 3]), ("argmin", [0, 40, 0, 0, 0])])
def test_a_search_in_two_passes_finds_the_first_extreme_or_nan(search, wanted):
    text = f"a: In[f32, H, W]\nout: Out[i64, H]\nout[y] = {search}(a[y, k] for k in range(W))"
    options = Options(find_target("cpu"), sizes=(("H", 64), ("W", 256)))
    assert "max(u8(" in compile_source(text, "test.vp", options).dump("vector_forms")
    pipeline, a = vecc.Pipeline(TextSource("test.vp", text), options, "cpu"), np.zeros((5, 70), "f4")
    a[0], a[1, :2], a[1, 40::9], a[2, 0], a[3, 69], a[4, 3::64] = -np.inf, (np.inf, -np.inf), np.nan, -0.0, 1, 5
    assert pipeline(a=a).tolist() == wanted
    assert pipeline(a=a[:, :0]).tolist() == [-1] * 5
