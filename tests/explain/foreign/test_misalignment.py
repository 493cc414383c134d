"""What is called misaligned faults in the emulator, and what is passed as sound does not."""

import json
import re
from functools import cache

import numpy as np
import pytest

from tests.cli.commands import PIPELINES
from tests.explain.foreign.reports import FOREIGN, accesses, codes, explain, explain_file, kernel, messages
from vecc import ptx
from vecc.explain.files import Source, build_pipeline
from vecc.explain.report.as_html import render_html
from vecc.explain.report.as_json import render_json
from vecc.explain.report.as_text import render_text
from vecc.explain.report.lines import TextLayout
from vecc.ir.errors import Error
from vecc.runtime.emulator import AddressSpace, launch
from vecc.targets import Options

NAMES = re.findall(r"^KERNEL\((\w+)\)", (FOREIGN / "alignment.cu").read_text(), re.M)
REQUIRED = {
    "needs_pitch": "n % 4 == 0",
    "needs_a_clamped_start": "n % 4 == 0",
    "needs_start": "n % 4 == 0",
    "needs_pitch_of_a_loaded_row": "n % 4 == 0",
    "needs_more_than_it_tests": "n % 4 == 0",
    "needs_a_shifted_pointer": "(a + 4) % 16 == 0",
}


@cache
def report():
    return explain((FOREIGN / "alignment.cu").read_text(), "alignment.cu", try_fixes=False)


@cache
def module():
    return ptx.parse(report().assembly, "alignment.ptx")


def faults(name, n):
    memory = AddressSpace()
    buffers = [memory.map(each, np.arange(1 << 14, dtype=np.int32), writable=each == "out") for each in ("a", "out")]
    arguments = [*(at + -at % 16 for at in buffers), n.to_bytes(4, "little")]
    try:
        launch(module(), name, (2, 1, 1), (32, 1, 1), arguments, memory, shared_bytes=1024)
    except Error as error:
        assert "align" in error.message or "multiple" in error.message
        return True
    return False


@pytest.mark.parametrize("name", NAMES)
def test_the_verdict_is_the_emulators(name):
    found = accesses(report(), name)
    assert any(each.is_misaligned for each in found) == name.startswith("bad_")
    if not name.startswith("bad_"):
        assert [fact for each in found for fact in each.requires] == ([REQUIRED[name]] if name in REQUIRED else [])
    outcomes = {faults(name, n) for n in (8, 9, 10)}
    assert outcomes == {True} if name.startswith("bad_") else (True in outcomes) == (name in REQUIRED)


@pytest.mark.parametrize(
    ("name", "fact", "expected"),
    [
        ("needs_pitch", "arg2 == 129", "misaligned"),
        ("needs_pitch", "arg2 % 4 == 2", "misaligned"),
        ("needs_pitch", "arg2 % 2 == 1", "misaligned"),
        ("needs_pitch", "arg2 % 2 == 0", "requires"),
        ("needs_pitch", "arg2 % 4 == 0", None),
        ("needs_pitch", "arg2 == 128", None),
        ("needs_a_shifted_pointer", "arg0 % 16 == 0", "misaligned"),
        ("needs_a_shifted_pointer", "arg0 % 16 == 12", None),
        ("ok_cast", "arg0 % 16 == 4", "misaligned"),
        ("ok_tests_the_pitch", "arg2 == 129", None),
        ("ok_tests_the_pitch", "arg2 % 4 == 1", None),
        ("ok_tests_a_shifted_pointer", "arg0 % 16 == 0", None),
        ("bad_second_turn", "arg2 <= 1", None),
        ("bad_step_of_three", "arg2 == 1", None),
        ("bad_padded_tile", "blockDim.x == 1", None),
    ],
)
def test_facts_count_both_ways(name, fact, expected):
    found = accesses(explain(report().assembly, "alignment.ptx", fact, kernel=name))
    verdicts = {"misaligned" if each.is_misaligned else "requires" if each.requires else None for each in found}
    assert verdicts - {None} == {expected} - {None}


def test_a_guard_on_a_float_argument_protects_nothing():
    body = """.reg .f32 %f1; ld.param.f32 %f1, [m]; setp.eq.f32 %p1, %f1, 0f00000000; @%p1 ret;
    mad.wide.u32 %rd3, %r3, 4, %rd1; st.global.v2.u32 [%rd3], {%r1, %r1};"""
    assert list(map(codes, accesses(explain(kernel(body))))) == [{"misaligned"}]


def test_a_flag_for_each_block_may_be_what_picks_the_aligned_ones():
    body = """mov.u32 %r4, %ctaid.x; mad.wide.u32 %rd3, %r4, 4, %rd2; ld.global.u32 %r5, [%rd3];
    setp.eq.u32 %p1, %r5, 0; @%p1 ret; mad.wide.u32 %rd4, %r4, 516, %rd1; st.global.v2.u32 [%rd4], {%r1, %r1};"""
    (store,) = accesses(explain(kernel(body)), kind="store")
    assert (store.is_misaligned, store.requires) == (False, ("(a + 516*%ctaid.x) % 8 == 0",))


@pytest.mark.parametrize(
    "use",
    [
        "setp.eq.u32 %p1, %r5, 0; @%p1 ret; st.global.v2.u32 [%rd4], {%r1, %r1};",
        "mad.wide.u32 %rd5, %r5, 4, %rd4; st.global.v2.u32 [%rd5], {%r1, %r1};",
    ],
    ids=["flag", "offset"],
)
def test_shared_memory_holds_another_value_in_each_block(use):
    body = f""".shared .align 4 .b8 own[4]; ld.shared.u32 %r5, [own];
    mov.u32 %r4, %ctaid.x; mad.wide.u32 %rd4, %r4, 516, %rd1; {use}"""
    (store,) = accesses(explain(kernel(body)), kind="store")
    assert store.requires and not store.is_misaligned


def test_rows_of_a_run_time_length_get_a_note():
    source = """__global__ void k(float *a, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x;
    *(float4 *)(a + i / n * (4 * n + 1) + i % n * 4) = make_float4(n, n, n, n); }"""
    (store,) = accesses(explain(source, "k.cu", try_fixes=False))
    assert ") / n)" in store.requires[0]


def test_a_variable_is_only_as_aligned_as_it_is_declared():
    body = ".shared .align 4 .b8 tile[64]; st.shared.v2.u32 [tile], {%r1, %r2};"
    (store,) = accesses(explain(kernel(body)))
    assert (store.is_misaligned, store.requires) == (False, ("tile is declared with __align__(8)",))


def test_it_comes_first_in_every_format_with_its_witness():
    (load,) = accesses(report(), "bad_pitch", "load")
    assert (codes(load), load.fix) == ({"misaligned"}, None)
    assert "where blockIdx.x is 1 it is at a + 516" in messages(load)
    for layout in (TextLayout(), TextLayout(why_scalar=True), TextLayout(everything=True)):
        headlines = re.findall(r"^  \w.*", render_text(report(), layout), re.M)
        count = sum("is misaligned" in line for line in headlines)
        assert count >= sum(name.startswith("bad_") for name in NAMES)
        assert all("is misaligned" in line for line in headlines[:count])
    first = json.loads(render_json(report()))["kernels"][0]["accesses"][0]
    assert first["blockers"][0]["code"] == "misaligned"
    assert "is misaligned" in re.search(r"<article.*?</h2>", render_html(report()))[0]


def test_llvm_ir_that_claims_too_much():
    text = """define ptx_kernel void @k(ptr %p) {
      %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %at = getelementptr [3 x float], ptr %p, i32 %t
      store <4 x float> zeroinitializer, ptr %at, align 16
      ret void
    }"""
    assert list(map(codes, accesses(explain(text, "k.ll")))) == [{"misaligned"}]


@pytest.mark.parametrize("file", sorted(path.name for path in FOREIGN.glob("*.ptx")))
def test_compilers_code_is_not_called_misaligned(file):
    assert not any(each.is_misaligned for each in accesses(explain_file(file)))


@pytest.mark.parametrize("name", ["bench/saxpy", "bench/brighten", "bench/gray"])
def test_nor_is_veccs_own(name):
    assembly = build_pipeline(Source.read(str(PIPELINES / f"{name}.vp")), Options()).module.assembly
    assert not any(each.is_misaligned for each in accesses(explain(assembly)))
