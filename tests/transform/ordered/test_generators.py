"""Generators that would take quadratic time become scans and scatters."""

import numpy as np
import pytest

from tests.transform.ordered.programs import GENERATORS, check, compiled, planned, rows

TYPICAL = {"M": 4096, "N": 4096}


@pytest.mark.parametrize("name", GENERATORS)
def test_it_gives_the_same_values_with_no_generator_left(name):
    assert ".running" in planned(GENERATORS[name], TYPICAL).dump("scans")
    pipeline = compiled(GENERATORS[name], TYPICAL)
    for m, n in ((0, 3), (1, 1), (21, 70)):
        check(pipeline, {"M": m, "N": n})
    check(pipeline, {"M": 21, "N": 70}, device="cpu")


@pytest.mark.parametrize(
    "value",
    [
        "sum(a[i, k] for k in range(min(j + 2, N)))",
        "sum(a[i, k] * j for k in range(j))",
        "sum(a[i, k] for k in range(0, j, 2))",
        "sum(a[i, k] + j for k in range(N) if i64(a[i, k]) == j)",
    ],
)
def test_others_stay_as_they_are(value):
    assert ".running" not in planned(rows(f"out[i, j] = {value}"), TYPICAL).dump("scans")


def test_a_float_prefix_does_not_stall():
    pipeline = compiled("a: In[f32, N]\nout: Out[f32, N]\nout[j] = sum(a[k] for k in range(j + 1))\n", {"N": 1 << 20})
    values = np.float32([2**24, *[1] * 4000])
    assert pipeline.on("emulator")(a=values)[-1] == 2**24 + 4000
