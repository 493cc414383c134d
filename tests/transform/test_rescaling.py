import numpy as np
import pytest

import vecc
from tests.support import DEVICE
from tests.transform.test_folds import folds_of

PROGRAM = """
src: In[f32, H, W]
heat: f32 = 0.5
mean: Out[f32, H]
peak: Out[f32, H]
total: Out[f32, H]
def combine(a, b):
    m = {}(a[0], b[0])
    def share(v):
        return {}
    return m, a[1] * share(a[0]) + share(b[0]) * b[1], b[2] * share(b[0]) + a[2] * share(a[0])
m, s, t = reduce(combine, ((src[y, k], 1.0, f32(k)) for k in range(W) if k % 7 != 3), ({}, 0.0, 0.0))
peak[y] = m
total[y] = s
mean[y] = t / s
"""
FORMS = [
    ("max", "exp(v - m)", "-inf"),
    ("max", "exp2((v - m) * heat)", "-inf"),
    ("min", "exp(2 * (m - v) / heat)", "inf"),
]


@pytest.mark.parametrize("form", FORMS)
def test_totals_relative_to_a_peak_are_found(form):
    fold = folds_of(PROGRAM.format(*form))[0]
    assert fold.only_rescales
    assert [(each.total, each.peak) for each in fold.rescaled] == [(1, 0), (2, 0)]


@pytest.mark.parametrize("share", ["exp(v - m + 1)", "exp((v - m) * v)", "exp(heat / (v - m))", "expm1(v - m)"])
def test_other_factors_are_not_taken_for_them(share):
    assert not folds_of(PROGRAM.format("max", share, "-inf"))[0].rescaled


@pytest.mark.parametrize(("form", "width"), [*zip(FORMS, (0, 21, 700), strict=True), (FORMS[0], 9001)])
def test_threads_that_rescale_once_get_the_helpers_result(form, width):
    src = np.random.default_rng(0).normal(0, 9, (6, width)).astype(np.float32)
    src[1, 9:], src[2], src[3, 5::11], src[4, -1:] = -np.inf, -np.inf, np.inf, np.nan
    pipeline = vecc.loads(PROGRAM.format(*form))
    for found, wanted in zip(pipeline.on(DEVICE)(src=src), pipeline.on("reference")(src=src), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5)
