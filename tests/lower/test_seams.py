"""Rows whose reads change somewhere inside them: both sides are wide, however the place is spelled."""

import pytest

from tests.fuzz import seams
from tests.support import built, check_everywhere, profile_of, widths

PARTS = "a: In[u8, H, S]\nb: In[u8, H, T]\nout: Out[u8, H, S + T]\n"
HALVES = "a: In[f16, H, 2 * S]\nb: In[f16, H, S]\nout: Out[f16, H, 2 * S]\n"
SAME = "a: In[i16, H, S]\nb: In[i16, H, T]\nout: Out[i16, H, S]\nassume(T > 0)\n"
PROGRAMS = {
    "concatenate": PARTS + "out[y, x] = a[y, x] if x < S else b[y, x - S]",
    "the other way round": PARTS + "out[y, x] = b[y, x - S] if x + 1 > S else a[y, x]",
    "three parts": PARTS.replace("S + T", "2 * S + T")
    + "out[y, x] = a[y, x] if x < S else b[y, x - S] if x < S + T else a[y, x - S - T]",
    "padding": PARTS.replace("S + T", "S + 2 * T") + "out[y, x] = a[y, x - T] if T <= x < S + T else 9",
    "halves": HALVES + "out[y, x] = (a[y, x + S] if x < S else -a[y, x - S]) * b[y, x % S]",
    "a chosen index": HALVES + "out[y, x] = a[y, x + S if x < S else x - S]",
    "a roll": SAME + "out[y, x] = a[y, (x + T) % S]",
    "a roll through a wrapper": SAME + "out[y, x] = wrap_edges(a)[y, x + T]",
    "padding through a wrapper": PARTS.replace("S + T", "S + 2 * T") + "out[y, x] = constant_edges(a, 9)[y, x - T]",
    "a repeated row": SAME + "out[y, x] = a[y, x] + b[y, x % T] + b[y, min(x // T, T - 1)]",
    "swapped pairs": HALVES + "out[y, x] = a[y, x ^ 1] if (x + 1) & 1 == 0 else a[y, x & -2]",
}
SIZES = [{"H": 2, "S": s, "T": t} for s, t in ((0, 3), (1, 1), (64, 32), (67, 130), (128, 5))]


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_sides_are_wide_and_right(name):
    program = PROGRAMS[name] + "\n"
    build = built(program)
    assert set(widths(build, "a", "load")) == set(widths(build, "out", "store")) == {16}
    check_everywhere(program, SIZES, ("aligned", "odd"))


@pytest.mark.parametrize("tail", ["spread", "peel"])
def test_a_seam_inside_a_vector_leaves_the_others_wide(tail):
    program = (
        "a: In[u8, H, S]\nout: Out[u8, H, T]\np: i32\nassume(p >= 0)\n"
        "out[y, x] = a[y, x - p - y] if p + y <= x < S + p + y else 0\n"
        f"out.vectorize(x, 16, tail='{tail}')\n"
    )
    assert set(widths(built(program), "a", "load")) == {16}
    sizes = [{"H": 18, "S": s, "T": 150, "p": p} for s, p in ((100, 21), (7, 0), (300, 40), (0, 3))]
    check_everywhere(program, sizes, ("aligned", "odd"))


def test_a_remainder_that_wraps_at_the_ends_is_an_edge():
    image = "a: In[f32, H, W]\nout: Out[f32, H, W]\ne = wrap_edges(a)\n"
    spelled, wrapped = (
        f"{image}out[y, x] = {value}\n"
        for value in ("a[y, (x - 1) % W] + a[y, (x + 1) % W]", "e[y, x - 1] + e[y, x + 1]")
    )
    assert widths(built(spelled), "a", "load") == widths(built(wrapped), "a", "load")
    check_everywhere(spelled, [{"H": 2, "W": width} for width in (1, 2, 41)])


@pytest.mark.parametrize("channels", [2, 3])
@pytest.mark.parametrize("tail", ["spread", "peel"])
def test_pixels_fused_with_their_channels_are_one_row(tail, channels):
    program = (
        f"a: In[u8, H, W, {channels}]\nout: Out[u8, H, W, {channels}]\ne = clamp_edges(a)\n"
        "out[y, x, c] = max(e[y, x - 2, c], e[y + 1, x, c], e[y, x + 1, c])\n"
        f"out.fuse(x, c, x).vectorize(x, 16, tail='{tail}')\n"
    )
    build = built(program)
    assert widths(build, "out", "store") == [16]
    assert len(widths(build, "a", "load")) == 4
    check_everywhere(program, [{"H": 3, "W": width} for width in (1, 6, 47)])


def test_a_letterbox_has_vectors_in_its_margins_too():
    program = "a: In[u8, H, S, 3]\nout: Out[u8, H, T, 3]\np: i32\nout[y, x, c] = constant_edges(a, 114)[y, x - p, c]\n"
    check_everywhere(program, [{"H": 2, "S": 70, "T": 150, "p": p} for p in (-80, -3, 0, 37, 149)], ("aligned", "odd"))
    assert profile_of(program, {"H": 8, "S": 256, "T": 1024, "p": 400}).global_stores == 8 * 1024 * 3 // 16


def test_an_index_from_a_float_is_no_edge():
    program = "a: In[f32, S]\nout: Out[f32, S]\nout[x] = constant_edges(a, 0)[i32(f32(x) * 0.9)]\n"
    assert profile_of(program, {"S": 1 << 20}).global_stores <= 1 << 18


def test_a_random_program_of_such_reads_is_right():
    seams.check(1)


@pytest.mark.parametrize(("first", "second"), [(97, 100), (100, 97)])
def test_each_of_two_seams_in_one_vector_is_kept(first, second):
    program = f"a: In[f32, {first}]\nb: In[f32, {second}]\nout: Out[f32, W]\n"
    program += f"out[x] = (a[x] if x < {first} else 0) + (b[x] if x < {second} else 0)\n"
    check_everywhere(program, [{"W": 2000}], ("aligned",))
