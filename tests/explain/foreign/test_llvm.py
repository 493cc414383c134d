import re

import llvmlite.binding as llvm
import pytest

from tests.explain.foreign.reports import FOREIGN, accesses, codes, explain, explain_file, fixed_widths
from vecc.explain.foreign.files import explain_foreign
from vecc.explain.foreign.llvm.literals import with_older_literals
from vecc.ir.errors import Error
from vecc.ptx.ptxas import assemble
from vecc.targets import Options

ARRAYS = (FOREIGN / "arrays.ll").read_text()
POINTS = """
define void @keeps(ptr %to, ptr %from) {
  %point = load <3 x float>, ptr %from, align 16
  store <3 x float> %point, ptr %to, align 16
  ret void
}
define void @pads(ptr %to, <3 x float> %point) {
  %slot = shufflevector <3 x float> %point, <3 x float> zeroinitializer, <4 x i32> <i32 0, i32 1, i32 2, i32 3>
  store <4 x float> %slot, ptr %to, align 16
  ret void
}
define void @casts(<3 x float>* %to, <4 x float> %slot) {
  %wide = bitcast <3 x float>* %to to <4 x float>*
  store <4 x float> %slot, <4 x float>* %wide, align 16
  ret void
}
define void @shorts(<8 x i16> addrspace(1)* %ints, <8 x half> addrspace(1)* %halves, i16 %n) {
  %lanes = insertelement <8 x i16> zeroinitializer, i16 %n, i32 3
  store <8 x i16> %lanes, <8 x i16> addrspace(1)* %ints
  %same = bitcast <8 x i16> %lanes to <8 x half>
  store <8 x half> %same, <8 x half> addrspace(1)* %halves
  ret void
}
"""


def test_a_fix_is_compiled_again():
    (store,) = accesses(explain_file("arrays.ll"), "rows")
    assert (codes(store), store.access.buffer) == ({"base-alignment", "stride-alignment"}, "out")
    assert "store float 1.0" in store.access.span.text
    assert (store.fix.assume, store.fix.verified) == (("out % 16 == 0", "pitch % 4 == 0"), "compiled")
    assert fixed_widths(store) == [16]


def test_aliasing_is_fixed_by_noalias():
    for each in accesses(explain_file("arrays.ll"), "doubles"):
        assert codes(each) == {"base-alignment", "aliasing"}
        assert ("noalias" in each.fix.edit.description, fixed_widths(each)) == (True, [8])


def test_a_fix_that_llvm_does_not_take_is_not_offered():
    (store,) = accesses(explain_file("arrays.ll"), "checked")
    assert (codes(store), store.fix) == ({"base-alignment", "masked"}, None)


def test_facts_become_alignment_and_assumptions():
    options = Options(assume=("aligned(out, 16)", "pitch % 4 == 0 and 0 < pitch", "array[8] % 3 == 0"))
    explained = explain_foreign(ARRAYS.encode(), "arrays.ll", options, try_fixes=False)
    assert "align 16 %out" in explained.llvm_ir
    assert explained.llvm_ir.count("call void @llvm.assume") == 3
    assert [each.widths for each in accesses(explained.report, "rows")] == [[16]]
    assert set(assemble(explained.report.assembly).kernels) == {"rows", "doubles", "checked", "next_row"}


def test_a_constant_inside_a_narrow_add_is_pointed_out():
    notes = [note for each in accesses(explain_file("arrays.ll"), "next_row") for note in each.notes]
    assert notes == [
        "+256 bytes could not be split from the index as an offset: y + 1 is an unsigned 32-bit sum that may wrap"
    ]
    report = explain(ARRAYS.replace("add i32 %y", "add nuw i32 %y"), "arrays.ll", try_fixes=False)
    assert not any(each.notes for each in accesses(report))
    assert (
        len(set(re.findall(r"ld\.global\.b32\s+%\w+, \[(%\w+)(?:\+256)?\]", report.assembly.partition("next_row(")[2])))
        == 1
    )


@pytest.mark.parametrize(("target", "three"), [("cuda", [4, 8]), ("amdgcn", [12])])
def test_three_floats_and_eight_shorts(target, three):
    report = explain(POINTS, "points.ll", target=target)
    found = {
        k.name: [(sorted(each.widths), bool(each.notes)) for each in accesses(report, k.name, "store")]
        for k in report.kernels
    }
    assert found == {
        "keeps": [(three, False)],
        "pads": [([16], True)],
        "casts": [([16], True)],
        "shorts": [([16], False), ([16], False)],
    }
    assert codes(accesses(report, "keeps", "store")[0]) == ({"padding"} if target == "cuda" else set())


def test_bitcode_from_standard_input():
    report = explain(llvm.parse_assembly(POINTS).as_bitcode(), "<stdin>", kernel="keeps")
    assert "store <3 x float>" in accesses(report, kind="store")[0].access.span.text


def test_its_own_debug_lines_are_kept_without_marking_the_ptx_for_debugging():
    text = """
define ptx_kernel void @k(ptr %p) !dbg !3 {
  store float 1.0, ptr %p, !dbg !5
  ret void
}
!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!2}
!0 = !DIFile(filename: "wave.jl", directory: "")
!1 = distinct !DICompileUnit(language: DW_LANG_Julia, file: !0, emissionKind: FullDebug)
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "k", file: !0, line: 40, type: !4, spFlags: DISPFlagDefinition, unit: !1)
!4 = !DISubroutineType(types: !{})
!5 = !DILocation(line: 42, column: 7, scope: !3)
"""
    report = explain(text, "k.ll")
    assert str(accesses(report)[0].access.span) == "wave.jl:42:7"
    assert ", debug" not in report.assembly


@pytest.mark.parametrize(
    ("text", "file", "message"),
    [
        ("define void @k() {\n  ret vod\n}", "k.ll", "k.ll:2:7: error: invalid LLVM IR"),
        (
            "define i32 @k() {\n  %a = add i32 %b, 1\n  %b = add i32 %a, 1\n  ret i32 %b\n}",
            "k.ll",
            "k.ll:2:3: .*dominate",
        ),
        (
            "define float @k(float %x) {\n %y = call float @llvm.sin.f32(float %x)\n ret float %y }",
            "k.ll",
            "Cannot select",
        ),
        ('target triple = "amdgcn-amd-amdhsa"\ndefine void @k() { ret void }', "k.ll", "--target amdgcn"),
        ("; soon", "k.ll", "defines no function"),
        ("\n", "k.ll", "the file is empty"),
        (b"BC\xc0\xde\x35\x14\0\0", "k.bc", "not valid LLVM IR"),
        ("define", "k.bc", "not LLVM bitcode"),
    ],
)
def test_bad_ir_is_an_error_even_where_llvm_aborts(text, file, message):
    with pytest.raises(Error, match=message):
        explain(text, file)


@pytest.mark.parametrize(
    ("type", "literal", "older"),
    [
        ("float", "f0x3FB8AA3B", "0x3FF7154760000000"),
        ("double", "f0x3BF921FB54442D19", "0x3BF921FB54442D19"),
        ("half", "f0x3C01", "0xH3C01"),
        ("bfloat", "f0x3F81", "0xR3F81"),
        ("float", "-inf", "0xFFF0000000000000"),
        ("half", "+inf", "0xH7C00"),
        ("bfloat", "+qnan", "0xR7FC0"),
        ("float", "-nan(0x1)", "0xFFF8000020000000"),
        ("double", "+snan(0x2)", "0x7FF0000000000002"),
        ("float", "6.000000e-01", "0x3FE3333340000000"),
        ("half", "1.006880e+02", "0xH564B"),
        ("double", "6.000000e-01", "6.000000e-01"),
    ],
)
def test_literals_of_newer_llvms_keep_their_bits(type, literal, older):
    text = '@s = constant [10 x i8] c"f0x12 +inf"\n'
    text += f"define {type} @f({type} %inf) {{\n  %y = fmul {type} %inf, {literal}\n"
    printed = str(llvm.parse_assembly(with_older_literals(text + f"  ret {type} %y\n}}")))
    assert f"%inf, {older}\n" in printed and 'c"f0x12 +inf"' in printed


def test_a_wrap_that_the_address_hides_is_said():
    text = """define ptx_kernel void @k(ptr %p, i32 %u) {
      %next = add i32 %u, 1
      %wide = zext i32 %next to i64
      %i = add i64 %wide, -1
      %q = getelementptr float, ptr %p, i64 %i
      store float 1.0, ptr %q, align 4
      ret void
    }"""
    (store,) = accesses(explain(text, "k.ll", try_fixes=False))
    assert store.notes[0].startswith("u + 1 is an unsigned 32-bit sum that may wrap")


def test_amds_merged_load_keeps_its_buffer_and_line():
    text = """define amdgpu_kernel void @k(ptr addrspace(1) noalias align 8 %p, ptr %a, ptr %b) {
      %t = call i32 @llvm.amdgcn.workitem.id.x()
      %q = getelementptr inbounds i64, ptr addrspace(1) %p, i32 %t
      %r = getelementptr inbounds i8, ptr addrspace(1) %q, i64 4
      %x = load i32, ptr addrspace(1) %q, align 8
      %y = load <2 x half>, ptr addrspace(1) %r, align 4
      %z = fadd <2 x half> %y, %y
      store i32 %x, ptr %a, align 4
      store <2 x half> %z, ptr %b, align 4
      ret void
    }
    declare i32 @llvm.amdgcn.workitem.id.x()"""
    (load,) = accesses(explain(text, "k.ll", target="amdgcn"), kind="load")
    assert (load.access.buffer, load.line, load.widths) == ("p", 5, [8])
