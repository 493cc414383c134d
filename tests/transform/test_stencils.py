"""Chains of stencils on a GPU: what shares a kernel, and that tiles give the reference's results at any size."""

import pytest

import vecc
from tests.fuzz.chains import check_chain
from tests.support import PIPELINES, assert_agrees, built, check_everywhere, widths
from vecc.driver import compile_source
from vecc.ir.dump import show_block
from vecc.sources import TextSource
from vecc.targets import Options, gpu_target

LARGE = (("H", 2048), ("W", 4096), ("D", 64))
SIZES = [{"H": 67, "W": 133}, {"H": 1, "W": 2}, {"H": 3, "W": 65}, {"H": 0, "W": 5}]
GUIDED = (PIPELINES.parent / "workloads" / "imaging" / "guided.vp").read_text()


def chain(wrapper, offsets=range(-2, 3), type="f32"):
    taps = " + ".join(f"e[y + {k}, x] * {k + 7} + e[y, x + {k}]" for k in offsets)
    return f"""
src: In[{type}, H, W]
out: Out[{type}, H, W]
def step(f):
    e = {wrapper}
    g[y, x] = {taps}
    return g
first[y, x] = src[y, x]
out[y, x] = step(step(step(first)))[y, x]
"""


def tiled_by_hand(wrapper, offsets):
    tiles = (f'local("step.g", {n}).compute_at(out, xo).vectorize(x, 4, tail="round_up")\n' for n in range(2))
    copy = 'src.pad_at(out, xo).vectorize(_1, 4, tail="round_up")\n'
    return f"{chain(wrapper, offsets)}out.vectorize(x, 4).gpu_tile(y, x, yo, xo, yi, xi, 4, 4)\n{''.join(tiles)}{copy}"


def planned(text, sizes=LARGE):
    return compile_source(text, "test.vp", Options(gpu_target("cuda", "sm_90"), sizes=sizes))


WRAPPERS = [f"{kind}_edges(f, shape=(H, W))" for kind in ("clamp", "mirror", "wrap")]
WRAPPERS += ["constant_edges(f, 3, shape=(H, W))"]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("offsets", [(-1, 0, 1), (2, 5)])
def test_a_whole_tile_holds_its_border(wrapper, offsets):
    check_everywhere(tiled_by_hand(wrapper, offsets), SIZES[:3], ["aligned"])


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_readers_of_a_whole_tile_load_whole_vectors(wrapper):
    build = built(tiled_by_hand(wrapper, (-4, 0, 4)))
    assert set(widths(build, "step.g#0", "load", space="shared")) == {16}


def test_a_chain_takes_the_memory_of_two_tiles():
    (kernel, *_) = planned(tiled_by_hand(WRAPPERS[0], (-2, 2))).kernels()
    source, first = (4 + 12) * (16 + 12), (4 + 8) * (16 + 8)
    assert kernel.launch.shared_bytes == 4 * (source + first)


def test_a_tile_of_rgb_is_not_padded_to_four_channels():
    program = """
src: In[f32, H, W + 4, 3]
out: Out[f32, H, W, 3]
f[y, x, c] = src[y, x, c] * 2
out[y, x, c] = f[y, x, c] + f[y, x + 4, c]
out.unroll(c).gpu_tile(y, x, yo, xo, yi, xi, 8, 32)
f.compute_at(out, xo)
"""
    assert planned(program).kernels()[0].launch.shared_bytes == 8 * 36 * 3 * 4


PAIR = """
src: In[u8, H, W]
out: Out[f32, H, W]
e = mirror_edges(src)
total[y, x] = u16(e[y - 1, x]) + e[y + 1, x]
product[j, i] = f32(e[j - 1, i]) * e[j + 1, i]
out[y, x] = total[y, x - 1] * product[y, x + 1] + total[y, x + 1] * product[y, x - 1]
out.gpu_tile(y, x, yo, xo, yi, xi, 8, 32)
total.compute_at(out, xo).compute_with(product)
product.compute_at(out, xo).vectorize(i, 4, tail="round_up")
"""


def test_joined_tiles_share_their_reads():
    assert_agrees(check_everywhere(PAIR, SIZES, ["odd"]), SIZES[0], device="cpu")
    apart = PAIR.replace(".compute_with(product)", '.vectorize(x, 4, tail="round_up")')
    assert 2 * len(widths(built(PAIR), "src", "load")) == len(widths(built(apart), "src", "load"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("total[y, x + 1]", "total[y, x + 2]", "needed at different points"),
        ("f32(e[j - 1, i])", "f32(total[j, i])", "product needs total before"),
        ("out.gpu_tile", "product.compute_with(total)\nout.gpu_tile", "no updates, traces or other partners"),
    ],
)
def test_tiles_that_cannot_be_joined(old, new, message):
    with pytest.raises(vecc.Error, match=message):
        planned(PAIR.replace(old, new))


def test_limits_that_cross_keep_their_order():
    program = """
src: In[f32, H, W]
out: Out[f32, H, K]
out[y, x] = src[y, max(min(x - 1, K - 2), 0)] + src[y, max(min(x + 1, K - 2), 0)]
out.gpu_tile(y, x, yo, xo, yi, xi, 4, 8)
src.pad_at(out, xo).vectorize(_1, 4, tail="round_up")
"""
    check_everywhere(program, [{"H": 3, "W": 20, "K": count} for count in (1, 2, 19)], ["aligned"])


def test_a_reduction_does_not_recompute_a_deep_chain():
    program = chain(WRAPPERS[0]).replace("Out[f32, H, W]", "Out[f32]").replace("out[y, x]", "last[y, x]")
    stored = planned(program + "out[()] = sum(last[j, i] for j in range(H) for i in range(W))").plan.scratch
    assert [each.name for each in stored if "partial" not in each.name] == ["last"]


def test_siblings_share_a_kernel_and_its_tiles():
    assert len(planned(GUIDED).plan.steps) == 2


def test_tiles_for_a_large_image_are_right_on_small_ones():
    pipeline = vecc.Pipeline(TextSource("test.vp", chain(WRAPPERS[1], type="i16")), Options(sizes=LARGE))
    for sizes in SIZES[:3]:
        for layout in ("aligned", "odd", "reversed"):
            assert_agrees(pipeline, sizes, layout)


def test_the_printed_schedule_gives_the_same_tiles():
    text = chain(WRAPPERS[1])
    program = planned(text)
    assert "compute_at" in program.schedule_text()
    ours, theirs = (
        [show_block(each.kernel(step, "aligned").body) for step in each.plan.steps]
        for each in (program, planned(text + program.schedule_text()))
    )
    assert ours == theirs


def test_zero_padding_leaves_each_function_the_plain_region():
    program = chain("constant_edges(f, 0, shape=(H, W))", (-1, 1))
    assert planned(program).dump("stages").count("for y in range(H) for x in range(W):") == 5


@pytest.mark.parametrize("seed", [4500408, 4500528])
def test_a_random_chain(seed):
    check_chain(seed)


def test_a_tile_has_room_for_reads_past_the_last_channel():
    text = """
src: In[f32, H, W, 3]
out: Out[f32, H, W, 3]
def step(f):
    g[y, x, c] = abs(f[y - 1, x, c + 1]) + abs(f[y + 1, x - 1, 0]) + abs(f[y, x, c])
    return g
last = step(step(step(clamp_edges(src))))
out[y, x, c] = last[y - 1, x, c + 1] + last[y, x, c]
"""
    pipeline = vecc.Pipeline(TextSource("t.vp", text), Options(sizes=(("H", 2048), ("W", 4096))))
    assert_agrees(pipeline, {"H": 7, "W": 20})
