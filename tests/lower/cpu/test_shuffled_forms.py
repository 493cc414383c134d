"""Running totals and transposed pixels, which are made of shuffles of whole registers."""

import numpy as np
import pytest

import vecc
from tests.lower.cpu.programs import AVX2, needs_x86
from tests.support import assert_agrees
from vecc.backends import emit
from vecc.driver import compile_source
from vecc.targets import Options

UP, DOWN = ("range(1, W)", "k - 1"), ("range(W - 2, -1, -1)", "k + 1")


def scan(source, type, step, direction=UP):
    steps, before = direction
    return f"""a: In[{source}, H, W]
out: Out[{type}, H, W]
out[y, x] = {type}(a[y, x])
for k in {steps}:
    out[y, k] = {step.format("out[y, k]", f"out[y, {before}]")}
"""


SCANS = {
    "widening sum": scan("u8", "i32", "{} + {}"),
    "sum from the end": scan("i64", "i64", "{} + {}", DOWN),
    "signed least": scan("i16", "i16", "min({1}, {0})"),
    "product": scan("u32", "u32", "({} | 1) * {}", DOWN),
    "float greatest": scan("f32", "f32", "max({}, {})"),
    "narrowed": "a: In[i32, H, W]\nout: Out[u8, H, W]\ns[y, x] = a[y, x]\n"
    "for k in range(1, W):\n    s[y, k] ^= s[y, k - 1]\nout[y, x] = u8(s[y, x] >> 3 & 255)\n",
}


def schedule_of(text, **sizes):
    return compile_source(text, "test.vp", Options(AVX2.target, sizes=tuple(sizes.items()))).schedule_text()


@pytest.mark.parametrize("name", SCANS)
def test_running_totals_are_the_references(name):
    pipeline = vecc.loads(SCANS[name], device="cpu")
    for height, width, layout in ((3, 1061, "odd"), (1, 1024, "dense"), (2, 777, "transposed")):
        assert_agrees(pipeline, {"H": height, "W": width}, layout, device="cpu")


def test_a_running_greatest_keeps_nan_and_orders_the_zeros():
    a = np.full((1, 1000), -0.0, np.float32)
    a[0, 37], a[0, 501] = 0.0, np.nan
    out = vecc.loads(SCANS["float greatest"])(a=a)[0]
    assert np.array_equal(np.signbit(out[:501]), np.arange(501) < 37)
    assert np.array_equal(np.isnan(out), np.arange(1000) >= 501)


@needs_x86
def test_only_long_exact_totals_have_their_steps_in_lanes():
    assert "scan(k, 16)" in schedule_of(SCANS["widening sum"], H=1000, W=2000)
    assert "scan(k, 16)" not in schedule_of(SCANS["widening sum"], H=1000, W=20)
    for step in ("{} + {}", "{1} if {0} < 0 else max({0}, {1})"):
        assert "scan(k, 16)" not in schedule_of(scan("f32", "f32", step), H=1000, W=2000)


TURNS = {
    "turned": ("u8", 3, "a[H - 1 - x, y, c]"),
    "turned back, with channels swapped": ("u8", 3, "a[x, W - 1 - y, 2 - c] ^ 5"),
    "four channels": ("u8", 4, "a[x, y, c]"),
    "pairs": ("f16", 2, "a[x, y, c] * 2"),
}


def turn(name):
    type, channels, value = TURNS[name]
    return f"a: In[{type}, H, W, {channels}]\nout: Out[{type}, W, H, {channels}]\nout[y, x, c] = {value}\n"


@pytest.mark.parametrize("name", TURNS)
def test_transposed_pixels_are_the_references(name):
    assert_agrees(vecc.loads(turn(name), device="cpu"), {"H": 83, "W": 141}, "odd", device="cpu")


@needs_x86
@pytest.mark.parametrize("text", [SCANS["widening sum"], turn("turned")])
def test_few_lanes_are_inserted_one_by_one(text):
    program = compile_source(text, "test.vp", AVX2)
    assembly = emit([program.kernel(program.plan.steps[0], "aligned")], "test", "test.vp", AVX2).assembly
    assert assembly.count("vpinsrd") < 16


@needs_x86
def test_a_helper_with_a_long_wait_gets_more_lanes():
    text = """a: In[f32, H, W]
out: Out[f32, H]
def mean(p, q):
    return p[0] + q[0], p[1] + (q[1] - p[1]) * q[0] / (p[0] + q[0])
out[y] = reduce(mean, ((1.0, a[y, k]) for k in range(W)), (0, 0))[1]
"""
    assert "vectorize(k, 8," not in schedule_of(text, H=1000, W=1024)
