"""Tiles on the CPU: what goes in them, and that every choice gives the reference's result."""

import pytest
from msgspec.structs import replace

import vecc
from tests.lower.cpu.programs import AVX2
from tests.support import assert_agrees
from vecc.driver import compile_source
from vecc.ir.dump import show_block
from vecc.sources import TextSource
from vecc.targets import Options, find_target

IMAGE = "src: In[u8, H, W]\nout: Out[u8, H, W]\n"
SMALL = (("H", 64), ("W", 128))


def _median_of_row(edge):
    taps = ", ".join(f"{edge}[y + {k % 3 - 1}, x + {k}]" for k in range(-5, 6))
    return f"{IMAGE}out[y, x] = max({taps}) - min({taps})"


EDGES = {
    "clamp": _median_of_row("clamp_edges(src)"),
    "mirror": _median_of_row("mirror_edges(src)"),
    "wrap": _median_of_row("wrap_edges(src)"),
    "constant": _median_of_row("constant_edges(src, 7)"),
    "by hand": IMAGE
    + "out[y, x] = "
    + " ^ ".join(f"src[y, max(x - {k}, 0)] + src[y, min(x + {k}, W - 1)]" for k in (3, 9)),
    "channels": "src: In[u8, H, W, 3]\nout: Out[u8, H, W, 3]\ne = mirror_edges(src)\n"
    "out[y, x, c] = e[y, x - 9, c] + e[y - 1, x + 8, c] + e[y, x, c]",
    "stored function": IMAGE + "f[y, x] = u8(sqrt(f32(src[y, x])) * 9)\ne = clamp_edges(f, shape=(H, W))\n"
    "out[y, x] = e[y - 1, x - 8] + e[y + 1, x + 8] + e[y, x] + e[y, x + 1]",
}


def _pasted(program, text, options):
    return compile_source(f"{text}\n{program.schedule_text()}", "test.vp", options)


def _bodies(program):
    return [show_block(program.kernel(step, "aligned").body) for step in program.plan.steps]


@pytest.mark.parametrize("name", EDGES)
def test_short_rows_read_a_padded_copy_and_are_right_at_any_size(name):
    options = Options(find_target("cpu"), sizes=SMALL)
    assert ".pad_at(out, x_tile)" in compile_source(EDGES[name], "test.vp", options).schedule_text()
    pipeline = vecc.Pipeline(TextSource("test.vp", EDGES[name]), options, "cpu")
    for height, width in ((1, 1), (3, 2), (0, 5), (70, 141), (2, 300)):
        assert_agrees(pipeline, {"H": height, "W": width}, "odd", device="cpu")


@pytest.mark.parametrize("name", ["mirror", "stored function"])
def test_the_printed_schedule_gives_the_same_kernels(name):
    options = replace(AVX2, sizes=SMALL)
    program = compile_source(EDGES[name], "test.vp", options)
    assert _bodies(_pasted(program, EDGES[name], options)) == _bodies(program)


@pytest.mark.parametrize("device", ["cpu", "emulator"])
def test_a_schedule_can_pad_an_input(device):
    text = EDGES["constant"] + "\nout.gpu_tile(y, x, yo, xo, yi, xi, 4, 32)\nsrc.pad_at(out, xo)"
    for height, width in ((1, 1), (9, 70)):
        assert_agrees(vecc.loads(text), {"H": height, "W": width}, "odd", device=device)


def test_a_function_that_is_read_through_a_clamp_can_be_in_tiles():
    options = replace(AVX2, sizes=(("H", 4096), ("W", 4096)))
    assert (
        "out with f" in compile_source(EDGES["stored function"], "test.vp", options).rankings["the functions in tiles"]
    )


@pytest.mark.parametrize("width", [128, 512, 4096])
def test_a_tile_is_no_wider_than_the_image(width):
    program = compile_source(EDGES["stored function"], "test.vp", replace(AVX2, sizes=(("H", 4096), ("W", width))))
    labels = program.rankings["the tiles of out with f"]
    assert max(int(label.split()[2].rstrip(",")) for label in labels) == width


def test_an_axis_that_is_known_to_be_empty_has_no_tiles_to_size():
    text = "a: In[i32, K]\nout: Out[i32, 0, W]\nout[y, x] = mirror_edges(a)[x]"
    assert_agrees(vecc.loads(text), {"K": 33, "W": 54}, "odd", device="cpu")


@pytest.mark.parametrize("offsets", [(-2, 0, 2), (-1, 0, 5), (-6, 0)])
def test_a_function_that_is_read_through_a_mirror_fits_in_a_tile(offsets):
    taps = " + ".join(f"e[y + {n}, x - {n}]" for n in offsets)
    text = f"{IMAGE}f[y, x] = src[y, x] * 3\ne = mirror_edges(f, shape=(H, W))\nout[y, x] = {taps}\n"
    pipeline = vecc.loads(text + "out.tile(y, x, yo, xo, y, x, 2, 4)\nf.compute_at(out, xo)\n")
    for height, width in ((1, 1), (2, 3), (3, 5), (9, 13), (8, 16)):
        assert_agrees(pipeline, {"H": height, "W": width}, device="cpu")


def test_a_chain_of_mirrored_stencils_is_one_kernel():
    text = "f0: In[f32, H, W]\nf4: Out[f32, H, W]\n"
    for n in range(4):
        text += f"e{n} = mirror_edges(f{n}, shape=(H, W))\n"
        text += f"f{n + 1}[y, x] = e{n}[y - 1, x] + e{n}[y + 1, x] * e{n}[y, x - 1] - e{n}[y, x + 1]\n"
    options = Options(find_target("cpu", "x86-64-v3"), sizes=(("H", 4096), ("W", 4096)))
    assert len(compile_source(text, "test.vp", options).plan.steps) == 1
