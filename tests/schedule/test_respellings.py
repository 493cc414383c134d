"""Two spellings of one program take about the same estimated time."""

from functools import cache
from pathlib import Path

import pytest

import vecc

FIELDS = Path(__file__).parents[2] / "testdata" / "workloads" / "fields"
SIZES = {
    "allele_counts": {"V": 20_000, "S": 1024},
    "bollinger": {"T": 2520, "A": 8192},
    "depth_normals": {"H": 2160, "W": 3840},
    "merge_attention": {"S": 8, "T": 512, "H": 32, "D": 128, "E": 64},
    "p010_to_bgra": {"H": 2160, "W": 3840},
    "quality_by_cycle": {"R": 100_000, "L": 150},
    "segment_labels": {"B": 8, "C": 40, "H": 512, "W": 512},
}
RESPELLINGS = {
    "shifted indices": ("bollinger", {"t - k": "t + k - 19"}),
    "a run-time extent": ("bollinger", {"range(20)": "range(days)", "p = ": "days: i32 = 20\np = "}),
    "an update": (
        "allele_counts",
        {
            "= i32(sum(": "= 0\nfor s in range(4 * S):\n    counts[v, ",
            " == g for s in range(4 * S)))": "] += 1",
            "Out[i32": "Out[i64",
        },
    ),
    "a true fact": ("depth_normals", {"d = ": "assume(dense(depth), dense(normal))\nd = "}),
    "a doubled size": ("merge_attention", {"D]": "2 * E]"}),
    "a shift": ("p010_to_bgra", {"y // 2, x // 2": "y >> 1, x >> 1"}),
    "a mask": ("quality_by_cycle", {"% 64": "& 63"}),
    "a constant extent": ("segment_labels", {", C,": ", 40,", "range(C)": "range(40)"}),
    "a pure variable": ("quality_by_cycle", {"for j in range(L):\n        ": ""}),
}


@cache
def estimated_seconds(name, text):
    pipeline = vecc.loads(text)
    own = {each.name for each in pipeline.plan.parameters}
    return pipeline.estimate(gpu="H100", **{size: n for size, n in SIZES[name].items() if size in own}).seconds


@pytest.mark.parametrize("respelling", RESPELLINGS)
def test_a_respelling_is_within_15_percent(respelling):
    name, changes = RESPELLINGS[respelling]
    text = respelled = (FIELDS / f"{name}.vp").read_text()
    for old, new in changes.items():
        assert old in respelled
        respelled = respelled.replace(old, new)
    seconds = [estimated_seconds(name, each) for each in (text, respelled)]
    assert max(seconds) <= 1.15 * min(seconds)
