"""The findings on CUDA kernels that have no launch, and the list that shows them."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.cli.commands import vecc
from tests.explain.foreign.reports import kernel
from vecc.explain.files import Source, explain
from vecc.explain.findings.merge import merged
from vecc.explain.names import kernel_name
from vecc.explain.report.as_html import render_html
from vecc.explain.report.as_json import render_json
from vecc.explain.report.as_text import render_text
from vecc.explain.report.lines import TextLayout
from vecc.explain.report.model import Finding, KernelReport, Report
from vecc.explain.report.phrases import strongest
from vecc.explain.report.vector_types import wide_type
from vecc.explain.request import Request
from vecc.ir.errors import Span
from vecc.targets import Options, gpu_target

KERNELS = Path(__file__).parents[2] / "testdata" / "foreign" / "findings.cu"
EXPECTED = {
    number: line.partition("// finds ")[2].split("; ")
    for number, line in enumerate(KERNELS.read_text().splitlines(), 1)
    if "// finds " in line
}


@pytest.fixture(scope="module")
def report():
    if not shutil.which("c++"):
        pytest.skip("nvcc needs a C++ compiler")
    request = Request(fixes=lambda *_: True, findings=True)
    return explain(Source.read(str(KERNELS)), Options(gpu_target("cuda")), request)


def test_only_the_marked_lines_have_a_finding_and_each_has_one(report):
    assert sorted((each.line, each.code) for each in report.findings) == [(n, x[0]) for n, x in EXPECTED.items()]


@pytest.mark.parametrize("line", EXPECTED)
def test_a_finding_speaks_in_the_users_words(report, line):
    (finding,) = (each for each in report.findings if each.line == line)
    assert finding.advice and [x for x in EXPECTED[line][1:] if x not in f"{finding.message} {finding.advice}"] == []


def test_a_fault_comes_first_and_then_the_costliest(report):
    fault, *others = report.findings
    costs = [each.cost for each in others]
    assert fault.code == "misaligned" and costs == sorted(costs, reverse=True) and 0 < costs[-1] < costs[0] < 1


def test_instances_share_an_entry(report):
    (finding,) = (each for each in report.findings if each.title == "doubled")
    assert len(finding.kernels) == 2


def test_every_format_has_the_same_list(report):
    places = [f"{each.span}" for each in report.findings]
    listed = json.loads(render_json(report))["findings"]
    assert [f"{each['file']}:{each['line']}:{each['column']}" for each in listed] == places
    for text in (render_text(report, TextLayout(top=99)), render_html(report)):
        positions = [text.index(place) for place in places]
        assert positions == sorted(positions)
    assert render_text(report, TextLayout(top=2)).count("help: ") == 2


def test_why_scalar_has_every_scalar_access_and_the_harmless_in_a_line(report):
    text = render_text(report, TextLayout(why_scalar=True, columns=999))
    clean = text.partition("\nsaxpy(")[2].partition("\n\n")[0].splitlines()[1:]
    assert sum("not-vectorized: " in line for line in clean) == 3 and "help" not in "".join(clean)


def test_a_loop_in_a_header_is_named_with_its_file(report, tmp_path):
    (tmp_path / "copy.cuh").write_text(
        "__device__ void copy(float *to, const float *from) {\n  for (int k = 0; k < 4; k++) to[k] = from[k];\n}\n"
    )
    (tmp_path / "k.cu").write_text(
        '#include "copy.cuh"\n__global__ void k(float *a, const float *b) {\n'
        "  size_t at = 4 * (size_t)(blockIdx.x * blockDim.x + threadIdx.x);\n  copy(a + at, b + at);\n}\n"
    )
    (found,) = json.loads(vecc("explain", str(tmp_path / "k.cu"), "--format=json").stdout)["findings"]
    assert "the loop on line 2 of copy.cuh" in found["advice"]


def test_a_clean_file_says_so():
    ptx = kernel("mad.wide.u32 %rd3, %r3, 4, %rd1; st.global.u32 [%rd3], %r1;")
    assert vecc("explain", "-", stdin=ptx).stdout.splitlines()[1].startswith("no findings")


def test_ptx_without_lines_has_one_entry_for_a_buffer():
    stores = "".join(f"st.global.u8 [%rd3 + {4096 * n}], %rs1;\nbar.sync 0;\n" for n in range(4))
    text = vecc("explain", "-", stdin=kernel(f"mad.wide.u32 %rd3, %r3, 1, %rd1;\n{stores}")).stdout
    assert text.count("not-vectorized in k") == 1


def long_finding(number, file):
    span = Span(file, number + 1, 700, 900, "x = 列 + " * 200)
    return Finding("uncoalesced", "k", span, "a" * 900, "b " * 900 + "\nc" * 30, cost=0.5, title="n" * 500)


@pytest.mark.parametrize("columns", [120, 60])
def test_the_list_fits_a_screen_whatever_it_holds(columns):
    file = "folder/" * 90 + "k.cu"
    findings = tuple(long_finding(number, file) for number in range(500))
    whole = Report(file, "cuda", "sm_80", (KernelReport("k", ()),), notes=("d " * 900,) * 20, findings=findings)
    lines = render_text(whole, TextLayout(columns=columns)).splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 120
    assert "`--top 500`" in lines[-1] and any("k.cu:1:700" in line for line in lines)


def test_a_header_that_two_files_include_has_one_entry():
    first, second = long_finding(1, "a/../k.cuh"), replace(long_finding(1, "k.cuh"), cost=0.7, kernel="other")
    (found,) = merged([first, second])
    assert (found.cost, found.kernels) == (0.7, ("other", "k"))


def test_a_fact_that_another_implies_is_not_told():
    assert strongest(["pitch % 2 == 0", "n % 4 == 0", "pitch % 8 == 0"]) == ["n % 4 == 0", "pitch % 8 == 0"]


def test_names():
    assert kernel_name("void (anonymous namespace)::ops::scale<a::b<int>, (c)4>(float*, int)") == "scale"
    types = [wide_type("__half", 2, 4), wide_type("__half", 2, 16), wide_type("float", 4, 16), wide_type(None, 1, 8)]
    assert types == ["__half2", "uint4", "float4", "uint2"]


def test_a_pipeline_gets_the_same_screen():
    names = [f"{'long_' * 12}{n}" for n in range(9)]
    text = "".join(f"{x}: Out[i32, H, W]\n{x}[y, x] = x + y\n{x}.vectorize(x, 4)\n" for x in names)
    lines = vecc("explain", "-", "--no-specialize", "H=4096", "W=4096", stdin=text).stdout.splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 120 and any("--top" in line for line in lines)


def test_a_pipelines_line_has_one_entry_for_a_fault():
    text = "a: In[f32, N, N]; b: In[f32, N, N]; out: Out[f32, N, N]\nout[y, x] = a[x, y] + b[x, y]\n"
    result = vecc("explain", "-", "N=512", "--format=json", stdin=f"{text}out.gpu_blocks(y).gpu_threads(x)\n")
    (found,) = (each for each in json.loads(result.stdout)["findings"] if each["code"] == "uncoalesced")
    assert "load from a" in found["message"] and "load from b" in found["message"]


def test_a_record_of_words_has_advice_but_is_no_finding(report):
    triples = next(each for each in report.kernels if each.name == "triples")
    assert "pad each record of `p` to 4" in render_text(
        replace(report, kernels=(triples,)), TextLayout(everything=True)
    )
    assert all(each.kernel != "triples" for each in report.findings)
