"""`explain` and `check` on many files."""

import json
import os
from pathlib import Path

import pytest

from tests.cli.commands import RAMP, explained, vecc
from vecc.ptx.ptxas import assemble, find_tool


def ptx(name, step_bytes=128):
    return f""".version 8.0
.target sm_80
.address_size 64
.visible .entry {name}(.param .u64 {name}_out) .reqntid 128 {{
  .reg .b32 %r<2>;
  .reg .b64 %rd<4>;
  ld.param.u64 %rd1, [{name}_out];
  mov.u32 %r1, %tid.x;
  mul.wide.u32 %rd2, %r1, {step_bytes};
  add.s64 %rd3, %rd1, %rd2;
  st.global.u32 [%rd3], %r1;
  ret;
}}
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def files_of(report):
    return [each["file"] for each in report["files"]]


def test_a_file_that_fails_does_not_stop_the_rest():
    write({"b.ptx": ptx("b"), "a=1.ptx": ptx("a"), "bad.ptx": "nonsense"})
    files = ("b.ptx", "gone.ptx", "bad.ptx", "-", "a=1.ptx", "./b.ptx")
    result = vecc("explain", *files, "--format=json", "-j2", status=1, stdin=ptx("piped"))
    report = json.loads(result.stdout)
    assert files_of(report) == ["b.ptx", "gone.ptx", "bad.ptx", "<stdin>", "a=1.ptx"]
    assert [each["arch"] for each in report["files"]] == ["sm_80", None, None, "sm_80", "sm_80"]
    assert "No such file" in report["files"][1]["error"]["message"]
    assert [(each["input"], each["name"]) for each in report["kernels"]][::2] == [("b.ptx", "b"), ("a=1.ptx", "a")]
    assert [each["file"] for each in report["findings"]] == ["b.ptx", "<stdin>", "a=1.ptx"]
    assert report.keys() - explained("b.ptx").keys() == {"files"}
    assert "cannot read gone.ptx" in result.stderr and "bad.ptx:1:1: error" in result.stderr


def test_a_project_fits_one_screen_with_its_failures():
    write({f"{'long' * 20}/k{n}.ptx": ptx(f"k{n}") for n in range(15)})
    gone = [f"{'gone' * 40}{n}.ptx" for n in range(12)]
    result = vecc("explain", ".", *gone, status=1)
    lines = result.output.splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 120
    assert "27 files: 15 kernels for cuda sm_80; 12 failed" in lines[0]
    assert "more findings" in result.stdout and "more files failed" in result.stderr
    result = vecc("explain", ".", *gone, "--all", status=1)
    assert all(name in result.stderr for name in gone) and result.stdout.count(": 1 kernel for") == 15


def test_a_folder_gives_each_kernel_once():
    ignored = (".git/a.ptx", "build/CompilerIdCUDA/a.cu", "env/pyvenv.cfg", "env/a.ptx", "notes.txt", "._k.ptx")
    write({"ramp.vp": f"from parts import ONE\n{RAMP.read_text()}", "parts.vp": "ONE = 1\n", "sub/k.ptx": ptx("k")})
    write({"sub/ramp.ptx": ptx("unrelated"), "build/ramp.ptx": ptx("ramp_out_static"), **dict.fromkeys(ignored, "?")})
    write({f"build/{cpu}.ll": f'target triple = "{cpu}-unknown-none"\n' for cpu in ("x86_64", "aarch64", "amdgcn")})
    os.symlink("..", "sub/loop")
    os.symlink("sub/k.ptx", "a_link.ptx")
    os.mkfifo("pipe.ptx")
    report = explained(".", "--no-specialize")
    assert files_of(report) == ["ramp.vp", "sub/k.ptx", "sub/ramp.ptx"]
    assert "build/ramp.ptx, parts.vp: left out" in report["notes"][0]
    assert "no kernels in sub" in vecc("explain", "sub", "--target=cpu", status=1).stderr


def test_a_folder_gives_the_binaries_that_repeat_nothing():
    write({"triton/t.ptx": ptx("t"), "triton/t.ttir": "", "host.so": "text"})
    both = ptx("a") + ptx("b").partition("64\n")[2]
    for name, text in {"a.cubin": ptx("a"), "both.cubin": both, "triton/t.cubin": ptx("other")}.items():
        Path(name).write_bytes(assemble(text).cubin)
    assert files_of(explained(".")) == ["triton/t.ptx", "both.cubin"]
    assert files_of(explained("triton/t.cubin", "triton/t.ptx", "triton/t.ttir")) == ["triton/t.ptx"]


def test_a_newcomers_mistakes_are_named():
    write({"k.ptx": ptx("k"), "util.h": "#pragma once\n"})
    assert "`-- -Iinclude`" in vecc("explain", "k.ptx", "-Iinclude", status=2).stderr
    assert "no __global__ function" in vecc("explain", "util.h", status=1).stderr


def test_patterns_and_facts_need_only_fit_one_file():
    write({"a.ptx": ptx("a"), "b.ptx": ptx("b")})
    assert files_of(explained(".", "--kernel=b")) == ["b.ptx"]
    assert "no kernel of any file" in vecc("explain", ".", "--kernel=c", status=1).stderr
    vecc("explain", ".", "--assume=aligned(a_out, 16)", "-DUNUSED=1")
    assert "c_out" in vecc("explain", ".", "--assume=aligned(c_out, 16)", status=1).stderr
    assert "for one file" in vecc("explain", ".", "--launch", "1", "128", status=2).stderr
    assert "no FILE is a .cu" in vecc("explain", ".", "--", "-O3", status=2).stderr


def test_pages_and_output_files():
    write({"x/<b>.ptx": ptx("a"), "x/b.ptx": ptx("b"), "x/<i>.ptx": "?", "out/.keep": ""})
    vecc("explain", "x", "-o", "out", "--format=html", status=1)
    index = Path("out/project.explain.html").read_text()
    pages = {page.name for page in Path("out").glob("x-*.html")}
    assert len(pages) == 2 and all(f'href="{name}"' in index for name in pages)
    assert "x/&lt;i&gt;.ptx" in index and "<i>" not in index
    vecc("explain", "x", "-o", "all.txt", status=1)
    assert "x/<i>.ptx:1:1: error" in Path("all.txt").read_text()
    assert "overwrite" in vecc("explain", "x", "-o", "x/b.ptx", status=1).stderr


def test_a_failed_file_fails_the_check_and_keeps_its_record():
    def check(*flags, status=0):
        return vecc("check", "k", "--baseline=widths.json", *flags, status=status)

    write({"k/a.ptx": ptx("a", 4), "k/b.ptx": ptx("b", 4)})
    check("--update")
    old_a, old_b = json.loads(Path("widths.json").read_text())["files"]
    write({"k/a.ptx": "?"})
    assert "no regressions in 1 kernel against widths.json; 1 file could not be checked" in check(status=1).stdout
    write({"k/b.ptx": ptx("b")})
    assert "1 regression" in check(status=1).stdout
    check("--update", status=1)
    new_a, new_b = json.loads(Path("widths.json").read_text())["files"]
    assert new_a == old_a and new_b != old_b


def test_a_database_is_compiled_with_its_flags_and_its_text_stays_text():
    folder = "my $(touch ran) é"
    header = """template <class T> __global__ void shared(T *out) { out[threadIdx.x * STEP] = sizeof(TEXT); }
    static_assert(sizeof(TEXT) == 18, "");\n"""
    source = '#include "shared.cuh"\nvoid launch() { shared<REAL><<<1, 128>>>(0); }\n'
    write({f"{folder}/shared.cuh": header, "a.cu": source, "b.cpp": source, "blas.cu": "#include <cublas_none.h>\n"})
    write({"build/first.h": "using REAL = float;\n", "build/flags.rsp": f'-I"../{folder}" -DSTEP=32'})
    words = ["/opt/x/nvcc", "-optf", "flags.rsp", '-DTEXT="`touch ran` \'\\\\$x,"', "-include", "first.h", "-x", "cu"]
    words += ["-gencode=arch=compute_70,code=sm_70", "-gencode=arch=compute_86,code=sm_86", "-MD", "-MF", "a.d", "-c"]
    files = ("../a.cu", "../b.cpp", "../blas.cu", "../gone.cu")
    entries = [{"directory": os.path.abspath("build"), "file": file, "arguments": words} for file in files]
    write({"build/compile_commands.json": json.dumps(entries)})
    before = set(Path().rglob("*"))
    report = json.loads(vecc("explain", "build/compile_commands.json", "--format=json", status=1).stdout)
    assert [each["arch"] for each in report["files"]] == ["sm_86", "sm_86", None, None]
    assert "--nvcc" in report["files"][2]["error"]["help"]
    assert [(each["file"], each["line"]) for each in report["findings"]] == [(f"{folder}/shared.cuh", 1)]
    assert set(Path().rglob("*")) == before


def test_a_source_that_another_includes_is_no_input_of_its_own():
    write({"main.cu": '#define N 4\n#include "all.h"\n', "off.cu": "__global__ void broken("})
    write({"all.h": '#include "parts/k.cu"\n#if 0\n#include "off.cu"\n#endif\n'})
    write({"parts/k.cu": "__global__ void k(int *out) { out[threadIdx.x] = N; }\n"})
    assert "2 files: 1 kernel for cuda sm_80; 1 failed: off.cu" in vecc("explain", ".", status=1).stdout


def test_another_nvcc_brings_its_own_ptxas():
    write({"k.ptx": ptx("k"), "kit/bin/nvcc": "#!/bin/sh\necho compute_80\n"})
    write({"kit/bin/ptxas": f'#!/bin/sh\ntouch "{Path.cwd()}/used"\nexec "{find_tool("ptxas")}" "$@"\n'})
    for tool in Path("kit/bin").iterdir():
        tool.chmod(0o755)
    vecc("explain", "k.ptx", "--sass", "--nvcc=kit")
    assert Path("used").exists()


@pytest.mark.parametrize(("nvcc", "message"), [("nowhere/nvcc", "there is no nvcc"), ("true", "lists no archs")])
def test_a_wrong_nvcc_is_refused(nvcc, message):
    assert message in vecc("explain", RAMP, "--nvcc", nvcc, status=1).stderr
