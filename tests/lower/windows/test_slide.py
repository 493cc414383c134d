"""Loops that keep, in registers, what their next iteration needs again."""

import pytest

import vecc
from tests.support import assert_agrees, built, widths

BLUR = """
src: In[T, H, W]
out: Out[T, H, W]
edge = WRAP(src)
rows[y, x] = A(edge[y, x - 1]) + 2 * A(edge[y, x]) + edge[y, x + 1]
out[y, x] = T(rows[y - 2, x] + 4 * rows[y - 1, x] + 6 * rows[y, x] + 4 * rows[y + 1, x] + rows[y + 2, x])
rows.inline()
"""
SIZES = [{"H": h, "W": w} for h, w in ((1, 1), (3, 37), (19, 48))]


def blur(schedule, types=("f32", "f32"), wrapper="clamp_edges"):
    return f"T, A = {', '.join(types)}\n{BLUR.replace('WRAP', wrapper)}out.{schedule}\n"


@pytest.mark.parametrize("device", ["emulator", "cpu"])
@pytest.mark.parametrize(
    "program",
    [
        blur("slide(y)"),
        blur("slide(x, 5)", ("i16", "i32"), "mirror_edges"),
        blur('slide(y, 4, tail="shift_inwards").vectorize(x, 4)', wrapper="wrap_edges"),
        blur('unroll(y, 2).slide(y, 4).vectorize(x, 8, tail="spread")', ("u8", "u16")),
    ],
    ids=["columns", "rows", "shifted", "packed"],
)
def test_sliding_changes_no_result(program, device):
    pipeline = vecc.loads(program)
    for sizes in SIZES:
        assert_agrees(pipeline, sizes, "aligned", device=device)


@pytest.mark.parametrize("device", ["emulator", "cpu"])
def test_nothing_is_kept_of_an_array_that_the_loop_writes_or_across_a_step_that_was_skipped(device):
    program = """
src: In[i32, N + 2]
data: InOut[i32, N + 2]
for k in range(N):
    if src[k] > 0:
        data[k + 1] = data[k] + data[k + 1] * 3 + src[k + 1] * src[k + 2]
data.update(0).slide(k)
"""
    assert_agrees(vecc.loads(program), {"N": 41}, device=device)


def test_a_step_loads_only_its_new_rows():
    """Four rows to start with, and then two for each step, where two rows on their own take six."""
    build = built(blur('unroll(y, 2).slide(y, 8).vectorize(x, 4, tail="spread")'))
    assert widths(build, "src", "load").count(16) == 4 + 2
