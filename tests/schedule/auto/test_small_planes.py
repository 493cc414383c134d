"""Stencils on many small planes, whose rows are short and start on less than 16 bytes."""

import pytest

import vecc
from tests.support import assert_agrees, built, profile_of

DEPTHWISE = """
a: In[f16, N, C, H, W]
k: In[f16, C, 3, 3]
out: Out[f16, N, C, H, W]
e = EDGES
out[n, c, y, x] = f16(sum(f32(e[n, c, y + i - 1, x + j - 1]) * k[c, i, j] for i in range(3) for j in range(3)))
"""
PADDED = DEPTHWISE.replace("EDGES", "constant_edges(a, 0)")
GUARDED = DEPTHWISE.replace("EDGES", "a").replace("range(3)))", "range(3) if 0 < y + i <= H and 0 < x + j <= W))")


@pytest.mark.parametrize("program", [PADDED, GUARDED, DEPTHWISE.replace("EDGES", "clamp_edges(a)")])
@pytest.mark.parametrize(("height", "width"), [(28, 28), (9, 14), (5, 7), (19, 22)])
def test_every_plane_is_right(program, height, width):
    assert_agrees(vecc.loads(program), {"N": 5, "C": 7, "H": height, "W": width}, "dense")


@pytest.mark.parametrize("program", [PADDED, GUARDED])
def test_rows_that_start_on_8_bytes_are_stored_8_at_a_time(program):
    counts = profile_of(program, {"N": 64, "C": 32, "H": 28, "W": 28}, "dense")
    assert counts.global_stores <= 64 * 32 * 32 * 28 // 4


def test_overlapping_strips_are_right_with_fewer_rows_than_one_has():
    pipeline = vecc.loads(PADDED + 'out.unroll(y, 4, tail="shift_inwards").vectorize(x, 2, tail="spread")\n')
    for height in (1, 3, 4, 7):
        assert_agrees(pipeline, {"N": 2, "C": 3, "H": height, "W": 6}, "dense")


def test_a_thread_finds_its_plane_without_a_division():
    assembly = built(PADDED).module.assembly
    aligned = assembly[assembly.index("_aligned(") :].partition("\n}")[0]
    assert "div." not in aligned and "rem." not in aligned
