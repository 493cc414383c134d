"""What the emitted code looks like."""

import math
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.backends.llvm.cases import NAMES, case
from tests.backends.llvm.harness import POSITION, buffer, compile_for, data, kernel, load, mapping, op, store
from vecc.backends import emit
from vecc.ir import build
from vecc.ir.errors import Error
from vecc.ir.expr import Op, Role, const, make, var
from vecc.ir.stmt import Allocate, Barrier, Exchange, If, Storage
from vecc.ir.types import BF16, BOOL, F16, F32, F64, I32, I64, U8, U16, U32
from vecc.ptx.ptxas import assemble
from vecc.targets import Options, find_target

ROOT = Path(__file__).parents[3]
SRC, OUT = buffer("src"), buffer("out")
BASE = build.mul(POSITION, 256)
CUDA_ARCHS = [f"sm_{sm}" for sm in (75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121)]
AMD_BYTES = {"ubyte": 1, "byte": 1, "ushort": 2, "short": 2, "dword": 4, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16}


def at(offset):
    return build.add(BASE, offset)


def assembly(target, body, **settings):
    return compile_for(target, kernel(body, (SRC, OUT)), **settings).assembly


def located(assembly, pattern):
    """The line, the column and the text of each instruction that starts with `pattern`."""
    found, place = [], (0, 0)
    for line in map(str.strip, assembly.splitlines()):
        if line.startswith(".loc\t"):
            place = tuple(map(int, line.split()[2:4]))
        elif re.match(pattern, line):
            found.append((*place, line))
    return found


def widths(target, body):
    """The bytes of each machine access, in the order of their columns, which must count from 1."""
    found = sorted(located(assembly(target, body), r"(ld|st)\.(?!param)|(global|flat|scratch)_"))
    assert [column for _, column, _ in found] == list(range(1, len(found) + 1))
    names = [text.split()[0] for *_, text in found]
    if target.startswith("amdgcn"):
        sizes = [name.replace("_d16_hi", "").split("_")[2] for name in names]
        return [AMD_BYTES.get(size) or int(size[1:]) // 8 for size in sizes]
    return [math.prod(map(int, re.findall(r"\.[a-z](\d+)", name))) // 8 for name in names]


@pytest.mark.parametrize(
    ("target", "sizes"), [("cuda:sm_75", (2, 4, 8, 16)), ("cuda:sm_100", (16, 32)), ("amdgcn", (4, 8, 12, 16))]
)
@pytest.mark.parametrize("element", [U8, U16, F16, BF16, F32, I64, F64], ids=str)
def test_an_access_keeps_its_width_however_little_of_it_is_used(target, sizes, element):
    body, expected = [], []
    for n, size in enumerate(size for size in sizes if size % element.bytes == 0):
        type = element.vector(size // element.bytes)
        vector = data(f"v{n}", type)
        last = make(Op.EXTRACT, element, (vector,), type.lanes - 1)
        constants = make(Op.VECTOR, type, tuple(const(lane + 1, element) for lane in range(type.lanes)))
        body += [
            load(vector, SRC, at(32 * n)),
            store(build.cast(last, U8), OUT, at(96 * n)),
            store(make(Op.VECTOR, type, (last,) * type.lanes), OUT, at(96 * n + 32)),
            store(constants, OUT, at(96 * n + 64)),
        ]
        expected += [size, 1, size, size]
    assert widths(target, body) == expected


@pytest.mark.parametrize("target", ["cuda", "amdgcn", "amdgcn:gfx1100"])
def test_neighbouring_accesses_are_not_merged(target):
    words = [data(f"w{n}", U32) for n in range(4)]
    body = [load(word, SRC, at(4 * n)) for n, word in enumerate(words)]
    body += [store(word, OUT, at(4 * n)) for n, word in enumerate(words)]
    body += [store(const(n, U8), OUT, at(16 + n)) for n in range(4)]
    body = [replace(stmt, align_bytes=16) if n % 4 == 0 else stmt for n, stmt in enumerate(body)]
    assert widths(target, body) == [4] * 8 + [1] * 4


@pytest.mark.parametrize("target", ["cuda", "amdgcn"])
def test_the_same_store_in_two_branches_keeps_both_places(target):
    a, b = data("a", F32), data("b", F32)
    then = load(a, SRC, at(0), line=3), store(op(Op.MUL, F32, a, a), OUT, at(0), line=7)
    otherwise = load(b, SRC, at(64)), store(op(Op.DIV, F32, const(1.0, F32), b), OUT, at(0), line=7)
    text = assembly(target, [If(build.lt(POSITION, 9), then, otherwise)])
    assert {(line, column) for line, column, _ in located(text, r"[a-z]") if column} == {(3, 1), (7, 2), (1, 3), (7, 4)}


def test_a_uniform_load_on_amdgcn_is_still_a_global_load():
    words = data("w", U32.vector(3))
    assert widths("amdgcn", [load(words, SRC, const(4, I32)), store(words, OUT, at(0))]) == [12, 12]


def test_neighbours_share_a_base_register_and_only_unwritten_buffers_use_the_read_only_path():
    words = [data(f"w{n}", U32) for n in range(4)]
    body = [load(word, SRC, at(offset)) for word, offset in zip(words, (-4, 0, 132), strict=False)]
    body += [load(words[3], OUT, at(8)), store(op(Op.DOT4, U32, *words[1:]), OUT, at(0))]
    loads = re.findall(r"(ld\.global\S*)\s.*\[(%\w+)(.*)\]", assembly("cuda", body))
    assert [(name, offset) for name, _, offset in loads] == [
        *[("ld.global.nc.b32", offset) for offset in ("+-4", "", "+132")],
        ("ld.global.b32", "+8"),
    ]
    assert len({register for _, register, _ in loads[:3]}) == 1


def test_consecutive_accesses_share_the_branch_of_their_predicate():
    word, few = data("w", U32), build.lt(POSITION, 9)
    body = [load(word, SRC, at(0), predicate=few), *[store(word, OUT, at(8 * n), predicate=few) for n in range(3)]]
    assert assembly("cuda", body).count(" bra ") == 1


def test_registers_at_constant_offsets_take_no_memory():
    cells, word = Storage("cells", U8, "register", (), (), size_bytes=16), data("w", U32)
    fill = [store(build.cast(build.add(POSITION, n), U8), cells, const(n, I32)) for n in range(16)]
    body = [Allocate(cells, (*fill, load(word, cells, const(4, I32)), store(word, OUT, at(0))))]
    assert ".local" not in assembly("cuda", body)


def test_an_unlikely_division_is_behind_a_branch():
    inside = make(Op.LIKELY, BOOL, (build.lt(POSITION, 9),))
    text = assembly("cuda", [store(build.select(inside, POSITION, build.mod(1000, POSITION)), OUT, at(0))])
    assert text.index(" bra ") < re.search(r"(div|rem)\.", text).start()


def test_only_fast_math_may_fuse():
    x = data("x", F32)
    body = [load(x, SRC, at(0)), store(op(Op.ADD, F32, op(Op.MUL, F32, x, x), x), OUT, at(0))]
    assert re.findall(r"\w+[.\w]*\.f32", assembly("cuda", body)) == ["mul.rn.f32", "add.rn.f32"]
    assert re.findall(r"\w+[.\w]*\.f32", assembly("cuda", body, fast_math=True)) == ["fma.rn.f32"]


def test_an_atomic_whose_result_is_unused_is_a_reduction():
    body = [
        store(POSITION, OUT, at(0), combine=Op.MIN),
        store(POSITION, OUT, at(4), combine=Op.ADD, result=data("x", I32)),
    ]
    names = [text.split()[0] for *_, text in located(assembly("cuda", body), "red|atom")]
    assert names[0] == "red.relaxed.gpu.global.min.s32"
    assert names[1].startswith("atom.")


def awkward_kernel(vector_bytes, warps=True):
    """Every kind of statement, under names that no assembler would take."""
    tile = Storage('größe "a"\n', F32, "shared", (), (), size_bytes=1024)
    table = Storage(".reg", F32, "constant", (), (), size_bytes=8, contents=b"\0\0\xc0\x3f\0\0\0\0")
    gain, vector = var("int %x", Role.PARAMETER, F32), data("v", F32.vector(vector_bytes // 4))
    x, y, z = (data(name, F32) for name in "xyz")
    small = build.mul(build.mod(POSITION, 2), 4)
    shared = Allocate(
        tile, (store(gain, tile, small, combine=Op.ADD), Barrier(), load(x, tile, small), store(x, OUT, at(0)))
    )
    body = [
        load(vector, SRC, at(0)),
        store(vector, OUT, at(32)),
        load(y, table, small),
        *([Exchange(z, y, 1), store(z, OUT, at(8), combine=Op.MAX)] if warps else []),
        store(y, OUT, at(4)),
        If(build.lt(gain, const(1.0, F32)), (shared,), (shared,)),
    ]
    return kernel(body, (SRC, OUT, gain))


@pytest.mark.parametrize("arch", CUDA_ARCHS)
def test_ptxas_accepts_every_arch(arch):
    target = find_target("cuda", arch)
    text = emit([awkward_kernel(target.vector_bytes)], 'é"', 'my dir/naïve "1".vp', Options(target)).assembly
    assert f".target {arch}\n" in text
    assert assemble(text).kernels["test_static"].shared_bytes == 1024


@pytest.mark.parametrize(("threads", "is_declared"), [(256, False), (512, True)])
def test_only_a_block_that_limits_registers_declares_its_size(threads, is_declared):
    text = emit([replace(awkward_kernel(16), max_threads=threads)], "test", "test.vp", Options()).assembly
    assert (f".maxntid {threads}" in text) == is_declared


@pytest.mark.parametrize(
    ("arch", "size", "version"), [("sm_80", 16, "7.0"), ("sm_100", 16, "8.6"), ("sm_100", 32, "8.8")]
)
def test_the_ptx_version_is_the_oldest_that_serves(arch, size, version):
    assert f".version {version}\n" in compile_for(f"cuda:{arch}", awkward_kernel(size)).assembly


@pytest.mark.parametrize(("arch", "wave"), [("gfx90a", 64), ("gfx942", 64), ("gfx1100", 32)])
def test_amdgcn_gives_an_object_for_every_arch(arch, wave):
    module = compile_for(f"amdgcn:{arch}", awkward_kernel(16))
    assert module.object_code.startswith(b"\x7fELF")
    assert re.search(rf"\.wavefront_size:\s+{wave}\n", module.assembly)
    assert re.search(r"\.group_segment_fixed_size:\s+1024\n", module.assembly)


def test_the_same_input_gives_the_same_bytes_in_another_process():
    script = (
        "from tests.backends.llvm.test_code import *\n"
        "print([compile_for(t, awkward_kernel(16, t != 'cpu')) for t in ('cuda', 'amdgcn', 'cpu')])"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=ROOT)
    assert printed.stdout == f"{[compile_for(t, awkward_kernel(16, t != 'cpu')) for t in ('cuda', 'amdgcn', 'cpu')]}\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="uses the x86-64 baseline")
def test_a_cpu_object_needs_only_libm(tmp_path):
    names = [name for name in NAMES if "f16" in name or "f64" in name]
    kernels = [mapping(case(name).types, case(name).formulas, 1, f"case{n}")[0] for n, name in enumerate(names)]
    (tmp_path / "test.o").write_bytes(compile_for("cpu:x86-64", *kernels, awkward_kernel(16, False)).object_code)
    command = ["gcc", "-shared", "-nostdlib", "-Wl,--no-undefined,--fatal-warnings", "test.o", "-lm"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stderr == ""


@pytest.mark.parametrize(
    ("name", "arch"), [("cuda", "sm_999"), ("amdgcn", "native"), ("cpu", "sm_80"), ("metal", None)]
)
def test_an_unknown_target_or_arch_is_an_error(name, arch):
    with pytest.raises(Error, match=r"unknown .*\n.*help: use"):
        find_target(name, arch)


@pytest.mark.parametrize("target", ["cuda", "amdgcn"])
@pytest.mark.parametrize(
    "value",
    [
        "min(u16(clamp(x - k, 0, 6) + 2) for k in range(1, 10))",
        "least(least(least(t(5), t(4)), least(t(3), t(2))), least(t(9), t(1)))",
    ],
)
def test_nested_integer_extremes_finish_compiling(tmp_path, target, value):
    """In a child, since nothing can interrupt LLVM."""
    helpers = "def least(a, b):\n    return a if a < b else b\ndef t(k):\n    return u32(clamp(x - k, 0, 6) + 2)\n"
    (file := tmp_path / "nest.vp").write_text(f"out: Out[u16, 7]\n{helpers}out[x] = u16({value})\n")
    words = ["compile", file, "--target", target, "-o", tmp_path]
    assert subprocess.run([sys.executable, "-m", "vecc", *words], timeout=60, check=False).returncode == 0
