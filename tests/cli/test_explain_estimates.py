"""`vecc explain` with sizes, without them, and with a launch."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.cli.commands import PIPELINES, RAMP, explained, vecc, without_figures

SAXPY = PIPELINES / "bench" / "saxpy.vp"
ML = PIPELINES.parent / "workloads" / "ml"
KERNELS = """struct Row { const unsigned char *pixels; int width; };
__global__ void scale(const float *in, float *out, float a, int n, int unused) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) out[i] = a * in[i];
}
__global__ void staged(Row row, unsigned char *out) {
  extern __shared__ unsigned char tile[];
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = i < row.width ? row.pixels[i] : 0;
  __syncthreads();
  out[i] = tile[threadIdx.x ^ 1];
}
__global__ void __launch_bounds__(1024, 2) crowded(float *a, int n) {
  float v[48]; int i = blockIdx.x * blockDim.x + threadIdx.x;
  for (int k = 0; k < 48; k++) v[k] = a[i + k * n];
  for (int r = 0; r < 4; r++)
#pragma unroll
    for (int k = 0; k < 48; k++) v[k] = v[k] * v[(k + 17) % 48] + r;
  for (int k = 0; k < 48; k++) a[i + k * n] = v[k];
}
__global__ void flip(const float *in, float *out, int n) {
  __shared__ float tile[32][32];
  int x = threadIdx.x, y = threadIdx.y, left = 32 * blockIdx.x, top = 32 * blockIdx.y;
  tile[y][x] = in[(top + y) * n + left + x];
  __syncthreads();
  out[(left + y) * n + top + x] = tile[x][y];
}
__global__ void row_sums(const float *in, float *out, int n) {
  int row = blockIdx.x * blockDim.x + threadIdx.x; float sum = 0;
  for (int k = 0; k < n; k++) sum += in[row * n + k];
  out[row] = sum;
}
__global__ void total(const float *in, float *sum) { atomicAdd(sum, in[blockIdx.x * blockDim.x + threadIdx.x]); }
"""
FILL = """.version 8.0\n.target sm_90\n.address_size 64
.visible .entry fill(.param .u64 p, .param .u32 step) .maxntid 256, 1, 1 {
  .reg .b32 %r<5>; .reg .b64 %rd<3>;
  ld.param.u64 %rd1, [p]; ld.param.u32 %r1, [step];
  mov.u32 %r2, %tid.x; mov.u32 %r3, %ctaid.x; mad.lo.s32 %r4, %r3, %r1, %r2;
  mad.wide.u32 %rd2, %r4, PITCH, %rd1; st.global.v4.u32 [%rd2], {%r1, %r1, %r1, %r1};
  ret;
}
"""


def found(report):
    return [finding["code"] for finding in report["findings"]]


def test_with_sizes_only_what_runs_is_shown_under_the_table():
    text = vecc("explain", SAXPY, "H=4096", "W=4096", "--gpu", "H100").stdout
    assert (
        "1 kernel for cuda sm_90\n\nestimate for the H100 at H=4096 W=4096, assuming that a, b, out are dense" in text
    )
    assert "public timings" in text and "  fine: " in text and "100% of the work on the main path" in text
    assert "unaligned" not in text and "help:" not in text


def test_sizes_alone_do_not_get_padded_rows():
    report = explained(PIPELINES / "bench" / "blur.vp", "H=1000", "W=1001")
    assert [kernel["variant"] for kernel in report["kernels"]] == ["unaligned"]
    assert report["estimate"]["layouts"] == {"src": "dense", "out": "dense"}


def test_without_sizes_every_variant_stays_and_the_typical_sizes_are_named():
    report = explained(RAMP, "--no-specialize")
    estimate, (finding,) = report["estimate"], report["findings"]
    assert (report["schema"], estimate["gpu"], estimate["typical"]) == (1, "A100", {"H": 4096, "W": 4096})
    assert estimate["seconds"] == estimate["launches"][0]["seconds"] > estimate["copy_seconds"] + finding["seconds"] / 2
    place = (finding["code"], finding["kernel"], finding["file"], finding["line"])
    assert place == ("base-alignment", report["kernels"][0]["name"], str(RAMP), 3) and "assume(" in finding["advice"]
    assert len(explained(SAXPY)["kernels"]) == 3


def test_a_file_gives_its_shape_and_its_contents():
    text = "n: In[i32, N]\no: Out[f32, N]\no[i] = sum(sqrt(f32(k)) for k in range(clamp(n[i], 0, 999)))"
    seconds = []
    for trips in (1, 900):
        np.save("n.npy", np.full(1 << 16, trips, np.int32))
        estimate = explained("-", "n=n.npy", stdin=text)["estimate"]
        seconds.append(estimate["seconds"])
    assert estimate["sizes"] == {"N": 1 << 16} and seconds[1] > 3 * seconds[0]
    assert "would overwrite" in vecc("explain", "-", "n=n.npy", "-o", "n.npy", stdin=text, status=1).stderr


@pytest.mark.parametrize("sizes", [[], ["G=4096", "S=4096", "T=4096"], ["G=4096", "S=4096", "T=1024"]])
def test_a_row_that_is_much_of_it_edge_is_not_fine(sizes):
    program = "a: In[f16, G, S]\nb: In[f16, T]\no: Out[f16, G, S + T]\no[g, s] = clamp_edges(a)[g, s] + b[0]\n"
    text = vecc("explain", "-", *sizes, stdin=program).stdout
    share = int(re.search(r"(\d+)% on edges", text)[1])
    assert "fine" not in text and (share < 40 if "T=1024" in sizes else share > 45)


def test_nothing_is_fine_in_a_slow_call_or_where_edges_were_not_weighed():
    assert "fine" not in vecc("explain", ML / "paged_cache_write.vp", "N=8192", "H=8", "D=128", "P=1024").stdout
    assert "fine:" not in vecc("compile", ML / "concatenate.vp").stdout


def test_the_table_of_many_launches_is_short_and_fits():
    stages = "".join(
        f"{'long_' * 9}{n}[x] = {'long_' * 9}{n - 1}[x] + 1\n{'long_' * 9}{n}.compute_root()\n" for n in range(1, 12)
    )
    text = f"a: In[f32, N]\no: Out[f32, N]\n{'long_' * 9}0[x] = a[x]\n{stages}o[x] = {'long_' * 9}11[x]"
    table = vecc("explain", "-", "N=100000000", stdin=text).stdout.split("\n\n")[1].split("\n")
    assert len(table) <= 13 and max(map(len, table)) <= 120 and any("5 others" in line for line in table)


def test_the_page_draws_the_estimate_and_keeps_names_as_text():
    shutil.copy(RAMP, "<b>.vp")
    vecc("explain", "<b>.vp", "--no-specialize", "-o", "page.html")
    overview = Path("page.html").read_text().partition('<details id="overview"')[2].partition("</details>")[0]
    assert overview.count('class="bar"') == 2 and "&lt;b&gt;.vp:3" in overview and "<b>.vp" not in overview


def test_other_targets_have_no_estimate():
    report = explained(SAXPY, "H=4", "W=64", "--target", "amdgcn")
    assert (report["estimate"], len(report["kernels"])) == (None, 1) and "no estimate" in report["notes"][0]
    assert explained(SAXPY, "--target", "cpu")["estimate"] is None


def test_a_pipeline_that_cannot_be_estimated_still_gets_its_report():
    report = explained("-", stdin="o: Out[f32, N]\no[x] = 1\nassume(N * N % 7 == 3)")
    assert report["kernels"] and report["estimate"] is None and "no typical sizes" in report["notes"][0]


def test_with_no_file_sizes_are_for_the_last_one_compiled():
    vecc("compile", SAXPY)
    report = explained("H=8", "W=8", "--gpu", "B200")
    assert (report["arch"], report["estimate"]["sizes"]) == ("sm_100", {"H": 8, "W": 8})


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([SAXPY, "Z=1"], 1, "no argument named Z"),
        ([SAXPY, "H"], 2, "NAME=VALUE"),
        ([SAXPY, "--gpu", "GTX"], 1, "unknown GPU"),
        ([SAXPY, "--gpu", "A100", "--arch", "sm_90"], 1, "cannot run code for sm_90"),
        ([SAXPY, "--gpu", "A100", "--target", "cpu"], 1, "NVIDIA's GPUs"),
        ([SAXPY, "--launch", "1", "1"], 2, "give a pipeline its sizes"),
        (["fill.ptx", "step=1"], 2, "needs --launch"),
        (["fill.ptx", "--launch", "8", "256"], 1, "needs a value for arg1"),
        (["fill.ptx", "--launch", "8", "1,2,3,4"], 2, "one to three numbers"),
        (["fill.ptx", "--launch", "8", "512", "step=1"], 1, "more than 256 threads"),
        (["fill.ptx", "--launch", "8", "32", "n=1"], 1, "its parameters are arg0, arg1"),
        (["fill.ptx", "--launch", "8", "32", "step=1.5"], 1, "must be an integer"),
        (["fill.ptx", "--launch", "8", "32", "step=4294967296"], 1, "does not fit"),
        (["fill.ptx", "--launch", "8", "32", "step=1", "arg1=1"], 1, "given twice"),
        (["fill.ptx", "--launch", "8", "32", "step=1", "--gpu", "A100"], 1, "cannot run code for sm_90"),
        (["fill.ptx", "--launch", "8", "32", "step=1", "--shared-bytes", "999999"], 1, "bytes of shared memory"),
    ],
)
def test_bad_arguments(arguments, status, message):
    Path("fill.ptx").write_text(FILL.replace("PITCH", "16"))
    assert message in vecc("explain", *arguments, status=status).stderr


def test_ptx_picks_its_own_gpu_and_a_fault_comes_first():
    report = explained("-", "--launch", "65536", "256", "arg1=256", stdin=FILL.replace("PITCH", "16"))
    assert (report["estimate"]["gpu"], found(report)) == ("H100", [])
    assert report["estimate"]["least_bytes"] == pytest.approx(16 << 24, rel=0.01)
    for launch in ([], ["--launch", "1", "32", "step=32"]):
        assert found(explained("-", *launch, stdin=FILL.replace("PITCH", "12")))[0] == "misaligned"


@pytest.mark.skipif(not shutil.which("c++"), reason="nvcc needs a C++ compiler")
@pytest.mark.parametrize(
    ("launch", "code"),
    [
        ("scale --launch 8 256 a=2 n=16777216", "few-threads"),
        ("staged --launch 65536 256 --shared-bytes 65536 row[8]=16777216", "low-occupancy"),
        ("crowded --launch 1024 1024 n=1048576", "spills"),
        ("flip --launch 128,128 32,32 n=4096", "bank-conflicts"),
        ("row_sums --launch 1024 256 n=1024", "uncoalesced"),
        ("total --launch 65536 256", "many-atomics"),
    ],
)
def test_a_cuda_kernel_at_its_launch(launch, code):
    Path("k.cu").write_text(KERNELS)
    (finding, *_) = (
        each for each in explained("k.cu", "--kernel", *launch.split())["findings"] if each["code"] == code
    )
    assert finding["file"] == "k.cu" and finding["line"] and finding["advice"] and finding["seconds"] > 0


@pytest.mark.skipif(not shutil.which("c++"), reason="nvcc needs a C++ compiler")
def test_a_launch_that_cannot_be_followed_still_gets_its_report():
    Path("k.cu").write_text(KERNELS)
    assert "pick one with --kernel" in vecc("explain", "k.cu", "--launch", "8", "32", status=1).stderr
    report = explained("k.cu", "--kernel", "staged", "--launch", "8", "32", "arg0[8]=256")
    assert report["estimate"] is None and "--shared-bytes" in report["notes"][0] and report["kernels"][0]["accesses"]


ROWS = """.version 8.0\n.target sm_80\n.address_size 64
.visible .entry rows(.param .u64 p, .param .u32 pitch, .param .u32 step) {
  .reg .b32 %r<9>; .reg .b64 %rd<3>;
  ld.param.u64 %rd1, [p]; ld.param.u32 %r1, [pitch]; ld.param.u32 %r2, [step];
  mov.u32 %r3, %tid.x; mov.u32 %r4, %tid.y; mov.u32 %r5, %ctaid.x; mov.u32 %r6, %ntid.x;
  mad.lo.s32 %r7, %r5, %r6, %r3; mul.lo.s32 %r7, %r7, %r2; mad.lo.s32 %r8, %r4, %r1, %r7;
  mad.wide.u32 %rd2, %r8, 4, %rd1; st.global.u32 [%rd2], %r1;
  ret;
}
"""


@pytest.mark.parametrize(("block", "step", "sectors"), [("256", 1, 4), ("1,256", 1, 32), ("256", 2, 8)])
def test_coalescing_is_that_of_the_launchs_block_and_parameters(block, step, sectors):
    launch = ("-", "--launch", "65536", block, "pitch=65536", f"step={step}")
    report = explained(*launch, stdin=ROWS)
    (kernel,) = report["kernels"]
    assert kernel["accesses"][0]["coalescing"] == {"sectors": sectors, "least_sectors": 4} and not kernel["notes"]
    assert (found(report) == ["uncoalesced"]) == (block == "1,256")
    assert f"touches {sectors} sectors" in vecc("explain", *launch, "--format", "html", stdin=ROWS).stdout


def test_a_pointer_that_makes_the_launch_fault_is_not_fine():
    launch, ptx = ("-", "--launch", "8", "256", "step=256"), FILL.replace("PITCH", "16")
    assert found(explained(*launch, "p=16", stdin=ptx)) == []
    assert found(explained(*launch, "p=4", stdin=ptx)) == ["misaligned"]
    with_null = vecc("explain", *launch, "p=0", stdin=ptx.replace(".visible", ".extern .shared .b8 s[];\n.visible"))
    assert "address 0x0" in with_null.stdout and not re.search("fine:|--shared-bytes", with_null.stdout)


def test_a_call_far_slower_than_a_copy_is_not_fine_even_with_no_finding():
    source = (
        "a: In[f32, N]\no: Out[f32, N]\ndef f(v, n):\n    return f(sin(v), n - 1) if n > 0 else v\no[x] = f(a[x], 40)"
    )
    text = vecc("explain", "-", "N=16777216", stdin=source).stdout
    assert "times a copy's time" in text and "findings" not in text and "fine:" not in text


def test_the_example_in_the_manual_is_what_the_command_prints_but_for_its_figures():
    manual = (Path(__file__).parents[2] / "docs" / "estimates.md").read_text()
    command, shown = re.search(r"```console\n\$ vecc explain (.*)\n((?:.*\n)*?)```", manual).groups()
    shutil.copy(ML / command.split()[0], ".")
    assert without_figures(shown) in without_figures(vecc("explain", *command.split()).stdout)
