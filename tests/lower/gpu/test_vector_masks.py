"""A read under a condition on its own index stays wide where its elements exist."""

import pytest

import vecc
from tests.support import built, check_everywhere, profile_of, widths

HEAD = "a: In[f32, H, W]\nout: Out[f32, H, W]\n"
SIZES = [{"H": 9, "W": 37}, {"H": 70, "W": 64}, {"H": 1, "W": 1}]


@pytest.mark.parametrize("condition", ["x <= y", "x > y", "y - 5 < x <= y", "2 * x < y and y % 2 == 0"])
def test_a_causal_mask_keeps_wide_loads(condition):
    program = f"{HEAD}out[y, x] = a[y, x] if {condition} else -inf"
    assert set(widths(built(program), "a", "load")) == {16}
    check_everywhere(program, SIZES)


@pytest.mark.parametrize("condition", ["x >= y", "y - 32 < x <= y", "x + y < W"])
def test_a_diagonal_is_no_edge(condition):
    estimate = vecc.loads(f"{HEAD}out[y, x] = a[y, x] if {condition} else 0").estimate(H=4096, W=4096)
    assert estimate.seconds < vecc.loads(f"{HEAD}out[y, x] = a[y, x]").estimate(H=4096, W=4096).seconds


def test_a_condition_that_keeps_a_read_inside_its_array_is_kept():
    check_everywhere(f"{HEAD}out[y, x] = a[y, x + y] if x + y < W else 0", SIZES)


def test_vectors_past_the_diagonal_are_not_read():
    sectors = profile_of(f"{HEAD}out[y, x] = a[y, x] if x <= y else 0", {"H": 128, "W": 128}).sectors
    assert sectors == sum(128 // 8 + y // 8 + 1 for y in range(128))
