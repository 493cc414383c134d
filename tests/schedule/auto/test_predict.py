"""The search's quick prediction and the estimate from compiled code share a formula, so they must roughly agree."""

import pytest

import vecc
from tests.support import PIPELINES
from vecc.driver import compile_source
from vecc.targets import Options, gpu_target

IMAGE, MATRIX = {"H": 2048, "W": 4096}, {"M": 4096, "N": 4096}
CASES = [
    ("bench/saxpy", IMAGE),
    ("bench/blur", IMAGE),
    ("bench/transpose", IMAGE),
    ("bench/row_sum", {"H": 32, "W": 131072}),
    ("bench/histogram", IMAGE),
    ("apps/softmax", IMAGE),
    ("apps/demosaic", IMAGE),
    ("../workloads/ml/add_rms_norm", MATRIX),
    ("../workloads/ml/cumsum", MATRIX),
]


@pytest.mark.parametrize(("name", "sizes"), CASES, ids=[name.rpartition("/")[2] for name, _ in CASES])
def test_the_prediction_is_near_the_estimate(name, sizes):
    text = (PIPELINES / f"{name}.vp").read_text()
    program = compile_source(text, "case.vp", Options(gpu_target("cuda", "sm_90"), sizes=tuple(sizes.items())))
    predicted = sum(program.predicted_seconds(step, step.variants[0]) for step in program.plan.steps)
    assert 2 / 3 < predicted / vecc.loads(text).estimate(gpu="H100", **sizes).seconds < 3 / 2
