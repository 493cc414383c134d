"""`make gpu-check` and `make gpu-bench`, rehearsed on the mock driver."""

import json
import shutil
import subprocess
import sys
import time
from importlib.metadata import PackageNotFoundError
from zipfile import ZipFile

import pytest

from benchmarks import recipes
from benchmarks.gpu import tasks
from benchmarks.gpu.report import Timing, report
from benchmarks.gpu.rows import NARROW_KERNELS, Row, all_rows, chosen_rows
from benchmarks.peers import nvcc
from benchmarks.workloads import ROOT, WORKLOADS, trial_case
from tests.gpu.rehearse import mock_environment
from tests.runtime.cuda.mock_driver import needs_gcc
from tools import gpu as tool
from vecc.nvidia.driver import has_gpu

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the targets are for Linux")


@pytest.fixture(scope="module")
def on_the_mock(tmp_path_factory):
    return mock_environment(tmp_path_factory.mktemp("mock")) | {"MOCK_CUDA_SM": "90"}


def make(target, arguments, out, environment=None):
    if not shutil.which("make"):
        pytest.skip("needs make")
    command = ["make", "-s", target, f"GPU_PYTHON={sys.executable}", f"GPU_OUT={out}", f"GPU_ARGS={arguments}"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@needs_gcc
def test_check_passes_on_a_gpu_that_works(on_the_mock, tmp_path):
    chosen = "test_streams or test_c_header or test_parameters_of_every_type_arrive or test_more_rows"
    status, output = make("gpu-check", f"-n0 -k '{chosen}'", tmp_path, on_the_mock)
    assert status == 0 and "skipped" not in output, output
    assert "test_parameters_of_every_type_arrive[cuda]" in (tmp_path / "check.xml").read_text()


MISHAPS = """
import signal, time
import sitecustomize, vecc

def test_a_fault():
    sitecustomize.driver.set("fault", 700)
    vecc.loads("out: Out[i32, 1]\\nout[x] = 0")(device="cuda")

def test_a_hang():
    assert signal.alarm(1)
    time.sleep(60)

def test_the_next():
    assert vecc.loads("out: Out[i32, 1]\\nout[x] = 7")(device="cuda") == 7
"""


@needs_gcc
@pytest.mark.slow
def test_a_fault_or_a_hang_costs_one_test(on_the_mock, tmp_path):
    (tmp_path / "test_mishaps.py").write_text(MISHAPS)
    status, output = make("gpu-check", f"-n1 {tmp_path / 'test_mishaps.py'}", tmp_path, on_the_mock)
    assert status and "failed, 1 passed" in output, output
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in output and "::test_a_hang" in output


@needs_gcc
def test_check_fails_if_the_time_runs_out(on_the_mock, tmp_path):
    status, output = make("gpu-check", "-n0 --budget-seconds=0 tests/gpu/test_c_header.py", tmp_path, on_the_mock)
    assert status and "the time ran out with 2 tests still to run" in output, output


@needs_gcc
def test_check_fails_on_a_gpu_that_cannot_launch(on_the_mock, tmp_path):
    status, output = make("gpu-check", "", tmp_path, on_the_mock | {"MOCK_LAUNCH_STATUS": "701"})
    assert status and "the GPU does not work: cuLaunchKernel failed" in output, output


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
@pytest.mark.parametrize(("target", "cause"), [("gpu-check", "the GPU does not work"), ("gpu-bench", "an NVIDIA GPU")])
def test_without_a_gpu_each_fails_and_says_why(target, cause, tmp_path):
    status, output = make(target, "", tmp_path)
    assert status and cause in output and "Traceback" not in output, output


@needs_gcc
@pytest.mark.slow
def test_bench_keeps_the_other_results_when_a_peer_is_wrong(on_the_mock, tmp_path):
    histogram = WORKLOADS["histogram"]
    cases = [trial_case(histogram, "odd")]
    recipes.save(histogram, nvcc.recipes(histogram, cases), tmp_path)
    broken = next(tmp_path.glob("histogram.*.ptx"))
    broken.write_text(broken.read_text().replace("atom.shared.add.u32", "atom.shared.or.b32"))
    saved = recipes.path_for(histogram, tmp_path)
    saved.write_text(json.dumps(json.loads(saved.read_text())[::-1]))  # The mock's times tie, so the first is checked.
    arguments = f"--trial --no-torch --peers {tmp_path} 'histogram odd' cross_entropy"
    status, output = make("gpu-bench", arguments, tmp_path, on_the_mock | {"MOCK_CUDA_NAME": "NVIDIA H200"})
    assert status == 0, output
    machine, *rows = map(json.loads, (tmp_path / "bench.jsonl").read_text().splitlines())
    found = {row["pipeline"]: row["compilers"] for row in rows}
    assert machine["gpu"] == "NVIDIA H200" and all(each["vecc"]["is_checked"] for each in found.values())
    assert all(each["vecc"]["estimated_seconds"] for each in found.values())
    assert found["cross_entropy"]["vecc"]["moved_bytes"] == 2 * 16 * 16 * 2 + 16 * 8 + 16 * 4
    assert found["histogram"]["nvcc"]["variant"] == "nvcc"
    page = (tmp_path / "bench.md").read_text()
    assert "nvcc privatised gives a wrong result for histogram" in page and page in output
    assert "Estimates are for the H200; the model is within" in page and page.count("(estimated)") == 2


@pytest.mark.parametrize(
    ("script", "seconds", "failures"),
    [("kill -ALRM $$", 60, ["it took too long"]), ("echo no; exit 3", 60, ["no"]), ("exec sleep 60", 0.2, None)],
)
def test_a_task_that_dies_or_outlasts_the_budget_is_one_outcome(script, seconds, failures, tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    outcome = tasks.run(tasks.Task(all_rows()[0], "nvcc", True, "", ""), time.monotonic() + seconds)
    assert (outcome and outcome.failures) == failures


def test_the_listed_tests_exist():
    assert [path for path in tool.TESTS if not (ROOT / path).exists()] == []


def test_every_row_names_a_pipeline_and_has_its_own_label():
    rows = [*all_rows(), *chosen_rows(["fields"])]
    assert all(row.workload.path.is_file() for row in rows)
    assert len({(row.suite, row.label) for row in rows}) == len(rows)


def test_the_targets_are_judged():
    def timing(name, layout, ours, theirs):
        outcomes = {name: tasks.Outcome(theirs, name, True) for name in ("Halide", "Triton")}
        vecc = tasks.Outcome(ours, is_checked=True, copy_seconds=1e-4)
        return Timing(Row("kernels", WORKLOADS[name], layout), {"vecc": vecc, **outcomes})

    slow = report([timing("saxpy", "aligned", 1.2e-4, 1.1e-4)])
    assert "83.3% (90%, **missed**)" in slow and "0.92 (0.97, **missed**)" in slow
    quick = report([timing(name, "odd", 1.2e-4, 3e-4) for name in NARROW_KERNELS])
    assert "2.50x the better of Halide and Triton (2x, met)" in quick and "missed" not in quick
    assert "(no time left)" in report([Timing(all_rows()[0], {"vecc": None})])


def test_a_bundled_wheel_stands_in_only_for_what_is_missing_or_too_old(tmp_path, monkeypatch):
    installed = {"click": "7.0", "rich": "99.0"}

    def version(name):
        if name not in installed:
            raise PackageNotFoundError(name)
        return installed[name]

    monkeypatch.setattr(tool, "version", version)
    monkeypatch.setattr(tool, "BUNDLE", tmp_path)
    monkeypatch.setattr(tool, "LLVM_BUNDLE", tmp_path / "absent")
    for name, tag in (("click", "py3"), ("rich", "py3"), ("msgspec", "py3"), ("numpy", "py2")):
        with ZipFile(tmp_path / f"{name}-50.0-{tag}-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
    tool.unpack_wheels(tmp_path / "site", ("click", "rich", "msgspec"))
    assert sorted(path.name for path in (tmp_path / "site").iterdir()) == ["click.py", "msgspec.py"]
    with pytest.raises(SystemExit, match="lacks numpy"):
        tool.unpack_wheels(tmp_path / "site", ("numpy",))
