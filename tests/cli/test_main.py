import os
import subprocess
import sys

import pytest

from tests.cli.commands import RAMP, vecc
from vecc import __version__

COMMAND = [sys.executable, "-m", "vecc"]


def modules_imported_by(*arguments, cwd):
    command = [sys.executable, "-X", "importtime", "-m", "vecc", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True, cwd=cwd).stderr
    return {line.rpartition("|")[2].strip() for line in log.split("\n")}


def test_help_imports_nothing_of_the_compiler(tmp_path):
    assert {name for name in modules_imported_by("--help", cwd=tmp_path) if name.startswith("vecc")} == {
        "vecc",
        "vecc.cli",
    }


def test_compile_imports_no_heavy_library(tmp_path):
    assert not modules_imported_by("compile", RAMP, cwd=tmp_path) & {"numpy", "rich", "cuda.core"}


def test_typical_sizes_need_no_numpy(tmp_path):
    assert "numpy" not in modules_imported_by("compile", RAMP, "H=32", "W=4096", cwd=tmp_path)


def test_a_simple_compile_imports_nothing_for_other_targets_or_kinds_of_program(tmp_path):
    (tmp_path / "copy.vp").write_text("a: In[f32, H, W]\no: Out[f32, H, W]\no[y, x] = a[y, x]\n")
    unused = ("vecc.lower.cpu", "vecc.schedule.auto.cpu", "vecc.transform.ordered", "vecc.lower.nests.scans")
    assert [name for name in modules_imported_by("compile", "copy.vp", cwd=tmp_path) if name.startswith(unused)] == []


def test_version():
    assert vecc("--version").stdout == f"vecc {__version__}\n"


@pytest.mark.parametrize("name", ["compile", "explain", "run", "bench", "schedule", "tune", "check"])
def test_every_command_has_help(name):
    assert f"Usage: vecc {name} " in vecc(name, "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explian"], "Did you mean 'explain'?"),
        (["compile"], "Missing argument"),
        (["compile", RAMP, "-D", "R"], "NAME=VALUE"),
        (["compile", RAMP, "--dump-after", "nothing"], "vectorize"),
        (["explain", RAMP, "--sass", "--target", "amdgcn"], "--sass"),
        (["check", RAMP], "--baseline"),
    ],
)
def test_wrong_usage_exits_2(arguments, message):
    assert message in vecc(*arguments, status=2).stderr


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (MemoryError(), 1, "error: out of memory\n"),
        (OSError(28, "No space left on device"), 1, "error: No space left on device\n"),
        (KeyboardInterrupt(), 130, "interrupted\n"),
    ],
)
def test_faults_of_the_machine_are_one_line(monkeypatch, fault, status, message):
    def fail(_path):
        raise fault

    monkeypatch.setattr("vecc.explain.files.read_bytes", fail)
    assert vecc("explain", RAMP, status=status).stderr == message


def test_a_fault_of_the_compiler_asks_for_a_report(monkeypatch):
    monkeypatch.setattr("vecc.driver.infer_bounds", lambda _pipeline: {}["lost"])
    with pytest.raises(KeyError):
        vecc("schedule", RAMP)
    monkeypatch.delenv("VECC_TRACEBACK")
    cause, request = vecc("schedule", RAMP, status=1).stderr.splitlines()
    assert cause.startswith("error: ") and "KeyError at test_main.py" in cause and "report this bug" in request


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "schedule", RAMP], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.stderr == b""


def test_shell_completion():
    asked = {"_VECC_COMPLETE": "bash_complete", "COMP_WORDS": "vecc explain --wh", "COMP_CWORD": "2"}
    assert subprocess.run(COMMAND, env=os.environ | asked, capture_output=True).stdout == b"plain,--why-scalar\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", [["--help"], ["schedule", RAMP]])
def test_a_full_standard_output_is_one_line(arguments):
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with open("/dev/full", "w") as full:
        result = subprocess.run([*COMMAND, *arguments], stdout=full, stderr=subprocess.PIPE, env=buffered)
    assert (result.returncode, result.stderr) == (1, b"error: No space left on device\n")
