"""Code for x86 before AVX-512."""

import re

import numpy as np
import pytest

import vecc
from tests.lower.cpu.programs import AVX2, PROGRAMS, RGB, needs_x86
from tests.support import assert_agrees
from vecc.backends import emit
from vecc.driver import compile_source

pytestmark = needs_x86


def _assembly(text):
    program = compile_source(text, "test.vp", AVX2)
    return emit([program.kernel(program.plan.steps[-1], "aligned")], "test", "test.vp", AVX2).assembly


@pytest.mark.parametrize("arch", ["x86-64", "native"])
@pytest.mark.parametrize("rounding", ["round", ""])
def test_floats_saturate_to_each_narrow_integer(arch, rounding):
    types = "u8", "i8", "u16", "i16"
    text = "a: In[f32, W, 3]\n" + "".join(
        f"o_{type}: Out[{type}, W, 3]\no_{type}[x, c] = {type}({rounding}(a[x, c]))\n" for type in types
    )
    limits = [0, 1, 2, 127, 128, 254, 255, 256, 32767, 32768, 65535, 65536, 2**31, 2**32, 1e30, np.inf, np.nan]
    values = np.multiply.outer([1, -1], np.add.outer(limits, [-0.5, 0, 0.25, 0.5])).astype(np.float32)
    pipeline = vecc.loads(text, target="cpu", arch=arch, device="cpu")
    assert_agrees(pipeline, {"W": 400}, device="cpu", given={"a": np.resize(values, (400, 3))})


def test_the_conversion_does_the_rounding():
    assembly = _assembly("a: In[f32, W]\nout: Out[u8, W]\nout[x] = u8(round(a[x]))")
    assert "vcvtps2dq" in assembly
    assert not re.search(r"vroundps.*ymm", assembly)


def test_a_network_on_three_registers_does_not_spill():
    taps = "clamp_edges(src)[y + j, x + i, c] for j in range(-1, 2) for i in range(-1, 2)"
    schedule = 'out.split(x, x, n, 32, tail="spread").reorder(y, x, n, c).vectorize(n).vectorize(c)'
    assembly = _assembly(f"{RGB}out[y, x, c] = sorted({taps})[4]\n{schedule}")
    assert len(re.findall(r"ymm.*\(%rsp\)", assembly)) < 8


def test_totals_of_three_channels_leave_their_loop_as_vectors():
    assert _assembly(PROGRAMS["square of pixels"]).count("vpextrw") < 48
