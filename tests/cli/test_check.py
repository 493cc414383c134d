import json
import shutil
from pathlib import Path

import pytest

from tests.cli.commands import RAMP, vecc
from vecc.explain.check.baseline import parse_baseline, render_baseline

RELEASED = Path(__file__).parents[2] / "testdata" / "baselines" / "0.1.0"
SCALAR = RAMP.read_text()
WIDE = SCALAR + "assume(aligned(out, 16))\n"


def check(text, *flags, status=0, name="ramp.vp"):
    Path(name).write_text(text)
    return vecc("check", name, "--no-specialize", "--baseline", "widths.json", *flags, status=status)


def test_only_a_regression_fails_and_it_says_why():
    check(WIDE, "--update")
    recorded = Path("widths.json").read_text()
    assert "no regressions in 1 kernel" in check("\n# moved\n" + WIDE).stdout
    message = check(SCALAR, status=1).stderr
    assert "ramp.vp:3:1: error: ramp_out_static: store to out is narrower: 4 x 4 bytes, and was 1 x 16 bytes" in message
    assert "base-alignment" in message
    assert Path("widths.json").read_text() == recorded

    check(SCALAR, "--update")
    assert "wider" in check(WIDE).stderr


def test_update_keeps_the_records_of_other_files_while_they_exist():
    def recorded():
        return [each["file"] for each in json.loads(Path("widths.json").read_text())["files"]]

    check(WIDE, "--update", name="b.vp")
    check(WIDE, "--update", name="a.vp")
    assert recorded() == ["a.vp", "b.vp"]
    Path("b.vp").unlink()
    check(WIDE, "--update", name="a.vp")
    assert recorded() == ["a.vp"]


def test_a_baseline_saved_on_windows_opens():
    check(WIDE, "--update")
    Path("widths.json").write_bytes(b"\xef\xbb\xbf" + Path("widths.json").read_bytes().replace(b"\n", b"\r\n"))
    check(WIDE)
    check(SCALAR, status=1)


def test_a_missing_baseline_is_an_error():
    assert "add --update" in check(WIDE, status=1).stderr


def test_a_failed_update_leaves_the_baseline_alone():
    check(WIDE, "--update")
    recorded = Path("widths.json").read_text()
    check("out[", "--update", status=1)
    assert Path("widths.json").read_text() == recorded


def test_update_does_not_overwrite_some_other_file():
    Path("widths.json").write_text('{"name": "my-package"}')
    assert "not a baseline" in check(WIDE, "--update", status=1).stderr
    assert "my-package" in Path("widths.json").read_text()


@pytest.mark.parametrize(("schedule", "status"), [("", 0), ("doubled.gpu_tile(i, io, ii, 256)", 1)])
def test_a_renamed_output_is_still_guarded(schedule, status):
    text = "a: In[f32, N]\nb: In[u8, M]\n{0}: Out[f32, N]\ncopy: Out[u8, M]\n{0}[i] = 2 * a[i]\ncopy[i] = b[i]\n"
    text += "assume(aligned(a, 16), aligned({0}, 16))\n"
    check(text.format("out"), "--update")
    result = check(text.format("doubled") + schedule, status=status)
    assert "in 2 kernels" in result.stdout and ("is narrower" in result.stderr) == bool(status)


def test_comparing_nothing_is_no_pass():
    check(WIDE, "--update")
    assert "nothing could be compared" in check(WIDE.replace("out", "dst"), status=1).stderr
    assert "nothing could be compared" in check(WIDE, name="other.vp", status=1).stderr
    assert "nothing could be compared" in check(WIDE, "--target=amdgcn", status=1).stderr
    assert "not in the baseline" in check(WIDE, "other.vp").stderr
    check(WIDE, "other.vp", "--update")
    assert "no kernel of ramp.vp" in check(WIDE.replace("out", "dst"), "other.vp", status=1).stderr


def check_released(*edits, status):
    """Against the baseline that version 0.1.0 wrote for the files beside it."""
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    text = Path("kernels.cu").read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    Path("kernels.cu").write_text(text)
    return vecc("check", "kernels.cu", "ramp.vp", "--baseline", "widths.json", status=status)


def test_a_released_baseline_opens_whole():
    text = (RELEASED / "widths.json").read_text()
    assert render_baseline(parse_baseline(text, "widths.json")) == text


def test_new_signatures_alone_pass_against_a_released_baseline():
    edits = [("int n", "long n"), ("float *out, const float *in", "const float *in, float *out"), ("out", "dst")]
    assert "no regressions in 7 kernels" in check_released(*edits, status=0).stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "((float4 *)out)[threadIdx.x] = make_float4(n, n, n, n);",
            "for (int k = 0; k < 4; k++) out[4 * threadIdx.x + k] = n;",
            "fill(float*, long): store to out is narrower: 4 x 4 bytes, and was 1 x 16 bytes",
        ),
        ("n, n, n);", "n, n, n);\n out[threadIdx.x * n + 1] = 0;", "if n is large, a warp touches 32 sectors"),
        ("(float4 *)out)[threadIdx.x]", "(float4 *)(out + blockIdx.x))[threadIdx.x]", "store to out is misaligned"),
    ],
    ids=["narrower", "uncoalesced", "misaligned"],
)
def test_a_regression_under_a_new_signature_fails_against_a_released_baseline(old, new, message):
    assert message in check_released(("int n", "long n"), (old, new), status=1).stderr


WIDE_FILL = "((float4 *)out)[threadIdx.x] = make_float4(n, n, n, n);"
NARROW_FILL = "for (int k = 0; k < 4; k++) out[4 * threadIdx.x + k] = n;"


@pytest.mark.parametrize(("body", "status"), [(WIDE_FILL, 0), (NARROW_FILL, 1)], ids=["same", "narrower"])
def test_a_renamed_kernel_is_still_guarded(body, status):
    result = check_released(("void fill", "void paint"), (WIDE_FILL, body), status=status)
    assert ("is narrower" in result.stderr) == bool(status)


@pytest.mark.parametrize(("body", "status"), [(WIDE_FILL, 0), (NARROW_FILL, 1)], ids=["same", "narrower"])
def test_a_body_that_moves_into_a_function_is_still_guarded(body, status):
    function = f"__device__ __noinline__ void paint(float *out, int n) {{ {body} }}\n__global__ void fill"
    result = check_released((WIDE_FILL, "paint(out, n);"), ("__global__ void fill", function), status=status)
    assert ("is narrower" in result.stderr) == bool(status)
