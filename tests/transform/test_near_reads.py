"""A read at one of a few offsets that data picks is a choice among wide reads."""

import pytest

import vecc
from tests.support import DEVICE, assert_agrees, built, widths

HEAD = "a: In[f32, H, W]\nv: In[i8, H, W]\nout: Out[f32, H, W]\nd = 1 if v[y, x] > 0 else -1\n"
VALUES = [
    "clamp_edges(a)[y + d, x]",
    "constant_edges(a, 5)[y - d, x + i32(v[y, x] & 1)]",
    "mirror_edges(a)[y, x + d] - mirror_edges(a)[y, x - d]",
    "clamp_edges(a)[y - (1 if v[y - 1, x] > 0 else 0) if y > 0 else y, x]",
    "clamp_edges(a)[y, x + (1 if v[y, x - 1] > 9 else 0)] if likely(x > 0) else 0",
    "a[y, x + d] if 0 <= x + d < W else 0",
]


@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize("value", VALUES)
def test_only_the_chosen_element_counts(value, device):
    pipeline = vecc.loads(f"{HEAD}out[y, x] = {value}\n")
    for height, width in ((1, 1), (5, 70)):
        assert_agrees(pipeline, {"H": height, "W": width}, "aligned", device=device)


def test_the_rows_that_it_chooses_between_are_loaded_in_vectors():
    assert set(widths(built(f"{HEAD}out[y, x] = {VALUES[0]}\n"), "a", "load")) == {16}


def test_an_offset_with_many_values_stays_a_gather():
    assert set(widths(built(f"{HEAD}out[y, x] = clamp_edges(a)[y + v[y, x], x]\n"), "a", "load")) == {4}
