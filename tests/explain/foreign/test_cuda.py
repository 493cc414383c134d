import re
from functools import cache

import pytest

from tests.explain.foreign.reports import FOREIGN, accesses, codes, explain, explain_file, fixed_widths, messages
from vecc.ir.errors import Error

BASE, STRIDE, ALONE = "base-alignment", "stride-alignment", "not-vectorized"
KERNELS = {
    "pitched_rows": [{BASE, STRIDE}],
    "plain_struct": [{BASE}, {BASE}],
    "off_by_one": [{"offset"}, set()],
    "may_overlap": [{BASE, "aliasing"}, {BASE, "aliasing"}],
    "guard_per_element": [{BASE, "masked"}],
    "unsigned_index": [{BASE, "offset", "index-wrap"}, {ALONE}],
    "gather": [{ALONE}, {"data-dependent"}, {ALONE}],
    "column_walk": [{ALONE}],
    "block_stride_loop": [{BASE}],
    "spilled_table": [set(), {ALONE}, {"data-dependent"}, {ALONE}],
}
IDIOMS = {
    "half2_pairs": [{BASE}, {BASE}],
    "grid_stride": [{ALONE}, {ALONE}],
    "walk_rows": [{BASE, STRIDE}],
    "uneven_steps": [{BASE}, {"uniform"}],
    "nested_loops": [{BASE, STRIDE}],
    "twelve_bytes": [{"lane-count"}, {"lane-count"}],
    "by_value": [{BASE, STRIDE}],
    "embedding": [{"uniform"}, {ALONE}, {ALONE}],
    "flat_index": [{ALONE}, {ALONE}],
    "checks_itself": [{"tail", "backend"}, set()],
    "in_place": [{BASE}, {BASE}],
    "early_exits": [{BASE, "masked"}],
    "_Z4fillPf": [{BASE}],
}


@pytest.mark.parametrize(("file", "expected"), [("kernels.ptx", KERNELS), ("idioms.ptx", IDIOMS)])
def test_each_kernel_gets_its_causes_and_no_other(file, expected):
    assert {name: list(map(codes, accesses(explain_file(file), name))) for name in expected} == expected


@pytest.mark.parametrize(
    ("file", "name", "facts", "widths"),
    [
        ("kernels.ptx", "pitched_rows", ("arg0 % 16 == 0", "arg1 % 4 == 0"), [16]),
        ("kernels.ptx", "plain_struct", ("arg0 % 8 == 0",), [8]),
        ("kernels.ptx", "off_by_one", ("arg0 % 16 == 0",), [4, 8, 4]),
        ("kernels.ptx", "unsigned_index", ("arg0 % 8 == 0", "arg2 % 2 == 0"), [8]),
        ("kernels.ptx", "guard_per_element", ("arg0 % 16 == 0", "arg1 % 4 == 0"), [16]),
        ("idioms.ptx", "nested_loops", ("arg0 % 8 == 0", "arg3 % 2 == 0"), [8]),
        ("idioms.ptx", "by_value", ("arg0[0] % 16 == 0", "arg0[8] % 4 == 0"), [16]),
    ],
)
def test_a_fix_is_the_least_facts_and_leaves_no_alignment_to_blame(file, name, facts, widths):
    first = accesses(explain_file(file), name)[0]
    assert (first.fix.assume, fixed_widths(first), first.fix.verified) == (facts, widths, "analysed")
    after = accesses(explain((FOREIGN / file).read_text(), file, *facts, kernel=name))[0]
    assert codes(after) == ({"offset"} if name == "off_by_one" else {"backend"})


def test_nothing_fixes_a_gather():
    assert [each.fix for each in accesses(explain_file("kernels.ptx"), "gather")] == [None] * 3


@pytest.mark.parametrize(
    ("file", "name", "costs"),
    [
        ("kernels.ptx", "column_walk", [(32, 4)]),
        ("kernels.ptx", "gather", [(4, 4), None, (4, 4)]),
        ("idioms.ptx", "tile_conflict", [(4, 4), (1, 1), (32, 1), (4, 4)]),
        ("idioms.ptx", "tile_padded", [(4, 4), (1, 1), (1, 1), (4, 4)]),
        ("idioms.ptx", "embedding", [(1, 1), (4, 4), (4, 4)]),
    ],
)
def test_coalescing_and_bank_conflicts(file, name, costs):
    found = [each.coalescing for each in accesses(explain_file(file), name)]
    assert [each and (each.cost, each.least) for each in found] == costs


def test_local_memory_is_reported_apart():
    (spilled,) = (each for each in explain_file("kernels.ptx").kernels if each.name == "spilled_table")
    assert [each.access.space for each in spilled.accesses] == ["local", "global", "local", "global"]
    assert "256 bytes in local memory" in spilled.notes[0]


def test_names_are_demangled_and_a_pattern_selects():
    text = (FOREIGN / "idioms.ptx").read_text()
    (found,) = explain(text, kernel="demo::through*<float>").kernels
    assert found.title == "void demo::through_cache<float>(float const*, float*)"
    assert [each.name for each in explain(text, kernel="tile_").kernels] == ["tile_conflict", "tile_padded"]
    with pytest.raises(Error, match=r"no kernel of test\.ptx matches 'absent'"):
        explain(text, kernel="absent")


def test_source_gives_its_own_words():
    (store,) = accesses(explain_file("kernels.cu"), "pitched_rows")
    assert store.access.address == "out + 4*blockIdx.y*pitch + 16*threadIdx.x"
    assert (store.access.span.file, store.line) == (str(FOREIGN / "kernels.cu"), 7)
    assert "p[k] =" in store.access.span.text
    assert "pitch need not be a multiple of 4" in messages(store)


def test_restrict_is_read_from_the_source():
    assert list(map(codes, accesses(explain_file("idioms.cu"), "two_outputs"))) == [{BASE}, {BASE}]
    assert "aliasing" in codes(accesses(explain_file("idioms.ptx"), "two_outputs")[0])


def _aligned(pointer, boundary):
    return f"{pointer} = (decltype({pointer}))__builtin_assume_aligned({pointer}, {boundary});"


_FIXES = {
    "pitched_rows": (_aligned("out", 16) + "pitch &= -4;", {}),
    "plain_struct": (_aligned("src", 8) + _aligned("out", 8), {}),
    "off_by_one": (_aligned("src", 16), {}),
    "may_overlap": (
        _aligned("src", 16) + _aligned("out", 16),
        {"*src, float *out": "*__restrict__ src, float *__restrict__ out"},
    ),
    "guard_per_element": (_aligned("out", 16), {"if (i + k < n)": "if (i < n)"}),
    "unsigned_index": (_aligned("src", 8) + "first &= -2;", {}),
    "block_stride_loop": (_aligned("out", 16), {}),
}


@cache
def _with_every_fix():
    text = (FOREIGN / "kernels.cu").read_text()
    for name, (statements, edits) in _FIXES.items():
        text = re.sub(rf"(\b{name}\([^{{]*\{{)", rf"\1 {statements}", text)
        for old, new in edits.items():
            text = text.replace(old, new)
    return explain(text, "fixed.cu", try_fixes=False)


@pytest.mark.parametrize("name", _FIXES)
def test_nvcc_goes_as_wide_as_the_analysis_of_its_ptx_says(name):
    before, after = accesses(explain_file("kernels.ptx"), name), accesses(_with_every_fix(), name)
    assert any(each.fix for each in before)
    assert [sorted(each.widths) for each in after] == [sorted(fixed_widths(x) if x.fix else x.widths) for x in before]


def test_flags_and_neighbouring_headers_reach_nvcc(tmp_path):
    folder = tmp_path / "a $(b) é"
    folder.mkdir()
    (folder / "put.cuh").write_text("__device__ void put(REAL *p) { p[threadIdx.x] = 1; }\n")
    text = '\ufeff#include "put.cuh"\r\n__global__ void k(REAL *out) { put(out); }\r\n'
    report = explain(text, str(folder / "k;`x`.cu"), nvcc_flags=["-DREAL=double", "-arch=sm_90"])
    (store,) = accesses(report)
    assert (report.arch, store.widths, store.line) == ("sm_90", [8], 2)
    assert "vecc-" not in report.assembly.replace("vecc-input", "")


def test_a_neighbouring_header_hides_the_toolkits_only_in_quotes(tmp_path):
    (tmp_path / "cuda.h").write_text("typedef double Real;\n")
    (tmp_path / "own.h").write_text("#define ONE 1\n")
    text = '#include "cuda.h"\n__global__ void k(Real *out) { out[0] = 1; }\n'
    assert accesses(explain(text, str(tmp_path / "k.cu")))[0].widths == [8]
    text = "#include <own.h>\n__global__ void k(short *out) { out[0] = ONE; }\n"
    assert accesses(explain(text, str(tmp_path / "k.cu")))[0].widths == [2]


def test_the_same_source_gives_the_same_report():
    text = """namespace { __global__ void k(float *out) {
      __shared__ char tile[128];
      for (int n = 0; n < 4; n++) tile[4 * threadIdx.x + n] = out[4 * threadIdx.x + n];
      __syncthreads();
      out[threadIdx.x] = tile[threadIdx.x];
    } }
    void launch() { k<<<1, 32>>>(0); }"""
    first, second = explain(text, "k.cu"), explain(text, "k.cu", try_fixes=False)
    assert first.assembly == second.assembly
    load, store = (each.fix for each in accesses(first) if each.fix)
    assert (load.assume, store.edit.description) == (("out % 16 == 0",), "declare tile with __align__(4)")


def test_a_fault_in_the_source_has_its_line():
    with pytest.raises(Error, match=r'bad.cu:2:\d+: error: nvcc: identifier "y" is undefined'):
        explain("__global__ void k(int *x) {\n  *x = y;\n}\n", "bad.cu")


def test_a_missing_host_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Error, match=r"needs a host C\+\+ compiler"):
        explain("__global__ void k() {}", "k.cu")
