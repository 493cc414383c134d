"""Made-up integers that bound a loop: offsets, starts, ends and lengths."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx

import vecc
from vecc import ptx
from vecc.cost.calls import KernelLaunch, Pointer, Ramp, VirtualBuffer
from vecc.cost.machines import find_machine
from vecc.cost.measure import estimate_call, trace
from vecc.explain.estimates.loop_data.foreign import loop_roles
from vecc.explain.estimates.pipeline import plan_as_called
from vecc.explain.files import Source, explain
from vecc.explain.foreign.cuda.nvcc import compile_cuda
from vecc.explain.request import Arguments, GivenLaunch, Request
from vecc.frontend import parse
from vecc.targets import Options

SPMV = """ptr: In[i32, R + 1]\ncol: In[i32, E]\nv: In[f32, E]\nx: In[f32, N]\no: Out[f32, R]
o[r] = sum(v[e] * x[clamp(col[e], 0, N - 1)] for e in range(clamp(ptr[r], 0, E), clamp(ptr[r + 1], 0, E)))"""
ROWS = """p: In[i32, R + 1]\ns: In[i64, R]\nn: In[i32, R]\nspan: In[i32, R, 2]\nv: In[f32, E]\no: Out[f32, R]
w = clamp_edges(v)\n"""
ALONG = ((1, 100),)
OFFSETS = {"p": Ramp(0, 8, ((1, 101),))}
LOOPS = {
    "offsets": ("for (int j = a[r]; j < a[r + 1]; j++) t += v[j] * v[b[j]];", {"arg0": "offsets"}),
    "reloaded": ("for (int j = a[r]; j < a[r + 1]; j++) o[r] += v[j];", {"arg0": "offsets"}),
    "counted": ("int s = a[r], n = a[r + 1] - s; for (int j = 0; j < n; j++) t += v[s + j];", {"arg0": "offsets"}),
    "by_warps": (
        "for (; r < 1 << 20; r += gridDim.x) for (int j = a[r] + threadIdx.x; j < a[r + 1]; j += 32) t += v[j];",
        {"arg0": "offsets"},
    ),
    "ends": ("for (int j = a[r]; j < b[r]; j++) t += v[j];", {"arg0": "starts", "arg1": "ends"}),
    "packed": ("for (int j = a[r]; j < a[r] + b[r]; j++) t += v[j];", {"arg0": "starts", "arg1": "lengths"}),
    "moved": (
        "int s = a[r], n = b[r]; for (int j = s; j != s + n; j++) t += v[j];",
        {"arg0": "starts", "arg1": "lengths"},
    ),
    "total": ("for (int j = r; j < *b; j += gridDim.x * blockDim.x) o[j] = v[j];", {"arg1": "lengths"}),
    "padded": ("for (int j = 0; j < b[r]; j++) t += v[r * 512 + j];", {"arg1": "lengths"}),
    "search": ("int j = r; while (a[j] > 3) j = b[j]; t = j;", {}),
    "nested": (
        "for (int i = 0; i < 9; i++) for (int j = r; v[j] > 0.001f; j = b[j] + i + j % 97 + 1) t += 1;",
        {},
    ),
}
KERNELS = "\n".join(
    f'extern "C" __global__ void {name}(const int *a, const int *b, const float *v, float *o) {{'
    f" int r = blockIdx.x * blockDim.x + threadIdx.x; float t = 0; {body} o[r] += t; }}"
    for name, (body, _) in LOOPS.items()
)


@pytest.fixture(scope="module")
def assembly():
    return compile_cuda(KERNELS, "loops.cu", "sm_80")


@pytest.mark.parametrize(
    ("body", "ramps"),
    [
        ("o[r] = sum(w[e] for e in range(p[r], p[r + 1]))", OFFSETS),
        ("o[r] = sum(w[e] for e in range(p[r + 1] - 1, p[r] - 1, -1))", OFFSETS),
        ("o[r] = sum(w[p[r] + t] for t in range(p[r + 1] - p[r]))", OFFSETS),
        ("at[r] = clamp(p[r], 0, E)\no[r] = 0\nfor e in range(at[r], at[r + 1]):\n    o[r] += w[e]", OFFSETS),
        ("m[r] = p[r + 1] - p[r]\no[r] = sum(w[p[r] + t] for t in range(m[r]))", OFFSETS),
        ("o[r] = sum(w[e] for e in range(s[r], n[r]))", {"s": Ramp(0, 8, ALONG), "n": Ramp(8, 8, ALONG)}),
        ("o[r] = sum(w[e] for e in range(s[r], s[r] + n[r]))", {"s": Ramp(0, 8, ALONG), "n": Ramp(8)}),
        ("o[r] = sum(w[s[r] + t] for t in range(n[r]))", {"s": Ramp(0, 8, ALONG), "n": Ramp(8)}),
        ("o[r] = sum(w[e] for e in range(span[r, 0], span[r, 1]))", {"span": Ramp(0, 8, ((2, 100), (1, 2)))}),
        ("o[r] = sum(w[t // 4] for t in range(n[r]))", {"n": Ramp(3200)}),
        ("o[r] = sum(w[r + t] for t in range(n[r]))", {"n": Ramp(32)}),
        ("o[r] = sum(w[n[r] + t] for t in range(R))", {}),
    ],
)
def test_a_pipelines_loops_share_the_extent_that_they_index(body, ramps):
    planned = plan_as_called(parse(ROWS + body, "t.vp"), Options(), lambda _: Arguments({"R": 100, "E": 800}))
    assert {each.name: each.ramp for each in planned.buffers if each.ramp} == ramps


def test_a_sparse_product_is_estimated_as_with_real_offsets():
    pipeline, rows = vecc.loads(SPMV), 1 << 18
    made_up = pipeline.estimate(R=rows, E=16 * rows, N=rows)
    real = pipeline.estimate(ptr=np.arange(rows + 1, dtype=np.int32) * 16, E=16 * rows, N=rows)
    assert made_up.seconds == approx(real.seconds)
    assert "ptr rises evenly by 16" in " ".join(str(made_up).split())


@pytest.mark.parametrize("name", LOOPS)
def test_a_kernels_pointers_are_known_by_how_its_loops_read_them(assembly, name):
    module = ptx.parse(assembly, "loops.ptx")
    assert {pointer: role for (pointer, _), role in loop_roles(module, module.functions[name]).items()} == LOOPS[name][
        1
    ]


@pytest.mark.parametrize("name", ["offsets", "ends", "packed"])
def test_a_kernels_loops_get_a_typical_length_and_a_note(assembly, name):
    request = Request(kernel=name, launch=GivenLaunch((4096, 1, 1), (256, 1, 1)))
    estimate = explain(Source("loops.ptx", assembly.encode()), Options(), request).estimate
    arrays = 2 if name == "offsets" else 1
    assert estimate.least_bytes == approx(arrays * 32 * 4 * 4096 * 256, rel=0.2)
    assert any(f"{name}_param_0 rises evenly by 32" in note for note in estimate.notes)


@pytest.mark.parametrize("blocks", [1, 4096])
def test_sampling_takes_bounded_memory_whatever_the_data(assembly, monkeypatch, blocks):
    monkeypatch.setattr(trace, "MOST_HELD_BYTES", 8 << 20)
    buffers = [
        VirtualBuffer(name, 1 << 30, type) for name, type in zip("abvo", ["i32", "i32", "f32", "f32"], strict=True)
    ]
    launch = KernelLaunch(assembly, "nested", (blocks,), (1024,), tuple(map(Pointer, "abvo")))
    tracemalloc.start()
    try:
        [estimate] = estimate_call([launch], buffers, find_machine("A100")).launches
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 48 << 20
    assert any("not followed to its end" in note for note in estimate.notes)
