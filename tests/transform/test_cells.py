"""Outputs of different shapes in one kernel."""

import pytest

import vecc
from tests.support import assert_agrees
from tests.transform.test_rows import aligned_kernels, scheduled_for
from vecc.sources import TextSource
from vecc.targets import Options, gpu_target

TYPICAL = (("H", 2048), ("W", 2048))
PLANES = """a: In[i32, 2 * H, 2 * W]
luma: Out[i32, 2 * H, 2 * W]
chroma: Out[i32, H, W, 2]
luma[y, x] = 3 * a[y, x]
chroma[y, x, k] = a[2 * y + k, 2 * x] - a[2 * y, 2 * x + 1]
"""
FIELDS = """a: In[f32, H, W, 4]
planes: Out[f32, 3, H, W]
last: Out[f32, H, W]
planes[c, y, x] = a[y, x, c]
last[y, x] = a[y, x, 3]
"""


@pytest.mark.parametrize("text", [PLANES, FIELDS])
def test_outputs_that_read_one_array_share_a_kernel(text):
    chosen = scheduled_for(text, TYPICAL)
    assert len(chosen.plan.steps) == 1
    assert aligned_kernels(scheduled_for(text + chosen.schedule_text(), TYPICAL)) == aligned_kernels(chosen)
    pipeline = vecc.Pipeline(TextSource("test.vp", text), Options(gpu_target("cuda"), sizes=TYPICAL))
    for height, width, layout in ((0, 3, "aligned"), (3, 19, "aligned"), (3, 19, "odd")):
        assert_agrees(pipeline, {"H": height, "W": width}, layout)


def test_the_directive_holds_on_the_cpu():
    assert_agrees(vecc.loads(f"{PLANES}luma.compute_with(chroma, x)\n"), {"H": 5, "W": 37}, device="cpu")


@pytest.mark.parametrize(
    "text",
    [PLANES.replace("Out[i32, H, W, 2]", "Out[i32, H, W - 1, 2]"), PLANES.replace("- a[2 * y,", "- luma[2 * y,")],
)
def test_outputs_that_do_not_fall_into_cells_stay_apart(text):
    assert len(scheduled_for(text, TYPICAL).plan.steps) == 2
    with pytest.raises(vecc.Error, match="cannot run by rows"):
        vecc.loads(f"{text}luma.compute_with(chroma, x)\n")
