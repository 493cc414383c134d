"""What the automatic schedule chooses on a GPU."""

import pytest

from tests.schedule.programs import SHAPES, threads_of
from tests.support import built, check_everywhere, profile_of, widths


@pytest.mark.parametrize(("height", "width"), [(2**20, 4), (1, 2**22), (2**11, 2**11)])
def test_tall_and_wide_shapes_waste_few_threads(height, width):
    assert threads_of(built("bench/ramp"), height, width) == [height * width // 4]


def test_a_transpose_of_odd_rows_is_coalesced_on_both_sides():
    counts = profile_of("bench/transpose", {"H": 127, "W": 255}, "odd")
    assert counts.sectors <= 0.32 * 127 * 255


def test_a_choice_between_halves_of_a_row_stays_wide():
    assert set(widths(built("apps/rotary"), "src", "load")) == {16}


def test_a_run_time_offset_is_realigned():
    program = "src: In[u8, H, W]\nout: Out[u8, H, W]\nout[y, x] = src[y, W - 1 - x]\n"
    assert widths(built(program), "src", "load") == [16] * 2 * len(widths(built(program), "out", "store"))
    check_everywhere(program, SHAPES)
