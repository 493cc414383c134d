"""The commands on a pipeline with `...`, a choice of types and an import."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.commands import accesses, explained, vecc

PARTS = """T = u8 | u16 | f32

def twice(a):
    return a[...] + a[...]

def narrowly(f, row):
    f.vectorize(row, 3).gpu_threads(row)
"""
MAIN = """from parts import T, twice, narrowly
src: In[T, ...]
out: Out[T, ...]
out[...] = twice(src)
"""


@pytest.fixture(autouse=True)
def files(own_folder):
    Path("parts.vp").write_text(PARTS)
    Path("main.vp").write_text(MAIN)


def test_the_files_of_a_run_pick_the_type_and_the_rank():
    values = np.asfortranarray(np.arange(24, dtype=np.float32).reshape(2, 3, 4))
    np.save("src.npy", values)
    vecc("run", "main.vp", "src=src.npy", "out=out.npy", "--device=reference")
    np.testing.assert_array_equal(np.load("out.npy"), 2 * values, strict=True)
    for pixels in (np.full((2, 5, 3), 7, np.uint8), np.full((2, 5), 300, np.uint16)):
        Image.fromarray(pixels).save("src.png")
        vecc("run", "main.vp", "src=src.png", "out=out.png", "--device=reference")
        np.testing.assert_array_equal(np.asarray(Image.open("out.png")), 2 * pixels)
    assert "gives the shape of `...`" in vecc("bench", "main.vp", status=1).stderr


def test_compiled_output_states_its_type_and_rank():
    assert "T is u8 here; -D T=... picks u16 or f32" in vecc("compile", "main.vp", "--no-specialize").stdout
    assert '"parts.vp"' in Path("build/main.ptx").read_text()
    assert "T is" not in vecc("compile", "main.vp", "--no-specialize", "-DT=f32", "-D", "...=2").stdout
    source, _ = json.loads(Path("build/main.launch.json").read_text())["buffers"]
    assert (source["type"], source["leading_axes"], len(source["shape"])) == ("f32", 2, 2)
    assert "as exactly 2 axes" in Path("build/main.h").read_text()


def test_a_printed_schedule_can_be_pasted():
    Path("main.vp").write_text(MAIN + vecc("schedule", "main.vp", "T=f32", "...=8,512").stdout)
    assert "chose nothing that a directive can say" in vecc("schedule", "main.vp", "-DT=f32").stdout
    vecc("schedule", "main.vp", "-D", "...=2", status=2)


def test_a_report_names_the_imported_file():
    report = explained("main.vp", "T=u16", "...=8,512")
    assert {(each["file"], each["line"]) for each in accesses(report, kind="load")} == {("parts.vp", 4)}
    assert {each["element_bytes"] for each in accesses(report)} == {2}
    page = vecc("explain", "main.vp", "...=64", "--format=html").stdout
    assert "line 4 of parts.vp" in page and "def narrowly" in page


def test_a_fix_may_be_in_the_imported_file():
    Path("main.vp").write_text(MAIN + "narrowly(out, ...)\n")
    facts = "--assume=aligned(src, 16), aligned(out, 16)"
    [store] = accesses(explained("main.vp", "-DT=f32", "--no-specialize", facts), kind="store", path="main")
    assert "on line 7 of parts.vp" in store["fix"]["edit"]
    assert store["fix"]["patch"].items() >= {"file": "parts.vp", "line": 7, "text": "vectorize(row, 4)"}.items()


def test_an_imported_file_is_no_input_of_its_own():
    result = vecc("check", "main.vp", "parts.vp", "--no-specialize", "--baseline=base.json", "--update")
    assert "parts.vp: left out" in result.stderr


@pytest.mark.parametrize(
    "command",
    ["explain main.vp -o parts.vp", "explain - -o parts.vp", "run main.vp out=link.npy", "compile main.vp -o ."],
)
def test_no_command_overwrites_an_imported_file(command):
    for link in ("link.npy", "main.ll"):
        Path(link).symlink_to("parts.vp")
    assert (
        "would overwrite the input parts.vp" in vecc(*command.split(), "--no-specialize", stdin=MAIN, status=1).stderr
    )
    assert Path("parts.vp").read_text() == PARTS
