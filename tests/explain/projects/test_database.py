"""What is taken from compile_commands.json. Nothing is compiled here."""

import json
import os
import shutil
from pathlib import Path

import pytest

from vecc.explain.projects.inputs import Selection, gather
from vecc.ir.errors import Error
from vecc.ptx.ptxas import find_tool
from vecc.targets import Options, gpu_target


@pytest.fixture(autouse=True)
def no_other_toolkit(monkeypatch):
    monkeypatch.setattr("vecc.explain.projects.inputs.library_headers", list)


def entry(command, file="../src/a.cu"):
    return {
        "directory": os.path.abspath("build"),
        "file": file,
        "arguments" if isinstance(command, list) else "command": command,
    }


def inputs(*entries, paths=(), arch=None, **others):
    Path("build").mkdir(exist_ok=True)
    Path("build/compile_commands.json").write_text(json.dumps(entries))
    return gather(Selection(paths, Options(gpu_target("cuda", arch)), bool(arch), "build", **others))


def read(command, **others):
    (found,) = inputs(entry(command), **others)
    if found.error:
        raise found.error
    return found


def preprocessor(command):
    return [flag.replace(os.path.abspath("build"), "B") for flag in read(command).compilation.preprocessor_flags]


def test_cmakes_command():
    Path("build").mkdir()
    Path("build/includes.rsp").write_bytes(b'\xef\xbb\xbf-I"/my proj/include"\r\n-isystem=/o\'neil -I../gen\r\n')
    command = (
        r'/opt/x/nvcc -forward-unknown-to-host-compiler -DN=64 -DNAME="\"a b \$$(c),\"" --options-file includes.rsp '
        '-O3 -std=c++20 "--generate-code=arch=compute_75,code=[compute_75,sm_75]" -Xcompiler=-fPIC -G -t 0 -dlto '
        "--generate-code=arch=compute_86,code=[lto_86] -Werror all-warnings -MD -MT a.o -MF a.o.d --keep -x cu "
        "-rdc=true -maxrregcount 32 --use_fast_math -c ../src/a.cu -o a.o"
    )
    found = read(command)
    flags = ("-std=c++20", "-rdc=true", "-maxrregcount=32", "-use_fast_math", "--gpu-architecture=sm_86")
    assert (found.file, found.compilation.flags, found.compilation.nvcc) == ("src/a.cu", flags, None)
    assert preprocessor(command) == [
        "-DN=64",
        '-DNAME="a b $(c),"',
        "-I/my proj/include",
        "-isystem/o'neil",
        "-IB/../gen",
    ]
    assert found.compilation.ptxas_flags == ("--maxrregcount=32", "--compile-only")
    assert "-G" in found.notes[0]


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("nvcc -Ia.p -I . -I=b --include-path c,d -Xcompiler=-Wall,-DH=1", "-IB/a.p -IB/. -IB/b -IB/c -IB/d -DH=1"),
        (
            r"""nvcc -DT=\"_gcc\" --compiler-options ''"'"'-fopenmp'"'"'' -isystem /t""",
            '-DT="_gcc" -fopenmp -isystem/t',
        ),
        (["nvcc", "-D", r"F=f(a\,b),G", "-UH", "-Xcompiler", "-I i -Wall"], "-DF=f(a,b) -DG -UH -IB/i"),
        ("cd /x && env A=1 ccache nvcc -DA -c a.cu && strip -Dno", "-DA"),
        ("nvcc -Xptxas -Dno -Xlinker -Ino -o -Dno -MT -Dno -DA", "-DA"),
        ("nvcc_wrapper -ccbin clang++ -DA,B", "-DA -DB"),
        ("mpicxx -DA", "-DA"),
        ("clang++-18 -x cuda -DF=f(a,b) -Xclang -Dno -include-pch x.pch", "-DF=f(a,b)"),
    ],
)
def test_spellings(command, flags):
    assert preprocessor(command) == flags.split()


def test_nothing_that_runs_or_writes_is_kept():
    Path("build").mkdir()
    for name in ("nvcc", "g++"):
        Path("build", name).write_text("#!/bin/sh\ntouch ran\n")
        Path("build", name).chmod(0o755)
    words = [
        "-ccbin",
        os.path.abspath("build/g++"),
        "-Xcompiler",
        "-fplugin=x.so,-wrapper,sh,@more",
        "--run",
        "-odir",
        ".",
    ]
    words += [
        "-std=c++17;x",
        "-ftz=$(x)",
        "-Xcudafe",
        "--diag_suppress=`x`",
        "-Xcicc",
        "-o,x",
        "-arch=sm_90;x",
        "-time=x",
    ]
    compilation = read([os.path.abspath("build/nvcc"), *words]).compilation
    assert (compilation.nvcc, compilation.preprocessor_flags) == (None, ())
    assert compilation.flags == ("--gpu-architecture=sm_90",)
    assert not Path("ran").exists()


def test_installed_compilers_are_used():
    compilation = read([find_tool("nvcc"), "-ccbin", "g++", "-std=c++14"]).compilation
    assert (compilation.nvcc, compilation.flags) == (find_tool("nvcc"), (f"-ccbin={shutil.which('g++')}", "-std=c++14"))


def test_another_toolkit_only_lends_its_libraries_headers():
    Path("cuda/include").mkdir(parents=True)
    for name in ("cuda.h", "cuda_runtime.h"):
        Path("cuda/include", name).touch()
    root = os.path.abspath("cuda")
    for command in (
        [f"{root}/bin/nvcc", "-std=c++11"],
        ["/x/nvcc", f"-I{root}/include"],
        ["clang", f"--cuda-path={root}"],
    ):
        compilation = read(command).compilation
        assert compilation.preprocessor_flags == (f"-idirafter{root}/include",)
        assert "-std=c++11" not in compilation.flags


@pytest.mark.parametrize(
    ("flags", "chosen", "arch"),
    [
        ("-gencode arch=compute_52,code=sm_52 -gencode=arch=compute_90,code=sm_90 -arch sm_86", None, "sm_90"),
        ("-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=sm_90a", "sm_90", "sm_90a"),
        ("-gencode arch=compute_80,code=sm_80 -gencode arch=compute_990,code=sm_990", None, "sm_80"),
        ("-arch=sm_90", "sm_86", "sm_86"),
        ("-arch=sm_52 -code=sm_70", None, "sm_75"),
        ("-arch=all-major", None, "sm_80"),
        ("-arch=native", "sm_89", "sm_89"),
        ("--offload-arch=sm_86 --cuda-gpu-arch=sm_75", None, "sm_86"),
    ],
)
def test_one_arch_is_chosen(flags, chosen, arch):
    found = read(f"/opt/x/nvcc {flags}", arch=chosen)
    assert (found.compilation.flags, bool(found.notes)) == ((f"--gpu-architecture={arch}",), arch == "sm_75")


def test_typed_flags_come_last_and_may_name_several_archs():
    typed = ("-gencode", "arch=compute_75,code=sm_75", "-DX", "-gencode=arch=compute_86,code=sm_86")
    assert read("nvcc -arch=sm_90 -dc", nvcc_flags=typed).compilation.flags == (
        "-rdc=true",
        "-DX",
        "--gpu-architecture=sm_86",
    )


def test_only_cuda_entries_count_and_each_file_once():
    found = inputs(
        entry("gcc -E -x c++ ../src/a.cu"),
        entry("clang-format -i ../src/a.cu"),
        entry("nvcc -DFIRST -c ../src/a.cu"),
        entry("nvcc -DSECOND -c a.cu", os.path.abspath("src/a.cu")),
        entry("nvcc -x cu -c 0.cpp", "0.cpp"),
        entry("nvcc -x cu -c 0.cpp -Dlib_EXPORTS", "./0.cpp"),
        entry("nvcc -c host.cpp", "host.cpp"),
        entry("clang++ -x hip b.cu", "b.cu"),
        entry("cc 'unclosed", "c.c"),
        entry("", "alias.cu"),
    )
    summary = [(each.file, each.compilation.preprocessor_flags, len(each.notes)) for each in found]
    assert summary == [("build/0.cpp", (), 0), ("src/a.cu", ("-DFIRST",), 1)]


def test_paths_narrow_it():
    for folder in ("src", "src2", "none"):
        Path(folder).mkdir()
    Path("src/new.cu").touch()
    entries = [entry("nvcc", f"../{file}") for file in ("src/a.cu", "src2/b.cu", "c.cu")]
    found = inputs(*entries, paths=("./c.cu", "src", "src/a.cu", "k.ptx", "src/new.cu"))
    assert [each.file for each in found] == ["c.cu", "src/a.cu", "k.ptx", "src/new.cu"]
    assert "no CUDA command for src/new.cu" in found[-1].error.message
    with pytest.raises(Error, match="no CUDA source in none"):
        inputs(*entries, paths=("none",))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("nvcc @loop.rsp", "names itself"),
        ("nvcc -optf gone.rsp", "build/gone.rsp, which is missing"),
        ("nvcc 'a", "quotation"),
    ],
)
def test_a_bad_command_fails_its_file_alone(command, message):
    Path("build").mkdir()
    Path("build/loop.rsp").write_text("@loop.rsp @loop.rsp")
    bad, good = inputs(entry(command), entry("nvcc", "../src/b.cu"))
    assert message in bad.error.message and good.error is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"file": }', r"db.json:2:10: error: the compilation database is not valid JSON"),
        ("{}", "Expected `array`"),
        ('[{"directory": "/"}]', r"`file` - at `\$\[0\]`"),
        ('[{"directory": "/", "file": "\\u0000.cu", "command": "nvcc"}]', "cannot be in a path"),
        ('[{"directory": "/", "file": "\\ud800.cu", "command": "nvcc"}]', "cannot be in a path"),
        ('[{"directory": "/", "file": "a.c", "command": "cc"}]', "no entry of db.json compiles CUDA"),
    ],
)
def test_a_bad_database_is_refused(text, message):
    Path("db.json").write_text(text)
    with pytest.raises(Error, match=message):
        gather(Selection((), Options(), database="db.json"))
