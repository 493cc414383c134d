"""A read sees the version of an array that the source means, even where an update overwrites it."""

import pytest

from tests.schedule.programs import SCAN, SIZES
from tests.support import built, check_everywhere


@pytest.mark.parametrize(
    "program",
    [
        "data: InOut[i32, H, W]\nold[y, x] = data[y, W - 1 - x]\ndata[y, x] += old[y, x]\n",
        "data: InOut[i32, H, W]\nout: Out[i32, H, W]\nold = data\ndata[y, x] *= 3\n"
        "out[y, x] = old[y, 0] + data[y, x]\n",
        "out: Out[i32, H, W]\nf[y, x] = i32(x)\ng[y, x] = f[y, x + 1]\nf[y, 0] = 9\nout[y, x] = f[y, x] * g[y, x]\n",
        "data: InOut[i32, H, W]\nfor k in range(W - 1, 0, -2):\n"
        "    data[y, k] -= sum(data[y, j] for j in range(k)) > 0\n",
        SCAN,
        SCAN + "data.update(0).unroll(k, 4).vectorize(y, 2)\n",
        SCAN + "data.update(0).reorder(k, y)\n",
    ],
)
def test_updates_see_what_python_would(program):
    check_everywhere(program, SIZES)


def test_a_total_that_runs_first_needs_no_copy():
    program = """
data: InOut[i32, H, W]
total = sum(data[j, i] for j in range(H) for i in range(W))
data[y, x] -= i32(total // 7) if data[y, x] > 0 else 1
"""
    assert not [each for each in built(program).program.plan.scratch if ".old" in each.name]
    check_everywhere(program, SIZES)
