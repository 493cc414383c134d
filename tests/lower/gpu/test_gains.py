"""What each optional pass saves, in the warp instructions that the emulator runs for 8 aligned rows of 2,048."""

import pytest

from tests.support import profile_of
from vecc.driver import RECIPES

WITH_ALL_PASSES = {"gray": 2464, "blur": 5408, "brighten": 1984}
WITHOUT = {
    ("blur", "strength"): 5920,
    ("gray", "dots"): 3264,
    ("gray", "pack"): 2976,
    ("brighten", "pack"): 2944,
    ("blur", "narrow"): 5888,
}


def instructions(name):
    return profile_of(f"bench/{name}", {"H": 8, "W": 2048}).warp_instructions


@pytest.mark.parametrize("name", WITH_ALL_PASSES)
def test_the_count_with_all_passes(name):
    assert instructions(name) == WITH_ALL_PASSES[name]


@pytest.mark.parametrize(("name", "left_out"), WITHOUT)
def test_the_count_without_one_pass(name, left_out, monkeypatch, tmp_path):
    monkeypatch.setenv("VECC_CACHE_DIR", str(tmp_path))  # The cache's key knows nothing of a patched recipe.
    passes = tuple(each for each in RECIPES["cuda"].passes if each != left_out)
    monkeypatch.setitem(RECIPES, "cuda", RECIPES["cuda"]._replace(passes=passes))
    assert instructions(name) == WITHOUT[name, left_out] > WITH_ALL_PASSES[name]
