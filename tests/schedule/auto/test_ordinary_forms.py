"""Ordinary programs that are a step away from the plainest of their kind, and must not fall off its fast path."""

import re

import pytest

import vecc
from tests.fuzz import shapes
from tests.support import PIPELINES, accesses_of, arguments_for, assert_agrees, built, profile_of, widths
from vecc.analysis.stages.extents import extent_setters
from vecc.analysis.stages.padding import arrays_with_edges
from vecc.driver import compile_source
from vecc.ir.expr import walk
from vecc.ir.stmt import Load, all_operands, statements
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


@pytest.mark.parametrize("more", ["", "0\nfor j in range(K):\n    out[x] += a[x + j] * w[j] # "])
def test_only_a_filter_s_length_is_exact_past_16(more):
    setters = extent_setters(TextSource("t.vp", FILTER.replace("] = ", f"] = {more}")).pipeline(Options()))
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


def test_a_filter_of_run_time_length_keeps_its_interior():
    pipeline = vecc.loads(FILTER + "out.vectorize(x, 4)\nout.reduction(0).unroll(k, 8)\n")
    assert_agrees(pipeline, {"N": 300, "K": 77}, tolerance=1e-4)
    assert "8 * ((K + 7) // 8)" not in built(FILTER).program.dump("partition")


def test_the_weights_of_an_adaptive_filter_are_not_stored():
    text = "a: In[f32, H + 4, W + 4]\nout: Out[f32, H, W]\nd[y, x, j, i] = (a[y + 2, x + 2] - a[y + j, x + i]) ** 2\n"
    text += "w[y, x, j, i] = exp(-sum(d[y, x, j, i] * k for k in range(1, 30)))\n"
    text += "out[y, x] = sum(w[y, x, j, i] for j in range(5) for i in range(5))\n"
    assert {"d.inline()", "w.inline()"} <= set(on_cpu(text).first_choices_text().splitlines())


def test_an_upsampler_that_picks_its_second_tap_by_parity_is_one_kernel():
    text = "a: In[u8, H, W]\nout: Out[u8, 2 * H, 2 * W]\ne = clamp_edges(a)\n"
    text += "r[y, x] = 3 * u16(e[y, x // 2]) + e[y, x // 2 + 2 * (x % 2) - 1]\n"
    text += "out[y, x] = u8((3 * r[y // 2, x] + r[y // 2 + 2 * (y % 2) - 1, x] + 8) >> 4)\n"
    assert len(built(text).plan.steps) == 1
    assert_agrees(vecc.loads(text), {"H": 37, "W": 150})


@pytest.mark.parametrize(
    "text",
    [
        "a: In[u16, H, W]\nb: In[u16, H, W]\nout: Out[u8, H, W, 4]\n"
        "out[y, x, c] = u8((a[y, x] + b[y, x // 2], a[y, x] - b[y, x] * 3, a[y, x] + b[y, x], 255)[c])",
        "a: In[f32, H, W, 3]\nm: In[f32, 3, 3]\nout: Out[f32, H, W, 3]\n"
        "out[y, x, c] = sum(m[c, k] * a[y, x, k] for k in range(3))",
    ],
)
def test_cpu_vectors_have_a_power_of_two_of_lanes(text):
    assert {node.type.lanes.bit_count() for node in walk(all_operands(on_cpu(text).kernels()[0].body))} == {1}
    assert_agrees(vecc.loads(text), {"H": 9, "W": 150}, device="cpu")


def test_a_group_of_32_is_reduced_in_lanes():
    text = "a: In[f32, 32 * G]\nout: Out[f32, G]\nout[g] = max(a[32 * g + k] for k in range(32))\n"
    assert load_lanes(on_cpu(text), "a") == {8}


def test_a_patch_s_row_is_one_vector():
    text = "a: In[f32, 14, 14 * G]\nout: Out[f32, G, 196]\nout[g, k] = a[k // 14, 14 * g + k % 14]\n"
    assert 8 in load_lanes(on_cpu(text), "a")
    assert_agrees(vecc.loads(text), {"G": 9}, device="cpu")


@pytest.mark.parametrize("more", ["", "copy: Out[i32, H, W]\ncopy[y, x] = a[x, y]\n"])
def test_a_transposed_update_has_squares_too(more):
    text = f"a: In[i32, W, H]\nout: InOut[i32, H, W]\n{more}out[y, x] += a[x, y]\n"
    assert "unroll(y_copy)" in on_cpu(text).first_choices_text()
    assert_agrees(vecc.loads(text), {"H": 37, "W": 70}, device="cpu")


def test_the_factors_of_an_outer_product_are_stored():
    text = "a: In[f32, N, 16]\nout: Out[f32, N, N]\nt[n, r] = exp(sin(a[n, r]))\n"
    text += "out[n, m] = sum(t[n, r] * a[m, r] for r in range(16))\n"
    assert "t.inline()" not in on_cpu(text).first_choices_text()


def test_a_search_has_padded_copies_and_a_letterbox_has_none():
    letterbox = "a: In[u8, H, W]\nout: Out[f32, H, S]\nout[y, x] = constant_edges(a, 9)[y, x - (S - W) // 2] / 255\n"
    assert "pad_at" not in on_cpu(letterbox).first_choices_text()
    stereo = (PIPELINES.parent / "workloads/imaging/stereo.vp").read_text()
    assert on_cpu(stereo, H=1024, W=2048).first_choices_text().count("pad_at") == 2


def test_padded_copies_come_in_the_order_of_their_reads():
    names = "edcba"
    taps = " + ".join(f"clamp_edges({name})[y, x - 1]" for name in names)
    text = "".join(f"{name}: In[u8, H, W]\n" for name in sorted(names)) + f"out: Out[u8, H, W]\nout[y, x] = {taps}\n"
    program = on_cpu(text)
    stage = program.stages_of(program.plan.steps[0])[0]
    assert "".join(each.name for each in arrays_with_edges(stage)) == names
