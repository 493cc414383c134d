import platform
import re

import pytest
from msgspec.structs import replace

from tests.explain.pipelines.kernels import PIPELINE, access, copy, kernel
from vecc.backends import emit
from vecc.explain.assembly.read_native import read_amdgcn, read_x86
from vecc.explain.pipelines.report import report_pipeline
from vecc.ir.build import add, cast, lt, mul
from vecc.ir.expr import Role, var
from vecc.ir.plan import THREAD_INDEX
from vecc.ir.stmt import Allocate, Barrier, If, Load, Storage
from vecc.ir.types import F32, I32, I64
from vecc.targets import Options, find_target

TILE = Storage("tile", F32, "shared", (), (), size_bytes=8192)


def report_of(*body, target="cuda", arch=None, tamper=lambda text: text):
    built, machine = kernel(*body), find_target(target, arch)
    assembly = tamper(emit([built], "copy", "copy.vp", Options(machine)).assembly)
    return report_pipeline(PIPELINE, [("out", built)], assembly, machine)


def outline(report):
    return [(each.access.kind, each.access.buffer, each.line, each.widths) for each in report.kernels[0].accesses]


def without_locations(text):
    return re.sub(r"(\.loc\s+1) \d+ \d+", r"\1 0 0", text)


@pytest.mark.parametrize("target", [("cuda", "sm_80"), ("amdgcn", "gfx90a"), ("amdgcn", "gfx1100")])
def test_each_instruction_finds_its_access(target):
    body = Allocate(TILE, (*copy(target=TILE), Barrier(), *copy(2, 8, offset_bytes=24, source=TILE)))
    report = report_of(body, target=target[0], arch=target[1])
    assert outline(report) == [
        ("load", "src", 1, [16]),
        ("store", "tile", 2, [16]),
        ("load", "tile", 1, [8]),
        ("store", "out", 2, [8]),
    ]
    lines = report.assembly.split("\n")
    for each in report.kernels[0].accesses:
        assert each.access.space == ("shared" if each.access.buffer == "tile" else "global")
        assert each.instructions[0].name in lines[each.instructions[0].line - 1]


def test_a_lost_location_is_matched_by_address():
    body = (*copy(), *copy(1, 4, offset_bytes=4096))
    assert outline(report_of(*body, tamper=without_locations)) == outline(report_of(*body))


def test_an_instruction_that_nothing_asked_for_has_no_line():
    def add_a_byte_store(text):
        return without_locations(re.sub(r"\tst\.global\S+\s+(\[.*?\]).*", r"\g<0>\n\tst.global.b8 \1, 0;", text))

    assert outline(report_of(*copy(), tamper=add_a_byte_store))[2:] == [("store", "out", None, [1])]


def test_an_access_that_was_split_blames_the_backend():
    store = report_of(*copy(align_bytes=4)).kernels[0].accesses[1]
    assert store.widths == [4, 4, 4, 4]
    assert [blocker.code for blocker in store.access.blockers] == ["backend"]
    assert (store.coalescing.cost, store.coalescing.least) == (64, 16)


def test_an_access_with_no_instruction_is_not_listed():
    registers = Storage("few", F32, "register", (), (), size_bytes=16)
    body = Allocate(registers, (*copy(step_bytes=0, target=registers), *copy(step_bytes=0, source=registers)))
    assert [buffer for _, buffer, _, _ in outline(report_of(body))] == ["src", "out"]


def test_coalescing_counts_only_the_lanes_that_a_condition_lets_in():
    load = report_of(If(lt(THREAD_INDEX[0], 4), copy())).kernels[0].accesses[0]
    assert (load.coalescing.cost, load.coalescing.least) == (2, 2)


def test_an_address_from_data_has_no_coalescing():
    load, store = copy(1, 4, 4)
    index = var("index", Role.DATA, I32)
    first = Load(index, load.storage, add(load.offset_bytes, 1024), 4, access("load", "src", 3))
    report = report_of(first, replace(load, offset_bytes=mul(cast(index, I64), 4)), store)
    assert [each.coalescing is None for each in report.kernels[0].accesses] == [False, True, False]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("global_load_dwordx3 v[0:2], v0, s[0:1]", ("load", "global", 12)),
        ("global_load_ubyte_d16_hi v0, v0, off", ("load", "global", 1)),
        ("global_store_short v0, v1, off", ("store", "global", 2)),
        ("global_load_d16_hi_b16 v0, v0, off", ("load", "global", 2)),
        ("global_atomic_add v0, v1, off", ("atomic", "global", 4)),
        ("global_atomic_umax_x2 v0, v[1:2], off", ("atomic", "global", 8)),
        ("ds_read2_b32 v[0:1], v0 offset1:1", ("load", "shared", 8)),
        ("ds_store_2addr_b64 v0, v[0:1], v[2:3]", ("store", "shared", 16)),
        ("ds_add_rtn_u64 v[0:1], v0, v[2:3]", ("atomic", "shared", 8)),
        ("scratch_store_dword off, v0, off", ("store", "local", 4)),
        ("flat_load_dwordx2 v[0:1], v[0:1]", ("load", "generic", 8)),
        ("ds_bpermute_b32 v0, v0, v1", None),
        ("s_load_dwordx2 s[0:1], s[0:1], 0x0", None),
    ],
)
def test_amdgcn_instructions(line, expected):
    found = read_amdgcn(f"\t.type\tk,@function\n\t{line}\n")["k"]
    assert [(each.kind, each.space, each.instruction.width_bytes) for each in found] == [expected] * bool(expected)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("vmovups (%rax,%rbx,4), %ymm0", ("load", "generic", 32)),
        ("vmovdqu64 %zmm1, 64(%rax) {%k1}", ("store", "generic", 64)),
        ("vpmovzxbw (%rax), %ymm0", ("load", "generic", 16)),
        ("movzbl 3(%rax), %ecx", ("load", "generic", 1)),
        ("vpextrw $1, %xmm0, (%rax)", ("store", "generic", 2)),
        ("movq %rax, 8(%rsp)", ("store", "local", 8)),
        ("vaddps (%rax), %ymm0, %ymm0", None),
        ("leaq (%rax,%rbx), %rcx", None),
        ("vmovaps .LCPI0_0(%rip), %xmm0", None),
    ],
)
def test_x86_instructions(line, expected):
    found = read_x86(f"\t.type\tk.blocks,@function\n\t{line}\n")["k"]
    assert [(each.kind, each.space, each.instruction.width_bytes) for each in found] == [expected] * bool(expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_a_cpu_access_without_a_move_of_its_own_is_marked():
    report = report_of(*copy(), target="cpu", tamper=without_locations)
    assert [each.instructions[0].name for each in report.kernels[0].accesses] == ["load f32x4", "store f32x4"]
    assert "no move of its own" in report.notes[0]


@pytest.mark.parametrize(("arch", "is_limited"), [("sm_80", True), ("sm_100", False)])
def test_the_limit_of_the_arch_is_said_where_it_splits_an_access(arch, is_limited):
    report = report_of(*copy(lanes=8, align_bytes=32, step_bytes=32), arch=arch)
    assert [each.is_at_width_limit for each in report.kernels[0].accesses] == [is_limited] * 2
    assert not any(each.is_at_width_limit for each in report_of(*copy(), arch=arch).kernels[0].accesses)
