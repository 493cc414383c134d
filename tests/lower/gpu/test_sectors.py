"""Neighbouring threads trade a vector, so that stores of three channels fill whole sectors."""

import pytest

from tests.support import check_everywhere, profile_of

TINT = "a: In[u8, H, W]\nout: Out[{0}, H, W, 3]\nout[y, x, c] = {0}(a[y, x] + y) * [{0}(1), {0}(3), {0}(5)][c]\n"


@pytest.mark.parametrize("type", ["u8", "f16", "f32", "i64"])
def test_whole_partial_and_misaligned_warps_are_right(type):
    sizes = [{"H": 3, "W": 1111}, {"H": 67, "W": 48}, {"H": 1, "W": 5}]
    check_everywhere(TINT.format(type), sizes, ("aligned", "odd", "dense"))


def test_each_sector_is_stored_once():
    assert profile_of(TINT.format("u8"), {"H": 8, "W": 2048}).sectors == 8 * 2048 * (1 + 3) // 32
