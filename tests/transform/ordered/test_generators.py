"""Generators that would take quadratic time become scans and scatters."""

import numpy as np
import pytest

from tests.transform.ordered.programs import GENERATORS, check, compiled, planned, rows
from vecc.ir.stage import outermost_reductions

TYPICAL = {"M": 4096, "N": 4096}


def has_generator(text):
    program = planned(text, TYPICAL)
    stages = [stage for step in program.plan.steps for stage in program.stages_of(step)]
    return any(outermost_reductions(stage.expressions()) for stage in stages)


@pytest.mark.parametrize("name", GENERATORS)
def test_it_gives_the_same_values_with_no_generator_left(name):
    assert not has_generator(GENERATORS[name])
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
    ],
)
def test_others_stay_as_they_are(value):
    assert has_generator(rows(f"out[i, j] = {value}"))


def test_a_long_generator_in_a_step_gets_a_kernel_before_the_scan():
    step = "out[i, k] = out[i, k - 1] / 2 + max(a[q, k] * b[i, q % N] for q in range(M))"
    text = rows(f"out[i, j] = 1\nfor k in range(1, N):\n  {step}")
    program = planned(text, TYPICAL)
    assert program.stages_of(program.plan.steps[-1])[0].recurrence
    for m, n in ((3, 0), (2, 1), (9, 30)):
        check(compiled(text, TYPICAL), {"M": m, "N": n})


def test_a_float_prefix_does_not_stall():
    pipeline = compiled("a: In[f32, N]\nout: Out[f32, N]\nout[j] = sum(a[k] for k in range(j + 1))\n", {"N": 1 << 20})
    values = np.float32([2**24, *[1] * 4000])
    assert pipeline.on("emulator")(a=values)[-1] == 2**24 + 4000
