"""`vecc explain --diff`"""

import subprocess
from pathlib import Path

import pytest

from tests.cli.commands import vecc
from vecc.explain.report.as_diff import Patch, render_diff
from vecc.files import decode_source, printable
from vecc.ir.access import Insertion
from vecc.ir.errors import Error

HEADER = (
    b"\xef\xbb\xbf#pragma once // caf\xe9\r\n"
    b"template <class T> __global__ void fill(T *out)\r\n{\r\n"
    b"\tfor (int k = 0; k < 4; k++) out[4 * threadIdx.x + k] = k; // \xb2\xe2\xca\xd4\r\n}"
)
APPLIERS = [["git", "apply", "-"], ["patch", "--silent", "-p1"]]


def test_a_header_is_patched_once_from_a_folder_of_a_repository(monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    header, sources = Path("part/my é/fill.cuh"), Path("part/src")
    for folder in (header.parent, sources):
        folder.mkdir(parents=True)
    header.write_bytes(HEADER)
    (sources / "a.cu").write_bytes(
        b'// \xe9\n#include "../my \xc3\xa9/fill.cuh"\ntemplate __global__ void fill(int *);'
    )
    (sources / "b.cu").write_text("#include <fill.cuh>\ntemplate __global__ void fill(float *);")
    header = header.absolute()
    monkeypatch.chdir("part")
    Path("inc").symlink_to("my é")
    diff = vecc("explain", "--diff", "src/a.cu", Path("src/b.cu").absolute(), "--", "-I", "inc")
    assert (diff.stdout_bytes.count(b"+++ "), diff.stderr) == (1, "")
    subprocess.run(APPLIERS[0], input=diff.stdout_bytes, check=True, stderr=subprocess.DEVNULL)
    lines = header.read_bytes().split(b"\r\n")
    assert [each for each in lines if each in HEADER.split(b"\r\n")] == HEADER.split(b"\r\n")
    assert b"\t\tbody(true, out);" in lines and not any(b"\n" in each for each in lines)
    again = vecc("explain", "--diff", "src/a.cu")
    assert again.stdout == "" and "nothing to patch" in again.stderr


def patch_for(path, line, column, text):
    path = str(path)
    return Patch(
        (Insertion(line, column, text, path, 0, line),), {path: printable(decode_source(Path(path).read_bytes()))}
    )


@pytest.mark.parametrize("applier", APPLIERS)
@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a b.cu", b"\xef\xbb\xbfab\r\ncd", b"\xef\xbb\xbfab\r\ncX\r\nYd"),
        ('tab\t"é".cu', b"\x0c\xff\n\xc3\xa9d\n", b"\x0c\xff\n\xc3\xa9X\nYd\n"),
        ("mac.cu", b"ab\rcd\r", b"ab\rcX\rYd\r"),
    ],
)
def test_every_other_byte_is_kept(applier, name, before, after):
    Path(name).write_bytes(before)
    subprocess.run(
        applier, input=render_diff([patch_for(name, 2, 2, "X\nY")] * 2).data, check=True, capture_output=True
    )
    assert Path(name).read_bytes() == after


def test_a_file_outside_the_current_folder_moves_the_start_of_the_paths(tmp_path, monkeypatch):
    Path("k.cu").write_text("a\n")
    Path("build").mkdir()
    monkeypatch.chdir("build")
    patch = patch_for("../k.cu", 1, 1, "b")
    diff = render_diff([patch, patch_for("../k.cu", 1, 1, "c")])
    assert diff == (b"--- a/k.cu\n+++ b/k.cu\n@@ -1 +1 @@\n-a\n+ba\n", str(tmp_path.resolve()))
    Path("../k.cu").write_text("other\n")
    with pytest.raises(Error, match="changed since"):
        render_diff([patch])


def test_a_pipeline_gets_only_edits_that_take_every_argument():
    head = "src: In[u8, N]\nout: Out[u8, N]\nout[x] = src[x] + 1\n"
    Path("p.vp").write_text(f"{head}out.split(x, xo, xi, 128).gpu_blocks(xo).gpu_threads(xi)\n")
    subprocess.run(APPLIERS[0], input=vecc("explain", "p.vp", "--diff").stdout_bytes, check=True)
    assert "out.vectorize(x, 16).split" in Path("p.vp").read_text()
    assert vecc("explain", "p.vp", "--diff").stdout == ""


@pytest.mark.parametrize("words", [("-",), ("k.cu", "--format", "json")])
def test_wrong_usage(words):
    assert "--diff" in vecc("explain", "--diff", *words, status=2).stderr
