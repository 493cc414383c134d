"""Calls without arrays: typical sizes, assumed layouts, and the GPU."""

import numpy as np
import pytest

from vecc import Error
from vecc.driver import compile_source
from vecc.explain.estimates.calls import describe_call
from vecc.explain.estimates.gpus import machine_for, target_for
from vecc.explain.estimates.pipeline import plan_as_called
from vecc.explain.request import Arguments
from vecc.frontend import parse
from vecc.targets import Options, gpu_target

COPY = "a: In[f32, H, W]\no: Out[f32, H, W]\no[y, x] = a[y, x]\n"
FILTER = """a: In[f32, H, W]\nk: In[f32, K, K]\no: Out[f32, H - K + 1, W - K + 1]
o[y, x] = sum(a[y + i, x + j] * k[i, j] for i in range(K) for j in range(K))"""


def copy_of(type, *sizes):
    shape, point = ", ".join(sizes), ", ".join(f"i{n}" for n in range(len(sizes)))
    return f"a: In[{type}, {shape}]\no: Out[{type}, {shape}]\no[{point}] = a[{point}]"


def described(text, from_files=False, **arguments):
    program = compile_source(text, "t.vp", Options())
    return describe_call(program.pipeline, program.plan, Arguments(arguments, from_files))


@pytest.mark.parametrize(
    ("text", "typical"),
    [
        (copy_of("f32", "N"), {"N": 1 << 24}),
        (COPY, {"H": 4096, "W": 4096}),
        (copy_of("f16", "B", "T", "C"), {"B": 64, "T": 512, "C": 512}),
        (copy_of("u8", "H", "W", "C"), {"H": 2048, "W": 2048, "C": 3}),
        (copy_of("f32", "C", "H", "W"), {"C": 3, "H": 2048, "W": 2048}),
        (copy_of("f32", "N", "C", "D", "H", "W"), {"N": 16, "C": 16, "D": 8, "H": 64, "W": 128}),
        (FILTER, {"H": 4096, "W": 4096, "K": 5}),
        (COPY + "assume(W % 3 == 0, W % 5 == 0)", {"H": 4096, "W": 4095}),
        (COPY + "assume(W <= 64)", {"H": 1 << 18, "W": 64}),
        (COPY + "assume(H == 2 * W + 1)", {"H": 8193, "W": 4096}),
        (COPY + "assume(H * W == 1000000)", {"H": 250000, "W": 4}),
        (COPY + "assume(a.stride(0) == 1024)", {"H": 16384, "W": 1024}),
        ("a: In[f32, N]\no: Out[f32, H, W]\no[y, x] = a[y * W + x]", {"N": 1 << 24, "H": 4096, "W": 4096}),
        ("s: i32\nq: f32\nup: bool\no: Out[f32, 8]\no[x] = q if up else f32(s)", {"s": 3, "q": 1.0, "up": True}),
    ],
)
def test_typical_sizes_are_large_and_meet_the_facts_and_checks(text, typical):
    assert described(text).conditions.assumed == typical


def test_only_what_is_missing_is_typical():
    conditions = described(COPY, W=256).conditions
    assert (conditions.given, conditions.assumed) == ({"W": 256}, {"H": 65536})
    assert described(COPY, a=np.zeros((3, 5), np.float32)).conditions.assumed == {}


def test_sizes_alone_give_dense_arrays_unless_a_fact_asks_for_another_layout():
    assert [layout.strides for layout in described(COPY, H=9, W=1001).bound.layouts] == [(1001, 1)] * 2
    call = described(COPY + "assume(aligned(o, 16), a.stride(0) == 0, a.address % 16 == 4)", H=9, W=1001)
    assert call.conditions.layouts == {
        "a": "at strides (0, 1) and 4 bytes past a boundary",
        "o": "at strides (1004, 1)",
    }


def test_an_array_keeps_its_layout_and_a_file_gives_only_its_shape_and_contents():
    view = np.arange(24, dtype=np.float32).reshape(4, 6).T
    real, from_file = described(COPY, a=view), described(COPY, from_files=True, a=view)
    assert (real.bound.layouts[0].strides, from_file.bound.layouts[0].strides) == ((1, 6), (4, 1))
    assert np.shares_memory(real.contents["a"], view)
    assert from_file.contents["a"].view(np.float32).tolist() == view.ravel().tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"w": 3}, "no argument named w"),
        ({"H": -1}, "outside the range"),
        ({"a": np.zeros(3, np.float32)}, "declared with 2 axes"),
        ({"a": np.zeros((3, 3))}, "the array holds f64"),
        ({"a": [1.0]}, "cannot use the list"),
        ({"a": np.zeros((3, 3), np.float32), "W": 4}, "has size 3"),
    ],
)
def test_what_a_call_refuses_is_refused(arguments, message):
    with pytest.raises(Error, match=message):
        described(COPY, **arguments)


def test_made_up_indices_run_over_what_they_index():
    text = "at: In[i32, N]\nt: In[f32, P, 16]\no: Out[f32, N]\no[i] = t[clamp(at[i] // 16, 0, P - 1), at[i] % 16]"
    planned = plan_as_called(parse(text, "t.vp"), Options(), lambda _: Arguments({"N": 10, "P": 50}))
    assert [buffer.value_limit for buffer in planned.buffers] == [800, None, None]


def test_a_gpu_brings_its_arch_and_an_arch_its_gpu():
    default = gpu_target("cuda")
    assert (target_for("h100", default, False).arch, target_for("h100", default, True).arch) == ("sm_90", "sm_80")
    assert [machine_for(None, arch).name for arch in ("sm_52", "sm_80", "sm_90a")] == ["A100", "A100", "H100"]
    for gpu, arch in (("A100", "sm_90"), ("B200", "sm_90a")):
        with pytest.raises(Error, match=f"cannot run code for {arch}"):
            machine_for(gpu, arch)
