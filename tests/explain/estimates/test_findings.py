"""`Pipeline.estimate`: what it finds, and that its advice is quicker and gives the same results."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import vecc
from vecc.runtime.arguments.layout import aligned_bytes

TESTDATA = Path(__file__).parents[3] / "testdata"
RGBA = "src: In[u8, H, W, 4]\nout: Out[u8, H, W, 4]\nout[y, x, c] = 255 - src[y, x, c]\n"
SIZES = {
    "read_back": {"H": 4096, "W": 4096},
    "shift_in_place": {"H": 4096, "W": 4096},
}
TEXTS = {
    "read_back": "a: In[f32, H, W]\ns: Out[f32, H, W]\nd: Out[f32, H, W]\n"
    "s[y, x] = 2 * a[y, x]\nd[y, x] = s[y, x] - s[max(y - 1, 0), x]\n",
    "shift_in_place": "q: InOut[f32, H, W]\nold = q\nq[y, x] = old[max(y - 1, 0), x]\n",
}


def text_of(name):
    return TEXTS.get(name) or (TESTDATA / "workloads" / "ml" / f"{name}.vp").read_text()


@cache
def estimate_of(name):
    return vecc.loads(text_of(name), f"{name}.vp").estimate(**SIZES[name])


def found(estimate, code):
    return [each for each in estimate.findings if each.code == code]


def off_by(offset_bytes, shape, dtype=np.uint8):
    size_bytes = np.prod(shape) * np.dtype(dtype).itemsize
    return aligned_bytes(size_bytes + offset_bytes)[offset_bytes:].view(dtype).reshape(shape)


@pytest.mark.parametrize(
    ("name", "code", "lines", "words"),
    [
        ("read_back", "extra-traffic", {5}, "s is read again"),
        ("shift_in_place", "extra-traffic", {3}, "a copy of q makes a round trip through scratch"),
    ],
)
def test_workloads_get_their_findings(name, code, lines, words):
    estimate = estimate_of(name)
    assert words in found(estimate, code)[0].message and {each.line for each in found(estimate, code)} <= lines
    costs = [each.seconds for each in estimate.findings]
    assert costs == sorted(costs, reverse=True) and costs[0] < estimate.seconds
    assert all(each.advice and each.file == f"{name}.vp" for each in estimate.findings)


def test_a_kernel_at_a_copys_speed_has_none_at_any_size_and_prints_as_a_table():
    saxpy = vecc.load(TESTDATA / "pipelines" / "bench" / "saxpy.vp")
    for side in (3, 4096, 10**6):
        estimate = saxpy.estimate(H=side, W=side, gpu="h100", device="cuda")
        assert (estimate.gpu, estimate.findings, len(estimate.launches)) == ("H100", [], 1)
        assert estimate.seconds == pytest.approx(estimate.copy_seconds, rel=0.2, abs=1e-6)
    assert estimate.launches[0].least_bytes == pytest.approx(12 * 10**12, rel=0.01)  # Its grid is launched in pieces.
    assert isinstance(estimate, vecc.Estimate) and estimate.known_error in str(estimate)
    assert re.search(r"launch +grid +block +regs +occupancy +DRAM / least +scratch +time +limiter", str(estimate))
    assert saxpy.estimate(H=0, W=4).launches == []


def test_a_poor_schedule_is_blamed():
    poor = vecc.loads("a: In[f32, H, W]\no: Out[f32, H, W]\no[y, x] = a[y, x]\no.gpu_blocks(y).gpu_threads(x)")
    (finding,) = found(poor.estimate(H=4, W=1 << 20), "few-threads")
    assert finding.advice.startswith("delete the schedule") and "estimated with it" in finding.advice


def test_a_cheap_function_in_scratch_is_better_left_to_the_compiler():
    text = (TESTDATA / "workloads" / "imaging" / "gauss5_rgb.vp").read_text() + "cols.compute_root()\n"
    estimate = vecc.loads(text).estimate(H=2160, W=3840, gpu="H100")
    (finding,) = (each for each in found(estimate, "extra-traffic") if each.buffer == "cols")
    assert finding.line == 7 and finding.advice.startswith("delete the schedule")


SCATTER = """v: In[f32, N, D]\nslot: In[i32, N]\ncache: InOut[f32, P, D]
for t in range(N):
    if 0 <= slot[t] < P:
        cache[slot[t], d] = v[t, d]
"""


@pytest.mark.parametrize("update", ["=", "+="])
def test_an_ordered_scatter_is_never_told_to_give_up_its_order(update):
    program = SCATTER.replace("] = v", f"] {update} v") + "cache.update(0).vectorize(d, 4)\n"
    (finding, *_) = vecc.loads(program).estimate(N=8192, D=256, P=16384).findings
    assert "the loop over t keeps its order" in finding.message
    assert finding.advice.startswith("delete the schedule") and "atomic" not in finding.advice


@pytest.mark.parametrize(
    ("text", "sizes", "buffer"),
    [
        ("a: In[i64, N, 16]\no: Out[i64, N]\no[x] = a[x, 3]", {"N": 1 << 23}, "a"),
        ("a: In[f32, N, N]\no: Out[f32, N, N]\no[y, x] = a[y, x]\no.gpu_tile(x, y, p, q, r, s, 1, 256)", {}, "o"),
    ],
)
def test_a_warp_that_uses_little_of_its_sectors_is_the_costliest_finding(text, sizes, buffer):
    finding, *others = vecc.loads(text).estimate(**sizes).findings
    assert (finding.code, finding.buffer, finding.line) == ("uncoalesced", buffer, 3)
    assert buffer not in [each.buffer for each in others]


def test_an_array_that_is_written_with_gaps_is_not_said_to_be_read_by_a_later_launch():
    estimate = vecc.loads("a: In[f32, N]\no: InOut[f32, N, 8]\no[x, 3] = a[x]").estimate(N=1 << 23)
    assert "o is written with gaps" in found(estimate, "extra-traffic")[0].message


def test_a_short_last_axis_is_as_quick_as_a_constant():
    take = "table: In[f32, V, D]\nids: In[i32, N]\nout: Out[f32, N, D]\nout[n, d] = table[clamp(ids[n], 0, V - 1), d]"
    before = vecc.loads(take).estimate(V=1000, N=1 << 23, D=3)
    assert vecc.loads(take.replace("D]", "3]")).estimate(V=1000, N=1 << 23).seconds == before.seconds


def test_sizes_past_a_variants_limit_are_not_blamed_on_the_layout():
    pipeline = vecc.loads("a: In[u8, H, W]\no: Out[u8, H, W]\no[y, x] = clamp_edges(a)[y, x + 1]")
    findings = pipeline.estimate(H=2, W=1 << 32).findings
    assert findings and all("pieces with sizes up to 2**30" in each.advice for each in findings)


@pytest.mark.parametrize(
    "body",
    [
        "o[r] = sum(v[e] for e in range(clamp(count[r], 0, E)))",
        "n[r] = count[r] + 1\no[r] = 0\nfor e in range(clamp(n[r], 0, E)):\n    o[r] += v[e]\nn.compute_root()",
    ],
)
def test_a_loop_whose_length_is_made_up_asks_for_the_array(body):
    pipeline = vecc.loads(f"count: In[i32, R]\nv: In[f32, E]\no: Out[f32, R]\n{body}")
    assert "give an array for count" in " ".join(str(pipeline.estimate(R=64, E=64)).split())
    given = " ".join(str(pipeline.estimate(count=np.ones(64, np.int32), E=64)).split())
    assert "give an array" not in given
    assert ("made-up" in given) == ("n[r]" in body)  # What an earlier launch writes is never real.


def test_a_launch_below_its_least_bytes_says_why():
    text = "a: In[f32, N]\no: Out[f32, N]\no[x] = 0\nfor t in range(N):\n    o[N - 1 - t] += a[t]\n"
    estimate = vecc.loads(text + "o.compute_root()").estimate(N=1 << 20)
    assert estimate.launches[0].dram_bytes < estimate.launches[0].least_bytes / 2 and "stay in L2" in str(estimate)


def test_reading_a_function_in_place_of_an_output_spares_traffic():
    body = "t[y, x] = 2 * a[y, x]\ns[y, x] = t[y, x]\nd[y, x] = t[y, x] - t[max(y - 1, 0), x]\n"
    after = vecc.loads(text_of("read_back").partition("s[y, x] =")[0] + body).estimate(**SIZES["read_back"])
    assert after.seconds < 0.95 * estimate_of("read_back").seconds


def test_an_atomic_update_is_not_said_to_keep_its_order():
    estimate = vecc.load(TESTDATA / "pipelines" / "bench" / "histogram.vp").estimate(H=1080, W=1920)
    assert "keeps its order" not in str(estimate)


def test_a_view_that_starts_off_a_pixel_takes_the_edge_path():
    shape = (2160, 3840, 4)
    estimate = vecc.loads(RGBA).estimate(src=off_by(3, shape), out=off_by(3, shape))
    assert (estimate.launches[0].variant, estimate.launches[0].edge_share) == ("unaligned", pytest.approx(1))
    assert estimate.findings[0].code == "tail" and "out.address % 4 == 0" in estimate.findings[0].advice


def test_a_view_that_needs_a_lesser_variant_is_told_how_to_get_the_best():
    pipeline = vecc.loads("a: In[f16, N]\nc: Out[f16, N]\nc[x] = a[x] + 1\nc.vectorize(x, 8)")
    a, c = (off_by(2, (1 << 25,), np.float16) for _ in "ac")
    finding = pipeline.estimate(a=a, c=c).findings[0]
    assert finding.code == "base-alignment" and "pass arguments with aligned(a, 16)" in finding.advice


def test_an_array_on_a_gpu_is_never_read(monkeypatch):
    class OnGpu:
        def __init__(self):
            self.__cuda_array_interface__ = {"typestr": "|u1", "shape": (512, 512, 4), "data": (0x1004, False)}

    monkeypatch.setattr("vecc.runtime.libraries.protocols.gpu_of", lambda address: 0)
    assert vecc.loads(RGBA).estimate(src=OnGpu()).launches[0].variant == "unaligned"


def test_the_gpu_and_the_arch_must_go_together():
    with pytest.raises(vecc.Error, match="the A100 is sm_80, and cannot run code for sm_90"):
        vecc.loads(RGBA, arch="sm_90").estimate(gpu="A100")
    with pytest.raises(vecc.Error, match="estimates are for NVIDIA's GPUs"):
        vecc.loads(RGBA, target="amdgcn").estimate()
    assert vecc.loads("gpu: i32\no: Out[i32, 4]\no[x] = gpu", device="cpu").estimate(gpu=3).gpu == "A100"
