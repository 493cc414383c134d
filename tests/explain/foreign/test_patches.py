"""Patches of CUDA source, applied as the JSON gives them, leave the results as they are for all arguments."""

import json
import subprocess
from functools import cache

import numpy as np
import pytest

from tests.explain.foreign.reports import FOREIGN, accesses, explain, explain_file
from tests.explain.foreign.reports import kernel as kernel_text
from vecc import ptx
from vecc.explain.check.baseline import record
from vecc.explain.check.regressions import compare
from vecc.explain.foreign.cuda.patches.emulation import Comparer
from vecc.explain.foreign.cuda.patches.registers import overgrown
from vecc.explain.foreign.cuda.patches.trial import Outcome
from vecc.explain.foreign.cuda.report import narrow_accesses
from vecc.explain.report.as_json import render_json
from vecc.ptx.ptxas import find_tool
from vecc.runtime.emulator import AddressSpace, launch

SOURCE = (FOREIGN / "patches.cu").read_text()
ELEMENT_BYTES = {
    **dict.fromkeys(("row_sum", "one_line", "through_tile", "_Z7genericIfLi4EEvPT_PKS0_i"), 4),
    **dict.fromkeys(("may_overlap", "may_wrap", "pairs", "interleaved"), 4),
    **dict.fromkeys(("wrapped_guard", "through_reference", "hidden_name", "with_remainder"), 4),
    **dict.fromkeys(
        ("halves", "guessed", "guarded", "rotate", "rolled", "huge_limit", "_Z7genericIsLi2EEvPT_PKS0_i"), 2
    ),
}
OUT, IN = 1 << 13, 3 << 13


def patched(source, **options):
    return explain(source, "k.cu", worth_patching=narrow_accesses, **options)


def patches_in(report, kernel=None):
    return [each.fix for each in accesses(report, kernel) if each.fix and each.fix.checks]


def applied(source, report):
    fixes = (each["fix"] for kernel in json.loads(render_json(report))["kernels"] for each in kernel["accesses"])
    patches = {tuple(patch.values()) for fix in fixes if fix for patch in fix["patches"]}
    lines = source.split("\n")
    for line, column, end_column, text, _ in sorted(patches, reverse=True):
        lines[line - 1] = lines[line - 1][: column - 1] + text + lines[line - 1][end_column - 1 :]
    return "\n".join(lines)


@cache
def before_and_after():
    before = patched(SOURCE)
    return before, patched(applied(SOURCE, before))


@cache
def module_of(assembly):
    return ptx.parse(assembly, "k.ptx")


def run(report, name, out_byte, in_byte, n):
    """Both pointers are into one buffer. Gives its bytes, and the instructions that touched memory."""
    memory, seen, room = AddressSpace(), set(), np.zeros((1 << 14) + 128, np.float16)
    data = room[-room.ctypes.data % 256 // 2 :][: 1 << 14]
    data[:] = np.arange(len(data)) % 251 / 8
    start = memory.map("data", data, writable=True)
    arguments = [start + out_byte, 0 if in_byte is None else start + in_byte, n.to_bytes(4, "little", signed=True)]
    options = {"shared_bytes": 32, "observer": lambda each, _: seen.add(each.mnemonic)}
    launch(module_of(report.assembly), name, (1,), (8,), arguments, memory, **options)
    return data.tobytes(), seen


@pytest.mark.parametrize(("name", "size"), ELEMENT_BYTES.items())
def test_results_are_the_same_whether_the_test_passes_or_fails(name, size):
    before, after = before_and_after()
    wide = {instruction.name for fix in patches_in(before, name) for instruction in fix.instructions}
    assert wide and wide <= run(after, name, OUT, IN, 8)[1]
    assert not wide <= run(after, name, OUT + size, IN + size, 8)[1]
    calls = [(OUT, IN, n) for n in (7, 8, 9, 10, -8)] + [(OUT + size, IN, 8), (OUT, IN + size, 8)]
    calls += [(OUT, OUT + shift, 8) for shift in (0, -16, -4, 16)] * (
        name in ("may_overlap", "interleaved", "through_reference")
    )
    calls += [(OUT, None, 8)] * ("generic" in name)
    for call in calls:
        assert run(after, name, *call)[0] == run(before, name, *call)[0]


def test_what_a_copy_would_get_wrong_has_no_patch():
    before, _ = before_and_after()
    unsafe = [each.name for each in before.kernels if each.name.startswith("no_")]
    assert len(unsafe) == 9 and all(any(each.is_narrow for each in accesses(before, name)) for name in unsafe)
    assert [name for name in unsafe if patches_in(before, name)] == []


def test_a_patch_is_not_offered_again_and_loses_nothing():
    before, after = before_and_after()
    assert patches_in(after) == []
    assert not any(each.is_misaligned for each in accesses(after))
    assert compare(after, "k.cu", [record(before, "k.cu")]).regressions == []
    assert all(".nc" in x.name for each in accesses(after, "row_sum", "load") for x in each.instructions)
    assert {each.access.path for each in accesses(after, "halves") if max(each.widths) == 2} == {"edge"}
    assert patches_in(before, "row_sum")[0].checks == ("compiled", "assembled", "emulated")


def test_the_host_and_an_old_standard_take_it_without_a_warning(tmp_path):
    (tmp_path / "k.cu").write_text(applied(SOURCE, before_and_after()[0]))
    flags = ["-std=c++11", "-Werror=all-warnings", "-Xcompiler=-Wall,-Werror", "-arch=compute_100", "-c", "k.cu"]
    subprocess.run([find_tool("nvcc"), *flags], cwd=tmp_path, check=True)


def test_a_kernel_that_cannot_take_a_patch_costs_the_others_nothing():
    fill = "{ size_t i = (size_t)threadIdx.x * %s; %s[i] = 1; %s[i + 1] = %s; }\n"
    text = "enum Pitch { WIDE = 64 };\nstruct Image { float *data; size_t pitch; };\n" + "".join(
        f'extern "C" __global__ void {name}({parameters}) {fill % (pitch, data, data, value)}'
        for name, parameters, data, pitch, value in (
            ("enumerated", "float *out, Pitch pitch", "out", "pitch", 1),
            ("fields", "const Image image", "image.data", "image.pitch", 1),
            ("own_name", "float *out, int pitch", "out", "pitch", "sizeof __func__"),
            ("own_register", "float *out, int pitch", "out", "pitch", '1; asm volatile(".reg .u32 mine;")'),
        )
    )
    report = patched(text)
    is_promised = [["promised" in fix.edit.description for fix in patches_in(report, x.name)] for x in report.kernels]
    assert is_promised == [[False], [True], [False], [False]]


def test_the_emulator_tells_a_wrong_patch():
    before, after = before_and_after()
    (kernel,) = (each for each in before.kernels if each.name == "row_sum")
    wrong = module_of(after.assembly.replace("add.f32", "sub.f32"))
    assert Comparer(module_of(before.assembly)).compare(kernel, wrong, Outcome({}, frozenset())) == "differs"


def test_a_patch_may_not_cost_a_launch_its_registers():
    def holding(count):
        loads = "".join(f"ld.volatile.global.u32 %r{n}, [%rd1];" for n in range(count))
        stores = "".join(f"st.volatile.global.u32 [%rd1], %r{n};" for n in range(count))
        return kernel_text(loads + stores)

    module = module_of(holding(8))
    assert [overgrown(module, holding(8), holding(count), ["k"]) for count in (40, 80)] == [set(), {"k"}]


@pytest.mark.parametrize("file", ["kernels.cu", "idioms.cu", "kernels.ptx", "idioms.ptx", "arrays.ll"])
def test_no_promise_is_advised_without_a_test(file):
    fixes = [each.fix for each in accesses(explain_file(file)) if each.fix]
    assert fixes
    for fix in fixes:
        edits = fix.edit.description.split("; ") if fix.edit and not fix.edit.insertions else []
        assert all("test" in each or "__align__" in each for each in edits)
        assert not fix.assume or "test" in f"{fix.edit and fix.edit.description} {fix.note}"
