"""Totals over many rows, in the kernel that stores those rows."""

import pytest

import vecc
from tests.support import assert_agrees, built, check_everywhere, widths
from tests.transform.test_rows import aligned_kernels, scheduled_for
from vecc.sources import TextSource
from vecc.targets import Options, gpu_target

IMAGE = "a: In[i32, H, W]\nout: Out[i32, H, W]\ntotal: Out[i64]\n"
OVER_ALL = "for r in range(H) for k in range(W)"
PLAIN = f"{IMAGE}out[y, x] = 3 * a[y, x]\ntotal[()] = sum(a[r, k] {OVER_ALL} if a[r, k] > 0)\n"
STENCIL = f"""{IMAGE}e = clamp_edges(a)
out[y, x] = e[y - 1, x] + e[y, x + 1]
total[()] = max(out[r, k] - a[r, k] {OVER_ALL})
"""
NORM = f"""{IMAGE}top: Out[i32, H]
top[y] = max(a[y, k] for k in range(W))
f[y, x] = a[y, x] - top[y]
total[()] = min(f[r, k] {OVER_ALL})
out[y, x] = f[y, x] >> 1
"""
IN_PLACE = """a: In[i32, W, 3]\nb: InOut[i32, W, 3]\nbefore: Out[i64]\nafter: Out[i64]
before[()] = sum(b[k, d] for k in range(W) for d in range(3))
b[x, c] += a[x, c]
after[()] = sum(b[k, d] for k in range(W) for d in range(3))
"""
EACH_IMAGE = f"""a: In[i32, B, H, W]\nout: Out[i32, B, H, W]\nlow: Out[i32, B]\nhigh: Out[i32, B]
out[b, y, x] = a[b, y, x] >> 2
def ends(p, q):
    return min(p[0], q[0]), max(p[1], q[1])
least, most = reduce(ends, ((out[b, r, k], a[b, r, k]) {OVER_ALL}), (9, -9))
low[b] = least
high[b] = most
"""


@pytest.mark.parametrize(
    ("text", "height", "width"),
    [
        (PLAIN, 8192, 4096),
        (PLAIN, 4, 1 << 23),
        (PLAIN, 1 << 19, 64),
        (STENCIL, 8192, 4096),
        (NORM, 8192, 4096),
        (IN_PLACE, 1, 1 << 23),
        (EACH_IMAGE, 4096, 4096),
    ],
)
def test_the_input_is_read_by_one_kernel(text, height, width):
    typical = (("B", 2), ("H", height), ("W", width))
    chosen = scheduled_for(text, typical)
    readers = [
        step for step in chosen.plan.steps if any(c.ref.func.buffer for s in chosen.stages_of(step) for c in s.calls())
    ]
    assert len(readers) == 1
    assert aligned_kernels(scheduled_for(text + chosen.schedule_text(), typical)) == aligned_kernels(chosen)
    pipeline = vecc.Pipeline(TextSource("test.vp", text), Options(gpu_target("cuda"), sizes=typical))
    for rows, columns, layout in ((0, 9, "aligned"), (3, 0, "aligned"), (2, 4203, "aligned"), (67, 21, "odd")):
        assert_agrees(pipeline, {"B": 2, "H": rows, "W": columns}, layout)


@pytest.mark.parametrize("where", ["y", "y_group, size=3", "x_group, size=5"])
def test_a_schedule_says_which_terms_have_one_partial_result(where):
    pipeline = vecc.loads(f"{STENCIL}total.reduction(0).compute_with(out, {where})\n")
    assert_agrees(pipeline, {"H": 7, "W": 23})
    assert_agrees(pipeline, {"H": 7, "W": 23}, device="cpu")


@pytest.mark.parametrize(
    ("text", "where", "message"),
    [
        (PLAIN, "x", "one value for each iteration of y"),
        (PLAIN, "x_group, size=0", "need one size"),
        (PLAIN.replace("range(H)", "range(1, H)"), "y", "does not run once for each result, over whole ranges"),
        (NORM.replace(">> 1", ">> total[()]"), "y", "total is needed before the rows are done"),
    ],
)
def test_refusals(text, where, message):
    with pytest.raises(vecc.Error, match=message):
        vecc.loads(f"{text}total.reduction(0).compute_with(out, {where})\n")


RAGGED = """a: In[f32, H, W]\nout: Out[f32, H, W]\ntop: Out[f32, H, (W + 127) // 128]
top[y, g] = max(a[y, 128 * g + k] for k in range(128) if 128 * g + k < W)
out[y, x] = a[y, x] - top[y, x // 128]
"""


def test_only_the_last_of_ragged_groups_has_scalars():
    build = built(RAGGED, sizes=(("H", 8192), ("W", 4100)))
    assert len(build.report.kernels) <= 3
    assert {*widths(build, "a", "load"), *widths(build, "out", "store")} == {16}
    check_everywhere(RAGGED, [{"H": 2, "W": width} for width in (3, 128, 262)], ["aligned"])


def test_a_mean_over_all_points_does_not_keep_rows_apart():
    text = "a: In[f32, C, H, W]\nout: Out[f32, C, H, W]\nout[c, y, x] = a[c, y, x] / f32({})\n"
    for count, merges in (("C * H * W", 2), ("2 * W * H", 1), ("C * H", 0), ("H * W + W", 0)):
        own, typical = text.format(count), (("C", 8), ("H", 1024), ("W", 1024))
        assert len(scheduled_for(own, typical).plan.steps[0].merges) == merges
        pipeline = vecc.Pipeline(TextSource("test.vp", own), Options(gpu_target("cuda"), sizes=typical))
        assert_agrees(pipeline, {"C": 2, "H": 3, "W": 5}, "dense")


@pytest.mark.parametrize(("index", "merges"), [("2 * W", 0), ("3 * H", 0), ("H * W", 1)])
def test_a_store_at_a_product_of_sizes_stays_in_its_place(index, merges):
    text = f"a: In[i32, H, W]\nout: InOut[i32, 40, H, W]\nout[{index}, y, x] = a[y, x]\n"
    typical = (("H", 2048), ("W", 2048))
    assert len(scheduled_for(text, typical).plan.steps[0].merges) == merges
    pipeline = vecc.Pipeline(TextSource("test.vp", text), Options(gpu_target("cuda"), sizes=typical))
    assert_agrees(pipeline, {"H": 3, "W": 5}, "dense")
