"""The CPU's candidates: what the predictor prefers by a wide margin, and that each gives the reference's result."""

import pytest
from msgspec.structs import replace

import vecc
from tests.lower.cpu.programs import AVX2
from tests.support import assert_agrees
from vecc.driver import compile_source
from vecc.sources import TextSource
from vecc.targets import Options, find_target

PROGRAMS = {
    "planes": "a: In[i32, 6, H, W]\nout: Out[i32, 6, H, W]\nt[y, x] = sum(a[k, y, x] for k in range(6))\n"
    "out[q, y, x] = a[q, y, x] * i32(t[y, x]) // 3",
    "product": "a: In[i32, H, S]\nb: In[i32, S, W]\nout: Out[i32, H, W]\n"
    "out[y, x] = i32(sum(a[y, k] * b[k, x] for k in range(S)))",
    "groups": "a: In[i16, H, 40]\nout: Out[i64, 8]\nout[g] = sum(a[y, 5 * g + k] for y in range(H) for k in range(5))",
    "rows by index": "a: In[i32, S, H, W]\nat: In[i32, S]\nout: InOut[i32, 9, H, W]\n"
    "for t in range(S):\n    out[at[t] % 9, y, x] = a[t, y, x]",
    "last value": "a: In[i32, H, W]\nout: Out[i32, H]\nout[y] = 1\n"
    "for k in range(W):\n    out[y] = out[y] * out[y] + a[y, k]",
    "mosaic": "a: In[u8, H + 1, W + 1]\nout: Out[u8, H, W]\n"
    "out[y, x] = a[y + 1, x] if y % 2 == x % 2 else a[y, x + 1] // 2",
    "short groups": "a: In[i16, H, 32 * W]\ntop: Out[i16, H, W]\nout: Out[i16, H, 32 * W]\n"
    "top[y, g] = max(a[y, 32 * g + k] for k in range(32))\nout[y, x] = a[y, x] - top[y, x // 32]",
    "nearest": "a: In[i16, W]\nb: In[i16, S]\nout: Out[i64, W]\nout[x] = argmin(a[x] ^ b[k] for k in range(S))",
}
LARGE = (("H", 4096), ("W", 512), ("S", 256))


def _chosen(name, target=AVX2.target, sizes=LARGE, picks=()):
    return compile_source(PROGRAMS[name], "test.vp", Options(target, sizes=sizes, picks=picks)).schedule_text()


@pytest.mark.parametrize(
    ("name", "directive"),
    [
        ("planes", "unroll(q)"),
        ("product", "unroll(y_copy)"),
        ("mosaic", "unroll(y_copy)"),
        ("groups", "partials(k)"),
        ("last value", "vectorize(y, 8)"),
        ("nearest", "vectorize(x_lane)"),
    ],
)
def test_shared_work_is_done_once(name, directive):
    assert directive in _chosen(name)


def test_short_groups_are_interleaved():
    by_rows = (("the stages that share the rows of out", "in one kernel, by rows"),)
    assert "unroll(x_group_copy)" in _chosen("short groups", sizes=(("H", 64), ("W", 32)), picks=by_rows)


def test_a_few_costly_points_are_still_shared_among_the_cores():
    sizes = (("W", 2048), ("S", 4096))
    assert "split(x, x_chunk, x, 256)" in _chosen("nearest", sizes=sizes)
    assert "split(x, x_chunk, x, 512)" in _chosen("nearest", replace(AVX2.target, cores=1), sizes)


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_kind_of_candidate_is_right_far_from_its_sizes(name):
    options = Options(replace(find_target("cpu"), cores=4), sizes=LARGE)
    rankings = compile_source(PROGRAMS[name], "test.vp", options).rankings
    # Of the options that differ only in their numbers, one is enough.
    kinds = {(q, "".join(c for c in label if not c.isdigit())): (q, label) for q in rankings for label in rankings[q]}
    for pick in kinds.values():
        pipeline = vecc.Pipeline(TextSource("test.vp", PROGRAMS[name]), replace(options, picks=(pick,)), "cpu")
        for height, width, steps in ((1, 1, 1), (19, 133, 7)):
            assert_agrees(pipeline, {"H": height, "W": width, "S": steps}, "odd", device="cpu")


SPREAD = """a: In[i32, H, W]
scale: In[i32, H]
out: Out[i32, H]
def merged(p, q):
    return min(p[0], q[0]), max(p[1], q[1]), p[2] + q[2]
low, high, total = reduce(merged, ((a[y, k], a[y, k], a[y, k] * scale[y]) for k in range(W) if k != 3), (7, 7, 1))
out[y] = high - low ^ total
"""


def test_short_rows_share_the_merges_of_a_reduce():
    options = Options(find_target("cpu"), sizes=(("H", 1024), ("W", 64)))
    [question] = compile_source(SPREAD, "test.vp", options).rankings
    pipeline = vecc.Pipeline(
        TextSource("test.vp", SPREAD), replace(options, picks=((question, "totals of 4 rows"),)), "cpu"
    )
    assert "unroll(y, 4)" in compile_source(SPREAD, "test.vp", options).schedule_text()
    for height, width, layout in ((1, 0, "dense"), (7, 5, "odd"), (33, 77, "odd"), (9, 64, "transposed")):
        assert_agrees(pipeline, {"H": height, "W": width}, layout, device="cpu")


def test_short_rows_of_a_large_volume_go_one_at_a_time():
    taps = " + ".join(f"a[z + {k}, y + 4, x] + a[z + 4, y + {k}, x]" for k in range(9))
    text = f"a: In[f32, D + 8, H + 8, W]\nout: Out[f32, D, H, W]\nout[z, y, x] = {taps}"
    options = Options(AVX2.target, sizes=(("D", 256), ("H", 256), ("W", 256)))
    assert "y_copy" not in compile_source(text, "test.vp", options).schedule_text()


@pytest.mark.parametrize(("side", "is_cut"), [(3, False), (5, True)])
def test_a_square_goes_one_side_at_a_time(side, is_cut):
    taps = f"a[y + j, x + i] for j in range({side}) for i in range({side})"
    text = f"a: In[u8, H + 4, W + 4]\nout: Out[u8, H, W]\nout[y, x] = min({taps})"
    program = compile_source(text, "test.vp", AVX2)
    assert any("window" in stage.array.name for stage in program.stages_of(program.plan.steps[-1])) == is_cut
