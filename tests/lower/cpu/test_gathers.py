"""Gathers on the CPU: every form gives the reference's result, and takes as few loads as it should."""

import numpy as np
import pytest

import vecc
from tests.lower.cpu.programs import first_kernel, needs_x86
from tests.support import assert_agrees
from vecc.ir.stmt import Load, statements
from vecc.sources import TextSource
from vecc.targets import Options, find_target


def _resize(type, channels, step):
    shape, c = (f", {channels}", ", c") if channels else ("", "")
    return (
        f"src: In[{type}, H, W{shape}]\nout: Out[{type}, H, W{shape}]\ne = clamp_edges(src)\n"
        f"i = i32(floor(f32(x) * {step} + 3))\nout[y, x{c}] = max(e[y, i{c}], e[y - 1, i + 1{c}])"
    )


def _warp(type, channels, edges):
    shape, c = (f", {channels}", ", c") if channels else ("", "")
    return (
        f"src: In[{type}, H, W{shape}]\nout: Out[{type}, H, W{shape}]\ne = {edges}\n"
        "i = i32(floor(0.9 * f32(x) + 0.3 * f32(y) - 4))\nj = i32(floor(f32(y) - 0.05 * f32(x) + 2))\n"
        f"out[y, x{c}] = max(e[j, i{c}], e[j, i + 1{c}]) - min(e[j + 1, i{c}], e[j + 1, i + 1{c}])"
    )


def _table(type, length):
    buffers = f"src: In[u8, H, W]\nlut: In[{type}, {length}]\nout: Out[{type}, H, W]"
    return f"{buffers}\nout[y, x] = lut[i32(src[y, x]) % {length}]"


PROGRAMS = {
    "resize rgb": _resize("u8", 3, 0.7),
    "resize far apart": _resize("u8", 3, 5.5),
    "resize backwards": _resize("u16", 0, -0.01),
    "resize doubles": _resize("f64", 2, 0.4),
    "warp rgb": _warp("u8", 3, "constant_edges(src, 9)"),
    "warp grey": _warp("u8", 0, "clamp_edges(src)"),
    "warp floats": _warp("f32", 3, "clamp_edges(src)"),
    "flow": "src: In[i16, H, W]\nd: In[i32, H, W]\nout: Out[i16, H, W]\ne = constant_edges(src, 1)\n"
    "i = (d[y, x] if y == 1 else i32(x) + (d[y, x] >> 30))\nout[y, x] = e[y, i] + e[y, i + 1] + e[y, i - 1]",
    "two passes": "src: In[u8, H, W]\nout: Out[f32, H, 2 * W]\nv[y, x] = sqrt(f32(clamp_edges(src)[y, x]))\n"
    "out[y, x] = max(v[y, clamp(i32(floor(f32(x) * 0.49)) + k, 0, W - 1)] for k in range(-1, 3))\nv.compute_root()",
    "each channel": "src: In[u8, H, W, 3]\nlut: In[u8, 256]\nout: Out[u8, H, W, 3]\nout[y, x, c] = lut[src[y, x, c]]",
    "bytes": _table("u8", 256),
    "few floats": _table("f32", 37),
    "many floats": _table("f32", 256),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_the_reference_result(name):
    options = Options(find_target("cpu"), sizes=(("H", 64), ("W", 128)))
    pipeline = vecc.Pipeline(TextSource("test.vp", PROGRAMS[name]), options, "cpu")
    for height, width in ((1, 1), (21, 131)):
        assert_agrees(pipeline, {"H": height, "W": width}, "odd", device="cpu")


@needs_x86
@pytest.mark.parametrize("name", ["resize rgb", "resize backwards", "warp rgb", "two passes", "many floats"])
def test_it_gives_that_with_no_gather_instruction(name):
    options = Options(find_target("cpu", "x86-64"), sizes=(("H", 64), ("W", 128)))
    pipeline = vecc.Pipeline(TextSource("test.vp", PROGRAMS[name]), options, "cpu")
    assert_agrees(pipeline, {"H": 21, "W": 131}, "odd", device="cpu")


@needs_x86
def test_unrolled_rows_take_their_taps_at_once():
    text = _resize("u8", 0, 0.7).replace("y - 1", "y") + '\nout.split(y, y, r, 4).split(x, x, n, 8, tail="spread")'
    kernel = first_kernel(text + ".reorder(y, x, r, n).unroll(r).vectorize(n)")
    spans = [stmt.gather.span_bytes for stmt in statements(kernel.body) if isinstance(stmt, Load) and stmt.gather]
    assert spans.count(2) >= 4


def test_an_index_that_wraps_is_no_neighbour():
    pipeline = vecc.loads(PROGRAMS["flow"], device="cpu")
    assert_agrees(pipeline, {"H": 4, "W": 512}, device="cpu", given={"d": np.full((4, 512), 2**31 - 1, np.int32)})


@needs_x86
def test_a_warp_takes_two_pixels_at_once_where_no_lane_meets_an_edge():
    loads = [stmt for stmt in statements(first_kernel(PROGRAMS["warp rgb"]).body) if isinstance(stmt, Load)]
    spans = [load.gather.span_bytes for load in loads if load.access.path == "main"]
    assert spans.count(3) == 2 * spans.count(6) > 0 and set(spans) == {3, 6}
