"""Where lowering refuses the loops that the search took, it takes others."""

import pytest

import vecc
from tests.support import assert_agrees
from vecc import driver
from vecc.ir.stmt import For, LoopKind, statements
from vecc.sources import TextSource
from vecc.targets import Options, gpu_target

OPTIONS = Options(gpu_target("cuda"), sizes=(("H", 8192), ("W", 8192)))
TEXT = "a: In[i32, H, W]\nout: Out[i64, H]\nout[y] = sum(a[y, k] * 77 for k in range(W))\n"


def refuse(monkeypatch, is_refused):
    real = driver.PASSES["partition"]

    def partition(body, context):
        if any(map(is_refused, statements(body))):
            raise vecc.Error("past a limit")
        return real(body, context)

    monkeypatch.setitem(driver.PASSES, "partition", partition)


def test_the_first_that_is_accepted_runs_and_is_printed(monkeypatch, tmp_path):
    monkeypatch.setenv("VECC_CACHE_DIR", str(tmp_path))
    program = driver.compile_source(TEXT, "test.vp", OPTIONS)
    first = program.first_choices_text()
    refuse(monkeypatch, lambda stmt: isinstance(stmt, For) and stmt.team.unroll > 1)
    assert "unroll=" in first and "unroll=" not in program.schedule_text()
    for _ in ("compiled", "from the cache"):
        assert_agrees(vecc.Pipeline(TextSource("test.vp", TEXT), OPTIONS), {"H": 3, "W": 200})


def test_a_kernel_that_no_loops_suit_is_refused(monkeypatch):
    program = driver.compile_source(TEXT, "test.vp", OPTIONS)
    first = program.first_choices_text()
    refuse(monkeypatch, lambda stmt: isinstance(stmt, For) and stmt.kind is not LoopKind.VECTOR)
    with pytest.raises(vecc.Error, match="past a limit"):
        program.kernels()
    assert program.first_choices_text() == first
