"""Triton's kernels, from its cache."""

import random
import re
import shutil

import pytest

from tests.cli.commands import vecc
from tests.explain.foreign.reports import FOREIGN, accesses, codes, explain, messages
from vecc.explain.check.baseline import parse_baseline, record, render_baseline
from vecc.explain.check.regressions import compare
from vecc.explain.findings.collect import with_findings
from vecc.explain.foreign.kinds import is_by_product
from vecc.explain.foreign.triton import ttir
from vecc.explain.foreign.triton.blockers import Words
from vecc.explain.foreign.triton.causes import Inquiry
from vecc.ptx.ptxas import assemble

TRITON = FOREIGN / "triton"


@pytest.fixture(autouse=True)
def beside_the_source(monkeypatch):
    monkeypatch.chdir(TRITON)


def report_on(path, *facts):
    return explain(path.read_bytes(), str(path), *facts)


def cached(folder, suffix="ptx"):
    [path] = (TRITON / "cache" / folder).glob(f"*.{suffix}")
    return report_on(path)


def cures(each):
    return "\n".join(blocker.edit.description for blocker in each.access.blockers if blocker.edit)


@pytest.mark.parametrize("suffix", ["ptx", "llir"])
def test_a_stride_is_named_as_the_cause(suffix):
    load, store = accesses(cached("stride", suffix))
    assert [(each.access.buffer, each.line, max(each.widths)) for each in (load, store)] == [
        ("x", 16, 2),
        ("out", 17, 2),
    ]
    assert messages(load) == messages(store) == "`stride` was not a multiple of 16 in this launch"
    assert (codes(load), load.access.attainable_bytes, load.fix) == ({"stride-alignment"}, 16, None)


def test_findings_are_in_tritons_terms():
    found = {
        folder: with_findings(cached(folder), None).findings
        for folder in ("wide", "stride", "mask", "step", "small", "inductor")
    }
    assert {folder: {each.code for each in own} for folder, own in found.items()} == {
        "wide": set(),
        "stride": {"stride-alignment"},
        "mask": {"masked"},
        "step": {"uncoalesced"},
        "small": {"lane-count"},
        "inductor": {"stride-alignment"},
    }
    assert "`stride` was not a multiple of 16 in this launch" in found["stride"][0].message
    assert not any(re.search(r"thread(Idx| \d)|uint\d|run-time test", x.advice) for own in found.values() for x in own)


def test_a_launch_has_the_shared_memory_of_the_metadata(tmp_path):
    folder = shutil.copytree(TRITON / "cache" / "mask", tmp_path / "mask")
    [path] = folder.glob("*.ptx")
    path.with_suffix(".json").write_text('{"shared": 1000000}')
    assert "not 1000000" in vecc("explain", str(path), "--launch", "1", "32", "n=8", "stride=16", status=1).stderr


def test_a_wide_kernel_has_nothing_to_say():
    found = [(each.widths, codes(each), each.requires) for each in accesses(cached("wide"))]
    assert found == [([16], set(), ())] * 2


def test_masks_pointers_steps_and_small_blocks_are_told_apart():
    load, *shared, store = accesses(cached("mask"))
    assert {(each.access.space, each.access.blockers) for each in shared} == {("shared", ())}
    assert (codes(load), codes(store)) == ({"masked"}, {"masked", "base-alignment"})
    assert "`n` was not a multiple of 16" in messages(load) and "`out` did not start on" in messages(store)
    assert "branch" not in cures(load)  # No block is wholly inside a mask that does not move.
    assert messages(accesses(cached("step"))[0]).startswith("`step` was not 1 in this launch")
    load, _ = accesses(cached("small"))
    assert messages(load) == "a block of 128 elements over 4 warps gives each thread 1"
    assert "1024 elements" in cures(load) and "num_warps=1" in cures(load)


def test_each_load_has_its_own_cause_and_line():
    loads = {each.line: each for each in accesses(cached("mixed"), kind="load") if each.access.buffer == "x"}
    found = {line: codes(each) - {"lane-count"} for line, each in loads.items()}
    assert found == {
        24: {"offset"},
        25: {"not-contiguous"},
        26: {"offset"},
        27: {"data-dependent"},
        28: {"masked"},
        31: {"masked"},
    }
    assert [line for line, each in loads.items() if "tl.multiple_of(start, 8)" in cures(each)] == [24]
    assert "tl.split" in cures(loads[25]) and "a branch without it" in cures(loads[31])
    assert cures(loads[27]) == cures(loads[28]) == ""


def test_inductor_gets_advice_on_the_model():
    load, store = accesses(cached("inductor"))
    assert messages(load) == "inductor did not know that `ks0` is a multiple of 16" and "dynamic=False" in cures(load)
    assert cures(store) == "pad that size from 1001 to 1008"


def test_ptx_alone_gives_the_likely_cause(tmp_path):
    path = tmp_path / "scale.ptx"
    shutil.copy(TRITON / "cache/stride/scale.ptx", path)
    load, _ = accesses(report := report_on(path))
    # `step` was compiled in, so the source's names do not fit the parameters.
    assert (load.line, codes(load)) == (16, {"stride-alignment"}) and "`arg2`" in messages(load)
    assert ".ttir" in report.notes[0]
    assert "stride-alignment" not in codes(accesses(report_on(path, "arg2 % 16 == 0"))[0])
    shutil.copy(TRITON / "cache/stride/scale.llir", tmp_path / "alone.ll")
    assert codes(accesses(report_on(tmp_path / "alone.ll"))[0]) == {"stride-alignment"}
    shutil.copy(TRITON / "cache/mixed/mixed.ttir", tmp_path / "scale.ttir")
    assert "of another kernel" in report_on(path).notes[0]


def test_an_older_ttir_takes_its_names_from_the_source(tmp_path):
    for folder, cause in (("step", "`step` was not 1"), ("stride", "`arg2` was not a multiple")):
        shutil.copy(TRITON / "cache" / folder / "scale.ptx", tmp_path)
        text = (TRITON / "cache" / folder / "scale.ttir").read_text()
        (tmp_path / "scale.ttir").write_text(re.sub(r'"\w+"\((#loc\d*)\)', r"\1", text))
        assert messages(accesses(report_on(tmp_path / "scale.ptx"))[0]).startswith(cause)


def test_a_check_compares_like_specialisations():
    """After any change to a kernel, each of its specialisations is in a folder with a new name."""
    records = [record(cached(name), name) for name in ("wide", "stride", "small")]
    baseline = parse_baseline(render_baseline(records), "baseline.json")
    for name in ("wide", "stride", "small"):
        assert compare(cached(name), "new", baseline).regressions == []
    assert len(compare(cached("stride"), "new", records[:1]).regressions) == 2


def test_resources_come_from_the_cubin_beside_it(tmp_path):
    shutil.copytree(TRITON / "cache/wide", tmp_path, dirs_exist_ok=True)
    assembled = assemble((tmp_path / "scale.ptx").read_text())
    for data, registers in ((assembled.cubin, assembled.kernels["scale"].registers), (assembled.cubin[:999], None)):
        (tmp_path / "scale.cubin").write_bytes(data)
        [kernel] = report_on(tmp_path / "scale.ptx").kernels
        assert (kernel.resources and kernel.resources.registers) == registers


def test_a_kernel_counts_once():
    assert [each.name for each in (TRITON / "cache/stride").iterdir() if not is_by_product(each)] == ["scale.ptx"]


def test_damaged_ttir_is_read_as_far_as_it_goes():
    texts = [path.read_text() for path in sorted(TRITON.glob("cache/*/*.ttir"))]
    told = 0
    for rng in map(random.Random, range(200)):
        words = re.split(r"([ \nx<])", rng.choice(texts))
        for _ in range(12):
            words[rng.randrange(len(words))] = rng.choice(["", rng.choice(words)])
        for function in ttir.parse("".join(words)).values():
            told += sum(bool(Words(Inquiry(each, 32), "x", False).blockers()) for each in function.transfers)
    assert told > 200
