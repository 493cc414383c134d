import pytest

import vecc
from tests.support import accesses_of, built, check_everywhere

NORM = """
src: In[f32, H, W]
weight: In[f32, W]
out: Out[f32, H, W]
peak[y] = max(src[y, k] for k in range(W))
out[y, x] = (src[y, x] - peak[y]) * weight[x]
"""


@pytest.mark.parametrize("tail", ["spread", "peel", "guard"])
def test_threads_that_go_backwards_take_every_element_once(tail):
    loops = f'vectorize({{0}}, 4, tail="{tail}").gpu_threads({{0}}, threads=8, unroll=3, order="backwards")'
    schedule = f"out.gpu_blocks(y).{loops.format('x')}\npeak.reduction(0).{loops.format('k')}\n"
    check_everywhere(NORM + schedule, [{"H": 2, "W": width} for width in (3, 64, 203)], ["aligned", "odd"])


def test_the_second_pass_over_a_long_row_finds_the_end_of_the_first_in_l2():
    estimate = vecc.loads(NORM).estimate(gpu="H100", H=1024, W=100_000)
    (launch,) = estimate.launches
    assert launch.dram_bytes < 2.8 * 4 * 1024 * 100_000


def test_a_few_rows_load_their_weights_before_they_combine():
    build = built(NORM, sizes=(("H", 8), ("W", 1024)))
    lines = [each.line for access in accesses_of(build, "weight", "load") for each in access.instructions]
    ptx = build.module.assembly
    assert max(lines) < ptx.count("\n", 0, ptx.index("shfl", ptx.index("_aligned(")))
