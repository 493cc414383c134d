import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.cli.commands import PIPELINES, RAMP, accesses, vecc

GOOD = "src: In[f32, W]\nout: Out[f32, W]\nout[x] = src[x] + 1\n"


def written(folder="build"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(("target", "code"), [("cuda", {".ptx"}), ("amdgcn", {".s"}), ("cpu", {".s", ".o"})])
def test_the_files_of_each_target(target, code):
    Path("my blur é.vp").write_text(GOOD)
    assert "store to out" in vecc("compile", "my blur é.vp", "--target", target, "-o", "a/b c").stdout
    suffixes = {".ll", ".report.txt", ".report.json", ".launch.json", ".h"} | code
    assert written("a/b c").keys() == {f"my blur é{suffix}" for suffix in suffixes}


def test_the_same_input_gives_the_same_bytes():
    for seed in "12":
        command = [sys.executable, "-m", "vecc", "compile", PIPELINES / "bench" / "blur.vp", "-o", seed]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True, capture_output=True)
    assert written("1") == written("2")


def test_a_file_from_windows_compiles_to_the_same_bytes():
    Path("a.vp").write_text(GOOD)
    vecc("compile", "a.vp", "-o", "clean")
    Path("a.vp").write_bytes(("\ufeff" + GOOD.rstrip().replace("\n", "\r\n")).encode())
    vecc("compile", "a.vp")
    assert written() == written("clean")


@pytest.mark.parametrize(
    "source",
    [
        *(PIPELINES / "bench" / f"{name}.vp" for name in ("gray", "histogram")),
        PIPELINES / "sources" / "tile_offsets.vp",
    ],
    ids=lambda path: path.stem,
)
def test_the_report_lists_exactly_the_memory_instructions_of_the_ptx(source):
    vecc("compile", source)
    assert_report_matches_ptx(source.stem)


def test_what_libdevice_brings_has_no_line():
    Path("wave.vp").write_text("src: In[f32, W]\nout: Out[f32, W]\nout[x] = sin(src[x])\nout.gpu_tile(x, xo, xi, 32)\n")
    vecc("compile", "wave.vp", "--no-specialize")
    report = assert_report_matches_ptx("wave")
    assert {access["buffer"] for access in accesses(report) if access["line"]} == {"src", "out"}
    assert [access["bytes"] for access in accesses(report) if access["line"]] == [[4], [4]]


def assert_report_matches_ptx(name):
    report = json.loads(Path(f"build/{name}.report.json").read_text())
    in_ptx = re.findall(r"\s((?:ld|st|atom|red)\.(?!param)\S+)", Path(f"build/{name}.ptx").read_text())
    assert Counter(name for access in accesses(report) for name in access["instructions"]) == Counter(in_ptx)
    return report


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("out[x] = src[x] +", "syntax"),
        ("out[x] = f64(src[x])", "f64"),
        ("out[x] = src[i32(src[x])]", "clamp"),
        ("out[x] = srx[x]", "src"),
    ],
)
def test_a_fault_shows_its_place_and_leaves_earlier_outputs(line, cause):
    Path("a.vp").write_text(GOOD)
    vecc("compile", "a.vp")
    before = written()
    Path("a.vp").write_text(GOOD.replace("out[x] = src[x] + 1", line))
    message = vecc("compile", "a.vp", status=1).stderr
    assert re.match(rf"a\.vp:3:\d+: error: .*\n +3 \| {re.escape(line)}\n +\| +\^", message)
    assert cause in message
    assert written() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.vp"], "cannot read missing.vp"),
        (["."], "cannot read ."),
        (["a.vp", "--arch", "sm_999"], "unknown arch"),
        (["a.vp", "--assume", "W % 4 == 0", "--assume", "W % 2 == 1"], "contradicts"),
        (["a.vp", "-o", "a.vp"], "cannot write"),
        (["k.ptx"], "vecc explain"),
    ],
)
def test_bad_arguments_exit_1_and_write_nothing(arguments, message):
    Path("a.vp").write_text(GOOD)
    Path("k.ptx").write_text(".version 7.0\n")
    assert message in vecc("compile", *arguments, status=1).stderr
    assert sorted(os.listdir()) == ["a.vp", "k.ptx"]


def test_dump_after_prints_the_ir():
    assert "out at " in vecc("compile", RAMP, "--dump-after", "accesses").stdout


def test_schedule_prints_what_the_compiler_chose():
    assert "out.vectorize(x, 4" in vecc("schedule", "-", stdin=GOOD).stdout
    assert "chose nothing" in vecc("schedule", "-", stdin=GOOD + vecc("schedule", "-", stdin=GOOD).stdout).stdout
