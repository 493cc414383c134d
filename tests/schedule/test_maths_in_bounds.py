"""A loop's bound or an index may come from a maths function, which the scheduler cannot work out."""

import pytest

import vecc
from tests.support import DEVICE, assert_agrees

LEVELS = "clamp(i64(log2(f32({})) + 0.5), 0, W - 1)".format
PROGRAMS = [
    f"out[y, x] = sum(a[y, k] for k in range({LEVELS('W')}))",
    f"out[y, x] = sum(a[y, k] for k in range({LEVELS('W')}, W)) + a[y, x]",
    f"out[y, x] = argmax(a[y, k] for k in range({LEVELS('y + 1')}))",
    f"out[y, x] = sum(clamp_edges(a)[y + k, x] for k in range({LEVELS('W')}))",
    f"out[y, x] = 0\nfor k in range({LEVELS('W')}):\n    out[y, x] = out[y, x] * 2 + a[y, k]",
    f"out[y, x] = 0\nfor k in range(1, {LEVELS('W')}):\n    out[y, k] = out[y, k - 1] + a[y, k]",
    f"out[y, x] = 0\nfor k in range({LEVELS('W')}):\n    out[y, clamp(a[y, k], 0, W - 1)] += 1",
    f"f[y, x] = a[y, {LEVELS('x + 1')}] * 3\nout[y, x] = f[y, x] + f[y, {LEVELS('W')}]",
    f"out[y, x] = a[y, x] if x < {LEVELS('y + 1')} else 0",
]


@pytest.mark.parametrize("device", [DEVICE, "cpu"])
@pytest.mark.parametrize("body", PROGRAMS)
def test_it_is_scheduled_and_right(body, device):
    assert_agrees(vecc.loads(f"a: In[i16, H, W]\nout: Out[i64, H, W]\n{body}"), {"H": 20, "W": 70}, device=device)
