"""Which axes the launcher may merge into the rows."""

import pytest

import vecc
from tests.support import assert_agrees, built, check_everywhere

IMAGE = "src: In[i32, H, W]\nout: Out[i32, H, W]\n"


@pytest.mark.parametrize(
    ("program", "merges"),
    [
        (IMAGE + "out[y, x] = 2 * src[y, x]", 1),
        ("src: In[i32, D, H, W]\nout: Out[i32, D, H, W]\nout[z, y, x] = 2 * src[z, y, x]", 2),
        ("src: In[i32, H, W, 3]\nout: Out[i32, H, W, 3]\nout[y, x, c] = src[y, x, 2 - c]", 1),
        (IMAGE + "out[y, x] = src[y, x] + i32(x)", 0),
        (IMAGE + "out[y, x] = src[y, x] + i32(H)", 0),
        (IMAGE + "out[y, x] = src[y, W - 1 - x]", 0),
        (IMAGE + "bias: In[i32, W]\nout[y, x] = src[y, x] + bias[x]", 0),
        (IMAGE + "assume(H <= 100)\nout[y, x] = src[y, x]", 1),
        (IMAGE + "assume(2 <= H, W <= 5)\nout[y, x] = src[y, x]", 1),
        ("src: In[i32, W, W]\nout: Out[i32, W, W]\nout[y, x] = src[y, x]", 0),
    ],
)
def test_only_axes_that_are_used_pointwise_are_merged(program, merges):
    (step,) = built(program + "\n").program.plan.steps
    assert len(step.merges) == merges
    check_everywhere(program + "\n", [{"D": 2, "H": 3, "W": 5}], ["dense"])


@pytest.mark.parametrize(
    "loops",
    [
        "for k in range(H, 0, -1):",
        "for k in range(x, 8):",
        "for k in range(1, W):\n for y in range(H):\n  for x in range(W):",
    ],
)
def test_an_axis_that_bounds_another_loop_is_not_merged(loops):
    pipeline = vecc.loads(f"a: InOut[f32, H, W]\n{loops}\n   a[y, x] = a[y, x] / 2 + k\n")
    assert_agrees(pipeline, {"H": 3, "W": 10}, "dense", device="cpu")


@pytest.mark.parametrize(
    ("between", "update"),
    [("for c in range(3):", "t[0] = t[0] / 2 + a[y, x] * c"), ("if t[0] < 3:", "t[0] += a[y, x] + 1")],
)
def test_loops_with_something_between_them_are_not_merged(between, update):
    loops = f"for y in range(H):\n {between}\n  for x in range(W):\n   {update}\n"
    assert_agrees(vecc.loads(f"a: In[f32, H, W]\nt: InOut[f32, 2]\n{loops}"), {"H": 3, "W": 10}, device="cpu")
