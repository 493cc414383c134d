"""Ordinary programs that are a step away from the plainest of their kind, and must not fall off its fast path."""

import re

import pytest

import vecc
from tests.fuzz import shapes
from tests.support import accesses_of, arguments_for, assert_agrees, built, profile_of, widths
from vecc.analysis.stages.extents import extent_setters
from vecc.driver import compile_source
from vecc.ir.stmt import Load, statements
from vecc.sources import TextSource
from vecc.targets import Options, find_target

FILTER = "a: In[f32, N + K]\nw: In[f32, K]\nout: Out[f32, N]\nout[x] = sum(a[x + k] * w[k] for k in range(K))\n"
BOX = "a: In[u8, H, W]\nout: Out[i64]\nout[()] = min(TERM for j in range(H) for i in range(W) if a[j, i] > 254)\n"


def on_cpu(text, **sizes):
    return compile_source(text, "t.vp", Options(find_target("cpu", "x86-64-v3"), sizes=tuple(sizes.items())))


def load_lanes(program, buffer):
    loads = (stmt for stmt in statements(program.kernels()[0].body) if isinstance(stmt, Load))
    return {each.variable.type.lanes for each in loads if each.storage.name == buffer and each.access.path == "main"}


@pytest.mark.parametrize("seed", range(7))
def test_random_programs(seed):
    shapes.check(seed)


def test_a_permute_on_the_cpu_is_transposed_in_registers():
    text = "a: In[f32, N, H, W, C]\nout: Out[f32, N, C, H, W]\nout[n, c, y, x] = a[n, y, x, c]\n"
    assert "unroll(c_copy)" in on_cpu(text, N=8, H=32, W=32, C=64).first_choices_text()


def test_a_flip_of_some_rows_is_no_gather():
    text = "a: In[f32, H, W]\nf: In[bool, H]\nout: Out[f32, H, W]\nout[y, x] = a[y, W - 1 - x if f[y] else x]\n"
    assert load_lanes(on_cpu(text), "a") == {8}


def test_a_mask_from_a_scalar_on_keeps_its_vectors():
    text = "a: In[f32, H, W]\nout: Out[f32, H, W]\nstart: i32\nout[y, x] = a[y, x] if x >= start else 0\n"
    assert "serial x_lane" not in on_cpu(text).dump("partition")


def test_a_few_columns_are_summed_in_lanes():
    text = "a: In[i32, H, 10]\nout: Out[i32, 10]\nout[x] = i32(sum(a[k, x] for k in range(H)))\n"
    assert max(load_lanes(on_cpu(text, H=64), "a")) == 8


def test_a_search_over_a_whole_plane_has_wide_loads():
    text = "a: In[f32, H, W]\nout: Out[i64]\nout[()] = argmax(a[k // W, k % W] for k in range(H * W))\n"
    assert profile_of(text, {"H": 33, "W": 999}, "dense").global_loads < 33 * 999 // 3


def test_a_group_s_scale_takes_no_margins():
    head = "a: In[u8, H, 2048]\ns: In[f16, H, 32]\nout: Out[f32, H]\n"
    text = head + "out[y] = sum(a[y, k // 2] * f32(s[y, k // 128]) for k in range(4096))\n"
    assert not accesses_of(built(text), "a", "load", path="edge")


def test_a_mean_under_a_mask_has_threads_down_its_columns():
    text = "a: In[f32, B, S, D]\nm: In[bool, B, S]\nout: Out[f32, B, D]\n"
    text += "out[b, d] = sum(a[b, s, d] for s in range(S) if m[b, s]) / sum(m[b, s] for s in range(S))\n"
    assert 'axis="y"' in built(text, sizes=(("B", 64), ("S", 512), ("D", 256))).program.schedule_text()


def test_three_channels_of_four_are_summed_by_whole_pixels():
    text = "a: In[f32, B, N, 4]\nout: Out[f32, B, 3]\nout[b, c] = sum(a[b, k, c] for k in range(N))\n"
    assert set(widths(built(text, sizes=(("B", 65536), ("N", 64))), "a", "load")) == {16}


def test_only_a_filter_s_length_is_exact_past_16():
    setters = extent_setters(TextSource("t.vp", FILTER).pipeline(Options()))
    assert {each.variable.symbol.name: each.most_exact for each in setters} == {"N": 4, "K": 64}


def test_lanes_share_the_taps_of_a_long_filter():
    assert profile_of(FILTER, {"N": 4096, "K": 48}).global_loads < 4096 * 48 // 2


def test_a_disc_has_no_loop():
    text = "a: In[u8, H + 14, W + 14]\nout: Out[u8, H, W]\n"
    text += "out[y, x] = min(a[y + j, x + i] for j in range(15) for i in range(15) if (j - 7) ** 2 + (i - 7) ** 2 < 50)"
    assert not re.search(r"for [ij] in", on_cpu(text).dump("stages"))


@pytest.mark.parametrize("device", ["cpu", "emulator"])
@pytest.mark.parametrize("term", ["i", "i << 31", "2147483647 + 0 * i"])
def test_a_least_position_is_right_with_and_without_terms(term, device):
    pipeline, sizes = vecc.loads(BOX.replace("TERM", term)), {"H": 40, "W": 70}
    assert_agrees(pipeline, sizes, device=device)
    assert_agrees(pipeline, sizes, device=device, given={"a": arguments_for(pipeline, sizes)[0]["a"] // 2})
