"""A gather with several taps tests its neighbourhood once, and loads narrow pixels as words."""

import pytest

from tests.support import built, check_everywhere, widths

WARP = """
a: In[{type}, SH, SW, 3]
out: Out[i32, H, W, 3]
e = {edges}
iy = i32(floor(0.9 * f32(y) + 0.3 * f32(x) - 3))
ix = i32(floor(0.8 * f32(x) - 0.4 * f32(y) - 2))
out[y, x, c] = i32(e[iy, ix, c]) + 3 * i32(e[iy, ix + 1, c]) - 5 * i32(e[iy + 1, ix - 1, c])
out.vectorize(c)
"""
SIZES = [{"H": 9, "W": 21, "SH": height, "SW": width} for height, width in ((1, 1), (2, 4), (7, 11))]


@pytest.mark.parametrize("type", ["u8", "i16"])
@pytest.mark.parametrize("edges", ["constant_edges(a, 3)", "clamp_edges(a)", "mirror_edges(a)"])
def test_taps_inside_and_outside_the_array_are_right(type, edges):
    check_everywhere(WARP.format(type=type, edges=edges), SIZES, ("dense", "odd", "reversed"))


@pytest.mark.parametrize("edges", ["constant_edges(a, 3)", "clamp_edges(a)"])
def test_neighbouring_pixels_are_loaded_as_words(edges):
    assert widths(built(WARP.format(type="u8", edges=edges)), "a", "load") == [4] * 5


def test_a_position_that_wraps_is_left_to_the_edges():
    program = (
        "a: In[f32, N]\nat: In[i8, M]\nout: Out[f32, M]\ne = constant_edges(a, 0)\n"
        "k = at[i]\nout[i] = e[k] - e[k + 1] * e[k + 100]\n"
    )
    check_everywhere(program, [{"N": 300, "M": 2000}, {"N": 0, "M": 5}], ("dense",))
