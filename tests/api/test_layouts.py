"""A call is compiled for the layout of each buffer, and a true fact does no harm."""

import numpy as np
import pytest

import vecc
from tests.support import arguments_for, assert_agrees, profile_of, source_of
from vecc.runtime.arguments.layout import aligned_copy

ONE_MORE = "a: In[f32, N]\nc: Out[f32, N]\nc[x] = a[x] + 1\n"
ADD = "a: In[f32, H, W]\nb: In[f32, H, W]\no: Out[f32, H, W]\no[y, x] = a[y, x] + b[y, x]\n"
SCALE_ROWS = "a: In[f16, H, W]\ns: In[f16, H]\no: Out[f16, H, W]\no[y, x] = a[y, x] * s[y]\n"
IN_PLACE = """a: In[i32, H, W]
o: InOut[i32, H, W]
top: Out[i32, H]
for x in range(1, W):
    o[y, x] = o[y, x - 1] + a[y, x]
top[y] = max(o[y, k] for k in range(W))
"""


def checked_profile(text, sizes, layout):
    pipeline = vecc.loads(text)
    for device in ("cpu", "emulator"):
        assert_agrees(pipeline, sizes, layout, device=device)
    return pipeline.profile(**arguments_for(pipeline, sizes, layout)[0])


@pytest.mark.parametrize(
    ("layout", "loads", "stores"),
    [({"a": "aligned+1"}, 1024, 256), ({"a": "aligned+2"}, 512, 256), ({"c": "aligned+3"}, 256, 1024)],
)
def test_each_buffer_is_as_wide_as_its_own_alignment_allows(layout, loads, stores):
    profile = checked_profile(f"{ONE_MORE}c.vectorize(x, 4)\n", {"N": 1024}, layout)
    assert (profile.variants, profile.global_loads, profile.global_stores) == (["unaligned"], loads, stores)


@pytest.mark.parametrize("name", ["a", "c"])
def test_the_automatic_schedule_keeps_both_sides_of_a_misaligned_buffer_wide(name):
    profile = checked_profile(ONE_MORE, {"N": 1 << 14}, {name: "aligned+1"})
    assert profile.global_stores < 1.1 * (1 << 12) and profile.global_loads < 1.1 * (1 << 13)


@pytest.mark.parametrize("layout", ["transposed", "reversed", {"a": "transposed"}, {"o": "transposed"}])
def test_a_transposed_or_reversed_view_moves_no_more_sectors_and_stays_wide(layout):
    sizes = {"H": 64, "W": 128}
    profile, usual = checked_profile(ADD, sizes, layout), profile_of(ADD, sizes)
    assert profile.sectors == usual.sectors and profile.global_stores <= 2 * usual.global_stores


@pytest.mark.parametrize("layout", ["transposed", {"o": "transposed"}, {"a": "stepped", "o": "reversed"}])
def test_updates_follow_their_buffers_axes(layout):
    checked_profile(IN_PLACE, {"H": 37, "W": 41}, layout)


def test_views_of_an_image_take_vectors():
    gray, pixels = vecc.loads(source_of("bench/gray")), np.random.default_rng(0).integers(0, 255, (8, 512, 4), np.uint8)
    image, planes = aligned_copy(pixels[..., :3]), aligned_copy(pixels[..., :3].transpose(2, 0, 1))
    for view in (image[..., ::-1], image[:, ::-1], planes.transpose(1, 2, 0), aligned_copy(pixels)[..., :3]):
        assert gray.profile(src=view).global_stores <= 8 * 512 / 4
        for device in ("cpu", "emulator"):
            assert np.array_equal(gray(src=view, device=device), gray(src=view, device="reference"))


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        (SCALE_ROWS, "dense(a), dense(o)"),
        (SCALE_ROWS, "dense(a), dense(o), W == 1157"),
        (ADD, "dense(a), dense(b), dense(o)"),
        (ADD, "H >= 2, 100 < W <= 2000"),
    ],
)
def test_a_true_fact_does_no_harm(text, facts):
    sizes = {"H": 15, "W": 1157}
    before, after = profile_of(text, sizes, "dense"), checked_profile(f"{text}assume({facts})\n", sizes, "dense")
    assert after.sectors <= 1.05 * before.sectors and after.global_stores <= 1.05 * before.global_stores


PLANES = "a: In[f16, N, C, H, W]\no: Out[f16, N, C, H, W]\no[n, c, y, x] = 2 * a[n, c, y, x]\n"


@pytest.mark.parametrize(("channels", "side"), [(32, 7), (3, 16)])
def test_channels_last_is_read_in_vectors_into_planes_of_any_size(channels, side):
    pipeline, values = vecc.loads(PLANES), np.random.default_rng(0).random((4, side, side, channels)).astype(np.float16)
    view = aligned_copy(values).transpose(0, 3, 1, 2)
    assert pipeline.profile(a=view).global_loads <= values.size / 2
    assert np.array_equal(pipeline(a=view, device="emulator"), 2 * view)


def test_dense_planes_of_an_odd_size_are_not_taken_for_one_row():
    text = "a: In[f32, 3, H, W]\no: Out[f32, 3, H, W]\no[c, y, x] = 2 * a[c, y, x]\n"
    assert checked_profile(text, {"H": 21, "W": 31}, "dense").variants == ["unaligned"]
