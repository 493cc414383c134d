import re
import shutil
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from benchmarks import page, recipes
from benchmarks.estimates import section, tables
from benchmarks.estimates.__main__ import main
from benchmarks.estimates.model import Estimated, estimate
from benchmarks.estimates.results import Result, results
from benchmarks.gpu.rows import Row
from benchmarks.launches import vecc_contender
from benchmarks.peers import nvcc
from benchmarks.workloads import WORKLOADS, Case, Workload, gpu_case
from vecc.cost.accuracy import known_error


def taking(name, microseconds):
    return Estimated(name, microseconds / 1e6, 1, "DRAM", False, 100)


def result(suite, name, layout, ours, peers=()):
    """A copy takes 100 µs."""
    variants = [taking(*each) for each in dict(peers).items()]
    return Result(Row(suite, WORKLOADS[name], layout), taking("vecc", ours), "", 1e-4, variants)


def cells(table, first):
    [line] = (line for line in table.splitlines() if line.startswith(f"| {first} "))
    return [cell.strip() for cell in line.split("|")[2:-1]]


def headline_of(path):
    return re.search(r"(?s)<!-- headline -->(.*?)<!-- end -->", path.read_text("utf-8"))[1]


def test_the_readme_has_the_headline_of_the_page():
    assert "of a copy's speed" in headline_of(page.README)
    assert headline_of(page.README) == headline_of(page.PAGE)


def test_a_peer_from_the_bundle_is_estimated_beside_vecc(tmp_path):
    saxpy = WORKLOADS["saxpy"]
    recipes.save(saxpy, nvcc.recipes(saxpy, [gpu_case(saxpy, "aligned")]), tmp_path / "peers")
    archive = shutil.make_archive(tmp_path / "peers", "tar", tmp_path / "peers")
    done = CliRunner().invoke(main, ["saxpy aligned", "--peers", archive])
    copy, ours, _, _, theirs, best, _, counts = cells(done.stdout, "saxpy aligned")
    assert float(copy) * 0.9 < float(ours) <= float(theirs) < float(copy) * 2
    assert (best, counts) == ("nvcc", "4.0")
    assert str(known_error()) in done.stdout


def test_the_page_is_not_rewritten_without_the_peers(tmp_path):
    done = CliRunner().invoke(main, ["--peers", str(tmp_path)])
    assert done.exit_code and "the peers of ramp are missing" in done.output


def test_a_case_that_does_not_finish_is_listed(tmp_path):
    taps = " + ".join(f"{n + 2} * src[x + {n}]" for n in range(500))
    stages = "".join(f"f{n}[x] = {taps.replace('src', f'f{n - 1}' if n else 'edge')}\n" for n in range(40))
    (tmp_path / "slow.vp").write_text(
        f"src: In[f32, N]\nout: Out[f32, N]\nedge = clamp_edges(src)\n{stages}out[x] = f39[x]"
    )
    row = Row("workloads", Workload("slow", str(tmp_path)), "dense", (("N", 4096),), is_heavy=True)
    [late] = results([row], tmp_path, most_seconds=1)
    assert cells(tables.against_a_copy([late]), "slow N=4096")[1] == "**did not finish in 1 s**"
    assert cells(tables.headline([late]), "Ordinary programs, heavy")[:2] == ["0 of 1", ""]


@pytest.mark.parametrize(
    ("theirs", "verdict"), [(172, "0.86, loss"), (176, "0.88, tie"), (228, "1.14, tie"), (232, "1.16, win")]
)
def test_only_a_clear_difference_from_the_best_variant_is_a_win_or_a_loss(theirs, verdict):
    peers = {"Triton plain": 900, "Triton plain 256x4": theirs, "nvcc": 500}
    row = cells(tables.against_peers([result("kernels", "blur", "odd", 200, peers)]), "blur odd")
    assert row == ["100", "200", "", str(theirs), "500", "Triton plain 256x4", verdict, "1.0"]


def test_one_command_writes_the_page_its_chart_and_the_readme(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "PAGE", shutil.copyfile(page.PAGE, tmp_path / "page.md"))
    monkeypatch.setattr(section, "README", shutil.copyfile(page.README, tmp_path / "README.md"))
    monkeypatch.setattr(section, "CHART", tmp_path / "chart.svg")
    late = Result(Row("workloads", WORKLOADS["gray"], "dense"), failure="x < y")
    listed = [result("workloads", "blur", "dense", 200), result("workloads", "saxpy", "dense", 800), late]
    section.write([*listed, result("kernels", "blur", "odd", 125, {"nvcc": 250})])
    headline = headline_of(section.README)
    assert headline == headline_of(page.PAGE)
    assert cells(headline, "Ordinary programs, streaming") == ["2 of 3", "25%", "12%", "", ""]
    assert cells(headline, "Simple kernels, odd rows, 8 and 16 bits") == ["1", "80%", "80%", "2.00", "1, 0, 0"]
    assert {"x < y", "80%", "40%"} <= set(ElementTree.parse(section.CHART).getroot().itertext())


@pytest.mark.slow
def test_a_scatter_is_estimated_with_the_tables_that_steer_it():
    sizes = (("N", 512), ("D", 1024), ("V", 512))
    case = Case(Workload("embedding_backward", "../workloads/ml"), "dense", given=sizes)
    seconds = estimate(vecc_contender(case), case).seconds
    assert seconds == pytest.approx(case.workload.pipeline.estimate(**dict(sizes), gpu="H100").seconds, rel=0.15)
