"""A fixed set of random programs, and each program that has ever shown a fault."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.fuzz import generic
from tests.fuzz.cases import Case, generate
from tests.fuzz.oracles import _time_limit, judge
from tests.fuzz.plans import check_plan

ROOT = Path(__file__).parents[2]
REGRESSIONS = sorted((ROOT / "testdata" / "regressions").glob("*.vp"))
BATCHES, PROGRAMS_IN_A_BATCH = 4, 10


@pytest.mark.parametrize("batch", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, BATCHES))])
def test_random_programs(batch):
    cases = [generate(batch * PROGRAMS_IN_A_BATCH + n) for n in range(PROGRAMS_IN_A_BATCH)]
    outcomes = [judge(case) for case in cases]
    for case, outcome in zip(cases, outcomes, strict=True):
        assert outcome.verdict != "failed", f"{case}\n{outcome.detail}"
    refusals = [outcome.cause for outcome in outcomes if outcome.verdict == "refused"]
    assert len(refusals) <= PROGRAMS_IN_A_BATCH // 5, refusals


@pytest.mark.parametrize("path", REGRESSIONS, ids=lambda path: path.stem)
def test_regression(path):
    outcome = judge(Case.parse(path.read_text()))
    assert outcome.verdict == "passed", outcome.detail


def test_a_saved_case_reads_back_the_same():
    case = generate(0)
    assert Case.parse(str(case)) == case == generate(0)


def test_a_run_resumes_where_its_log_ends(tmp_path):
    logged = '{"seed": 0, "outcome": {"verdict": "failed", "cause": "earlier"}, "cpu_seconds": 1}\n'
    (tmp_path / "log.jsonl").write_text(logged)
    command = [sys.executable, "-m", "tests.fuzz", "--count=2", "--oracle=emulator", "--resume", "--failures", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert "1 failed: earlier\n" in done.stdout and "\n2 programs" in done.stdout


def test_a_time_limit_outlasts_a_finalizer_that_drops_it():
    def spin():
        started = time.process_time()
        while time.process_time() < started + 5:
            pass

    slow_to_free = type("SlowToFree", (), {"__del__": lambda _: spin()})
    with pytest.raises(TimeoutError), _time_limit(0.01, TimeoutError, signal.ITIMER_PROF, signal.SIGPROF):
        slow_to_free()
        spin()


def test_programs_made_generic():
    with np.errstate(all="ignore"):
        assert sum(map(generic.check, range(6))) >= 4


def test_the_search_gives_kernels_that_lowering_accepts():
    for seed in range(10):
        check_plan(seed)
