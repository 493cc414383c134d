"""Libraries, objects, fatbins and cubins, and the text that NVIDIA's tools print of them."""

import re
import subprocess
from functools import cache

import pytest
from msgspec.structs import replace

from tests.explain.foreign.reports import accesses, codes, explain, kernel
from vecc.explain.assembly.sass import with_resources, with_sass
from vecc.explain.check.baseline import record
from vecc.explain.check.regressions import compare
from vecc.explain.files import Source
from vecc.explain.findings.collect import with_findings
from vecc.explain.foreign.binary import choice, units
from vecc.explain.foreign.kinds import has_device_code
from vecc.explain.report.as_text import render_text
from vecc.explain.report.lines import TextLayout
from vecc.ir.errors import Error
from vecc.ptx.ptxas import assemble, find_tool

SOURCE = """\
extern "C" __global__ void copy(const float *a, float *b) {
#if __CUDA_ARCH__ >= 900
  ((float4 *)b)[threadIdx.x] = __ldg((const float4 *)a + threadIdx.x);
#else
  b[threadIdx.x] = __ldg(a + threadIdx.x);
#endif
}
extern "C" __global__ void rows(const float *__restrict__ a, float *__restrict__ b, int pitch) {
  for (int k = 0; k < 4; k++) b[blockIdx.y * pitch + 4 * threadIdx.x + k] = a[0];
}
template <int N, int TABLE> __global__ void __launch_bounds__(1024, 2) crowded(float *b, int n) {
  float t[N], table[TABLE];
  for (int k = 0; k < TABLE; k++) table[k] = b[k];
  _Pragma("unroll") for (int k = 0; k < N; k++) t[k] = b[k * 1024 + threadIdx.x];
  _Pragma("unroll 1") for (int j = 0; j < n; j++)
    _Pragma("unroll") for (int k = 0; k < N; k++) t[k] = t[k] * t[(k + 1) % N] + table[j % TABLE];
  _Pragma("unroll") for (int k = 0; k < N; k++) b[k * 1024 + threadIdx.x] = t[k];
}
template __global__ void crowded<36, 1>(float *, int);
template __global__ void crowded<36, 100>(float *, int);
template __global__ void crowded<2, 100>(float *, int);
"""


def run(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), cwd=cwd, check=True, capture_output=True, text=True)
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """SASS for sm_80 and sm_90 and PTX for the latter, compressed; and another source's PTX alone."""
    folder = tmp_path_factory.mktemp("built")
    (folder / "a.cu").write_text(SOURCE)
    archs = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]"]
    flags = ["-lineinfo", "-Xfatbin=-compress-all", "-Xptxas=-v"]
    (folder / "log").write_text(run(find_tool("nvcc"), "-fatbin", "a.cu", *archs, *flags, cwd=folder))
    for name, store in (("b", "u32"), ("c", "u16")):
        (folder / f"{name}.ptx").write_text(kernel(f"st.global.{store} [%rd1], 0;"))
        run(find_tool("fatbinary"), f"--create={name}.fatbin", f"--image3=kind=ptx,sm=80,file={name}.ptx", cwd=folder)
    for name in "abc":
        text = f'asm(".section .nv_fatbin,\\"a\\"\\n.balign 8\\n.incbin \\"{name}.fatbin\\"\\n.text");'
        (folder / f"{name}.c").write_text(text)
    (folder / "host.c").write_text("unsigned long long magic[] = {0x00100001ba55ed50, 1 << 30, 0};")
    run("cc", "-c", "a.c", "b.c", "c.c", "host.c", cwd=folder)
    run("cc", "-shared", "host.o", "a.o", "b.o", "-o", "libx.so.1.2", cwd=folder)
    run("ar", "qc", "libx.a", "host.o", "b.o", "c.o", "b.o", cwd=folder)
    run(find_tool("cuobjdump"), "-xelf", "sm_80", "a.fatbin", cwd=folder)
    return folder


@cache
def report_on(path, **options):
    return explain(Source.read(str(path)).binary, str(path), **options)


def widths(report, name):
    return [each.widths for each in accesses(report, name)]


def test_each_kernel_comes_from_its_newest_ptx(built):
    report = report_on(built / "libx.so.1.2")
    archs = {each.name: each.arch for each in report.kernels}
    assert (report.arch, archs["copy"], archs["k"], len(archs)) == ("sm_90", "sm_90", "sm_80", 6)
    assert widths(report, "copy") == [[16], [16]]
    [store] = accesses(report, "rows", "store")
    assert (store.line, store.access.buffer) == (9, "b")
    assert codes(store) >= {"base-alignment", "stride-alignment"}
    assert "sm_90 (5 kernels), sm_80 (1 kernel); --arch picks another" in report.notes[0]
    instances = (each for each in report.kernels if "crowded" in each.name)
    assert {x.access.scalar_type for each in instances for x in each.accesses if x.access.space == "global"} == {
        "float"
    }
    lines = report.assembly.split("\n")
    assert all(x.name in lines[x.line - 1] for each in accesses(report) for x in each.instructions)


def test_an_arch_picks_what_would_run_on_it(built):
    report = report_on(built / "libx.so.1.2", arch="sm_86")
    assert {each.name: each.origin for each in report.kernels if len(each.name) < 5} == {
        "copy": "sass",
        "rows": "sass",
        "k": "ptx",
    }
    assert [(each.line, each.widths, codes(each)) for each in accesses(report, "copy")] == [(5, [4], set())] * 2
    assert any("no causes" in note and "code=compute_80" in note for note in report.notes)
    assert widths(report_on(built / "a.fatbin", arch="sm_120", kernel="copy"), "copy") == [[16], [16]]
    with pytest.raises(Error, match="no code that runs on sm_75"):
        report_on(built / "a.fatbin", arch="sm_75")


@pytest.mark.parametrize("options", [{}, {"arch": "sm_86"}])
def test_spills_are_those_that_ptxas_told_of(built, options):
    report = report_on(built / "libx.so.1.2", **options)
    figures = r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads\n.*Used (\d+)"
    log = re.findall(rf"'(\w+)' for '{report.arch}'\n.*\n\s*{figures}", (built / "log").read_text())
    told = {name: tuple(map(int, numbers)) for name, *numbers in log}
    used = {each.name: each.resources for each in report.kernels if each.name != "k"}
    assert {k: (x.stack_bytes, x.spill_store_bytes, x.spill_load_bytes, x.registers) for k, x in used.items()} == told
    assert sorted((stack > 0, stores > 0) for stack, stores, _, _ in told.values()) == [
        *[(False, False)] * 2,
        (True, False),
        *[(True, True)] * 2,
    ]


def test_spills_and_arrays_are_findings(built):
    for options in ({}, {"arch": "sm_86"}):
        report = report_on(built / "libx.so.1.2", **options)
        found = {
            kernel.title.partition("(")[0]: {each.code for each in with_findings(alone, None).findings}
            for kernel in report.kernels
            if (alone := replace(report, kernels=(kernel,)))
        }
        assert "spills" in found["void crowded<36, 1>"] and "local-memory" not in found["void crowded<36, 1>"]
        assert found["void crowded<2, 100>"] == {"local-memory"} and not found["copy"]
    text = render_text(with_findings(report, None), TextLayout())
    assert re.search(r"^copy +\d+ +- +- +1x4 +1x4$", text, re.MULTILINE) and "no causes" in text


def test_copies_count_once_and_namesakes_apart(built):
    report = with_sass(report_on(built / "libx.a"))
    assert [(each.name, each.accesses[0].sass[0].width_bytes) for each in report.kernels] == [("k", 4), ("k#2", 2)]
    assert all(each.resources for each in with_resources(report_on(built / "libx.a")).kernels)


def test_a_pattern_keeps_only_its_kernels(built, monkeypatch):
    monkeypatch.setattr(choice, "MAX_KERNELS", 2)
    report = explain(built / "libx.so.1.2", "libx.so", kernel="ro?s")
    assert re.findall(r"\.entry (\w+)", report.assembly) == ["rows"]
    with pytest.raises(Error, match="more than the limit of 2 kernels"):
        explain(built / "libx.so.1.2", "libx.so")
    with pytest.raises(Error, match="matches 'nothing'"):
        explain(built / "libx.so.1.2", "libx.so", kernel="nothing")


def test_text_gives_what_the_binary_does(built):
    def facts(report):
        return {x.name: (x.resources, sorted(w for each in x.accesses for w in each.widths)) for x in report.kernels}

    text = run(find_tool("cuobjdump"), "-all", "-ptx", "-sass", "-res-usage", built / "libx.so.1.2")
    for options in ({}, {"arch": "sm_86"}):
        expected = facts(report_on(built / "libx.so.1.2", **options))
        assert facts(explain(text.replace("\n", "\r\n"), "<stdin>", **options)) == expected
    text = run(find_tool("cuobjdump"), "-ptx", built / "libx.a")
    assert [each.name for each in explain(text, "dump.ptx").kernels] == ["k", "k#2"]
    usage = explain(run(find_tool("cuobjdump"), "-res-usage", built / "a.fatbin"), "usage.txt")
    assert len(usage.kernels) == 5 and any("add -sass" in note for note in usage.notes)


def test_a_cubin_and_its_listings(built):
    [cubin] = built.glob("*.cubin")
    listed = explain(run(find_tool("nvdisasm"), "-gi", cubin), "a.sass", kernel="copy")
    for report in (listed, explain(cubin.read_bytes(), "<stdin>", kernel="copy")):
        assert (report.arch, [(each.line, each.widths) for each in accesses(report)]) == ("sm_80", [(5, [4])] * 2)
    pasted = explain("  /*0050*/  @P0 LDG.E.128 R4, [R4.64] ;\n  /*0060*/  STG.E.U16 [R2.64], R4 ;\n", "<stdin>")
    assert widths(pasted, "listing") == [[16], [2]]


def test_a_check_of_sass_sees_narrowing_and_spills(built):
    def regressions(before, after):
        return [each.message for each in compare(with_resources(after), "f", [record(before, "f")]).regressions]

    def cubin(store):
        return explain(assemble(kernel(store)).cubin, "k.cubin")

    wide, narrow = cubin("st.global.u64 [%rd1], %rd2;"), cubin("st.global.u32 [%rd1], %r1; st.global.u32 [%rd2], %r1;")
    assert regressions(narrow, wide) == []
    assert regressions(wide, narrow) == ["k: store to memory is narrower: 2 x 4 bytes, and was 1 x 8 bytes"]
    roomy, crowded = (report_on(built / "a.fatbin", arch="sm_80", kernel=f"<{n}, 100>") for n in (2, 36))
    assert any(" spills " in message for message in regressions(roomy, crowded))


def test_sass_that_cannot_be_read_stops_no_other_kernel(built, monkeypatch):
    def refuse(*_):
        raise Error("too old")

    monkeypatch.setattr(units, "run_nvdisasm", refuse)
    report = explain(built / "libx.so.1.2", "libx.so", arch="sm_80")
    assert widths(report, "k") == [[4]] and any("sm_80 cannot be read" in note for note in report.notes)
    with pytest.raises(Error, match="cannot be read: too old"):
        explain(built / "a.fatbin", "a.fatbin", arch="sm_80")


def test_files_with_nothing_to_explain(built, tmp_path):
    whole, cubin = (built / "a.o").read_bytes(), next(built.glob("*.cubin")).read_bytes()
    for data, message in [
        ((built / "host.o").read_bytes(), "has no CUDA device code"),
        (whole[:4000], "is cut short"),
        (whole[:300] + bytes(len(whole) - 300), "cuobjdump cannot read|no kernel"),
        (cubin[:2000], "cuobjdump cannot read"),
        (b"\xff" * 99, "is not a binary"),
        (b"!<thin>\n", "thin archive"),
    ]:
        with pytest.raises(Error, match=message):
            explain(data, "x.o")
    with pytest.raises(Error, match="has no kernel's code"):
        explain("\nFatbin elf code:\n================\narch = sm_80\n", "<stdin>")
    assert [has_device_code(built / name) for name in ("host.o", "a.o", "libx.a", "a.cu")] == [False, True, True, False]
