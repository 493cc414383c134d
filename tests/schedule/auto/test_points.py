"""What one thread of a GPU computes, where a stage's points are independent."""

import numpy as np
import pytest

import vecc
from tests.support import assert_agrees, built, check_everywhere, widths
from vecc.driver import compile_source
from vecc.sources import TextSource
from vecc.targets import Options, gpu_target

PROGRAMS = {
    "a filter on RGB": """
a: In[u8, H, W, 3]
out: Out[u8, H, W, 3]
e = constant_edges(a, 5)
out[y, x, c] = max(e[y - 1, x - 1, c], e[y, x, c], e[y + 1, x + 2, c])
""",
    "a gather": """
a: In[u8, H, W, 3]
out: Out[u8, H, W, 3]
out[y, x, c] = clamp_edges(a)[i32(f32(y) * 0.7), i32(f32(x) * 1.3), c]
""",
    "a permute": """
a: In[i16, N, H, 2, W]
out: Out[i16, 2, W, N, H]
out[k, x, n, y] = a[n, y, k, x]
""",
    "pooling into planes": """
a: In[i64, 2 * W, H]
out: Out[i64, H, W]
out[c, x] = argmax(a[2 * x + k, c] for k in range(2))
""",
    "planes that share a sum": """
a: In[i32, 5, H, W]
out: Out[i32, 5, H, W]
f[q, y, x] = wrap_edges(a)[q, y, x - [0, 1, -1, 0, 1][q]]
out[q, y, x] = f[q, y, x] * i32(sum(f[k, y, x] for k in range(5)))
""",
    "narrow rows": """
a: In[f32, H, 6]
s: In[f32, 6]
out: Out[f32, H, 6]
out[y, k] = a[y, k] * s[k]
""",
    "a masked store": """
out: InOut[i16, H, W]
a: In[u8, H, W]
if a[y, x] > 99:
    out[y, x] = 7
""",
    "six channels to planes": """
a: In[i16, W, 6]
out: Out[f32, 6, W]
out[c, x] = f32(a[x, c])
""",
    "an update whose loop runs down the rows": """
out: InOut[i32, H, W]
a: In[i32, H]
for y in range(H):
    out[y, x] += a[y]
""",
}
TYPICAL = (("N", 8), ("H", 2048), ("W", 2048))


def options(**changes):
    return Options(**{"target": gpu_target("cuda", "sm_80"), "sizes": TYPICAL, **changes})


def rankings(text, variant="aligned", **changes):
    program = compile_source(text, "test.vp", options(**changes))
    program.kernel(program.plan.steps[-1], variant)
    return {question: list(ranking) for question, ranking in program.rankings.items() if f"({variant})" in question}


@pytest.mark.parametrize(("variant", "layout"), [("aligned", "aligned"), ("unaligned", "odd")])
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_candidate_is_right_far_from_its_typical_sizes(name, variant, layout):
    text = PROGRAMS[name]
    picks = [((question, label),) for question, labels in rankings(text, variant).items() for label in labels]
    for pick in picks or [()]:
        pipeline = vecc.Pipeline(TextSource("test.vp", text), options(picks=pick))
        for sizes in ({"N": 1, "H": 1, "W": 1}, {"N": 2, "H": 35, "W": 37}):
            assert_agrees(pipeline, sizes, layout)


def test_a_permute_of_four_axes_is_wide_on_both_sides():
    build = built(PROGRAMS["a permute"], sizes=TYPICAL)
    assert set(widths(build, "a", "load")) == set(widths(build, "out", "store")) == {16}


def test_a_filter_on_rgb_has_one_vector_in_each_row():
    (labels,) = rankings(PROGRAMS["a filter on RGB"]).values()
    assert labels[0].startswith("16 lanes") and labels[0].endswith("channels merged")


def test_planes_that_share_work_are_in_one_thread():
    build = built(PROGRAMS["planes that share a sum"], sizes=TYPICAL)
    assert widths(build, "out", "store") == [16] * 5


@pytest.mark.parametrize("odd", ["(x + 1) % 2 == 0", "x & 1 == 1", "x - 2 * (x >> 1) == 1", "x ^ 1 < x"])
def test_a_period_costs_the_same_however_it_is_spelled(odd):
    def code(condition):
        text = f"a: In[f64, N]\nb: In[f64, N]\nout: Out[f64, N]\nout[x] = a[x] if {condition} else 2 * b[x]\n"
        return [widths(built(text), name, "load") for name in "ab"]

    assert code(odd) == code("x % 2 == 1") == [[8], [8]]


def test_small_sizes_get_more_threads():
    text = "a: In[f16, N]\nout: Out[f16, N]\nout[i] = f16(sum(exp(f32(a[i]) * k) for k in range(1, 7)))\n"
    small, large = (widths(built(text, sizes=(("N", size),)), "out", "store") for size in (1 << 12, 1 << 24))
    assert max(small) < max(large) == 16


def test_a_short_padded_filter_needs_no_threads_for_its_edges():
    text = "a: In[f16, H, W]\nout: Out[f16, H, W]\ne = constant_edges(a, 0)\n"
    text += "out[y, x] = e[y, x - 3] + e[y + 1, x + 1]\n"
    pipeline = vecc.loads(text)
    sizes = {"H": 64, "W": 56}
    assert pipeline.profile(**assert_agrees(pipeline, sizes)).global_stores == 64 * 56 // 8
    check_everywhere(text, [{"H": 2, "W": width} for width in (1, 8, 9, 43)], ("aligned", "odd"))


@pytest.mark.parametrize(("width", "is_peeled"), [(256, False), (512, False), (4096, True)])
def test_only_long_misaligned_rows_are_peeled(width, is_peeled):
    text = "a: In[u8, H, W]\nout: Out[u8, H, W]\nout[y, x] = a[y, W - 1 - x]\n"
    (labels,) = rankings(text, "unaligned", sizes=(("H", 1 << 16), ("W", width))).values()
    assert ("peeled" in labels[0]) == is_peeled


def test_short_rows_are_not_realigned_since_most_of_each_would_be_edges():
    text = "a: In[u8, H, W]\nout: Out[f16, H, 2 * W]\nout[y, x] = f16(a[y, x // 2])\n"
    estimate = vecc.loads(text).estimate(gpu="H100", H=1 << 18, W=57, out=np.empty((1 << 18, 128), np.float16)[:, :114])
    assert "edge path" not in str(estimate)


def test_a_short_chain_of_stencils_on_a_transposed_image_is_not_tiled():
    text = "a: In[u8, W + 2, H + 2]\nout: Out[u8, H, W]\nf[y, x] = a[x, y] + a[x + 1, y] + a[x + 2, y]\n"
    text += "out[y, x] = f[y, x] + f[y + 1, x] + f[y + 2, x]\n"
    assert "f.inline()" in compile_source(text, "test.vp", options()).schedule_text()


@pytest.mark.parametrize(("height", "rows"), [(16, 2), (32, 4), (2048, 8)])
def test_small_planes_get_short_strips_so_that_few_rows_are_left_over(height, rows):
    text = "a: In[f32, N, H + 1, W]\nout: Out[f32, N, H, W]\nout[n, y, x] = a[n, y, x] + a[n, y + 1, x]\n"
    (labels,) = rankings(text, "unaligned", sizes=(("N", 4096), ("H", height), ("W", 32))).values()
    assert f"scalars, {rows} of y together" in labels and f"scalars, {2 * rows} of y together" not in labels
