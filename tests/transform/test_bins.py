"""Histograms and other updates whose order is free run in parallel in every spelling, and are right at every size."""

import numpy as np
import pytest

import vecc
from tests.support import arguments_for, assert_agrees, built
from vecc.driver import compile_source
from vecc.runtime.arguments.layout import numpy_type
from vecc.sources import TextSource
from vecc.targets import Options, gpu_target

LARGE = Options(gpu_target("cuda", "sm_80"), sizes=(("H", 2048), ("W", 4096), ("B", 100)))
SHAPES = [{"H": h, "W": w, "B": b} for h, w, b in ((0, 3, 5), (1, 1, 1), (70, 133, 5000), (3, 1100, 7))]
PIXELS = "for y in range(H):\n  for x in range(W):\n    "


def counting(out, update, source="u8, H, W", loops=PIXELS):
    point = ", ".join("ijk"[: out.count(",")])
    return f"a: In[{source}]\nout: Out[{out}]\nout[{point}] = 0\n{loops}{update}\n"


HISTOGRAMS = {
    "wide counts": counting("i64, 256", "out[a[y, x]] += 1"),
    "one long row": counting("i64, 256", "out[a[x]] += 1", "u8, 64 * W", "for x in range(64 * W):\n  "),
    "run-time bins": counting("i32, B", "out[min(a[y, x], B - 1)] += 1", "u16, H, W"),
    "colours": counting("u32, 3, 256", "out[c, a[y, x, c]] += 1", "u8, H, W, 3"),
    "rows": counting("u32, H, 256", "out[y, a[y, x]] += 1", loops="for x in range(W):\n  "),
    "tiles": counting("u16, H // 64 + 1, W // 64 + 1, 16", "out[y // 64, x // 64, a[y, x] >> 4] += 1"),
    "too many bins": counting("u32, 65536", "out[a[y, x]] += 1", "u16, H, W"),
    "best by if": counting("i32, 256", "if i32(x) > out[a[y, x]]:\n      out[a[y, x]] = i32(x)"),
    "generator": "a: In[u8, H, W]\nout: Out[i64, 200]\n"
    "out[i] = sum(x for y in range(H) for x in range(W) if a[y, x] == i and x != 2)\n",
}


def check(text, shapes=SHAPES):
    pipeline = vecc.Pipeline(TextSource("test.vp", text), LARGE)
    for shape in shapes:
        assert_agrees(pipeline, shape, "odd" if shape["W"] > 1000 else "aligned")
    return pipeline


@pytest.mark.parametrize("name", HISTOGRAMS)
def test_a_histogram_is_counted_in_shared_memory(name):
    pipeline = check(HISTOGRAMS[name], SHAPES if name in ("wide counts", "one long row") else SHAPES[:3])
    # With one value everywhere, each block's copy has a bin or a few to merge.
    arguments = arguments_for(
        pipeline, {"H": 64, "W": 4096, "B": 100}, fill=lambda t, shape, _: np.ones(shape, numpy_type(t))
    )
    assert pipeline.profile(**arguments[0]).global_stores < 64 * 4096 // 4


def test_counting_into_no_bins_reads_nothing():
    text = "a: In[u8, H]\nW: i32\nout: Out[i64, B]\nout[i] = sum(a[k] == i for k in range(W))\n"
    assert "bins" in compile_source(text, "test.vp", LARGE).dump("bins")
    check(text, [{"H": 1, "W": 900, "B": 0}, {"H": 900, "W": 900, "B": 40}])


@pytest.mark.parametrize(
    ("out", "update", "source"),
    [
        ("u32, W, 64", "out[x, a[y, x] % 64]", "u8, H, W"),
        ("u32, W, 3, 32", "out[x, c, a[y, x, c] >> 3]", "u8, H, W, 3"),
    ],
)
def test_columns_with_bins_of_their_own_are_counted_in_strips(out, update, source):
    text = counting(out, f"{update} += 1", source)
    check(text)
    assert "gpu_blocks(x_strip" in compile_source(text, "test.vp", LARGE).schedule_text()


def test_wide_counts_of_a_flat_array_reach_global_memory_once_for_each_block():
    text = counting("i64, 4", "out[a[x] & 3] += 1", "u8, W", "for x in range(W):\n  ")
    pipeline = vecc.Pipeline(TextSource("test.vp", text), Options(gpu_target("cuda"), sizes=(("W", 1 << 27),)))
    assert pipeline.profile(a=np.zeros(10_001, np.uint8)).global_stores < 100


def test_counts_go_to_the_array_where_a_word_might_overflow():
    text = "W: i32\n" + counting(
        "i64, 4", "out[a[0] & 3] += 255", "u8, 1", "for y in range(2):\n  for x in range(W):\n    "
    )
    text += "out.update(0).atomic().gpu_blocks(y).gpu_threads(x, threads=64).privatize(y, elements=4)\n"
    assert "shared out.2: i32[4]" in built(text).program.dump("loops")
    assert vecc.loads(text)(a=np.uint8([2]), W=9_000_000, device="cpu")[2] == 2 * 255 * 9_000_000


def test_cells_with_a_few_bins_are_updated_in_order_and_stored_once():
    text = """a: In[f32, H, W]
out: Out[f32, H // 2, W // 2, 5, 2]
out[y, x, z, c] = f32(z)
for j in range(2):
  for i in range(2):
    v = a[2 * y + j, 2 * x + i]
    out[y, x, clamp(i32(v * 3), 0, 4), c] += v if c == 0 else 1
out[y, x, 0, c] *= out[y, x, 4, c]
"""
    check(text)
    assert len(compile_source(text, "test.vp", LARGE).plan.steps) == 1


BEST = {
    "first": "best[()] = (a[y, x], i32(y * W + x)) if a[y, x] > best[()][0] else best[()]",
    "last": "if x != 1:\n      if a[y, x] <= best[()][0]:\n        best[()] = (a[y, x], i32(y * W + x))",
}


@pytest.mark.parametrize("device", ["emulator", "cpu"])
@pytest.mark.parametrize("name", BEST)
def test_a_loop_that_keeps_the_best_value_is_a_search(name, device):
    text = "a: In[f32, H, W]\nstart: f32 = 0.0\nout: Out[i32, 2]\nbest[()] = (start, i32(-7))\n"
    text += f"{PIXELS}{BEST[name]}\nout[i] = bitcast(i32, best[()][0]) if i == 0 else best[()][1]\n"
    assert "arg" in compile_source(text, "test.vp", LARGE).dump("accumulations")
    pipeline, rng = vecc.loads(text), np.random.default_rng(0)
    for values in ([np.nan], [-0.0, 0.0, np.nan], [-1, 1, np.nan, np.inf, -np.inf]):
        for shape, start in (((0, 2), 0.0), ((9, 60), 0.0), ((9, 60), -np.inf), ((9, 60), np.inf)):
            given = {"a": rng.choice(np.float32(values), shape)}
            assert_agrees(pipeline, {"H": shape[0], "W": shape[1], "start": start}, device=device, given=given)


NEAREST = """
a: In[f32, H, W, 2]
out: Out[f32, B, B]
out[i, j] = inf
for y in range(H):
    for x in range(W):
        i, j = i32(a[y, x, 0] * 3), i32(a[y, x, 1] * 40)
        if 0 <= i < B and 0 <= j < B:
            out[i, j] = min(out[i, j], a[y, x, 0] - a[y, x, 1])
"""


def test_bins_that_no_block_can_copy_get_slots_and_may_then_be_crowded():
    options = Options(gpu_target("cuda", "sm_90"), sizes=(("H", 2048), ("W", 1024), ("B", 1024)))
    schedule = compile_source(NEAREST, "t.vp", options).schedule_text()
    assert "slots=" in schedule
    assert compile_source(NEAREST + schedule, "t.vp", options).schedule_text().strip() == ""
    pipeline = vecc.Pipeline(TextSource("t.vp", NEAREST), options)
    for shape in [*SHAPES[:2], {"H": 70, "W": 133, "B": 50}, {"H": 3, "W": 1100, "B": 7}]:
        for layout in ("aligned", "odd"):
            assert_agrees(pipeline, shape, layout)


def test_a_guard_on_data_may_have_a_generator_inside():
    update = "if a[0, y, x] > 0:\n      out[clamp(argmax(a[c, y, x] for c in range(B)), 0, 18)] += 1"
    program = counting("i32, 19", update, "f16, B + 1, H, W")
    pipeline = vecc.Pipeline(TextSource("t.vp", program), LARGE)
    for layout in ("aligned", "odd"):
        assert_agrees(pipeline, {"H": 9, "W": 133, "B": 21}, layout)
