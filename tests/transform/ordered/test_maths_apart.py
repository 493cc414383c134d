"""A CPU's scans and scatters take one element at a time, so their maths functions get stages of their own."""

import pytest

import vecc
from tests.support import assert_agrees
from vecc.driver import compile_source
from vecc.ir.expr import Op, walk
from vecc.targets import Options, find_target

HEAD = "a: In[f32, N]\nout: Out[f32, N]\n"
STEPS = "for k in range(1, N):\n    "
PROGRAMS = {
    "before": f"out[x] = exp(a[x])\n{STEPS}out[k] += 0.5 * out[k - 1]",
    "in": f"out[x] = 0\n{STEPS}out[k] = sigmoid(a[k]) * out[k - 1] + tanh(a[k - 1])",
    "after": f"f[x] = a[x]\n{STEPS}f[k] += 0.5 * f[k - 1]\nout[x] = sin(f[x])",
    "a scatter": f"out[x] = 0\n{STEPS}out[clamp(i32(exp2(floor(a[k])) + 0.25), 0, N - 1)] += cos(a[k])",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_ordered_loop_has_a_maths_function(name):
    text = f"{HEAD}{PROGRAMS[name]}\n"
    program = compile_source(text, "t.vp", Options(find_target("cpu")))
    ordered = [stage for stage in program._stages() if stage.loops]
    assert ordered and not [node for stage in ordered for node in walk(stage.expressions()) if node.op is Op.MATH]
    for size in (1, 2, 1500):
        assert_agrees(vecc.loads(text), {"N": size}, tolerance=1e-4, device="cpu")


def test_terms_for_all_pairs_are_not_stored():
    pairs = "for j in range(N):\n    for k in range(N):\n        "
    text = f"{HEAD}out[x] = 0\n{pairs}out[clamp(i32(a[j] - a[k]), 0, N - 1)] += exp(a[j] * a[k])\n"
    assert not compile_source(text, "t.vp", Options(find_target("cpu"))).plan.scratch
